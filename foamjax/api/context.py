"""What every search on the same codebooks shares, and the cache of what is derived from it."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp

from ..algebra.codebook import (
    Codebook,
    CodebookSet,
    check_labels_differ_in_words,
    check_one_dimension,
)
from ..algebra.layout import Layout
from ..algebra.packing import BYTES_PER_ELEMENT
from ..solvers.base import AbstractSolver
from ..solvers.codebooks import PreparedCodebooks
from ..solvers.default import DefaultSolver
from ..solvers.merge import Factors
from ..solvers.preprocessing import Preprocessing
from ..solvers.shape import ProblemShape
from ..solvers.verifiable import get_verifiable_composition
from ..support.arrays import AnyArray, any_complex, is_traced, rescale_wide, unpinned
from ..support.device import check_memory
from ..support.named import Named
from ..support.staging import outside_trace
from .queries import Rows


class SearchContext:
    """A solver, its budget and its codebooks, validated against each other.

    Attributes:
        budget: the fields of `ProblemShape` that `validate_budget` returns.
        is_reused: whether many calls will follow.
        distinct: the codebooks at the working precision; copies, if `is_reused`.
        holds_tracers: whether the codebooks, solver or budget are traced.
        cache: prepared codebooks and batch plans. They belong to this process and its devices, and
            so are not pickled.
    """

    def __init__(
        self,
        codebooks: Named[Codebook],
        solver: AbstractSolver,
        budget: dict[str, Any],
        layout: Layout,
        is_reused: bool,
    ):
        self.codebooks, self.solver, self.budget = codebooks, solver, budget
        self.layout, self.is_reused = layout, is_reused
        distinct = CodebookSet.of(codebooks)
        self.composition = get_verifiable_composition(solver, distinct.names, distinct.dims)
        if is_reused and self.composition.is_plain:  # Otherwise the query shows which is wrong.
            check_one_dimension(codebooks)
        self.has_complex_codewords = any_complex(codebooks)
        element_count = sum(vectors.size for vectors, _ in distinct.distinct)
        byte_count = BYTES_PER_ELEMENT * element_count * (1 + self.has_complex_codewords)
        check_memory(byte_count, "Preparing these codebooks")
        self.distinct = jax.tree.map(self._convert_codewords, distinct)
        self.holds_tracers = is_traced((self.distinct, solver, budget))
        self.cache: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}

    def _convert_codewords(self, vectors: AnyArray) -> AnyArray:
        with contextlib.nullcontext() if is_traced(vectors) else outside_trace():
            vectors = rescale_wide(unpinned(vectors))
            return jnp.array(vectors) if self.is_reused else vectors  # The caller may mutate it.

    def preprocess(
        self, rows: Rows, batch_shape: tuple[int, ...], top_k: int | None
    ) -> tuple[Preprocessing, ProblemShape]:
        """Validates the rows against the model. The shape is that of a single query."""
        (queries, starts), distinct = rows, self.distinct
        if self.composition.is_plain:
            check_one_dimension(self.codebooks, (*batch_shape, queries.values[0].shape[-1]))
            if not starts:
                check_labels_differ_in_words(self.codebooks)
        self.composition.check_queries(queries.map(lambda query: query.shape[-1]))
        self.composition.check_given(starts)
        if starts and isinstance(self.solver, DefaultSolver):
            raise ValueError("start needs a network as the model, such as SparseResonator().")
        factors = Factors(distinct.sizes, distinct.source)
        preprocessing = Preprocessing.build(
            self.solver, self.composition, factors, not starts, distinct.has_templates
        )
        is_complex = self.has_complex_codewords or any_complex(rows)
        options = {"is_reused": self.is_reused, "top_k": top_k or 1, **self.budget}
        return preprocessing, preprocessing.get_shape(
            distinct.sizes, is_complex, any_complex(distinct), **options
        )

    def prepare_codebooks(
        self, preprocessing: Preprocessing, shape: ProblemShape, has_starts: bool
    ) -> PreparedCodebooks:
        """Cached for later calls, unless they are traced."""
        sizes = shape.sizes if preprocessing.composition.is_plain else None
        arguments = self.distinct, shape.is_complex, self.layout, sizes
        if is_traced((self.distinct, self.composition)):
            return preprocessing.prepare(*arguments)
        cache_key = "codebooks", shape.is_complex, has_starts, sizes, jax.enable_x64.value
        if cache_key not in self.cache or self.holds_tracers:
            with outside_trace():
                self.cache[cache_key] = preprocessing.prepare(*arguments)
        return self.cache[cache_key]
