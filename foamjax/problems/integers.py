"""Integer factorization as vector factorization (Kleyko et al.): z(log n) = z(log p) ⊙ z(log q)."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jaxtyping import PRNGKeyArray
from tqdm.auto import tqdm

from ..algebra.codebook import Codebook
from ..algebra.encoders import Logarithmic
from ..algebra.integers import is_prime, primes_from
from ..api.factorize import factorize
from ..dynamics.presets import SparseResonator
from ..solvers.models import Model, check_model
from ..support.arrays import as_key, whole_number
from ..support.concrete import run_on_host
from ..support.console import printable
from ..support.device import check_memory, in_bytes
from ..support.progress import progress_bar
from .sizing import choose_dim, codebook_bytes, is_sparse, search_cost
from .windows import windows

MAX_WINDOWED = 10**12
MAX_BITS = 512
_SPARSE_WINDOW = (1024, 4096, 512)
_LINEAR_WINDOW = (256, 512, 1024)
"""Candidates for p and for q, and D."""
_PASSES = (1, 2, 8)
"""The steps that each pass over the windows gives to one, as multiples of the first's."""
_AFFORDABLE = 2e13


@dataclass(frozen=True, repr=False)
class Factorization:
    """What `factor_integer` found.

    Attributes:
        factors: ascending, with repeats. Their product is always `n`.
        solved: whether all are prime. If not, the search missed a split of the composite ones.
        steps: sweeps or solver steps, over all searches.
        n: the number given.
    """

    n: int
    factors: list[int]
    solved: bool
    steps: int

    @printable
    def __repr__(self) -> str:
        equation = f"{self.n} = {' × '.join(map(str, self.factors or [1]))}"
        if self.solved:
            return f"{self.n} is prime" if len(self.factors) == 1 else equation
        missed = ", ".join(str(f) for f in self.factors if not is_prime(f))
        return (
            f"{equation}\n"
            * (len(self.factors) > 1)
            + f"The factors of {missed}, which is composite, were not found in {self.steps:,} "
            "steps. Try more steps, a larger dimension or other candidates."
        )


@run_on_host
def factor_integer(
    n: int,
    *,
    primes: str | Iterable[int] | None = None,
    factors: int | None = None,
    model: Model | None = None,
    dim: int | None = None,
    bandwidth: float | None = None,
    key: PRNGKeyArray | int | None = None,
    max_steps: int | None = None,
    progress: bool | None = None,
) -> Factorization:
    """Finds the prime factors of n with a model's dynamics. Classical algorithms are far faster.

    Args:
        n: a positive integer: up to 10¹², or up to 2⁵¹² with `primes`.
        primes: the candidates. By default, windows of them are searched, balanced ones first, and
            cofactors are split in turn. `"all"` is the paper's codebook, every prime up to n / 2. A
            `range` gives the primes within it, and a list gives its members.
        factors: with `primes`, how many prime factors n has, repeats included. If it is unknown,
            the identity vector joins the codebook, and more and more modules are tried.
        model: `SparseResonator()` by default.
        dim: D, by default chosen for the model and the candidates.
        bandwidth: β, by default `Logarithmic.bandwidth_for` the candidates and n.
        key: for the encoding and the search.
        max_steps: the budget of each search.
        progress: show a progress bar. By default, long runs do so on a terminal.

    Returns:
        The factors, and whether all are prime.

    Raises:
        ValueError: if n or the candidates are past those limits.

    Examples:
        >>> fj.factor_integer(221).factors
        [13, 17]
    """
    n = whole_number(n, "n")
    if n.bit_length() > MAX_BITS:
        raise ValueError(f"n has {n.bit_length()} bits, past the limit of {MAX_BITS}.")
    factors = None if factors is None else whole_number(factors, "factors")
    if factors is not None and (factors > MAX_BITS or primes is None):
        raise ValueError(f"factors is at most {MAX_BITS}, and needs primes, such as primes='all'.")
    model = SparseResonator() if model is None else model
    check_model(model)
    dim = None if dim is None else whole_number(dim, "dim")
    max_steps = None if max_steps is None else whole_number(max_steps, "max_steps")
    search = _Search(model, dim, bandwidth, as_key(key), max_steps, progress)
    if n == 1 or is_prime(n):
        found = [n] * (n > 1)
    elif primes is None:
        _check_windowed(n)
        found = search.recursively(n)
    else:
        found = search.over_primes(n, primes, factors) or [n]
    return Factorization(n, sorted(found), all(map(is_prime, found)), search.steps)


