"""A warning for vectors that were probably not meant to be multiplied elementwise."""

import os
import warnings

import numpy as np

from ..support.arrays import AnyArray, is_traced

_INSPECTED_ROWS = 8


def get_input_format_hint(codewords: AnyArray) -> str | None:
    """Names the converter for codewords that are all non-negative integers."""
    if is_traced(codewords) or np.iscomplexobj(codewords):
        return None
    rows = np.asarray(codewords)[:_INSPECTED_ROWS]
    # Packed bits in a wide signed type are negative too.
    is_packed = rows.dtype.kind == "i" and rows.max() > max(np.iinfo(rows.dtype).max // 2, 2**16)
    if not is_packed and (rows.min() < 0 or rows.min() == rows.max() or np.any(rows % 1 != 0)):
        return None
    if rows.max() <= 1:
        return (
            "If these are bits bound by XOR, convert them with from_bits. If they are block codes, "
            "convert them with from_block_code."
        )
    if np.all((rows == 1) | (rows == 255)):
        return "1 - 2 * bits wraps to 255 in uint8. Convert the bits with from_bits instead."
    return (
        "If these are packed bits, convert them with from_bits(bits, packed=True). If they are "
        "indices bound by modular addition, convert them with from_modular."
    )


def warn_nothing_solved(hint: str) -> None:
    """The warning points at the first caller outside this directory."""
    warnings.warn(
        f"Nothing was solved. {hint}",
        skip_file_prefixes=(os.path.dirname(os.path.dirname(__file__)),),
    )
