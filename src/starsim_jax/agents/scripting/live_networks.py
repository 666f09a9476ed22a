"""The ties of a running sim, as code reads them, and transmission along them that code asks for or alters."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ...backend.arrays import share_of
from ...backend.native.loading import callable_from_python
from ...errors import CapabilityError
from ...lowering.expressions.modifier_nodes import on_network
from ...lowering.expressions.schedule_nodes import while_on
from ...lowering.transitions.contact_routes import Route, lower_routes
from ...model.mixing import Network
from ...program.agent_plan import ContactRoute
from ...program.nodes import evaluate
from ...program.operations import OPERATIONS
from .. import records
from .agent_arrays import as_uids, by_uid
from .lent_memory import Memory, read_only

if TYPE_CHECKING:
    from .run import Run


@dataclass(frozen=True)
class LiveEdges:
    """The ties between the living. `acts` are those expected in a step; where there are none, it is the step's length.

    In a directed or a maternal network, `p1` can infect `p2` but not the reverse. `numbers` are the kernel's own.
    """

    p1: np.ndarray
    p2: np.ndarray
    weight: np.ndarray
    acts: np.ndarray
    numbers: np.ndarray
    is_directed: bool
    memory: Memory

    def __len__(self) -> int:
        return len(self.p1)

    @property
    def ways(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The sources and the targets, in each direction."""
        return [(self.p1, self.p2), (self.p2, self.p1)][: 2 - self.is_directed]

    def contacts_of(self, uids: Any) -> np.ndarray:
        """Everyone who has a tie with any of these agents."""
        is_given = np.zeros(self.memory.made, bool)
        is_given[as_uids(self.memory, uids)] = True
        return np.union1d(self.p2[is_given[self.p1]], self.p1[is_given[self.p2]])


def _random_pairs(memory: Memory, index: int, places: int) -> tuple[np.ndarray, np.ndarray]:
    starts = memory.part(("starts", index), np.int64, places + 1)
    ends, order = (
        memory.part(("ends", index), np.int64, starts[-1] + 1),
        memory.part(("order", index), np.int32, starts[-1]),
    )
    partners, owners = np.empty(ends[-1], np.int64), np.repeat(order, np.diff(ends))
    pairing = int(memory.part(("built", index), np.int64, 1)[0])
    callable_from_python("pair_stubs")(pairing, starts.ctypes.data, ends.ctypes.data, places, partners.ctypes.data)
    stubs = np.flatnonzero(partners > np.arange(len(partners)))
    return owners[stubs], owners[partners[stubs]]


def edges_of(run: Run, index: int, contact: ContactRoute) -> LiveEdges:
    """A network's present ties. A random network's are those of the step that has just ended."""
    memory, weight, acts = run.agents("A network's ties"), np.ones(()), np.ones(())
    if contact.kind == "pool":
        raise CapabilityError(f"{contact.name} gives each person a hazard, and keeps no record of who met whom.")
    if contact.partnerships:
        ties = memory.part(("ties", index), records.Tie.dtype, int(memory.part(("header", index), np.int64, 1)[0]))
        (p1, p2), acts = ties["agents"].T, ties["acts"]
    elif contact.kind == "random":
        if not memory.part(("built", index), np.int64, 4).any() or not run.lowered.python_parts:
            raise CapabilityError(f"The ties of {contact.name} are kept only in a sim with code. Add any ss.Module.")
        p1, p2 = _random_pairs(memory, index, max((len(x) for x in memory.program.dimensions if x.is_place), default=1))
    else:
        starts, p1, weights = run.model.ties[contact.ties].trimmed()
        p2, weight = np.repeat(np.arange(len(starts) - 1), np.diff(starts)), weights if len(weights) else weight
    is_real = (p1 >= 0) & (p1 < p2 if contact.kind == "undirected" else p1 != p2)
    numbers = np.flatnonzero(is_real & memory.is_alive[p1] & memory.is_alive[p2])
    arrays = [
        read_only(np.broadcast_to(each, p1.shape)[numbers])
        for each in (p1.astype(np.int64), p2.astype(np.int64), weight, acts * run.dt)
    ]
    return LiveEdges(*arrays, numbers, contact.kind in ("directed", "maternal"), memory)  # type: ignore[call-arg,arg-type]


def live_network(run: Run, network: Network) -> Any:
    """A copy of a network, with its present `edges`."""
    plan, live = run.model.program.agents, copy.copy(network)
    run.agents("A network's ties")
    assert plan is not None
    index = next(index for index, contact in enumerate(plan.routes) if contact.name == network.name)
    vars(live).update(edges=edges_of(run, index, plan.routes[index]), sim=run.sim)
    return live


def _one_for_each(given: Any, edges: LiveEdges, what: str) -> np.ndarray:
    shares = np.asarray(given, float)
    if shares.shape not in ((), (len(edges),)) or not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(f"{what} must give a number from 0 to 1 for each of the {len(edges):,} ties in .edges.")
    return shares


