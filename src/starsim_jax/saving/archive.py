"""The container: a zip file of one JSON document and of NumPy arrays."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..atomic import atomically
from ..settings import require_memory

FORMAT, VERSION, MANIFEST = "starsim-jax", 1, "manifest.json"
# Bytes held for each byte of JSON, once it is Python objects.
_EXPANSION = 30


def write_archive(path: str | os.PathLike[str], manifest: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION, **manifest}, allow_nan=False)
    with atomically(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(MANIFEST, text)
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_archive(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with Path(path).expanduser().open("rb") as file:
        is_zip = file.read(2) == b"PK"[: os.fstat(file.fileno()).st_size]
        try:
            with zipfile.ZipFile(file) as archive:
                sizes = {member.filename: member.file_size for member in archive.infolist()}
                held = sum(sizes.values()) + _EXPANSION * sizes.get(MANIFEST, 0)
                require_memory(held / 8, f"Loading {path}", "Use a larger machine")
                manifest = json.loads(archive.read(MANIFEST)) if MANIFEST in sizes else None
                _check_version(path, manifest)
                return manifest, {name: _array(archive, name) for name in sizes if name.endswith(".npy")}  # type: ignore[return-value]
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, json.JSONDecodeError) as error:
            raise (damaged(path, error) if is_zip else _foreign(path)) from None


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    # Reading a member to its end is what has its checksum checked.
    contents = io.BytesIO(archive.read(name))
    try:
        return np.lib.format.read_array(contents, allow_pickle=False)
    except ValueError as error:
        raise zipfile.BadZipFile(f"{name}: {error}") from None


def _check_version(path: object, manifest: Any) -> None:
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise _foreign(path)
    if (version := manifest.get("version")) != VERSION:
        raise ValueError(
            f"{path} is in format version {version}, from starsim-jax {manifest.get('written by')}, but this "
            f"starsim-jax reads up to version {VERSION}. Upgrade it to open the file."
        )


def _foreign(path: object) -> ValueError:
    return ValueError(f"{path} was not written by ss.save. For a table of data, use ss.SimData.")


def damaged(path: object, cause: object) -> ValueError:
    return ValueError(f"{path} is cut short or damaged ({cause}). Copy or download it again.")
