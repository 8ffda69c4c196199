"""A sweep's folder: Parquet parts and a manifest.

A part's name gives its grid point and its trials, so the names alone say what is finished. Every
other file starts with `_` or `.`, which `pandas.read_parquet` skips.
"""

import errno
import importlib.metadata
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock
import jax
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from .. import __version__
from ..files.formats import new_header, upgraded
from ..files.structure import differences, explain_differences
from ..support.device import get_default_devices, get_platform
from ..support.paths import PathLike, as_path, replacing
from .probes import PROBLEM, conflicts

Prober = Callable[[dict[str, Any]], dict[str, Any]]
"""Probes users' code, given the probes that are stored."""
_PART = re.compile(r"(d\d+-m\d+-[0-9a-f]{16})-(\d+)-(\d+)\.parquet")
_FLOCK_UNSUPPORTED = (errno.ENOLCK, errno.EOPNOTSUPP, 524)
"""NFS without lockd gives the first, and Cray's DVS the last. filelock handles only ENOSYS."""


class Store:
    def __init__(self, folder: PathLike):
        self.folder = as_path(folder)
        self.manifest = self.folder / "_manifest.json"

    def has_manifest(self) -> bool:
        """NFS caches a failed look-up of a path, but listing the directory revalidates it."""
        return self.folder.is_dir() and self.manifest in self.folder.iterdir()

    def read_manifest(self) -> dict[str, Any]:
        try:
            manifest = json.loads(self.manifest.read_bytes())
        except ValueError as error:
            raise ValueError(f"{self.manifest} is damaged: {error}.") from None
        return upgraded(manifest, "sweep", self.manifest, {})

    def read_setting(self, name: str) -> Any:
        """The value that the stored trials were run with, or None if there are none."""
        return self.read_manifest().get(name) if self.has_manifest() and self.parts() else None

    @contextmanager
    def claim(
        self, setup: dict[str, Any], models: dict[str, Any], probe: Prober, run: Any
    ) -> Iterator[None]:
        """Holds the folder for one sweep, which must agree with those before it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self.has_manifest() and any(p.name[0] not in "._" for p in self.folder.iterdir()):
            raise ValueError(f"{self.folder} holds files, but no sweep. Use a new or empty folder.")
        with ExitStack() as locks:
            try:
                self._acquire_locks(locks)
            except filelock.Timeout as error:
                raise ValueError(
                    f"Another sweep is writing to {self.folder}. Wait for it, or use another "
                    "folder. If none is running, a killed job has left its lock on a file system "
                    f"without flock: delete {error.lock_file}."
                ) from None
            self._register(setup, models, probe, run)
            for draft in self.folder.glob(".*.parquet.*.tmp"):
                draft.unlink()
            yield

    def _acquire_locks(self, locks: ExitStack) -> None:
        """Uses `flock`, which a killed process releases, or else the existence of a marker file."""
        marker = self.folder / "_soft_lock"
        try:
            locks.enter_context(filelock.FileLock(self.folder / "_lock", blocking=False))
            if marker not in self.folder.iterdir():  # A host without `flock` may be writing.
                return
        except OSError as error:
            if error.errno not in _FLOCK_UNSUPPORTED:
                raise
        locks.enter_context(filelock.SoftFileLock(marker, blocking=False))

    def _register(
        self, setup: dict[str, Any], models: dict[str, Any], probe: Prober, run: Any
    ) -> None:
        stored = self.read_manifest() if self.has_manifest() else None
        blank = new_header("sweep") | setup | {"models": {}, "probes": {}, "runs": []}
        # A sweep that failed before its first trial holds nothing to agree with.
        manifest = stored if stored and self.parts() else blank
        probes = probe(manifest["probes"])
        if conflict := explain_differences(_conflicts(manifest, setup, models, probes)):
            raise ValueError(f"{self.folder} holds another sweep: {conflict}. Or use a new folder.")
        libraries = ("jax", "jaxlib", "diffrax", "equinox", "numpy")
        run = run | {
            "versions": {"foamjax": __version__}
            | {name: importlib.metadata.version(name) for name in libraries},
            "device": get_default_devices()[0].device_kind,
            "device_count": jax.device_count(get_platform()),
        }
        manifest = manifest | {
            "models": models | manifest["models"],
            "probes": probes | manifest["probes"],
            "runs": manifest["runs"] + [run] * (run not in manifest["runs"]),
        }
        if manifest != stored:
            with replacing(self.manifest) as file:
                file.write(json.dumps(manifest, indent=1).encode())

    def parts(self) -> dict[str, dict[range, Path]]:
        """By grid point, each part's trials and file, in order."""
        found = defaultdict(dict)
        for path in sorted(self.folder.iterdir()):
            if match := _PART.fullmatch(path.name):
                found[match[1]][range(int(match[2]), int(match[3]))] = path
        return found

    def write(self, point: str, trials: range, table: pa.Table) -> None:
        with replacing(
            self.folder / f"{point}-{trials.start:010}-{trials.stop:010}.parquet"
        ) as file:
            pq.write_table(table, file)

    @staticmethod
    def read_all(paths: Iterable[Path]) -> pd.DataFrame:
        """Parts of format 1 have no `t` or `chip`, which are then missing values."""
        return pa.concat_tables(map(Store.read, paths), promote_options="default").to_pandas()

    @staticmethod
    def read(path: Path) -> pa.Table:
        data = path.read_bytes()
        try:
            # Given a path, pyarrow would read a colon as part of a URI.
            return pq.ParquetFile(pa.BufferReader(data)).read()
        except (pa.ArrowInvalid, OSError) as error:
            raise ValueError(
                f"{path} is damaged ({error}). Delete it to run its trials again."
            ) from None


def _conflicts(
    manifest: dict[str, Any], setup: dict[str, Any], models: dict[str, Any], probes: dict[str, Any]
) -> Iterator[str]:
    """Where a sweep differs from those that a store holds, in words."""
    known = manifest["probes"]
    probed = any(name.startswith(PROBLEM) for name in known.keys() & probes.keys())
    for name, value in setup.items():
        yield from differences(manifest.get(name), value, name, probed)
    for name in models.keys() & manifest["models"].keys():
        probed = f"model {name}" in known.keys() & probes.keys()
        yield from differences(manifest["models"][name], models[name], f"model.{name}", probed)
    yield from conflicts(*({k: v["numbers"] for k, v in each.items()} for each in (known, probes)))
