"""Lowering a scenario's transitions for agents."""

import functools
import math
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import CapabilityError, unknown
from ..model.analyzers import Uids
from ..model.expressions import Expr, linear_terms
from ..model.mixing import RandomNet
from ..model.networks import StaticNet
from ..model.transitions import State, States
from .agent_plan import GONE, SAME, AgentPlan, Contact, Contagion, End, Exit, Factor, Report, Source
from .compiler import Compiler
from .context import Context
from .flows import FlowBuilder
from .hazards import hazard, receptiveness, scaled_transmission, transmissibility, weight_factors
from .nodes import ONE, ZERO, Node, Varies, total, walk
from .personal import factor_of, lasting_factor, length_law, refuse_traits
from .program import EVERYONE, Course, Flow, nodes_in, scale_node
from .routes import Route, lower_routes
from .slots import Slot
from .variants import Variant


def plan_agents(flows: FlowBuilder, courses: tuple[Course, ...], reports: list[Report]) -> AgentPlan:
    context, scenario = flows.context, flows.context.scenario
    planner = _Planner(flows, lower_routes(Compiler(context, 0, Slot(scenario.diseases[0].name, "", ""))))
    exits = [exit for variant in flows.variants for exit in planner.exits(variant)]
    life = []
    for index in flows.common:
        flow = flows.flows[index]
        if flow.source == EVERYONE:
            life.append(index)
        elif not scenario.branching:
            exits.append(
                Exit(flow.name, flow.course, None, "", (End(ONE, 0, index),), Factor(flow.rate), is_birth=True)
            )
        refuse_traits(f"rate of {flow.event}", flow.rate)
    for flow in (flow for flow in flows.flows if flow.timing == "pulse" or courses[flow.course].tallies(flow)):
        refuse_traits(flow.event, flow.rate)
    if any(each.source is None for each in exits) and any(isinstance(each, StaticNet) for each in scenario.networks):
        context.remarks.caution("agents who arrive during the run have no ties in a StaticNet")
    exits.sort(key=lambda each: each.name)
    life.sort(key=lambda index: flows.flows[index].name)
    is_shuffled = any(x.sizes is not x.healthy or math.prod(x.shape[len(context.groups.added) :]) > 1 for x in courses)
    return AgentPlan(
        _seeds(context, courses) if scenario.branching else context.agents,
        context.total_pop,
        planner.routes,
        tuple(exits),
        tuple(life),
        tuple(reports),
        _chosen(context, is_shuffled),
        scenario.aging,
        bool(scenario.analyzers) or scenario.branching,
        is_shuffled,
    )


def _seeds(context: Context, courses: tuple[Course, ...]) -> int:
    """The agents that a branching process starts with."""
    scenario, course = context.scenario, courses[0]
    has_ties = any(isinstance(each, RandomNet | StaticNet) for each in scenario.networks)
    is_moved = len(scenario.mobility) > len(scenario.flows_between_places)
    if has_ties or is_moved or len(courses) > 1 or scenario.diseases[0].strains or scenario.n_agents:
        raise CapabilityError(
            "A branching process of agents takes one disease, with no strains, network of ties, register or n_agents=. "
            "Use an ss.MixingPool, or solver='gillespie'."
        )
    seeds = total(
        x.sum(range(len(course.shape))) for state, x in enumerate(course.initial) if state not in course.tallied
    )
    if (number := context.number(seeds)) is None:
        raise ValueError("A branching process of agents cannot start from a traced number of cases.")
    agents = math.floor(float(np.nan_to_num(number).sum()) + 0.5 + 1e-6)
    problem = f"The run starts with {{}} cases, but its agents were made for {agents}. Use sim.new(pars=...)."
    context.require(seeds, problem, agents - 0.5 - 1e-6, agents + 0.5 - 2e-6)
    return agents


