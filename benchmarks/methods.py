"""The default beside each method alone.

Usage: python benchmarks/methods.py [batches] [lone] [huge] [blocks] [grid] [structured] [cold]
[traced]
"""

import contextlib
import functools
import sys
import time
from pathlib import Path
from unittest import mock

import jax
import matplotlib.pyplot as plt
import numpy as np
from common import in_a_process, race, report, run_parts, timed
from matplotlib.patches import Patch

import foamjax as fj

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import families  # noqa: E402
import reference as ref  # noqa: E402

SEED = 2027
SINGLES = (fj.MeetInTheMiddle(), fj.SparseResonator(), fj.Exhaustive())
# (R, m): IBM's tuned T and A, from IBM/in-memory-factorizer.
HERSCHE = {
    (2, 1155): (0.0076, 238),
    (2, 10000): (0.0149, 35),
    (3, 110): (0.0066, 10),
    (3, 464): (0.0093, 42),
}


def single(array):
    return array.astype("c8" if np.iscomplexobj(array) else "f4")


def pose(books, count, noise=0.0, flipped=0.0, turned=False):
    """Queries, and the exact products behind them, in single precision."""
    rng, clean = np.random.default_rng(SEED), ref.products(books, count, SEED)[0]
    clean /= np.sqrt(np.mean(abs(clean) ** 2, 1, keepdims=True))
    added = rng.normal(size=(2, *clean.shape))
    queries = clean + noise * (added[0] + 1j * added[1]) / 2**0.5
    queries = queries if np.iscomplexobj(clean) else clean + noise * added[0]
    queries = np.where(rng.random(clean.shape) < flipped, -queries, queries)
    if turned:
        turns = np.exp(2j * np.pi * rng.random((count, 1)))
        queries = queries * (turns if np.iscomplexobj(clean) else -1)
    return single(queries), clean


def random_books(factors, dim, size, kind):
    return [ref.words([SEED, r], size, dim, kind) for r in range(factors)]


def measure(queries, clean, books, model=None, repeats=3, **options):
    """The best warm time, the share that is wholly right, and the result."""
    narrow = [single(book) for book in books]
    runs = [timed(lambda: fj.factorize(queries, narrow, model=model, **options))]
    while len(runs) < repeats and (len(runs) == 1 or runs[-1][0] < 2):
        runs.append(timed(lambda: fj.factorize(queries, narrow, model=model, **options)))
    seconds, result = min(runs, key=lambda run: run[0])
    return seconds, families.is_right(result, books, clean).mean(), result


def batches():
    rows, dynamics = [], fj.SparseResonator()
    for *shape, damage in (
        (3, 256, 256, "bipolar", {}),
        (3, 1500, 463, "bipolar", {}),
        (2, 1000, 10000, "bipolar", {}),
        (3, 512, 300, "phasor", {}),
        (3, 256, 256, "bipolar", {"flipped": 0.1}),
        (3, 1500, 463, "bipolar", {"flipped": 0.2}),
        (3, 512, 300, "phasor", {"noise": 1.0}),
    ):
        books = random_books(*shape)
        case = *pose(books, 1024, **damage), books
        ours, right, result = measure(*case, repeats=5)
        count = 256 if damage else 1024  # Noise slows the dynamics tenfold.
        case = case[0][:count], case[1][:count], books
        measure(*case, dynamics, 1, max_steps=64)  # Another budget compiles nothing.
        theirs, also, _ = measure(*case, dynamics, 1)
        rows.append(
            {
                "R, D, m, kind": shape,
                "damage": damage,
                "default, a second": 1024 / ours,
                "right": right,
                "solved": result.solved.mean(),
                "dynamics": count / theirs,
                "also right": also,
                "ratio": theirs / count * 1024 / ours,
            }
        )
    report("1,024 queries, with checking and preparing the codebooks", rows)


def lone():
    books, rows = random_books(3, 1500, 463, "bipolar"), []
    queries, clean = pose(books, 200)
    for model in (None, fj.SparseResonator()):
        solver = fj.Factorizer(books, model=model)
        first = timed(lambda: solver(queries[0]))[0]  # noqa: B023
        seconds, results = timed(lambda: [solver(query) for query in queries])  # noqa: B023
        right = np.mean([families.is_right(r, books, c) for r, c in zip(results, clean)])
        ms = 1e3 * seconds / len(queries)
        rows.append({"model": results[0].model, "first s": first, "mean ms": ms, "right": right})
    report("One exact query at a time, on a Factorizer; R=3, D=1500, m=463", rows)