def _tie_factors(run: Run, live: Any, hazard: np.ndarray, way: int, modifiers: Mapping[Any, Any]) -> np.ndarray:
    """For one direction: the factor on each tie's hazard from `net_beta()` and `frac=`. `hazard` is that of one act."""
    memory, edges, factors = live.edges.memory, live.edges, np.ones(len(live.edges))
    if live.has_own_beta:
        with run.calling(f"net_beta() of {live.name}"):
            chances = _one_for_each(run.as_made(type(live).net_beta)(live, -np.expm1(-hazard)), edges, "net_beta()")
        factors = np.asarray(share_of(OPERATIONS["hazard_of_chance"](None, chances), hazard * edges.acts))
    for modifier, is_on in modifiers.items():
        name = run.scenario.names[modifier]
        with run.calling(f"frac= of {name}"):
            shares = _one_for_each(run.call_function(modifier.frac_by_tie, None, net=live), edges, "frac=")
        change = by_uid(memory, run.values.of(modifier.multiply, is_modified=False)) - 1
        change = change * by_uid(memory, run.values.of_node(is_on))
        sources, targets = edges.ways[way]
        if modifier.who is None:
            factors *= 1 + shares * change[targets]
        else:
            change = change * by_uid(memory, run.values.of(modifier.who))
            factors *= (1 + shares * change[targets]) * (1 + shares * change[sources])
    return factors


def supply_tie_factors(run: Run) -> None:
    plan, memory = run.model.program.stepped.agents, run.memory
    for number, exit in enumerate(plan.exits if plan and memory else ()):
        for contagion in (each for each in exit.contagions if each.is_scripted):
            assert plan is not None and memory is not None
            name, disease = plan.routes[contagion.route].name, run.scenario.diseases[exit.disease_index]
            live = run.sim.networks[name]
            modifiers = run.lowered.by_tie.get((name, disease.family, exit.transition), {})
            for source in contagion.sources:
                hazard, key = (
                    by_uid(memory, run.values.of_node(source.beta.value)),
                    ("factors", number, contagion.route, contagion.disease_index, source.state),
                )
                factors = memory.part(key, float, 2 * int(live.edges.numbers.max(initial=-1)) + 2)
                for way, (_, targets) in enumerate(live.edges.ways):
                    factors[2 * live.edges.numbers + way] = _tie_factors(run, live, hazard[targets], way, modifiers)


def _in_pool(run: Run, route: Route, sending: np.ndarray, read: Any) -> np.ndarray:
    """For each agent, the weighted share of its contacts who are infectious, times how many it has."""
    memory, program = run.agents("infect()"), run.model.program
    present = read(route.source) * memory.is_alive
    pooled = tuple(i for i, x in enumerate(program.dimensions) if not x.is_place and i not in route.axes)
    infectious, everyone = (
        np.bincount(memory.groups, each, int(np.prod(memory.shape))).reshape(memory.shape).sum(pooled, keepdims=True)
        for each in (present * sending, present)
    )
    share = np.asarray(share_of(infectious, everyone))
    if route.matrix is not None:
        share = OPERATIONS["contract"](route.axes, np.asarray(evaluate(route.matrix, dict(run.values.now))), share)
    return memory.by_agent(share) * read(route.contacts)


def infection_hazards(run: Run, beta: Any, sending: np.ndarray) -> np.ndarray:
    """The hazard over a step that each agent is under, from those who send, over every route."""
    memory, compiler = run.agents("infect()"), run.lowered.compiler()
    networks, hazards = {x.name: x for x in run.scenario.networks}, np.zeros(memory.made)
    plan = run.model.program.agents
    assert plan is not None

    def read(node: Any) -> np.ndarray:
        return by_uid(memory, run.values.of_node(node, compiler))

    for route, contact in zip(lower_routes(compiler), plan.routes, strict=True):
        if route.commuting:
            raise CapabilityError("infect() does not follow commuting. Declare the infection as a transition.")
        own, network = by_uid(memory, run.values.of(beta, network=route.name)), networks.get(route.name)
        if not (np.isfinite(own) & (own >= 0))[memory.living].all():
            raise ValueError("beta of infect() must be finite, and zero or more.")
        received, sent = (read(on_network(compiler, network, is_source)) for is_source in (False, True))
        if contact.kind == "pool":
            hazards += own * received * _in_pool(run, route, sending * sent, read) * run.dt
            continue
        live = run.sim.networks[route.name]
        modifiers = {
            x: while_on(compiler.at("", "multiply", run.scenario.names[x]), x.when)
            for x in run.lowered.survey.modified.get(network, ())
            if x.frac_by_tie
        }
        for way, (sources, targets) in enumerate(live.edges.ways):
            along = live.edges.weight * live.edges.acts * _tie_factors(run, live, own[targets], way, modifiers)
            hazards += own * received * np.bincount(targets, along * (sending * sent)[sources], memory.made)
    return hazards
