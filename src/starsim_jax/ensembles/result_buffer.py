"""The buffer that collects batches of runs, in whatever order and from whichever worker they come."""

import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..options import require_memory


class Batch(NamedTuple):
    """The arrays kept of some runs, along their first axis. A run whose code raised has an `error` instead.

    `layout` says what the arrays are, for a job that learns this only by running.
    """

    runs: range
    leaves: list[np.ndarray]
    layout: Any = None
    error: str | None = None


class ResultBuffer:
    """One array for each leaf, over all of a job's runs. Each batch is copied in, so that it can be freed."""

    def __init__(self, count: int) -> None:
        self.is_done = np.zeros(count, bool)
        self.leaves: list[np.ndarray] = []
        self.layout: Any = None
        self.errors: dict[int, str] = {}
        self._lock = threading.Lock()

    def missing(self, size: int) -> Iterator[range]:
        """The runs still to make, at most `size` at a time."""
        edges = np.flatnonzero(np.diff(self.is_done, prepend=True, append=True))
        for start, stop in edges.reshape(-1, 2).tolist():
            yield from (range(first, min(first + size, stop)) for first in range(start, stop, size))

    def add(self, batch: Batch) -> None:
        rows = slice(batch.runs.start, batch.runs.stop)
        with self._lock:
            self.is_done[rows] = True
            if batch.error is not None:
                self.errors |= dict.fromkeys(batch.runs, batch.error)
                return
            self.layout = self.layout or batch.layout
            self.leaves = self.leaves or [np.empty((len(self.is_done), *x.shape[1:]), x.dtype) for x in batch.leaves]
            if batch.layout not in (None, self.layout) or len(batch.leaves) != len(self.leaves):
                raise ValueError("The function given as keep= must return the same names for every run.")
            for index, values in enumerate(batch.leaves):
                if values.shape[1:] != self.leaves[index].shape[1:]:
                    values = self._to_one_shape(index, values)
                self.leaves[index][rows] = values

    def verify(self, batch: Batch) -> None:
        """Raise unless these runs, made again, are as the checkpoint held them. They bring the layout that it lacks."""
        run, rows = batch.runs.start, slice(batch.runs.start, batch.runs.stop)
        if batch.error is not None:
            raise ValueError(f"Run {run}, which the checkpoint holds, now fails: {batch.error}")
        if len(batch.leaves) != len(self.leaves) or not all(
            new.shape[1:] != old.shape[1:] or np.allclose(new, old[rows], rtol=1e-5, equal_nan=True)
            for new, old in zip(batch.leaves, self.leaves, strict=True)
        ):
            raise ValueError(
                f"Run {run} now gives other results than the checkpoint holds, so the sim's Python code reads "
                "something that has changed, or draws random numbers of its own. Use a new folder."
            )
        self.layout = batch.layout

    def _to_one_shape(self, index: int, values: np.ndarray) -> np.ndarray:
        """Runs of agents that were given more capacity have longer logs."""
        held = self.leaves[index]
        if values.ndim != held.ndim:
            raise ValueError("The function given as keep= must return the same shapes for every run.")
        shape = tuple(np.maximum(held.shape[1:], values.shape[1:]).tolist())
        size = sum(x.nbytes for x in self.leaves) - held.nbytes + len(held) * np.prod(shape) * held.itemsize
        require_memory(size / 8, f"The results of {len(held):,} runs", "Keep less of each run, with keep=")
        self.leaves[index] = _padded(held, shape)
        return _padded(values, shape)

    def finished(self) -> list[np.ndarray]:
        """The arrays, blank for the runs that raised."""
        for values in self.leaves:
            values[list(self.errors)] = _blank(values)
        return self.leaves


def _blank(values: np.ndarray) -> Any:
    return {"f": np.nan, "b": False}.get(values.dtype.kind, np.array(-1).astype(values.dtype))


def _padded(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if values.shape[1:] == shape:
        return values
    padded = np.full((len(values), *shape), _blank(values), values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded
