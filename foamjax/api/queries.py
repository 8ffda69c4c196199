"""A caller's queries and starts, validated and flattened into rows."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..algebra.codebook import Codebook, real_if_possible
from ..support.arrays import (
    AnyArray,
    any_complex,
    as_vectors,
    host_view,
    is_traced,
    rescale_wide,
    unpinned,
)
from ..support.named import Name, Named, position

Rows = tuple[Named[AnyArray], dict[int, AnyArray]]
"""The queries by name and the starts by module index, each `[batch, D]`."""


def convert_starts(start: Any, codebooks: Named[Codebook]) -> dict[int, AnyArray]:
    """By module index, from a sequence for all modules or a mapping for some."""
    if start is None:
        return {}
    if isinstance(start, str):
        raise ValueError(f"start takes vectors. Pass start={start!r} to the model.")
    if not isinstance(start, Mapping | Named) and len(start) != len(codebooks):
        raise ValueError(f"start must hold {len(codebooks)} vectors, or map some names to vectors.")
    starts = {}
    for name, value in start.items() if isinstance(start, Mapping | Named) else enumerate(start):
        vectors = starts[position(codebooks.names, name)] = as_vectors(value, f"start[{name!r}]")
        if vectors.shape[-1:] != (dim := codebooks[name].dim,):
            raise ValueError(f"start[{name!r}] must have shape ({dim},), not {vectors.shape}.")
        if not np.iscomplexobj(vectors) and _has_phasors(codebooks[name]):
            reject_angles(vectors, name)
    return starts


def _has_phasors(codebook: Codebook) -> bool:
    return np.iscomplexobj(real_if_possible(codebook.vectors))


def reject_angles(start: AnyArray, name: Name) -> None:
    """Refuses a real start for a module of phasors, unless it is ±1 at some scale.

    A traced start cannot be inspected.
    """
    if np.iscomplexobj(start) or is_traced(start):
        return
    moduli = np.abs(np.asarray(start, float))
    peak = moduli.max(-1, keepdims=True, initial=0)
    # Zeros stand for unknown elements or for ties, but only among integers.
    is_sign = np.isclose(moduli, peak, atol=0) | ((moduli == 0) & (peak == peak.round()))
    if np.isfinite(peak).all() and not (is_sign & (peak > 0) & ~np.isclose(peak, math.pi)).all():
        raise ValueError(
            f"start[{name!r}] holds real numbers from {start.min():.3g} to {start.max():.3g}, but "
            "this module expects phasors or ±1. Convert angles with from_phases, or add 0j to a "
            "vector that is meant to be real."
        )


def flatten_queries(
    query: Any, start: Any, codebooks: Named[Codebook]
) -> tuple[Rows, tuple[int, ...]]:
    """The rows, and the batch shape that the queries and starts were broadcast to."""
    if isinstance(query, Mapping):
        queries = {name: as_vectors(each, f"query[{name!r}]") for name, each in query.items()}
    else:
        queries = {0: as_vectors(query, "query")}
    if not queries or any(each.ndim == 0 for each in queries.values()):
        raise ValueError("query must be a vector [D] or a batch of them [..., D], not a scalar.")
    starts = convert_starts(start, codebooks)
    for module, each in starts.items():
        if not (is_traced(each) or (np.isfinite(x := np.asarray(each)).all() and x.any(-1).all())):
            raise ValueError(f"start[{codebooks.names[module]!r}] is all zero or not finite.")
    shapes = [each.shape[:-1] for each in (*queries.values(), *starts.values())]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"The queries and starts come in batches of shapes {shapes}, which do not match."
        ) from None

    def flatten(vectors: AnyArray) -> AnyArray:
        vectors, dim = host_view(unpinned(vectors)), vectors.shape[-1]
        if vectors.shape[:-1] != shape:
            vectors = vectors.__array_namespace__().broadcast_to(vectors, (*shape, dim))
        return vectors.reshape(math.prod(shape), dim)

    return (Named.of(queries).map(flatten), {i: flatten(x) for i, x in starts.items()}), shape


def slice_rows(rows: Rows, offset: int, count: int, padded_count: int, is_complex: bool) -> Rows:
    """`count` rows at the working precision, followed by rows of zeros, which every solver skips.

    With `is_complex` the queries are made complex, so that real and complex ones share a program.
    """

    def slice_array(vectors: AnyArray) -> AnyArray:
        part = rescale_wide(vectors if count == len(vectors) else vectors[offset : offset + count])
        padding = (0, padded_count - count), (0, 0)
        return part.__array_namespace__().pad(part, padding) if count < padded_count else part

    queries, starts = jax.tree.map(slice_array, rows)
    if is_complex and not all(map(any_complex, queries)):
        dtype = jax.dtypes.canonicalize_dtype(jnp.complex128)
        queries = queries.map(lambda each: each.astype(dtype))
    return queries, starts
