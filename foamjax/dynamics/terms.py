"""Terms: what couples modules to queries and to each other, and what acts on their phases."""

import abc
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ..algebra.packing import Words
from ..algebra.planar import Planar, cis
from ..support.arrays import whole_number
from ..support.hyper import NON_NEGATIVE, Scalar
from ..support.named import Name, Named, position
from ..support.promotion import use_standard_promotion
from ..support.tracing import arrays_in_use
from .composition import Explanation, Vectors, blank
from .maps import AbstractMap, EdgeMap, MapLike, as_map
from .schedules import Schedule, Strength, as_schedule

Phases = Float[Array, " dim"]
if TYPE_CHECKING:
    import scipy.sparse

Role = Literal[
    "input", "field", "velocity", "diffusion", "drive", "amplitude", "delay", "weights", "readout"
]


@use_standard_promotion
class AbstractNetworkTerm(eqx.Module):
    """What any term declares to its network.

    Attributes:
        term_role: the part of a module's equation that it adds to.
        survives_merging: whether it means the same once a search has merged small codebooks, which
            renumbers the modules.
        per_chip: whether it is drawn once for each chip.
        is_given: whether its numbers describe the device, rather than being there to tune.
    """

    term_role: ClassVar[Role]
    has_state: ClassVar[bool] = False
    survives_merging: ClassVar[bool] = True
    per_chip: ClassVar[bool] = False
    is_given: ClassVar[bool] = False
    tolerates_padding: ClassVar[bool] = True

    @property
    def vectors_held(self) -> int:
        """How many vectors its state has for each module, where they are many."""
        return 0

    def estimate_frequency(self) -> Scalar | float:
        """How fast it may turn a phase, which a delay's history must resolve."""
        return 0.0

    def fitted_to(self, shortest_step: Scalar | float) -> "AbstractNetworkTerm":
        """Its form for dynamics with steps of this length."""
        return self

    def applied_to(self, names: tuple[Name, ...], module: int) -> Any:
        """The term that acts on the module at this position, if any."""
        return self

    def explanations(self, dims: Named[int]) -> tuple[Explanation, ...]:
        """The queries that it explains, among modules of these dimensions."""
        return ()

    def modules_named(self) -> tuple[Name, ...]:
        """The modules that the term refers to, which the network must have."""
        return ()

    def member_dims(self, names: tuple[Name, ...], dim: int) -> dict[int, int]:
        """By position, the dimensions that it needs its modules to have, for queries of `dim`."""
        return {}

    def after_merging(self) -> "AbstractNetworkTerm":
        """Its form once the network has become one plain product."""
        return self

    def for_unit_queries(self, words: Named[Words]) -> "AbstractNetworkTerm":
        """Its form in a search, where the queries and the words are at unit RMS."""
        return self


type HardwareLike = AbstractNetworkTerm | Iterable[AbstractNetworkTerm]


@use_standard_promotion
class AbstractCoupling(AbstractNetworkTerm):
    """Feeds a module's memory. The inputs from all couplings add before they are scored.

    Write `compose`, `input` or both. A coupling that reads a query can be searched and verified
    only if it has `compose`.
    """

    term_role: ClassVar[Role] = "input"
    survives_merging: ClassVar[bool] = False

    def __check_init__(self) -> None:
        own = type(self)
        if own.compose is AbstractCoupling.compose and own.input is AbstractCoupling.input:
            raise TypeError(f"{own.__name__} needs a method compose(words) or input(t, ...).")

    def compose(self, words: Named[Planar]) -> Planar | Mapping[Name, Planar] | None:
        """The query that one word from each module would give, or several queries by name."""
        return None

    def input(
        self, t: Scalar, module: int, states: Named[Planar], queries: Named[Planar]
    ) -> Planar | None:
        """This term's share of the input u to the module at position `module`, if any.

        By default it is the adjoint of `compose` in that module's word, applied to the queries.
        For a product that is s ⊙ ∏ conj(others).
        """
        if not queries:
            raise ValueError(f"query is None, but the model has a {type(self).__name__} term.")

        def agreement(own: Planar) -> Scalar:
            words = tuple(own if place == module else other for place, other in enumerate(states))
            composed = _by_query(self, Named(states.names, words))
            return sum((queries[name] * each.conj()).re.sum() for name, each in composed.items())  # type: ignore

        return jax.grad(agreement)(states.values[module])

    def explanations(self, dims: Named[int]) -> tuple[Explanation, ...]:
        words, found = dict(enumerate(map(blank, dims))), []
        named = Named(dims.names, tuple(words.values()))
        for query in eqx.filter_eval_shape(
            lambda *given: Named.of(_by_query(*given)), self, named
        ).names:
            compose = _Stated(self, query, dims.names, dims.values)
            used = arrays_in_use(lambda words, compose=compose: compose(words), words)
            found.append(Explanation(query, tuple(m for m in words if used[m].re), compose))
        return tuple(found)


