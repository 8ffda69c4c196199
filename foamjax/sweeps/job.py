"""Carrying a sweep out: what is left to run, who runs it, and when it is saved."""

import dataclasses
import functools
import hashlib
import itertools
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import jax
import numpy as np
import pandas as pd
import pyarrow as pa

from ..api.solve import DEFAULT_STEPS
from ..files.structure import describe
from ..support.device import cpu_lanes, device_memory, profile
from ..support.lanes import in_lanes
from ..support.progress import progress_bar
from .grid import Point
from .pieces import Piece, cut, piece_lengths
from .probes import probe_sweep
from .store import Store
from .team import Team, as_a_team
from .trials import Runner

_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), str: pa.string()}
_SECONDS_TO_APPEAR = 120
"""A network file system may take this long to list what another host wrote."""


@dataclasses.dataclass
class Job:
    runners: list[Runner]
    trials: int
    columns: dict[str, type]
    progress: bool | None
    store: Store | None
    setup: dict[str, Any]
    """What a store must agree with."""
    record: dict[str, Any]
    """What a store notes of this run."""
    _held: dict[str, dict[range, pa.Table]] = dataclasses.field(default_factory=dict)

    def table(self, trials: int | None = None) -> pd.DataFrame:
        """Each point's first `trials`, or all. Those that were run before are not run again."""
        job = dataclasses.replace(self, trials=trials or self.trials)
        with as_a_team() as team:
            if self.store:
                return job._run_into(self.store, team)
            if team.size > 1:
                raise ValueError("Several processes share their trials through a folder. Pass out.")
            return job._run_in_memory(team)

    def in_whole_calls(self, trials: int) -> int:
        """At least this many trials, with any more that come at no cost."""
        # Processes must agree on the number, and their calls may differ in width.
        widths = [1 if jax.process_count() > 1 else each.sizing.width for each in self.runners]
        per_call = self._block_length * max(widths)
        return min(trials + -trials % per_call, self.trials)

    def _run_in_memory(self, team: Team) -> pd.DataFrame:
        before = {point: list(parts) for point, parts in self._held.items()}
        held = {each.point.id: self._held.setdefault(each.point.id, {}) for each in self.runners}
        self._run(before, lambda point, span, table: held[point].update({span: table}), team)
        tables = (parts[span] for parts in held.values() for span in sorted(parts, key=min))
        return pa.concat_tables(tables).to_pandas()

    def _run_into(self, store: Store, team: Team) -> pd.DataFrame:
        recipes = dict(runner.point.recipe for runner in self.runners)
        for point in (runner.point for runner in self.runners if runner.point.composes_problems):
            recipes[point.recipe[0]] = point.recipe[1], "on problems that it composes"
        models = {name: describe(model) for name, model in recipes.items()}
        points, protocol = [runner.point for runner in self.runners], self.runners[0].protocol
        steps = protocol.max_steps or DEFAULT_STEPS
        probe = functools.partial(probe_sweep, points, protocol.queries_per_codebook, steps)
        with ExitStack() as stack, team.stopping_together():
            if team.rank == 0:
                stack.enter_context(store.claim(self.setup, models, probe, self.record))
            task = repr(([point.id for point in points], self.trials, protocol.seed, steps))
            if len(set(team.gather("task", hashlib.sha256(task.encode()).hexdigest()))) > 1:
                raise ValueError("Every process must run the same sweep.")
            unseen = f"Every process must see the same folder at {store.folder}."
            if not team.wait(store.has_manifest, _SECONDS_TO_APPEAR):
                raise ValueError(unseen)
            self._run(store.parts(), store.write, team)
            team.gather("finished")
            if not team.wait(lambda: self._complete(store.parts()), _SECONDS_TO_APPEAR):
                raise ValueError(unseen)
            parts = store.parts()
            paths = [
                p
                for r in self.runners
                for span, p in parts[r.point.id].items()
                if span.start < self.trials
            ]
            table = store.read_all(paths)
        return table.query(f"trial < {self.trials}").reset_index(drop=True)

    def _missing(self, point: Point, parts: Mapping[str, Any]) -> np.ndarray:
        missing = np.ones(self.trials, bool)
        for span in parts.get(point.id, ()):
            missing[span.start : span.stop] = False
        return missing

    def _complete(self, parts: Mapping[str, Any]) -> bool:
        return not any(self._missing(runner.point, parts).any() for runner in self.runners)

    def _pieces(self, parts: Mapping[str, Any], lanes: int, team: Team) -> list[Piece]:
        """All that is left, in the order in which this process tries for it."""
        firsts = range(0, self.trials, self._block_length)
        missing = [
            np.logical_or.reduceat(self._missing(runner.point, parts), firsts)
            for runner in self.runners
        ]
        left = [int(each.sum()) for each in missing]
        lengths = piece_lengths(self.runners, left, lanes * team.size, team.size > 1)
        lengths = team.gather("lengths", None if team.rank else lengths)[0]
        pieces = list(itertools.chain(*map(cut, self.runners, lengths, missing)))
        # Far-apart points are the least likely to need the same compilation.
        start, stride = len(pieces) * team.rank // team.size, -(-len(pieces) // lanes)
        pieces = pieces[start:] + pieces[:start]
        return [pieces[place] for place in sorted(range(len(pieces)), key=lambda i: i % stride)]

    @property
    def _block_length(self) -> int:
        return self.runners[0].protocol.queries_per_codebook

    def _run(
        self, parts: Mapping[str, Any], write: Callable[[str, range, pa.Table], Any], team: Team
    ) -> None:
        lanes = self._lanes()
        pieces, began = self._pieces(parts, lanes, team), time.monotonic()
        total = sum(piece.runner.sizing.cost * piece.width * len(piece.calls) for piece in pieces)
        layout = "{l_bar}{bar}| {elapsed} gone, {remaining} left"

        def run_piece(piece: Piece, stopped: threading.Event) -> None:
            runner, blocks, width, calls = piece
            if not team.takes(f"pieces/{runner.point.id}-{blocks.start}-{self.trials}"):
                return
            wanted = self._missing(runner.point, parts)
            wanted[blocks.stop * self._block_length :] = False
            finished, saved = [], time.monotonic()
            try:
                for first in itertools.takewhile(lambda _: not stopped.is_set(), calls):
                    team.check()
                    finished.append(runner.run(range(first, first + width)))
                    bar.update(min(team.size * runner.sizing.cost * width, total - bar.n))
                    # A kill loses a second's work, or 1% of a long run's, and parts stay few.
                    if (now := time.monotonic()) - saved > max(1, (now - began) / 100):
                        ready, finished, saved = finished, [], now
                        self._save(runner, ready, wanted, write)
            finally:
                self._save(runner, finished, wanted, write)

        progress = False if team.rank else self.progress
        with progress_bar(progress, total=total, bar_format=layout, smoothing=0) as bar:
            in_lanes(run_piece, pieces, lanes)

    def _lanes(self) -> int:
        """A lane for each core; on an accelerator, one can compile while another runs."""
        if not all(runner.point.is_random for runner in self.runners):
            return 1  # A user's generator may not be safe in threads.
        room = device_memory() // (
            2 * max(r.sizing.block_bytes * r.sizing.width for r in self.runners)
        )
        return max(min(cpu_lanes() if profile().is_cpu else 2, room), 1)

    def _save(self, runner: Runner, finished: list[Any], missing: np.ndarray, write: Any) -> None:
        if not finished:
            return
        outcomes = {name: np.concatenate([each[name] for each in finished]) for name in finished[0]}
        trial = outcomes["trial"]
        rows = np.flatnonzero((trial < self.trials) & missing.take(trial, mode="clip"))
        fixed = runner.point.coordinates | {"scoring": runner.protocol.scoring}
        for run in np.split(rows, np.flatnonzero(np.diff(trial[rows]) > 1) + 1):
            table = {}
            for name, kind in self.columns.items():
                if name in fixed:
                    value = None if fixed[name] is None else kind(fixed[name])
                    table[name] = pa.repeat(pa.scalar(value, _TYPES[kind]), len(run))
                else:
                    table[name] = pa.array(outcomes[name][run], _TYPES[kind])
            write(runner.point.id, range(trial[run[0]], trial[run[-1]] + 1), pa.table(table))
