"""Hashing products of codewords without forming them.

Binding adds phases. So a vector's phases at a few coordinates, packed into integers, make a *code*
that binds by integer arithmetic. The first 32 phases of a code give a hash, on which like vectors
often agree. The rest are a *sketch*, which tells true matches from those that share a hash by luck.
"""

import abc
import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32

from ..support.named import pytree
from .planar import TINY, Planar

Code = tuple[UInt32[Any, "*batch"], ...]
"""An array for each integer, which XLA fuses into one pass where a stacked array takes several."""
Seed = UInt32[Any, ""]
HASH_BITS = 32
_GOLDEN = np.uint32(0x9E3779B1)
_EACH_BYTE = 0x01010101


def mix_hash(seed: Any, values: Any) -> UInt32[Array, "..."]:
    """Random bits for each value, by MurmurHash3's finalizer, which compiles far quicker than
    `jax.random`."""
    bits = (values.astype(np.uint32) + 1) * _GOLDEN + seed
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(multiplier)
    return bits ^ (bits >> 16)


def phase_bytes(vectors: Planar) -> UInt8[Array, "..."]:
    """Each element's phase, in 256ths of a turn."""
    if vectors.im is None:
        return (vectors.re < 0).astype(jnp.uint8) << 7
    across, up = jnp.abs(vectors.re), jnp.abs(vectors.im)
    slope = jnp.minimum(across, up) / (jnp.maximum(across, up) + TINY)
    # This parabola is within a sixth of a step of the arctangent, and many times faster.
    angle = slope * (32 + 11.12 * (1 - slope))
    angle = jnp.where(up > across, 64 - angle, angle)
    angle = jnp.where(vectors.re < 0, 128 - angle, angle)
    return (jnp.where(vectors.im < 0, 256 - angle, angle) + 0.5).astype(jnp.int32).astype(jnp.uint8)


