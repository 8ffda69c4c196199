"""`decompose` and continuous values.

Usage: python benchmarks/decomposition.py [capacity] [dear] [speed] [pursuit] [sequences] [honesty]
[threshold] [picture] [continuous] [residues]
"""

import bisect
import itertools
import sys
from pathlib import Path

import jax
import numpy as np
from common import race, report, run_parts, timed

import foamjax as fj

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import reference  # noqa: E402
import sums  # noqa: E402


def codebooks(seed, kind="phasor", sizes=(100, 100), dim=1024):
    return [reference.words([seed, r], size, dim, kind) for r, size in enumerate(sizes)]


def measure(count, kind, weights="equal", through="nothing", draws=10, batch=10, **shape):
    """`batch` sums on each of `draws` sets of codebooks, with the default options."""
    right, solved, seconds = [], [], []
    for seed in range(draws):
        books = codebooks(seed, kind, **shape)
        queries, truths = sums.pose(books, [count] * batch, weights, through, seed=seed)
        elapsed, results = timed(lambda: fj.decompose(queries, books))  # noqa: B023
        right += map(sums.is_right, results, truths)
        solved += [result.solved for result in results]
        seconds.append(elapsed / batch)
    case = {"words": kind, "weights": weights, "through": through, "summands": count, **shape}
    return case | {"right": np.mean(right), "solved": np.mean(solved), "s": np.median(seconds)}


def capacity():
    rows = [
        *(measure(count, "phasor") for count in (600, 720, 780)),
        *(measure(count, "phasor", "unequal") for count in (600, 680)),
        *(measure(count, "bipolar", w) for count in (220, 250) for w in ("equal", "unequal")),
        *(measure(count, "bipolar", through="sign") for count in (40, 80)),
        measure(20, "bipolar", "unequal", "sign"),
        measure(250, "phasor", through="sign"),
        *(measure(count, "phasor", sizes=(30, 30, 30)) for count in (400, 550)),
    ]
    report("Every object right and none invented, D = 1024", rows)


def dear():
    shape = {"sizes": (300, 300, 300), "dim": 2048}
    rows = [measure(count, "phasor", draws=5, batch=4, **shape) for count in (3, 40, 180)]
    report(
        "Too dear for message passing", [*rows, measure(1000, "phasor", draws=2, batch=1, **shape)]
    )


def speed():
    books, rows = codebooks(0), []
    for count, batch in itertools.product((3, 40, 600, 2000), (1, 32)):
        queries = sums.pose(books, [count] * batch)[0]
        first, best, _ = race({0: lambda q=queries: fj.decompose(q, books)})[0]
        rows.append({"summands": count, "batch": batch, "ms": 1e3 * best / batch, "first s": first})
    report("Time for each phasor sum", rows)


def pursuit():
    """Against scikit-learn's, which is told the count and given the dictionary ready made."""
    from sklearn.linear_model import orthogonal_mp

    rows = []
    for kind, counts in (("phasor", (40, 120, 160, 200)), ("bipolar", (40, 60, 80, 100))):
        books, indices = codebooks(0, kind), np.indices((100, 100)).reshape(2, -1).T
        explicit = np.asfortranarray(sums.products(books, indices).view(float).T / 32, np.float32)
        for count in counts:
            queries, truths = sums.pose(books, [count] * 20)
            targets = queries.view(float).T.astype(np.float32)
            runs = {
                "theirs": lambda: orthogonal_mp(explicit, targets, n_nonzero_coefs=count),  # noqa: B023
                "ours": lambda: fj.decompose(queries, books),  # noqa: B023
            }
            (_, slow, weights), (_, quick, results) = race(runs, 1).values()
            theirs = [
                {*np.flatnonzero(column)} == {*(truth @ [100, 1])}
                for column, truth in zip(weights.T, truths)
            ]
            ours = np.mean(list(map(sums.is_right, results, truths)))
            times = {"OMP ms": 50 * slow, "our ms": 50 * quick, "ratio": slow / quick}
            rows.append(
                {"words": kind, "summands": count, "OMP": np.mean(theirs), "ours": ours} | times
            )
    report("Orthogonal matching pursuit", rows)


def sequences():
    rows = []
    for symbols, length in ((5, 700), (26, 340), (100, 225), (1000, 135)):
        right = []
        for seed in range(5):
            places, words = books = codebooks(seed, "bipolar", (length, symbols))
            texts = np.random.default_rng(seed).integers(symbols, size=(12, length))
            results = fj.decompose(
                (places * words[texts]).sum(1), books, one_per=0, weights="equal"
            )
            right += [sums.is_right(r, np.c_[range(length), t]) for r, t in zip(results, texts)]
        bits = length * np.log2(symbols) / 1024
        rows.append({"symbols": symbols, "length": length, "right": np.mean(right), "bits": bits})
    report("Bipolar sequences, D = 1024", rows)


