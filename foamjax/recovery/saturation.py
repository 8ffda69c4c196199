"""Sums that were passed through a sign, a clip or unit modulus."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Inexact

from ..verification.fit import EXACT_RESIDUAL
from .channel import AT_PEAK, Limit
from .joint import CHANCE_RATE, DEPENDENT, Fit, Target, log_choices, surprise
from .objects import Indices

Strongest = Callable[[np.ndarray], Indices | None]
"""Gives the products most like a vector, or None if they cannot all be scored."""
_ROUNDING = 1e-4
"""Of a weight or an element, against the query's peak."""
_RUNNERS_UP = 8
"""How many other products are tried in a vote."""
_GHOST = 5.0
"""The standard deviations by which an object must resemble the others' distortion."""
_MOST_WITH_GHOSTS = 64
"""A ghost is fainter than the objects that make it by about their number, so many make none."""


@dataclass(frozen=True)
class Saturation:
    """How a query was clipped, as told by the values at its peak. The fields are `Channel`'s."""

    limit: Limit
    peak: float
    level: float

    @staticmethod
    def of(query: Inexact[np.ndarray, " dim"]) -> "Saturation":
        options: dict[Limit, np.ndarray] = {"planes": abs(query.view(float))}
        if np.iscomplexobj(query):
            options["modulus"] = abs(query)
        peaks: dict[Limit, Any] = {
            limit: sizes >= AT_PEAK * sizes.max() for limit, sizes in options.items()
        }
        limit = max(peaks, key=lambda each: peaks[each].mean())
        sizes, at_peak = options[limit], peaks[limit]
        if at_peak.sum() < 2:
            return Saturation("nothing", sizes.max(), sizes.max())
        keeps_sizes = np.any(sizes[~at_peak] > 0)
        return Saturation(limit, sizes.max(), sizes.max() * keeps_sizes)

    def explain(
        self, target: Target, indices: Indices, amounts: np.ndarray, strongest: Strongest
    ) -> Indices | None:
        """Those of some objects whose sum, clipped, is the query, if there are such.

        Args:
            amounts: roughly their weights.
        """
        if self.limit == "nothing" or not len(indices):
            return None
        # A ghost opposes the objects that make it, so those that point the usual way come first.
        order = np.argsort(-(amounts * np.conj(np.sign(amounts.sum()) or 1)).real, kind="stable")
        if self.limit == "modulus" or self.level > 0:
            return self._by_equations(target, indices[order])
        for each in (order, np.argsort(-abs(amounts), kind="stable")):
            found = _by_majority(target, indices[each], np.real(amounts[each]), strongest)
            if found is not None:
                return found
        return None

    def _by_equations(self, target: Target, indices: Indices) -> Indices | None:
        """What clipping leaves alone, such as each element's phase, is linear in the weights."""
        vectors = target.composer(indices)[0]
        parts = 2 if self.limit == "modulus" else 1
        if self.limit == "modulus":
            sizes = abs(target.query)
            turned = vectors * np.exp(-1j * np.angle(target.query))
            turned = np.stack([turned, 1j * turned], 1).reshape(-1, len(sizes))
            outward, sideways = turned.real, turned.imag
        else:
            sizes = abs(target.query.view(float))
            outward = vectors.view(float) * np.where(target.query.view(float) < 0, -1, 1)
            sideways = outward[:, :0]
        clipped = sizes >= AT_PEAK * self.peak
        # With no size left to go by, one more equation fixes the scale.
        scale = outward.mean(1, keepdims=True)[:, : int(self.level == 0)]
        system = np.hstack([sideways, outward[:, ~clipped], scale]).T
        values = np.r_[np.zeros(sideways.shape[1]), sizes[~clipped], np.ones(scale.shape[1])]
        if len(values) <= system.shape[1]:
            return None
        useful = np.linalg.qr(system, "r").diagonal() ** 2 > DEPENDENT * len(values)  # type: ignore
        weights = np.zeros(len(useful))
        weights[useful] = np.linalg.lstsq(system[:, useful], values)[0]
        misfit, total = system @ weights - values, weights @ outward
        present = (abs(weights).reshape(-1, parts) > _ROUNDING * abs(weights).max()).any(1)
        count, log_space = int(present.sum()), target.composer.log_space
        evidence = surprise(count, parts * count, len(values), EXACT_RESIDUAL, log_space)
        exact = misfit @ misfit < EXACT_RESIDUAL * (total @ total)
        reaches = np.all(total[clipped] >= self.level - _ROUNDING * self.peak)
        return indices[present] if exact and reaches and evidence > -math.log(CHANCE_RATE) else None


