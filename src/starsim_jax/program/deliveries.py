"""Deliveries and registers as pulses: moves made at once, between steps."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import CapabilityError
from ..model.deliveries import Seeds
from ..model.mobility import register
from ..model.products import Diagnostic, Treatment, Vaccine
from ..model.schedules import On, Schedule, has_rounds
from ..model.transitions import State
from ..model.units import time_power
from . import strains
from .additions import CLOSED, OPEN, WAITING, Service
from .compiler import Compiler
from .conditions import both, other_than
from .ends import End, Key, all_to, entering, is_moved, levels_after, marked
from .flows import FlowBuilder
from .nodes import ONE, ZERO, Node, static, walk
from .places import moves_of
from .population import holding
from .program import EVERYONE, Flow, Pulse, Register
from .sizes import holders
from .slots import Slot, limit_role, state_dests, transitions_of
from .timing import in_steps, while_on

_UNMOVED = End(ONE, EVERYONE, "")
ByState = dict[State, Node]


def add_pulses(flows: FlowBuilder) -> tuple[Pulse, ...]:
    """In the order given, except that a delivery follows the one whose result sets it off."""
    groups, pulses, done = flows.context.groups, _changing_holders(flows), list[Service]()

    def add(service: Service, waiting: tuple[Service, ...]) -> None:
        cause = service.delivery.when.event if isinstance(service.delivery.when, On) else None
        for other in (x for x in groups.services if x.event is getattr(cause, "delivery", cause) and x not in waiting):
            add(other, (*waiting, other))
        if service not in done:
            done.append(service)
            for rank, course in enumerate(groups.acting(_courses(flows, service))):
                pulses.extend(_Builder(flows, service, course, is_counted=not rank).pulses())

    for service in groups.services:
        add(service, (service,))
    return tuple(pulses)


def _courses(flows: FlowBuilder, service: Service) -> list[int]:
    groups, product = flows.context.groups, service.delivery.product
    if any(not isinstance(move.destination, State) for move in service.delivery.moves):
        groups.require_joint(range(len(groups.axes)))
    if not isinstance(product, dict):
        return list(service.courses)
    moved = {groups.axis_in(service.courses[0], name) for name in product}
    having = [course for course, axes in enumerate(groups.axes) if moved <= set(axes)]
    if not set(having) & set(service.courses):
        raise ValueError(f"{service.label} moves people along a dimension that its disease does not have.")
    if not set(having) <= set(service.courses):
        groups.require_joint(having)
    return [course for course in service.courses if course in having]


def _pulse(
    flows: FlowBuilder, course: int, name: str, chances: ByState, ends: dict[State, list[End]], is_counted: bool = False
) -> Pulse:
    disease, reached = flows.context.scenario.diseases[course], [x for x in chances if chances[x] is not ZERO]
    sources = {disease.states.index(state): ends[state] for state in reached}
    if all(ends[x] == ends[reached[0]] and all(end.dest == EVERYONE for end in ends[x]) for x in reached) and reached:
        sources = {EVERYONE: ends[reached[0]]}
    made = [
        flows.add_end(Flow(course, source, None, ONE, name=name, timing="pulse"), end, is_counted)
        for source, each in sources.items()
        for end in each
    ]
    return Pulse(name, course, tuple(chances.get(state, ZERO) for state in disease.states), tuple(made))


def _changing_holders(flows: FlowBuilder) -> list[Pulse]:
    """Those who come to meet a dimension's `who=` take a level of it, and those who cease to meet it lose theirs."""
    context, groups, pulses = flows.context, flows.context.groups, []
    moving = {axis for flow in flows.flows for axis, _ in flow.shift} | {x.spread.axis for x in flows.flows if x.spread}
    for axis in (axis for axis, split in enumerate(groups.splits) if split.who is not None):
        who, dimension = holders(context, axis), groups.dimensions[axis]
        is_fixed = not any(size > 1 and each in moving for each, size in enumerate(who.shape))
        if is_fixed and not groups.services and not context.scenario.mobility:
            continue
        none, shares = groups.one_hot(axis, len(dimension) - 1), context.weights[axis]
        ends = [
            _UNMOVED._replace(share=(shares * groups.one_hot(axis, i)).sum([axis]), label=str(x)).then(
                all_to(context, axis, i)
            )
            for i, x in enumerate(dimension.levels)
        ]
        for course in groups.acting(course for course, axes in enumerate(groups.axes) if axis in axes):
            people = context.scenario.diseases[course].people
            chances = dict.fromkeys(people, who * none + (ONE - who) * (ONE - none))
            pulses.append(_pulse(flows, course, f".{dimension.name}", chances, dict.fromkeys(people, ends)))
    return pulses


