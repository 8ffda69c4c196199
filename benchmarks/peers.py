"""Solves a second against the factorizers on PyPI, at the largest size that each gets right.

A size counts as right at 0.95 of 20 queries. Usage: python benchmarks/peers.py
"""

import holovec
import jax.numpy as jnp
import numpy as np
import torch
import torchhd
import vsax
from common import race, report
from holovec.utils.cleanup import ResonatorCleanup

import foamjax as fj

DIM, SAMPLE, BATCH = 1500, 20, 1024
SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768)


def torch_hd(queries, books):
    """Batched, dropping each query once its states rebind to it."""
    queries, domains = (torchhd.MAPTensor(torch.tensor(np.asarray(x))) for x in (queries, books))
    states = torchhd.normalize(torchhd.multiset(domains)).repeat(len(queries), 1, 1)
    waiting = torch.arange(len(queries))
    for _ in range(100):
        states[waiting] = torchhd.resonator(queries[waiting], states[waiting], domains)
        waiting = waiting[(states[waiting].prod(1) * queries[waiting]).mean(1).abs() < 0.9]
        if not len(waiting):
            break
    return np.asarray(torch.einsum("qrd,rmd->qrm", states, domains).abs().argmax(-1))


def vsax_resonator(queries, books):
    model = vsax.create_map_model(DIM)
    memory, cleanups = vsax.VSAMemory(model), []
    for factor, book in enumerate(books):
        names = [f"{factor} {index}" for index in range(len(book))]
        memory._symbols |= {name: model.rep_cls(word) for name, word in zip(names, book)}
        cleanups.append(vsax.CleanupMemory(names, memory))
    found = vsax.Resonator(cleanups, model.opset).factorize_batch(queries)
    return np.array([[int(name.split()[1]) for name in row] for row in found])


def holovec_resonator(queries, books):
    """It takes one codebook for all factors, so it gets their union."""
    model, size = holovec.VSA.create("FHRR", DIM, backend="numpy"), books.shape[1]
    words = {str(i): word for i, word in enumerate(np.asarray(books).reshape(-1, DIM))}
    found = [
        ResonatorCleanup().factorize(q, words, model, len(books))[0] for q in np.asarray(queries)
    ]
    return np.sort(np.array(found, int)) - size * np.arange(len(books))


def pose(size, factors, kind, count):
    problem = fj.random_problem(2027, DIM, size, factors, queries=count, kind=kind)
    return problem.queries, jnp.stack(problem.codebooks), np.asarray(problem.indices)


def measure(name, solver, kind, factors):
    def right(size):
        queries, books, truth = pose(size, factors, kind, SAMPLE)
        return (solver(queries, books) == truth).all(1).mean() >= 0.95

    failed = next((place for place, size in enumerate(SIZES) if not right(size)), len(SIZES))
    size = SIZES[max(failed - 1, 0)]
    queries, books, truth = pose(size, factors, kind, BATCH)
    count = 128 if size < 256 else 32
    entrants = {
        name: lambda: solver(queries[:count], books),
        "foamjax": lambda: fj.factorize(queries, books).indices,
        "reading": lambda: queries @ queries[0],
    }
    (_, theirs, found), (_, ours, ours_found), (_, reading, _) = race(entrants).values()
    return {
        "peer": name,
        "R, m": (factors, size),
        "its accuracy": (found == truth[:count]).all(1).mean(),
        "its solves a second": count / theirs,
        "our accuracy": (ours_found == truth).all(1).mean(),
        "ours": BATCH / ours,
        "ratio": BATCH / ours / (count / theirs),
        "ratio if queries were only read": BATCH / reading / (count / theirs),
    }


if __name__ == "__main__":
    peers = (
        ("torch-hd", torch_hd, "bipolar"),
        ("vsax", vsax_resonator, "bipolar"),
        ("holovec", holovec_resonator, "phasor"),
    )
    for peer in peers:
        report(f"At D={DIM}", [measure(*peer, factors) for factors in (2, 3)])
