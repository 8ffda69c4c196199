"""What users wait for in a fresh process, for this checkout and perhaps another.

Usage: [CASE=name] python benchmarks/startup.py [FOLDER THAT HOLDS ANOTHER foamjax]
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import in_a_process, report

SCRIPT = """
import json, sys, time
sys.path.insert(0, {folder!r})
import jax, numpy as np, foamjax as fj
if {cached}:
    jax.config.update("jax_compilation_cache_dir", "cache")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)
sweep, factorize, capacity, model = fj.sweep, fj.factorize, fj.capacity, fj.SparseResonator()
words = np.exp(2j * np.pi * np.random.default_rng(0).random((3, 60, 512))).astype("c8")
queries, compiled = words.prod(0), []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **_: compiled.append("backend_compile" in event and seconds > 0.7)
)
start = time.perf_counter()
quality = {call}
print(json.dumps([time.perf_counter() - start, sum(compiled), float(quality)]))
"""
MODELS = "['FOAM', 'Resonator', 'SparseResonator']"
WIDTH = "eval('log(high / low)').mean()"
CASES = {
    "30-point sweep": f"sweep({MODELS}, [256, 512], [50, 100, 200, 300, 400], trials=100)"
    ".table.correct.mean()",
    "small sweep, warm cache": "sweep(['FOAM', 'Resonator'], [256, 512, 1024], range(80, 801, 240),"
    " trials=20, queries_per_codebook=1).table.correct.mean()",
    "first factorize": "factorize(queries[:16], words, model=model).solved.mean()",
    "batches of 1 to 40": "np.mean([factorize(queries[:n], words, model=model).solved.mean()"
    " for n in range(1, 41)])",
    "capacity": f"capacity(['FOAM', 'Resonator'], [250, 500, 1000]).table.{WIDTH}",
}


def measure(case, folder):
    cached = "cache" in case
    script = SCRIPT.format(folder=str(Path(folder).resolve()), cached=cached, call=CASES[case])
    with tempfile.TemporaryDirectory() as scratch:
        runs = [in_a_process(["-c", script], scratch) for _ in range(1 + cached)]
    return json.loads(runs[-1][2][-1])


def main():
    folders, rows = [Path(__file__).parents[1], *sys.argv[1:]], []
    for case in (case for case in CASES if os.environ.get("CASE", "") in case):
        rounds = 3 if case == "first factorize" else 1
        runs = np.median([[measure(case, each) for each in folders] for _ in range(rounds)], 0)
        rows += [
            {"case": case, "version": name, "s": seconds, "× this one's": seconds / runs[0, 0]}
            | {"long compilations": compilations, "accuracy, or ln(high / low)": quality}
            for name, (seconds, compilations, quality) in zip(("this", "other"), runs)
        ]
    report("A fresh process, importing apart", rows)


if __name__ == "__main__":
    main()
