"""XLA's options for the programs that the host calls, and a bound on how many are kept."""

import functools
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import psutil

from .device import profile

SHORT_WORK = 2e11
"""Up to this many multiplications, a few seconds' worth, a job is better compiled at a low
optimization level: in two thirds of the time, to run a few percent slower."""
MAX_MEMORY_MAPS = 30_000
"""XLA:CPU holds hundreds of memory maps for a program, and Linux allows a process 65,530."""
_has_compiled = threading.Event()


def jit_with_options(
    function: Callable[..., Any], is_short: bool, jit: Callable[..., Any] = jax.jit
) -> Callable[..., Any]:
    """`jit(function)`, at a low optimization level if `is_short`, unless `XLA_FLAGS` sets one.
    JAX accepts that option only for an outermost program."""
    return _jit_once(function, is_short and profile().is_cpu, jit)


@functools.cache
def _jit_once(
    function: Callable[..., Any], optimizes_less: bool, jit: Callable[..., Any]
) -> Callable[..., Any]:
    name = "xla_backend_optimization_level"
    if optimizes_less and name not in os.environ.get("XLA_FLAGS", ""):
        return jit(function, compiler_options={name: 1})
    return jit(function)


def _record_compilation(event: str, duration_secs: float, **details: Any) -> None:
    if event.endswith("backend_compile_duration"):
        _has_compiled.set()


jax.monitoring.register_event_duration_secs_listener(_record_compilation)


def limit_compiled_programs() -> None:
    """Clears JAX's caches if the process has over `MAX_MEMORY_MAPS`. Programs that are still in
    use are compiled again."""
    if _has_compiled.is_set() and psutil.LINUX:
        _has_compiled.clear()
        if Path("/proc/self/maps").read_bytes().count(b"\n") > MAX_MEMORY_MAPS:
            jax.clear_caches()
            eqx.clear_caches()
