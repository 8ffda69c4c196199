"""A module for sparse block codes, after Hersche et al. 2023.

Its vectors are the spectra that `from_block_code` gives, so that they bind like any others. It
scores and recombines in the blocks themselves, where a codeword is one position in each.
"""

import abc
import dataclasses
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ..algebra.formats import block_spectra, to_block_code
from ..algebra.layout import Layout
from ..algebra.packing import AbstractOperand, Operand, Words
from ..algebra.planar import TINY, Planar
from ..support.arrays import AnyArray, whole_number
from ..support.hyper import POSITIVE, Scalar
from .hardware.crossbar import Crossbar
from .module import AbstractModule
from .rules import block_words_active

Weights = Float[Array, " size"]
_DOMINANT = 0.9
"""Hersche keeps a word alone once it scores this much."""
_FLOOR, _SHARPNESS, _HEAVIEST, _TOP_UP = 0.6, 3, 12.0, 0.3
"""`WeightedSample`'s shape, from a search for the fewest sweeps at R = 2, m = 1,155 and D = 512."""
_TRACE = 1e-9
"""Every word keeps this weight, so that a sample is never empty."""


class BlockMemory(AbstractOperand):
    """One block codebook, which is its own operand for scoring and recombining.

    Attributes:
        positions: of each word's ones, in the blocks laid end to end.
        level: how many words the size rule would keep active.
        cells: on a crossbar, an array for each block that scores, and one that recombines.
    """

    words: Words
    positions: Int[Array, "blocks size"]
    level: Scalar
    block_length: int = eqx.field(static=True)
    cells: tuple[AbstractOperand, AbstractOperand] | None = None

    @property
    def operand(self) -> "BlockMemory":
        return self

    def score(self, vector: Planar, key: PRNGKeyArray) -> Planar:
        """1 − ‖u − x‖∞ for each word x: the least that u holds at any of its positions."""
        held = to_block_code(vector.array(), self.block_length)
        if self.cells is None:
            return Planar(jnp.maximum(held[self.positions].min(0), 0))
        blocks = Planar(held.reshape(-1, self.block_length))
        keys = jax.random.split(key, len(self.positions))
        scores = jax.vmap(lambda cells, *read: cells.score(*read))(self.cells[0], blocks, keys)
        return Planar(jnp.maximum(scores.re.min(0), 0))

    def recombine(self, weights: Planar, key: PRNGKeyArray) -> Planar:
        """The words' weighted mean, whose blocks each sum to 1."""
        shares = weights.re / (weights.re.sum() + TINY)
        if self.cells is None:
            blank = jnp.zeros(len(self.positions) * self.block_length)
            blocks = blank.at[self.positions].add(shares)
        else:
            blocks = self.cells[1].recombine(Planar(shares), key).re
        return Planar.of(block_spectra(blocks.reshape(-1, self.block_length)))


class AbstractSelection(eqx.Module):
    """How a block module turns its scores into weights."""

    @abc.abstractmethod
    def __call__(self, scores: Weights, memory: BlockMemory, key: PRNGKeyArray) -> Weights: ...


class ThresholdOrSample(AbstractSelection):
    """Hersche's rule: the words that pass a threshold, or else about `sampled` at random."""

    threshold: Scalar = eqx.field(metadata=POSITIVE.metadata)
    sampled: Scalar = eqx.field(metadata=POSITIVE.metadata)

    def __init__(self, threshold: ArrayLike, sampled: ArrayLike):
        self.threshold = POSITIVE.check(threshold, "threshold")
        self.sampled = POSITIVE.check(sampled, "sampled")

    def __call__(self, scores: Weights, memory: BlockMemory, key: PRNGKeyArray) -> Weights:
        best = scores.max()
        sample = jax.random.uniform(key, scores.shape) < self.sampled / len(scores)
        passing = scores >= jnp.where(best >= _DOMINANT, best, self.threshold)
        return jnp.where(passing.any(), scores * passing, sample + _TRACE)


