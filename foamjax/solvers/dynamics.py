"""A network's dynamics as a solver."""

import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from ..dynamics.circuit import Circuit
from ..dynamics.network import Network
from ..support.compiling import SHORT_WORK
from ..support.device import profile
from ..support.staging import get_namespace
from ..support.tracing import Sealed
from .base import AbstractSolver, CostEstimate
from .codebooks import PreparedCodebooks
from .problem import ProblemBatch
from .shape import DISPATCH_WORK, ProblemShape, as_count, as_real
from .slot_plan import SlotPlan, plan_slots
from .slots import SlotScheduler, SlotState, get_chip_key
from .state import SearchState

_State = tuple[SlotState, Sealed[Circuit] | None]
"""The slots, and the circuit on this search's chip if a crossbar holds its weights."""
_MIN_SLICE = 8
_PREPARATION_ITERATIONS = 40
"""Preparing the codebooks costs as much as this many iterations."""
_CONVERGENCE_ITERATIONS = 4
"""A query takes this many iterations beyond the expected number for the search."""
_MIN_CHUNKS_PER_SEGMENT, _MAX_CHUNKS_PER_SEGMENT = 2, 1000


def estimate_search_work(shape: ProblemShape, query_count: int) -> float:
    """The expected work of a network on this many queries, over the device's relative speed."""
    iterations = query_count * (shape.expected_iterations + _CONVERGENCE_ITERATIONS)
    return iterations * shape.iteration_work / profile().speed


class Dynamics(AbstractSolver):
    """Runs a network in slots. `step` takes a chunk of iterations, and counts each as a step."""

    network: Network = eqx.field()
    has_dynamics: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return self.network.name

    @property
    def tolerates_padding(self) -> bool:
        return self.network.tolerates_padding

    def estimate_cost(self, shape: ProblemShape) -> CostEstimate:
        (plan, max_steps), expected = plan_slots(self.network, shape), shape.expected_iterations
        chunk_work = plan.slot_count * int(plan.chunk_length) * shape.iteration_work
        chunk_count = max(profile().work_between_reports / chunk_work, _MIN_CHUNKS_PER_SEGMENT)
        xp = get_namespace(max_steps)
        first_slice = xp.minimum(as_count(max(_MIN_SLICE, expected / 2)), max_steps)
        is_short = estimate_search_work(shape, shape.batch_size) <= SHORT_WORK
        return CostEstimate(
            max_steps,
            as_count(min(chunk_count, _MAX_CHUNKS_PER_SEGMENT)),
            plan,
            polishes=self.network.search is not None and self.network.search.polish,
            is_short=is_short and not shape.is_reused,
            vector_count=plan.slot_count,
            work_function=SlotPlan.estimate_work,
            max_work=as_real(math.inf),
            preparation_work=as_real(
                DISPATCH_WORK + _PREPARATION_ITERATIONS * shape.iteration_work
            ),
            first_slice=first_slice,
            success_rate=as_real(xp.minimum(as_real(first_slice) * (1 / expected), 0.5)),
        )

    def prepare_codebooks(self, codebooks: PreparedCodebooks, plan: SlotPlan) -> Circuit:
        raw = codebooks.raw
        if self.tolerates_padding and (tile := profile().tile) > 1:
            raw = jax.tree.map(lambda x: jnp.pad(x, ((0, -len(x) % tile), (0, 0))), raw)
        return self.network.wire(raw, codebooks.is_complex, codebooks.layout, normalize=True)

    @eqx.filter_jit
    def init(
        self, problem: ProblemBatch, prepared: Circuit, plan: SlotPlan, search: SearchState
    ) -> _State:
        circuit = prepared.on_chip(get_chip_key(self.network, problem))
        slot_state = SlotScheduler(self.network, circuit, problem, plan).init()
        return slot_state, None if circuit is prepared else Sealed.of(circuit)

    def step(
        self,
        problem: ProblemBatch,
        prepared: Circuit,
        plan: SlotPlan,
        search: SearchState,
        state: _State,
    ) -> tuple[SearchState, _State]:
        slot_state, on_chip = state
        circuit = prepared if on_chip is None else on_chip.open()
        scheduler = SlotScheduler(self.network, circuit, problem, plan)
        search, slot_state = scheduler.step(search, slot_state)
        return search, (slot_state, on_chip)

    def terminate(self, plan: SlotPlan, search: SearchState, state: _State) -> Bool[Array, ""]:
        """Slots cannot wait for a verification, so that runs at once."""
        return ~search.is_active.any() | search.needs_verification.any()

    def get_merge_limit(self, has_templates: bool) -> int:
        search, may_merge = self.network.search, self.network.survives_merging and not has_templates
        return search.merge_up_to if search and may_merge else 0
