"""Refuses a hardware term that can have no effect on its network."""

import jax

from ...algebra.planar import Planar
from ...support.tracing import arrays_in_use
from ..circuit import Circuit, Queries, State
from ..terms import CouplingMatrix
from .base import AbstractHardware

_REQUIREMENTS = {
    "velocity": "a module that is not clamped",
    "drive": "an unclamped module with a coupling or a field",
    "amplitude": "an unclamped module with a coupling or a field",
    "weights": "an unclamped module whose codebook receives an input, as from a Binding",
    "delay": "an unclamped module that a coupling or a field reads",
    "readout": "a codebook of several codewords",
}


def check_hardware_effects(circuit: Circuit, queries: Queries, state: State) -> None:
    indices = range(len(circuit.names))
    for network_term in circuit.terms:
        terms = {index: network_term.applied_to(circuit.names, index) for index in indices}
        terms = {i: term for i, term in terms.items() if isinstance(term, AbstractHardware)}
        if terms and not any(_can_act(*pair, circuit, queries, state) for pair in terms.items()):
            term = next(iter(terms.values()))
            requirement = _REQUIREMENTS[term.term_role]
            if getattr(term, "is_per_edge", False):
                requirement = "a CouplingMatrix, since it has a delay for each edge"
            raise ValueError(
                f"{type(term).__name__} has no effect on this network: it needs {requirement}."
            )


def _can_act(
    index: int, term: AbstractHardware, circuit: Circuit, queries: Queries, state: State
) -> bool:
    def compute_couplings(target: int, vectors: tuple[Planar, ...]) -> tuple[Planar | None, ...]:
        arguments = target, state.t, vectors
        return circuit.sum_inputs(*arguments, queries), circuit.sum_fields(*arguments)

    if term.term_role == "readout":
        return len(circuit.words[index].power) > 1
    if circuit.module(index).clamped:
        return False
    if getattr(term, "is_per_edge", False):
        return any(isinstance(each, CouplingMatrix) for each in circuit.terms_on(index, "field"))
    if term.term_role == "delay":
        targets = [i for i in range(len(circuit.names)) if not circuit.module(i).clamped]
        used = arrays_in_use(lambda v: [compute_couplings(i, v) for i in targets], state.values)
        return any(jax.tree.leaves(used[index]))
    u, field = jax.eval_shape(lambda vectors: compute_couplings(index, vectors), state.values)
    is_coupled = u is not None or (field is not None and term.term_role != "weights")
    return is_coupled or term.term_role == "velocity"
