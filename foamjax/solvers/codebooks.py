"""Codebooks that are ready for a search, with whatever is derived from them."""

import threading
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..algebra.codebook import CodebookSet
from ..algebra.layout import Layout
from ..algebra.operations import standardize
from ..algebra.packing import Words
from ..algebra.planar import Planar
from ..dynamics.composition import Composition
from ..support.arrays import AnyArray, is_traced
from ..support.named import pytree
from ..support.staging import to_device
from ..verification.coherence import Coherence
from ..verification.verifier import Coherences, Verifier


@pytree
class PreparedCodebooks:
    """Each derived value is computed on first use, and kept in `cache`.

    Attributes:
        raw: the codebooks after mapping, merging and padding, at their original scale.
        sizes: the number of codewords in each, without padding.
        is_complex: whether any query or codeword is complex.
    """

    raw: CodebookSet
    composition: Composition
    cache: dict[str, Any]
    sizes: tuple[int, ...] = eqx.field(static=True)
    is_complex: bool = eqx.field(static=True)
    layout: Layout = eqx.field(static=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_lock", threading.RLock())

    def get_cached[T](self, name: str, compute: Callable[[], T]) -> T:
        with self._lock:  # type: ignore
            if name not in self.cache:
                self.cache[name] = compute()
            return self.cache[name]

    @property
    def normalized(self) -> tuple[Words, ...]:
        """Each factor's codebook at unit RMS. Factors that share one get the same object."""
        distinct = self.get_cached(
            "normalized", lambda: [_normalize_codebook(rows) for rows, _ in self.raw.distinct]
        )
        return tuple(distinct[index] for index in self.raw.source)

    @property
    def vectors(self) -> tuple[Planar, ...]:
        return tuple(codebook.vectors for codebook in self.normalized)

    @property
    def verifier(self) -> Verifier:
        return self.get_cached(
            "verifier", lambda: Verifier.build(self.composition, self.normalized)
        )

    @property
    def size_array(self) -> Any:
        return self.get_cached("sizes", lambda: to_device(np.array(self.sizes, np.int32)))

    def assume_independent(self) -> None:
        """Skips the measurement of the code, for codebooks that are drawn independently."""
        self.cache["coherences"] = make_independent_coherences(self.composition)

    def get_coherences(self) -> Coherences:
        """A traced measurement is not cached, since it belongs to one branch of the loop."""
        measure = lambda: self.verifier.measure_coherences(self.sizes)  # noqa: E731
        if "coherences" not in self.cache and is_traced(self.verifier):
            return measure()
        return self.get_cached("coherences", measure)


def make_independent_coherences(composition: Composition) -> Coherences:
    pairs = zip(composition.explanations, composition.query_dims)
    return tuple(Coherence.make_independent(len(each.members), dim) for each, dim in pairs)


@jax.jit
def _normalize_codebook(vectors: AnyArray) -> Words:
    return Words(standardize(Planar.of(vectors)))
