"""Runs a network on a batch of queries, which pass through a fixed number of slots.

A slot holds one restart of one query. Each step fills the idle slots, advances all of them by a
chunk of iterations, and submits their readouts.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..dynamics.circuit import Circuit, Scores, State
from ..dynamics.network import Network
from ..support.loops import fori_loop, select, take, update_where
from ..support.named import pytree
from ..verification.codes import stack_padded
from ..verification.fit import Candidate
from ..verification.verifier import ProblemInstance
from .problem import ProblemBatch
from .slot_plan import SlotPlan
from .state import Counts, SearchState

SlotMask = Bool[Array, " slots"]
_STREAM_STRIDE = np.uint32(0x9E3779B1)
"""Odd, so that each restart of a query has a random stream of its own."""


@pytree
class Slots:
    """The running restarts.

    Attributes:
        instance: the queries as the restart sees them, perhaps negated or rotated.
        query_index: that of an idle slot is the batch size.
        max_steps: the length of the restart.
        threshold_shift: how much it raises the clean-ups' thresholds.
        verified_indices: the readout that was last verified, which need not be verified again.
    """

    state: State
    instance: ProblemInstance
    query_index: Int[Array, " slots"]
    max_steps: Int[Array, " slots"]
    threshold_shift: Float[Array, " slots"]
    verified_indices: Int[Array, "slots factors"]


@pytree
class SlotState:
    slots: Slots
    restart_count: Counts


@dataclass(frozen=True)
class SlotScheduler:
    """The operations on the slots, with the arguments that they share."""

    network: Network
    circuit: Circuit
    problem: ProblemBatch
    plan: SlotPlan

    @property
    def _idle(self) -> int:
        return self.problem.batch_size

    @property
    def _has_restarts(self) -> bool:
        return self.network.search is not None and self.network.search.restart_every is not None

    def init(self) -> SlotState:
        """Idle slots."""
        count = self.plan.slot_count

        def make_zeros(shape: jax.ShapeDtypeStruct) -> Any:
            if jnp.issubdtype(shape.dtype, jax.dtypes.prng_key):
                return jnp.broadcast_to(self.problem.key, (count,))
            return jnp.zeros((count, *shape.shape), shape.dtype)

        slots = jax.tree.map(make_zeros, jax.eval_shape(self._start_slot, (0, 0, False)))
        slots = replace(slots, query_index=jnp.full(count, self._idle, jnp.int32))
        return SlotState(slots, jnp.zeros(self._idle, jnp.int32))

    def step(self, search: SearchState, state: SlotState) -> tuple[SearchState, SlotState]:
        if self.network.search is not None and self._has_restarts:
            search = search.finish(search.confirmation_count >= self.network.search.confirmations)
        slots = self._release(state.slots, ~take(search.is_active, state.slots.query_index))
        slots, restart_count = self._fill(search, slots, state.restart_count)
        search, slots, scores = self._advance(search, slots)
        search, slots = self._submit_readouts(search, slots, scores, restart_count)
        return search, SlotState(slots, restart_count)

    def _release(self, slots: Slots, mask: SlotMask) -> Slots:
        return replace(slots, query_index=jnp.where(mask, self._idle, slots.query_index))

    def _sum_by_query(self, slots: Slots, values: Array | int = 1) -> Counts:
        zeros = jnp.zeros(self._idle, jnp.int32)
        return zeros.at[slots.query_index].add(jnp.asarray(values, jnp.int32), mode="drop")

    def _start_slot(self, request: tuple[Any, Any, Any]) -> Slots:
        """A slot's contents for a query and restart, whose random stream depends on those alone."""
        query_index, restart_index, is_timed_out = jax.tree.map(jnp.asarray, request)
        problem, search = self.problem, self.network.search
        instance = take(problem.instances, query_index)
        max_steps, shift = jnp.int32(np.iinfo(np.int32).max), jnp.zeros(())
        if search is not None and self._has_restarts:
            queries = search.vary_queries(instance.queries, restart_index, is_timed_out)
            instance = ProblemInstance(queries, instance.starts)
            max_steps = search.get_restart_length(restart_index).astype(jnp.int32)
            shift = search.get_threshold_shift(restart_index, is_timed_out)
        stream = (problem.batch_offset + query_index).astype(jnp.uint32)
        stream += restart_index.astype(jnp.uint32) * _STREAM_STRIDE
        state = self.network.begin(
            self.circuit,
            instance.queries,
            jax.random.fold_in(problem.key, stream),
            instance.starts,
            self._has_restarts and restart_index > 0,
            chip=get_chip_key(self.network, problem),
        )
        unverified = jnp.full(len(self.circuit.names), -1, jnp.int32)
        return Slots(state, instance, query_index.astype(jnp.int32), max_steps, shift, unverified)

    def _fill(
        self, search: SearchState, slots: Slots, restart_count: Counts
    ) -> tuple[Slots, Counts]:
        """Gives idle slots to the earliest active queries, several each if those are few."""
        plan, is_active, quota = self.plan, search.is_active, 1
        if self._has_restarts:
            # Parallel restarts begin only while the budget lets all of them finish.
            budget_limit = lax.div(search.max_steps - search.steps, plan.restart_budget)
            # The longer a query has taken, the less its parallel restarts waste in proportion.
            growth = 1 + lax.div(search.steps, 32 * plan.parallel_restarts + 1)
            active_count = jnp.maximum(is_active.sum(dtype=jnp.int32), 1)
            quota = jnp.minimum(plan.slot_count // active_count, plan.parallel_restarts * growth)
            quota = jnp.maximum(jnp.minimum(quota, budget_limit), 1)
        requested = jnp.where(is_active, jnp.maximum(quota - self._sum_by_query(slots), 0), 0)
        ends = jnp.cumsum(requested, dtype=jnp.int32)
        is_idle = slots.query_index == self._idle
        rank = jnp.cumsum(is_idle, dtype=jnp.int32) - 1
        is_starting = is_idle & (rank < ends[-1])
        query_index = jnp.searchsorted(ends, rank, side="right").astype(jnp.int32)
        restart_index = rank + take(restart_count - (ends - requested), query_index)
        requests = query_index, restart_index, take(search.steps, query_index) >= plan.timeout
        slots = update_where(is_starting, self._start_slot, requests, slots, plan.group_size)
        return slots, restart_count + self._sum_by_query(slots, is_starting)

    def _advance(self, search: SearchState, slots: Slots) -> tuple[SearchState, Slots, Scores]:
        is_busy, length = slots.query_index < self._idle, self.plan.chunk_length
        remaining = search.max_steps - take(search.steps, slots.query_index)
        length = jnp.where(is_busy.any(), remaining.min(where=is_busy, initial=length), 0)

        def iterate(instance: ProblemInstance, shift: Array, end: Any, state: State) -> Any:
            circuit = self.circuit
            circuit = circuit.with_thresholds_raised(shift) if self._has_restarts else circuit
            later, scores = self.network.step(circuit, instance.queries, state, end)
            return later if end is None else select(state.t < end, later, state), scores

        before, until = slots.state, search.until
        ends = None if until is None else before.t + (until - take(search.t, slots.query_index))
        # Under jit, the iteration is traced once for both of its uses.
        iterate_all = functools.partial(
            jax.jit(jax.vmap(iterate)), slots.instance, slots.threshold_shift, ends
        )
        zeros = jax.tree.map(
            lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(iterate_all, before)[1]
        )
        state, scores = fori_loop(length, lambda _, carry: iterate_all(carry[0]), (before, zeros))
        search = replace(
            search,
            steps=search.steps + self._sum_by_query(slots, state.steps - before.steps),
            t=search.t.at[slots.query_index].add(state.t - before.t, mode="drop"),
        )
        scores = jax.vmap(self._score_state)(state) if self.circuit.is_read_from_states else scores
        return search, replace(slots, state=state), scores

    def _score_state(self, state: State) -> Scores:
        """The modules against the ideal codewords, or NaN if a diffrax solver has failed."""
        scale = jnp.where(state.result is not None and state.settled, jnp.nan, 1)
        pairs = zip(self.circuit.words, self.circuit.readouts(state.values))
        return tuple(codebook.score(vector) * scale for codebook, vector in pairs)

    def _submit_readouts(
        self, search: SearchState, slots: Slots, scores: Scores, restart_count: Counts
    ) -> tuple[SearchState, Slots]:
        """Records each query's best readout, queues one to verify, and ends finished restarts."""
        is_busy = slots.query_index < self._idle
        readouts = stack_padded([score.power() for score in scores]).argmax(-1).T
        candidates = self.problem.evaluate(readouts, is_busy, slots.query_index, len(is_busy))
        has_diverged = ~jnp.isfinite(sum(score.re[:, 0] for score in scores))
        is_ending = slots.state.settled | (slots.state.steps >= slots.max_steps) | has_diverged
        is_ending |= ~take(search.has_budget, slots.query_index)
        is_eligible = self._find_eligible(search, slots, candidates, is_ending, restart_count)

        best_slot = self._find_best_slot(slots, candidates, is_busy)
        empty = Candidate.make_empty(*search.best.indices.shape)
        best = select(best_slot >= 0, take(candidates, best_slot), empty)
        search = search.record(best, self.problem.dim)

        queued_slot = self._find_best_slot(slots, candidates, is_eligible)
        search = search.request_verification(
            take(candidates.indices, queued_slot),
            (queued_slot >= 0) & ~search.is_finished,
            take(is_ending, queued_slot),
        )
        is_queued = take(queued_slot, slots.query_index) == np.arange(len(is_busy), dtype=np.int32)
        is_best = candidates.has_same_residual(take(search.best, slots.query_index))
        is_confirmation = is_ending & is_best & candidates.is_significant & ~is_queued
        search = replace(
            search,
            confirmation_count=search.confirmation_count
            + self._sum_by_query(slots, is_confirmation),
            has_diverged=search.has_diverged | (self._sum_by_query(slots, has_diverged) > 0),
        )
        if not self._has_restarts:
            search = search.finish(self._sum_by_query(slots, is_ending) > 0)
        verified_indices = select(is_queued, candidates.indices, slots.verified_indices)
        return search, self._release(replace(slots, verified_indices=verified_indices), is_ending)

    def _find_eligible(
        self,
        search: SearchState,
        slots: Slots,
        candidates: Candidate,
        is_ending: SlotMask,
        restart_count: Counts,
    ) -> SlotMask:
        """Which readouts are worth verifying."""
        policy, best = self.network.search, take(search.best, slots.query_index)
        has_changed = jnp.any(candidates.indices != slots.verified_indices, -1)
        is_new = candidates.is_significant & ~candidates.has_same_residual(best)
        is_eligible = is_new & (is_ending | has_changed)
        if policy is not None and policy.polish:
            # Where codewords share a component, or many solutions blend, even an insignificant
            # readout can be polished to a solution.
            is_timed_out = (search.steps >= self.plan.timeout) & (restart_count % 4 == 0)
            share_a_mean = jnp.stack([each.share_a_mean for each in self.circuit.words]).any()
            is_eligible |= is_ending & (take(is_timed_out, slots.query_index) | share_a_mean)
        if policy is not None and policy.contending is not None:
            is_eligible &= 1 - candidates.residual >= policy.contending * (1 - best.residual)
        return is_eligible & (slots.query_index < self._idle)

    def _find_best_slot(self, slots: Slots, candidates: Candidate, mask: SlotMask) -> Counts:
        """For each query, the masked slot whose readout has the least residual, or −1."""
        residual = jnp.where(mask, candidates.residual, jnp.inf)
        least = jnp.full(self._idle, jnp.inf, residual.dtype)
        least = least.at[slots.query_index].min(residual, mode="drop")
        is_least = mask & (residual <= take(least, slots.query_index))
        numbers = jnp.where(is_least, np.arange(len(mask), dtype=np.int32), -1)
        return jnp.full(self._idle, -1, jnp.int32).at[slots.query_index].max(numbers, mode="drop")


def get_chip_key(network: Network, problem: ProblemBatch) -> Array:
    return network.chip_key(problem.key if problem.chip_key is None else problem.chip_key)
