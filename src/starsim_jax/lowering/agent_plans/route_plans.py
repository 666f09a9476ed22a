"""Each route as agents meet it."""

from dataclasses import replace
from typing import Any

from ...errors import CapabilityError
from ...model.mixing import RandomNet
from ...model.networks import StaticNet
from ...model.partnerships import MaternalNet, Partnerships
from ...program.agent_plan import ContactRoute, Factor
from ...program.nodes import ONE, Node
from ...program.plan_parts import distribution_of, factor_of, product_of
from ..dwell_times.agent_dwells import refuse_personal
from ..expressions.compiler import Compiler
from ..features import pregnancy
from ..transitions.contact_routes import Route
from .partnership_plans import partnership_plan


def plan_routes(compiler: Compiler, routes: list[Route]) -> tuple[tuple[ContactRoute, ...], list[Node]]:
    """Each route, and the factor that it puts on each agent's hazard, such as its number of contacts in a pool."""
    context, networks = compiler.context, {x.name: x for x in compiler.context.scenario.networks}
    static = [network for network in networks.values() if isinstance(network, StaticNet)]
    contacts, receiving, one = list[ContactRoute](), [], Factor(ONE)
    for route in routes:
        slot, network, factor = f"n_contacts of {route.name}", networks.get(route.name), ONE
        contact = ContactRoute(route.name or "homogeneous", "pool", one, one, route.axes, route.matrix, part=route.part)
        if isinstance(network, StaticNet):
            contact = _static(compiler, contact, network, static, sum(x.outward is not None for x in contacts))
        elif isinstance(network, MaternalNet):
            contact, factor = pregnancy.maternal_route(compiler, network, contact)
        elif isinstance(network, Partnerships) and route.partners:
            partnerships, factor = partnership_plan(compiler, network, route.partners)
            contact = replace(contact, kind="partners", partnerships=partnerships)
            factor *= pregnancy.is_born(compiler)
        elif isinstance(network, RandomNet):
            contact = _random(contact, slot, route.contacts)
        else:
            refuse_personal(f"contact matrix {route.name}", route.matrix or ONE)
            people = context.population(0) * route.source if context.scenario.branching else None
            contact, factor = (
                replace(contact, source=factor_of(f"source of {route.name}", route.source), people=people),
                route.contacts,
            )
        contacts.append(contact)
        receiving.append(factor)
    return tuple(contacts), receiving


def _static(
    compiler: Compiler, contact: ContactRoute, network: StaticNet, static: list[StaticNet], turned: int
) -> ContactRoute:
    scenario = compiler.context.scenario
    if compiler.context.groups.places:
        raise CapabilityError(
            f"The ties of {network.name} would join agents in different places. "
            "Use ss.RandomNet, or call the dimension something other than place."
        )
    is_followed = any(scenario.step_of(x) != "wholestep" for x in scenario.diseases) or any(
        x.traced is not None for x in scenario.deliveries
    )
    kind: Any = "directed" if network.is_directed else "undirected"
    return replace(
        contact,
        kind=kind,
        ties=static.index(network),
        is_weighted=network.edges is not None and network.edges.weights is not None,
        has_repeats=network.repeats > 0,
        outward=len(static) + turned if network.is_directed and is_followed else None,
    )


def _random(contact: ContactRoute, slot: str, degree: Node) -> ContactRoute:
    """A distribution here is drawn again each step."""
    drawn, rest = [part for part in product_of(degree) if part.op == "trait"], ONE
    if len(drawn) > 1:
        raise CapabilityError(f"The {slot} can hold one distribution.")
    for part in (part for part in product_of(degree) if part not in drawn):
        rest *= part
    return replace(
        contact, kind="random", contacts=factor_of(slot, rest), dist=distribution_of(drawn[0]) if drawn else None
    )
