"""Numbers, lists and delimited tables, as people type them and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from ..support.paths import PathLike, as_path

MAX_BYTES = 2**28
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([, '’]\d{3})+(\.\d+)?")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")
COMMENT = re.compile(r"#(?!N/A\b|[A-Z/0]+[!?]).*")
"""`#N/A` and `#DIV/0!` are a spreadsheet's errors."""
_ASCII_EQUIVALENTS = {
    **{code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)},
    **dict.fromkeys(map(ord, "\xa0\u2007\u2009\u202f\u3000"), " "),
    **dict.fromkeys(map(ord, "−–"), "-"),
}
"""Full-width forms, spaces and minus signs. NFKC normalization would also turn 10³ into 103."""


class Row(NamedTuple):
    line_number: int
    fields: list[str]


def _normalize_text(text: str) -> str:
    return (text if text.isascii() else text.translate(_ASCII_EQUIVALENTS)).strip()


def is_number(text: str) -> bool:
    text = _normalize_text(text)
    return bool(_PLAIN_NUMBER.fullmatch(text) or _GROUPED_NUMBER.fullmatch(text))


def parse_number(text: str) -> Decimal:
    if not is_number(text):
        raise ValueError(f"{text[:40]!r} is not a number. Expected one like 603329, -7 or 0.5.")
    return Decimal(re.sub(r"[, '’_]", "", _normalize_text(text)))


def parse_integer(text: str) -> int:
    """An integer such as 603329, 603,329, 603_329, 1e6 or 42.0."""
    if text.isdecimal() and len(text) < 20:
        return int(text)
    number = parse_number(text)
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}", _normalize_text(text)):
        raise ValueError(f"{text!r} could be thousands or a fraction. Write it without the dot.")
    if number != number.to_integral_value():
        raise ValueError(f"{text!r} is not a whole number.")
    if "." in text and "e" in text.lower() and number.as_tuple().exponent > 0:  # type: ignore
        raise ValueError(f"{text!r} looks rounded by a spreadsheet. Write all of its digits.")
    return int(number)


def reject_decimal_comma(field: str) -> None:
    """Outside a quoted field of a comma-separated file, `1,153` may also mean 1.153."""
    if "," in field and re.fullmatch(r"[+-]?[\d. ]+,\d+", _normalize_text(field)):
        raise ValueError(
            f"{field[:40]!r} could have a decimal comma. Expected a decimal point for a fraction, "
            "and no thousands separator."
        )


def split_list(text: str) -> list[str]:
    """The members of `3,7,8` or `[3, 7, 8]`. No number starts with 0, so `1,024` is one."""
    text = re.sub(r"(?<=\d),(?=0\d\d(?!\d))", "", _normalize_text(text).strip("[](){}"))
    return [member for member in re.split(r"[,;\s]+", text) if member]


def parse_items(arguments: Iterable[str]) -> list[int]:
    """Integers from separate arguments, from lists, or from both."""
    tokens = re.findall(r"[^\s;]*[^\s;\[\](){}][^\s;]*", _normalize_text(" ".join(arguments)))
    items = []
    for token in tokens:
        members, bare = split_list(token), token.strip("[](){}")
        is_grouped = len(members) > 1 and _GROUPED_NUMBER.fullmatch(bare.rstrip(","))
        if is_grouped and (len(tokens) > 1 or re.search(r",0\d\d", bare)):
            raise ValueError(
                f"{bare!r} could be one number or several. Write {bare.replace(',', '_')} "
                "for one, or separate several with spaces."
            )
        if len(tokens) > 1:
            reject_decimal_comma(bare)
            if re.search(r"\([\d.]+\)", token):
                raise ValueError(f"{token!r} could be negative. Expected a sign, not parentheses.")
        items += map(parse_integer, members)
    return items


def read_text(path: PathLike) -> str:
    """The file's text, in which any code fence and Excel's `sep=` line are left blank."""
    if as_path(path).stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is past the limit of {MAX_BYTES // 2**20} MiB for a text file.")
    # Undecodable bytes are harmless in a name, and make a number invalid.
    data = as_path(path).read_bytes()
    text = data.decode(json.detect_encoding(data), "replace").rstrip("\x1a")
    if "\0" in text:
        raise ValueError(f"{path} is not a text file. Save it as CSV or plain text.")
    return re.sub(r"(?m)^(```|sep=).*", "", io.StringIO(text, newline=None).read())


def split_rows(text: str, delimiter: str) -> list[Row]:
    """The rows of CSV text that are not blank."""
    lines = (line.strip() + "\n" if delimiter == " " else line for line in io.StringIO(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    try:
        for fields in reader:
            rows.append(Row(reader.line_num, list(map(_normalize_text, fields))))
            for field in fields:
                if "," in field and (delimiter not in ", " or not is_number(field)):
                    reject_decimal_comma(field)
    except csv.Error as error:
        line_number = rows[-1].line_number + 1 if rows else 1
        raise ValueError(
            f"line {line_number} is not valid CSV ({error}). Check its quotation marks."
        ) from None
    except ValueError as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None
    return [row for row in rows if any(row.fields)]


def split_table(text: str) -> tuple[list[Row], str]:
    """The rows that are not comments, and the delimiter that occurs in most lines with a digit.

    The comma loses a tie, so that `a;1,5` has a decimal comma.
    """
    lines = [re.sub(r'"[^"]*"', "", line) for line in re.findall(r"(?m)^(?![ \t]*# ).*\d.*", text)]
    counts = {delimiter: sum(delimiter in line for line in lines) for delimiter in "\t;|,"}
    delimiter = max(counts, key=counts.__getitem__) if any(counts.values()) else " "
    if delimiter == " ":  # A comment's quotation marks need not be paired.
        text = re.sub(r"(?m)^[ \t]*# .*", "", text)
    return [
        row for row in split_rows(text, delimiter) if not _is_comment(row, delimiter)
    ], delimiter


def _is_comment(row: Row, delimiter: str) -> bool:
    """In a delimited table, `#1,3` is a name and a value."""
    if not COMMENT.match(row.fields[0]):
        return False
    is_delimited, has_space = delimiter != " " and len(row.fields) > 1, row.fields[0][1:2] in " #"
    if is_delimited and has_space and any(map(is_number, row.fields)):
        raise ValueError(
            f"line {row.line_number} could be a comment or an item. Remove the line, or its #."
        )
    return has_space or not is_delimited
