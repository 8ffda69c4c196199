"""The tests that an inexact fit must pass to be `solved`: all is right, and nothing is missing."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..verification.fit import Candidate
from .joint import Fit
from .objects import Indices
from .saturation import weakest_ghost
from .sources import Sources

_MARGIN = 6.5
"""By how many standard errors the faintest object must outdo the strongest product that is left.
Two objects of one weight differ by so much once in 400,000 times."""
_QUIET_RATE = 3e-3
"""How often pure noise may hold a product so strong that it casts doubt on a complete answer."""


@dataclass(frozen=True)
class Standing:
    """How well founded one fit is."""

    fit: Fit
    sources: Sources

    @cached_property
    def _polished(self) -> list[Candidate]:
        """Each object as the answer to the query less the others, by `factorize`'s own tests."""
        fit = self.fit
        return self.sources.polish(fit.amounts[:, None] * fit.vectors + fit.residual, fit.indices)  # type: ignore

    def better_neighbours(self) -> Indices:
        """Products a few words from the objects that fit better. Where words resemble each other,
        those add too little to the residual to be proposed."""
        if self.fit.exact or not len(self.fit) or self.sources.is_independent:
            return self.fit.indices[:0]
        polished = np.stack([answer.indices for answer in self._polished])
        return polished[(polished != self.fit.indices).any(1)]

    def is_complete(self, strongest_left: float | None) -> bool:
        """For an inexact fit, given the strength of the best product in its residual, if known."""
        fit = self.fit
        if not fit.is_significant:
            return False
        if strongest_left is not None and strongest_left > fit.level(_QUIET_RATE):
            return False
        # At the very worst, the whole residual is one more object.
        ceiling = math.sqrt(fit.freedom) if strongest_left is None else strongest_left
        return (
            fit.has_the_count
            and fit.strengths.min() > ceiling + _MARGIN
            and weakest_ghost(fit) is None
            and (self.sources.is_independent or self._each_is_verified())
        )

    def is_only_way_to_saturate(self) -> bool:
        """Where words resemble each other, a neighbour could leave every sign as it is."""
        return self.sources.is_independent or self._each_is_verified()

    def _each_is_verified(self) -> bool:
        return all(
            answer.is_verified and np.array_equal(answer.indices, own)
            for answer, own in zip(self._polished, self.fit.indices)
        )
