"""Pictures of sweeps, capacities and tuning runs."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from ..sweeps.capacity import Capacity
from ..sweeps.statistics import coordinates
from ..sweeps.sweep import Sweep
from .axes import literal, new_or

if TYPE_CHECKING:
    from ..tuning.tune import Tuning

_TITLES = {
    "dim": "dimension D",
    "size": "codebook size m",
    "factors": "factors R",
    "accuracy": "share of trials wholly right",
    "factor_accuracy": "share of factors right",
    "steps": "mean steps",
}
_SYMBOLS = {"dim": "D", "size": "m", "factors": "R"}
_DASHES = ("-", "--", ":", "-.")


def _title(name: str) -> str:
    return _TITLES.get(name, literal(name))


def _summary(results: Sweep | pd.DataFrame, *axes: str | None) -> tuple[Any, list[str]]:
    """The summary, and the coordinates that vary in it."""
    if not isinstance(results, Sweep | pd.DataFrame):
        raise ValueError(
            f"results must be a sweep, not a {type(results).__name__}. Open a folder with "
            "Sweep.read, or take a capacity's .sweep."
        )
    if isinstance(results, pd.DataFrame) and "trial" not in results:
        raise ValueError("results must be a sweep or rows of its table, not its summary.")
    results = results if isinstance(results, Sweep) else Sweep(results)
    names = coordinates(results.table)
    for name in axes:
        if name is not None and name not in names:
            raise ValueError(f"The sweep has no coordinate {name!r}. Use one of {names}.")
    summary: Any = results.summary
    return summary, [name for name in names if summary[name].nunique() > 1]


def _logarithmic(ax: Axes, *sides: str) -> None:
    for side in sides:
        ax.set(**{f"{side}scale": "log"})
        axis = getattr(ax, f"{side}axis")
        low, high = axis.get_view_interval()
        if high < min(300 * low, 1e5):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 4 * low else "all"))
            axis.set_major_formatter(ScalarFormatter())
            axis.set_minor_formatter(NullFormatter())


def _curves(results: Any, y: str, x: str | None, ax: Axes | None) -> Axes:
    (summary, varying), ax = _summary(results, x), new_or(ax)
    if x is None:
        options = [name for name in varying if name != "model"]
        x = next((name for name in ("summands", "size") if name in options), [*options, "size"][0])
    others = [name for name in varying if name not in (x, "model")]
    models, colours = list(summary["model"].unique()), {}
    for (model, *rest), curve in summary.groupby(["model", *others], dropna=False, sort=False):
        parts = [f"{literal(k)} {literal(v)}" for k, v in zip(others, rest) if not pd.isna(v)]
        colour = f"C{colours.setdefault(tuple(parts) if others else model, len(colours)) % 10}"
        dashes = _DASHES[models.index(model) % 4 if others else 0]
        style: Any = {
            "color": colour,
            "linestyle": dashes,
            "label": ", ".join([literal(model), *parts]),
        }
        if curve[x].isna().all():
            ax.axhline(curve[y].iloc[0], **style)
            continue
        curve = curve.sort_values(x)
        places = curve[x] if pd.api.types.is_numeric_dtype(curve[x]) else curve[x].map(literal)
        ax.plot(places, curve[y], marker=".", **style)
        band = curve[f"{y}_low"], curve[f"{y}_high"]
        if y == "steps":
            band = np.maximum(band[0], curve[y] / 3), band[1]
        ax.fill_between(places, *band, color=colour, alpha=0.15, linewidth=0)
    ax.set(xlabel=_title(x), ylabel=_title(y))
    if pd.api.types.is_numeric_dtype(summary[x]) and 0 < 20 * summary[x].min() < summary[x].max():
        _logarithmic(ax, "x")
    ax.legend(fontsize="small")
    return ax


def accuracy(
    results: Sweep | pd.DataFrame,
    x: str | None = None,
    *,
    per_factor: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Accuracy with 95% bands, against the size or coordinate `x`, for a sweep or its table.

    Args:
        results: a sweep, or its table.
        x: the coordinate along the horizontal axis.
        per_factor: show the share of factors that are right, rather than of trials.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax = _curves(results, "factor_accuracy" if per_factor else "accuracy", x, ax)
    ax.set_ylim(-0.02, 1.02)
    return ax


def steps(results: Sweep | pd.DataFrame, x: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Mean steps with 95% bands. Under verified scoring, these are the steps to a solution.

    Args:
        results: a sweep, or its table.
        x: the coordinate along the horizontal axis.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax = _curves(results, "steps", x, ax)
    _logarithmic(ax, "y")
    return ax


def time_to_solution(
    results: Sweep | pd.DataFrame, x: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """The time by which 99% of trials are right, with 95% intervals and a fitted power law.

    It is drawn against the search space S = m^R, or the coordinate `x`. Points at which no trial
    was right, and models without dynamics, are left out.

    Args:
        results: a sweep, or its table.
        x: the coordinate along the horizontal axis.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: if the sweep did not use `scoring="verified"`.
    """
    summary, varying = _summary(results, x)
    if not (summary["scoring"] == "verified").any():
        raise ValueError(
            "time_to_solution needs a sweep with scoring='verified'. With scoring='last_state', "
            "every trial runs to the end."
        )
    ax = new_or(ax)
    places = summary["size"].astype(float) ** summary["factors"] if x is None else summary[x]
    if not pd.api.types.is_numeric_dtype(places):
        raise ValueError(f"A power law needs numbers, but {x!r} holds text.")
    summary = summary.assign(place=places)[np.isfinite(summary["time_to_solution"]) & (places > 0)]
    along = ("size", "factors") if x is None else (x,)
    others = [name for name in varying if name not in (*along, "model")]
    for (model, *rest), rows in summary.groupby(["model", *others], dropna=False, sort=False):
        times, low, high = (rows[f"time_to_solution{end}"] for end in ("", "_low", "_high"))
        parts = [f"{literal(k)} {literal(v)}" for k, v in zip(others, rest) if not pd.isna(v)]
        bars = ax.errorbar(rows["place"], times, [times - low, high - times], fmt="o", capsize=3)
        if rows["place"].nunique() > 1:
            slope, offset = np.polyfit(np.log(rows["place"]), np.log(times), 1)
            ends = np.array([rows["place"].min(), rows["place"].max()])
            ax.plot(ends, np.exp(offset) * ends**slope, color=bars[0].get_color())
            parts.append(f"t ∝ {'S' if x is None else _SYMBOLS.get(x, literal(x))}^{slope:.2f}")
        bars.set_label(", ".join([literal(model), *parts]))
    ax.set(xlabel="search space S" if x is None else _title(x), ylabel="time to solution at 99%")
    if len(summary):
        _logarithmic(ax, "x", "y")
        ax.legend(fontsize="small")
    return ax


def heat_map(
    results: Sweep | pd.DataFrame,
    x: str,
    y: str,
    value: str = "accuracy",
    *,
    ax: Axes | None = None,
) -> Axes:
    """A column of the summary over two coordinates. No other coordinate may vary.

    Args:
        results: a sweep, or its table.
        x: the coordinate along the horizontal axis.
        y: the one along the vertical axis.
        value: the column to colour by.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    summary, varying = _summary(results, x, y)
    if others := [name for name in varying if name not in (x, y)]:
        raise ValueError(f"{others} vary too. Pass the rows of `.table` for one value of each.")
    if value not in summary:
        raise ValueError(f"value must be a column of the summary: {list(summary)}.")
    cells, ax = summary.pivot(index=y, columns=x, values=value), new_or(ax)
    limits = (0, 1) if "accuracy" in value else (None, None)
    image = ax.imshow(cells, origin="lower", aspect="auto", vmin=limits[0], vmax=limits[1])
    ax.set_xticks(range(cells.shape[1]), map(literal, cells.columns))
    ax.set_yticks(range(cells.shape[0]), map(literal, cells.index))
    ax.set(xlabel=_title(x), ylabel=_title(y))
    ax.figure.colorbar(image, ax=ax, label=_title(value))
    return ax


