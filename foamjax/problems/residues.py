"""Residue numbers: an integer as the product of one codeword per modulus."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, Int, PRNGKeyArray

from ..algebra.codebook import Codebook
from ..algebra.encoders import exact_numbers
from ..algebra.formats import widen_to_32_bits
from ..algebra.integers import primes_from
from ..algebra.operations import bind
from ..algebra.peaks import Rates, Rows, compute_residual, normalize_rows, refine_peak, shift_rows
from ..algebra.planar import cis
from ..api.factorize import factorize
from ..solvers.status import Status
from ..support.arrays import AnyArray, as_key, is_traced, whole_number
from ..support.concrete import require_concrete
from ..support.device import check_memory
from ..support.hyper import NON_NEGATIVE
from ..support.promotion import use_standard_promotion
from ..support.staging import get_namespace, while_loop
from ..verification.fit import EXACT_RESIDUAL
from .instances import Problem

MAX_MODULUS = 2**15
_BYTES_PER_PHASOR = 24
"""The peak while encoding, which holds several intermediate arrays."""
_FRACTION_COUNT = 3
"""Vectors are searched with 0, 1/3 and 2/3 subtracted from their values."""
_INITIAL_MAX_STEPS = 200
"""The budget of the first search at each fraction."""
_BETWEEN = 60.0
"""The squared standard errors by which a value must miss an integer to count as between two. Noise
in the phases alone doubles them, and still reaches this under once in ten million times."""
_FLOAT_RANGE = 2**40
"""Past this, a float would lose the fraction, so values are `Fraction`s."""


class _DecodeState(NamedTuple):
    """A row's value is `integers + offsets`, if it is solved or is a candidate to verify."""

    search_index: Int[AnyArray, ""]
    """Search 2k subtracts the k-th fraction, and search 2k + 1 verifies its candidates."""
    integers: Int[AnyArray, " rows"]
    offsets: Float[AnyArray, " rows"]
    is_solved: Bool[AnyArray, " rows"]
    needs_verification: Bool[AnyArray, " rows"]


