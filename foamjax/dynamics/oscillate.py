"""Oscillators: the phase equation, and its fixed Euler steps."""

import dataclasses
import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ..algebra.planar import Planar, cis, in_stacks
from ..support.hyper import POSITIVE, Flag, Scalar, flag
from ..support.promotion import use_standard_promotion
from .circuit import AbstractPhaseDynamics, Circuit, Queries, Rounding, Scores, State, add_exactly
from .rules import step_scale
from .terms import Phases, Role


@use_standard_promotion
class Oscillate(AbstractPhaseDynamics):
    """dφ/dt = Im(h e^{−iφ}) / D + other terms (Kymn's Eq. 2), by Euler-Maruyama steps.

    Time is in units of 1/D, so that one step size suits every D: the paper's t is ours / D.
    Where injection locking grows so strong that a step would overshoot its state, phases move by
    the longest step that does not.

    Args:
        step_size: one size, or one for each step, the last of which repeats. The default is 1, or
            0.5 from five factors on, and is divided into as many substeps as the terms need.
        in_turn: each module sees the others' newest phases, rather than all moving at once.
        normalize: divide h by its RMS rather than by D, as nonlinear clean-ups need.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.Network(dynamics=fj.Oscillate([2.0, 1.0, 0.5]))
    """

    step_size: Float[Array, "*steps"] = eqx.field(metadata=POSITIVE.metadata)
    scaled_by_rule: Flag
    in_turn: bool = eqx.field(static=True)
    normalize: bool = eqx.field(static=True)
    damps_stiff_terms: ClassVar[bool] = True

    def __init__(
        self, step_size: ArrayLike | None = None, in_turn: bool = False, normalize: bool = False
    ):
        self.scaled_by_rule = flag(step_size is None)
        self.step_size = POSITIVE.check(1.0 if step_size is None else step_size, "step_size", 1)
        self.in_turn = in_turn
        self.normalize = normalize

    @property
    def has_default_step(self) -> Flag:
        """Whether no `step_size` was given."""
        return self.scaled_by_rule

    def with_step_size(self, size: Scalar) -> "Oscillate":
        return Oscillate(size, self.in_turn, self.normalize)

    def size_of_step(self, circuit: Circuit, step: Int[Array, "*steps"]) -> Float[Array, "*steps"]:
        """The time that the step of this number takes."""
        sizes = jnp.atleast_1d(self.step_size).astype(float)
        scale = jnp.where(self.scaled_by_rule, step_scale(max(circuit.factor_counts)), 1)
        if len(sizes) == 1:
            return jnp.broadcast_to(scale * sizes[0], step.shape)
        return scale * sizes[jnp.minimum(step, len(sizes) - 1)]

    def rule(self, size: int, real_dim: int, factors: int) -> float:
        """What multiplies `step_size` while it is `scaled_by_rule`."""
        return step_scale(factors)

    @property
    def shortest_step(self) -> Scalar:
        return self.step_size.min() * jnp.where(self.scaled_by_rule, step_scale(math.inf), 1)  # type: ignore

    def refusal(self, role: Role) -> str | None:
        return None

    def time_at(self, circuit: Circuit, step: Int[Array, ""]) -> Scalar:
        return step * self.size_of_step(circuit, jnp.arange(self.step_size.size)).mean()

    def next_step(self, circuit: Circuit, state: State, until: Scalar | None) -> Scalar:
        dt = self.size_of_step(circuit, state.steps)
        if until is None:
            return dt
        return jnp.where(state.t < until, jnp.minimum(dt, until - state.t), dt)

    def drive(
        self,
        circuit: Circuit,
        index: int,
        t: Scalar,
        own: Planar,
        values: tuple[Planar, ...],
        queries: Queries,
        key: PRNGKeyArray,
    ) -> tuple[Planar, Planar]:
        """A module's scaled field as its oscillators see it, h e^{−iφ}, and its scores.

        Args:
            own: the module's present vector.
            values: all modules' vectors, after any delay.
        """
        field, scores = circuit.field(index, t, values, queries, key)
        field = field.unit_rms() if self.normalize else field * (1 / circuit.dims[index])
        for flaw in circuit.terms_on(index, "drive"):
            field *= flaw.gain()
        return field * own.conj(), scores

    def velocity(
        self, circuit: Circuit, index: int, t: Scalar, phase: Phases, drive: Planar
    ) -> Phases:
        """A module's dφ/dt."""
        if circuit.module(index).clamped:
            return jnp.zeros_like(phase)
        # This is |h| sin(arg h − φ), in a form whose gradient is finite at h = 0.
        return drive.imag + circuit.local_velocity(index, t, phase)

    def begin(self, circuit: Circuit, queries: Queries, state: State) -> State:
        def to_phases(rows: Planar) -> tuple[Planar, Array]:
            units = rows.complex().unit_modulus()
            return units, jnp.arctan2(units.imag, units.re)

        values, phases = zip(*in_stacks(to_phases, state.values))
        rounding = Rounding(state.rounding.t, tuple(map(jnp.zeros_like, phases)))
        return dataclasses.replace(state, values=values, phases=phases, rounding=rounding)

    def step(
        self, circuit: Circuit, queries: Queries, state: State, until: Scalar | None
    ) -> tuple[State, Scores]:
        assert state.phases is not None and state.rounding.phases is not None
        dt = self.next_step(circuit, state, until)
        phases, dropped = list(state.phases), list(state.rounding.phases)

        def move(index: int, seen: tuple[Planar, ...]) -> tuple[Planar, Planar]:
            cleanup_key, noise_key = jax.random.split(state.step_key(index))
            own, noise_key = state.values[index], state.get_substep_key(noise_key)
            drive, score = self.drive(circuit, index, state.t, own, seen, queries, cleanup_key)
            span = dt / jnp.maximum(1, dt * circuit.stiffness(index, state.t))
            radius = None
            if (amplitude := circuit.one_term_on(index, "amplitude")) is not None:
                radius, turning = amplitude.step(own, drive, span)
                drive = Planar(drive.re, turning)
            change = span * self.velocity(circuit, index, state.t, phases[index], drive)
            if (strength := circuit.diffusion(index, state.t)) is not None:
                change += strength * jnp.sqrt(span) * jax.random.normal(noise_key, change.shape)
            if radius is not None and not circuit.module(index).clamped:
                change += math.pi * (radius < 0)
            phases[index], dropped[index] = add_exactly(phases[index], dropped[index], change)
            unit = cis(phases[index])
            return unit if radius is None else unit * abs(radius), score

        values, scores = self.each_module(circuit, state, move, dt)
        moved = {"values": values, "phases": tuple(phases), "dropped_phases": tuple(dropped)}
        return state.after(dt, until, **moved), scores
