"""Partnerships as agents keep them."""

import math
from dataclasses import replace

import numpy as np

from ...errors import CapabilityError
from ...model import families
from ...model.partnerships import Partnerships
from ...program import agent_plan
from ...program.agent_nodes import at_least, equal, is_personal
from ...program.nodes import ONE, ZERO, Node, Varies, operation, static
from ...program.plan_parts import factor_of
from ..dwell_times.agent_dwells import duration_distribution
from ..expressions.compiler import Compiler, Mean
from ..expressions.history_nodes import partners_column
from ..features.partner_change import Partnering, role_of

# Where partners change only between steps, a tie's mean length must be this many of them.
_FEWEST_STEPS = 20


def _acts(acts: Compiler, network: Partnerships) -> tuple[agent_plan.AgentDistribution, Node]:
    """What each tie draws as it forms, and the factor on all ties that changes in time."""
    if acts.expr is None:
        return agent_plan.AgentDistribution("constant", ONE, ONE, ONE, ""), ONE
    dist = duration_distribution(acts, acts.expr, is_fixed=True)
    is_changing = [not is_personal(x) and x.varies > Varies.NEVER for x in (dist.scale, dist.first, dist.second)]
    if any(is_changing[1:]) or (is_changing[0] and (dist.scale.shape or network.has_own_beta)):
        raise CapabilityError(
            f"Each tie keeps the {acts.slot} that it drew, so they can change in time only by one factor for everyone, "
            f"and not with net_beta(). Modify the network instead: ss.modify({network.name!r}, multiply=, who=)."
        )
    return (replace(dist, scale=ONE), dist.scale) if is_changing[0] else (dist, ONE)


def _refuse_unmatched_lengths(compiler: Compiler, network: Partnerships, partners: Partnering, match: Node) -> None:
    """A tie has one length, so people have their own mean number of partners only if they meet those who share it."""
    groups = compiler.context.groups
    alike = [axis for axis, size in enumerate(match.shape) if size > 1] if partners.axis is None else [partners.axis]
    differing = [axis for axis in groups.within_place if partners.mean.shape[axis : axis + 1] > (1,)]
    if not (differing or is_personal(partners.mean)):
        return
    can_match = (is_personal(match) and partners.axis is None) or all(axis in alike for axis in differing)
    error = CapabilityError(
        f"dur of {network.name} differs between people who can be partners, but a tie has one length, so they "
        "would not have their n_contacts. Give match= what it differs by, with no assortativity= below 1; or "
        "give each kind of partnership a network of its own, with one dur."
    )
    compiler.context.refuse_where(ONE - at_least(partners.matched, ONE) if can_match else ONE, error)


def _refuse_lockstep(compiler: Compiler, network: Partnerships, partners: Partnering, number: Node) -> None:
    """With one place each, always filled for one length, people only ever meet those whose ties end with their own."""
    context, timeline = compiler.context, compiler.context.timeline
    if partners.duration.family is not families.Constant or network.most not in (None, 1) or is_personal(number):
        return
    most = operation("largest", number)
    if network.most is None:
        is_full = operation("where", most, at_least(ONE, most), ZERO)
    else:
        has_capacity = operation("where", number, ONE - at_least(number, ONE), ZERO)
        is_full = equal(most, ONE) * (ONE - operation("largest", has_capacity))
    is_short = ONE - at_least(partners.mean, static(timeline.declared.steps * timeline.declared.dt))
    error = CapabilityError(
        f"In {network.name}, people replace their one partner at once, after a constant dur, so they could "
        "meet only those whose ties end at the same instant. Give dur a spread, as in ss.gamma(mean=, "
        "shape=20), or use ss.SexualNet with n_contacts below 1."
    )
    context.refuse_where(is_full * is_short, error)


def _check_scripted_steps(compiler: Compiler, network: Partnerships, partners: Partnering, is_exact: bool) -> None:
    """Code gives each tie its chance for a whole step, so partners then change only between steps."""
    context, shortest = compiler.context, compiler.context.number(partners.mean)
    own = context.survey.modified.get(network, ())
    is_scripted = network.has_own_beta or any(
        x.frac_by_tie and (network.name in x.networks or any(x is y for y in own)) for x in context.scenario.modifiers
    )
    if not is_scripted:
        return
    least = _FEWEST_STEPS * context.timeline.dt * (1 - 1e-6)
    is_short = shortest is not None and shortest.min() < least
    remedy = (
        f"a dt of at most {shortest.min() / _FEWEST_STEPS:g}" if shortest is not None and is_short else "a smaller dt"
    )
    problem = (
        f"ties of {network.name} last under {_FEWEST_STEPS} steps, but your code gives each its chance for a whole "
        f"step, so partners change only between steps; use {remedy}"
    )
    if is_exact:
        error = CapabilityError(f"The {problem}, or solver=ss.solvers.abm(step='wholestep') to take steps as written.")
        context.refuse_where(ONE - at_least(partners.mean, static(least)), error)
    if is_short:
        context.remarks.caution(f"the {problem}")


def partnership_plan(
    compiler: Compiler, network: Partnerships, partners: Partnering
) -> tuple[agent_plan.PartnershipPlan, Node]:
    """The network, and the factor on the hazard of those whom it can infect."""
    context, sides = compiler.context, partners.sides
    number, partnerships, acts, matching = (
        role_of(compiler, network, role) for role in ("n_contacts", "dur", "acts", "match")
    )
    assert partnerships.expr is not None and number.expr is not None
    most = static(float(network.most or 0))
    if network.most is None:
        # Each agent rounds its number once, and keeps every place filled.
        most = operation("floor", number.given() + number.value(network.rounding))
        sides = tuple(side.share_of(number.given()) * most for side in sides)
    match, levels, axis = ONE, 0, partners.axis
    if axis is not None and not (context.groups.dimensions[axis].is_age and context.scenario.people):
        levels = len(context.groups.dimensions[axis])
        match = context.groups.along(axis, range(levels))
    elif matching.expr is not None:
        match = matching.value(matching.expr)
    if partners.matched.shape or is_personal(partners.matched):
        raise CapabilityError(f"assortativity= of {network.name} must be the same for everyone.")
    typical = context.number(wanted := number.value(Mean(number.expr)))
    if network.most is not None and math.isfinite(network.most):
        mean = "that is higher" if typical is None or typical.max() <= network.most else f"of {typical.max():g}"
        problem = f"n_contacts of {network.name} has a mean {mean}, but people can have {network.most:g} at a time."
        context.refuse_where(ONE - at_least(most, wanted), ValueError(f"{problem} Raise concurrency=."))
    each = 2.0 ** math.ceil(math.log2(max(1.0 if typical is None else float(np.nan_to_num(typical).max()), 1.0)))
    is_exact = any(context.scenario.step_of(each) != "wholestep" for each in context.scenario.diseases)
    _refuse_unmatched_lengths(compiler, network, partners, match)
    if is_exact:
        _refuse_lockstep(compiler, network, partners, number.given())
    _check_scripted_steps(compiler, network, partners, is_exact)
    drawn, changing = _acts(acts, network)
    found = agent_plan.PartnershipPlan(
        partners_column(network.name),
        # Twice the capacity that is needed, so that a larger n_contacts fits in the same model.
        1.1 * each,
        factor_of(number.slot, ONE),
        tuple(factor_of(number.slot, side) for side in sides),
        most,
        duration_distribution(partnerships, partnerships.expr),
        partners.mean,
        drawn,
        match,
        partners.matched,
        levels,
    )
    return found, changing
