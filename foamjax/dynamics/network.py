"""A network: architecture and hyperparameters, with no data."""

import dataclasses
import operator
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray, UInt32

from ..algebra.codebook import CodebookSet
from ..algebra.layout import Layout
from ..algebra.operations import standardize
from ..algebra.planar import Planar
from ..support.arrays import any_complex, is_traced, key_from, whole_number
from ..support.hyper import Scalar, one_of
from ..support.named import Name, Named, position, replace_fields
from ..support.promotion import use_standard_promotion
from ..support.tracing import Sealed
from .binding import Binding
from .circuit import AbstractDynamics, AbstractPhaseDynamics, Circuit, Queries, Scores, State
from .composition import Composition
from .hardware.delay import Delay
from .hardware.effects import check_hardware_effects
from .module import AbstractModule, Memory, PhasorModule
from .oscillate import Oscillate
from .search import Search
from .starts import starting_vectors
from .stateful import first_states, next_states
from .subdivision import is_ideal, take_substeps
from .terms import AbstractNetworkTerm, Only, as_term, as_terms

_MIN_SAMPLING_RATE = 4.0
"""The samples for each unit of time in a delay's history, where steps are subdivided."""


@use_standard_promotion
class Network(eqx.Module):
    """A model: a module per codebook, the terms between them, and a way to advance.

    Args:
        terms: couplings, fields, phase terms, noise and hardware; by default a `Binding` of all.
        dynamics: `Oscillate` (the default), `Relax`, `Integrate` or `Resonate`.
        module: the `PhasorModule` for each codebook.
        modules: exceptions to `module`, by the codebook's name or position.
        start: the `"superposition"` of each codebook, or a `"random"` one.
        search: restarts, polishing and merging, for `factorize`.
        name: what results and tables call the model.

    Raises:
        ValueError: if a term is of no known kind, or the dynamics cannot run it.

    Examples:
        >>> problem = fj.random_problem(0, dim=128, size=8)
        >>> model = fj.Network([fj.Binding()], fj.Oscillate(), fj.PhasorModule())
        >>> result = fj.factorize(problem.queries, problem.codebooks, model=model)
        >>> print(result.status)
        solved
    """

    terms: tuple[Any, ...]
    dynamics: AbstractDynamics
    module: AbstractModule
    modules: Named[AbstractModule]
    search: Search | None
    start: Literal["superposition", "random"] = eqx.field(static=True)
    name: str = eqx.field(static=True)
    chip: UInt32[Array, "2"] | None = None
    """From `on_chip`."""
    subdivides: bool = eqx.field(static=True, default=False)
    """Whether the step is the default, and some term may need substeps."""

    def __init__(
        self,
        terms: Iterable[AbstractNetworkTerm] | None = None,
        dynamics: AbstractDynamics | None = None,
        module: AbstractModule | None = None,
        modules: Mapping[Name, AbstractModule] | None = None,
        *,
        start: str = "superposition",
        search: Search | None = None,
        name: str = "Network",
    ):
        if terms is not None and not isinstance(terms, Iterable):
            raise ValueError(f"terms must be a list. Pass [{type(terms).__name__}(...)].")
        self.terms = (Binding(),) if terms is None else tuple(map(as_term, terms))
        self.dynamics = Oscillate() if dynamics is None else dynamics
        self.module = PhasorModule() if module is None else module
        self.modules = Named(tuple(modules or ()), tuple((modules or {}).values()))
        self.search = search
        self.start = one_of(start, "start", "superposition", "random")
        self.name = name
        for argument, value, kind in (
            ("dynamics", self.dynamics, AbstractDynamics),
            ("search", search or Search(None), Search),
            *(("module", each, AbstractModule) for each in (self.module, *self.modules)),
        ):
            if not isinstance(value, kind):
                raise ValueError(f"{argument} must be an instance of {kind.__name__}: {value!r}.")
        for term in self.terms:
            if reason := self.dynamics.refusal(term.term_role):
                raise ValueError(f"{type(term).__name__} {reason}.")
            if isinstance(delay := term.term if isinstance(term, Only) else term, Delay):
                delay.check_edges(self.terms)
        self.subdivides, self.chip = _needs_substeps(self.terms, self.dynamics, True), None
        self.terms = _fit_histories(self.terms, self.dynamics, self.subdivides)

    def refitted(self) -> "Network":
        """With the history length and the substeps that its current leaves need."""
        subdivides = _needs_substeps(self.terms, self.dynamics, self.subdivides)
        terms = _fit_histories(self.terms, self.dynamics, subdivides)
        if subdivides == self.subdivides and all(map(operator.is_, terms, self.terms)):
            return self
        return replace_fields(self, terms=terms, subdivides=subdivides)

    def with_whole_steps(self) -> "Network":
        """With no step ever subdivided, rejected or resized, for inspecting a single step."""
        return replace_fields(self, dynamics=self.dynamics.with_fixed_steps(), subdivides=False)

    def with_hardware(self, hardware: Any) -> "Network":
        """The same model with a hardware term added, or a list of them, or None."""
        added = as_terms(hardware)
        parts = [*self.terms, *added], self.dynamics, self.module, dict(self.modules.items())
        network = Network(*parts, start=self.start, search=self.search, name=self.name)
        return network if self.chip is None else network._with_chip(self.chip)

    def on_chip(self, number: int) -> "Network":
        """The model on one chip, whatever key a call has. Otherwise a call's key draws the chip."""
        if (number := whole_number(number, "A chip's number", 0)) >= 2**63:
            raise ValueError(f"A chip's number must be under 2**63, not {number}.")
        return self._with_chip(jnp.asarray(np.array(divmod(number, 2**32), np.uint32)))

    def _with_chip(self, words: Array) -> "Network":
        return eqx.tree_at(lambda network: network.chip, self, words, is_leaf=lambda x: x is None)

    def chip_key(self, otherwise: PRNGKeyArray) -> PRNGKeyArray:
        """The key of the chip that `on_chip` fixed, or else `otherwise`."""
        return otherwise if self.chip is None else key_from(self.chip)

    @property
    def vectors_held(self) -> int:
        """How many past vectors its terms remember for each module."""
        return sum(term.vectors_held for term in self.terms)

    @property
    def tolerates_padding(self) -> bool:
        """Whether rows of zeros can be added to its codebooks and change nothing."""
        return all(each.tolerates_padding for each in (self.module, *self.modules, *self.terms))

    def composition(self, names: tuple[Name, ...], dims: tuple[int, ...]) -> Composition:
        """How it composes words into queries, among modules of these names and dimensions."""
        stated = {}
        for term in self.terms:
            for each in term.explanations(Named(names, dims)):
                # A plain product that is stated twice, to add a schedule say, counts once.
                same = (each.query, frozenset(each.members)) if each.is_plain else len(stated)
                stated.setdefault(same, each)
        modules = self._modules(names)
        clamped = tuple(place for place, module in enumerate(modules) if module.clamped)
        return Composition(tuple(stated.values()), names, dims, clamped)

    def _modules(self, names: tuple[Name, ...]) -> list[AbstractModule]:
        special = {position(names, name): module for name, module in self.modules.items()}
        return [special.get(place, self.module) for place in range(len(names))]

    def composition_for(self, factors: int, dim: int) -> Composition:
        """Where there are no codebooks yet: with the names that it uses, and queries of `dim`."""
        used = (
            *(name for term in self.terms for name in term.modules_named()),
            *self.modules.names,
        )
        names = tuple(dict.fromkeys(name for name in used if isinstance(name, str)))
        if names and len(names) != factors:
            raise ValueError(
                f"factors is {factors}, but the model has the modules {list(names)}. Name all of "
                "them in its Binding, or refer to them by position."
            )
        names, dims = names or tuple(range(factors)), {}
        for term in self.terms:
            dims |= term.member_dims(names, dim)
        return self.composition(names, tuple(dims.get(place, dim) for place in range(factors)))

    @property
    def survives_merging(self) -> bool:
        """Whether a search may treat two small codebooks as one of their products."""
        return not self.modules and all(term.survives_merging for term in self.terms)

    def softened(self, width: float) -> "Network":
        """With clean-ups whose gradients do not mislead, for `tune`."""
        soft = self.module.softened(width), self.modules.map(lambda each: each.softened(width))
        return eqx.tree_at(lambda network: (network.module, network.modules), self, soft)

    def after_merging(self) -> "Network":
        """For codebooks that have been mapped and merged into the factors of one plain product."""
        return eqx.tree_at(lambda n: n.terms, self, tuple(t.after_merging() for t in self.terms))

    def wire(
        self,
        codebooks: CodebookSet,
        complex_query: bool,
        layout: Layout,
        normalize: bool = False,
    ) -> Circuit:
        """Prepares the codebooks; with `normalize`, at unit RMS and for queries at unit RMS."""
        names, composition = codebooks.names, self.composition(codebooks.names, codebooks.dims)
        parts = jax.tree.leaves(self.terms, is_leaf=lambda part: isinstance(part, Planar))
        is_complex = (
            complex_query
            or self.dynamics.has_phases
            or any_complex(codebooks)
            or composition.is_complex
            or any(isinstance(part, Planar) and part.im is not None for part in parts)
        )
        each_module, counts = self._modules(names), composition.factor_counts
        # Modules alike in codebook, settings and size rules share a memory.
        kinds = list(zip(codebooks.source, map(id, each_module), counts))
        firsts = [kinds.index(kind) for kind in dict.fromkeys(kinds)]
        memories = []
        for place in firsts:
            module, book = each_module[place], codebooks.distinct[codebooks.source[place]]
            if not is_traced(book[0]):
                module.check(book[0])
            sealed = _remember(module, book, normalize, counts[place], is_complex, layout)
            memories.append(sealed.open())
        source = tuple(firsts.index(kinds.index(kind)) for kind in kinds)
        words = Named(names, tuple(memories[place].words for place in source))
        terms = tuple(term.for_unit_queries(words) if normalize else term for term in self.terms)
        modules = tuple(each_module[place] for place in firsts)
        return Circuit(terms, modules, tuple(memories), names, source, is_complex, counts)

    def begin(
        self,
        circuit: Circuit,
        queries: Queries,
        key: PRNGKeyArray,
        given: Mapping[int, Planar] | None = None,
        restart: Bool[Array, ""] | bool = False,
        chip: PRNGKeyArray | None = None,
    ) -> State:
        """A trial's first state, with the modules at the positions in `given` set to those.

        Args:
            chip: the key for whatever trials on one device share; by default the trial's own.
        """
        given = given or {}
        self.composition(circuit.names, circuit.dims).check_given(given)
        random = self.start == "random" or restart
        vectors = starting_vectors(circuit, self.dynamics, key, random, given, restart)
        zero = jnp.zeros((), jnp.int32)
        state = State(vectors, None, jnp.zeros(()), zero, key, jnp.zeros((), bool))
        return self.begun(circuit, queries, state, key if chip is None else chip)

    def begun(self, circuit: Circuit, queries: Queries, bare: State, chip: PRNGKeyArray) -> State:
        """Completes a state that has only its vectors, clock and key."""

        chip = self.chip_key(chip)

        def with_terms(state: State) -> State:
            terms = first_states(circuit.terms, Named(circuit.names, state.values), state.key, chip)
            return dataclasses.replace(state, terms=terms)

        # A solver may need the terms' states to begin, and those are to see normalised vectors.
        state = with_terms(self.dynamics.begin(circuit.at(with_terms(bare)), queries, bare))
        check_hardware_effects(circuit.at(state), queries, state)
        return state

    def resume(self, circuit: Circuit, queries: Queries, earlier: State) -> State:
        """An earlier state, converted if it came from another kind of network."""
        bare = State(earlier.values, None, earlier.t, earlier.steps, earlier.key, jnp.array(False))
        fresh = self.begun(circuit, queries, bare, earlier.key)
        alike = eqx.tree_equal(*(jax.tree.map(jnp.shape, each.terms) for each in (earlier, fresh)))
        terms = earlier.terms if alike else fresh.terms
        earlier, fresh = (dataclasses.replace(each, terms=terms) for each in (earlier, fresh))
        return self.dynamics.resume(earlier, fresh)

    def step(
        self, circuit: Circuit, queries: Queries, state: State, until: Scalar | None = None
    ) -> tuple[State, Scores]:
        """One step of the dynamics and then of the terms' states, and the scores that it used."""

        def take_step(dynamics: Any, state: State, until: Any = None) -> tuple[State, Scores]:
            later, scores = dynamics.step(circuit.at(state), queries, state, until)
            return _terms_updated(circuit, state, later), scores

        if self.subdivides and isinstance(self.dynamics, AbstractPhaseDynamics):
            return take_substeps(self.dynamics, take_step, circuit, queries, state, until)
        return take_step(self.dynamics, state, until)

    def run(
        self, circuit: Circuit, queries: Queries, state: State, steps: int, until: Scalar | None
    ) -> State:
        """Many steps, in the loop of a diffrax adjoint."""
        if self.subdivides:
            raise ValueError(
                "This network's terms need the default step to be subdivided, which a diffrax "
                "adjoint cannot do. Omit adjoint, or pass a controller or a short step_size."
            )
        moved = dataclasses.replace(state, values=jax.tree.map(jnp.negative, state.values))
        states = map(jax.tree.leaves, (state.terms, _terms_updated(circuit, state, moved).terms))
        if any(old is not new for old, new in zip(*states)):
            raise ValueError("An adjoint's loop cannot update a term's state. Pass no adjoint.")
        return self.dynamics.run(circuit.at(state), queries, state, steps, until)


