"""A model as JSON, which both saves it and tells one model from another."""

import dataclasses
import hashlib
import inspect
import re
import types
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ..support.arrays import is_key
from .classes import LIBRARIES, class_name, default_of

_ANY_RELEASE = "a library's code"
"""Stands for a library function's code, which changes between releases while its name does not."""
VOUCHED = "vouched for"
"""Stands for stored bytecode that the user has said is that of the same function."""


class _Record(dict):
    """A dataclass's JSON, which remembers the instance."""

    instance: Any


def encode(node: Any, leaf: Callable[[Any], Any]) -> Any:
    """JSON for dataclasses, containers and plain values. `leaf` gives it for anything else."""
    if isinstance(node, np.integer | np.floating):
        return encode(node.item(), leaf)
    if node is None or isinstance(node, bool | int | float | str):
        return node
    if dataclasses.is_dataclass(type(node)):
        fields = {f.name: encode(getattr(node, f.name), leaf) for f in dataclasses.fields(node)}
        record = _Record({"class": class_name(type(node)), "fields": fields})
        record.instance = node
        return record
    if type(node) in (tuple, list):
        return {type(node).__name__: [encode(item, leaf) for item in node]}
    if type(node) in (dict, OrderedDict):
        return {
            type(node).__name__: [[encode(part, leaf) for part in item] for item in node.items()]
        }
    return leaf(node)


def records(tree: Any) -> Iterator[_Record]:
    """The dataclasses within what `encode` gave."""
    if isinstance(tree, _Record):
        yield tree
    if isinstance(tree, dict | list):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from records(part)


def _is_a_librarys(thing: Any) -> bool:
    package = str(thing.__module__).partition(".")[0]
    return package in (*LIBRARIES, "jax", "jaxlib") and "<" not in thing.__qualname__


def describe(node: Any, seen: tuple[int, ...] = ()) -> Any:
    """JSON that differs between models or generators whose structure, numbers or code differ."""

    def leaf(value: Any) -> Any:
        if id(value) in seen:
            return "itself"
        within = (*seen, id(value))
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            array = np.asarray(jax.random.key_data(value) if is_key(value) else value)  # type: ignore
            if array.size <= 8:
                return ", ".join(str(number) for number in array.flat)
            return f"array {array.shape} {_digest(array.tobytes())}"
        if isinstance(value, types.CodeType):
            constants = describe(value.co_consts, within)
            return _digest(value.co_code + repr((constants, value.co_names)).encode())
        if isinstance(value, types.FunctionType):
            captured = inspect.getclosurevars(value).nonlocals
            code = _ANY_RELEASE if _is_a_librarys(value) else value.__code__
            parts = (code, value.__defaults__, value.__kwdefaults__, dict(captured))
            return {"function": value.__name__, "body": describe(parts, within)}
        if (inner := _wrapped(value)) is not None:
            return describe(inner, within)
        if isinstance(value, complex | range | bytes):
            return repr(value)
        return getattr(value, "__qualname__", type(value).__qualname__)

    return encode(node, leaf)


def _wrapped(value: Any) -> Any:
    if hasattr(value, "func") and hasattr(value, "keywords"):
        return value.func, value.args, value.keywords
    return getattr(value, "__wrapped__", None)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def holds_users_code(node: Any) -> bool:
    """Whether `describe` may miss something that decides what `node` does."""
    found = []

    def leaf(value: Any) -> None:
        if isinstance(value, types.FunctionType | type):
            found.append(not _is_a_librarys(value))
        elif (inner := _wrapped(value)) is not None:
            found.append(holds_users_code(inner))
        else:
            found.append(not isinstance(value, np.ndarray | np.generic | jax.Array | complex))

    classes = [type(record.instance) for record in records(encode(node, leaf))]
    return any(found) or not all(map(_is_a_librarys, classes))


def differences(old: Any, new: Any, path: str = "", probed: bool = False) -> Iterator[str]:
    """Where stored JSON differs from a new description, in words.

    Args:
        probed: what users' code does is compared elsewhere, so its text and home may differ.
    """
    if isinstance(new, _Record) and isinstance(old, Mapping) and old.keys() == new.keys():
        names = [
            each["class"].partition(":")[2] if probed else each["class"] for each in (old, new)
        ]
        yield from differences(names[0], names[1], f"{path}.class")
        yield from differences(*_get_comparable_fields(old["fields"], new), path, probed)
    elif is_function(old) and is_function(new) and not _is_users_function(new):
        yield from differences(old["function"], new["function"], path)
    elif probed and _is_users_function(old) and _is_users_function(new):
        before, after = _captured_numbers(old), _captured_numbers(new)
        for name in before.keys() & after.keys():
            yield from differences(before[name], after[name], f"{path}.{name}")
    elif _is_users_function(old) and _is_users_function(new):
        (code, *rest), (new_code, *new_rest) = old["body"]["tuple"], new["body"]["tuple"]
        yield from differences(old["function"], new["function"], f"{path}.function")
        yield from differences(rest, new_rest, f"{path}.body")
        if code not in (new_code, VOUCHED):
            yield (
                f"the function {new['function']} has other bytecode (if only Python has changed, "
                "call foamjax.vouch on this path first)"
            )
    elif isinstance(old, Mapping) and isinstance(new, Mapping) and old.keys() == new.keys():
        for name in old:
            step = "" if name in ("tuple", "list") else f".{name}"
            yield from differences(old[name], new[name], path + step, probed)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for place, pair in enumerate(zip(old, new)):
            yield from differences(pair[0], pair[1], f"{path}[{place}]", probed)
    elif new != old and not (old != old and new != new):  # NaN is not NaN.
        yield f"{path.lstrip('.')} is {str(old)[:80]} there and {str(new)[:80]} here"


def _get_comparable_fields(
    stored: Mapping[str, Any], record: _Record
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The stored fields, with the defaults of those that the class has gained; and the record's."""
    instance, fields = record.instance, record["fields"]
    others = {name: getattr(instance, name) for name in fields if name in stored}
    added = {n: describe(default_of(type(instance), n, others)) for n in fields if n not in stored}
    ignored = {field.name: None for field in dataclasses.fields(instance) if not field.compare}
    return dict(stored) | added | ignored, fields | ignored


def explain_differences(found: Iterable[str]) -> str | None:
    """The difference that best tells a user how to resume, if there is any."""
    found = list(found)
    if any(re.search(r"(subdivides|equation.scaled_by_rule) is False there", x) for x in found):
        return (
            "its model took whole steps, where the default step is now subdivided. To resume it, "
            "pass step_size=1.0 (0.5 from five factors on) to FOAM or Oscillate; or to SparseFOAM, "
            "hold=6.0 (step_size=1.2 with terms or a solver)"
        )
    return f"{found[0]}. To resume it, use the stored value" if found else None


def is_function(node: Any) -> bool:
    return isinstance(node, Mapping) and node.keys() == {"function", "body"}


def _is_users_function(node: Any) -> bool:
    return is_function(node) and _ANY_RELEASE not in node["body"]["tuple"]


def _captured_numbers(function: Any) -> dict[str, Any]:
    """They are compared too, since a probe can miss what matters only rarely."""
    captured = function["body"]["tuple"][-1]["dict"]
    return {name: value for name, value in captured if isinstance(value, int | float)}
