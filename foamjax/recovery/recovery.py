"""Recovering a wave of sums: each source proposes objects in turn, until nothing is missing."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import get_args

import numpy as np

from ..solvers.status import Status
from .alternatives import FEW_OTHERS, MANY_OTHERS, Relations, objects_cancel
from .channel import Limit
from .completeness import Standing
from .joint import FULLEST, Fit, Target
from .objects import Indices, Weights
from .passing import Belief
from .prior import Guess
from .saturation import Saturation, weakest_ghost
from .sources import Sources

Proposer = Callable[[Sequence[np.ndarray]], list[Indices]]
_GUESSES: dict[Weights, tuple[Guess, ...]] = {
    "any": ("equal", "positive", "any", "signed"),
    "positive": ("equal", "positive"),
    "equal": ("equal",),
}
"""The narrower a guess at the weights, the more objects it recovers when it is right."""
_PLAUSIBLE = 0.1
"""Products this likely start a pursuit, which soon drops those that are not needed."""
_MOST_DOUBT = 0.25
"""A belief that expects to be wrong about more of its objects is not worth fitting."""
_SLACK = 10.0
"""A belief uses what the weights are like, so it may stand though a fit is this much better."""
_MOST_EXACT_GHOSTS, _FAINTEST_GHOST = 16, 0.01
"""Only a few objects can saturate into an exact sum of themselves and their ghosts, which are then
not much fainter."""
_HELD = 0.4
"""The share of a scan's candidates that are held on speculation. Half are let go at each scan."""
_MOST_SEARCHED_AGAIN = 16
_REAL_GAIN = 1e-3
"""A smaller gain in surprise is rounding, as when an object is exchanged for its twin."""


