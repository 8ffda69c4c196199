"""The phase equation under any diffrax solver, step size controller and adjoint."""

import dataclasses
from typing import Any, ClassVar, Literal

import diffrax as dfx
import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ..algebra.planar import cis
from ..support.arrays import is_traced
from ..support.hyper import Flag, Scalar
from ..support.promotion import use_standard_promotion
from .brownian import StepNoise
from .circuit import AbstractPhaseDynamics, Circuit, Queries, Rounding, Scores, State, add_exactly
from .oscillate import Oscillate
from .terms import Role

AllPhases = Float[Array, " oscillators"]
"""Those of every module, end to end."""
_Args = tuple[Oscillate, Circuit, Queries, PRNGKeyArray, AllPhases]
"""The last is the origin, from which the solver's y is counted."""
_ONE_STEP_SOLVERS = (
    dfx.AbstractRungeKutta,
    dfx.AbstractSRK,
    dfx.Euler,
    dfx.EulerHeun,
    dfx.ImplicitEuler,
    dfx.ItoMilstein,
    dfx.StratonovichMilstein,
)
_END_TOLERANCE = 100
"""As in `diffeqsolve`, a step that ends within this many float spacings of the end goes there."""


def _by_module(phases: AllPhases, circuit: Circuit) -> tuple[Array, ...]:
    return tuple(jnp.split(phases, np.cumsum(circuit.dims)[:-1]))


def _drift(t: Any, offsets: Any, args: Any) -> AllPhases:
    equation, circuit, queries, key, origin = args
    phases = _by_module(origin + offsets, circuit)
    values, rates = tuple(cis(phase) for phase in phases), []
    seen = values
    if circuit.term_time is not None:
        seen = circuit.delay_vectors(values, [t - circuit.term_time] * len(values))
    for i, (phase, own) in enumerate(zip(phases, values)):
        drive, _ = equation.drive(circuit, i, t, own, seen, queries, jax.random.fold_in(key, i))
        rates.append(equation.velocity(circuit, i, t, phase, drive))
    return jnp.concatenate(rates)


def _drift_per_step(step: Any, phases: Any, args: Any) -> AllPhases:
    inner, times = args
    size = times[1] - times[0]
    return size * _drift(times[0] + size * step, phases, inner)


def _diffusion(t: Any, phases: Any, args: Any) -> lx.AbstractLinearOperator:
    circuit = args[1]
    strengths = (circuit.diffusion(index, t) for index in range(len(circuit.names)))
    parts = [jnp.full(n, 0.0 if each is None else each) for n, each in zip(circuit.dims, strengths)]
    return lx.DiagonalLinearOperator(jnp.concatenate(parts))


class _Carried(eqx.Module):
    """What diffrax's solver and controller pass from step to step."""

    memory: Any
    jumped: Bool[Array, ""]
    control: Any = None
    next_end: Scalar | None = None
    accepted: Bool[Array, ""] | None = None
    settings: Float[Array, " numbers"] | None = None
    """The controller's numbers, so that a run continued under others starts afresh."""


