"""What explains a query: how one word from each codebook composes into it.

Searches, verification, problem generators and marking all ask this, so none assumes a product.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Container, Mapping, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..algebra.chains import product, times_all_but
from ..algebra.packing import Words
from ..algebra.planar import Planar, total
from ..support.hyper import Scalar
from ..support.named import Name, Named, position, pytree
from .maps import AbstractMap

Vectors = Mapping[int, Planar]
"""By their modules' positions."""
_SAME_RESULT = 1e-4
"""Compositions that differ by less than this share of their size differ by rounding alone."""


@pytree
class Tree:
    """A module's vector, or the product of other trees; then perhaps a linear map."""

    parts: "tuple[Tree, ...]" = ()
    map: AbstractMap | None = None
    module: int | None = eqx.field(static=True, default=None)

    @property
    def members(self) -> tuple[int, ...]:
        below = (member for part in self.parts for member in part.members)
        return tuple(below) if self.module is None else (self.module,)

    @property
    def leaf_maps(self) -> tuple[AbstractMap | None, ...] | None:
        """Each member's own map, unless the tree has more to it than those and one product."""
        flat = self.map is None and all(part.module is not None for part in self.parts)
        return tuple(part.map for part in self.parts) if flat else None

    def __call__(self, vectors: Vectors) -> Planar:
        bound = product(self._seen(vectors)) if self.module is None else vectors[self.module]
        return bound if self.map is None else self.map.forward(bound)

    def _seen(self, vectors: Vectors) -> list[Planar]:
        seen = [part(vectors) for part in self.parts]
        _check_lengths([len(vector.re) for vector in seen])
        return seen

    def unbind(self, evidence: Planar, module: int, vectors: Vectors) -> Planar:
        """Carries evidence for the whole tree down to one module: Kymn's Eq. 8 at each product."""
        evidence = evidence if self.map is None else self.map.back(evidence)
        if self.module is not None:
            return evidence
        place = next(i for i, part in enumerate(self.parts) if module in part.members)
        seen = self._seen(vectors)
        _check_lengths([len(evidence.re), len(seen[0].re)])
        evidence = times_all_but(evidence, [vector.conj() for vector in seen], place)
        return self.parts[place].unbind(evidence, module, vectors)

    def member_dims(self, dim: int) -> dict[int, int]:
        """The members' dimensions, given the result's."""
        if self.map is not None:
            dim = jax.eval_shape(lambda y, back=self.map.back: back(y), blank(dim)).re.shape[0]
        if self.module is not None:
            return {self.module: dim}
        return functools.reduce(operator.or_, (part.member_dims(dim) for part in self.parts))


def _check_lengths(lengths: Sequence[int]) -> None:
    if len(set(lengths)) > 1:
        raise ValueError(
            f"A Binding meets vectors of dimensions {sorted(set(lengths))}. Its query and factors "
            "must have one, or maps between them. Is a codebook transposed?"
        )


def blank(dim: int) -> Planar:
    """A real vector for working out shapes."""
    return Planar(np.zeros(dim, jax.dtypes.canonicalize_dtype(float)))  # type: ignore


@pytree
class Explanation:
    """How some modules' words compose into one query.

    Attributes:
        compose: takes the members' vectors, by position.
        maps: if that is an elementwise product, each member's map on the way in, or None for none.
    """

    query: Name = eqx.field(static=True)
    members: tuple[int, ...] = eqx.field(static=True)
    compose: Callable[[Vectors], Planar]
    maps: tuple[AbstractMap | None, ...] | None = None

    @staticmethod
    def of(query: Name, tree: Tree) -> "Explanation":
        return Explanation(query, tree.members, tree, tree.leaf_maps)

    @property
    def is_plain(self) -> bool:
        return self.maps is not None and all(each is None for each in self.maps)

    def usual_power(self, words: Sequence[Words]) -> Scalar:
        """The mean square of the queries that these codebooks give."""
        firsts = {member: words[member].vectors[0] for member in self.members}
        if self.maps is None:
            return self.compose(firsts).power().mean()
        # Sparse words may not overlap at all, so a product's factors are measured one by one.
        power = jnp.ones(())
        for member, through in zip(self.members, self.maps):
            power *= total(words[member].power) / words[member].count
            if through is not None:
                power *= through.forward(firsts[member]).power().mean() / words[member].power[0]
        return power


