"""A sweep's grid: every combination of a model, sizes and parameter values."""

import functools
import hashlib
import itertools
import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import numpy as np

from ..algebra.codebook import check_kind
from ..dynamics.network import Network
from ..problems.instances import Problem, poses_plain_products, random_problem
from ..solvers.models import Model, as_solver, check_model, get_preset
from ..support.aliases import OneOrMore
from ..support.arrays import whole_number
from ..support.hyper import NON_NEGATIVE
from .parameters import accepts, names_in, takes_keyword, with_values

MAX_POINTS = 10**5
OUTCOMES = (
    "trial",
    "codebook",
    "scoring",
    "correct",
    "factors_correct",
    "solved",
    "steps",
    "t",
    "chip",
)
_RESERVED = ("model", "dim", "size", "factors", "key", "queries", *OUTCOMES)
Generator = Callable[..., Problem]
Shape = tuple[int, int, int]
"""D, m and R."""


@dataclass(frozen=True)
class Point:
    """One combination. A parameter that neither its model nor the problems have is None."""

    label: str
    dim: int
    size: int
    factors: int
    values: dict[str, Any]
    model: Model
    recipe: tuple[str, Any]
    """A name for what the user gave as the model, and that thing, for telling stores apart."""
    unbound: Generator
    """The generator as it was given, which `problem_values` complete."""
    problem_values: dict[str, Any]

    @property
    def shape(self) -> Shape:
        return self.dim, self.size, self.factors

    @functools.cached_property
    def network(self) -> Network | None:
        return as_solver(self.model).network

    @functools.cached_property
    def composes_problems(self) -> bool:
        """Whether the default generator makes anything but plain products for this model."""
        return self.unbound is random_problem and not poses_plain_products(
            self.network, self.factors, self.dim
        )

    @property
    def is_random(self) -> bool:
        """Whether its problems are plain products of independent words."""
        return self.unbound is random_problem and not self.composes_problems

    @functools.cached_property
    def generator(self) -> Generator:
        own = {"model": self.network} if self.composes_problems else {}
        return bind_problem(self.unbound, self.problem_values | own)

    @property
    def coordinates(self) -> dict[str, Any]:
        sizes = {"dim": self.dim, "size": self.size, "factors": self.factors}
        return {"model": self.label, **sizes, **self.values}

    @functools.cached_property
    def id(self) -> str:
        return point_id(self.coordinates)


def point_id(coordinates: Mapping[str, Any]) -> str:
    """What a store calls a grid point."""
    text = json.dumps({k: _plain(v) for k, v in coordinates.items()}, sort_keys=True)
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    return f"d{coordinates['dim']:06}-m{coordinates['size']:07}-{digest}"


def check_point_count(count: int) -> None:
    if count > MAX_POINTS:
        raise ValueError(f"The grid has {count:,} points, past the limit of {MAX_POINTS:,}.")


def _plain(value: Any) -> Any:
    return float(value) if isinstance(value, int) and not isinstance(value, bool) else value


def as_axis(values: Any, name: str) -> list[Any]:
    """Distinct Python scalars, from one value or several."""
    values = values.tolist() if hasattr(values, "tolist") else values
    values = [values] if isinstance(values, str) or not isinstance(values, Iterable) else values
    listed = [
        v.item() if hasattr(v, "item") else v for v in itertools.islice(values, MAX_POINTS + 1)
    ]
    if not listed or not all(isinstance(value, int | float | str) for value in listed):
        raise ValueError(f"{name} must be a number or a string, or a list of one or more.")
    return list(dict.fromkeys(listed))


type Models = OneOrMore[str | Model | Callable[..., Model]] | Mapping[str, Any]
"""Presets' names, models or their builders, perhaps by label."""


def labelled(models: Any) -> dict[str, Any]:
    """Models, or functions that build them, by the label that tables give them."""
    if isinstance(models, Mapping):
        entries = [(str(label), model) for label, model in models.items()]
    else:
        several = isinstance(models, Iterable) and not isinstance(models, str)
        entries = [(None, model) for model in (models if several else [models])]
    found = {}
    for label, model in entries:
        model = get_preset(model) if isinstance(model, str) else model
        if isinstance(model, eqx.Module) or not callable(model):
            check_model(model)
        name = getattr(model, "name", None)
        label = label or (name if isinstance(name, str) else getattr(model, "__name__", "model"))
        if label in found:
            raise ValueError(f"Two models are called {label!r}. Pass a mapping from labels.")
        found[label] = model
    if not found:
        raise ValueError("models is empty. Give a preset's name or a model.")
    return found


