"""The agent engine. `tables.py` turns a program into the records of `layout.py`, and the rest is the kernel, in Numba.

`steps.py` is the loop. `events.py` takes a step in continuous time. In whole steps, every sweep reads the state at the
step's start and only proposes moves; the earliest proposal for each agent is then applied.
"""

from ..native.loading import FUNCTIONS, KERNELS, KernelSource

KERNELS["agents"] = KernelSource("agents.steps", "agents' steps", "40-60")
FUNCTIONS["pair_stubs"] = KernelSource("agents.random_ties", "network builders", "1-3")
