"""Writing a file so that a crash leaves the old one, or the new one, and never a part."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

UNFINISHED = re.compile(r"\.[0-9a-f]{32}\.partial")


@contextlib.contextmanager
def atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """The name appears only once the whole file is on disk, even if several processes write it at once."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}, since there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is a folder or a device. Give the name of a file.")
    unfinished = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with unfinished.open("xb") as file:
            if target.exists():
                # A file that was private stays so.
                shutil.copymode(target, unfinished)
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)