class Recovery:
    """One query, and the best account of it so far.

    Attributes:
        fit: its objects all stand out from the noise by themselves.
        believed: a fuller account that message passing stands by, if there is one.
        likest, latest: the products that were proposed for the query itself, and the last.
        finished: whether no source can add anything.
        steps: scans, searches and rounds of message passing.
    """

    def __init__(self, target: Target, sources: Sources):
        self.target, self.sources = target, sources
        self.saturation = Saturation.of(target.query)
        self.likest = self.latest = np.zeros((0, len(target.composer.books)), int)
        self.fit = target.fit(self.likest)
        self.believed: Fit | None = None
        self.solved = self.finished = False
        self.steps = 0

    def take(self, candidates: Indices, complete: bool) -> bool:
        """Fits the products that were proposed for the residual, and says whether that helped.

        Args:
            complete: whether they are the best of all the products.
        """
        self.steps += 1
        self.latest = candidates
        if not len(self.fit):
            self.likest = candidates
        gram, scores, _ = self.fit.outside(candidates)
        if self._adopt(candidates[self.fit.grown(gram, scores)]):
            if self.fit.unexplained < self.target.faintest:
                self._conclude(None)
            return not self.finished
        standing = Standing(self.fit, self.sources)
        if self._adopt(standing.better_neighbours()):
            return True
        best = math.sqrt(self.fit.gains(gram, scores).max(initial=0) / self.fit.noise)
        self._conclude(best if complete else None, standing)
        return False

    def try_glance(self, candidates: Indices) -> None:
        """Keeps products that were proposed for the query only if they prove to be all of it, so
        that any other query fares as if there had been no glance."""
        blank = self.fit
        gram, scores, _ = blank.outside(candidates)
        self._adopt(candidates[blank.grown(gram, scores)])
        if self.fit.unexplained < self.target.faintest:
            self.likest = candidates
            self._conclude(None)
        if self.solved:
            self.steps += 1
        else:
            self.fit, self.finished = blank, False

    def _adopt(self, additions: Indices, instead: bool = False) -> bool:
        if not len(additions):
            return False
        indices = additions if instead else np.vstack([self.fit.indices, additions])
        fit = self.target.fit(indices).pruned()
        better = fit.surprise > self.fit.surprise + _REAL_GAIN
        self.fit = fit if better else self.fit
        return better

    def _conclude(self, strongest_left: float | None, standing: Standing | None = None) -> None:
        sizes = abs(self.fit.weights)
        may_be_saturated = not self.fit.exact or (
            len(sizes) <= _MOST_EXACT_GHOSTS and sizes.min() > _FAINTEST_GHOST * sizes.max()
        )
        if may_be_saturated and self._explain_saturation(self.fit.indices, self.fit.amounts):
            return
        if self.fit.exact:
            self.solved = self.fit.is_significant and self._is_simplest() and self.fit.has_the_count
        else:
            self.solved = (standing or Standing(self.fit, self.sources)).is_complete(strongest_left)
        self.finished = self.solved or self.fit.exact

    def _is_simplest(self) -> bool:
        """Moves to any simpler exact account, and says whether the last has no rival."""
        while len(self.fit) > 1:
            others = self.likest[:FEW_OTHERS]
            if self.sources.plan.scans and objects_cancel(self.fit):
                (others,) = self.sources.scan([self.target.query], MANY_OTHERS)
            relations = Relations.of(self.fit, others)
            if (lighter := relations.lighter_account()) is None:
                return self.fit.exact and not relations.allow_an_exchange()
            if not self._adopt(lighter, instead=True):
                return False
        return self.fit.exact

    def _explain_saturation(self, indices: Indices, amounts: np.ndarray) -> bool:
        def strongest(vector: np.ndarray) -> Indices | None:
            return self.sources.scan([vector])[0] if self.sources.plan.scans else None

        found = self.saturation.explain(self.target, indices, amounts, strongest)
        if found is None or (self.fit.exact and len(found) >= len(self.fit)):
            return False
        fit = self.target.fit(found)
        if fit.is_allowed and Standing(fit, self.sources).is_only_way_to_saturate():
            self.fit, self.solved, self.finished = fit, fit.has_the_count, True
        return self.finished

    @property
    def may_be_misread(self) -> bool:
        """Where words resemble each other, an object that was found beside others may be a near
        miss, which then hides the true one from the residual."""
        few = 1 < len(self.fit) <= _MOST_SEARCHED_AGAIN
        return few and not self.finished and not self.sources.is_independent

    def alone(self, place: int) -> np.ndarray:
        """The query less all objects but one."""
        return self.fit.residual + self.fit.amounts[place] * self.fit.vectors[place]

    def exchange(self, place: int, candidates: Indices) -> bool:
        """Puts these in the place of that object, and says whether they stay there."""
        self.steps += 1
        before, after = self.fit.indices[:place], self.fit.indices[place + 1 :]
        return self._adopt(np.vstack([before, candidates, after]), instead=True)

    def speculate(self) -> bool:
        """Keeps the best candidates in the fit though they are below chance, and scans what they
        leave. True ones among them uncover others. Says whether any came to stand out."""
        held, candidates, spare, before = self.fit, self.latest, 0.0, -math.inf
        while True:
            gram, scores, _ = held.outside(candidates)
            wide = self.target.fit(np.vstack([held.indices, candidates[held.grown(gram, scores)]]))
            if spare and self._adopt(wide.indices, instead=True):
                return True
            spare = spare / 2 + _HELD * len(candidates)
            held = self.target.fit(
                wide.indices[np.argsort(-wide.strengths)[: len(self.fit) + int(spare)]]
            )
            if held.surprise < before + _SLACK:
                return False
            (candidates,), before = self.sources.scan([held.residual]), held.surprise
            self.steps += 1

    def consider(self, belief: Belief) -> bool:
        """Takes up the outcome of message passing, and says whether the fit is worth pursuing."""
        self.steps += int(belief.rounds)
        known, chances = self.target.knowledge, np.nan_to_num(belief.chances)
        ranked = self.sources.dictionary.indices(np.asarray(belief.numbers))
        likely, plausible = chances > 0.5, ranked[chances > _PLAUSIBLE]
        doubt, room = np.minimum(chances, 1 - chances).sum(), FULLEST * len(self.target.query)
        hopeful = doubt <= _MOST_DOUBT * likely.sum() + 1 and len(plausible) < room
        if hopeful and self._explain_saturation(ranked[likely], np.asarray(belief.weights)[likely]):
            return False
        improved = hopeful and self._adopt(plausible, instead=True)
        if self.fit.unexplained < self.target.faintest:
            self._conclude(None)
        elif known.objects is not None and known.objects < room:
            self._believe(self.target.fit(known.choose(ranked)))
        elif hopeful:
            fit = self.target.fit(known.choose(ranked[likely]))
            if fit.is_significant and {*map(tuple, self.fit.indices)} <= {*map(tuple, fit.indices)}:
                self._believe(fit)
        return improved

    def _believe(self, fit: Fit) -> None:
        """The first guess at the weights is the sharpest, so it stands unless it is far worse."""
        if fit.is_allowed and (not self.believed or fit.surprise > self.believed.surprise + _SLACK):
            self.believed = fit

    def outcome(self) -> tuple[Fit, Status]:
        fit, believed = self.fit, self.believed
        if self.solved:
            return fit, Status.SOLVED
        if believed and not self.finished:
            fills_count = len(fit) < (self.target.knowledge.objects or 0)
            fit = believed if fills_count or believed.surprise > fit.surprise - _SLACK else fit
        while self.saturation.limit != "nothing" and (ghost := weakest_ghost(fit)) is not None:
            fit = self.target.fit(np.delete(fit.indices, ghost, 0))
        above_chance = len(self.fit) > 0 or fit.is_significant
        return fit, Status.UNVERIFIED if above_chance else Status.NOT_FOUND


