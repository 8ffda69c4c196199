"""What hardware effects cost, and Langenegger's finding.

Usage: python benchmarks/hardware.py [cost] [memory] [langenegger] [scaling]
"""

import functools

import equinox as eqx
import jax
import numpy as np
from common import race, report, run_parts

import foamjax as fj
from foamjax.algebra.layout import fastest_precision

STEPS, QUERIES = 60, 64


@eqx.filter_jit
def batch(model, problem, precision, steps):
    """Trials on one chip, each with noise of its own."""

    def trial(query, key):
        return fj.solve(model, query, problem.codebooks, key, steps, precision=precision).indices

    return jax.vmap(trial)(problem.queries, jax.random.split(jax.random.key(0), QUERIES))


def cost():
    parts = {
        "ideal": None,
        "detuning": fj.Detuning(0.1),
        "crossbar": fj.Crossbar(4, 0.1, 0.05),
        "with converters": fj.Crossbar(4, 0.1, 0.05, input_bits=8, output_bits=8),
        "delay": fj.Delay(2.5),
        "amplitude": fj.StuartLandau(3.0),
    }
    models = {name: fj.FOAM(1.0, hardware=part).on_chip(0) for name, part in parts.items()}
    for name in ("detuning", "delay"):
        models[f"{name}, default step"] = fj.FOAM(hardware=parts[name]).on_chip(0)
    rows = []
    for precision in dict.fromkeys(("full", fastest_precision())):
        for dim, size in ((256, 64), (1024, 100), (1000, 650)):
            problem = fj.random_problem(0, dim, size, queries=QUERIES)
            runs = {
                (name, steps): functools.partial(batch, model, problem, precision, steps)
                for name, model in models.items()
                for steps in (2, 2 + STEPS)
            }
            best = {run: seconds for run, (_, seconds, _) in race(runs, 4).items()}
            times = {name: best[name, 2 + STEPS] - best[name, 2] for name in models}
            ideal = times.pop("ideal")
            row = {"operands": precision, "D": dim, "m": size, "µs": 1e6 * ideal / STEPS / QUERIES}
            row |= {name: time / ideal for name, time in times.items()}
            rows.append(row | {"programming ms": 1e3 * (best["crossbar", 2] - best["ideal", 2])})
    report("A FOAM step against the ideal model's", rows)


def memory():
    problem, rows = fj.random_problem(0, 1000, 100, queries=QUERIES), []
    for delay, steps in ((2, 100), (2, 10_000), (30, 100), (30, 10_000), (500, 10_000)):
        model = fj.FOAM(1.0, delay=delay)
        program = batch.lower(model, problem, "full", steps).compile().compiled
        size = program.memory_analysis().temp_size_in_bytes
        rows.append({"delay": delay, "steps": steps, "MB": size / 1e6})
    report("Working memory of 64 trials", rows)


def langenegger():
    models = {
        f"{scale}": fj.StochasticResonator(
            threshold=0.136, noise=0, hardware=fj.Crossbar.phase_change(scale)
        )
        for scale in (0, 0.5, 1, 2, 4)
    }
    options = {"scoring": "verified", "max_steps": 21_845, "queries_per_codebook": 32}
    run = fj.sweep(models, 256, 256, 3, kind="bipolar", trials=256, **options)
    columns = ["model", "factor_accuracy", "factor_accuracy_low", "solved", "steps"]
    report("R = 3, D = m = 256, by multiples of the noise", run.summary[columns].to_dict("records"))


def scaling():
    flaws = [fj.Detuning(0.1), fj.Crossbar.phase_change()]
    ideal = fj.SparseFOAM(hold=6)
    models = {"ideal": ideal, "detuned, phase-change": ideal.with_hardware(flaws)}
    sizes = np.geomspace(24, 96, 5).astype(int)
    options = {"scoring": "verified", "until": 3e4, "check_every": 1, "queries_per_codebook": 10}
    run = fj.sweep(models, 512, sizes, 3, trials=400, **options)
    print(run)
    fj.plot.time_to_solution(run).figure.savefig("time_to_solution.png", dpi=90)


if __name__ == "__main__":
    run_parts(cost, memory, langenegger, scaling)
