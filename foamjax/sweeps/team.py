"""The processes of one job: who takes which piece of work, and how all stop when one does.

They talk through the key-value store of `jax.distributed`, and never through a collective, which
would hang as soon as one of them failed.
"""

import ctypes
import itertools
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from jax._src.distributed import global_state  # JAX has no public name for its store.

from .slurm import warn_of_idle_gpus

_POLL_SECONDS = 0.05
_SECONDS_TO_LEAVE = 60
"""How long a stopped process waits for the others to save."""
_SIGACTION_BYTES = 1024
"""An upper bound on the size of `struct sigaction`, which is only saved and restored."""
TERMINATED = 128 + signal.SIGTERM


class Team:
    """A process alone is a team of one, and needs no store."""

    _numbers = itertools.count()

    def __init__(self) -> None:
        self._store: Any = global_state.client
        self.rank, self.size = global_state.process_id, global_state.num_processes or 1
        # Every process forms its teams in the same order.
        self._prefix = f"foamjax/{next(self._numbers) if self.size > 1 else 0}"
        self._meetings = itertools.count()

    def takes(self, name: str, value: Any = None) -> bool:
        """Whether this process is the first to ask for `name`, which then holds `value`."""
        try:
            if self.size > 1:
                self._store.key_value_set(f"{self._prefix}/{name}", json.dumps(value))
        except RuntimeError as error:
            if "ALREADY_EXISTS" not in str(error):
                raise
            return False
        return True

    def _values(self, group: str) -> list[Any]:
        entries = self._store.key_value_dir_get(f"{self._prefix}/{group}") if self.size > 1 else []
        return [json.loads(value) for _, value in sorted(entries)]

    def check(self) -> None:
        """Raises if another process has failed or was told to stop."""
        for rank, status, cause in self._values("stopped"):
            if status is not None:
                raise SystemExit(status)
            raise ValueError(f"Process {rank} failed: {cause}")

    def wait(self, is_ready: Callable[[], bool], seconds: float = float("inf")) -> bool:
        deadline = time.monotonic() + seconds
        while not (ready := is_ready()) and time.monotonic() < deadline:
            self.check()
            time.sleep(_POLL_SECONDS)
        return ready

    def gather(self, name: str, value: Any = None) -> list[Any]:
        """Waits for every process to give its value, and returns them by rank."""
        if self.size == 1:
            return [value]
        name = f"{name}-{next(self._meetings)}"
        self.takes(f"{name}/{self.rank:09}", value)
        self.wait(lambda: len(self._values(name)) == self.size)
        return self._values(name)

    @contextmanager
    def stopping_together(self) -> Iterator[None]:
        """Tells the others of any error, and gives them time to save."""
        try:
            yield
        except BaseException as error:
            cause = " ".join(str(error).split()) or type(error).__name__
            status = error.code if isinstance(error, SystemExit) else None
            self.takes("stopped/first", [self.rank, status, cause])
            deadline = time.monotonic() + _SECONDS_TO_LEAVE
            if self.takes(f"left/{self.rank}") and self.size > 1:
                while len(self._values("left")) < self.size and time.monotonic() < deadline:
                    time.sleep(_POLL_SECONDS)
            raise


_current: ContextVar[Team | None] = ContextVar("team", default=None)


@contextmanager
def as_a_team() -> Iterator[Team]:
    """All the processes. Within another such block, it is that block's team."""
    if team := _current.get():
        yield team
        return
    token = _current.set(team := Team())
    try:
        with _exit_on_sigterm(), team.stopping_together():
            warn_of_idle_gpus()
            yield team
        team.takes(f"left/{team.rank}")
    finally:
        _current.reset(token)


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """A scheduler's SIGTERM unwinds the stack, so that finished trials are saved. A second one
    kills. A program's own Python handler is left alone."""

    def leave(*_: Any) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise SystemExit(TERMINATED)

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    with _restore_native_handler(signal.SIGTERM):
        signal.signal(signal.SIGTERM, leave)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def _restore_native_handler(signal_number: int) -> Iterator[None]:
    """`jax.distributed.initialize` installs a handler in C++, which `signal.getsignal` reports as
    `SIG_DFL` and `signal.signal` cannot put back."""
    if os.name != "posix":
        yield
        return
    sigaction, saved = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(_SIGACTION_BYTES)
    sigaction(signal_number, None, saved)
    try:
        yield
    finally:
        sigaction(signal_number, saved, None)
