"""Compiling each program once, for this process and later ones.

A program is known by the text that it lowers to, which holds every constant that is compiled in. So
whatever is loaded was made from the very program that this process has just lowered, and a native
kernel's number in it means what it means here.
"""

import collections
import contextlib
import functools
import gc
import hashlib
import os
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, cast

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.extend.backend import get_compile_options, register_backend_cache
from jax.extend.core import get_opaque_trace_state
from jax.interpreters import partial_eval as pe

from ..options import cores
from . import disk_cache
from .arrays import is_traced
from .calling_thread import compiled_in_place, loaded_in_place
from .devices import default_device
from .waits import waiting

try:
    # The settings that JAX's own caches of traces go by.
    from jax._src.config import trace_context
except ImportError:
    # No two calls then count as alike, which costs only time.
    trace_context = object  # type: ignore[assignment]

# What is raised where JAX has changed a part that is not public. A program is then compiled as `jax.jit` would.
_CHANGED = AttributeError, ImportError, KeyError, TypeError
# The executables held for later calls. A fit has about five.
_MOST_HELD = 64
_NOT_TRACING = get_opaque_trace_state()
# Before `jax.Inline`, True meant this.
_AS_TRACED: Any = getattr(getattr(jax, "Inline", None), "JAX_EARLY", True)
COMPILING = "Compiling for this model"
_OF_TRACES = weakref.WeakKeyDictionary[Any, dict[Hashable, Callable[..., Any]]]()
_JAX_EVENTS, _HIT = collections.Counter[str](), "/jax/compilation_cache/cache_hits"
jax.monitoring.register_event_listener(lambda event, **_: _JAX_EVENTS.update([event]))


@functools.lru_cache(maxsize=_MOST_HELD)
def _place_for(key: Hashable) -> list[Any]:
    return []


@functools.lru_cache(maxsize=4 * _MOST_HELD)
def _last_for(key: Hashable) -> list[Any]:
    return []


register_backend_cache(_place_for, "starsim-jax's executables")
register_backend_cache(_last_for, "starsim-jax's last calls")


def is_tracing() -> bool:
    return get_opaque_trace_state() != _NOT_TRACING


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """The wait for a trace or a lowering, during which Python does not look for garbage.

    They make very many objects and keep most of them, so those searches find little, in a tenth of the time.
    """
    # Only the thread that turned it off turns it on.
    was_collecting = gc.isenabled()
    try:
        if was_collecting:
            gc.disable()
        with waiting(COMPILING):
            yield
    finally:
        if was_collecting:
            gc.enable()


def fresh_jit(function: Callable[..., Any]) -> Any:
    """`jax.jit` under a new identity, so that its traces are dropped when it is.

    JAX holds a trace for as long as its function lives. If the trace led back to that, as a custom derivative's
    closure may, neither would ever be freed.
    """

    def anew(*args: Any) -> Any:
        return function(*args)

    return jax.jit(anew)


def compiler(traced: jax.stages.Traced, devices: tuple[jax.Device, ...], is_brief: bool = False) -> Callable[[], Any]:
    """Lowers a trace of `fresh_jit`, in this thread. What it returns gives the executable, in any thread.

    One that `is_brief`, and whose caller always waits for it, runs in the caller's thread.
    """
    with tracing():
        lowered = traced.lower()
        text = lowered.as_text()
    # Python's callbacks are in the text only by an address or a number.
    if "callback" in text:
        return waiting(COMPILING)(lowered.compile)
    try:
        lowering = cast(Any, lowered)._lowering
        # The text does not say which arguments were dropped from it.
        used, constants = sorted(lowering.compile_args["kept_var_idx"]), lowering.const_args
    except _CHANGED:
        return waiting(COMPILING)(lowered.compile)
    types = [(x.shape, str(x.dtype), x.weak_type) for x in (*traced.jaxpr.in_avals, *traced.jaxpr.out_avals)]
    program, device = hashlib.sha256(f"{text}{used}{types}".encode()).hexdigest(), default_device()
    is_kept = set(devices) <= {device} and jax.process_count() == 1
    in_place = is_brief and is_kept and device.platform == "cpu"
    place = _place_for((program, devices, device, in_place))

    @waiting(COMPILING)
    def compiled() -> Any:
        try:
            if not place:
                place.append(_through_disk(lowered, program, device, in_place) if is_kept else _compiled(lowered))
            # From jax 0.12, large constants are arguments too. Each lowering brings its own.
            return _callable(lowered, place[0], constants)
        except _CHANGED:
            return lowered.compile()

    return compiled


def _compiled(lowered: jax.stages.Lowered, in_place: bool = False) -> Any:
    return compiled_in_place(lowered) if in_place else lowered.compile()._executable


def _callable(lowered: jax.stages.Lowered, code: Any, constants: list[Any]) -> jax.stages.Compiled:
    return jax.stages.Compiled(code, constants, lowered.args_info, lowered.out_tree)


