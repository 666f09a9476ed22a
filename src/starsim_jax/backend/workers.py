"""What fits and batches of runs share: threads, a progress bar, and a prompt end on Ctrl-C."""

import contextlib
import functools
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..options import options
from .devices import default_device, on_first, refuse_fork
from .interrupts import result_of
from .native.shared import kernels_stopped


class Stopped(Exception):
    """The work was interrupted while this thread was working."""


class Workers:
    """Runs tasks on the cores. JAX releases the GIL while it computes, so threads are enough."""

    def __init__(self, pool: ThreadPoolExecutor, bar: Any) -> None:
        self.pool, self.bar, self.stop = pool, bar, threading.Event()

    def map(self, function: Callable[..., Any], *items: Iterable[Any]) -> list[Any]:
        # JAX keeps its default device for each thread apart.
        here = (default_device(),)

        def placed(*args: Any) -> Any:
            with on_first(here):
                return function(*args)

        tasks = [self.pool.submit(placed, *args) for args in zip(*items, strict=False)]
        try:
            return list(map(result_of, tasks))
        finally:
            for task in tasks:
                task.cancel()

    def tick(self, count: int = 0) -> None:
        """Report progress from a task, which ends here if the work has been interrupted."""
        if self.stop.is_set():
            raise Stopped
        if count:
            with self.bar.get_lock():
                self.bar.update(count)


@functools.cache
def _progress_bar() -> Any:
    with warnings.catch_warnings():
        # A notebook without ipywidgets gets a bar of text, which needs no apology.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm
    return tqdm


def _is_watched() -> bool:
    """Whether a bar would be seen as it moves, in a terminal or a notebook. In a log it would be only clutter."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or bool(sys.stderr and sys.stderr.isatty())


@contextlib.contextmanager
def workers(label: str, total: int | None, verbose: bool, threads: int | None = None) -> Iterator[Workers]:
    refuse_fork()
    with (
        _progress_bar()(total=total, desc=label, disable=not (verbose and _is_watched())) as bar,
        ThreadPoolExecutor(threads or options.threads()) as pool,
    ):
        team = Workers(pool, bar)
        try:
            yield team
        except KeyboardInterrupt:
            team.stop.set()
            with kernels_stopped():
                pool.shutdown(cancel_futures=True)
            raise
        finally:
            team.stop.set()
