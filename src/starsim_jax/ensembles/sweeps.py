"""A whole call of `ss.parallel`: resuming from a checkpoint, and making the other runs here or on an executor."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..backend.workers import Workers, workers
from ..model.parameters import Par
from ..model.timeline import ON_POINT
from ..program.nodes import walk
from .batching import read_sweep, threads_for
from .checkpoints import Checkpoint
from .executors import check_executor, local_job, run_on_executor
from .fingerprints import fingerprint, require_same_on_each_host
from .jobs import BaseJob, Runs
from .keep import keep_of_each
from .requests import Request, SweepArguments
from .result_buffer import Batch, ResultBuffer
from .same_R0 import refuse_undone_scenarios


class Sweep:
    """The jobs of some scenarios, checked and ready to start."""

    def __init__(self, sims: Mapping[Any, Any], arguments: SweepArguments) -> None:
        self.executor, folder = arguments.executor, arguments.checkpoint
        keeps = keep_of_each(list(sims.values()), arguments.keep)
        built = (with_bounds_for_sweep(sim, arguments.pars) for sim in sims.values())
        self.requests = [arguments._replace(keep=x).request(sim) for sim, x in zip(built, keeps, strict=True)]
        self.jobs = list(map(self._job, self.requests))
        _refuse_overwriting(self.jobs)
        refuse_undone_scenarios(sims, self.jobs[0].sweep)
        self.threads = threads_for(self.jobs)
        self.buffers = [ResultBuffer(job.count) for job in self.jobs]
        self.checkpoint: Checkpoint | None = None
        if folder is not None or self.jobs[0].placement.spans_hosts:
            parts = fingerprint(dict(zip(sims, self.jobs, strict=True)))
            require_same_on_each_host(self.jobs[0], parts | {"has a checkpoint": str(folder is not None)})
            if folder is not None:
                self._resume(Checkpoint(folder, parts))

    def _job(self, request: Request) -> BaseJob:
        if self.executor is None:
            return request.job(request.sim.declared_model)
        check_executor(self.executor)
        return local_job(request, self.executor)

    def _resume(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        for index, batch in checkpoint.batches():
            self.buffers[index].add(batch)
        for job, buffer in zip(self.jobs, self.buffers, strict=True):
            # Processes make every batch together, so one that any of them lacks is made again.
            buffer.is_done[:] = job.placement.on_each_host(buffer.is_done).all(0)
        spans = [job.runs_to_verify(each) for job, each in zip(self.jobs, self.buffers, strict=True)]
        with workers("", None, False, self.threads) as pool:
            self._make(spans, self._verify, pool)

    def _verify(self, index: int, batch: Batch) -> None:
        self.buffers[index].verify(batch)

    @property
    def done(self) -> int:
        return sum(int(each.is_done.sum()) for each in self.buffers)

    def _take(self, index: int, batch: Batch) -> None:
        self.buffers[index].add(batch)
        if self.checkpoint is not None:
            self.checkpoint.save(index, batch)

    def _make(self, spans: Sequence[list[range]], take: Callable[[int, Batch], None], workers: Workers) -> None:
        """Each job's spans of runs, here or on the executor."""
        if self.executor is None:
            for index, job in enumerate(self.jobs):
                job.run_locally(workers, spans[index], functools.partial(take, index))
        elif tasks := [(index, runs) for index, each in enumerate(spans) for runs in each]:
            with contextlib.closing(run_on_executor(self.executor, self.requests, self.jobs, tasks)) as batches:
                for index, batch in batches:
                    take(index, batch)
                    workers.tick(len(batch.runs))

    def run(self, verbose: bool) -> list[Runs]:
        spans = [list(each.missing(job.size)) for job, each in zip(self.jobs, self.buffers, strict=True)]
        with workers("runs", sum(job.count for job in self.jobs) - self.done, verbose, self.threads) as pool:
            self._make(spans, self._take, pool)
        return [job.assemble(each) for job, each in zip(self.jobs, self.buffers, strict=True)]


def _refuse_overwriting(jobs: Sequence[BaseJob]) -> None:
    for name in (name for name in jobs[0].sweep if name in jobs[0].model.pars):
        values = [job.model.pars[name] for job in jobs if name in job.sweep]
        if not all(np.array_equal(each, values[0]) for each in values):
            raise ValueError(
                f"The scenarios differ in {name}, but pars= would give them all the same values of it. Make what "
                "differs a factor of its own: beta=0.3 * ss.par(0.8, name='masks')."
            )


# A sweep's values are known before it runs, so its conveyors and inner steps can be built for all of them.


def with_bounds_for_sweep(sim: Any, pars: Any) -> Any:
    """The sim; or, if the sweep takes a delay beyond what the sim's steps can follow, a copy with bounds for it."""
    lowered, bounded = sim.lowered, dict[str, Any]()
    if not (lowered.dwell_limits or lowered.whole_delays) or not hasattr(pars, "items") or lowered.python_parts:
        return sim
    sweep = read_sweep(sim.declared_model, pars)
    for lengths in lowered.whole_delays:
        for node in (node for node in walk([lengths]) if node.op == "par" and node.data in sweep):
            swept = np.unique(sweep[node.data][np.isfinite(sweep[node.data])])
            tried = (lowered.number(lengths, {node: np.full(node.shape, value)}) for value in swept)
            if any(x is not None and not _is_whole(x / lowered.program.stepped.timeline.dt) for x in tried):
                bounded[node.data] = _ends(swept, lowered.parameters[node.data].value)
    for check in lowered.dwell_limits:
        nodes = [node for node in walk([check.value]) if node.op == "par" and node.data in sweep]
        ends = {node: _ends(sweep[node.data], lowered.parameters[node.data].value) for node in nodes}
        corners: list[dict[Any, Any]] = [{}]
        for node, both in ends.items():
            corners = [corner | {node: np.full(node.shape, end)} for corner in corners for end in both]
        values = (lowered.number(check.value, corner) for corner in corners)
        if any(x is not None and (x.min() < check.low or x.max() > check.high) for x in values):
            bounded |= {node.data: both for node, both in ends.items()}
    changes = {name: Par(lowered.parameters[name].value, bounds=both) for name, both in bounded.items()}
    return sim.new(pars=changes) if changes else sim


def _is_whole(steps: np.ndarray) -> bool:
    return bool((abs(steps - steps.round()) <= ON_POINT).all())


def _ends(swept: np.ndarray, declared: Any) -> tuple[Any, Any]:
    """The least and the most. Values that no conveyor could follow are left to fail their own runs."""
    values = np.append(swept[np.isfinite(swept) & (swept > 0)], declared)
    return values.min(), values.max()
