"""What `devices=` means, wherever it is taken; and refusing to compute in a forked process."""

import contextlib
import numbers
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np

# JAX's public functions would start a backend in order to answer.
from jax._src.xla_bridge import backends_are_initialized

from ..errors import CapabilityError, unknown

_KINDS = ("cpu", "gpu", "tpu")
_REMEDIES = {
    "cpu": "If JAX_PLATFORMS is set, add cpu to it.",
    "gpu": "If this machine has one, pip install 'jax[cuda12]<0.12'. Otherwise leave devices= out.",
    "tpu": "If this machine has one, install JAX for it: pip install 'jax[tpu]'. Otherwise leave devices= out.",
}


def default_device() -> jax.Device:
    """Where JAX puts new work, which `jax.default_device` can change."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def on_cpu(is_needed: bool = True) -> contextlib.AbstractContextManager[Any]:
    """A context in which new work stays on the CPU of a machine that has an accelerator."""
    refuse_fork()
    is_moved = is_needed and default_device().platform != "cpu"
    return jax.default_device(jax.local_devices(backend="cpu")[0]) if is_moved else contextlib.nullcontext()


def on_first(devices: tuple[jax.Device, ...]) -> contextlib.AbstractContextManager[Any]:
    """A context in which work is traced for these devices, and by default goes to this process's first."""
    first = next(each for each in devices if each.process_index == jax.process_index())
    return contextlib.nullcontext() if first == default_device() else jax.default_device(first)


def split_between(devices: tuple[jax.Device, ...], function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` under `vmap`, with each device taking its share of the first axis. It may close over other values."""
    if len(devices) == 1:
        return jax.vmap(function)
    mesh, split = _mesh(devices), jax.P("lanes")
    # The check would refuse a loop in a user's function that starts from a constant.
    return jax.shard_map(jax.vmap(function), mesh=mesh, in_specs=split, out_specs=split, check_vma=False)


def on_every(devices: tuple[jax.Device, ...], tree: Any) -> Any:
    """Copy a pytree to each device, under `jit`, since a process can read only its own."""
    everywhere = jax.NamedSharding(_mesh(devices), jax.P())
    return tree if len(devices) == 1 else jax.lax.with_sharding_constraint(tree, everywhere)


def put_on(devices: tuple[jax.Device, ...], tree: Any, is_split: bool = False) -> Any:
    """Copy a pytree to each device, outside `jit`; or with `is_split`, give each a share of the first axis."""
    refuse_fork()
    if len(devices) == 1:
        return jax.device_put(tree, devices[0])
    sharding = jax.NamedSharding(_mesh(devices), jax.P("lanes") if is_split else jax.P())
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), jax.tree.map(np.asarray, tree)
    )


def _mesh(devices: tuple[jax.Device, ...]) -> jax.sharding.Mesh:
    return jax.sharding.Mesh(np.array(devices), ("lanes",))


def require_even(count: int, what: str, devices: tuple[jax.Device, ...]) -> None:
    if count % len(devices):
        nearest = -(-count // len(devices)) * len(devices)
        raise ValueError(
            f"{count:,} {what} cannot be shared evenly between {len(devices)} devices. Use {what}={nearest}."
        )


def named(devices: tuple[jax.Device, ...]) -> str:
    kind = devices[0].platform.upper()
    which = f"the {kind}" if len(devices) == 1 else f"{len(devices)} {kind} devices"
    return which if kind == "CPU" else f"{which} ({devices[0].device_kind})"


def read_devices(given: Any) -> tuple[jax.Device, ...]:
    """The devices that `devices=` names.

    None is JAX's default device. 'cpu', 'gpu' and 'all' are all of a kind, and a count is the first so many.

    After `jax.distributed.initialize`, all but None take in the devices of the other processes too.
    """
    if given is None:
        return (default_device(),)
    if isinstance(given, str):
        return _of_kind(given)
    if isinstance(given, numbers.Integral) and not isinstance(given, bool):
        return _first(int(given))
    devices = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not devices or not all(isinstance(each, jax.Device) for each in devices):
        raise TypeError(f"devices= takes 'cpu', 'gpu', 'all', a count, or some of jax.devices(), not {given!r}.")
    if len(set(devices)) < len(devices):
        raise ValueError("devices= names a device twice.")
    if len(kinds := sorted({each.platform for each in devices})) > 1:
        raise ValueError(f"devices= mixes {' and '.join(kinds)}. Give devices of one kind.")
    return devices


def _of_kind(kind: str) -> tuple[jax.Device, ...]:
    if kind == "all":
        return tuple(jax.devices(default_device().platform))
    if kind not in _KINDS:
        raise ValueError(unknown("kind of device", kind, [*_KINDS, "all"]))
    try:
        return tuple(jax.devices(kind))
    except RuntimeError:
        raise CapabilityError(f"devices={kind!r}, but JAX finds no {kind.upper()} here. {_REMEDIES[kind]}") from None


def _first(count: int) -> tuple[jax.Device, ...]:
    devices = _of_kind("all")
    if count < 1:
        raise ValueError(f"devices= must be 1 or more, not {count}.")
    if count > len(devices):
        kind = devices[0].platform
        remedy = f" One CPU device already uses every core; for more, set JAX_NUM_CPU_DEVICES={count} before starting."
        raise CapabilityError(
            f"devices={count}, but JAX finds only {len(devices)} ({kind.upper()}).{remedy if kind == 'cpu' else ''}"
        )
    return devices[:count]


def free_memory(device: jax.Device) -> int | None:
    """The bytes that JAX can still take on an accelerator, or None for a device that does not say."""
    stats = device.memory_stats() or {}
    return stats["bytes_limit"] - stats.get("bytes_in_use", 0) if "bytes_limit" in stats else None


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, jax.errors.JaxRuntimeError) and "RESOURCE_EXHAUSTED" in str(error)


# A fork of a process that has started JAX has none of its threads, so its first call of XLA would wait for ever.


_PROCESS = SimpleNamespace(had_started=False, is_fork=False)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: vars(_PROCESS).update(had_started=_PROCESS.is_fork or backends_are_initialized()),
        after_in_child=lambda: vars(_PROCESS).update(is_fork=_PROCESS.had_started),
    )


def refuse_fork() -> None:
    if _PROCESS.is_fork:
        raise CapabilityError(
            "This process is a fork of one that had started JAX, so a run in it would hang. Use ss.parallel, which "
            "takes every core, or start processes with multiprocessing.get_context('spawn')."
        )
