"""Handing a sweep's batches to a `concurrent.futures` executor or a Dask client."""

import concurrent.futures as futures
import contextlib
import copy
import dataclasses
import functools
import itertools
import pickle
import queue
import sys
import tempfile
import uuid
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from ..backend.interrupts import next_in
from ..backend.native.shared import kernels_stopped
from ..errors import CapabilityError
from ..options import options
from .jobs import BaseJob
from .placement import refuse_accelerator
from .remote import LOCAL_JOBS, Payload, identity, run_task, serialized_jobs
from .requests import Request
from .result_buffer import Batch

# Enough tasks to fill a large cluster, and few enough to cost its scheduler little.
_MOST_PENDING = 2048


def is_dask(executor: Any) -> bool:
    return "distributed" in sys.modules and isinstance(executor, sys.modules["distributed"].Client)


def check_executor(executor: Any) -> None:
    if not (isinstance(executor, futures.Executor) or is_dask(executor)):
        raise TypeError(f"executor= takes a concurrent.futures executor or a Dask Client, not {executor!r}.")
    if isinstance(executor, futures.ProcessPoolExecutor):
        context = getattr(executor, "_mp_context", None)
        if context is not None and context.get_start_method() in ("fork", "forkserver"):
            raise CapabilityError(
                "This pool forks its workers, and a fork of a process that has started JAX deadlocks. Use "
                "ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))."
            )


def local_job(request: Request, executor: Any) -> BaseJob:
    """`devices=` means each worker's own, so the caller, who only gathers the results, need not have them."""
    model = request.sim.declared_model
    if isinstance(executor, futures.ThreadPoolExecutor):
        job = request.job(model)
        if job.placement.spans_hosts:
            raise CapabilityError("Devices on several hosts must take their batches in order, so leave executor= out.")
        return job
    if not isinstance(request.devices, str | int | None):
        raise CapabilityError("Devices cannot be sent to a worker. With executor=, give devices= a kind or a count.")
    refuse_accelerator(model.solver, request.has_code, request.devices)
    return dataclasses.replace(request, devices=jax.local_devices(backend="cpu")[0]).job(model)


@contextlib.contextmanager
def _task_submitter(
    executor: Any, requests: Sequence[Request], jobs: Sequence[BaseJob]
) -> Iterator[Callable[..., Any]]:
    """A function that submits some runs of a job. The sims, with their networks, are sent as seldom as can be."""
    is_local = isinstance(executor, futures.ThreadPoolExecutor)
    contents = b"" if is_local else serialized_jobs(requests, jobs)
    payload = Payload(uuid.uuid4().hex, jobs[0].has_x64, copy.copy(options), contents)
    with contextlib.ExitStack() as stack:
        # With `devices=`, the caller's jobs are not placed as a worker's would be.
        if is_local or requests[0].devices is None:
            LOCAL_JOBS[payload.token] = jobs
            stack.callback(LOCAL_JOBS.pop, payload.token)
        if is_dask(executor):
            # Unlike scattered data, a task's result is made again if the workers that held it are lost.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                sent = executor.submit(identity, payload, pure=False)
            yield functools.partial(executor.submit, run_task, sent, pure=False)
            return
        if isinstance(executor, futures.ProcessPoolExecutor):
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "sweep"
            path.write_bytes(contents)
            payload = dataclasses.replace(payload, contents=path)
        yield functools.partial(executor.submit, run_task, payload)


def run_on_executor(
    executor: Any, requests: Sequence[Request], jobs: Sequence[BaseJob], tasks: Iterable[tuple[int, range]]
) -> Generator[tuple[int, Batch]]:
    """Each batch as it is finished, with the number of its job. The executor is left open."""
    tasks, finished, waiting = iter(tasks), queue.SimpleQueue[Any](), dict[Any, int]()
    with _task_submitter(executor, requests, jobs) as submit:
        try:
            while True:
                for index, runs in itertools.islice(tasks, _MOST_PENDING - len(waiting)):
                    waiting[future := submit(index, runs)] = index
                    future.add_done_callback(finished.put)
                if not waiting:
                    return
                made = (future := next_in(finished)).result()
                index = waiting.pop(future)
                yield from ((index, batch) for batch in (pickle.loads(made) if isinstance(made, bytes) else made))
        except BaseException as error:
            cancel(executor, list(waiting), isinstance(error, KeyboardInterrupt))
            if isinstance(error, futures.BrokenExecutor):
                error.add_note("A worker of ss.parallel died. With checkpoint=, a new executor goes on from here.")
            raise


def cancel(executor: Any, waiting: list[Any], is_interrupted: bool) -> None:
    if is_dask(executor):
        # A client that has lost its scheduler has nothing to cancel, and its error would hide the first.
        with contextlib.suppress(Exception):
            executor.cancel(waiting)
        return
    running = [future for future in waiting if not future.cancel()]
    if isinstance(executor, futures.ThreadPoolExecutor):
        with kernels_stopped() if is_interrupted else contextlib.nullcontext():
            futures.wait(running)
