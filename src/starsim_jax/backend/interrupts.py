"""Ctrl-C for work that Python is waiting on: a flag that an ODE's loop reads, and waits that poll."""

import concurrent.futures as futures
import contextlib
import ctypes
import functools
import queue
from typing import Any

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from .arrays import Value
from .devices import default_device, refuse_fork

_ENTRIES = 64
_NOT_TRACING = get_opaque_trace_state()
# On Windows, Ctrl-C does not end a wait for a lock. It is seen between waits of this many seconds.
_POLL = 0.1


@functools.cache
def _flag() -> jax.Array:
    with jax.ensure_compile_time_eval(), jax.default_device(jax.local_devices(backend="cpu")[0]):
        return jax.device_put(np.zeros(_ENTRIES, np.int32)).block_until_ready()


def stop_flag() -> jax.Array | None:
    """An argument for a compiled run, which on the CPU reads this very memory as it goes.

    XLA cannot be told to abandon a call, and a callback within the loop would keep it from being one kernel. It
    is None on an accelerator, and within a transformed function, where it would be a constant.
    """
    refuse_fork()
    return _flag() if get_opaque_trace_state() == _NOT_TRACING and default_device().platform == "cpu" else None


def set_stop_flag(is_raised: bool) -> None:
    if _flag.cache_info().currsize:
        ctypes.memset(_flag().unsafe_buffer_pointer(), is_raised, _flag().nbytes)


def is_stopped(flag: Value, turn: Value) -> Value:
    """Whether Ctrl-C has set the flag.

    Every entry is the same. Reading one by the loop's `turn` keeps the compiler from reading it only once.
    """
    return jax.lax.dynamic_index_in_dim(flag, turn.astype(np.int32) & (_ENTRIES - 1), keepdims=False) != 0


def result_of(future: futures.Future[Any]) -> Any:
    while not future.done():
        futures.wait([future], _POLL)
    return future.result()


def next_in(items: queue.SimpleQueue[Any]) -> Any:
    while True:
        with contextlib.suppress(queue.Empty):
            return items.get(timeout=_POLL)
