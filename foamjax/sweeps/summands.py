"""`sweep_summands`: how many objects `decompose` recovers."""

import contextlib
import dataclasses
import itertools
import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ..algebra.codebook import check_kind
from ..api.decompose import decompose
from ..files.formats import get_random_settings
from ..problems.sums import WEIGHTS, SumShape
from ..support.aliases import OneOrMore
from ..support.arrays import whole_number
from ..support.concrete import run_on_host
from ..support.hyper import one_of
from ..support.paths import PathLike
from ..support.progress import progress_bar
from .grid import as_axis, check_point_count, point_id, problem_axes
from .joining import Source
from .store import Store
from .sweep import Sweep, resolve_queries_per_codebook


@run_on_host
def sweep_summands(
    dim: OneOrMore[int],
    size: OneOrMore[int],
    summands: OneOrMore[int],
    factors: OneOrMore[int] = 2,
    *,
    kind: OneOrMore[str | int] | None = None,
    noise: OneOrMore[float] | None = None,
    weights: OneOrMore[str] = "equal",
    sign: OneOrMore[bool] = False,
    told: OneOrMore[bool] = False,
    trials: int = 50,
    queries_per_codebook: int | None = None,
    max_steps: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Runs `decompose` on random sums, at every point of a grid.

    A trial is `correct` if every object is found and none is invented. Its `factors_correct` is the
    share of the true and the found objects that are both.

    Args:
        dim: D. This and the next eight take one value or several.
        size: m, the number of words in each codebook.
        summands: the number of objects.
        factors: R, the number of factors.
        kind: of codeword: `"phasor"`, `"bipolar"`, `"gaussian"`, or a number of phase states.
        noise: the RMS of normal noise, relative to the whole sum.
        weights: `"equal"`; `"positive"`, from 0.5 to 1.5; or `"any"`, those with either sign.
        sign: whether the sum is passed through a sign, or for phasors unit modulus.
        told: whether `decompose` is given the count and the kind of weights.
        trials: for each point.
        queries_per_codebook: how many trials share a draw of the codebooks: 4, or that of `out`.
        max_steps: the budget of the search for each object.
        seed: with a trial's coordinates, fixes its problem.
        out: a folder to store trials in as they finish. A later call resumes or extends it.
        progress: show a progress bar. By default, long runs do so on a terminal.

    Returns:
        A row for each trial, and their summary.

    Raises:
        ValueError: if a value is out of range, or `out` holds another sweep.

    Examples:
        >>> bool(fj.sweep_summands(128, 8, summands=2, trials=1).table["correct"].all())
        True
    """
    sizes = {"dim": dim, "size": size, "factors": factors, "summands": summands}
    axes: dict[str, Any] = {
        name: [whole_number(n, name) for n in as_axis(v, name)] for name, v in sizes.items()
    }
    axes |= problem_axes(None, kind, noise)
    axes["noise"] = list(map(float, axes["noise"]))
    axes["weights"] = [one_of(each, "weights", *WEIGHTS) for each in as_axis(weights, "weights")]
    axes |= {"sign": _flags(sign, "sign"), "told": _flags(told, "told")}
    check_point_count(math.prod(map(len, axes.values())))
    trials = whole_number(trials, "trials")
    protocol = _Protocol(
        whole_number(seed, "seed", 0),
        resolve_queries_per_codebook(queries_per_codebook, out),
        None if max_steps is None else whole_number(max_steps, "max_steps"),
    )
    rows = itertools.product(*axes.values())
    points = [{"model": "decompose", **dict(zip(axes, row))} for row in rows]
    shapes = list(map(_shape, points))
    store, tables = None if out is None else Store(out), []
    setup = {"problem": "sums"} | dataclasses.asdict(protocol) | get_random_settings()
    claim = store and store.claim(setup, {}, lambda _: {}, {"grid": axes, "trials": trials})
    bar = progress_bar(progress, total=len(points) * trials, unit="trial")
    with claim or contextlib.nullcontext(), bar:
        stored = store.parts() if store else {}
        for point, shape in zip(points, shapes):
            parts = stored.get(point_id(point), {})
            tables += map(Store.read, parts.values())
            bar.update(min(sum(map(len, parts)), trials))
            for numbers in protocol.missing(trials, set().union(*parts)):
                tables.append(protocol.run(point, shape, numbers))
                if store:
                    store.write(point_id(point), numbers, tables[-1])
                bar.update(len(numbers))
    table = pa.concat_tables(tables).to_pandas()
    table = table.query(f"trial < {trials}").reset_index(drop=True)
    return Sweep(table, (Source.build(table, setup, {}),))


def _flags(values: Any, name: str) -> list[bool]:
    flags = as_axis(values, name)
    if not all(isinstance(flag, bool) for flag in flags):
        raise ValueError(f"{name} must be True, False or both, not {values!r}.")
    return flags


def _shape(point: dict[str, Any]) -> SumShape:
    fields = {field.name: point[field.name] for field in dataclasses.fields(SumShape)}
    fields["kind"] = check_kind(point["kind"])
    return SumShape(**fields)


@dataclasses.dataclass(frozen=True)
class _Protocol:
    seed: int
    queries_per_codebook: int
    max_steps: int | None

    def missing(self, trials: int, done: set[int]) -> Iterator[range]:
        """Runs of unfinished trials that share codebooks."""
        wanted = enumerate(number for number in range(trials) if number not in done)
        for _, run in itertools.groupby(
            wanted, lambda pair: (pair[1] - pair[0], pair[1] // self.queries_per_codebook)
        ):
            numbers = [number for _, number in run]
            yield range(numbers[0], numbers[-1] + 1)

    def run(self, point: dict[str, Any], shape: SumShape, numbers: range) -> pa.Table:
        codebook, first = divmod(numbers.start, self.queries_per_codebook)
        rng = np.random.default_rng([self.seed, codebook, zlib.crc32(repr(shape).encode())])
        sums = shape.draw(rng, first + len(numbers))
        known = {"objects": shape.summands, "weights": shape.weights} if point["told"] else {}
        results = decompose(
            sums.queries[first:], sums.codebooks, **known, max_steps=self.max_steps, progress=False
        )
        rows = []
        for trial, result, truth in zip(numbers, results, sums.indices[first:]):
            found, true = ({*map(tuple, each.tolist())} for each in (result.indices, truth))
            outcomes = {
                "scoring": "verified",
                "trial": trial,
                "codebook": codebook,
                "correct": found == true,
                "factors_correct": len(found & true) / len(found | true),
                "solved": result.solved,
                "steps": result.steps,
            }
            rows.append(point | outcomes)
        return pa.Table.from_pylist(rows)
