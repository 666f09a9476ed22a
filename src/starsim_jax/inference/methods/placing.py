"""Which devices a fit runs on."""

from collections.abc import Callable
from typing import Any

import jax

from ...backend.devices import default_device, named, on_cpu
from ...ensembles.placement import placed
from ...solvers.forward_or_reverse import most_forward
from ..density import LogDensity
from ..fit_target import Fittable
from ..posterior import Posterior
from .method_base import Method

# A GPU takes about as long for one run as for thousands, and several times as long as one core. So it pays with many
# runs at once, or with this many compartments in one.
_LARGE_MODEL = 20_000


def devices_for(
    sim: Fittable, posterior: Posterior, make: Callable[..., Method], given: Any
) -> tuple[tuple[jax.Device, ...], str]:
    """The devices for the method that `make` gives, and the reason for them."""
    solver = posterior.model.solver
    devices = placed(solver, bool(sim.lowered.python_parts), given).devices
    if given is not None:
        return devices, "requested"
    if devices[0].platform == "cpu":
        return devices, "" if default_device().platform == "cpu" else f"solver='{solver}' runs only there"
    if (size := posterior.model.program.stepped.compartments) >= _LARGE_MODEL:
        return devices, f"the model has {size:,} compartments"
    with on_cpu():
        cpu = (default_device(),)
        reason = make(sim, posterior.on(cpu), 0).work_for_gpu()
    return (devices, reason) if reason else (cpu, "there is too little work at once for a GPU")


def plan(method: Method, reason: str) -> str:
    """The line that a fit prints. Call it with the fit's own device as the default."""
    posterior = method.posterior
    line = f"fit: {method.name} on {named(posterior.devices)}" + (f" ({reason})" if reason else "")
    if not (method.takes_gradients and isinstance(posterior, LogDensity)):
        return line
    count = int(posterior.space.mask(posterior.model.pars).sum())
    mode = "forward" if count <= most_forward(posterior.model.solver, posterior.model.program.stepped) else "reverse"
    return f"{line}; gradients in {mode} mode, for {count} of the model's numbers"
