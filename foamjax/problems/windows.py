"""Where `factor_integer` looks for n = p · q, most balanced first."""

import math
from collections.abc import Iterator, Sequence

from ..algebra.integers import primes_from


def windows(n: int, rows: int, columns: int) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
    """Pairs of `rows` candidates for p in [a, b], and `columns` for q around [n / b, n / a].

    Any composite has a divisor between ∛n and √n, or else a prime factor above n^⅔. So both sides
    are consecutive integers down to ∛n, and below it q is prime. Every window has one shape,
    so that all share a compiled program.
    """
    low = math.isqrt(n)
    while (b := n // low) >= 2:
        if b**3 > n:
            large: Sequence[int] = range(low, low + columns)
        else:
            # Skips the q that pair with no integer, to a round number that does not point at any.
            primes = primes_from(max(low, n // b // (4 * columns) * (4 * columns)))
            large = [next(primes) for _ in range(columns)]
        a = max(2, b - rows + 1)
        yield range(a, a + rows), large
        low = large[-1] + 1 if a == 2 else min(large[-1], n // a) + 1
