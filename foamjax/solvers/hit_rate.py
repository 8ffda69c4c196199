"""The probability that a round of hashing finds a product, given only its similarity to a vector.

Under that constraint, the phase error of each element has the distribution of maximum entropy: von
Mises, with a concentration in proportion to the element's modulus.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr
from jaxtyping import Array, Float

from ..algebra.hashing import bits_for
from ..algebra.planar import total
from ..support.loops import fori_loop
from .hash_plan import RoundPlan

Elements = Float[Array, " dim"]
_ANGLE_COUNT = 30
"""The phase errors at which the distribution is evaluated. No two are a quarter turn apart."""
_MIN_DISCOUNT = 0.25
"""About the measured hit rate over the modelled one, in a sum of two phasor products."""


def compute_mean_cosines(concentrations: Elements, is_complex: bool) -> Elements:
    if is_complex:  # Amos's lower bound on I₁ / I₀, which is tight for large arguments.
        return concentrations / (0.5 + jnp.sqrt(concentrations**2 + 2.25))
    return jnp.tanh(concentrations)


def estimate_concentrations(moduli: Elements, similarity: Array, is_complex: bool) -> Elements:
    """For a vector of unit RMS with these moduli, and a product with this `similarity` to it."""

    def compute_error(scale: Array) -> Array:
        cosines = compute_mean_cosines(scale * moduli, is_complex)
        return total(moduli * cosines) / len(moduli) - similarity

    def take_newton_step(_: Array, scale: Array) -> Array:
        """The function is concave, so the iterates stay below the root."""
        error, slope = jax.jvp(compute_error, (scale,), (jnp.ones_like(scale),))
        return scale - error / jnp.maximum(slope, 1e-3)

    # The cap stands for the rounding of phases, where the moduli barely allow the similarity.
    return moduli * fori_loop(8, take_newton_step, jnp.zeros_like(similarity)).clip(max=10)


def estimate_hit_rates(
    plan: RoundPlan, sizes: tuple[int, ...], moduli: Elements, concentrations: Elements
) -> Float[Array, " 2"]:
    """In a round that hashes any coordinates, and in one that favours this vector's largest."""
    coding, table_size = plan.split.coding, math.prod(sizes[f] for f in plan.split.table_factors)
    angles = np.linspace(0, math.tau, _ANGLE_COUNT if coding.is_complex else 2, endpoint=False)
    distances = abs(np.angle(np.exp(1j * np.subtract.outer(angles, angles))))
    densities = jnp.exp(concentrations[:, None] * (np.cos(angles) - 1))
    weights = jnp.stack([jnp.ones_like(moduli), moduli**4])
    hashed = (weights / total(weights)[:, None]) @ (densities / total(densities)[:, None])
    sketched = (hashed + hashed[0]) / 2
    # Phases are relative to one coordinate, so these have a column for each error of that one.
    flip_rate, mismatch_rate = hashed @ (distances / math.pi), sketched @ (distances > math.pi / 2)
    by_chance = math.sqrt(2 * math.log(math.prod(sizes) // table_size))
    margin = (1 - 2 * mismatch_rate) * coding.sketch_length**0.5
    margin -= jnp.maximum(plan.min_z_score, by_chance)
    wins_sketch = ndtr(margin * lax.rsqrt(abs(4 * mismatch_rate * (1 - mismatch_rate)) + 1e-6))
    bits = max(bits_for(table_size), 1)
    load = table_size / 2**bits
    retention = -math.expm1(-load) / load
    # A sum of few products has more even moduli than noise, and fewer phase errors near zero.
    normality = (total(moduli**4) / len(moduli) - 1) / (1 if coding.is_complex else 2)
    discount = (normality**2).clip(_MIN_DISCOUNT, 1)
    return discount * retention * total(hashed * (1 - flip_rate) ** bits * wins_sketch)
