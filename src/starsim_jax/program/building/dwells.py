"""Dwell times as Erlang stages, unless they are conveyors."""

from dataclasses import replace

import numpy as np

from ...errors import CapabilityError
from ...model import expressions, families
from ...model.distributions import LOCATIONS, Distribution
from ...model.expressions import Expr, factors, product
from ...model.units import Quantity, time_power
from ..compiling.compiler import Compiled, Compiler
from ..compiling.context import TINY
from ..nodes import ONE, Node, Varies, operation, static, walk
from ..notes import Reason
from ..program import Clock, Conveyor, Delay
from .conveyors import conveyor_for

MOST_STAGES = 1000
# Room is made for at most this many stages where bounds are wide, or the dwell time is traced.
SPARE_STAGES = 64
# Above this coefficient of variation, one stage keeps a mean that belongs to a tail few people reach.
MOST_VARIATION = 3
_STAGES_FOR_R0 = 8


def scaled_distribution(compiler: Compiler, expr: Expr) -> tuple[Distribution | None, Node]:
    """A length of time as a distribution, if it has one, and the factor on it."""
    if not expr.holds(Distribution):
        return None, compiler.value(expr)
    if isinstance(expr, Distribution):
        return _in_own_unit(compiler, expr) if expr.family.is_count and time_power(expr) > 0 else (expr, ONE)
    if isinstance(expr, Quantity):
        distribution, scale = scaled_distribution(compiler, expr.value)
        return distribution, scale * static(expr.unit.factor(compiler.context.timeline.unit))
    parts = factors(expr)
    random = [(part, power) for part, power in parts if part.holds(Distribution)]
    if len(random) > 1 or random[0][0] is expr or random[0][1] < 0:
        raise ValueError(
            f"The {compiler.slot} must be one distribution, or a multiple of one. For one that differs by group, "
            "put ss.by inside it: ss.gamma(mean=ss.by(age=[...]), shape=3)."
        )
    distribution, scale = scaled_distribution(compiler, random[0][0])
    return distribution, scale * compiler.value(product([part for part in parts if part not in random]))


def _in_own_unit(compiler: Compiler, count: Distribution) -> tuple[Distribution, Node]:
    """A count does not stretch with its mean: `ss.poisson(ss.days(5))` is whole days, whatever the sim's unit."""
    mean = count.arguments["mean"]
    units = (getattr(part, "unit", None) for part in mean.walk())
    scales = {unit.factor(compiler.context.timeline.unit) for unit in units if unit and unit.kind == "duration"}
    if len(scales) != 1:
        raise ValueError(
            f"The {compiler.slot} is a count, whose mean has several units. Put one outside: ss.days(ss.poisson(5))."
        )
    factor = static(scales.pop())
    args = count.arguments | {"mean": Compiled(compiler.value(mean) / factor)}
    return replace(count, args=tuple(args.values())), factor


def lower_dwell(compiler: Compiler, expr: Expr, stages: int | None) -> Clock:
    distribution, scale = scaled_distribution(compiler, expr)
    mean = scale if distribution is None else scale * compiler.moment(distribution, "mean")
    problem = f"The {compiler.slot} has a mean of {{}}. A dwell time must be a finite, positive length of time."
    compiler.context.require(mean, problem, low=TINY)
    if not stages and (distribution is None or distribution.family is families.Exponential):
        compiler.context.memoryless.add(compiler.slot)
    if distribution is not None and compiler.context.is_agent(compiler.course, compiler.standing):
        return _for_reproduction(compiler, distribution, scale, mean)
    if distribution is None:
        compiler.context.stages[compiler.slot[:2]] = stages or 1
        return Clock(compiler.slot.owner, stages or 1, static(float(stages or 1)) / mean)
    if not stages and (conveyor := conveyor_for(compiler, distribution, scale, mean)):
        compiler.context.stages[compiler.slot[:2]] = 0 if conveyor.conveyor else 1
        return conveyor
    ratio = _stage_ratio(compiler, distribution)
    clock = (
        Clock(compiler.slot.owner, stages, static(float(stages)) / mean) if stages else _matched(compiler, ratio, mean)
    )
    skipped = compiler.context.number(clock.first) if clock.first else None
    compiler.context.stages[compiler.slot[:2]] = clock.stages - (
        0 if skipped is None else int(np.nan_to_num(skipped).min())
    )
    _report(compiler, distribution, mean, ratio, stages)
    return clock


def _for_reproduction(compiler: Compiler, distribution: Distribution, scale: Node, mean: Node) -> Clock:
    """Agents draw a dwell time as it is. Its clock serves only their R0, in which it matters if exits compete."""
    ratio = (
        None
        if distribution.family is families.Constant
        else compiler.context.number(_stage_ratio(compiler, distribution))
    )
    stages = _STAGES_FOR_R0 if ratio is None else min(int(_whole(ratio).max()), _STAGES_FOR_R0)
    law = Delay(distribution.family, distribution.names, compiler.arguments(distribution), scale, 0)
    conveyor = Conveyor(ONE, law, mean) if distribution.family is families.Constant else None
    return Clock(compiler.slot.owner, stages, static(float(stages)) / mean, conveyor=conveyor)


