"""Short names for what several public functions take."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxtyping import ArrayLike

type OneOrMore[T] = T | Iterable[T]
"""An axis of a grid."""
type QueryLike = ArrayLike | Mapping[Any, ArrayLike]
"""Vectors `[..., D]`, or several of those by name."""
type Starts = Mapping[Any, ArrayLike] | Sequence[ArrayLike]
"""Vectors for some modules by name or position, or for all in order."""
type Devices = int | Iterable[Any]
"""How many local devices, or which."""
