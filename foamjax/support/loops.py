"""Loops and masked updates for device code.

The wrappers of `jax.lax`'s control flow also type-check inside `jax.shard_map`, where a constant
initial carry must be marked as varying across devices.
"""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PyTree

from .sharding import mark_varying

_SCAN_BASE, _SCAN_DEPTH = 16, 3
MAX_DIFFERENTIABLE_COUNT = _SCAN_BASE**_SCAN_DEPTH


def while_loop[T](condition: Callable[[T], Any], body: Callable[[T], T], carry: T) -> T:
    return lax.while_loop(condition, lambda carry: mark_varying(body(carry)), mark_varying(carry))


def fori_loop[T](count: Any, body: Callable[[Array, T], T], carry: T) -> T:
    return lax.fori_loop(0, count, lambda i, c: mark_varying(body(i, c)), mark_varying(carry))


def scan[T](body: Callable[[T], tuple[T, Any]], carry: T, length: int) -> tuple[T, Any]:
    """`lax.scan` without inputs."""

    def iterate(carry: T, _: None) -> tuple[T, Any]:
        carry, output = body(carry)
        return mark_varying(carry), output

    return lax.scan(iterate, mark_varying(carry), length=length)


def switch[T](index: Any, *branches: Callable[[], T]) -> T:
    return lax.switch(index, [lambda branch=branch: mark_varying(branch()) for branch in branches])


def cond[T](predicate: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    return lax.cond(predicate, lambda: mark_varying(if_true()), lambda: mark_varying(if_false()))


def scan_with_checkpoints[T](
    body: Callable[[T], tuple[T, Any]], carry: T, length: int
) -> tuple[T, Any]:
    """`scan`, whose gradient takes memory of order √length.

    Unlike diffrax's checkpointed loop, it also works in forward mode and inside `pmap`.
    """
    if length <= 16:
        return scan(body, carry, length)
    root = math.isqrt(length)
    block = next((n for n in range(root, root // 2, -1) if length % n == 0), root)
    run_block = jax.checkpoint(lambda carry: scan(body, carry, block), prevent_cse=False)  # type: ignore
    carry, outputs = scan(run_block, carry, length // block)
    outputs = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), outputs)
    if length % block:
        carry, rest = scan(body, carry, length % block)
        outputs = jax.tree.map(lambda *parts: jnp.concatenate(parts), outputs, rest)
    return carry, outputs


def differentiable_fori_loop[T, Output](
    count: Int[Array, ""], body: Callable[[Array, T], tuple[T, Output]], carry: T
) -> tuple[T, Output]:
    """The last carry and output of `count` iterations, where `count` is traced and at least 1.

    It has derivatives in both modes, which are NaN past `MAX_DIFFERENTIABLE_COUNT` iterations.
    """
    example = mark_varying((jnp.int32(0), carry))
    program, shapes = jax.make_jaxpr(body, return_shape=True)(*example)
    jaxpr, structure = program.jaxpr, jax.tree.structure(shapes)

    def call_body(constants: list[Array], *arguments: Any) -> Any:
        """A custom derivative cannot close over traced values, so they are arguments."""
        outputs = jax.core.eval_jaxpr(jaxpr, constants, *jax.tree.leaves(arguments))  # type: ignore
        return structure.unflatten(outputs)

    output = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes[1])
    return _run_while_loop(eqx.Partial(call_body, program.consts), (carry, output), count)


@eqx.filter_custom_jvp
def _run_while_loop(body: Any, initial: Any, count: Array) -> Any:
    return fori_loop(count, lambda index, pair: body(mark_varying(index), pair[0]), initial)


@_run_while_loop.def_jvp
def _differentiate_loop(primals: Any, tangents: Any) -> Any:
    """Reverse mode cannot transpose a while loop, so this differentiates bounded scans."""
    values, derivatives = eqx.filter_jvp(_run_nested_scans, primals, tangents)
    scale = jnp.where(primals[2] > MAX_DIFFERENTIABLE_COUNT, jnp.nan, 1)
    return values, jax.tree.map(lambda x: x * scale if eqx.is_inexact_array(x) else x, derivatives)


def _run_nested_scans(body: Any, initial: Any, count: Array) -> Any:
    def advance(depth: int, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        index, pair = carry
        if depth == 0:
            return index + 1, select(index < count, body(index, pair[0]), pair)

        @jax.checkpoint  # type: ignore
        def advance_unless_done(carry: Any) -> tuple[Any, None]:
            is_running = eqxi.unvmap_any(carry[0] < count)
            return cond(is_running, lambda: advance(depth - 1, carry), lambda: carry), None

        return scan(advance_unless_done, carry, _SCAN_BASE)[0]

    return advance(_SCAN_DEPTH, (jnp.int32(0), initial))[1]


def select[T](condition: Bool[Array, "..."], if_true: T, if_false: T) -> T:
    """`jnp.where` over pytrees, along their leading axes."""

    def select_leaf(a: Array, b: Array) -> Array:
        return jnp.where(
            condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b
        )

    return jax.tree.map(select_leaf, if_true, if_false)


def take[T](tree: T, rows: Int[Array, "..."]) -> T:
    return jax.tree.map(lambda array: array.at[rows].get(mode="clip"), tree)


def update_where[T](
    mask: Bool[Array, " rows"],
    function: Callable[[PyTree], T],
    inputs: PyTree,
    outputs: T,
    width: int,
) -> T:
    """Sets the masked rows of `outputs` to `function` of those rows of `inputs`, `width` rows at
    a time, so that the work is proportional to the number of masked rows."""
    size = len(mask)

    def map_rows(rows: PyTree) -> T:
        if min(width, size) > 1:
            return jax.vmap(function)(rows)
        # A batch axis of length 1 would still turn branches into selects, and slow products down.
        return jax.tree.map(lambda x: x[None], function(jax.tree.map(lambda x: x[0], rows)))

    if width >= size:
        update = lambda: select(mask, map_rows(inputs), outputs)  # noqa: E731
        return cond(mask.any(), update, lambda: outputs)
    queue = jnp.sort(jnp.where(mask, jnp.arange(size), size))
    queue = jnp.pad(queue, (0, -size % width), constant_values=size)

    def update_group(group: Array, outputs: T) -> T:
        rows = lax.dynamic_slice_in_dim(queue, group * width, width)
        updates = map_rows(take(inputs, rows))
        return jax.tree.map(lambda old, new: old.at[rows].set(new, mode="drop"), outputs, updates)

    return fori_loop(-(-mask.sum() // width), update_group, outputs)
