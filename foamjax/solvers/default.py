"""The default solver: a portfolio of the other three, followed by a check for competitors."""

import dataclasses
import functools
from typing import ClassVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool

from ..dynamics.presets import SparseResonator
from ..support import staging
from ..support.arrays import is_traced
from ..support.device import profile
from ..support.named import pytree
from . import competitors
from .base import AbstractSolver, CostEstimate
from .codebooks import PreparedCodebooks
from .competitors import CompetitorPlan, CompetitorState
from .dynamics import Dynamics
from .exhaustive import SHORTLIST_PER_RANK, Exhaustive, get_scan_limit_error, make_empty_shortlists
from .hash_plan import get_hash_limit_error
from .loop import Shortlists, prepare_solver
from .meet_in_the_middle import MeetInTheMiddle
from .merge import MERGE_LIMIT
from .portfolio import Costs, Portfolio, PortfolioPlan, PortfolioState
from .problem import Mask, ProblemBatch
from .shape import MAX_STEPS, ProblemShape, as_count, as_real
from .state import SearchState

_DYNAMICS, _HASHING, _EXHAUSTIVE = range(3)
"""Indices in the portfolio."""
_TINY_ITERATIONS = 16
"""A scan that costs no more iterations than this runs alone, whatever the budget."""
_TINY_WORK = 1e8
"""A whole call with less work than this is over before another solver would be prepared."""
_MAX_RANKING_WORK = 1e10
"""The most work for a query that is spent on a scan to find the true `top_k`."""


@functools.cache
def _build_portfolio(is_x64: bool) -> Portfolio:
    """Building the network takes as long as an easy query. Its dtypes depend on `is_x64`."""
    with staging.outside_trace():
        return Portfolio((Dynamics(SparseResonator()), MeetInTheMiddle(), Exhaustive()))


def _get_portfolio() -> Portfolio:
    return _build_portfolio(jax.enable_x64.value)


@pytree
class _Plan:
    """Attributes:
    check: None if no candidate needs one.
    """

    portfolio: PortfolioPlan
    check: CompetitorPlan | None
    shortlist_length: int = eqx.field(static=True)


@pytree
class _State:
    """Attributes:
    check: in an untraced search, None until the check begins.
    """

    portfolio: PortfolioState
    check: CompetitorState | None


