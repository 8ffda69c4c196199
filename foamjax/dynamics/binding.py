"""The coupling that states a query to be a product, and the groups that nest within it."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp

from ..algebra.packing import Words
from ..algebra.planar import TINY, Planar, total
from ..support.hyper import Scalar
from ..support.named import Name, Named, position
from ..support.promotion import use_standard_promotion
from .composition import Explanation, Tree
from .maps import AbstractMap, MapLike, as_map
from .schedules import Schedule, Strength, as_schedule
from .terms import AbstractCoupling, as_names


@use_standard_promotion
class Group(eqx.Module):
    """Modules whose product, through a linear map, is one factor of a `Binding` or another group.

    Args:
        modules: the factors: modules' names or positions, and other groups.
        map: a matrix, a function or an `AbstractMap`, applied to their product.
        maps: by module, a `Permutation`, a function or a matrix that is applied to it first.

    Examples:
        >>> nested = fj.Binding(["x", fj.Group(["y", "z"], fj.Permutation(1))])
    """

    modules: tuple[Name, ...] = eqx.field(static=True)
    groups: "tuple[Group, ...]"
    maps: Named[AbstractMap]
    map: AbstractMap | None

    def __init__(
        self,
        modules: Iterable["Name | Group"],
        map: MapLike | None = None,
        *,
        maps: Mapping[Name, MapLike] | None = None,
    ):
        self.modules, self.groups = _names_and_groups(modules)
        self.maps, self.map = _as_maps(maps), None if map is None else as_map(map)


def _names_and_groups(factors: Any) -> tuple[tuple[Name, ...], tuple[Group, ...]]:
    listed: Any = (factors,) if isinstance(factors, Group) else as_names(factors)
    if not listed:
        raise ValueError("modules is empty. Name at least one.")
    groups = tuple(each for each in listed if isinstance(each, Group))
    return tuple(each for each in listed if not isinstance(each, Group)), groups


def _as_maps(maps: Mapping[Name, Any] | None) -> Named[AbstractMap]:
    return Named(tuple(maps or ()), tuple(map(as_map, (maps or {}).values())))


def _tree(node: "Group | Binding", names: tuple[Name, ...], outer: AbstractMap | None) -> Tree:
    members = [position(names, name) for name in (names if node.modules is None else node.modules)]
    maps = {position(names, name): each for name, each in node.maps.items()}
    leaves = (Tree(module=member, map=maps.get(member)) for member in members)
    tree = Tree((*leaves, *(_tree(group, names, group.map) for group in node.groups)), outer)
    if len(set(tree.members)) < len(tree.members) or not maps.keys() <= set(members):
        raise ValueError("A Binding names each module once, and maps only those it names.")
    return tree


def _named(node: "Group | Binding") -> tuple[Name, ...]:
    below = (name for group in node.groups for name in _named(group))
    return (*(node.modules or ()), *node.maps.names, *below)


@use_standard_promotion
class Binding(AbstractCoupling):
    """States that a query is the product of some modules: u = s ⊙ ∏ conj(others), Kymn's Eq. 8.

    Args:
        modules: the factors: modules' names or positions, and any `Group`s. All modules by default.
        query: the query's name or position, where there are several.
        strength: a number or schedule that scales the input.
        maps: by module, a `Permutation`, a function or a matrix M, where the query holds M x in
            place of x. M is `[D, D']` for a module of dimension D'.

    Raises:
        ValueError: if a module is named twice, or a map is for none of them.

    Examples:
        >>> model = fj.Network([fj.Binding(["a", "b"], maps={"b": fj.Permutation(1)})])
        >>> books = {"a": [[1, 1, 1]], "b": [[1, -1, -1]]}
        >>> fj.compose(model, books, [0, 0]).tolist()
        [-1.0, 1.0, -1.0]
    """

    strength: Schedule | None
    maps: Named[AbstractMap]
    modules: tuple[Name, ...] | None = eqx.field(static=True)
    query: Name = eqx.field(static=True)
    groups: tuple[Group, ...] = ()
    gains: dict[int, Scalar] | None = None
    """In a search, what undoes the maps' scale on the way to each module."""
    survives_merging: ClassVar[bool] = True

    def __init__(
        self,
        modules: Iterable["Name | Group"] | None = None,
        query: Name = 0,
        *,
        strength: Strength | None = None,
        maps: Mapping[Name, MapLike] | None = None,
    ):
        self.modules, self.groups = (None, ()) if modules is None else _names_and_groups(modules)
        self.query, self.maps, self.gains = query, _as_maps(maps), None
        self.strength = None if strength is None else as_schedule(strength, "strength")

    def input(
        self, t: Scalar, module: int, states: Named[Planar], queries: Named[Planar]
    ) -> Planar | None:
        tree = _tree(self, states.names, None)
        if module not in tree.members:
            return None
        if not queries:
            raise ValueError("query is None, but the model has a Binding term. Pass a query.")
        u = tree.unbind(queries[self.query], module, dict(enumerate(states)))
        u = u if self.gains is None else u * self.gains[module]
        return u if self.strength is None else u * self.strength(t)

    def explanations(self, dims: Named[int]) -> tuple[Explanation, ...]:
        return (Explanation.of(self.query, _tree(self, dims.names, None)),)

    def modules_named(self) -> tuple[Name, ...]:
        return _named(self)

    def member_dims(self, names: tuple[Name, ...], dim: int) -> dict[int, int]:
        return _tree(self, names, None).member_dims(dim)

    def after_merging(self) -> "Binding":
        return Binding(query=self.query, strength=self.strength)

    def for_unit_queries(self, words: Named[Words]) -> "Binding":
        if not (self.maps or self.groups):
            return self
        tree, firsts = _tree(self, words.names, None), dict(enumerate(w.vectors[0] for w in words))
        query = tree(firsts).unit_rms()

        def gain(module: int) -> Scalar:
            score = (tree.unbind(query, module, firsts) * firsts[module].conj()).map(total).power()
            return jnp.where(score > TINY, len(firsts[module].re) / jnp.sqrt(score + TINY), 1)

        gains = {module: gain(module) for module in tree.members}
        return eqx.tree_at(lambda term: term.gains, self, gains, is_leaf=lambda x: x is None)
