"""How a kernel reads and writes its arrays.

Triton's pass that lays out loads and stores takes time as their number times the square of the kernel's length: 35
seconds for the gradient of an SEIR. A lane's numbers already lie side by side, so on a GPU each is one line of PTX,
which that pass leaves alone. This uses the inside of Pallas's Triton backend, as it is in jax 0.10 and 0.11.
"""

import functools
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive

from ...options import options
from ..arrays import Value

# For each type: its name in PTX, and the letter of its registers.
_TYPES = {"f8": ("f64", "d"), "f4": ("f32", "f"), "8": ("b64", "l"), "4": ("b32", "r")}


def is_storable(dtype: Any) -> bool:
    return np.dtype(dtype).itemsize in (4, 8) and np.dtype(dtype).kind in "fiu"


def read(ref: Any, offsets: Value) -> Value:
    return ref[offsets] if options.fused == "interpret" else _access().bind(ref, offsets)


def write(ref: Any, offsets: Value, values: Value) -> None:
    if options.fused == "interpret":
        ref[offsets] = values
    else:
        _access().bind(ref, offsets, values)


@functools.cache
def _access() -> Primitive:
    """The primitive by which a lane reads an array or, given values, writes it."""
    from jax._src import state
    from jax._src.lib.mlir import ir
    from jax._src.lib.triton import dialect  # type: ignore[import-not-found, unused-ignore]
    from jax._src.pallas.triton import lowering  # type: ignore[import-not-found, unused-ignore]

    primitive = Primitive("lane_access")

    @primitive.def_effectful_abstract_eval
    def _(ref: Any, offsets: Any, *values: Any) -> Any:
        effect = state.WriteEffect if values else state.ReadEffect
        return jax.core.ShapedArray(offsets.shape, np.int32 if values else ref.dtype), {effect(0)}

    @lowering.register_lowering(primitive)
    def _(context: Any, pointer: Any, offsets: Any, *values: Any) -> Any:
        dtype, shape = context.avals_in[0].dtype, context.avals_in[1].shape
        kind, letter = _TYPES["f" * (dtype.kind == "f") + str(dtype.itemsize)]
        pointers = lowering._add(lowering._bcast_to(pointer, shape), offsets)
        addresses = dialect.ptr_to_int(ir.RankedTensorType.get(shape, ir.IntegerType.get_signless(64)), pointers)
        code, constraints = (
            (f"st.global.{kind} [$1], $2; mov.b32 $0, 0;", f"=r,l,{letter}")
            if values
            else (f"ld.global.nc.{kind} $0, [$1];", f"={letter},l")
        )
        result = ir.RankedTensorType.get(shape, lowering._dtype_to_ir_type(context.avals_out[0].dtype))
        # Not pure, or every entry of a table would be hoisted out of the loop, into registers that there are not.
        return dialect.ElementwiseInlineAsmOp(
            [result], code, constraints=constraints, pure=False, packed_element=1, args=[addresses, *values]
        ).result[0]

    return primitive
