"""A phasor module: scores its input against a codebook, cleans up, and recombines."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, PRNGKeyArray

from ..algebra.layout import Layout
from ..algebra.packing import (
    AbstractOperand,
    Operand,
    WithTemplates,
    Words,
    least_squares_templates,
)
from ..algebra.planar import TINY, Planar, total
from ..support.arrays import AnyArray
from ..support.device import check_memory
from ..support.hyper import NON_NEGATIVE, Flag, Scalar, as_pytree, flag, one_of
from ..support.named import pytree
from ..support.promotion import use_standard_promotion
from .cleanups import AbstractCleanup, CleanupLike, Load, as_cleanup
from .hardware.crossbar import Crossbar
from .rules import echo_removed

_PADDING_SCORE = -30.0
_BYTES_PER_COUPLING = 80
"""While a complex one is programmed."""


@pytree
class Echo:
    """What each element of an input returns to itself through a linear clean-up.

    Attributes:
        diagonal: d_j = Σ_p X_pj conj(T_pj), for templates T: the diagonal of the weights.
        conjugate: e_j = Σ_p X_pj T_pj, which multiplies conj(u) where scores are real.
    """

    diagonal: Planar
    conjugate: Planar | None

    def __call__(self, u: Planar) -> Planar:
        if self.conjugate is None:
            return self.diagonal * u
        if self.conjugate.im is None:
            return self.diagonal * u.re
        return (self.diagonal * u + self.conjugate * u.conj()) * 0.5


@pytree
class Memory:
    """One codebook prepared for one module.

    Attributes:
        words: the exact codewords, beside the `operand` that the dynamics compute with.
        level: the clean-up's, if there is one.
        dense: a linear module's transposed D×D weights, less the echo, where the layout has them.
    """

    words: Words
    operand: AbstractOperand
    echo: Echo
    level: Scalar | None
    kappa: Scalar
    factors: int = eqx.field(static=True)
    real_scores: bool = eqx.field(static=True)
    dense: AbstractOperand | None = None


def _couplings(templates: Planar, words: Operand, memory: Memory) -> Planar:
    """A linear module's D×D weights, transposed and less the echo: Kymn's Eq. 4."""
    weights = jax.vmap(words.recombine, 1)(templates.conj())
    return weights - (memory.echo.diagonal * memory.kappa).map(jnp.diag)


@use_standard_promotion
class AbstractModule(eqx.Module):
    """Turns an input into a field, by way of a codebook."""

    cleanup: eqx.AbstractVar[AbstractCleanup | None]
    clamped: eqx.AbstractVar[bool]
    is_linear: eqx.AbstractVar[bool]
    tolerates_padding: eqx.AbstractVar[bool]

    def check(self, vectors: AnyArray) -> None:
        """Refuses codewords that it cannot hold."""

    def softened(self, width: float) -> "AbstractModule":
        if self.cleanup is None:
            return self
        return eqx.tree_at(lambda module: module.cleanup, self, self.cleanup.softened(width))

    def in_cells(self, memory: Any, crossbar: Crossbar, key: PRNGKeyArray) -> Any:
        """Its memory, with the weights programmed into one chip's cells."""
        raise ValueError(f"A Crossbar cannot hold a {type(self).__name__}.")

    @abc.abstractmethod
    def prepare(
        self,
        vectors: Planar,
        templates: Planar | None,
        factors: int,
        complex_input: bool,
        layout: Layout,
    ) -> Any:
        """Its memory of a codebook, which has `words`, an `operand` and a `level`."""

    @abc.abstractmethod
    def recall(self, memory: Any, u: Planar, key: PRNGKeyArray) -> tuple[Planar, Planar]:
        """The field h for input u, and the scores behind it."""


