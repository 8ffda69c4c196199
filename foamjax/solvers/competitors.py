"""The default's check that no other product in a sum fits as well as a verified candidate.

A sum of products looks like one product and noise. But a competitor must have a known similarity
to the candidate's residual. If the residual's moduli leave room for one, it is searched, by hashing
or by a scan of its largest elements, for as long as that similarity requires. The length of the
search does not depend on how quickly the candidate was found, which may have been by chance.
"""

import dataclasses
import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..algebra.packing import Words
from ..algebra.planar import Planar, total
from ..dynamics.composition import Composition
from ..support import loops, staging
from ..support.device import profile
from ..support.named import pytree
from ..verification.fit import Fit, VerificationStatus
from ..verification.ranking import find_best_competitor
from ..verification.verifier import ProblemInstance, Verifier
from .exhaustive import ScanPlan, complete_row, get_scan_limit_error, scan_combinations
from .hash_plan import RoundPlan
from .hash_round import Phases, run_round
from .hit_rate import compute_mean_cosines, estimate_concentrations, estimate_hit_rates
from .problem import Mask, ProblemBatch, get_group_size
from .shape import MAX_STEPS, ProblemShape, as_count, as_real, get_default_iterations
from .state import Counts, SearchState

_MISS_RATE, _MISS_Z_SCORE = 1e-3, 3.1
"""The probability of missing the weakest possible competitor, and its normal quantile."""
_CHANCE_Z_SCORE = 4.0
"""Two independent products are seldom more similar than this many times 1/√N."""
_MAX_SUMMAND_SIMILARITY = 0.5
"""A more similar summand resembles the candidate's substitutions, which verification tests."""
_SCAN_STRIDES = (12, 6, 3, 1)
"""A scan reads one element of the residual in so many."""
_SHORTLIST_LENGTH = 16
_SHARING_ITERATIONS = 3
_NONE, _HASHING = -1, 0
"""Methods of searching. The scans follow, from 1."""


