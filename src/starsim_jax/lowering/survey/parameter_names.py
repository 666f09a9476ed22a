"""Turning inline numbers into parameters, and giving every parameter its name."""

import functools
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...backend.arrays import as_floats, namespace
from ...model.bins import Bins
from ...model.conditions import Comparison, Coordinate
from ...model.delay_sums import delays_in
from ...model.disease import is_result
from ...model.distributions import LOCATIONS, Distribution
from ...model.expressions import ByNetwork, Expr, Number, Op, factors, product
from ...model.parameters import Named, Par, PlacePar, read_bounds
from ...model.partnerships import PerAct
from ...model.scenario import Scenario
from ...model.transitions import Count, Event, States
from ...model.trends import Autoregressive, GaussianProcess, RandomWalk, Spline, Trend
from ...model.units import Quantity
from ...model.varying import By, Noise, Periodic, Seasonal, Stack, TimeSeries
from .infection_graph import find_infection
from .sim_groups import declared_splits
from .slots import SEEDINGS, Slot, transitions_of
from .trend_steps import innovations_of, with_spacing

# Values whose own numbers are parameters wherever they stand, with the word that names them beside another.
STRUCTURED: dict[type, str] = {
    By: "by",
    TimeSeries: "series",
    Seasonal: "seasonal",
    Periodic: "periodic",
    RandomWalk: "walk",
    Autoregressive: "trend",
    Spline: "spline",
    GaussianProcess: "process",
    ByNetwork: "by_network",
    Distribution: "mean",
    PerAct: "per_act",
}

# Roles whose inline numbers stay constants.
_STRUCTURAL = (
    "who",
    "source",
    "target",
    "start",
    "stop",
    "when",
    "count",
    "until",
    "debut",
    "match",
    "midway",
    "new",
    "update",
)
# Roles that may be read at a time point, and so at the stop.
_AT_INSTANTS = ("scale", "coverage", "capacity", "n", "sensitivity", "specificity", "cure", "update")


@dataclass(frozen=True)
class Claim:
    """The name that a parameter wants. Unless the user chose it, the owner's name is added where two clash."""

    name: str
    is_chosen: bool = False
    bounds: Any = None
    prior: Distribution | None = None
    doc: str | None = None

    def part(self, word: str) -> "Claim":
        return Claim(f"{self.name}_{word}", self.is_chosen)

    def require_no_bounds(self) -> None:
        if self.bounds is not None or self.prior is not None:
            raise ValueError(f"{self.name} has bounds or a prior, but no number of its own to fit.")


def name_parameters(
    scenario: Scenario, slots: Mapping[Slot, Expr]
) -> tuple[dict[Slot, Expr], dict[Par, str], dict[Expr, Expr]]:
    """The slots with parameters for their inline numbers, each parameter's full name, and what each value became."""
    namer, named = _Namer(scenario, _walks_in_flows(slots)), {}
    transmissions = set()
    for disease in scenario.diseases:
        infection = find_infection(disease, slots, scenario.deliveries)
        for name, transition in transitions_of(disease).items():
            if name in infection.transitions or (transition.rate and transition.rate.holds(States)):
                transmissions.add(Slot(disease.name, name, "rate"))
    for slot, expr in slots.items():
        has_R0 = Slot(slot.module, "", "R0") in slots
        named[slot] = namer.name_slot(slot, expr, slot in transmissions, has_R0)
    became = {key[1]: made for key, made in namer.made.items() if isinstance(key, tuple) and isinstance(key[0], str)}
    return named, namer.full_names(), became


def _walks_in_flows(slots: Mapping[Slot, Expr]) -> set[Expr]:
    """The walks that only act as time passes, so that a step at the stop would be fitted to no purpose."""
    acting, at_instants = set[Expr](), set[Expr]()
    for slot, expr in slots.items():
        walks = (part for part in expr.walk() if isinstance(part, RandomWalk))
        if slot.role in _AT_INSTANTS or (slot.role == "value" and is_result(expr)):
            at_instants.update(walks)
        elif slot.role != "value":
            acting.update(walks)
    return acting - at_instants


