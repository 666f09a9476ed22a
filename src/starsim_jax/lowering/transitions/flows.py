"""Transitions as blocks of compartments and the flows between them."""

import functools
import itertools
import math
import operator
from dataclasses import replace
from typing import Any

from ...errors import CapabilityError
from ...model.distributions import Distribution
from ...model.transitions import Count, Event, Parents, State, States
from ...program.leaves import scale_node
from ...program.nodes import ONE, ZERO, Node
from ...program.program import EVERYONE, Block, DiseaseLayout, ErlangChain, Flow
from ..context import Context
from ..dwell_times.competing_dwells import Racer, misjudged, wide_race, with_races
from ..dwell_times.erlang_mixtures import Component
from ..dwell_times.erlang_stages import lower_dwell
from ..dwell_times.race_winners import with_true_winners
from ..expressions.compiler import Compiler
from ..features import conveyors, pregnancy
from ..survey.slots import Slot
from .contact_routes import Route, lower_routes
from .destinations import STAY, normalised
from .flow_collector import FlowCollector
from .force_of_infection import ForceOfInfection, force_of_infection, hazard
from .variants import Variant, variants_of

# A mixture multiplies the blocks of its state, so it joins a race of no more than this many.
_MOST_RACED = 12
# Nor does it join two others that have more compartments than this between them.
_MOST_COMPARTMENTS = 400


