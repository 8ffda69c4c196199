"""JAX's standard promotion modes, which the public API enters whatever its caller has set.

The equations broadcast across ranks and multiply by masks, which `jax.numpy_rank_promotion` and
`jax.numpy_dtype_promotion` can forbid.
"""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, cast

import jax

_SPECIAL_METHODS = re.compile(r"__(init|post_init|check_init|call|getitem|repr|add|sub|mul)__")


def use_standard_promotion[T](definition: T) -> T:
    """Decorates a public function or class, so that it runs in the standard modes.

    A class is changed in place: its own public methods, properties, constructor and operators are
    wrapped. A function that JAX may call after the public call has returned, such as a
    `custom_vmap` rule, needs the decorator too.
    """
    if not inspect.isclass(definition):
        return cast(T, _wrap_function(cast(Any, definition)))
    for name, member in list(vars(definition).items()):
        if name.startswith("_") and not _SPECIAL_METHODS.fullmatch(name):
            continue
        if inspect.isfunction(member):
            setattr(definition, name, _wrap_function(member))
        elif isinstance(member, classmethod | staticmethod):
            setattr(definition, name, type(member)(_wrap_function(member.__func__)))
        elif isinstance(member, property) and member.fget:
            setattr(definition, name, member.getter(_wrap_function(member.fget)))
        elif isinstance(member, functools.cached_property):
            member.func = _wrap_function(member.func)
    return definition


def _wrap_function(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call_with_standard_promotion(*args: Any, **kwargs: Any) -> Any:
        # Reading the modes takes a tenth of the time of setting them.
        modes = jax.numpy_rank_promotion.value, jax.numpy_dtype_promotion.value
        if modes == ("allow", "standard"):
            return function(*args, **kwargs)
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*args, **kwargs)

    return call_with_standard_promotion
