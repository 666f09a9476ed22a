"""Running a model many times: in compiled batches that fit a memory budget, keeping only what is asked for."""

import copy
import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, UInt32

from ..backend.arrays import Value
from ..backend.compiling import COMPILING, executable, fresh_jit
from ..backend.devices import is_out_of_memory, on_every, on_first, put_on, split_between
from ..backend.interrupts import stop_flag
from ..backend.waits import waiting
from ..backend.workers import Workers
from ..model.parameters import plain_value
from ..model.units import Quantity
from ..options import options, require_memory
from ..program.held_steps import rows_held
from ..program.names import read_by_runs, resolve_parameter
from ..program.shapes import Key
from ..results.results import Results
from ..solvers.abm import working_numbers
from ..solvers.model import Model, run_size
from .jobs import BaseJob, Runs
from .keep import Keep, kept_of
from .placement import Placement, placed
from .result_buffer import Batch, ResultBuffer

# A run holds about this many copies of its results while it works.
_COPIES = 3


def read_sweep(model: Model, pars: Any) -> dict[str, np.ndarray]:
    """The values of a sweep by full name, with the points along their first axis."""
    if pars is None:
        return {}
    if not hasattr(pars, "items"):
        raise TypeError(
            f"pars= takes a dict of arrays by name, such as dict(beta=[0.2, 0.3]), not {type(pars).__name__}."
        )
    parameters, sweep = {parameter.name: parameter for parameter in model.program.parameters}, {}
    for name, given in read_by_runs(pars).items():
        full = resolve_parameter(name, parameters)
        if full in sweep:
            raise ValueError(f"{full} is given twice, under two names.")
        sweep[full] = np.asarray(
            [plain_value(x, parameters[full].unit, name) for x in given]
            if isinstance(given, list | tuple) and any(isinstance(x, Quantity) for x in given)
            else plain_value(given, parameters[full].unit, name),
            float,
        )
        if not sweep[full].ndim or not len(sweep[full]):
            raise ValueError(f"pars= needs a list of values for {name}. To set one value, use sim.new(pars=...).")
    require_equal_lengths(sweep)
    return sweep


def require_equal_lengths(sweep: Mapping[str, np.ndarray]) -> None:
    if len({len(values) for values in sweep.values()}) > 1:
        lengths = ", ".join(f"{len(values)} of {name}" for name, values in sweep.items())
        raise ValueError(
            f"pars= has {lengths}. Run i takes the i-th of each, so they must be equally many. "
            "For every combination, flatten the arrays of np.meshgrid."
        )


def _batch(
    model: Model,
    pars: dict[str, Float[Array, "runs ..."]],
    keys: UInt32[Array, "runs 2"],
    flag: Value,
    keep: Keep,
    placement: Placement,
) -> Any:
    """Each device runs its own lanes. Left to XLA, they would meet at every step of a loop."""

    def one(values: dict[str, Value], key: Key) -> Any:
        return kept_of(model.stoppable(values, key, flag), keep, model.solver.is_random)

    outputs = split_between(placement.devices, one)(pars, keys)
    return on_every(placement.devices, outputs) if placement.spans_hosts else outputs


_batch_of_names = jax.jit(_batch, static_argnames=("keep", "placement"))


class _CompiledBatch:
    """The function that makes `size` runs of a model. It is compiled on first use."""

    def __init__(self, job: "Job", model: Model, size: int) -> None:
        self.model, self.size, self._devices = model, size, job.placement.devices
        self._unseeded = put_on(self._devices, model.seeded(None)[0])
        is_stoppable = job.placement.is_cpu and len(self._devices) == 1 and not model.solver.is_random
        self._flag = put_on(self._devices, stop_flag()) if is_stoppable else None
        arguments = self._arguments(job.inputs(np.zeros(size, int)))
        static: dict[str, Any] = dict(keep=job.keep, placement=Placement(self._devices))
        with on_first(self._devices), waiting(COMPILING):
            if callable(job.keep):
                # In JAX's own cache, the function would stay alive with all that it closes over, and grow stale.
                traced = fresh_jit(functools.partial(_batch, **static)).trace(*arguments)
            else:
                traced = _batch_of_names.trace(*arguments, **static)
        self._compiler = functools.partial(executable, traced, devices=self._devices)
        self.layout = jax.tree.structure(traced.out_info)
        self.kept = sum(math.prod(x.shape[1:]) for x in jax.tree.leaves(traced.out_info))
        self._compiled: Any = None
        self._lock = threading.Lock()

    def _arguments(self, inputs: Any) -> tuple[Any, ...]:
        placed_inputs = put_on(self._devices, inputs, is_split=True) if len(self._devices) > 1 else inputs
        return self._unseeded, *placed_inputs, self._flag

    def __call__(self, inputs: Any) -> Any:
        leaves = jax.tree.leaves(self._arguments(inputs))
        with self._lock, on_first(self._devices):
            self._compiled = self._compiled or self._compiler(leaves)
        return jax.device_get(self._compiled(*leaves))


def _working_numbers(model: Model) -> int:
    program = model.program.stepped
    held = run_size(model) * rows_held(program) // program.timeline.declared.steps
    return _COPIES * held + working_numbers(model.solver, program)


