"""Applying `ss.modify` where its target is used."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

from ...backend.stacking import MANY
from ...model.conditions import InState
from ...model.expressions import Expr
from ...model.mixing import Network, contacts
from ...model.modifiers import CHANGES, modify
from ...model.parameters import Par
from ...model.units import STEP, Unit, is_bare_chance, time_power
from ...program.agent_nodes import has_no_mean
from ...program.nodes import ONE, ZERO, Node, operation, static
from ..features.strains.strain_values import strain_axes
from .base_compiler import BaseCompiler
from .schedule_nodes import while_on


def _change(
    compiler: BaseCompiler, modifiers: Iterable[modify], unit: Unit | None = None, is_factor: bool = False
) -> tuple[Node, Node]:
    """The factor on a value, and what is then added. A bare number is in the value's own `unit`."""
    changes = []
    for modifier in sorted(modifiers, key=lambda each: CHANGES.index(each.change)):
        name = compiler.context.scenario.names[modifier]
        own = replace(compiler.at("", modifier.change, name), is_modified=False)
        if (who := own.at("", "who").who()) is ZERO:
            continue
        assert own.expr is not None
        weight = operation("intervention", who * while_on(own, modifier.when) * own.at("", "frac").share(), data=name)
        # Only the target's slot says whether a chance with no period is a share or a rate.
        reader = replace(compiler, is_modified=False) if unit == Unit("chance", STEP) else own
        value = (reader if is_bare_chance(own.expr) and modifier.change != "multiply" else own).value(own.expr)
        if modifier.change != "add":
            own.context.require_not_negative(value, own.slot)
        if modifier.change == "multiply":
            if time_power(own.expr):
                raise ValueError(
                    f"multiply= of {name} is a plain factor, so it has no unit. For a new value, use set=."
                )
            changes.append((ONE - weight + weight * value, ZERO))
            continue
        if is_factor and time_power(own.expr):
            raise ValueError(f"The {own.slot} has a unit, but rel_sus and rel_trans are plain factors.")
        if unit and time_power(own.expr) == (-1 if unit.kind == "duration" else 1):
            raise ValueError(f"The {own.slot} and its target ({unit}) differ: one is a duration, and the other a rate.")
        value = reader.in_sim_unit(value, unit) if unit and not time_power(own.expr) else value
        changes.append((ONE - weight if modifier.change == "set" else ONE, weight * value))
    return _composed(changes, by_halves=len(changes) >= MANY)


def _composed(changes: list[tuple[Node, Node]], by_halves: bool) -> tuple[Node, Node]:
    """One factor and one addition for several in turn. By halves, the steps of each level can be one operation."""
    if len(changes) < 2:
        return changes[0] if changes else (ONE, ZERO)
    cut = 1 << (len(changes) - 1).bit_length() - 1 if by_halves else -1
    (factor, extra), (times, added) = _composed(changes[:cut], by_halves), _composed(changes[cut:], by_halves)
    return factor * times, (extra if extra is ZERO else extra * times) + added


def change_of(compiler: BaseCompiler, target: Hashable, unit: Unit | None = None) -> tuple[Node, Node]:
    """What the modifiers of a target do to it. Those on one network are left to `on_route`, except for a parameter."""
    modifiers = compiler.context.survey.modified.get(target, ()) if compiler.is_modified else ()
    network = compiler.network if isinstance(target, Par) else None
    return _change(
        compiler,
        (each for each in modifiers if (not each.networks or network in each.networks) and not each.frac_by_tie),
        unit,
        isinstance(target, tuple) and unit is None,
    )


def modified(compiler: BaseCompiler, target: Hashable, value: Node, unit: Unit | None = None) -> Node:
    factor, extra = change_of(compiler, target, unit)
    return value * factor + extra


