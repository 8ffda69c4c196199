"""Resuming files whose record of the user's code cannot be checked."""

import json
from typing import Any

import numpy as np

from ..support.paths import PathLike, as_path, replacing
from .archive import HEADER, read_arrays
from .structure import VOUCHED, is_function


def vouch(path: PathLike) -> None:
    """States that your functions are the same as when foamjax 0.1 wrote a store or checkpoint.

    That release knew a function by its bytecode, which differs in every version of Python. After
    this call, the next resume compares all but the bytecode, and records what the functions do.

    Args:
        path: a sweep's folder, or a tuning checkpoint. Its trials and parameters are not touched.

    Raises:
        ValueError: if it is neither, or is from a later release and needs no vouching.
        OSError: if it cannot be read or written.

    Examples:
        >>> fj.vouch("old_runs")  # doctest: +SKIP
    """
    path = as_path(path)
    if path.is_dir():
        text = _vouched((path / "_manifest.json").read_text("utf-8"), path)
        with replacing(path / "_manifest.json") as file:
            file.write(text.encode())
        return
    arrays: dict[str, Any] = read_arrays(path)
    text = _vouched(str(arrays.get(HEADER, "{}")), path)
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays | {HEADER: text})


def _vouched(text: str, path: PathLike) -> str:
    def without_bytecode(node: dict[str, Any]) -> dict[str, Any]:
        if is_function(node):
            node["body"]["tuple"][0] = VOUCHED
        return node

    header = json.loads(text, object_hook=without_bytecode)
    if header.get("kind") not in ("sweep", "tuning checkpoint") or header.get("format") != 1:
        raise ValueError(f"{path} is not a sweep store or tuning checkpoint of foamjax 0.1.")
    return json.dumps(header, indent=1)
