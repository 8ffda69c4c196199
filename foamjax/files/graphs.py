"""Graphs in the Gset, Matrix Market and DIMACS formats."""

import io
import re

import numpy as np
import scipy.io
from scipy import sparse

from ..support.paths import PathLike
from .text import (
    COMMENT,
    Row,
    is_number,
    parse_integer,
    parse_number,
    read_text,
    reject_decimal_comma,
    split_rows,
)

MAX_NODES = 10**7
_DIMACS_OPTIONAL_LINES = ("n", "d", "v", "x")
"""Node weights, the geometry's dimension, nodes' coordinates and the generator's parameters."""
_MATRIX_MARKET_VALUES = {
    "pattern": "",
    "integer": r" [+-]?\d+(\.0*)?",
    "real": r" [+-]?(\d+\.?\d*|\.\d+)([DE][+-]?\d+)?",
}


def read_gset(path: PathLike) -> sparse.csr_array:
    """The symmetric weight matrix of a graph, from a file in any of three formats.

    - Gset: a header `nodes edges`, then `u v weight` for each edge, with nodes counted from 1. A
      missing weight is 1. Spreadsheets' CSV forms work too.
    - Matrix Market, with one triangle or both.
    - DIMACS: `p edge nodes edges`, then `e u v` and perhaps a weight, in one direction or both.
      Comments and the optional `n`, `d`, `v` and `x` lines are skipped.

    Any white space separates fields.

    Args:
        path: the file.

    Returns:
        A SciPy sparse matrix.

    Raises:
        ValueError: if the header is missing, a line is malformed, or the edges are not as many as
            the header declares. The message names the line.
        OSError: if the file cannot be read.

    Examples:
        >>> _ = Path("graph.txt").write_text("3 1\\n1 2 5\\n")
        >>> float(fj.read_gset("graph.txt")[1, 0])
        5.0
    """
    text = read_text(path)
    try:
        if text.lstrip().lower().startswith("%%matrixmarket"):
            weights = _symmetrize(_parse_matrix_market(text))
        elif re.search(r"(?m)^[^\S\n]*(p[^\S\n]+[A-Za-z]+|[ea][^\S\n]+\d+)[^\S\n]+\d", text):
            weights = _symmetrize(_parse_edges(_split_dimacs(text), merge_repeats=True))
        else:
            directed = _parse_edges(_split_gset(text), merge_repeats=False)
            weights = _check_finite(sparse.csr_array(directed + directed.T))
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path}: {error}") from None
    return weights


def _split_on_white_space(text: str) -> list[Row]:
    lines = enumerate(map(str.split, text.split("\n")), 1)
    return [Row(line_number, fields) for line_number, fields in lines if fields]


def _split_gset(text: str) -> list[Row]:
    """The header and the edges, without titles or comments. The header sets the delimiter."""
    text = COMMENT.sub("", text)
    header = re.search(r'(?m)^[ \t"]*\d+[ "]*([,;|]?)(?=[\s"]*\d)', text)
    if header and header[1]:
        rows = split_rows(text, header[1])
        for _, fields in rows:
            while not fields[-1]:
                fields.pop()
            fields[:] = (field.replace(",", "") if is_number(field) else field for field in fields)
    else:
        rows = _split_on_white_space(text.replace('"', " "))
    start = next((index for index, row in enumerate(rows) if is_number(row.fields[0])), None)
    if start is None:
        raise ValueError("it has no header. Expected a line `nodes edges`, and then the edges.")
    return rows[start:]


def _split_dimacs(text: str) -> list[Row]:
    """The header and the edges, without their leading keywords."""
    rows = []
    for line_number, (keyword, *fields) in _split_on_white_space(text):
        if keyword[0] in "c#%" or keyword in _DIMACS_OPTIONAL_LINES:
            continue
        if keyword == "p" and fields and fields[0].lower().endswith(("cnf", "sat")):
            raise ValueError(
                f"line {line_number}: `p {fields[0]}` declares a satisfiability (CNF) formula, "
                "not a graph. Expected `p edge nodes edges`."
            )
        if keyword not in (("e", "a") if rows else ("p",)):
            expected = "an edge `e u v`" if rows else "the header `p edge nodes edges`"
            raise ValueError(f"line {line_number}: expected {expected}, not {keyword[:40]!r}.")
        rows.append(Row(line_number, fields if rows else fields[1:]))
    return rows


