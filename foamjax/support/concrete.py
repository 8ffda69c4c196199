"""Functions that need concrete values, and reject traced ones."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, ValuesView
from typing import Any

import jax
from jax.core import Tracer  # type: ignore

from .promotion import use_standard_promotion
from .staging import outside_trace


def _contains_tracer(argument: Any) -> bool:
    """Unlike `is_traced`, it accepts iterators, and dicts whose keys JAX cannot sort."""
    leaves = jax.tree.leaves(argument, lambda x: isinstance(x, Mapping | Iterator | ValuesView))
    return any(
        _contains_tracer([*leaf.values()])
        if isinstance(leaf, Mapping)
        else isinstance(leaf, Tracer)
        for leaf in leaves
    )


def require_concrete(function_name: str, /, **arguments: Any) -> None:
    """Raises a ValueError that names the first of `arguments` that contains a tracer."""
    for name, value in arguments.items():
        if _contains_tracer(value):
            raise ValueError(
                f"{function_name} needs a concrete value for `{name}`, but it is traced. Call "
                f"{function_name} outside jax.jit, vmap, grad and scan, or create `{name}` outside "
                "the transformed function and close over it."
            )


def run_on_host[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorates a function that cannot be traced. It rejects traced arguments, and with concrete
    ones it runs eagerly, even inside `jax.jit`, with no mesh and with standard promotion."""
    function_name = function.__qualname__.removesuffix(".__init__").removesuffix(".__call__")
    names = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        arguments = dict(zip(names, args)) | kwargs
        if function.__name__ == "__init__":
            del arguments["self"]
        require_concrete(function_name, **arguments)
        with outside_trace():
            return function(*args, **kwargs)

    return use_standard_promotion(call)
