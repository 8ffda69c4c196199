"""The training loop of `tune`, and the test of its result."""

import time
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from ..files.structure import describe
from ..support.progress import progress_bar
from ..sweeps.devices import across_devices
from ..sweeps.statistics import paired_interval
from .checkpoint import Checkpoint, History, Progress
from .objective import Objective, Vector

_SECONDS_BETWEEN_CHECKPOINTS = 5
_TEST_STREAMS = 2**31
"""Updates draw from the even streams and validation from the odd ones, all far below this."""


class Descent:
    """The arguments are those of `tune`, checked."""

    def __init__(
        self,
        given: Objective,
        optimizer: Any,
        clip: Any,
        smoothing: Any,
        validation_batches: int,
        key: PRNGKeyArray,
        devices: tuple[Any, ...],
    ):
        self.given, self.objective = given, given.made_absolute()
        self.optimizer, self.clip, self.smoothing = optimizer, clip, smoothing
        self.validation_batches, self.key, self.devices = validation_batches, key, devices

    def run(
        self, updates: int, validate_every: int, path: Path | None, show: bool | None
    ) -> tuple[History, Objective]:
        """The history, and the objective at its best row."""
        start = self.objective.start()
        now = Progress(start, start, _first_state(self.optimizer, start), [])
        checkpoint = path and Checkpoint(path, self.given, self._settings(now.state))
        if checkpoint and checkpoint.path.exists():
            now = checkpoint.read(now)
        else:
            now.history.append({"skipped": False} | self._observe(start, True))
        saved, done = -np.inf, len(now.history) - 1
        with progress_bar(show, total=updates, initial=done, unit="update") as bar:
            for update in range(done + 1, updates + 1):
                last = update == updates
                self._update(now, update, last or update % validate_every == 0)
                if checkpoint and (last or time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS):
                    checkpoint.write(now)
                    saved = time.monotonic()
                bar.set_postfix(loss=now.history[-1]["loss"], refresh=False)
                bar.update()
        return now.history, self.objective.at(now.best) if best_row(now.history) else self.objective

    def test(self, tuned: Objective) -> pd.DataFrame:
        """The given model beside the tuned one, on the same fresh problems."""
        streams = range(_TEST_STREAMS, _TEST_STREAMS + self.validation_batches)
        before, after = (self._scores(each, streams) for each in (self.given, tuned))
        codebooks, rows = np.repeat(streams, self.objective.trials), {}
        can_flip = tuned is not self.objective
        for name, old, new, step in zip(("loss", "accuracy"), before, after, (0, can_flip)):
            change = new - old
            interval = paired_interval(change, codebooks, step)
            rows[name] = (old.mean(), new.mean(), change.mean(), *interval)
        columns = ["start", "tuned", "change", "low", "high"]
        return pd.DataFrame.from_dict(rows, "index", columns=columns)

    def _update(self, now: Progress, update: int, validate: bool) -> None:
        key = jax.random.fold_in(self.key, 2 * update)
        trials = self._each_trial(_trial_gradient, self.objective, now.vector, key, self.smoothing)
        now.vector, now.state, row = _descend(
            self.objective, self.optimizer, self.clip, now.vector, now.state, key, trials
        )
        row = {name: value.item() for name, value in row.items()}
        now.history.append(row | self._observe(now.vector, validate))
        if validate and best_row(now.history) == update:
            now.best = now.vector

    def _each_trial(self, function: Any, *shared: Any) -> Any:
        count = self.objective.trials
        trials = np.arange(count + -count % len(self.devices), dtype=np.int32) % count
        results = across_devices(function, self.devices, shared, trials, True)
        return jax.tree.map(lambda result: np.asarray(result)[:count], results)

    def _scores(self, objective: Objective, streams: range) -> np.ndarray:
        """Each trial's loss, and whether it was right."""
        keys = (jax.random.fold_in(self.key, stream) for stream in streams)
        return np.concatenate([self._each_trial(_trial_score, objective, k) for k in keys], 1)

    def _observe(self, vector: Vector, validate: bool) -> dict[str, float]:
        objective = _at(self.objective, vector)
        row = {name: float(leaf) for name, leaf in objective.values().items() if leaf.ndim == 0}
        if validate:
            loss, right = self._scores(objective, range(1, 2 * self.validation_batches, 2)).mean(1)
            row |= {"validation_loss": float(loss), "validation_accuracy": float(right)}
        return row

    def _settings(self, state: Any) -> dict[str, Any]:
        return {
            "optimizer state": [list(np.shape(leaf)) for leaf in jax.tree.leaves(state)],
            "validation batches": self.validation_batches,
            "clip": describe(self.clip),
            "smoothing": describe(self.smoothing),
            "key": describe(self.key),
            "jax_threefry_partitionable": jax.threefry_partitionable.value,
        }


