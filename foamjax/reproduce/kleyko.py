"""Kleyko et al., "Integer factorization with compositional distributed representations".

Each function draws on a figure, and returns its measurements as text.
"""

import functools
import itertools
import math
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import foamjax as fj

from ..algebra.integers import primes_from

PAPERS_MODEL = fj.Resonator(projection="real", stop_at_fixed_point=True)


@functools.cache
def first_primes(start: int, count: int) -> list[int]:
    return list(itertools.islice(primes_from(start), count))


def almost_primes(
    key: Any, dim: int, size: int, factors: int, queries: int, start: int = 2, eq_7: bool = False
) -> fj.Problem:
    """Products of primes drawn from the first `size` at or above `start`. With `eq_7`, β is the
    paper's; otherwise it also parts all products."""
    primes, (encoder_key, index_key) = first_primes(int(start), size), jax.random.split(key)
    bandwidth = fj.Logarithmic.bandwidth_for(primes, 0 if eq_7 else primes[-1] ** factors)
    encoder = fj.Logarithmic(encoder_key, dim, bandwidth)
    seed = np.asarray(jax.random.key_data(index_key))
    indices: Any = np.random.default_rng(seed).integers(size, size=(queries, factors))
    products = [math.prod(primes[index] for index in row) for row in indices]
    # Rounding the number of codewords up lets different sizes share the encoder's program.
    words = np.asarray(encoder(first_primes(int(start), 1 << size.bit_length())))[:size]
    return fj.Problem(encoder(products), [words] * factors, indices)


def figure_1(figure: Figure, full: bool) -> str:
    """A superposition of log 2, log 3, log 5 and log 11 at three bandwidths."""
    figure.set_size_inches(12, 3.2)
    members, x, lines = np.log([2, 3, 5, 11]), np.linspace(0, 3, 301), []
    for bandwidth, ax in zip((2.1, 3.1, 5.0), figure.subplots(1, 3, sharey=True)):
        encoders = [fj.FractionalPower(seed, 512, bandwidth) for seed in range(30)]
        curve = np.mean([fj.similarity(z(members).sum(0), z(x)) for z in encoders], 0)
        ax.plot(x, curve)
        ax.vlines(members, -0.2, 0.8, "grey", linewidth=0.6)
        ax.set(xlabel="x", ylabel="cosine similarity", title=f"β = {bandwidth}")
        peaks = (curve[1:-1] > np.maximum(curve[:-2], curve[2:])) & (curve[1:-1] > 0.25)
        lines.append(f"β = {bandwidth}: peaks at {np.exp(x[1:-1][peaks]).round(1).tolist()}")
    return "\n".join(lines)


def figure_2b(figure: Figure, full: bool) -> str:
    """The resonator finding 603,329 = 757 × 797: among all 26,135 primes, or the first 2,000."""
    size, dim = (26135, 16384) if full else (2000, 2048)
    primes = first_primes(2, size)
    bandwidth = fj.Logarithmic.bandwidth_for(primes)
    encoder = fj.Logarithmic(0, dim, bandwidth)
    books, model = [encoder.codebook(primes)] * 2, fj.Resonator(projection="real")
    solution = fj.solve(model, encoder(603329), books, max_steps=60, record="overlaps")
    figure.set_size_inches(11, 4)
    near = slice(primes.index(701), primes.index(853) + 1)
    for factor, ax in enumerate(figure.subplots(1, 2)):
        image = ax.imshow(solution.recording[factor][:, near], aspect="auto", vmin=0, vmax=1)
        ax.set_xticks(range(len(primes[near])), map(str, primes[near]), rotation=90)
        ax.set(xlabel="prime", ylabel="iteration", title=f"factor {factor + 1}")
        figure.colorbar(image, ax=ax, label="|overlap|")
    found = sorted(primes[index] for index in solution.indices)
    return f"{size} primes, D = {dim}, β = {bandwidth:.2g}: found {found}"


def _accuracy_and_iterations(
    figure: Figure, dims: Any, sizes: Any, factors: int, trials: int
) -> str:
    sweep = fj.Sweep.join(
        fj.sweep(PAPERS_MODEL, dim, sizes(dim), factors, problem=almost_primes, trials=trials)
        for dim in dims
    )
    figure.set_size_inches(11, 4)
    for picture, ax in zip((fj.plot.accuracy, fj.plot.steps), figure.subplots(1, 2)):
        picture(sweep, ax=ax).set_xlabel("primes in the codebook")
    return sweep.summary[["dim", "size", "accuracy", "steps"]].to_string(index=False)


def figure_3ac(figure: Figure, full: bool) -> str:
    """Accuracy and iterations for semiprimes."""
    dims = (256, 512, 1024, 2048) if full else (128, 256, 512)
    loads = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 8])
    sizes = lambda dim: (dim * loads).astype(int)  # noqa: E731
    return _accuracy_and_iterations(figure, dims, sizes, 2, 4000 if full else 200)


def figure_3b(figure: Figure, full: bool) -> str:
    """The dimension that gives 0.95 accuracy, for primes from 2 and from 10¹²."""
    ax, lines = figure.subplots(), []
    dims = (256, 512, 1024, 2048, 4096) if full else (128, 256, 512, 1024)
    options = {"accuracy": 0.95, "max_steps": 100, "trials": 1000 if full else 200}
    for label, model, scoring, start, used in (
        ("paper's resonator, primes from 2", PAPERS_MODEL, "last_state", 2, dims),
        ("paper's resonator, primes from 10¹²", PAPERS_MODEL, "last_state", 10**12, dims),
        ("SparseResonator, primes from 2", fj.SparseResonator(), "verified", 2, dims[:3]),
    ):
        problem = functools.partial(almost_primes, start=start)
        table = fj.capacity(model, used, problem=problem, scoring=scoring, **options).table
        ax.loglog(table["capacity"], table["dim"], marker="o", label=label)
        slope = np.polyfit(np.log(table["capacity"]), np.log(table["dim"]), 1)[0]
        held = ", ".join(f"{m:.0f} at D = {dim}" for m, dim in zip(table["capacity"], table["dim"]))
        lines.append(f"{label}: slope {slope:.2f}; {held}")
    ax.loglog(dims, dims, "k--", linewidth=0.7, label="D = primes")
    ax.set(xlabel="primes in the codebook", ylabel="dimension for 0.95 accuracy")
    ax.legend(fontsize="small")
    both = {"start": 10**12, "eq_7": [True, False]}
    check = fj.sweep(PAPERS_MODEL, 512, 256, problem=almost_primes, parameters=both).summary
    lines.append(
        f"256 primes from 10¹², D = 512; with Eq. 7 alone and with our β: {list(check['accuracy'])}"
    )
    return "\n".join(lines)


def figure_4(figure: Figure, full: bool) -> str:
    """Accuracy and iterations for products of three primes."""
    dims = (512, 1024, 2048, 4096) if full else (256, 512, 1024)
    loads = np.array([0.5, 1, 1.5, 2, 3, 4, 6])
    sizes = lambda dim: (dim ** (2 / 3) * loads).astype(int)  # noqa: E731
    return _accuracy_and_iterations(figure, dims, sizes, 3, 1000 if full else 200)
