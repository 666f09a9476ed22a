"""Which parameters set the level of transmission, and so are cancelled by a disease's `R0=`."""

from collections.abc import Iterator

from ...model.expressions import ONE, Expr, NonLinearError, factors, linear_terms
from ...model.parameters import Par
from ...model.transitions import Count, States
from ...model.varying import Noise, RandomWalk, Seasonal, Stack, TimeSeries
from ..compiling.context import Context
from ..survey.slots import Slot
from ..survey.targets import FACTORS

_SOURCES = (States, Count)


def _at_start(expr: Expr, is_series: bool = False) -> Iterator[tuple[Par, bool]]:
    """The parameters that R0 reads in a value, and whether each holds all the values of a time series."""
    match expr:
        case Par():
            yield expr, is_series
        case TimeSeries(values=Stack(levels)):
            yield from _at_start(levels[0])
        case TimeSeries(values=values):
            yield from _at_start(values, True)
        case Seasonal(mean=level) | RandomWalk(start=level):
            yield from _at_start(level, is_series)
        case _ if not isinstance(expr, Noise):
            yield from (found for child in expr.children() for found in _at_start(child, is_series))


def _betas(rate: Expr) -> list[Expr]:
    """The factors of a rate of infection. A weight beside a term with none, as in `I + 0.5 * A`, is only relative."""
    found = []
    for part, _ in factors(rate):
        try:
            weights = [weight for weight, source in linear_terms(part, _SOURCES) if source is not None]
        except NonLinearError:
            continue
        if not part.holds(_SOURCES):
            found.append(part)
        elif not any(weight is ONE for weight in weights):
            found += weights
    return found


def _transmission(context: Context, course: int) -> dict[Slot, list[Expr]]:
    name, networks = context.scenario.diseases[course].name, {x.name for x in context.scenario.networks}
    rates = {Slot(name, each, "rate") for each in context.infections[course].transitions}
    contacts = {Slot("", "", x) for x in networks} | {Slot(x, "", "n_contacts") for x in networks}
    whole = contacts | {Slot(name, "", role) for role in FACTORS}
    return {
        slot: _betas(expr) if slot in rates else [expr] for slot, expr in context.slots.items() if slot in rates | whole
    }


def _read_elsewhere(context: Context, course: int, own: dict[Slot, list[Expr]]) -> set[Expr]:
    name = context.scenario.diseases[course].name
    others = (
        x for slot, x in context.slots.items() if slot.module == name and slot not in own and slot.role != "value"
    )
    return {part for expr in others for part in expr.walk()}


def rescaled_parameters(context: Context, course: int) -> tuple[tuple[str, bool], ...]:
    """`Course.rescaled`. One that is fitted gives transmission its shape, and R0 is meant to hold at all its values."""
    own = _transmission(context, course)
    elsewhere = _read_elsewhere(context, course, own)
    found = {
        context.names[par]: is_series
        for exprs in own.values()
        for expr in exprs
        for par, is_series in _at_start(expr)
        if par in context.names and par not in elsewhere
    }
    return tuple((name, is_series) for name, is_series in found.items() if not context.parameters[name].is_fitted)


def cancelled_parameters(context: Context) -> Iterator[tuple[str, str]]:
    """Each number that multiplies a whole rate of infection, and so has no effect under `R0=`; and its disease."""
    for course, disease in enumerate(context.scenario.diseases):
        rates = [Slot(disease.name, each, "rate") for each in context.infections[course].transitions]
        if disease.options["R0"] is None or len(rates) != 1 or rates[0] not in context.slots:
            continue
        others = (x for slot, x in context.slots.items() if slot.role != "value" and slot[1:] != rates[0][1:])
        elsewhere, rate = {part for expr in others for part in expr.walk()}, context.slots[rates[0]]
        try:
            has_imports = any(source is None for _, source in linear_terms(rate, _SOURCES))
        except NonLinearError:
            continue
        for par in () if has_imports else (x for x, _ in factors(rate) if isinstance(x, Par)):
            is_alone = par not in elsewhere and sum(part is par for part in rate.walk()) == 1
            if is_alone and not context.parameter(par, rates[0]).shape and par not in context.modified:
                yield context.names[par], disease.family