def capacity(results: Capacity, *, ax: Axes | None = None) -> Axes:
    """Capacity against D, or the least D against m, with intervals and fitted exponents.

    Args:
        results: what `capacity` returned.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    if not isinstance(results, Capacity):
        raise ValueError(f"results must come from capacity, not be a {type(results).__name__}.")
    ax, x, keys = new_or(ax), results.against, list(results.growth.columns[:-3])
    exponents = {tuple(row[:-3]): row[-3] for row in results.growth.itertuples(index=False)}
    table: Any = results.table[results.table["capacity"].between(0, np.inf, inclusive="neither")]
    for key, rows in table.groupby(keys, sort=False):
        parts = [literal(key[0]), *(f"{_SYMBOLS[k]} = {v}" for k, v in zip(keys[1:], key[1:]))]
        if key in exponents:
            limit = _SYMBOLS.get(results.axis, literal(results.axis))
            parts.append(f"{limit} ∝ {_SYMBOLS[x]}^{exponents[key]:.2f}")
        errors = [rows["capacity"] - rows["low"], rows["high"] - rows["capacity"]]
        ax.errorbar(
            rows[x], rows["capacity"], errors, marker="o", capsize=3, label=", ".join(parts)
        )
    ylabel = "capacity m" if results.axis == "size" else f"limit of {_title(results.axis)}"
    ax.set(xlabel=_title(x), ylabel=ylabel)
    if len(table):
        _logarithmic(ax, "x", "y")
        ax.legend(fontsize="small")
    return ax


def tuning(results: "Tuning", column: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The losses over a tuning run, or another `column` of its history.

    Args:
        results: what `tune` returned.
        column: such as a parameter's name.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax, history = new_or(ax), results.history
    if column is not None and column not in history:
        raise ValueError(f"column must be one of {list(history)}, not {column!r}.")
    for name in [column] if column else ["loss", "validation_loss"]:
        ax.plot(history[name].dropna(), label=literal(name.replace("_", " ")))
    ax.axvline(results.best_update, color="grey", linestyle=":", label="kept")
    ax.set(xlabel="update", ylabel=literal(column or "loss"))
    ax.legend(fontsize="small")
    return ax
