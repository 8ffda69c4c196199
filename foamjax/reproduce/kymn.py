"""Kymn et al., "Oscillator associative memories facilitate high-capacity, compositional inference".

Each function draws on a figure, and returns its measurements as text.
"""

import collections
import functools
import math
from typing import Any

import diffrax
import jax
import numpy as np
from matplotlib.figure import Figure

import foamjax as fj


def figure_1a(figure: Figure, full: bool) -> str:
    """Accuracy against codebook size, in the last state and with verified stopping."""
    dims = (500, 1000, 2000) if full else (250, 500, 1000)
    figure.set_size_inches(11, 4)
    lines = []
    for ax, scoring in zip(figure.subplots(1, 2), ("last_state", "verified")):
        run = functools.partial(fj.sweep, ["FOAM", "Resonator"], scoring=scoring, max_steps=100)
        loads = np.array([0.3, 0.5, 0.65, 0.8, 0.95, 1.1, 1.4])
        sweep = fj.Sweep.join(run(dim, (loads * dim).astype(int)) for dim in dims)
        fj.plot.accuracy(sweep, ax=ax).set_title(scoring.replace("_", " "))
        table = sweep.summary.pivot(index=["dim", "size"], columns="model", values="accuracy")
        lines += [scoring, table.to_string()]
    return "\n".join(lines)


def figure_1b(figure: Figure, full: bool) -> str:
    """Accuracy against steps, for adaptive solvers and the resonator, at D = 1000, m = 300."""
    controller = diffrax.PIDController(rtol=0, atol=0.1)
    models = {
        "Resonator": (fj.Resonator(), 1),
        "FOAM, Euler": (fj.FOAM(), 1),
        "FOAM, adaptive Bosh3": (fj.FOAM(solver=diffrax.Bosh3(), controller=controller), 3),
        "FOAM, adaptive Tsit5": (fj.FOAM(solver=diffrax.Tsit5(), controller=controller), 6),
    }
    problem, ax, lines = fj.random_problem(0, 1000, 300, queries=200), figure.subplots(), []
    for label, (model, evaluations) in models.items():
        trial = functools.partial(fj.solve, model, codebooks=problem.codebooks, max_steps=30)
        overlaps = jax.vmap(functools.partial(trial, record="overlaps"))(problem.queries).recording
        readouts = np.stack([np.argmax(each, -1) for each in overlaps], -1)
        accuracy = (readouts == np.asarray(problem.indices)[:, None]).all(-1).mean(0)
        ax.plot(accuracy, marker=".", label=label)
        needed = int(np.argmax(accuracy == accuracy.max()))
        lines.append(
            f"{label}: {accuracy.max():.3f} after {needed} steps, "
            f"{needed * evaluations} field evaluations"
        )
    ax.set(xlabel="steps, rejected ones included", ylabel="share of 200 trials wholly right")
    ax.legend()
    return "\n".join(lines)


def figure_1c(figure: Figure, full: bool) -> str:
    """Injection locking to Q = 4 states."""
    problem = fj.random_problem(0, 1000, 100, kind=4)
    model = fj.FOAM(0.2, states=4, tau=500.0)
    solution = fj.solve(
        model, problem.queries, problem.codebooks, None, 150, record=("t", "phases")
    )
    ax = fj.plot.phases(*solution.recording, ax=figure.subplots())
    ax.hlines(np.arange(-3, 4) / 2, 0, float(solution.t), "grey", ":", linewidth=0.6)
    distance = np.abs(np.angle(np.exp(4j * np.stack(solution.phases.values)))) / 4
    right = np.array_equal(solution.indices, problem.indices)
    return f"right: {right}; farthest phase from a state: {distance.max():.3f} rad"


def figure_2(figure: Figure, full: bool) -> str:
    """The three regimes at D = 2000, each shown by a trial of its commonest kind."""
    figure.set_size_inches(14, 8.5)
    lines, count = [], 101 if full else 21
    for size, axes in zip((40, 1300, 1900), figure.subplots(3, 4)):
        problem = fj.random_problem(0, 2000, size, queries=count)
        books = [fj.Codebook(book) for book in problem.codebooks]
        trials = [fj.diagnose(fj.FOAM(), query, books) for query in problem.queries]
        regimes = collections.Counter(str(trial.regime) for trial in trials)
        typical = next(each for each in trials if each.regime == regimes.most_common(1)[0][0])
        pictures: Any = (
            fj.plot.overlaps,
            fj.plot.energy,
            fj.plot.phase_difference,
            fj.plot.correlation,
        )
        for picture, ax in zip(pictures, axes):
            picture(typical, ax=ax)
        axes[0].set_title(f"m = {size}: {typical.regime}")
        lines.append(f"m = {size}: {dict(regimes)}")
    return "\n".join(lines)


def figure_3(figure: Figure, full: bool) -> str:
    """Subset sum at D = 50."""
    items, count = [3, 7, 8, 17, 22, 33], 1000 if full else 200
    runs = [fj.subset_sum(items, 42, form="paper", dim=50, key=seed) for seed in range(count)]
    traces: Any = np.array([run.confidence for run in runs])
    right = (traces[:, -1] > 0) @ items == 42
    figure.set_size_inches(10, 4)
    left, other = figure.subplots(1, 2)
    quick = np.argmax(right & ((traces[:, 30] > 0) @ items == 42))
    shown = traces[quick]
    image = left.imshow(shown[:41].T, aspect="auto", cmap="RdBu", vmin=-1, vmax=1)
    left.set_yticks(range(len(items)), map(str, items))
    left.set(xlabel="step", ylabel="item", title="omit (red) or include (blue)")
    figure.colorbar(image, ax=left)
    fj.plot.confidence(runs[quick], items, ax=other).set_xlim(0, 40)
    return f"right in the last state: {right.sum()} of {count} seeds, after 400 steps"


def ablation(figure: Figure, full: bool) -> str:
    """What the zero diagonal and the real projection each add to capacity."""
    models = {
        "Resonator": fj.Resonator(),
        "Resonator, zero diagonal": fj.Resonator(kappa=1),
        "FOAM, diagonal kept": fj.FOAM(kappa=0),
        "FOAM": fj.FOAM(),
        "FOAM, real projection": fj.FOAM(projection="real"),
    }
    dim = 1000 if full else 500
    result = fj.capacity(models, dim, trials=400)
    fj.plot.accuracy(result.sweep, ax=figure.subplots()).set_title(f"D = {dim}, last state")
    rows = result.table[["model", "capacity", "low", "high"]].to_numpy()
    return "\n".join(
        f"{model}: m = {m / dim:.2f} D ({math.floor(low)} to {math.ceil(high)})"
        for model, m, low, high in rows
    )
