"""How many slots a network's search uses, and how often it reads them out."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from ..dynamics.network import Network
from ..support.arrays import is_traced
from ..support.device import cpu_lanes, device_memory, profile
from ..support.named import pytree
from ..support.staging import get_namespace, to_host
from .shape import DISPATCH_WORK, MAX_STEPS, ProblemShape, as_count, as_real, get_default_iterations

SPARE_WORK = 5e10
"""The work that may be wasted to share a program: about a quarter of a compilation."""
_TIMEOUT_FACTOR, _MIN_TIMEOUT, _MAX_TIMEOUT_FRACTION = 5, 100, 0.8
"""A query times out at this multiple of the expected iterations, but not before this many, nor
after this fraction of its budget. Its restarts then vary the query and the thresholds."""

_SLOT_MULTIPLE = 8
"""Vector units take rows in eights, and similar batch sizes then share a program."""
_MIN_CPU_SLOTS, _MAX_CPU_SLOTS, _MAX_SLOTS = 32, 256, 8192
"""With fewer slots, reading the codewords dominates. With more, the products gain nothing."""
_TRACED_SLOTS_PER_QUERY, _MAX_TRACED_SLOTS = 4, 1024
"""A traced search uses several cores only if its kernels are large enough for XLA to divide."""
_CODEWORDS_PER_SLOT = 3
"""Within those bounds, larger codebooks need more slots to amortise reading them."""
_CPU_SLOT_FLOATS, _SLOT_FLOATS = 2**25, 2**27
"""The most that all slots hold, which on a CPU should stay near its cache size."""
_BYTES_PER_SLOT_FLOAT = 64
"""Slots take a sixteenth of an accelerator's memory, leaving the rest for temporaries."""
_VECTORS_PER_MODULE = 4
"""A slot holds about this many for each module: its state, input, field and self-term."""
_QUERIES_PER_SLOT, _HARD_QUERIES_PER_SLOT, _HARD_ITERATIONS = 4, 16, 16
"""Without parallel restarts, slots idle while the last queries finish. So each takes several
queries, and more if a query is expected to need over `_HARD_ITERATIONS`."""
_MAX_UNGROUPED, _MIN_GROUP_SIZE, _GROUP_COUNT = 32, 16, 8
"""More slots than the first number are initialised in groups, since few restart at once."""

_CHUNK_ROOT, _MAX_CHUNK_LENGTH = 2.5, 16
"""A readout costs a third of an iteration, and a late one wastes half a chunk. This root of the
expected iterations balances the two."""
_SINGLE_ITERATION = 1.1
"""With fewer expected iterations, nearly every query is solved by its first."""
_READING_SLOTS = 4
"""Reading the codewords costs as much as this many more slots."""
_VERIFICATION_ITERATIONS = 8
"""The cost of verifying a readout. Under noise, most chunks end in that."""


