"""What long fits share: a progress bar, threads, and a loss that NumPy code can call."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from ..arrays import Value
from ..settings import options


class Stopped(Exception):
    """The fit was interrupted while this thread was working."""


class Workers:
    """Runs tasks on the cores. JAX releases the GIL while it computes, so threads are enough."""

    def __init__(self, pool: ThreadPoolExecutor, bar: Any) -> None:
        self.pool, self.bar, self.stop = pool, bar, threading.Event()

    def map(self, function: Callable[..., Any], *items: Iterable[Any]) -> list[Any]:
        return list(self.pool.map(function, *items))

    def tick(self, count: int = 0) -> None:
        """Report progress from a task, which ends here if the fit has been interrupted."""
        if self.stop.is_set():
            raise Stopped
        if count:
            with self.bar.get_lock():
                self.bar.update(count)


@contextlib.contextmanager
def workers(label: str, total: int, verbose: bool) -> Iterator[Workers]:
    from tqdm.auto import tqdm

    with tqdm(total=total, desc=label, disable=not verbose) as bar, ThreadPoolExecutor(options.threads()) as pool:
        team = Workers(pool, bar)
        try:
            yield team
        finally:
            team.stop.set()


def numpy_loss(loss: Callable[[Value], Value], example: Value) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """The loss and its gradient, compiled once. Where either is not finite, the loss is infinite."""
    compiled = jax.jit(jax.value_and_grad(loss)).lower(example).compile()

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = (np.asarray(each, float) for each in compiled(np.asarray(x, example.dtype)))
        return (float(value), gradient) if np.isfinite(value) and np.isfinite(gradient).all() else (np.inf, 0 * x)

    return evaluate
