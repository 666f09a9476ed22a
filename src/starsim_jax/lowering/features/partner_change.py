"""Who wants lasting ties, and the partner-change model that stands for those in compartments."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...model import families
from ...model.conditions import Coordinate
from ...model.partnerships import DynamicNetwork, Partnerships
from ...program.agent_nodes import NOW, at_least, is_personal
from ...program.nodes import ONE, ZERO, Node, operation, static, total
from ...program.program import Delay
from ..context import TINY
from ..dwell_times.erlang_stages import scaled_distribution
from ..expressions.compiler import Compiler, Mean
from ..expressions.history_nodes import has_ages
from ..survey.agent_reasons import network_reason


@dataclass(frozen=True)
class Partnering:
    """People on each of the `sides` have that many partners at a time, for a `duration` of this `mean`.

    The share `matched` of partners are at one's own level of the dimension `axis`. Unless it `is_by_group`, the model
    has no form for compartments, and so no R0.
    """

    sides: tuple[Node, ...]
    duration: Delay
    mean: Node
    acts: Node = ONE
    axis: int | None = None
    matched: Node = ZERO
    is_by_group: bool = True


def role_of(compiler: Compiler, network: DynamicNetwork, role: str) -> Compiler:
    return replace(compiler.at("", role, network.name), standing=None, strain=None, reads_agents=True)


def _sides(compiler: Compiler, network: Partnerships) -> tuple[Node, ...]:
    context = compiler.context
    wanted = role_of(compiler, network, "n_contacts").given()
    if network.most is not None and not is_personal(wanted):
        problem = (
            f"n_contacts of {network.name} is {{}}, but people can have {network.most:g} at a time. Raise concurrency=."
        )
        context.require(wanted, problem, high=network.most)
    wanted *= role_of(compiler, network, "who").who()
    if getattr(network, "has_debut", False) or has_ages(context):
        wanted *= role_of(compiler, network, "debut").who()
    sides = [role_of(compiler, network, role).who() for role in ("source", "target")[: len(network.sides)]] or [ONE]
    if len(sides) == 2:
        context.require(
            sides[0] * sides[1],
            f"Some people are on both sides of {network.name}. For ties within a group, give between= one condition.",
            high=0.0,
        )
    return tuple(wanted * side for side in sides)


def _refuse_two_lengths(compiler: Compiler, network: Partnerships, found: Partnering) -> None:
    """A tie has one length, so the two sides cannot both have their number if their lengths have none in common."""
    mean = found.mean
    if len(found.sides) != 2 or (size := math.prod(mean.shape)) == 1:
        return
    others = [axis for axis, length in enumerate(mean.shape) if length == 1]
    first, second = (
        operation("where", side.sum(others) + ZERO * mean, ONE, ZERO).reshape(shape)
        for side, shape in zip(found.sides, ((size, 1), (size,)), strict=True)
    )
    pairs, own, theirs, close = first * second, mean.reshape((size, 1)), mean.reshape((size,)), static(1 + 1e-5)
    alike = pairs * at_least(own * close, theirs) * at_least(theirs * close, own)
    problem = f"dur of {network.name} has a mean on one side that nobody on the other has"
    error = ValueError(f"{problem}, but a partnership has one length. Give both sides the same.")
    compiler.context.refuse_where(operation("largest", pairs) - operation("largest", alike), error)


def partnering(compiler: Compiler, network: DynamicNetwork) -> Partnering:
    context = compiler.context
    if not isinstance(network, Partnerships):
        return Partnering((), Delay(families.Constant, ("mean",), (ONE,), ONE, 0), ONE, is_by_group=False)
    partnerships, acts, matching = (role_of(compiler, network, role) for role in ("dur", "acts", "match"))
    assert partnerships.expr is not None
    (dist, scale), mean = (
        scaled_distribution(partnerships, partnerships.expr),
        partnerships.value(Mean(partnerships.expr)),
    )
    context.require(
        mean, f"The {partnerships.slot} has a mean of {{}}. It must be a positive length of time.", low=TINY
    )
    duration = Delay(families.Exponential, ("mean",), (ONE,), scale, 0)
    if dist is not None:
        duration = Delay(dist.family, dist.names, partnerships.arguments(dist), scale, 0)
    rate = ONE if acts.expr is None else acts.value(Mean(acts.expr))
    context.require_not_negative(rate, acts.slot)
    found = Partnering(_sides(compiler, network), duration, mean, rate)
    _refuse_two_lengths(compiler, network, found)
    if matching.expr is not None:
        names, matched = (
            [x.name for x in context.groups.dimensions],
            role_of(compiler, network, "assortativity").share(),
        )
        if isinstance(matching.expr, Coordinate) and matching.expr.dimension in names:
            found = replace(found, axis=names.index(matching.expr.dimension), matched=matched)
        else:
            text = f"{network.name} matches partners by a value that is not a dimension"
            context.require_agents(f"network: {network.name}", text, "stratify by it")
            found = replace(found, matched=matched, is_by_group=False)
    if network.has_own_beta:
        return replace(found, is_by_group=False)
    forming = context.number(role_of(compiler, network, "n_contacts").given() / mean)
    pace = "" if forming is None or forming.size > 1 else f", at {forming.item():.3g} per {context.timeline.unit}"
    context.remarks.approximate(
        f"{type(network).__name__} approximated by the partner-change model: partnerships form{pace or ' at n / dur'} "
        "for each person, and each transmits at once, with its chance over its whole length",
        network_reason(network),
    )
    return found


def chance_over_partnership(partners: Partnering, hazard: Node) -> Node:
    """From the hazard in one act."""
    dist, exposure = partners.duration, hazard * partners.acts * partners.duration.scale
    shape = np.broadcast_shapes(exposure.shape, *(() if dist.family is families.Choice else x.shape for x in dist.args))
    return ONE - operation("escape", exposure, *dist.args, data=(dist.family, dist.names), shape=shape)


def new_partners(compiler: Compiler, partners: Partnering, people: Node, everyone: Node) -> Node:
    """The rate at which each group forms partnerships with `people`. The side that wants fewer sets the number."""
    axes = compiler.context.groups.within_place
    wanted = [side / partners.mean for side in (partners.sides if partners.is_by_group else (NOW,))]
    totals = [(each * everyone).sum(axes) for each in wanted]
    formed, rates = operation("minimum", *totals) if len(totals) > 1 else totals[0], []
    for own, theirs, own_total in zip(wanted, wanted[::-1], totals, strict=True):
        met = (theirs * people).sum(axes).share_of((theirs * everyone).sum(axes))
        if partners.axis is not None:
            others = [axis for axis in axes if axis != partners.axis]
            alike = (theirs * people).sum(others).share_of((theirs * everyone).sum(others))
            met = met + partners.matched * (alike - met)
        rates.append(own * formed.share_of(own_total) * met)
    return total(rates)