@use_standard_promotion
class Integrate(AbstractPhaseDynamics):
    """Integrates an `Oscillate` equation with diffrax.

    Without an adjoint, it takes the steps that `diffeqsolve` would, one at a time through the
    solver's and the controller's own methods. The batch engine needs single steps, and
    `diffeqsolve` holds host callbacks, which bar the compilation cache.

    Args:
        equation: the phase equation. Its step size is the fixed, or else the first, step.
        solver: a diffrax solver for an ODE, or with `PhaseNoise` for an SDE. The default is Euler,
            or Tsit5 with a controller.
        controller: an adaptive controller, such as `diffrax.PIDController`. Rejected steps count.
        adjoint: a diffrax adjoint. The default needs none, and allows both modes of
            differentiation, with memory that grows as the square root of the steps.

    Raises:
        ValueError: if the solver, controller and adjoint do not go together.

    Examples:
        >>> import diffrax
        >>> model = fj.Network(dynamics=fj.Integrate(fj.Oscillate(0.5), diffrax.Heun()))
    """

    equation: Oscillate
    solver: Any
    controller: Any
    adjoint: Any
    damps_stiff_terms: ClassVar[bool] = False
    in_turn: ClassVar[bool] = False

    def __init__(
        self,
        equation: Oscillate,
        solver: dfx.AbstractSolver | None = None,
        controller: dfx.AbstractStepSizeController | None = None,
        adjoint: dfx.AbstractAdjoint | None = None,
    ):
        if isinstance(controller, dfx.ConstantStepSize):
            controller = None
        if isinstance(controller, dfx.StepTo):
            equation, controller = _convert_step_times(equation, controller.ts), None
        if solver is None:
            solver = dfx.Euler() if controller is None else dfx.Tsit5()
        for name, value, kind, example in (
            ("solver", solver, dfx.AbstractSolver, "Tsit5()"),
            ("controller", controller, dfx.AbstractStepSizeController, "PIDController(1e-3, 1e-3)"),
            ("adjoint", adjoint, dfx.AbstractAdjoint, "RecursiveCheckpointAdjoint()"),
        ):
            if value is not None and not isinstance(value, kind):
                raise ValueError(f"{name} must be an instance like diffrax.{example}: {value!r}.")
        _check_adjoint(adjoint)
        if equation.in_turn:
            raise ValueError("A diffrax solver moves all modules at once. Pass in_turn=False.")
        if controller is not None and not isinstance(solver, dfx.AbstractAdaptiveSolver):
            raise ValueError(
                f"controller needs an error estimate, which {type(solver).__name__} lacks. "
                "Use a solver such as diffrax.Tsit5()."
            )
        self.equation = equation
        self.solver = _completed(solver, controller, adjoint)
        self.controller = controller
        self.adjoint = adjoint

    @property
    def normalize(self) -> bool:
        """Whether h is divided by its RMS rather than by D."""
        return self.equation.normalize

    @property
    def has_default_step(self) -> Flag | bool:
        """Whether no step size was given, and no controller chooses one."""
        return self.controller is None and self.equation.has_default_step

    def next_step(self, circuit: Circuit, state: State, until: Scalar | None) -> Scalar:
        return self.equation.next_step(circuit, state, until)

    def with_step_size(self, size: Scalar) -> "Integrate":
        return eqx.tree_at(lambda each: each.equation, self, self.equation.with_step_size(size))

    @property
    def may_settle(self) -> bool:
        return self.controller is not None or _is_implicit(self.solver)

    @property
    def adjoint_mode(self) -> Literal["forward", "reverse"] | None:
        if self.adjoint is None:
            return None
        return "forward" if isinstance(self.adjoint, dfx.ForwardMode) else "reverse"

    @property
    def shortest_step(self) -> Scalar:
        return self.equation.shortest_step

    def refusal(self, role: Role) -> str | None:
        if role == "delay" and (self.controller is not None or self.adjoint is not None):
            return "needs fixed steps. Pass a step_size, and no controller or adjoint"
        return AbstractPhaseDynamics.refusal(self, role)

    @property
    def _stepper(self) -> Any:
        return _stand_in(self.solver, self.controller, self.adjoint)

    def with_fixed_steps(self) -> "Integrate":
        return Integrate(self.equation, self._stepper)

    def _terms(self, circuit: Circuit, state: State, times: Array) -> Any:
        drift, takes = dfx.ODETerm(_drift), self.solver.term_structure
        noisy = any(circuit.diffusion(i, state.t) is not None for i in range(len(circuit.names)))
        if takes is not dfx.AbstractTerm and not (noisy and _takes_drift_and_noise(self.solver)):
            raise ValueError(
                f"{type(self.solver).__name__} is for another kind of equation"
                f"{', or needs PhaseNoise among the terms' * (not noisy)}. Use a solver such as "
                "diffrax.Heun() or diffrax.Tsit5()."
            )
        if not noisy:
            return drift
        if self.controller is not None:
            raise ValueError("PhaseNoise needs fixed steps. Pass step_size, and no controller.")
        if isinstance(self.adjoint, dfx.BacksolveAdjoint):
            raise ValueError("BacksolveAdjoint cannot replay PhaseNoise. Use the default adjoint.")
        key, shape = state.get_substep_key(jax.random.split(state.key)[0]), (sum(circuit.dims),)
        noise = StepNoise(self.solver, key, state.steps, times, shape)
        return dfx.MultiTerm(drift, dfx.ControlTerm(_diffusion, noise))

    def _problem(self, circuit: Circuit, queries: Queries, state: State) -> tuple[AllPhases, _Args]:
        """The solver's y and arguments. Counting y from the present phases spares small changes
        from rounding, unless the solver remembers earlier values of y."""
        assert state.phases is not None
        phases = jnp.concatenate(state.phases)
        forgets = self.adjoint is None and isinstance(_innermost(self.solver), _ONE_STEP_SOLVERS)
        zero = jnp.zeros_like(phases)
        y, origin = (zero, phases) if forgets else (phases, zero)
        return y, (self.equation, circuit, queries, state.step_key(0), origin)

    def time_at(self, circuit: Circuit, step: Int[Array, ""]) -> Scalar:
        return self.equation.time_at(circuit, step)

    def begin(self, circuit: Circuit, queries: Queries, state: State) -> State:
        state = self.equation.begin(circuit, queries, state)
        y, args = self._problem(circuit, queries, state)
        dt = self.equation.size_of_step(circuit, state.steps)
        end, adaptive = state.t + dt, {}
        terms = self._terms(circuit, state, jnp.stack([state.t, end]))
        if self.controller is not None:
            order = self.solver.error_order(terms)
            end, control = self.controller.init(
                terms, state.t, jnp.array(jnp.inf, end.dtype), y, dt, args, self.solver.func, order
            )
            numbers = jax.tree.leaves(eqx.filter(self.controller, eqx.is_array_like))
            settings = jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, numbers)])
            adaptive = {"control": control, "next_end": end, "accepted": True, "settings": settings}
        carried = _Carried(self._stepper.init(terms, state.t, end, y, args), False, **adaptive)  # type: ignore
        carried = jax.tree.map(jnp.asarray, carried)
        return dataclasses.replace(state, solver=carried, result=dfx.RESULTS.successful)

    def resume(self, earlier: State, fresh: State) -> State:
        shapes = [jax.tree.map(jnp.shape, each.solver) for each in (earlier, fresh)]
        if not eqx.tree_equal(*shapes):
            return fresh
        same = jnp.all(earlier.solver.settings == fresh.solver.settings)
        carried = jax.tree.map(lambda *both: jnp.where(same, *both), earlier.solver, fresh.solver)
        # The query or the model may have changed, so a remembered field will not do.
        carried = dataclasses.replace(carried, jumped=jnp.array(True))
        return dataclasses.replace(
            earlier, solver=carried, settled=fresh.settled, result=fresh.result
        )

    def step(
        self, circuit: Circuit, queries: Queries, state: State, until: Scalar | None
    ) -> tuple[State, Scores]:
        y, args = self._problem(circuit, queries, state)
        carried = state.solver
        if self.controller is None:
            later = state.after(self.equation.next_step(circuit, state, until), until)
        else:
            end = _not_past(until, state.t, carried)
            later = dataclasses.replace(state, t=end, steps=state.steps + 1)
        terms = self._terms(circuit, state, jnp.stack([state.t, later.t]))
        new_y, error, _, memory, result = self._stepper.step(
            terms, state.t, later.t, y, args, carried.memory, carried.jumped
        )
        if self.controller is None:
            carried = _Carried(memory, jnp.array(False))
        else:
            error, origin = jnp.where(jnp.isnan(error), jnp.inf, error), args[-1]
            order, ends = self.solver.error_order(terms), (origin + y, origin + new_y)
            accepted, t, next_end, jumped, control, verdict = self.controller.adapt_step_size(
                state.t, later.t, *ends, args, error, order, carried.control
            )
            new_y, memory, jumped, result = jax.tree.map(
                lambda new, old: jnp.where(accepted, new, old),
                (new_y, memory, jumped, result),
                (y, carried.memory, carried.jumped, dfx.RESULTS.successful),
            )
            result = dfx.RESULTS.where(result == dfx.RESULTS.successful, verdict, result)
            later = dataclasses.replace(later, t=t if until is None else jnp.minimum(t, until))
            carried = _Carried(memory, jumped, control, next_end, accepted, carried.settings)
        assert state.phases is not None and state.rounding.phases is not None
        phases, dropped = map(jnp.concatenate, (state.phases, state.rounding.phases))
        phases, dropped = add_exactly(phases, dropped, new_y - y)
        later = dataclasses.replace(later, solver=jax.tree.map(jnp.asarray, carried))
        later = _moved(later, circuit, phases, dropped, result)
        # A solver's stages are out of reach, so the readout is taken from the state.
        scores = tuple(w.score(v) for w, v in zip(circuit.words, later.values))
        return later, tuple(each * jnp.where(later.settled, jnp.nan, 1) for each in scores)

    def run(
        self, circuit: Circuit, queries: Queries, state: State, steps: int, until: Scalar | None
    ) -> State:
        """`steps` steps through `diffrax.diffeqsolve`, which applies the adjoint."""
        _check_adjoint(self.adjoint)  # Loading a model bypasses the constructor.
        phases, args = self._problem(circuit, queries, state)
        sizes = self.equation.size_of_step(circuit, state.steps + jnp.arange(steps))
        times = state.t + jnp.concatenate([jnp.zeros(1), jnp.cumsum(sizes)])
        if (self.controller is None) != (until is None):
            raise ValueError(
                "With an adjoint, pass until= for adaptive steps, and max_steps alone for fixed."
            )
        terms, begin, end = self._terms(circuit, state, times), state.t, times[-1]
        if self.controller is not None:
            controller, first, end = self.controller, jax.lax.stop_gradient(sizes[0]), until
        elif isinstance(self.adjoint, dfx.BacksolveAdjoint):
            # This adjoint differentiates the field but not the times, so time is counted in steps.
            terms, args = dfx.ODETerm(_drift_per_step), (args, times)
            controller, first, begin, end = dfx.ConstantStepSize(), 1.0, 0.0, float(steps)
            if self.equation.step_size.ndim:
                raise ValueError("BacksolveAdjoint takes one step size. Use the default adjoint.")
        else:
            controller, first = dfx.StepTo(times), None
        if isinstance(self.adjoint, dfx.BacksolveAdjoint):
            # It also trips over empty tuples among the arguments, so it gets only their leaves.
            (args, layout), field = jax.tree.flatten(args), terms.vector_field
            terms = dfx.ODETerm(lambda t, y, leaves: field(t, y, layout.unflatten(leaves)))
        solution: Any = dfx.diffeqsolve(
            terms,
            self._stepper,
            begin,
            end,  # type: ignore
            first,
            phases,
            args,
            stepsize_controller=controller,
            adjoint=self.adjoint,
            max_steps=steps,
            throw=False,
        )
        reached = times[-1] if self.controller is None else solution.ts[-1]
        taken = (state.steps + solution.stats["num_steps"]).astype(state.steps.dtype)
        # Running out of steps is no failure here, since they are counted out.
        counted_out = solution.result == dfx.RESULTS.max_steps_reached
        result = dfx.RESULTS.where(counted_out, dfx.RESULTS.successful, solution.result)
        later = dataclasses.replace(state, t=reached, steps=taken)
        return _moved(later, circuit, solution.ys[-1], jnp.zeros_like(phases), result)


