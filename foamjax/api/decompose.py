"""`decompose`: check the input, then recover the sums in waves."""

import contextlib
import functools
import math
import threading
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray
from threadpoolctl import threadpool_limits

from ..algebra.codebook import (
    Codebook,
    CodebookSet,
    CodebooksLike,
    as_codebooks,
    check_labels_differ_in_words,
    check_one_dimension,
)
from ..algebra.layout import Layout
from ..dynamics.composition import Composition
from ..recovery.joint import Target
from ..recovery.objects import Composer, Knowledge, Weights
from ..recovery.recovery import Recovery, recover
from ..recovery.sources import Plan, Sources
from ..solvers.codebooks import PreparedCodebooks
from ..solvers.default import DefaultSolver
from ..solvers.exhaustive import Exhaustive
from ..solvers.models import Model
from ..solvers.shape import ProblemShape
from ..solvers.status import Status
from ..support.arrays import any_complex, as_vectors, rescale_wide, unpinned, whole_number
from ..support.compiling import limit_compiled_programs
from ..support.concrete import require_concrete
from ..support.device import cpu_lanes, lane_devices, profile
from ..support.hyper import NON_NEGATIVE, one_of
from ..support.lanes import in_lanes
from ..support.named import Name, Named, position
from ..support.progress import progress_bar
from ..support.promotion import use_standard_promotion
from .decomposition import Decomposition
from .factorize import Factorizer
from .hints import get_input_format_hint, warn_nothing_solved
from .result import label_indices

_SEARCHED_AT_ONCE, _SCANNED_AT_ONCE = 256, 4
"""A search gains from a large batch. A scan does not, and each sum can hold D objects."""
_SINGLE, _DOUBLE = 1e-12, 1e-22


@use_standard_promotion
def decompose(
    query: ArrayLike,
    codebooks: CodebooksLike,
    *,
    objects: int | None = None,
    weights: Weights = "any",
    one_per: Name | None = None,
    model: Model | None = None,
    key: PRNGKeyArray | int | None = None,
    max_steps: int | None = None,
    max_objects: int | None = None,
    min_weight: float = 0.0,
    progress: bool | None = None,
) -> Any:
    """Finds the products, and their weights, that sum to the query, however many there are.

    The sum may be noisy, or have been passed through a sign, a clip or unit modulus.

    Args:
        query: one vector `[D]`, or a batch `[N, D]`.
        codebooks: each factor's `[m, D]` candidates: a sequence, a mapping from names, or an `[R,
            m, D]` array.
        objects: how many distinct objects there are, if that is known.
        weights: `"equal"` or `"positive"`, if that is known.
        one_per: a codebook's name or position, if each of its words is in exactly one object, as
            the positions of a sequence and the fields of a record are.
        model: one that searches for each object in turn, and says how it is composed. By default,
            and with `Exhaustive`, all the objects are recovered jointly where that is affordable.
        key: a JAX key or an integer seed, for all that is random. Without one, results repeat.
        max_steps: the budget of the search for each object.
        max_objects: report no more than this many. If some are left out, the sum is unverified.
        min_weight: likewise leave out objects of a smaller |weight|, such as those that would only
            patch the places where real ones occlude each other.
        progress: show a progress bar. By default, long runs do so on a terminal.

    Returns:
        A `Decomposition`, or a list of N of them.

    Raises:
        ValueError: if the shapes do not match, or the model has several queries.

    Examples:
        >>> books = [fj.Codebook.random(seed, 8, 128) for seed in (0, 1)]
        >>> query = fj.compose(None, books, [[1, 2], [5, 0]]).sum(0)
        >>> sorted(fj.decompose(query, books).indices.tolist())
        [[1, 2], [5, 0]]
    """
    queries, books = as_vectors(query, "query"), as_codebooks(codebooks)
    if queries.ndim not in (1, 2):
        raise ValueError(f"query must have shape [D] or [N, D], not {queries.shape}.")
    require_concrete("decompose", query=queries, codebooks=books, model=model, key=key)
    limit_compiled_programs()
    knowledge = _knowledge(books, objects, weights, one_per, max_objects, min_weight)
    solver = DefaultSolver(checks_competitors=False) if model is None else model

    @functools.cache
    def get_factorizer(budget: int | None) -> Factorizer:
        factorizer = Factorizer(books, model=solver, key=key, max_steps=budget, reuse=False)
        factorizer._hint = None  # It searches residuals, which need not have a solution.
        return factorizer

    composition = get_factorizer(max_steps).composition
    _check(composition, books, queries.shape)

    rows, words = (
        np.atleast_2d(np.asarray(unpinned(queries))),
        [np.asarray(b.vectors) for b in books],
    )
    complex_words = any_complex(words) or composition.is_complex
    is_complex = complex_words or any_complex(rows)
    shape = ProblemShape(tuple(map(len, words)), rows.shape[1], is_complex, complex_words)
    complete = None if model is None else isinstance(model, Exhaustive)
    if complete:
        Exhaustive().estimate_cost(shape)  # It raises if the problem is past its limit.
    plan = Plan.of(shape, len(rows), composition.product_maps is not None, complete, max_steps)
    most = _SEARCHED_AT_ONCE if plan.searches else _SCANNED_AT_ONCE * profile().breadth
    each_device = max(math.ceil(len(rows) / max(len(lane_devices()), 1)), 1)
    width = min(most, 1 << (each_device - 1).bit_length())
    distinct = CodebookSet.of(books, lambda each: rescale_wide(unpinned(each)))
    prepared = PreparedCodebooks(distinct, composition, {}, distinct.sizes, is_complex, Layout())
    sources = Sources(prepared, plan, knowledge, get_factorizer, width)
    composer = Composer(composition, words, complex if is_complex else float)
    # A composition is formed on the device, and rounding there counts too.
    coarsest = max(*map(_rounding, words), _SINGLE * (not composition.is_plain))
    faintest = max(_rounding(rows), min(coarsest, _SINGLE))

    def run_wave(first: int, stopped: threading.Event) -> list[Decomposition]:
        wave = rows[first : first + width].astype(composer.kind, order="C")
        recoveries = {
            row: Recovery(Target.of(vector, faintest, composer, knowledge), sources)
            for row, vector in enumerate(wave)
            if np.isfinite(vector).all() and vector.any()
        }

        def report() -> None:
            if stopped.is_set():
                raise InterruptedError
            bar.set_postfix(objects=sum(len(r.fit) for r in recoveries.values()), refresh=False)
            bar.update(0)

        recover(list(recoveries.values()), sources, report)
        bar.update(len(wave))
        return [_result(recoveries.get(row), vector, books) for row, vector in enumerate(wave)]

    lanes = cpu_lanes() if profile().is_cpu and not plan.searches else len(lane_devices())
    lanes = lanes if len(rows) > width else 1
    # Each lane has a core of its own, for which NumPy's threads would only compete.
    one_thread = threadpool_limits(1, "blas") if lanes > 1 else contextlib.nullcontext()
    with progress_bar(progress, total=len(rows), unit="sum", miniters=0) as bar, one_thread:
        waves = in_lanes(run_wave, range(0, len(rows), width), lanes, lane_devices())
    results = [each for wave in waves for each in wave]
    is_unsolved = results and not any(result.solved for result in results)
    if is_unsolved and (hint := get_input_format_hint(words[0])):
        warn_nothing_solved(hint)
    return results if queries.ndim == 2 else results[0]


