"""A solver that divides the time among other solvers.

The best solver depends on the noise, which is unknown. So each time slice goes to the solver with
the least expected work for each query that it will finish, and a solver's slices double in length.
The scheduler is written for either NumPy or `jax.numpy`.
"""

import functools
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from ..support import staging
from ..support.named import pytree
from .base import AbstractSolver, CostEstimate
from .codebooks import PreparedCodebooks
from .loop import advance_solver, init_solver, prepare_solver
from .problem import ProblemBatch
from .shape import DISPATCH_WORK, MAX_STEPS, ProblemShape, as_count, as_real
from .state import SearchState

Costs = tuple[CostEstimate | None, ...]
"""For each solver, or None for one that does not take part."""
_MIN_SUCCESS_RATE, _MIN_SUCCESS_COUNT = 0.15, 0.25
"""Lower bounds on a solver's estimated success in a slice, as a fraction of the queries and as a
number of them. With less, a reliable but expensive solver would take over too soon. With more, too
much would be spent on queries that have no solution."""
_MAX_FINISHED_FRACTION = 0.95
_STAGE_COUNT = 10
"""An unverifiable candidate is found and then confirmed in about this many stages, each of which
counts as progress."""
_TERMINATED = -1


@pytree
class SolverStatistics:
    """One solver's record in a batch.

    Attributes:
        step_limit: the steps that its slices have allowed each query.
        work: that of those slices, for each query.
        slice_length: the steps of its next slice.
        observed_rate: its successes for each query, in which each earlier slice counts half.
        success_rate: the estimate for its next slice.
    """

    step_limit: Int[Array, ""]
    work: Float[Array, ""]
    slice_length: Int[Array, ""]
    observed_rate: Float[Array, ""]
    success_rate: Float[Array, ""]


@pytree
class TimeSlice:
    """Attributes:
    solver_index: whose it is, or `_TERMINATED`.
    step_limit: the solver's steps, over all its slices, at which it ends.
    """

    solver_index: Int[Array, ""]
    step_limit: Int[Array, ""]


@pytree
class PortfolioPlan:
    """Each tuple has an entry for each solver, or None for one that does not take part."""

    costs: Costs
    statistics: tuple[SolverStatistics | None, ...]
    first_slice: TimeSlice

    @staticmethod
    def build(costs: Costs, shape: ProblemShape) -> "PortfolioPlan":
        zero = as_real(0)
        statistics = tuple(
            cost and SolverStatistics(as_count(0), zero, cost.first_slice, zero, cost.success_rate)
            for cost in costs
        )
        first_slice = _choose_slice(costs, statistics, as_real(shape.concurrent_count))
        return PortfolioPlan(costs, statistics, first_slice)


@pytree
class PortfolioState:
    """Attributes:
    start: the search as it was when the current slice began.
    ends: for each solver, the search as it was when its last slice ended.
    solver_states: in an untraced search, None until the solver's first slice.
    """

    time_slice: TimeSlice
    start: SearchState
    statistics: tuple[SolverStatistics | None, ...]
    ends: tuple[SearchState, ...]
    solver_states: tuple[PyTree, ...]


class Portfolio(AbstractSolver):
    """Its plan is a `PortfolioPlan`. Its members need every field of their `CostEstimate`, and a
    state other than None."""

    solvers: tuple[AbstractSolver, ...]
    is_composite: ClassVar[bool] = True

    @property
    def members(self) -> tuple[AbstractSolver, ...]:
        return self.solvers

    def prepare_codebooks(self, codebooks: PreparedCodebooks, plan: PortfolioPlan) -> None:
        for solver, cost in zip(self.solvers, plan.costs):
            if cost is not None:
                prepare_solver(solver, codebooks, cost.plan)

    def init(
        self,
        problem: ProblemBatch,
        prepared: PreparedCodebooks,
        plan: PortfolioPlan,
        search: SearchState,
    ) -> PortfolioState:
        solver_states = tuple(
            init_solver(solver, prepared, cost.plan, problem, search)
            if cost and problem.is_traced
            else None
            for solver, cost in zip(self.solvers, plan.costs)
        )
        start = staging.to_host(search)
        ends = (start,) * len(self.solvers)
        return PortfolioState(plan.first_slice, start, plan.statistics, ends, solver_states)

    def step(
        self,
        problem: ProblemBatch,
        prepared: PreparedCodebooks,
        plan: PortfolioPlan,
        search: SearchState,
        state: PortfolioState,
    ) -> tuple[SearchState, PortfolioState]:
        """Runs a segment of the current solver, and schedules the next slice if this one ends."""
        search = replace(search, max_steps=state.time_slice.step_limit)

        def run_segment(index: int, cost: CostEstimate) -> tuple[SearchState, PortfolioState]:
            solver, solver_state = self.solvers[index], state.solver_states[index]
            if solver_state is None:
                solver_state = init_solver(solver, prepared, cost.plan, problem, search)
            later, solver_state, is_done = advance_solver(
                solver, prepared, cost, problem, search, solver_state
            )
            solver_states = _replace_item(state.solver_states, index, solver_state)
            running = replace(state, solver_states=solver_states)
            return staging.cond(
                staging.to_host(is_done),
                lambda: _end_slice(plan.costs, index, staging.to_host(later), running),
                lambda: (later, running),
            )

        keep = lambda: (search, state)  # noqa: E731
        branches = [
            functools.partial(run_segment, index, cost) if cost else keep
            for index, cost in enumerate(plan.costs)
        ]
        return staging.switch(state.time_slice.solver_index + 1, keep, *branches)

    def terminate(
        self, plan: PortfolioPlan, search: SearchState, state: PortfolioState
    ) -> Bool[Array, ""]:
        return state.time_slice.solver_index == _TERMINATED


