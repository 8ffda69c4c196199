"""Every public function and command, cold and warm, at three sizes, with peak memory.

Each case has a process and an empty compilation cache of its own. A function's cold time is its
first call, and a command's includes start-up. Usage: python benchmarks/everything.py [NAME...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import in_a_process, report

import foamjax as fj

PROBLEM = "p = fj.random_problem(0, 1000, 300, queries=n)"
ONE = "p = fj.random_problem(0, 1000, n)"
# Name: the sizes n, what they count, set-up, and the call.
FUNCTIONS = {
    "factorize": ((1, 1000, 10000), "queries", PROBLEM, "fj.factorize(p.queries, p.codebooks)"),
    "solve": ((10, 300, 3000), "words", ONE, "fj.solve(fj.FOAM(), p.queries, p.codebooks)"),
    "solve, many factors": (
        (2, 3, 30),
        "factors",
        "p = fj.random_problem(0, 1000, 4, n)",
        "fj.solve(fj.FOAM(), p.queries, p.codebooks)",
    ),
    "factorize, many factors": (
        (2, 3, 30),
        "factors",
        "p = fj.random_problem(0, 1000, 4, n)",
        "fj.factorize(p.queries, p.codebooks, model=fj.FOAM(), max_steps=100)",
    ),
    "diagnose": ((10, 300, 3000), "words", ONE, "fj.diagnose(fj.FOAM(), p.queries, p.codebooks)"),
    "decompose": (
        (1, 20, 200),
        "sums",
        "p = fj.random_problem(0, 2048, 50, 3, queries=3 * n)",
        "fj.decompose(p.queries.reshape(n, 3, -1).sum(1), p.codebooks)",
    ),
    "algebra": (
        (1, 1000, 10000),
        "vectors",
        PROBLEM + "; q = p.queries",
        "fj.similarity(fj.unbind(fj.bind(q, q), q), fj.bundle(q, fj.permute(q)))",
    ),
    "formats": (
        (1, 1000, 10000),
        "vectors",
        PROBLEM,
        "fj.from_hrr(fj.to_hrr(fj.from_phases(fj.to_phases(p.queries))))",
    ),
    "FractionalPower": ((10, 2600, 26135), "values", "", "fj.FractionalPower(0, 2048)(range(n))"),
    "Logarithmic": (
        (10, 2600, 26135),
        "primes",
        "import sympy; primes = list(sympy.sieve[1 : n + 1])",
        "fj.Logarithmic(0, 2048, 1.5e9).codebook(primes)",
    ),
    "Residue": (
        (1, 100, 1000),
        "values",
        "r = fj.Residue(0, 1024, (101, 103, 107))",
        "r.decode(r(range(n)))",
    ),
    "factor_integer": ((15, 603329, 6033277), "n", "", "fj.factor_integer(n)"),
    "subset_sum": (
        (6, 24, 28),
        "items",
        "items = np.random.default_rng(0).integers(2**50, size=n).tolist()",
        "fj.subset_sum(items, sum(items[::2]))",
    ),
    "sweep": ((1, 200, 2000), "trials", "", "fj.sweep('FOAM', 512, 200, trials=n).summary"),
    "capacity": ((16, 50, 500), "D", "", "fj.capacity('FOAM', n)"),
    "tune": ((1, 20, 200), "updates", "", "fj.tune(fj.FOAM(), 256, 100, updates=n)"),
    "factorize, nested": (
        (1, 100, 1000),
        "queries",
        "s = fj.SparseResonator(); terms = [fj.Binding([0, fj.Group([1, 2], fj.Permutation())])]; "
        "m = fj.Network(terms, s.dynamics, s.module, search=s.search); "
        "p = fj.random_problem(0, 1000, 50, 3, queries=n, model=m)",
        "fj.factorize(p.queries, p.codebooks, model=m)",
    ),
    "factorize, on a chip": (
        (1, 100, 1000),
        "queries",
        "m = fj.FOAM(delay=0.5, hardware=[fj.Detuning(0.1), fj.Crossbar(4, read_noise=0.05)]); "
        "p = fj.random_problem(0, 1000, 100, queries=n)",
        "fj.factorize(p.queries, p.codebooks, model=m)",
    ),
    "sweep_summands": (
        (1, 50, 500),
        "trials",
        "",
        "fj.sweep_summands(512, 50, 20, trials=n).table",
    ),
    "ImageEncoder": (
        (1, 200, 2000),
        "images",
        "e = fj.ImageEncoder(0, (64, 64, 3)); x = np.random.default_rng(0).random((n, 64, 64, 3))",
        "e.decode(e(x))",
    ),
    "refine": (
        (20, 200, 2000),
        "grid points",
        "z = fj.FractionalPower(0, 1000); b = [z.codebook(np.arange(n) / 4)]; q = z(3.1)",
        "fj.refine(q, b, [12])",
    ),
    "save and load": (
        (2, 300, 3000),
        "matrix side",
        "m = fj.FOAM(terms=[fj.CouplingMatrix(np.eye(n))])",
        "(fj.save(m, 'm.npz'), fj.load('m.npz'))",
    ),
    "read_gset": (
        (10, 20000, 200000),
        "edges",
        "np.savetxt('g', [(n + 1, n), *((i + 1, i + 2) for i in range(n))], '%d')",
        "fj.read_gset('g')",
    ),
}
COMMANDS = {
    "--help": ((1,), "", "--help"),
    "demo": ((1,), "", "demo"),
    "factorize": ((1, 1000, 10000), "queries", "factorize problem.npz"),
    "decompose": ((1, 100, 1000), "queries", "decompose problem.npz"),
    "factor": ((15, 603329, 6033277), "n", "factor {n}"),
    "subset-sum": ((6, 20, 28), "items", "subset-sum {target} {items}"),
    "sweep": ((1, 200, 2000), "trials", "sweep --dim 512 --size 200 --trials {n}"),
    "reproduce": ((1,), "", "reproduce kymn-1c"),
}
SCRIPT = """
import time, jax, numpy as np, foamjax as fj
n = {n}
{setup}
for _ in range(2):
    start = time.perf_counter()
    jax.block_until_ready({call})
    print(time.perf_counter() - start)
