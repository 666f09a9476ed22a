"""Loops and branches made again, with their like values packed and the pass run on their bodies."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from jax import lax
from jax.extend.core import ClosedJaxpr

from ..arrays import Value
from ..fused.lanes import scan_layout
from ..loops.primitive import as_loop
from .slots import Packing, Slot

# The pass itself: the results of a jaxpr, from its arguments.
Run = Callable[[Any, Sequence[Slot]], list[Slot]]


def _parts(items: Sequence[Any], *ends: int) -> list[Sequence[Any]]:
    return [items[start:end] for start, end in zip((0, *ends), (*ends, None), strict=True)]


def _packings(variables: Sequence[Any], *ends: int) -> list[Packing]:
    return list(map(Packing, _parts(variables, *ends)))


def _scan(run: Run, equation: Any, operands: Sequence[Slot]) -> list[Slot]:
    (constants, carries), options = scan_layout(equation), equation.params
    fixed, _, rows = _packings(equation.invars, constants, constants + carries)
    carry, outputs = _packings(equation.outvars, carries)
    given, start, scanned = _parts(operands, constants, constants + carries)
    shared = fixed.packed(given)

    def step(state: list[Value], row: list[Value]) -> tuple[list[Value], list[Value]]:
        found = run(options["jaxpr"], [*fixed.unpacked(shared), *carry.unpacked(state), *rows.unpacked(row)])
        return carry.packed(found[:carries]), outputs.packed(found[carries:])

    end, columns = lax.scan(
        step, carry.packed(start), rows.packed(scanned, 1), options["length"], options["reverse"], options["unroll"]
    )
    return carry.unpacked(end) + outputs.unpacked(columns, 1)


def _while(run: Run, equation: Any, operands: Sequence[Slot]) -> list[Slot]:
    options = equation.params
    ends = options["cond_nconsts"], options["cond_nconsts"] + options["body_nconsts"]
    (of_test, of_body, _), carry = _packings(equation.invars, *ends), Packing(equation.outvars)
    tested, given, start = _parts(operands, *ends)
    for_test, for_body = of_test.packed(tested), of_body.packed(given)
    end = lax.while_loop(
        lambda state: run(options["cond_jaxpr"], of_test.unpacked(for_test) + carry.unpacked(state))[0].array(),
        lambda state: carry.packed(run(options["body_jaxpr"], of_body.unpacked(for_body) + carry.unpacked(state))),
        carry.packed(start),
    )
    return carry.unpacked(end)


def _on_packs(run: Run, jaxpr: Any, inputs: Packing, outputs: Packing, *packs: Value) -> list[Value]:
    return outputs.packed(run(jaxpr, inputs.unpacked(packs)))


def _cond(run: Run, equation: Any, operands: Sequence[Slot]) -> list[Slot]:
    inputs, outputs = Packing(equation.invars[1:]), Packing(equation.outvars)
    branches = [functools.partial(_on_packs, run, each, inputs, outputs) for each in equation.params["branches"]]
    return outputs.unpacked(lax.switch(operands[0].array(), branches, *inputs.packed(operands[1:])))


def _loop(run: Run, equation: Any, operands: Sequence[Slot]) -> list[Slot]:
    loop, inputs, outputs = equation.params["loop"], Packing(equation.invars), Packing(equation.outvars)
    body = ClosedJaxpr(loop.pruned(equation.params["keep"]), loop.traced.consts)
    function = functools.partial(_on_packs, run, body, inputs, outputs)
    return outputs.unpacked(as_loop(function, *inputs.packed(operands), is_forward=loop.is_forward))


def can_rebuild(equation: Any) -> bool:
    """Whether it is in `CONTROL_FLOW`, and is not a batch of lanes or a choice of platform, which say more."""
    is_lanes = getattr(equation.params.get("loop"), "lane", None) is not None
    return equation.primitive.name in CONTROL_FLOW and not is_lanes and "branches_platforms" not in equation.params


CONTROL_FLOW = {"scan": _scan, "while": _while, "cond": _cond, "loop": _loop}
