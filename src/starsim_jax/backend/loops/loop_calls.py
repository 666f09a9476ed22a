"""The ways in which solvers make a loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from equinox.internal import while_loop

from ..arrays import Value, is_traced
from ..fused.availability import is_accelerated
from .primitive import as_loop, replaced


def one_loop(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)` as one loop. It must not close over tracers, and has forward derivatives only."""
    return as_loop(function, *args, is_forward=True)


def unrolling() -> int:
    """How many steps to unroll, of a scan with no loop inside it.

    As array code on a GPU it is bound by launches, of which this saves many.
    """
    return 5 if is_accelerated() else 1


def scan_in_lanes(step: Callable[[Any, Any], Any], start: Any, rows: Any, unroll: int = 1) -> Any:
    """`lax.scan`, which on an accelerator is one loop, and so may be fused. It has forward derivatives only."""
    if not is_accelerated():
        return jax.lax.scan(step, start, rows)
    closed, shapes = jax.make_jaxpr(functools.partial(jax.lax.scan, step, unroll=unroll), return_shape=True)(
        start, rows
    )
    traced = [index for index, each in enumerate(closed.consts) if is_traced(each)]
    known = replaced(closed.consts, traced, [None] * len(traced))

    def scan(constants: list[Value], leaves: list[Value]) -> list[Value]:
        return jax.core.eval_jaxpr(closed.jaxpr, replaced(known, traced, constants), *leaves)

    outputs = one_loop(scan, [closed.consts[index] for index in traced], jax.tree.leaves((start, rows)))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def reversible_loop(function: Callable[[Any], Any], pullback: Callable[..., Any], problem: Any) -> Any:
    """The solution from `function(problem) -> (solution, record)`.

    `pullback(problem, record, cotangent, wanted)` gives the problem's cotangent. `cotangent` has None for a zero, and
    `wanted` is the problem with None for each array that is not being differentiated, as the answer must have.
    """
    structure = jax.tree.structure(problem)
    outputs: list[Any] = []

    def recording(problem: Any) -> Any:
        solution, record = function(problem)
        outputs.extend(map(jax.tree.structure, (solution, record)))
        return solution, record

    def flat_pullback(args: Sequence[Value], record: Sequence[Value], cotangents: Sequence[Value], moving: Any) -> Any:
        wanted = jax.tree.unflatten(structure, [arg if index in moving else None for index, arg in enumerate(args)])
        cotangent = outputs[0].unflatten(cotangents)
        return jax.tree.leaves(
            pullback(jax.tree.unflatten(structure, args), outputs[1].unflatten(record), cotangent, wanted)
        )

    return as_loop(recording, problem, pullback=flat_pullback, record=lambda: outputs[1].num_leaves)[0]


def repeated(is_going: Callable[[Any], Value], advance: Any, start: Any, forward: bool, base: int, depth: int) -> Any:
    """A while loop of at most `base ** depth` turns. JAX's own has no reverse derivative."""
    if forward:
        return jax.lax.while_loop(is_going, advance, start)
    return while_loop(is_going, advance, start, max_steps=base**depth, kind="bounded", base=base)
