"""Deliveries as pulses: moves made at once. `at_events.py` then puts those that it can in the flows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import CapabilityError, refuse
from ...model.deliveries import Assignment, Result, Seeds
from ...model.products import Treatment
from ...model.schedules import On, Schedule, has_rounds
from ...model.transitions import State
from ...model.units import time_power
from ...program.agent_nodes import NOT_YET, NOW, at_least, column, is_personal
from ...program.agent_plan import AgentDistribution, ColumnUpdate, FollowUp
from ...program.nodes import ONE, ZERO, Node, operation, static, total, walk
from ...program.program import EVERYONE, Flow, Pulse
from ...program.time_leaves import on_declared_points
from ..dwell_times.agent_dwells import duration_distribution, refuse_personal
from ..expressions.compiler import Compiler
from ..expressions.condition_nodes import both, other_than
from ..expressions.schedule_nodes import at_step_start, by_step, step_shares, while_on
from ..features import branching, vaccines
from ..population.group_sizes import holders
from ..population.initial_conditions import imported_once
from ..survey.added_dimensions import CLOSED, OPEN, WAITING, ResolvedDelivery
from ..survey.slots import Slot, limit_role
from ..transitions.destinations import UNMOVED, Destination, all_to
from ..transitions.flows import FlowBuilder
from .delivery_timing import (
    Follows,
    follow_changes_in,
    follows_of,
    is_prompt,
    limit_in_a_step,
    request_short_steps,
    request_shortest_steps,
    short_step,
)
from .follow_ups import refuse_after_death, require_agents_for, traced_networks
from .product_effects import Effects

ByState = dict[State, Node]


def add_pulses(flows: FlowBuilder) -> tuple[Pulse, ...]:
    """In the order given, except that a delivery follows the one whose result sets it off."""
    groups, pulses, done = flows.context.groups, _changing_holders(flows), list[ResolvedDelivery]()

    def add(resolved: ResolvedDelivery, waiting: tuple[ResolvedDelivery, ...]) -> None:
        events = resolved.delivery.when.event.parts if isinstance(resolved.delivery.when, On) else ()
        causes = [each.delivery if isinstance(each, Result) else each for each in events]
        for other in (x for x in groups.deliveries if x.event in causes and x not in waiting):
            add(other, (*waiting, other))
        if resolved not in done:
            done.append(resolved)
            for rank, disease_index in enumerate(groups.acting(_diseases(flows, resolved))):
                pulses.extend(_Builder(flows, resolved, disease_index, is_counted=not rank).pulses())

    for resolved in groups.deliveries:
        add(resolved, (resolved,))
    if groups.needs.short_steps:
        request_short_steps(flows.context, is_of_disease=True)
    if groups.needs.shortest_steps:
        request_shortest_steps(flows.context)
    return tuple(pulses)


def _diseases(flows: FlowBuilder, resolved: ResolvedDelivery) -> list[int]:
    groups, product = flows.context.groups, resolved.delivery.product
    if any(not isinstance(move.destination, State) for move in resolved.delivery.moves):
        groups.require_joint(range(len(groups.axes)))
    if not isinstance(product, dict):
        return list(resolved.diseases)
    moved = {groups.axis_in(resolved.diseases[0], name) for name in product}
    having = [disease_index for disease_index, axes in enumerate(groups.axes) if moved <= set(axes)]
    if not set(having) & set(resolved.diseases):
        raise ValueError(f"{resolved.label} moves people along a dimension that its disease does not have.")
    if not set(having) <= set(resolved.diseases):
        groups.require_joint(having)
    return [disease_index for disease_index in resolved.diseases if disease_index in having]


def pulse_of(
    flows: FlowBuilder,
    disease_index: int,
    name: str,
    chances: ByState,
    ends: dict[State, list[Destination]],
    is_counted: bool = False,
    follows: Follows = "",
) -> Pulse:
    """One that `follows` something reads its values whenever it is made. Any other reads them as its step starts."""

    def held(nodes: Any) -> Any:
        return nodes if follows else at_step_start(flows.context.timeline, nodes)

    disease, reached = flows.context.scenario.diseases[disease_index], [x for x in chances if chances[x] is not ZERO]
    sources = {disease.states.index(state): ends[state] for state in reached}
    if reached and all(ends[x] == ends[reached[0]] and all(end.dest == EVERYONE for end in ends[x]) for x in reached):
        sources = {EVERYONE: ends[reached[0]]}
    flow = Flow(disease_index, None, None, ONE, name=name, timing="pulse")
    made = [
        flows.add_end(replace(flow, source=source), end._replace(share=held(end.share)), is_counted)
        for source, each in sources.items()
        for end in each
    ]
    return Pulse(
        name, disease_index, held(tuple(chances.get(x, ZERO) for x in disease.states)), tuple(made), follows=follows
    )


def _changing_holders(flows: FlowBuilder) -> list[Pulse]:
    """Those who come to meet a dimension's `who=` take a level of it, and those who cease to meet it lose theirs."""
    context, groups, pulses = flows.context, flows.context.groups, []
    follows: Follows = "entry" if is_prompt(context) else ""
    moving = {axis for flow in flows.flows if not branching.leaves_model(context, flow) for axis, _ in flow.shift}
    moving |= {flow.spread.axis for flow in flows.flows if flow.spread}
    for axis in (axis for axis, split in enumerate(groups.splits) if split.who is not None):
        who, dimension = holders(context, axis), groups.dimensions[axis]
        is_fixed = not any(size > 1 and each in moving for each, size in enumerate(who.shape))
        if is_fixed and not groups.deliveries and not context.scenario.mobility:
            continue
        none, shares = groups.one_hot(axis, len(dimension) - 1), context.weights[axis]
        taking = [who * (shares * groups.one_hot(axis, i)).sum([axis]) for i in range(len(dimension) - 1)]
        ends = [
            UNMOVED._replace(share=share, label=str(level)).then(all_to(context, axis, i))
            for i, (level, share) in enumerate(zip(dimension.levels, [*taking, ONE - who], strict=True))
        ]
        for disease_index in groups.acting(
            disease_index for disease_index, axes in enumerate(groups.axes) if axis in axes
        ):
            people = context.scenario.diseases[disease_index].people
            chances = dict.fromkeys(people, who * none + (ONE - who) * (ONE - none))
            by_state = dict.fromkeys(people, ends)
            pulses.append(pulse_of(flows, disease_index, f".{dimension.name}", chances, by_state, follows=follows))
    return pulses


