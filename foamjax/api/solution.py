"""What one trial gives back."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Inexact, Int

from ..dynamics.circuit import Circuit, State
from ..support.arrays import is_traced
from ..support.console import printable
from ..support.hyper import Scalar
from ..support.loops import select
from ..support.named import Name, Named
from ..support.promotion import use_standard_promotion


@use_standard_promotion
class _StateView(eqx.Module):
    state: eqx.AbstractVar[State]

    @property
    @abc.abstractmethod
    def names(self) -> tuple[Name, ...]: ...

    @property
    def t(self) -> Scalar:
        return self.state.t

    @property
    def steps(self) -> Int[Array, ""]:
        """Steps taken, including those of any solution that this one continues."""
        return self.state.steps

    @property
    def vectors(self) -> Named[Inexact[Array, " dim"]]:
        return Named(self.names, tuple(value.array() for value in self.state.values))

    @property
    def phases(self) -> Named[Float[Array, " dim"]]:
        """Each module's angles. Those of `Oscillate` and `Integrate` are not wrapped."""
        return Named(self.names, self.state.phases or tuple(v.angle() for v in self.state.values))


@use_standard_promotion
class Snapshot(_StateView):
    """A trial at one moment, as a recording function sees it: `t`, `steps`, and each module's
    `vectors`, `phases` and `overlaps`.
    """

    state: State
    circuit: Circuit

    @property
    def names(self) -> tuple[Name, ...]:
        """The modules' names."""
        return self.circuit.names

    @property
    def overlaps(self) -> Named[Float[Array, " size"]]:
        """For each module, its state's |cosine| with each of its words."""
        pairs = zip(self.circuit.words, self.circuit.readouts(self.state.values))
        return Named(self.names, tuple(words.overlaps(value) for words, value in pairs))


@use_standard_promotion
class Solution(_StateView):
    """The end of one trial. It has `t`, `steps`, `vectors` and `phases`, and:

    Attributes:
        overlaps: by position or name, the normalised |overlap| with each codeword.
        recording: what `record` asked for, with time as the first axis.
        usable: False if a query was all zero or not finite.
        cut_short: True if `max_steps` ran out before the time `until`.
    """

    state: State
    overlaps: Named[Float[Array, " size"]]
    recording: Any
    usable: Bool[Array, ""]
    cut_short: Bool[Array, ""] | bool = False

    @property
    def names(self) -> tuple[Name, ...]:
        """The modules' names."""
        return self.overlaps.names

    @property
    def finite(self) -> Bool[Array, ""]:
        """False if the dynamics diverged, or a diffrax solver gave up: see `result`."""
        finite = jnp.stack([jnp.isfinite(each).all(-1) for each in self.overlaps]).all(0)
        return finite if self.state.result is None else finite & ~self.state.settled

    @property
    def result(self) -> Any:
        """How the run ended, as a member of `diffrax.RESULTS`, such as `dt_min_reached`."""
        from diffrax import RESULTS  # Importing it is slow, and Euler steps need none of it.

        own = RESULTS.successful if self.state.result is None else self.state.result
        return select(jnp.asarray(self.cut_short), RESULTS.max_steps_reached, own)

    @property
    def indices(self) -> Int[Array, " factors"]:
        """Each module's nearest codeword, unverified, or −1 unless `usable` and `finite`."""
        nearest = jnp.stack([each.argmax(-1) for each in self.overlaps], -1)
        return jnp.where((self.finite & self.usable)[..., None], nearest, -1)

    @printable
    def __repr__(self) -> str:
        if is_traced(self) or not eqx.is_array(self.t) or self.t.ndim:
            return f"Solution(modules={list(self.names)}, batch={getattr(self.t, 'shape', '?')})"
        if not (self.usable and self.finite):
            cause = "the dynamics diverged" if self.usable else "a query is all zero or not finite"
            if self.usable and self.state.result is not None and self.state.settled:
                cause = f"at t = {self.t:g}, the solver gave {self.result}"
            return f"Solution with no answer: {cause}"
        rows = [
            f"  {name}: codeword {index}, overlap {overlap.max():.3f}"
            for (name, overlap), index in zip(self.overlaps.items(), self.indices)
        ]
        return "\n".join([f"Solution after {self.steps} steps, at t = {self.t:g}", *rows])


type Recording = str | Callable[[Snapshot], Any] | tuple[Any, ...] | dict[str, Any]
"""What to record: a name, a function, or several of those."""