def _needs_substeps(terms: tuple[Any, ...], dynamics: AbstractDynamics, if_traced: bool) -> bool:
    if not isinstance(dynamics, AbstractPhaseDynamics) or is_ideal(terms):
        return False
    is_default = dynamics.has_default_step
    return if_traced if is_traced(is_default) else bool(is_default)


def _fit_histories(
    terms: tuple[Any, ...], dynamics: AbstractDynamics, subdivides: bool
) -> tuple[Any, ...]:
    if not any(term.vectors_held for term in terms):
        return terms
    with jax.ensure_compile_time_eval():
        interval = dynamics.shortest_step
        if subdivides:
            frequency = sum(term.estimate_frequency() for term in terms)
            interval = 1 / jnp.maximum(frequency, _MIN_SAMPLING_RATE)
        return tuple(term.fitted_to(interval) for term in terms)


def _terms_updated(circuit: Circuit, state: State, later: State) -> State:
    if not state.terms:
        return later
    vectors, dt = Named(circuit.names, later.values), later.t - state.t
    key = state.get_substep_key(state.step_key(0))
    terms = next_states(circuit.terms, state.terms, vectors, later.t, dt, key)
    return dataclasses.replace(later, terms=terms)


@eqx.filter_jit
def _remember(
    module: AbstractModule,
    book: Any,
    normalize: bool,
    factors: int,
    is_complex: bool,
    layout: Layout,
) -> Sealed[Memory]:
    """Compiled apart, so that codebooks of one shape share a program."""
    vectors, templates = jax.tree.map(Planar.of, book)
    if normalize or module.cleanup is not None:
        vectors, templates = standardize(vectors), templates and standardize(templates)
    return Sealed.of(module.prepare(vectors, templates, factors, is_complex, layout))
