"""Schedules: a strength as a function of time. Any callable `t -> scalar` is one too."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import ArrayLike

from ..support.hyper import POSITIVE, REAL, Domain, Scalar, as_pytree
from ..support.promotion import use_standard_promotion

Schedule = Callable[[Scalar], Scalar]
_LEVEL = REAL.metadata | {"level": True}
"""A value that the schedule takes, which has the domain of whatever is scheduled."""


@use_standard_promotion
class AbstractSchedule(eqx.Module):
    """Subclass this for a schedule with parameters to sweep, tune or save."""

    @abc.abstractmethod
    def __call__(self, t: Scalar) -> Scalar: ...


@use_standard_promotion
class Constant(AbstractSchedule):
    """`value` at all times.

    Args:
        value: the strength.

    Examples:
        >>> float(fj.Constant(2)(10.0))
        2.0
    """

    value: Scalar = eqx.field(metadata=_LEVEL)

    def __init__(self, value: ArrayLike):
        self.value = REAL.check(value, "value")

    def __call__(self, t: Scalar) -> Scalar:
        return self.value


@use_standard_promotion
class Quadratic(AbstractSchedule):
    """t² / τ, the schedule of Kymn's Eq. 5. The paper's τ is this one over D³.

    Args:
        tau: τ, above 0.

    Examples:
        >>> float(fj.Quadratic(tau=50)(10.0))
        2.0
    """

    tau: Scalar = eqx.field(metadata=POSITIVE.metadata)

    def __init__(self, tau: ArrayLike):
        self.tau = POSITIVE.check(tau, "tau")

    def __call__(self, t: Scalar) -> Scalar:
        return t**2 / self.tau


@use_standard_promotion
class Linear(AbstractSchedule):
    """A ramp from `start` to `end` over `duration`, then `end`.

    Args:
        start: the strength at time 0.
        end: the strength from `duration` on.
        duration: a time above 0.

    Examples:
        >>> float(fj.Linear(0, 4, duration=20)(10.0))
        2.0
    """

    start: Scalar = eqx.field(metadata=_LEVEL)
    end: Scalar = eqx.field(metadata=_LEVEL)
    duration: Scalar = eqx.field(metadata=POSITIVE.metadata)

    def __init__(self, start: ArrayLike, end: ArrayLike, duration: ArrayLike):
        self.start = REAL.check(start, "start")
        self.end = REAL.check(end, "end")
        self.duration = POSITIVE.check(duration, "duration")

    def __call__(self, t: Scalar) -> Scalar:
        return self.start + (self.end - self.start) * jnp.minimum(t / self.duration, 1)


@use_standard_promotion
class Exponential(AbstractSchedule):
    """Relaxes from `start` toward `end` with time constant `tau`.

    Args:
        start: the strength at time 0.
        end: the strength that it tends to.
        tau: a time above 0.

    Examples:
        >>> round(float(fj.Exponential(1, 0, tau=10)(10.0)), 2)
        0.37
    """

    start: Scalar = eqx.field(metadata=_LEVEL)
    end: Scalar = eqx.field(metadata=_LEVEL)
    tau: Scalar = eqx.field(metadata=POSITIVE.metadata)

    def __init__(self, start: ArrayLike, end: ArrayLike, tau: ArrayLike):
        self.start = REAL.check(start, "start")
        self.end = REAL.check(end, "end")
        self.tau = POSITIVE.check(tau, "tau")

    def __call__(self, t: Scalar) -> Scalar:
        return self.end + (self.start - self.end) * jnp.exp(-t / self.tau)


type Strength = ArrayLike | Callable[[Scalar], Scalar]
"""A number, or a schedule or other function of time."""


def as_schedule(value: Any, name: str, domain: Domain = REAL) -> Schedule:
    return as_pytree(value, name) if callable(value) else Constant(domain.check(value, name))
