"""A fork of a process that has started JAX has none of its threads, so its first call of XLA would wait for ever."""

import os
from types import SimpleNamespace

# JAX's public functions would start a backend in order to answer.
from jax._src.xla_bridge import backends_are_initialized

from .errors import CapabilityError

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
