"""Lowering a scenario's transitions for agents."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import CapabilityError, unknown
from ..model.analyzers import Uids
from ..model.expressions import Expr, factors, linear_terms
from ..model.mixing import RandomNet
from ..model.networks import StaticNet
from ..model.transitions import Boundary, State, States, Transition, stay, unborn
from .agent_plan import GONE, AgentPlan, Contact, Contagion, End, Exit, Factor, Report, Source
from .compiler import Compiler
from .context import Context
from .flows import FlowBuilder
from .infection import Infection
from .nodes import ONE, ZERO, Node, Varies, total
from .personal import factor_of, lasting_factor, length_law, refuse_traits
from .program import EVERYONE, nodes_in, scale_node
from .routes import lower_routes, scaled_transmission, transmissibility
from .slots import Slot, transitions_of


def plan_agents(
    context: Context, flows: FlowBuilder, infections: tuple[Infection, ...], reports: list[Report]
) -> AgentPlan:
    scenario = context.scenario
    compilers = [Compiler(context, index, Slot(x.name, "", "")) for index, x in enumerate(scenario.diseases)]
    routes, susceptibilities = _routes(compilers[0])
    planner = _Planner(context, flows, routes, susceptibilities)
    exits = [
        planner.exit(compiler, name, transition, infection)
        for compiler, disease, infection in zip(compilers, scenario.diseases, infections, strict=True)
        for name, transition in transitions_of(disease).items()
    ]
    life = []
    for index in flows.demography:
        flow = flows.flows[index]
        if flow.source == EVERYONE:
            life.append(index)
        else:
            exits.append(
                Exit(flow.name, flow.course, None, "", (End(ONE, 0, index),), Factor(flow.rate), is_birth=True)
            )
        refuse_traits(f"rate of {flow.event}", flow.rate)
    if any(each.source is None for each in exits) and any(isinstance(each, StaticNet) for each in scenario.networks):
        context.remarks.caution("agents who arrive during the run have no ties in a StaticNet")
    exits.sort(key=lambda each: each.name)
    life.sort(key=lambda index: flows.flows[index].name)
    return AgentPlan(
        context.agents,
        context.total_pop,
        routes,
        tuple(exits),
        tuple(life),
        tuple(reports),
        _chosen(context),
        scenario.aging,
        bool(scenario.analyzers),
    )


def _routes(compiler: Compiler) -> tuple[tuple[Contact, ...], list[Node]]:
    """Each route, and the traits by which a pool's number of contacts differs between agents."""
    context, contacts, personal = compiler.context, [], []
    networks = context.scenario.networks
    static = [network for network in networks if isinstance(network, StaticNet)]
    for route, network in zip(lower_routes(compiler), networks or [None], strict=True):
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
        contacts.append(contact)
    return tuple(contacts), personal


