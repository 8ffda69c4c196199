"""The problem that every solver receives, and the normalisation of its queries."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Inexact, Int, PRNGKeyArray

from ..algebra.planar import Planar
from ..support.device import profile
from ..support.loops import take, update_where
from ..support.named import Named, pytree
from ..support.promotion import use_standard_promotion
from ..verification.fit import Candidate
from ..verification.verifier import ProblemInstance, Verifier

Mask = Bool[Array, " queries"]
_CPU_GROUP_SIZE = 16


def get_group_size() -> int:
    """How many candidates are evaluated at a time, where few queries have one."""
    return _CPU_GROUP_SIZE * profile().breadth


@use_standard_promotion
@pytree
class ProblemBatch:
    """A batch of queries and their codebooks, all at unit RMS. It holds no ground truth.

    Attributes:
        instances: the queries and starts, with a row for each trial.
        verifier: the codebooks, and how they compose.
        sizes: the number of codewords in each codebook. Rows after those are padding.
        key: for all that is random.
        batch_offset: the index of the first query among all those of the call.
        chip_key: draws a network's hardware, in place of `key`.
    """

    instances: ProblemInstance
    verifier: Verifier
    sizes: Int[Array, " factors"]
    key: PRNGKeyArray
    batch_offset: Int[Array, ""]
    chip_key: PRNGKeyArray | None = None

    @property
    def queries(self) -> Planar:
        """The `[batch, D]` queries. For a network with several, those of the first."""
        return self.instances.queries.values[0]

    @property
    def codebooks(self) -> tuple[Planar, ...]:
        """The `[m, D]` codewords of each factor of those queries."""
        return tuple(codebook.vectors for codebook in self.verifier.codes[0].codebooks)

    @property
    def batch_size(self) -> int:
        """The number of queries."""
        return len(self.queries.re)

    @property
    def dim(self) -> int:
        """The number of elements in all of a trial's queries."""
        return sum(query.re.shape[-1] for query in self.instances.queries)

    @property
    def is_traced(self) -> bool:
        """Whether the search runs inside a JAX transformation."""
        return isinstance(self.queries.re, jax.core.Tracer)  # type: ignore

    def evaluate(
        self,
        indices: Int[Array, "rows factors"],
        mask: Bool[Array, " rows"],
        query_indices: Int[Array, " rows"] | None = None,
        group_size: int | None = None,
    ) -> Candidate:
        """The residual and significance of each masked row of indices. The other rows are empty.

        Args:
            query_indices: the query of each row. By default there is one row for each query.
            group_size: how many rows are evaluated at a time.
        """

        def prefilter(row: tuple[Array, Array]) -> Candidate:
            return self.verifier.prefilter(take(self.instances, row[0]), row[1] % self.sizes)

        query_indices = jnp.arange(len(mask)) if query_indices is None else query_indices
        rows, empty = (
            (query_indices, indices.astype(jnp.int32)),
            Candidate.make_empty(*indices.shape),
        )
        return update_where(mask, prefilter, rows, empty, group_size or get_group_size())


@functools.partial(jax.jit, static_argnums=2)
def normalize_queries(
    queries: Named[Any], starts: dict[int, Any], is_complex: bool
) -> tuple[ProblemInstance, Mask, Mask]:
    """The batch at unit RMS, whether all of a trial's queries are finite, and whether none is 0."""
    rows = [_normalize_rows(batch.astype(complex) if is_complex else batch) for batch in queries]
    vectors, is_finite, is_nonzero = zip(*rows)
    starts = {module: _normalize_rows(batch)[0] for module, batch in starts.items()}
    instances = ProblemInstance(Named(queries.names, vectors), starts)
    return instances, jnp.stack(is_finite).all(0), jnp.stack(is_nonzero).all(0)


def _normalize_rows(batch: Inexact[Array, "queries dim"]) -> tuple[Planar, Mask, Mask]:
    planes = Planar.of(batch)
    size = jnp.maximum(jnp.abs(planes.re), jnp.abs(planes.imag))
    peak = jnp.where(jnp.isfinite(batch), size, jnp.inf).max(-1, keepdims=True)
    is_finite, is_nonzero = peak < jnp.inf, peak > 0
    scaled = planes.map(lambda plane: jnp.where(is_finite & is_nonzero, plane / peak, 0))
    return scaled.unit_rms(), is_finite[:, 0], is_nonzero[:, 0]
