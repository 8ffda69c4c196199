"""The commands that measure and draw."""

import importlib
import inspect
import operator
from argparse import Namespace
from pathlib import Path
from typing import Any

import jax

import foamjax as fj

from ..solvers.models import Model, get_preset
from ..support.paths import as_path
from ..sweeps.parameters import accepts, takes_keyword
from .answers import is_file_name
from .arguments import FIGURES, HARDWARE


def _models(text: str) -> dict[str, Any]:
    models = {}
    for name in filter(None, map(str.strip, text.split(","))):
        model: Any = fj.load(name) if is_file_name(name) else get_preset(name)
        label = Path(name).stem if is_file_name(name) else model.__name__
        if models.setdefault(label, model) is not model:
            raise ValueError(f"Two models would be called {label!r}. Rename one's file.")
    return models


def _part(name: str, parameters: dict[str, list[Any]]) -> Any:
    """A hardware term at the first of the values that are set. Those that the term does not keep as
    numbers can have only one value, and are taken out of `parameters`."""
    build = operator.attrgetter(HARDWARE[name])(fj)
    own = {key: values for key, values in parameters.items() if takes_keyword(build, key)}
    for key, argument in inspect.signature(build).parameters.items():
        if argument.default is argument.empty and key not in own:
            raise ValueError(f"--hardware {name} needs --set {key}=VALUES.")
    part = build(**{key: values[0] for key, values in own.items()})
    for key in (key for key in own if not accepts(part, key)):
        if len(parameters.pop(key)) > 1:
            raise ValueError(f"--set {key} takes one value. Run a sweep for each.")
    return part


def _with_hardware(model: Any, parts: list[Any]) -> fj.Network:
    model = model if isinstance(model, Model) else model()
    if not isinstance(model, fj.Network):
        raise ValueError(f"--hardware needs a network, and {model.name} has no dynamics.")
    return model.with_hardware(parts)


def _check_plot(plot: Path, store: str | None) -> None:
    if plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--plot takes a .png, .pdf or .svg file, not {plot}.")
    if store and plot.resolve().is_relative_to(as_path(store).resolve()) and plot.name[0] != "_":
        raise ValueError(
            f"pandas would take {plot} for a part of the table. Save it outside {store}, or start "
            "its name with _."
        )


def _sweep_summands(options: Namespace, given: dict[str, Any]) -> fj.Sweep:
    for name in (
        "model",
        "scoring",
        "precision",
        "distributed",
        "hardware",
        "until",
        "check-every",
    ):
        if getattr(options, name.replace("-", "_")):
            raise ValueError(f"--{name} does not apply to a sweep of --summands. Leave it out.")
    if unknown := dict(options.set).keys() - {"weights", "sign", "told"}:
        raise ValueError(
            f"With --summands, --set takes weights, sign and told, not {min(unknown)}."
        )
    shape = options.dim, options.size, options.summands, options.factors
    return fj.sweep_summands(*shape, **dict(options.set), **given)


def sweep(options: Namespace) -> int:
    wanted = ((options.plot, "accuracy"), (options.plot_time, "time_to_solution"))
    plots = {as_path(path): name for path, name in wanted if path}
    if options.plot_time and options.scoring != "verified":
        raise ValueError("--plot-time needs --scoring verified. A last state has no such time.")
    for path in plots:
        _check_plot(path, options.out)
    names = ("kind", "noise", "trials", "queries_per_codebook", "scoring", "max_steps", "precision")
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    given |= {"seed": options.seed, "out": options.out}
    if options.summands:
        result = _sweep_summands(options, given)
    else:
        models, parameters = _models(options.model or "FOAM"), dict(options.set)
        if options.hardware:
            parts = [_part(name, parameters) for name in options.hardware]
            models = {label: _with_hardware(model, parts) for label, model in models.items()}
        shape = options.dim, options.size, options.factors
        timing = {
            "until": options.until and float(options.until),
            "check_every": options.check_every,
        }
        result = fj.sweep(models, *shape, parameters=parameters, **timing, **given)
    if jax.process_index() > 0:
        return 0
    print(result.summary.to_json(orient="records") if options.json else result)
    for path, name in plots.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        getattr(fj.plot, name)(result).figure.savefig(path, dpi=150)
    return 0


def reproduce(options: Namespace) -> int:
    from matplotlib.figure import Figure

    wanted = [name.lower() for name in options.figures] or FIGURES
    if unknown := [name for name in wanted if name not in FIGURES]:
        raise ValueError(f"There is no figure {unknown[0]!r}. Use one of: {', '.join(FIGURES)}.")
    as_path(options.out).mkdir(parents=True, exist_ok=True)
    for name in wanted:
        paper, _, number = name.rpartition("-")
        module = importlib.import_module(f"foamjax.reproduce.{paper or 'kymn'}")
        draw = getattr(module, f"figure_{number}" if paper else name)
        figure, path = Figure(layout="constrained"), as_path(options.out) / f"{name}.png"
        measured = draw(figure, options.full)
        figure.savefig(path, dpi=90)
        print(f"{path}: {' '.join(draw.__doc__.split())}\n{measured}\n", flush=True)
    return 0
