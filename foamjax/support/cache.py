"""Keeping compiled programs on disk, from one process to the next."""

import platform
import time
from contextlib import suppress
from pathlib import Path

import jax
import platformdirs
from jax._src.compilation_cache import decompress_executable
from jax.experimental.compilation_cache import compilation_cache

from .arrays import whole_number
from .paths import PathLike, as_path

_WORTH_KEEPING_SECONDS = 0.02


def use_compilation_cache(folder: PathLike | None = None, max_bytes: int = 2**30) -> Path:
    """Keeps compiled programs on disk, so that later processes start sooner.

    The command line always does this. Each call deletes damaged entries, and then the least
    recently used ones that are past `max_bytes`.

    Args:
        folder: where to keep them. By default, `foamjax` in the user's cache folder.
        max_bytes: the bound on the whole folder, which one process may then add to.

    Returns:
        This host's own folder within it, since a program is compiled for one kind of processor.

    Raises:
        OSError: if the folder cannot be written.

    Examples:
        >>> fj.use_compilation_cache("compiled").parent.name
        'compiled'
    """
    root = platformdirs.user_cache_path("foamjax") if folder is None else as_path(folder)
    max_bytes, own = whole_number(max_bytes, "max_bytes", 0), root / (platform.node() or "host")
    own.mkdir(parents=True, exist_ok=True)
    _delete_damaged(own)
    _trim(root, max_bytes)
    jax.config.update("jax_compilation_cache_dir", str(own))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", _WORTH_KEEPING_SECONDS)
    compilation_cache.reset_cache()  # JAX decides whether it has a cache at its first compilation.
    return own


def _delete_damaged(folder: Path) -> None:
    """A kill or a full disk leaves half an entry, which JAX warns of and never replaces."""
    stamp = folder / "checked"
    since = stamp.stat().st_mtime if stamp.exists() else 0
    stamp.write_text(time.ctime())
    for entry in folder.glob("*-cache"):
        try:
            if entry.stat().st_mtime >= since:
                decompress_executable(entry.read_bytes())
        except Exception:  # Each compressor has an error of its own.
            entry.unlink(missing_ok=True)


def _trim(root: Path, max_bytes: int) -> None:
    entries = []
    for entry in root.glob("*/jit_*-cache"):
        with suppress(FileNotFoundError):  # Another process may be trimming too.
            status = entry.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, entry))
    for _, size, entry in sorted(entries, reverse=True):
        if (max_bytes := max_bytes - size) < 0:
            entry.unlink(missing_ok=True)