def huge():
    rows = []
    for kind in ("bipolar", "phasor"):
        for factors, size in ((4, 1000), (5, 252), (6, 100), (4, 3163), (5, 631), (6, 216)):
            books = random_books(factors, 512, size, kind)
            queries, clean = pose(books, 8 if size**factors < 1e13 else 4)
            measure(queries[0], clean[0], books, repeats=1)
            runs = [measure(*each, books, repeats=1)[:2] for each in zip(queries, clean)]
            seconds, right = np.transpose(runs)
            shape = {"kind": kind, "R, m": (factors, size), "space": float(size**factors)}
            rows.append(
                shape | {"mean s": seconds.mean(), "most": max(seconds), "right": right.mean()}
            )
    report("Lone exact queries at D=512", rows)


def blocks():
    rows = []
    for (factors, size), (threshold, sampled) in HERSCHE.items():
        books = [families.block_words([SEED, r], size, 4, 128) for r in range(factors)]
        published = fj.BlockResonator(128, threshold=threshold, sampled=sampled)
        models = {"default": None}
        if size**factors < 1e7:  # The other rows take the dynamics many minutes.
            models |= {"BlockResonator": fj.BlockResonator(128), "Hersche's rule": published}
        for label, model in models.items():
            count = 256 if model and factors > 2 else 1024
            seconds, right, result = measure(*pose(books, count), books, model, 2)
            rows.append(
                {"R, m": (factors, size), "model": label, "queries": count, "right": right}
                | {"steps": result.steps.mean(), "s.e.": result.steps.std() / count**0.5}
                | {"a second": count / seconds}
            )
    report("Block codes with B=4, L=128", rows)


@contextlib.contextmanager
def deadline(seconds):
    """Stops a search at its first report past this time, by way of its progress bar."""
    end = time.perf_counter() + seconds

    def update(done):
        if time.perf_counter() > end:
            raise TimeoutError

    bar = lambda *_, **__: contextlib.nullcontext(mock.Mock(update=update))
    with (
        mock.patch("foamjax.api.host.progress_bar", bar),
        contextlib.suppress(TimeoutError),
    ):
        yield


def contest(queries, clean, books):
    """The default against the fastest single method that misses at most one query more."""
    ours, right, result = measure(queries, clean, books)
    times = {}
    for model in SINGLES:
        for _ in range(3 if ours < 1 else 1):  # The first may compile.
            with deadline(min([3 * ours, *times.values()])):
                seconds, also, _ = measure(queries, clean, books, model, 1)
                if also >= right - 1.01 / len(queries):
                    times[model.name] = min(seconds, times.get(model.name, np.inf))
    best = min(times, key=times.get, default="default")
    ratio = ours / times.get(best, ours)
    return {"right": right, "ms": 1e3 * ours, "by": result.model, "best": best, "ratio": ratio}


