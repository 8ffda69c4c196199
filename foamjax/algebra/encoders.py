"""Numbers as phasor vectors, so that binding adds or multiplies them."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, PRNGKeyArray

from ..support.arrays import AnyArray, as_array, as_key, check_unmasked, is_traced, whole_number
from ..support.concrete import require_concrete, run_on_host
from ..support.device import check_memory
from ..support.hyper import POSITIVE, Scalar, one_of
from ..support.promotion import use_standard_promotion
from ..support.staging import get_namespace
from .codebook import Codebook
from .exact import FRACTION_BITS, continued, exact_phasors
from .integers import scaled_logarithms
from .peaks import Rates, detach, find_peak, normalize_rows
from .planar import cis
from .products import unrounded

_BYTES_PER_NUMBER = 100
"""A Python integer and the lists and arrays that refer to it."""
_BYTES_PER_FREQUENCY = 288
"""The peak while `exact_phasors` expands a frequency into digits."""
_Sampler = Callable[[PRNGKeyArray, tuple[int, ...]], Array]
_KERNELS: dict[str, _Sampler] = {
    "sinc": lambda key, shape: jax.random.uniform(key, shape, float, -math.pi, math.pi),
    "gaussian": jax.random.normal,
    "exponential": jax.random.cauchy,
    "cauchy": jax.random.laplace,
}


def exact_numbers(values: Any, name: str, code_bytes: float = 0) -> np.ndarray:
    """An object array of Python integers and fractions, equal to `values` with no rounding.

    Args:
        code_bytes: the memory that encoding each value will take, which is checked first.
    """
    if hasattr(values, "resolve_conj"):
        values = as_array(values, name)
    check_unmasked(values, name)
    if isinstance(values, range):  # len() overflows past 2⁶³.
        count = max(-((values.start - values.stop) // values.step), 0)
    else:
        count = (values := values if hasattr(values, "shape") else np.asarray(values, object)).size
    check_memory(count * (_BYTES_PER_NUMBER + code_bytes), f"Encoding {count:,} {name}")

    def convert(value: Any) -> int | Fraction:
        value = value.item() if hasattr(value, "item") else value
        if isinstance(value, numbers.Integral):
            return int(value)
        if isinstance(value, float | Fraction) and math.isfinite(value):
            return int(value) if value == int(value) else Fraction(value)
        raise ValueError(f"{name} must hold finite real numbers, not {value!r}.")

    given = np.asarray(list(values) if isinstance(values, range) else values, object)
    return np.array([convert(value) for value in given.flat], object).reshape(given.shape)


@use_standard_promotion
class FractionalPower(eqx.Module):
    """z(x) = exp(i β ω·x), so that z(a) ⊙ z(b) = z(a + b), and nearby values are similar.

    Phases are reduced exactly, whatever the size of x. Under `jit` or `grad`, a traced x or β
    takes a differentiable path in floating point, whose phase error is about 1e-7 βx.

    Args:
        key: draws the frequencies ω.
        dim: D, the length of the vectors.
        bandwidth: β. Similarity falls over distances of about 1 / β.
        kernel: the similarity at a distance d = β Δx: `"sinc"`, sin(πd) / (πd), as in the papers;
            `"gaussian"`, exp(−d² / 2); `"exponential"`, exp(−|d|); `"cauchy"`, 1 / (1 + d²); or a
            function `(key, shape)` that draws ω in radians. Coordinates' kernels multiply.
        inputs: the length of the vectors to encode, or None for scalars.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> z = fj.FractionalPower(0, dim=256)
        >>> round(float(fj.similarity(fj.bind(z(1.5), z(2.0)), z(3.5))), 3)
        1.0
    """

    bandwidth: Scalar = eqx.field(metadata=POSITIVE.metadata)
    frequencies: Float[Array, "*inputs dim"]

    def __init__(
        self,
        key: PRNGKeyArray | int,
        dim: int,
        bandwidth: ArrayLike = 1.0,
        kernel: str | _Sampler = "sinc",
        inputs: int | None = None,
    ):
        require_concrete("FractionalPower", dim=dim, inputs=inputs)
        draw = kernel if callable(kernel) else _KERNELS[one_of(kernel, "kernel", *_KERNELS)]
        shape = () if inputs is None else (whole_number(inputs, "inputs"),)
        self.bandwidth = POSITIVE.check(bandwidth, "bandwidth")
        shape = (*shape, whole_number(dim, "dim"))
        check_memory(_BYTES_PER_FREQUENCY * math.prod(shape), f"An encoder with dim={shape[-1]:,}")
        self.frequencies = draw(as_key(key), shape)

    def __call__(self, values: Any) -> Complex[Array, "... dim"]:
        """Encodes values `[...]`, or vectors `[..., inputs]`."""
        *inputs, dim = self.frequencies.shape
        traced = is_traced((self, values))
        code_bytes = 8 * dim // math.prod(inputs)
        if traced:
            values = jnp.asarray(values, float)
            check_memory(code_bytes * values.size, f"Encoding {values.size:,} values")
        else:
            values = exact_numbers(values, "values", code_bytes)
        values = values if inputs else values[..., None]
        if values.shape[-1:] != (math.prod(inputs),):
            raise ValueError(f"values must have shape [..., {inputs[0]}], not {values.shape}.")
        if traced:
            rates = self.bandwidth * self.frequencies.reshape(-1, dim)
            return cis(jnp.dot(values, rates, precision=unrounded())).array()
        scale = Fraction(float(self.bandwidth)) * 2**FRACTION_BITS
        columns = values.reshape(-1, values.shape[-1]).T
        fixed = [[round(scale * value) for value in column] for column in columns]
        return exact_phasors(fixed, self._turns).reshape(*values.shape[:-1], dim)

    @property
    def _turns(self) -> Float[np.ndarray, "inputs dim"]:
        return np.atleast_2d(np.asarray(self.frequencies, float)) / math.tau

    def codebook(self, values: Any) -> Codebook:
        """A codeword for each of `values`, labelled with it."""
        return Codebook(self(values), None if is_traced(values) else values)

    def decode(self, vectors: Any, low: Any, high: Any) -> Float[AnyArray, "..."]:
        """The values from `low` to `high` whose codes are most like `vectors`, `[..., D]`.

        A vector's scale and global phase are ignored. Where no value is above chance, it is NaN.

        The result is a NumPy array of float64. Any argument, and the encoder, may be traced; it is
        then a JAX array of the default float type, with zero gradient.

        Args:
            low: the least value to consider: a number, or one for each of `inputs`.
            high: the greatest, likewise.

        Raises:
            ValueError: if `low >= high`, the range is too wide to search, or a traced call's float
                type cannot resolve the kernel's peak over it. Where that depends on traced bounds
                or a traced encoder, the result is NaN instead.
        """
        *inputs, dim = self.frequencies.shape
        rows, batch = normalize_rows(vectors, dim)
        if has_traced_bounds := is_traced((low, high)):
            bounds = [jnp.asarray(detach(bound), float) for bound in (low, high)]
        else:
            bounds = [exact_numbers(low, "low"), exact_numbers(high, "high")]
        has_valid_shapes = all(bound.shape in ((), tuple(inputs)) for bound in bounds)
        if not has_valid_shapes or (not has_traced_bounds and np.any(bounds[0] >= bounds[1])):
            raise ValueError(
                f"low and high must be numbers{' or one for each input' * len(inputs)}, with low "
                f"the smaller, not {low!r} and {high!r}."
            )
        xp = jnp if has_traced_bounds else np
        low, high = (xp.broadcast_to(bound, inputs) for bound in bounds)
        # Exact bounds may be integers past the range of floats.
        spans = (
            xp.ravel(high - low) if has_traced_bounds else np.minimum(np.ravel(high - low), 1e300)
        )
        low_code = detach(self(low))
        rows = rows * get_namespace(rows, low_code).asarray(low_code).conj()
        points = find_peak(rows, self._rates, xp.ravel(low).astype(float), spans.astype(float))
        return points.reshape((*batch, *inputs))

    @property
    def _rates(self) -> Rates:
        if is_traced(self):
            return detach(self.bandwidth * jnp.atleast_2d(self.frequencies))
        return math.tau * float(self.bandwidth) * np.stack(list(map(continued, self._turns)))


@use_standard_promotion
class Logarithmic(eqx.Module):
    """z(log n), so that binding multiplies numbers: Kleyko's Eq. 4, with exact phases.

    Args:
        key: draws the frequencies, uniformly as in the paper.
        dim: D, the length of the vectors.
        bandwidth: β, of any size; see `bandwidth_for`.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> z = fj.Logarithmic(0, dim=256, bandwidth=100)
        >>> round(float(fj.similarity(fj.bind(z(3), z(5)), z(15))), 3)
        1.0
    """

    frequencies: Float[np.ndarray, " dim"]
    bandwidth: float = eqx.field(static=True)

    @run_on_host
    def __init__(self, key: PRNGKeyArray | int, dim: int, bandwidth: float):
        if not isinstance(bandwidth, int | float | np.number) or not 0 < bandwidth < 1e290:
            raise ValueError(f"bandwidth must be a number above 0, not {bandwidth!r}.")
        seed = np.asarray(jax.random.key_data(as_key(key)))
        dim = whole_number(dim, "dim")
        check_memory(_BYTES_PER_FREQUENCY * dim, f"An encoder with dim={dim:,}")
        self.frequencies = np.random.default_rng(seed).uniform(-0.5, 0.5, dim)
        self.bandwidth = float(bandwidth)

    @staticmethod
    @run_on_host
    def bandwidth_for(candidates: Iterable[int], largest_product: int = 0) -> float:
        """Kleyko's Eq. 7: 10⁴ over the least gap between the candidates' logarithms.

        That parts the candidates, but not always their products: with large primes, p·q and
        (p + 2)(q − 2) can be far closer. Given `largest_product`, β parts all integers up to it.
        """
        ordered = sorted(set(map(int, candidates)))
        gaps = (math.log1p((high - low) / low) for low, high in itertools.pairwise(ordered))
        return 1e4 * max(1 / min(gaps, default=1.0), largest_product)

    @run_on_host
    def __call__(self, values: Any) -> Complex[Array, "... dim"]:
        """Encodes positive numbers `[...]`."""
        values = exact_numbers(values, "values", 8 * len(self.frequencies))
        if values.size and values.min() <= 0:
            raise ValueError(f"values must be above 0 to have logarithms, not {values.min()}.")
        fixed = scaled_logarithms(values.flat, self.bandwidth * 2**FRACTION_BITS)
        vectors = exact_phasors([fixed], self.frequencies[None])
        return vectors if values.ndim == 1 else vectors.reshape(*values.shape, -1)

    @run_on_host
    def codebook(self, values: Any) -> Codebook:
        """A codeword for each number in `values`, labelled with it."""
        return Codebook(self(values), values)
