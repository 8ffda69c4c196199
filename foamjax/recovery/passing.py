"""Approximate message passing over all the products at once (Rangan's generalised form).

Each round scores what the present estimate leaves unexplained, and weighs every product by how
likely it is. The *Onsager term* takes out of the estimate what it merely echoes of the last round.
That keeps each score's error normal, so that objects far below chance can be weighed fairly.
"""

import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Inexact, Int

from ..algebra.planar import TINY, Planar
from ..support.hyper import Scalar
from ..support.loops import select
from ..support.named import pytree
from .channel import Channel
from .dictionary import Block, Dictionary
from .prior import Posterior, Prior

_STEP = 0.8
"""The share of each update that is taken. Products are not quite independent, so whole steps can
oscillate."""
_PATIENCE, _PROGRESS = 20, 0.005
"""It gives up after so many rounds in which the log-likelihood of each number gains less."""
_DECIDED = 0.01
"""It stops once it expects to be wrong about so few objects."""
_MOST_NOISE_GROWTH = 3
"""It also stops if the scores get so much noisier. Either it is diverging, or it matches every sign
with room to spare, and the signs have no more to say."""
_FIRST_LOAD, _FIRST_SATURATED_LOAD = 0.2, 0.05
"""The objects for each real number that it first expects. Both are a little under capacity."""


@pytree
class Belief:
    """The likeliest products, by their numbers in the dictionary, and their expected weights."""

    numbers: Int[Array, " count"]
    chances: Float[Array, " count"]
    weights: Inexact[Array, " count"]
    rounds: Int[Array, ""]


@pytree
class Terms:
    """What all the queries of a call share.

    Attributes:
        allowed: which products may be in a sum.
        guess: one of `GUESSES`.
        objects: how many there are, or 0 if that is unknown.
        one_per: a factor, each of whose words is in exactly one object.
        count: how many products a `Belief` lists.
    """

    allowed: Bool[Array, "rows columns"]
    guess: Float[Array, "parts 4"]
    objects: Scalar
    max_rounds: Int[Array, ""]
    one_per: int | None = eqx.field(static=True)
    count: int = eqx.field(static=True)


@pytree
class _State:
    """Attributes:
    echo: the Onsager term.
    variance: of each real number of the query, about the estimated sum.
    noise: the variance of each score.
    best, idle: the likelihood at the last progress, and the rounds since.
    """

    posterior: Posterior
    prior: Prior
    echo: Planar
    variance: Scalar
    noise: Scalar
    best: Scalar
    idle: Int[Array, ""]
    rounds: Int[Array, ""]


@jax.jit
def pass_messages(dictionary: Dictionary, terms: Terms, channels: Channel) -> Belief:
    """For a batch of queries."""
    block, shape, rivals = dictionary.block(), dictionary.table, None
    if terms.one_per is not None:
        shape = dictionary.shape
        rivals = tuple(axis for axis, own in enumerate(dictionary.order) if own != terms.one_per)
    passing = _Passing(block, terms, terms.allowed.reshape(shape), rivals)
    return jax.vmap(passing.run)(channels)


@dataclasses.dataclass(frozen=True)
class _Passing:
    """Attributes:
    allowed: in the shape that all arrays over the products take.
    rivals: with `one_per`, the axes along which just one product is in the sum.
    """

    block: Block
    terms: Terms
    allowed: Bool[Array, "*products"]
    rivals: tuple[int, ...] | None

    def run(self, channel: Channel) -> Belief:
        def going(state: _State) -> Bool[Array, ""]:
            chance = state.posterior.chance
            decided = (jnp.minimum(chance, 1 - chance).sum() < _DECIDED) & (state.rounds > 0)
            return ~decided & (state.idle < _PATIENCE) & (state.rounds < self.terms.max_rounds)

        end = lax.while_loop(going, functools.partial(self._round, channel), self._start(channel))
        rank = chance = end.posterior.chance
        if self.rivals is not None:  # Each place's best is listed, however doubtful it is.
            rank += chance == chance.max(self.rivals, keepdims=True)
        numbers = lax.top_k(rank.ravel(), self.terms.count)[1]
        weights = end.posterior.mean.array().ravel()[numbers]
        return Belief(numbers, chance.ravel()[numbers], weights, end.rounds)

    def _score(self, vector: Planar) -> Planar:
        return self.block.score(vector).map(lambda plane: plane.reshape(self.allowed.shape))

    def _start(self, channel: Channel) -> _State:
        zero, nothing = channel.query * 0.0, jnp.zeros(self.allowed.shape)
        variance, pull, _ = channel.fit(zero, jnp.ones(()) / channel.planes)
        load = _FIRST_SATURATED_LOAD if channel.limit == "planes" else _FIRST_LOAD
        usual = jnp.minimum(load * channel.reals, self.allowed.sum() / 2)
        objects = jnp.where(self.terms.objects > 0, self.terms.objects, usual)
        # Weights that point one way skew the scores that way, and the scores' errors do not.
        scores = self._score(pull).map(lambda plane: plane * self.allowed)
        axis = (scores * scores.power()).map(jnp.sum).unit_modulus()
        prior = Prior.first(self.terms.guess, objects, channel.planes * variance, axis)
        blank = Posterior(nothing, zero.map(lambda _: nothing), nothing)
        never, start = variance + jnp.inf, jnp.array(0)
        return _State(blank, prior, zero, variance, never, -never, start, start)

    def _round(self, channel: Channel, state: _State) -> _State:
        weights = state.posterior.mean
        total = self.block.sum(weights.map(lambda plane: plane.reshape(self.terms.allowed.shape)))
        variance, pull, likelihood = channel.fit(total - state.echo, state.variance)
        noise = channel.planes / (pull.power().sum() + TINY)
        estimates = weights + self._score(pull) * noise
        posterior, prior = state.prior.update(estimates, noise, self.allowed, self.rivals)
        echo = pull * (posterior.variance.sum() / channel.planes)

        def step[T](old: T, new: T) -> T:
            return jax.tree.map(lambda a, b: a + _STEP * (b - a), old, new)

        progress = likelihood > state.best + _PROGRESS * channel.reals
        new = _State(
            dataclasses.replace(posterior, mean=step(weights, posterior.mean)),
            prior.expecting(self.terms.objects),
            step(state.echo, echo),
            variance,
            noise,
            jnp.where(progress, likelihood, state.best),
            jnp.where(progress, 0, state.idle + 1),
            state.rounds + 1,
        )
        finished = dataclasses.replace(state, idle=state.idle + _PATIENCE)
        return select(noise < _MOST_NOISE_GROWTH * state.noise, new, finished)
