"""The sizes of a search, and the work that its basic operations take.

Work is counted in the multiplications that a matrix product does in the same time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..dynamics.rules import expected_sweeps
from ..support.arrays import is_traced, whole_number
from ..support.device import profile
from ..support.hyper import POSITIVE

MAX_STEPS = 2**30
DISPATCH_WORK = 8e7
"""The host's overhead for a time slice: a millisecond or two."""
ELEMENTWISE_WORK = 60
"""The work to bind an element, or to rank a score."""
_ITERATION_ELEMENTWISE_WORK = 100
"""The work on each score and each element in an iteration, apart from the matrix products."""
_MAX_DEFAULT_WORK = 2e12
"""The most that the default budget spends on a query: about half a minute on two cores."""
_BUDGET_FACTOR = 100
"""The default budget over the expected iterations, whose distribution has a long tail."""
_MIN_BUDGET, _MIN_BUDGET_WITH_RESTARTS = 300, 4096
"""A run converges or stalls within the first. Negated or rotated queries need the second."""


@dataclass(frozen=True)
class ProblemShape:
    """What a solver knows of a search before it sees any data.

    Attributes:
        sizes: the number of codewords for each factor, after merging and padding.
        dim: D, the length of the longest query.
        is_complex: whether any query or codeword is complex.
        has_complex_codewords: whether the codewords are.
        batch_size: the number of queries in a batch.
        worker_count: how many batches run concurrently.
        is_traced: whether the search is part of the caller's program, and so has no threads.
        max_steps: the caller's budget for each query, which may be traced, or None.
        until: the caller's limit on simulated time, which may be traced, or None.
        check_every: the caller's number of steps between readouts, or None.
        top_k: how many of the best candidates are requested for each query.
        allows_parallel_restarts: whether several restarts of one query may run at once.
        is_reused: whether many batches will follow, so that more preparation is worthwhile.
        binding_sizes: the sizes of each query's unknown factors, or None for one plain product.
        is_elementwise: whether every query is an elementwise product, perhaps of mapped codewords.
        max_concurrent: how many queries to size the work for, if `batch_size` was rounded up.
    """

    sizes: tuple[int, ...]
    dim: int
    is_complex: bool
    has_complex_codewords: bool
    batch_size: int = 1
    worker_count: int = 1
    is_traced: bool = False
    max_steps: Any = None
    until: Any = None
    check_every: int | None = None
    top_k: int = 1
    allows_parallel_restarts: bool = True
    is_reused: bool = False
    binding_sizes: tuple[tuple[int, ...], ...] | None = None
    is_elementwise: bool = True
    max_concurrent: int | None = None

    @property
    def concurrent_count(self) -> int:
        """How many queries to size the work for."""
        return self.max_concurrent or self.batch_size

    @property
    def max_width(self) -> int:
        """`concurrent_count`, rounded up to a power of two."""
        return 1 << (self.concurrent_count - 1).bit_length()

    @property
    def real_dim(self) -> int:
        """N: D for real vectors, and 2D for complex ones."""
        return 2 * self.dim if self.is_complex else self.dim

    @property
    def combination_count(self) -> int:
        """S, the size of the search space."""
        return math.prod(self.sizes)

    @property
    def expected_iterations(self) -> float:
        """`SparseResonator`'s on the hardest query, searched alone."""
        bindings = self.binding_sizes or [self.sizes]
        return max(expected_sweeps(sizes, self.real_dim) for sizes in bindings)

    @property
    def iteration_work(self) -> int:
        """The work of one iteration of a network on one query."""
        return estimate_iteration_work(self.sizes, self.real_dim)

    @property
    def scan_work(self) -> float:
        """The work of scoring every combination for one query."""
        longest, planes = max(self.sizes), 1 + self.has_complex_codewords
        row = planes * longest * self.real_dim + ELEMENTWISE_WORK * (self.real_dim + longest)
        row += 0 if self.is_elementwise else ELEMENTWISE_WORK * longest * self.real_dim
        row_count = min(self.combination_count // longest, 10**100)
        return row_count * float(row) * len(self.binding_sizes or [self.sizes])


def validate_budget(max_steps: Any, until: Any, check_every: Any) -> dict[str, Any]:
    """Those fields of a `ProblemShape`."""
    for name, value in {"max_steps": max_steps, "until": until}.items():
        if is_traced(value) and jnp.ndim(value):
            raise ValueError(f"{name} must be a scalar, not an array of shape {jnp.shape(value)}.")
    if is_traced(check_every):
        raise ValueError("check_every cannot be traced. Pass a Python integer, or omit it.")
    if max_steps is not None and not is_traced(max_steps):
        max_steps = whole_number(max_steps, "max_steps")
    if until is not None and not is_traced(until):
        POSITIVE.check(until, "until")
        until = float(until)
    check_every = None if check_every is None else whole_number(check_every, "check_every")
    return {"max_steps": max_steps, "until": until, "check_every": check_every}


def estimate_iteration_work(sizes: Sequence[int], real_dim: int) -> int:
    """The work of one iteration of a network on one query, elementwise operations included."""
    return sum(2 * m * real_dim + _ITERATION_ELEMENTWISE_WORK * (m + real_dim) for m in sizes)


def get_default_iterations(shape: ProblemShape, has_restarts: bool = True) -> int:
    """A network's default budget for a query."""
    limit = min(
        _MAX_DEFAULT_WORK * profile().allowance / shape.iteration_work, profile().most_sweeps
    )
    minimum = _MIN_BUDGET_WITH_RESTARTS if has_restarts else _MIN_BUDGET
    requested = max(_BUDGET_FACTOR * shape.expected_iterations, minimum)
    return int(max(min(requested, limit), _MIN_BUDGET))


def as_count(number: Any) -> Any:
    """An int32 leaf of at most `MAX_STEPS`, so that changing the number compiles nothing."""
    if is_traced(number):
        return jnp.minimum(number, MAX_STEPS).astype(jnp.int32)
    return np.int32(min(number, MAX_STEPS))


def as_real(number: Any) -> Any:
    """A leaf of JAX's default floating-point type."""
    dtype: Any = jax.dtypes.canonicalize_dtype(float)
    return jnp.asarray(number, dtype) if is_traced(number) else dtype.type(number)
