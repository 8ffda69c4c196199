"""Saving and loading models. A file holds names and arrays, and never code."""

import dataclasses
import functools
import importlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..dynamics.network import Network
from ..support.arrays import as_key, is_key
from ..support.concrete import run_on_host
from ..support.paths import PathLike
from .archive import on_device, read_archive, write_archive
from .classes import default_of, find_class
from .structure import encode, records

_ELEMENTWISE = "abs arctan cos exp expm1 log1p sign sin sqrt square tanh"


@functools.cache
def _activations() -> dict[str, Any]:
    named = {f"jax.nn.{name}": getattr(jax.nn, name) for name in dir(jax.nn) if name[0] != "_"}
    named |= {f"jax.numpy.{name}": getattr(jnp, name) for name in _ELEMENTWISE.split()}
    named["identity"] = eqx.nn.MLP(1, 1, 1, 0, key=as_key(0)).final_activation
    return {name: function for name, function in named.items() if callable(function)}


def _known_functions() -> Iterator[tuple[str, Any]]:
    """The only functions, and the like, that a file may name."""
    yield from _activations().items()
    optimistix = importlib.import_module("optimistix")
    for name in ("max_norm", "rms_norm", "two_norm"):
        yield f"optimistix.{name}", getattr(optimistix, name)
    yield "diffrax.RESULTS", importlib.import_module("diffrax").RESULTS


@run_on_host
def save(model: eqx.Module, path: PathLike) -> None:
    """Writes a model, or any Equinox module, to an .npz file at exactly `path`.

    Args:
        model: what to save.
        path: the file.

    Raises:
        ValueError: if the model holds a plain function, which cannot be saved.
        OSError: if the file cannot be written. An older one is then left whole.

    Examples:
        >>> fj.save(fj.FOAM(0.5), "model.npz")
    """
    if not isinstance(model, eqx.Module):
        hint = " Pass its .model." if hasattr(model, "model") else ""
        raise ValueError(f"model must be an Equinox module, not a {type(model).__name__}.{hint}")
    arrays: dict[str, Any] = {}

    def leaf(value: Any) -> Any:
        if isinstance(value, complex | np.complexfloating):
            return {"complex": [float(value.real), float(value.imag)]}
        if eqx.is_array(value) and not np.ma.isMaskedArray(value):
            arrays[name := str(len(arrays))] = value if is_key(value) else np.asarray(value)
            return {"array" if isinstance(value, jax.Array) else "numpy": name}
        for name, function in _known_functions():
            if function is value:
                return {"function": name}
        raise ValueError(
            f"The model holds {value!r}, which cannot be saved without pickle. Write it as a "
            "subclass of equinox.Module, with a __call__ method."
        )

    tree = encode(model, leaf)
    classes = {record["class"]: type(record.instance) for record in records(tree)}
    try:  # Better to hear it now, while the model is still at hand.
        _decode(tree, arrays, classes.__getitem__)
        for name, cls in classes.items():
            if not issubclass(cls, eqx.Module) and "<locals>" in name:
                raise ValueError(f"{name} is defined in a function. Subclass equinox.Module.")
    except ValueError as error:
        raise ValueError(f"The model could not be loaded again: {error}") from None
    write_archive(path, "model", {"tree": tree}, arrays)


def load(path: PathLike) -> Any:
    """Reads what `save` wrote. Any classes of your own must be defined or imported first.

    A field that a class has gained since takes its default.

    Args:
        path: the file.

    Returns:
        The model.

    Raises:
        ValueError: if the file is damaged or too new, or names a class that is not defined.
        OSError: if it cannot be read.

    Examples:
        >>> fj.save(fj.FOAM(0.5), "model.npz")
        >>> fj.load("model.npz").name
        'FOAM'
    """
    header, arrays = read_archive(path, "model")
    try:
        model = _decode(header["tree"], arrays, functools.cache(find_class))
        return model.refitted() if isinstance(model, Network) else model
    except (KeyError, TypeError, StopIteration) as error:
        raise ValueError(f"{path} is damaged: {error!r}.") from None
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}") from None


def _decode(node: Any, arrays: dict[str, Any], class_named: Callable[[str], type]) -> Any:
    decode = functools.partial(_decode, arrays=arrays, class_named=class_named)
    match node:
        case {"class": name, "fields": fields}:
            return _build(class_named(name), {key: decode(value) for key, value in fields.items()})
        case {"tuple": items}:
            return tuple(map(decode, items))
        case {"list": items}:
            return list(map(decode, items))
        case {"dict": items}:
            return {decode(key): decode(value) for key, value in items}
        case {"OrderedDict": items}:
            return OrderedDict(decode({"dict": items}))
        case {"complex": parts}:
            return complex(*parts)
        case {"array": name}:
            return on_device(arrays[name])
        case {"numpy": name}:
            return arrays[name]
        case {"function": name}:
            return next(function for known, function in _known_functions() if known == name)
        case dict():
            raise KeyError(*node)
    return node


def _build(cls: type, values: dict[str, Any]) -> Any:
    fields = {field.name: field for field in dataclasses.fields(cls)}
    values |= {name: default_of(cls, name, values) for name in fields if name not in values}
    if lost := [name for name in values if name not in fields]:
        raise ValueError(f"{cls.__name__} no longer has the field {lost[0]}. Put it back.")
    instance = object.__new__(cls)
    for name, value in values.items():
        if value is dataclasses.MISSING:
            raise ValueError(f"{cls.__name__} has gained the field {name}. Give it a default.")
        if "domain" in fields[name].metadata and eqx.is_array_like(value):
            fields[name].metadata["domain"].check(value, name, np.ndim(value))
        object.__setattr__(instance, name, value)
    return instance
