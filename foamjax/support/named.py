"""Pytree containers."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, dataclass_transform

import equinox as eqx
import jax

Name = str | int


@dataclass_transform(frozen_default=True, field_specifiers=(field, eqx.field))
def pytree[T](cls: type[T]) -> type[T]:
    """A frozen dataclass that JAX can see into. Unlike an Equinox module, it takes next to no time
    to build and to read, which counts where the host handles it for every query."""
    return jax.tree_util.register_dataclass(dataclass(frozen=True)(cls))


@pytree
class Named[T]:
    """Values looked up by name or position. Unlike a dict, it keeps its order under JAX, and
    iterates over the values.

    Attributes:
        names: strings or positions.
        values: one for each name.
    """

    names: tuple[Name, ...] = field(metadata={"static": True})
    values: tuple[T, ...]

    @staticmethod
    def of(values: Mapping[Any, T]) -> "Named[T]":
        """From a mapping, in its order."""
        return Named(tuple(values), tuple(values.values()))

    def map(self, function: Callable[[T], Any]) -> "Named[Any]":
        """`function` of each value, under the same names."""
        return Named(self.names, tuple(map(function, self.values)))

    def __getitem__(self, name: Name) -> T:
        return self.values[position(self.names, name)]

    def __iter__(self) -> Iterator[T]:
        return iter(self.values)

    def __len__(self) -> int:
        return len(self.values)

    def items(self) -> Iterator[tuple[Name, T]]:
        """Each name with its value."""
        return zip(self.names, self.values)


def position(names: tuple[Name, ...], name: Name) -> int:
    if name in names:
        return names.index(name)
    if not isinstance(name, str) and -len(names) <= name < len(names):
        return int(name) % len(names)
    raise ValueError(f"There is nothing named {name!r}. Use one of {list(names)}.")


def replace_fields[T](module: T, **fields: Any) -> T:
    """A copy of a module. Unlike `eqx.tree_at`, it can replace static fields."""
    replaced = copy.copy(module)
    for name, value in fields.items():
        object.__setattr__(replaced, name, value)
    return replaced
