"""Finding where accuracy crosses a target, with few trials far from it and all of them near it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from ..support.hyper import POSITIVE
from .job import Job
from .statistics import compute_lower_bound, share_interval

SHAPE = ("dim", "size", "factors")
_SIZE_STRIDE, _STRIDE = 1.5, 2.0
"""The ratio between values that are tried, until one passes and one fails."""
_RESOLUTION = 1.11
"""And at the end. The estimate lies between two values, and is seldom surer than this."""
_STEEP, _STEEP_RESOLUTION = 0.2, 1.005
"""Across a larger fall in accuracy, a straight line would be a guess, so values get this close."""
_FIRST_RATIO, _RATIO_GROWTH, _MAX_RATIO = 1.1, 1.25, 2
"""The search for an end of the interval moves outward by the first ratio, raises that to the second
at each step, and ends past the third, at about twelve times the limit."""
_NEARBY = 0.04
"""A value that was tried serves in that search if it is off by less than this fraction."""
_TOLERATED_EXCESS = 1.25
"""A failure rate's bound counts as the least possible within this multiple of it."""
_MIN_STEEPNESS = 5
"""Below the least failure rate that the trials can show, it is taken to fall as this power of the
axis."""
_PILOT_SHARE, _LEAST_PILOT = 4, 25
"""A value first gets one part in so many of its trials, but no fewer than the second."""


@dataclass(frozen=True)
class Span:
    """The values that an axis may take.

    Attributes:
        is_whole: whether they are whole numbers.
        is_coarse: whether those are so few that no limit between two of them makes sense.
        helps: whether accuracy rises along it, unless the ends show otherwise.
        ends_given: whether they are the user's, and so are tried first.
    """

    least: float
    most: float
    is_whole: bool
    is_coarse: bool
    helps: bool
    ends_given: bool
    stride: float

    @staticmethod
    def of(axis: str, between: Any, max_size: int) -> "Span":
        if not isinstance(axis, str) or axis in ("kind", "model"):
            raise ValueError(f"axis must name a number, such as 'dim' or 'noise', not {axis!r}.")
        is_bits = axis.endswith("bits")
        usual = {"size": (2, max_size), "dim": (2, max_size), "factors": (1, 32)}
        ends = usual.get(axis, (1, 16) if is_bits else (2**-10, 2**6))
        if between is not None:
            POSITIVE.check(between, "between", 1)
            if np.shape(between) != (2,) or between[0] >= between[1]:
                raise ValueError(f"between must be a lower and a higher value, not {between!r}.")
        direction = axis == "dim" or axis.endswith(("bits", "stiffness")), between is not None
        kinds = is_bits or axis in SHAPE, is_bits or axis == "factors"
        least, most = ends if between is None else between
        return Span(least, most, *kinds, *direction, _SIZE_STRIDE if axis in SHAPE else _STRIDE)

    def get_two_values(self) -> list[float]:
        """The user's ends, or two small values, since large ones may be outside the domain."""
        return [self.nearest(0), self.nearest(np.inf if self.ends_given else 2 * self.least)]

    def nearest(self, value: float) -> float:
        value = float(np.clip(value, self.least, self.most))
        return round(value) if self.is_whole else float(f"{value:.4g}")


