"""A file's bytes, unpacked if it is a .gz or a .zip."""

import gzip
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from ...errors import unknown
from .limits import most_bytes, require_room
from .sources import option


def unpacked(path: Path, member: str | None) -> tuple[bytes, str, str]:
    """The bytes, the name by which messages call them, and the suffix that tells their format."""
    suffix = path.suffix.lower()
    if member is not None and suffix != ".zip":
        raise ValueError(f"member= was given, but {path.name} is not a .zip.")
    require_room(path.stat().st_size, path.name)
    try:
        if suffix == ".gz":
            with gzip.open(path) as file:
                # The size that a .gz states may be wrong. Seeking counts the bytes, and keeps none.
                size = file.seek(int(min(most_bytes(), 2**62)) + 1)
                require_room(size, f"{path.name}, unpacked,", is_least=True)
                file.seek(0)
                return file.read(), path.name, Path(path.stem).suffix.lower()
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                part = _member(archive, path.name, member)
                require_room(part.file_size, f"{path.name}, unpacked,")
                with archive.open(part) as inside:
                    name = f"{part.filename} in {path.name}"
                    return inside.read(part.file_size), name, PurePosixPath(part.filename).suffix.lower()
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"{path.name} cannot be unpacked ({error}). Download it again, or unpack it first.") from None
    return path.read_bytes(), path.name, suffix


def _member(archive: zipfile.ZipFile, name: str, member: str | None) -> zipfile.ZipInfo:
    # macOS adds hidden files of its own.
    names = [x for x in archive.namelist() if not x.endswith("/") and not PurePosixPath(x).name.startswith(".")]
    found = names if member is None else [x for x in names if member in (x, PurePosixPath(x).name)]
    if not found:
        raise ValueError(f"{name} is empty." if member is None else unknown(f"file in {name}:", member, names))
    if len(found) > 1 and member not in found:
        raise ValueError(
            f"{name} holds the files {', '.join(found[:20])}. Say which with {option(f'member={found[0]!r}')}."
        )
    return archive.getinfo(member if member in found else found[0])
