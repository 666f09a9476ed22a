"""The container: a zip file of one JSON document and of NumPy arrays."""

import hashlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...options import require_memory
from ..atomic import atomically

FORMAT, VERSION, MANIFEST = "starsim-jax", 3, "manifest.json"
# Bytes held for each byte of JSON, once it is Python objects.
_EXPANSION = 30


class Archive(NamedTuple):
    """What a file holds. It `is_edited` if its checksum shows that another program has since changed it."""

    manifest: dict[str, Any]
    arrays: dict[str, np.ndarray]
    is_edited: bool


def write_archive(path: str | os.PathLike[str], manifest: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    # Read back, as JSON turns keys into text.
    whole = json.loads(json.dumps({"format": FORMAT, "version": VERSION, **manifest}, allow_nan=False))
    with atomically(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
        archive.writestr(MANIFEST, json.dumps(whole | {"checksum": _checksum(whole, archive)}))


def _checksum(manifest: Mapping[str, Any], archive: zipfile.ZipFile) -> str:
    """Of the values and the arrays, and not of how they are laid out or compressed."""
    arrays = sorted((each.filename, each.CRC) for each in archive.infolist() if each.filename.endswith(".npy"))
    return hashlib.sha256(json.dumps([manifest, arrays]).encode()).hexdigest()


def read_archive(path: str | os.PathLike[str]) -> Archive:
    with Path(path).expanduser().open("rb") as file:
        is_zip = file.read(2) == b"PK"[: os.fstat(file.fileno()).st_size]
        try:
            with zipfile.ZipFile(file) as archive:
                sizes = {member.filename: member.file_size for member in archive.infolist()}
                held = sum(sizes.values()) + _EXPANSION * sizes.get(MANIFEST, 0)
                require_memory(held / 8, f"Loading {path}", "Use a larger machine")
                manifest: Any = json.loads(archive.read(MANIFEST)) if MANIFEST in sizes else None
                _check_version(path, manifest)
                arrays = {name: _array(archive, name) for name in sizes if name.endswith(".npy")}
                is_sealed = manifest["version"] > 1 or "checksum" in manifest
                is_edited = is_sealed and manifest.pop("checksum", None) != _checksum(manifest, archive)
                return Archive(manifest, arrays, is_edited)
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
    if (version := manifest.get("version")) not in range(1, VERSION + 1):
        raise ValueError(
            f"{path} is in format version {version}, from starsim-jax {manifest.get('written by')}, but this "
            f"starsim-jax reads up to version {VERSION}. Upgrade it to open the file."
        )


def _foreign(path: object) -> ValueError:
    return ValueError(f"{path} was not written by ss.save. For a table of data, use ss.SimData.")


def damaged(path: object, cause: object) -> ValueError:
    return ValueError(f"{path} is cut short or damaged ({cause}). Copy or download it again.")
