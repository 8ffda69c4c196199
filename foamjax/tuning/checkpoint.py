"""A tuning run's file, which resumes only the run that wrote it."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..files.archive import read_archive, write_archive
from ..files.structure import describe, differences, explain_differences, holds_users_code
from ..support.hyper import POSITIVE
from ..sweeps.probes import (
    NUDGE,
    PROBLEM,
    Probe,
    conflicts,
    probe_loss,
    probe_networks,
    probe_problem,
)
from .objective import Objective, Vector

_KIND = "tuning checkpoint"
History = list[dict[str, Any]]


@dataclasses.dataclass
class Progress:
    """The parameters now and at their best, the optimizer's state, and a row for each update."""

    vector: Vector
    best: Vector
    state: Any
    history: History

    @property
    def arrays(self) -> tuple[Any, ...]:
        return self.vector, self.best, self.state


class Checkpoint:
    """Args:
    given: the objective as the user gave it, with any size rules in force.
    settings: whatever else the run depends on. The optimizer's rate and `updates` may change.
    """

    def __init__(self, path: Path, given: Objective, settings: dict[str, Any]):
        if not path.parent.is_dir():
            raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
        self.path, self.given, self.probes = path, given, _probes(given)
        self.setup = describe(given)["fields"] | settings
        del self.setup["interchangeable"]  # It follows from the rest.
        self.setup["trained"] = [parameter.name for parameter in given.trained]

    def write(self, progress: Progress) -> None:
        header = {"setup": self.setup, "probes": self.probes, "history": progress.history}
        leaves = jax.tree.leaves(progress.arrays)
        write_archive(self.path, _KIND, header, {str(i): leaf for i, leaf in enumerate(leaves)})

    def read(self, like: Progress) -> Progress:
        header, arrays = read_archive(self.path, _KIND)
        setup, probed = self.setup, header["probes"] is not None
        if not probed:
            setup = setup | {"trained": [parameter.plain_name for parameter in self.given.trained]}
        found = [
            *differences(header["setup"], setup, probed=probed and bool(self.probes)),
            *conflicts(header["probes"] or {}, self.probes),
        ]
        if cause := explain_differences(found):
            raise ValueError(f"{self.path} is from another tuning run: {cause}. Or use a new file.")
        leaves = [jnp.asarray(arrays[str(place)]) for place in range(len(arrays))]
        vector, best, state = jax.tree.unflatten(jax.tree.structure(like.arrays), leaves)
        progress = Progress(vector, best, state, header["history"])
        return _made_absolute(progress, self.given) if header.get("relative_to_rules") else progress


def _probes(objective: Objective) -> dict[str, Probe]:
    probes, steps, loss, record = {}, objective.max_steps, objective.loss, objective.record
    # A trained leaf may start at 0, and switch the code off.
    both = objective, objective.at(objective.within_bounds(objective.start() + NUDGE))
    if holds_users_code(objective.problem):
        probes[PROBLEM] = [n for o in both for n in probe_problem(o.problem, o.shape, o.trials)]
    if holds_users_code(objective.model):
        probes["the model"] = probe_networks([o.model for o in both], objective.draw(), steps)
    if holds_users_code((loss, record)):
        probes["the loss"] = probe_loss(loss, record, objective.model, objective.draw(), steps)
    return probes


def _made_absolute(progress: Progress, given: Objective) -> Progress:
    """From multiples of the size rules, and columns that were named among the trained alone."""
    factors, trained = given.rule_factors(), given.trained
    counts = [np.size(parameter.of(given)) for parameter in trained]
    scale = np.repeat(factors, counts)
    is_logarithm = np.repeat([parameter.domain == POSITIVE for parameter in trained], counts)
    vector, best = (
        jnp.where(is_logarithm, each + np.log(scale), each * scale)
        for each in (progress.vector, progress.best)
    )
    history = [dict(row) for row in progress.history]
    for parameter, name, factor in zip(trained, given.values(), factors):
        for row in history:
            for old in {parameter.words[-1], parameter.plain_name.partition(".")[2]} & row.keys():
                row[name] = factor * row.pop(old)
    return Progress(vector, best, progress.state, history)
