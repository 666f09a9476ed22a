"""A whole call of `ss.parallel`: resuming from a checkpoint, and making the other runs here or on an executor."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..workers import Workers, workers
from .batching import threads_for
from .checkpoints import Checkpoint
from .covering import covering
from .executors import batches_from, callers_job, check_executor
from .fingerprints import fingerprint, require_same_on_each_host
from .gathering import Batch, Gathered
from .jobs import BaseJob, Runs
from .keeping import keep_of_each
from .requests import Request, SweepArguments
from .same_R0 import refuse_undone_scenarios


class Sweep:
    """The jobs of some scenarios, checked and ready to start."""

    def __init__(self, sims: Mapping[Any, Any], arguments: SweepArguments) -> None:
        self.executor, folder = arguments.executor, arguments.checkpoint
        keeps = keep_of_each(list(sims.values()), arguments.keep)
        built = (covering(sim, arguments.pars) for sim in sims.values())
        self.requests = [arguments._replace(keep=x).request(sim) for sim, x in zip(built, keeps, strict=True)]
        self.jobs = list(map(self._job, self.requests))
        _refuse_overwriting(self.jobs)
        refuse_undone_scenarios(sims, self.jobs[0].sweep)
        self.threads = threads_for(self.jobs)
        self.gathered = [Gathered(job.count) for job in self.jobs]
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
        return callers_job(request, self.executor)

    def _resume(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        for index, batch in checkpoint.batches():
            self.gathered[index].add(batch)
        for job, gathered in zip(self.jobs, self.gathered, strict=True):
            # Processes make every batch together, so one that any of them lacks is made again.
            gathered.is_done[:] = job.placement.on_each_host(gathered.is_done).all(0)
        spans = [job.to_confirm(each) for job, each in zip(self.jobs, self.gathered, strict=True)]
        with workers("", None, False, self.threads) as pool:
            self._make(spans, self._confirm, pool)

    def _confirm(self, index: int, batch: Batch) -> None:
        self.gathered[index].confirm(batch)

    @property
    def done(self) -> int:
        return sum(int(each.is_done.sum()) for each in self.gathered)

    def _take(self, index: int, batch: Batch) -> None:
        self.gathered[index].add(batch)
        if self.checkpoint is not None:
            self.checkpoint.save(index, batch)

    def _make(self, spans: Sequence[list[range]], take: Callable[[int, Batch], None], workers: Workers) -> None:
        """Each job's spans of runs, here or on the executor."""
        if self.executor is None:
            for index, job in enumerate(self.jobs):
                job.run_here(workers, spans[index], functools.partial(take, index))
        elif tasks := [(index, runs) for index, each in enumerate(spans) for runs in each]:
            with contextlib.closing(batches_from(self.executor, self.requests, self.jobs, tasks)) as batches:
                for index, batch in batches:
                    take(index, batch)
                    workers.tick(len(batch.runs))

    def run(self, verbose: bool) -> list[Runs]:
        spans = [list(each.missing(job.size)) for job, each in zip(self.jobs, self.gathered, strict=True)]
        with workers("runs", sum(job.count for job in self.jobs) - self.done, verbose, self.threads) as pool:
            self._make(spans, self._take, pool)
        return [job.assembled(each) for job, each in zip(self.jobs, self.gathered, strict=True)]


def _refuse_overwriting(jobs: Sequence[BaseJob]) -> None:
    for name in (name for name in jobs[0].sweep if name in jobs[0].model.pars):
        values = [job.model.pars[name] for job in jobs if name in job.sweep]
        if not all(np.array_equal(each, values[0]) for each in values):
            raise ValueError(
                f"The scenarios differ in {name}, but pars= would give them all the same values of it. Make what "
                "differs a factor of its own: beta=0.3 * ss.par(0.8, name='masks')."
            )
