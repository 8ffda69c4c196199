"""A network wired to codebooks: the equations that every way of advancing evaluates."""

import abc
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from ..algebra.packing import Words
from ..algebra.planar import Planar
from ..support.hyper import Flag, Scalar
from ..support.named import Name, Named
from ..support.promotion import use_standard_promotion
from .module import AbstractModule, Memory
from .stateful import TermStates, term_key
from .terms import CouplingMatrix, Phases, Role

Queries = Named[Any]
"""Each a `Planar`, or a function of time that gives an array."""
Scores = tuple[Planar, ...]
CLOCK_ERROR = 1e-6
"""A time that falls short of another by a smaller share has reached it."""


class Rounding(eqx.Module):
    """What float rounding has dropped from the running sums, to be added back (Kahan's method)."""

    t: Scalar
    phases: tuple[Phases, ...] | None = None


def add_exactly(total: Array, dropped: Array, change: Array) -> tuple[Array, Array]:
    """total + dropped + change, and what rounding drops from that."""
    change = change + dropped
    new = total + change
    return new, lax.stop_gradient(change - (new - total))


@use_standard_promotion
class State(eqx.Module):
    """Everything that one trial carries from step to step.

    Attributes:
        settled: whether the trial is over, at a fixed point or because its solver gave up.
        solver: whatever else the dynamics carry.
        result: a diffrax solver's result code.
        terms: the states of those terms that have one.
        substep: within a subdivided step, the index of the current substep.
    """

    values: tuple[Planar, ...]
    phases: tuple[Phases, ...] | None
    t: Scalar
    steps: Int[Array, ""]
    key: PRNGKeyArray
    settled: Bool[Array, ""]
    solver: PyTree = None
    rounding: Rounding = eqx.field(default_factory=lambda: Rounding(jnp.zeros(())))
    result: Any = None
    terms: TermStates = ()
    substep: Int[Array, ""] | None = None

    def get_substep_key(self, key: PRNGKeyArray) -> PRNGKeyArray:
        """A stream of `key` for noise that is drawn anew in each substep."""
        if self.substep is None:
            return key
        return jnp.where(self.substep == 0, key, jax.random.fold_in(key, self.substep))

    def step_key(self, module: int) -> PRNGKeyArray:
        """Noise depends on the step's number alone, so that a trial can stop and continue."""
        return jax.random.fold_in(self.key, self.steps * len(self.values) + module)

    def after(self, dt: Any, until: Scalar | None = None, **changes: Any) -> "State":
        """The state a step of `dt` later, with these fields changed."""
        t, dropped = add_exactly(self.t, self.rounding.t, dt)
        if until is not None:
            arrived = (self.t < until) & (dt >= until - self.t)
            t, dropped = jnp.where(arrived, until, t), jnp.where(arrived, 0, dropped)
        rounding = Rounding(dropped, changes.pop("dropped_phases", None))
        return dataclasses.replace(self, t=t, steps=self.steps + 1, rounding=rounding, **changes)


