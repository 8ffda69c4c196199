"""`foamjax demo`."""

import json
import time
from argparse import Namespace
from typing import Any

import jax
import numpy as np

import foamjax as fj

from ..support.console import text_table

_DIM, _SIZE, _QUERIES, _STEPS = 1000, 650, 128, 100


def _measure(model: fj.Network, problem: fj.Problem) -> dict[str, Any]:
    def accuracy(indices: Any) -> float:
        return float(np.all(np.asarray(indices) == np.asarray(problem.indices), -1).mean())

    def verified() -> fj.Result:
        return fj.factorize(problem.queries, problem.codebooks, model=model, max_steps=_STEPS)

    last = jax.vmap(lambda query: fj.solve(model, query, problem.codebooks, None, _STEPS).indices)
    last_state = accuracy(last(problem.queries))
    verified()
    start = time.perf_counter()
    result = verified()
    return {
        "model": model.name,
        "last state": last_state,
        "verified": accuracy(np.where(result.solved[:, None], result.indices, -1)),
        "mean steps": float(result.steps.mean()),
        "seconds": time.perf_counter() - start,
    }


def demo(options: Namespace) -> int:
    problem = fj.random_problem(options.seed, _DIM, _SIZE, queries=_QUERIES)
    if not options.json:
        print(
            f"Factorizing {_QUERIES} products of two phasor vectors: D = {_DIM}, {_SIZE} "
            f"candidates a factor, {_STEPS} steps at most.\n",
            flush=True,
        )
    rows = [_measure(model, problem) for model in (fj.FOAM(), fj.Resonator(), fj.SparseResonator())]
    if options.json:
        print(json.dumps(rows))
        return 0
    cells = [[row["model"], *(f"{value:.2f}" for value in list(row.values())[1:])] for row in rows]
    print(text_table(cells, list(rows[0])))
    print(
        "\nAccuracy is the share of queries with both factors right: in the last state, \n"
        "as the FOAM paper scores it, or stopping at a verified answer. Steps and seconds\n"
        "are for the latter, once compiled."
    )
    return 0
