"""Saying what a long wait is for. A short one says nothing."""

import collections
import contextlib
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass

# Nothing is said for this many seconds. After them, each part of the work is named once it has taken a third as long.
PATIENCE = 3.0
_LOOKS = 12


@dataclass(eq=False)
class _Wait:
    what: str | None
    verbose: bool | None
    thread: int


# Those of every thread, since work that is handed to a pool is still the caller's wait.
_WAITS: list[_Wait] = []
_WATCHING = threading.Lock()


def _watch(finished: threading.Event) -> None:
    seen, looks = collections.Counter[str](), 0
    said = set[str]()
    while not finished.wait(PATIENCE / _LOOKS):
        waits, looks = _WAITS.copy(), looks + 1
        if any(wait.verbose is False for wait in waits):
            continue
        innermost = {wait.thread: wait.what for wait in waits}
        for what in dict.fromkeys(filter(None, innermost.values())):
            seen[what] += 1
            if looks >= _LOOKS and 3 * seen[what] >= _LOOKS and what not in said:
                from tqdm import tqdm

                said.add(what)
                # It goes above any progress bar.
                tqdm.write(f"{what}...", file=sys.stderr)


@contextlib.contextmanager
def waiting(what: str | None, verbose: bool | None = None) -> Iterator[None]:
    """Work that says `what` it is, once, if it turns out to be long. With None, only its parts are named.

    Without `verbose`, it speaks only as a part of other work that may.
    """
    wait, finished = _Wait(what, None if verbose is None else bool(verbose), threading.get_ident()), threading.Event()
    is_watching = bool(verbose) and _WATCHING.acquire(blocking=False)
    _WAITS.append(wait)
    try:
        if is_watching:
            threading.Thread(target=_watch, args=(finished,), daemon=True).start()
        yield
    finally:
        finished.set()
        _WAITS.remove(wait)
        if is_watching:
            _WATCHING.release()
