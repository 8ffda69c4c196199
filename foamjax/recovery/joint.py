"""The least-squares fit of several objects to one query, and adding or dropping objects."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Inexact
from scipy.special import chdtri, gammaln, rel_entr

from ..verification.fit import EXACT_RESIDUAL
from .objects import Composer, Indices, Knowledge, Vectors

CHANCE_RATE = 1e-4
"""How often noise may pass for an object."""
DEPENDENT = 1e-9
"""An object with a smaller share outside the span of the others adds nothing to them."""
_WORTH_TRYING = 6.0
"""The squared standard deviations at which a candidate joins the fit. That is far under chance,
since objects that hide each other stand out once they are fitted together."""
_CROWDED = 0.25
"""Past this many objects for each element, it matters that a complex weight takes two numbers."""
_NEARLY = 1 - 1e-5
"""A weight is known only to rounding."""
FULLEST = 0.95
"""The share of the query's real numbers that weights may take."""


def surprise(
    objects: int, unknowns: int, equations: int, unexplained: float, log_space: float
) -> float:
    """−ln of a bound on the chance that any so many objects fit an unrelated query so well."""
    freedom = unknowns / max(equations, 1)
    entropy = rel_entr([freedom, 1 - freedom], [1 - unexplained, unexplained]).sum()
    closeness = entropy if freedom < 1 - unexplained else 0
    return equations / 2 * closeness - log_choices(objects, log_space)


def log_choices(objects: int, log_space: float) -> float:
    """ln of a bound on the number of sets of so many products."""
    return objects * log_space - gammaln(objects + 1)


@dataclass(frozen=True)
class Target:
    """A query at unit RMS, and all that is needed to fit objects to it.

    Attributes:
        scale: the RMS that it had.
        faintest: a smaller share of its power is lost in the rounding of the inputs.
    """

    query: Inexact[np.ndarray, " dim"]
    scale: float
    faintest: float
    composer: Composer
    knowledge: Knowledge

    @staticmethod
    def of(query: np.ndarray, *rest: Any) -> "Target":
        peak = abs(query.view(float)).max()  # Squares could overflow.
        rms = math.sqrt(np.mean(abs(query / peak) ** 2))
        return Target(query / peak / rms, peak * rms, *rest)

    @property
    def reals(self) -> int:
        return len(self.query.view(float))

    def fit(self, indices: Indices) -> "Fit":
        vectors, sizes = self.composer(indices)
        gram, scores = vectors.conj() @ vectors.T, vectors.conj() @ self.query
        # This keeps twins from making it singular. One of them is then dropped as insignificant.
        gram[np.diag_indices(len(gram))] += 1e-14 * len(self.query)

        def solved(axis: complex | None) -> Fit:
            inverse = np.linalg.inv(gram if axis is None else np.real(gram))
            weights = inverse @ _along(axis, scores)
            for _ in range(2):  # The second pass removes the rounding of the first.
                residual = self.query - (weights if axis is None else axis * weights) @ vectors
                weights = weights + inverse @ _along(axis, (vectors @ residual.conj()).conj())
            return Fit(self, indices, vectors, sizes, axis, weights, inverse, residual)

        if self.knowledge.weights == "positive" or np.isrealobj(self.query):
            return solved(1)
        if len(indices) <= _CROWDED * len(self.query):
            return solved(None)
        fits = [solved(_common_phase(np.real(gram), scores))]
        fits += [solved(None)] if len(indices) < FULLEST * len(self.query) else []
        return max(fits, key=lambda each: each.surprise)


def _along(axis: complex | None, values: np.ndarray) -> np.ndarray:
    return values if axis is None else (values / axis).real


def _common_phase(gram: Float[np.ndarray, "k k"], scores: Inexact[np.ndarray, " k"]) -> complex:
    """That at which real weights explain the most."""
    planes = np.stack([np.real(scores), np.imag(scores)], 1)
    return complex(*np.linalg.eigh(planes.T @ np.linalg.solve(gram, planes))[1][:, -1])


