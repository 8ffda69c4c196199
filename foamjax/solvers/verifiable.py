"""Whether a network says enough about its queries to be searched."""

from typing import Any

import jax
import jax.numpy as jnp

from ..algebra.planar import Planar
from ..dynamics.composition import Composition, blank
from ..dynamics.network import Network
from ..dynamics.stateful import first_states
from ..support.arrays import as_key
from ..support.named import Name, Named
from .base import AbstractSolver


def get_verifiable_composition(
    solver: AbstractSolver, names: tuple[Name, ...], dims: tuple[int, ...]
) -> Composition:
    """That of the solver's network, or the plain product if it has none."""
    if solver.network is None:
        return Composition.plain(names, dims[0])
    composition = solver.network.composition(names, dims)
    if not (composition.is_plain and len(solver.network.terms) == 1):
        _check_verifiable(solver.network, composition)
    return composition


def _check_verifiable(network: Network, composition: Composition) -> None:
    """Raises a ValueError if some factor of a candidate cannot be tested against any query."""
    dims = Named(composition.names, composition.dims)
    for term in network.terms:
        if term.term_role == "input" and not term.explanations(dims) and _reads_queries(term, dims):
            raise ValueError(
                f"{type(term).__name__} reads a query without saying how words compose into "
                "it, so no answer can be verified. Give it a method compose(self, words) that "
                "returns that query, or run it with solve."
            )
    known = {*composition.clamped, *(m for e in composition.explanations for m in e.members)}
    for index, name in enumerate(composition.names):
        if index not in known or not composition.explanations:
            raise ValueError(
                f"The module {name!r} is a factor of no query, so its codeword cannot be verified. "
                "Add it to a Binding, or run the model with solve."
            )


class _QueryAccessError(Exception):
    pass


class _AccessGuard:
    """Replaces the queries, and raises `_QueryAccessError` on any use."""

    def __getattr__(self, *_: Any) -> Any:
        raise _QueryAccessError

    __getitem__ = __iter__ = __len__ = __getattr__


def _reads_queries(coupling: Any, dims: Named[int]) -> bool:
    def compute_inputs(vectors: Named[Planar]) -> None:
        states = first_states([coupling], vectors, as_key(0), as_key(0))
        for module in range(len(dims)):
            if (term := coupling.applied_to(dims.names, module)) is not None:
                term = term.with_state(states[module][0]) if states else term
                term.input(jnp.zeros(()), module, vectors, _AccessGuard())

    try:
        jax.eval_shape(compute_inputs, dims.map(lambda dim: Planar(blank(dim).re, blank(dim).re)))
    except _QueryAccessError:
        return True
    return False
