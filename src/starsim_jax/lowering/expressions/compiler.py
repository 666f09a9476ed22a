"""From the expressions that a user declares to nodes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...errors import unknown
from ...model import expressions
from ...model.analyzers import Uids
from ...model.conditions import Comparison, Condition, Coordinate
from ...model.distributions import Column, Distribution
from ...model.expressions import Apply, ByNetwork, Expr, Number, Op
from ...model.parameters import Named, Par
from ...model.partnerships import PerAct
from ...model.transitions import Count, State, States
from ...model.trends import Trend
from ...model.units import Quantity, Unit
from ...model.varying import By, Date, Stack
from ...program.nodes import ONE, ZERO, Node, Varies, operation, static
from ...program.notes import Reason
from ..context import TINY
from ..features import branching
from ..features.strains import strain_survey, strain_values
from ..survey.modifier_targets import main_parameter
from ..survey.slots import SEEDINGS
from ..user_functions import jaxpr_nodes
from . import condition_nodes, history_nodes, modifier_nodes, time_nodes, trend_nodes
from .base_compiler import BaseCompiler


class Population(Expr):
    """The people in one's own place."""


@dataclass(frozen=True, eq=False)
class Compiled(Expr):
    """An expression that is already a node."""

    node: Node


@dataclass(frozen=True, eq=False)
class Mean(Expr):
    """The mean of a length of time, which may be a distribution."""

    length: Expr


