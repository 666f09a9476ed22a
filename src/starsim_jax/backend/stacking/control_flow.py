"""Loops and branches made again, with their like values packed and the pass run on their bodies."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr
from jax.interpreters import partial_eval as pe

from ..arrays import Value
from ..fused.lanes import scan_layout
from ..loops.primitive import kept, shapes_of
from .slots import Packing, Slot

# The pass itself: the results of a jaxpr, from its arguments.
Run = Callable[[Any, Sequence[Slot]], list[Slot]]


def _parts(items: Sequence[Any], *ends: int) -> list[Sequence[Any]]:
    return [items[start:end] for start, end in zip((0, *ends), (*ends, None), strict=True)]


def _packings(variables: Sequence[Any], slots: Sequence[Slot], *ends: int) -> list[Packing]:
    return list(map(Packing, _parts(variables, *ends), _parts(slots, *ends)))


def _scan(run: Run, equation: Any, operands: Sequence[Slot], results: Sequence[Slot]) -> list[Slot]:
    (constants, carries), options = scan_layout(equation), equation.params
    fixed, _, rows = _packings(equation.invars, operands, constants, constants + carries)
    carry, outputs = _packings(equation.outvars, results, carries)
    given, start, scanned = _parts(operands, constants, constants + carries)
    shared = fixed.packed(given)

    def step(state: list[Value], row: list[Value]) -> tuple[list[Value], list[Value]]:
        found = run(options["jaxpr"], [*fixed.unpacked(shared), *carry.unpacked(state), *rows.unpacked(row)])
        return carry.packed(found[:carries]), outputs.packed(found[carries:])

    end, columns = lax.scan(
        step, carry.packed(start), rows.packed(scanned, 1), options["length"], options["reverse"], options["unroll"]
    )
    return carry.unpacked(end) + outputs.unpacked(columns, 1)


def _while(run: Run, equation: Any, operands: Sequence[Slot], results: Sequence[Slot]) -> list[Slot]:
    options = equation.params
    ends = options["cond_nconsts"], options["cond_nconsts"] + options["body_nconsts"]
    (of_test, of_body, _), carry = _packings(equation.invars, operands, *ends), Packing(equation.outvars, results)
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


def _cond(run: Run, equation: Any, operands: Sequence[Slot], results: Sequence[Slot]) -> list[Slot]:
    inputs, outputs = Packing(equation.invars[1:], operands[1:]), Packing(equation.outvars, results)
    branches = [functools.partial(_on_packs, run, each, inputs, outputs) for each in equation.params["branches"]]
    return outputs.unpacked(lax.switch(operands[0].array(), branches, *inputs.packed(operands[1:])))


def _checkpoint(run: Run, equation: Any, operands: Sequence[Slot], results: Sequence[Slot]) -> list[Slot]:
    inputs, outputs, options = Packing(equation.invars, operands), Packing(equation.outvars, results), equation.params
    function = functools.partial(_on_packs, run, options["jaxpr"], inputs, outputs)
    checkpointed = jax.checkpoint(function, prevent_cse=bool(options["prevent_cse"]), policy=options["policy"])
    return outputs.unpacked(checkpointed(*inputs.packed(operands)))


def _loop(run: Run, equation: Any, operands: Sequence[Slot], results: Sequence[Slot]) -> list[Slot]:
    loop, inputs = equation.params["loop"], Packing(equation.invars, operands)
    solved = len(results) - loop.record()
    solution, record = _packings(equation.outvars, results, solved)

    def function(*packs: Value) -> list[Value]:
        found = run(loop.traced, inputs.unpacked(packs))
        return [*solution.packed(found[:solved]), *record.packed(found[solved:])]

    def pullback(packs: Sequence[Value], recorded: Sequence[Value], cotangents: Sequence[Value], moving: Any) -> Any:
        wanted, given = sorted(i for pack in moving for i in inputs.groups[pack]), solution.unpacked(cotangents)
        is_given = [slot.value is not None or slot.stack is not None for slot in given]
        shapes = [shape if each else None for shape, each in zip(loop.outputs, is_given, strict=False)]
        traced = jax.make_jaxpr(lambda *values: list(loop.pullback(*values, wanted)))(
            list(loop.inputs), list(loop.outputs[solved:]), shapes
        )
        # Tangents that nothing reads would break up the chains that they were taken from.
        pruned = pe.dce_jaxpr(traced.jaxpr, [True] * len(wanted), instantiate=True)[0]
        found = run(
            ClosedJaxpr(pruned, traced.consts),
            inputs.unpacked(packs) + record.unpacked(recorded) + kept(given, is_given),
        )
        return [inputs.packed_group(inputs.groups[pack], dict(zip(wanted, found, strict=True))) for pack in moving]

    packs = list(map(jnp.asarray, inputs.packed(operands)))
    again = dataclasses.replace(
        loop,
        function=function,
        inputs=shapes_of(packs),
        pullback=loop.pullback and pullback,
        record=lambda: len(record.groups),
        _pruned={},
    )
    outputs, recorded = _parts(again(*packs), len(solution.groups))
    return solution.unpacked(outputs) + record.unpacked(recorded)


def can_rebuild(equation: Any) -> bool:
    """Whether it is one of the forms in `CONTROL_FLOW`, and not a derivative or a batch of one with more to say."""
    if (loop := equation.params.get("loop")) is not None:
        return loop.known_outputs is None and not loop.tangents and all(equation.params["keep"])
    return equation.primitive.name in CONTROL_FLOW and "branches_platforms" not in equation.params


CONTROL_FLOW = {"scan": _scan, "while": _while, "cond": _cond, "remat2": _checkpoint, "loop": _loop}
