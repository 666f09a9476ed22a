"""Counts that stay real numbers beside random people, such as a reservoir: Runge-Kutta steps, with the people held."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ...arrays import Value, varying_like
from ...program.dynamics import amount_of, blocks_of, course_change, state_counts
from ...program.nodes import Known, Varies, evaluate
from ...program.program import EVERYONE, Program
from ..integration.classical import fixed_steps
from ..loops import repeated

_BASE, _DEPTH = 8, 4
# No compartment turns over by more than this in a substep.
_TURNOVER = 0.5
MOST_TURNOVER = int(_BASE**_DEPTH * _TURNOVER)


def tallied_flows(program: Program, index: int) -> list[int]:
    course = program.courses[index]
    return [
        i
        for i, flow in enumerate(program.flows)
        if flow.course == index and flow.timing != "pulse"
        if course.tallies(flow) or (flow.source == EVERYONE and course.tallied != course.things)
    ]


def with_tallies(program: Program, counts: Sequence[Value], tallies: dict[int, Value]) -> list[Value]:
    """The counts of each disease, with the tallied taken from `tallies`."""
    return [
        jnp.where(course.rows_in(course.tallied), tallies[i], counts[i]) if i in tallies else counts[i]
        for i, course in enumerate(program.courses)
    ]


def drifted(
    program: Program, courses: Iterable[int], known: Known, counts: Sequence[Value], length: Value, forward: bool
) -> tuple[dict[int, Value], dict[int, Value]]:
    """The tallied of these diseases after a time of `length`, and the total of each of their flows. NaN if too fast."""
    flows = {index: tallied_flows(program, index) for index in courses if program.courses[index].tallied}
    if not flows:
        return {}, {}
    held = {node: value for node, value in known.items() if node.varies < Varies.WITH_COUNTS}

    def change(tallies: dict[int, Value]) -> tuple[Any, Value]:
        now = held | state_counts(program, with_tallies(program, counts, tallies))
        slopes, amounts, fastest = {}, dict[int, Value](), jnp.zeros(())
        for index, own in flows.items():
            course, chosen = program.courses[index], {i: program.flows[i] for i in own}
            slopes[index], hazard = course_change(course, chosen.values(), now, tallies[index])
            blocks, fastest = blocks_of(course, tallies[index]), jnp.maximum(fastest, hazard)
            amounts |= {i: amount_of(course, x, evaluate(x.rate, now), blocks) for i, x in chosen.items()}
        return (slopes, amounts), fastest

    start = {i: counts[i] * program.courses[i].rows_in(program.courses[i].tallied) for i in flows}
    (_, amounts), fastest = change(start)
    needed = jnp.maximum(jnp.ceil(lax.stop_gradient(fastest * length) / _TURNOVER), 1)
    substeps = jnp.where(needed <= _BASE**_DEPTH, needed, 0)

    def slope(_: Value, values: Any) -> Any:
        return jax.tree.map(functools.partial(jnp.multiply, length / needed), change(values[0])[0])

    carry = varying_like((0.0, (start, jax.tree.map(jnp.zeros_like, amounts))), (counts, list(held.values())))
    _, values = repeated(
        lambda now: now[0] < substeps,
        lambda now: (now[0] + 1, fixed_steps("rk4", 1, slope, now[1], False)[0]),
        carry,
        forward,
        _BASE,
        _DEPTH,
    )
    return jax.tree.map(lambda value: jnp.where(substeps > 0, value, jnp.nan), values)
