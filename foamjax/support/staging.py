"""Control flow and arrays that are staged under tracing, and run directly on the host otherwise.

Code that is written with these has one definition. Under `jit` it becomes XLA's loops and
branches. On concrete values it is Python and NumPy, which compile nothing, so that a branch's
programs are compiled only if it is taken.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.mesh import empty_concrete_mesh, get_concrete_mesh
from jax._src.sharding_impls import _internal_use_concrete_mesh

from . import loops
from .arrays import is_traced

_NO_MESH = jax.sharding.AbstractMesh((), ())
_runs_every_branch = contextvars.ContextVar("runs_every_branch", default=False)


def get_namespace(*values: Any) -> Any:
    """`jax.numpy` if any of the values is traced, and otherwise NumPy."""
    return jnp if any(map(is_traced, values)) else np


def to_host(tree: Any) -> Any:
    """The pytree with its concrete arrays as NumPy's. Tracers stay as they are."""
    if isinstance(tree, np.ndarray | np.generic):
        return tree
    leaves, structure = jax.tree.flatten(tree)
    return tree if is_traced(leaves) else structure.unflatten(map(np.asarray, leaves))


def to_device[T](tree: T) -> T:
    """The pytree with its leaves as concrete JAX arrays, unless it is traced."""
    if is_traced(tree):
        return tree
    with outside_trace():
        return jax.device_put(tree)


@contextlib.contextmanager
def outside_trace() -> Iterator[None]:
    """Evaluates operations on concrete arrays at once, with no mesh, even within `jit`,
    `shard_map` or `jax.set_mesh`."""
    with jax.core.eval_context(), jax.sharding.use_abstract_mesh(_NO_MESH):  # type: ignore
        if get_concrete_mesh() is empty_concrete_mesh:
            yield
        else:  # `jax.set_mesh(None)` raises within `shard_map`.
            with _internal_use_concrete_mesh(empty_concrete_mesh):
                yield


@contextlib.contextmanager
def run_every_branch() -> Iterator[None]:
    """Within this context the host also runs the branches that it discards, to compile them."""
    token = _runs_every_branch.set(True)
    try:
        yield
    finally:
        _runs_every_branch.reset(token)


def needs_every_branch(*values: Any) -> bool:
    """Whether code that depends on these values is traced, or is in `run_every_branch`."""
    return _runs_every_branch.get() or any(map(is_traced, values))


def switch[T](index: Any, *branches: Callable[[], T]) -> T:
    if is_traced(index):
        return loops.switch(index, *branches)
    if _runs_every_branch.get():
        return [branch() for branch in branches][int(index)]
    return branches[int(index)]()


def cond[T](predicate: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    if is_traced(predicate):
        return loops.cond(predicate, if_true, if_false)
    return switch(bool(predicate), if_false, if_true)


def fori_loop[T](xp: Any, count: Any, body: Callable[[Any, T], T], carry: T) -> T:
    """Staged if the namespace `xp` is `jax.numpy`."""
    if xp is jnp:
        return loops.fori_loop(count, body, carry)
    for index in range(count):
        carry = body(index, carry)
    return carry


def while_loop[T](xp: Any, condition: Callable[[T], Any], body: Callable[[T], T], carry: T) -> T:
    """Staged if the namespace `xp` is `jax.numpy`."""
    if xp is jnp:
        return loops.while_loop(condition, body, carry)
    while condition(carry):
        carry = body(carry)
    return carry