@dataclass(frozen=True)
class AbstractCoding(abc.ABC):
    """How phases are packed and bound, in JAX's arrays or NumPy's."""

    sketch_length: ClassVar[int]
    """Enough for a match under heavy noise to stand out among thousands of chance hits."""
    per_integer: ClassVar[int]
    is_complex: ClassVar[bool]

    @abc.abstractmethod
    def pack(self, phases: UInt8[Array, "coordinates ..."]) -> Code: ...

    @abc.abstractmethod
    def bind(self, first: Code, second: Code) -> Code: ...

    @abc.abstractmethod
    def unbind(self, first: Code, second: Code) -> Code: ...

    @abc.abstractmethod
    def hash(self, code: Code, seed: Seed) -> UInt32[Array, "*batch"]:
        """A bit for each of the first 32 phases: which half of the circle it lies in."""

    @abc.abstractmethod
    def opposed(self, difference: Code) -> Code:
        """A set bit for each phase that is over a quarter turn from zero."""

    @abc.abstractmethod
    def nonzero(self, difference: Code) -> Code:
        """Some set bits for each phase that is further from zero than rounding explains."""

    def code(self, phases: UInt8[Any, "coordinates ..."]) -> Code:
        """Phases are taken relative to the first, so that a global sign or phase drops out."""
        return self.pack(phases[1:] - phases[0])

    def sketch(self, code: Code) -> Code:
        return code[HASH_BITS // self.per_integer :]

    def mask(self, wanted: Bool[Array, " coordinates"]) -> Code:
        """The bits that `opposed` can set for these coordinates."""
        return self.pack(wanted.astype(jnp.uint8) << 7)

    def identity(self) -> Code:
        """The code of a codebook whose one word binds to no effect."""
        return (np.zeros(1, np.uint32),) * ((HASH_BITS + self.sketch_length) // self.per_integer)

    def all_products(self, codes: Sequence[Code]) -> Code:
        """The code of every combination, the last codebook varying fastest."""
        bound = self.identity()
        for code in codes:
            bound = tuple(part.ravel() for part in self.bind(as_column(bound), code))
        return bound


class Signs(AbstractCoding):
    """A bit for each coordinate, bound by exclusive or."""

    sketch_length = 128
    per_integer = 32
    is_complex = False

    def pack(self, phases: UInt8[Array, "coordinates ..."]) -> Code:
        return tuple(_packed((phases >> 7).reshape(-1, 32, *phases.shape[1:]), 1))

    def bind(self, first: Code, second: Code) -> Code:
        return tuple(map(operator.xor, first, second))

    def unbind(self, first: Code, second: Code) -> Code:
        return self.bind(first, second)

    def hash(self, code: Code, seed: Seed) -> UInt32[Array, "*batch"]:
        return code[0]

    def opposed(self, difference: Code) -> Code:
        return difference

    def nonzero(self, difference: Code) -> Code:
        return difference


class Phases(AbstractCoding):
    """A byte for each coordinate, bound by addition. A carry into the next byte is harmless."""

    sketch_length = 32
    per_integer = 4
    is_complex = True

    def pack(self, phases: UInt8[Array, "coordinates ..."]) -> Code:
        # Coordinate 8b + i of each 32 goes to byte b of integer i, whence `hash` puts it in order.
        octets = phases.reshape(-1, 4, 8, *phases.shape[1:])
        return tuple(_packed(octets, 8).reshape(-1, *phases.shape[1:]))

    def bind(self, first: Code, second: Code) -> Code:
        return tuple(map(operator.add, first, second))

    def unbind(self, first: Code, second: Code) -> Code:
        return tuple(map(operator.sub, first, second))

    def hash(self, code: Code, seed: Seed) -> UInt32[Array, "*batch"]:
        # Each circle is halved at random, or phases with few states could sit on the boundary.
        turned = map(operator.add, code, mix_hash(seed, np.arange(8)))
        return _union((part >> 7 - i) & np.uint32(_EACH_BYTE << i) for i, part in enumerate(turned))

    def opposed(self, difference: Code) -> Code:
        return _outside(difference, 64)

    def nonzero(self, difference: Code) -> Code:
        return _outside(difference, 8)


def _packed(fields: UInt8[Array, "integers fields ..."], width: int) -> UInt32[Array, "..."]:
    """A sum, since XLA would repeat a chain of shifts for every product that uses the result."""
    shifts = width * np.arange(fields.shape[1], dtype=np.uint32)
    shifted = fields.astype(np.uint32) << shifts.reshape(-1, *[1] * (fields.ndim - 2))
    return shifted.sum(1, dtype=np.uint32)


def _outside(code: Code, steps: int) -> Code:
    """Set bits in the bytes that are not within so many steps of zero; `steps` is a power of 2."""
    shift, high_bits = np.uint32(steps * _EACH_BYTE), np.uint32((256 - 2 * steps) * _EACH_BYTE)
    return tuple((part + shift) & high_bits for part in code)


def _union(parts: Iterable[Array]) -> Array:
    return functools.reduce(operator.or_, parts)


def count_bits(code: Iterable[Array]) -> UInt32[Array, "*batch"]:
    return functools.reduce(operator.add, map(lax.population_count, code))


def as_column(code: Code) -> Code:
    """With a new last axis, so that it broadcasts against a codebook's codes."""
    return tuple(part[..., None] for part in code)


def codes_at(code: Code, index: Int[Array, "..."]) -> Code:
    return tuple(_read(part, index) for part in code)


def _read(array: Array, index: Any) -> Array:
    return jnp.asarray(array).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def coding_for(is_complex: bool) -> AbstractCoding:
    return Phases() if is_complex else Signs()


@pytree
class Sampling:
    """Which coordinates make a code: a reference, then the hash's, then the sketch's."""

    coordinates: Int[Array, " coordinates"]
    bits: Int[Array, ""]
    """How many bits of the hash count."""
    seed: Seed
    coding: AbstractCoding = eqx.field(static=True)

    @staticmethod
    def draw(
        coding: AbstractCoding, seed: Seed, bits: Any, preference: Float[Array, " dim"]
    ) -> "Sampling":
        """Random coordinates, each drawn with a chance in proportion to its `preference`."""
        dim, bits = len(preference), jnp.minimum(bits, HASH_BITS)
        uniform = ((mix_hash(~seed, np.arange(dim)) >> 9).astype(jnp.float32) + 0.5) / 2**23
        wanted = min(1 + HASH_BITS + coding.sketch_length, dim)
        order = lax.top_k(preference.astype(jnp.float32) / -jnp.log(uniform), wanted)[1]
        places = (np.arange(1 + HASH_BITS), 1 + bits + np.arange(coding.sketch_length))
        return Sampling(order[jnp.concatenate(places) % wanted], bits, seed, coding)

    def bucket(self, code: Code, buckets: int) -> Int[Array, "*batch"]:
        """Where a code belongs, among a number of buckets that is a power of two."""
        kept = np.uint32(2**HASH_BITS - 1) >> (HASH_BITS - self.bits).astype(jnp.uint32)
        bits = self.coding.hash(code, self.seed) & kept
        surplus = (bits >> buckets.bit_length() - 1) * _GOLDEN
        return ((bits ^ surplus) & np.uint32(buckets - 1)).astype(jnp.int32)


def bits_for(count: int) -> int:
    """How many bits number `count` things."""
    return (count - 1).bit_length()


@pytree
class Table:
    """Every product of some codebooks, by its hash. A bucket holds one of the products that belong
    there, picked at random.

    A product is a *head*, which combines all the codebooks but the last, and a *tail* from that.
    """

    sampling: Sampling
    heads: Code
    tails: Code
    """Their sketches."""
    buckets: UInt32[Array, "*tables buckets"]
    sizes: tuple[int, ...] = eqx.field(static=True)

    @staticmethod
    def bucket_count(products: int) -> int:
        """Two to four for each product, so that few are displaced."""
        return 2 << bits_for(products)

    @staticmethod
    def build(sampling: Sampling, codes: Sequence[Code]) -> "Table":
        coding, sizes = sampling.coding, tuple(len(code[0]) for code in codes)
        heads, tails = coding.all_products(codes[:-1]), codes[-1]
        count = Table.bucket_count(math.prod(sizes))
        places = sampling.bucket(coding.bind(as_column(heads), tails), count)
        head, tail = (lax.broadcasted_iota(jnp.uint32, places.shape, axis) for axis in (0, 1))
        entries = (head << bits_for(sizes[-1]) | tail) ^ sampling.seed
        buckets = jnp.zeros(count, jnp.uint32).at[places.ravel()]
        filled = buckets.max(entries.ravel(), mode="promise_in_bounds", wrap_negative_indices=False)
        return Table(sampling, coding.sketch(heads), coding.sketch(tails), filled, sizes)

    def find(self, code: Code, *table: Int[Array, ""]) -> tuple[Array, Array]:
        """The head and tail in each code's bucket; an empty bucket gives an arbitrary product.

        Where `buckets` is a stack, `table` picks from it without a copy.
        """
        place = self.sampling.bucket(code, self.buckets.shape[-1])
        entry = _read(self.buckets, (*table, place)) ^ self.sampling.seed
        width = bits_for(self.sizes[-1])
        head = jnp.minimum(entry >> width, len(self.heads[0]) - 1)
        tail = jnp.minimum(entry & np.uint32(2**width - 1), len(self.tails[0]) - 1)
        return head.astype(jnp.int32), tail.astype(jnp.int32)

    def difference(self, code: Code, head: Array, tail: Array) -> Code:
        """What is left of each code's sketch once a product is unbound from it."""
        coding = self.sampling.coding
        found = coding.bind(codes_at(self.heads, head), codes_at(self.tails, tail))
        return coding.unbind(coding.sketch(code), found)

    def indices(self, head: Array, tail: Array) -> list[Array]:
        """A product's word in each codebook."""
        return [*jnp.unravel_index(head, self.sizes[:-1]), tail]