class Curve:
    """One model's accuracy along the axis, measured on demand."""

    def __init__(self, job_at: Callable[[float], Job], column: str, span: Span):
        self.job_at, self.column, self.span = job_at, column, span
        self.tables: dict[float, pd.DataFrame] = {}
        self.jobs: dict[float, Job] = {}

    def at(self, value: float) -> float:
        """The accuracy so far, which at first is that of a pilot run."""
        if value not in self.tables:
            job = self.jobs[value] = self.job_at(value)
            self.tables[value] = job.table(job.in_whole_calls(_pilot(job.trials)))
        return float(np.mean(self.tables[value][self.column]))

    def _finish(self, value: float) -> bool:
        """Runs the rest of a value's trials, and says whether there were any."""
        self.at(value)
        if unfinished := len(self.tables[value]) < self.jobs[value].trials:
            self.tables[value] = self.jobs[value].table()
        return unfinished

    def search(self, guess: float, target: float) -> tuple[float, float, float]:
        """The limit, and the ends of its interval."""
        while True:  # A finished value may turn out to lie on the other side.
            below, above, helps = self._bracket(guess, target)
            passing_first = (above, below) if helps else (below, above)
            if not any(self._finish(value) for value in passing_first if value):
                break
        low = self._find_bound(below, -1, target, not helps) if below else 0
        high = self._find_bound(above, 1, target, helps) if above else np.inf
        if helps and self.span.is_coarse and above == 1:
            return 1, 1, high
        limit = self._estimate_limit(target, helps) if below and above else np.inf if below else 0
        return limit, min(low, limit), max(high, limit)

    def _find_bound(self, value: float, direction: int, target: float, must_pass: bool) -> float:
        """An end of the interval: the first value, in this direction, whose own interval shows that
        it passes the target or else that it fails. It is 0 or infinite if none is near."""
        span, ratio = self.span, _FIRST_RATIO
        outward = math.ceil if direction > 0 else math.floor
        while True:
            if must_pass and (excess := self._get_unresolved_excess(value, target)):
                bound = value * excess ** (direction / _MIN_STEEPNESS)
                return outward(bound) if span.is_whole else bound
            if not must_pass and self._is_clear_failure(value, target):
                return value - direction * span.is_coarse
            if ratio > _MAX_RATIO or value == span.nearest(np.inf if direction > 0 else 0):
                return np.inf if direction > 0 else 0
            goal, ratio = value * ratio**direction, ratio**_RATIO_GROWTH
            begun = min(self.tables, key=lambda each: abs(np.log(each / goal)))
            is_nearby = abs(np.log(begun / goal)) < _NEARBY
            value = begun if is_nearby else span.nearest(outward(goal) if span.is_whole else goal)

    def _get_outcomes(self, value: float) -> tuple[np.ndarray, np.ndarray]:
        self.at(value)
        outcomes, codebooks = self.tables[value][[self.column, "codebook"]].to_numpy(float).T
        return outcomes, codebooks

    def _is_clear_failure(self, value: float, target: float) -> bool:
        if share_interval(*self._get_outcomes(value))[1] >= target:
            self._finish(value)
        return share_interval(*self._get_outcomes(value))[1] < target

    def _get_unresolved_excess(self, value: float, target: float) -> float | None:
        """The bound on the failure rate as a multiple of the target's, and at least 1; or None if
        it is well above both the target's and the least that so many codebooks could show."""
        self._finish(value)
        outcomes, codebooks = self._get_outcomes(value)
        rate, least = (1 - compute_lower_bound(x, codebooks) for x in (outcomes, outcomes**0))
        is_passing = rate <= max(1 - target, _TOLERATED_EXCESS * least)
        return max(rate / (1 - target), 1) if is_passing else None

    def _bracket(self, guess: float, target: float) -> tuple[float, float, bool]:
        """Values on either side of the limit, or 0 for none; and whether more of the axis helps."""
        span, below, above, value = self.span, 0.0, 0.0, self.span.nearest(guess)
        least, most, helps = span.nearest(0), span.nearest(np.inf), span.helps
        if span.ends_given:
            passes = [self.at(end) >= target for end in (least, most)]
            if passes[0] == passes[1]:  # Pilots are too few to rule the other direction out.
                self._finish(least), self._finish(most)  # type: ignore
                passes = [self.at(end) >= target for end in (least, most)]
            helps = passes[1] if passes[0] != passes[1] else helps
        while not (below and above and self._is_tight(below, above)):
            is_below = (self.at(value) >= target) != helps
            below, above = (value, above) if is_below else (below, value)
            if below == most or above == least:
                break
            if below and above:
                value = span.nearest((below * above) ** 0.5)
                value = min(max(value, below + span.is_whole), above - span.is_whole)
            else:
                value = span.nearest(span.stride * below if below else above / span.stride)
        return below, above, helps

    def _is_tight(self, below: float, above: float) -> bool:
        is_steep = abs(self.at(below) - self.at(above)) > _STEEP
        resolution = _STEEP_RESOLUTION if is_steep else _RESOLUTION
        return above <= max(below + self.span.is_whole, below * resolution)

    def _estimate_limit(self, target: float, helps: bool) -> float:
        """Where a curve fitted to all values, falling from the easy end, crosses the target."""
        values = sorted(self.tables, reverse=helps)
        shares, counts = list(map(self.at, values)), [len(self.tables[v]) for v in values]
        fit = optimize.isotonic_regression(shares, weights=counts, increasing=False).x
        passing = int((fit >= target).sum())
        if passing in (0, len(values)) or self.span.is_coarse:
            return values[max(passing - 1, 0)]
        ends = [passing, passing - 1]
        return float(np.interp(target, fit[ends], np.take(values, ends)))


def _pilot(trials: int) -> int:
    return max(trials // _PILOT_SHARE, _LEAST_PILOT)
