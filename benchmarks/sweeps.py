"""`sweep` against the loops that it replaces, and against `factorize`.

Usage: python benchmarks/sweeps.py [grid] [fresh] [long] [coverage] [sharing]
"""

import functools
import itertools
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
from baselines import numpy_trial, plain_jax
from common import accuracy, in_a_process, race, report, run_parts, timed

import foamjax as fj

MODELS, DIMS, SIZES, STEPS = ("FOAM", "Resonator"), (256, 512, 1024), range(80, 801, 80), 100


@jax.jit(static_argnums=(1, 2, 3, 4))
def draw(key, dim, size, trials, fresh):
    word_key, index_key = jax.random.split(key)
    shape = (trials,) * fresh + (2, size, dim)
    books = jnp.exp(2j * jnp.pi * jax.random.uniform(word_key, shape))
    truth = jax.random.randint(index_key, (trials, 2), 0, size)
    bound = lambda books, row: books[0, row[0]] * books[1, row[1]]
    return jax.vmap(bound, (0 if fresh else None, 0))(books, truth), books, truth


def plain_loop(trials, fresh, sizes):
    shares = []
    for model, dim, size in itertools.product(MODELS, DIMS, sizes):
        queries, books, truth = draw(jax.random.key(dim + size), dim, size, trials, fresh)
        shares.append(accuracy(plain_jax(queries, books, STEPS, model), truth))
    return np.mean(shares)


def numpy_loop(trials, sizes):
    """Two trials a point, with the time scaled up."""
    seconds, right, rng = 0, [], np.random.default_rng(0)
    for model, dim, size, _ in itertools.product(MODELS, DIMS, sizes, range(2)):
        books = np.exp(2j * np.pi * rng.random((2, size, dim))).astype(np.complex64)
        elapsed, found = timed(lambda b=books, m=model: numpy_trial(b[0, 0] * b[1, 0], b, STEPS, m))
        seconds += elapsed * trials / 2
        right.append(not found.any())
    return seconds, np.mean(right)


def compare(title, trials, sizes, sharing):
    times, sweep = {}, fj.sweep  # Importing is timed for no contender.
    for count in sharing:
        jax.clear_caches()
        options = {"trials": trials, "queries_per_codebook": count}
        seconds, result = timed(lambda o=options: sweep(MODELS, DIMS, sizes, **o))
        times[f"sweep, {count} to a codebook"] = seconds, result.table["correct"].mean()
    times["jit(vmap(diffeqsolve))"] = timed(lambda: plain_loop(trials, sharing == [1], sizes))
    times["NumPy, from a sample"] = numpy_loop(trials, sizes)
    ours = next(iter(times.values()))[0]
    rows = [
        {"version": k, "s": t, "× the first": t / ours, "accuracy": a}
        for k, (t, a) in times.items()
    ]
    report(f"{title}, {trials} trials a point, compiling included", rows)


def grid():
    compare("Shared codebooks", 200, SIZES, [200, 50])


def fresh():
    compare("A fresh codebook for every trial", 20, SIZES[::3], [1])


def long():
    """`factorize` gets the same numbers of codebooks and queries, already drawn."""
    rows, trials = [], 20_000
    models = ((fj.SparseResonator(), None), (fj.FOAM(), 40))
    for (model, steps), count in itertools.product(models, (50, 2000)):
        problems = [
            fj.random_problem(seed, 512, 100, 3, queries=count, kind="bipolar")
            for seed in range(trials // count)
        ]
        options = {"kind": "bipolar", "scoring": "verified", "queries_per_codebook": count}
        sweep = functools.partial(fj.sweep, model, 512, 100, 3, trials=trials, max_steps=steps)
        factorize = functools.partial(fj.factorize, model=model, max_steps=steps)
        entrants = {
            "sweep": lambda sweep=sweep, options=options: sweep(**options).table,
            "factorize": lambda run=factorize, problems=problems: [
                run(each.queries, each.codebooks) for each in problems
            ],
        }
        (_, ours, table), (_, theirs, results) = race(entrants, rounds=1).values()
        rows.append(
            {
                "model": model.name,
                "queries per codebook": count,
                "sweep's trials a second": trials / ours,
                "factorize's": trials / theirs,
                "share": theirs / ours,
                "sweep's solved": table["solved"].mean(),
                "factorize's solved": np.mean([result.solved for result in results]),
            }
        )
    for small, large in zip(rows[::2], rows[1::2]):
        for row in (small, large):
            row["share of factorize at 2000"] = (
                row["sweep's trials a second"] / large["factorize's"]
            )
    report("Throughput at R=3, D=512, m=100, compiling apart", rows)
    rows = []
    for trials in (2000, 20000):
        with tempfile.TemporaryDirectory() as folder:
            line = f"-m foamjax sweep --dim 256 --size 128 --trials {trials} --out store"
            seconds, megabytes, _ = in_a_process(line.split(), folder)
        rows.append({"trials": trials, "s": seconds, "peak MB": megabytes})
    report("Ten times the trials, as a whole command", rows)


def coverage():
    """Small codebooks differ most from each other, which is the hard case for an interval."""
    run = lambda **options: fj.sweep("FOAM", 32, 20, max_steps=20, **options).table
    truth, rows = run(trials=400_000, seed=1, queries_per_codebook=20)["correct"].mean(), []
    for count in (1, 4, 50):
        table = run(trials=200 * 500, queries_per_codebook=count)
        parts = table.groupby(table["trial"] // 200)
        points = [fj.Sweep(part).summary.iloc[0] for _, part in parts]
        covered = np.mean([p["accuracy_low"] <= truth <= p["accuracy_high"] for p in points])
        rows.append({"queries per codebook": count, "coverage": covered})
    report(f"95% intervals from 500 sets of 200 trials; accuracy is {truth:.3f}", rows)


def sharing():
    """The cost of the default `queries_per_codebook`, beside fewer codebooks."""
    rows = []
    for model, dim, size, options in (
        ("FOAM", 64, 32, {}),
        ("FOAM", 512, 200, {}),
        ("SparseResonator", 512, 50, {"factors": 3, "scoring": "verified"}),
    ):
        run = functools.partial(fj.sweep, model, dim, size, **options)
        runs = race({n: functools.partial(run, queries_per_codebook=n) for n in (50, 4, 1)}, 2)
        for count, (first, seconds, result) in runs.items():
            row = {"model": model, "D, m": (dim, size), "queries per codebook": count}
            row |= {"first s": first, "s": seconds, "ratio": seconds / runs[50][1]}
            rows.append(row | result.summary.iloc[0].filter(regex="^accuracy").to_dict())
    report("200 trials", rows)


if __name__ == "__main__":
    run_parts(grid, fresh, long, coverage, sharing)
