"""Losses for `tune`: functions of one trial's `Solution` and its true indices."""

from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..algebra.planar import cis
from ..api.solution import Solution
from ..support.hyper import Scalar
from ..support.promotion import use_standard_promotion

Truth = Int[Array, " factors"]


def _leads(overlaps: Sequence[Array], truth: Truth) -> Float[Array, "factors ..."]:
    """How far each true word's overlap is ahead of the best other."""
    leads = []
    for overlap, index in zip(overlaps, truth):
        is_true = jnp.arange(overlap.shape[-1]) == index
        leads.append(overlap[..., index] - jnp.where(is_true, 0, overlap).max(-1))
    return jnp.stack(leads)


@use_standard_promotion
class CrossEntropy(eqx.Module):
    """−log softmax(`sharpness` · overlaps) at the true word, averaged over the factors.

    Attributes:
        sharpness: multiplies the overlaps, which lie between 0 and 1.

    Examples:
        >>> loss = fj.CrossEntropy(sharpness=5)
    """

    sharpness: float = 10.0

    def __call__(self, solution: Solution, truth: Truth) -> Scalar:
        pairs = zip(solution.overlaps, truth)
        return -jnp.stack([jax.nn.log_softmax(self.sharpness * o)[i] for o, i in pairs]).mean()


@use_standard_promotion
class Margin(eqx.Module):
    """How far the true word's lead over the best other falls short of `target`.

    Attributes:
        target: a lead in overlap, at most 1.

    Examples:
        >>> loss = fj.Margin(target=0.5)
    """

    target: float = 1.0

    def __call__(self, solution: Solution, truth: Truth) -> Scalar:
        return jax.nn.relu(self.target - _leads(solution.overlaps.values, truth)).mean()


@use_standard_promotion
class TimeToSolution(eqx.Module):
    """A smooth count of the steps at which some true word is not ahead, with edges of `width`.

    Attributes:
        width: the lead in overlap across which a step stops counting.

    Examples:
        >>> loss = fj.TimeToSolution(width=0.1)
    """

    width: float = 0.05
    record: ClassVar[str] = "overlaps"

    def __call__(self, solution: Solution, truth: Truth) -> Scalar:
        ahead = jax.nn.sigmoid(_leads(solution.recording.values, truth) / self.width)
        return (1 - ahead.prod(0))[1:].sum()


@use_standard_promotion
class StateDistance(eqx.Module):
    """(1 − cos Qφ) / 2, averaged over all phases: 0 on the Q `states`, and ½ at random.

    Attributes:
        states: Q.

    Examples:
        >>> loss = fj.StateDistance(states=4)
    """

    states: int = eqx.field(static=True)

    def __call__(self, solution: Solution, truth: Truth) -> Scalar:
        return (1 - cis(self.states * jnp.stack(solution.phases.values)).re.mean()) / 2
