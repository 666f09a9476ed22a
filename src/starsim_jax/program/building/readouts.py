"""The results of a program: states, counted flows, outcomes and derived results."""

import functools
import math
from dataclasses import replace
from typing import Literal

import numpy as np

from ...errors import CapabilityError
from ...model import families
from ...model.conditions import Condition, Personal
from ...model.distributions import Distribution
from ...model.expressions import Apply, ByNetwork, Expr, NonLinearError, Op, linear_terms
from ...model.outcomes import outcome
from ...model.parameters import Par
from ...model.transitions import Count, Event, States
from ...model.units import DAYS_IN
from ...model.varying import Periodic, RandomWalk, Seasonal, TimeSeries
from ..agent_plan import Factor, Report
from ..compiling.compiler import Compiled, Compiler, Population
from ..compiling.conditions import either
from ..compiling.context import TINY
from ..compiling.in_time import EachStep, Time, phase_in_step
from ..compiling.tracing import Call
from ..nodes import ONE, ZERO, Node, Varies, operation, static, total, walk
from ..own import in_state
from ..program import (
    EVERYONE,
    Delay,
    Flow,
    Outcome,
    Readout,
    census_node,
    counter_node,
    drawn_node,
    outcome_node,
    slot_node,
)
from ..survey.slots import Slot
from .dwells import scaled_distribution
from .flows import FlowBuilder
from .personal import length_law, refuse_personal

# A delay reaches back over the whole run if that has at most this many steps, and otherwise at least this far.
_LAGS = 512
_LOST = 1e-6
_READINGS = (States, Count, Event, outcome, Population)
_IN_TIME = (Time, EachStep, TimeSeries, Seasonal, Periodic, RandomWalk, Compiled)
_ARITHMETIC = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "power"}


def _legendre(phase: Node, count: int) -> list[Node]:
    """The first Legendre polynomials on 0 to 1, by Bonnet's recursion."""
    centred = phase * static(2.0) - ONE
    terms = [ONE, centred]
    for k in range(1, count - 1):
        terms.append(centred * terms[k] * static((2 * k + 1) / (k + 1)) - terms[k - 1] * static(k / (k + 1)))
    return terms