def _replace_item(items: tuple[Any, ...], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])


def _count_unfinished(search: SearchState) -> Any:
    count = as_real((~search.is_finished).sum())
    return staging.get_namespace(count).maximum(count, 1)


def _measure_progress_left(search: SearchState) -> Any:
    """The unfinished queries, each weighted by the fraction of its stages that remain."""
    xp = staging.get_namespace(search.is_finished)
    stage = search.best.is_significant.astype(np.int32) + search.confirmation_count
    stages_left = xp.where(search.is_finished, 0, xp.maximum(_STAGE_COUNT - stage, 1))
    return as_real(stages_left.sum()) / _STAGE_COUNT


def _estimate_work(cost: CostEstimate, step_count: Any, query_count: Any) -> Any:
    assert cost.work_function is not None
    return cost.work_function(cost.plan, as_real(step_count), query_count)


def _choose_slice(
    costs: Costs, statistics: tuple[SolverStatistics | None, ...], query_count: Any
) -> TimeSlice:
    """The slice with the least expected work for each query that it will finish."""
    xp, offers = staging.get_namespace(costs, query_count), []
    for index, (cost, own) in enumerate(zip(costs, statistics)):
        if cost is None or own is None:
            continue
        steps = xp.minimum(own.slice_length, cost.max_steps - own.step_limit)
        full_work = _estimate_work(cost, xp.maximum(steps, 1), query_count)
        fraction = xp.minimum(xp.maximum(cost.max_work - own.work, 0) / full_work, 1)
        steps = xp.minimum(steps, as_count(as_real(steps) * fraction))
        rate = xp.maximum(own.success_rate, 1e-12)
        overhead = DISPATCH_WORK + xp.where(own.step_limit > 0, 0, cost.preparation_work)
        price = _estimate_work(cost, steps, query_count) / rate
        price += overhead / (query_count * xp.minimum(rate, 1))
        offers.append((xp.where(steps > 0, price, np.inf), as_count(index), own.step_limit + steps))
    prices, indices, step_limits = map(xp.asarray, zip(*offers))
    index = xp.where(prices.min() < np.inf, indices[prices.argmin()], _TERMINATED)
    return TimeSlice(index, step_limits[prices.argmin()])


def _update_statistics(
    cost: CostEstimate, old: SolverStatistics, start: SearchState, end: SearchState
) -> SolverStatistics:
    xp, query_count = staging.get_namespace(end.is_finished), _count_unfinished(start)
    steps, progress_left = end.max_steps - old.step_limit, _measure_progress_left(end)
    # Solutions tend to arrive at a steady rate, so the unfinished fraction decays exponentially.
    fraction_left = progress_left / xp.maximum(_measure_progress_left(start), 1 / _STAGE_COUNT)
    fraction_left = xp.minimum(xp.maximum(fraction_left, 1 - _MAX_FINISHED_FRACTION), 1)
    rate = old.observed_rate / 2 - xp.log(fraction_left)
    return SolverStatistics(
        end.max_steps,
        old.work + _estimate_work(cost, steps, query_count) + DISPATCH_WORK / query_count,
        2 * xp.minimum(steps, MAX_STEPS // 2),
        rate,
        1.5 * rate + _MIN_SUCCESS_RATE + _MIN_SUCCESS_COUNT / xp.maximum(progress_left, 1),
    )


def _end_slice(
    costs: Costs, index: int, search: SearchState, state: PortfolioState
) -> tuple[SearchState, PortfolioState]:
    """Credits a solver with the queries that it improved, and hands the search to the next one.

    If there is none, each query gets the steps and time of the solver that is credited with it.
    """
    xp, start = staging.get_namespace(search.is_finished), state.start
    is_credited = search.best.residual < start.best.residual
    is_credited |= search.is_finished & ~start.is_finished
    search = replace(search, solver_index=xp.where(is_credited, index, search.solver_index))

    def schedule() -> tuple[TimeSlice, Any]:
        own = _update_statistics(costs[index], state.statistics[index], start, search)  # type: ignore
        statistics = _replace_item(state.statistics, index, own)
        return _choose_slice(costs, statistics, _count_unfinished(search)), statistics

    terminated = TimeSlice(as_count(_TERMINATED), search.max_steps), state.statistics
    time_slice, statistics = staging.cond(search.is_finished.all(), lambda: terminated, schedule)
    ends, next_index = _replace_item(state.ends, index, search), time_slice.solver_index
    source = xp.where(next_index == _TERMINATED, search.solver_index, next_index)

    def restore_counters() -> SearchState:
        fields = zip(*((x.steps, x.t, x.confirmation_count, x.best.residual) for x in ends))
        steps, t, count, residual = (xp.choose(source, each, mode="clip") for each in fields)
        # A solver's confirmations lapse once another has replaced the candidate.
        count = xp.where(residual == search.best.residual, count, 0)
        return replace(search, steps=steps, t=t, confirmation_count=count)

    search = staging.cond((source == index).all(), lambda: search, restore_counters)
    return search, PortfolioState(time_slice, search, statistics, ends, state.solver_states)
