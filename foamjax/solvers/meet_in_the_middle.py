"""`MeetInTheMiddle`: rounds of hashing, until each query has a solution."""

import dataclasses
import functools
import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt8

from ..algebra.hashing import mix_hash, phase_bytes
from ..algebra.planar import Planar, cis, total
from ..dynamics.network import Network
from ..support.device import profile
from ..support.loops import cond, select, take
from ..support.named import pytree
from ..support.promotion import use_standard_promotion
from ..support.staging import get_namespace
from .base import AbstractSolver, CostEstimate
from .codebooks import PreparedCodebooks
from .hash_plan import RoundPlan, Split, get_hash_limit_error, plan_round, plan_stored_rounds
from .hash_round import EXACT_ROUNDS, Hits, Phases, Round, run_round, uses_long_hash
from .merge import MERGE_LIMIT
from .problem import Mask, ProblemBatch
from .shape import (
    DISPATCH_WORK,
    MAX_STEPS,
    ProblemShape,
    as_count,
    as_real,
    get_default_iterations,
)
from .state import SearchState

_MIN_CONFIRMATIONS = 8
"""A better candidate is found at least as often as a worse one. So once an unverified candidate has
been found this many times, the probability that a better one is still unseen is about 2⁻⁸."""
_CONFIRMATIONS_PER_HALVING, _MAX_CONFIRMATIONS = 7, 100
"""The smaller its residual, the likelier a candidate is a near miss of an exact solution, and the
more often it is found. So each halving of the residual requires more confirmations."""
_MIN_DEFAULT_ROUNDS = 64
_PHASE_WORK = 40
"""The work to compute the phase of one real element."""


@pytree
class HashPlan:
    """The plans of the two kinds of round.

    Attributes:
        fresh: for rounds that build their table, which is sized for the batch.
        stored: for the first `stored_count` rounds, if their tables are built in advance.
        max_work: the budget for each query.
    """

    fresh: RoundPlan
    stored: RoundPlan | None
    stored_count: int = eqx.field(static=True)
    max_work: Float[Any, ""]


@pytree
class HashedCodebooks:
    phases: Phases
    stored_rounds: Round | None
    """Stacked along a first axis."""


@pytree
class _State:
    """Attributes:
    round_index: that of the next round, which all the queries share.
    work: spent on each active query so far.
    is_deferred: whether a query's best candidate waits for the end of the `EXACT_ROUNDS`.
    real_queries: what is hashed in place of complex queries, if the codewords are real.
    """

    round_index: Int[Array, ""]
    work: Float[Array, ""]
    is_deferred: Mask
    real_queries: Planar | None


@use_standard_promotion
class MeetInTheMiddle(AbstractSolver):
    """The best classical method: hashes the products of some factors, and looks up the query with
    each product of the others unbound from it.

    A step is a round, on fresh coordinates, whose work grows like the square root of the search
    space. An exact query takes one or two rounds, and a noisy one takes more.

    Attributes:
        network: one whose query is a single product of mapped codewords. The default has no maps.

    Examples:
        >>> problem = fj.random_problem(0, dim=128, size=8)
        >>> result = fj.factorize(problem.queries, problem.codebooks, model=fj.MeetInTheMiddle())
        >>> print(result.status)
        solved
    """

    network: Network | None = None
    tolerates_padding: ClassVar[bool] = True

    def estimate_cost(self, shape: ProblemShape) -> CostEstimate:
        if message := get_hash_limit_error(shape):
            raise ValueError(message)
        count = shape.concurrent_count
        fresh = plan_round(shape, count)
        # By default it works as long as a network would, or until a full scan is cheaper.
        max_work = min(get_default_iterations(shape) * shape.iteration_work, shape.scan_work)
        max_work = max(max_work, _MIN_DEFAULT_ROUNDS * (fresh.query_work + fresh.table_work))
        max_work = as_real(max_work if shape.max_steps is None else math.inf)
        plan = HashPlan(
            fresh, *(plan_stored_rounds(shape) if shape.is_reused else (None, 0)), max_work
        )
        # Exact queries finish in a round or two, so a longer first slice costs them nothing.
        exact_work = count * _estimate_work(plan, EXACT_ROUNDS, as_real(count))
        first_slice = max(EXACT_ROUNDS, int(2 * DISPATCH_WORK * EXACT_ROUNDS / exact_work))
        round_work = fresh.table_work + count * fresh.query_work
        return CostEstimate(
            as_count(MAX_STEPS if shape.max_steps is None else shape.max_steps),
            as_count(1 + profile().work_between_reports / round_work),
            plan,
            work_function=_estimate_work,
            max_work=max_work,
            preparation_work=as_real(_PHASE_WORK * sum(shape.sizes) * shape.real_dim),
            first_slice=as_count(first_slice),
            success_rate=as_real(first_slice / 2),
        )

    def prepare_codebooks(self, codebooks: PreparedCodebooks, plan: HashPlan) -> HashedCodebooks:
        source, inputs = (
            codebooks.raw.source,
            zip(codebooks.vectors, map(np.int32, codebooks.sizes)),
        )
        distinct = {key: _compute_phases(*each) for key, each in dict(zip(source, inputs)).items()}
        phases = tuple(distinct[key] for key in source)
        stored = plan.stored and _build_rounds(plan.stored.split, phases, plan.stored_count)
        return HashedCodebooks(phases, stored)

    def init(
        self, problem: ProblemBatch, prepared: HashedCodebooks, plan: HashPlan, search: SearchState
    ) -> _State:
        is_mixed = problem.queries.im is not None and not plan.fresh.split.coding.is_complex
        real_queries = _rotate_to_real_axis(problem.queries) if is_mixed else None
        is_deferred: Any = np.zeros(problem.batch_size, bool)
        return _State(as_count(0), as_real(0), is_deferred, real_queries)

    def step(
        self,
        problem: ProblemBatch,
        prepared: HashedCodebooks,
        plan: HashPlan,
        search: SearchState,
        state: _State,
    ) -> tuple[SearchState, _State]:
        # Once a verification has failed, queries keep searching while they wait for theirs.
        # Otherwise they would need rounds of their own later, with few queries to share a table.
        has_failed = (search.is_active & search.best.is_significant & ~state.is_deferred).any()
        is_active = jnp.where(has_failed, ~search.is_finished & search.has_budget, search.is_active)
        (indices, is_hit), work = _find_hits(problem, prepared, plan, is_active, state)
        # The first combination is evaluated in any case, so that every query has a candidate.
        candidates = problem.evaluate(indices, is_hit | (is_active & search.best.is_empty))
        is_new = search.find_new(candidates)
        search = search.record(candidates, problem.dim).confirm(candidates, ~is_new)
        search = search.count_step(is_active)

        is_pending = (state.is_deferred | is_new) & ~search.is_finished
        is_due = (search.steps >= EXACT_ROUNDS) | ~search.has_budget | (work >= plan.max_work)
        is_waiting = state.is_deferred | search.needs_verification
        indices = select(is_waiting, search.best.indices, candidates.indices)
        search = search.request_verification(indices, is_pending & is_due)

        required = -_CONFIRMATIONS_PER_HALVING * jnp.log2(search.best.residual)
        required = required.clip(_MIN_CONFIRMATIONS, _MAX_CONFIRMATIONS)
        is_confirmed = search.confirmation_count.astype(required.dtype) >= required
        search = search.finish(is_confirmed & ~is_pending & ~search.needs_verification)
        return search, _State(state.round_index + 1, work, is_pending & ~is_due, state.real_queries)

    def terminate(self, plan: HashPlan, search: SearchState, state: _State) -> Bool[Array, ""]:
        return ~search.is_active.any() | (state.work >= plan.max_work)

    def get_merge_limit(self, has_templates: bool) -> int:
        return MERGE_LIMIT


