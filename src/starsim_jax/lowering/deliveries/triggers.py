"""What a run watches at each time point: the triggers of its interventions, and whether to stop."""

from dataclasses import replace

from ...model.conditions import Condition
from ...model.expressions import Number
from ...model.units import time_power
from ...program.leaves import CASES, count_node
from ...program.nodes import Node, static, substituted, total, walk
from ...program.program import DiseaseLayout, Readout, TriggerSwitch, Until
from ..expressions.compiler import Compiled, Compiler
from ..expressions.schedule_nodes import watched
from ..readouts.readout_builder import ReadoutBuilder
from ..survey.slots import Slot


def _with_events(readouts: ReadoutBuilder, node: Node, slot: Slot) -> Node:
    context, replacements = readouts.context, {}
    for each in (each for each in walk([node]) if each.op == "happened"):
        module, name = readouts.key(each.data[0], Compiler(context, each.data[1], slot))
        families = {x.family for x in context.scenario.diseases if x.name_of(each.data[0]) in x.events}
        if slot.module not in (disease.name for disease in context.scenario.diseases) and families:
            if len(families) > 1:
                raise ValueError(
                    f"The {slot} reads {name}, which several diseases share. Give each its own transitions."
                )
            module = next(family for family in families) if (*families, name) in readouts.reported else module
        counted = readouts.reported[module, name]
        replacements[each] = counted.sum(context.groups.within_place) * static(1 / context.timeline.declared.dt)
    return substituted(node, replacements)


def switches_of(readouts: ReadoutBuilder) -> tuple[TriggerSwitch, ...]:
    """Each is a result too, named `active`."""
    groups, switches = readouts.context.groups, []
    for slot, switch in readouts.context.switches.items():
        axes = tuple(axis for axis, size in enumerate(switch.node.shape) if size > 1)
        name = "_".join(filter(None, (slot.owner, "active")))
        readouts.add(Readout(slot.module, name, "state", axes, (switch.node.reshape(groups.shape(axes)),)))
        switches.append(replace(switch, count=_with_events(readouts, switch.count, slot)))
    return tuple(switches)


def until_of(readouts: ReadoutBuilder, diseases: tuple[DiseaseLayout, ...]) -> Until | None:
    """A number stops the run at that many cases, seeds included; and a condition once it holds in any place."""
    context = readouts.context
    compiler, everywhere = Compiler(context, 0, Slot("", "", "until")), range(context.groups.rank)
    if compiler.expr is None:
        return None
    expr = compiler.expr
    if not expr.holds(Condition) and time_power(expr):
        raise ValueError("until= is a number of cases or a condition, not a time. End the run at a time with stop=.")
    if not expr.holds((Condition, Compiled)) and compiler.context.number(watched(compiler, expr)) is not None:
        context.require(compiler.value(expr), "until= is {}. As a number of cases, it must be 1 or more.", low=1.0)
        expr = Compiled(CASES) - expr + Number(1e-9)
    infected = total(
        count_node(index, state, disease.shape).sum(everywhere)
        for index, disease in enumerate(diseases)
        for state in disease.infected - disease.environmental
    )
    infections = total(readouts.reported[key].sum(everywhere) for disease in diseases for key in disease.infections)
    return Until(_with_events(readouts, watched(compiler, expr), compiler.slot), infected, infections)
