"""The phase equation by long steps, each solved exactly with the field held."""

import dataclasses
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from ..algebra.planar import TINY, Planar, cis
from ..support.hyper import POSITIVE, Flag, Scalar, flag
from ..support.promotion import use_standard_promotion
from .circuit import AbstractPhaseDynamics, Circuit, Queries, Scores, State
from .oscillate import Oscillate
from .terms import Phases


@use_standard_promotion
class Relax(AbstractPhaseDynamics):
    """Samples a module's field, holds it for a step, and lets the oscillators settle toward it.

    Under a held field, dφ/dt = ω + |h| sin(arg h − φ) is Adler's equation, which has a closed form.
    So no step overshoots, however long it is, and one field evaluation can carry a phase all the
    way to a new candidate. Phase terms are held too, as ω and a spring of their stiffness. That
    keeps the equation's fixed points, and is exact for a constant detuning; otherwise only short
    steps follow their motion. Recorded phases lie in [−π, π].

    Args:
        hold: how long each field is held: one time, or one for each step. The default is 6, and
            is divided into as many substeps as the terms need.
        in_turn: each module sees the others' newest states, rather than all moving at once.
        normalize: divide h by its RMS rather than by D, as nonlinear clean-ups need.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.Network(dynamics=fj.Relax(hold=3))
    """

    hold: Float[Array, "*steps"] = eqx.field(metadata=POSITIVE.metadata)
    in_turn: bool = eqx.field(static=True)
    normalize: bool = eqx.field(static=True)
    scaled_by_rule: Flag = eqx.field(default_factory=lambda: flag(False), compare=False)
    """Whether `hold` is the default."""
    damps_stiff_terms: ClassVar[bool] = True

    def __init__(
        self, hold: ArrayLike | None = None, in_turn: bool = True, normalize: bool = False
    ):
        self.hold = POSITIVE.check(6.0 if hold is None else hold, "hold", 1)
        self.scaled_by_rule = flag(hold is None)
        self.in_turn = in_turn
        self.normalize = normalize

    @property
    def equation(self) -> Oscillate:
        """The phase equation that its steps solve."""
        return Oscillate(self.hold, self.in_turn, self.normalize)

    @property
    def has_default_step(self) -> Flag:
        """Whether no `hold` was given."""
        return self.scaled_by_rule

    def rule(self, size: int, real_dim: int, factors: int) -> float:
        """The default hold is the same for every problem."""
        return 1.0

    def next_step(self, circuit: Circuit, state: State, until: Scalar | None) -> Scalar:
        return self.equation.next_step(circuit, state, until)

    def with_step_size(self, size: Scalar) -> "Relax":
        return Relax(size, self.in_turn, self.normalize)

    @property
    def shortest_step(self) -> Scalar:
        return self.hold.min()

    def time_at(self, circuit: Circuit, step: Int[Array, ""]) -> Scalar:
        return self.equation.time_at(circuit, step)

    def begin(self, circuit: Circuit, queries: Queries, state: State) -> State:
        # The steps turn phasors, so angles are worked out only for the terms that read them.
        return dataclasses.replace(
            state, values=self.equation.begin(circuit, queries, state).values
        )

    def step(
        self, circuit: Circuit, queries: Queries, state: State, until: Scalar | None
    ) -> tuple[State, Scores]:
        equation, t = self.equation, state.t
        dt = equation.next_step(circuit, state, until)

        def move(index: int, seen: tuple[Planar, ...]) -> tuple[Planar, Planar]:
            cleanup_key, noise_key = jax.random.split(state.step_key(index))
            old, stiffness = state.values[index], circuit.stiffness(index, t)
            drive, score = equation.drive(circuit, index, t, old, seen, queries, cleanup_key)
            detuned = bool(circuit.terms_on(index, "velocity"))
            detuning = circuit.local_velocity(index, t, old.angle()) if detuned else None
            half_turn = _half_turn(Planar(drive.re + stiffness, drive.imag), detuning, dt)
            turn = half_turn * half_turn
            moved = (old * turn).unit_modulus()
            if (strength := circuit.diffusion(index, t)) is not None:
                restoring = (drive * turn.unit_modulus().conj()).re + stiffness
                spread = strength * jnp.sqrt(_time_remembered(restoring, dt))
                noise = jax.random.normal(state.get_substep_key(noise_key), spread.shape)
                moved *= cis(spread * noise)
            return moved, score

        values, scores = self.each_module(circuit, state, move, dt)
        return state.after(dt, until, values=values), scores


def _half_turn(held: Planar, detuning: Phases | float | None, dt: Scalar) -> Planar:
    """A number whose angle is half of θ(dt), where dθ/dt = detuning + Im(held e^{−iθ}) from 0."""
    one = Planar(jnp.ones(()))
    if detuning is None:
        pull = held.modulus()
        return held * (jnp.tanh(pull * dt / 2) / pull) + one
    # A pull weaker than the detuning cannot lock, and the hyperbolic functions turn circular.
    margin = held.power() - detuning**2
    rate = jnp.sqrt(jnp.abs(margin) + TINY)
    slipping = cis(rate * dt / 2)
    cosine = jnp.where(margin >= 0, 1, slipping.re)
    sine = jnp.where(margin >= 0, jnp.tanh(rate * dt / 2), slipping.imag)
    return Planar(held.re, held.imag + detuning) * (sine / rate) + one * cosine


def _time_remembered(restoring: Phases, dt: Scalar) -> Phases:
    """How long a stretch of Brownian kicks still shows after `dt`, under this restoring rate.

    The pull forgets early kicks, as in an Ornstein-Uhlenbeck process.
    """
    decay = jnp.maximum(2 * restoring * dt, 1e-6)
    return dt * -jnp.expm1(-decay) / decay
