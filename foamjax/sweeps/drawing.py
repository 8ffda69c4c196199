"""Drawing a grid point's problems, a block for each seed."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, UInt32

from ..algebra.codebook import CodebookSet, as_codebooks, check_kind
from ..problems.instances import Drawn, draw
from ..support.arrays import as_inexact, key_from
from ..support.named import Named, pytree
from .grid import Point

Seeds = UInt32[np.ndarray, "blocks 2"]


@pytree
class Blocks:
    """Problems stacked along a first axis, with their codebooks padded. They hold no answers."""

    codebooks: CodebookSet
    queries: Named[Array]
    starts: dict[int, Array]


def stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.stack(parts), *trees)


def draw_random(
    point: Point, seeds: Seeds, count: int, rows: tuple[int, ...], across: Callable[..., Any]
) -> tuple[Blocks, Array]:
    """Plain products and their true indices, drawn `across` the devices and padded to `rows`."""
    kind = check_kind(point.problem_values.get("kind", "phasor"))
    noise = np.float32(point.problem_values.get("noise", 0)) or None
    sizes = np.array([point.size] * point.factors)
    return across(_draw_block, (point.dim, rows, sizes, (count,), kind, noise), seeds)


def _draw_block(shared: tuple[Any, ...], seed: Array) -> tuple[Blocks, Array]:
    problem = draw(key_from(seed), *shared)
    codebooks = CodebookSet.of(as_codebooks(problem.codebooks))
    return Blocks(codebooks, Named((0,), (problem.queries,)), {}), problem.indices


def draw_given(point: Point, seeds: Seeds, count: int) -> list[Drawn]:
    """From the point's generator, on the host."""
    drawn = [
        Drawn.of(point.generator(key_from(seed), *point.shape, queries=count), count)
        for seed in seeds
    ]
    if len({tuple(book.vectors.shape for book in each.books) for each in drawn}) > 1:
        raise ValueError("problem must give codebooks of the same sizes for every key.")
    return drawn


def as_blocks(drawn: Sequence[Drawn], rows_for: Callable[[int], int]) -> tuple[Blocks, Any]:
    """Those problems stacked, with each codebook padded to `rows_for(its size)`."""

    def pad(words: Any) -> np.ndarray:
        extra = rows_for(len(words)) - len(words)
        return np.pad(as_inexact(words, "codebooks"), ((0, extra), (0, 0)))

    blocks = [Blocks(CodebookSet.of(each.books, pad), each.queries, each.starts) for each in drawn]
    if len({block.codebooks.source for block in blocks}) > 1:
        raise ValueError("problem must share codebooks among the same factors for every key.")
    return stacked(blocks), np.stack([each.truth for each in drawn])
