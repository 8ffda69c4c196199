"""How a model and some codebooks become a search, for every entry point."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..algebra.codebook import CodebookSet
from ..algebra.layout import Layout
from ..algebra.planar import Planar
from ..dynamics.composition import Composition
from ..dynamics.maps import AbstractMap
from ..support.arrays import AnyArray, host_view, is_traced
from ..support.named import pytree
from .base import AbstractSolver
from .codebooks import PreparedCodebooks
from .merge import Factors, Groups, merge_codebooks
from .shape import ProblemShape


@pytree
class Preprocessing:
    """A problem as it is searched. One product of mapped codewords is made plain by mapping the
    codebooks once, and its small codebooks can then be merged.

    Attributes:
        solver, composition: as they are after that.
        maps: each factor's, if they are applied to the codebooks.
        source: which factors have the same codebook, once it is mapped.
        groups: which factors are merged.
        dim: that of the longest query.
        has_complex_maps: whether the composition makes complex queries of real codewords.
    """

    solver: AbstractSolver
    composition: Composition
    maps: tuple[AbstractMap | None, ...] | None
    source: tuple[int, ...] = eqx.field(static=True)
    groups: Groups = eqx.field(static=True)
    dim: int = eqx.field(static=True)
    has_complex_maps: bool = eqx.field(static=True)

    @staticmethod
    def build(
        solver: AbstractSolver,
        composition: Composition,
        factors: Factors,
        may_merge: bool,
        has_templates: bool = False,
    ) -> "Preprocessing":
        maps, groups = composition.product_maps, factors.choose_groups(0)
        sizes = max(composition.query_dims), composition.is_complex
        if maps is not None:
            factors = Factors(factors.sizes, _number_equal_pairs(list(zip(factors.source, maps))))
            groups = factors.choose_groups(may_merge and solver.get_merge_limit(has_templates))
        if maps is None or (solver.has_dynamics and len(groups) == len(maps)):
            maps = None
        else:
            maps = None if composition.is_plain else maps
            composition = Composition.plain(tuple(range(len(groups))), sizes[0])
            if solver.has_dynamics and solver.network is not None:
                solver = dataclasses.replace(solver, network=solver.network.after_merging())
        if solver.network is not None and not solver.has_dynamics:
            solver = dataclasses.replace(solver, network=None)
        return Preprocessing(solver, composition, maps, factors.source, groups, *sizes)

    @property
    def merges(self) -> bool:
        return len(self.groups) < len(self.source)

    def get_shape(
        self, sizes: tuple[int, ...], is_complex: bool, has_complex_codewords: bool, **options: Any
    ) -> ProblemShape:
        """For codebooks of these sizes before merging. The options are `ProblemShape`'s."""
        merged = enumerate(map(Factors(sizes, self.source).count_products, self.groups))
        sizes = tuple(1 if factor in self.composition.clamped else size for factor, size in merged)
        unknowns = self.composition.unknowns
        binding_sizes = tuple(tuple(sizes[factor] for factor in each) or (1,) for each in unknowns)
        return ProblemShape(
            sizes,
            self.dim,
            is_complex or self.has_complex_maps,
            has_complex_codewords or self.has_complex_maps,
            binding_sizes=None if self.composition.is_plain else binding_sizes,
            is_elementwise=all(each.maps is not None for each in self.composition.explanations),
            **options,
        )

    def prepare(
        self,
        codebooks: CodebookSet,
        is_complex: bool,
        layout: Layout,
        padded_sizes: Sequence[int] | None = None,
    ) -> PreparedCodebooks:
        """Maps and merges the codebooks, and appends rows of zeros up to any `padded_sizes`."""
        if self.maps is not None:
            firsts = [self.source.index(number) for number in range(max(self.source) + 1)]
            distinct = tuple(
                (_map_codebook(codebooks.distinct[codebooks.source[i]][0], self.maps[i]), None)
                for i in firsts
            )
            codebooks = CodebookSet(distinct, codebooks.names, self.source)
        codebooks = merge_codebooks(codebooks, self.groups)
        sizes, is_complex = codebooks.sizes, is_complex or self.has_complex_maps
        if padded_sizes is not None:
            row_counts = dict(zip(codebooks.source, padded_sizes))
            distinct = tuple(
                jax.tree.map(lambda rows, index=index: _pad_rows(rows, row_counts[index]), pair)
                for index, pair in enumerate(codebooks.distinct)
            )
            codebooks = dataclasses.replace(codebooks, distinct=distinct)
        return PreparedCodebooks(codebooks, self.composition, {}, sizes, is_complex, layout)

    def split_indices(self, indices: AnyArray, sizes: tuple[int, ...]) -> Any:
        """Indices into the codebooks as they were given, whose sizes are `sizes`."""
        return Factors(sizes, self.source).split_indices(indices, self.groups)


def _pad_rows(rows: AnyArray, row_count: int) -> AnyArray:
    if len(rows) == row_count:
        return rows
    rows = host_view(rows)
    zeros = np.zeros((row_count - len(rows), rows.shape[1]), rows.dtype)
    return rows.__array_namespace__().concatenate([rows, zeros])


def _number_equal_pairs(pairs: Sequence[tuple[int, AbstractMap | None]]) -> tuple[int, ...]:
    """A number for each pair of a codebook and a map, which equal pairs share."""

    def are_equal(first: Any, second: Any) -> bool:
        if first[0] != second[0] or first[1] is second[1] or is_traced((first, second)):
            return first[0] == second[0] and first[1] is second[1]
        return bool(eqx.tree_equal(*jax.device_get((first, second))))

    firsts = [next(i for i, other in enumerate(pairs) if are_equal(other, each)) for each in pairs]
    return tuple(map(list(dict.fromkeys(firsts)).index, firsts))


@eqx.filter_jit
def _map_codebook(rows: AnyArray, linear_map: AbstractMap | None) -> AnyArray:
    return rows if linear_map is None else jax.vmap(linear_map.forward)(Planar.of(rows)).array()
