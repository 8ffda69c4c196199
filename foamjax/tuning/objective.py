"""What `tune` descends: each trial's loss as a function of a flat vector of parameters."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..algebra.codebook import CodebookSet
from ..api.solution import Solution
from ..api.solve import solve
from ..dynamics.network import Network
from ..problems.instances import Drawn, count_right
from ..support.arrays import any_complex
from ..support.hyper import NON_NEGATIVE, POSITIVE, Scalar
from ..sweeps.grid import Generator, Shape
from ..sweeps.parameters import Parameter, parameters
from ..sweeps.probes import Trial, draw_for_probe

Vector = Float[Array, " parameters"]
_SURROGATE_SOFTNESS = 0.1
_LINEAR_SCALE = 0.2
"""A change of this much in an ordinary parameter counts like a factor of e in a positive one."""
_MOST_FOR_FORWARD_MODE = 2


class Objective(eqx.Module):
    """Positive parameters are held as logarithms, and other bounded ones are clipped."""

    model: Network
    problem: Generator
    loss: Callable[[Solution, Array], Scalar]
    record: Any
    trained: tuple[Parameter, ...] = eqx.field(static=True)
    shape: Shape = eqx.field(static=True)
    trials: int = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)
    truncate: int | None = eqx.field(static=True)
    interchangeable: tuple[int, ...] = eqx.field(static=True, default=())
    """A label for each factor, from `with_symmetry`."""

    def _leaves(self, tree: Any) -> list[Any]:
        return [parameter.of(tree) for parameter in self.trained]

    def start(self) -> Vector:
        values = [jnp.ravel(jnp.asarray(leaf, float)) for leaf in self._leaves(self)]
        pairs = zip(self.trained, values)
        return jnp.concatenate([jnp.log(v) if p.domain == POSITIVE else v for p, v in pairs])

    def within_bounds(self, vector: Vector) -> Vector:
        bounds = [
            (-30, 30) if p.domain == POSITIVE else (p.domain.low, p.domain.high - 1e-3)
            for p in self.trained
        ]
        low, high = np.repeat(bounds, [np.size(leaf) for leaf in self._leaves(self)], 0).T
        return jnp.clip(vector, low, high).astype(vector.dtype)

    def at(self, vector: Vector) -> "Objective":
        """The model and problem with these parameters."""
        old = self._leaves(self)
        parts = jnp.split(vector, np.cumsum([np.size(leaf) for leaf in old])[:-1])
        new = [
            (jnp.exp(part) if parameter.domain == POSITIVE else part).reshape(np.shape(leaf))
            for parameter, part, leaf in zip(self.trained, parts, old)
        ]
        return eqx.tree_at(self._leaves, self, new)

    def values(self) -> dict[str, Any]:
        """The trained leaves, each by the shortest name that `sweep` would take for it alone."""
        available = leaves_of(self.model, self.problem)
        return {
            parameter.shortest_name(available): parameter.of(self) for parameter in self.trained
        }

    def draw(self) -> Drawn:
        """Problems like those that it trains on."""
        return draw_for_probe(self.problem, self.shape, self.trials)

    def with_symmetry(self) -> "Objective":
        """Knowing which factors may swap, which only actual codebooks can show."""
        books = CodebookSet.of(self.draw().books)
        labels = self.model.composition(books.names, books.dims).interchangeable(books.source)
        return dataclasses.replace(self, interchangeable=labels)

    def rule_factors(self) -> list[float]:
        """What a size rule multiplies each trained leaf by, on these problems."""
        books = jax.eval_shape(lambda: Trial.of(self.draw())).codebooks
        factors = max(self.model.composition(books.names, books.dims).factor_counts)
        size, dim = (sum(each) // len(each) for each in (books.sizes, books.dims))
        load = size, dim * (1 + any_complex(books)), factors
        return [float(rule(*load)) if (rule := p.rule_in(self)) else 1.0 for p in self.trained]

    def made_absolute(self) -> "Objective":
        """With the trained leaves off their size rules, at the values that those give here."""
        for parameter, factor in zip(self.trained, self.rule_factors()):
            if parameter.rule_in(self):
                self = parameter.set_in(self, factor * parameter.of(self))
        return dataclasses.replace(self, model=self.model.refitted())

    def _pose(self, key: PRNGKeyArray, trial: Int[Array, ""]) -> tuple[Any, ...]:
        problem_key, solver_key = jax.random.split(key)
        drawn = Drawn.of(self.problem(problem_key, *self.shape, queries=self.trials), self.trials)
        (query, start), truth = drawn.trial(trial), jnp.asarray(drawn.truth)[trial]
        return query, drawn.books, start, jax.random.fold_in(solver_key, trial), truth

    def score(self, key: PRNGKeyArray, trial: Int[Array, ""]) -> tuple[Scalar, Array]:
        """A trial's loss, and whether all its factors are right."""
        query, books, start, key, truth = self._pose(key, trial)
        solution = solve(
            self.model, query, books, key, self.max_steps, start=start, record=self.record
        )
        right = count_right(solution.indices, truth, self.interchangeable)
        return self.loss(solution, truth), right == len(books)  # type: ignore

    def _surrogate(self, key: PRNGKeyArray, trial: Int[Array, ""]) -> Scalar:
        query, books, start, key, truth = self._pose(key, trial)
        model, length = self.model.softened(_SURROGATE_SOFTNESS), self.truncate or self.max_steps
        if length == self.max_steps:
            return self.loss(
                solve(model, query, books, key, length, start=start, record=self.record), truth
            )

        def segment(earlier: Solution, _: None) -> tuple[Solution, Scalar]:
            solution = solve(model, query, books, key, length, start=earlier, record=self.record)
            state = eqx.tree_at(lambda s: s.recording, solution, None, is_leaf=lambda x: x is None)
            return lax.stop_gradient(state), self.loss(solution, truth)

        first = solve(model, query, books, key, 0, start=start)
        return lax.scan(jax.checkpoint(segment), first, length=self.max_steps // length)[1].mean()  # type: ignore

    def batch_loss(self, vector: Vector, key: PRNGKeyArray) -> Scalar:
        """An update's training loss, for optimizers that search along a line."""
        objective = self.at(self.within_bounds(vector))
        losses = jax.vmap(objective._surrogate, (None, 0))(key, jnp.arange(self.trials))
        return jnp.mean(losses, where=jnp.isfinite(losses))

    def gradient(self, vector: Vector, key: PRNGKeyArray, trial: Array) -> tuple[Scalar, Vector]:
        """One trial's training loss and its gradient."""

        def loss(vector: Vector) -> tuple[Scalar, Scalar]:
            value = self.at(vector)._surrogate(key, trial)
            return value, value

        mode = self.model.dynamics.adjoint_mode
        forward = mode == "forward" or (mode is None and len(vector) <= _MOST_FOR_FORWARD_MODE)
        gradient, value = (jax.jacfwd if forward else jax.grad)(loss, has_aux=True)(vector)
        return value, gradient

    def smoothed_gradient(
        self, vector: Vector, key: PRNGKeyArray, trial: Array, width: Scalar
    ) -> Vector:
        """One trial's estimate of the gradient of the loss blurred over `width`, from two runs
        along a random direction. Chaos cannot make it explode."""
        scales = [1.0 if p.domain == POSITIVE else _LINEAR_SCALE for p in self.trained]
        widths = width * np.repeat(scales, [np.size(leaf) for leaf in self._leaves(self)])
        signs = jax.random.rademacher(jax.random.fold_in(key, trial + 2), vector.shape, float)
        probes = self.within_bounds(vector + jnp.stack([widths * signs, -widths * signs]))
        ahead, behind = lax.map(lambda probe: self.at(probe).score(key, trial)[0], probes)
        return (ahead - behind) / (probes[0] - probes[1])


def leaves_of(model: Network, problem: Generator) -> list[Parameter]:
    """All that an `Objective` could train."""
    found = list(parameters(model, ("model",), ("model",)))
    for parameter in parameters(problem, ("problem",), ("problem",)):
        if parameter.words[1:3] == ("keywords", "model"):
            continue  # The default generator's copy of the model, which stays as it was given.
        is_noise = parameter.words[-2:] == ("keywords", "noise")
        found.append(dataclasses.replace(parameter, domain=NON_NEGATIVE) if is_noise else parameter)
    return found
