"""The force of infection: whom a rate reads as bare states, by which routes, and with what beta and susceptibility.

`force_of_infection` works that out once. `hazard` makes a flow's rate from it, and the planner agents' contagions.
"""

import functools
import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...errors import CapabilityError, refuse
from ...model.expressions import ByNetwork, Expr, NonLinearError, factors, linear_terms
from ...model.histories import Carried, TimeIn
from ...model.mixing import Network
from ...model.transitions import State, States
from ...model.units import time_power
from ...program.agent_nodes import NOW
from ...program.nodes import ONE, ZERO, Node, operation, total, walk
from ..expressions.compiler import Compiler
from ..expressions.modifier_nodes import modified, on_route
from ..features import vaccines
from ..features.partner_change import Partnering, chance_over_partnership, new_partners
from ..features.strains.strain_values import carrying
from ..population.group_sizes import Binned
from .contact_routes import Route

_MOST_KINDS = 64


class Source(NamedTuple):
    """A bare state in a rate.

    Attributes:
        disease_index: The disease whose state it is.
        state: The state.
        beta: The factors of its weight that are the same for everyone, or go by the target.
        transmissibility: The factor that goes by the infector.
    """

    disease_index: int
    state: State
    beta: tuple[Node, ...]
    transmissibility: Node


class Transmission(NamedTuple):
    """Infection by one route. `susceptibility` is what modifiers leave of the target's contacts on it."""

    route: Route
    sources: tuple[Source, ...]
    susceptibility: Node


class ForceOfInfection(NamedTuple):
    """A transition's rate, in its parts.

    Attributes:
        compiler: That of the rate's slot.
        transmissions: One for each route, or none if the rate has no bare state.
        background: The terms with no bare state, such as importation. Any that read the infected are already scaled.
        scale: The factor on transmission that `R0=` sets.
        is_by_network: Whether sources or susceptibility may differ between the routes.
    """

    compiler: Compiler
    transmissions: tuple[Transmission, ...]
    background: Node
    scale: Node = ONE
    is_by_network: bool = False


def force_of_infection(compiler: Compiler, rate: Expr, routes: list[Route], scale: Node = ONE) -> ForceOfInfection:
    try:
        terms = linear_terms(rate, States)
    except NonLinearError:
        raise ValueError(
            f"The {compiler.slot} has two bare states in one term, or one in a power, a function or a denominator. "
            "A bare state is the share of one's contacts in it, and a rate is already per person in the source: "
            "write beta * I, not beta * S * I. For other forms, use I.frac or I.n."
        ) from None
    if all(states is None for _, states in terms):
        return ForceOfInfection(compiler, (), _scaled_transmission(compiler, _checked(compiler, rate), scale))
    background = total(
        _scaled_transmission(compiler, _checked(compiler, weight), scale) for weight, states in terms if states is None
    )
    by_contact = [(weight, states) for weight, states in terms if states is not None]
    timed = [network.name for network in compiler.context.scenario.networks if time_power(network.contacts)]
    if any(time_power(_on_network(weight, name)) for weight, _ in by_contact for name in timed):
        raise ValueError(
            f"The {compiler.slot} is per unit time, and so are the contacts that it multiplies. With contacts per "
            "unit time, give beta as a plain number: it is per contact, or give ss.peract."
        )
    for state in (state for _, states in by_contact for state in states.members if not state.people):
        raise ValueError(
            f"The {compiler.slot} has {state.name} bare, but nobody meets it, as it is not people. Write "
            f"{state.name}.n."
        )
    if scale is not ONE and any(route.partners for route in routes):
        raise CapabilityError(
            f"R0= cannot scale the {compiler.slot}, as a partnership's chance is not in proportion to beta."
        )
    plain, modifiers = compiler.transmitting(frozenset()), compiler.context.survey.modified.items()
    transmissions = tuple(_transmission(replace(plain, network=route.name), by_contact, route) for route in routes)
    is_modified = any(isinstance(key, Network) or x.networks for key, each in modifiers for x in each)
    return ForceOfInfection(plain, transmissions, background, scale, is_modified or rate.holds(ByNetwork))