def _by_query(coupling: AbstractCoupling, words: Named[Planar]) -> dict[Name, Planar]:
    composed = coupling.compose(words)
    given = composed if isinstance(composed, Mapping) else {} if composed is None else {0: composed}
    return {name: v if isinstance(v, Planar) else Planar.of(v) for name, v in given.items()}


class _Stated(eqx.Module):
    """One query of a coupling's `compose`, as a function of the words that it reads."""

    coupling: AbstractCoupling
    query: Name = eqx.field(static=True)
    names: tuple[Name, ...] = eqx.field(static=True)
    dims: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, vectors: Vectors) -> Planar:
        words = tuple(vectors.get(place) or blank(dim) for place, dim in enumerate(self.dims))
        return _by_query(self.coupling, Named(self.names, words))[self.query]


@use_standard_promotion
class AbstractField(AbstractNetworkTerm):
    """Adds to a module's field h directly, bypassing its codebook."""

    term_role: ClassVar[Role] = "field"

    @abc.abstractmethod
    def field(self, t: Scalar, module: int, states: Named[Planar]) -> Planar | None:
        """This term's share of h / D for the module at position `module`, if any."""


@use_standard_promotion
class AbstractTerm(AbstractNetworkTerm):
    """Adds to an oscillator's phase velocity, from its own phases."""

    term_role: ClassVar[Role] = "velocity"

    @abc.abstractmethod
    def velocity(self, t: Scalar, phase: Phases) -> Phases:
        """What the term adds to dφ/dt, given the time and one module's phases."""

    def stiffness(self, t: Scalar) -> Scalar | float:
        """The fastest rate at which the term pulls a phase back. Euler steps stay within it,
        and a default step is subdivided for it or for the measured rate, whichever is greater."""
        return 0.0


def as_names(modules: Any) -> tuple[Name, ...]:
    return (modules,) if isinstance(modules, str | int) else tuple(modules)


@use_standard_promotion
class Link(AbstractCoupling):
    """A one-way edge, which feeds the source's vector to the target's memory.

    Args:
        source: the name or position of the module that sends.
        target: that of the one that receives.
        map: a `Permutation` or a matrix to apply on the way.
        strength: a number or schedule that scales the input.

    Examples:
        >>> model = fj.Network([fj.Binding(["a", "b"]), fj.Link("a", "b", strength=0.1)])
    """

    strength: Schedule
    map: AbstractMap | None
    source: Name = eqx.field(static=True)
    target: Name = eqx.field(static=True)

    def __init__(
        self, source: Name, target: Name, map: MapLike | None = None, strength: Strength = 1.0
    ):
        self.source, self.target = source, target
        self.map = None if map is None else as_map(map)
        self.strength = as_schedule(strength, "strength")

    def input(
        self, t: Scalar, module: int, states: Named[Planar], queries: Named[Planar]
    ) -> Planar | None:
        if module != position(states.names, self.target):
            return None
        vector = states[self.source]
        return (vector if self.map is None else self.map.forward(vector)) * self.strength(t)

    def modules_named(self) -> tuple[Name, ...]:
        return self.source, self.target


@use_standard_promotion
class CouplingMatrix(AbstractField):
    """Couples a module's oscillators to each other: dφ_j/dt += Σ_k J_jk sin(φ_k − φ_j).

    Args:
        matrix: J, dense or SciPy sparse, real or complex.
        strength: a number or schedule that scales it.

    Raises:
        ValueError: if the matrix is not square.

    Examples:
        >>> model = fj.Network([fj.CouplingMatrix([[0, -1], [-1, 0]])])
    """

    matrix: AbstractMap
    strength: Schedule

    def __init__(self, matrix: "ArrayLike | scipy.sparse.sparray", strength: Strength = 1.0):
        self.matrix = as_map(matrix)
        if len(set(shape := getattr(matrix, "shape", ()))) > 1:
            raise ValueError(f"matrix must be square, [D, D], not {shape}.")
        self.strength = as_schedule(strength, "strength")

    def field(self, t: Scalar, module: int, states: Named[Planar]) -> Planar:
        return self.matrix.forward(states.values[module]) * self.strength(t)

    def compute_delayed_field(self, t: Scalar, read_edges: Callable[[EdgeMap], Planar]) -> Planar:
        """`field`, where `read_edges(matrix)` gives the delayed source of each edge."""
        if not isinstance(self.matrix, EdgeMap):
            raise ValueError(
                "A Delay for each edge needs a dense or sparse matrix, but this CouplingMatrix "
                f"has a {type(self.matrix).__name__}."
            )
        return self.matrix.sum_edges(read_edges(self.matrix)) * self.strength(t)

    def estimate_frequency(self) -> Scalar | float:
        if not isinstance(self.matrix, EdgeMap):
            return 0.0
        row_sums = self.matrix.sum_edges(Planar(jnp.ones(())))
        return row_sums.modulus().max() * abs(self.strength(jnp.zeros(())))


