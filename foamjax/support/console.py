"""Tables and other text that print on any console."""

import codecs
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

_SPELLINGS = {"×": "x", "→": "->", "…": "...", "−": "-", "±": "+/-", "·": "*", "≤": "<=", "≥": ">="}
SPELL_OUT = "foamjax-spell-out"
"""An `errors=` for encoding, which spells our symbols in ASCII and escapes any other."""


def _spell_out(error: Any) -> tuple[str, int]:
    lacking = error.object[error.start : error.end].translate(str.maketrans(_SPELLINGS))
    return lacking.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error(SPELL_OUT, _spell_out)


def printable(method: Callable[[Any], str]) -> Callable[[Any], str]:
    """Keeps a `__repr__` to the characters that standard output can take."""

    @functools.wraps(method)
    def within_encoding(self: Any) -> str:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        return method(self).encode(encoding, SPELL_OUT).decode(encoding)

    return within_encoding


def text_table(rows: Sequence[Sequence[Any]], headers: Sequence[str]) -> str:
    """Cells stay the text that they are, even where they look like numbers."""
    from tabulate import tabulate  # The command line's help must not wait for it.

    return tabulate([list(map(str, row)) for row in rows], headers, disable_numparse=True)
