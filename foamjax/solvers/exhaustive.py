"""The exact reference: every combination is scored."""

import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from ..dynamics.network import Network
from ..support.device import profile
from ..support.loops import fori_loop, update_where
from ..support.named import pytree
from ..support.promotion import use_standard_promotion
from ..verification.codes import COMPOSITION_BATCH_SIZE, Indices
from ..verification.ranking import Shortlist
from ..verification.verifier import ProblemInstance, Verifier
from .base import AbstractSolver, CostEstimate
from .loop import Shortlists
from .merge import MERGE_LIMIT
from .problem import ProblemBatch
from .shape import ProblemShape, as_count, as_real
from .state import SearchState

MAX_WORK = 1e15
_BLOCK_ELEMENTS = 2**20
SHORTLIST_PER_RANK = 8
"""The length of a shortlist for each requested candidate, since one product may occur in several
orders, and float32 scores cannot rank near ties."""


@pytree
class ScanPlan:
    """A row is a combination of the smaller codebooks, which is scored against all of the largest.

    Attributes:
        block_size: how many rows are scored at a time.
        width: how many queries are.
        shortlist_length: how many of the best rows are kept.
        queries_per_step: about a second's worth.
        work: for one query.
    """

    block_size: int = eqx.field(static=True)
    width: int = eqx.field(static=True)
    shortlist_length: int = eqx.field(static=True)
    queries_per_step: Int[Any, ""]
    work: Any

    @staticmethod
    def build(shape: ProblemShape, shortlist_length: int) -> "ScanPlan":
        longest = max(shape.sizes)
        row_count = shape.combination_count // longest
        vector_count = 1 if shape.is_elementwise else min(longest, COMPOSITION_BATCH_SIZE)
        limit = max(1, profile().breadth * _BLOCK_ELEMENTS // (vector_count * shape.dim + longest))
        block_size = -(-row_count // -(-row_count // limit))
        width = min(1 << (limit // block_size).bit_length() - 1, shape.max_width)
        group_count = math.ceil(profile().work_between_reports / (width * shape.scan_work))
        counts = as_count(group_count * width), as_real(shape.scan_work)
        return ScanPlan(block_size, width, shortlist_length, *counts)


def get_scan_limit_error(shape: ProblemShape) -> str | None:
    count = shape.combination_count
    if count * shape.dim <= MAX_WORK and count // max(shape.sizes) < 2**30:
        return None
    return (
        f"model=Exhaustive() would score 10^{math.log10(count):.1f} combinations of dimension "
        f"{shape.dim}, past its limit of {MAX_WORK:.0e} multiplications. Use the default model, "
        "or a network."
    )


@use_standard_promotion
class Exhaustive(AbstractSolver):
    """Finds the combination of largest |similarity| by trying them all, in bounded memory.

    That is its one step, whatever `max_steps` is.

    Attributes:
        network: one whose terms say how codewords compose into queries. The default is one product.

    Examples:
        >>> problem = fj.random_problem(0, dim=128, size=8)
        >>> result = fj.factorize(problem.queries, problem.codebooks, model=fj.Exhaustive())
        >>> print(result.status)
        solved
    """

    network: Network | None = None
    tolerates_padding: ClassVar[bool] = True

    def estimate_cost(self, shape: ProblemShape) -> CostEstimate:
        if message := get_scan_limit_error(shape):
            raise ValueError(message)
        plan = ScanPlan.build(shape, SHORTLIST_PER_RANK * shape.top_k)
        one = as_count(1)
        return CostEstimate(
            one,
            one,
            plan,
            polishes=False,
            work_function=_estimate_work,
            max_work=as_real(math.inf),
            preparation_work=as_real(0),
            first_slice=one,
            success_rate=as_real(1),
        )

    def init(
        self, problem: ProblemBatch, prepared: None, plan: ScanPlan, search: SearchState
    ) -> Shortlists:
        return make_empty_shortlists(search, plan.shortlist_length)

    def step(
        self,
        problem: ProblemBatch,
        prepared: None,
        plan: ScanPlan,
        search: SearchState,
        state: Shortlists,
    ) -> tuple[SearchState, Shortlists]:
        def scan(instance: ProblemInstance) -> Shortlist:
            return scan_combinations(problem.verifier, instance, problem.sizes, plan)

        mask = search.is_active
        mask &= jnp.cumsum(mask, dtype=jnp.int32) <= plan.queries_per_step
        shortlists = update_where(mask, scan, problem.instances, state, plan.width)
        candidates = problem.evaluate(shortlists[:, 0], mask)
        search = search.record(candidates, problem.dim).count_step(mask).finish(mask)
        return search.request_verification(
            candidates.indices, candidates.is_significant
        ), shortlists

    def get_merge_limit(self, has_templates: bool) -> int:
        return MERGE_LIMIT

    def get_shortlist(self, plan: ScanPlan, state: Shortlists) -> Shortlists:
        return state


def make_empty_shortlists(search: SearchState, length: int) -> Any:
    query_count, factor_count = search.best.indices.shape
    return np.full((query_count, length, factor_count), -1, np.int32)


def _estimate_work(plan: ScanPlan, step_count: Any, query_count: Any) -> Any:
    return plan.work * (query_count + (plan.width - query_count).clip(0)) / query_count


def get_largest_factor(verifier: Verifier) -> int:
    sizes = [1 if factor in verifier.clamped else m for factor, m in enumerate(verifier.sizes)]
    return sizes.index(max(sizes))


def complete_row(
    verifier: Verifier, instance: ProblemInstance, indices: Indices, is_needed: bool = True
) -> tuple[Array, Indices]:
    """The best score with any codeword of the largest codebook, and if `is_needed`, `indices` with
    that codeword. On a CPU, finding its index costs several times as much as the maximum."""
    largest = get_largest_factor(verifier)
    scores = verifier.score_factor(instance, indices, largest)
    if is_needed:
        is_largest = np.arange(len(indices)) == largest
        indices = jnp.where(is_largest, scores.argmax().astype(jnp.int32), indices)
    return scores.max(), indices


def scan_combinations(
    verifier: Verifier,
    instance: ProblemInstance,
    sizes: Int[Array, " factors"],
    plan: ScanPlan,
    completes_rows: bool = True,
) -> Shortlist:
    """The best combinations that differ outside the largest codebook, or −1 if there are no more.

    Args:
        sizes: of the codebooks without their padding, which is skipped.
        completes_rows: False leaves each index into the largest codebook at 0.
    """
    skipped = [get_largest_factor(verifier), *verifier.clamped]
    sizes = jnp.where(np.isin(np.arange(len(sizes)), skipped), 1, sizes)
    row_count = sizes.prod(dtype=jnp.int32)

    def score_row(row: Int[Array, ""]) -> tuple[Array, Indices]:
        digits, rest = [], row
        for factor in reversed(range(len(sizes))):
            is_skipped = factor in skipped
            digits.append(jnp.zeros_like(row) if is_skipped else lax.rem(rest, sizes[factor]))
            rest = rest if is_skipped else lax.div(rest, sizes[factor])
        score, indices = complete_row(verifier, instance, jnp.stack(digits[::-1]), completes_rows)
        return jnp.where(row < row_count, score, -2), indices

    def scan_block(block: Array, best: tuple[Array, Shortlist]) -> tuple[Array, Shortlist]:
        rows = block.astype(jnp.int32) * plan.block_size + np.arange(plan.block_size, dtype="i4")
        scores, indices = map(jnp.concatenate, zip(best, jax.vmap(score_row)(rows)))
        scores, top = lax.top_k(scores, plan.shortlist_length)
        return scores, indices[top]

    length = plan.shortlist_length
    best = jnp.full(length, -1.0, float), jnp.full((length, len(sizes)), -1, jnp.int32)
    if math.prod(m for i, m in enumerate(verifier.sizes) if i not in skipped) <= plan.block_size:
        shortlist = scan_block(jnp.int32(0), best)[1]
    else:
        shortlist = fori_loop(-(-row_count // plan.block_size), scan_block, best)[1]
    complete = jax.vmap(verifier.set_clamped_indices, (None, 0))(instance, shortlist)
    return jnp.where(shortlist < 0, -1, complete)
