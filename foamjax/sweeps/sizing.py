"""How much a grid point's blocks cost, and how many go in one call."""

import math
from dataclasses import dataclass
from typing import Literal

from ..algebra.layout import FEW_VECTORS, Precision
from ..algebra.packing import BYTES_PER_ELEMENT
from ..api.solve import DEFAULT_STEPS
from ..dynamics.rules import expected_sweeps
from ..solvers.shape import estimate_iteration_work
from ..support.compiling import SHORT_WORK
from ..support.device import device_memory, profile
from .grid import Point
from .padding import Padding

_CALL_WORK = 1e10
"""The multiplications that keep a CPU busy for long enough to hide the host's share of a call."""
_CALL_SHARE = 8
"""A call holds at most one part in this many of the memory, as several may be under way."""
_STATE_BYTES = 64
"""For each score and each real element of a trial, temporaries included."""
_HISTORY_BYTES = 16
"""For each element that a delay remembers, held twice."""
_STEPS_TO_SETTLE, _MOST_EXPECTED = 10, 1e6
"""A verified trial takes the first beyond the expected sweeps, and is costed at no more than the
second."""


@dataclass(frozen=True)
class Protocol:
    """How every point of a sweep is run."""

    seed: int
    scoring: Literal["last_state", "verified"]
    max_steps: int | None
    queries_per_codebook: int
    precision: Precision
    until: float | None = None
    check_every: int | None = None


@dataclass(frozen=True)
class Sizing:
    """Attributes:
    cost: a block's work, for the progress bar.
    block_bytes: its memory.
    width: how many blocks a call runs, over all devices.
    dense: whether linear modules run on D×D weights.
        is_short: whether the point is better compiled quickly.
    """

    cost: float
    block_bytes: int
    width: int
    padding: Padding
    dense: bool
    is_short: bool

    @staticmethod
    def of(
        point: Point, protocol: Protocol, trials: int, devices: int, may_be_dense: bool
    ) -> "Sizing":
        is_real = point.problem_values.get("kind") in ("bipolar", "gaussian")
        real_dim, sizes = point.dim * (1 if is_real else 2), [point.size] * point.factors
        queries, steps = protocol.queries_per_codebook, protocol.max_steps or DEFAULT_STEPS
        if protocol.scoring == "verified":
            expected = _STEPS_TO_SETTLE + expected_sweeps(sizes, real_dim)
            steps = min(protocol.max_steps or _MOST_EXPECTED, expected)
        uses, blocks = steps * max(queries, FEW_VECTORS), -(-trials // queries)
        columns = blocks * point.factors * real_dim / profile().speed
        padding = Padding(point.dim, uses, columns, may_be_dense)
        rows = padding.rows(point.size)
        dense = padding.is_dense(rows)

        # Codebooks are held twice, as drawn and as prepared.
        words = 2 * BYTES_PER_ELEMENT * (rows + dense * point.dim) * real_dim
        block_bytes = point.factors * (words + _STATE_BYTES * queries * (rows + 2 * point.dim))
        history = point.network.vectors_held if point.network else 0
        block_bytes += point.factors * queries * history * point.dim * _HISTORY_BYTES
        room = min(profile().call_bytes, device_memory() // _CALL_SHARE) // block_bytes
        effort = uses / profile().speed
        most = min(
            room, _CALL_WORK / (effort * estimate_iteration_work([rows] * point.factors, real_dim))
        )
        share = 1 << math.ceil(math.log2(max(blocks / devices, 1)))
        width = devices * min(1 << int(math.log2(max(most, 1))), share)
        is_short = (
            blocks * effort * estimate_iteration_work([rows] * point.factors, real_dim)
            <= SHORT_WORK
        )
        cost = effort * estimate_iteration_work(sizes, real_dim)
        return Sizing(cost, block_bytes, width, padding, dense, is_short)