@pytree
class SlotPlan:
    """Only the array sizes are static, so that another budget compiles nothing.

    Attributes:
        slot_count: how many restarts run at once.
        group_size: how many of those are initialised at a time.
        chunk_length: the steps between readouts.
        parallel_restarts: how many restarts of one query may begin at once, or 0 for only one.
        restart_budget: the steps that each parallel restart needs.
        timeout: the steps after which a query's restarts are varied.
        step_work: the work of one step of all the slots.
    """

    slot_count: int = eqx.field(static=True)
    group_size: int = eqx.field(static=True)
    chunk_length: Int[Any, ""]
    parallel_restarts: Int[Any, ""]
    restart_budget: Int[Any, ""]
    timeout: Int[Any, ""]
    step_work: Float[Any, ""]

    def estimate_work(self, step_count: Any, query_count: Any) -> Any:
        """The work for each query. Idle slots cost as much as busy ones."""
        xp = get_namespace(step_count, query_count, self.restart_budget, self.parallel_restarts)
        restarts = xp.minimum(self.parallel_restarts, step_count // self.restart_budget)
        busy_count = xp.minimum(self.slot_count, query_count * xp.maximum(restarts, 1))
        return step_count * self.step_work / busy_count


def get_worker_slot_count(sizes: Sequence[int]) -> int:
    """Enough slots to amortise reading the codewords, on one core."""
    count = sum(sizes) // (_CODEWORDS_PER_SLOT * len(sizes))
    return min(max(count, _MIN_CPU_SLOTS), _MAX_CPU_SLOTS)


def get_slot_limit(shape: ProblemShape, history_length: int) -> int:
    """Enough slots for efficient products: few on a CPU, where the states should stay in cache."""
    sizes, vector_count = shape.sizes, _VECTORS_PER_MODULE + history_length
    floats_per_slot = sum(sizes) + vector_count * len(sizes) * shape.real_dim
    if profile().is_cpu:
        limit = _MAX_CPU_SLOTS if shape.worker_count == 1 else get_worker_slot_count(sizes)
        if shape.is_traced and cpu_lanes() > 1:
            limit = min(max(limit, _TRACED_SLOTS_PER_QUERY * shape.batch_size), _MAX_TRACED_SLOTS)
        # Large codebooks need every slot to amortise reading them, and outweigh the slots anyway.
        floats = max(_CPU_SLOT_FLOATS, sum(sizes) * shape.real_dim) // shape.worker_count
    else:
        limit, floats = _MAX_SLOTS, min(_SLOT_FLOATS, device_memory() // _BYTES_PER_SLOT_FLOAT)
    return min(max(floats // floats_per_slot, _SLOT_MULTIPLE), limit)


def plan_slots(network: Network, shape: ProblemShape) -> tuple[SlotPlan, Int[Any, ""]]:
    """The plan, and the budget of steps for each query."""
    expected, has_search = shape.expected_iterations, network.search is not None
    period = None if network.search is None else to_host(network.search.restart_every)
    default = (
        get_default_iterations(shape, period is not None) if shape.until is None else MAX_STEPS
    )
    max_steps = as_count(default if shape.max_steps is None else shape.max_steps)
    xp = get_namespace(max_steps, period)
    chunk_length = min(shape.check_every or _get_chunk_length(expected, has_search), MAX_STEPS // 2)
    restart_budget = 1 if period is None else xp.minimum(period, MAX_STEPS) + chunk_length
    parallel, slots_per_query = 0, 1
    if period is not None and shape.allows_parallel_restarts and shape.until is None:
        requested = expected / profile().sweeps_per_attempt
        slots_per_query = int(min(max(requested, 1), profile().most_attempts))
        parallel = xp.clip(max_steps // restart_budget, 1, slots_per_query)
        if not is_traced(parallel):
            # Slots that a small budget cannot fill are kept while that is cheaper than compiling.
            idle_steps = (slots_per_query / int(parallel) - 1) * int(max_steps)
            waste = shape.concurrent_count * idle_steps * shape.iteration_work / profile().speed
            if waste > SPARE_WORK or shape.is_reused:
                slots_per_query = int(parallel)
    slot_count = _get_slot_count(shape, slots_per_query, network)
    group_size = max(_MIN_GROUP_SIZE, slot_count // _GROUP_COUNT)
    group_size = slot_count if slot_count <= _MAX_UNGROUPED else group_size
    timeout = min(max(_TIMEOUT_FACTOR * expected, _MIN_TIMEOUT), MAX_STEPS)
    timeout = xp.minimum(timeout, _MAX_TIMEOUT_FRACTION * max_steps.astype(float))
    readout_work = _VERIFICATION_ITERATIONS * shape.iteration_work * group_size + DISPATCH_WORK / 4
    step_work = shape.iteration_work * (slot_count + _READING_SLOTS) + readout_work / chunk_length
    counts = map(as_count, (chunk_length, parallel, restart_budget, timeout))
    return SlotPlan(slot_count, group_size, *counts, step_work=as_real(step_work)), max_steps


def _get_chunk_length(expected_iterations: float, has_search: bool) -> int:
    """`expected_iterations` is for the sparse networks. The published ones take twice as long."""
    if has_search and expected_iterations < _SINGLE_ITERATION:
        return 1
    balanced = 2 ** math.ceil(math.log2(expected_iterations) / _CHUNK_ROOT)
    return int(np.clip(balanced, 2 if has_search else 4, _MAX_CHUNK_LENGTH))


def _get_slot_count(shape: ProblemShape, slots_per_query: int, network: Network) -> int:
    def round_up(count: float) -> int:
        return _SLOT_MULTIPLE * math.ceil(count / _SLOT_MULTIPLE)

    demand = shape.concurrent_count * slots_per_query
    limit, search = get_slot_limit(shape, network.vectors_held), network.search
    if search is not None and search.restart_every is not None and demand >= limit:
        count = limit - limit % _SLOT_MULTIPLE
    else:  # Runs that end together should fill the slots a whole number of times.
        count = demand if demand < _SLOT_MULTIPLE else round_up(demand / math.ceil(demand / limit))
    if search is not None and not shape.allows_parallel_restarts and profile().is_cpu:
        is_hard = shape.expected_iterations > _HARD_ITERATIONS
        queries_per_slot = _HARD_QUERIES_PER_SLOT if is_hard else _QUERIES_PER_SLOT
        count = min(count, round_up(shape.concurrent_count / queries_per_slot))
    return count
