"""Splitting independent work over devices."""

from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx
import jax
from jax import lax
from jax.sharding import AxisType, Mesh, PartitionSpec

from ..support.arrays import unpinned
from ..support.compiling import jit_with_options, limit_compiled_programs
from ..support.device import get_default_devices, get_local_devices, profile


def as_devices(devices: Any) -> tuple[Any, ...]:
    """The local devices that `devices` lists or counts. None gives the one that
    `jax.default_device` names, or else all of them."""
    if devices is None:
        return tuple(get_default_devices())
    local = tuple(get_local_devices())
    if isinstance(devices, int) and 1 <= devices <= len(local):
        return local[:devices]
    if isinstance(devices, Iterable) and (chosen := tuple(devices)) and set(chosen) <= set(local):
        return chosen
    raise ValueError(
        f"devices must be a number up to {len(local)}, or a list of local {local[0].platform} "
        f"devices, not {devices!r}. Select another platform with jax.default_device."
    )


def across_devices(
    function: Callable[[Any, Any], Any],
    devices: tuple[Any, ...],
    *arguments: Any,
    is_short: bool = False,
) -> Any:
    """`_map_rows`, compiled. `is_short` asks for a low optimization level."""
    limit_compiled_programs()

    def unpin_if_incompatible(leaf: Any) -> Any:
        """A model's arrays may be committed to other devices, or to the caller's mesh."""
        if not isinstance(leaf, jax.Array) or not leaf.committed:
            return leaf
        is_compatible = leaf.devices() == set(devices)
        is_compatible &= not jax.typeof(leaf).sharding.mesh.explicit_axes
        return leaf if is_compatible else unpinned(leaf)

    arguments = jax.tree.map(unpin_if_incompatible, arguments)
    return jit_with_options(_map_rows, is_short, eqx.filter_jit)(function, devices, *arguments)


def _map_rows(
    function: Callable[[Any, Any], Any],
    devices: tuple[Any, ...],
    shared: Any,
    rows: Any,
    together: bool | None = None,
) -> Any:
    """`function(shared, row)` for each of `rows`, whose number the devices must divide.

    A device takes its rows `together` or one by one. By default, only a CPU does the latter, which
    keeps each in cache.
    """
    arrays, static = eqx.partition(shared, eqx.is_array)

    def on_one_device(arrays: Any, rows: Any) -> Any:
        each = lambda row: function(eqx.combine(arrays, static), row)  # noqa: E731
        if len(jax.tree.leaves(rows)[0]) == 1:
            return jax.tree.map(lambda x: x[None], each(jax.tree.map(lambda x: x[0], rows)))
        if together or (together is None and not profile().is_cpu):
            return jax.vmap(each)(rows)
        return lax.map(each, rows)

    if devices == (get_default_devices()[0],):
        return on_one_device(arrays, rows)
    mesh, split = Mesh(devices, ("rows",), axis_types=(AxisType.Auto,)), PartitionSpec("rows")
    specs = (PartitionSpec(), split)
    return jax.shard_map(
        on_one_device, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False
    )(arrays, rows)
