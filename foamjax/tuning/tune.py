"""`tune`: gradient descent on hyperparameters, through the dynamics."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
from jaxtyping import PRNGKeyArray

from ..api.solution import Recording
from ..dynamics.network import Network
from ..problems.instances import poses_plain_products, random_problem
from ..support.aliases import Devices
from ..support.arrays import as_key, whole_number
from ..support.concrete import run_on_host
from ..support.console import printable
from ..support.hyper import POSITIVE, as_pytree
from ..support.paths import PathLike, as_path
from ..sweeps.devices import as_devices
from ..sweeps.effects import leaves_in_use
from ..sweeps.grid import Generator, bind_problem, problem_accepts, problem_axes
from ..sweeps.parameters import Parameter
from ..sweeps.probes import Trial
from .descent import Descent, best_row
from .losses import CrossEntropy
from .objective import Objective, leaves_of


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """What `tune` found.

    Attributes:
        values: those parameters, by name, as a preset or `sweep` takes them.
        test: the `"loss"` and `"accuracy"` on fresh problems, which played no part in the choice:
            at the `start`, when `tuned`, and their `change` with the `low` and `high` ends of a
            paired 95% interval. These are the figures to report.
        history: a row for the start and for each update: the training `loss`, `gradient_norm`,
            `smoothed_share` and `skipped` before it; then each scalar parameter, and every few rows
            the `validation_loss` and `validation_accuracy`. The best of those rows flatters the
            model.
        best_update: the row that `model` comes from; 0 if no update improved on the start.
        model: with the parameters that did best on the validation problems.
        problem: the generator, likewise.
    """

    model: Network
    problem: Generator
    values: dict[str, np.ndarray]
    history: pd.DataFrame
    best_update: int
    test: pd.DataFrame

    @property
    def skipped(self) -> int:
        """How many updates were left out, because no trial had a finite gradient."""
        return int(self.history["skipped"].to_numpy().sum())

    @printable
    def __repr__(self) -> str:
        lines = [
            f"Best at update {self.best_update} of {len(self.history) - 1}; {self.skipped} skipped"
        ]
        if 0 < self.best_update == len(self.history) - 1:
            lines[0] += ". It was still improving, so more updates may help"
        lines += [
            f"  {name} on fresh problems: {row.start:.3g} → {row.tuned:.3g}, a change of "
            f"{row.low:+.2g} to {row.high:+.2g} (95%)"
            for name, row in self.test.iterrows()
        ]
        for name, value in self.values.items():
            lines.append(f"  {name} = {np.array2string(value, separator=', ', floatmode='unique')}")
        return "\n".join(lines)


@run_on_host
def tune(
    model: Network,
    dim: int,
    size: int,
    factors: int = 2,
    *,
    kind: str | int | None = None,
    noise: float | None = None,
    problem: Generator | None = None,
    train: str | Iterable[str] | None = None,
    loss: Callable[..., Any] | None = None,
    record: Recording | None = None,
    optimizer: optax.GradientTransformation | None = None,
    updates: int = 100,
    trials: int = 32,
    max_steps: int = 20,
    truncate: int | None = None,
    clip: float | None = 3.0,
    smoothing: float | None = 0.25,
    validation_trials: int = 256,
    validate_every: int = 5,
    key: PRNGKeyArray | int | None = None,
    checkpoint: PathLike | None = None,
    devices: Devices | None = None,
    progress: bool | None = None,
) -> Tuning:
    """Trains a model's or a problem's parameters on fresh problems, and keeps the best.

    Args:
        model: where to start. Each trial has a chip of its own, unless it is `on_chip`.
        dim: D, the length of the vectors.
        size: m, the number of words in each codebook.
        factors: R, the number of factors.
        kind: of codeword: `"phasor"`, `"bipolar"`, `"gaussian"`, or a number of phase states.
        noise: the RMS of normal noise added to each query, whose own RMS is 1.
        problem: your own generator, `(key, dim, size, factors, queries) → Problem`, written in JAX.
            As an Equinox module it can hold parameters.
        train: the names of the leaves to train, or of parts such as `"cleanup"`. By default, all of
            the model's, except its hardware's and a default step that is subdivided.
        loss: a function of a trial's `Solution` and its true indices; `CrossEntropy()` by default.
        record: what `solve` should record for the loss, if that has no `record` attribute.
        optimizer: from optax. The default is Adam, with a rate that decays from 0.1. It sees the
            logarithms of positive parameters, and is given `value`, `grad` and `value_fn`.
        updates: how many to make. With 0, the history holds the start's validation alone.
        trials: for each update. They share one draw of the codebooks.
        max_steps: of each trial.
        truncate: cut each trial into segments of this many steps, and descend the mean loss at
            their ends, with no gradient passing between them.
        clip: the longest that a trial's gradient may be, as a multiple of the median; or None.
        smoothing: where gradients explode, lean on that of the loss blurred over this relative
            width. None uses differentiation alone, and saves two runs a trial.
        validation_trials: how many fixed problems choose the result. As many fresh ones then test
            it.
        validate_every: how many updates lie between their runs.
        key: for all problems and noise.
        checkpoint: a file to save progress in. The same call resumes from it.
        devices: how many local devices to use, or which; all by default.
        progress: show a progress bar. By default, long runs do so on a terminal.

    Returns:
        The tuned model, its values, and its gain on fresh problems.

    Raises:
        ValueError: if `train` names nothing that has an effect, or the checkpoint is another run's.

    Examples:
        >>> run = fj.tune(fj.FOAM(0.1), 32, 8, train="step_size", max_steps=4, updates=10)
        >>> bool(run.values["step_size"] > 0.1)
        True
    """
    if not isinstance(model, Network):
        raise ValueError(f"model must be a network, such as foamjax.FOAM(), not {model!r}.")
    model, axes = model.refitted(), problem_axes(problem, kind, noise)
    problem = random_problem if problem is None else problem
    for name, values in axes.items():
        if len(values) > 1 or not problem_accepts(problem, name):
            raise ValueError(f"{name} must be one value, of a parameter that the problem has.")
    shape = whole_number(dim, "dim"), whole_number(size, "size"), whole_number(factors, "factors")
    settings = {name: values[0] for name, values in axes.items()}
    if problem is random_problem and not poses_plain_products(model, shape[2], shape[0]):
        settings["model"] = model
    problem = bind_problem(problem, settings)
    max_steps, devices = whole_number(max_steps, "max_steps"), as_devices(devices)
    trials, updates = whole_number(trials, "trials"), whole_number(updates, "updates", 0)
    truncate = None if truncate is None else whole_number(truncate, "truncate")
    if truncate is not None and max_steps % truncate:
        raise ValueError(f"truncate, {truncate}, must divide max_steps, {max_steps}.")
    objective = Objective(
        model,
        problem,
        as_pytree(CrossEntropy() if loss is None else loss, "loss"),
        getattr(loss, "record", None) if record is None else record,
        _chosen(model, problem, train),
        shape,
        trials,
        max_steps,
        truncate,
    ).with_symmetry()
    _check_effects(objective, train)
    schedule = optax.cosine_decay_schedule(0.1, updates or 1, 0.1)
    descent = Descent(
        objective,
        optax.adam(schedule, b1=0.7, b2=0.9) if optimizer is None else optimizer,
        None if clip is None else POSITIVE.check(clip, "clip"),
        None if smoothing is None else POSITIVE.check(smoothing, "smoothing"),
        -(-whole_number(validation_trials, "validation_trials") // trials),
        as_key(key),
        devices,
    )
    validate_every = whole_number(validate_every, "validate_every")
    path = as_path(checkpoint) if checkpoint else None
    history, chosen = descent.run(updates, validate_every, path, progress)
    values = {name: np.asarray(value) for name, value in chosen.values().items()}
    table, test = pd.DataFrame(history).rename_axis("update"), descent.test(chosen)
    return Tuning(chosen.model, chosen.problem, values, table, best_row(history), test)


def _names(train: Any) -> list[str]:
    return ["model"] if train is None else [train] if isinstance(train, str) else list(train)


def _chosen(model: Network, problem: Generator, train: Any) -> tuple[Parameter, ...]:
    available, names = leaves_of(model, problem), _names(train)
    for name in names or [None]:
        if not any(parameter.lies_in(str(name)) for parameter in available):
            choices = [parameter.name for parameter in available]
            raise ValueError(f"train names {name!r}, which is not among the leaves {choices}.")
    chosen = [p for p in available if any(p.lies_in(name) for name in names)]
    if train is not None and (whole := [p.name for p in chosen if p.domain.whole]):
        raise ValueError(f"{whole[0]} is a whole number, and has no gradient. Sweep it instead.")
    if train is None:  # A trained step is not subdivided, so it would change what is simulated.
        chosen = [p for p in chosen if not (model.subdivides and p.path[1] == "dynamics")]
    return tuple(p for p in chosen if train is not None or not p.is_given)


def _check_effects(objective: Objective, train: Any) -> None:
    trial = jax.eval_shape(lambda: Trial.of(objective.draw()))
    used = {"model": leaves_in_use(objective.model, trial)}
    for name in _names(train):
        named = [parameter for parameter in objective.trained if parameter.lies_in(name)]
        if not any(each.path[0] == "problem" or each.of(used) for each in named):
            raise ValueError(f"train names {name!r}, which has no effect on this model's trials.")
