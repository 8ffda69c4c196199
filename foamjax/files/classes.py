"""Classes by the names that files give them, and the defaults of their fields."""

import dataclasses
import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import equinox as eqx

LIBRARIES = ("foamjax", "diffrax", "optimistix", "lineax", "equinox")


def class_name(cls: type) -> str:
    """A library's class goes by its package, so that it can move between private modules."""
    package = cls.__module__.partition(".")[0]
    return f"{package if package in LIBRARIES else cls.__module__}:{cls.__qualname__}"


def find_class(name: str) -> type:
    """The dataclass of that name. A file can have nothing imported but the `LIBRARIES`."""
    package, _, short = name.partition(":")
    for module in _homes(package):
        found = functools.reduce(lambda at, part: getattr(at, part, None), short.split("."), module)
        if (
            isinstance(found, type)
            and dataclasses.is_dataclass(found)
            and class_name(found) == name
        ):
            return found
    # A class made in a function is in no module's namespace. The latest one counts.
    known = {class_name(cls): cls for cls in _subclasses(eqx.Module)}
    # A script's classes are in __main__ when it runs, and under its name when it is imported.
    namesakes = [
        cls
        for other, cls in known.items()
        if other.endswith(f":{short}") and "__main__" in (package, cls.__module__)
    ]
    if name not in known and len(namesakes) != 1:
        raise ValueError(
            f"it uses the class {short} from {package}. Import that first, or on the command line "
            "pass --import with the module's name."
        )
    return known.get(name) or namesakes[0]


def _homes(package: str) -> Iterator[Any]:
    """The modules that may define a package's class, those already imported first."""
    if package not in LIBRARIES:
        yield sys.modules.get(package)
        return
    root = importlib.import_module(package)
    yield from [m for name, m in sys.modules.copy().items() if name.startswith(f"{package}.")]
    yield root
    for module in pkgutil.walk_packages(root.__path__, f"{package}."):
        if package == "foamjax" and not module.name.endswith("__main__"):
            yield importlib.import_module(module.name)


def _subclasses(cls: type) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def default_of(cls: type, name: str, others: Mapping[str, Any]) -> Any:
    """What a field is when it is not given, beside these other fields; or `dataclasses.MISSING`."""
    field = next(each for each in dataclasses.fields(cls) if each.name == name)
    arguments = inspect.signature(cls.__init__).parameters
    optional = name in arguments and arguments[name].default is not inspect.Parameter.empty
    if optional and issubclass(cls, eqx.Module):
        try:  # The constructor may convert its argument, or work the field out.
            given = {key: value for key, value in others.items() if key in arguments}
            return getattr(cls(**given), name)
        except (TypeError, ValueError, AttributeError):
            pass  # Its arguments are not its fields.
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is not dataclasses.MISSING and "converter" in field.metadata:
        return field.metadata["converter"](field.default)
    return field.default
