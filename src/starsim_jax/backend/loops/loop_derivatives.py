"""A loop's forward derivatives, and its reverse ones from its `pullback`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.interpreters import ad

from ...errors import CapabilityError
from ..arrays import Value
from ..fused.availability import is_accelerated
from .primitive import Loop, as_loop, float_indices, kept, loop_p, replaced, shapes_of


def _jvp(args: Sequence[Value], tangents: Sequence[Value], *, loop: Loop, keep: tuple[bool, ...]) -> Any:
    moving = [index for index, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    directions, floats, count = [tangents[index] for index in moving], float_indices(loop.outputs), len(args)

    def with_tangents(*values: Value) -> list[Value]:
        def of_moving(*changed: Value) -> tuple[list[Value], list[Value]]:
            outputs = loop.evaluate(*replaced(values[:count], moving, changed))
            return [outputs[index] for index in floats], outputs

        start, directions = tuple(values[index] for index in moving), values[len(values) - len(moving) :]
        _, output_tangents, outputs = jax.jvp(of_moving, start, directions, has_aux=True)
        return [*outputs, *output_tangents]

    size = len(loop.outputs)
    if loop.lane is not None and is_accelerated():
        both = _jvp_by_lane(loop, moving, args, directions)
        outputs, output_tangents = both[:size], both[size:]
    elif loop.is_forward:
        shapes = shapes_of([*args, *directions])
        both = Loop(with_tangents, shapes, is_forward=True, tangents=len(moving), values=size)(*args, *directions)
        outputs, output_tangents = both[:size], both[size:]
    else:
        outputs = loop(*args)
        operands = [*args, *outputs[size - loop.record() :], *directions]
        output_tangents = Loop(
            lambda *values: with_tangents(*values)[size:],
            shapes_of(operands),
            transpose=functools.partial(_pull_back, loop, moving) if loop.pullback else None,
            known_outputs=tuple(loop.outputs[index] for index in floats),
        )(*operands)
    zeros = [ad.Zero(jax.typeof(output).to_tangent_aval()) for output in outputs]
    return kept(outputs, keep), kept(replaced(zeros, floats, output_tangents), keep)


def _jvp_by_lane(loop: Loop, moving: list[int], args: Sequence[Value], directions: Sequence[Value]) -> list[Value]:
    """The derivative of a batch as a batch of derivatives, whose runs are then still lanes."""
    lane = loop.lane
    assert lane is not None

    def function(values: Sequence[Value], tangents: Sequence[Value]) -> list[Value]:
        every = replaced([ad.Zero(jax.typeof(each).to_tangent_aval()) for each in values], moving, tangents)
        outputs, output_tangents = _jvp(values, every, loop=lane, keep=(True,) * len(lane.outputs))
        return [*outputs, *(output_tangents[index] for index in float_indices(lane.outputs))]

    for mapped in reversed(loop.mapped):
        axes = [0 if index in mapped else None for index in range(len(args))]
        function = jax.vmap(function, (axes, [axes[index] for index in moving]))
    return function(list(args), list(directions))


def _pull_back(loop: Loop, moving: list[int], operands: Sequence[Value], tangents: Sequence[Value]) -> list[Value]:
    pullback = loop.pullback
    assert pullback is not None
    count, solved = len(loop.inputs), len(loop.outputs) - loop.record()
    cotangents = replaced([None] * len(loop.outputs), float_indices(loop.outputs), tangents)
    if any(cotangent is not None for cotangent in cotangents[solved:]):
        raise _reverse_over_reverse()
    args, record = list(operands[:count]), list(operands[count : count + loop.record()])
    pulled = as_loop(lambda a, r, c: pullback(a, r, c, moving), args, record, cotangents[:solved])
    return [None] * (count + loop.record()) + list(pulled)


def _transpose(cotangents: Sequence[Value], *operands: Value, loop: Loop, keep: tuple[bool, ...]) -> Sequence[Value]:
    if loop.transpose is None:
        raise _reverse_over_reverse()
    given = iter(None if isinstance(cotangent, ad.Zero) else cotangent for cotangent in cotangents)
    tangents = [next(given) if is_kept else None for is_kept in keep]
    if all(tangent is None for tangent in tangents):
        return [None] * len(operands)
    pulled = loop.transpose(operands, tangents)
    return [each if ad.is_undefined_primal(operand) else None for each, operand in zip(pulled, operands, strict=True)]


def _reverse_over_reverse() -> CapabilityError:
    return CapabilityError(
        "Reverse-mode differentiation of a run's derivative (reverse over reverse) is not supported for this many "
        "values. Use jax.hessian, or jax.jacfwd or jax.jvp as the outer derivative."
    )


ad.primitive_jvps[loop_p] = _jvp
ad.primitive_transposes[loop_p] = _transpose