class _Namer:
    def __init__(self, scenario: Scenario, walks_in_flows: set[Expr]) -> None:
        self.scenario, self.walks_in_flows = scenario, walks_in_flows
        self.timeline, self.exact_dwells = scenario.timeline, scenario.exact_dwells
        self.keywords = {
            value: name
            for disease in scenario.diseases
            for name, value in disease.values.items()
            if not is_result(value)
        }
        self.claims: dict[Par, tuple[Slot, Claim]] = {}
        self.made: dict[Hashable, Expr] = {}
        self.slot = Slot("", "", "")

    def name_slot(self, slot: Slot, expr: Expr, is_transmission: bool, has_R0: bool) -> Expr:
        self.slot = slot
        name = (
            "beta"
            if is_transmission
            else {"flows": "p", "value": slot.owner, "initial": slot.owner}.get(slot.role, slot.role)
        )
        if slot.owner and slot.role in (*SEEDINGS, "rel_sus", "rel_trans"):
            name = f"{name}_{slot.owner}"
        if slot.role == "priority":
            return expr
        if slot.role.split()[0] in _STRUCTURAL or (slot.role == "value" and is_result(expr)):
            return self._within(expr, Claim(name))
        if is_transmission and has_R0:
            # R0 sets the scale, so a number here would be a parameter with no effect.
            return self._product(expr, Claim(name), keep_numbers=True)
        return self._claim(expr, Claim(name))

    def full_names(self) -> dict[Par, str]:
        wanted = Counter((slot.module, claim.name) for slot, claim in self.claims.values())
        names: dict[Par, str] = {}
        for par, (slot, claim) in sorted(self.claims.items(), key=lambda item: not item[1][1].is_chosen):
            clashes = wanted[slot.module, claim.name] > 1 and not claim.is_chosen and slot.owner
            name = full_name(slot.module, f"{claim.name}_{self._owner_of(slot)}" if clashes else claim.name)
            if claim.is_chosen and name in names.values():
                raise ValueError(f"Two different parameters are named {name!r}. Use one in both places, or rename one.")
            names[par] = free_name(name, names)
        return {par: names[par] for par in self.claims}

    def _owner_of(self, slot: Slot) -> str:
        """The parts of a transition out of several states share their parameters, which take the name of the whole."""
        for disease in (x for x in self.scenario.diseases if slot.module in (x.name, x.family)):
            for name in (name for name, x in disease.from_each.items() if disease.events.get(slot.owner) in x.events):
                return name
        return slot.owner

    def _claim(self, expr: Expr, claim: Claim) -> Expr:
        """`expr`, with its main number a parameter. A value used twice in a module gives one parameter."""
        key = (self.slot.module, expr)
        if key not in self.made:
            if expr in self.keywords:
                claim = replace(claim, name=self.keywords[expr], is_chosen=True)
            self.made[key] = self._convert(expr, claim)
        return self.made[key]

    def _convert(self, expr: Expr, claim: Claim) -> Expr:
        match expr:
            case PlacePar(by=()) if places := [x for x in declared_splits(self.scenario) if x.dimension.is_place]:
                return self._convert(expr.replace(by=(places[0].dimension.name,)), claim)
            case Par():
                claim.require_no_bounds()
                self.claims.setdefault(expr, (self.slot, Claim(expr.name, True) if expr.name else claim))
                return expr
            case Named(value, name, bounds, prior, doc):
                is_chosen = claim.is_chosen or bool(name)
                return self._claim(value, Claim(name or claim.name, is_chosen, bounds, prior, doc or claim.doc))
            case Number(value):
                return self._new(value, None, claim)
            case Quantity(Number(value), unit):
                return self._new(value, unit, claim)
            case Quantity(value):
                return replace(expr, value=self._claim(value, claim))
            case By(values=values) | Periodic(values=values):
                return replace(expr, values=self._claim(values, claim))
            case TimeSeries(times, values):
                return replace(expr, times=self._within(times, claim.part("time")), values=self._claim(values, claim))
            case Stack(levels):
                return self._stack(levels, claim)
            case Seasonal(mean, amplitude, peak):
                mean, amplitude = self._claim(mean, claim), self._claim(amplitude, claim.part("amplitude"))
                return Seasonal(mean, amplitude, self._claim(peak, claim.part("peak")))
            case Noise(std):
                # Diseases that share a noise share its draws.
                return self.made.get(expr) or self.made.setdefault(expr, Noise(self._claim(std, claim)))
            case Trend():
                return self._trend(expr, replace(claim, name=expr.name, is_chosen=True) if expr.name else claim)
            case ByNetwork(names, values):
                parts = (replace(claim, name=f"{claim.name}_{name}") for name in names)
                return ByNetwork(names, tuple(map(self._claim, values, parts)))
            case Distribution():
                return self._distribution(expr, claim)
            case Op("+") if self.slot.role in ("delay", "dur") and len(delays := delays_in(expr)) > 1:
                claim.require_no_bounds()
                named = (self._claim(each, claim.part(str(number))) for number, each in enumerate(delays, 1))
                return functools.reduce(functools.partial(Op, "+"), named)
            case PerAct(levels):
                ways = [claim] if len(levels) == 1 else [claim.part("m2f"), claim.part("f2m")]
                return PerAct(tuple(map(self._claim, levels, ways)))
        return self._product(expr, claim)

    def _new(self, value: Any, unit: Any, claim: Claim) -> Par:
        par = Par(value, None, unit, read_bounds(claim.bounds, unit, claim.name), claim.prior, doc=claim.doc)
        self.claims[par] = (self.slot, claim)
        return par

    def _stack(self, levels: tuple[Expr, ...], claim: Claim) -> Expr:
        numbers = [item.value for item in levels if isinstance(item, Quantity) and isinstance(item.value, Number)]
        units = {item.unit for item in levels if isinstance(item, Quantity)}
        if len(numbers) == len(levels) and len(units) == 1:
            return self._new(as_floats([number.value for number in numbers]), units.pop(), claim)
        return Stack(tuple(self._claim(x, replace(claim, name=f"{claim.name}_{i}")) for i, x in enumerate(levels)))

    def _trend(self, trend: Trend, claim: Claim) -> Expr:
        claims = {"start": claim} | {name: claim.part(name) for name in ("std", *trend.shaped_by)}
        named: dict[str, Any] = {name: self._claim(getattr(trend, name), own) for name, own in claims.items()}
        by = self._places_of(trend) if trend.by is None else trend.by
        if isinstance(trend, RandomWalk) and trend.steps_at_stop is None:
            named["steps_at_stop"] = trend not in self.walks_in_flows
        trend = with_spacing(replace(trend, **named), self.timeline)
        steps = innovations_of(trend, self.timeline, by)
        self.claims[steps] = (self.slot, claim.part("steps"))
        return replace(trend, steps=steps)

    def _places_of(self, trend: Trend) -> tuple[str, ...]:
        """The dimension of places, if each has steps of its own."""
        arguments = [getattr(trend, name) for name in ("start", "std", *trend.shaped_by)]
        dimensions = [split.dimension for split in declared_splits(self.scenario)]
        for axis, places in enumerate(dimensions):
            if places.is_place and not trend.shared:
                shape = tuple(map(len, dimensions))
                if any(_differs_along(each, places.name, shape, axis) for each in arguments):
                    return (places.name,)
        return ()

    def _distribution(self, distribution: Distribution, claim: Claim) -> Expr:
        if "mean" not in distribution.names and (claim.bounds is not None or claim.prior is not None):
            raise ValueError(
                f"{claim.name} has bounds or a prior, but its distribution is not given by a mean. Put ss.par on the "
                "argument to fit: ss.gamma(shape=2, scale=ss.par(3, bounds=[1, 10]))."
            )
        # Elsewhere, the spread at most picks a whole number of stages.
        args, is_whole = [], self.slot.role == "delay" or (self.slot.role == "dur" and self.exact_dwells)
        for name, arg in distribution.arguments.items():
            is_parameter = name in LOCATIONS or (is_whole and name != "p")
            convert = self._claim if is_parameter and distribution.family.name != "choice" else self._within
            args.append(convert(arg, claim if name == "mean" else claim.part(name)))
        return replace(distribution, args=tuple(args))

    def _product(self, expr: Expr, claim: Claim, keep_numbers: bool = False) -> Expr:
        if isinstance(expr, Op) and expr.symbol == "+":
            reading = [side for side in (expr.left, expr.right) if side.holds((States, Count, Event))]
            if len(reading) == 1 and not keep_numbers:
                return expr.map_children(lambda side: (self._claim if side in reading else self._within)(side, claim))
        parts = factors(expr)
        if len(parts) == 1 and parts[0][0] is expr:
            return self._within_children(expr, claim)
        is_taken = any(self._given_name(part) in ("", claim.name) for part, _ in parts)
        numbers = [(part, power) for part, power in parts if isinstance(part, Number)]
        quantity = next((part for part, _ in parts if isinstance(part, Quantity) and part not in self.keywords), None)
        structured = next((part for part, _ in parts if type(part) in STRUCTURED and part not in self.keywords), None)
        if is_taken or keep_numbers:
            main = next((part for part, _ in parts if self._given_name(part) == ""), None if is_taken else structured)
        elif quantity is None and numbers:
            main = self._merged(numbers)
            parts = [(main, 1), *(part for part in parts if part not in numbers)]
        else:
            main = quantity or structured
        if main is None:
            claim.require_no_bounds()
        if isinstance(main, Quantity) and main.unit.kind == "duration" and claim == Claim("rate"):
            claim = Claim("dur")
        return product([((self._claim if part is main else self._within)(part, claim), power) for part, power in parts])

    def _given_name(self, expr: Expr) -> str | None:
        """A parameter's own name, '' if it has none yet, and None for anything else."""
        if isinstance(expr, Par | Named):
            return expr.name or self.keywords.get(expr) or (None if expr in self.claims else "")
        return self.keywords.get(expr)

    def _merged(self, numbers: list[tuple[Any, int]]) -> Expr:
        if len(numbers) == 1 and numbers[0][1] == 1:
            return numbers[0][0]
        values = [namespace(number.value).power(number.value, float(power)) for number, power in numbers]
        return self.made.setdefault(tuple(numbers), Number(functools.reduce(lambda a, b: a * b, values)))

    def _within(self, expr: Expr, claim: Claim) -> Expr:
        """`expr`, in which plain numbers stay constants."""
        if isinstance(expr, Par | Named) or expr in self.keywords:
            return self._claim(expr, Claim(claim.name))
        if isinstance(expr, Noise):
            return self._claim(expr, Claim(f"{claim.name}_noise"))
        if type(expr) in STRUCTURED:
            word = f"by_{expr.dimension}" if isinstance(expr, By) else STRUCTURED[type(expr)]
            return self._claim(expr, Claim(f"{claim.name}_{word}"))
        return self._within_children(expr, claim)

    def _within_children(self, expr: Expr, claim: Claim) -> Expr:
        claim.require_no_bounds()
        return expr.map_children(lambda child: self._within(child, Claim(claim.name)))


def _differs_along(expr: Expr, name: str, shape: tuple[int, ...], axis: int) -> bool:
    """Whether a value is given by one dimension: by its `name`, or as an array along its `axis` of the groups."""
    match expr:
        case Par(by=by) if by:
            return name in by
        case Par(value=value) | Number(value):
            return np.ndim(value) == len(shape) and np.shape(value)[axis] == shape[axis] > 1
        case Trend(by=by) if by and name in by:
            return True
        case Bins(keys):
            return name in dict(keys)
        case By(dimension) | Coordinate(dimension) | Comparison(dimension) if dimension == name:
            return True
        case By(values=values) | TimeSeries(values=values) | Periodic(values=values) if not values.holds(Stack):
            # The first axis of a list is its own.
            return _differs_along(values, name, (0, *shape), axis + 1)
    return any(_differs_along(child, name, shape, axis) for child in expr.children())


def full_name(module: str, name: str) -> str:
    return f"{module}.{name}" if module else name


def free_name(name: str, names: Mapping[Par, str]) -> str:
    taken = set(names.values())
    return next(each for i in range(1, len(taken) + 2) if (each := name if i == 1 else f"{name}_{i}") not in taken)
