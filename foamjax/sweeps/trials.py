"""Running a grid point's trials, on every local device.

Trials come in blocks, each one draw of the codebooks and its queries. A block's outcome depends on
the seed and its coordinates alone, so blocks can run in any order and on any device.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ..algebra.codebook import CodebookSet, check_one_dimension
from ..algebra.layout import FEW_VECTORS, Layout
from ..api.solve import STEPS_TO_REACH, run_trial
from ..dynamics.composition import Composition
from ..dynamics.network import Network
from ..problems.instances import Drawn, count_right
from ..solvers.base import CostEstimate
from ..solvers.codebooks import make_independent_coherences
from ..solvers.merge import Factors
from ..solvers.models import as_solver
from ..solvers.preprocessing import Preprocessing
from ..solvers.search import run_search
from ..solvers.shape import ProblemShape, as_real
from ..solvers.status import Status
from ..solvers.verifiable import get_verifiable_composition
from ..support.arrays import any_complex, as_inexact, key_from
from ..support.device import profile
from ..support.named import Named
from ..verification.verifier import Coherences
from .devices import across_devices
from .drawing import Blocks, Seeds, as_blocks, draw_given, draw_random, stacked
from .grid import Point
from .sizing import Protocol, Sizing

_LARGE_BLOCK = 1000
"""Parallel restarts add to the steps of a block's last queries, which in a large one are few."""
Outcomes = tuple[Array, Array, Array, Array]
"""Each trial's indices, whether they are verified, its steps and its time."""
Keys = tuple[Seeds, Seeds]
"""Those of each block's trials, and of its chip."""


