"""One round of meeting in the middle.

If the query is a ⊙ b, with a from one side's factors and b from the other's, then a is the nearest
neighbour of query ⊙ conj(b). So every a goes in a hash table, and every b is unbound from the query
and looked up. The round succeeds if noise has not changed the few coordinates that it hashes.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from ..algebra.hashing import (
    HASH_BITS,
    Code,
    Sampling,
    Seed,
    Table,
    as_column,
    bits_for,
    codes_at,
    count_bits,
    mix_hash,
    phase_bytes,
)
from ..algebra.planar import Planar
from ..support.loops import fori_loop, update_where
from ..support.named import pytree
from ..verification.fit import Indices
from .hash_plan import RoundPlan, Split
from .problem import Mask, ProblemBatch

Phases = Sequence[UInt8[Array, "dim codewords"]]
"""Each factor's `phase_bytes`, with a row for each coordinate."""
Hits = tuple[Int[Array, "queries factors"], Mask]
"""The combination whose sketch best matches each query's, and whether it reaches `min_z_score`."""
EXACT_ROUNDS = 4
"""The first rounds look for exact solutions. No inexact candidate is verified before they end."""
_LONG_HASH_PERIOD = 4
_LONG_HASH_EXTRA_BITS = 8
_POSITION_BITS = 24
_NEGLIGIBLE_POWER = 1e-8
"""The phase of a weaker element is not compared."""


def uses_long_hash(round_index: Int[Array, ""]) -> Bool[Array, ""]:
    """A hash that only just numbers the products is the likeliest to escape noise. A longer one
    has fewer collisions, which suits exact queries and correlated codewords."""
    return (round_index < EXACT_ROUNDS) | (round_index % _LONG_HASH_PERIOD == _LONG_HASH_PERIOD - 1)


@pytree
class Round:
    """A table of one side's products, and the codes of the other side's codewords."""

    table: Table
    lookup_codes: tuple[Code, ...]

    @staticmethod
    def build(
        split: Split,
        phases: Phases,
        is_long: Bool[Array, ""] | bool,
        seed: Seed,
        weights: Float[Array, " dim"],
    ) -> "Round":
        """Hashes coordinates that are drawn with probabilities in proportion to `weights`."""
        table_size = math.prod(phases[factor].shape[1] for factor in split.table_factors)
        bits = max(bits_for(table_size), 1) + jnp.where(is_long, _LONG_HASH_EXTRA_BITS, 0)
        sampling = Sampling.draw(split.coding, seed, bits.astype(jnp.int32), weights)
        codes = [split.coding.code(each[sampling.coordinates]) for each in phases]
        table = Table.build(sampling, [codes[factor] for factor in split.table_factors])
        lookup_codes = tuple(codes[factor] for factor in split.lookup_factors)
        return Round(table, lookup_codes or (split.coding.identity(),))

    def look_up_batch(
        self, plan: RoundPlan, queries: Planar, mask: Mask, *table_index: Int[Array, ""]
    ) -> Hits:
        """For the masked queries. `table_index` is as for `Table.find`."""

        def look_up_row(row: Array) -> tuple[Array, Array]:
            return self._look_up(plan, queries[row, self.table.sampling.coordinates], *table_index)

        factor_count = len(plan.split.table_factors + plan.split.lookup_factors)
        misses = jnp.zeros((len(mask), factor_count), jnp.int32), jnp.zeros_like(mask)
        return update_where(mask, look_up_row, jnp.arange(len(mask)), misses, plan.width)

    def _look_up(
        self, plan: RoundPlan, elements: Planar, *table_index: Int[Array, ""]
    ) -> tuple[Indices, Bool[Array, ""]]:
        table, coding = self.table, plan.split.coding
        code = coding.code(phase_bytes(elements))
        mask = coding.mask(elements.power()[1 + HASH_BITS :] > _NEGLIGIBLE_POWER)
        *leading, last = self.lookup_codes
        shape, last_size = [len(codes[0]) for codes in leading], len(last[0])
        # Shuffling the positions breaks ties differently in each round.
        shuffle = table.sampling.seed >> HASH_BITS - _POSITION_BITS

        def unbind_leading(rows: Int[Array, "..."]) -> Code:
            rest = tuple(jnp.broadcast_to(part, rows.shape) for part in code)
            for codes, indices in zip(leading, jnp.unravel_index(rows, shape)):
                rest = coding.unbind(rest, codes_at(codes, indices))
            return rest

        def search_block(block: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            rows = block * plan.block_size + jnp.arange(plan.block_size, dtype=jnp.int32)
            keys = coding.unbind(as_column(unbind_leading(rows)), last)
            opposed = coding.opposed(table.difference(keys, *table.find(keys, *table_index)))
            mismatches = count_bits(map(jnp.bitwise_and, opposed, mask)).ravel()
            positions = jnp.arange(len(mismatches), dtype=jnp.uint32) ^ shuffle
            rank = (mismatches << _POSITION_BITS | positions).min()
            return jnp.minimum(rank, best[0]), jnp.where(rank < best[0], block, best[1])

        best, row_count = (jnp.uint32(2**32 - 1), jnp.int32(0)), math.prod(shape)
        if row_count == plan.block_size:
            rank, block = search_block(best[1], best)
        else:
            rank, block = fori_loop(jnp.int32(-(-row_count // plan.block_size)), search_block, best)

        position = ((rank ^ shuffle) & np.uint32(2**_POSITION_BITS - 1)).astype(jnp.int32)
        row, column = block * plan.block_size + position // last_size, position % last_size
        entry = table.find(coding.unbind(unbind_leading(row), codes_at(last, column)), *table_index)
        indices = [*table.indices(*entry), *jnp.unravel_index(row, shape), column]
        by_factor = dict(zip(plan.split.table_factors + plan.split.lookup_factors, indices))
        mismatches, compared = (
            count.astype(jnp.float32) for count in (rank >> _POSITION_BITS, count_bits(mask))
        )
        is_hit = (mismatches == 0) | (compared - 2 * mismatches > plan.min_z_score * compared**0.5)
        return jnp.stack([by_factor[f] for f in sorted(by_factor)]).astype(jnp.int32), is_hit


def run_round(
    problem: ProblemBatch,
    plan: RoundPlan,
    phases: Phases,
    queries: Planar,
    mask: Mask,
    round_index: Int[Array, ""],
    is_long: Bool[Array, ""] | bool,
) -> Hits:
    """Builds a table, and looks up the masked rows of `queries`."""
    seed = mix_hash(jax.random.key_data(problem.key).sum(dtype=jnp.uint32), problem.batch_offset)
    # Any coordinates suit most queries, so each in turn has its largest elements hashed.
    counts = jnp.cumsum(mask, dtype=jnp.int32)
    favoured = jnp.argmax(counts > round_index % jnp.maximum(counts[-1], 1))
    weights = queries[favoured].power() ** 2
    round = Round.build(plan.split, phases, is_long, mix_hash(seed, round_index), weights)
    return round.look_up_batch(plan, queries, mask)
