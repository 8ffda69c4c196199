"""Terms with a state of their own, such as a detuning that is drawn once or a history."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray, PyTree

from ..algebra.planar import Planar
from ..support.hyper import Scalar
from ..support.named import Name, Named
from ..support.promotion import use_standard_promotion
from .terms import AbstractNetworkTerm

TermStates = tuple[dict[int, PyTree], ...]
"""For each module, by the terms' places. It is empty if no term has a state."""
_OWN_STREAM = 2**32 - 1
"""A trial's key is folded with its steps' numbers, which never reach this."""


@use_standard_promotion
class AbstractStateful(AbstractNetworkTerm):
    """Subclass this beside `AbstractTerm`, `AbstractCoupling` or `AbstractField` to carry a state.

    A term has one state for each module, which its methods find in `self.state`.

    Attributes:
        per_chip: draw it from one key for all the queries and restarts of a search, as for a flaw
            of the device. A sweep draws a chip with each set of codebooks.
    """

    state: PyTree = eqx.field(default=None, kw_only=True)
    has_state: ClassVar[bool] = True

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray, module: int, states: Named[Planar]) -> PyTree:
        """The state for the module at position `module`, at the start of a trial."""

    def update(
        self, t: Scalar, dt: Scalar, key: PRNGKeyArray, module: int, states: Named[Planar]
    ) -> PyTree:
        """The state after a step of `dt` that ended at `t`. By default it stays as it is."""
        return self.state

    def with_state(self, state: PyTree) -> "AbstractStateful":
        """A copy of the term that holds this state."""
        return eqx.tree_at(lambda term: term.state, self, state, is_leaf=lambda x: x is None)


def _for_each_state(
    terms: Sequence[Any], names: tuple[Name, ...], make: Callable[[Any, int, int], PyTree]
) -> TermStates:
    if not any(term.has_state for term in terms):
        return ()
    return tuple(
        {
            place: make(term, place, module)
            for place, term in enumerate(each.applied_to(names, module) for each in terms)
            if term is not None and term.has_state
        }
        for module in range(len(names))
    )


def term_key(key: PRNGKeyArray, place: int, module: int) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.fold_in(key, _OWN_STREAM - place), module)


def first_states(
    terms: Sequence[Any], vectors: Named[Planar], trial: PRNGKeyArray, chip: PRNGKeyArray
) -> TermStates:
    def first(term: AbstractStateful, place: int, module: int) -> PyTree:
        return term.init(term_key(chip if term.per_chip else trial, place, module), module, vectors)

    return _for_each_state(terms, vectors.names, first)


def next_states(
    terms: Sequence[Any],
    old: TermStates,
    vectors: Named[Planar],
    t: Scalar,
    dt: Scalar,
    key: PRNGKeyArray,
) -> TermStates:
    def following(term: AbstractStateful, place: int, module: int) -> PyTree:
        own_key = term_key(key, place, module)
        return term.with_state(old[module][place]).update(t, dt, own_key, module, vectors)

    return _for_each_state(terms, vectors.names, following)
