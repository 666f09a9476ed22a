"""Lasting ties: as agents keep them, and as the partner-change model that stands for them in compartments."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...errors import CapabilityError
from ...model import families
from ...model.conditions import Coordinate, InState, person
from ...model.histories import mother
from ...model.partnerships import Lasting, MaternalNet, Partnerships
from .. import agent_plan
from ..compiling.compiler import Compiled, Compiler, Mean
from ..compiling.context import TINY
from ..compiling.histories import has_ages, partners_column
from ..nodes import ONE, ZERO, Node, Varies, operation, static, total
from ..notes import network_reason
from ..own import NOW, is_personal
from ..plan_parts import factor_of
from ..program import Delay
from .dwells import scaled_distribution
from .personal import length_law

_FEWEST_STEPS = 2


@dataclass(frozen=True)
class Partnering:
    """People on each of the `sides` have that many partners at a time, for a `duration` of this `mean`.

    The share `matched` of partners are at one's own level of the dimension `axis`.
    """

    sides: tuple[Node, ...]
    duration: Delay
    mean: Node
    acts: Node = ONE
    axis: int | None = None
    matched: Node = ZERO


def _own(compiler: Compiler, network: Lasting, role: str) -> Compiler:
    return replace(compiler.at("", role, network.name), standing=None, strain=None, reads_agents=True)


def _sides(compiler: Compiler, network: Partnerships) -> tuple[Node, ...]:
    context = compiler.context
    wanted = _own(compiler, network, "n_contacts").given()
    if network.most is not None and not is_personal(wanted):
        problem = (
            f"n_contacts of {network.name} is {{}}, but people can have {network.most:g} at a time. Raise concurrency=."
        )
        context.require(wanted, problem, high=network.most)
    wanted *= _own(compiler, network, "who").who()
    if getattr(network, "has_debut", False) or has_ages(context):
        wanted *= _own(compiler, network, "debut").who()
    sides = [_own(compiler, network, role).who() for role in ("source", "target")[: len(network.sides)]] or [ONE]
    if len(sides) == 2:
        context.require(
            sides[0] * sides[1],
            f"Some people are on both sides of {network.name}. For ties within a group, give between= one condition.",
            high=0.0,
        )
    return tuple(wanted * side for side in sides)


def partnering(compiler: Compiler, network: Lasting) -> Partnering:
    context = compiler.context
    if not isinstance(network, Partnerships) or network.has_own_beta:
        # It has no form for groups, and so no R0.
        return Partnering((NOW,), Delay(families.Constant, ("mean",), (ONE,), ONE, 0), ONE)
    lasting, acts, matching = (_own(compiler, network, role) for role in ("dur", "acts", "match"))
    assert lasting.expr is not None
    (law, scale), mean = scaled_distribution(lasting, lasting.expr), lasting.value(Mean(lasting.expr))
    context.require(mean, f"The {lasting.slot} has a mean of {{}}. It must be a positive length of time.", low=TINY)
    duration = Delay(families.Exponential, ("mean",), (ONE,), scale, 0)
    if law is not None:
        duration = Delay(law.family, law.names, lasting.arguments(law), scale, 0)
    rate = ONE if acts.expr is None else acts.value(Mean(acts.expr))
    context.require_not_negative(rate, acts.slot)
    found = Partnering(_sides(compiler, network), duration, mean, rate)
    if matching.expr is not None:
        names, matched = [x.name for x in context.groups.dimensions], _own(compiler, network, "assortativity").share()
        if isinstance(matching.expr, Coordinate) and matching.expr.dimension in names:
            found = replace(found, axis=names.index(matching.expr.dimension), matched=matched)
        else:
            text = f"{network.name} matches partners by a value that is not a dimension"
            context.require_agents(f"network: {network.name}", text, "stratify by it")
            found = replace(found, sides=(NOW,))
    forming = context.number(_own(compiler, network, "n_contacts").given() / mean)
    pace = "" if forming is None or forming.size > 1 else f", at {forming.item():.3g} per {context.timeline.unit}"
    context.remarks.approximate(
        f"{type(network).__name__} approximated by the partner-change model: partnerships form{pace or ' at n / dur'} "
        "for each person, and each transmits at once, with its chance over its whole length",
        network_reason(network),
    )
    return found


def chance_over_partnership(partners: Partnering, hazard: Node) -> Node:
    """From the hazard in one act."""
    law, exposure = partners.duration, hazard * partners.acts * partners.duration.scale
    shape = np.broadcast_shapes(exposure.shape, *(() if law.family is families.Choice else x.shape for x in law.args))
    return ONE - operation("escape", exposure, *law.args, data=(law.family, law.names), shape=shape)


def new_partners(compiler: Compiler, partners: Partnering, people: Node, everyone: Node) -> Node:
    """The rate at which each group forms partnerships with `people`. The side that wants fewer sets the number."""
    axes = compiler.context.groups.within_place
    wanted = [side / partners.mean for side in partners.sides]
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


def _maternal(compiler: Compiler, network: MaternalNet) -> tuple[agent_plan.Lasting, Node]:
    pregnancy, own = compiler.context.scenario.pregnancy, _own(compiler, network, "who")
    if pregnancy is None or (network.stage == "prenatal" and not pregnancy.fetal_agents):
        raise ValueError(
            f"{network.name} needs ss.Pregnancy({'fetal_agents=True' * (pregnancy is not None)}) in the sim."
        )
    unborn = own.value(InState((pregnancy.fetus,), pregnancy.name)) if pregnancy.fetal_agents else ZERO
    year = static(compiler.context.timeline.year)
    is_fed = own.value(person.age * Compiled(year) < mother(pregnancy.feeding))
    lasts = unborn if network.stage == "prenatal" else operation("maximum", unborn, is_fed)
    lasting = agent_plan.Lasting(partners_column(network.name), 1.0, factor_of(own.slot, lasts))
    return lasting, ONE - unborn if network.stage == "postnatal" else ONE


def _acts(acts: Compiler, network: Partnerships) -> tuple[agent_plan.Law, Node]:
    """What each tie draws as it forms, and the factor on all ties that changes in time."""
    if acts.expr is None:
        return agent_plan.Law("constant", ONE, ONE, ONE, ""), ONE
    law = length_law(acts, acts.expr, is_fixed=True)
    is_changing = [not is_personal(x) and x.varies > Varies.NEVER for x in (law.scale, law.first, law.second)]
    if any(is_changing[1:]) or (is_changing[0] and (law.scale.shape or network.has_own_beta)):
        raise CapabilityError(
            f"Each tie keeps the {acts.slot} that it drew, so they can change in time only by one factor for everyone, "
            f"and not with net_beta(). Modify the network instead: ss.modify({network.name!r}, multiply=, who=)."
        )
    return (replace(law, scale=ONE), law.scale) if is_changing[0] else (law, ONE)


def lasting_ties(compiler: Compiler, network: Lasting) -> tuple[agent_plan.Lasting, Node]:
    """For agents: the network, and the factor on the hazard of those whom it can infect."""
    if isinstance(network, MaternalNet):
        return _maternal(compiler, network)
    assert isinstance(network, Partnerships)
    context, sides = compiler.context, _sides(compiler, network)
    number, lasting, acts, matching = (_own(compiler, network, role) for role in ("n_contacts", "dur", "acts", "match"))
    assert lasting.expr is not None and number.expr is not None
    most = static(float(network.most or 0))
    if network.most is None:
        # Each agent rounds its number once, and keeps every place filled.
        most = operation("floor", number.given() + number.value(network.rounding))
        sides = tuple(side.share_of(number.given()) * most for side in sides)
    match, matched, levels = ONE, ZERO, 0
    if matching.expr is not None:
        names = [each.name for each in context.groups.dimensions]
        is_dimension = isinstance(matching.expr, Coordinate) and matching.expr.dimension in names
        axis = names.index(getattr(matching.expr, "dimension", "")) if is_dimension else None
        if axis is None or (context.groups.dimensions[axis].is_age and context.scenario.people):
            match = matching.value(matching.expr)
        else:
            levels = len(context.groups.dimensions[axis])
            match = context.groups.along(axis, range(levels))
        matched = _own(compiler, network, "assortativity").share()
        if matched.shape or is_personal(matched):
            raise CapabilityError(f"assortativity= of {network.name} must be the same for everyone.")
    typical = context.number(number.value(Mean(number.expr)))
    each = 2.0 ** math.ceil(math.log2(max(1.0 if typical is None else float(np.nan_to_num(typical).max()), 1.0)))
    mean = lasting.value(Mean(lasting.expr))
    if (shortest := context.number(mean)) is not None and shortest.min() < _FEWEST_STEPS * context.timeline.dt:
        context.remarks.caution(
            f"the ties of {network.name} last under {_FEWEST_STEPS} steps, but partners change only between steps; "
            "use a smaller dt"
        )
    drawn, changing = _acts(acts, network)
    found = agent_plan.Lasting(
        partners_column(network.name),
        # Twice the room that is needed, so that a larger n_contacts fits in the same model.
        1.1 * each,
        factor_of(number.slot, ONE),
        tuple(factor_of(number.slot, side) for side in sides),
        most,
        length_law(lasting, lasting.expr),
        mean,
        drawn,
        match,
        matched,
        levels,
    )
    return found, changing