class ReadoutBuilder:
    def __init__(self, flows: FlowBuilder) -> None:
        self.context, self.counted, self._flows = flows.context, flows.counted, flows.flows
        self._axes = {key: axes for key, (_, axes) in flows.counted_in.items()}
        self.counters: list[Node] = []
        self.outcomes: list[Outcome] = []
        self.readouts: list[Readout] = []
        self.reports: list[Report] = []
        self.censuses: list[Factor] = []
        self.reported: dict[tuple[str, str], Node] = {}

    def _counter(self, rate: Node, shape: tuple[int, ...]) -> int:
        if rate.shape != shape:
            rate = operation("multiply", rate, static(np.ones(shape)))
        if rate not in self.counters:
            self.counters.append(rate)
        return self.counters.index(rate)

    def add_event(self, key: tuple[str, str], course: int) -> None:
        shape = self.context.shape(course)
        node = self.reported[key] = counter_node(self._counter(self.counted[key], shape), shape)
        self.add(Readout(*key, "flow", self._axes[key], (node,)))

    def add(self, readout: Readout) -> None:
        """Its parts are summed over the dimensions that it does not have."""
        others = [axis for axis in range(self.context.groups.rank) if axis not in readout.axes]
        self.readouts.append(replace(readout, parts=tuple(part.sum(others) for part in readout.parts)))

    def add_states(self, course: int) -> None:
        disease, groups = self.context.scenario.diseases[course], self.context.groups
        for state in disease.states:
            counts = self.context.counts(course, [state])
            self.add(Readout(disease.name, state.name, "state", groups.shown(course, [state]), (counts,)))

    def add_family(self, name: str, courses: list[int]) -> None:
        """Over independent strains, a state counts those who are in it with any, and events add up."""
        context, groups, members = (
            self.context,
            self.context.groups,
            [self.context.scenario.diseases[i] for i in courses],
        )
        axes = tuple(
            axis for axis in groups.shown(courses[0], members[0].people) if all(axis in groups.axes[i] for i in courses)
        )
        others = [axis for axis in range(groups.rank) if axis not in axes]
        for index, state in enumerate(members[0].people):
            if self.context.scenario.as_agents and not self.context.scenario.branching:
                self.add(Readout(name, state.name, "state", axes, (self._in_any_course(courses, index, name),)))
                continue
            everyone, without = context.population(courses[0]).sum(others), ONE
            for course in courses:
                without *= ONE - context.counts(course, [state]).sum(others).share_of(
                    context.population(course).sum(others)
                )
            self.add(Readout(name, state.name, "state", axes, ((ONE - without) * everyone,)))
        for event in (*members[-1].events, *members[-1].outcomes):
            parts = [self.reported[member.name, event].sum(others) for member in members]
            self.reported[name, event] = total(parts)
            self.add(Readout(name, event, self._kind(parts), axes, (total(parts),)))

    def _census(self, value: Node, label: str) -> Node:
        self.censuses.append(Factor(ONE, value, label))
        return census_node(len(self.censuses) - 1, self.context.shape(0))

    def _in_any_course(self, courses: list[int], state: int, name: str) -> Node:
        """Someone in a state that strains share is in no other, though their other courses wait in the first."""
        disease = self.context.scenario.diseases[courses[0]]
        shared = frozenset(map(disease.states.index, disease.shared_states))
        found, claimed = (
            functools.reduce(either, (in_state(i, x) for i in courses)) for x in (frozenset([state]), shared)
        )
        return self._census(found * (ONE - claimed) if shared and not state else found, name)

    def _add_personal(self, compiler: Compiler, expr: Expr) -> None:
        """A condition gives the number who meet it, and any other value of a person's own its mean over the living."""
        context, (module, name, _), people = self.context, compiler.slot, compiler.disease.people
        if context.scenario.as_agents and not context.scenario.branching:
            summed = self._census(replace(compiler, reads_agents=True).value(expr), str(compiler.slot))
        else:
            summed = total(
                replace(compiler, standing=x).value(expr) * context.counts(compiler.course, [x]) for x in people
            )
            refuse_personal(f"result {name} of a branching process", summed)
        axes, population = context.groups.shown(compiler.course, people), context.population(compiler.course)
        if isinstance(expr, Condition):
            self.add(Readout(module, name, "state", axes, (summed,)))
        else:
            self.add(
                Readout(
                    module,
                    name,
                    "state",
                    axes,
                    (summed, population),
                    (),
                    slot_node(0).share_of(slot_node(1)),
                    (True, True),
                )
            )

    def _shown(self, compiler: Compiler, expr: Expr, is_sum: bool = True) -> tuple[int, ...]:
        """The dimensions that everything in a result has. A ratio has only those that everyone has."""
        groups, course = self.context.groups, compiler.course
        states = [x for part in expr.walk() if isinstance(part, States | Count) for x in part.members]
        axes = set(groups.shown(course, [x for x in states if x in compiler.disease.states]))
        axes &= set(groups.shown(course, () if is_sum else compiler.disease.people))
        for part in (part for part in expr.walk() if isinstance(part, Event | outcome)):
            axes &= set(self._axes[self.key(part, compiler)])
        theirs = [self.context.course_of(x, course, compiler.slot) for x in states if x not in compiler.disease.states]
        own_only = {
            axis
            for axis in (*range(len(groups.added)), *groups.tied)
            if any(axis not in groups.axes[i] for i in theirs)
        }
        return tuple(sorted(axes - own_only))

    def key(self, member: Expr, compiler: Compiler) -> tuple[str, str]:
        """Where a transition or an outcome was declared: in the reader's own disease, if it is there."""
        scenario = self.context.scenario
        for disease in (scenario.diseases[compiler.course], *scenario.diseases):
            for name, each in (*disease.events.items(), *disease.outcomes.items()):
                if each is member:
                    return disease.name, name
        if any(member is event for event in (*scenario.demography, *scenario.mobility)):
            return "", member.name  # type: ignore[attr-defined]
        if (delivery := getattr(member, "delivery", member)) in scenario.names:
            return scenario.names[delivery], "reached" if delivery is member else member.name  # type: ignore[attr-defined]
        raise ValueError(
            f"The {compiler.slot} reads a transition or an outcome ({member!r}) that is not in the sim. "
            "Give the same object to ss.Disease."
        )

    def _in_groups(self, node: Node, compiler: Compiler) -> Node:
        """Another disease's count, in the groups of this one."""
        groups = self.context.groups
        own = groups.axes[compiler.course]
        node = node.sum(axis for axis in range(groups.rank) if axis not in own)
        added = [axis for axis in own if axis < len(groups.added) or axis in groups.tied]
        node *= self.context.first_group(axis for axis in added if node.shape and node.shape[axis] == 1)
        if node is not ZERO and node.shape != self.context.shape(compiler.course):
            raise ValueError(f"The {compiler.slot} reads another disease, which lacks one of this one's dimensions.")
        return node

    def add_outcome(self, compiler: Compiler, name: str) -> None:
        shape, timeline = self.context.shape(compiler.course), self.context.timeline
        flows, terms = compiler.at(name, "flows"), []
        assert flows.expr is not None
        for weight, event in linear_terms(flows.expr, Event):
            node = flows.value(weight)
            self.context.require_not_negative(node, Slot(compiler.slot.module, name, "weight"))
            terms.append((node, self._in_groups(self.counted[self.key(event, flows)], flows)))
        self._axes[compiler.slot.module, name] = self._shown(flows, flows.expr)
        events = [self._flows[x.data] for _, each in terms for x in walk([each]) if x.op == "flow"]
        scenario = self.context.scenario
        if scenario.as_agents and scenario.draws_outcomes and not any(map(self._is_tallied, events)):
            self._add_drawn(compiler, name, terms)
            return
        rate = total(weight * events for weight, events in terms)
        delay = self._delay(compiler.at(name, "delay"), families.Constant)
        stay = self._delay(compiler.at(name, "dur"), families.Exponential)
        if delay or stay:
            is_long = timeline.dt * DAYS_IN[timeline.unit] > 1.001
            weights = _legendre(phase_in_step(timeline), 8 if is_long else 4)
            scale = self._scale(compiler.at(name, "scale"), is_averaged=stay is None)
        else:
            weights, scale = [compiler.at(name, "scale").given()], ONE
        moments = tuple(self._counter(rate * weight, shape) for weight in weights)
        self._report(compiler, name, Outcome(moments, shape, delay, stay, stay is not None), scale)

    def _is_tallied(self, flow: Flow) -> bool:
        """Whether any of a flow is of counts that are not agents."""
        states, tallied = self.context.scenario.diseases[flow.course].states, self.context.tallied(flow.course)
        inside = flow.dest if flow.source is None else flow.source
        return any(state.people for state in tallied) if inside == EVERYONE else states[inside or 0] in tallied

    def _add_drawn(self, compiler: Compiler, name: str, terms: list[tuple[Node, Node]]) -> None:
        shape, scale = self.context.shape(compiler.course), compiler.at(name, "scale").given()
        delay, stay = (
            length_law(slot, slot.expr, is_fixed=slot.slot.role == "delay") if slot.expr else None
            for slot in (compiler.at(name, "delay"), compiler.at(name, "dur"))
        )
        refuse_personal(f"scale of the outcome {name}", scale)
        flows = tuple((x.data, weight) for weight, events in terms for x in walk([events]) if x.op == "flow")
        counter = self._counter(drawn_node(len(self.reports), shape), shape)
        self.reports.append(Report(f"{compiler.slot.module}.{name}", flows, delay, stay, ONE if stay else scale))
        self._report(compiler, name, Outcome((counter,), shape, is_level=stay is not None), scale if stay else ONE)

    def _report(self, compiler: Compiler, name: str, reported: Outcome, scale: Node) -> None:
        node = outcome_node(len(self.outcomes), reported.shape) * scale
        self.outcomes.append(reported)
        self.reported[compiler.slot.module, name] = node
        axes = self._axes[compiler.slot.module, name]
        self.add(Readout(compiler.slot.module, name, "state" if reported.is_level else "flow", axes, (node,)))

    def _scale(self, compiler: Compiler, is_averaged: bool) -> Node:
        """The factor on a delayed outcome, which is read once for each step."""
        scale, timeline = compiler.given(), self.context.timeline
        changes = [self.context.number(node.args[0]) for node in walk([scale]) if node.op == "piece"]
        times = np.concatenate([np.empty(0), *(each for each in changes if each is not None)])
        if (
            is_averaged
            and not np.isin(times[(times > timeline.start) & (times < timeline.stop)], timeline.points).all()
        ):
            raise CapabilityError(
                f"The {compiler.slot} changes between time points, but a delayed outcome is scaled once a step. "
                "Use a dt that puts a time point at each change."
            )
        reason = f"The {compiler.slot} is read once a step, so it has no gradient in the dates of its changes."
        for part in compiler.expr.walk() if compiler.expr else ():
            if isinstance(part, TimeSeries) and part.step:
                scale = operation(
                    "beside", scale, operation("refuse_gradient", compiler.array(part.times), data=reason)
                )
        return scale

    def _delay(self, compiler: Compiler, family: type[families.Family]) -> Delay | None:
        if compiler.expr is None:
            return None
        context, timeline = self.context, self.context.timeline
        distribution, scale = scaled_distribution(compiler, compiler.expr)
        names: tuple[str, ...] = ("mean",)
        args: tuple[Node, ...] = (scale,)
        mean, variance = scale, ZERO if family is families.Constant else scale * scale
        if distribution is None:
            scale = ONE
        else:
            family, names, args = distribution.family, distribution.names, compiler.arguments(distribution)
            mean = scale * compiler.moment(distribution, "mean")
            variance = scale * scale * compiler.moment(distribution, "variance")
        is_discrete = family in (families.Constant, families.Choice)
        if family.is_count or max(mean.varies, variance.varies) > Varies.NEVER:
            raise ValueError(
                f"The {compiler.slot} must be a fixed time, a continuous distribution or ss.choice, "
                "and cannot change during the run."
            )
        least = "zero or more" if is_discrete else "above zero"
        problem = f"The {compiler.slot} is {{}}. It must be a finite length of time, {least}."
        context.require(args[0] * scale if is_discrete else mean, problem, low=0.0 if is_discrete else TINY)
        std = operation("power", variance, static(0.5))
        lags = timeline.steps + 1
        reach = [value.max() for value in context.at_bounds(mean + std * static(50.0))]
        if lags > _LAGS and reach and np.isfinite(reach).all():
            lags = min(lags, max(_LAGS, math.ceil(2 * max(reach) / timeline.dt)))
        if lags <= timeline.steps:
            last = static((lags - 1) * timeline.dt)
            beyond = operation("beyond", last / scale, *args, data=(family, names), shape=mean.shape)
            problem = (
                f"A share of {{}} of the {compiler.slot} is longer than the {lags - 1} steps that the model was built "
                "for. Give its parameters bounds that cover these values."
            )
            context.require(beyond, problem, low=-_LOST, high=_LOST)
        return Delay(family, names, args, scale, lags)

    def add_walks(self, compiler: Compiler) -> None:
        """A series for each random walk that has none, under the name of its start."""
        module = compiler.slot.module
        exprs = [expr for slot, expr in self.context.slots.items() if slot.module == module]
        for part in (part for expr in exprs for part in expr.walk()):
            if isinstance(part, RandomWalk) and isinstance(part.steps, Par):
                name = self.context.names[part.steps].partition(".")[2].replace("_steps", "")
                if not any((each.module, each.name) == (module, name) for each in self.readouts):
                    self.add_derived(compiler.at(name, "value"), part)

    def add_derived(self, compiler: Compiler, expr: Expr) -> None:
        """A member that reads the run or changes in time. A constant one is only a named value."""
        module, name, _ = compiler.slot
        if expr.holds((Personal, Condition)) and not expr.holds(_READINGS):
            self._add_personal(compiler, expr)
            return
        if not expr.holds(_READINGS) and (expr.holds((Distribution, ByNetwork)) or not expr.holds(_IN_TIME)):
            return
        parts: list[Node] = []
        factors: list[Node] = []
        if any(isinstance(part, Call | Apply) and part.holds(_READINGS) for part in expr.walk()):
            node = replace(compiler, reader=lambda part: self._overall(compiler, part)).value(expr)
            if node.shape:
                raise ValueError(f"{compiler.slot} is a function of the whole population, so it must give one number.")
            readout = Readout(module, name, self._kind([node]), (), (node,))
        else:
            formula = self._formula(compiler, expr, parts, factors)
            is_sum = formula is slot_node(0)
            axes = self._shown(compiler, expr, is_sum) if parts else ()
            reads_run = expr.holds(_READINGS)
            kind = self._kind(parts) if reads_run else "value"
            levels = tuple(self._kind([part]) == "state" for part in parts)
            readout = Readout(
                module, name, kind, axes, tuple(parts), tuple(factors), None if is_sum else formula, levels
            )
        self.add(readout)

    def _kind(self, parts: list[Node]) -> Literal["state", "flow"]:
        leaves = list(walk(parts))
        is_flow = any(x.op == "counter" or (x.op == "outcome" and not self.outcomes[x.data].is_level) for x in leaves)
        return "flow" if is_flow else "state"

    def _by_group(self, compiler: Compiler, reading: Expr) -> Node:
        if isinstance(reading, Population):
            return self.context.population(compiler.course)
        if isinstance(reading, States | Count):
            courses = [self.context.course_of(state, compiler.course, compiler.slot) for state in reading.members]
            counts = map(self.context.counts, courses, ([state] for state in reading.members))
            return total(self._in_groups(count, compiler) for count in counts)
        return self._in_groups(self.reported[self.key(reading, compiler)], compiler)

    def _overall(self, compiler: Compiler, reading: Expr) -> Node | None:
        if not isinstance(reading, _READINGS):
            return None
        axes = range(self.context.groups.rank)
        node = self._by_group(compiler, reading).sum(axes).reshape(())
        if isinstance(reading, Count) and reading.kind == "frac":
            return node.share_of(self.context.population(compiler.course).sum(axes).reshape(()))
        return node

    def _formula(self, compiler: Compiler, expr: Expr, parts: list[Node], factors: list[Node]) -> Node:
        """Sums are taken group by group and ratios after summing, so that a prevalence is right at every level."""

        def part(node: Node) -> Node:
            parts.append(node)
            return slot_node(len(parts) - 1)

        population = self.context.population(compiler.course)
        is_total = isinstance(expr, Count) and expr.kind == "total"
        if is_total or not expr.holds(_READINGS):
            node = self._overall(compiler, expr) or compiler.value(expr)
            if node.shape:
                return part(node * population).share_of(part(population))
            factors.append(node)
            return slot_node(-len(factors))
        try:
            terms = linear_terms(expr, _READINGS)
        except NonLinearError:
            terms = [(expr, None)]
        kinds = {None if x is None else x.kind if isinstance(x, Count) else "n" for _, x in terms}
        if kinds in ({"n"}, {"frac"}):
            nodes = [compiler.value(weight) * self._by_group(compiler, each) for weight, each in terms]
            if len({self._kind([node]) for node in nodes}) == 1:
                summed = part(total(nodes))
                return summed.share_of(part(population)) if kinds == {"frac"} else summed
        if not isinstance(expr, Op):
            raise ValueError(f"{compiler.slot} must be arithmetic on states, transitions and outcomes.")
        sides = [self._formula(compiler, side, parts, factors) for side in (expr.left, expr.right)]
        return operation(_ARITHMETIC[expr.symbol], *sides)