def add_registers(flows: FlowBuilder) -> tuple[Register, ...]:
    context, groups, found = flows.context, flows.context.groups, []
    for each in (each for each in context.scenario.mobility if isinstance(each, register)):
        moves, courses = moves_of(context, each), groups.acting(range(len(groups.axes)))
        courses = [groups.host if groups.host is not None and x in groups.needs.joint else x for x in courses]
        flows.declare(("", each.name), courses[0])
        for course in courses:
            flow = Flow(course, EVERYONE, EVERYONE, ONE, name=f".{each.name}", timing="pulse")
            found.append(Register(flows.add(flow, [("", each.name)] * (course == courses[0])), groups.places[0], moves))
    return tuple(found)


class _Builder:
    """The pulses of one delivery in one disease."""

    def __init__(self, flows: FlowBuilder, service: Service, course: int, is_counted: bool) -> None:
        self.flows, self.service, self.is_counted = flows, service, is_counted
        self.context, self.groups, self.delivery = flows.context, flows.context.groups, service.delivery
        self.compiler = Compiler(self.context, course, Slot(service.module, service.owner, "who"))
        self.infection, self.people = self.context.infections[course], self.compiler.disease.people
        when = self.delivery.when
        self.now = in_steps(self.compiler, when) if isinstance(when, Schedule) else while_on(self.compiler, when)
        self.key: Key = (service.module, service.owner or "reached")

    def _at(self, role: str, state: State | None = None) -> Compiler:
        return replace(self.compiler.at(self.service.owner, role), standing=state)

    def _level_pulse(self, name: str, chances: ByState, axis: int, shares: dict[int, dict[State, Node]]) -> Pulse:
        levels = self.groups.dimensions[axis].levels
        ends = {
            state: [
                _UNMOVED._replace(share=share[state], label=levels[level]).then(all_to(self.context, axis, level))
                for level, share in shares.items()
            ]
            for state in self.people
        }
        return _pulse(self.flows, self.compiler.course, f"{self.service.label}.{name}", chances, ends)

    def _each(self, node: Node) -> ByState:
        return dict.fromkeys(self.people, node)

    def pulses(self) -> list[Pulse]:
        service, when, groups = self.service, self.delivery.when, self.groups
        ends = {state: self._ends(self._at("who", state)) for state in self.people}
        wanted = {x: self._at("who", x).who() if ends[x] else ZERO for x in self.people}
        if isinstance(self.delivery.product, Treatment) and self.delivery.who is None and not isinstance(when, On):
            wanted = {x: node if len(ends[x]) > 1 else ZERO for x, node in wanted.items()}
        if all(node is ZERO for node in wanted.values()):
            raise ValueError(f"{service.label} can reach nobody: who= leaves out every state that it applies to.")
        self._declare([state for state in self.people if wanted[state] is not ZERO], ends)
        eligible = {x: node if node is ZERO else node * self._can_take(x) * self.now for x, node in wanted.items()}
        coverage = {
            x: self._at("p" if service.owner else "coverage", x).share() if wanted[x] is not ZERO else ZERO
            for x in self.people
        }
        if isinstance(when, On):
            axis = groups.added["due", service.event]
            due = groups.one_hot(axis, 1)
            main = self._main({x: both(eligible[x], due * coverage[x]) for x in self.people}, ends)
            return [main, self._level_pulse("past", self._each(due), axis, {0: self._each(ONE)})]
        if not service.is_routine:
            return [self._main({x: both(eligible[x], coverage[x]) for x in self.people}, ends)]
        return self._routine(wanted, eligible, coverage, ends)

    def _routine(
        self, wanted: ByState, eligible: ByState, coverage: ByState, ends: dict[State, list[End]]
    ) -> list[Pulse]:
        """Each person is asked once while they meet `who`. Those who agree wait for room, if there is a limit."""
        axis = self.groups.added["offer", self.service.event]
        is_open, closing = self.groups.one_hot(axis, OPEN), all_to(self.context, axis, CLOSED)
        lapsed = {state: both(other_than(wanted[state]), ONE - is_open) for state in self.people}
        pulses = [self._level_pulse("lapsed", lapsed, axis, {OPEN: self._each(ONE)})]
        pulses = pulses if pulses[0].flows else []
        asked, refusing = (
            {x: both(eligible[x], is_open) for x in self.people},
            {x: ONE - coverage[x] for x in self.people},
        )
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
            asked = {state: both(eligible[state], self.groups.one_hot(axis, WAITING)) for state in self.people}
        elif self.delivery.coverage is not None:
            refusal = _UNMOVED._replace(label="refusal").then(closing)
            ends = {
                x: [*(end._replace(share=end.share * coverage[x]) for end in each), refusal._replace(share=refusing[x])]
                for x, each in ends.items()
            }
        return [*pulses, self._main(asked, ends)]

    def _declare(self, states: list[State], ends: dict[State, list[End]]) -> None:
        if self.is_counted:
            course, every = self.compiler.course, self.compiler.disease.states
            dests = [every[end.dest] for x in states for end in ends[x] if end.taken and end.dest is not None]
            axes = {*self.groups.shown(course, states), *(self.groups.shown(course, dests) if dests else ())}
            for key in (self.key, *((self.key[0], name) for name in self.delivery.results)):
                self.flows.declare(key, course)
                self.flows.counted_in[key] = course, tuple(sorted(axes))

    def _main(self, chances: ByState, ends: dict[State, list[End]]) -> Pulse:
        for state in (state for state in self.people if self._at("who").expr is not None):
            problem = f"who= of {self.service.label} gives a chance of {{}}. It must be true or false."
            self.context.require(chances[state], problem, high=1 + 1e-12)
        pulse = _pulse(self.flows, self.compiler.course, f"{self.service.label}.", chances, ends, self.is_counted)
        if self.delivery.capacity is None:
            return pulse
        given = self._at(limit_role(self.delivery))
        assert given.expr is not None
        limit, is_round = given.given(), has_rounds(self.delivery.when)
        if time_power(given.expr) > 0 or (is_round and time_power(given.expr)):
            wanted = "in each round, so it has no unit" if is_round else "per unit time, not a duration"
            raise ValueError(f"The {given.slot} is a number of people {wanted}.")
        if self.context.scenario.as_agents and self.context.scenario.branching:
            raise CapabilityError(
                f"A branching process of agents cannot run {self.service.label}, which counts its people."
            )
        rounding: Any = "random" if isinstance(self.delivery.product, Seeds) else "down" if is_round else "paced"
        limit = limit if is_round else limit * static(self.context.timeline.dt) * (ONE if self.now.shape else self.now)
        return replace(pulse, limit=limit, tiers=self._tiers(), rounding=rounding)

    def _tiers(self) -> Node:
        """For each state and group, how many priorities are above its own."""
        shape, ranks = self.context.shape(self.compiler.course), []
        for state in self.compiler.disease.states:
            compiler = self._at("priority", state)
            node = ZERO if compiler.expr is None or not state.people else compiler.value(compiler.expr)
            known = self.context.number(node)
            is_fixed = not node.varies and not any(each.op == "par" for each in walk([node]))
            if known is None or not is_fixed or not np.isfinite(known).all():
                raise CapabilityError(f"The {compiler.slot} must be fixed numbers by group or state, or conditions.")
            ranks.append(np.broadcast_to(known, shape))
        return static(np.unique(-np.array(ranks, float), return_inverse=True)[1].reshape((len(ranks), *shape)))

    def _can_take(self, state: State) -> Node:
        product = self.delivery.product
        if isinstance(product, Vaccine):
            return self.groups.one_hot(self.groups.added[product], 0)
        if not isinstance(product, dict):
            return ONE
        compiler = self._at("who", state)
        levels = levels_after(compiler, product)
        gate = is_moved(self.context, levels)
        for axis in levels:
            gate = both(gate, holding(compiler, axis))
        return gate

    def _counted(self, compiler: Compiler, end: End, result: str | None = None) -> End:
        end = marked(compiler, end, self.service.event, self.key)
        return end if result is None else marked(compiler, end, self.delivery.results[result], (self.key[0], result))

    def _split(self, compiler: Compiler, share: Node, results: Iterable[tuple[str, str | None]]) -> list[End]:
        """Those reached, as the share with the first label and result, and the rest with the second."""
        pairs = zip((share, ONE - share), results, strict=True)
        return [self._counted(compiler, End(part, EVERYONE, label), result) for part, (label, result) in pairs]

    def _ends(self, compiler: Compiler) -> list[End]:
        """What becomes of those in one state who are reached. There is nothing for a state that it cannot apply to."""
        product, state = self.delivery.product, compiler.standing
        reached = self._counted(compiler, _UNMOVED._replace(label="reached"))
        if isinstance(product, Vaccine):
            axis, name = self.groups.added[product], self.context.scenario.vaccines[product]
            if product.leaky:
                return [reached.then(all_to(self.context, axis, 1))]
            ends = self._split(
                compiler, compiler.at("", "efficacy", name).share(), ((x, None) for x in product.levels[1:])
            )
            return [end.then(all_to(self.context, axis, level)) for level, end in enumerate(ends, 1)]
        if isinstance(product, Diagnostic):
            if not (product.detects or self.infection.infected):
                raise ValueError(f"{compiler.disease.name} has no infected states, so say what the test detects=.")
            hits, clears = (compiler.at("", role).share() for role in ("sensitivity", "specificity"))
            positive = hits if state in (product.detects or self.infection.infected) else ONE - clears
            return self._split(compiler, positive, ((x, x) for x in self.delivery.results))
        if isinstance(product, Seeds):
            return self._seeded(compiler, reached, product) if state in self._susceptible() else []
        if isinstance(product, dict):
            return [reached.then(levels_after(compiler, product))]
        dest = next((move.destination for move in self.delivery.moves if move.source is state), None)
        if not isinstance(product, Treatment):
            return [] if dest is None else entering(compiler, reached._replace(label=str(dest)), dest)
        if not product.moves and state in self.infection.infected:
            dest = self._recovery()
        if dest is None:
            return [reached]
        cured, failed = self._split(
            compiler, compiler.at("", "cure").share(), ((str(dest), "cured"), ("failure", None))
        )
        return [*entering(compiler, cured, dest), failed]

    def _recovery(self) -> State:
        exits = [x for x in transitions_of(self.compiler.disease).values() if x.source in self.infection.infected]
        found = {dest for each in exits for dest in state_dests(each) if dest.people} - self.infection.infected
        if len(found) != 1:
            raise ValueError(
                f"It is not clear where those cured by {self.service.label} go. Say: ss.Treatment(cure=I >> R)."
            )
        return found.pop()

    def _susceptible(self) -> set[Any]:
        transitions = transitions_of(self.compiler.disease)
        sources = {transitions[name].source for name in self.infection.transitions} & self.infection.uninfected
        return sources or {self.people[0]}

    def _seeded(self, compiler: Compiler, end: End, seeds: Seeds) -> list[End]:
        disease, axis = compiler.disease, strains.strain_axis(compiler)
        if seeds.state is None and not self.infection.infectious:
            raise ValueError(f"{disease.name} has no infection, so say which state {self.service.label} fills: state=.")
        dest = self.infection.infectious[0] if seeds.state is None else disease.state(seeds.state, "ss.seed")
        if not dest.people or (seeds.strain is not None and not disease.strains):
            raise ValueError(f"{self.service.label} must seed a state of people, and a strain that {disease.name} has.")
        if seeds.strain is not None and axis is not None:
            end = end.then(all_to(self.context, axis, strains.index_of(compiler, seeds.strain)))
        return entering(compiler, end._replace(label=dest.name), dest)
