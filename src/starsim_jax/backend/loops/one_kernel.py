"""Compiling a whole loop as one CPU kernel.

XLA's CPU runtime dispatches each operation of a loop separately unless the loop is tiny, which costs our models 4 to
27 times. A call marked `xla_cpu_small_call` is compiled as one function instead. The mark is local to the call, and
changes nothing for the user's other code. But on jax 0.10 a marked call fails to compile if it holds an operation
that XLA hands to a library, so only loops known to be free of those are marked.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend import core

from ..arrays import xla_metadata_call

# From these sizes on, XLA gives a reduction or a product of matrices to a library (measured on jaxlib 0.10.2).
_LIBRARY_REDUCTION = 4096
_LIBRARY_MATMUL = 8

_REDUCTIONS = {"reduce_sum", "reduce_max", "reduce_min", "reduce_prod", "reduce_and", "reduce_or", "argmax", "argmin"}
_INLINE = set(
    """abs add add_any and asinh atan atan2 atanh bitcast_convert_type broadcast_in_dim cbrt ceil clamp closed_call
    concatenate cond convert_element_type copy copy_p cos cosh custom_jvp_call digamma div dynamic_slice
    dynamic_update_slice eq erf erf_inv erfc exp exp2 expm1 floor gather ge gt igamma igamma_grad_a integer_pow iota
    is_finite jit le lgamma log log1p logistic lt max min mul ne neg nextafter not or pad polynomial population_count
    pow random_bits random_fold_in random_split random_unwrap random_wrap rem remat2 reshape rev round rsqrt scan
    select_n shift_left shift_right_arithmetic shift_right_logical short_convolution sign sin sinh slice small_product
    split sqrt square squeeze stack stop_gradient stored sub tan tanh tile transpose unstack while xor""".split()  # noqa: SIM905
)


def fits_one_kernel(jaxpr: Any) -> bool:
    return all(_fits(equation) for equation in jaxpr.eqns)


def _fits(equation: Any) -> bool:
    name, shapes = equation.primitive.name, [var.aval.shape for var in equation.invars if hasattr(var.aval, "shape")]
    if name == "loop":
        return fits_one_kernel(equation.params["loop"].pruned(equation.params["keep"]))
    if name in _REDUCTIONS:
        return math.prod(shapes[0]) < _LIBRARY_REDUCTION
    if name in ("cumsum", "reduce_window_sum"):
        # XLA pads these before it splits them into reductions.
        return math.prod(shapes[0]) < _LIBRARY_REDUCTION // 2
    if name == "dot_general":
        return _is_inline_product(shapes, equation.params["dimension_numbers"])
    if name in ("scatter", "scatter-add"):
        # With a single index, XLA rewrites a scatter as a slice update.
        return len(shapes[1]) == 1
    return name in _INLINE and all(map(fits_one_kernel, core.jaxprs_in_params(equation.params)))


def _is_inline_product(shapes: list[tuple[int, ...]], dimensions: Any) -> bool:
    (contracted, _), (batched, _) = dimensions
    inner, batch = (math.prod(shapes[0][axis] for axis in axes) for axes in (contracted, batched))
    rows, columns = (math.prod(shape) // max(inner * batch, 1) for shape in shapes)
    if max(rows, columns) == 1 or inner == 1:
        return inner * batch < _LIBRARY_REDUCTION
    if min(rows, columns) == 1:
        return batch == 1
    return max(rows, inner, columns) < _LIBRARY_MATMUL


def as_one_kernel(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, for arrays, as one kernel."""

    def reading_all(*values: Any) -> Any:
        firsts = [value.ravel()[0] for value in values]
        keys = [x for x in firsts if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)]
        # One sum compiles faster than an output for each.
        return function(*values), keys, sum(x.astype(float) for x in firsts if all(x is not key for key in keys))

    if any(arg.size == 0 for arg in args):
        return function(*args)
    # jaxlib 0.10 aborts the process if a marked call has an argument that XLA has found to be unused. So the call
    # reads a number from each, and the barriers keep XLA from dropping those or from folding constants into them.
    marked = xla_metadata_call(reading_all, xla_cpu_small_call="true", inlineable="false")
    return lax.optimization_barrier(marked(*lax.optimization_barrier(args)))[0]
