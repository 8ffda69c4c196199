"""The versions of what foamjax stores, and every migration between them.

A change of format adds one function to its kind's list. A field that a class gains with a default
needs none.
"""

import json
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..dynamics.hardware.delay import Delay
from ..dynamics.rules import step_scale
from ..support.paths import PathLike

Header = dict[str, Any]
Migration = Callable[[Header, dict[str, np.ndarray]], Header]
_THREEFRY = "jax_threefry_partitionable"


def _name_array_types(header: Header, arrays: dict[str, np.ndarray]) -> Header:
    """Format 1 left out the types that NumPy lacks. Of those, only bfloat16 has two bytes."""
    nameless = {name: array.itemsize for name, array in arrays.items() if array.dtype.kind == "V"}
    if set(nameless.values()) - {2}:
        raise ValueError("it holds numbers of an unnamed type, such as float8.")
    return header | {"types": dict.fromkeys(nameless, jnp.dtype(jnp.bfloat16).name)}


def _model_2(header: Header, arrays: dict[str, np.ndarray]) -> Header:
    """Format 1 marked a PRNG key in the tree, without its generator's name."""
    header = _name_array_types(header, arrays)

    def as_array(node: dict[str, Any]) -> dict[str, Any]:
        if node.keys() != {"key"} or not isinstance(node["key"], str) or node["key"] not in arrays:
            return node
        short = arrays[node["key"]].shape[-1] == 2
        header["types"][node["key"]] = "key threefry2x32" if short else "key rbg"
        return {"array": node["key"]}

    return header | {"tree": json.loads(json.dumps(header.get("tree")), object_hook=as_array)}


def _checkpoint_2(header: Header, arrays: dict[str, np.ndarray]) -> Header:
    """Format 1 held a parameter that follows a size rule as a multiple of that rule."""
    return _name_array_types(header, arrays) | {"relative_to_rules": True, "probes": None}


def _sweep_2(header: Header, arrays: dict[str, np.ndarray]) -> Header:
    """Format 1 had no record of what users' own code does."""
    return header | {"probes": {}}


def _record_whole_steps(header: Header, factor_counts: list[int]) -> Header:
    """Up to format 2, a default step was never subdivided, so it equals an explicit one. And a
    `Delay` did not act within a module, which no network reproduces now."""

    def convert_network(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("class") != "foamjax:Network":
            return node
        terms, dynamics = node["fields"]["terms"]["tuple"], node["fields"]["dynamics"]["fields"]
        while any(term["class"] == "foamjax:Only" for term in terms):
            terms = [t["fields"]["term"] if t["class"] == "foamjax:Only" else t for t in terms]
        delays = [term for term in terms if term["class"] == "foamjax:Delay"]
        equation = dynamics["equation"]["fields"] if "equation" in dynamics else dynamics
        sizes = set(map(step_scale, factor_counts))
        is_default = "step_size" in equation and equation.get("scaled_by_rule") == "True"
        is_default &= dynamics.get("controller") is None and not _is_ideal(terms)
        if is_default and len(sizes) == 1:
            equation |= {"step_size": str(size := sizes.pop()), "scaled_by_rule": "False"}
            for fields in (term["fields"] for term in delays if not term["fields"]["is_sized"]):
                fields["samples"] = Delay(float(fields["delay"])).fitted_to(size).samples
        if any(
            re.match("foamjax:(CouplingMatrix|AutoAssoc)|(?!foamjax:)", t["class"]) for t in terms
        ):
            for term in delays:
                term["class"] = "foamjax:Delay that did not act within a module"
        return node

    return json.loads(json.dumps(header), object_hook=convert_network)


def _is_ideal(terms: list[dict[str, Any]]) -> bool:
    """`subdivision.is_ideal`, for the descriptions of format 2."""
    acting = [t for t in terms if t["class"] not in ("foamjax:Crossbar", "foamjax:PhaseReadout")]
    return len(acting) <= 1 and all(
        term["class"] == "foamjax:Binding"
        and term["fields"]["strength"] is None
        and not term["fields"]["maps"]["fields"]["names"]["tuple"]
        and not term["fields"].get("groups", {}).get("tuple")
        for term in acting
    )


def _checkpoint_3(header: Header, arrays: dict[str, np.ndarray]) -> Header:
    """Format 2 did not record the threefry setting, which is taken to be JAX's default."""
    header = _record_whole_steps(header, header["setup"]["shape"]["tuple"][2:])
    return header | {"setup": header["setup"] | {_THREEFRY: True}}


def _sweep_3(header: Header, arrays: dict[str, np.ndarray]) -> Header:
    """As for a checkpoint."""
    factor_counts = [count for run in header["runs"] for count in run["grid"]["factors"]]
    return _record_whole_steps(header, factor_counts) | {_THREEFRY: True}


def get_random_settings() -> dict[str, bool]:
    """JAX's settings that change what a key draws."""
    return {"x64": bool(jax.enable_x64.value), _THREEFRY: bool(jax.threefry_partitionable.value)}


_MIGRATIONS: dict[str, list[Migration]] = {
    "model": [_model_2],
    "tuning checkpoint": [_checkpoint_2, _checkpoint_3],
    "sweep": [_sweep_2, _sweep_3],
}


def new_header(kind: str) -> Header:
    return {"kind": kind, "format": len(_MIGRATIONS[kind]) + 1}


def upgraded(header: Any, kind: str, path: PathLike, arrays: dict[str, np.ndarray]) -> Header:
    """A stored header in the newest format."""
    if not isinstance(header, dict) or header.get("kind") != kind:
        raise ValueError(f"{path} is not a foamjax {kind}.")
    newest = new_header(kind)["format"]
    if header.get("format") not in range(1, newest + 1):
        raise ValueError(
            f"{path} has format {header.get('format')}, and this release reads formats up to "
            f"{newest}. Upgrade foamjax."
        )
    try:
        for migration in _MIGRATIONS[kind][header["format"] - 1 :]:
            header = migration(header, arrays)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from None
    return header | new_header(kind)