def _surroundings(device: jax.Device) -> Any:
    """All that machine code depends on, besides its program."""
    from jaxlib.xla_client import get_topology_for_devices

    versions = sys.version, jax.__version__, jaxlib.__version__, device.client.platform_version
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
    settings = get_compile_options(1, 1, backend=device.client).SerializeAsString()
    # A CPU's topology has its model and its instruction sets. XLA cuts large operations up for the cores.
    processor = (get_topology_for_devices([device]).fingerprint(), cores()) if device.platform == "cpu" else None
    return versions, flags, settings, device.platform, device.device_kind, device.id, processor


def _through_disk(lowered: jax.stages.Lowered, program: str, device: jax.Device, in_place: bool) -> Any:
    key = None
    # A backend may be unable to say what it is, and then nothing of it is kept.
    with contextlib.suppress(Exception):
        key = hashlib.sha256(repr((program, _surroundings(device))).encode()).hexdigest()
    if key is None or not disk_cache.is_usable():
        return _compiled(lowered, in_place)
    if (contents := disk_cache.load(key)) is not None:
        if in_place:
            with contextlib.suppress(Exception):
                return loaded_in_place(contents, device)
        # Whatever JAX refuses to load or to write, as a plugin may, is only compiled again.
        with contextlib.suppress(Exception):
            return deserialize_and_load(
                contents, lowered.in_tree, lowered.out_tree, device.client, [device]
            )._executable
    hits, code = _JAX_EVENTS[_HIT], _compiled(lowered, in_place)
    # What JAX has loaded from a cache of its own would be written without its machine code.
    if _JAX_EVENTS[_HIT] == hits:
        with contextlib.suppress(Exception):
            disk_cache.save(key, serialize(_callable(lowered, code, []))[0])
    return code


def _may_hold_dates(constant: Any) -> bool:
    """Masks and lone indices are structure, which XLA makes use of."""
    return np.ndim(constant) == 1 and jnp.issubdtype(constant.dtype, jnp.number if constant.size > 1 else jnp.floating)


def executable(traced: jax.stages.Traced, leaves: list[Any], devices: tuple[jax.Device, ...]) -> Callable[..., Any]:
    """A trace, compiled, as a function of the leaves of its arguments.

    The vectors among its constants are passed to the executable, and not compiled in. Dates reach a solver as such
    vectors, with an entry for each step, so models that differ only in their dates share one executable.
    """
    made, where = _OF_TRACES.setdefault(traced.jaxpr, {}), (devices, default_device())
    if where in made:
        return made[where]
    whole, out_tree = traced.jaxpr, jax.tree.structure(traced.out_info)
    jaxpr, is_read, is_used = pe.dce_jaxpr_consts(whole.jaxpr, [True] * len(whole.jaxpr.outvars))
    constants = [x for x, read in zip(whole.consts, is_read, strict=True) if read]
    passed = {i: x for i, x in enumerate(constants) if _may_hold_dates(x) and len(devices) == 1}
    vectors = jax.device_put(list(passed.values()))

    def flat(*args: Any) -> Any:
        values = dict(enumerate(constants)) | dict(zip(passed, args, strict=False))
        used = (x for x, used in zip(args[len(passed) :], is_used, strict=True) if used)
        return jax.core.eval_jaxpr(jaxpr, list(values.values()), *used)

    with tracing():
        finish = compiler(fresh_jit(flat).trace(*vectors, *leaves), devices)
    compiled = finish()
    return made.setdefault(where, lambda *leaves: jax.tree.unflatten(out_tree, compiled(*vectors, *leaves)))


class KeptJit:
    """`jax.jit(function)`, of which the first `statics` arguments are static, compiled by `executable`."""

    def __init__(self, function: Callable[..., Any], statics: int = 0) -> None:
        # Within another trace, its constants become that one's, which can then pass them too.
        self._plain, self._statics = jax.jit(function, static_argnums=range(statics), inline=_AS_TRACED), statics

    def __call__(self, *args: Any) -> Any:
        # An executable cannot be run again one operation at a time, to find where a NaN arose.
        if is_tracing() or jax.debug_nans.value or jax.debug_infs.value:
            return self._plain(*args)
        leaves, tree = jax.tree.flatten(args[self._statics :])
        last = _last_for((self, args[: self._statics], tree, trace_context()))
        if last:
            # An executable checks the types and devices of its arguments far faster than Python could.
            try:
                return last[0](*leaves)
            except (TypeError, ValueError):
                pass
        device = default_device()
        is_elsewhere = any(is_traced(x) or (getattr(x, "committed", False) and x.devices() != {device}) for x in leaves)
        if is_elsewhere or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return self._plain(*args)
        with tracing():
            traced = self._plain.trace(*args)
        last[:] = [compiled := executable(traced, leaves, (device,))]
        return compiled(*leaves)