@use_standard_promotion
class Circuit(eqx.Module):
    """Modules, their memories and the terms between them."""

    terms: tuple[Any, ...]
    modules: tuple[AbstractModule, ...]
    memories: tuple[Memory, ...]
    names: tuple[Name, ...] = eqx.field(static=True)
    source: tuple[int, ...] = eqx.field(static=True)
    """Each module's place in `modules` and `memories`, which modules alike share."""
    is_complex: bool = eqx.field(static=True)
    factor_counts: tuple[int, ...] = eqx.field(static=True)
    """The R of each module's size rules."""
    term_states: TermStates = ()
    term_time: Scalar | None = None
    """When the terms had those states."""

    def module(self, index: int) -> AbstractModule:
        """The module at this position."""
        return self.modules[self.source[index]]

    def memory(self, index: int) -> Memory:
        """The prepared codebook of the module at this position."""
        return self.memories[self.source[index]]

    @property
    def words(self) -> tuple[Words, ...]:
        """Each module's codewords."""
        return tuple(self.memories[place].words for place in self.source)

    @property
    def dims(self) -> tuple[int, ...]:
        """Each module's D."""
        return tuple(words.vectors.re.shape[-1] for words in self.words)

    def at(self, state: State) -> "Circuit":
        """With its terms in a trial's present states."""
        return (
            self
            if not state.terms
            else dataclasses.replace(self, term_states=state.terms, term_time=state.t)
        )

    def on_chip(self, chip: PRNGKeyArray) -> "Circuit":
        """With its weights in that chip's cells, of which each module has its own."""
        places = [place for place, term in enumerate(self.terms) if term.term_role == "weights"]
        if not places:
            return self
        modules, memories = tuple(map(self.module, range(len(self.names)))), []
        for index, module in enumerate(modules):
            crossbar, memory = self.one_term_on(index, "weights"), self.memory(index)
            key = term_key(chip, places[0], index)
            memories.append(memory if crossbar is None else module.in_cells(memory, crossbar, key))
        source = tuple(range(len(modules)))
        return dataclasses.replace(self, modules=modules, memories=tuple(memories), source=source)

    def with_thresholds_raised(self, shift: Scalar) -> "Circuit":
        """A copy in which every clean-up is stricter by `shift`."""
        memories = tuple(
            dataclasses.replace(memory, level=module.cleanup.raised(memory.level, shift))
            if module.cleanup is not None and memory.level is not None
            else memory
            for module, memory in zip(self.modules, self.memories)
        )
        return dataclasses.replace(self, memories=memories)

    def terms_on(self, index: int, role: Role) -> list[Any]:
        """The terms that play this role for a module, each in its state for that module."""
        states, found = self.term_states[index] if self.term_states else {}, []
        for place, given in enumerate(self.terms):
            term = given.applied_to(self.names, index)
            if term is not None and term.term_role == role:
                found.append(term.with_state(states[place]) if place in states else term)
        return found

    def one_term_on(self, index: int, role: Role) -> Any:
        """For a role whose terms cannot add up."""
        terms = self.terms_on(index, role)
        if len(terms) > 1:
            name = type(terms[0]).__name__
            raise ValueError(
                f"The module {self.names[index]!r} has more than one {name}. Keep one."
            )
        return terms[0] if terms else None

    def delay_vectors(
        self, vectors: tuple[Planar, ...], elapsed: Sequence[Scalar | float]
    ) -> tuple[Planar, ...]:
        """The vectors as couplings and fields read them, given each module's time in this step."""
        delays = (self.one_term_on(index, "delay") for index in range(len(vectors)))
        return tuple(
            vector if delay is None or delay.is_per_edge else delay.read_history(vector, time)
            for vector, delay, time in zip(vectors, delays, elapsed)
        )

    @property
    def is_read_from_states(self) -> bool:
        """Whether the scores within a step are no fit readout."""
        return any(term.term_role in ("weights", "readout") for term in self.terms)

    def readouts(self, values: tuple[Planar, ...]) -> tuple[Planar, ...]:
        """The modules' vectors as they are measured."""
        meters = (self.one_term_on(index, "readout") for index in range(len(values)))
        return tuple(v if meter is None else meter.read(v) for v, meter in zip(values, meters))

    def field(
        self, index: int, t: Scalar, values: tuple[Planar, ...], queries: Queries, key: PRNGKeyArray
    ) -> tuple[Planar, Planar]:
        """A module's field h, and the scores of its codewords."""
        memory, dim = self.memory(index), self.dims[index]
        u, delay = self.sum_inputs(index, t, values, queries), self.one_term_on(index, "delay")
        read_edges = None
        if delay is not None and delay.is_per_edge:
            assert self.term_time is not None
            read_edges = functools.partial(delay.read_edges, values[index], t - self.term_time)
        direct = self.sum_fields(index, t, values, read_edges)
        if u is None:
            recalled, scores = values[index] * 0.0, memory.operand.score(values[index], key)
        else:
            recalled, scores = self.module(index).recall(memory, u, key)
        return recalled + direct * dim if direct else recalled, scores

    def sum_inputs(
        self, index: int, t: Scalar, vectors: tuple[Planar, ...], queries: Queries
    ) -> Planar | None:
        """The input u to a module's memory, from all of its couplings."""
        now = queries.map(lambda query: Planar.of(query(t)) if callable(query) else query)  # type: ignore
        states, terms = Named(self.names, vectors), self.terms_on(index, "input")
        return self._sum_parts(index, [term.input(t, index, states, now) for term in terms])

    def sum_fields(
        self, index: int, t: Scalar, vectors: tuple[Planar, ...], read_edges: Any = None
    ) -> Planar | None:
        """The share of h / D that bypasses a module's memory.

        Args:
            read_edges: gives the delayed source of each edge of a `CouplingMatrix`.
        """
        states = Named(self.names, vectors)
        parts = [
            term.compute_delayed_field(t, read_edges)
            if read_edges is not None and isinstance(term, CouplingMatrix)
            else term.field(t, index, states)
            for term in self.terms_on(index, "field")
        ]
        return self._sum_parts(index, parts)

    def _sum_parts(self, index: int, parts: list[Planar | None]) -> Planar | None:
        present, dim = [part for part in parts if part is not None], self.dims[index]
        for part in present:
            if part.re.shape[-1:] not in ((), (1,), (dim,)):
                raise ValueError(
                    f"A term gives the module {self.names[index]!r} a vector of dimension "
                    f"{part.re.shape[-1]}, but its codewords have {dim}. Are they transposed?"
                )
        return functools.reduce(operator.add, present) if present else None

    def local_velocity(self, index: int, t: Scalar, phase: Phases) -> Phases | float:
        """The sum of the velocity terms on the module at this position."""
        return sum(term.velocity(t, phase) for term in self.terms_on(index, "velocity"))

    def stiffness(self, index: int, t: Scalar) -> Scalar | float:
        """The sum of the stiffnesses of those terms."""
        return sum(term.stiffness(t) for term in self.terms_on(index, "velocity"))

    def diffusion(self, index: int, t: Scalar) -> Scalar | None:
        """The strength of a module's phase noise. Independent sources add in variance."""
        strengths = [term.strength(t) for term in self.terms_on(index, "diffusion")]
        if not strengths or self.module(index).clamped:
            return None
        return jnp.asarray(functools.reduce(jnp.hypot, strengths), float)


