"""Reading values that lie between a codebook's grid points."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Int, Shaped

from ..algebra.codebook import Codebook, CodebooksLike, as_codebooks
from ..api.result import label_indices
from ..dynamics.network import Network
from ..support.arrays import as_vectors
from ..support.concrete import run_on_host
from .instances import compose

_JOINED = 1.5
"""A grid is a circle if its ends are at most this many times as far apart as its first words."""


@run_on_host
def refine(
    query: ArrayLike, codebooks: CodebooksLike, indices: ArrayLike, *, model: Network | None = None
) -> Shaped[np.ndarray, "*objects factors"]:
    """The labels of an answer, with those that are points on a grid moved to where they fit best.

    A grid is a codebook of three words or more, labelled by rising floats, whose neighbours are
    alike. One least-squares fit to those neighbours takes all the objects at once, and moves each
    by up to a grid step.

    Args:
        query: one vector `[D]`.
        codebooks: each factor's `[m, D]` candidates: a sequence, a mapping from names, or an `[R,
            m, D]` array.
        indices: the answer `[R]` of the first, or the objects `[K, R]` of the second.
        model: the network, if one composed the query.

    Returns:
        Labels, in the shape of `indices`.

    Raises:
        ValueError: if the indices do not match the codebooks.

    Examples:
        >>> z = fj.FractionalPower(0, dim=256)
        >>> books = [z.codebook(np.arange(0, 9, 0.25))]
        >>> round(fj.refine(z(3.1), books, [12])[0], 1)
        3.1
    """
    books, given = as_codebooks(codebooks), np.asarray(indices)
    vector, rows = np.asarray(as_vectors(query, "query")), np.atleast_2d(given)
    if rows.shape[1:] != (len(books),) or np.any(rows < 0):
        raise ValueError(
            f"indices must be one query's answer, [{len(books)}] or [K, {len(books)}]."
        )
    labels = label_indices(rows, [book.labels for book in books])
    grids = {place: book for place, book in enumerate(books) if _is_grid(book)}
    if not grids:
        raise ValueError("No codebook is a grid. Label one's words by rising floats.")
    if not len(rows):
        return labels
    stencil = np.repeat(rows[:, None], 1 + 2 * len(grids), 1)
    spacings = np.zeros((len(rows), len(grids)))
    for n, (place, book) in enumerate(grids.items()):
        stencil[:, 1 + 2 * n : 3 + 2 * n, place], spacings[:, n] = _neighbours(book, rows[:, place])
    vectors = np.asarray(compose(model, books, stencil))
    if vector.shape != vectors.shape[-1:]:
        raise ValueError(f"query must have shape {vectors.shape[-1:]}, not {vector.shape}.")
    own, below, above = vectors[:, :1], vectors[:, 1::2], vectors[:, 2::2]
    # Curvature takes up what the slope would otherwise overshoot by. A grid's end shows none.
    both_sides = (stencil[:, 1:] != rows[:, None]).any(-1).reshape(len(rows), -1, 2).all(-1)
    basis = np.hstack([own, above - below, (above + below - 2 * own) * both_sides[..., None]])
    weights = np.linalg.lstsq(basis.reshape(-1, len(vector)).T, vector)[0].reshape(basis.shape[:2])
    shares = (weights[:, 1 : 1 + len(grids)] / weights[:, :1]).real.clip(-0.5, 0.5)
    labels[:, list(grids)] += shares * spacings
    return labels.reshape(given.shape)


def _is_grid(book: Codebook) -> bool:
    labels: Any = book.labels or ()
    all_floats = len(labels) > 2 and all(isinstance(label, float) for label in labels)
    return all_floats and bool(np.all(np.diff(labels) > 0))


def _neighbours(book: Codebook, own: Int[np.ndarray, " objects"]) -> tuple[np.ndarray, np.ndarray]:
    """The words on either side of each, and how far apart their labels are."""
    words, labels = np.asarray(book.vectors), np.array(book.labels)
    around, within = own[:, None] + [-1, 1], np.clip(own[:, None] + [-1, 1], 0, len(book) - 1)
    distances = labels[within[:, 1]] - labels[within[:, 0]]  # type: ignore
    if np.linalg.norm(words[-1] - words[0]) > _JOINED * np.linalg.norm(words[1] - words[0]):
        return within, distances
    return around % len(book), 2 * distances / np.ptp(within, 1)