def _check_windowed(n: int) -> None:
    if n > MAX_WINDOWED:
        candidates = n ** (2 / 3)
        raise ValueError(
            f"n is past the default search's limit of 10^12: its windows hold {candidates:.0e} "
            f"candidates, or {in_bytes(codebook_bytes(candidates, _SPARSE_WINDOW[2]))} of memory "
            "in all. If you know roughly where the factors lie, give that range of primes."
        )


@dataclass
class _Search:
    model: Model
    dim: int | None
    bandwidth: float | None
    key: PRNGKeyArray
    max_steps: int | None
    progress: bool | None
    steps: int = 0

    def _encoder(self, n: int, dim: int, candidates: Iterable[int] = ()) -> Logarithmic:
        self.key, key = jax.random.split(self.key)
        default = Logarithmic.bandwidth_for(candidates, n)
        return Logarithmic(key, dim, default if self.bandwidth is None else self.bandwidth)

    def _run(
        self,
        n: int,
        query: Any,
        books: Sequence[Codebook],
        steps: int | None,
        progress: bool | None,
    ) -> list[int] | None:
        """The dynamics' answer, if exact arithmetic confirms it."""
        result = factorize(
            query, books, model=self.model, key=self.key, max_steps=steps, progress=progress
        )
        self.steps += int(result.steps)
        found = [int(label) for label in result.labels if label != 1]
        return found if math.prod(found) == n else None

    def recursively(self, n: int) -> list[int]:
        if is_prime(n):
            return [n]
        with progress_bar(self.progress, unit="window", desc=f"Splitting {n}") as bar:
            pair = next(filter(None, self._each_window(n, bar)), None)
        return [n] if pair is None else [f for part in pair for f in self.recursively(part)]

    def _each_window(self, n: int, bar: tqdm) -> Iterator[list[int] | None]:
        rows, columns, dim = _SPARSE_WINDOW if is_sparse(self.model) else _LINEAR_WINDOW
        dim = self.dim or dim
        check_memory(codebook_bytes(rows + columns, dim), f"A window of dimension {dim}")
        for effort in _PASSES:
            encoder = self._encoder(n, dim)
            query = encoder(n)
            for sides in windows(n, rows, columns):
                books = [encoder.codebook(side) for side in sides]
                yield self._run(n, query, books, self.max_steps or 56 * effort, False)
                bar.update()

    def over_primes(self, n: int, primes: Any, factors: int | None) -> list[int] | None:
        candidates = self._candidates(n, primes, factors or 2)
        if factors is not None:
            counts: Iterable[int] = [factors]
        else:
            most = max(2, math.floor(math.log(n, candidates[0]) + 1e-9))
            counts = sorted({min(count, most) for count in (2, 3, 4, 6, 8, 12, 16, 24, 32)})
            candidates = [1, *candidates]
        for count in counts:
            sizes = [len(candidates)] * count
            dim = self._dim(len(candidates), count)
            out_of_reach = (self.dim is None and dim > 2**17) or search_cost(
                sizes, dim
            ) > _AFFORDABLE
            if factors is None and count > 2 and out_of_reach:
                return None
            encoder = self._encoder(n, dim, candidates)
            books = [encoder.codebook(candidates)] * count
            if found := self._run(n, encoder(n), books, self.max_steps, self.progress):
                return found
        return None

    def _dim(self, size: int, factors: int) -> int:
        return self.dim or choose_dim(self.model, [size] * factors, size)

    def _candidates(self, n: int, primes: Any, factors: int) -> list[int]:
        if isinstance(primes, str) and primes.lower() == "all":
            primes = range(2, n // 2 + 1)
        if isinstance(primes, range):
            low, high = sorted((primes.start, primes.stop))
            low, high = max(low, 2), min(high, n // 2 + 1)
            count = max(1, int(max(high - low, 0) / math.log(max(high, 3))))
            listed: Iterable[int] = itertools.takewhile(lambda p: p < high, primes_from(low))
            listed = (prime for prime in listed if prime in primes)
        elif isinstance(primes, Iterable) and not isinstance(primes, str):
            listed = sorted({whole_number(prime, "primes", None) for prime in primes})
            count = max(1, len(listed))
            if composite := [str(prime) for prime in listed if not is_prime(prime)]:
                raise ValueError(
                    f"primes holds {composite[0]}, which is not prime. For the primes between two "
                    "bounds, pass range(low, high)."
                )
        else:
            raise ValueError(f"primes must be 'all', a range or a list of primes, not {primes!r}.")
        dim = self._dim(count, factors)
        what = f"A codebook of about {count:.3g} primes at dimension {dim:.3g}"
        check_memory(codebook_bytes(count, dim), what, "Give a narrower range of primes.")
        if not (candidates := list(listed)):
            raise ValueError(f"primes holds no prime up to n / 2. Widen {primes!r}.")
        return candidates
