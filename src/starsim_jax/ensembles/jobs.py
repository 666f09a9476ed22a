"""The interface of a job: it makes any of its runs on request, and lists its inputs for a checkpoint's fingerprint."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, Shaped, UInt32

from ..backend.arrays import Value
from ..backend.random_keys import key_words, replicate_keys
from ..backend.workers import Workers
from ..results.outbreak_size import Fate
from ..solvers.model import Model
from .placement import Placement
from .result_buffer import Batch, ResultBuffer


class Runs(NamedTuple):
    """The runs of one model: `replicates` at each point of a sweep, side by side along one axis.

    `errors` holds what the code of each run raised, if it did.
    """

    model: Model
    results: Any
    status: Int[np.ndarray, " runs"]
    fates: dict[str, Fate]
    pars: dict[str, np.ndarray]
    keys: UInt32[np.ndarray, "runs 2"]
    replicates: int
    errors: dict[int, str]

    def problem(self, run: int) -> str:
        return self.errors.get(run) or self.model.problem(int(self.status[run]))


class BaseJob(ABC):
    """The runs of one model that are still to be made, in batches.

    `size` runs are made at a time, holding `working` numbers. The results of all `count` hold `numbers`.
    """

    size: int
    working: float
    numbers: float

    def __init__(
        self,
        model: Model,
        replicates: int,
        sweep: Mapping[str, np.ndarray],
        keys: np.ndarray | None,
        placement: Placement,
    ) -> None:
        self.model, self.replicates, self.sweep, self.keys, self.placement = model, replicates, sweep, keys, placement
        self.count = replicates * max(map(len, sweep.values()), default=1)
        # `jax.enable_x64` holds only in the thread that it was entered in.
        self.has_x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]

    def inputs(self, runs: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The values and the key of each of these runs, which depend on nothing but its number."""
        points, replicates = np.divmod(runs, self.replicates)
        keys = replicate_keys(key_words(self.model.seed), replicates) if self.keys is None else self.keys[runs]
        return {name: values[points] for name, values in self.sweep.items()}, keys

    def runs_to_verify(self, saved: ResultBuffer) -> list[range]:
        """The runs from a checkpoint to make again and compare, where the fingerprint could miss a change."""
        return []

    def for_each_run(self, value: Value) -> Shaped[np.ndarray, "runs ..."]:
        return np.broadcast_to(np.asarray(value), (self.count, *np.shape(value)))

    @abstractmethod
    def batches(self, runs: range) -> Iterator[Batch]:
        """These runs, in order. Any thread may ask."""

    @abstractmethod
    def assemble(self, buffer: ResultBuffer) -> Runs:
        """The runs, once all have been gathered."""

    @abstractmethod
    def dispatch(self, workers: Workers, make: Callable[[range], None], spans: Iterable[range]) -> None:
        """Call `make` for each span, on as many of the pool's threads as suit this job."""

    @abstractmethod
    def fingerprint_parts(self) -> dict[str, Any]:
        """By name, what decides the results besides the model, the sweep and the keys."""

    def run_locally(self, workers: Workers, spans: Iterable[range], take: Callable[[Batch], None]) -> None:
        def make(runs: range) -> None:
            workers.tick()
            for batch in self.batches(runs):
                # After Ctrl-C this raises, so that runs that were cut short are not taken for failures.
                workers.tick(len(batch.runs))
                take(batch)

        self.dispatch(workers, make, spans)

    def run(self, workers: Workers) -> Runs:
        buffer = ResultBuffer(self.count)
        self.run_locally(workers, list(buffer.missing(self.size)), buffer.add)
        return self.assemble(buffer)