def _by_majority(
    target: Target, indices: Indices, amounts: Float[np.ndarray, " objects"], strongest: Strongest
) -> Indices | None:
    """The fewest leading objects whose vote gives every sign. Each may vote more than once."""
    signs = np.sign(target.query.view(float))
    votes = np.sign(amounts) * np.maximum(np.round(abs(amounts) / np.median(abs(amounts))), 1)
    vectors = target.composer(indices)[0].view(float)
    for each in (np.sign(amounts), votes):
        tallies = np.cumsum(each[:, None] * vectors, 0)
        tied = abs(tallies) < _ROUNDING
        for last in np.flatnonzero(np.all(tied | (np.sign(tallies) == signs), 1)):
            evidence = np.sum(~tied[last]) * math.log(2)
            evidence -= log_choices(int(last) + 1, target.composer.log_space + math.log(4))
            if evidence > -math.log(CHANCE_RATE):
                voters = indices[: last + 1], each[: last + 1], vectors[: last + 1]
                vote = _with_tie_breaker(target, *voters, signs * tied[last], strongest)
                if vote is not None:
                    likest = strongest(target.query)
                    others = (indices if likest is None else likest)[: last + 1 + _RUNNERS_UP]
                    return None if _has_stand_in(target, *vote, others) else vote[0]
    return None


def _has_stand_in(target: Target, voters: Indices, votes: np.ndarray, others: Indices) -> bool:
    """Whether another product could cast a voter's votes, and change no outcome."""
    own, rest = (target.composer(each)[0].view(float) for each in (voters, others))
    likeness, tally = abs(rest @ own.T).max(1) / np.vecdot(own, own).max(), votes @ own
    without = tally - votes[:, None] * own
    return any(
        np.all(np.sign(without + votes[:, None] * other) == np.sign(tally), 1).any()
        for other in rest[likeness < 1 - _ROUNDING]
    )


def _with_tie_breaker(
    target: Target,
    voters: Indices,
    votes: Float[np.ndarray, " objects"],
    vectors: Float[np.ndarray, "objects reals"],
    ties: Float[np.ndarray, " reals"],
    strongest: Strongest,
) -> tuple[Indices, Float[np.ndarray, " objects"]] | None:
    """The voters and their votes, once the ties are accounted for. A vote that lacks one object, or
    has one too many, is wrong only where it is tied.

    Args:
        ties: the query's signs there, and zero elsewhere.
    """
    count = np.count_nonzero(ties)
    if not count:
        return voters, votes
    level = 2 * (target.composer.log_space - math.log(CHANCE_RATE))
    if count <= level:
        return None
    # A voter that breaks every tie has one vote too few or too many.
    agreements = np.sign(vectors) @ ties
    if np.any(deciding := abs(agreements) == count):
        changed = votes + np.sign(agreements) * deciding
        return (voters, np.where(changed == 0, votes, changed)) if changed[deciding].any() else None
    if (best := strongest(ties.view(target.query.dtype))) is None:
        return None
    others = target.composer(best[:_RUNNERS_UP])[0].view(float)
    if np.ptp(abs(others)) > _ROUNDING:  # Only a vector of signs is sure to break every tie.
        return None
    agreements = np.sign(others) @ ties
    if abs(agreements).max() ** 2 < level * count:
        return voters, votes
    # An object and its ghost break them alike, and the ghost opposes the voters.
    place = np.argmax(abs(agreements) + (agreements * votes.sum() > 0) / 2)
    if abs(agreements[place]) < count:
        return None
    return np.vstack([voters, best[[place]]]), np.r_[votes, np.sign(agreements[place])]


def weakest_ghost(fit: Fit) -> int | None:
    """Saturating a + b + c adds some −a·b·conj(c). That *ghost* is a product if they share
    words."""
    if not 3 < len(fit) <= _MOST_WITH_GHOSTS:
        return None
    parts = fit.amounts[:, None] * fit.vectors
    others, parts = (parts.sum(0) - parts).view(parts.dtype), parts.view(float)
    saturated, others = np.sign(others).view(float), others.view(float)
    gain = np.vecdot(saturated, others) / np.vecdot(others, others)
    votes = (saturated - gain[:, None] * others) * parts
    ghosts = votes.sum(1) > _GHOST * np.linalg.norm(votes, axis=1) + _ROUNDING
    return int(np.where(ghosts, abs(fit.weights), np.inf).argmin()) if ghosts.any() else None
