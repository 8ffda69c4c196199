"""Composed networks under verified search.

Usage: python benchmarks/networks.py [composed] [permuted]
"""

import sys
from pathlib import Path

import jax
import numpy as np
from common import accuracy, race, report, run_parts

import foamjax as fj

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import compositions  # noqa: E402
import reference  # noqa: E402

DIM, SIZE, QUERIES, UNRELATED = 1024, 100, 1000, 10_000
UNRELATED_BUDGET = 64
"""Three restarts, the last of them overdue and polished."""


def composed():
    rows = []
    for name, make in compositions.EXAMPLES.items():
        example = make(DIM, SIZE)
        queries, truth = example.pose(QUERIES)
        noisy = jax.tree.map(lambda q: q + q.std() * reference.words(77, *q.shape), queries)
        solver = fj.Factorizer(example.books, model=example.model, reuse=False)
        (first, best, exact), under_noise = race({0: lambda: solver(queries)}, 1)[0], solver(noisy)  # noqa: B023
        options = {"model": example.model, "max_steps": UNRELATED_BUDGET}
        unrelated = fj.factorize(example.unrelated(UNRELATED), example.books, **options)
        rows.append(
            {
                "network": name,
                "right and solved": np.mean(exact.solved & (exact.indices == truth).all(1)),
                "sweeps": exact.steps.mean(),
                "queries/s": QUERIES / best,
                "compile s": first - best,
                "noise 1: right": accuracy(under_noise.indices, truth),
                "noise 1: solved": under_noise.solved.mean(),
                "unrelated solved": unrelated.solved.sum(),
            }
        )
        print(rows[-1], file=sys.stderr)
    report(f"D = {DIM}, m = {SIZE}", rows)


def permuted():
    example = compositions.permuted(DIM, SIZE)
    queries, truth = example.pose(QUERIES)
    copies = [np.roll(book, shift, 1) for shift, book in enumerate(example.books)]
    runs = {
        "network": (example.books, example.model),
        "permuted copies": (copies, fj.SparseResonator()),
        "MeetInTheMiddle(network)": (example.books, fj.MeetInTheMiddle(example.model)),
    }
    calls = {k: lambda b=b, m=m: fj.factorize(queries, b, model=m) for k, (b, m) in runs.items()}
    rows = [
        {
            "run": k,
            "right": accuracy(r.indices, truth),
            "steps": r.steps.mean(),
            "queries/s": QUERIES / s,
        }
        for k, (_, s, r) in race(calls).items()
    ]
    report("x ⊙ ρ(y) ⊙ ρ²(z) on one codebook", rows)


if __name__ == "__main__":
    run_parts(composed, permuted)
