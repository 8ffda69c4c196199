"""Reading a real number from phasors exp(i ω·x): the x whose code is most like a vector.

Each function computes in NumPy's float64 on concrete arguments, and in JAX on traced ones.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Complex, Float, Int

from ..support.arrays import AnyArray, as_vectors
from ..support.sharding import replicate_arguments
from ..support.staging import fori_loop, get_namespace
from .products import multiply_matrices

Rows = Complex[AnyArray, "rows dim"]
Rates = Float[AnyArray, "inputs dim"]
"""ω, in radians for each unit of each coordinate."""
Points = Float[AnyArray, "rows inputs"]
Lengths = Float[AnyArray, " inputs"]

MAX_GRID_WORK = 1e12
_FALSE_POSITIVE_RATE = 1e-6
_GRID_PHASE_STEP = 0.7
"""The radians by which an element of median rate turns between grid points, which leaves several
points on the peak of each kernel."""
_OFFSETS, _ZOOM, _ZOOM_COUNT = np.linspace(-1, 1, 9), 3, 14
_TILE_ELEMENTS = 2**21
_TRACED_TILE_POINTS = 256
"""The grid's size may be traced, so the tile's shape cannot depend on it."""


def detach(value: Any) -> Any:
    """Decoding is a search, which has no derivative."""
    return value if get_namespace(value) is np else jax.lax.stop_gradient(value)


def normalize_rows(vectors: Any, dim: int) -> tuple[Rows, tuple[int, ...]]:
    """Rows at unit RMS, or zero where they are not finite; and the batch shape."""
    array = detach(as_vectors(vectors, "vectors"))
    if array.shape[-1:] != (dim,):
        raise ValueError(f"vectors must have shape [..., {dim}], not {array.shape}.")
    xp = get_namespace(array)
    rows = xp.asarray(array).reshape(-1, dim).astype(complex)
    rows = xp.where(xp.isfinite(rows).all(1, keepdims=True), rows, 0)
    rows = rows / _clip_to_positive(abs(rows).max(1, keepdims=True))
    power = (abs(rows) ** 2).mean(1, keepdims=True)
    return rows / xp.sqrt(_clip_to_positive(power)), array.shape[:-1]


def _clip_to_positive(values: Any) -> Any:
    xp = get_namespace(values)
    return xp.maximum(values, xp.finfo(values.dtype).tiny)


def shift_rows(rows: Rows, rates: Rates, points: Points) -> Rows:
    """Subtracts each row's point from the value that it encodes."""
    xp = get_namespace(rows, rates, points)
    return rows * xp.exp(-1j * multiply_matrices(points, rates))


def compute_residual(rows: Rows) -> Float[AnyArray, " rows"]:
    """The power of each row that the code of 0 does not explain."""
    return (abs(rows - rows.mean(1, keepdims=True)) ** 2).mean(1)


