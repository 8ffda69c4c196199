"""Running independent pieces of work side by side, in threads."""

import contextlib
import contextvars
import itertools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

import jax

_SETTINGS = [each for each in vars(jax).values() if isinstance(each, type(jax.enable_x64))]
"""JAX's public context managers, whose values are local to a thread."""


def in_lanes[Piece, Outcome](
    function: Callable[[Piece, threading.Event], Outcome],
    pieces: Sequence[Piece],
    lanes: int,
    devices: Sequence[Any] = (),
) -> list[Outcome]:
    """`function(piece, stopped)` for each piece, `lanes` at a time, each lane on its own one of
    any `devices`. Each thread has the caller's JAX settings and context variables.

    After an error or Ctrl-C, `stopped` is set, and the running pieces should return soon.
    """
    stopped = threading.Event()
    if min(lanes, len(pieces)) <= 1:
        return [function(piece, stopped) for piece in pieces]
    settings = [(setting, setting.value) for setting in _SETTINGS]
    default_devices = itertools.cycle(devices or [jax.default_device.value])
    worker = threading.local()

    def run(piece: Piece) -> Outcome:
        with contextlib.ExitStack() as stack:
            for setting, value in [*settings, (jax.default_device, worker.device)]:
                if setting.value != value:
                    stack.enter_context(setting(value))
            return function(piece, stopped)

    def assign_device() -> None:
        worker.device = next(default_devices)

    pool = ThreadPoolExecutor(lanes, initializer=assign_device)
    try:
        futures = [pool.submit(contextvars.copy_context().run, run, piece) for piece in pieces]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