def on_route(compiler: BaseCompiler, route: str, event: tuple[str, str], sent: Expr | None = None) -> Node:
    """The factor on a person's contacts on a route: as the target of `event`, or as a source of weight `sent`."""
    context, scenario = compiler.context, compiler.context.scenario
    if not context.survey.modified:
        return ONE

    def of(target: Hashable) -> list[modify]:
        return [each for each in context.survey.modified.get(target, ()) if route in each.networks]

    network = next((each for each in scenario.networks if each.name == route), None)
    both_ways = [*context.survey.modified.get(network, ()), *of(event)]
    of_beta = []
    if sent is not None:
        of_beta = [each for part in sent.walk() if isinstance(part, Par) for each in of(part) if each not in both_ways]
        for modifier in (each for each in both_ways + of_beta if each.frac_by_tie):
            own = replace(compiler.at("", "multiply", scenario.names[modifier]), is_modified=False)
            context.by_tie.setdefault((route, *event), {})[modifier] = while_on(own, modifier.when)
        # A parameter has been modified for the target already.
        of_beta = [each for each in of_beta if not each.frac_by_tie and _is_by_person(compiler, each, network)]
    one_way = of(("rel_sus" if sent is None else "rel_trans", scenario.diseases[compiler.disease_index].name))
    return _on_contacts(compiler, both_ways, network, sent is not None, [*of_beta, *one_way])


def on_network(compiler: BaseCompiler, network: Network | None, is_source: bool) -> Node:
    """The factor on a person's contacts from the modifiers of a network itself."""
    return _on_contacts(compiler, compiler.context.survey.modified.get(network, ()), network, is_source)


def _on_contacts(
    compiler: BaseCompiler,
    modifiers: Iterable[modify],
    network: Network | None,
    is_source: bool,
    others: Iterable[modify] = (),
) -> Node:
    """One end's factor on a contact, which must be the same whichever end is infectious. `others` apply in any case.

    A factor for everyone applies once, at the target. One that differs between people applies at each end. Between
    commuters, one by place is shared between the ends, so that within a place it still applies once.
    """
    whole, shared = [], []
    for modifier in (each for each in dict.fromkeys(modifiers) if not each.frac_by_tie):
        if _is_by_person(compiler, modifier, network):
            whole.append(modifier)
        elif compiler.context.scenario.commutes and _axes_of(compiler, modifier):
            shared.append(modifier)
        elif not is_source:
            whole.append(modifier)
    factor = _change(compiler, dict.fromkeys([*whole, *others]))[0]
    return factor * operation("power_of_count", _change(compiler, shared)[0], static(0.5)) if shared else factor


def _factors_of(compiler: BaseCompiler, modifier: modify) -> list[tuple[Expr, Node]]:
    """Its `multiply=` and its `frac=`."""
    general = replace(compiler, is_modified=False)
    slots = (general.at("", role, compiler.context.scenario.names[modifier]) for role in ("multiply", "frac"))
    return [(own.expr, own.value(own.expr)) for own in slots if own.expr is not None]


def _axes_of(compiler: BaseCompiler, modifier: modify) -> set[int]:
    shapes = (node.shape for _, node in _factors_of(compiler, modifier))
    return {axis for shape in shapes for axis, size in enumerate(shape) if size > 1} - strain_axes(compiler.context)


def _is_by_person(compiler: BaseCompiler, modifier: modify, network: Network | None) -> bool:
    """Whether a modifier can differ between the two ends of a contact. Only a matrix over places joins those."""
    if modifier.who is not None:
        return True
    if modifier.change != "multiply":
        return False
    groups = compiler.context.groups
    if any(expr.holds(InState) or has_no_mean(node) for expr, node in _factors_of(compiler, modifier)):
        return True
    declared = [dimension.name for dimension in groups.dimensions[len(groups.added) :]]
    mixed = network.over(declared) if isinstance(network, contacts) else ()
    return any(x not in groups.places or groups.dimensions[x].name in mixed for x in _axes_of(compiler, modifier))
