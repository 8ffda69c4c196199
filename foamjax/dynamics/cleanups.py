"""Clean-ups: how a module turns its scores into weights on its codewords."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from ..support.arrays import is_traced, whole_number
from ..support.hyper import NON_NEGATIVE, POSITIVE, REAL, Scalar, as_pytree
from ..support.promotion import use_standard_promotion
from .hardware.noise import quick_normals
from .rules import active_words, mean_removed

Scores = Float[Array, " size"]
_FAINTEST_SCORE = 1e-6


@dataclass(frozen=True)
class Load:
    """The size of the problem that a module faces.

    Attributes:
        size: m, the number of words.
        real_dim: D for real vectors, and 2D for complex ones.
        dim: D.
        factors: R, the number of unknown factors in its binding.
        moduli: whether the scores are moduli of complex numbers.
    """

    size: Scalar
    real_dim: int
    """D for real vectors and 2D for phasors."""
    dim: int
    factors: int
    moduli: bool
    """Whether scores are moduli of complex numbers, and so Rayleigh rather than normal."""

    def active(self, multiplier: ArrayLike = 1.0) -> Scalar:
        """How many codewords to keep active: `multiplier` times the default rule."""
        rule = active_words(self.size, self.real_dim, self.factors)
        return jnp.minimum(multiplier * rule, 0.9 * self.size)

    def level(self, active: Scalar) -> Scalar:
        """The score that `active` codewords exceed by chance."""
        share = active / self.size
        return jnp.sqrt(-2 * jnp.log(share)) if self.moduli else -ndtri(share)


@use_standard_promotion
class AbstractCleanup(eqx.Module):
    """A nonlinearity f on scores z, which are scaled so that chance scores are standard normal.

    Only `__call__` needs writing.

    Attributes:
        tolerates_padding: whether it may be given extra, very low scores, which lets codebooks of
            several sizes share a compiled program.
    """

    tolerates_padding: ClassVar[bool] = False

    @abc.abstractmethod
    def __call__(
        self, z: Scores, level: Scalar, key: PRNGKeyArray
    ) -> Scores | tuple[Scores, Scores]:
        """The weights f(z); or those and the slopes ∂f_p/∂z_p, which set the self-term."""

    def level(self, load: Load) -> Scalar:
        """A number that depends on the problem's size, worked out once and passed to each call.
        By default it is the number of codewords."""
        return load.size

    def with_slopes(self, z: Scores, level: Scalar, key: PRNGKeyArray) -> tuple[Scores, Scores]:
        """Slopes that are not given come from one forward derivative along fixed random signs,
        which is exact for an elementwise function and unbiased for any other."""
        if isinstance(given := self(z, level, key), tuple | list):
            return given
        if given.shape != z.shape:
            raise ValueError(f"cleanup must return a weight per score, not shape {given.shape}.")
        signs = np.random.default_rng(0).choice([-1, 1], z.shape).astype(z.dtype)
        weights, change = jax.jvp(
            lambda z: jnp.asarray(self(z, level, key), z.dtype), (z,), (jnp.asarray(signs),)
        )
        return weights, change * signs

    def offset(self, level: Scalar, factors: int) -> Scalar | float:
        """What to take from every weight, where scores are real."""
        return 0.0

    def raised(self, level: Scalar, shift: Scalar) -> Scalar:
        """The level for an overdue query's attempt that is to be `shift` choosier."""
        return level

    def softened(self, width: float) -> "AbstractCleanup":
        """A stand-in whose gradient does not mislead, for `tune`."""
        return self


