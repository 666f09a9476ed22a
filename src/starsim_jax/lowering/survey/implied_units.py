"""The unit that a parameter declared as a bare number is in, from where it stands."""

from collections.abc import Iterator, Mapping

from ...model.distributions import Distribution
from ...model.expressions import ByNetwork, Expr, Op, factors
from ...model.parameters import Par
from ...model.partnerships import PerAct
from ...model.units import Quantity, Unit, time_power
from .slots import Slot


def implied_units(slots: Mapping[Slot, Expr], period: str) -> dict[Par, Unit]:
    """The parameters whose unit is certain, so that a value or a prior with a unit can be converted for them."""
    by_role = {"rate": Unit("rate", period), "dur": Unit("duration", period), "delay": Unit("duration", period)}
    by_role["min_stay"] = by_role["result_delay"] = by_role["dur"]
    found: dict[Par, set[Unit]] = {}
    for slot, expr in slots.items():
        for par, unit in _units(expr, by_role.get(slot.role)):
            found.setdefault(par, set()).add(unit)
    return {par: units.pop() for par, units in found.items() if len(units) == 1}


def _units(expr: Expr, unit: Unit | None) -> Iterator[tuple[Par, Unit]]:
    if isinstance(expr, Par):
        yield from [(expr, unit)] if unit else []
    elif isinstance(expr, Quantity):
        yield from _units(expr.value, expr.unit)
    elif isinstance(expr, Op) and expr.symbol in ("*", "/"):
        # In a product of several parameters, any one of them could be the one with the unit.
        parts = [(part, power) for part, power in factors(expr) if part.holds(Par) or time_power(part)]
        for part, power in parts:
            yield from _units(part, None if len(parts) > 1 or unit is None else unit if power > 0 else _inverse(unit))
    else:
        sharing = list(getattr(expr, "levels", ()))
        if isinstance(expr, PerAct):
            sharing = []
        elif isinstance(expr, ByNetwork) or (isinstance(expr, Op) and expr.symbol != "**"):
            sharing = list(expr.children())
        elif isinstance(expr, Distribution) and "std" in expr.names:
            sharing.append(expr.arguments["std"])
        for child in expr.children():
            yield from _units(child, unit if child in sharing else None)


def _inverse(unit: Unit) -> Unit | None:
    return None if unit.kind == "chance" else Unit("rate" if unit.kind == "duration" else "duration", unit.period)