class Runner:
    """Runs one point's blocks, up to `sizing.width` of them at a call."""

    def __init__(self, point: Point, protocol: Protocol, trials: int, devices: tuple[Any, ...]):
        self.point, self.protocol, self.devices = point, protocol, devices
        self.solver = as_solver(point.model)
        # A solver without dynamics has no last state but the best that its search finds.
        self.searches = protocol.scoring == "verified" or not self.solver.has_dynamics
        # A search reads out from the scores, which D×D weights skip.
        network = self.solver.network
        may_be_dense = not self.searches and network is not None and network.module.is_linear
        self.sizing = Sizing.of(point, protocol, trials, len(devices), may_be_dense)
        self._steps_to_reach = STEPS_TO_REACH

    def check(self) -> None:
        """Refuses a search that is past its solver's limits, where its shape is known already."""
        if self.point.is_random and (preprocessing := self._random_preprocessing):
            sizes = (self.point.size,) * self.point.factors
            preprocessing.solver.estimate_cost(self._get_shape(preprocessing, sizes, True, True))

    def run(self, call: range) -> dict[str, Any]:
        """A column per outcome, for the trials of these blocks."""
        protocol, numbers = self.protocol, np.array(call)
        # All models and parameter values meet the same problems.
        entropy = [[protocol.seed, *self.point.shape, block] for block in numbers.tolist()]
        seeds = np.stack([np.random.SeedSequence(each).generate_state(4) for each in entropy])
        blocks, truth, codebooks = self._draw(seeds[:, :2])
        chips = self._chips(numbers)
        keys = seeds[:, 2:], np.stack(np.divmod(chips, 2**32), 1).astype(np.uint32)
        if self.searches:
            outcomes = self._search(blocks, keys, codebooks)
        else:
            outcomes = self._last_states(blocks, keys)
        found, solved, steps, t = (np.asarray(r).reshape(-1, *r.shape[2:]) for r in outcomes)
        labels = self._composition(blocks.codebooks).interchangeable(blocks.codebooks.source)
        right = count_right(found, np.asarray(truth).reshape(found.shape), labels)
        trial = numbers[0] * protocol.queries_per_codebook + np.arange(len(found))
        return {
            "trial": trial,
            "codebook": trial // protocol.queries_per_codebook,
            "correct": right == len(labels),
            "factors_correct": right / len(labels),
            "solved": solved if protocol.scoring == "verified" else np.full(len(found), None),
            "steps": steps,
            "t": np.where(self.solver.has_dynamics, t, np.nan),
            "chip": np.repeat(chips, protocol.queries_per_codebook),
        }

    def _across(self, function: Any, *arguments: Any) -> Any:
        return across_devices(function, self.devices, *arguments, is_short=self.sizing.is_short)

    def _chips(self, blocks: np.ndarray) -> np.ndarray:
        """Each block's number for `on_chip`. With seed 0, it is the block's own."""
        network = self.solver.network
        if network is None or network.chip is None:
            return self.protocol.seed % 2**31 * 2**32 + blocks
        high, low = network.chip.tolist()
        return np.full(len(blocks), high * 2**32 + low)

    def _composition(self, codebooks: CodebookSet) -> Composition:
        names, dims, network = codebooks.names, codebooks.dims, self.solver.network
        return (
            Composition.plain(names, dims[0])
            if network is None
            else network.composition(names, dims)
        )

    def _draw(self, seeds: Seeds) -> tuple[Blocks, Any, list[CodebookSet]]:
        """The problems, their true indices, and the unpadded codebooks of a user's generator."""
        point, count = self.point, self.protocol.queries_per_codebook
        if point.is_random:
            rows = (self._get_row_count(self._random_preprocessing, point.size),) * point.factors
            return *draw_random(point, seeds, count, rows, self._across), []
        drawn = draw_given(point, seeds, count)
        convert = functools.partial(as_inexact, name="codebooks")
        codebooks = [CodebookSet.of(each.books, convert) for each in drawn] if self.searches else []
        preprocessing = self._preprocess(codebooks[0], drawn[0].starts) if self.searches else None
        if preprocessing is not None:
            self._check_drawn(drawn[0])
        return *as_blocks(drawn, functools.partial(self._get_row_count, preprocessing)), codebooks

    def _get_row_count(self, preprocessing: Preprocessing | None, size: int) -> int:
        """The other solvers are planned for the sizes of their arrays, so only a network's
        codebooks are padded."""
        is_padded = self.solver.has_dynamics and self.solver.tolerates_padding
        is_merged = preprocessing is not None and preprocessing.merges
        return self.sizing.padding.rows(size) if is_padded and not is_merged else size

    @functools.cached_property
    def _random_preprocessing(self) -> Preprocessing | None:
        if not self.searches:
            return None
        (dim, size, count), names = self.point.shape, tuple(range(self.point.factors))
        composition = get_verifiable_composition(self.solver, names, (dim,) * count)
        return Preprocessing.build(self.solver, composition, Factors((size,) * count, names), True)

    def _preprocess(self, codebooks: CodebookSet, starts: dict[int, Array]) -> Preprocessing:
        composition = get_verifiable_composition(self.solver, codebooks.names, codebooks.dims)
        factors = Factors(codebooks.sizes, codebooks.source)
        return Preprocessing.build(
            self.solver, composition, factors, not starts, codebooks.has_templates
        )

    def _check_drawn(self, drawn: Drawn) -> None:
        composition = self._composition(CodebookSet.of(drawn.books))
        if composition.is_plain:
            check_one_dimension(drawn.books, drawn.queries.values[0].shape)
        composition.check_queries(drawn.queries.map(lambda rows: rows.shape[-1]))
        composition.check_given(drawn.starts)

    def _get_shape(
        self, preprocessing: Preprocessing, sizes: tuple[int, ...], *are_complex: bool
    ) -> ProblemShape:
        # The plan is the same for any number of cores, so that it cannot change a trial.
        protocol = self.protocol
        return preprocessing.get_shape(
            sizes,
            *are_complex,
            batch_size=protocol.queries_per_codebook,
            worker_count=2 if profile().is_cpu else 1,
            allows_parallel_restarts=protocol.queries_per_codebook >= _LARGE_BLOCK,
            max_steps=protocol.max_steps,
            until=protocol.until,
            check_every=protocol.check_every,
        )

    def _last_states(self, blocks: Blocks, keys: Keys) -> Outcomes:
        protocol = self.protocol
        layout = Layout(
            protocol.precision, protocol.queries_per_codebook < FEW_VECTORS, self.sizing.dense
        )
        until = protocol.until and np.asarray(protocol.until, jax.dtypes.canonicalize_dtype(float))
        for steps in [protocol.max_steps] if protocol.max_steps else self._steps_to_reach:
            shared = (self.solver.network, steps, until, layout)
            outcomes = self._across(_last_state, shared, (blocks, keys))
            if protocol.max_steps or not np.any(outcomes[1]):
                return outcomes
            self._steps_to_reach = [more for more in STEPS_TO_REACH if more > steps]
        raise ValueError(f"until={until} takes over {STEPS_TO_REACH[-1]:,} steps. Pass max_steps.")

    def _search(self, blocks: Blocks, keys: Keys, codebooks: list[CodebookSet]) -> Outcomes:
        """`codebooks` are those of each block, unless they are known to be independent."""
        point, protocol = self.point, self.protocol
        if codebooks:
            preprocessing, sizes = self._preprocess(codebooks[0], blocks.starts), codebooks[0].sizes
        else:
            preprocessing, sizes = self._random_preprocessing, (point.size,) * point.factors
        assert preprocessing is not None
        are_complex = any_complex(blocks), any_complex(blocks.codebooks)
        shape = self._get_shape(preprocessing, sizes, *are_complex)
        cost = preprocessing.solver.estimate_cost(shape)
        layout = Layout(protocol.precision, cost.vector_count < FEW_VECTORS)
        prepared = (preprocessing.prepare(each, shape.is_complex, layout) for each in codebooks)
        coherences = [each.get_coherences() for each in prepared]
        coherences = coherences or [make_independent_coherences(preprocessing.composition)] * len(
            keys[0]
        )
        until = as_real(protocol.until) if protocol.until and self.solver.has_dynamics else None
        shared = preprocessing, dataclasses.replace(cost, is_short=False), until, layout
        # The other searches are planned to fill a device, and its memory, with one block.
        is_small = self.solver.has_dynamics and not shape.allows_parallel_restarts
        rows = blocks, keys, stacked(coherences)
        return self._across(_search_block, shared, rows, None if is_small else False)


