"""Conditions on people, as nodes that are 1 for the groups that meet them."""

import functools
from numbers import Real

import numpy as np

from ...model.conditions import Compared, Comparison, Coordinate, Ever, Holds, InState, Joined, Personal, person
from ...model.expressions import Expr, Number
from ...model.strains import STRAIN
from ...model.transitions import State, States
from ...model.units import Quantity, in_unit
from ...program.agent_nodes import at_least, in_state
from ...program.nodes import ONE, ZERO, Node, operation, static
from ..features.strains import strain_values
from . import history_nodes
from .base_compiler import BaseCompiler


def both(a: Node, b: Node) -> Node:
    return ZERO if ZERO in (a, b) else a * b


def either(a: Node, b: Node) -> Node:
    return ONE if ONE in (a, b) else a + b if ZERO in (a, b) else operation("maximum", a, b)


def other_than(node: Node) -> Node:
    return ZERO if node is ONE else ONE - node


def operand(compiler: BaseCompiler, expr: Expr) -> Node:
    """A function may give states as its condition."""
    return compiler.value(expr.condition_of_states if isinstance(expr, States) else expr)


def compile_condition(compiler: BaseCompiler, condition: Expr) -> Node:
    groups = compiler.context.groups
    match condition:
        case Comparison():
            return _comparison(compiler, condition)
        case Compared(symbol, Coordinate("age"), Quantity(Number()) as age):
            years = round(in_unit(age, "year", "An age"), 9)
            return compile_condition(
                compiler, person.age != years if symbol == "!=" else Personal.comparison(symbol, person.age, years)
            )
        case Compared():
            return history_nodes.compared(compiler, condition)
        case Ever() if compiler.reads_agents and compiler.context.scenario.as_agents:
            return at_least(history_nodes.history_column(compiler.context, condition.event, "times"), ONE)
        case InState():
            return functools.reduce(
                either, (_in_state(compiler, state, condition.owner) for state in condition.members)
            )
        case Ever():
            return groups.one_hot(groups.ever_axis(condition.event, compiler.disease_index), 1)
        case Holds(value):
            return compiler.value(value)
        case Joined(symbol, left, right):
            return (both if symbol == "&" else either)(operand(compiler, left), operand(compiler, right))
    return other_than(operand(compiler, next(condition.children())))


def _in_state(compiler: BaseCompiler, state: State, owner: str | None) -> Node:
    context = compiler.context
    disease_index = context.disease_index_of(state, compiler.disease_index, compiler.slot, owner)
    if not state.people:
        raise ValueError(f"The {compiler.slot} asks who is in {state.name}, which is not people.")
    if disease_index == compiler.disease_index and compiler.standing is not None:
        return ONE if state is compiler.standing else ZERO
    disease = context.scenario.diseases[disease_index]
    if context.scenario.as_agents and (compiler.reads_agents or disease.is_coupled):
        return in_state(disease_index, frozenset([disease.states.index(state)]))
    axis = context.groups.mirror_axis(disease_index, compiler.disease_index)
    return context.groups.one_hot(axis, context.scenario.diseases[disease_index].states.index(state))


def _of_own_value(compiler: BaseCompiler, condition: Comparison) -> Node | None:
    """A comparison that no dimension settles. To be some age is to be within that year of it."""
    context, name, symbol = compiler.context, condition.dimension, condition.symbol
    dimension = next((each for each in context.groups.dimensions if each.name == name), None)
    if dimension is None and name != STRAIN:
        value = history_nodes.own_property(compiler, name)
    elif dimension is not None and symbol != "in" and dimension.is_split_at(condition.level):
        text = f"the condition age {symbol} {condition.level} in the {compiler.slot} splits an age group"
        instead = f"use one of the bounds {list(dimension.levels)}, or add {condition.level} to them"
        context.require_agents(f"value: {compiler.slot}", text, instead)
        value = history_nodes.exact_age(context)
    else:
        value = None
    if value is None:
        return None
    levels = condition.level if symbol == "in" else (condition.level,)
    if not all(isinstance(level, Real) for level in levels):
        raise ValueError(f"The {compiler.slot} compares each person's own {name} with {levels!r}. Give numbers.")
    value = operation("floor", value) if name == "age" and symbol == "in" else value
    tests = (history_nodes.compare("==" if symbol == "in" else symbol, value, static(float(x))) for x in levels)
    return functools.reduce(either, tests)


def _comparison(compiler: BaseCompiler, condition: Comparison) -> Node:
    """Whoever lacks a dimension is at none of its levels."""
    groups = compiler.context.groups
    if (own := _of_own_value(compiler, condition)) is not None:
        return own
    if (meets := strain_values.meeting(compiler, condition)) is None:
        axis = groups.axis(condition.dimension)
        meets = groups.along(axis, groups.dimensions[axis].meets(condition.symbol, condition.level))
    elif meets.shape:
        axis = groups.axis_in(compiler.disease_index, condition.dimension)
    else:
        return meets
    return both(strain_values.unless_being_infected(compiler, axis, holding(compiler, axis)), meets)


def holding(compiler: BaseCompiler, axis: int) -> Node:
    """1 for those who have a level of this dimension."""
    if axis not in compiler.context.groups.tied:
        return ONE
    disease_index, states = compiler.context.groups.tied[axis]
    disease = compiler.context.scenario.diseases[disease_index]
    return compile_condition(compiler, InState(tuple(x for x in disease.states if x in states), disease.name))


def coordinates(compiler: BaseCompiler, name: str) -> Node:
    groups, scenario = compiler.context.groups, compiler.context.scenario
    is_exact = name == "age" and scenario.people is not None and scenario.as_agents
    if (is_exact or all(x.name != name for x in groups.dimensions)) and (
        own := history_nodes.own_property(compiler, name)
    ):
        return own
    dimension = groups.dimensions[axis := groups.axis(name)]
    if not dimension.is_numeric:
        raise ValueError(f"The {compiler.slot} reads {name} as a number, but its levels are names. Use ss.by({name}=).")
    return groups.along(axis, np.asarray(dimension.coordinates))