def grid():
    panels = {(3, 512): (8, 20, 50, 100, 200), (2, 1024): (30, 300, 1500)}
    noises = (0, 0.5, 1, 1.5, 2, 3)
    colours = dict(zip([model.name for model in SINGLES], plt.cm.Pastel1.colors[1:]))
    widths = list(map(len, panels.values()))
    figure, axes = plt.subplots(1, 2, figsize=(9, 4.6), width_ratios=widths, layout="constrained")
    for ax, ((factors, dim), sizes) in zip(axes, panels.items()):
        rows = []
        for size in sizes:
            books = random_books(factors, dim, size, "phasor")
            rows += [{"m": size, "noise": n} | contest(*pose(books, 32, n), books) for n in noises]
        report(f"32 queries at R={factors}, D={dim}, phasors", rows)
        cells = np.reshape(rows, (len(sizes), len(noises))).T
        image = [[colours.get(cell["best"], (1, 1, 1)) for cell in row] for row in cells]
        ax.imshow(image, origin="lower", aspect="auto")
        for (y, x), cell in np.ndenumerate(cells):
            label = f"{cell['ms'] / 32:.3g} ms\n{cell['ratio']:.1f}×"
            ax.text(x, y, label, ha="center", va="center", fontsize=9)
        ax.set_xticks(range(len(sizes)), sizes)
        ax.set_yticks(range(len(noises)), noises)
        ax.set(xlabel="codebook size m", title=f"R = {factors}, D = {dim}")
    axes[0].set_ylabel("noise RMS / signal RMS")
    figure.suptitle("The fastest method, with the default's time a query and its ratio to that")
    handles = [Patch(color=colour, label=name) for name, colour in colours.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig("methods.png", dpi=90)


def structured():
    codes = {
        "phasor": random_books(3, 256, 60, "phasor"),
        "smooth": [ref.smooth_words([SEED, r], 60, 256, 0.9) for r in range(3)],
        "block": [families.block_words([SEED, r], 60, 4, 128) for r in range(3)],
        "image": families.image_words(SEED, side=60, characters=60),
        "bipolar, R=2": random_books(2, 512, 1500, "bipolar"),
    }
    rows = []
    for name, books in codes.items():
        for count in (1, 64):
            unrelated = ref.words(SEED, count, books[0].shape[1], "phasor")
            unrelated = single(unrelated if np.iscomplexobj(books[0]) else unrelated.real)
            for case, posed in {
                "exact": pose(books, count),
                "rotated": pose(books, count, turned=True),
                "noise 1": pose(books, count, 1.0),
                "rotated, noise 1": pose(books, count, 1.0, turned=True),
                "no answer": (unrelated, unrelated),
            }.items():
                rows.append({"code": name, "queries": count, "case": case} | contest(*posed, books))
    report("Other codes and queries", rows)


def cold():
    script = (
        "import sys, time, numpy as np, foamjax as fj; R, m, n, noise = map(eval, sys.argv[1:]); "
        "rng = np.random.default_rng(0); books = np.exp(2j * np.pi * rng.random((R, m, 512))); "
        "queries = books[:, rng.integers(m, size=n)].prod(0) + noise * rng.normal(size=(n, 512)); "
        "run = fj.factorize; start = time.perf_counter(); assert run(queries, books).solved.all(); "
        "print(time.perf_counter() - start)"
    )
    rows = []
    for shape in ((2, 10, 1), (2, 100, 1), (3, 60, 16)):
        row = {"R, m, queries": shape}
        for noise in (0, 0.5):
            arguments = ["-c", script, *map(str, (*shape, noise))]
            row[f"noise {noise}"] = float(in_a_process(arguments, ".")[2][0])
        rows.append(row)
    report("Seconds for a first call, in a fresh process, at D=512", rows)


def traced():
    """`factorize` under `jit`, with traced queries and codebooks, beside the untraced call."""
    rows = []
    for *shape, count, damage, model in (
        (3, 256, 64, "bipolar", 1024, {}, fj.SparseResonator()),
        (3, 1024, 120, "bipolar", 200, {}, fj.SparseResonator()),
        (3, 512, 50, "phasor", 64, {"noise": 1.0}, fj.SparseResonator()),
        (3, 1024, 200, "bipolar", 1, {}, fj.SparseResonator()),
        (3, 512, 50, "phasor", 64, {"noise": 1.0}, None),
    ):
        books = random_books(*shape)
        (queries, clean), narrow = pose(books, count, **damage), list(map(single, books))
        untraced = functools.partial(fj.factorize, model=model)
        contenders = {"untraced": untraced, "jit": jax.jit(untraced)}
        runs = race({k: functools.partial(f, queries, narrow) for k, f in contenders.items()})
        row = {"R, D, m, kind": shape, "queries": count, "damage": damage}
        for name, (first, seconds, result) in runs.items():
            right = families.is_right(jax.device_get(result), books, clean).mean()
            row |= {"model": result.model_name, f"{name} s": seconds, f"{name} right": right}
            row[f"{name} first s"] = first
        rows.append(row | {"ratio": row["jit s"] / row["untraced s"]})
        print(rows[-1], flush=True)
    report("Under jit and outside it", rows)


if __name__ == "__main__":
    run_parts(batches, lone, huge, blocks, grid, structured, cold, traced)
