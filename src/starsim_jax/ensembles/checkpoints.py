"""A folder of finished batches, from which a sweep resumes. It holds JSON and plain arrays, so loading runs no code."""

import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..io.atomic import UNFINISHED, atomically
from .digests import digest
from .fingerprints import Fingerprint, differences
from .result_buffer import Batch

_MANIFEST, _KIND, _FORMAT = "checkpoint.json", "starsim-jax sweep", 1
_BATCH = re.compile(r"runs-(\d+)-(\d+)-(\d+)\.npz")


class Checkpoint:
    """A sweep's folder of finished batches, whose files are named by job and by runs.

    Opening one makes the folder, or checks that it is this sweep's.
    """

    def __init__(self, folder: Any, fingerprint: Fingerprint) -> None:
        self.folder, self._stamp = Path(folder).expanduser(), digest(sorted(fingerprint.items()))
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"checkpoint= takes a folder, but {self.folder} is a file.")
        self.folder.mkdir(parents=True, exist_ok=True)
        names = sorted(x.name for x in self.folder.iterdir() if not UNFINISHED.fullmatch(x.name))
        if _MANIFEST in names:
            self._require_same(fingerprint)
        elif names:
            raise self._refusal(f"is not a checkpoint, and holds other things, such as {names[0]}")
        else:
            with atomically(self.folder / _MANIFEST) as file:
                file.write(json.dumps(dict(kind=_KIND, format=_FORMAT, fingerprint=fingerprint), indent=1).encode())

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"{self.folder} {reason}. Give checkpoint= a new or empty folder.")

    def _require_same(self, fingerprint: Fingerprint) -> None:
        try:
            manifest = json.loads((self.folder / _MANIFEST).read_bytes())
        except ValueError:
            manifest = None
        if not isinstance(manifest, dict) or manifest.get("kind") != _KIND:
            raise self._refusal(f"has a {_MANIFEST} that is damaged, or is not from ss.parallel")
        if manifest.get("format") != _FORMAT or not isinstance(manifest.get("fingerprint"), dict):
            raise self._refusal(f"is a checkpoint in format {manifest.get('format')}, but this version reads {_FORMAT}")
        if different := differences(fingerprint, manifest["fingerprint"]):
            raise self._refusal(f"is the checkpoint of another sweep, which differs in: {different}")

    def save(self, job: int, batch: Batch) -> None:
        """A run whose code raised is not saved, since the cause may pass."""
        if batch.error is None:
            name = f"runs-{job}-{batch.runs.start:09}-{batch.runs.stop:09}.npz"
            with atomically(self.folder / name) as file:
                np.savez(file, *batch.leaves, stamp=f"{self._stamp} {name}")

    def batches(self) -> Iterator[tuple[int, Batch]]:
        """Each whole batch, with the number of its job. One that is cut short or fails its checksum is passed over."""
        for path in sorted(self.folder.iterdir()):
            if (match := _BATCH.fullmatch(path.name)) and (arrays := _read(path)):
                if str(arrays.pop("stamp", "")) != f"{self._stamp} {path.name}":
                    raise ValueError(f"{path} is from another sweep, or was renamed. Remove it to go on.")
                job, start, stop = map(int, match.groups())
                yield job, Batch(range(start, stop), [arrays[f"arr_{index}"] for index in range(len(arrays))])


def _read(path: Path) -> dict[str, np.ndarray] | None:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, EOFError, ValueError, OSError, NotImplementedError):
        return None
