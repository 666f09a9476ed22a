"""Which devices a job's runs go to, and how many go at once."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ..backend.devices import default_device, free_memory, named, read_devices
from ..backend.fused.availability import obstacle
from ..backend.fused.kernel import why_not_fused
from ..errors import CapabilityError
from ..options import options, require_memory
from ..solvers.base import Solver
from ..solvers.model import Model

# The numbers that one batch may hold on a CPU. It also bounds the time that Ctrl-C waits for an ODE batch.
_BATCH_NUMBERS = 3 * 2**21
# Below the first, a batch spends its time on dispatch. With the others' many batches, every core or worker has some.
_EFFICIENT_BATCH, _ENOUGH_BATCHES, _ENOUGH_TASKS = 32, 64, 256
# Of an accelerator's free memory, since XLA's own needs are only estimated; and of the host's, for the copy back.
_DEVICE_SHARE, _HOST_SHARE = 0.5, 0.125


@dataclass(frozen=True)
class Placement:
    """`batch_size` counts the runs on all the devices together. `has_executor` favours many small batches."""

    devices: tuple[jax.Device, ...]
    batch_size: int | None = None
    has_executor: bool = False

    @property
    def is_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def spans_hosts(self) -> bool:
        return len({device.process_index for device in self.devices}) > 1

    @property
    def uses_threads(self) -> bool:
        """An accelerator holds one batch at a time, and several devices must meet their batches in one order."""
        return self.is_cpu and len(self.devices) == 1

    def on_each_host(self, values: np.ndarray) -> np.ndarray:
        """Every process's `values`, along a new first axis. All of them must ask."""
        if not self.spans_hosts:
            return values[None]
        from jax.experimental import multihost_utils

        return np.asarray(multihost_utils.process_allgather(values))

    def size_for(self, count: int, working: float, is_slow: bool) -> int:
        """The runs in a batch, if each holds `working` numbers. It does not depend on the threads."""
        devices = len(self.devices)
        each = math.ceil(count / devices)
        if self.batch_size is not None:
            lanes = each if self.batch_size >= count else max(self.batch_size // devices, 1)
            if self.is_cpu:
                what = f"A batch of {lanes * devices:,} runs"
                require_memory(lanes * devices * working, what, "Use a smaller batch_size=")
        elif (free := self._least_free()) is not None:
            most = max(int(_DEVICE_SHARE * free / (8 * working)), 1)
            # Batches of one size leave the last with the fewest idle lanes.
            lanes = math.ceil(each / math.ceil(each / most))
        else:
            least = 1 if is_slow and self.has_executor else min(_EFFICIENT_BATCH, each / 2)
            wanted = max(least, each / (_ENOUGH_TASKS if self.has_executor else _ENOUGH_BATCHES))
            lanes = 2 ** int(math.log2(max(min(wanted, _BATCH_NUMBERS / working), 1)))
        return int(self.on_each_host(np.array(lanes * devices)).min())

    def largest_batch_for_host(self, kept: int) -> int:
        """The largest batch whose results, of `kept` numbers a run, the host has the memory to receive."""
        return self.rounded_to_devices(int(_HOST_SHARE * options.max_memory / (8 * kept)))

    def rounded_to_devices(self, size: int) -> int:
        return max(size // len(self.devices), 1) * len(self.devices)

    def _least_free(self) -> int | None:
        own = [free_memory(x) for x in self.devices if x.process_index == jax.process_index()]
        return min((free for free in own if free is not None), default=None)


def placed(
    solver: Solver, has_code: bool, given: Any = None, batch_size: int | None = None, has_executor: bool = False
) -> Placement:
    """Where a sim runs, given `devices=`."""
    refuse_accelerator(solver, has_code, given)
    if given is None and (has_code or solver.is_native) and default_device().platform != "cpu":
        given = jax.local_devices(backend="cpu")[0]
    devices = read_devices(given)
    refuse_accelerator(solver, has_code, devices[0].platform)
    if has_code and len(devices) > 1:
        raise CapabilityError(
            "A sim that Python steps runs on one device. Leave devices= out; for more cores or machines, use executor=."
        )
    hosts = {device.process_index for device in devices}
    if hosts != {jax.process_index()} and len(hosts) < jax.process_count():
        raise ValueError("devices= must be this process's own, or take in some of every process's: devices='all'.")
    return Placement(devices, batch_size, has_executor)


def refuse_accelerator(solver: Solver, has_code: bool, kind: Any) -> None:
    if isinstance(kind, str) and kind in ("gpu", "tpu") and (has_code or solver.is_native):
        what = "A sim that Python steps" if has_code else f"solver={solver.name!r}"
        raise CapabilityError(
            f"{what} runs only on CPUs, so it cannot use a {kind.upper()}. Leave devices= out, and use executor= for "
            "more machines; or declare the model for solver='ode', 'binomial' or 'tau'."
        )


def where_it_runs(model: Model, has_code: bool) -> str:
    """For `describe()`."""
    device = default_device()
    if device.platform == "cpu" and options.fused != "interpret":
        return "the CPU"
    if has_code or model.solver.is_native:
        return f"the CPU, since {'Python' if has_code else model.solver} cannot run on {named((device,))}"
    reason = obstacle(device) or why_not_fused(lambda: jax.jit(lambda each: each()).lower(model))
    return f"{named((device,))}, " + (
        f"as a scan of array code, since {reason}" if reason else "with each run in one lane of a fused kernel"
    )
