"""A code: all the vectors that one query's codebooks can compose. Codewords are at unit RMS."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from ..algebra.chains import product, times_all_but
from ..algebra.packing import Operand, Words
from ..algebra.planar import Planar, total
from ..algebra.products import unrounded
from ..support.loops import cond, take
from ..support.named import pytree

Indices = Int[Array, " factors"]
ScoresAndPowers = tuple[Planar, Float[Array, "factors weights codewords"]]
COMPOSITION_BATCH_SIZE = 128
"""How many of a codebook's codewords are composed at a time, which bounds the memory."""


def stack_padded(parts: Sequence[Any], fill: float = 0) -> Any:
    """Stacks arrays or `Planar`s, padding their last axes to one length."""
    longest = max(array.shape[-1] for array in jax.tree.leaves(parts))

    def pad(array: Array) -> Array:
        widths = [(0, 0)] * (array.ndim - 1) + [(0, longest - array.shape[-1])]
        return jnp.pad(array, widths, constant_values=fill)

    stack = Planar.stack if isinstance(parts[0], Planar) else jnp.stack
    return stack(jax.tree.map(pad, parts))


def _gather_codewords(codebooks: Sequence[Words], indices: Indices) -> list[Planar]:
    return [take(each.vectors, indices[..., factor]) for factor, each in enumerate(codebooks)]


@pytree
class ProductCode:
    """Elementwise products, where one matrix product scores every substitution in a factor."""

    codebooks: tuple[Words, ...]

    def compose(self, indices: Indices) -> Planar:
        return product(_gather_codewords(self.codebooks, indices))

    def score_substitutions(
        self,
        indices: Indices,
        factors: Sequence[int],
        targets: Planar,
        weights: Float[Array, "weights dim"],
    ) -> ScoresAndPowers:
        """For the vector v that each codeword gives in each of `factors`: ⟨v, target⟩ for each row
        of `targets`, and Σ weight · |v|² for each row of `weights`."""
        codewords = _gather_codewords(self.codebooks, indices)
        codebooks = list(enumerate(self.codebooks[factor] for factor in factors))
        one = Planar(jnp.ones(weights.shape[-1]))
        others = Planar.stack([times_all_but(one, codewords, factor) for factor in factors])
        targets = targets[None] * others[:, None].conj()
        weights = weights[None] * others[:, None].power()
        scores = stack_padded([each.score(targets[row]) for row, each in codebooks])
        powers = cond(
            jnp.stack([each.unit_modulus for _, each in codebooks]).all(),
            lambda: jnp.broadcast_to(total(weights)[..., None], scores.re.shape),
            lambda: stack_padded([each.weighted_power(weights[row]) for row, each in codebooks]),
        )
        return scores, powers


@pytree
class ComposedCode:
    """Any other composition, where each substitution is composed in full."""

    codebooks: tuple[Words, ...]
    function: Callable[[Sequence[Planar]], Planar]

    def compose(self, indices: Indices) -> Planar:
        return self.function(_gather_codewords(self.codebooks, indices))

    def score_substitutions(
        self,
        indices: Indices,
        factors: Sequence[int],
        targets: Planar,
        weights: Float[Array, "weights dim"],
    ) -> ScoresAndPowers:
        codewords = _gather_codewords(self.codebooks, indices)

        def score_factor(factor: int) -> ScoresAndPowers:
            def score_codeword(codeword: Planar) -> ScoresAndPowers:
                vector = self.function([*codewords[:factor], codeword, *codewords[factor + 1 :]])
                power = jnp.dot(weights, vector.power(), precision=unrounded())
                return Operand(targets).score(vector).conj(), power

            vectors = self.codebooks[factor].vectors
            rows = lax.map(score_codeword, vectors, batch_size=COMPOSITION_BATCH_SIZE)
            return jax.tree.map(jnp.transpose, rows)

        scores, powers = zip(*map(score_factor, factors))
        return stack_padded(scores), stack_padded(powers)


Code = ProductCode | ComposedCode