class FlowBuilder(FlowCollector):
    """Adds the flows of each disease's transitions, and lays its states out in blocks."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # For agents: the flow of each end of each transition, if it has one.
        self.variants: dict[Variant, list[int | None]] = {}
        # For agents: the rate of each exit that has one, in its parts.
        self.forces: dict[Variant, ForceOfInfection] = {}
        # For a branching process of agents: the deliveries that can reach the uninfected, who are only counted.
        self.reaching_uninfected: set[Event] = set()
        # For agents: the races whose hazards wait until every other exit is known.
        self.races: list[dict[Variant, Racer]] = []

    def finished(self, diseases: tuple[DiseaseLayout, ...]) -> tuple[Flow, ...]:
        return with_races(self.flows, diseases, self.races, self.variants)

    def add_disease(self, disease_index: int) -> tuple[Block, ...]:
        disease = self.context.scenario.diseases[disease_index]
        compiler = Compiler(self.context, disease_index, Slot(disease.name, "", ""))
        variants = variants_of(compiler)
        is_met = any(each.rate and each.rate.holds(States) for each in variants)
        routes = lower_routes(compiler) if is_met else []
        blocks: list[Block] = []
        for index, state in enumerate(disease.states):
            exits = [each for each in variants if each.source == index]
            blocks += self._add_state(state, index, exits, len(blocks), routes if state.people else [Route("")])
        for variant in (each for each in variants if each.source is None):
            self._add_inflow(variant, routes)
        return tuple(blocks)

    def _add_variant(self, variant: Variant, flow: Flow) -> None:
        made: list[int | None] = []
        for end in variant.ends:
            is_staying = end.dest == STAY
            made.append(None if is_staying else self.add_end(flow, end))
            if is_staying and flow.chain is not None:
                # With a chain, a flow to EVERYONE starts that dwell time again, and keeps the branch and any others.
                self.add_end(flow, end._replace(dest=EVERYONE))
        self.variants.setdefault(variant, made)

    def _add_inflow(self, variant: Variant, routes: list[Route]) -> None:
        compiler, first = variant.compiler, len(self.flows)
        infected, dests = self.context.infections[compiler.disease_index].infected, [x.dest or 0 for x in variant.ends]
        # An inflow of the infected that grows with their number, such as infected births, is transmission too.
        assert variant.rate is not None
        read = {state for part in variant.rate.walk() if isinstance(part, States | Count) for state in part.members}
        infects = bool(infected & read and infected.intersection(compiler.disease.states[dest] for dest in dests))
        is_people = compiler.disease.states[dests[0]].people
        if infects and is_people and compiler.at("", "R0").expr:
            raise CapabilityError(f"R0= cannot scale a disease whose inflow {variant.label} also transmits. Give beta.")
        carrying = compiler.transmitting(infected if infects else frozenset())
        rate = hazard(force_of_infection(carrying, variant.rate, routes if is_people else [Route("")]))
        factor, who = variant.factor, compiler.at(compiler.slot.owner, "who").who()
        if variant.rate.holds(Parents):
            rate = self.spread(compiler.disease_index, _born_to_each(variant, rate), ONE, is_birth=True)
        elif is_people:
            rate = self.spread(compiler.disease_index, rate, who, variant.is_birth) * factor
            rate += (
                ZERO
                if variant.extra is ZERO
                else self.spread(compiler.disease_index, variant.extra, who, variant.is_birth)
            )
        else:
            rate = self.spread_environmental(compiler.disease_index, _by_place(variant, rate * factor + variant.extra))
        self._add_variant(variant, Flow(compiler.disease_index, None, None, rate, infects=infects, name=variant.label))
        self.births.update(range(first, len(self.flows)) if variant.is_birth else ())

    def _add_state(
        self, state: State, index: int, exits: list[Variant], first: int, routes: list[Route]
    ) -> list[Block]:
        """A state has a block for each branch, and within that for each component of every dwell time's mixture."""
        branches = [each for each in exits if each.branch]
        dwells: dict[Variant, ErlangChain | list[Component]] = {}
        disease_index = exits[0].compiler.disease_index if exits else 0
        is_agent = self.context.is_agent(disease_index, state)
        by_tails = set() if is_agent else misjudged(self.context, exits)
        for each in exits:
            if each.dwell is not None and not each.is_scripted:
                obstacle = _obstacle(each, exits, dwells)
                dwells[each] = lower_dwell(each.compiler, each.dwell, each.stages, obstacle, each in by_tails)
        dwells = dwells if is_agent else with_true_winners(self.context, exits, dwells)
        is_infected = state in self.context.infections[disease_index].infected
        if dwells and is_agent and is_infected and (race := wide_race(exits, dwells)):
            self.races.append(race)
            dwells |= {each: ErlangChain(each.compiler.slot.owner, 1, ONE / racer.mean) for each, racer in race.items()}
        mixtures = {each: dwell for each, dwell in dwells.items() if isinstance(dwell, list)}
        taken_branches: list[Variant | None] = [*branches] or [None]
        parts = [
            (branch, dict(zip(mixed, chosen, strict=True)))
            for branch in taken_branches
            for mixed in [[each for each in mixtures if not each.branch or each is branch]]
            for chosen in itertools.product(*(mixtures[each] for each in mixed))
        ]
        chains: list[list[ErlangChain]] = [[] for _ in parts]
        # Exits from every block come first, so that their chains have one position in all of them.
        for variant in sorted(exits, key=lambda each: (each in mixtures, bool(each.branch))):
            flow = Flow(variant.compiler.disease_index, index, None, ZERO, infects=variant.infects, name=variant.label)
            if not variant.branch and variant not in mixtures:
                added = self._add_exit(variant, flow, dwells.get(variant), chains[0], routes)
                chains = [each + added for each in chains]
                continue
            # Those who stay draw their component again, as they would on entering the state.
            ends = [x._replace(dest=index) if x.dest == STAY and variant in mixtures else x for x in variant.ends]
            for position, (branch, chosen) in enumerate(parts):
                if not variant.branch or variant is branch:
                    chain = chosen[variant].chain if variant in chosen else dwells.get(variant)
                    taken = replace(variant, ends=ends) if variant in mixtures else variant
                    own = replace(flow, block=first + position)
                    chains[position] += self._add_exit(taken, own, chain, chains[position], routes)
        given = [each.compiler.at(each.branch, "p").given() for each in branches]
        what = f"the branches out of {state.name} ({', '.join(each.branch for each in branches)})"
        shares = dict(zip(branches, normalised(self.context, given, what), strict=True)) if branches else {}
        blocks = []
        for (branch, chosen), each_chains in zip(parts, chains, strict=True):
            factors = ([shares[branch]] if branch else []) + [each.share for each in chosen.values()]
            name = " ".join(([branch.branch] if branch else []) + [each.name for each in chosen.values()])
            share = functools.reduce(operator.mul, factors) if factors else None
            blocks.append(Block(index, tuple(each_chains), share, name))
        return blocks

    def _add_exit(
        self, variant: Variant, flow: Flow, chain: Any, others: list[ErlangChain], routes: list[Route]
    ) -> list[ErlangChain]:
        """Add the flows of one way out of a state. Returns its chain, if it has stages."""
        if chain is None and variant.is_scripted:
            rate = ZERO
        elif chain is None:
            self.forces[variant] = _force(variant, routes)
            rate = hazard(self.forces[variant], variant.factor)
        else:
            rate = chain.stage_rate * variant.factor
            if chain.stages > 1 or chain.conveyor:
                return [
                    self._add_staged(variant, replace(flow, chain=len(others)), replace(chain, stage_rate=rate), others)
                ]
        if variant.extra is not ZERO:
            self.context.require_not_negative(rate := rate + variant.extra, variant.compiler.slot)
        is_people = variant.compiler.disease.states[flow.state].people
        self._add_variant(variant, replace(flow, rate=rate if is_people else _by_place(variant, rate)))
        return []

    def _add_staged(self, variant: Variant, flow: Flow, chain: ErlangChain, others: list[ErlangChain]) -> ErlangChain:
        if variant.extra is not ZERO:
            raise CapabilityError(
                f"{variant.label} has a dwell time with stages, so a modifier can only multiply its speed."
            )
        exits = [replace(flow, rate=chain.stage_rate)]
        if chain.conveyor:
            chain, exits = conveyors.exit_flows(variant.compiler, flow, chain, variant.factor, others)
        for each in exits:
            self._add_variant(variant, each)
        return chain