class Job(BaseJob):
    """The runs of one model, ready to start. `keys` has one for each run."""

    def __init__(
        self,
        model: Model,
        replicates: int,
        sweep: Mapping[str, np.ndarray],
        keep: Keep,
        keys: np.ndarray | None = None,
        placement: Placement | None = None,
    ) -> None:
        super().__init__(model, replicates, sweep, keys, placement or placed(model.solver, has_code=False))
        self.keep, self._lock = keep, threading.Lock()
        self._batcher = _CompiledBatch(self, model, self._size_for(model, self.placement))
        kept = self._batcher.kept
        if not self.placement.is_cpu and self._batcher.size > (most := self.placement.largest_batch_for_host(kept)):
            self._batcher = _CompiledBatch(self, model, most)
        self.size = self._batcher.size
        self.numbers = self.count * (kept + 1 + sum(x[0].size for x in sweep.values()))
        self.working = self.size * (_working_numbers(model) if self.placement.is_cpu else kept)

    def again(self, sweep: Mapping[str, np.ndarray], keys: np.ndarray) -> "Job":
        """The job for other values and keys of the same shapes, with nothing more to trace."""
        other = copy.copy(self)
        other.model, other.sweep, other.keys = self._batcher.model, sweep, keys
        return other

    def _size_for(self, model: Model, placement: Placement) -> int:
        return placement.size_for(self.count, _working_numbers(model), model.solver.is_native)

    def batches(self, runs: range) -> Iterator[Batch]:
        while runs:
            with jax.enable_x64(self.has_x64):
                batch = self._try_batch(runs)
            if batch is not None:
                yield batch
                runs = runs[len(batch.runs) :]

    def _try_batch(self, runs: range) -> Batch | None:
        """The first of these runs; or None if they are to be tried again, fewer at once or with more capacity."""
        batcher = self._batcher
        runs = runs[: batcher.size]
        try:
            # A short batch is filled out by repeating its last run.
            outputs = batcher(self.inputs(np.minimum(runs.start + np.arange(batcher.size), runs[-1])))
        except jax.errors.JaxRuntimeError as error:
            if not is_out_of_memory(error):
                raise
            self._replace(batcher, batcher.model, self._halved(batcher.size, error))
            return None
        if larger := batcher.model.with_more_capacity(outputs[1]):
            size = self._size_for(larger, dataclasses.replace(self.placement, batch_size=None))
            self._replace(batcher, larger, min(size, batcher.size))
            return None
        return Batch(runs, [values[: len(runs)] for values in jax.tree.leaves(outputs)])

    def _halved(self, size: int, error: Exception) -> int:
        kind = self.placement.devices[0].platform.upper()
        if size == len(self.placement.devices):
            raise MemoryError(
                f"Even one run does not fit in the {kind}'s free memory. Use fewer groups or steps, or other devices=."
            ) from error
        if self.placement.spans_hosts:
            # The other processes may not have failed, and would go on with the old size.
            raise MemoryError(
                f"A batch of {size:,} runs does not fit in the {kind}s' free memory. Use a smaller batch_size=."
            ) from error
        return self.placement.rounded_to_devices(size // 2)

    def _replace(self, batcher: _CompiledBatch, model: Model, size: int) -> None:
        with self._lock:
            # Another thread may have met the same trouble first.
            if self._batcher is batcher:
                self._batcher = _CompiledBatch(self, model, size)

    def dispatch(self, workers: Workers, make: Callable[[range], None], spans: Iterable[range]) -> None:
        if self.placement.uses_threads:
            workers.map(make, spans)
        else:
            # Not in this thread, which must stay free to hear Ctrl-C.
            workers.map(lambda each: list(map(make, each)), [spans])

    def fingerprint_parts(self) -> dict[str, Any]:
        if not callable(self.keep):
            return {"keep=": self.keep}
        # Its trace holds every number that it reads, from wherever.
        results = jax.eval_shape(lambda model: model(), self.model)
        traced, shapes = jax.make_jaxpr(lambda x: kept_of(x, self.keep, False)[0], return_shape=True)(results)
        return {"keep=": (traced, [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(shapes)])}

    def assemble(self, buffer: ResultBuffer) -> Runs:
        kept, status, fates = jax.tree.unflatten(self._batcher.layout, buffer.finished())
        pars, keys = self.inputs(np.arange(self.count))
        results = kept if callable(self.keep) else self._as_results(kept, status, pars)
        return Runs(self._batcher.model, results, status, fates, pars, keys, self.replicates, {})

    def _as_results(self, kept: list[dict[str, Any]], status: np.ndarray, pars: dict[str, np.ndarray]) -> Results:
        model = self.model
        values, t, constants = jax.tree.map(
            self.for_each_run, (model.pars, model.program.timeline.points, model.constants)
        )
        for name, swept in pars.items():
            values[name] = np.broadcast_to(
                swept.reshape(swept.shape + (1,) * (values[name].ndim - swept.ndim)), values[name].shape
            )
        return Results(t, status, kept[0], values, constants, model.program, kept[1])  # type: ignore[arg-type]


def threads_for(jobs: list[Any]) -> int:
    """As many threads as the memory limit allows. Refuses jobs whose results alone would pass it."""
    kept, working = sum(job.numbers for job in jobs), max(job.working for job in jobs)
    what = f"The results of {sum(job.count for job in jobs):,} runs"
    require_memory(kept + working, what, "Keep less of each run, with keep=, or make fewer")
    return max(min(options.threads(), int((options.max_memory / 8 - kept) // working)), 1)
