"""An untraced search: the host plans the batches, and streams them through the devices."""

import dataclasses
import threading
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..solvers.base import CostEstimate
from ..solvers.codebooks import PreparedCodebooks
from ..solvers.preprocessing import Preprocessing
from ..solvers.search import Columns, run_search
from ..solvers.shape import ProblemShape
from ..solvers.state import SearchState
from ..support.arrays import any_complex
from ..support.device import lane_devices
from ..support.lanes import in_lanes
from ..support.progress import progress_bar
from ..support.staging import run_every_branch
from .batching import (
    get_max_batch_size,
    partition_queries,
    round_up_batch_size,
    round_up_codebook_sizes,
)
from .context import SearchContext
from .queries import Rows, slice_rows


def _plan_batches(
    context: SearchContext, rows: Rows, batch_shape: tuple[int, ...], top_k: int | None
) -> tuple[Preprocessing, ProblemShape, CostEstimate, PreparedCodebooks]:
    preprocessing, shape = context.preprocess(rows, batch_shape, top_k)
    count, limit = len(rows[0].values[0]), get_max_batch_size(shape.real_dim)
    worker_count, batch_size = partition_queries(shape.sizes, count, limit)
    shape = dataclasses.replace(shape, batch_size=batch_size, worker_count=worker_count)
    solver = preprocessing.solver
    if not context.is_reused:
        shape = round_up_batch_size(shape) if worker_count == 1 else shape
        if solver.tolerates_padding and preprocessing.composition.is_plain:
            shape = round_up_codebook_sizes(shape, count)
    cost, has_starts = solver.estimate_cost(shape), bool(rows[1])
    return preprocessing, shape, cost, context.prepare_codebooks(preprocessing, shape, has_starts)


def search_on_host(
    context: SearchContext,
    rows: Rows,
    batch_shape: tuple[int, ...],
    key: PRNGKeyArray,
    top_k: int | None,
    progress: bool | None,
) -> tuple[Preprocessing, Columns]:
    """Searches the rows in batches, with a thread for each worker."""
    (queries, starts), cache = rows, context.cache
    shapes = queries.names, tuple(query.shape for query in queries), tuple(starts)
    cache_key = "plan", shapes, any_complex(rows), top_k, jax.enable_x64.value
    if is_new := cache_key not in cache:
        cache[cache_key] = _plan_batches(context, rows, batch_shape, top_k)
    preprocessing, shape, cost, codebooks = cache[cache_key]
    total, padded_size = len(queries.values[0]), 1 << (shape.batch_size - 1).bit_length()

    def search_batch(offset: int, stop_event: threading.Event) -> Columns:
        unfinished = count = min(shape.batch_size, total - offset)

        def report_progress(search: SearchState) -> None:
            nonlocal unfinished
            if stop_event.is_set():
                raise InterruptedError
            bar.update(unfinished - (unfinished := int(np.sum(~np.asarray(search.is_finished)))))

        def search_rows(count: int, **options: Any) -> Columns:
            batch = slice_rows(rows, offset, count, padded_size, shape.is_complex)
            options |= {"batch_offset": offset % 2**31, "until": shape.until, "top_k": top_k}
            return run_search(preprocessing.solver, local_codebooks, cost, *batch, key, **options)

        local_codebooks = codebooks
        if (device := jax.default_device.value) is not None:  # Each device has its own copy.
            copy = dataclasses.replace(codebooks, cache={})
            local_codebooks = cache.setdefault((id(codebooks), device), copy)
        if is_new and context.is_reused and offset < shape.batch_size * shape.worker_count:
            with run_every_branch():
                search_rows(0)
        columns = search_rows(count, report=report_progress)
        bar.update(unfinished)
        return {name: column[:count] for name, column in columns.items()}

    with progress_bar(progress, total=total, unit="query") as bar:
        offsets = range(0, max(total, 1), shape.batch_size)
        parts = in_lanes(search_batch, offsets, shape.worker_count, lane_devices())
    return preprocessing, {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}
