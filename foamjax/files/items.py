"""A file of items for subset sum: one row or one column of integers, perhaps with names."""

import re

from ..support.paths import PathLike
from .text import Row, is_number, parse_integer, parse_items, read_text, split_table

_TRAILING_COMMENT = re.compile(r'(?<=\d)[ \t]*#(?: .*|(?!.*[,;\t|] *[+-]?\d)[^"\n]*)$', re.M)
_INVALID_VALUE = re.compile(r".*\b\d.*|n/?a|nan|null|none|tbd|inf(inity)?|[-?]+|#.+", re.I)
_TOTAL_NAME = re.compile(r"((grand )?totals?|sum):?", re.I)
_RESERVED_NAME = re.compile(r"(name|item|(sub.?)?total|sum|mean|average|median|count)s?:?", re.I)
type _Item = tuple[int, str, int]
"""The line number, name and value."""


def read_items(path: PathLike) -> list[int]:
    """The integers, without any titles, header, names, comments or row named Total."""
    text = _TRAILING_COMMENT.sub("", read_text(path))
    try:
        if re.fullmatch(r"\s*[\[({][^\[({]*[\])}]\s*", text):
            return parse_items([text])
        rows, delimiter = split_table(text)
        start = next((i for i, row in enumerate(rows) if any(map(is_number, row.fields))), None)
        if start is None:
            raise ValueError("it holds no numbers. Expected integers in one row or one column.")
        header, (line_number, fields) = rows[start - 1].fields if start else [], rows[start]
        column, *other_columns = (index for index, field in enumerate(fields) if is_number(field))
        if start + 1 < len(rows) or (header and not other_columns):
            start -= start > 0 and _is_invalid_item(rows, start - 1, column)
            return _remove_total([_parse_item(*row, column) for row in rows[start:]])
        if len(header) == len(fields):
            pairs = ([name, field] for name, field in zip(header, fields) if name or field)
            return _remove_total([_parse_item(line_number, pair, 1) for pair in pairs])
        separator, grouping = (",", ",") if delimiter == "," else (" ", "[, ]")
        fields = [re.sub(grouping, "_", field) if is_number(field) else field for field in fields]
        return parse_items([separator.join(fields)])
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _is_invalid_item(rows: list[Row], index: int, column: int) -> bool:
    """Whether the row above the first number is an item with a bad value, and not a header."""
    (line_number, fields), below = rows[index], rows[index + 1]
    if column >= len(fields) or not fields[column]:
        return column < len(fields) and below.line_number == line_number + 1
    above = rows[index - 1].fields if rows[index - 1].line_number == line_number - 1 else []
    is_below_header = sum(map(bool, above)) >= sum(map(bool, below.fields)) > 1
    return is_below_header or bool(_INVALID_VALUE.fullmatch(fields[column]))


def _parse_item(line_number: int, fields: list[str], column: int) -> _Item:
    others = fields[:column] + fields[column + 1 :]
    try:
        if any(map(is_number, others)):
            raise ValueError(
                f"{' | '.join(fields)[:60]!r} makes more than one column of numbers. Expected one "
                "row or one column, with no decimal commas or thousands separators."
            )
        value = parse_integer(fields[column] if column < len(fields) else "")
    except ValueError as error:
        raise ValueError(f"line {line_number}: {error}") from None
    return line_number, next(filter(None, others), ""), value


def _remove_total(items: list[_Item]) -> list[int]:
    """Drops a row that is named Total and equals the sum of the others. Refuses any other row that
    could be a total."""
    total = sum(value for _, _, value in items)
    if rows := [item for item in items if 2 * item[2] == total and _TOTAL_NAME.fullmatch(item[1])]:
        items.remove(rows[0])
    elif item := _find_sum(items):
        raise ValueError(
            f"line {item[0]}: {item[2]} is the sum of other rows, so it could be a total or an "
            "item. Remove a total or name it Total; move an item between two other rows."
        )
    for index, (line_number, name, _) in enumerate(items, 1):
        if _RESERVED_NAME.fullmatch(name) or (index == len(items) and "total" in name.lower()):
            raise ValueError(
                f"line {line_number}: {name[:40]!r} could be a header, a total or an item. "
                "Remove the row, or rename it."
            )
    return [value for _, _, value in items]


def _find_sum(items: list[_Item]) -> _Item | None:
    """A first or last row that is a sum of other rows, in whatever language it is named."""
    _, names, values = zip(*items)
    if len(items) < (3 if any(names) else 4):  # Without names, 1, 2, 3 is an ordinary list.
        return None
    total, subtotal, is_sum = 0, 0, False
    for index, value in enumerate(values if any(names) else ()):
        is_sum = index > 1 and value in (total, subtotal)
        total, subtotal = (total, 0) if is_sum else (total + value, subtotal + value)
    if is_sum or 2 * values[-1] == sum(values):
        return items[-1]
    return items[0] if any(names) and 2 * values[0] == sum(values) else None
