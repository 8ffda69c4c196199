"""Phase noise as diffrax's solvers take it."""

import dataclasses
from typing import Any, ClassVar

import diffrax as dfx
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

_NOISE_SOLVERS = (
    dfx.AbstractItoSolver,
    dfx.AbstractStratonovichSolver,
    dfx.AbstractERK,
    dfx.AbstractDIRK,
    dfx.ImplicitEuler,
)
"""Those that ask for a step's own increment. For additive noise, Itô and Stratonovich agree."""
_LEVY_AREAS = {
    dfx.AbstractSpaceTimeLevyArea: dfx.SpaceTimeLevyArea,
    dfx.AbstractSpaceTimeTimeLevyArea: dfx.SpaceTimeTimeLevyArea,
}


class StepNoise(dfx.AbstractBrownianPath):
    """Brownian increments keyed by the step's number, so that they are smooth in its size.

    Args:
        times: the bounds of the steps, the first of which has the number `first_step`.
    """

    key: PRNGKeyArray
    first_step: Int[Array, ""]
    times: Float[Array, " bounds"]
    shape: tuple[int, ...] = eqx.field(static=True)
    levy_area: Any = eqx.field(static=True)
    pieces: int = eqx.field(static=True)
    """How many equal parts the solver may cut a step into."""
    t0: ClassVar[float] = -jnp.inf
    t1: ClassVar[float] = jnp.inf

    def __init__(
        self,
        solver: Any,
        key: PRNGKeyArray,
        first_step: Array,
        times: Array,
        shape: tuple[int, ...],
    ):
        self.key, self.first_step, self.times, self.shape = key, first_step, times, shape
        self.pieces = 1
        while isinstance(solver, dfx.HalfSolver):
            solver, self.pieces = solver.solver, 2 * self.pieces
        if not isinstance(solver, _NOISE_SOLVERS):
            raise ValueError(
                f"{type(solver).__name__} would give PhaseNoise the wrong variance. Use a solver "
                "for SDEs, such as diffrax.Heun() or diffrax.ShARK()."
            )
        wanted: Any = getattr(solver, "minimal_levy_area", None)
        self.levy_area = _LEVY_AREAS.get(wanted, dfx.BrownianIncrement)

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True, use_levy: bool = False) -> Any:
        place = jnp.sum(self.times[1:-1] <= (t0 + t1) / 2)
        key, length = jax.random.fold_in(self.key, self.first_step + place), t1 - t0
        if self.pieces == 1:
            path, span = dfx.UnsafeBrownianPath(self.shape, key, self.levy_area), (0.0, 1.0)
        else:
            # The parts of a step must add up to the whole, which a tree of bridges ensures.
            start, length = self.times[place], self.times[place + 1] - self.times[place]
            shares = (jnp.array([t0, t1]) - start) / jnp.where(length > 0, length, 1)
            span = lax.stop_gradient(jnp.round(shares * self.pieces) / self.pieces)
            path = dfx.VirtualBrownianTree(
                0.0, 1.0, 1 / self.pieces, self.shape, key, self.levy_area
            )
        scale = jnp.sqrt(jnp.where(length > 0, length, 1)) * (length > 0)
        increment = jax.tree.map(
            lambda part: part * scale, path.evaluate(span[0], span[1], left, use_levy)
        )
        return dataclasses.replace(increment, dt=t1 - t0) if use_levy else increment
