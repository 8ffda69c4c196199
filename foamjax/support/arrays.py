"""Turning what users bring into arrays."""

import numbers
from collections import deque
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .device import profile

AnyArray = np.ndarray | jax.Array
MODULAR_TENSORS = ("BSBCTensor", "MCRTensor", "CGRTensor")
_TENSOR_ERRORS = {
    **dict.fromkeys(
        MODULAR_TENSORS,
        "holds indices bound by modular addition. Convert it with "
        "from_modular(tensor, tensor.block_size)",
    ),
    "BSCTensor": "holds bits bound by XOR. Convert it with from_bits",
    "HRRTensor": "is bound by circular convolution. Convert it with from_hrr",
    "VTBTensor": "is bound by a matrix product that has no elementwise form. Expected MAP or FHRR "
    "tensors, or HRR tensors converted with from_hrr",
}
"""By name, the classes of torch-hd that are not bound by elementwise multiplication."""


def is_traced(value: Any) -> bool:
    """Whether a pytree contains a tracer."""
    if isinstance(value, (np.ndarray, np.generic, int, float)) or value is None:
        return False
    leaves = jax.tree.leaves(value)
    return any(issubclass(cls, jax.core.Tracer) for cls in set(map(type, leaves)))  # type: ignore


def any_complex(arrays: Any) -> bool:
    return any(map(jnp.iscomplexobj, jax.tree.leaves(arrays)))


def check_unmasked(value: Any, name: str) -> None:
    """NumPy's conversions drop a mask, and would bare the values that it hides."""
    if np.ma.is_masked(value):
        raise ValueError(
            f"{name} has masked entries. Fill them in, with .filled(0) for the unknown elements "
            "of a vector, or leave them out."
        )
    if isinstance(value, list | tuple) and not all(np.isscalar(each) for each in value[:1]):
        for each in value:
            check_unmasked(each, name)


def _unwrap_tensors(value: Any, name: str, tensor_classes: Collection[str]) -> Any:
    """`value` with each PyTorch tensor, at any depth of nested lists, as a NumPy array."""
    if (class_name := type(value).__name__) in _TENSOR_ERRORS and class_name not in tensor_classes:
        raise ValueError(f"{name} is a torch-hd {class_name}, which {_TENSOR_ERRORS[class_name]}.")
    if isinstance(value, list | tuple | deque):
        if not value or np.isscalar(value[0]):
            return value
        return [_unwrap_tensors(x, f"{name}[{i}]", tensor_classes) for i, x in enumerate(value)]
    if not hasattr(value, "resolve_conj"):
        return value
    tensor = value.detach().cpu().resolve_conj().resolve_neg()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    return tensor.numpy()


def as_array(
    value: Any, name: str, *, tensor_classes: Collection[str] = (), boolean: bool = False
) -> AnyArray:
    """A numeric NumPy or JAX array from one of those, a PyTorch tensor or nested lists.

    Args:
        tensor_classes: those of torch-hd's classes to accept although their binding is not
            elementwise multiplication.
        boolean: accept booleans, as 0 and 1.
    """
    check_unmasked(value, name)
    value = _unwrap_tensors(value, name, tensor_classes)
    if not isinstance(value, jax.Array):
        try:
            value = jnp.asarray(value) if is_traced(value) else np.asarray(value)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{name} is not a rectangular array: {error}") from None
    if value.dtype == bool and boolean:
        return value.astype(np.int8)
    if value.dtype == bool:
        raise ValueError(
            f"{name} is boolean, but binding multiplies numbers. Convert bits with from_bits."
        )
    if not jnp.issubdtype(value.dtype, jnp.number):
        raise ValueError(f"{name} must hold numbers, not {value.dtype}. Pass a numeric array.")
    return value


def as_vectors(value: Any, name: str, tensor_classes: Collection[str] = ()) -> AnyArray:
    """`as_array` for hypervectors, which also refuses ±1 that wrapped in an unsigned type."""
    array = as_array(value, name, tensor_classes=tensor_classes)
    if array.dtype.kind == "u" and not is_traced(array):
        elements, wrapped = np.asarray(array), np.iinfo(array.dtype).max
        if (elements == wrapped).any() and ((elements == wrapped) | (elements == 1)).all():
            raise ValueError(
                f"{name} holds only 1 and {wrapped}, because -1 wraps to {wrapped} in "
                f"{array.dtype}, as in 1 - 2 * bits. Convert the bits with from_bits instead."
            )
    return array


