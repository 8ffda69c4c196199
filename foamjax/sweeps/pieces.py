"""Cutting a sweep into pieces, which lanes and processes take one at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from .trials import Runner

_PIECES_PER_WORKER = 4
"""With fewer, workers idle at the end. With more, each compiles more of the grid."""


class Piece(NamedTuple):
    """A run of one point's blocks, and the first block of each call that is still needed."""

    runner: Runner
    blocks: range
    width: int
    calls: list[int]


def piece_lengths(
    runners: Sequence[Runner], blocks_left: Sequence[int], workers: int, shared: bool
) -> list[int]:
    """How many blocks a piece holds at each point. If processes share them, one of those decides
    for all, and a piece may be shorter than a call that would fill its device."""
    work = sum(runner.sizing.cost * left for runner, left in zip(runners, blocks_left))
    lengths = []
    for runner in runners:
        grain = len(runner.devices) if shared else runner.sizing.width
        grains = work / (_PIECES_PER_WORKER * workers * runner.sizing.cost * grain)
        lengths.append(grain << round(math.log2(max(grains, 1))))
    return lengths


def cut(runner: Runner, length: int, missing: Bool[np.ndarray, " blocks"]) -> Iterator[Piece]:
    """A point's pieces that have any block missing. Which they are depends on no device."""
    devices = len(runner.devices)
    width = min(runner.sizing.width, devices << (-(-length // devices) - 1).bit_length())
    for first in range(0, len(missing), length):
        blocks = range(first, min(first + length, len(missing)))
        calls = first + width * np.unique(np.flatnonzero(missing[first : blocks.stop]) // width)
        if len(calls):
            yield Piece(runner, blocks, width, calls.tolist())