@use_standard_promotion
class PhasorModule(AbstractModule):
    """Maps an input u to the field h = Xᵀ f(conj(X) u) − κ · self-term.

    Args:
        projection: keep `"complex"` scores, or only their `"real"` part. `"auto"` takes the real
            part only for complex codewords, since a real field pins oscillators to 0 and π.
        cleanup: f. None is linear; otherwise an `AbstractCleanup` or any callable on scores. Under
            the complex projection it acts on each score's modulus.
        kappa: how much of the module's echo of its own input to remove. With a linear clean-up, 1
            is the zero diagonal of Kymn's Eq. 4. None takes `SparseResonator`'s rule, and the leaf
            is then a multiple of it.
        weights: `"outer_product"` or `"least_squares"`.
        clamped: hold the module at its start, as a known factor.
        operand: a function from the codewords, a `Planar` of shape `[m, D]`, to the
            `AbstractOperand` that stands for them in the dynamics.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.Network(module=fj.PhasorModule("real", fj.TopK(4)))
    """

    cleanup: AbstractCleanup | None
    kappa: Scalar = eqx.field(metadata=NON_NEGATIVE.metadata)
    projection: Literal["complex", "real", "auto"] = eqx.field(static=True)
    weights: Literal["outer_product", "least_squares"] = eqx.field(static=True)
    clamped: bool = eqx.field(static=True)
    scaled_by_rule: Flag
    operand: Callable[[Planar], AbstractOperand] | None = None

    def __init__(
        self,
        projection: str = "complex",
        cleanup: CleanupLike | None = None,
        kappa: ArrayLike | None = 1.0,
        weights: str = "outer_product",
        clamped: bool = False,
        operand: Callable[[Planar], AbstractOperand] | None = None,
    ):
        self.projection = one_of(projection, "projection", "complex", "real", "auto")
        self.cleanup = as_cleanup(cleanup)
        self.kappa = NON_NEGATIVE.check(1.0 if kappa is None else kappa, "kappa")
        self.scaled_by_rule = flag(kappa is None)
        self.weights = one_of(weights, "weights", "outer_product", "least_squares")
        self.clamped = clamped
        self.operand = None if operand is None else as_pytree(operand, "operand")

    @property
    def is_linear(self) -> bool:
        """Whether h = W u for some complex matrix W."""
        return self.cleanup is None and self.operand is None and self.projection == "complex"

    @property
    def tolerates_padding(self) -> bool:
        """Whether rows of zeros can be added to codebooks. A user's own parts never see any."""
        return self.operand is None and (self.cleanup is None or self.cleanup.tolerates_padding)

    def rule(self, size: int, real_dim: int, factors: int) -> Scalar:
        """What multiplies `kappa` while it is `scaled_by_rule`."""
        return echo_removed(size, real_dim, factors)

    def prepare(
        self,
        vectors: Planar,
        templates: Planar | None,
        factors: int,
        complex_input: bool,
        layout: Layout,
    ) -> Memory:
        real = self.projection == "real" or (self.projection == "auto" and vectors.im is not None)
        if templates is None and self.weights == "least_squares":
            templates = least_squares_templates(vectors, real)
        pack = self.operand or (lambda matrix: Operand.pack(matrix, layout, not real))
        operand = WithTemplates(pack(templates), pack(vectors)) if templates else pack(vectors)
        words, dim = Words(vectors), vectors.re.shape[-1]
        real_dim = dim if vectors.im is None else 2 * dim
        load = Load(words.count, real_dim, dim, factors, complex_input and not real)
        rule = jnp.where(self.scaled_by_rule, echo_removed(words.count, real_dim, factors), 1)
        echo = Echo(
            (vectors * templates.conj() if templates else Planar(vectors.power())).bundle(),
            (vectors * (templates or vectors)).bundle() if real else None,
        )
        level = None if self.cleanup is None else self.cleanup.level(load)
        memory = Memory(words, operand, echo, level, self.kappa * rule, factors, real)
        if not (layout.dense and self.is_linear and dim <= 2 * len(vectors.re)):
            return memory
        weights = _couplings(templates or vectors, Operand.pack(vectors, layout, True), memory)
        return dataclasses.replace(memory, dense=Operand.pack(weights, layout, True))

    def in_cells(self, memory: Memory, crossbar: Crossbar, key: PRNGKeyArray) -> Memory:
        sides = memory.operand.sides()
        if crossbar.form == "arrays":
            arrays = map(crossbar.program, sides, jax.random.split(key))
            return dataclasses.replace(memory, operand=WithTemplates(*arrays), dense=None)
        if not self.is_linear:
            raise ValueError(
                "Crossbar(form='couplings') needs a linear module: one with no clean-up and the "
                "complex projection. Use form='arrays'."
            )
        dim = memory.words.vectors.re.shape[1]
        check_memory(_BYTES_PER_COUPLING * dim**2, "A D×D crossbar", "Use form='arrays'.")
        templates = sides[0].matrix.map(lambda plane: plane.astype(float))
        packed = sides[1].holding(_couplings(templates, sides[1], memory))
        return dataclasses.replace(memory, dense=crossbar.program(packed, key, spare_diagonal=True))

    def recall(self, memory: Memory, u: Planar, key: PRNGKeyArray) -> tuple[Planar, Planar]:
        operand = memory.operand
        # Only a user's operand may draw noise, and deriving keys takes time to compile.
        keys = (key, key) if self.operand is None else jax.random.split(jax.random.fold_in(key, 1))
        scores = (operand.real_score if memory.real_scores else operand.score)(u, keys[0])
        if memory.dense is not None:
            return memory.dense.recombine(u, key), scores
        if self.cleanup is None:
            weights, slope = scores, 1.0
        else:
            weights, slope = self._clean(self.cleanup, memory, scores, u, key)
        return operand.recombine(weights, keys[1]) - memory.echo(u) * (memory.kappa * slope), scores

    def _clean(
        self, cleanup: AbstractCleanup, memory: Memory, scores: Planar, u: Planar, key: PRNGKeyArray
    ) -> tuple[Planar, Scalar]:
        """Weights on the scale of the scores, and the clean-up's mean slope."""
        assert memory.level is not None
        valid, count = memory.words.valid, memory.words.count
        # ⟨u, echo⟩ is the scores' expected sum of squares, for codewords of any modulus.
        variance = jnp.abs(total((u.conj() * memory.echo(u)).re)) / count
        spread = jnp.sqrt(variance / (1 if scores.im is None else 2) + TINY)
        z = (scores.re if scores.im is None else scores.modulus()) * (1 / spread)
        weights, slopes = cleanup.with_slopes(
            jnp.where(valid, z, _PADDING_SCORE), memory.level, key
        )
        if scores.im is None:
            cleaned = Planar((weights - cleanup.offset(memory.level, memory.factors)) * spread)
        else:
            cleaned, slopes = scores * (weights / z), (slopes + weights / z) / 2
        return cleaned, total(jnp.where(valid, slopes, 0)) / count