def end_of(flow: Flow, share: Node, index: int) -> End:
    return End(share, GONE if flow.dest is None else SAME if flow.dest == EVERYONE else flow.dest, index)


def _routes(context: Context, routes: list[Route]) -> tuple[tuple[Contact, ...], list[Node]]:
    """Each route, and the traits by which a pool's number of contacts differs between agents."""
    contacts, personal = [], []
    networks = context.scenario.networks
    static = [network for network in networks if isinstance(network, StaticNet)]
    for route, network in zip(routes, networks or [None], strict=True):
        slot = f"n_contacts of {route.name}"
        contact = Contact(route.name or "homogeneous", "pool", ONE, route.source, route.axes, route.matrix)
        personal.append(ONE)
        if isinstance(network, StaticNet):
            if context.groups.places:
                raise CapabilityError(
                    f"The ties of {network.name} would join agents in different places. "
                    "Use ss.RandomNet, or call the dimension something other than place."
                )
            is_weighted = network.edges is not None and network.edges.weights is not None
            kind: Any = "directed" if network.is_directed else "undirected"
            contact = replace(
                contact, kind=kind, ties=static.index(network), is_weighted=is_weighted, has_repeats=network.repeats > 0
            )
        elif isinstance(network, RandomNet):
            degree = factor_of(slot, route.contacts)
            if len(degree.traits) > 1:
                raise CapabilityError(f"The {slot} can hold one distribution.")
            law = degree.traits[0].law if degree.traits else None
            contact = replace(contact, kind="random", contacts=degree.value, source=ONE, law=law)
        else:
            refuse_traits(f"contacts of {route.name}", route.source, route.matrix or ONE)
            personal[-1] = route.contacts
            contact = replace(
                contact, people=context.population(0) * route.source if context.scenario.branching else None
            )
        contacts.append(contact)
    return tuple(contacts), personal


