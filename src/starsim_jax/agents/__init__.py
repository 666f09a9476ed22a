"""The agent engine: a kernel in Numba, which reads a program as the `records.py` that `tables/` writes.

`agent_kernel.py` is the loop, and `continuous_time/` takes a step event by event. In whole steps, every sweep reads the
state at the step's start and only proposes moves; the earliest proposal for each agent is then applied. `scripting/`
runs modules written as code.
"""

from ..backend.native.loading import FUNCTIONS, KERNELS, KernelSource

KERNELS["agents"] = KernelSource("agents.agent_kernel", "agents' steps", "40-60", "agents", ("scripting",))
FUNCTIONS["pair_stubs"] = KernelSource(
    "agents.transmission.random_networks", "network builders", "1-3", "agents", ("scripting",)
)
