"""Other exact accounts of a query, which exist where products are mixtures of each other.

Smooth codes have few directions, so that enough wrong objects fit any of their sums, and the blocks
of a block code's objects can be dealt out afresh. Independent codes have no such relations.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Inexact
from scipy.linalg import get_lapack_funcs

from .joint import Fit
from .objects import Indices

_IN_SPAN = 1e-6
"""A product with a smaller share outside the span of some others is a mixture of them."""
_NEGLIGIBLE = _IN_SPAN**0.5
FEW_OTHERS, MANY_OTHERS = 32, 512
"""How many of the products most like the query are tried: as a rule, and if objects cancel."""
_OVERLAP = 6.0
"""The standard deviations at which two objects are more alike than chance makes them."""
_REWEIGHTINGS = 25


def objects_cancel(fit: Fit) -> bool:
    """Whether one undoes part of another, as wrong objects must if they are to fit exactly."""
    scales = np.sqrt(abs(fit.inverse.diagonal())) * np.sign(fit.weights)
    # The inverse holds minus the correlations that are left once the other objects are allowed for.
    opposition = (fit.inverse / np.outer(scales, scales.conj())).real - np.eye(len(fit))
    return bool(opposition.max() > min(_OVERLAP / fit.freedom**0.5, 0.9))


@dataclass(frozen=True)
class Relations:
    """Attributes:
    products: a fit's objects, then the others.
    nulls: in columns, weights on those that add up to nothing.
    """

    fit: Fit
    products: Indices
    nulls: Inexact[np.ndarray, "products relations"]

    @staticmethod
    def of(fit: Fit, others: Indices) -> "Relations":
        others = others[~(others[:, None] == fit.indices).all(-1).any(1)]
        gram, _, on_objects = fit.outside(others)
        rank, order, least = 0, np.arange(len(others)), _IN_SPAN * len(fit.residual)
        if np.any(np.real(gram.diagonal()) > least):
            _, pivots, rank, _ = get_lapack_funcs("pstrf", [gram])(gram, tol=least)  # type: ignore
            order = pivots - 1
        # Each product past the rank is a mixture of those before it and of the objects.
        basis, rest = order[:rank], order[rank:]
        on_basis = np.linalg.solve(gram[np.ix_(basis, basis)], gram[np.ix_(basis, rest)])
        on_objects = on_objects[:, rest] - on_objects[:, basis] @ on_basis
        nulls = np.vstack([on_objects, on_basis, -np.eye(len(rest))])
        return Relations(fit, np.vstack([fit.indices, others[order]]), nulls)

    def lighter_account(self) -> Indices | None:
        """The objects of one whose |weights| add up to less, by reweighted least squares."""
        if not self.nulls.size:
            return None
        weights = first = np.pad(self.fit.weights, (0, len(self.products) - len(self.fit)))
        for softness in np.geomspace(1, _IN_SPAN, _REWEIGHTINGS) * abs(first).max():
            costs = (abs(weights) + softness) ** -0.5
            change = np.linalg.lstsq(costs[:, None] * self.nulls, costs * first)[0]
            weights = first - self.nulls @ change
        if abs(weights).sum() > (1 - _NEGLIGIBLE) * abs(first).sum():
            return None
        return self.products[abs(weights) > _NEGLIGIBLE * abs(weights).max()]

    def allow_an_exchange(self) -> bool:
        """Whether some objects could give way to no more others, twins apart."""
        fit, count = self.fit, len(self.fit)
        if np.any(abs(fit.inverse.diagonal()) * len(fit.residual) * _IN_SPAN > 1):
            return True
        for null in self.nulls.T:
            # Bringing the others in takes from each object, and those that run out together go.
            involved = abs(null) > _NEGLIGIBLE
            ratios = (null[:count] / fit.weights)[involved[:count]]
            together = np.isclose(ratios[:, None], ratios, rtol=_NEGLIGIBLE, atol=0).sum(1)
            if len(ratios) > 1 and together.max() >= involved[count:].sum():
                return True
        return False