class _Planner:
    def __init__(self, flows: FlowBuilder, routes: list[Route]) -> None:
        self.context, self.flows, self.lowered_routes = flows.context, flows, routes
        self.routes, self.contacts = _routes(flows.context, routes)

    def _can_change(self, variant: Variant, nodes: list[Node]) -> bool:
        """Whether any of these can change for someone who stays in the variant's source."""
        moves = [x for x in self.flows.flows if x.dest == EVERYONE or x.course != variant.compiler.course]
        axes = {axis for flow in moves for axis, _ in flow.shift}
        axes.update(
            self.context.groups.places if any(x.spread or (x.timing == "pulse" and not x.shift) for x in moves) else ()
        )
        return any(
            node.varies > Varies.NEVER or any(node.shape[axis : axis + 1] > (1,) for axis in axes) for node in nodes
        )

    def exits(self, variant: Variant) -> list[Exit]:
        compiler, made = variant.compiler, [self.flows.flows[i] for i in self.flows.variants[variant] if i is not None]
        states, tallied = compiler.disease.states, self.context.tallied(compiler.course)
        is_spawned = variant.source is not None and any(flow.source is None for flow in made)
        inside = made[0].dest if made and (is_spawned or variant.source is None) else variant.source
        if states[inside or 0] in tallied:
            return []
        infected = self.context.infections[compiler.course].infected
        is_new_case = compiler.standing not in infected and any(
            x.dest not in (None, EVERYONE) and states[x.dest or 0] in infected for x in made
        )
        ends, moving = self._ends(variant)
        name = f"{compiler.disease.name}.{variant.label}"
        plain = Exit(
            name, compiler.course, variant.source, variant.branch, ends, infects=is_new_case or variant.infects
        )
        if variant.source is None:
            rate = total(flow.rate for flow in made)
            refuse_traits(f"inflow {variant.label}", rate)
            return [replace(plain, rate=Factor(rate), is_birth=variant.is_birth)]
        if variant.dwell is not None:
            return [self._after_dwell(variant, plain, moving)]
        if not is_spawned:
            return [self._at_rate(variant, plain, moving)]
        if any(flow.source is not None for flow in made):
            raise CapabilityError(f"In a branching process of agents, every end of {variant.label} must be a case.")
        exit = self._at_rate(variant, plain, moving * self.context.counts(compiler.course, [states[variant.source]]))
        if (exit.rate and exit.rate.traits) or any(each.susceptibility.traits for each in exit.contagions):
            raise CapabilityError(
                f"The uninfected of a branching process are not agents. Bin the trait in {variant.label}."
            )
        imported = [replace(plain, name=f"{name} ", source=None, rate=exit.rate)] if exit.rate else []
        return [*imported, replace(exit, rate=None, spawns=True)]

    def _ends(self, variant: Variant) -> tuple[tuple[End, ...], Node]:
        """Where an exit leads, and the share of its rate that moves anyone.

        Those who stay simply thin a rate, or an exponential dwell time. After any other dwell, they start again.
        """
        ends = []
        for end, flow in zip(variant.ends, self.flows.variants[variant], strict=True):
            refuse_traits(f"shares of {variant.label}", end.share)
            if flow is not None:
                ends.append(end_of(self.flows.flows[flow], end.share, flow))
            elif variant.source is not None and variant.dwell and variant.compiler.slot not in self.context.memoryless:
                ends.append(End(end.share, variant.source, None))
        if len(ends) == len(variant.ends):
            return tuple(ends), ONE
        moving = total(end.share for end in ends)
        return tuple(replace(end, share=end.share.share_of(moving)) for end in ends) or (End(ONE, GONE, None),), moving

    def _after_dwell(self, variant: Variant, plain: Exit, moving: Node) -> Exit:
        assert variant.dwell is not None
        compiler, who = variant.compiler, variant.factor * moving
        law = length_law(compiler, variant.dwell, variant.stages)
        can_change = self._can_change(variant, [*nodes_in(law), who])
        is_rate = can_change or variant.extra is not ZERO or any(end.state == SAME for end in plain.ends)
        if is_rate and compiler.slot in self.context.memoryless:
            # An exponential dwell time is a rate, which follows what it depends on.
            extra = ZERO if variant.extra is ZERO else variant.extra * moving
            return replace(plain, rate=lasting_factor(compiler.slot, who / (law.scale * law.second) + extra))
        if self._can_change(variant, [who]) or variant.extra is not ZERO:
            raise CapabilityError(
                f"Agents draw the {compiler.slot} on entry, so who=, when= or a modifier cannot follow them. Give a "
                "rate, or modify the dwell time's own parameter."
            )
        if can_change:
            self.context.remarks.caution(
                f"agents keep the {compiler.slot} that they drew on entry, if it changes later"
            )
        refuse_traits(compiler.slot, who)
        return replace(plain, dwell=replace(law, scale=law.scale / who))

    def _at_rate(self, variant: Variant, plain: Exit, moving: Node) -> Exit:
        assert variant.rate is not None
        compiler, who, scale = variant.compiler, variant.factor * moving, ONE
        terms = linear_terms(variant.rate, States) if variant.rate.holds(States) else [(variant.rate, None)]
        if variant.infects:
            scale = scale_node(compiler.course) if compiler.at("", "R0").expr else ONE
            compiler = compiler.transmitting(self.context.infections[compiler.course].infected)
        others = total(scaled_transmission(compiler, compiler.value(x), scale) for x, states in terms if states is None)
        by_contact = [(weight, states) for weight, states in terms if states is not None]
        if by_contact and self.lowered_routes[0].commuting:
            others, by_contact = self._commuted(compiler, variant.rate, scale), []
        if plain.infects and others.varies == Varies.WITH_COUNTS and factor_of(compiler.slot, others).traits:
            raise CapabilityError(
                f"The {compiler.slot} has a distribution but no bare state, so it is not clear whose it is. Write "
                "beta * I for the infector's, or put it in rel_sus= for the target's."
            )
        contagions = [
            contagion
            for index in range(len(self.routes) if by_contact else 0)
            for contagion in self._contagions(compiler.transmitting(frozenset()), by_contact, index, who, scale)
        ]
        rate = (others if others is ZERO else others * who) + (
            ZERO if variant.extra is ZERO else variant.extra * moving
        )
        factor = None if rate is ZERO else lasting_factor(compiler.slot, rate)
        return replace(plain, rate=factor, contagions=tuple(contagions))

    def _commuted(self, compiler: Compiler, rate: Expr, scale: Node) -> Node:
        """With commuting, infection is a hazard for each group, and no one agent's doing."""
        node = hazard(compiler, rate, self.lowered_routes, scale)
        has_traits = any(each.op == "trait" for each in walk([node]))
        if has_traits or self.context.scenario.analyzers or any(each.kind != "pool" for each in self.routes):
            raise CapabilityError(
                "With commuting, agents are infected by their group's hazard, with no infector. That leaves out a "
                "network of ties, the infection log and a distribution on beta or rel_trans. Use kind='migrate', or "
                "ss.contacts(place=matrix)."
            )
        return node

    def _contagions(
        self, compiler: Compiler, terms: list[tuple[Expr, States]], route: int, who: Node, scale: Node
    ) -> list[Contagion]:
        context, slot = self.context, compiler.slot
        compiler = replace(compiler, network=self.lowered_routes[route].name)
        sources: dict[int, dict[State, Source]] = {}
        for weight, states in terms:
            beta = lasting_factor(slot, functools.reduce(operator.mul, weight_factors(compiler, weight), scale))
            for state in states.members:
                course = context.course_of(state, compiler.course, slot)
                sent = lasting_factor(slot, transmissibility(compiler, course, state, weight))
                source = Source(context.scenario.diseases[course].states.index(state), beta, sent)
                if earlier := sources.setdefault(course, {}).get(state):
                    if (earlier.beta.traits, earlier.transmissibility) != (beta.traits, sent):
                        raise CapabilityError(f"The {slot} reads {state.name} twice, with different distributions.")
                    source = replace(source, beta=replace(beta, value=earlier.beta.value + beta.value))
                sources[course][state] = source
        susceptibility = lasting_factor(slot, who * self.contacts[route] * receptiveness(compiler))
        return [Contagion(route, course, susceptibility, tuple(each.values())) for course, each in sources.items()]