def recover(recoveries: Sequence[Recovery], sources: Sources, report: Callable[[], None]) -> None:
    """Tries the quickest sources first, each until it adds nothing."""

    def pursue(propose: Proposer, complete: bool, chosen: Sequence[Recovery]) -> None:
        while chosen := [each for each in chosen if not each.finished]:
            proposals = propose([each.fit.residual for each in chosen])
            chosen = [each for each, own in zip(chosen, proposals) if each.take(own, complete)]
            report()

    def search_again(propose: Proposer) -> None:
        changed = {}
        for place in range(_MOST_SEARCHED_AGAIN):
            if chosen := [r for r in recoveries if r.may_be_misread and place < len(r.fit)]:
                proposals = zip(chosen, propose([each.alone(place) for each in chosen]))
                changed |= {each: None for each, own in proposals if each.exchange(place, own)}
                report()
        pursue(propose, False, list(changed))

    if sources.plan.stride and recoveries and sources.is_independent:
        for each, own in zip(recoveries, sources.glance([r.target.query for r in recoveries])):
            each.try_glance(own)
    for budget in sources.plan.searches:
        pursue(functools.partial(sources.search, budget), False, recoveries)
    if not sources.plan.scans:
        search_again(functools.partial(sources.search, sources.plan.searches[-1]))
    if sources.plan.scans:
        pursue(sources.scan, True, recoveries)
    for each in recoveries if sources.plan.scans and not sources.plan.rounds else ():
        while not each.finished and each.speculate():
            pursue(sources.scan, True, [each])
    guesses = _GUESSES[sources.knowledge.weights] if sources.plan.rounds else ()
    for guess, limit in itertools.product(guesses, get_args(Limit)):
        if chosen := [r for r in recoveries if r.saturation.limit == limit and not r.finished]:
            beliefs = sources.believe(guess, [(r.target.query, r.saturation) for r in chosen])
            pursue(sources.scan, True, [r for r, own in zip(chosen, beliefs) if r.consider(own)])
            report()
