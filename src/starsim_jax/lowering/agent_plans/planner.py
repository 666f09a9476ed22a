"""Lowering a scenario's transitions for agents."""

import functools
import math
import operator
from dataclasses import replace

from ...errors import CapabilityError, refuse
from ...model.networks import StaticNet
from ...model.transitions import State
from ...program.agent_formulas import functions_spelled_out
from ...program.agent_nodes import NOW, has_no_mean, is_personal, read_now
from ...program.agent_plan import (
    AGAIN,
    GONE,
    SAME,
    AgentDestination,
    AgentPlan,
    Contagion,
    Exit,
    Factor,
    InfectionSource,
)
from ...program.circuit import is_native
from ...program.nodes import ONE, ZERO, Node, Varies, operation, static, substituted, total, walk
from ...program.operations import CERTAIN
from ...program.plan_parts import end_of, factor_of, product_of
from ...program.program import EVERYONE, DiseaseLayout, nodes_in
from ..dwell_times.agent_dwells import duration_distribution, refuse_personal
from ..expressions.compiler import Compiler, Mean
from ..features import branching, places, pregnancy
from ..features.scripted_modules import orders_of, scripted_factor, transmitted
from ..features.strains import strain_flows
from ..population.initial_conditions import chosen_agents
from ..readouts.readout_builder import ReadoutBuilder
from ..survey.slots import Slot
from ..transitions.contact_routes import lower_routes
from ..transitions.flows import FlowBuilder
from ..transitions.force_of_infection import ForceOfInfection, Transmission, hazard
from ..transitions.variants import Variant
from .agent_columns import agent_columns_of
from .held_counts import hold_briefly
from .route_plans import plan_routes


def plan_agents(
    flows: FlowBuilder,
    diseases: tuple[DiseaseLayout, ...],
    readouts: ReadoutBuilder,
    births: list[pregnancy.BirthFlows],
) -> AgentPlan:
    context, scenario = flows.context, flows.context.scenario
    planner = _Planner(flows, Compiler(context, 0, Slot(scenario.diseases[0].name, "", "")))
    exits = [exit for variant in flows.variants for exit in planner.exits(variant)]
    life = []
    for index in flows.common:
        flow = flows.flows[index]
        if flow.source == EVERYONE:
            life.append(index)
        elif not diseases[flow.disease_index].is_continuous(flow):
            exits.append(
                Exit(
                    flow.name,
                    flow.disease_index,
                    None,
                    "",
                    (AgentDestination(ONE, 0, index),),
                    Factor(flow.rate),
                    is_birth=True,
                )
            )
            refuse_personal(f"rate of {flow.event}", flow.rate)
    for flow in (flow for flow in flows.flows if diseases[flow.disease_index].is_continuous(flow)):
        refuse_personal(flow.event, flow.rate)
    if (births or any(each.source is None for each in exits)) and any(
        isinstance(each, StaticNet) for each in scenario.networks
    ):
        context.remarks.caution("agents who arrive during the run have no ties in a StaticNet")
    exits.sort(key=lambda each: each.name)
    life.sort(key=lambda index: flows.flows[index].name)
    is_shuffled = any(x.sizes is not x.healthy or math.prod(x.shape[len(context.groups.added) :]) > 1 for x in diseases)
    routes = planner.routes
    if spelled := functions_spelled_out(_held_functions((*exits, *routes))):
        exits, routes = [substituted(each, spelled) for each in exits], substituted(routes, spelled)
    if _held_functions((*exits, *routes, *(flows.flows[index] for index in life))):
        hold_briefly(flows, diseases)
    childbirths = tuple(pregnancy.agent_births(flows, each) for each in births)
    orders = tuple(orders_of(context, disease_index) for disease_index in range(len(diseases)) if scenario.code)
    return AgentPlan(
        context.agents,
        context.total_pop,
        routes,
        tuple(exits),
        tuple(life),
        tuple(readouts.reports),
        chosen_agents(context, is_shuffled),
        scenario.aging,
        bool(scenario.analyzers),
        is_shuffled,
        tuple(map(scenario.step_of, scenario.diseases)),
        agent_columns_of(flows, exits, has_mothers=bool(childbirths)),
        childbirths,
        tuple(readouts.censuses),
        strain_flows.evictions(context, diseases, exits),
        tuple(index for index, disease in enumerate(context.scenario.diseases) if disease.is_coupled),
        orders,
    )