@use_standard_promotion
class Threshold(AbstractCleanup):
    """f = g / (1 + g · saturation) with g = relu(z − θ), and θ set so that K words are active.

    Args:
        sparsity: K as a multiple of the default rule.
        active: K itself, in place of the rule.
        saturation: flattens the largest weights, so that no chance peak takes over.
        centering: how much of the mean chance weight to take from every real weight, as a multiple
            of the default rule.
        softness: the width of a softplus in place of relu. Gradients need it positive, since a hard
            threshold's self-term is a count.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.FOAM(projection="real", cleanup=fj.Threshold(active=10))
    """

    sparsity: Scalar = eqx.field(metadata=POSITIVE.metadata)
    active: Scalar | None = eqx.field(metadata=POSITIVE.metadata)
    saturation: Scalar = eqx.field(metadata=NON_NEGATIVE.metadata)
    centering: Scalar = eqx.field(metadata=NON_NEGATIVE.metadata)
    softness: Scalar | None = eqx.field(metadata=POSITIVE.metadata)
    tolerates_padding: ClassVar[bool] = True

    def __init__(
        self,
        sparsity: ArrayLike = 1.0,
        *,
        active: ArrayLike | None = None,
        saturation: ArrayLike = 0.0,
        centering: ArrayLike = 1.0,
        softness: ArrayLike = 0.0,
    ):
        self.sparsity = POSITIVE.check(sparsity, "sparsity")
        self.active = None if active is None else POSITIVE.check(active, "active")
        self.saturation = NON_NEGATIVE.check(saturation, "saturation")
        self.centering = NON_NEGATIVE.check(centering, "centering")
        width = NON_NEGATIVE.check(softness, "softness")
        self.softness = width if is_traced(width) or np.asarray(width) > 0 else None

    def level(self, load: Load) -> Scalar:
        if self.active is None:
            return load.level(load.active(self.sparsity))
        return load.level(jnp.minimum(self.sparsity * self.active, 0.9 * load.size))

    def __call__(self, z: Scores, level: Scalar, key: PRNGKeyArray) -> tuple[Scores, Scores]:
        if self.softness is None:
            excess, passing = jnp.maximum(z - level, 0), (z > level).astype(z.dtype)
        else:
            scaled = (z - level) / self.softness
            excess, passing = self.softness * jax.nn.softplus(scaled), jax.nn.sigmoid(scaled)
        gain = 1 / (1 + self.saturation * excess)
        # A trace of the linear term keeps the field from vanishing when no word passes.
        return excess * gain + 1e-4 * z, passing * gain**2 + 1e-4

    def offset(self, level: Scalar, factors: int) -> Scalar:
        norm = jax.scipy.stats.norm
        return self.centering * mean_removed(factors) * (norm.pdf(level) - level * norm.sf(level))

    def raised(self, level: Scalar, shift: Scalar) -> Scalar:
        return level + shift

    def softened(self, width: float) -> "Threshold":
        softness = jnp.asarray(width) if self.softness is None else self.softness
        return eqx.tree_at(lambda t: t.softness, self, softness, is_leaf=lambda x: x is None)


@use_standard_promotion
class NoisyThreshold(AbstractCleanup):
    """Langenegger's rule: add normal noise to each score, then zero those under a threshold.

    Args:
        sparsity: how many words are active, as a multiple of `Threshold`'s default.
        threshold: the threshold T as a similarity, a / D, in place of the rule.
        noise: the noise's standard deviation, relative to that of chance scores.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.Resonator(projection="real", cleanup=fj.NoisyThreshold(threshold=0.1))
    """

    sparsity: Scalar = eqx.field(metadata=POSITIVE.metadata)
    threshold: Scalar | None = eqx.field(metadata=REAL.metadata)
    noise: Scalar = eqx.field(metadata=NON_NEGATIVE.metadata)
    tolerates_padding: ClassVar[bool] = True

    def __init__(
        self,
        sparsity: ArrayLike = 0.25,
        *,
        threshold: ArrayLike | None = None,
        noise: ArrayLike = 0.25,
    ):
        self.sparsity = POSITIVE.check(sparsity, "sparsity")
        self.threshold = None if threshold is None else REAL.check(threshold, "threshold")
        self.noise = NON_NEGATIVE.check(noise, "noise")

    def level(self, load: Load) -> Scalar:
        if self.threshold is None:
            return load.level(load.active(self.sparsity))
        return self.threshold * load.real_dim**0.5

    def __call__(self, z: Scores, level: Scalar, key: PRNGKeyArray) -> tuple[Scores, Scores]:
        noisy = z + self.noise * jax.random.normal(key, z.shape, z.dtype)
        # Averaged over the noise, the jump at the threshold is a slope too.
        width = jnp.maximum(self.noise, 0.1)
        jump = level * jax.scipy.stats.norm.pdf(z, level, width)
        return jnp.where(noisy >= level, noisy, 0), (noisy >= level) + jump


