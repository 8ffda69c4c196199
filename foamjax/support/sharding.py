"""Running code that is written for one device inside `jax.shard_map` or on a sharded array."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jax import lax

from .arrays import is_traced

_varying_axes = jax.make_user_context(default_value=frozenset())
"""The mesh axes over which the arguments of the enclosing `accept_sharded` function vary."""


def _get_varying_axes(array: Any) -> frozenset[Any]:
    return jax.typeof(array).manual_axis_type.varying


def mark_varying[T](tree: T) -> T:
    """Casts each array to the type that a loop's carry has after one iteration in `shard_map`."""
    if not (axes := _varying_axes.value):
        return tree

    def cast(leaf: Any) -> Any:
        missing = tuple(axes - _get_varying_axes(leaf))
        return lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(cast, tree)


def accept_sharded[T](function: Callable[..., T]) -> Callable[..., T]:
    """Lets a function take arrays whose types name mesh axes. Apply it inside `jit`.

    Over the manual axes of `shard_map`, all arguments are marked as varying if one is. Over
    explicit axes, the compiler partitions the function, and its results are replicated.
    """

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> T:
        arrays, static = eqx.partition((arguments, options), eqx.is_array)

        def run(arrays: Any) -> T:
            arguments, options = eqx.combine(mark_varying(arrays), static)
            return function(*arguments, **options)

        leaves = jax.tree.leaves(arrays)
        meshes = [jax.typeof(leaf).sharding.mesh for leaf in leaves]
        meshes.append(jax.sharding.get_abstract_mesh())
        with _varying_axes(frozenset().union(*map(_get_varying_axes, leaves))):
            if (mesh := next((mesh for mesh in meshes if mesh.explicit_axes), None)) is None:
                return run(arrays)
            replicated = jax.NamedSharding(mesh, jax.P())
            settings = {"axes": mesh.explicit_axes, "out_sharding": replicated}
            partitioned: Any = jax.sharding.auto_axes(run, **settings)
            return partitioned(arrays)

    return call


def replicate_arguments[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Replicates each array argument that is partitioned over explicit mesh axes, on which JAX
    rejects gathers and scatters. Unlike `accept_sharded`, it leaves concrete arguments concrete."""

    def replicate(argument: Any) -> Any:
        if not isinstance(argument, jax.Array) or not any(jax.typeof(argument).sharding.spec):
            return argument
        mesh = (jax.typeof(argument) if is_traced(argument) else argument).sharding.mesh  # type: ignore
        return jax.sharding.reshard(argument, jax.NamedSharding(mesh, jax.P()))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> T:
        options = {name: replicate(value) for name, value in kwargs.items()}
        return function(*map(replicate, args), **options)  # type: ignore

    return call
