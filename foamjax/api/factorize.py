"""`factorize` and `Factorizer`: validate the input, dispatch the search, and build the result."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from ..algebra.codebook import CodebooksLike, as_codebooks
from ..algebra.layout import Layout, Precision, choose_precision
from ..solvers.default import DefaultSolver
from ..solvers.models import Model, as_solver
from ..solvers.shape import validate_budget
from ..solvers.status import Status
from ..support.aliases import QueryLike, Starts
from ..support.arrays import as_key, is_traced, whole_number
from ..support.compiling import limit_compiled_programs
from ..support.promotion import use_standard_promotion
from ..support.staging import outside_trace
from .context import SearchContext
from .hints import get_input_format_hint, warn_nothing_solved
from .host import search_on_host
from .queries import Rows, flatten_queries
from .result import Result
from .traced import search_traced

MAX_TOP_K = 32
_HOST_DTYPES = {"indices": np.int64, "top_indices": np.int64, "steps": np.int64, "t": np.float64}


@use_standard_promotion
def factorize(
    query: QueryLike,
    codebooks: CodebooksLike,
    *,
    model: Model | None = None,
    start: Starts | None = None,
    key: PRNGKeyArray | int | None = None,
    max_steps: int | None = None,
    until: float | None = None,
    check_every: int | None = None,
    top_k: int | None = None,
    precision: Precision | None = None,
    progress: bool | None = None,
) -> Result:
    """Finds a codeword from each codebook such that they compose the query, and verifies it.

    They compose as the model says: by default, into their elementwise product.

    The query's scale, sign and global phase, and each codeword's length, are ignored. To answer
    many calls on the same codebooks, use a `Factorizer`.

    It works inside `jit`, `vmap`, `scan` and `shard_map`, where the queries, codebooks, `key`,
    `max_steps`, `until` and the model's hyperparameters may be traced. Its gradient is zero.

    Args:
        query: one vector `[D]`, or a batch `[..., D]` of any size; or a mapping of those, for a
            network with several queries.
        codebooks: a sequence, a mapping from names, or an `[R, m, D]` array.
        model: a model to run alone. By default, `MeetInTheMiddle`, `SparseResonator` and
            `Exhaustive` share the time, and `Result.method` says which answered.
        start: by a network's module, a vector `[D]` or one for each query: a clamped module's
            value, or where another's first run begins.
        key: for noise, restarts and hashing. Without one, results repeat.
        max_steps: the most steps for each query: a network's iterations over all its restarts, or
            rounds of `MeetInTheMiddle`. With no model, it bounds each of those, and no method does
            more work than that many iterations. By default it grows with the problem, up to about
            half a minute's work for each method.
        until: the most simulated time for each query, over all restarts, in place of the default
            `max_steps`. It needs a network as the model.
        check_every: the steps between a network's readouts, of which `Result.t` counts a whole
            number. By default, from 1 to 16 as the problem gets harder.
        top_k: also list this many of the best answers, up to 32, in `Result.top_indices`.
        precision: of the dynamics' matrix products: `"full"` or `"bfloat16"`, by default the faster
            on this device. Verification is always at full precision.
        progress: show a progress bar. By default, long untraced runs do so on a terminal.

    Returns:
        Each query's `indices`, `labels` and `status`. A query that is not solved raises nothing.

    Raises:
        ValueError: if shapes do not match, the model cannot be searched, or the problem is past a
            limit.

    Examples:
        >>> problem = fj.random_problem(0, dim=128, size=8)
        >>> result = fj.factorize(problem.queries, problem.codebooks)
        >>> bool(result.solved), bool((result.indices == problem.indices).all())
        (True, True)
    """
    checked = as_codebooks(codebooks)
    rows, batch_shape = flatten_queries(query, start, checked)
    options = {"model": model, "key": key, "max_steps": max_steps, "precision": precision}
    factorizer = Factorizer(checked, **options, until=until, check_every=check_every, reuse=False)
    return factorizer._search(rows, batch_shape, factorizer._key, top_k, progress)


@use_standard_promotion
class Factorizer:
    """`factorize` for fixed codebooks, which are checked, measured and hashed once.

    The first call for each batch size prepares and compiles every method. Later calls do neither.
    Like `factorize`, it can be built and called inside `jit`. It can be pickled, to send it to
    another process, where it prepares and compiles again.

    Args:
        codebooks: each factor's `[m, D]` candidates: a sequence, a mapping from names, or an `[R,
            m, D]` array.
        model: a model to run alone. By default, three methods share the time.
        key: a JAX key or an integer seed, for all that is random. Without one, results repeat.
        max_steps: the most steps for each query. By default it grows with the problem.
        until: the most simulated time for each query, for a network.
        check_every: the steps between a network's readouts.
        precision: of the matrix products: `"full"` or `"bfloat16"`, by default the faster here.
        reuse: False prepares only what each call turns out to need, as `factorize` does.

    Raises:
        ValueError: if the codebooks differ in dimension, or do not fit in memory.

    Examples:
        >>> problem = fj.random_problem(0, dim=128, size=8)
        >>> factorizer = fj.Factorizer(problem.codebooks)
        >>> print(factorizer(problem.queries).status)
        solved
    """

    def __init__(
        self,
        codebooks: CodebooksLike,
        *,
        model: Model | None = None,
        key: PRNGKeyArray | int | None = None,
        max_steps: int | None = None,
        until: float | None = None,
        check_every: int | None = None,
        precision: Precision | None = None,
        reuse: bool = True,
    ):
        checked = as_codebooks(codebooks)
        solver = DefaultSolver() if model is None else as_solver(model)
        self._key, budget = as_key(key), validate_budget(max_steps, until, check_every)
        if until is not None and not solver.has_dynamics:
            raise ValueError("until needs a network as the model, such as FOAM().")
        layout = Layout(choose_precision(precision))
        self._context = SearchContext(checked, solver, budget, layout, reuse)
        self._hint = get_input_format_hint(checked[0].vectors)
        self.composition = self._context.composition

    def __call__(
        self,
        query: Any,
        *,
        start: Mapping[Any, Any] | None = None,
        key: PRNGKeyArray | int | None = None,
        top_k: int | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Answers one vector `[D]` or a batch `[..., D]`. The arguments are `factorize`'s, and
        `key` is by default the constructor's."""
        rows, batch_shape = flatten_queries(query, start, self._context.codebooks)
        key = self._key if key is None else as_key(key)
        return self._search(rows, batch_shape, key, top_k, progress)

    def _search(
        self,
        rows: Rows,
        batch_shape: tuple[int, ...],
        key: PRNGKeyArray,
        top_k: int | None,
        progress: bool | None,
    ) -> Result:
        if top_k is not None and (top_k := whole_number(top_k, "top_k")) > MAX_TOP_K:
            raise ValueError(f"top_k is at most {MAX_TOP_K}, not {top_k}.")
        limit_compiled_programs()
        context = self._context
        if context.holds_tracers or is_traced((rows, key)):
            preprocessing, shape = context.preprocess(rows, batch_shape, top_k)
            codebooks = context.prepare_codebooks(preprocessing, shape, bool(rows[1]))
            is_reused = context.is_reused and not is_traced(codebooks)
            shape = dataclasses.replace(shape, is_reused=is_reused)
            columns = search_traced(preprocessing.solver, codebooks, shape, rows, key, top_k)
        else:
            with outside_trace():
                preprocessing, columns = search_on_host(
                    context, rows, batch_shape, key, top_k, progress
                )
            codes = columns["status_code"]
            if self._hint and codes.size and Status.SOLVED.code not in codes:
                warn_nothing_solved(self._hint)
        for name, column in columns.items():
            if name.endswith("indices"):
                column = preprocessing.split_indices(column, context.distinct.sizes)
            if isinstance(column, np.ndarray) and name in _HOST_DTYPES:
                column = column.astype(_HOST_DTYPES[name])
            columns[name] = column.reshape(batch_shape + column.shape[1:])
        return Result(
            **columns,
            method_names=tuple(member.name for member in context.solver.members),
            model_name=context.solver.name,
            names=context.codebooks.names,
            vocabularies=tuple(codebook.labels for codebook in context.codebooks),
        )
