"""Published results, capacities, noise and the promise that `solved` makes.

Usage: python benchmarks/accuracy.py [paper] [kent] [precision] [capacity] [noise] [hard] [promise]
[verified] [sums]
"""

import collections
import itertools
import sys
import warnings
from pathlib import Path

import numpy as np
from common import report, run_parts

import foamjax as fj

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import families  # noqa: E402
import hard_cases  # noqa: E402
import reference  # noqa: E402
import summands  # noqa: E402

# (R, D): m at 0.99 per-factor accuracy, from Kent et al.'s spencerkent/resonator-networks.
KENT = {(2, 1000): 340, (2, 2000): 828, (3, 1500): 79, (3, 2000): 128, (4, 2000): 41}


def rows_of(sweep, *columns):
    return sweep.summary[["model", *columns]].to_dict("records")


def paper():
    result = fj.sweep(["FOAM", "Resonator"], 2000, [1300, 1900], seed=2027)
    report("D=2000, last state after 100 steps", rows_of(result, "size", "accuracy"))


def kent():
    model, rows = fj.Resonator(stop_at_fixed_point=True), []
    for (factors, dim), size in KENT.items():
        options = {"kind": "bipolar", "trials": 400, "max_steps": size**factors // 1000}
        point = fj.sweep(model, dim, size, factors, **options, seed=2027).summary.iloc[0]
        shares = point[["factor_accuracy", "factor_accuracy_low", "factor_accuracy_high"]]
        rows.append({"R, D, m": (factors, dim, size), **shares})
    report("The resonator at Kent's capacities, where 0.99 is expected", rows)


def precision():
    rows = []
    for model, size, scoring in (
        ("FOAM", 400, "last_state"),
        ("SparseResonator", 4000, "verified"),
    ):
        options = {
            "trials": 2000,
            "queries_per_codebook": 250,
            "scoring": scoring,
            "max_steps": 100,
        }
        full, low = (
            fj.sweep(model, 500, size, **options, precision=p).table["correct"].astype(int)
            for p in ("full", "bfloat16")
        )
        rows.append(
            {
                "model": model,
                "float32": full.mean(),
                "bfloat16": low.mean(),
                "s.e. of the difference": (full - low).sem(),
            }
        )
    report("Accuracy on the same 2,000 problems, near capacity at D=500", rows)


def capacity():
    options = {"max_steps": 200, "trials": 400, "queries_per_codebook": 200}
    cases = (("FOAM", "last_state"), ("FOAM", "verified"), ("SparseFOAM", "verified"))
    tables = [
        fj.capacity(model, [500, 1000], scoring=scoring, **options).table.assign(scoring=scoring)
        for model, scoring in cases
    ]
    for table, (_, scoring) in zip(tables, cases[:2]):
        tables[2][f"× FOAM's space, {scoring}"] = (tables[2]["capacity"] / table["capacity"]) ** 2
    rows = [row for table in tables for row in table.to_dict("records")]
    report("R=2, 0.99 wholly right within 200 field evaluations", rows)


def noise():
    models = "SparseResonator SparseFOAM StochasticResonator AttentionResonator Resonator FOAM"
    options = {"scoring": "verified", "max_steps": 500, "noise": [0, 0.5, 1, 1.5, 2, 2.5, 3]}
    result = fj.sweep(models.split(), 512, 50, 3, **options)
    ax = fj.plot.accuracy(result, "noise")
    ax.set(xlabel="noise RMS / signal RMS", title="R = 3, D = 512, m = 50, phasors, 500 steps")
    ax.figure.savefig("noise.png", dpi=90)
    table = result.summary.pivot(index="model", columns="noise", values="accuracy")
    report("Accuracy against query noise", table.reset_index().to_dict("records"))


def hard():
    rows = []
    for name, case in hard_cases.CASES.items():
        queries, truth, books = case(256, 2027)
        result, dynamics = (
            fj.factorize(queries, books, model=m) for m in (None, fj.SparseResonator())
        )
        right = hard_cases.right(result, truth, books)
        rows.append(
            {
                "case": name,
                "right": right.mean(),
                "solved": result.solved.mean(),
                "wrongly solved": (result.solved & ~right).sum(),
                "dynamics: right": (
                    dynamics.solved & hard_cases.right(dynamics, truth, books)
                ).mean(),
                "mean sweeps": dynamics.steps.mean(),
            }
        )
    report("The default on 256 queries a case", rows)


def promise():
    """Each family has 100,000 queries on 20 draws of its codebooks, a fifth of each kind."""
    models = {"default": (None, 1000), "SparseResonator": (fj.SparseResonator(), 100)}
    rows = []
    for (label, (model, count)), family in itertools.product(models.items(), families.FAMILIES):
        solved, right, wrong = np.zeros((3, len(families.KINDS)), int)
        for seed in range(2027, 2047):
            books, queries, clean = families.pose(family, seed, count)
            with warnings.catch_warnings(action="ignore"):
                result = fj.factorize(queries, books, model=model, max_steps=model and 100)
            correct = families.is_right(result, books, clean)
            for tally, each in zip((solved, right), (result.solved & correct, correct)):
                tally += each.sum(1)
            wrong += (result.solved & ~correct).sum(1)
        rows.append(
            {"model": label, "family": family, "queries": 20 * count * len(wrong)}
            | {"wrongly solved, by kind": wrong.tolist(), "exact: solved": solved[0] / (20 * count)}
            | {"noisy: right": right[1] / (20 * count), "solved": solved[1] / (20 * count)}
        )
        print(rows[-1], flush=True)
    report(f"Kinds: {', '.join(families.KINDS)}", rows)


def verified():
    """The share of noisy products of independent words that are solved."""
    rows, levels = [], np.geomspace(0.1, 4, 1000)[:, None]
    for kind, sizes, dim in (
        ("phasor", (100, 100), 256),
        ("phasor", (30, 30, 30), 512),
        ("bipolar", (30, 30, 30), 1024),
        ("gaussian", (50, 50), 1024),
        ("uneven", (5, 20, 60), 512),
    ):
        clean, truth, books = reference.problem(sizes, dim, len(levels), kind, 2027)
        result = fj.factorize(clean + levels * reference.words(1, len(levels), dim, kind), books)
        right = (result.indices == truth).all(1)
        rows.append(
            {"code": (kind, sizes, dim), "right": right.mean(), "solved": result.solved.mean()}
        )
    report("Noise from 0.1 to 4 times the signal", rows)


def sums():
    """Sums of products, of which the default must not solve one that another beats or ties."""
    codes = {
        "bipolar": [reference.words([2027, r], 64, 1024, "bipolar") for r in range(3)],
        "phasor": [reference.words([2027, r], 64, 512) for r in range(3)],
        "smooth": [reference.smooth_words([2027, r], 64, 512, 0.9) for r in range(3)],
        "block": [families.block_words([2027, r], 64, 8, 128) for r in range(3)],
    }
    weights = [1, 1], [1, 0.85], [1, 1, 1], [1, 0.7, 0.7, 0.7], [1, 1, 0.8, 0.8, 0.8], [1] * 8
    models, rows = {"default": None, "MeetInTheMiddle": fj.MeetInTheMiddle()}, []
    for name, codebooks in codes.items():
        counts = collections.Counter()
        for (seed, each), (label, model) in itertools.product(enumerate(weights), models.items()):
            queries, indices = summands.draw_sums(codebooks, each, 128, seed)
            result = fj.factorize(queries, codebooks, model=model)
            counts[f"{label}: solved"] += int(result.solved.sum())
            counts[f"{label}: wrongly"] += summands.count_beaten(
                result, codebooks, queries, indices
            )
        rows.append({"code": name, "queries": 128 * len(weights), **counts})
        print(rows[-1], flush=True)
    report("Sums of two to eight products", rows)


if __name__ == "__main__":
    run_parts(paper, kent, precision, capacity, noise, hard, promise, verified, sums)