def _check_adjoint(adjoint: Any) -> None:
    if isinstance(adjoint, dfx.ImplicitAdjoint):
        raise ValueError(
            "adjoint=ImplicitAdjoint() assumes an isolated fixed point, but a network's stable "
            "states rotate or have a phase symmetry, so its gradient is wrong. Omit adjoint."
        )


def _convert_step_times(equation: Oscillate, times: Array) -> Oscillate:
    """The equation with a step for each interval of a `diffrax.StepTo`."""
    if not is_traced(equation.has_default_step) and not equation.has_default_step:
        raise ValueError("controller=StepTo(ts) sets every step. Pass no step_size with it.")
    if not is_traced(times) and (first := np.asarray(times)[0]) != 0:
        raise ValueError(f"controller=StepTo(ts) has ts[0]={first}, but a trial starts at t=0.")
    # A traced first time cannot be refused, so a nonzero one makes the trial diverge.
    sizes = jnp.where(times[0] == 0, jnp.diff(times), jnp.nan)
    return Oscillate(sizes, equation.in_turn, equation.normalize)


def _moved(
    state: State, circuit: Circuit, phases: AllPhases, dropped: AllPhases, result: Any
) -> State:
    """The state at new phases. The first failure ends the trial."""
    result = dfx.RESULTS.where(state.settled, state.result, result)
    return dataclasses.replace(
        state,
        values=tuple(map(cis, _by_module(phases, circuit))),
        phases=_by_module(phases, circuit),
        rounding=Rounding(state.rounding.t, _by_module(dropped, circuit)),
        result=result,
        settled=result != dfx.RESULTS.successful,
    )


