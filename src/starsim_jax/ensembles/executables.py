"""Compiling once for functions that are made anew at each call, as those of a fit and of `keep=` are.

`jax.jit` knows a function by its identity. Here each is traced again, so that it sees the present values of whatever it
reads, and is known by the program that it lowers to. That saves the compiling, which is most of the time.
"""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax

from ..backend.compiling import compiler, fresh_jit, is_tracing, tracing
from ..backend.devices import default_device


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
        if is_tracing() or any(getattr(x, "committed", False) for x in leaves):
            return self._plain(*args)
        signature = tree, *map(jax.typeof, leaves), default_device()
        with self._lock:
            if (compiled := self._compiled.get(signature)) is None:
                compiled = self._compiled[signature] = self.compiler(*args)()
        return compiled(*args)

    def compiler(self, *args: Any, is_brief: bool = False) -> Callable[[], Any]:
        with tracing():
            return compiler(fresh_jit(self._function).trace(*args), self._devices, is_brief)