class _Builder:
    """The pulses of one delivery in one disease."""

    def __init__(self, flows: FlowBuilder, resolved: ResolvedDelivery, disease_index: int, is_counted: bool) -> None:
        self.flows, self.resolved, self.is_counted = flows, resolved, is_counted
        self.context, self.groups, self.delivery = flows.context, flows.context.groups, resolved.delivery
        require_agents_for(self.context, resolved)
        refuse_after_death(resolved)
        self.follows = follows_of(self.context, resolved)
        # What is for agents alone reads other diseases' states from them, and so adds no groups.
        is_own = (
            resolved.needs_follow_up or isinstance(self.delivery.product, Assignment) or len(self.delivery.diseases) > 1
        )
        self.compiler = Compiler(
            self.context, disease_index, Slot(resolved.module, resolved.owner, "who"), reads_agents=is_own
        )
        self.joined = column(f"{resolved.label} joined", NOT_YET)
        self.effects, self.people = Effects(self.compiler, resolved), self.compiler.disease.people
        when = self.delivery.when
        # Whether it acts in a step, and for how many steps' worth of a capacity per unit time.
        if isinstance(when, Schedule):
            shares = step_shares(self.compiler, when)
            self.now, self.worth = by_step(self.compiler, shares > 0), shares
        else:
            self.now, self.worth = while_on(self.compiler, when), np.ones(self.context.timeline.steps)
        if isinstance(self.delivery.product, Assignment) and not (isinstance(when, On) or has_rounds(when)):
            self.now *= on_declared_points(self.context.timeline)

    def _pulse(
        self, name: str, chances: ByState, ends: dict[State, list[Destination]], is_counted: bool = False
    ) -> Pulse:
        name = f"{self.resolved.label}.{name}"
        return pulse_of(self.flows, self.compiler.disease_index, name, chances, ends, is_counted, self.follows)

    def _at(self, role: str, state: State | None = None) -> Compiler:
        return replace(self.compiler.at(self.resolved.owner, role), standing=state)

    def _level_pulse(self, name: str, chances: ByState, axis: int, shares: dict[int, dict[State, Node]]) -> Pulse:
        levels = self.groups.dimensions[axis].levels
        ends = {
            state: [
                UNMOVED._replace(share=share[state], label=levels[level]).then(all_to(self.context, axis, level))
                for level, share in shares.items()
            ]
            for state in self.people
        }
        return self._pulse(name, chances, ends)

    def _each(self, node: Node) -> ByState:
        return dict.fromkeys(self.people, node)

    def pulses(self) -> list[Pulse]:
        return [*self._reaching(), *self._following()]

    def _delay(self, compiler: Compiler) -> AgentDistribution | None:
        return None if compiler.expr is None else duration_distribution(compiler, compiler.expr, is_fixed=True)

    def _following(self) -> Iterator[Pulse]:
        """What comes to those who were reached: a late result, the end of a dose, or a cure of each disease."""
        product, label = self.delivery.product, self.resolved.label

        def after(
            name: str, disease_index: int, ends: dict[State, list[Destination]], delay: AgentDistribution | None = None
        ) -> Pulse:
            chances = {state: ONE if each else ZERO for state, each in ends.items()}
            follows: Follows = "event" if is_prompt(self.context) else ""
            pulse = pulse_of(self.flows, disease_index, f"{label}.{name}", chances, ends, True, follows)
            return replace(pulse, follow_up=FollowUp(pulse.name, delay))

        if getattr(product, "result_delay", None) is not None:
            later = Effects(self.compiler, self.resolved, is_follow_up=True)
            for name in self.delivery.results:
                ends = dict.fromkeys(self.people, later.result(self.compiler, name))
                yield after(name, self.compiler.disease_index, ends, self._delay(self._at("result_delay")))
        if loss := vaccines.timed_loss(self.compiler, product):
            lasting, lost = loss
            yield after("waning", self.compiler.disease_index, {x: [lost] for x in self.people}, self._delay(lasting))
        if self.effects.is_for_several and (self.delivery.moves or isinstance(product, Treatment)):
            for disease_index in self.resolved.diseases:
                own = replace(self.compiler, disease_index=disease_index)
                later = Effects(own, self.resolved, is_follow_up=True)
                yield after(
                    str(disease_index),
                    disease_index,
                    {x: later.ends(replace(own, standing=x)) for x in own.disease.people},
                )

    def _follow_up(self) -> FollowUp | None:
        when, name = self.delivery.when, f"{self.resolved.label}."
        if not self.resolved.needs_follow_up:
            return None
        assert isinstance(when, On)
        self.flows.calls.append((when.event, name))
        return FollowUp(name, self._delay(self._at("delay")), traced_networks(self.context, self.resolved))

    def _queued(
        self, wanted: ByState, eligible: ByState, coverage: ByState, ends: dict[State, list[Destination]]
    ) -> list[Pulse]:
        """Those who agree join the queue, and leave it when they are reached or cease to meet `who`."""
        is_waiting = ONE - at_least(self.joined, NOT_YET)
        joining, leaving = (ColumnUpdate(self.joined, time, "") for time in (NOW, NOT_YET))

        def updating(name: str, chances: ByState, update: ColumnUpdate) -> Pulse:
            ends = {state: [UNMOVED._replace(updates=(update,))] for state in self.people}
            return self._pulse(name, chances, ends)

        lapsed = updating("lapsed", {x: both(other_than(wanted[x]), is_waiting) for x in self.people}, leaving)
        asked = updating(
            "asked", {x: both(eligible[x], coverage[x] * (ONE - is_waiting)) for x in self.people}, joining
        )
        served = {x: [end._replace(updates=(*end.updates, leaving)) for end in each] for x, each in ends.items()}
        main = self._main({x: both(eligible[x], is_waiting) for x in self.people}, served)
        return [lapsed, replace(asked, follow_up=self._follow_up()), main]

    def _reaching(self) -> list[Pulse]:
        resolved, when, groups = self.resolved, self.delivery.when, self.groups
        ends = {state: self.effects.ends(self._at("who", state)) for state in self.people}
        wanted = {x: self._at("who", x).who() if ends[x] else ZERO for x in self.people}
        if isinstance(self.delivery.product, Treatment) and self.delivery.who is None and not isinstance(when, On):
            wanted = {x: node if len(ends[x]) > 1 else ZERO for x, node in wanted.items()}
            wanted = self._each(self.effects.in_any()) if self.effects.is_for_several else wanted
        if all(node is ZERO for node in wanted.values()):
            raise ValueError(f"{resolved.label} can reach nobody: who= leaves out every state that it applies to.")
        reached = [state for state in self.people if wanted[state] is not ZERO]
        branching.check_reach(self.context, resolved, reached, self.flows.reaching_uninfected)
        self._declare(reached, ends)
        eligible = {
            x: node if node is ZERO else node * self.effects.can_take(self._at("who", x)) * self.now
            for x, node in wanted.items()
        }
        coverage = {
            x: self._at("p" if resolved.owner else "coverage", x).share() if wanted[x] is not ZERO else ZERO
            for x in self.people
        }
        if isinstance(self.delivery.product, Seeds) and self._is_paced and not self.context.scenario.as_agents:
            self._seed_at_a_rate(eligible, ends)
            return []
        if resolved.is_queued and not resolved.is_routine:
            return self._queued(wanted, eligible, coverage, ends)
        if isinstance(when, On) and not resolved.needs_follow_up:
            axis = groups.added["due", resolved.event]
            due = groups.one_hot(axis, 1)
            main = self._main({x: both(eligible[x], due * coverage[x]) for x in self.people}, ends)
            return [main, self._level_pulse("past", self._each(due), axis, {0: self._each(ONE)})]
        if not resolved.is_routine:
            main = self._main({x: both(eligible[x], coverage[x]) for x in self.people}, ends)
            return [replace(main, follow_up=self._follow_up())]
        return self._routine(wanted, eligible, coverage, ends)

    @property
    def _is_paced(self) -> bool:
        return is_prompt(self.context) and not has_rounds(self.delivery.when)

    def _seed_at_a_rate(self, eligible: ByState, ends: dict[State, list[Destination]]) -> None:
        """So many in a unit of time are a hazard, which the eligible share."""
        context, disease_index, wanted = self.context, self.compiler.disease_index, self._capacity()
        within = [axis for axis in range(context.groups.rank) if not wanted.shape or wanted.shape[axis] == 1]
        states = [state for state in self.people if eligible[state] is not ZERO]
        people = total(eligible[state] * context.counts(disease_index, [state]) for state in states).sum(within)
        # The last few are not taken infinitely fast.
        hazard = wanted.share_of(operation("maximum", people, wanted * static(short_step(context))))
        for state in states:
            source = self.compiler.disease.states.index(state)
            flow = Flow(disease_index, source, None, hazard * eligible[state], name=f"{self.resolved.label}.")
            for end in ends[state]:
                self.flows.add_end(flow, end, self.is_counted)

    def _routine(
        self, wanted: ByState, eligible: ByState, coverage: ByState, ends: dict[State, list[Destination]]
    ) -> list[Pulse]:
        """Each person is asked once while they meet `who`. Those who agree wait their turn, if there is a limit."""
        axis = self.groups.added["offer", self.resolved.event]
        for known in (x for x in map(self.context.number, wanted.values()) if x is not None):
            if ((known > 0) & (known < 1)).any():
                refuse(ValueError(f"who= of {self.resolved.label} must be true or false. Give a share as coverage=."))
        if self.follows:
            follow_changes_in(
                self.context, [*wanted.values(), *([] if isinstance(self.delivery.when, Schedule) else [self.now])]
            )
        elif (
            any(wanted[state] is not ZERO for state in self.effects.infection.infected & set(self.people))
            and ZERO in wanted.values()
        ):
            self.context.remarks.caution(
                f"{self.resolved.label} asks people at time points, and so misses any who come and go within a step"
            )
        is_open, closing = self.groups.one_hot(axis, OPEN), all_to(self.context, axis, CLOSED)
        lapsed = {state: both(other_than(wanted[state]), ONE - is_open) for state in self.people}
        pulses = [self._level_pulse("lapsed", lapsed, axis, {OPEN: self._each(ONE)})]
        pulses = pulses if pulses[0].flows else []
        asked = {x: both(eligible[x], is_open) for x in self.people}
        refusing = {x: ONE - coverage[x] for x in self.people}
        # Those whom the delivery takes out of who= by their state can be asked again as soon as they return.
        states = self.compiler.disease.states
        ends = {
            state: [
                x.then(
                    all_to(self.context, axis, OPEN)
                    if x.dest not in (None, EVERYONE) and wanted[states[x.dest or 0]] is ZERO
                    else closing
                )
                for x in each
            ]
            for state, each in ends.items()
        }
        if len(self.groups.dimensions[axis]) > WAITING:
            pulses.append(self._level_pulse("asked", asked, axis, {WAITING: coverage, CLOSED: refusing}))
            self.flows.updates += [
                (i, ColumnUpdate(self.joined, NOW, "")) for i in pulses[-1].flows if self.resolved.is_queued
            ]
            asked = {state: both(eligible[state], self.groups.one_hot(axis, WAITING)) for state in self.people}
        elif self.delivery.coverage is not None:
            refusal = UNMOVED._replace(label="refusal").then(closing)
            ends = {
                x: [*(end._replace(share=end.share * coverage[x]) for end in each), refusal._replace(share=refusing[x])]
                for x, each in ends.items()
            }
        return [*pulses, self._main(asked, ends)]

    def _declare(self, states: list[State], ends: dict[State, list[Destination]]) -> None:
        if self.is_counted:
            disease_index, every = self.compiler.disease_index, self.compiler.disease.states
            dests = [every[end.dest] for x in states for end in ends[x] if end.taken and end.dest is not None]
            axes = {
                *self.groups.shown(disease_index, states),
                *(self.groups.shown(disease_index, dests) if dests else ()),
            }
            for key in (self.effects.key, *((self.effects.key[0], name) for name in self.delivery.results)):
                self.flows.declare(key, disease_index)
                self.flows.counted_in[key] = disease_index, tuple(sorted(axes))

    def _main(self, chances: ByState, ends: dict[State, list[Destination]]) -> Pulse:
        if self._at("who").expr is not None:
            problem = f"who= of {self.resolved.label} gives a chance of {{}}. It must be true or false."
            for state in self.people:
                self.context.require(chances[state], problem, high=1 + 1e-12)
        pulse = self._pulse("", chances, ends, self.is_counted)
        return pulse if self.delivery.capacity is None else self._limited(pulse)

    def _capacity(self) -> Node:
        given = self._at(limit_role(self.delivery))
        assert given.expr is not None
        limit, is_round = given.given(), has_rounds(self.delivery.when)
        if time_power(given.expr) > 0 or (is_round and time_power(given.expr)):
            wanted = "in each round, so it has no unit" if is_round else "per unit time, not a duration"
            raise ValueError(f"The {given.slot} is a number of people {wanted}.")
        refuse_personal(given.slot, limit)
        return limit

    def _limited(self, pulse: Pulse) -> Pulse:
        limit, is_round = self._capacity(), has_rounds(self.delivery.when)
        rounding: Any = "random" if isinstance(self.delivery.product, Seeds) else "down" if is_round else "paced"
        timeline = self.context.timeline
        if is_round:
            limit = imported_once(self.context, self.resolved, limit) if rounding == "random" else limit
            limit = at_step_start(timeline, limit)
        else:
            capacity, period = limit_in_a_step(self.compiler, self.resolved, limit, self.worth)
            # While it is off, no part of a person is carried over.
            is_on = ONE if self.now.shape or isinstance(self.delivery.when, Schedule) else self.now
            limit, pulse = capacity * at_step_start(timeline, is_on), replace(pulse, capacity=limit, period=period)
        priorities = [self._at("priority", state) for state in self.compiler.disease.states]
        ranks = tuple(x.value(x.expr) if x.expr is not None and x.standing in self.people else ZERO for x in priorities)
        pulse = replace(pulse, limit=limit, rounding=rounding, joined=self.joined if self.resolved.is_queued else None)
        if is_personal(*ranks):
            return replace(pulse, tiers=self._tiers((ZERO,) * len(ranks)), ranks=at_step_start(timeline, ranks))
        return replace(pulse, tiers=self._tiers(ranks), ranks=(ZERO,) * len(ranks) * self.resolved.is_queued)

    def _tiers(self, priorities: tuple[Node, ...]) -> Node:
        """For each state and group, how many priorities are above its own."""
        shape, ranks = self.context.shape(self.compiler.disease_index), []
        for node in priorities:
            known = self.context.number(node)
            is_fixed = not node.varies and not any(each.op == "par" for each in walk([node]))
            if known is None or not is_fixed or not np.isfinite(known).all():
                raise CapabilityError(
                    f"The {self._at('priority').slot} must be fixed numbers, conditions, or a value of each agent's "
                    "own."
                )
            ranks.append(np.broadcast_to(known, shape))
        return static(np.unique(-np.array(ranks, float), return_inverse=True)[1].reshape((len(ranks), *shape)))