@dataclass(frozen=True)
class Fit:
    """Attributes:
    vectors, sizes: the objects at unit RMS, and the RMS that they had.
    axis: the common phase of the weights, which are then real; or None if they are complex.
    inverse: of the objects' Gram matrix.
    """

    target: Target
    indices: Indices
    vectors: Vectors
    sizes: Float[np.ndarray, " objects"]
    axis: complex | None
    weights: Inexact[np.ndarray, " objects"]
    inverse: Inexact[np.ndarray, "objects objects"]
    residual: Inexact[np.ndarray, " dim"]

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def amounts(self) -> Inexact[np.ndarray, " objects"]:
        """What multiplies each of `vectors`."""
        return (self.weights * (self.axis or 1)).astype(self.residual.dtype)

    @cached_property
    def unexplained(self) -> float:
        """The residual's share of the query's power."""
        return float(np.mean(abs(self.residual) ** 2))

    @property
    def exact(self) -> bool:
        return self.unexplained < EXACT_RESIDUAL

    @property
    def is_allowed(self) -> bool:
        """By what the user knows and asks."""
        return not self._unwanted(self.weights, np.ones(len(self), bool)).any()

    @property
    def has_the_count(self) -> bool:
        """That which the user gave, if any. An object of twice the usual weight may count twice."""
        sizes = abs(self.weights) / self.sizes
        repeated = np.round(sizes / np.quantile(sizes, 0.25, method="lower")).sum()
        return self.target.knowledge.objects in (None, len(self), repeated)

    @property
    def parts(self) -> int:
        """The real numbers in a weight."""
        return 2 if self.axis is None else 1

    @property
    def freedom(self) -> int:
        """The real numbers in the residual."""
        return max(self.target.reals - self.parts * len(self), 1)

    @property
    def noise(self) -> float:
        """The variance of each of those."""
        return max(self.unexplained, self.target.faintest / 100) * len(self.residual) / self.freedom

    @property
    def strengths(self) -> Float[np.ndarray, " objects"]:
        """Each weight, in its own standard errors."""
        return abs(self.weights) / np.sqrt(abs(self.inverse.diagonal()) * self.noise)

    def level(self, rate: float) -> float:
        """The strength that the strongest of all the products passes at this rate, in noise."""
        tail = math.log(rate) - self.target.composer.log_space
        return math.sqrt(chdtri(self.parts, math.exp(max(tail, -700))))

    @cached_property
    def surprise(self) -> float:
        target, unknowns = self.target, self.parts * len(self)
        unexplained = min(max(self.unexplained, target.faintest), 1)
        return surprise(len(self), unknowns, target.reals, unexplained, target.composer.log_space)

    @property
    def is_significant(self) -> bool:
        """Whether the objects together fit better than luck would allow."""
        return self.surprise > -math.log(CHANCE_RATE)

    def outside(self, candidates: Indices) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The Gram matrix of what the candidates add to the objects; their scores on the residual;
        and in columns, their least-squares weights on the objects."""
        vectors = self.target.composer(candidates)[0]
        if self.axis is None:
            own, residual = self.vectors, self.residual
        else:
            vectors, own = vectors.view(float), self.vectors.view(float)
            residual = (self.residual / self.axis).view(float)
        conjugate = vectors.conj()
        cross = conjugate @ own.T
        on_objects = self.inverse @ cross.conj().T
        return conjugate @ vectors.T - cross @ on_objects, conjugate @ residual, on_objects

    def gains(self, gram: np.ndarray, scores: np.ndarray) -> Float[np.ndarray, " candidates"]:
        """The energy that each candidate would explain, given the results of `outside`."""
        novelty = np.real(gram.diagonal())
        return abs(scores) ** 2 / np.where(
            novelty > DEPENDENT * len(self.residual), novelty, np.inf
        )

    def grown(self, gram: np.ndarray, scores: np.ndarray) -> list[int]:
        """The places of the candidates that are worth trying, chosen greedily."""
        dim, chosen = len(self.residual), []
        energy, room = self.unexplained * dim, FULLEST * self.target.reals / self.parts - len(self)
        while len(chosen) + 1 <= room and (gains := self.gains(gram, scores)).size:
            best, freedom = int(gains.argmax()), self.freedom - self.parts * len(chosen)
            if gains[best] <= max(_WORTH_TRYING * energy / freedom, self.target.faintest * dim):
                break
            column = gram[:, best] / gram[best, best]
            scores, gram = scores - column * scores[best], gram - np.outer(column, gram[best])
            energy -= gains[best]
            chosen.append(best)
        return chosen

    def pruned(self) -> "Fit":
        """Without the objects that noise could explain or the user rules out, weakest first."""
        dim, level = len(self.residual), self.level(CHANCE_RATE) ** 2
        weights, inverse, energy = self.weights, self.inverse, self.unexplained * dim
        kept = np.ones(len(self), bool)
        while kept.any():
            losses = abs(weights) ** 2 / np.where(kept, abs(inverse.diagonal()), 1)
            freedom = self.target.reals - self.parts * kept.sum()
            # A likelihood ratio, which holds however few numbers the residual has left.
            weak = freedom * np.log1p(losses / max(energy, 1e-300)) < level
            weak |= (losses < self.target.faintest * dim) | self._unwanted(weights, kept)
            if not (weak & kept).any():
                break
            worst = np.where(weak & kept, losses, np.inf).argmin()
            column = inverse[:, worst] / inverse[worst, worst]
            weights = weights - column * weights[worst]
            inverse = inverse - np.outer(column, inverse[worst])
            energy, kept[worst] = energy + losses[worst], False
        return self if kept.all() else self.target.fit(self.indices[kept])

    def _unwanted(self, weights: np.ndarray, kept: np.ndarray) -> np.ndarray:
        known = self.target.knowledge
        unwanted = abs(weights) * self.target.scale < _NEARLY * known.min_weight * self.sizes
        unwanted |= kept.sum() > known.most
        if known.weights == "positive":
            unwanted |= weights < 0
        if known.one_per is not None:
            places = self.indices[:, known.one_per]
            unwanted |= np.bincount(places, kept)[places] > 1
        return unwanted