@use_standard_promotion
class AbstractDynamics(eqx.Module):
    """A way to advance the modules' states, given their fields.

    Attributes:
        has_phases: whether the states are oscillators, on which phase terms can act.
        in_turn: whether each module sees the others' newest states.
    """

    has_phases: eqx.AbstractClassVar[bool]
    in_turn: eqx.AbstractVar[bool]

    @property
    def may_settle(self) -> bool:
        """Whether a step can end the trial."""
        return False

    @property
    def adjoint_mode(self) -> Literal["forward", "reverse"] | None:
        """The only way in which it can be differentiated, if it has a loop of its own: `run`."""
        return None

    def run(
        self, circuit: Circuit, queries: Queries, state: State, steps: int, until: Scalar | None
    ) -> State:
        """Many steps at once, for dynamics with an `adjoint_mode`."""
        raise NotImplementedError

    @property
    def shortest_step(self) -> Scalar | float:
        """The least time that a step takes, which sizes a delay's history."""
        return 1.0

    def refusal(self, role: Role) -> str | None:
        """Why it cannot run a term of this role, if it cannot."""
        if role in ("velocity", "diffusion", "drive", "amplitude") and not self.has_phases:
            return (
                "acts on phases, which a resonator lacks. Use oscillators, such as FOAM(terms=...)"
            )
        if role == "amplitude":
            return "needs Euler steps. Pass a step_size, and no hold or diffrax object"
        return None

    def with_fixed_steps(self) -> "AbstractDynamics":
        """The same dynamics, with no step ever rejected or resized."""
        return self

    def time_at(self, circuit: Circuit, step: Int[Array, ""]) -> Scalar:
        """About when a trial reaches this step."""
        return step.astype(float)

    def resume(self, earlier: State, fresh: State) -> State:
        """The state to go on from, given an earlier run's and one begun anew at its vectors."""
        same_kind = jax.tree.structure(earlier) == jax.tree.structure(fresh)
        return dataclasses.replace(earlier, settled=fresh.settled) if same_kind else fresh

    @abc.abstractmethod
    def begin(self, circuit: Circuit, queries: Queries, state: State) -> State:
        """Completes a state whose `values` are the raw starting vectors."""

    @abc.abstractmethod
    def step(
        self, circuit: Circuit, queries: Queries, state: State, until: Scalar | None
    ) -> tuple[State, Scores]:
        """One sweep or solver step, not past the time `until`, and the scores that it used."""

    def each_module(
        self,
        circuit: Circuit,
        state: State,
        move: Callable[[int, tuple[Planar, ...]], tuple[Planar, Planar]],
        dt: Scalar | float = 1.0,
    ) -> tuple[tuple[Planar, ...], Scores]:
        """The new states and the scores, from `move(index, the states that it sees)` for each
        module, in a step of `dt`. A clamped one stays as it is."""
        values, scores = list(state.values), []
        for index in range(len(values)):
            ahead = [dt if self.in_turn and other < index else 0.0 for other in range(len(values))]
            present = tuple(values) if self.in_turn else state.values
            moved, score = move(index, circuit.delay_vectors(present, ahead))
            values[index] = values[index] if circuit.module(index).clamped else moved
            scores.append(score)
        return tuple(values), tuple(scores)


@use_standard_promotion
class AbstractPhaseDynamics(AbstractDynamics):
    """A way to integrate the phase equation, whose default step a network may subdivide.

    Attributes:
        normalize: whether h is divided by its RMS rather than by D.
        has_default_step: whether the user gave no step size.
        damps_stiff_terms: whether a step is stable at any `stiffness`.
    """

    normalize: eqx.AbstractVar[bool]
    has_default_step: eqx.AbstractVar[Flag | bool]
    damps_stiff_terms: eqx.AbstractClassVar[bool]
    has_phases: ClassVar[bool] = True

    @abc.abstractmethod
    def next_step(self, circuit: Circuit, state: State, until: Scalar | None) -> Scalar:
        """The time that the coming step takes, cut short to end at `until`."""

    @abc.abstractmethod
    def with_step_size(self, size: Scalar) -> "AbstractPhaseDynamics":
        """The same dynamics, with every step of this size."""
