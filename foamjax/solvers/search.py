"""A whole search of one batch, from raw queries to the columns of a result."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray

from ..support.named import Named
from ..support.staging import get_namespace, to_host
from ..verification.ranking import SUBSTITUTIONS_PER_RANK, rank_neighbours
from .base import AbstractSolver, CostEstimate
from .codebooks import PreparedCodebooks
from .loop import run_loop
from .problem import ProblemBatch, normalize_queries
from .state import SearchState, make_search_state
from .status import Status

Columns = dict[str, Any]
"""The array fields of a `Result`, with a row for each query and indices into merged codebooks."""
_CODE_BY_VERIFICATION_STATUS = np.array(
    [Status.NOT_FOUND.code, Status.UNVERIFIED.code, Status.SOLVED.code], np.int32
)
_RANKED_ELEMENTS = 2**22
"""The most elements of composed vectors that `top_k` holds at a time."""


def run_search(
    solver: AbstractSolver,
    codebooks: PreparedCodebooks,
    cost: CostEstimate,
    queries: Named[Any],
    starts: dict[int, Any],
    key: PRNGKeyArray,
    *,
    batch_offset: Any = 0,
    chip_key: PRNGKeyArray | None = None,
    until: Any = None,
    top_k: int | None = None,
    report: Callable[[SearchState], None] | None = None,
) -> Columns:
    """Normalises the `[batch, D]` queries and starts, and runs the search loop on them."""
    instances, *flags = normalize_queries(queries, starts, codebooks.is_complex)
    is_finite, is_nonzero = to_host(flags)
    offset = get_namespace(batch_offset).asarray(batch_offset, np.int32)
    problem = ProblemBatch(
        instances, codebooks.verifier, codebooks.size_array, key, offset, chip_key
    )
    search = make_search_state(is_finite & is_nonzero, len(codebooks.sizes), cost.max_steps, until)
    search, state = run_loop(solver, codebooks, cost, problem, search, report)
    columns = _tabulate(solver, to_host(search), is_finite, is_nonzero)
    if top_k is not None:
        shortlists = solver.get_shortlist(cost.plan, state)
        indices, residuals = to_host(_rank_batch(problem, search.best.indices, shortlists, top_k))
        columns |= {"top_indices": indices, "top_similarity": _compute_similarity(residuals)}
    return columns


def _tabulate(
    solver: AbstractSolver, search: SearchState, is_finite: Any, is_nonzero: Any
) -> Columns:
    best, xp = search.best, get_namespace(is_finite)
    code = xp.asarray(_CODE_BY_VERIFICATION_STATUS)[best.status]
    code = xp.where(search.has_diverged & ~best.is_significant, Status.DIVERGED.code, code)
    code = xp.where(is_nonzero, code, Status.ZERO_QUERY.code)
    code = xp.where(is_finite, code, Status.NON_FINITE_QUERY.code)
    has_dynamics = xp.asarray([member.has_dynamics for member in solver.members])
    margin = xp.maximum(1 - best.residual / xp.maximum(best.competitor_residual, 1e-30), 0)
    return {
        "indices": best.indices,
        "status_code": code,
        "steps": search.steps,
        "t": xp.where(has_dynamics[search.solver_index], search.t, np.nan),
        "similarity": _compute_similarity(best.residual),
        "margin": xp.where(best.is_exact, 1, xp.where(best.is_significant, margin, 0)),
        "method_code": xp.where(is_finite & is_nonzero, search.solver_index, -1),
    }


def _compute_similarity(residual: Any) -> Any:
    xp = get_namespace(residual)
    return xp.sqrt(xp.maximum(1 - residual, 0))


@functools.partial(jax.jit, static_argnums=3)
def _rank_batch(
    problem: ProblemBatch,
    best: Int[Array, "queries factors"],
    shortlists: Int[Array, "queries candidates factors"] | None,
    count: int,
) -> tuple[Array, Array]:
    verifier = problem.verifier
    starts = best[:, None] if shortlists is None else jnp.hstack([best[:, None], shortlists])
    size = count * (SUBSTITUTIONS_PER_RANK * count * problem.dim + sum(verifier.sizes))
    width = 1 << int(np.clip(_RANKED_ELEMENTS // size, 1, len(best))).bit_length() - 1
    rank = lambda row: rank_neighbours(verifier, row[0], row[1], count)  # noqa: E731
    return lax.map(rank, (problem.instances, starts), batch_size=width)
