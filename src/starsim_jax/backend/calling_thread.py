"""Executables that run in the thread that calls them.

JAX's CPU client hands every program of over 1,000 operations to another thread, and waking that and then the caller
takes a third of the time of a small fit's gradient. Its setting against that is for the whole process. But it runs in
place any executable that was loaded with a callback, so these are loaded with one that they never call.
Ctrl-C waits for such a call, which should therefore be brief.
"""

import dataclasses
import io
from typing import Any

import jax


def _never_called() -> None:
    raise AssertionError("The program has no callback.")


def compiled_in_place(lowered: Any) -> Any:
    """The executable of a lowering that has no callback of its own."""
    lowered._lowering.compile_args["host_callbacks"] = [_never_called]
    unloaded = lowered.compile()._executable._unloaded_executable
    # If JAX's Python knew of the callback, it would leave its fast way of calling.
    return dataclasses.replace(unloaded, host_callbacks=[]).load()


def loaded_in_place(contents: bytes, device: jax.Device) -> Any:
    """The executable that JAX's `serialize` wrote."""
    from jax.experimental.serialize_executable import _JaxPjrtUnpickler

    class Unpickler(_JaxPjrtUnpickler):
        def persistent_load(self, pid: Any) -> Any:
            if pid[0] != "exec":
                return super().persistent_load(pid)
            return self.backend.deserialize_executable(pid[1], self.execution_devices, None, [_never_called])

    parts = Unpickler(io.BytesIO(contents), device.client, [device]).load()
    (unloaded,) = (part for part in parts if hasattr(part, "xla_executable"))
    return unloaded.load()