class WeightedSample(AbstractSelection):
    """Keeps each word with a chance that rises steeply with its score, and tops the sample up.

    As in `SparseResonator`, each sweep then tries fresh candidates while good ones linger, and the
    largest weights are flattened so that no chance peak takes over.
    """

    sparsity: Scalar = eqx.field(metadata=POSITIVE.metadata)

    def __init__(self, sparsity: ArrayLike = 1.0):
        self.sparsity = POSITIVE.check(sparsity, "sparsity")

    def __call__(self, scores: Weights, memory: BlockMemory, key: PRNGKeyArray) -> Weights:
        active = self.sparsity * memory.level
        merit = jnp.maximum(scores * memory.block_length - _FLOOR, 0) ** _SHARPNESS
        expected = active * merit / (merit.sum() + TINY)
        lacking = jnp.maximum(_TOP_UP * active - jnp.minimum(expected, 1).sum(), 0)
        kept = jax.random.uniform(key, scores.shape) < expected + lacking / len(scores)
        return jnp.where(kept, jnp.clip(jnp.sqrt(expected), 1, _HEAVIEST), _TRACE)


class BlockModule(AbstractModule):
    """Maps an input to the mean of some of its codewords, chosen by their ℓ∞ similarity to it."""

    selection: AbstractSelection
    block_length: int = eqx.field(static=True)
    clamped: ClassVar[bool] = False
    cleanup: ClassVar[None] = None
    is_linear: ClassVar[bool] = False
    tolerates_padding: ClassVar[bool] = False

    def __init__(self, block_length: int, selection: AbstractSelection):
        self.block_length = whole_number(block_length, "block_length", 2)
        self.selection = selection

    def check(self, vectors: AnyArray) -> None:
        some, frequencies = np.asarray(vectors[:8]), self.block_length // 2
        if some.shape[1] % frequencies == 0:
            spectra = (some / abs(some).max(1, keepdims=True)).reshape(-1, frequencies)
            blocks = np.fft.irfft(np.c_[np.ones(len(spectra)), spectra], self.block_length)
            if np.allclose(blocks.max(1), 1, atol=1e-2):
                return
        raise ValueError(
            f"codebooks do not hold one-hot blocks of length {self.block_length}. Convert them and "
            "the query with from_block_code, and give the model the same block_length."
        )

    def prepare(
        self, vectors: Planar, templates: Any, factors: int, complex_input: bool, layout: Layout
    ) -> BlockMemory:
        size, length = len(vectors.re), self.block_length
        offsets = to_block_code(vectors.array(), length).reshape(size, -1, length).argmax(-1)
        blocks = offsets.shape[1]
        positions = (offsets + length * np.arange(blocks)).T.astype(jnp.int32)
        active = jnp.asarray(block_words_active(size, blocks, length, factors))
        return BlockMemory(Words(vectors), positions, active, length)

    def in_cells(self, memory: BlockMemory, crossbar: Crossbar, key: PRNGKeyArray) -> BlockMemory:
        if crossbar.form != "arrays":
            raise ValueError("A block module is not linear, so its Crossbar needs form='arrays'.")
        blocks = jax.nn.one_hot(memory.positions % self.block_length, self.block_length)
        keys = jax.random.split(key, len(blocks) + 1)
        scoring = jax.vmap(crossbar.program)(Operand(Planar(blocks)), keys[1:])
        recombining = crossbar.program(Operand(Planar(jnp.hstack(blocks))), keys[0])
        return dataclasses.replace(memory, cells=(scoring, recombining))

    def recall(self, memory: BlockMemory, u: Planar, key: PRNGKeyArray) -> tuple[Planar, Planar]:
        scores = memory.score(u, key)
        return memory.recombine(Planar(self.selection(scores.re, memory, key)), key), scores
