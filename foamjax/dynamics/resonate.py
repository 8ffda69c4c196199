"""Discrete updates: each module jumps to its normalised field."""

import dataclasses
from typing import ClassVar, Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import ArrayLike

from ..algebra.planar import Planar
from ..support.hyper import FRACTION, Flag, Scalar, flag, one_of
from ..support.promotion import use_standard_promotion
from .circuit import AbstractDynamics, Circuit, Queries, Scores, State
from .rules import state_kept

_FIXED_POINT_CHANGE = 1e-4
"""A mean square: above the rounding of bfloat16 products, and below one flipped sign."""


@use_standard_promotion
class Resonate(AbstractDynamics):
    """state ← (1 − keep) · normalise(h) + keep · state. A sweep is one unit of time.

    Args:
        normalize: `"modulus"` gives each element unit modulus (its sign, for real vectors); `"rms"`
            only rescales the whole vector; `"none"` is for a module that scales its own.
        keep: how much of the old state to keep. None takes `SparseResonator`'s rule, and the leaf
            is then the share kept with three factors or more.
        in_turn: each module sees the others' newest states, rather than all moving at once.
        stop_at_fixed_point: end the trial once a sweep changes nothing, as the papers do.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.Network(dynamics=fj.Resonate("rms", keep=0.2))
    """

    keep: Scalar = eqx.field(metadata=FRACTION.metadata)
    normalize: Literal["modulus", "rms", "none"] = eqx.field(static=True)
    in_turn: bool = eqx.field(static=True)
    stop_at_fixed_point: bool = eqx.field(static=True)
    scaled_by_rule: Flag
    has_phases: ClassVar[bool] = False

    def __init__(
        self,
        normalize: str = "modulus",
        keep: ArrayLike | None = 0.0,
        in_turn: bool = True,
        stop_at_fixed_point: bool = False,
    ):
        self.normalize = one_of(normalize, "normalize", "modulus", "rms", "none")
        self.keep = FRACTION.check(state_kept(3) if keep is None else keep, "keep")
        self.scaled_by_rule = flag(keep is None)
        self.in_turn = in_turn
        self.stop_at_fixed_point = stop_at_fixed_point

    @property
    def may_settle(self) -> bool:
        return self.stop_at_fixed_point

    def rule(self, size: int, real_dim: int, factors: int) -> float:
        """What multiplies `keep` while it is `scaled_by_rule`."""
        return state_kept(factors) / state_kept(3)

    def _normalized(self, vector: Planar) -> Planar:
        if self.normalize == "none":
            return vector
        return vector.unit_modulus() if self.normalize == "modulus" else vector.unit_rms()

    def begin(self, circuit: Circuit, queries: Queries, state: State) -> State:
        values = [self._normalized(value) for value in state.values]
        values = [value.complex() if circuit.is_complex else value for value in values]
        return dataclasses.replace(state, values=tuple(values))

    def step(
        self, circuit: Circuit, queries: Queries, state: State, until: Scalar | None
    ) -> tuple[State, Scores]:
        def move(index: int, seen: tuple[Planar, ...]) -> tuple[Planar, Planar]:
            rule = state_kept(circuit.factor_counts[index]) / state_kept(3)
            keep = self.keep * jnp.where(self.scaled_by_rule, rule, 1)
            field, score = circuit.field(index, state.t, seen, queries, state.step_key(index))
            return self._normalized(field) * (1 - keep) + state.values[index] * keep, score

        values, scores = self.each_module(circuit, state, move)
        settled = state.settled
        if self.stop_at_fixed_point:
            changes = [(new - old).power().mean() for new, old in zip(values, state.values)]
            settled = jnp.max(jnp.stack(changes)) < _FIXED_POINT_CHANGE
        return state.after(1, values=values, settled=settled), scores