def bind_problem(problem: Generator, values: Mapping[str, Any]) -> Generator:
    """The generator with these leaves or keyword arguments set."""
    keywords = {name: value for name, value in values.items() if takes_keyword(problem, name)}
    leaves = {name: value for name, value in values.items() if name not in keywords}
    problem = with_values(problem, leaves) if leaves else problem
    return eqx.Partial(problem, **keywords) if keywords else problem


def problem_axes(problem: Generator | None, kind: Any, noise: Any) -> dict[str, list[Any]]:
    """The values of `kind` and `noise`, which are parameters of the problems like any other."""
    if problem is not None and not (callable(problem) and takes_keyword(problem, "queries")):
        raise ValueError("problem must be a function (key, dim, size, factors, queries) → Problem.")
    if problem is not None:
        given = {"kind": kind, "noise": noise}
        return {name: as_axis(values, name) for name, values in given.items() if values is not None}
    noises = as_axis(0.0 if noise is None else noise, "noise")
    NON_NEGATIVE.check(noises, "noise", 1)
    kinds = [str(check_kind(each)) for each in as_axis("phasor" if kind is None else kind, "kind")]
    return {"kind": list(dict.fromkeys(kinds)), "noise": noises}


def problem_accepts(problem: Generator, name: str) -> bool:
    return takes_keyword(problem, name) or accepts(problem, name)


def make_grid(
    models: Any, shape: Mapping[str, Any], problem: Generator | None, axes: dict[str, list[Any]]
) -> list[Point]:
    """`shape` holds the dimensions, sizes and numbers of factors."""
    models, problem = labelled(models), problem or random_problem
    sizes = [[whole_number(n, name) for n in as_axis(v, name)] for name, v in shape.items()]
    check_point_count(len(models) * math.prod(map(len, (*sizes, *axes.values()))))
    for name in axes:
        if name in _RESERVED:
            raise ValueError(f"parameters cannot hold {name!r}, which names a column of the table.")
    of_problem = [name for name in axes if problem_accepts(problem, name)]
    points, used = [], set(of_problem)
    for label, given in models.items():
        own = [name for name in axes if name not in of_problem and accepts(given, name)]
        used.update(own)
        for values in _combinations(axes, own):
            model, recipe = _build(label, given, values)
            for posed in _combinations(axes, of_problem):
                row = dict.fromkeys(axes) | values | posed
                bind_problem(problem, posed)  # It refuses bad values now, before any work.
                points += [
                    Point(label, dim, size, factors, row, model, recipe, problem, posed)
                    for dim, size, factors in itertools.product(*sizes)
                ]
    if unused := [name for name in axes if name not in used]:
        known = sorted({name for given in models.values() for name in names_in(given)})
        raise ValueError(
            f"No model or problem here has a parameter named {unused[0]!r}. The models have: "
            f"{', '.join(known) or 'none'}."
        )
    return points


def _combinations(axes: Mapping[str, list[Any]], names: list[str]) -> list[dict[str, Any]]:
    return [dict(zip(names, row)) for row in itertools.product(*(axes[name] for name in names))]


def _build(label: str, given: Any, values: dict[str, Any]) -> tuple[Model, tuple[str, Any]]:
    if isinstance(given, Model):
        return with_values(given, values), (label, given)
    model = given(**values)
    check_model(model)
    arguments = ", ".join(f"{name}={_plain(value)!r}" for name, value in sorted(values.items()))
    return model, (f"{label}({arguments})" if arguments else label, model)


def column_type(values: list[Any]) -> type:
    """One type for a parameter's column, whichever values a part of the store holds."""
    if all(isinstance(value, bool) for value in values):
        return bool
    return str if any(isinstance(value, str | bool | np.bool_) for value in values) else float
