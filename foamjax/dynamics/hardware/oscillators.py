"""Imperfect oscillators. Rates are in the units of `Oscillate`, where a pure word pulls at 1."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from ...algebra.planar import TINY, Planar, cis
from ...support.hyper import NON_NEGATIVE, POSITIVE, REAL, Scalar
from ...support.named import Name, Named
from ...support.promotion import use_standard_promotion
from ..stateful import AbstractStateful
from ..terms import AbstractTerm, Phases, Role
from .base import BITS, AbstractHardware
from .rounding import nearest_phases


@use_standard_promotion
class _AbstractScatter(AbstractHardware, AbstractStateful):
    """Its state is a standard normal number for each oscillator of a chip."""

    per_chip: ClassVar[bool] = True

    def init(self, key: PRNGKeyArray, module: int, states: Named[Planar]) -> Phases:
        return jax.random.normal(key, states.values[module].re.shape)


@use_standard_promotion
class Detuning(_AbstractScatter, AbstractTerm):
    """dφ/dt += ω, where each oscillator of each chip has its own ω ~ N(`offset`, `spread`²).

    Args:
        spread: the standard deviation of ω, in radians for each unit of time.
        offset: its mean: one number, or each oscillator's own frequency, `[D]` or `[modules, D]`.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.FOAM(hardware=fj.Detuning(0.1)).on_chip(7)
    """

    spread: Scalar = eqx.field(metadata=NON_NEGATIVE.metadata)
    offset: Float[Array, "*oscillators"]

    def __init__(self, spread: ArrayLike = 0.0, offset: ArrayLike = 0.0):
        self.spread, self.offset = (
            NON_NEGATIVE.check(spread, "spread"),
            REAL.check(offset, "offset", 2),
        )
        self.state = None

    def applied_to(self, names: tuple[Name, ...], module: int) -> "Detuning":
        if self.offset.ndim < 2:
            return self
        if len(self.offset) != len(names):
            raise ValueError(f"offset has {len(self.offset)} rows, for {len(names)} modules.")
        return eqx.tree_at(lambda term: term.offset, self, self.offset[module])

    def estimate_frequency(self) -> Scalar:
        return abs(self.offset).max() + 3 * self.spread

    def velocity(self, t: Scalar, phase: Phases) -> Phases:
        if self.offset.shape not in ((), phase.shape):
            raise ValueError(
                f"offset has {len(self.offset)} frequencies, for {len(phase)} oscillators."
            )
        return self.offset + self.spread * self.state


@use_standard_promotion
class CouplingMismatch(_AbstractScatter):
    """Each oscillator of each chip feels its field with a gain of its own, N(1, `mismatch`²).

    Args:
        mismatch: the gains' standard deviation.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.FOAM(hardware=fj.CouplingMismatch(0.2))
    """

    mismatch: Scalar = eqx.field(metadata=NON_NEGATIVE.metadata)
    term_role: ClassVar[Role] = "drive"

    def __init__(self, mismatch: ArrayLike = 0.0):
        self.mismatch, self.state = NON_NEGATIVE.check(mismatch, "mismatch"), None

    def gain(self) -> Planar:
        """The real factor on each oscillator's input."""
        return Planar(1 + self.mismatch * self.state)


@use_standard_promotion
class PhaseLag(_AbstractScatter):
    """Sakaguchi's lag: dφ/dt = |h| sin(arg h − φ − α), with α ~ N(`lag`, `lag_spread`²) in radians
    for each oscillator of each chip.

    Args:
        lag: the mean α.
        lag_spread: its standard deviation.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.FOAM(hardware=fj.PhaseLag(0.3))
    """

    lag: Scalar
    lag_spread: Scalar = eqx.field(metadata=NON_NEGATIVE.metadata)
    term_role: ClassVar[Role] = "drive"

    def __init__(self, lag: ArrayLike = 0.0, lag_spread: ArrayLike = 0.0):
        self.lag, self.state = REAL.check(lag, "lag"), None
        self.lag_spread = NON_NEGATIVE.check(lag_spread, "lag_spread")

    def gain(self) -> Planar:
        """The phasor that turns each oscillator's input back by its lag."""
        return cis(-self.lag - self.lag_spread * self.state)


@use_standard_promotion
class PhaseReadout(AbstractHardware):
    """Answers are read from phases rounded to `readout_bits`. The dynamics do not change.

    Args:
        readout_bits: 2 to this power is the number of angles that can be told apart.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.FOAM(hardware=fj.PhaseReadout(2))
    """

    readout_bits: Scalar = eqx.field(metadata=BITS.metadata)
    term_role: ClassVar[Role] = "readout"

    def __init__(self, readout_bits: ArrayLike):
        self.readout_bits = BITS.check(readout_bits, "readout_bits")

    def read(self, vector: Planar) -> Planar:
        """The vector with each phase rounded to `readout_bits`."""
        return nearest_phases(vector, self.readout_bits)


@use_standard_promotion
class StuartLandau(AbstractHardware):
    """Oscillators with amplitudes: dz/dt = μ (1 − |z|²) z + h, beside the terms that turn z.

    As the `stiffness` μ grows, |z| stays at 1 and the phase model returns. It needs Euler steps,
    which are stable for any μ.

    Args:
        stiffness: μ, the rate at which an amplitude returns to 1.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.FOAM(hardware=fj.StuartLandau(5))
    """

    stiffness: Scalar = eqx.field(metadata=POSITIVE.metadata)
    term_role: ClassVar[Role] = "amplitude"

    def __init__(self, stiffness: ArrayLike):
        self.stiffness = POSITIVE.check(stiffness, "stiffness")

    def step(self, value: Planar, drive: Planar, dt: Scalar) -> tuple[Phases, Phases]:
        """The next amplitude, which is negative past the origin, and the field's part of dφ/dt.

        Args:
            value: z.
            drive: h conj(z).
        """
        power = value.power() + TINY
        radius, restoring = jnp.sqrt(power), self.stiffness * (1 - power)
        # Partly implicit, so that a stiff amplitude does not overshoot.
        change = (
            dt * (restoring * radius + drive.re / radius) / (1 + 2 * dt * self.stiffness * power)
        )
        # Near the origin the phase turns faster than a step can follow, so the turn is bounded.
        turning = drive.imag / power
        return radius + change, turning / (1 + (dt * turning * (1 - power)) ** 2)