def _obstacle(variant: Variant, exits: list[Variant], earlier: dict[Variant, Any]) -> str:
    """Why a dwell time cannot be a mixture, if it cannot."""
    if variant.extra is not ZERO:
        return "a modifier adds to its rate, which a mixture of them does not have"
    has_more = variant.branch or any(
        x.branch or x.stages or (x.dwell and x.dwell.holds(Distribution)) for x in exits if x is not variant
    )
    if has_more and any(end.dest == STAY for end in variant.ends):
        return "a mixture of them cannot start again with ss.stay while a branch or another dwell time goes on"
    racing = [x for each, x in earlier.items() if isinstance(x, list) and not (each.branch and variant.branch)]
    size = math.prod(sum(each.chain.stages for each in mixture) for mixture in racing)
    if math.prod(map(len, racing)) > _MOST_RACED or (len(racing) > 1 and size > _MOST_COMPARTMENTS):
        return "it races too many others for a mixture of them"
    return ""


def _force(variant: Variant, routes: list[Route]) -> ForceOfInfection:
    compiler = variant.compiler
    assert variant.rate is not None
    if not variant.infects:
        return force_of_infection(compiler, variant.rate, routes)
    scale = scale_node(compiler.disease_index) if compiler.at("", "R0").expr else ONE
    infected = compiler.context.infections[compiler.disease_index].infected
    return force_of_infection(compiler.transmitting(infected), variant.rate, routes, scale)


def _born_to_each(variant: Variant, total: Node) -> Node:
    """The births in each place. As for any `ss.birth`, modifiers change the rate for one person, and by the parent."""
    compiler, within_place = variant.compiler, variant.compiler.context.groups.within_place
    people = compiler.context.population(compiler.disease_index)
    rate = total.share_of(people.sum(within_place)) * variant.factor + variant.extra
    if variant.extra is not ZERO:
        compiler.context.require_not_negative(rate, compiler.slot)
    return (rate * pregnancy.is_born(compiler) * people).sum(within_place)


def _by_place(variant: Variant, rate: Node) -> Node:
    groups = variant.compiler.context.groups
    for axis in (axis for axis, size in enumerate(rate.shape) if size > 1 and axis not in groups.places):
        raise ValueError(
            f"{variant.label} is not of people, so its rate cannot differ by {groups.dimensions[axis].name}. To weigh "
            "the people whom it reads, use a bare state, with rel_trans."
        )
    return rate
