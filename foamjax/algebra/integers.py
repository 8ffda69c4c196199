"""Primes and long logarithms, from GMP."""

from collections.abc import Iterable, Iterator
from typing import Any

import gmpy2

_gmp: Any = gmpy2  # It ships no types.


def is_prime(n: int) -> bool:
    return _gmp.is_prime(n)


def primes_from(low: int) -> Iterator[int]:
    prime = max(low - 1, 1)
    while True:
        yield (prime := int(_gmp.next_prime(prime)))


def scaled_logarithms(values: Iterable[Any], scale: float) -> list[int]:
    """scale · ln(value) for each value, right to the last whole digit."""
    with _gmp.context(precision=32 + int(scale).bit_length()):
        return [int(scale * _gmp.log(value)) for value in values]
