"""The search loop: run a segment of a solver's steps, then verify the candidates that it queued.

Under tracing the loop is a `lax.while_loop`. Otherwise the host runs the same body, in which each
segment and the verification are programs of their own that are compiled on first use.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from ..support import loops, staging
from ..support.compiling import jit_with_options
from ..support.device import profile
from ..support.tracing import Sealed
from ..verification.fit import Candidate
from ..verification.ranking import find_best_pair
from ..verification.verifier import Coherences
from .base import AbstractSolver, CostEstimate
from .codebooks import PreparedCodebooks, make_independent_coherences
from .problem import ProblemBatch, get_group_size
from .shape import as_real
from .state import SearchState

Shortlists = Int[Array, "queries candidates factors"]
PreparedSolver = Sealed[tuple[AbstractSolver, PyTree]]
"""A solver and the result of its `prepare_codebooks`, in a form that `jax.jit` accepts."""
_RANKED_ELEMENTS = 2**22
"""The most elements of composed vectors that a CPU ranks at a time."""


def prepare_solver(
    solver: AbstractSolver, codebooks: PreparedCodebooks, plan: PyTree
) -> PreparedSolver:
    """Calls `prepare_codebooks` once for each solver and set of codebooks."""
    return codebooks.get_cached(
        f"solver {solver.name}",
        lambda: Sealed.of((solver, solver.prepare_codebooks(codebooks, plan))),
    )


def init_solver(
    solver: AbstractSolver,
    codebooks: PreparedCodebooks,
    plan: PyTree,
    problem: ProblemBatch,
    search: SearchState,
) -> PyTree:
    if solver.is_composite:
        return solver.init(problem, codebooks, plan, search)
    return solver.init(problem, prepare_solver(solver, codebooks, plan).open()[1], plan, search)


def advance_solver(
    solver: AbstractSolver,
    codebooks: PreparedCodebooks,
    cost: CostEstimate,
    problem: ProblemBatch,
    search: SearchState,
    state: PyTree,
) -> tuple[SearchState, PyTree, Bool[Array, ""]]:
    """Runs one segment. Returns both states, and whether the solver is done: it has terminated with
    nothing left to verify."""
    if solver.is_composite:
        search, state = solver.step(problem, codebooks, cost.plan, search, state)
        return search, state, _is_done(solver, cost.plan, search, state)
    # Under noise, most steps of the dynamics end in a verification. On an accelerator the segment
    # includes that, which saves a host round trip for each step.
    is_inline = solver.has_dynamics and not (profile().is_cpu or problem.is_traced)
    coherences = codebooks.get_coherences() if is_inline else None
    run = jit_with_options(_run_segment, cost.is_short and not problem.is_traced)
    prepared = prepare_solver(solver, codebooks, cost.plan)
    return run(
        prepared,
        cost if problem.is_traced else cost.segment_fields,
        problem,
        coherences,
        search,
        state,
    )


def _run_segment(
    sealed: PreparedSolver,
    cost: CostEstimate,
    problem: ProblemBatch,
    coherences: Coherences | None,
    search: SearchState,
    state: PyTree,
) -> tuple[SearchState, PyTree, Bool[Array, ""]]:
    (solver, prepared), plan = sealed.open(), cost.plan

    def is_running(carry: tuple[SearchState, PyTree, Array]) -> Bool[Array, ""]:
        return ~solver.terminate(plan, *carry[:2]) & (carry[2] < cost.steps_per_segment)

    def take_step(carry: tuple[SearchState, PyTree, Array]) -> tuple[SearchState, PyTree, Array]:
        search, state = solver.step(problem, prepared, plan, *carry[:2])
        if coherences is not None:
            search = _verify(problem, coherences, search, None, cost.polishes)
        return search, state, carry[2] + 1

    search, state, _ = loops.while_loop(is_running, take_step, (search, state, jnp.int32(0)))
    return search, state, _is_done(solver, plan, search, state)


def _is_done(solver: AbstractSolver, plan: PyTree, search: SearchState, state: PyTree) -> Any:
    is_pending = staging.to_host(search.needs_verification).any()
    return solver.terminate(plan, search, state) & ~is_pending


@jax.jit
def _rank_shortlists(
    problem: ProblemBatch, search: SearchState, shortlists: Shortlists
) -> tuple[Int[Array, "queries factors"], Float[Array, " queries"]]:
    """The best of each pending candidate and its shortlist, and its best competitor's residual.

    That may be `search.best`: comparing the products tells a tie from an equivalent combination.
    """

    def rank(row: Any) -> tuple[Array, Array]:
        instance, indices, best_indices, shortlist = row
        shortlist = jnp.concatenate([indices[None], shortlist, best_indices[None]])
        return find_best_pair(problem.verifier, instance, shortlist, len(shortlist) - 1)

    limit = profile().breadth * _RANKED_ELEMENTS // (problem.dim * shortlists.shape[1])
    rows = problem.instances, search.pending_indices, search.best.indices, shortlists
    outputs = search.pending_indices, jnp.ones_like(search.best.residual)
    width = min(get_group_size(), max(limit, 1))
    return loops.update_where(search.needs_verification, rank, rows, outputs, width)


@functools.partial(jax.jit, static_argnums=5)
def _verify_pending(
    problem: ProblemBatch,
    coherences: Coherences,
    search: SearchState,
    indices: Int[Array, "queries factors"],
    competitor_residuals: Float[Array, " queries"],
    polish: bool,
) -> SearchState:
    verifier, dim = problem.verifier, problem.dim

    def verify(row: Any) -> Candidate:
        return verifier.verify(coherences, row[0], row[1], polish).add_competitor(row[2], dim)

    # Without products, verifying one candidate composes every codeword, which fills a CPU.
    is_elementwise = all(code.is_elementwise for code in verifier.codes)
    width = get_group_size() if is_elementwise or not profile().is_cpu else 1
    rows = problem.instances, indices, competitor_residuals
    empty = Candidate.make_empty(*indices.shape)
    candidates = loops.update_where(search.needs_verification, verify, rows, empty, width)
    return dataclasses.replace(
        search.record(candidates, dim).confirm(candidates, search.is_confirmation),
        needs_verification=jnp.zeros_like(search.needs_verification),
        sampled_similarity=coherences[0].sampled_similarity,
    )


def _verify(
    problem: ProblemBatch,
    coherences: Coherences,
    search: SearchState,
    shortlists: Shortlists | None,
    polish: bool,
) -> SearchState:
    if shortlists is None:
        ranked = search.pending_indices, np.full(problem.batch_size, as_real(1))
    else:
        ranked = _rank_shortlists(problem, search, shortlists)
    return _verify_pending(problem, coherences, search, *ranked, polish)


def run_loop(
    solver: AbstractSolver,
    codebooks: PreparedCodebooks,
    cost: CostEstimate,
    problem: ProblemBatch,
    search: SearchState,
    report: Callable[[SearchState], None] | None = None,
) -> tuple[SearchState, PyTree]:
    """Searches until the solver terminates with nothing left to verify. Returns both states.

    Args:
        report: in an untraced search, is called after each segment but the last, and may raise.
    """

    def iterate(carry: Any) -> Any:
        search, state, measurement, _ = carry
        search, state, is_done = advance_solver(solver, codebooks, cost, problem, search, state)
        needs_verification = staging.to_host(search.needs_verification).any()

        def verify() -> Any:
            # Exact solutions need no verification, so the code is measured on first use.
            earlier, is_measured = measurement
            coherences = staging.cond(is_measured, lambda: earlier, codebooks.get_coherences)
            shortlists = solver.get_shortlist(cost.plan, state)
            verified = _verify(problem, coherences, search, shortlists, cost.polishes)
            return verified, (coherences, np.True_)

        search, measurement = staging.cond(
            needs_verification, verify, lambda: (search, measurement)
        )
        is_running = ~staging.to_host(is_done)
        if report is not None and is_running:
            report(search)
        return search, state, measurement, is_running

    # A traced loop needs a carry of the right shape before the code is measured.
    placeholder = make_independent_coherences(codebooks.composition) if problem.is_traced else ()
    state = init_solver(solver, codebooks, cost.plan, problem, search)
    carry = search, state, (placeholder, np.False_), np.True_
    xp = staging.get_namespace(search.is_finished)
    return staging.while_loop(xp, lambda carry: carry[-1], iterate, carry)[:2]