class DefaultSolver(AbstractSolver):
    """Shares the time among `SparseResonator`, `MeetInTheMiddle` and `Exhaustive`.

    Attributes:
        checks_competitors: False accepts any verified product of a sum, as `decompose` needs.
    """

    checks_competitors: bool = eqx.field(static=True, default=True)
    tolerates_padding: ClassVar[bool] = True
    is_composite: ClassVar[bool] = True
    name: ClassVar[str] = "default"  # type: ignore

    @property
    def members(self) -> tuple[AbstractSolver, ...]:
        return _get_portfolio().solvers

    def estimate_cost(self, shape: ProblemShape) -> CostEstimate:
        costs = _estimate_member_costs(shape)
        check, is_scan_only = None, costs[_DYNAMICS] is None
        if self.checks_competitors and not is_scan_only:
            hash_cost = costs[_HASHING]
            check = CompetitorPlan.build(shape, hash_cost and hash_cost.plan.fresh)
        plan = _Plan(PortfolioPlan.build(costs, shape), check, SHORTLIST_PER_RANK * shape.top_k)
        return CostEstimate(as_count(MAX_STEPS), plan=plan, polishes=not is_scan_only)

    def prepare_codebooks(self, codebooks: PreparedCodebooks, plan: _Plan) -> None:
        _get_portfolio().prepare_codebooks(codebooks, plan.portfolio)

    def init(
        self, problem: ProblemBatch, prepared: PreparedCodebooks, plan: _Plan, search: SearchState
    ) -> _State:
        is_needed = plan.check is not None and staging.needs_every_branch(search.is_finished)
        check = CompetitorState.make_initial(search) if is_needed else None
        return _State(_get_portfolio().init(problem, prepared, plan.portfolio, search), check)

    def step(
        self,
        problem: ProblemBatch,
        prepared: PreparedCodebooks,
        plan: _Plan,
        search: SearchState,
        state: _State,
    ) -> tuple[SearchState, _State]:
        portfolio = _get_portfolio()

        def step_portfolio() -> tuple[SearchState, _State]:
            later, own = portfolio.step(problem, prepared, plan.portfolio, search, state.portfolio)
            return later, _State(own, state.check)

        def step_check(check: CompetitorPlan) -> tuple[SearchState, _State]:
            phases, cost, current = None, plan.portfolio.costs[_HASHING], staging.to_host(search)
            if cost is not None:
                hashing = prepare_solver(portfolio.solvers[_HASHING], prepared, cost.plan)
                phases = hashing.open()[1].phases
            own = state.check or CompetitorState.make_initial(search)
            mask = _find_unchecked(check, current, own)
            later, own = competitors.advance_check(problem, check, phases, mask, current, own)
            return later, _State(state.portfolio, own)

        if plan.check is None:
            return step_portfolio()
        is_searched = portfolio.terminate(plan.portfolio, search, state.portfolio)
        return staging.cond(is_searched, functools.partial(step_check, plan.check), step_portfolio)

    def terminate(self, plan: _Plan, search: SearchState, state: _State) -> Bool[Array, ""]:
        is_searched = _get_portfolio().terminate(plan.portfolio, search, state.portfolio)
        if plan.check is None or not (is_traced(is_searched) or is_searched):
            return is_searched
        is_unchecked = _find_unchecked(plan.check, search, state.check).any()
        is_running = state.check is not None and state.check.is_running
        return is_searched & ~(is_unchecked | is_running)

    def get_merge_limit(self, has_templates: bool) -> int:
        return 0 if has_templates else MERGE_LIMIT

    def get_shortlist(self, plan: _Plan, state: _State) -> Shortlists | None:
        """An empty one makes verification compare a competitor with the best candidate."""
        shortlists = state.portfolio.solver_states[_EXHAUSTIVE]
        if shortlists is None and state.check is not None:
            return make_empty_shortlists(state.portfolio.start, plan.shortlist_length)
        return shortlists


def _estimate_member_costs(shape: ProblemShape) -> Costs:
    """None for a solver that is left out. None may do more work than the dynamics' budget holds."""
    (dynamics, hashing, exhaustive), scan_work = _get_portfolio().solvers, shape.scan_work
    if (
        (shape.top_k > 1 and scan_work <= _MAX_RANKING_WORK * profile().allowance)
        or (scan_work * shape.concurrent_count <= _TINY_WORK and not shape.is_reused)
        or scan_work <= _TINY_ITERATIONS * shape.iteration_work
    ):
        return None, None, exhaustive.estimate_cost(shape)
    dynamics_cost, hash_cost, scan_cost = dynamics.estimate_cost(shape), None, None
    max_work = as_real(dynamics_cost.max_steps) * float(shape.iteration_work)
    if not get_hash_limit_error(shape):
        hash_cost = hashing.estimate_cost(shape)
        if shape.max_steps is not None:
            hash_cost = dataclasses.replace(hash_cost, max_work=max_work)
    if not get_scan_limit_error(shape) and (is_traced(max_work) or scan_work <= max_work):
        max_steps = (scan_work <= max_work).astype(np.int32)
        scan_cost = dataclasses.replace(exhaustive.estimate_cost(shape), max_steps=max_steps)
    return dynamics_cost, hash_cost, scan_cost


def _find_unchecked(
    plan: CompetitorPlan, search: SearchState, state: CompetitorState | None
) -> Mask:
    """`Exhaustive` has already compared its candidates with every competitor."""
    return competitors.find_unchecked(plan, search, state) & (search.solver_index != _EXHAUSTIVE)
