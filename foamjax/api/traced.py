"""A search inside `jit`, `vmap`, `scan`, `shard_map` or `grad`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from ..solvers.base import AbstractSolver, CostEstimate
from ..solvers.codebooks import PreparedCodebooks
from ..solvers.loop import prepare_solver
from ..solvers.search import Columns, run_search
from ..solvers.shape import ProblemShape
from ..support.arrays import is_traced
from ..support.promotion import use_standard_promotion
from ..support.sharding import accept_sharded
from ..support.staging import outside_trace
from .batching import get_max_batch_size
from .queries import Rows, slice_rows


def search_traced(
    solver: AbstractSolver,
    codebooks: PreparedCodebooks,
    shape: ProblemShape,
    rows: Rows,
    key: PRNGKeyArray,
    top_k: int | None,
) -> Columns:
    """Stages the search of all the rows. Whatever depends only on concrete codebooks and a concrete
    solver is computed now, and enters the program as a constant."""

    def search_rows(rows: Rows, shared: Any) -> Columns:
        solver, codebooks, key, max_steps, until = shared
        count = len(rows[0].values[0])
        batch_count = max(-(-count // get_max_batch_size(shape.real_dim)), 1)
        size = max(-(-count // batch_count), 1)
        budget = {"max_steps": max_steps, "until": until}
        own = dataclasses.replace(shape, batch_size=size, is_traced=True, **budget)
        cost = solver.estimate_cost(own)
        if not is_traced(codebooks):
            with outside_trace():
                codebooks.get_coherences()
                if not is_traced(solver):
                    prepare_solver(solver, codebooks, cost.plan)
        rows = slice_rows(rows, 0, count, batch_count * size, shape.is_complex)
        batches = jax.tree.map(lambda each: each.reshape(batch_count, size, -1), rows)
        columns = _search_batches(solver, codebooks, cost, batches, key, until, top_k)
        return jax.tree.map(lambda each: each.reshape(-1, *each.shape[2:])[:count], columns)

    shared = solver, codebooks, key, shape.max_steps, shape.until
    rows, shared = jax.tree.map(
        lambda x: lax.stop_gradient(x) if is_traced(x) else x, (rows, shared)
    )
    traced, constant = eqx.partition(shared, is_traced)

    def search(rows: Rows, traced: Any) -> Columns:
        # Without tracers, the original object keeps what is cached in it for later calls.
        combined = list(eqx.combine(traced, constant))
        combined[1] = combined[1] if is_traced(codebooks) else codebooks
        return search_rows(rows, combined)

    return _fold_vmap(search)(jax.tree.map(jnp.asarray, rows), traced)


def _fold_vmap(search: Callable[[Rows, Any], Columns]) -> Callable[[Rows, Any], Columns]:
    """Under `vmap`, JAX would run every branch of the loop for every query. So mapped queries join
    one batch, and mapped codebooks, keys or hyperparameters are searched in turn."""
    folded = jax.custom_batching.custom_vmap(search)

    @folded.def_vmap
    @use_standard_promotion
    def search_mapped(size: int, is_mapped: Any, rows: Rows, shared: Any) -> tuple[Columns, Any]:
        def broadcast(array: Array, has_axis: bool) -> Array:
            return array if has_axis else jnp.broadcast_to(array, (size, *array.shape))

        rows = jax.tree.map(broadcast, rows, is_mapped[0])
        if any(jax.tree.leaves(is_mapped[1])):
            mapped, unmapped = eqx.partition(shared, is_mapped[1])
            search_one = lambda each: folded(each[0], eqx.combine(each[1], unmapped))  # noqa: E731
            columns = lax.map(search_one, (rows, mapped))
        else:
            count = rows[0].values[0].shape[1]
            columns = folded(jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), rows), shared)
            columns = jax.tree.map(lambda x: x.reshape(size, count, *x.shape[1:]), columns)
        return columns, jax.tree.map(lambda _: True, columns)

    return folded


@eqx.filter_jit
@accept_sharded
def _search_batches(
    solver: AbstractSolver,
    codebooks: PreparedCodebooks,
    cost: CostEstimate,
    batches: Rows,
    key: PRNGKeyArray,
    until: Any,
    top_k: int | None,
) -> Columns:
    batch_count, size, _ = batches[0].values[0].shape
    prepare_solver(solver, codebooks, cost.plan)
    codebooks.verifier  # noqa: B018  # It is cached outside the loop over the batches.

    def search_batch(batch: tuple[Rows, Array]) -> Columns:
        options = {"batch_offset": batch[1], "until": until, "top_k": top_k}
        return run_search(solver, codebooks, cost, *batch[0], key, **options)

    return lax.map(search_batch, (batches, size * jnp.arange(batch_count, dtype=jnp.int32)))
