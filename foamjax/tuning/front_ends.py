"""Losses for a network that is trained to emit a product, or a sum of products.

Each is a function of one emitted vector and its true indices, `[R]` or `[objects, R]`. A row of −1
stands for no object, so that scenes with different numbers of them can share a batch.
"""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Inexact, Int

from ..algebra.codebook import Codebook, CodebooksLike, as_codebooks, check_one_dimension
from ..api.solve import solve
from ..dynamics.network import Network
from ..dynamics.presets import AttentionResonator
from ..support.arrays import whole_number
from ..support.hyper import Scalar, as_pytree
from ..support.named import Named
from ..support.promotion import use_standard_promotion
from .losses import CrossEntropy


def _objects(
    books: Named[Codebook], vector: Array, truth: ArrayLike
) -> tuple[Int[Array, "objects factors"], Bool[Array, " objects"], Inexact[Array, "objects dim"]]:
    """The rows of indices, which of them are objects, and their products."""
    rows = jnp.atleast_2d(jnp.asarray(truth))
    if vector.ndim != 1 or rows.shape[1:] != (len(books),):
        raise ValueError(
            f"The loss takes one vector [D] and its indices [objects, {len(books)}], not shapes "
            f"{vector.shape} and {rows.shape}. For a batch, use jax.vmap."
        )
    check_one_dimension(books, vector.shape)
    present = (rows >= 0).all(1)
    words = jnp.stack([jnp.asarray(book.vectors)[column] for book, column in zip(books, rows.T)])
    return rows, present, words.prod(0) * present[:, None]


@use_standard_promotion
class VectorDistance(eqx.Module):
    """The mean squared distance from the sum of the true products. It is quick, and keeps each
    object's weight near 1.

    Attributes:
        codebooks: each factor's `[m, D]` candidates: a sequence, a mapping from names, or an `[R,
            m, D]` array.

    Examples:
        >>> loss = fj.VectorDistance(fj.random_problem(0, dim=128, size=8).codebooks)
    """

    codebooks: Named[Codebook] = eqx.field(converter=as_codebooks)

    def __call__(self, vector: Inexact[Array, " dim"], truth: ArrayLike) -> Scalar:
        miss = vector - _objects(self.codebooks, vector, truth)[2].sum(0)
        return (miss * miss.conj()).real.mean()


@use_standard_promotion
class ThroughDecoder(eqx.Module):
    """Runs a decoder on the vector, and differentiates through its steps.

    Each object is decoded from the vector less the other true ones, and their losses are averaged.

    Args:
        codebooks: each factor's `[m, D]` candidates: a sequence, a mapping from names, or an `[R,
            m, D]` array.
        model: the decoder, of one plain product. The default is a soft `AttentionResonator`, whose
            gradients are smooth.
        max_steps: how many it takes. Gradients through many grow chaotic.
        loss: of its `Solution` and the true indices, as for `tune`; `CrossEntropy()` by default.

    Examples:
        >>> loss = fj.ThroughDecoder(fj.random_problem(0, dim=128, size=8).codebooks)
    """

    codebooks: Named[Codebook]
    model: Network
    loss: Callable[..., Scalar]
    max_steps: int = eqx.field(static=True)

    def __init__(
        self,
        codebooks: CodebooksLike,
        model: Network | None = None,
        max_steps: int = 3,
        loss: Callable[..., Array] | None = None,
    ):
        self.codebooks, self.max_steps = (
            as_codebooks(codebooks),
            whole_number(max_steps, "max_steps"),
        )
        self.model = AttentionResonator(sharpness=0.5, kappa=1) if model is None else model
        self.loss = as_pytree(CrossEntropy() if loss is None else loss, "loss")
        dims = tuple(book.dim for book in self.codebooks)
        if not self.model.composition(self.codebooks.names, dims).is_plain:
            raise ValueError("ThroughDecoder needs a model of one plain product.")

    def __call__(self, vector: Inexact[Array, " dim"], truth: ArrayLike) -> Scalar:
        rows, present, products = _objects(self.codebooks, vector, truth)
        record = getattr(self.loss, "record", None)

        def one(query: Array, own: Array) -> Scalar:
            solution = solve(self.model, query, self.codebooks, None, self.max_steps, record=record)
            return self.loss(solution, own)

        others = lax.stop_gradient(products.sum(0) - products) * present[:, None]
        losses = jax.vmap(one)(vector - others, rows)
        return losses.sum(where=present) / jnp.maximum(present.sum(), 1)