def _stage_ratio(compiler: Compiler, distribution: Distribution) -> Node:
    """mean^2 / variance, without the arguments that only stretch the distribution."""
    if "shape" in distribution.names or distribution.family is families.Exponential:
        args = (expressions.ONE if name in LOCATIONS else arg for name, arg in distribution.arguments.items())
        distribution = replace(distribution, args=tuple(args))
    return compiler.moment(distribution, "stages")


def _whole(ratio: np.ndarray) -> np.ndarray:
    return np.maximum(np.round(np.nan_to_num(ratio, nan=1.0, posinf=1e9)), 1)


def _matched(compiler: Compiler, ratio: Node, mean: Node) -> Clock:
    """As many stages as match the variance. Where parameters change that number, people skip the first stages."""
    context, slot = compiler.context, compiler.slot
    if ratio.varies > Varies.NEVER:
        raise CapabilityError(f"The shape of the {slot} changes during the run. Fix its number of stages with stages=.")
    declared = context.number(ratio)
    most = SPARE_STAGES if declared is None else int(_whole(declared).max())
    if most > MOST_STAGES:
        raise ValueError(f"The {slot} is so narrow that it would take {most:,} Erlang stages. Set fewer with stages=.")
    variable = [node for node in walk([ratio]) if node.op == "par" or context.is_traced(node)]
    if not variable and declared is not None and _whole(declared).min() == most:
        return Clock(compiler.slot.owner, most, static(float(most)) / mean)
    room = max([most, *(min(int(_whole(value).max()), SPARE_STAGES) for value in context.at_bounds(ratio))])
    # The stages of a disease tracked within another's groups are levels, which people cannot skip.
    is_guest = compiler.course in context.groups.needs.joint - {context.groups.host}
    room = most if is_guest else room
    needed = operation("maximum", operation("round", ratio), ONE)
    reason = (
        f"The spread of the {slot} only picks a whole number of Erlang stages, so it has no gradient. "
        "Leave it fixed, and fit or differentiate the mean."
    )
    in_mean = set(walk([mean]))
    for node in (node for node in variable if node not in in_mean):
        needed = operation("beside", needed, operation("refuse_gradient", node, data=reason))
    problem = (
        f"The {slot} needs {{}} Erlang stages at these values, but the model was built with room for {room}. "
        "Give its parameters bounds that cover these values, or fix the number with stages=."
    )
    context.require(needed, problem, low=room * is_guest, high=room)
    return Clock(compiler.slot.owner, room, needed / mean, None if is_guest else static(float(room)) - needed)


def _report(
    compiler: Compiler, distribution: Distribution, mean_node: Node, ratio_node: Node, given: int | None
) -> None:
    context, name, family = compiler.context, compiler.slot.owner, distribution.family
    mean, ratio = context.number(mean_node), context.number(ratio_node)
    opening = f"{name} has a {family.name} dwell time, approximated by"
    inexact = Reason(
        f"dwell time: {name}", f"{name} has a {family.name} dwell time, which Erlang stages only approximate"
    )
    if ratio is None:
        context.remarks.inexact.append(inexact)
        context.remarks.approximate(f"{opening} {given or f'up to {SPARE_STAGES}'} Erlang stages (mean kept)")
        return
    stages = np.array(given) if given else _whole(ratio)
    can_be_exact = issubclass(family, families.Gamma) or (issubclass(family, families.Weibull) and np.all(stages == 1))
    if can_be_exact and np.allclose(ratio, stages, rtol=1e-9):
        return
    text = f"{opening} {_span(stages, 'g')} Erlang stage{'s' if stages.max() > 1 else ''} (mean "
    if mean is None:
        text += "kept)"
    else:
        unit = context.timeline.unit + "s"
        made, asked = (_span(mean / np.sqrt(each), ".3g") for each in (stages, ratio))
        text += f"{_span(mean, 'g')} {unit} kept; std {made} instead of {asked} {unit})"
    if ratio.min() < 1:
        text += "; its extra variance is not represented"
    reason = None
    context.remarks.inexact.append(inexact)
    if not given and ratio.min() < MOST_VARIATION**-2:
        why = f"{name} has a dwell time too variable for Erlang stages (coefficient of variation above 3)"
        reason = Reason(inexact.part, why)
        context.remarks.warnings.append(f"{why}. Write it as a mixture of exponential branches, each with p=.")
    context.remarks.approximate(text, reason)


def _span(values: np.ndarray, style: str) -> str:
    low, high = format(values.min(), style), format(values.max(), style)
    return low if low == high else f"{low} to {high}"
