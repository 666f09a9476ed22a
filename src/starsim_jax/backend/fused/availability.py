"""Whether fused kernels can be used."""

import importlib.util
from typing import Any

from ...options import options
from ..devices import default_device

# Triton needs NVIDIA's Ampere (an A100, an L4) or later.
_LEAST_CAPABILITY = 8.0


def is_accelerated() -> bool:
    """Whether the work being traced is for an accelerator, or is to be run as if it were."""
    return options.fused == "interpret" or default_device().platform != "cpu"


def obstacle(device: Any) -> str | None:
    """Why this device cannot run fused kernels, if it cannot."""
    if options.fused == "interpret":
        return None
    if not options.fused:
        return "fused kernels are used only with ss.options.fused = True"
    if importlib.util.find_spec("jax.experimental.pallas.triton") is None:
        return "this version of JAX has no Triton backend; pip install 'jax[cuda12]<0.12' gives one that has"
    if device is not None and float(getattr(device, "compute_capability", 0)) < _LEAST_CAPABILITY:
        return f"fused kernels need an NVIDIA GPU of compute capability {_LEAST_CAPABILITY:g} or later"
    return None


def can_fuse(context: Any) -> bool:
    """Whether the computation that JAX is lowering can use fused kernels.

    For a lowering. One made ahead of time, on a machine with no GPU, takes it that the GPU will do.
    """
    platforms, device = context.module_context.platforms, default_device()
    if options.fused == "interpret":
        return True
    return tuple(platforms) == ("cuda",) and obstacle(None if device.platform == "cpu" else device) is None
