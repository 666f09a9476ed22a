"""How long agents hold a function of the counts that their kernel cannot work out."""

import math
from collections.abc import Iterator

from ...errors import use_of_earlier_work
from ...model.units import DAYS_IN
from ...program.agent_nodes import is_personal
from ...program.growth import fastest_growth, growth_rates
from ...program.nodes import Node, Varies, walk
from ...program.program import EVERYONE, Check, DiseaseLayout
from ..context import Context
from ..transitions.flows import FlowBuilder

# It is held for at most these days, and this part of the declared infectious stay.
_HELD_DAYS, _HELD_IN_A_STAY = 7.0, 32
# Other values of the parameters may make that stay this many times shorter; or this many, if they have bounds.
_LEEWAY, _MOST_BOUNDED = 4, 256


def _exit_rates(flows: FlowBuilder, diseases: tuple[DiseaseLayout, ...]) -> Iterator[Node]:
    """One over the mean of each way out of an infectious state."""
    for flow in flows.flows:
        is_exit = flow.timing == "hazard" and flow.chain is None and flow.dest != EVERYONE
        if is_exit and flow.source in diseases[flow.disease_index].infectious:
            yield flow.rate
    for disease in diseases:
        yield from (x.exit_rate for block in disease.blocks if block.state in disease.infectious for x in block.chains)


def hold_briefly(flows: FlowBuilder, diseases: tuple[DiseaseLayout, ...]) -> None:
    """Ask for short inner steps, and fail any run whose parameters make an epidemic too fast for them."""
    context = flows.context
    context.inner.at_most(_HELD_DAYS / DAYS_IN[context.timeline.unit])
    context.inner.follows(_HELD_IN_A_STAY)
    if not context.inner.is_allowed or use_of_earlier_work() == "run":
        return
    fewest = _HELD_IN_A_STAY / _LEEWAY
    for rate in _exit_rates(flows, diseases):
        if rate.varies > Varies.NEVER or is_personal(rate) or (declared := context.number(rate)) is None:
            continue
        usual = float(declared.max())
        if not (declared.min() >= 0 and usual < math.inf):
            continue
        fastest = max((float(each.max()) for each in context.at_bounds(rate)), default=usual)
        if usual < fastest <= _MOST_BOUNDED * usual:
            context.inner.at_most(1 / (fewest * fastest))
        problem = (
            "People leave an infectious state at the rate {}, too fast for the steps in which this model's agents "
            "follow a function of the counts. Declare such a value, with sim.new(pars=...), or give it bounds within "
            f"{_MOST_BOUNDED} times of the declared one."
        )
        check = Check(rate, 0.0, 1.001 * max(1 / (fewest * context.timeline.dt), _LEEWAY * usual), problem)
        context.require(check.value, check.problem, check.low, check.high)
        context.inner.limits.append(check)
    for growth in growth_rates(flows.flows, diseases):
        _follow_growth(context, growth)


def _follow_growth(context: Context, growth: Node) -> None:
    """A function that is held while an epidemic grows by a factor of e moves the peak by about 0.5%."""
    usual = fastest_growth(growth, context.number, context.timeline.start, context.timeline.stop)
    # Transmission that is certain has no pace to follow.
    if usual is not None and usual * context.inner.finest > 1:
        return
    # Nor has a rate that reads more of the run than its counts, or that has no value with so few infected.
    leaves = [x for x in walk([growth]) if not x.args]
    if usual is None and not (
        any(map(context.is_traced, leaves)) and all(x.operation.is_known_ahead or x.op == "switch" for x in leaves)
    ):
        return
    if usual:
        fastest = max(map(float, context.at_bounds(growth)), default=usual)
        context.inner.at_most(1 / max(_LEEWAY * usual, fastest if fastest <= _MOST_BOUNDED * usual else 0.0))
    problem = (
        "Infections can grow at the rate {}, too fast for the steps in which this model's agents follow a function of "
        "the counts. Use a smaller dt; or declare such values, with sim.new(pars=...), or give them bounds."
    )
    check = Check(growth, 0.0, 1.001 * max(1 / context.timeline.dt, _LEEWAY * (usual or 0.0)), problem)
    context.require(check.value, check.problem, check.low, check.high)
    context.inner.limits.append(check)
