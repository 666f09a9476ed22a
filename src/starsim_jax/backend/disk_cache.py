"""The folder of compiled programs: private to the user, bounded in size, and safe to damage or delete.

A file is a hash and then the contents. The hash covers the key too, so a file under another's name is not read.
"""

import contextlib
import hashlib
import os
import re
import time
from pathlib import Path

from ..io.atomic import UNFINISHED, atomically
from ..options import options

_ENTRY = re.compile(r"[0-9a-f]{64}\.program")
_HASH_BYTES = 32
# An unfinished file that is this many seconds old was left by a crash.
_ABANDONED = 3600


def _is_private(status: os.stat_result) -> bool:
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)


def _folder() -> Path | None:
    """The user's own folder within `options.cache`, which several users may share. None if there can be none."""
    if not (given := options.cache):
        return None
    try:
        # A relative XDG_CACHE_HOME is void by its standard, and would leave programs in every working directory.
        home = Path(os.environ.get("XDG_CACHE_HOME", "")).expanduser()
        root = Path(home if home.is_absolute() else "~/.cache", "starsim-jax") if given is True else Path(given)
        folder = root.expanduser().resolve() / (f"programs-{os.getuid()}" if os.name == "posix" else "programs")
        # Windows does not say who may write to a folder. The user's home is their own.
        if os.name != "posix" and not folder.is_relative_to(Path.home()):
            return None
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return folder if _is_private(folder.lstat()) else None
    except (OSError, RuntimeError):
        return None


def _hash(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def load(key: str) -> bytes | None:
    """What was saved under a SHA-256 in hex. None if it is missing or damaged, or another user could have made it."""
    if (folder := _folder()) is None:
        return None
    path = folder / f"{key}.program"
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            recorded, contents = file.read(_HASH_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return contents if recorded == _hash(key, contents) else None


def is_usable() -> bool:
    return _folder() is not None


def save(key: str, contents: bytes) -> None:
    """Keep the contents if that can be done, and delete what has gone unused for longest, to make room."""
    if (folder := _folder()) is None:
        return
    # A folder in the file's place is a ValueError.
    with contextlib.suppress(OSError, ValueError):
        if (room := options.max_cache - _HASH_BYTES - len(contents)) >= 0:
            _shrink(folder, room)
            with atomically(folder / f"{key}.program") as file:
                os.chmod(file.name, 0o600)
                file.write(_hash(key, contents) + contents)


def _shrink(folder: Path, room: float) -> None:
    entries = []
    for path in folder.iterdir():
        # Another process may be doing the same.
        with contextlib.suppress(OSError):
            status = path.stat()
            if _ENTRY.fullmatch(path.name):
                entries.append((status.st_mtime, status.st_size, path))
            elif UNFINISHED.fullmatch(path.name) and status.st_mtime < time.time() - _ABANDONED:
                path.unlink()
    for _, size, path in sorted(entries, reverse=True):
        if (room := room - size) < 0:
            with contextlib.suppress(OSError):
                path.unlink()