def _not_past(until: Scalar | None, t: Scalar, carried: _Carried) -> Any:
    """Where an adaptive step ends. After a rejection, it goes only halfway to `until`."""
    if until is None:
        return carried.next_end
    floor = until - _END_TOLERANCE * jnp.spacing(jax.lax.stop_gradient(until))
    clipped = jnp.where(carried.accepted, until, t + 0.5 * (until - t))  # type: ignore
    return jnp.where((carried.next_end > floor) & (t < until), clipped, carried.next_end)  # type: ignore


def _innermost(solver: Any) -> Any:
    return _innermost(solver.solver) if isinstance(solver, dfx.HalfSolver) else solver


def _is_implicit(solver: Any) -> bool:
    return isinstance(_innermost(solver), dfx.AbstractImplicitSolver)


def _takes_drift_and_noise(solver: Any) -> bool:
    solver = _innermost(solver)
    for_sdes = isinstance(solver, dfx.AbstractItoSolver | dfx.AbstractStratonovichSolver)
    return for_sdes and not isinstance(solver, dfx.AbstractFosterLangevinSRK)


def _stand_in(solver: Any, controller: Any, adjoint: Any) -> Any:
    """The solver that takes the same steps as this one, and can do so here."""
    if isinstance(solver, dfx.HalfSolver):
        inner = _completed(solver.solver, controller, adjoint)
        return dfx.HalfSolver(_stand_in(inner, controller, adjoint))
    # Milstein's correction is zero for additive noise, and Itô's form of it takes D³ of memory.
    return dfx.Euler() if isinstance(solver, dfx.ItoMilstein) else solver