@use_standard_promotion
class Residue(eqx.Module):
    """A code for the integers modulo the product of `moduli`. `bind` adds and `unbind` subtracts.

    Values between integers have codes too, which are like those of their neighbours.

    Args:
        key: draws the frequencies.
        dim: D, the length of the vectors.
        moduli: pairwise coprime integers, up to 32,768.

    Raises:
        ValueError: if the moduli share a factor.

    Examples:
        >>> code = fj.Residue(0, 128, [3, 5, 7])
        >>> round(float(fj.similarity(fj.bind(code(100), code(10)), code(5))), 3)
        1.0
    """

    harmonics: Int[Array, "moduli dim"]
    moduli: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, key: PRNGKeyArray | int, dim: int, moduli: Iterable[int]):
        require_concrete("Residue", dim=dim, moduli=moduli)
        if not isinstance(moduli, Iterable):
            raise ValueError(f"moduli must be a list of integers, such as (5, 7), not {moduli!r}.")
        self.moduli = tuple(whole_number(modulus, "moduli", 2) for modulus in moduli)
        if not self.moduli or max(self.moduli) > MAX_MODULUS:
            raise ValueError(f"moduli must hold one or more integers up to {MAX_MODULUS:,}.")
        for a, b in itertools.combinations(self.moduli, 2):
            if math.gcd(a, b) > 1:
                raise ValueError(f"moduli must be coprime, but {a} and {b} share a factor.")
        column = np.array(self.moduli)[:, None]
        shape = (len(column), whole_number(dim, "dim"))
        check_memory(_BYTES_PER_PHASOR * math.prod(shape), f"An encoder with dim={shape[1]:,}")
        self.harmonics = jax.random.randint(as_key(key), shape, 0, column, jnp.int32) - column // 2

    @property
    def range(self) -> int:
        """How many integers have distinct codes."""
        return math.prod(self.moduli)

    def _phases(self, place: int, values: Any) -> Array:
        modulus, harmonics = self.moduli[place], self.harmonics[place]
        remainders = values % modulus
        if isinstance(values, np.ndarray):
            remainders = np.asarray(remainders, float)
        whole = jnp.asarray(remainders // 1).astype(jnp.int32)[..., None]
        fraction = jnp.asarray(remainders % 1)[..., None]
        return (whole * harmonics % modulus + fraction * harmonics) * (math.tau / modulus)

    def __call__(self, values: Any) -> Complex[Array, "... dim"]:
        """Encodes numbers `[...]` of any size."""
        code_bytes = _BYTES_PER_PHASOR * self.harmonics.shape[1]
        if is_traced(values):
            values = widen_to_32_bits(jnp.asarray(values))
            check_memory(code_bytes * values.size, f"Encoding {values.size:,} values")
        else:
            values = exact_numbers(values, "values", code_bytes)
        return cis(sum(self._phases(place, values) for place in range(len(self.moduli)))).array()

    def codebooks(self) -> list[Codebook]:
        """For each modulus, a codeword per remainder.

        Raises:
            ValueError: if they would not fit in memory.
        """
        dim = self.harmonics.shape[1]
        check_memory(
            dim * (8 * sum(self.moduli) + (_BYTES_PER_PHASOR - 8) * max(self.moduli)),
            f"Encoding the codebooks of moduli={self.moduli} at dim={dim:,}",
            "Use a smaller dim, or more and smaller moduli.",
        )
        return [
            Codebook(cis(self._phases(place, np.arange(modulus))).array())
            for place, modulus in enumerate(self.moduli)
        ]

    def combine(self, remainders: Any) -> Int[AnyArray, "..."]:
        """The integers in `range` with these remainders `[..., moduli]`.

        Raises:
            ValueError: if `remainders` is traced and `range` exceeds JAX's default integer type.
        """
        xp = get_namespace(remainders)
        if xp is jnp:
            self._check_traced_range("Residue.combine", int)
        remainders = xp.asarray(remainders).astype(object if xp is np else int)
        if remainders.shape[-1:] != (len(self.moduli),):
            raise ValueError(
                f"remainders must have shape [..., {len(self.moduli)}], not {remainders.shape}."
            )
        # Garner's algorithm, in which no intermediate exceeds `range` or a modulus squared.
        values, radix = 0, 1
        for index, modulus in enumerate(self.moduli):
            difference = remainders[..., index] % modulus - values % modulus
            values = values + difference * pow(radix, -1, modulus) % modulus * radix
            radix *= modulus
        return xp.asarray(values, self._get_integer_dtype(xp))

    def _get_integer_dtype(self, xp: Any) -> Any:
        return int if xp is jnp else np.int64 if self.range < 2**63 else object

    def _check_traced_range(self, function_name: str, kind: type) -> None:
        if self.range > (limit := _get_integer_limit(kind)):
            raise ValueError(
                f"Under tracing, {function_name} returns {jnp.result_type(kind)}, which holds "
                f"integers up to {limit:,}, but the moduli's range is {self.range:,}. Call it "
                "outside jax.jit, vmap and scan, enable jax_enable_x64, or use smaller moduli."
            )

    def decode(self, vectors: Any, *, continuous: bool = False, **options: Any) -> AnyArray:
        """The numbers that vectors `[..., D]` encode, or −1 where `factorize` verifies none.

        They are integers, unless some vector is clearly the code of a value in between.

        The vectors and the encoder may be traced. The result's type then cannot depend on its
        values: it is float32 for a `range` up to 2²⁴, and above that int32, rounded to the nearest
        integer. With `jax_enable_x64` it is float64 up to 2⁵³, and then int64.

        Args:
            continuous: give the best real number always, rather than an integer that fits as well
                but for noise. Use it to measure errors, or where values are seldom whole.
            options: for `factorize`.

        Raises:
            ValueError: under tracing, if `range` exceeds the integer type, or with `continuous`
                the float type's resolution.
        """
        require_concrete("Residue.decode", continuous=continuous)
        dim, codebooks = self.harmonics.shape[1], self.codebooks()
        rows, batch = normalize_rows(vectors, dim)
        xp = get_namespace(rows, codebooks, options)
        if xp is jnp:
            name = "Residue.decode" + "(continuous=True)" * bool(continuous)
            self._check_traced_range(name, float if continuous else int)
        _, integers, offsets, is_solved, _ = self._search(xp, rows, codebooks, options)
        centred, nearest = self._subtract_integers(rows, integers), xp.round(offsets)
        peak_residual, integer_residual = (
            compute_residual(shift_rows(centred, self._rates, points[:, None]))
            for points in (offsets, nearest)
        )
        margin = 2 * dim * (integer_residual - peak_residual)
        is_between = margin > _BETWEEN * xp.maximum(peak_residual, EXACT_RESIDUAL)
        offsets = xp.where(is_solved, xp.where(is_between | bool(continuous), offsets, nearest), 0)
        if xp is jnp:
            is_integral = self.range > _get_integer_limit(float)
        else:
            is_integral = not (continuous or (is_between & is_solved).any())
        if is_integral:
            # Subtracting `range` first keeps the sum from overflowing.
            integers = xp.where(integers > self.range // 2, integers - self.range, integers)
            offsets = xp.round(offsets).astype(int).astype(integers.dtype)
        elif xp is np and self.range > _FLOAT_RANGE:
            integers, offsets = integers.astype(object), exact_numbers(offsets, "fractions")
        modulus = self.range if xp is np or is_integral else float(self.range)
        # The remainder of a small negative float rounds up to the modulus itself.
        values = (integers + offsets) % modulus % modulus
        return xp.where(is_solved, values, -1).reshape(batch)

    @property
    def _rates(self) -> Rates:
        harmonics = get_namespace(self).asarray(self.harmonics)
        return math.tau * (harmonics / np.array(self.moduli)[:, None]).sum(0, keepdims=True)

    def _subtract_integers(self, rows: Rows, integers: Int[AnyArray, " rows"]) -> Rows:
        codes = self(integers)
        return rows * get_namespace(rows, codes).asarray(codes).conj()

    def _search(
        self, xp: Any, rows: Rows, codebooks: list[Codebook], options: dict[str, Any]
    ) -> _DecodeState:
        """Finds an integer near each row's value, and the value's offset from it.

        Halfway between integers, two remainders fit each modulus equally. So the rows are searched
        with several fractions subtracted, first on a small budget. An unverified candidate is
        searched again at its refined offset. `factorize` is traced once for each budget.
        """
        rates, is_nonzero = self._rates, (rows != 0).any(1)

        def get_active_rows(state: _DecodeState) -> Any:
            is_pending = is_nonzero & ~state.is_solved & (state.search_index < 2 * _FRACTION_COUNT)
            return xp.where(state.search_index % 2, state.needs_verification, is_pending)

        def run_search(max_steps: Any, state: _DecodeState) -> _DecodeState:
            is_active, is_verifying = get_active_rows(state), state.search_index % 2 == 1
            shifts = xp.where(is_verifying, state.offsets, state.search_index / 2 / _FRACTION_COUNT)
            queries = shift_rows(rows, rates, shifts[:, None]) * is_active[:, None]
            result = factorize(queries, codebooks, **options | {"max_steps": max_steps})
            integers = self.combine(result.indices)
            peaks = refine_peak(self._subtract_integers(queries, integers), rates, np.full(1, 0.5))
            is_new = is_active & ~is_verifying
            is_accepted = is_new | (is_active & (integers == state.integers))
            needs_verification = is_new & (result.status_code == Status.UNVERIFIED.code)
            return _DecodeState(
                state.search_index + xp.where(is_verifying | needs_verification.any(), 1, 2),
                xp.where(is_new, integers, state.integers),
                xp.where(is_new, shifts + peaks[:, 0], state.offsets),
                state.is_solved | (is_accepted & result.solved),
                needs_verification,
            )

        dtypes = self._get_integer_dtype(xp), float, bool, bool
        state = _DecodeState(xp.zeros((), int), *(xp.zeros(len(rows), dtype) for dtype in dtypes))
        max_steps = options.get("max_steps")
        for budget in [_INITIAL_MAX_STEPS, None] if max_steps is None else [max_steps]:
            state = while_loop(
                xp,
                lambda state: get_active_rows(state).any(),
                functools.partial(run_search, budget),
                state._replace(search_index=xp.zeros((), int)),
            )
        return state


def _get_integer_limit(kind: type) -> int:
    """JAX's default `int` or `float` type holds every integer up to this exactly."""
    dtype = jnp.result_type(kind)
    return int(jnp.iinfo(dtype).max) if kind is int else 2 ** (jnp.finfo(dtype).nmant + 1)


@use_standard_promotion
def residue_problem(
    key: PRNGKeyArray | int,
    dim: int,
    size: int | Sequence[int],
    factors: int | None = None,
    *,
    queries: int | None = None,
    noise: ArrayLike = 0.0,
) -> Problem:
    """Draws a `Residue` code and integers in its range. The indices are their remainders.

    Args:
        key: a JAX key or an integer seed.
        dim: D, the length of the vectors.
        size: the moduli; or a number, for the first `factors` primes from it on.
        factors: how many moduli, if `size` is a number.
        queries: the batch size, or None for one query.
        noise: the RMS of normal noise added to each query, whose own RMS is 1.

    Returns:
        The queries, a codebook for each modulus, and the true remainders.

    Raises:
        ValueError: if the moduli share a factor.

    Examples:
        >>> [len(book) for book in fj.residue_problem(0, 128, [3, 5, 7]).codebooks]
        [3, 5, 7]
    """
    require_concrete("residue_problem", dim=dim, size=size, factors=factors, queries=queries)
    if np.ndim(size):
        moduli = list(size)  # type: ignore
        if factors not in (None, len(moduli)):
            raise ValueError(f"size has {len(moduli)} entries, but factors is {factors}.")
    else:
        count = whole_number(2 if factors is None else factors, "factors")
        # `Residue` refuses a modulus past its limit, so no more primes than that are generated.
        primes = primes_from(whole_number(size, "size"))
        moduli = list(itertools.islice(primes, min(count, MAX_MODULUS)))
    code_key, value_key, noise_key = jax.random.split(as_key(key), 3)
    code = Residue(code_key, dim, moduli)
    batch = () if queries is None else (whole_number(queries, "queries"),)
    row_count = 2 * sum(code.moduli) + (len(moduli) + 3) * sum(batch)
    check_memory(8 * dim * row_count, "This problem")
    books = tuple(jnp.asarray(book.vectors) for book in code.codebooks())
    indices = jax.random.randint(value_key, (*batch, len(books)), 0, np.array(code.moduli), "int32")
    clean = bind(*(book[indices[..., place]] for place, book in enumerate(books)))
    added = NON_NEGATIVE.check(noise, "noise") * jax.random.normal(
        noise_key, clean.shape, clean.dtype
    )
    return Problem(clean + added, books, indices)
