"""Compiling once for functions that are made anew at each call, as those of a fit and of `keep=` are.

`jax.jit` knows a function by its identity. Here each is traced again, so that it sees the present values of whatever it
reads, and is known by the program that it lowers to. That saves the compiling, which is most of the time.
"""

import functools
import hashlib
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from ..backend.devices import default_device

# The executables held for later calls. A fit has about five.
_MOST_HELD = 64
_NOT_TRACING = get_opaque_trace_state()


@functools.lru_cache(maxsize=_MOST_HELD)
def _place_for(key: Hashable) -> list[Any]:
    return []


def fresh_jit(function: Callable[..., Any]) -> Any:
    """`jax.jit` under a new identity, so that its traces are dropped when it is.

    JAX holds a trace for as long as its function lives. If the trace led back to that, as a custom derivative's
    closure may, neither would ever be freed.
    """

    def anew(*args: Any) -> Any:
        return function(*args)

    # The text of a program does not say which arguments were dropped from it.
    return jax.jit(anew, keep_unused=True)


def compiler(traced: jax.stages.Traced, devices: tuple[jax.Device, ...]) -> Callable[[], Any]:
    """Lowers a trace of `fresh_jit`, in this thread. What it returns gives the executable, in any thread."""
    lowered = traced.lower()
    text = lowered.as_text()
    parameters = text.partition("@main(")[2].partition("\n")[0].count("%arg")
    # The text leaves out Python's callbacks, and any constants that JAX has made into further parameters.
    if "callback" in text or parameters != lowered.in_tree.num_leaves:
        return lowered.compile
    types = tuple(jax.tree.leaves((lowered.in_avals, lowered.out_info)))
    program = hashlib.sha256(text.encode()).digest(), lowered.in_tree, lowered.out_tree, types
    place = _place_for((program, devices, default_device()))

    def compiled() -> Any:
        if not place:
            place.append(lowered.compile())
        return place[0]

    return compiled


class SharedJit:
    """`jax.jit(function)` on some `devices`, which shares its executables with any function that lowers to the same."""

    def __init__(self, function: Callable[..., Any], devices: tuple[jax.Device, ...] = ()) -> None:
        self._function, self._devices = function, devices
        self._compiled, self._lock = dict[Hashable, Any](), threading.Lock()

    @functools.cached_property
    def _plain(self) -> Any:
        return fresh_jit(self._function)

    def __call__(self, *args: Any) -> Any:
        leaves, tree = jax.tree.flatten(args)
        # An executable cannot be transformed, nor follow an array to a device of its own.
        if get_opaque_trace_state() != _NOT_TRACING or any(getattr(x, "committed", False) for x in leaves):
            return self._plain(*args)
        signature = tree, *map(jax.typeof, leaves), default_device()
        with self._lock:
            if (compiled := self._compiled.get(signature)) is None:
                compiled = self._compiled[signature] = self.compiler(*args)()
        return compiled(*args)

    def compiler(self, *args: Any) -> Callable[[], Any]:
        return compiler(fresh_jit(self._function).trace(*args), self._devices)