def _last_state(shared: tuple[Network, int, Any, Layout], row: tuple[Blocks, Any]) -> Outcomes:
    """Nothing is verified, so the second outcome says whether the steps ran out before `until`."""
    (model, steps, until, layout), (block, (seed, chip)) = shared, row

    def trial(queries: Named[Array], starts: dict[int, Array], key: PRNGKeyArray) -> Outcomes:
        posed = queries, block.codebooks, key, starts, until
        ended = run_trial(model, *posed, None, steps, 1, layout, key_from(chip))
        return ended.indices, jnp.asarray(ended.cut_short), ended.steps, ended.t

    keys = jax.random.split(key_from(seed), len(block.queries.values[0]))
    return jax.vmap(trial)(block.queries, block.starts, keys)


def _search_block(
    shared: tuple[Preprocessing, CostEstimate, Any, Layout], row: tuple[Blocks, Any, Coherences]
) -> Outcomes:
    (preprocessing, cost, until, layout), (block, (seed, chip), coherences) = shared, row
    codebooks = preprocessing.prepare(block.codebooks, any_complex(block), layout)
    codebooks.cache["coherences"] = coherences
    rows, options = (block.queries, block.starts), {"chip_key": key_from(chip), "until": until}
    columns = run_search(preprocessing.solver, codebooks, cost, *rows, key_from(seed), **options)
    indices = preprocessing.split_indices(columns["indices"], block.codebooks.sizes)
    return indices, columns["status_code"] == Status.SOLVED.code, columns["steps"], columns["t"]
