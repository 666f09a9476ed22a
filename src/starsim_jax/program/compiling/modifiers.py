"""Applying `ss.modify` where its target is used."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from ...model.expressions import Expr
from ...model.modifiers import CHANGES, modify
from ...model.parameters import Par
from ...model.units import Unit, time_power
from ..nodes import ONE, ZERO, Node, operation
from .timing import while_on

if TYPE_CHECKING:
    from .compiler import Compiler


def _change(
    compiler: Compiler, modifiers: Iterable[modify], unit: Unit | None = None, is_factor: bool = False
) -> tuple[Node, Node]:
    """The factor on a value, and what is then added. A bare number is in the value's own `unit`."""
    factor, extra = ONE, ZERO
    for modifier in sorted(modifiers, key=lambda each: CHANGES.index(each.change)):
        name = compiler.context.scenario.names[modifier]
        own = replace(compiler.at("", modifier.change, name), is_modified=False)
        if (who := own.at("", "who").who()) is ZERO:
            continue
        assert own.expr is not None
        weight = operation("intervention", who * while_on(own, modifier.when) * own.at("", "frac").share(), data=name)
        value = own.value(own.expr) if modifier.change == "add" else own.given()
        if modifier.change == "multiply":
            if time_power(own.expr):
                raise ValueError(
                    f"multiply= of {name} is a plain factor, so it has no unit. For a new value, use set=."
                )
            times = ONE - weight + weight * value
            factor, extra = factor * times, extra if extra is ZERO else extra * times
            continue
        if is_factor and time_power(own.expr):
            raise ValueError(f"The {own.slot} has a unit, but rel_sus and rel_trans are plain factors.")
        if unit and time_power(own.expr) == (-1 if unit.kind == "duration" else 1):
            raise ValueError(f"The {own.slot} and its target ({unit}) differ: one is a duration, and the other a rate.")
        value = own.in_sim_unit(value, unit) if unit and not time_power(own.expr) else value
        if modifier.change == "set":
            factor, extra = factor * (ONE - weight), extra if extra is ZERO else extra * (ONE - weight)
        extra += weight * value
    return factor, extra


def change_of(compiler: Compiler, target: Hashable, unit: Unit | None = None) -> tuple[Node, Node]:
    """What the modifiers of a target do to it. Those on one network are left to `on_route`, except for a parameter."""
    modifiers = compiler.context.modified.get(target, ()) if compiler.is_modified else ()
    network = compiler.network if isinstance(target, Par) else None
    return _change(
        compiler,
        (each for each in modifiers if (not each.networks or network in each.networks) and not each.frac_by_tie),
        unit,
        isinstance(target, tuple) and unit is None,
    )


def modified(compiler: Compiler, target: Hashable, value: Node, unit: Unit | None = None) -> Node:
    factor, extra = change_of(compiler, target, unit)
    return value * factor + extra


def on_route(compiler: Compiler, route: str, event: tuple[str, str], sent: Expr | None = None) -> Node:
    """The factor on a person's contacts on a route: as the target of `event`, or as a source of weight `sent`."""
    context, scenario = compiler.context, compiler.context.scenario
    if not context.modified:
        return ONE

    def of(target: Hashable) -> list[modify]:
        return [each for each in context.modified.get(target, ()) if route in each.networks]

    network = next((each for each in scenario.networks if each.name == route), None)
    both_ways = [*context.modified.get(network, ()), *of(event)]
    if sent is not None:
        both_ways += [each for part in sent.walk() if isinstance(part, Par) for each in of(part)]
        for modifier in (each for each in both_ways if each.frac_by_tie):
            own = replace(compiler.at("", "multiply", scenario.names[modifier]), is_modified=False)
            context.by_tie.setdefault((route, *event), {})[modifier] = while_on(own, modifier.when)
        both_ways = [each for each in both_ways if each.who is not None]
    one_way = of(("rel_sus" if sent is None else "rel_trans", scenario.diseases[compiler.course].name))
    return _change(compiler, [each for each in dict.fromkeys(both_ways + one_way) if not each.frac_by_tie])[0]


def on_network(compiler: Compiler, network: Hashable, is_source: bool) -> Node:
    """The factor on a person's contacts from the modifiers of a network itself."""
    modifiers = compiler.context.modified.get(network, ())
    return _change(compiler, [x for x in modifiers if not x.frac_by_tie and not (is_source and x.who is None)])[0]
