"""The cost of a FOAM step through `factorize`, beside plain diffrax, PyTorch and bare products.

Step times come from unrelated queries, which no contender can leave early. Accuracy comes from
real ones. Usage: python benchmarks/foam_step.py
"""

import jax.numpy as jnp
from baselines import plain_jax, to_torch, torch_foam
from common import accuracy, products_alone, race, report

import foamjax as fj


def contenders(queries, books, steps):
    stacked, prepared, model = jnp.stack(books), [fj.Codebook(book) for book in books], fj.FOAM()
    tensors = to_torch(queries), to_torch(stacked)
    return {
        "foamjax": lambda: fj.factorize(queries, prepared, model=model, max_steps=steps).indices,
        "diffrax": lambda: plain_jax(queries, stacked, steps),
        "PyTorch": lambda: torch_foam(*tensors, steps),
    }


def measure(dim, size, batch, steps):
    problem = fj.random_problem(1, dim, size, queries=batch)
    unrelated = fj.Codebook.random(2, batch, dim).vectors
    entrants = contenders(unrelated, problem.codebooks, steps)
    entrants["products alone"] = products_alone(problem.codebooks, batch, steps, real_scores=False)
    times = race(entrants, rounds=2)
    answers = contenders(problem.queries, problem.codebooks, steps)
    return [
        {
            "D, m, queries": (dim, size, batch),
            "version": name,
            "ms a step": 1e3 * warm / steps,
            "× foamjax's": warm / times["foamjax"][1],
            "first call's extra s": max(first - warm, 0),
            "accuracy": accuracy(answers[name](), problem.indices) if name in answers else None,
        }
        for name, (first, warm, _) in times.items()
    ]


if __name__ == "__main__":
    cases = [
        (1000, 300, 200, 100),
        (2000, 1300, 200, 60),
        (1000, 300, 1, 100),
        (2000, 1300, 1, 100),
    ]
    report("FOAM, R=2", [row for case in cases for row in measure(*case)])