def _completed(solver: Any, controller: Any, adjoint: Any) -> Any:
    """The solver with the settings that `diffeqsolve` would otherwise supply."""
    if isinstance(solver, dfx.AbstractImplicitSolver):
        solver = _with_tolerances(solver, controller)
    if adjoint is None and getattr(solver, "scan_kind", "") is None:
        # diffrax's own loop over stages cannot be differentiated forward, nor inside pmap.
        kind = "bounded" if isinstance(solver, dfx.AbstractRungeKutta) else "lax"
        solver = eqx.tree_at(lambda s: s.scan_kind, solver, kind, is_leaf=lambda x: x is None)
    return solver


def _with_tolerances(solver: Any, controller: Any) -> Any:
    """Fills in the root finder's tolerances that diffrax takes from the controller."""
    unset = dfx.Kvaerno3().root_finder.rtol
    given = {
        name: getattr(controller, name, None)
        for name in ("rtol", "atol", "norm")
        if getattr(solver.root_finder, name) is unset
    }
    if None in given.values():
        raise ValueError(
            f"{type(solver).__name__} needs a controller, or a root_finder with tolerances."
        )
    for name, value in given.items():
        solver = eqx.tree_at(lambda s, name=name: getattr(s.root_finder, name), solver, value)
    return solver