def _chosen(context: Context, is_shuffled: bool) -> tuple[tuple[int, int, tuple[int, ...]], ...]:
    chosen: list[tuple[int, int, tuple[int, ...]]] = []
    ids = context.scenario.nodes.ids
    for (course, state), expr in context.seeded.items():
        if not expr.holds(Uids):
            continue
        disease = context.scenario.diseases[course]
        if not isinstance(expr, Uids) or is_shuffled or context.scenario.branching:
            raise CapabilityError(
                "ss.uids must stand alone in init_n=, in a sim with no dimensions: agents' groups are drawn."
            )
        if state == 0:
            raise ValueError(f"Everyone else starts in {disease.states[0].name}, so give ss.uids to the other states.")
        for agent in expr.agents:
            if ids is not None and agent not in ids:
                raise ValueError(unknown("node in ss.uids:", agent, ids))
            if ids is None and not (isinstance(agent, int | np.integer) and 0 <= agent < context.agents):
                raise ValueError(
                    f"ss.uids has {agent!r}. Agents' ids are whole numbers from 0 to {context.agents - 1:,}."
                )
        agents = tuple(sorted(ids[agent] if ids else int(agent) for agent in expr.agents))
        if any(other == course and not set(agents).isdisjoint(earlier) for other, _, earlier in chosen):
            raise ValueError(f"ss.uids puts one agent in two states of {disease.name}.")
        chosen.append((course, state, agents))
    return tuple(chosen)
