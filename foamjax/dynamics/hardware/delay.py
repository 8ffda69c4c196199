"""A delay on the wires between oscillators."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ...algebra.planar import Planar
from ...support.arrays import is_traced, whole_number
from ...support.device import check_memory
from ...support.hyper import NON_NEGATIVE, Scalar
from ...support.named import Named, pytree, replace_fields
from ...support.promotion import use_standard_promotion
from ..maps import EdgeMap, SparseMap, check_length, sort_entries
from ..stateful import AbstractStateful
from ..terms import CouplingMatrix, Only, Role
from .base import AbstractHardware

if TYPE_CHECKING:
    import scipy.sparse

_BEFORE_THE_START = 1e30
_SPARE_SAMPLES = 2
"""A span of n steps lies between n + 2 samples."""
_SAMPLES_IF_UNKNOWN = 64


@pytree
class History:
    """A module's earlier vectors, in a ring buffer. Ages keep their precision in a long run, where
    times would not."""

    vectors: Planar
    ages: Float[Array, " samples"]


@use_standard_promotion
class Delay(AbstractHardware, AbstractStateful):
    """Couplings and fields read each oscillator as it was `delay` ago, or else at its start.

    Vectors are interpolated between steps, so a delay may have any length and has a gradient.

    Args:
        delay: a time, in the units of the dynamics. A `[D, D]` matrix instead gives the time from
            oscillator k to oscillator j of a `CouplingMatrix`, and delays nothing else. If it is
            SciPy sparse, it must store the same entries as the coupling's matrix.
        samples: how many vectors each module remembers. By default there is one for every step
            within the delay, or 64 if the delay or the step size is traced when the network is
            built. With fewer, they are spread evenly over the delay.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.FOAM(hardware=fj.Delay(2.5))
    """

    delay: Float[Array, "*edges"] = eqx.field(metadata=NON_NEGATIVE.metadata)
    samples: int = eqx.field(static=True)
    is_sized: bool = eqx.field(static=True)
    edges: Int[Array, "2 edges"] | None = None
    """The rows and columns of a sparse `delay`."""
    term_role: ClassVar[Role] = "delay"

    def __init__(self, delay: "ArrayLike | scipy.sparse.sparray" = 0.0, samples: int | None = None):
        self.edges, self.state, times = None, None, delay
        if hasattr(delay, "tocsr"):
            entries = sort_entries(delay)
            self.edges, times = jnp.asarray(np.stack([entries.row, entries.col])), entries.data
        self.delay = NON_NEGATIVE.check(times, "delay", 2)
        if self.edges is None and self.delay.shape != self.delay.shape[:1] * 2:
            raise ValueError(f"delay must be a time or a [D, D] matrix, not {self.delay.shape}.")
        self.is_sized = samples is not None
        self.samples = (
            _SAMPLES_IF_UNKNOWN if samples is None else whole_number(samples, "samples", 3)
        )

    @property
    def is_per_edge(self) -> bool:
        """Whether `delay` has a time for each edge of a `CouplingMatrix`."""
        return self.delay.ndim > 0 or self.edges is not None

    @property
    def vectors_held(self) -> int:
        return self.samples

    def fitted_to(self, shortest_step: Scalar | float) -> "Delay":
        if self.is_sized:
            return self
        try:
            steps = float(lax.stop_gradient(jnp.max(self.delay / shortest_step)))
        except jax.errors.ConcretizationTypeError:
            return self
        needed = math.ceil(steps) + _SPARE_SAMPLES
        # Like delays share a program, and one that is being tuned has room to grow.
        samples = max(4, 1 << (needed - 1).bit_length())
        return self if samples == self.samples else replace_fields(self, samples=samples)

    def init(self, key: PRNGKeyArray, module: int, states: Named[Planar]) -> History:
        start = states.values[module]
        if self.delay.ndim == 2:
            check_length(start, len(self.delay), "The matrix of delays")
        check_memory(
            16 * self.samples * len(start.re), "This delay", "Shorten it, or pass samples."
        )
        vectors = start.map(lambda plane: jnp.broadcast_to(plane, (self.samples, len(plane))))
        return History(vectors, jnp.full(self.samples, _BEFORE_THE_START, float).at[0].set(0))

    def update(
        self, t: Scalar, dt: Scalar, key: PRNGKeyArray, module: int, states: Named[Planar]
    ) -> History:
        ages = self.state.ages + dt
        is_due = ages.min() >= self.delay.max() / (self.samples - 1)
        # Past the end, nothing is written.
        row = jnp.where(is_due, (self.state.ages.argmin() + 1) % self.samples, self.samples)
        return jax.tree.map(
            lambda old, new: old.at[row].set(new, mode="drop"),
            History(self.state.vectors, ages),
            History(states.values[module], jnp.zeros(())),
        )

    def read_history(
        self, present: Planar, elapsed: Scalar | float, columns: Any = slice(None)
    ) -> Planar:
        """These elements of the module's delayed vector, `elapsed` into the coming step."""
        vectors, ages = self.state.vectors, self.state.ages + elapsed

        def get_row(rank: Any) -> Array:
            return (ages.argmin() - rank) % self.samples

        sorted_ages = ages[get_row(jnp.arange(self.samples))]
        method = "scan_unrolled" if self.delay.ndim else "compare_all"
        newer_count = jnp.searchsorted(sorted_ages, self.delay, "right", method=method)
        newer, older = get_row(newer_count - 1), get_row(newer_count.clip(max=self.samples - 1))
        is_recorded = (newer_count > 0).astype(float)
        newer_age = jnp.where(newer_count > 0, ages[newer], 0)
        span = jnp.where(newer_count == self.samples, jnp.inf, ages[older] - newer_age)
        first = vectors[newer, columns] * is_recorded + present[columns] * (1 - is_recorded)
        return _interpolate(first, vectors[older, columns], (self.delay - newer_age) / span)

    def read_edges(self, present: Planar, elapsed: Scalar, matrix: EdgeMap) -> Planar:
        """The delayed source of each entry of `matrix`."""
        dim = len(present.re)
        if isinstance(matrix, SparseMap):
            check_length(present, matrix.dim, "A matrix")
            edges = self if self.edges is not None else self._select_edges(matrix)
            return edges.read_history(present, elapsed, matrix.columns)
        check_length(present, len(matrix.transposed.re), "A matrix")
        return self.read_history(present, elapsed, jnp.broadcast_to(jnp.arange(dim), (dim, dim)))

    def _select_edges(self, matrix: SparseMap) -> "Delay":
        return eqx.tree_at(lambda term: term.delay, self, self.delay[matrix.rows, matrix.columns])

    def check_edges(self, terms: Iterable[Any]) -> None:
        """Sparse delays are matched with a matrix's entries by their order."""
        for term in terms:
            term = term.term if isinstance(term, Only) else term
            if self.edges is None or not isinstance(term, CouplingMatrix):
                continue
            own = term.matrix
            edges = (own.rows, own.columns) if isinstance(own, SparseMap) else ()
            if not is_traced((edges, self.edges)) and not np.array_equal(edges, self.edges):
                raise ValueError(
                    "delay is sparse, so the CouplingMatrix must be sparse with the same stored "
                    "entries. Copy the matrix and replace its .data, or pass a dense delay."
                )


def _interpolate(first: Planar, second: Planar, fraction: Array) -> Planar:
    """Phasors go along the arc, since the chord would weaken them."""
    chord = first + (second - first) * fraction
    if chord.im is None:
        return chord
    return chord * (
        (first.modulus() + (second.modulus() - first.modulus()) * fraction) / chord.modulus()
    )