def host_view(array: AnyArray) -> AnyArray:
    """A CPU array as NumPy's, which slices without copying or compiling; any other as it is."""
    return array if is_traced(array) or not profile().is_cpu else np.asarray(array)


def unpinned(array: AnyArray) -> AnyArray:
    """One that any device can compute with. JAX runs a program where its arguments were put."""
    if not isinstance(array, jax.Array) or is_traced(array):
        return array
    if not array.committed or jax.device_count() == 1:
        return array
    if not (array.is_fully_addressable or array.is_fully_replicated):
        raise ValueError(
            "This array is sharded over several processes. Give each process its own rows, as "
            "jax.experimental.multihost_utils.global_array_to_host_local_array does."
        )
    return np.asarray(array)


def working_dtype(array: AnyArray) -> np.dtype:
    """JAX's default float or complex type, whichever holds `array`."""
    return jax.dtypes.canonicalize_dtype(complex if jnp.iscomplexobj(array) else float)


def as_inexact(value: Any, name: str, tensor_classes: Collection[str] = ()) -> jax.Array:
    """A JAX array of the working precision, in which integers cannot overflow."""
    array = as_vectors(value, name, tensor_classes)
    return jnp.asarray(array.astype(working_dtype(array)))


def rescale_wide(rows: AnyArray) -> AnyArray:
    """Scales rows of a type wider than the working one, so that narrowing keeps their direction."""
    dtype = working_dtype(rows)
    if isinstance(rows, jax.Array):
        return rows.astype(dtype)
    if rows.dtype.kind in "fc" and rows.dtype.itemsize > dtype.itemsize:
        peak = np.abs(rows).max(-1, keepdims=True)
        with np.errstate(invalid="ignore", over="ignore"):
            rows = rows / np.where(peak > 0, peak, 1)
    return np.asarray(rows, dtype)


def whole_number(value: Any, name: str, minimum: int | None = 1) -> int:
    """A Python integer, from any number that is exactly one, such as 1e4."""
    if is_traced(value):
        raise ValueError(f"{name} cannot be traced. Pass a Python integer, from outside jax.jit.")
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(number, float) and number.is_integer() and abs(number) < 2**53:
        number = int(number)
    whole = isinstance(number, numbers.Integral) and not isinstance(number, bool)
    if not whole or (minimum is not None and int(number) < minimum):
        bound = "" if minimum is None else f" of at least {minimum}"
        raise ValueError(f"{name} must be a whole number{bound}, not {value!r}.")
    return int(number)


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def key_from(words: Any) -> jax.Array:
    """A key from two 32-bit words, which draws the same whatever JAX's default generator is."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def as_key(key: Any) -> jax.Array:
    """A typed PRNG key from a key of either style, any integer seed, or None for seed 0."""
    if key is None or isinstance(key, int | np.integer):
        return key_from(np.array(_seed_words(int(key or 0)), np.uint32))
    if hasattr(key, "dtype"):
        if is_traced(key) and key.shape == () and jnp.issubdtype(key.dtype, jnp.integer):
            return jax.random.key(key, impl="threefry2x32")
        if is_key(key) and key.shape == ():
            return key
        if key.dtype == np.uint32 and key.shape == (2,):
            return key_from(key)
        if key.dtype == np.uint32 and key.shape == jax.random.PRNGKey(0).shape:
            return jax.random.wrap_key_data(key)
    raise ValueError(f"key must be one jax.random.key(...) or an integer seed, not {key!r}.")


def _seed_words(seed: int) -> Any:
    """Those of `jax.random.key` wherever it holds the whole seed, which it otherwise cuts."""
    if 0 <= seed < 2**64:
        return divmod(seed, 2**32)
    if -(2**31) <= seed < 0:
        return jax.random.key_data(jax.random.key(seed, impl="threefry2x32"))
    return np.random.SeedSequence([int(seed < 0), abs(seed)]).generate_state(2)