def _estimate_work(plan: HashPlan, step_count: Any, query_count: Any) -> Any:
    work = plan.fresh.estimate_work(query_count)
    if plan.stored is not None:
        # Time slices double, so one of up to half the stored rounds lies within those.
        is_stored = step_count <= plan.stored_count // 2
        stored_work = plan.stored.estimate_work(query_count)
        work = get_namespace(is_stored, work).where(is_stored, stored_work, work)
    return step_count * work


def _find_hits(
    problem: ProblemBatch, prepared: HashedCodebooks, plan: HashPlan, mask: Mask, state: _State
) -> tuple[Hits, Float[Array, ""]]:
    """The hits of the next round, and the work on each active query after it."""
    index, queries = state.round_index, state.real_queries or problem.queries

    def add_work(round_plan: RoundPlan) -> Array:
        count = jnp.maximum(mask.sum(dtype=state.work.dtype), 1)
        return state.work + round_plan.query_work + round_plan.table_work / count

    def run_fresh_round() -> tuple[Hits, Array]:
        is_long = uses_long_hash(index)
        hits = run_round(problem, plan.fresh, prepared.phases, queries, mask, index, is_long)
        return hits, add_work(plan.fresh)

    def run_stored_round() -> tuple[Hits, Array]:
        stack = prepared.stored_rounds
        assert stack is not None and plan.stored is not None
        round = take(stack, index)
        table = dataclasses.replace(round.table, buckets=stack.table.buckets)
        round = dataclasses.replace(round, table=table)
        return round.look_up_batch(plan.stored, queries, mask, index), add_work(plan.stored)

    if plan.stored is None:
        return run_fresh_round()
    return cond(index < plan.stored_count, run_stored_round, run_fresh_round)


@jax.jit
def _compute_phases(vectors: Planar, size: Int[Array, ""]) -> UInt8[Array, "dim codewords"]:
    """Padding repeats the codewords, since zeros would hash like the identity of binding."""
    return phase_bytes(vectors)[jnp.arange(len(vectors.re), dtype=jnp.int32) % size].T


@functools.partial(jax.jit, static_argnums=2)
def _build_rounds(split: Split, phases: Phases, count: int) -> Round:
    def build_round(index: Array) -> Round:
        seed, weights = mix_hash(np.uint32(0), index), jnp.ones(len(phases[0]))
        return Round.build(split, phases, uses_long_hash(index), seed, weights)

    return lax.map(build_round, jnp.arange(count, dtype=jnp.int32))


@jax.jit
def _rotate_to_real_axis(queries: Planar) -> Planar:
    """Products of real codewords, with any global phase removed but for a sign."""
    rotation = cis(-(queries * queries).map(total).angle() / 2)
    return Planar((queries * rotation[:, None]).re)
