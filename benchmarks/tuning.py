"""Gradient tuning against grid search, joint tuning, and what a gradient costs.

Usage: python benchmarks/tuning.py [grids] [joint] [cost]
"""

import sys
from pathlib import Path

import jax
import numpy as np
from common import race, report, run_parts

import foamjax as fj

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import tune_beta  # noqa: E402
import tune_steps  # noqa: E402
import tune_tau  # noqa: E402


def held_out(example, value, batches=8):
    """The mean loss on fresh problems, and its 95% half-width over draws of the codebooks."""
    runs = [
        example.tune(value, updates=0, validation_trials=64, key=100 + b) for b in range(batches)
    ]
    losses = [run.history["validation_loss"].iloc[0] for run in runs]
    return np.mean(losses), 2.36 * np.std(losses, ddof=1) / batches**0.5


def grids():
    rows = []
    for example, name, low, high in (
        (tune_tau, "tau", 30, 3000),
        (tune_beta, "bandwidth", 0.3, 10),
        (tune_steps, "step_size", 0.3, 5),
    ):
        grid = {value: held_out(example, value) for value in np.geomspace(low, high, 30)}
        best = min(grid, key=grid.get)
        for factor in (3, 0.1):
            tuned = [example.tune(factor * best, key=seed).values[name] for seed in range(3)]
            losses = [held_out(example, value)[0] for value in tuned]
            rows.append(
                {
                    "parameter": name,
                    "grid's best": best,
                    "its loss": grid[best][0],
                    "±": grid[best][1],
                    "start ×": factor,
                    "tuned": " ".join(f"{value:.3g}" for value in tuned),
                    "worst loss": max(losses),
                }
            )
    report("Three seeds of gradient tuning against 30 grid points", rows)


def evaluations_needed(model, dim, size, most):
    """Steps until 0.99 of 1,000 held-out trials are wholly right in their last state."""
    shares = []
    for seed in range(5):
        problem = fj.random_problem(1000 + seed, dim, size, queries=200)
        readout = lambda state: [overlap.argmax() for overlap in state.overlaps]
        trial = lambda q, p=problem, r=readout: (
            fj.solve(model, q, p.codebooks, 0, most, record=r).recording
        )
        found = np.stack(jax.vmap(trial)(problem.queries), -1)
        shares.append((found == np.asarray(problem.indices)[:, None]).all(-1).mean(0))
    reached = np.flatnonzero(np.mean(shares, 0) >= 0.99)
    return reached[0] if len(reached) else np.inf


def joint():
    dim, size, steps = 500, 280, 6
    paper = {h: evaluations_needed(fj.FOAM(h), dim, size, 100) for h in (0.8, 1, 1.2, 1.4, 1.6)}
    best = min(paper, key=paper.get)
    options = {"max_steps": steps, "updates": 200, "trials": 64, "loss": fj.Margin(0.4)}
    run = fj.tune(fj.SparseFOAM(np.full(steps, 1.1)), dim, size, **options)
    print(run)
    models = {"SparseFOAM, tuned": run.model, "SparseFOAM": fj.SparseFOAM()}
    needed = {f"FOAM, best constant step ({best})": paper[best]}
    needed |= {name: evaluations_needed(model, dim, size, 40) for name, model in models.items()}
    rows = [{"model": name, "field evaluations": count} for name, count in needed.items()]
    report(f"To 0.99 accuracy at D={dim}, m={size}", rows)


def cost():
    problem, rows = fj.random_problem(0, 1000, 300, queries=32), []
    for steps in (20, 200):

        def loss(step_size, problem, steps=steps):
            trial = lambda q: fj.solve(fj.FOAM(step_size), q, problem.codebooks, 0, steps)
            return jax.vmap(fj.CrossEntropy())(
                jax.vmap(trial)(problem.queries), problem.indices
            ).mean()

        forward, both = (
            jax.jit(f).lower(1.0, problem).compile() for f in (loss, jax.value_and_grad(loss))
        )
        times = race(
            {name: lambda f=f: f(1.0, problem) for name, f in (("value", forward), ("both", both))}
        )
        rows.append(
            {
                "steps": steps,
                "value and gradient / value": times["both"][1] / times["value"][1],
                "gradient's MB": both.memory_analysis().temp_size_in_bytes / 1e6,
            }
        )
    report("32 FOAM trials at D=1000, m=300", rows)


if __name__ == "__main__":
    run_parts(grids, joint, cost)
