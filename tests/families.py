"""Families of codes on which `solved` must hold.

Each gives, for a seed, three times as many words as a codebook holds: the first third are the
codebooks, and the rest supply missing words and unrelated queries from the same code.
`factor_count` is 2 or 3; by default the family chooses it from the seed.
"""

import string

import numpy as np
import reference as ref
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont
from sympy import primerange

SIZE = 30


def block_words(seed, size, blocks, length):
    """The spectra of one-hot blocks, less their means."""
    offsets = np.random.default_rng(seed).integers(length, size=(size, blocks, 1))
    return np.exp(-2j * np.pi * offsets * np.arange(1, length // 2 + 1) / length).reshape(size, -1)


def positions(seed, values, dim=256):
    rates = np.random.default_rng([seed, 77]).uniform(-np.pi, np.pi, dim)
    return np.exp(1j * np.multiply.outer(values, rates))


def _independent(seed, factor_count=None):
    kind = ("phasor", "bipolar", "gaussian", "uneven")[seed % 4]
    factor_count = factor_count or 2 + seed // 4 % 2
    return [ref.words([seed, r], 3 * SIZE, 256, kind) for r in range(factor_count)]


def _correlated(seed, factor_count=None):
    make, likeness = [
        (ref.smooth_words, 0.9),
        (ref.words_with_a_mean, 0.5),
        (ref.smooth_words, 0.99),
        (ref.words_with_a_mean, 0.2),
    ][seed % 4]
    order = np.random.default_rng(seed).permutation(3 * SIZE)
    return [make([seed, r], 3 * SIZE, 256, likeness)[order] for r in range(factor_count or 2)]


def _block(seed, factor_count=None):
    blocks, length = [(4, 128), (3, 128), (16, 32), (8, 64), (6, 16), (12, 8), (5, 64)][seed % 7]
    factor_count = factor_count or 2 + seed % 2
    return [block_words([seed, r], 3 * SIZE, blocks, length) for r in range(factor_count)]


def _fractional_power(seed, factor_count=None):
    span = (2000, 60, 1e5, 1e4, 1e6)[seed % 5]
    values = np.random.default_rng(seed).uniform(0, span, (factor_count or 2 + seed % 2, 3 * SIZE))
    return list(positions(seed, values))


def _logarithmic(seed, factor_count=None):
    primes = np.random.default_rng(seed).permutation(list(primerange(100, 1000)))[: 3 * SIZE]
    codebook = positions(seed, (1e4, 1e3, 1e5, 1e6, 1e7)[seed % 5] * np.log(primes))
    return [codebook] * (factor_count or 2 + seed % 2)


def _sparse(seed, factor_count=None):
    rng, density = np.random.default_rng(seed), (0.3, 0.5, 0.2)[seed % 3]
    values = rng.normal(size=(factor_count or 2, 3 * SIZE, 512))
    values = (values, np.sign(values), abs(values), values**0)[seed % 4]
    return list(values * (rng.random(values.shape) < density))


def image_words(seed, side=24, characters=3 * SIZE, dim=256):
    """A character and its two coordinates, in samples of an image's Fourier transform."""
    rng, font = np.random.default_rng(seed), font_manager.findfont("DejaVu Sans")
    pictures = []
    for character in rng.permutation(list(string.printable[:characters])):
        image = Image.new("L", (side, side))
        ImageDraw.Draw(image).text((6, 2), character, 255, ImageFont.truetype(font, 14))
        pictures.append(np.asarray(image) / 255)
    fx, fy = rng.integers(-side // 3, side // 3 + 1, (2, dim))
    spectra = np.fft.fft2(pictures)[:, fy, fx]
    if seed % 2:
        spectra /= np.sqrt(np.mean(abs(spectra) ** 2, 0))
    shifts = -2j * np.pi * rng.permutation(side)[:, None] / side
    return [spectra, np.exp(shifts * fx), np.exp(shifts * fy)]


FAMILIES = {
    "independent": _independent,
    "correlated": _correlated,
    "block": _block,
    "shared FractionalPower": _fractional_power,
    "Logarithmic": _logarithmic,
    "sparse real": _sparse,
    "image": lambda seed, factor_count=None: image_words(seed)[:factor_count],
}
KINDS = ("exact", "noisy", "missing word", "missing word, noisy", "unrelated")


def pose(family, seed, count, factor_count=None):
    """Codebooks, and for each of `KINDS` in turn `count` queries and the products behind them."""
    words = FAMILIES[family](seed, factor_count)
    books, spare = [w[: len(w) // 3] for w in words], [w[len(w) // 3 :] for w in words]
    sources = (books, books, [spare[0], *books[1:]], [*books[:-1], spare[-1]], spare)
    clean = np.stack([ref.products(s, count, [seed, i])[0] for i, s in enumerate(sources)])
    clean /= np.sqrt(np.mean(abs(clean) ** 2, -1, keepdims=True)) + 1e-30
    rng = np.random.default_rng([seed, 99])
    noise = rng.normal(size=clean.shape)
    if np.iscomplexobj(clean):
        noise = (noise + 1j * rng.normal(size=clean.shape)) / 2**0.5
    levels = np.multiply.outer(["noisy" in kind for kind in KINDS], np.geomspace(0.01, 2, count))
    return books, clean + levels[..., None] * noise, clean


def is_right(result, books, clean):
    """Whether each answer rebinds to the product behind its query, up to scale and phase."""
    found = np.prod([book[result.indices[..., r]] for r, book in enumerate(books)], 0)
    lengths = np.linalg.norm(found, axis=-1) * np.linalg.norm(clean, axis=-1)
    return abs((found * clean.conj()).sum(-1)) > (1 - 1e-9) * lengths