@pytree
class Composition:
    """All that a network says of its queries.

    Attributes:
        names, dims: of the modules.
        clamped: the positions of those whose vectors are given rather than sought.
    """

    explanations: tuple[Explanation, ...]
    names: tuple[Name, ...] = eqx.field(static=True)
    dims: tuple[int, ...] = eqx.field(static=True)
    clamped: tuple[int, ...] = eqx.field(static=True, default=())

    @staticmethod
    @functools.lru_cache(64)
    def plain(names: tuple[Name, ...], dim: int) -> "Composition":
        """One elementwise product of every module."""
        tree = Tree(tuple(Tree(module=place) for place in range(len(names))))
        return Composition((Explanation.of(0, tree),), names, (dim,) * len(names))

    @functools.cached_property
    def product_maps(self) -> tuple[AbstractMap | None, ...] | None:
        """If there is one query, and it is a product of every module's mapped word: those maps."""
        if len(self.explanations) != 1 or self.clamped:
            return None
        (only,) = self.explanations
        if only.maps is None or len(only.members) < len(self.names):
            return None
        return tuple(only.maps[only.members.index(place)] for place in range(len(self.names)))

    @functools.cached_property
    def is_plain(self) -> bool:
        return self.product_maps is not None and self.explanations[0].is_plain

    @property
    def unknowns(self) -> list[tuple[int, ...]]:
        """Each explanation's members that are not clamped."""
        return [tuple(m for m in e.members if m not in self.clamped) for e in self.explanations]

    @property
    def factor_counts(self) -> tuple[int, ...]:
        """For each module's size rules: the most unknown factors in a query that it is part of."""
        counts = [
            (each.members, max(len(n), 1)) for each, n in zip(self.explanations, self.unknowns)
        ]
        return tuple(
            max((count for members, count in counts if place in members), default=len(self.names))
            for place in range(len(self.names))
        )

    def compose(self, words: Sequence[Planar]) -> dict[Name, Planar]:
        """Each query, from a word for each module. Explanations of one query add up."""
        queries: dict[Name, Planar] = {}
        for each in self.explanations:
            part = each.compose(dict(enumerate(words)))
            queries[each.query] = queries[each.query] + part if each.query in queries else part
        return queries

    @functools.cached_property
    def _shapes(self) -> list[Planar]:
        """Those of each explanation's query, when all words are real."""
        words = dict(enumerate(map(blank, self.dims)))
        if self.is_plain:
            return [words[0]]
        compose = lambda explanation, words: explanation.compose(words)  # noqa: E731
        return [eqx.filter_eval_shape(compose, each, words) for each in self.explanations]

    @property
    def query_dims(self) -> list[int]:
        return [shape.re.shape[0] for shape in self._shapes]

    @property
    def is_complex(self) -> bool:
        """Whether it makes complex queries of real words."""
        return any(shape.im is not None for shape in self._shapes)

    def check_queries(self, lengths: Named[int]) -> None:
        """Refuses queries that it does not explain."""
        for each, dim in zip(self.explanations, self.query_dims):
            if lengths[each.query] != dim:
                raise ValueError(
                    f"query {each.query!r} has length {lengths[each.query]}, but the model "
                    f"composes one of length {dim} from these codebooks."
                )
        explained = {position(lengths.names, each.query) for each in self.explanations}
        for place, name in enumerate(lengths.names):
            if place not in explained:
                raise ValueError(f"No term of the model explains the query {name!r}. Leave it out.")

    def check_given(self, given: Container[int]) -> None:
        for place in self.clamped:
            if place not in given:
                raise ValueError(
                    f"A clamped module needs a value: pass start={{{self.names[place]!r}: ...}}."
                )

    def interchangeable(self, source: Sequence[int]) -> tuple[int, ...]:
        """A label for each factor, which those that may swap their words share.

        They must draw on one codebook, their `source`, and compose alike either way round. That is
        tried on random vectors, so that a user's coupling need not declare it.
        """
        if self.is_plain or len(set(source)) == len(source):
            return tuple(source)
        rng, labels = np.random.default_rng(0), list(range(len(source)))
        words = [Planar(jnp.asarray(rng.standard_normal(dim))) for dim in self.dims]
        free = {member for members in self.unknowns for member in members}
        for first, second in itertools.combinations(sorted(free), 2):
            if source[first] == source[second] and labels[second] == second:
                swapped = list(words)
                swapped[first], swapped[second] = words[second], words[first]
                pairs = zip(self.compose(words).values(), self.compose(swapped).values())
                if all(
                    (a - b).power().sum() <= _SAME_RESULT**2 * a.power().sum() for a, b in pairs
                ):
                    labels[second] = labels[first]
        return tuple(labels)
