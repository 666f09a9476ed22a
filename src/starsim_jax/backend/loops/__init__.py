"""A JAX primitive for a function that is one long loop, such as a run.

As a primitive, it keeps control of how the loop is transformed:
- it is compiled as one kernel where it can be (`one_kernel.py`), without the outputs that nobody reads;
- under `vmap` on a CPU, the runs go one after another, each with its own steps, instead of all taking the most;
- on a GPU, a run and its tangents are one lane of a fused kernel, where they are small enough (`backend/fused/`);
- it has forward derivatives, and reverse ones from a `pullback`, although `while_loop` has none.
"""

# Each of these gives the primitive its rules as it is imported.
from . import loop_batching, loop_compilation, loop_derivatives  # noqa: F401
from .gradient_kernel import with_gradient_kernel
from .loop_calls import one_loop, repeated, reversible_loop, scan_in_lanes, unrolling
from .primitive import Flat, replaced

__all__ = [
    "Flat",
    "one_loop",
    "repeated",
    "replaced",
    "reversible_loop",
    "scan_in_lanes",
    "unrolling",
    "with_gradient_kernel",
]
