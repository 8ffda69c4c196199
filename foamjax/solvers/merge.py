"""Small codebooks are merged into codebooks of their products, since a superposition needs many
codewords to choose among."""

import functools
import math
import operator
from collections import Counter
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Inexact, Int

from ..algebra.codebook import CodebookSet
from ..support.arrays import AnyArray, host_view
from ..support.staging import get_namespace

Groups = tuple[tuple[int, ...], ...]
"""The factors of each merged codebook."""
MERGE_LIMIT = 256
_MAX_LIMIT_FACTOR = 4
"""A merge that shrinks the search space may exceed the limit in proportion, up to this factor."""


@dataclass(frozen=True)
class Factors:
    """Each factor's number of codewords, and which distinct codebook it draws them from.

    Factors on one codebook give the same product in any order, so a group holds each multiset once.
    """

    sizes: tuple[int, ...]
    source: tuple[int, ...]

    def choose_groups(self, limit: int) -> Groups:
        """Joins the two smallest groups while more than two remain and they fit within `limit`."""
        groups = [(factor,) for factor in range(len(self.sizes))]
        while len(groups) > 2:
            first, second = sorted(groups, key=self.count_products)[:2]
            size = self.count_products(first + second)
            reduction = self.count_products(first) * self.count_products(second) / size
            if size > limit * min(reduction, _MAX_LIMIT_FACTOR):
                break
            groups = [group for group in groups if group not in (first, second)] + [first + second]
        return tuple(sorted(groups, key=min))

    def count_products(self, group: tuple[int, ...]) -> int:
        uses = Counter((self.source[factor], self.sizes[factor]) for factor in group)
        return math.prod(math.comb(size + count - 1, count) for (_, size), count in uses.items())

    def list_combinations(self, group: tuple[int, ...]) -> Int[np.ndarray, "products members"]:
        """The members' indices behind each codeword of a group."""
        rows, last_column = np.zeros((1, 0), np.int32), {}
        for column, factor in enumerate(group):
            indices = np.arange(self.sizes[factor], dtype=np.int32)
            rows = np.column_stack([rows.repeat(len(indices), 0), np.tile(indices, len(rows))])
            rows = rows[rows[:, -1] >= rows[:, last_column.get(self.source[factor], -1)]]
            last_column[self.source[factor]] = column
        return rows

    def split_indices(
        self, indices: Int[AnyArray, "*batch groups"], groups: Groups
    ) -> Int[AnyArray, "*batch factors"]:
        """Indices into the original codebooks. A row of −1 stays one."""
        if len(groups) == len(self.sizes):
            return indices
        xp = get_namespace(indices)
        parts = [
            xp.asarray(self.list_combinations(group))[indices[..., column]]
            if len(group) > 1
            else indices[..., column, None]
            for column, group in enumerate(groups)
        ]
        split = xp.concatenate(parts, -1)[..., np.argsort(sum(groups, ()))]
        return xp.where(indices[..., :1] < 0, -1, split)


def merge_codebooks(codebooks: CodebookSet, groups: Groups) -> CodebookSet:
    """A codebook for each group, which holds every product of its members' codewords."""
    if len(groups) == len(codebooks.names):
        return codebooks
    pairs = [codebooks.distinct[index] for index in codebooks.source]
    factors = Factors(codebooks.sizes, codebooks.source)
    sources = [tuple(codebooks.source[factor] for factor in group) for group in groups]
    unique: dict[tuple[int, ...], Any] = dict(zip(sources, groups))
    distinct = tuple(
        (_multiply([pairs[factor][0] for factor in group], factors.list_combinations(group)), None)
        if len(group) > 1
        else pairs[group[0]]
        for group in unique.values()
    )
    return CodebookSet(distinct, tuple(range(len(groups))), tuple(map(list(unique).index, sources)))


def _multiply(
    members: list[AnyArray], combinations: Int[np.ndarray, "products members"]
) -> Inexact[AnyArray, "products dim"]:
    """Concrete codebooks on a CPU are multiplied by NumPy, which compiles nothing."""
    members = list(map(host_view, members))
    xp = np if all(isinstance(rows, np.ndarray) for rows in members) else jnp

    def scale_to_unit_peak(rows: Any) -> Any:
        peak = xp.maximum(abs(rows.real), abs(rows.imag)).max(1, keepdims=True)
        return rows / xp.where(peak > 0, peak, 1).astype(rows.dtype)

    pairs = zip(map(scale_to_unit_peak, members), combinations.T)
    return functools.reduce(operator.mul, (rows[indices] for rows, indices in pairs))
