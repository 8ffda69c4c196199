"""Finding and setting the hyperparameters inside a model or a problem generator, by name."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp

from ..dynamics.schedules import Constant
from ..dynamics.terms import AbstractNetworkTerm
from ..support.hyper import REAL, Domain, flag
from ..support.named import Named

Path = tuple[str | int, ...]


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A floating-point leaf of a pytree."""

    path: Path
    words: tuple[str, ...]
    """The path as people write it, with modules' names and terms' classes. Terms of one class are
    told apart by their places, as in `Binding[1]`."""
    domain: Domain
    is_given: bool = False
    """Whether it describes the hardware."""

    @property
    def name(self) -> str:
        return ".".join(self.words)

    @property
    def plain_name(self) -> str:
        """Without the terms' places."""
        return re.sub(r"\[\d+\]", "", self.name)

    def is_called(self, name: str) -> bool:
        return any(f".{own}".endswith(f".{name}") for own in (self.name, self.plain_name))

    def lies_in(self, name: str) -> bool:
        return any(f".{name}." in f".{own}." for own in (self.name, self.plain_name))

    def shortest_name(self, among: "Sequence[Parameter]") -> str:
        """The shortest that means no other."""
        names = (".".join(self.words[-length:]) for length in range(1, len(self.words)))
        alone = (name for name in names if sum(each.is_called(name) for each in among) == 1)
        return next(alone, self.name)

    def rule_in(self, tree: Any) -> Callable[[int, int, int], Any] | None:
        """The size rule that multiplies the leaf, as a function of m, N and R, if one does."""
        owner = _follow(tree, self.path[:-1])
        return owner.rule if getattr(owner, "scaled_by_rule", False) else None

    def set_in(self, tree: Any, value: Any) -> Any:
        """The tree with this absolute value, which no size rule multiplies."""
        if self.rule_in(tree):
            switch = Parameter((*self.path[:-1], "scaled_by_rule"), (), REAL)
            tree = eqx.tree_at(switch.of, tree, flag(False))
        return eqx.tree_at(self.of, tree, value)

    def of(self, tree: Any) -> Any:
        return _follow(tree, self.path)


def _follow(tree: Any, path: Path) -> Any:
    for step in path:
        tree = getattr(tree, step) if dataclasses.is_dataclass(tree) else tree[step]  # type: ignore
    return tree


def parameters(
    node: Any, path: Path = (), words: tuple[str, ...] = (), domain: Domain = REAL
) -> Iterator[Parameter]:
    if isinstance(node, float) or eqx.is_inexact_array(node) and not jnp.iscomplexobj(node):
        yield Parameter(path, words, domain)
    elif isinstance(node, Named):
        for place, (name, value) in enumerate(node.items()):
            yield from parameters(value, (*path, "values", place), (*words, str(name)))
    elif isinstance(node, Constant):
        yield Parameter((*path, "value"), words, domain)
    elif dataclasses.is_dataclass(node) and not isinstance(node, type):
        for field in dataclasses.fields(node):
            # diffrax's solvers and tolerances have no gradient.
            if not field.metadata.get("static") and field.name not in ("solver", "controller"):
                value, own = getattr(node, field.name), field.metadata.get("domain", REAL)
                own = domain if field.metadata.get("level") else own
                given = isinstance(node, AbstractNetworkTerm) and node.is_given
                for each in parameters(value, (*path, field.name), (*words, field.name), own):
                    yield dataclasses.replace(each, is_given=True) if given else each
    elif isinstance(node, tuple | list | dict):
        for place, value in node.items() if isinstance(node, dict) else enumerate(node):
            word = str(place)
            if words[-1:] == ("terms",):
                several = sum(type(term) is type(value) for term in node) > 1
                word = type(value).__name__ + several * f"[{place}]"
            yield from parameters(value, (*path, place), (*words, word))


def accepts(target: Any, name: str) -> bool:
    """Whether a module has a leaf of this name, or a function has such an argument."""
    if isinstance(target, eqx.Module):
        return any(parameter.is_called(name) for parameter in parameters(target))
    return takes_keyword(target, name)


def names_in(target: Any) -> list[str]:
    """The shortest names that `accepts`."""
    if isinstance(target, eqx.Module):
        return [parameter.words[-1] for parameter in parameters(target)]
    return list(inspect.signature(target).parameters)


def takes_keyword(function: Callable[..., Any], name: str) -> bool:
    return name in inspect.signature(function).parameters


def with_values(tree: Any, values: Mapping[str, Any]) -> Any:
    """A module with each named leaf set. A value that a size rule scaled becomes absolute."""
    for name, value in values.items():
        found = [parameter for parameter in parameters(tree) if parameter.is_called(name)]
        if len({type(_follow(tree, parameter.path[:-1])) for parameter in found}) > 1 or (
            len(found) > 1 and found[0].words[0] == "terms"
        ):
            names = [parameter.name for parameter in found]
            raise ValueError(f"parameters: {name!r} could mean any of {names}. Use one of those.")
        for parameter in found:
            tree = parameter.set_in(tree, parameter.domain.check(value, name))
    return tree
