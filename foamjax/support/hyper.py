"""Hyperparameters are array leaves, so they take gradients and changing them compiles nothing."""

import math
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .arrays import check_unmasked, is_traced

Scalar = Float[Array, ""]
Flag = Bool[Array, ""]


@dataclass(frozen=True)
class Domain:
    """The values that a hyperparameter may take. Tuning keeps it there."""

    description: str
    low: float = -math.inf
    high: float = math.inf
    includes_low: bool = True
    whole: bool = False

    @property
    def metadata(self) -> dict[str, "Domain"]:
        """Declares a field's domain, as `eqx.field(metadata=...)`."""
        return {"domain": self}

    def check(self, value: Any, name: str, max_ndim: int = 0) -> Array:
        if not is_traced(value):
            check_unmasked(value, name)
            number = np.asarray(value)
            if jnp.issubdtype(number.dtype, jnp.floating):
                number = number.astype(float)  # NumPy does not count bfloat16 among its floats.
            valid = number.dtype.kind in "iuf" and number.size and number.ndim <= max_ndim
            if valid:
                above = number >= self.low if self.includes_low else number > self.low
                valid = np.all(np.isfinite(number) & above & (number < self.high))
                valid = valid and not (self.whole and np.any(number % 1))
            if not valid:
                raise ValueError(f"{name} must be {self.description}, not {value!r}.")
            return _known(number.astype(float))
        return jnp.asarray(value, float)


REAL = Domain("a finite number")
POSITIVE = Domain("a finite number above 0", 0, includes_low=False)
NON_NEGATIVE = Domain("a finite number of at least 0", 0)
FRACTION = Domain("at least 0 and under 1", 0, 1)


def positive() -> Any:
    """Declares a field of your own class as positive, which `tune` then keeps it.

    Returns:
        A field, to assign in an Equinox module's body.

    Examples:
        >>> class Leak(fj.AbstractTerm):
        ...     rate: jax.Array = fj.positive()
        ...
        ...     def velocity(self, t, phase):
        ...         return -self.rate * jax.numpy.sin(phase)
        >>> float(Leak(0.5).rate)
        0.5
    """
    return eqx.field(metadata=POSITIVE.metadata, converter=lambda x: POSITIVE.check(x, "value", 9))


def flag(value: bool) -> Flag:
    """A switch held as a leaf, so that flipping it compiles nothing."""
    return _known(np.asarray(value))


def _known(value: np.ndarray) -> Array:
    """An array that can still be read if it is made under `jit`."""
    with jax.ensure_compile_time_eval():
        return jax.device_put(value)


def one_of(value: Any, name: str, *choices: str) -> Any:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")
    return value


def as_pytree(function: Any, name: str) -> Any:
    """A callable that can cross `jax.jit`. Modules keep their leaves; functions become static."""
    if not callable(function):
        raise ValueError(f"{name} must be callable, not {function!r}.")
    is_leaf = jax.tree_util.treedef_is_leaf(jax.tree.structure(function))
    return function if isinstance(function, eqx.Module) or not is_leaf else Function(function)


class Function(eqx.Module):
    """A plain function, held as a static field."""

    function: Any = eqx.field(static=True)

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)
