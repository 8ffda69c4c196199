"""The state of a search, which every solver reads and updates."""

import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..dynamics.circuit import CLOCK_ERROR
from ..support.hyper import Scalar
from ..support.loops import select
from ..support.named import pytree
from ..support.promotion import use_standard_promotion
from ..support.staging import to_device
from ..verification.fit import Candidate, select_better
from .problem import Mask, ProblemBatch
from .shape import as_count, as_real

Counts = Int[Array, " queries"]


@use_standard_promotion
@pytree
class SearchState:
    """The progress on each query of a batch. Its methods return an updated copy.

    A solver needs only `is_active` and `propose`. The other methods are the parts of `propose`,
    for a solver that decides when a candidate is verified, or when a query is finished.

    Attributes:
        best: the best candidate so far, with its `indices` and `residual`, 1 − similarity².
        is_finished: whether `best` is verified, or no solver can improve on it.
        steps: the steps that the current solver has taken.
        t: their simulated time.
        confirmation_count: how often that solver has found `best` again.
        has_diverged: whether the solver's state stopped being finite.
        solver_index: which member of a portfolio found `best`.
        needs_verification: whether `pending_indices` waits for the loop to verify it.
        pending_indices: the candidate to verify.
        is_confirmation: whether it counts as a confirmation if it turns out to be `best`.
        max_steps: the budget for `steps`.
        until: the budget for `t`, or None.
        sampled_similarity: the code's `Coherence.sampled_similarity`, once that is measured.
    """

    best: Candidate
    is_finished: Mask
    steps: Counts
    t: Float[Array, " queries"]
    confirmation_count: Counts
    has_diverged: Mask
    solver_index: Counts
    needs_verification: Mask
    pending_indices: Int[Array, "queries factors"]
    is_confirmation: Mask
    max_steps: Int[Array, ""]
    until: Scalar | None
    sampled_similarity: Scalar

    @property
    def has_budget(self) -> Mask:
        """Whether each query is within `max_steps` and `until`."""
        has_steps = self.steps < self.max_steps
        if self.until is None:
            return has_steps
        return has_steps & (self.t < self.until * (1 - CLOCK_ERROR))

    @property
    def is_active(self) -> Mask:
        """Whether the solver is to work on each query in its next step."""
        return ~self.is_finished & ~self.needs_verification & self.has_budget

    def propose(
        self, problem: ProblemBatch, indices: Int[Array, "queries factors"]
    ) -> "SearchState":
        """Counts a step for each active query, and submits a combination of codewords for it.

        The best is kept. One that is new and significant is verified before the next step.
        """
        is_active = self.is_active
        candidates = problem.evaluate(indices, is_active)
        is_new = self.find_new(candidates)
        search = self.record(candidates, problem.dim).confirm(candidates, ~is_new)
        return search.count_step(is_active).request_verification(candidates.indices, is_new)

    def find_new(self, candidates: Candidate) -> Mask:
        """Whether each candidate is significant and differs from `best`."""
        return candidates.is_significant & ~candidates.has_same_residual(self.best)

    def count_step(self, mask: Mask) -> "SearchState":
        """Adds one to the `steps` of the masked queries."""
        return replace(self, steps=self.steps + mask.astype(jnp.int32))

    def record(self, candidates: Candidate, dim: int) -> "SearchState":
        """Keeps the better of `best` and each candidate, and finishes the verified queries."""
        best = select_better(self.best, candidates, dim)
        count = jnp.where(best.has_same_residual(self.best), self.confirmation_count, 0)
        is_finished = self.is_finished | best.is_verified
        return replace(self, best=best, confirmation_count=count, is_finished=is_finished)

    def confirm(self, candidates: Candidate, mask: Mask) -> "SearchState":
        """Counts each masked, significant candidate that is `best` as a confirmation."""
        is_best = mask & candidates.is_significant & candidates.has_same_residual(self.best)
        return replace(self, confirmation_count=self.confirmation_count + is_best.astype(jnp.int32))

    def request_verification(
        self,
        indices: Int[Array, "queries factors"],
        mask: Mask,
        is_confirmation: Mask | bool = True,
    ) -> "SearchState":
        """Makes the masked queries inactive until the loop has verified these combinations."""
        mask = mask & ~self.best.is_exact
        return replace(
            self,
            needs_verification=self.needs_verification | mask,
            pending_indices=select(mask, indices, self.pending_indices),
            is_confirmation=jnp.where(mask, is_confirmation, self.is_confirmation),
        )

    def finish(self, mask: Mask) -> "SearchState":
        """Ends the search for the masked queries, whether or not they are verified."""
        return replace(self, is_finished=self.is_finished | mask)


def make_search_state(
    is_usable: Mask, factor_count: int, max_steps: Any, until: Any
) -> SearchState:
    """The state before the first step, in which the unusable queries are finished."""
    return replace(
        _make_empty_state(len(is_usable), factor_count, jax.enable_x64.value),
        is_finished=~is_usable,
        max_steps=as_count(max_steps),
        until=None if until is None else as_real(until),
    )


@functools.lru_cache(16)
def _make_empty_state(count: int, factor_count: int, is_x64: bool) -> SearchState:
    """It is kept on the device, since each NumPy argument adds to the time of a dispatch."""
    zeros: Any = np.zeros(count, np.int32)
    false: Any = np.zeros(count, bool)
    best = Candidate.make_empty(count, factor_count)
    state = SearchState(
        best=best,
        is_finished=false,
        steps=zeros,
        t=np.full(count, as_real(0)),  # type: ignore
        confirmation_count=zeros,
        has_diverged=false,
        solver_index=zeros,
        needs_verification=false,
        pending_indices=best.indices,
        is_confirmation=false,
        max_steps=as_count(0),
        until=None,
        sampled_similarity=as_real(0),
    )
    return to_device(state)
