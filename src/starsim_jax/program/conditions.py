"""Conditions on people, as nodes that are 1 for the groups that meet them."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from ..model.conditions import Comparison, Ever, Holds, InState, Joined
from ..model.expressions import Expr
from ..model.strains import STRAIN
from ..model.transitions import State, States
from . import strains
from .nodes import ONE, ZERO, Node, leaf, operation

if TYPE_CHECKING:
    from .compiler import Compiler


# Stands for a question about the strain of someone who is being infected, and has none.
NO_STRAIN = leaf("no strain")


def both(a: Node, b: Node) -> Node:
    return ZERO if ZERO in (a, b) else a * b


def either(a: Node, b: Node) -> Node:
    return ONE if ONE in (a, b) else a + b if ZERO in (a, b) else operation("maximum", a, b)


def other_than(node: Node) -> Node:
    return ZERO if node is ONE else ONE - node


def operand(compiler: Compiler, expr: Expr) -> Node:
    """A function may give states as its condition."""
    return compiler.value(expr.condition_of_states if isinstance(expr, States) else expr)


def compile_condition(compiler: Compiler, condition: Expr) -> Node:
    groups = compiler.context.groups
    match condition:
        case Comparison():
            return _comparison(compiler, condition)
        case InState():
            return functools.reduce(
                either, (_in_state(compiler, state, condition.owner) for state in condition.members)
            )
        case Ever():
            return groups.one_hot(groups.ever_axis(condition.event, compiler.course), 1)
        case Holds(value):
            return compiler.value(value)
        case Joined(symbol, left, right):
            return (both if symbol == "&" else either)(operand(compiler, left), operand(compiler, right))
    return other_than(operand(compiler, next(condition.children())))


def _in_state(compiler: Compiler, state: State, owner: str | None) -> Node:
    context = compiler.context
    course = context.course_of(state, compiler.course, compiler.slot, owner)
    if not state.people:
        raise ValueError(f"The {compiler.slot} asks who is in {state.name}, which is not people.")
    if course == compiler.course and compiler.standing is not None:
        return ONE if state is compiler.standing else ZERO
    axis = context.groups.mirror_axis(course, compiler.course)
    return context.groups.one_hot(axis, context.scenario.diseases[course].states.index(state))


def _comparison(compiler: Compiler, condition: Comparison) -> Node:
    """Whoever lacks a dimension is at none of its levels."""
    groups = compiler.context.groups
    if condition.dimension == STRAIN and compiler.disease.strains and condition.symbol == "in":
        meets = strains.among(compiler, condition.level)
        if not meets.shape:
            return meets
        axis = groups.axis_in(compiler.course, STRAIN)
    else:
        axis = groups.axis(condition.dimension)
        meets = groups.along(axis, groups.dimensions[axis].meets(condition.symbol, condition.level))
    if axis not in groups.tied:
        return meets
    has_level = holding(compiler, axis)
    is_infection = compiler.strain is not None and axis == strains.strain_axis(compiler)
    return NO_STRAIN if is_infection and has_level is ZERO else both(has_level, meets)


def holding(compiler: Compiler, axis: int) -> Node:
    """1 for those who have a level of this dimension."""
    if axis not in compiler.context.groups.tied:
        return ONE
    course, states = compiler.context.groups.tied[axis]
    disease = compiler.context.scenario.diseases[course]
    return compile_condition(compiler, InState(tuple(x for x in disease.states if x in states), disease.name))


def coordinates(compiler: Compiler, name: str) -> Node:
    groups = compiler.context.groups
    dimension = groups.dimensions[axis := groups.axis(name)]
    if not dimension.is_numeric:
        raise ValueError(f"The {compiler.slot} reads {name} as a number, but its levels are names. Use ss.by({name}=).")
    return groups.along(axis, np.asarray(dimension.coordinates))