def best_row(history: History) -> int:
    losses = np.array([row.get("validation_loss", np.nan) for row in history])
    return int(np.where(np.isfinite(losses), losses, np.inf).argmin())


_at = eqx.filter_jit(Objective.at)


def _trial_gradient(shared: tuple[Objective, Vector, PRNGKeyArray, Any], trial: Array) -> Any:
    objective, vector, key, width = shared
    smoothed = None if width is None else objective.smoothed_gradient(vector, key, trial, width)
    return *objective.gradient(vector, key, trial), smoothed


def _trial_score(shared: tuple[Objective, PRNGKeyArray], trial: Array) -> Any:
    return shared[0].score(shared[1], trial)


def _change(
    optimizer: Any, state: Any, vector: Vector, gradient: Vector, loss: Any, loss_at: Any
) -> Any:
    extras = {"value": loss, "grad": gradient, "value_fn": loss_at}
    return optax.with_extra_args_support(optimizer).update(gradient, state, vector, **extras)


def _first_state(optimizer: Any, vector: Vector) -> Any:
    """The optimizer's, once a dry run has shown that it can be given all that it needs."""
    try:
        state = optimizer.init(vector)
        eqx.filter_eval_shape(_change, optimizer, state, vector, vector, vector[0], jnp.sum)
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(
            "optimizer must be one from optax, such as optax.adam(0.1), that needs no more than "
            f"the gradient, the parameters, value, grad and value_fn. This one gave: {error}"
        ) from None
    return state


@eqx.filter_jit
def _descend(
    objective: Objective,
    optimizer: Any,
    clip: Any,
    vector: Vector,
    state: Any,
    key: PRNGKeyArray,
    trials: Any,
) -> tuple[Vector, Any, dict[str, Array]]:
    losses, gradients, smoothed = trials
    norms = jnp.linalg.norm(gradients, axis=1)
    finite = jnp.isfinite(losses) & jnp.isfinite(norms)
    gradients = jnp.where(finite[:, None], gradients, 0)
    if clip is not None:
        longest = clip * jnp.nanmedian(jnp.where(finite & (norms > 0), norms, jnp.nan))
        gradients *= jnp.where(finite & (norms > longest), longest / norms, 1)[:, None]
    gradient, loss = gradients.sum(0) / finite.sum(), jnp.mean(losses, where=finite)
    # The two estimates are weighted by their precision.
    blur = jnp.zeros(())
    if smoothed is not None:
        smoothed = jnp.where(jnp.isfinite(smoothed), smoothed, 0)
        blur = 1 / (1 + (smoothed.var(0).sum() + 1e-20) / gradients.var(0).sum())
        gradient = (1 - blur) * gradient + blur * smoothed.mean(0)
    loss_at = lambda vector: objective.batch_loss(vector, key)  # noqa: E731
    change, new_state = _change(optimizer, state, vector, gradient, loss, loss_at)
    moved = objective.within_bounds(vector + change)
    taken = jnp.isfinite(change).all() & finite.any()
    vector, state = optax.tree.where(taken, (moved, new_state), (vector, state))
    row = {"loss": loss, "gradient_norm": jnp.linalg.norm(gradient), "smoothed_share": blur}
    return vector, state, row | {"skipped": ~taken}