def honesty():
    """10,000 sums, from one object to several times capacity."""
    rows = []
    cases = itertools.product(("phasor", "bipolar"), ("equal", "unequal"), ("nothing", "sign"))
    for kind, weights, through in cases:
        right, solved = [], []
        for seed in range(10):
            books, rng = codebooks(seed, kind), np.random.default_rng(seed)
            counts = np.exp(rng.uniform(0, np.log(2500), 125)).astype(int)
            noise = rng.choice([0, 0, 0.05, 0.3, 1, 2], 125)
            queries, truths = sums.pose(books, counts, weights, through, noise, seed)
            results = fj.decompose(queries, books)
            right += map(sums.is_right, results, truths)
            solved += [result.solved for result in results]
            for result, truth, level in zip(results, truths, noise):
                if result.solved and not sums.is_right(result, truth):
                    print(
                        kind, weights, through, level, len(truth), result.summary(), file=sys.stderr
                    )
        counted = {"right": right, "solved": solved, "wrongly": np.greater(solved, right)}
        case = {"words": kind, "weights": weights, "through": through}
        rows.append(case | {name: np.sum(flags) for name, flags in counted.items()})
    report("1,250 sums each", rows)


def threshold():
    """The most equal summands that ideal message passing recovers, by its state evolution."""
    points, weights = np.polynomial.hermite_e.hermegauss(151)

    def recovers(count, reals, space=10**4):
        error = share = count / space
        for _ in range(3000):
            noise = space * error / reals + 1e-12
            exponent = np.clip((-0.5 - noise**0.5 * points) / noise, -500, 500)
            chance = 1 / (1 + (1 - share) / share * np.exp(exponent))
            error = share * np.average(1 - chance, weights=weights)
        return error < 1e-6

    most = {n: max(k for k in range(200, 900, 5) if recovers(k, n)) for n in (1024, 2048)}
    report("State evolution", [{"real numbers": n, "summands": k} for n, k in most.items()])


def picture():
    counts = np.geomspace(20, 1000, 21).astype(int)
    run = fj.sweep_summands(
        1024,
        100,
        counts,
        kind=["phasor", "bipolar"],
        sign=[False, True],
        trials=20,
        queries_per_codebook=5,
    )
    fj.plot.accuracy(run).figure.savefig("summands.png", dpi=90)


def continuous():
    residue, power, rows = fj.Residue(0, 446, (101, 103)), fj.FractionalPower(0, 446), []
    values = np.random.default_rng(0).uniform(1, 10_000, 1000)
    decoders = [
        (residue, lambda vectors: residue.decode(vectors, continuous=True)),
        (power, lambda vectors: power.decode(vectors, 0, 10_403)),
    ]
    for (code, decode), noise in itertools.product(decoders, (0, 1)):
        vectors = np.asarray(code(values)) + noise * reference.words(1, 1000, 446)
        _, seconds, found = race({0: lambda: decode(vectors)}, 1)[0]  # noqa: B023
        errors = abs(found - values)[found >= 0]
        outcome = {
            "decoded": len(errors),
            "RMS error": np.mean(errors**2) ** 0.5,
            "worst": errors.max(),
        }
        rows.append({"code": type(code).__name__, "noise": noise, "ms each": seconds} | outcome)
    report("1,000 real values, D = 446", rows)


def residues():
    """The least D at which 20 of 20 values decode, by bisecting four steps to each doubling."""
    published = {
        (29, 2): 147,
        (101, 2): 446,
        (139, 2): 588,
        (7, 3): 194,
        (17, 3): 1024,
        (41, 3): 4096,
    }
    models = {"Resonator": fj.Resonator(), "SparseResonator": fj.SparseResonator()}
    dims = np.round(2 ** np.arange(5, 12.6, 0.25)).astype(int)

    def least(model, size, factors):
        def fails(dim):
            problem = fj.residue_problem(0, dim, size, factors, queries=20)
            last = lambda query: fj.solve(model, query, problem.codebooks, max_steps=50).indices
            return not np.array_equal(jax.jit(jax.vmap(last))(problem.queries), problem.indices)

        return [*dims, np.inf][bisect.bisect(dims, False, key=lambda dim: not fails(dim))]

    rows = [
        {"range": np.prod([len(book) for book in fj.residue_problem(0, 1, *shape).codebooks])}
        | {"Kymn": dim}
        | {name: least(model, *shape) for name, model in models.items()}
        for shape, dim in published.items()
    ]
    report("Residue codes", rows)


if __name__ == "__main__":
    run_parts(
        capacity, dear, speed, pursuit, sequences, honesty, threshold, picture, continuous, residues
    )