def _knowledge(
    books: Named[Codebook], objects: Any, weights: Any, one_per: Any, most: Any, min_weight: Any
) -> Knowledge:
    objects = None if objects is None else whole_number(objects, "objects")
    most = math.inf if most is None else whole_number(most, "max_objects")
    if one_per is not None:
        if not isinstance(one_per, str | int | np.integer):
            raise ValueError(f"one_per must be one codebook's name or position, not {one_per!r}.")
        one_per = position(books.names, one_per)  # type: ignore
        places = books[one_per].size
        if objects not in (None, places):
            raise ValueError(
                f"one_per gives {places} objects, one for each word, but objects is {objects}. "
                "Keep only the words that are in use in that codebook."
            )
        objects = places
    if objects is not None and objects > (space := math.prod(book.size for book in books)):
        raise ValueError(f"objects is {objects}, but these codebooks have {space} products.")
    NON_NEGATIVE.check(min_weight, "min_weight")
    weights = one_of(weights, "weights", "any", "positive", "equal")
    return Knowledge(objects, one_per, weights, min(most, objects or most), float(min_weight))


def _check(composition: Composition, books: Named[Codebook], shape: tuple[int, ...]) -> None:
    if len(composition.explanations) > 1 or composition.clamped:
        raise ValueError("decompose needs a model with one query and no clamped module.")
    if composition.is_plain:
        check_one_dimension(books, shape)
        check_labels_differ_in_words(books)
    composition.check_queries(Named((composition.explanations[0].query,), shape[-1:]))  # type: ignore


def _rounding(array: np.ndarray) -> float:
    """The share of a query's power that rounding to this array's type could mimic."""
    if not jnp.issubdtype(array.dtype, jnp.inexact) or jnp.finfo(array.dtype).bits >= 64:
        return _DOUBLE
    return max(_SINGLE, float(jnp.finfo(array.dtype).eps) ** 2)


def _result(recovery: Recovery | None, query: np.ndarray, books: Named[Codebook]) -> Decomposition:
    vocabularies = [book.labels for book in books]
    if recovery is None:
        status = Status.ZERO_QUERY if np.isfinite(query).all() else Status.NON_FINITE_QUERY
        none = np.zeros((0, len(books)), int)
        return Decomposition(none, query[:0], none.astype(object), 0.0, status, books.names)
    fit, status = recovery.outcome()
    order = np.argsort(-abs(fit.weights), kind="stable")
    indices = fit.indices[order].astype(int)
    return Decomposition(
        indices,
        (fit.amounts * (fit.target.scale / fit.sizes))[order],
        label_indices(indices, vocabularies),
        math.sqrt(fit.unexplained),
        status,
        books.names,
        recovery.steps,
    )