def _check_node_count(node_count: int) -> None:
    if not 1 <= node_count <= MAX_NODES:
        raise ValueError(f"a graph has from 1 to {MAX_NODES:,} nodes, not {node_count}.")


def _parse_matrix_market(text: str) -> sparse.csr_array:
    banner, *rows = _split_on_white_space(text)
    rows = [row for row in rows if not row.fields[0].startswith("%")]
    lines = [" ".join(row.fields) for row in (banner, *rows)]
    info = scipy.io.mminfo(io.BytesIO("\n".join([*lines[:2], ""]).encode()))
    row_count, column_count, entry_count, layout, field, symmetry = info
    _check_node_count(row_count)
    if row_count != column_count or field == "complex":
        raise ValueError(
            f"a graph's matrix is square and real, not {row_count}×{column_count} and {field}."
        )
    if entry_count > len(text):
        raise ValueError(f"the header declares {entry_count} entries, but the file is too short.")
    # mmread stops at the first character that it does not know, and ignores the rest of the line.
    value = _MATRIX_MARKET_VALUES[
        "integer" if "integer" in field else field.replace("double", "real")
    ]
    entry = re.compile(r"\d+ \d+" + value if layout == "coordinate" else value[1:], re.I | re.A)
    for row, line in zip(rows[1:], lines[2:]):
        if not entry.fullmatch(line):
            raise ValueError(
                f"line {row.line_number}: expected an entry of a `{layout} {field}` matrix, "
                f"not {line[:60]!r}."
            )
    entries = "\n".join(lines[2:]).upper().replace("D", "E").replace("+", "")
    data = "\n".join([*lines[:2], entries, ""]).encode()
    stored = sparse.coo_array(scipy.io.mmread(io.BytesIO(data), spmatrix=False), dtype=float)
    weights = sparse.csr_array(stored)
    if symmetry != "general" and weights.nnz < stored.nnz:
        raise ValueError(
            f"a {symmetry} matrix lists an edge twice. Expected one triangle, or `general`."
        )
    return weights


def _parse_edges(rows: list[Row], merge_repeats: bool) -> sparse.csr_array:
    """A weight for each edge after the header `rows[0]`, in the listed direction only.

    Args:
        merge_repeats: whether an edge that is listed again is the same edge, not a parallel one.
    """
    node_count, edge_count, edges = 0, 0, []
    hint = f"Line {rows[0].line_number} was read as the header `nodes edges`; add one if it is not."
    for index, (line_number, fields) in enumerate(rows):
        try:
            if len(fields) not in (2, 3):
                raise ValueError(f"expected two or three fields, not {len(fields)}.")
            first, second = map(parse_integer, fields[:2])
            if index == 0:
                node_count, edge_count = first, second
                if not 1 <= node_count <= MAX_NODES:
                    raise ValueError(f"expected 1 to {MAX_NODES:,} nodes, not {first}. {hint}")
            elif first == second:
                raise ValueError(f"expected two different nodes, not {first} twice.")
            elif not (1 <= first <= node_count and 1 <= second <= node_count):
                raise ValueError(
                    f"expected nodes from 1 to {node_count}, not {first} and {second}. {hint}"
                )
            else:
                reject_decimal_comma(weight := fields[2] if len(fields) == 3 else "1")
                edges.append((first - 1, second - 1, float(parse_number(weight))))
        except ValueError as error:
            raise ValueError(f"line {line_number}: {error}") from None
    # Where edges come in both directions, some files count each once and some twice.
    if len(edges) != edge_count and not (
        merge_repeats and len({frozenset(edge[:2]) for edge in edges}) == edge_count
    ):
        raise ValueError(f"the header declares {edge_count} edges, but {len(edges)} follow. {hint}")
    sources, targets, weights = np.reshape(list(set(edges)) if merge_repeats else edges, (-1, 3)).T
    indices = sources.astype(int), targets.astype(int)
    return sparse.csr_array((weights, indices), (node_count, node_count))


def _check_finite(weights: sparse.csr_array) -> sparse.csr_array:
    if not np.isfinite(weights.data).all():
        raise ValueError("a weight is not finite in float64.")
    return weights


def _symmetrize(directed: sparse.csr_array) -> sparse.csr_array:
    bidirectional = _check_finite(directed).multiply(directed.T != 0)
    if (bidirectional != bidirectional.T).nnz:
        raise ValueError("an edge has another weight in each direction, so the graph is directed.")
    return sparse.csr_array(directed + directed.T - bidirectional)
