"""Vaccines. Each is a dimension that says who holds it: a dose moves people along it, and waning moves them back."""

import functools
from collections.abc import Callable, Iterator
from typing import Literal

import jax.numpy as jnp
import numpy as np

from ...backend.arrays import as_floats
from ...model.expressions import apply, as_expr
from ...model.products import Vaccine
from ...model.transitions import AnyOf
from ...model.units import time_power
from ...program.agent_nodes import within
from ...program.nodes import ONE, Node, operation, static
from ...program.program import EVERYONE, Flow
from ..context import TINY, Context
from ..dwell_times.erlang_stages import scaled_distribution
from ..expressions.compiler import Compiler
from ..survey.added_dimensions import ResolvedDelivery
from ..survey.slots import Slot
from ..transitions.destinations import UNMOVED, Destination, all_to, is_moved

# Of `Vaccine.levels`. Only one that is not leaky has the last.
NONE, PROTECTED, UNPROTECTED = range(3)
# The table of a vaccine's fading, where Python must work it out.
_CELLS_IN_DAY, _MOST_CELLS = 32, 65_536


def against(context: Context, disease_index: int) -> dict[Vaccine, str]:
    """The vaccines that are delivered against a disease, and their names."""
    products = [x.delivery.product for x in context.groups.deliveries if disease_index in x.diseases]
    return {vaccine: name for vaccine, name in context.scenario.vaccines.items() if vaccine in products}


def with_effects(compiler: Compiler, role: Literal["rel_sus", "rel_trans"], value: Node) -> Node:
    """A person's susceptibility or transmissibility, as the vaccines that they hold leave it."""
    groups = compiler.context.groups
    for vaccine, name in against(compiler.context, compiler.disease_index).items():
        if role == "rel_sus":
            efficacy = compiler.at("", "efficacy", name).share() if vaccine.leaky else ONE
            value *= ONE - efficacy * _left_of(compiler, vaccine) * groups.one_hot(groups.added[vaccine], PROTECTED)
        elif vaccine.rel_trans is not None:
            value *= _onward(compiler.at("", "rel_trans", name), vaccine)
    return value


def _onward(compiler: Compiler, vaccine: Vaccine) -> Node:
    """The factor on what a case passes on. It holds for the unprotected too, who are the ones that break through."""
    if compiler.expr is not None and time_power(compiler.expr):
        raise ValueError(f"The {compiler.slot} is a plain factor, so it has no unit.")
    groups = compiler.context.groups
    holds = ONE - groups.one_hot(groups.added[vaccine], NONE)
    effect = _left_of(compiler, vaccine) * holds
    return ONE - effect + effect * compiler.given()


def _left_of(compiler: Compiler, vaccine: Vaccine) -> Node:
    """The share of a dose's effect that has not faded. A function that cannot take a symbol is tabulated finely."""
    if not vaccine.fading:
        return ONE
    context, timeline = compiler.context, compiler.context.timeline
    name = context.scenario.vaccines[vaccine]
    own, text = compiler.at("", "waning", name), f"the {name} fades with the time since each dose"
    context.require_agents(f"module: {name}", text, "give waning= as a mean time")
    doses = AnyOf(tuple(x.event for x in context.groups.deliveries if x.delivery.product is vaccine))
    longest = (timeline.steps + 1) * timeline.dt
    since, fading = apply(jnp.minimum, doses.since, longest), context.scenario.snapshot.as_made(vaccine.fading)
    try:
        left = own.value(as_expr(fading(since)))
    except TypeError:
        cell = min(max(timeline.year / 365.25 / _CELLS_IN_DAY, longest / _MOST_CELLS), timeline.dt / 2)
        shares = as_floats([fading(time) for time in (cell * (np.arange(longest // cell + 2) + 0.5)).tolist()])
        left = operation(
            "look_up", operation("floor", own.value(since) * static(1 / cell)), context.constant(shares, vaccine)
        )
    return within(left, 0.0, 1.0)


def can_take(context: Context, vaccine: Vaccine) -> Node:
    """1 for those who can be given a dose. One that fades is never lost, so a new dose takes the place of the last."""
    return ONE if vaccine.fading else context.groups.one_hot(context.groups.added[vaccine], NONE)


def dosed(compiler: Compiler, resolved: ResolvedDelivery, reached: Destination) -> list[Destination]:
    """Where a dose leaves those whom a delivery has `reached`."""
    context, vaccine = compiler.context, resolved.delivery.product
    axis, reached = (
        context.groups.added[vaccine],
        reached._replace(calls=(f"{resolved.label}.waning",) * vaccine.is_timed),
    )
    if vaccine.leaky:
        return [reached.then(all_to(context, axis, PROTECTED))]
    efficacy = compiler.at("", "efficacy", context.scenario.vaccines[vaccine]).share()
    return [
        reached._replace(share=share, label=vaccine.levels[level]).then(all_to(context, axis, level))
        for level, share in ((PROTECTED, efficacy), (UNPROTECTED, ONE - efficacy))
    ]


def timed_loss(compiler: Compiler, product: object) -> tuple[Compiler, Destination] | None:
    """For a vaccine that lasts a time drawn at each dose: the slot of that time, and where people then go."""
    if not (isinstance(product, Vaccine) and product.is_timed):
        return None
    context = compiler.context
    lost = UNMOVED.then(all_to(context, context.groups.added[product], NONE))
    return compiler.at("", "waning", context.scenario.vaccines[product]), lost


def waning_flows(context: Context) -> Iterator[tuple[Slot, list[int], Callable[[Compiler], Flow]]]:
    """For each vaccine that is lost at a rate: its slot, the diseases with its dimension, and the flow in each."""
    for vaccine, name in context.scenario.vaccines.items():
        if vaccine.waning is not None and not vaccine.is_timed:
            axis = context.groups.added[vaccine]
            diseases = [disease_index for disease_index, axes in enumerate(context.groups.axes) if axis in axes]
            yield Slot(name, "", "waning"), diseases, functools.partial(_waning, axis)


def _waning(axis: int, compiler: Compiler) -> Flow:
    context = compiler.context
    assert compiler.expr is not None
    if time_power(compiler.expr) < 0:
        rate = compiler.given()
    else:
        distribution, mean = scaled_distribution(compiler, compiler.expr)
        mean *= ONE if distribution is None else compiler.moment(distribution, "mean")
        context.require(
            mean, f"The {compiler.slot} is {{}}. It must be a positive length of time, or a rate.", low=TINY
        )
        rate = ONE / mean
    levels, name = all_to(context, axis, NONE), f"{compiler.slot.module}.waning"
    rate *= is_moved(context, levels)
    return Flow(compiler.disease_index, EVERYONE, EVERYONE, rate, shift=tuple(levels.items()), name=name)