def _held_functions(parts: tuple[object, ...]) -> list[Node]:
    """The kernel follows arithmetic on the counts, but JAX works out any other function of them, between its calls."""
    read = walk(nodes_in(parts), lambda x: not x.operation.is_column and (is_personal(x) or is_native(x)))
    return [x for x in read if x.varies == Varies.WITH_COUNTS and x.args and not is_native(x) and not is_personal(x)]


class _Planner:
    def __init__(self, flows: FlowBuilder, compiler: Compiler) -> None:
        self.context, self.flows = flows.context, flows
        self.routes, self.contacts = plan_routes(compiler, lower_routes(compiler))

    def _can_change(self, variant: Variant, nodes: list[Node]) -> bool:
        """Whether any of these can change for someone who stays in the variant's source."""
        moves = [x for x in self.flows.flows if x.dest == EVERYONE or x.disease_index != variant.compiler.disease_index]
        axes = {axis for flow in moves for axis, _ in flow.shift}
        axes.update(
            self.context.groups.places if any(x.spread or (x.timing == "pulse" and not x.shift) for x in moves) else ()
        )
        return any(
            node.varies > Varies.NEVER or any(node.shape[axis : axis + 1] > (1,) for axis in axes) for node in nodes
        )

    def exits(self, variant: Variant) -> list[Exit]:
        compiler, made = variant.compiler, [self.flows.flows[i] for i in self.flows.variants[variant] if i is not None]
        states, continuous = compiler.disease.states, self.context.continuous(compiler.disease_index)
        is_spawned = any(flow.spares_source for flow in made)
        inside = made[0].dest if made and (is_spawned or variant.source is None) else variant.source
        if states[inside or 0] in continuous:
            return []
        infected = self.context.infections[compiler.disease_index].infected
        is_new_case = compiler.standing not in infected and any(
            x.dest not in (None, EVERYONE) and states[x.dest or 0] in infected for x in made
        )
        ends, moving = self._ends(variant)
        name = f"{compiler.disease.name}.{variant.label}"
        plain = Exit(
            name,
            compiler.disease_index,
            variant.source,
            variant.branch,
            ends,
            infects=is_new_case or variant.infects,
            transition=compiler.slot.owner,
            gate=strain_flows.unprotected_by_others(compiler) if is_new_case or variant.infects else ONE,
        )
        if variant.source is None:
            rate = total(flow.rate for flow in made)
            refuse_personal(f"inflow {variant.label}", rate, *(end.share for end in ends))
            return [replace(plain, rate=Factor(rate), is_birth=variant.is_birth)]
        if variant.is_scripted:
            return [
                replace(plain, rate=factor_of(compiler.slot, transmitted(variant) * static(CERTAIN)), is_scripted=True)
            ]
        if variant.dwell is not None:
            return [self._after_dwell(variant, plain, moving)]
        if not is_spawned:
            return [self._at_rate(variant, plain, moving)]
        uninfected = self.context.counts(compiler.disease_index, [states[variant.source]])
        return branching.spawning(self._at_rate(variant, plain, moving * uninfected), made, variant.label)

    def _ends(self, variant: Variant) -> tuple[tuple[AgentDestination, ...], Node]:
        """Where an exit leads, and the share of its rate that moves anyone.

        Those who stay simply thin a rate, or an exponential dwell time. After any other dwell, they start again.
        """
        ends = []
        for end, flow in zip(variant.ends, self.flows.variants[variant], strict=True):
            if flow is not None:
                ends.append(end_of(self.flows.flows[flow], end.share, flow))
            elif variant.source is not None and variant.dwell and variant.compiler.slot not in self.context.memoryless:
                self._refuse_race(variant)
                ends.append(AgentDestination(end.share, AGAIN, None))
        if len(ends) == len(variant.ends):
            return tuple(ends), ONE
        moving = total(end.share for end in ends)
        return tuple(replace(end, share=end.share.share_of(moving)) for end in ends) or (
            AgentDestination(ONE, GONE, None),
        ), moving

    def _refuse_race(self, variant: Variant) -> None:
        """An agent remembers only its soonest dwell time, so it cannot start one again and keep another running."""
        for other in self._competing(variant):
            if other.compiler.slot not in self.context.memoryless:
                raise CapabilityError(
                    f"Agents cannot start {variant.label} again, after ss.stay, while the dwell time of "
                    f"{other.label} runs on. Give one of them a rate, or use a compartmental solver."
                )

    def _competing(self, variant: Variant) -> list[Variant]:
        """The other dwell times that run beside this one."""
        return [
            x
            for x in self.flows.variants
            if (x.compiler.disease_index, x.source) == (variant.compiler.disease_index, variant.source)
            and x.dwell is not None
            and x.compiler.slot != variant.compiler.slot
            and not (x.is_scripted or (x.branch and variant.branch))
        ]

    def _is_progress_read(self, variant: Variant) -> bool:
        return (variant.compiler.disease_index, variant.source) in self.context.carried.progressing

    def _changing_mean(self, variant: Variant) -> Node | None:
        """The mean of a dwell time that is not exponential, if it must be followed as it changes.

        One that reads an age, a clock or an attribute is that of the moment of entry.
        """
        compiler, context = variant.compiler, self.context
        if compiler.slot in context.memoryless or self._is_progress_read(variant):
            return None
        return self._mean_if_changing(variant)

    def _mean_if_changing(self, variant: Variant) -> Node | None:
        compiler, context = variant.compiler, self.context
        if (
            variant.dwell is None
            or context.scenario.step_of(compiler.disease) == "wholestep"
            or not self._can_change(
                variant, [*nodes_in(duration_distribution(compiler, variant.dwell, variant.stages))]
            )
        ):
            return None
        mean = compiler.value(Mean(variant.dwell))
        read = read_now(mean)
        is_at_entry = any(x is NOW or x.op == "mother" for x in read) or (has_no_mean(mean) and not _is_modified(mean))
        return mean if self._can_change(variant, [mean]) and not is_at_entry else None

    def _after_dwell(self, variant: Variant, plain: Exit, moving: Node) -> Exit:
        assert variant.dwell is not None
        compiler, who = variant.compiler, variant.factor * moving
        dist = duration_distribution(compiler, variant.dwell, variant.stages)
        can_change = self._can_change(variant, [*nodes_in(dist), who])
        if (left := pregnancy.share_left(compiler, variant.dwell)) is not None:
            dist = replace(dist, scale=dist.scale * left)
        if self._is_progress_read(variant) and not self._can_change(variant, [who]):
            can_change = False
            if self._mean_if_changing(variant) is not None:
                name = compiler.disease.states[variant.source or 0].name
                refuse(
                    CapabilityError(
                        f"The {compiler.slot} changes while it runs, but {name}.progress needs a length that is fixed "
                        f"on entry. Read {name}.time_in instead, or split {name} into states that follow each other."
                    )
                )
        is_rate = can_change or variant.extra is not ZERO or any(end.state == SAME for end in plain.ends)
        is_rate = is_rate or any(self._changing_mean(each) is not None for each in self._competing(variant))
        if is_rate and compiler.slot in self.context.memoryless:
            # An exponential dwell time is a rate, which follows what it depends on.
            extra = ZERO if variant.extra is ZERO else variant.extra * moving
            return replace(plain, rate=factor_of(compiler.slot, who / (dist.scale * dist.second) + extra))
        if self._can_change(variant, [who]) or variant.extra is not ZERO:
            raise CapabilityError(
                f"Agents draw the {compiler.slot} on entry, so who=, when= or a modifier cannot follow them. Give a "
                "rate, or modify the dwell time's own parameter."
            )
        if (mean := self._changing_mean(variant)) is not None:
            competing = [x for x in self._competing(variant) if x.compiler.slot not in self.context.memoryless]
            if not competing:
                progress = Factor(ONE, operation("divide", who, mean), str(compiler.slot))
                return replace(plain, dwell=replace(dist, scale=dist.scale.share_of(mean)), progress_rate=progress)
            refuse(
                CapabilityError(
                    f"The {compiler.slot} changes while it runs, and agents cannot follow that while the dwell time of "
                    f"{competing[0].label} races it. Give one of them a rate, or use a compartmental solver."
                )
            )
        if can_change and (not has_no_mean(*nodes_in(dist)) or _is_modified(*nodes_in(dist))):
            self.context.remarks.caution(
                f"agents keep the {compiler.slot} that they drew on entry, if it changes later"
            )
        return replace(plain, dwell=replace(dist, scale=dist.scale / who))

    def _at_rate(self, variant: Variant, plain: Exit, moving: Node) -> Exit:
        compiler, force, who = variant.compiler, self.flows.forces[variant], variant.factor * moving
        others, transmissions = force.background, force.transmissions
        if any(each.route.commuting for each in transmissions):
            others, transmissions = hazard(force), ()
            places.refuse_infectors(self.context, others, self.routes)
        if plain.infects and _reads_counts(others) and _has_traits(others):
            raise CapabilityError(
                f"The {compiler.slot} has a distribution but no bare state, so it is not clear whose it is. Write "
                "beta * I for the infector's, or put it in rel_sus= for the target's."
            )
        contagions = [x for route, each in enumerate(transmissions) for x in self._contagions(force, each, route, who)]
        who *= scripted_factor(self.context.scenario, compiler.disease_index, "rel_sus") if variant.infects else ONE
        rate = (others if others is ZERO else others * who) + (
            ZERO if variant.extra is ZERO else variant.extra * moving
        )
        factor = None if rate is ZERO else factor_of(compiler.slot, rate)
        return replace(plain, rate=factor, contagions=tuple(contagions))

    def _contagions(
        self, force: ForceOfInfection, transmission: Transmission, route: int, who: Node
    ) -> list[Contagion]:
        """One for each disease whose states are sources on this route."""
        context, compiler, slot, network = self.context, force.compiler, force.compiler.slot, transmission.route.name
        sources: dict[int, dict[State, InfectionSource]] = {}
        received = set()
        for disease_index, state, factors, transmissibility in transmission.sources:
            # A trait is the infector's. What else is personal, such as a table by age, goes by the target as groups do.
            parts = product_of(functools.reduce(operator.mul, factors, force.scale))
            targets = [part for part in parts if has_no_mean(part)]
            beta = factor_of(slot, functools.reduce(operator.mul, [x for x in parts if x not in targets], ONE))
            received.add(functools.reduce(operator.mul, targets, ONE))
            if len(received) > 1 or any(map(_has_traits, targets)):
                raise CapabilityError(
                    f"The terms of the {slot} differ by the target's own values in different ways, or mix them with a "
                    "distribution. Put what is the target's in rel_sus, and what is the infector's in rel_trans."
                )
            sent = factor_of(slot, transmissibility * scripted_factor(context.scenario, disease_index, "rel_trans"))
            source = InfectionSource(context.scenario.diseases[disease_index].states.index(state), beta, sent)
            if earlier := sources.setdefault(disease_index, {}).get(state):
                if (earlier.beta.own, earlier.transmissibility) != (beta.own, sent):
                    raise CapabilityError(f"The {slot} reads {state.name} twice, with different distributions.")
                source = replace(source, beta=replace(beta, value=earlier.beta.value + beta.value))
            sources[disease_index][state] = source
        who *= scripted_factor(context.scenario, compiler.disease_index, "rel_sus")
        susceptibility = factor_of(slot, who * self.contacts[route] * transmission.susceptibility * received.pop())
        has_own_beta = any(x.has_own_beta for x in context.scenario.networks if x.name == network)
        is_scripted = has_own_beta or (network, compiler.disease.family, slot.owner) in context.by_tie
        return [
            Contagion(route, disease_index, susceptibility, tuple(x.values()), is_scripted)
            for disease_index, x in sources.items()
        ]


def _is_modified(*nodes: Node) -> bool:
    return any(each.op == "intervention" for node in nodes for each in read_now(node))


def _has_traits(node: Node) -> bool:
    return any(each.op == "trait" for each in read_now(node))


def _reads_counts(node: Node) -> bool:
    return any(each.op == "count" for each in read_now(node))