def _transmission(compiler: Compiler, terms: list[tuple[Expr, States]], route: Route) -> Transmission:
    sources = []
    for weight, states in terms:
        beta = tuple(_weight_factors(compiler, weight))
        for state in states.members:
            owner = compiler.context.disease_index_of(state, compiler.disease_index, compiler.slot)
            sources.append(Source(owner, state, beta, transmissibility(compiler, owner, state, weight)))
    return Transmission(route, tuple(sources), on_route(compiler, route.name, _event(compiler)))


def hazard(force: ForceOfInfection, factor: Node = ONE) -> Node:
    """The rate for a person in each group. `factor` multiplies it or, in a partnership, the hazard of each act."""
    if not force.transmissions:
        return force.background * factor
    transmissions = force.transmissions if force.is_by_network else _combined(force.transmissions)
    each = [(replace(force.compiler, network=x.route.name), x) for x in transmissions]
    mixed = total(_through(own, x) for own, x in each if not x.route.partners)
    paired = total(_through_partners(own, x, x.route.partners, factor) for own, x in each if x.route.partners)
    return (mixed * force.scale + force.background) * factor + paired


def _on_network(expr: Expr, network: str) -> Expr:
    if isinstance(expr, ByNetwork) and network in expr.names:
        return expr.values[expr.names.index(network)]
    return expr.map_children(lambda child: _on_network(child, network)) if expr.holds(ByNetwork) else expr


def _scaled_transmission(compiler: Compiler, rate: Node, scale: Node) -> Node:
    """`scale` on the terms that transmit, and not on an importation added to them."""
    if rate.op == "add":
        return total(_scaled_transmission(compiler, term, scale) for term in rate.args)
    infected = set(walk([compiler.context.counts(compiler.disease_index, compiler.carriers)]))
    return rate * scale if any(node.op == "carrier" and node.args[0] in infected for node in walk([rate])) else rate


def _checked(compiler: Compiler, expr: Expr) -> Node:
    node = compiler.value(expr)
    compiler.context.require_not_negative(node, compiler.slot)
    return node


def _combined(transmissions: tuple[Transmission, ...]) -> tuple[Transmission, ...]:
    """Matrices over the same dimensions, added up so that the solver multiplies by one."""
    merged: dict[Any, Transmission] = {}
    for each in transmissions:
        route = each.route
        first = merged.setdefault(route.axes if route.matrix else route.name + route.part, each)
        if first is not each and first.route.matrix and route.matrix:
            merged[route.axes] = first._replace(route=replace(first.route, matrix=first.route.matrix + route.matrix))
    return tuple(merged.values())


def _through_partners(compiler: Compiler, transmission: Transmission, partners: Partnering, factor: Node) -> Node:
    context, parts = compiler.context, []
    for source in transmission.sources:
        beta = functools.reduce(operator.mul, source.beta, transmission.susceptibility * factor)
        count = context.counts(source.disease_index, [source.state], is_carrier=True)
        for members, sent in _alike_sources(compiler, source.transmissibility):
            met = new_partners(compiler, partners, members * count, context.population(source.disease_index))
            chance = chance_over_partnership(partners, beta * sent)
            parts.append(chance * met)
            _describe_chance(compiler, source.state, chance)
    return total(parts)


def _describe_chance(compiler: Compiler, source: State, chance: Node) -> None:
    """At the start, for each level of the one dimension that it differs by, or else as a range."""
    context = compiler.context
    if context.scenario.as_agents or compiler.network is None or (values := context.number(chance)) is None:
        return
    axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    text = " to ".join(dict.fromkeys(f"{each:.3g}" for each in (values.min(), values.max())))
    if len(axes) == 1:
        levels = context.groups.dimensions[axes[0]].levels
        text = ", ".join(f"{each:.3g} to {level}" for level, each in zip(levels, values.flat, strict=True))
    line = (compiler.network, f"{compiler.slot.owner}: from {source.name}, the chance over a partnership is {text}")
    context.remarks.of_routes += [line] * (line not in context.remarks.of_routes)


