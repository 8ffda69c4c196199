"""The papers' equations in float64 NumPy, with dense weights. Shares no code with foamjax."""

import itertools

import numpy as np


def words(seed, size, dim, kind="phasor"):
    rng = np.random.default_rng(seed)
    if kind == "bipolar":
        return rng.choice([-1.0, 1.0], (size, dim))
    if kind == "gaussian":
        return rng.normal(size=(size, dim))
    moduli = rng.uniform(0.3, 1.7, (size, dim)) if kind == "uneven" else 1
    return moduli * np.exp(2j * np.pi * rng.random((size, dim)))


def products(books, count, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.stack([rng.integers(len(book), size=count) for book in books], 1)
    return np.prod([book[column] for book, column in zip(books, truth.T)], 0), truth


def problem(sizes, dim, count, kind="phasor", seed=0):
    books = [words([seed, r], size, dim, kind) for r, size in enumerate(sizes)]
    return *products(books, count, seed), books


def smooth_words(seed, size, dim, likeness):
    """Position codes whose neighbours have the given similarity."""
    rates = np.random.default_rng(seed).normal(size=dim) * np.sqrt(-2 * np.log(likeness))
    return np.exp(1j * np.outer(np.arange(size), rates))


def words_with_a_mean(seed, size, dim, likeness):
    rng = np.random.default_rng(seed)
    keep = (1 + np.sqrt(likeness)) / 2
    return rng.choice([-1.0, 1.0], dim) * np.where(rng.random((size, dim)) < keep, 1, -1)


def weights(book):
    """Kymn's Eq. 4."""
    outer = sum(np.outer(word, word.conj()) for word in book)
    return outer - np.diag(np.diag(outer))


def unbound(query, states, factor):
    return query * np.prod([state.conj() for r, state in enumerate(states) if r != factor], 0)


def foam_velocity(phases, query, books, t=0.0, states=None, tau=None):
    """Kymn's Eq. 5, 7 and 8, in the paper's own units of time."""
    rates = []
    for factor, (book, phase) in enumerate(zip(books, phases)):
        h = weights(book) @ unbound(query, np.exp(1j * phases), factor)
        rates.append(np.abs(h) * np.sin(np.angle(h) - phase))
    return np.array(rates) - (np.sin(states * phases) * t**2 / tau if states else 0)


def superposition(books):
    return np.angle([book.sum(0) for book in books])


def foam_euler(query, books, dt, steps, **locking):
    path = [superposition(books)]
    for step in range(steps):
        path.append(path[-1] + dt * foam_velocity(path[-1], query, books, step * dt, **locking))
    return np.array(path)


def resonator(query, books, sweeps, real=False, in_turn=True, least_squares=False):
    """Frady's resonator network, or with `real` Kleyko's Eq. 8."""

    def normalise(v):
        return v / np.abs(v) if np.iscomplexobj(v) else np.where(v < 0, -1.0, 1.0)

    def scores(book, u):
        if not least_squares:
            return (book.conj() @ u).real if real else book.conj() @ u
        if real:
            return np.linalg.lstsq(np.hstack([book.real, book.imag]).T, np.r_[u.real, u.imag])[0]
        return np.linalg.lstsq(book.T, u)[0]

    states = [normalise(book.sum(0)) for book in books]
    for _ in range(sweeps):
        seen = states if in_turn else list(states)
        for factor, book in enumerate(books):
            states[factor] = normalise(book.T @ scores(book, unbound(query, seen, factor)))
    return np.array(states)


def brute_force(query, books):
    def cosine(indices):
        product = np.prod([book[index] for book, index in zip(books, indices)], 0)
        return abs(np.vdot(product, query)) / np.linalg.norm(product)

    return max(itertools.product(*(range(len(book)) for book in books)), key=cosine)
