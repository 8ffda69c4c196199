"""`capacity`: how far along an axis, such as the codebooks' size, a model stays reliable."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ..support.aliases import OneOrMore
from ..support.arrays import whole_number
from ..support.concrete import run_on_host
from ..support.console import printable
from ..support.hyper import Domain
from .bisection import SHAPE, Curve, Span
from .grid import Models, as_axis, labelled
from .job import Job
from .sweep import Sweep, build_source, describe_intervals, job_for
from .team import as_a_team

_SHARE = Domain("between 0 and 1", 0, 1, includes_low=False)


@dataclass(frozen=True, eq=False, repr=False)
class Capacity:
    """What `capacity` found.

    Attributes:
        table: for each model and shape, the `capacity`, which is the limit along `axis`, with the
            `low` and `high` ends of a 95% interval. It is 0 or infinite if it lies outside the
            range.
        sweep: every trial that the search ran.
        axis: the coordinate that was searched.
    """

    table: pd.DataFrame
    sweep: Sweep
    axis: str = "size"

    @property
    def against(self) -> str:
        """The column that `growth` is fitted over."""
        return "size" if self.axis == "dim" else "dim"

    @functools.cached_property
    def growth(self) -> pd.DataFrame:
        """Fits of `capacity` = `coefficient` · D^`exponent`, where two or more dimensions were
        measured. If the axis is D, they are over m."""
        usable = self.table[self.table["capacity"].between(0, np.inf, inclusive="neither")]
        keys = [name for name in ("model", *SHAPE) if name not in (self.axis, self.against)]
        rows = []
        for key, group in usable.groupby(keys, sort=False):  # type: ignore
            if len(group) > 1:
                fit: Any = stats.linregress(np.log(group[self.against]), np.log(group["capacity"]))
                error = fit.stderr if len(group) > 2 else np.nan
                rows.append((*key, fit.slope, error, np.exp(fit.intercept)))  # type: ignore
        names = [*keys, "exponent", "exponent_error", "coefficient"]
        return pd.DataFrame(rows, columns=pd.Index(names))

    @printable
    def __repr__(self) -> str:
        named = self.table.rename(columns={"capacity": self.axis} if self.axis != "size" else {})
        tables = [table for table in (named, self.growth) if len(table)]
        text = [t.to_string(index=False, float_format="{:.4g}".format, na_rep="") for t in tables]
        text[0] += f"\nlow to high: {describe_intervals(len(set(self.sweep.table['codebook'])))}"
        return "\n\n".join(text)


@as_a_team()
@run_on_host
def capacity(
    models: Models,
    dim: OneOrMore[int] | None = None,
    factors: OneOrMore[int] | None = None,
    *,
    axis: str = "size",
    size: OneOrMore[int] | None = None,
    between: tuple[float, float] | None = None,
    accuracy: float = 0.99,
    per_factor: bool = False,
    max_size: int = 2**16,
    **options: Any,
) -> Capacity:
    """Finds where accuracy crosses `accuracy` along one axis, by bisection.

    Each value gets a quarter of `trials` at first, and the rest only if it lies near the limit.

    Args:
        models: presets' names, models, or functions that build one; in a list, or by label.
        dim: D; one value or several, unless it is the axis.
        factors: R, likewise; 2 by default.
        axis: `"size"`, for the largest m; `"dim"`, for the least D; `"factors"`; `"noise"`; or any
            parameter that `sweep` takes, such as a detuning's `"spread"` or a crossbar's `"bits"`.
        size: m, likewise.
        between: two positive values to search between. If only one passes, that shows whether more
            helps or harms. Otherwise, only more dimensions, bits or stiffness are taken to help.
        accuracy: the share that must be right.
        per_factor: count factors, as Kent and IBM do, rather than wholly right trials.
        max_size: the largest m or D to try.
        **options: those of `sweep`, such as `max_steps`, `scoring`, `trials` and `out`, with one
            value for `kind`, `noise` and each parameter.

    Returns:
        A table of limits with their intervals, and every trial behind it.

    Raises:
        ValueError: if the axis is also given a value, or `sweep` refuses the options.

    Examples:
        >>> found = fj.capacity("FOAM", dim=32, accuracy=0.9, max_steps=20, devices=1)
        >>> 10 < found.table["capacity"].item() < 20
        True
    """
    _SHARE.check(accuracy, "accuracy")
    span = Span.of(axis, between, whole_number(max_size, "max_size", 2))
    parameters = options.pop("parameters", None) or {}
    settings = {name: options.get(name) for name in ("kind", "noise")} | parameters
    for name, values in settings.items():
        if values is not None and len(as_axis(values, name)) > 1:
            raise ValueError(f"capacity takes one value of {name}. Call it once for each.")
    shape = {"factors": factors, "size": size, "dim": dim}
    if (shape | settings).get(axis) is not None:
        raise ValueError(f"capacity searches for the {axis} itself. To bound it, pass between.")
    shape["factors"] = 2 if factors is None else factors
    fixed = {name: _whole_values(values, name) for name, values in shape.items() if name != axis}

    def run(model: Any, point: dict[str, int], value: OneOrMore[float]) -> Job:
        own = axis in (*SHAPE, "noise")
        swept = parameters if own else parameters | {axis: value}
        return job_for(model, **point, **options | ({axis: value} if own else {}), parameters=swept)

    rows, sources, column = [], [], "factors_correct" if per_factor else "correct"
    for label, model in labelled(models).items():
        earlier: dict[Any, float] = {}
        for values in itertools.product(*fixed.values()):
            point = dict(zip(fixed, values))
            if axis not in (*SHAPE, "noise") and not earlier:
                # Building a job of two values refuses an axis that has no effect.
                run({label: model}, point, span.get_two_values())
            curve = Curve(functools.partial(run, {label: model}, point), column, span)
            # The last estimate corrects the next guess.
            guess, count = _first_guess(axis, point), point.get("factors")
            estimate = curve.search(guess * earlier.get(count, 1), accuracy)
            earlier[count] = estimate[0] / guess if 0 < estimate[0] < np.inf else 1
            rows.append((label, *(point[name] for name in SHAPE if name != axis), *estimate))
            sources += [build_source(curve.jobs[v], curve.tables[v]) for v in sorted(curve.tables)]
    names = ["model", *(name for name in SHAPE if name != axis), "capacity", "low", "high"]
    table = pd.DataFrame(rows, columns=pd.Index(names))
    trials = pd.concat([source.table for source in sources], ignore_index=True)
    return Capacity(table, Sweep(trials, tuple(sources)), axis)


def _whole_values(values: Any, name: str) -> list[int]:
    if values is None:
        raise ValueError(f"capacity needs {name}, unless that is its axis.")
    return sorted(whole_number(each, name) for each in as_axis(values, name))


def _first_guess(axis: str, point: dict[str, int]) -> float:
    if axis == "size":
        return (point["dim"] / 3) ** (2 / point["factors"])
    if axis == "dim":
        return 3 * point["size"] ** (point["factors"] / 2)
    return 3 if axis == "factors" or axis.endswith("bits") else 0.25
