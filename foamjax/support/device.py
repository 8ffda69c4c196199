"""What the device can hold and how fast it is. Every choice between a CPU and an accelerator, and
every limit on memory, starts here."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import psutil
from tqdm import tqdm

_MOST_LANES = 8
"""More threads than this were never timed."""
_CGROUP_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""By controller, in versions 2 and 1."""
_AMD_WITH_BFLOAT16 = re.compile(r"gfx(908|90a|9[4-9]\w|1[1-9]\w\w)\b")
"""Instinct cards from the MI100 on, and Radeon cards from RDNA 3 on."""


@dataclass(frozen=True)
class Profile:
    """Work is counted in multiplications, and sizes in floats unless they say otherwise.

    Attributes:
        speed: of matrix products, against two CPU cores.
        allowance: how many times a CPU's work a default budget may spend.
        most_sweeps: that a default budget holds.
        work_between_reports: about a second's, after which the host draws progress and notices
            Ctrl-C.
        breadth: how many times as much as a CPU's cache a block of work should span.
        tile: codebooks are padded to a multiple of this many rows, for the matrix units.
        wave_floats, wave_queries: the most queries on the device at a time, by either measure.
        call_bytes: the most that a sweep's call holds.
        sweeps_per_attempt: a query gets a parallel attempt for each this many that it is expected
            to need, since an attempt takes some twenty to catch hold. Idle slots make them cheap.
        most_attempts: at one query, at once.
        hashing_cost: how much dearer a table look-up is, against a product, than on a CPU. For an
            accelerator this is a guess.
    """

    is_cpu: bool
    speed: int
    allowance: int
    most_sweeps: float
    work_between_reports: float
    breadth: int
    tile: int
    wave_floats: int
    wave_queries: int
    call_bytes: int
    sweeps_per_attempt: int
    most_attempts: int
    hashing_cost: int


CPU = Profile(
    is_cpu=True,
    speed=1,
    allowance=1,
    most_sweeps=2e6,
    work_between_reports=3e10,
    breadth=1,
    tile=1,
    wave_floats=2**24,
    wave_queries=2**12,
    call_bytes=2**26,
    sweeps_per_attempt=32,
    most_attempts=256,
    hashing_cost=1,
)
ACCELERATOR = Profile(
    is_cpu=False,
    speed=300,
    allowance=100,
    most_sweeps=5e7,
    work_between_reports=3e13,
    breadth=64,
    tile=64,
    wave_floats=2**27,
    wave_queries=2**16,
    call_bytes=2**33,
    sweeps_per_attempt=8,
    most_attempts=4096,
    hashing_cost=20,
)


def get_platform() -> str:
    """That of `jax.default_device`, which may be a device, a platform's name or None."""
    default = jax.default_device.value
    return getattr(default, "platform", default) or jax.default_backend()


def get_local_devices() -> list[Any]:
    """This process's devices on the default device's platform, starting with the default device."""
    default, devices = jax.default_device.value, jax.local_devices(backend=get_platform())
    return sorted(devices, key=lambda device: device != default)


def get_default_devices() -> list[Any]:
    """The one that `jax.default_device` names, or else all the local devices."""
    default = jax.default_device.value
    return get_local_devices() if isinstance(default, str | None) else [default]


def profile() -> Profile:
    return CPU if get_platform() == "cpu" else ACCELERATOR


def multiplies_bfloat16() -> bool:
    """Natively; anywhere else it is slower than float32."""
    return _has_native_bfloat16(get_default_devices()[0])


@functools.cache
def _has_native_bfloat16(device: Any) -> bool:
    if device.platform == "cpu":
        flags = Path("/proc/cpuinfo")
        return flags.exists() and "_bf16" in flags.read_text()
    capability = str(getattr(device, "compute_capability", ""))
    if nvidia_version := re.match(r"(\d+)\.\d", capability):
        return int(nvidia_version[1]) >= 8
    return device.platform == "tpu" or bool(_AMD_WITH_BFLOAT16.match(capability))


def cpu_lanes() -> int:
    """How many threads are worth running, each on its own work."""
    cores = len(psutil.Process().cpu_affinity() or ()) if psutil.LINUX else psutil.cpu_count()
    return min(cores or 1, _MOST_LANES)


def lane_devices() -> Sequence[Any]:
    """The accelerators that share a batch, unless there is one, or `jax.default_device` names one.
    A CPU's devices all run on the same cores, so they gain nothing over its lanes."""
    return () if profile().is_cpu or len(devices := get_default_devices()) == 1 else devices


def host_memory() -> int:
    """The bytes that this process may use, under any cap on its address space or its cgroup."""
    cap = psutil.Process().rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else -1
    caps = [cap, *cgroup_limits(Path("/"))] if psutil.LINUX else []
    return min([psutil.virtual_memory().total, *(each for each in caps if each > 0)])


def cgroup_limits(root: Path) -> Iterator[int]:
    """Slurm's `--mem` and a container's limit, which may be on any group above its own."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in _CGROUP_FILES:
            for level in (Path(group), *Path(group).parents):
                folder = root / "sys/fs/cgroup" / controllers / level.relative_to("/")
                limit = folder / _CGROUP_FILES[controllers]
                if limit.exists() and (text := limit.read_text().strip()).isdigit():
                    yield int(text)


def device_memory() -> int:
    return _get_memory_limit(get_default_devices()[0])


@functools.cache
def _get_memory_limit(device: Any) -> int:
    return (device.memory_stats() or {}).get("bytes_limit") or host_memory()


def in_bytes(count: float) -> str:
    return tqdm.format_sizeof(count, "B") if count < 1e24 else f"{count:.0e} bytes"


def check_memory(needed: float, what: str, remedy: str = "Use smaller sizes.") -> None:
    if needed > device_memory():
        raise ValueError(
            f"{what} needs about {in_bytes(needed)} of memory, and the device has "
            f"{in_bytes(device_memory())}. {remedy}"
        )