@dataclass(frozen=True)
class Compiler(BaseCompiler):
    """Compiles every kind of expression, itself or through the `*_nodes` module of that kind."""

    def who(self) -> Node:
        if self.expr is None:
            return ONE
        node = condition_nodes.operand(self, self.expr)
        strain_values.refuse_asking_susceptible(self, node)
        self.context.require_not_negative(node, self.slot)
        return node

    def value(self, expr: Expr) -> Node:
        if isinstance(expr, Op):
            return self._arithmetic(expr, self.value)
        return self.for_groups(self.array(expr))

    def array(self, expr: Expr) -> Node:
        if self.reader and (node := self.reader(expr)):
            return node
        if (par := self._modified_parameter(expr)) is not None:
            unit = expr.unit if isinstance(expr, Quantity) else self.context.parameters[self.context.names[par]].unit
            return modifier_nodes.modified(self, par, replace(self, exempt=par).value(expr), unit)
        match expr:
            case Number(value):
                fixed = {expressions.ZERO: ZERO, expressions.ONE: ONE}.get(expr)
                return fixed or self.context.constant(value, expr)
            case Par():
                return self._parameter(expr)
            case Named(value):
                return self.array(value)
            case Quantity(value, unit):
                return self.in_sim_unit(self.array(value), unit)
            case Op():
                return self._arithmetic(expr, self.array)
            case Count():
                return self._count(expr)
            case Population():
                return self.context.population(self.disease_index).sum(self.context.groups.within_place)
            case Stack(levels):
                return operation("stack", *map(self.value, levels))
            case By():
                return self._by(expr)
            case Date(date):
                return static(self.context.timeline.time_of(date, f"The {self.slot}"))
            case ByNetwork():
                return self._for_network(expr)
            case Distribution():
                return self._mean_of(expr)
            case Condition():
                return condition_nodes.compile_condition(self, expr)
            case Coordinate(name):
                return condition_nodes.coordinates(self, name)
            case Apply(function, args):
                return jaxpr_nodes.applied(self.context, self.slot, function, self._arguments_of(args))
            case jaxpr_nodes.TracedCall():
                return expr.node(self.context, self.slot, self._arguments_of(expr.args))
            case Uids(agents) if self.slot.role in SEEDINGS:
                reason = Reason(
                    f"start: {self.slot.module}", "particular agents are seeded, by ss.uids", "give a number"
                )
                self.context.remarks.need_agents(reason)
                return static(float(len(agents))) * self.context.total_pop / static(float(self.context.agents))
            case Trend():
                return trend_nodes.compile_trend(self, expr)
            case Compiled(node):
                return node
            case Mean(length):
                return self.value(_at_means(self, length))
            case PerAct(levels):
                return self._per_act(levels)
        if (node := time_nodes.compile_in_time(self, expr) or history_nodes.compile_personal(self, expr)) is not None:
            return node
        raise ValueError(f"The {self.slot} cannot hold {_describe(expr)}.")

    def _modified_parameter(self, expr: Expr) -> Par | None:
        """Whatever the modifiers, a run starts as it was declared."""
        if not (self.context.survey.modified and self.is_modified) or self.slot.role in (*SEEDINGS, "R0", "total_pop"):
            return None
        par = main_parameter(expr)
        return par if par in self.context.survey.modified and par is not self.exempt else None

    def argument(self, expr: Expr) -> Node:
        """What a user's function is given: a count is a plain number unless there are places."""
        node = replace(self, standing=None).array(expr)
        return node.reshape(()) if math.prod(node.shape) == 1 and expr.holds((Count, Population)) else node

    def _arithmetic(self, expr: Op, operand: Callable[[Expr], Node]) -> Node:
        if (people := branching.arithmetic_without_cases(self, expr)) is not expr:
            return operand(people)
        left, right = operand(expr.left), operand(expr.right)
        try:
            np.broadcast_shapes(left.shape, right.shape)
        except ValueError:
            raise ValueError(f"The {self.slot} joins arrays of shapes {left.shape} and {right.shape}.") from None
        if expr.symbol == "**":
            return operation("power_of_count" if left.varies == Varies.WITH_COUNTS else "power", left, right)
        return {"+": Node.__add__, "-": Node.__sub__, "*": Node.__mul__, "/": Node.__truediv__}[expr.symbol](
            left, right
        )

    def _parameter(self, par: Par) -> Node:
        node = self.context.parameter(par, self.slot)
        node = self.by_levels(node, par.by, node.data)
        return self.in_sim_unit(node, par.unit) if par.unit else node

    def by_levels(self, node: Node, by: tuple[str, ...], name: str) -> Node:
        # The strains come first, as a list, since a level of their dimension may hold several.
        axes = [-1 if strain_survey.listed(self.disease, each) else self._own_axis(each) for each in by]
        groups, has_strains = self.context.groups, -1 in axes
        if axes != sorted(axes):
            order = [each for _, each in sorted(zip(axes, by, strict=True))]
            raise ValueError(f"by= of {name} must list its dimensions in the sim's order: {order}.")
        if len(by) > has_strains:
            node = node.reshape(node.shape[:has_strains] + groups.shape(axes))
        return strain_values.by_strain(self, node) if has_strains else node

    def _own_axis(self, name: str) -> int:
        groups = self.context.groups
        if self.standing is not None and groups.lacks(self.disease_index, self.standing, groups.axis(name)):
            raise ValueError(f"The {self.slot} differs by {name}, which the state {self.standing.name} does not have.")
        return groups.axis(name)

    def _per_act(self, chances: tuple[Expr, ...]) -> Node:
        per_unit = Unit("chance", self.context.timeline.unit)
        to_women, *to_men = (self.in_sim_unit(self.value(chance), per_unit) for chance in chances)
        if not to_men:
            return to_women
        network = next((x for x in self.context.scenario.networks if x.name == self.network), None)
        if self.network is not None and len(getattr(network, "sides", ())) != 2:
            raise ValueError(
                f"The {self.slot} has m2f= and f2m=, but {self.network or 'homogeneous mixing'} is not between two "
                "sides, so not every tie joins a man and a woman. Give it one chance, in a dict by network."
            )
        is_female = self.value(Comparison("sex", "in", ("female",)))
        return is_female * to_women + (ONE - is_female) * to_men[0]

    def _arguments_of(self, args: tuple[Expr, ...]) -> list[Node]:
        branching.refuse_hidden_population(self, args)
        return list(map(self.argument, args))

    def _count(self, count: Count) -> Node:
        groups, result = self.context.groups, ZERO
        axes = range(groups.rank) if count.kind == "total" else groups.within_place
        for state in branching.counted_states(self, count):
            disease_index = self.context.disease_index_of(state, self.disease_index, self.slot, count.owner)
            if count.kind == "frac" and not state.people:
                raise ValueError(
                    f"The {self.slot} reads {state.name}.frac, a share of people, but {state.name} is not people. "
                    f"Divide counts instead: {state.name}.n / (...).n."
                )
            is_carrier = disease_index == self.disease_index and bool(self.carriers)
            node = self.context.counts(disease_index, [state], is_carrier)
            result += (node * strain_values.carrying(self) if is_carrier and state in self.carriers else node).sum(axes)
        return result.share_of(self.array(Population())) if count.kind == "frac" else result

    def _by(self, by: By) -> Node:
        groups = self.context.groups
        values = self.sequence(by.values, f"ss.by({by.dimension}=)")
        dimension, axis = strain_survey.listed(self.disease, by.dimension), None
        if dimension is None:
            dimension = groups.dimensions[axis := self._own_axis(by.dimension)]
        order = range(values.shape[0]) if by.labels is None else [dimension.index(label) for label in by.labels]
        if sorted(order) != list(range(len(dimension))) or (
            axis is not None and values.shape[axis + 1 : axis + 2] > (1,)
        ):
            raise ValueError(
                f"The {self.slot} has {values.shape[0]} values by {dimension.name}, but needs one for each of its "
                f"{len(dimension)} levels: {list(dimension.levels)}."
            )
        if by.labels is not None:
            values = operation("select", values, data=tuple(np.argsort(order).tolist()))
        return (
            strain_values.by_strain(self, values)
            if axis is None
            else operation("along", values, data=(axis, groups.rank))
        )

    def _for_network(self, values: ByNetwork) -> Node:
        networks = [network.name for network in self.context.scenario.networks]
        if self.network is None or not networks:
            raise ValueError(
                f"The {self.slot} has a dict, which gives a value for each of the sim's networks and must multiply "
                "a bare state. For values by group, use ss.by(age=dict(...))."
            )
        for name in values.names:
            if name not in networks:
                raise ValueError(unknown(f"network in the {self.slot}:", name, networks))
        if self.network not in values.names:
            raise ValueError(f"The {self.slot} has no value for the network {self.network!r}. Give 0 to leave it out.")
        return self.value(values.values[values.names.index(self.network)])

    def moment(self, distribution: Distribution, moment: str) -> Node:
        args = self.arguments(distribution)
        if moment == "mean" and "mean" in distribution.names:
            return args[distribution.names.index("mean")]
        return operation("moment", *args, data=(distribution.family, distribution.names, moment))

    def arguments(self, distribution: Distribution) -> tuple[Node, ...]:
        distribution.require_drawable(f"The {self.slot}")
        distribution.require_complete(f"the {self.slot}")
        is_list = distribution.family.name == "choice"
        args = tuple(map(self.array if is_list else self.value, distribution.args))
        for name, arg in zip(distribution.names, args, strict=True):
            if name in ("std", "shape", "scale", "cv"):
                self.context.require(arg, f"{name}= in the {self.slot} is {{}}. It must be positive.", low=TINY)
        return args

    def _mean_of(self, distribution: Distribution) -> Node:
        mean = self.moment(distribution, "mean")
        if distribution.family.name != "constant":
            number = self.context.number(mean)
            used = "" if number is None or number.size > 1 else f", {number.item():g}"
            self.context.remarks.approximate(
                f"the {self.slot} has a {distribution.family.name} distribution, approximated by its mean{used}",
                Reason(f"value: {self.slot}", f"the {self.slot} differs from person to person"),
            )
            if self.context.scenario.as_agents:
                traits, slot = self.context.carried.traits, str(self.slot)
                name = traits.setdefault(distribution, slot + "'" * sum(x.startswith(slot) for x in traits.values()))
                # Only a value that an agent keeps can be below zero.
                data = (
                    distribution.family,
                    distribution.names,
                    name,
                    self.slot.role in ("initial", "new", "match", "priority"),
                )
                return operation("trait", mean, *self.arguments(distribution), data=data)
        return mean

    def transmitting(self, carriers: frozenset[State]) -> Compiler:
        return replace(self, carriers=carriers)


def _at_means(compiler: Compiler, expr: Expr) -> Expr:
    if isinstance(expr, Distribution):
        return Compiled(compiler.moment(expr, "mean"))
    return expr.map_children(lambda child: _at_means(compiler, child)) if expr.holds(Distribution) else expr


def _describe(expr: Expr) -> str:
    if isinstance(expr, States):
        name = "(" + " | ".join(state.name for state in expr.members) + ")"
        name = name.strip("()") if len(expr.members) == 1 else name
        return f"the bare state {name}, which only the rate of a transition can. Write {name}.n or {name}.frac"
    if isinstance(expr, Uids):
        return "ss.uids, which only init_n= can"
    if isinstance(expr, Column):
        return f"the text {expr.name!r}; only a likelihood can name a data column"
    return "a transition or an outcome; only outcomes and derived results can"