"""


def function_row(name, n):
    _, unit, setup, call = FUNCTIONS[name]
    with tempfile.TemporaryDirectory() as folder:
        script = SCRIPT.format(n=n, setup=setup, call=call)
        _, megabytes, (cold, warm) = in_a_process(["-c", script], folder)
    return {
        "what": name,
        "size": f"{n} {unit}",
        "cold s": float(cold),
        "warm s": float(warm),
        "peak MB": megabytes,
    }


def command_row(name, n):
    _, unit, line = COMMANDS[name]
    items = np.random.default_rng(0).integers(2**50, size=min(n, 40))
    line = line.format(n=n, target=items[::2].sum(), items=" ".join(map(str, items)))
    with tempfile.TemporaryDirectory() as folder:
        if name in ("factorize", "decompose"):
            problem = fj.random_problem(0, 1000, 300, queries=n)
            np.savez(Path(folder, "problem.npz"), *problem.codebooks, queries=problem.queries)
        cold, warm = (in_a_process(["-m", "foamjax", *line.split()], folder) for _ in range(2))
    return {
        "what": f"foamjax {name}",
        "size": f"{n} {unit}",
        "cold s": cold[0],
        "warm s": warm[0],
        "peak MB": cold[1],
    }


def import_row(statement):
    with tempfile.TemporaryDirectory() as folder:
        cold, warm = (in_a_process(["-c", statement], folder) for _ in range(2))
    return {"what": statement, "size": "", "cold s": cold[0], "warm s": warm[0], "peak MB": cold[1]}


if __name__ == "__main__":
    statements = ("import diffrax", "import foamjax", "from foamjax import factorize")
    rows = [import_row(statement) for statement in statements]
    for cases, measure in ((FUNCTIONS, function_row), (COMMANDS, command_row)):
        for name in (name for name in cases if name in (sys.argv[1:] or cases)):
            rows += [measure(name, n) for n in cases[name][0]]
    report("Every interface", rows)
