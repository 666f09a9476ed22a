"""`a + b` of two delays: one after the other, each drawn by itself."""

from dataclasses import replace

from .distributions import Distribution
from .expressions import Expr, Op, factors, product
from .parameters import Named
from .units import Quantity


def delays_in(expr: Expr) -> list[Expr]:
    """The lengths of time that a delay adds up. Each has any unit or factor that the whole has."""
    if not expr.holds(Distribution):
        return [expr]
    parts = [expr]
    match expr:
        case Op("+", left, right):
            return delays_in(left) + delays_in(right)
        case Quantity(value):
            parts = [replace(expr, value=each) for each in delays_in(value)]
        case Op("*" | "/"):
            (random, power), *others = sorted(factors(expr), key=lambda each: not each[0].holds(Distribution))
            if power > 0 and not any(each.holds(Distribution) for each, _ in others):
                parts = [product([(each, 1), *others]) for each in delays_in(random)]
    return parts if len(parts) > 1 else [expr]


def grows_with_a_draw(expr: Expr) -> bool:
    """Whether it has a distribution, other than as a prior or a divisor."""
    match expr:
        case Op("/", part) | Named(part):
            return grows_with_a_draw(part)
    return isinstance(expr, Distribution) or any(map(grows_with_a_draw, expr.children()))
