"""Calls of a function on sims, made by a `concurrent.futures` executor or a Dask client."""

import concurrent.futures as futures
import copy
import dataclasses
import functools
import pickle
import queue
from collections.abc import Callable, Generator, Sequence
from typing import Any

import jax

from ..backend.interrupts import next_in
from ..options import Options, options
from .executors import cancel, is_dask
from .remote import pickled_with_sims


def _call(contents: bytes, has_x64: bool, settings: Options) -> Any:
    jax.config.update("jax_enable_x64", has_x64)
    for field in dataclasses.fields(options):
        setattr(options, field.name, getattr(settings, field.name))
    return pickle.loads(contents)()


def call_on_executor(executor: Any, calls: Sequence[Callable[[], Any]], sim_type: type) -> Generator[Any]:
    """What each call returns, as it is finished. The executor is left open."""
    finished, waiting = queue.SimpleQueue[Any](), list[Any]()
    submit = functools.partial(executor.submit, pure=False) if is_dask(executor) else executor.submit
    try:
        for call in calls:
            if isinstance(executor, futures.ThreadPoolExecutor):
                waiting.append(submit(call))
            else:
                contents = pickled_with_sims(call, sim_type)
                waiting.append(submit(_call, contents, jax.config.read("jax_enable_x64"), copy.copy(options)))
            waiting[-1].add_done_callback(finished.put)
        for _ in calls:
            yield next_in(finished).result()
    except BaseException as error:
        cancel(executor, waiting, isinstance(error, KeyboardInterrupt))
        if isinstance(error, futures.BrokenExecutor):
            error.add_note("A worker died. With checkpoint=, a new executor goes on from here.")
        raise
