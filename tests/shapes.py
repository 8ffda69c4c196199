"""Checks calls against their annotated types and shapes, in the layers that hold the equations."""

import importlib
import inspect

from beartype import beartype
from jaxtyping import jaxtyped

MODULES = {
    "algebra": ["planar", "packing", "chains"],
    "dynamics": ["cleanups", "module", "oscillate", "relax", "resonate", "schedules", "terms"],
}


def check_shapes():
    """jaxtyping's import hook would do this, but 0.3.11's fails on Python 3.15."""
    for layer, names in MODULES.items():
        for module in (importlib.import_module(f"foamjax.{layer}.{name}") for name in names):
            for _, owner in inspect.getmembers(module, inspect.isclass):
                methods = vars(owner).items() if owner.__module__ == module.__name__ else ()
                for name, method in list(methods):
                    if inspect.isfunction(method) and not name.startswith("__"):
                        setattr(owner, name, jaxtyped(method, typechecker=beartype))