def _alike_sources(compiler: Compiler, sent: Node) -> Iterator[tuple[Node, Node]]:
    """The groups that each have one value of `sent`, and that value. A partnership's chance is not linear in it."""
    groups = compiler.context.groups
    axes = [axis for axis, size in enumerate(sent.shape) if size > 1 and axis in groups.within_place]
    if math.prod(sent.shape[axis] for axis in axes) > _MOST_KINDS:
        text = f"what partners pass on differs between more than {_MOST_KINDS} groups"
        compiler.context.require_agents(f"network: {compiler.network}", text, "give rel_trans by fewer")
        yield ONE, NOW
        return
    for levels in np.ndindex(*(sent.shape[axis] for axis in axes)):
        members = functools.reduce(operator.mul, map(groups.one_hot, axes, levels), ONE)
        yield members, (members * sent).sum(axes) if axes else sent


def _through(compiler: Compiler, transmission: Transmission) -> Node:
    context, route = compiler.context, transmission.route
    # A weight that is the same for everyone can go inside the mixing, where terms then share one multiplication.
    mixed: dict[tuple[Node, int], Node] = {}
    for disease_index, state, beta, sent in transmission.sources:
        if disease_index != compiler.disease_index and not set(route.axes) <= set(context.groups.shared):
            raise ValueError(f"The {compiler.slot} reads {state.name} over a dimension that its disease lacks.")
        inside = outside = ONE
        for node in beta:
            inside, outside = (inside, outside * node) if node.shape else (inside * node, outside)
        count = context.counts(disease_index, [state], is_carrier=True)
        mixed[outside, disease_index] = mixed.get((outside, disease_index), ZERO) + inside * sent * count
    result = total(
        outside * route.contacts * _met(compiler, route, people, context.population(disease_index))
        for (outside, disease_index), people in mixed.items()
    )
    return result * transmission.susceptibility


def _met(compiler: Compiler, route: Route, people: Node, everyone: Node) -> Node:
    """The share of one's contacts who are among `people`. Commuters also meet those present elsewhere."""
    pooled = [axis for axis in compiler.context.groups.within_place if axis not in route.axes]
    among, met = (route.commuting.present(counts * route.source, pooled) for counts in (people, everyone))
    share = among.share_of(met)
    return route.commuting.averaged(
        operation("contract", route.matrix, share, data=route.axes) if route.matrix else share
    )


def _is_infectors(compiler: Compiler, part: Expr) -> bool:
    """What an agent carries is the infector's, but for a clock of the uninfected state that the target is in."""
    carried = [each for each in part.walk() if isinstance(each, Binned | Carried)]
    infected = compiler.context.infections[compiler.disease_index].infected
    chains = [x for x in carried if isinstance(x, TimeIn) and not any(state in infected for state in x.members)]
    targets = [x for x in chains if any(state is compiler.standing for state in x.members)]
    if targets and len(targets) < len(carried):
        refuse(
            CapabilityError(
                f"One factor of the {compiler.slot} reads both a clock of the target's and a value of the infector's. "
                "Write it as a product of two."
            )
        )
    return len(targets) < len(carried)


def _weight_factors(compiler: Compiler, weight: Expr, of_source: bool = False) -> list[Node]:
    """The factors of a bare state's weight that go by the target's group, or those that go by the source's."""
    parts = [
        (_checked(compiler, part), power)
        for part, power in factors(weight)
        if _is_infectors(compiler, part) == of_source
    ]
    return [node if power > 0 else ONE / node for node, power in parts]


def _event(compiler: Compiler) -> tuple[str, str]:
    return compiler.disease.family, compiler.slot.owner


def transmissibility(compiler: Compiler, disease_index: int, state: State, weight: Expr) -> Node:
    """The factor on what those in a state pass on, along the compiler's network."""
    context, name = compiler.context, compiler.context.scenario.diseases[disease_index].name
    strain = compiler.strain if disease_index == compiler.disease_index else None
    owner = replace(compiler, disease_index=disease_index, standing=state, strain=strain).at("", "rel_trans", name)
    value = modified(owner, ("rel_trans", name), owner.given() * owner.at(state.name, "rel_trans").given())
    if ("rel_trans", name) in context.survey.modified:
        context.require_not_negative(value, owner.slot)
    value = vaccines.with_effects(owner, "rel_trans", value)
    value *= on_route(owner, compiler.network or "", _event(compiler), weight) * carrying(owner)
    return functools.reduce(operator.mul, _weight_factors(compiler, weight, of_source=True), value)
