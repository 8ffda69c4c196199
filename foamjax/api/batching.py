"""How a call's queries are divided into batches, and rounded up to shapes that share a program."""

import dataclasses
import math
from collections.abc import Sequence

from ..solvers.dynamics import estimate_search_work
from ..solvers.shape import ProblemShape
from ..solvers.slot_plan import SPARE_WORK, get_worker_slot_count
from ..support.device import cpu_lanes, lane_devices, profile

_MIN_QUERIES_PER_DEVICE = 64
"""Another accelerator compiles anew, and fewer queries would leave it mostly idle."""
_NEGLIGIBLE_WORK = 5e8
"""A hundredth of a second on a CPU."""
_ROUND_BATCH_SIZES = (
    (1, 1, math.inf),
    (64, 16, _NEGLIGIBLE_WORK),
    (4, 4, SPARE_WORK),
    (16, 8, SPARE_WORK),
    (64, 32, SPARE_WORK),
)
"""Sizes that small batches share, in order of preference; how many of their queries a CPU works on
at once; and the most work that the difference may add."""
_SMALL_CALL_LOOKUPS = 2e5
"""A call is small if its queries times √S, the look-ups of a round of hashing, are fewer."""
_SMALL_CALL_GROWTH, _LARGE_CALL_GROWTH = 1.7, 1.05
"""The factor by which padding the codebooks may enlarge the search space."""
_MAX_PADDED_ELEMENTS = 2**20
"""Copying larger codebooks would take a noticeable part of a search for exact solutions."""


def get_max_batch_size(real_dim: int) -> int:
    """How many queries are on a device at a time."""
    count = max(profile().wave_floats // real_dim, 1)
    return min(profile().wave_queries, 1 << count.bit_length() - 1)


def partition_queries(sizes: Sequence[int], query_count: int, limit: int) -> tuple[int, int]:
    """How many batches run concurrently, and their size, with `limit` queries on a device.

    An iteration is many small kernels, which XLA spreads poorly over cores, so each core takes a
    batch. So does each accelerator.
    """
    if profile().is_cpu:
        count = min(query_count, limit) // get_worker_slot_count(sizes)
        worker_count = max(min(cpu_lanes(), count), 1)
        round_count = math.ceil(query_count / limit)
    else:
        worker_count = max(min(len(lane_devices()), query_count // _MIN_QUERIES_PER_DEVICE), 1)
        round_count = math.ceil(query_count / (worker_count * limit))
    return worker_count, max(math.ceil(query_count / (worker_count * max(round_count, 1))), 1)


def round_up_batch_size(shape: ProblemShape) -> ProblemShape:
    """A size that many small batches share, if its idle slots cost little."""
    for size, concurrent_count, spare_work in _ROUND_BATCH_SIZES:
        concurrent_count = concurrent_count if profile().is_cpu else size
        work = estimate_search_work(shape, abs(concurrent_count - shape.batch_size))
        if shape.batch_size <= size and work <= spare_work:
            return dataclasses.replace(shape, batch_size=size, max_concurrent=concurrent_count)
    return shape


def round_up_codebook_sizes(shape: ProblemShape, query_count: int) -> ProblemShape:
    """The sizes with the fewest significant bits that add little work."""
    if sum(shape.sizes) * shape.real_dim > _MAX_PADDED_ELEMENTS * profile().breadth:
        return shape
    is_small = query_count * math.isqrt(shape.combination_count) < _SMALL_CALL_LOOKUPS
    max_growth = _SMALL_CALL_GROWTH if is_small else _LARGE_CALL_GROWTH
    for bits in range(1, 6):
        multiples = (1 << max(size.bit_length() - bits, 0) for size in shape.sizes)
        sizes = tuple(size + -size % multiple for size, multiple in zip(shape.sizes, multiples))
        if math.prod(new / old for new, old in zip(sizes, shape.sizes)) <= max_growth:
            return dataclasses.replace(shape, sizes=sizes)
    return shape