def refine_peak(rows: Rows, rates: Rates, radius: Lengths) -> Points:
    """The peak within about `radius` of 0. Successively finer grids need no derivative, which a
    kernel with a cusp lacks."""
    xp = get_namespace(rows, rates, radius)

    def search_level(level: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
        rows, points = state
        for axis, direction in enumerate(np.eye(len(rates))):
            offsets = xp.asarray(_OFFSETS) * radius[axis] / _ZOOM**level
            angles = offsets[:, None] * rates[axis]
            # Scores are compared by their change from offset 0, through exp(−iθ) − 1. The scores
            # themselves are flat to within rounding over the square root of machine epsilon.
            increments = -2 * xp.sin(angles / 2) ** 2 - 1j * xp.sin(angles)
            changes = multiply_matrices(rows, increments.T)
            best = (changes.conj() * (2 * rows.sum(1, keepdims=True) + changes)).real.argmax(1)
            rows, points = rows * (1 + increments[best]), points + offsets[best, None] * direction
        return rows, points

    return fori_loop(xp, _ZOOM_COUNT, search_level, (rows, xp.zeros((len(rows), len(rates)))))[1]


@replicate_arguments
def find_peak(rows: Rows, rates: Rates, origin: Lengths, spans: Lengths) -> Points:
    """The best point from `origin` to `origin + spans`, for rows from which `origin` has been
    subtracted. It is NaN where no point is above chance, or a traced range is invalid."""
    xp, dim = get_namespace(rows, rates, origin, spans), rates.shape[1]
    steps = _GRID_PHASE_STEP / _clip_to_positive(get_namespace(rates).median(abs(rates), 1))
    is_valid = _validate_range(origin, spans, steps, dim, is_traced=xp is jnp)
    rates, spans = xp.asarray(rates), xp.asarray(spans)
    counts = xp.where(is_valid, xp.maximum(xp.ceil(spans / steps), 1), 1).astype(int) + 1
    steps = spans / (counts - 1)
    points = _search_grid(rows, rates * steps[:, None], counts) * steps
    points = xp.clip(points + refine_peak(shift_rows(rows, rates, points), rates, steps), 0, spans)
    explained = abs(shift_rows(rows, rates, points).mean(1)) ** 2
    # An unrelated vector is as similar to any one code with probability (1 − explained)^(D − 1).
    log_p_value = (dim - 1) * xp.log(_clip_to_positive(1 - explained))
    is_significant = log_p_value + xp.log(counts).sum() < math.log(_FALSE_POSITIVE_RATE)
    return xp.where(is_valid & is_significant[:, None], points + origin, xp.nan)


def _validate_range(
    origin: Lengths, spans: Lengths, steps: Lengths, dim: int, is_traced: bool
) -> Bool[AnyArray, ""]:
    """Whether the range can be searched. If it cannot, and that is known, this raises instead."""
    xp = get_namespace(origin, spans, steps)
    with np.errstate(over="ignore"):
        work = xp.prod(spans / steps + 2) * dim
    if xp is np and work > MAX_GRID_WORK:
        raise ValueError(
            f"Searching this range takes {work:.0e} multiplications for each vector, past the "
            f"limit of {MAX_GRID_WORK:.0e}. Narrow it, lower the bandwidth, or use a Residue code."
        )
    precision = jnp.finfo(jnp.result_type(float))
    magnitudes = xp.maximum(abs(origin), abs(origin + spans))
    is_resolved = not is_traced or xp.all(magnitudes * float(precision.eps) <= steps)
    if xp is np and not is_resolved:
        raise ValueError(
            f"A traced decode returns {precision.dtype}, which cannot resolve steps of "
            f"{steps.min():.2g} where low or high reaches {magnitudes.max():.3g}. Unbind an offset "
            "from the vectors and decode a range near 0, enable jax_enable_x64, or decode outside "
            "jax.jit, vmap and scan."
        )
    return xp.all(spans >= 0) & (work <= MAX_GRID_WORK) & is_resolved


def _choose_tile_shape(counts: Int[AnyArray, " inputs"], dim: int, is_traced: bool) -> list[int]:
    capacity, shape = max(_TILE_ELEMENTS // dim, 1), []
    if is_traced:
        return [int(min(capacity, _TRACED_TILE_POINTS) ** (1 / len(counts)))] * len(counts)
    for count in counts:
        shape.append(min(count, max(capacity // math.prod(shape), 1)))
    return shape


def _search_grid(
    rows: Rows, rates: Rates, counts: Int[AnyArray, " inputs"]
) -> Int[AnyArray, "rows inputs"]:
    """Binding adds, so one tile of the grid's codes serves for all of it."""
    xp = get_namespace(rows, rates, counts)
    tile_shape = _choose_tile_shape(counts, rates.shape[1], is_traced=xp is jnp)
    tile = xp.indices(tile_shape).reshape(len(tile_shape), -1).T
    tile_counts = -(-counts // np.array(tile_shape))

    def encode_conjugate(indices: Any) -> Any:
        return xp.exp(-1j * multiply_matrices(indices, rates)).astype(np.complex64)

    codes, rows = encode_conjugate(tile), rows.astype(np.complex64)

    def search_tile(index: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
        best_scores, best_indices = state
        corner = xp.stack(xp.unravel_index(index, tuple(tile_counts))) * np.array(tile_shape)
        scores = abs(multiply_matrices(rows * encode_conjugate(corner), codes.T))
        scores = scores * xp.all(tile + corner < counts, 1)
        is_better = scores.max(1) > best_scores
        return (
            xp.maximum(scores.max(1), best_scores),
            xp.where(is_better[:, None], tile[scores.argmax(1)] + corner, best_indices),
        )

    initial = xp.full(len(rows), -1, np.float32), xp.zeros((len(rows), len(rates)), int)
    return fori_loop(xp, tile_counts.prod(), search_tile, initial)[1]
