"""`sweep`: accuracy and steps of several models over a grid."""

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import pandas as pd

from ..algebra.layout import Precision, choose_precision
from ..api.solve import DEFAULT_STEPS
from ..files.formats import get_random_settings
from ..files.structure import describe
from ..solvers.shape import validate_budget
from ..support.aliases import Devices, OneOrMore
from ..support.arrays import whole_number
from ..support.concrete import run_on_host
from ..support.console import printable, text_table
from ..support.device import check_memory, host_memory, in_bytes
from ..support.hyper import one_of
from ..support.paths import PathLike
from .devices import as_devices
from .effects import check_effects
from .grid import Generator, Models, as_axis, column_type, make_grid, problem_axes
from .job import Job
from .joining import Source, join_sources
from .sizing import Protocol
from .statistics import coordinates, summarize
from .store import Store
from .team import as_a_team
from .trials import Runner

_ENOUGH_CODEBOOKS = 10
_ROW_BYTES = 200
_QUERIES_PER_CODEBOOK = 4
"""More is faster, but an interval is only as narrow as the number of codebooks allows."""
_SHAPE = {"model": str, "dim": int, "size": int, "factors": int}
_SHARES = ("accuracy", "factor_accuracy")
_OUTCOMES = {
    "scoring": str,
    "trial": int,
    "codebook": int,
    "correct": bool,
    "factors_correct": float,
    "solved": bool,
    "steps": int,
    "t": float,
    "chip": int,
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The trials of a `sweep`. Print it for a summary.

    Attributes:
        table: a row per trial: its coordinates and `scoring`; its `trial` and `codebook` numbers;
            whether it was `correct` in all factors, and the share `factors_correct`; whether it was
            `solved`, under verified scoring; its `steps` and simulated time `t`; and its `chip`, by
            the number that `on_chip` takes.
    """

    table: pd.DataFrame
    _sources: tuple[Source, ...] = ()

    @functools.cached_property
    def summary(self) -> pd.DataFrame:
        """A row per grid point: `accuracy` (all factors right), `factor_accuracy`, mean `steps`,
        and under verified scoring the share `solved` and the `time_to_solution` by which 99% of
        trials are. Each has the `_low` and `_high` ends of a 95% interval."""
        return summarize(self.table)

    @staticmethod
    def read(folder: PathLike) -> "Sweep":
        """All the trials that a store holds so far."""
        store = Store(folder)
        manifest = store.read_manifest()
        paths = [path for parts in store.parts().values() for path in parts.values()]
        if not paths:
            raise ValueError(f"{folder} holds no finished trials yet.")
        table = store.read_all(paths)
        table = table.sort_values([*coordinates(table), "trial"], ignore_index=True)
        return Sweep(table, (Source.build(table, manifest, manifest["models"]),))

    @staticmethod
    def join(sweeps: Iterable["Sweep"]) -> "Sweep":
        """Several sweeps as one, for a grid that is not a full product.

        Where sweeps share a point, a `max_steps`, `until` or `check_every` that differs becomes a
        column. Otherwise trials of different seeds are pooled, and repeated trials count once.

        Raises:
            ValueError: if sweeps share a point, but have different models or generators there.
        """
        sources = tuple(itertools.chain.from_iterable(each._get_sources() for each in sweeps))
        return Sweep(join_sources(sources), sources)

    def _get_sources(self) -> tuple[Source, ...]:
        return self._sources or (Source.build(self.table, {}, {}),)

    @printable
    def __repr__(self) -> str:
        summary: Any = self.summary
        names = coordinates(self.table)
        shown = [
            name for name in names if name in _SHAPE or summary[name].nunique(dropna=False) > 1
        ]
        fixed = [f"{name} {summary[name].iloc[0]}" for name in names if name not in shown]
        rows = [
            [
                *("" if pd.isna(row[name]) else row[name] for name in shown),
                row["trials"],
                *(f"{row[n]:.3f} ({row[f'{n}_low']:.2f}-{row[f'{n}_high']:.2f})" for n in _SHARES),
                f"{row['steps']:.1f}",
            ]
            for row in summary.to_dict("records")
        ]
        headers = [*shown, "trials", "all factors right", "per factor", "steps"]
        if summary["solved"].notna().any():
            extra = {"solved": "solved", "time_to_solution": "simulated time to 99%"}
            extra = {name: title for name, title in extra.items() if summary[name].notna().any()}
            rows = [
                [*row, *cells]
                for row, cells in zip(rows, summary[[*extra]].map("{:.3g}".format).values)
            ]
            headers += extra.values()
        table = text_table(rows, headers)
        footer = "; ".join([*fixed, describe_intervals(summary["codebooks"].min())])
        return f"{table}\n{footer}"


def describe_intervals(codebooks: int) -> str:
    """A printed table's note on intervals that rest on this many draws of the codebooks."""
    if codebooks >= _ENOUGH_CODEBOOKS:
        return "95% intervals"
    reach = (
        f"rest on only {codebooks} codebooks" if codebooks > 1 else "hold for one codebook alone"
    )
    return f"95% intervals, which {reach}: use more trials, or fewer queries_per_codebook"


@as_a_team()
@run_on_host
def sweep(
    models: Models,
    dim: OneOrMore[int],
    size: OneOrMore[int],
    factors: OneOrMore[int] = 2,
    *,
    kind: OneOrMore[str | int] | None = None,
    noise: OneOrMore[float] | None = None,
    parameters: Mapping[str, OneOrMore[float | str | None]] | None = None,
    problem: Generator | None = None,
    trials: int = 200,
    queries_per_codebook: int | None = None,
    scoring: str = "last_state",
    max_steps: int | None = None,
    until: float | None = None,
    check_every: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    devices: Devices | None = None,
    precision: Precision | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Runs trials of every model at every point of a grid. All models meet the same problems.

    Args:
        models: presets' names, models, or functions that build one; in a list, or by label.
        dim: D, the length of the vectors. This and the next four take one value or several.
        size: m, the number of words in each codebook.
        factors: R, the number of factors.
        kind: of codeword: `"phasor"`, `"bipolar"`, `"gaussian"`, or a number of phase states.
        noise: the RMS of normal noise added to each query, whose own RMS is 1.
        parameters: values to try, by the name of a model's leaf or of a builder's argument, or
            likewise of the problem's. A model without the parameter runs once, and one on which it
            can have no effect is refused.
        problem: your own generator, `(key, dim, size, factors, queries) → Problem`. By default,
            random words are composed as each model says.
        trials: for each point.
        queries_per_codebook: how many trials share a draw of the codebooks, and of any hardware's
            flaws. More is faster, and fewer gives narrower intervals. It is 4, or that of `out`.
        scoring: `"last_state"` reads out after `max_steps` of `solve`, as the papers do;
            `"verified"` runs `factorize`'s search, and stops at a verified answer.
        max_steps: by default, that of `solve` or `factorize`.
        until: a simulated time at which trials end, however many steps that takes by default.
        check_every: under verified scoring, the steps between readouts.
        seed: with a trial's coordinates, fixes its problem and its random stream.
        out: a folder to store trials in as they finish. A later call resumes or extends it.
        devices: how many local devices to use, or which; all by default.
        precision: of the matrix products: `"full"` or `"bfloat16"`, by default the faster here.
        progress: show a progress bar. By default, long runs do so on a terminal.

    Returns:
        A row for each trial, and their summary.

    Raises:
        ValueError: if a value is out of range or has no effect, a point would not fit in memory,
            `out` holds another sweep, or another process of the job has failed.
        SystemExit: on SIGTERM, once the finished trials are saved.

    Examples:
        >>> result = fj.sweep("FOAM", dim=32, size=[4, 64], max_steps=20, devices=1)
        >>> result.summary["accuracy"].round().tolist()
        [1.0, 0.0]
    """
    job = job_for(**locals())
    return Sweep(table := job.table(), (build_source(job, table),))


def build_source(job: Job, table: pd.DataFrame) -> Source:
    recipes = dict(runner.point.recipe for runner in job.runners)
    return Source.build(table, job.setup, {name: describe(each) for name, each in recipes.items()})


def resolve_queries_per_codebook(requested: int | None, out: PathLike | None) -> int:
    """By default a store keeps the number that it was made with."""
    if requested is None and out is not None:
        requested = Store(out).read_setting("queries_per_codebook")
    count = _QUERIES_PER_CODEBOOK if requested is None else requested
    return whole_number(count, "queries_per_codebook")


def job_for(*arguments: Any, **options: Any) -> Job:
    """What `sweep` would run with these arguments, checked but not begun."""
    bound = inspect.signature(sweep).bind(*arguments, **options)
    bound.apply_defaults()
    given = SimpleNamespace(**bound.arguments)
    problem, parameters = given.problem, given.parameters
    axes = problem_axes(problem, given.kind, given.noise)
    if repeated := {"kind", "noise"} & set(parameters or ()) & set(axes):
        raise ValueError(
            f"parameters holds {min(repeated)!r}, which is an argument of its own. For a model's "
            "leaf of that name, pass the model itself and a longer name, such as 'cleanup.noise'."
        )
    axes |= {name: as_axis(values, name) for name, values in sorted((parameters or {}).items())}
    shape = {"dim": given.dim, "size": given.size, "factors": given.factors}
    points = make_grid(given.models, shape, problem, axes)
    protocol = _protocol(given)
    trials, devices = whole_number(given.trials, "trials"), as_devices(given.devices)
    runners = [Runner(point, protocol, trials, devices) for point in points]
    _check_fit(runners, trials)
    check_effects(points, protocol.scoring == "verified", protocol.queries_per_codebook)
    columns = _SHAPE | {name: column_type(values) for name, values in axes.items()} | _OUTCOMES
    setup = dataclasses.asdict(protocol) | {
        "precision": given.precision,
        **get_random_settings(),
        "problem": describe(problem),
        "parameters": {name: columns[name].__name__ for name in axes},
    }
    grid = {name: as_axis(values, name) for name, values in shape.items()} | axes
    labels = list(dict.fromkeys(point.label for point in points))
    run = {"grid": {"model": labels, **grid}, "trials": trials, "precision": protocol.precision}
    store = None if given.out is None else Store(given.out)
    return Job(runners, trials, columns, given.progress, store, setup, run)


def _protocol(given: SimpleNamespace) -> Protocol:
    max_steps = given.max_steps
    if one_of(given.scoring, "scoring", "last_state", "verified") == "last_state":
        max_steps = DEFAULT_STEPS if max_steps is None and given.until is None else max_steps
        if given.check_every is not None:
            raise ValueError("check_every needs scoring='verified'. A last state is read once.")
    return Protocol(
        whole_number(given.seed, "seed", 0),
        given.scoring,
        queries_per_codebook=resolve_queries_per_codebook(given.queries_per_codebook, given.out),
        precision=choose_precision(given.precision),
        **validate_budget(max_steps, given.until, given.check_every),
    )


def _check_fit(runners: list[Runner], trials: int) -> None:
    for runner in runners:
        point = runner.point
        what = f"The grid point with dim={point.dim}, size={point.size}, factors={point.factors}"
        check_memory(
            runner.sizing.block_bytes, what, "Use smaller sizes, or fewer queries_per_codebook."
        )
        runner.check()
    if (needed := _ROW_BYTES * trials * len(runners)) > host_memory():
        raise ValueError(
            f"A table of {trials * len(runners):,} trials needs about {in_bytes(needed)} of "
            f"memory, and this host has {in_bytes(host_memory())}. Use fewer trials or points."
        )
