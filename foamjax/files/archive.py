"""NumPy files, read without pickle and written atomically."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from tokenize import TokenError
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..support.arrays import is_key
from ..support.device import check_memory
from ..support.paths import PathLike, as_path, replacing
from .formats import Header, new_header, upgraded

HEADER = "foamjax"
_KEY = "key "
"""Starts the type of a PRNG key, which its generator's name follows."""


def read_arrays(path: PathLike) -> dict[str, np.ndarray]:
    """The arrays of an .npz file in their order, or that of an .npy file under the file's stem."""
    path = as_path(path)
    with path.open("rb") as file:
        try:
            if file.read(6) == np.lib.format.MAGIC_PREFIX:
                return {path.stem: np.load(path, mmap_mode="r", allow_pickle=False)}
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                size = sum(member.file_size for member in archive.zip.infolist())
                check_memory(size, "Unpacking it", "Split it into smaller files.")
                arrays = dict(archive)
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, TokenError) as error:
            if "pickle" in str(error) or "Python objects" in str(error):
                cause = "it is not .npy or .npz, or holds pickled objects, which are never loaded"
            else:
                cause = (
                    str(error)
                    if "memory" in str(error)
                    else f"it is cut short or damaged ({error})"
                )
            raise ValueError(f"Cannot read {path} as a NumPy file: {cause}.") from None
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise ValueError(f"{path} is not an archive of arrays. Save them with numpy.savez.")
    return arrays


def write_archive(path: PathLike, kind: str, header: Header, arrays: Mapping[str, Any]) -> None:
    """Writes arrays of any type that JAX has, PRNG keys included."""
    plain, types = {}, {}
    for name, value in arrays.items():
        plain[name] = array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
        if is_key(value):
            types[name] = f"{_KEY}{jax.random.key_impl(value)}"
        elif array.dtype.isbuiltin == 2:  # From outside NumPy, whose files cannot name it.
            plain[name], types[name] = array.view(f"V{array.itemsize}"), array.dtype.name
    text = json.dumps(new_header(kind) | header | {"types": types})
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **{HEADER: text}, **plain)


def read_archive(path: PathLike, kind: str) -> tuple[Header, dict[str, Any]]:
    arrays: dict[str, Any] = read_arrays(path)
    header = upgraded(json.loads(str(arrays.pop(HEADER, "null"))), kind, path, arrays)
    for name, stored in header["types"].items():
        if stored.startswith(_KEY):
            arrays[name] = jax.random.wrap_key_data(arrays[name], impl=stored.removeprefix(_KEY))
        else:
            arrays[name] = arrays[name].view(jnp.dtype(stored))
    return header, arrays


def on_device(array: Any) -> Any:
    """A JAX array, unless that would round the values, as it does float64 outside x64 mode."""
    if is_key(array):
        return array
    with np.errstate(over="ignore"):
        narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    whole = narrowed.dtype == array.dtype or np.array_equal(narrowed, array, equal_nan=True)
    return jnp.asarray(narrowed) if whole else array