class _Planner:
    def __init__(self, context: Context, flows: FlowBuilder, routes: tuple[Contact, ...], contacts: list[Node]) -> None:
        self.context, self.flows, self.routes, self.contacts = context, flows, routes, contacts
        self.changes_group = any(flow.shift for flow in flows.flows)

    def exit(self, compiler: Compiler, name: str, transition: Transition, infection: Infection) -> Exit:
        course, disease = compiler.course, self.context.scenario.diseases[compiler.course]
        source = None if isinstance(transition.source, Boundary) else disease.states.index(transition.source)
        ends, moving = self._ends(compiler.at(name, "dur"), transition, source)
        is_new_case = transition.source not in infection.infected and not infection.infected.isdisjoint(
            transition.dests
        )
        plain = Exit(
            f"{disease.name}.{name}",
            course,
            source,
            name if transition.branch is not None else "",
            ends,
            infects=is_new_case or name in infection.transitions,
            is_birth=transition.source is unborn,
        )
        if source is None:
            rate = total(self.flows.flows[end.flow].rate for end in ends if end.flow is not None)
            refuse_traits(f"inflow {name}", rate)
            return replace(plain, rate=Factor(rate))
        who = compiler.at(name, "who").given() * moving
        if transition.dur is not None:
            return self._after_dwell(compiler.at(name, "dur"), transition, plain, who)
        return self._at_rate(compiler.at(name, "rate"), transition, plain, who, infection)

    def _ends(self, compiler: Compiler, transition: Transition, source: int | None) -> tuple[tuple[End, ...], Node]:
        """Where an exit leads, and the share of its rate that moves anyone.

        Those who stay simply thin a rate, or an exponential dwell time. After any other dwell, they start again.
        """
        disease, name, ends = self.context.scenario.diseases[compiler.course], compiler.slot.owner, []
        for dest, (share, flow) in zip(transition.dests, self.flows.ends[disease.name, name], strict=True):
            refuse_traits(f"shares of {name}", share)
            if dest is not stay:
                ends.append(End(share, disease.states.index(dest) if isinstance(dest, State) else GONE, flow))
            elif source is not None and transition.dur is not None and compiler.slot not in self.context.memoryless:
                ends.append(End(share, source, None))
        if len(ends) == len(transition.dests):
            return tuple(ends), ONE
        moving = total(end.share for end in ends)
        return tuple(replace(end, share=end.share.share_of(moving)) for end in ends) or (End(ONE, GONE, None),), moving

    def _after_dwell(self, compiler: Compiler, transition: Transition, plain: Exit, who: Node) -> Exit:
        assert compiler.expr is not None
        law = length_law(compiler, compiler.expr, transition.stages)
        nodes = [*nodes_in(law), who]
        can_change = any(node.varies > Varies.NEVER or (node.shape and self.changes_group) for node in nodes)
        if can_change and compiler.slot in self.context.memoryless:
            # An exponential dwell time is a rate, which follows what it depends on.
            return replace(plain, rate=Factor(who / (law.scale * law.second)))
        if can_change and who is not ONE:
            raise CapabilityError(
                f"Agents draw the {compiler.slot} on entry, so who= cannot follow them between groups. Give a rate."
            )
        if can_change:
            self.context.remarks.caution(
                f"agents keep the {compiler.slot} that they drew on entry, if it changes later"
            )
        return replace(plain, dwell=replace(law, scale=law.scale / who))

    def _at_rate(
        self, compiler: Compiler, transition: Transition, plain: Exit, who: Node, infection: Infection
    ) -> Exit:
        assert compiler.expr is not None
        scale, terms = (
            ONE,
            linear_terms(compiler.expr, States) if compiler.expr.holds(States) else [(compiler.expr, None)],
        )
        if compiler.slot.owner in infection.transitions:
            scale = scale_node(compiler.course) if compiler.at("", "R0").expr else ONE
            who *= compiler.at("", "rel_sus").given() * compiler.at(transition.source.name, "rel_sus").given()
            compiler = compiler.transmitting(infection.infected)
        others = total(scaled_transmission(compiler, compiler.value(x), scale) for x, states in terms if states is None)
        if plain.infects and others.varies == Varies.WITH_COUNTS and factor_of(compiler.slot, others).traits:
            raise CapabilityError(
                f"The {compiler.slot} has a distribution but no bare state, so it is not clear whose it is. Write "
                "beta * I for the infector's, or put it in rel_sus= for the target's."
            )
        by_contact = [(weight, states) for weight, states in terms if states is not None]
        contagions = [
            contagion
            for index in range(len(self.routes) if by_contact else 0)
            for contagion in self._contagions(compiler.transmitting(frozenset()), by_contact, index, who, scale)
        ]
        rate = None if others is ZERO else lasting_factor(compiler.slot, others * who)
        return replace(plain, rate=rate, contagions=tuple(contagions))

    def _contagions(
        self, compiler: Compiler, terms: list[tuple[Expr, States]], route: int, who: Node, scale: Node
    ) -> list[Contagion]:
        context, slot = self.context, compiler.slot
        compiler = replace(compiler, network=self.routes[route].name)
        betas: dict[int, dict[State, Factor]] = {}
        for weight, states in terms:
            node = scale
            for part, power in factors(weight):
                node = node * compiler.value(part) if power > 0 else node / compiler.value(part)
            beta = lasting_factor(slot, node)
            for state in states.members:
                by_state = betas.setdefault(context.course_of(state, compiler.course, slot), {})
                if state in by_state and by_state[state].traits != beta.traits:
                    raise CapabilityError(f"The {slot} reads {state.name} twice, with different distributions.")
                by_state[state] = replace(beta, value=by_state[state].value + beta.value) if state in by_state else beta
        susceptibility = lasting_factor(slot, who * self.contacts[route])
        return [
            Contagion(
                route,
                course,
                susceptibility,
                tuple(
                    Source(
                        context.scenario.diseases[course].states.index(state),
                        beta,
                        lasting_factor(slot, transmissibility(compiler, course, state)),
                    )
                    for state, beta in by_state.items()
                ),
            )
            for course, by_state in betas.items()
        ]


def _chosen(context: Context) -> tuple[tuple[int, int, tuple[int, ...]], ...]:
    chosen: list[tuple[int, int, tuple[int, ...]]] = []
    ids = context.scenario.nodes.ids
    for (course, state), expr in context.seeded.items():
        if not expr.holds(Uids):
            continue
        disease = context.scenario.diseases[course]
        if not isinstance(expr, Uids) or context.groups.rank:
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