@pytree
class CompetitorPlan:
    """The methods that are available.

    Attributes:
        round: for hashing, or None.
        scans: a plan for each of `coordinate_counts`.
        max_work: the budget for each query. A candidate that needs more is left unverified.
    """

    round: RoundPlan | None
    rounds_per_step: Int[Any, ""]
    scans: tuple[ScanPlan, ...]
    coordinate_counts: tuple[int, ...] = eqx.field(static=True)
    real_dim: int = eqx.field(static=True)
    max_work: Float[Any, ""]

    @staticmethod
    def build(shape: ProblemShape, round: RoundPlan | None) -> "CompetitorPlan":
        # Hashing real codewords needs a query's global phase, which differs between summands.
        round = round if shape.is_complex == shape.has_complex_codewords else None
        work = round.table_work + shape.concurrent_count * round.query_work if round else math.inf
        counts = [] if get_scan_limit_error(shape) else [-(-shape.dim // n) for n in _SCAN_STRIDES]
        lone = dataclasses.replace(shape, batch_size=1, max_concurrent=None)
        return CompetitorPlan(
            round,
            as_count(1 + profile().work_between_reports / work),
            tuple(
                ScanPlan.build(dataclasses.replace(lone, dim=n), _SHORTLIST_LENGTH) for n in counts
            ),
            tuple(counts),
            shape.real_dim,
            as_real(get_default_iterations(shape) * shape.iteration_work),
        )


@pytree
class CompetitorState:
    """The progress of the check on each query.

    Attributes:
        checked_residual: that of the last candidate whose check has begun.
        method: `_NONE`, `_HASHING`, or the number of a scan.
        rounds_left: of hashing.
        indices, residual: the best competitor so far.
    """

    checked_residual: Float[Array, " queries"]
    method: Counts
    rounds_left: Counts
    indices: Int[Array, "queries factors"]
    residual: Float[Array, " queries"]
    round_index: Int[Array, ""]

    @staticmethod
    def make_initial(search: SearchState) -> "CompetitorState":
        shape = search.best.indices.shape
        infinite: Any = np.full(shape[0], as_real(np.inf))
        indices: Any = np.full(shape, _NONE, np.int32)
        # Negative rounds have other seeds than those of the search.
        first_round = as_count(-MAX_STEPS)
        return CompetitorState(
            infinite, indices[:, 0], indices[:, 0], indices, infinite, first_round
        )

    @property
    def is_running(self) -> Bool[Array, ""]:
        return (self.method != _NONE).any()


def _get_summand_similarity(plan: CompetitorPlan, search: SearchState) -> Any:
    """The greatest similarity between the candidate and a competitor that the check allows for."""
    xp = staging.get_namespace(search.sampled_similarity)
    by_chance = min(_CHANCE_Z_SCORE / plan.real_dim**0.5, 0.9)
    return xp.maximum(xp.minimum(search.sampled_similarity, _MAX_SUMMAND_SIMILARITY), by_chance)


def find_unchecked(
    plan: CompetitorPlan, search: SearchState, state: CompetitorState | None
) -> Mask:
    """The verified candidates that are yet to be checked, and leave enough unexplained for a
    competitor: two equal summands of similarity ρ leave each other a residual of (1 − ρ) / 2."""
    best = search.best
    mask = best.is_verified & (best.residual >= (1 - _get_summand_similarity(plan, search)) / 2)
    return mask if state is None else mask & (best.residual < state.checked_residual * (1 - 1e-4))


def advance_check(
    problem: ProblemBatch,
    plan: CompetitorPlan,
    phases: Phases | None,
    mask: Mask,
    search: SearchState,
    state: CompetitorState,
) -> tuple[SearchState, CompetitorState]:
    """Continues the running searches, or if there are none, begins those of the masked queries."""
    arguments, keep = (problem, plan, search, state), lambda: (search, state)
    branches = (
        functools.partial(_begin_searches, *arguments, mask),
        functools.partial(_hash_residuals, *arguments, phases) if plan.round else keep,
        functools.partial(_scan_residuals, *arguments) if plan.scans else keep,
    )
    return staging.to_host(staging.switch(state.method.max().clip(max=1) + 1, *branches))


def _subtract_candidate(
    verifier: Verifier, instance: ProblemInstance, indices: Array
) -> tuple[Planar, Fit]:
    """The residual at unit RMS, and the candidate's fit."""
    (fit,), (query,) = verifier.compute_fits(instance, indices), instance.queries
    return (query - fit.product * fit.weight).unit_rms(), fit


@jax.jit
def _begin_searches(
    problem: ProblemBatch,
    plan: CompetitorPlan,
    search: SearchState,
    state: CompetitorState,
    mask: Mask,
) -> tuple[SearchState, CompetitorState]:
    """Chooses the cheapest method that would find a competitor of each masked candidate."""
    verifier, dim = problem.verifier, problem.dim
    similarity = _get_summand_similarity(plan, search)
    is_unit_modulus = jnp.stack([each.unit_modulus for each in verifier.codes[0].codebooks]).all()
    counts = plan.coordinate_counts[:-1]

    def has_room(row: tuple[ProblemInstance, Array]) -> Array:
        """For a competitor p of unit modulus and any λ, ⟨q, p⟩ ≤ mean |q − λx| + λ |⟨x, p⟩|."""
        (query,), (fit,) = row[0].queries, verifier.compute_fits(*row)
        scales = jnp.stack([fit.weight.modulus(), total(query.modulus()) / dim])
        multiples = (fit.product * fit.weight.unit_modulus())[None] * scales[:, None]
        bounds = total((query[None] - multiples).modulus()) / dim + scales * similarity
        return (bounds.min() >= scales[0]) | ~is_unit_modulus

    def estimate_chances(row: tuple[ProblemInstance, Array]) -> Array:
        """The weakest competitor's hit rates in a round that favours another query and in one
        that favours this one; then its cosine with the residual in each partial scan."""
        residual, fit = _subtract_candidate(verifier, *row)
        least = fit.weight.modulus() * (1 - similarity / 2) * lax.rsqrt(fit.candidate.residual)
        moduli = -jnp.sort(-residual.modulus())
        concentrations = estimate_concentrations(moduli, least, residual.im is not None)
        agreement = compute_mean_cosines(concentrations, residual.im is not None)
        rates = jnp.zeros(2)
        if plan.round is not None:
            rates = estimate_hit_rates(plan.round, verifier.sizes, moduli, concentrations)
        cosines = []
        for count in counts:
            largest = moduli[:count]
            cosines.append(
                total(largest * agreement[:count]) * lax.rsqrt(count * total(largest**2))
            )
        return jnp.concatenate([rates, jnp.array(cosines).clip(1e-3, 0.995)])

    rows, width = (problem.instances, search.best.indices), get_group_size()
    is_open = loops.update_where(mask, has_room, rows, jnp.zeros_like(mask), width)
    zeros = jnp.zeros_like(search.best.residual)
    chances = jnp.full((len(mask), 2 + len(counts)), 0.5, zeros.dtype)
    usual, favoured, *scanned = loops.update_where(
        is_open, estimate_chances, rows, chances, width
    ).T

    rounds, works = zeros, [zeros + jnp.inf]
    by_chance = math.sqrt(2 * math.log(max(math.prod(verifier.sizes) / _SHORTLIST_LENGTH, 1)))
    for scan, count, cosine in zip(plan.scans, counts, scanned):
        z_score = (plan.real_dim * count / dim) ** 0.5 * cosine
        z_score -= _MISS_Z_SCORE * jnp.sqrt(1 - cosine**2)
        works.append(jnp.where(z_score > by_chance, scan.work, jnp.inf))
    # The estimates assume codewords of unit modulus. Any others need the full scan.
    works = [jnp.where(is_unit_modulus, work, jnp.inf) for work in works]
    works = jnp.stack(works + [zeros + scan.work for scan in plan.scans[-1:]])

    if plan.round is not None:
        # Queries share a round's table, so those that prefer a scan raise the others' work.
        is_hashed = is_open
        for _ in range(_SHARING_ITERATIONS):
            count = jnp.maximum(is_hashed.sum(dtype=zeros.dtype), 1)
            rounds = jnp.ceil(-math.log(_MISS_RATE) / (usual + (favoured - usual) / count))
            work = jnp.where(is_unit_modulus, rounds * plan.round.estimate_work(count), jnp.inf)
            works = works.at[_HASHING].set(work)
            is_hashed = is_open & (works.argmin(0) == _HASHING)
    is_over_budget = is_open & ~(works.min(0) <= plan.max_work)
    status = jnp.where(is_over_budget, VerificationStatus.SIGNIFICANT.value, search.best.status)
    search = dataclasses.replace(search, best=dataclasses.replace(search.best, status=status))
    return search, dataclasses.replace(
        state,
        checked_residual=jnp.where(mask, search.best.residual, state.checked_residual),
        method=jnp.where(is_open & ~is_over_budget, works.argmin(0).astype(jnp.int32), _NONE),
        rounds_left=as_count(rounds),
        residual=zeros + jnp.inf,
    )


def _end_searches(
    search: SearchState, state: CompetitorState, mask: Mask
) -> tuple[SearchState, CompetitorState]:
    """Queues the competitors that come close, which polishing may bring closer."""
    is_close = 1 - state.residual >= (1 - search.best.residual) / 2
    search = search.request_verification(state.indices, mask & is_close, False)
    return search, dataclasses.replace(state, method=jnp.where(mask, _NONE, state.method))


@jax.jit
def _hash_residuals(
    problem: ProblemBatch,
    plan: CompetitorPlan,
    search: SearchState,
    state: CompetitorState,
    phases: Phases,
) -> tuple[SearchState, CompetitorState]:
    verifier, rows = problem.verifier, (problem.instances, search.best.indices)
    residuals = jax.vmap(functools.partial(_subtract_candidate, verifier))(*rows)[0]
    is_hashed, last_round = state.method == _HASHING, state.round_index + plan.rounds_per_step

    def evaluate(row: tuple[ProblemInstance, Array, Array]) -> tuple[Array, Array]:
        return find_best_competitor(verifier, row[0], row[1], (row[2] % problem.sizes)[None])

    def has_rounds_left(state: CompetitorState) -> Bool[Array, ""]:
        return (is_hashed & (state.rounds_left > 0)).any() & (state.round_index < last_round)

    def hash_once(state: CompetitorState) -> CompetitorState:
        assert plan.round is not None
        mask, old = is_hashed & (state.rounds_left > 0), (state.indices, state.residual)
        indices, is_hit = run_round(
            problem, plan.round, phases, residuals, mask, state.round_index, False
        )
        new = loops.update_where(is_hit, evaluate, (*rows, indices), old, get_group_size())
        indices, residual = loops.select(new[1] < old[1], new, old)
        return dataclasses.replace(
            state,
            rounds_left=state.rounds_left - 1,
            indices=indices,
            residual=residual,
            round_index=state.round_index + 1,
        )

    state = loops.while_loop(has_rounds_left, hash_once, state)
    return _end_searches(search, state, is_hashed & (state.rounds_left <= 0))


@jax.jit
def _scan_residuals(
    problem: ProblemBatch, plan: CompetitorPlan, search: SearchState, state: CompetitorState
) -> tuple[SearchState, CompetitorState]:
    """Runs the longest scan that any query needs, on about a second's worth of those queries."""
    verifier, method = problem.verifier, state.method.max()

    def scan_largest(scan: ScanPlan, count: int, residuals: ProblemInstance) -> Array:
        sampled, (residual,) = verifier, residuals.queries
        if count < problem.dim:
            columns = lax.top_k(residual.power(), count)[1]
            codebooks = [Words(vectors[:, columns]) for vectors in problem.codebooks]
            sampled = Verifier.build(Composition.plain((*range(len(codebooks)),), count), codebooks)
            residuals = ProblemInstance(residuals.queries.map(lambda each: each[columns]), {})
        return scan_combinations(sampled, residuals, problem.sizes, scan, completes_rows=False)

    queries_per_step = jnp.stack([scan.queries_per_step for scan in plan.scans])[method - 1]
    mask = state.method == method
    mask &= jnp.cumsum(mask, dtype=jnp.int32) <= queries_per_step

    def scan_residual(row: tuple[ProblemInstance, Array]) -> tuple[Array, Array]:
        instance, residual = row[0], _subtract_candidate(verifier, *row)[0]
        residuals = ProblemInstance(instance.queries.map(lambda _: residual), {})
        pairs = zip(plan.scans, plan.coordinate_counts)
        scans = (functools.partial(scan_largest, *pair, residuals) for pair in pairs)
        rows = loops.switch(method - 1, *scans)
        completed = jax.vmap(lambda indices: complete_row(verifier, instance, indices)[1])(rows)
        return find_best_competitor(verifier, *row, jnp.where(rows < 0, -1, completed))

    rows, old = (problem.instances, search.best.indices), (state.indices, state.residual)
    indices, residual = loops.update_where(mask, scan_residual, rows, old, 1)
    state = dataclasses.replace(state, indices=indices, residual=residual)
    return _end_searches(search, state, mask)
