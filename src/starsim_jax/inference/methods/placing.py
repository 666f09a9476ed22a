"""Which devices a fit runs on."""

import math
from collections.abc import Mapping
from typing import Any

import jax

from ...devices import default_device, named, on_cpu
from ...ensembles.placement import placed
from ...errors import CapabilityError
from ...solvers.derivatives import most_forward
from ..density import LogDensity
from ..posterior import Posterior
from ..target import Fittable
from .chees import USUAL_CHAINS
from .diagnostics import MANY_CHAINS

# A GPU takes about as long for one run as for thousands, and several times as long as one core. So it pays with many
# chains, or this many compartments in one run, or this many compartments times steps in a pass of all the particles.
_LARGE_MODEL, _LARGE_PASS = 20_000, 2_000_000


def devices_for(
    sim: Fittable, posterior: Posterior, method: str, given: Any, settings: Mapping[str, Any]
) -> tuple[tuple[jax.Device, ...], str]:
    """The devices, and the reason for them."""
    model, is_filtered = posterior.model, method in ("if2", "pmcmc", "adam") and posterior.model.solver.is_random
    devices = placed(model.solver, bool(sim.lowered.python_parts), given).devices
    if len(devices) > 1 and method in ("lbfgs", "adam") and not is_filtered:
        raise CapabilityError("An optimiser makes one run at a time, so it takes one device. Use devices=1.")
    if given is not None:
        return devices, "requested"
    if devices[0].platform == "cpu":
        return devices, "" if default_device().platform == "cpu" else f"solver='{model.solver}' runs only there"
    program = model.program.stepped
    size = sum(math.prod(course.shape) * course.compartments for course in program.courses)
    chains, particles = (
        settings.get("chains", USUAL_CHAINS if method == "chees" else 4),
        settings.get("particles") or 1000,
    )
    if size >= _LARGE_MODEL:
        return devices, f"the model has {size:,} compartments"
    if method in ("nuts", "chees") and isinstance(chains, int) and chains >= MANY_CHAINS:
        return devices, f"{chains:,} chains at once"
    if method == "abc" or (
        is_filtered and isinstance(particles, int) and particles * size * program.timeline.steps >= _LARGE_PASS
    ):
        return devices, "many runs at once"
    with on_cpu():
        return (default_device(),), "there is too little work at once for a GPU"


def plan(posterior: Posterior, method: str, reason: str) -> str:
    """The line that a fit prints. Call it with the fit's own device as the default."""
    line = f"fit: {method} on {named(posterior.devices)}" + (f" ({reason})" if reason else "")
    if not isinstance(posterior, LogDensity) or method in ("search", "abc"):
        return line
    count = int(posterior.space.mask(posterior.model.pars).sum())
    mode = "forward" if count <= most_forward(posterior.model.solver, posterior.model.program.stepped) else "reverse"
    return f"{line}; gradients in {mode} mode, for {count} of the model's numbers"
