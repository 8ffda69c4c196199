"""How meeting in the middle splits the factors, and what its rounds cost."""

import dataclasses
import math
from statistics import NormalDist
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from ..algebra.hashing import AbstractCoding, Table, coding_for
from ..support.device import profile
from ..support.named import pytree
from .shape import ELEMENTWISE_WORK, ProblemShape, as_real

MAX_TABLE_SIZE = 2**24
MAX_LOOKUPS = 2**31
_MAX_STORED_BUCKETS, _MAX_STORED_ROUNDS = 2**25, 32
"""Reused codebooks keep their first tables, in up to 128 MiB."""
_TYPICAL_BATCH_SIZE = 1024
_BLOCK_LOOKUPS = 2**15
"""Look-ups at a time on a CPU: enough to hide a loop's overhead, and few enough for its cache."""
_FALSE_HIT_FRACTION = 0.15
"""The fraction of a round's work that may be spent on evaluating chance hits in full."""

# Work, as measured beside matrix products on a CPU.
_INSERT_WORK = 200
_LOOKUP_WORK = {False: 220, True: 420}
"""By whether the codewords are complex."""
_ENCODE_WORK = 4000
"""For the code of a codeword or a query."""
_ROUND_WORK = 3e6


@pytree
class Split:
    """The factors whose products are in the table, and those that are unbound from each query.
    The largest of each side comes last."""

    table_factors: tuple[int, ...] = eqx.field(static=True)
    lookup_factors: tuple[int, ...] = eqx.field(static=True)
    coding: AbstractCoding = eqx.field(static=True)


@pytree
class RoundPlan:
    """The sizes and costs of a round.

    Attributes:
        block_size: how many combinations of the smaller `lookup_factors` are looked up at a time.
        width: for how many queries.
        min_z_score: how well a sketch must match for its candidate to be evaluated in full.
        query_work: the work for each active query.
        table_work: the work that they share.
    """

    split: Split
    block_size: int = eqx.field(static=True)
    width: int = eqx.field(static=True)
    min_z_score: Float[Any, ""]
    query_work: Float[Any, ""]
    table_work: Float[Any, ""]

    def estimate_work(self, query_count: Any) -> Any:
        """The work of a round for each of `query_count` queries."""
        idle_count = (self.width - query_count).clip(0)
        return self.query_work + (self.table_work + self.query_work * idle_count) / query_count


def split_factors(shape: ProblemShape, query_count: int) -> tuple[Split, int, int]:
    """The cheapest split, and the numbers of products in its table and of look-ups. The more
    queries a table serves, the larger it should be."""
    order = sorted(range(len(shape.sizes)), key=shape.sizes.__getitem__)
    subsets: dict[int, tuple[int, ...]] = {}
    for factor in order:
        size = shape.sizes[factor]
        grown = {
            n * size: (*part, factor) for n, part in subsets.items() if n * size <= MAX_TABLE_SIZE
        }
        subsets = grown | {size: (factor,)} | subsets

    def rank_split(table_size: int) -> tuple[bool, int]:
        lookup_count = shape.combination_count // table_size
        lookup_work = _LOOKUP_WORK[shape.has_complex_codewords] * lookup_count * query_count
        return lookup_count > MAX_LOOKUPS, _INSERT_WORK * table_size + lookup_work

    table_size = min(subsets, key=rank_split)
    others = tuple(factor for factor in order if factor not in subsets[table_size])
    split = Split(subsets[table_size], others, coding_for(shape.has_complex_codewords))
    return split, table_size, shape.combination_count // table_size


def get_hash_limit_error(shape: ProblemShape) -> str | None:
    if shape.binding_sizes is not None:
        problem = "needs one query that is a product of all the factors, none of them clamped"
    elif split_factors(shape, shape.concurrent_count)[2] > MAX_LOOKUPS:
        problem = (
            f"cannot split 10^{math.log10(shape.combination_count):.1f} combinations within its "
            f"limits: a table of {MAX_TABLE_SIZE:,} products, and {MAX_LOOKUPS:,} look-ups a round"
        )
    else:
        return None
    return f"model=MeetInTheMiddle() {problem}. Use the default model, or a network."


def plan_round(shape: ProblemShape, query_count: int) -> RoundPlan:
    split, table_size, lookup_count = split_factors(shape, query_count)
    scale = profile().hashing_cost
    lookup_work = scale * (_LOOKUP_WORK[shape.has_complex_codewords] * lookup_count + _ENCODE_WORK)
    table_work = scale * (_INSERT_WORK * table_size + _ENCODE_WORK * sum(shape.sizes) + _ROUND_WORK)
    evaluation_work = scale * ELEMENTWISE_WORK * shape.real_dim * (len(shape.sizes) + 2)
    false_hits = _FALSE_HIT_FRACTION * lookup_work / evaluation_work
    z_score = -NormalDist().inv_cdf(min(false_hits / lookup_count, 0.5)) if false_hits < 1 else 0
    query_work = lookup_work + min(false_hits, 1) * evaluation_work
    limit = _BLOCK_LOOKUPS * profile().breadth
    last_size = shape.sizes[split.lookup_factors[-1]] if split.lookup_factors else 1
    block_size = min(max(limit // last_size, 1), lookup_count // last_size)
    width = min(1 << max(limit // (block_size * last_size), 1).bit_length() - 1, shape.max_width)
    return RoundPlan(
        split, block_size, width, np.float32(z_score), *map(as_real, (query_work, table_work))
    )


def plan_stored_rounds(shape: ProblemShape) -> tuple[RoundPlan, int]:
    """The plan and number of the first rounds, whose tables are built once for any batch size."""
    plan = dataclasses.replace(plan_round(shape, _TYPICAL_BATCH_SIZE), table_work=as_real(0))
    bucket_count = Table.bucket_count(math.prod(shape.sizes[f] for f in plan.split.table_factors))
    return plan, int(np.clip(_MAX_STORED_BUCKETS // bucket_count, 1, _MAX_STORED_ROUNDS))
