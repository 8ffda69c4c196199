"""The models that the entry points accept, and their names."""

from collections.abc import Callable
from typing import Any

from ..dynamics.network import Network
from ..dynamics.presets import PRESETS
from .base import AbstractSolver
from .default import DefaultSolver
from .dynamics import Dynamics
from .exhaustive import Exhaustive
from .meet_in_the_middle import MeetInTheMiddle

Model = Network | AbstractSolver
MODELS: dict[str, Callable[..., Model]] = {
    **PRESETS,
    "MeetInTheMiddle": MeetInTheMiddle,
    "Exhaustive": Exhaustive,
    "default": DefaultSolver,
}


def check_model(model: Any) -> None:
    if isinstance(model, Model):
        return
    if model is DefaultSolver or str(model) == "default":
        raise ValueError("model='default' is a name for sweeps. Omit model, or pass None.")
    names = (name for name, preset in MODELS.items() if model in (name, preset))
    actual = f"{model.__name__} without its ()" if model in MODELS.values() else repr(model)
    raise ValueError(
        f"model must be a model, such as foamjax.{next(names, 'FOAM')}(), not {actual}."
    )


def as_solver(model: Model) -> AbstractSolver:
    check_model(model)
    return Dynamics(model.refitted()) if isinstance(model, Network) else model


def get_preset(name: str) -> Callable[..., Model]:
    """A preset by its name, in any case and with or without separators."""
    key = "".join(filter(str.isalnum, name.lower()))
    for known, preset in MODELS.items():
        if known.lower() == key:
            return preset
    raise ValueError(f"There is no model named {name!r}. Use one of: {', '.join(MODELS)}.")