@use_standard_promotion
class AutoAssociation(AbstractCoupling):
    """Feeds each module its own state: Noest's associative memory, Kymn's Eq. 1.

    Args:
        strength: a number, or a function of time, that scales it.

    Examples:
        >>> memory = fj.Network([fj.AutoAssociation()])
    """

    strength: Schedule
    survives_merging: ClassVar[bool] = True

    def __init__(self, strength: Strength = 1.0):
        self.strength = as_schedule(strength, "strength")

    def input(
        self, t: Scalar, module: int, states: Named[Planar], queries: Named[Planar]
    ) -> Planar:
        return states.values[module] * self.strength(t)


@use_standard_promotion
class InjectionLocking(AbstractTerm):
    """Pulls each phase toward the nearest of `states` equally spaced angles: Kymn's Eq. 5.

    Args:
        strength: a number, or a function of time, that scales it.
        states: Q.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.FOAM(terms=[fj.InjectionLocking(fj.Quadratic(500), states=4)])
    """

    strength: Schedule
    states: int = eqx.field(static=True)

    def __init__(self, strength: Strength, states: int):
        self.strength = as_schedule(strength, "strength")
        self.states = whole_number(states, "states")

    def velocity(self, t: Scalar, phase: Phases) -> Phases:
        return -self.strength(t) * cis(self.states * phase).imag

    def stiffness(self, t: Scalar) -> Scalar:
        return self.states * jnp.abs(self.strength(t))


@use_standard_promotion
class PhaseNoise(AbstractNetworkTerm):
    """Brownian motion of each phase, dφ = strength · dW.

    Args:
        strength: a number, or a function of time, that scales it.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.FOAM(terms=[fj.PhaseNoise(fj.Linear(0.3, 0, 50))])
    """

    strength: Schedule = eqx.field(metadata=NON_NEGATIVE.metadata)
    term_role: ClassVar[Role] = "diffusion"

    def __init__(self, strength: Strength):
        self.strength = as_schedule(strength, "strength", NON_NEGATIVE)


@use_standard_promotion
class Only(AbstractNetworkTerm):
    """Restricts a term to the named modules.

    Attributes:
        term: any term.
        modules: their names or positions.

    Examples:
        >>> model = fj.FOAM(terms=[fj.Only(fj.PhaseNoise(0.1), ["colour"])])
    """

    term: Any = eqx.field(converter=lambda term: as_term(term))
    modules: tuple[Name, ...] = eqx.field(static=True, converter=as_names)
    survives_merging: ClassVar[bool] = False

    @property
    def term_role(self) -> Role:  # type: ignore
        """That of the term inside."""
        return self.term.term_role

    @property
    def has_state(self) -> bool:  # type: ignore
        return self.term.has_state

    @property
    def per_chip(self) -> bool:  # type: ignore
        return self.term.per_chip

    @property
    def tolerates_padding(self) -> bool:  # type: ignore
        return self.term.tolerates_padding

    @property
    def vectors_held(self) -> int:
        return self.term.vectors_held

    def estimate_frequency(self) -> Scalar | float:
        return self.term.estimate_frequency()

    def fitted_to(self, shortest_step: Scalar | float) -> "Only":
        fitted = self.term.fitted_to(shortest_step)
        return self if fitted is self.term else Only(fitted, self.modules)

    def applied_to(self, names: tuple[Name, ...], module: int) -> Any:
        applies = module in [position(names, name) for name in self.modules]
        return self.term.applied_to(names, module) if applies else None

    def explanations(self, dims: Named[int]) -> tuple[Explanation, ...]:
        return self.term.explanations(dims)

    def modules_named(self) -> tuple[Name, ...]:
        return *self.term.modules_named(), *self.modules

    def member_dims(self, names: tuple[Name, ...], dim: int) -> dict[int, int]:
        return self.term.member_dims(names, dim)

    def for_unit_queries(self, words: Named[Words]) -> "Only":
        return Only(self.term.for_unit_queries(words), self.modules)


def as_term(term: Any) -> AbstractNetworkTerm:
    if not isinstance(term, AbstractNetworkTerm) or not hasattr(term, "term_role"):
        raise ValueError(
            f"terms holds {term!r}. Subclass AbstractTerm, AbstractCoupling or AbstractField."
        )
    return term


def as_terms(terms: HardwareLike | None) -> list[AbstractNetworkTerm]:
    """From one term, several, or None."""
    listed = terms if isinstance(terms, Iterable) else [terms] * (terms is not None)
    return list(map(as_term, listed))