@use_standard_promotion
class Softmax(AbstractCleanup):
    """f = softmax(β z), the attention rule.

    Args:
        sharpness: β as a multiple of the default, 0.35 √(1 + ln(m / K)).
        inverse_temperature: β for similarities, softmax(β a / D), in place of the rule.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.SparseResonator(cleanup=fj.Softmax(sharpness=2))
    """

    sharpness: Scalar = eqx.field(metadata=POSITIVE.metadata)
    inverse_temperature: Scalar | None = eqx.field(metadata=POSITIVE.metadata)
    tolerates_padding: ClassVar[bool] = True

    def __init__(self, sharpness: ArrayLike = 1.0, *, inverse_temperature: ArrayLike | None = None):
        self.sharpness = POSITIVE.check(sharpness, "sharpness")
        self.inverse_temperature = (
            None
            if inverse_temperature is None
            else POSITIVE.check(inverse_temperature, "inverse_temperature")
        )

    def level(self, load: Load) -> Scalar:
        if self.inverse_temperature is None:
            return 0.35 * self.sharpness * jnp.sqrt(1 + jnp.log(load.size / load.active()))
        return self.sharpness * self.inverse_temperature / load.real_dim**0.5

    def __call__(self, z: Scores, level: Scalar, key: PRNGKeyArray) -> tuple[Scores, Scores]:
        weights = jax.nn.softmax(level * z)
        return weights, level * weights * (1 - weights)


@use_standard_promotion
class Power(AbstractCleanup):
    """f = (relu(z) / max z)^p. It needs no level of chance, so it suits words that resemble each
    other, whose scores are all far above that.

    Args:
        exponent: p.
        noise: each weight is multiplied by exp(`noise` · N(0, 1)). That decides between words which
            score alike, so that attempts differ.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.SparseResonator(cleanup=fj.Power(3))
    """

    exponent: Scalar = eqx.field(metadata=POSITIVE.metadata)
    noise: Scalar = eqx.field(metadata=NON_NEGATIVE.metadata)

    def __init__(self, exponent: ArrayLike, noise: ArrayLike = 0.0):
        self.exponent = POSITIVE.check(exponent, "exponent")
        self.noise = NON_NEGATIVE.check(noise, "noise")

    def __call__(self, z: Scores, level: Scalar, key: PRNGKeyArray) -> tuple[Scores, Scores]:
        positive = jnp.maximum(z, _FAINTEST_SCORE)
        kicks = self.noise * quick_normals(key, 2, z.shape).re  # A crossbar has streams 0 and 1.
        weights = jnp.exp(self.exponent * jnp.log(positive / positive.max()) + kicks)
        return weights, jnp.where(z > _FAINTEST_SCORE, self.exponent * weights / positive, 0)


@use_standard_promotion
class TopK(AbstractCleanup):
    """Keeps the `k` highest scores, each weighted by its lead over the next highest.

    Args:
        k: how many to keep.

    Raises:
        ValueError: unless `k` is a whole number from 1 up.

    Examples:
        >>> model = fj.SparseResonator(cleanup=fj.TopK(4))
    """

    k: int = eqx.field(static=True)
    tolerates_padding: ClassVar[bool] = True

    def __init__(self, k: int):
        self.k = whole_number(k, "k")

    def __call__(self, z: Scores, level: Scalar, key: PRNGKeyArray) -> tuple[Scores, Scores]:
        if self.k >= len(z):
            return z, jnp.ones_like(z)
        cut = lax.top_k(z, self.k + 1)[0][-1]
        keeps_all = self.k >= level
        slopes = jnp.where(keeps_all, 1, z > cut).astype(z.dtype)
        return slopes * jnp.where(keeps_all, z, z - cut), slopes


class FromFunction(AbstractCleanup):
    """Any callable `z -> weights`."""

    function: Callable[[Scores], Scores]

    def __call__(self, z: Scores, level: Scalar, key: PRNGKeyArray) -> Scores:
        return self.function(z)


type CleanupLike = AbstractCleanup | Callable[[Array], Array]


def as_cleanup(value: Any) -> AbstractCleanup | None:
    if value is None or isinstance(value, AbstractCleanup):
        return value
    return FromFunction(as_pytree(value, "cleanup"))
