"""A population with ages and sexes, and its births and deaths as demographers give them."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..backend.arrays import known_value
from ..errors import checked_options, refuse, whole_number
from ..io.remembered_calls import remembered
from ..io.tables import OPTIONS, is_table, option
from .bins import Bins, read_bins
from .demography import birth, death
from .dimensions import Split, read_split, sex_of
from .expressions import Expr, Number, as_expr
from .histories import attr
from .parameters import Named, Par, par
from .populations import already_read, is_population, sizes_by_age
from .units import DAYS_IN, Quantity, peryear, time_power
from .varying import By, TimeSeries

PER_THOUSAND = 1e-3
# The columns that are for one person, and those for a thousand, by the conventions of their sources.
_UNITS = {"mx": 1.0, "qx": 1.0, "cbr": PER_THOUSAND, "cdr": PER_THOUSAND, "asfr": PER_THOUSAND}
# Keywords of ss.People, and names for them in other software, that are more likely meant than an attribute.
_ARGUMENTS = dict(ages="ages", age_data="ages", female="female", p_female="female", n_agents="n_agents")
_ARGUMENTS |= dict(n_people="n_agents", pop_size="n_agents", age_dist="ages", sex_ratio="female")


def is_bins(given: Any) -> bool:
    return is_table(given) or isinstance(given, Mapping)


class People:
    """A population of agents, in which everyone has an age, which rises, and a sex.

    It goes in `people=`, and gives the sim the dimension `sex`.

    Args:
        n_agents: The number of agents. By default the sim says.
        ages: The sizes of bands of age, by their lower bounds in years: a dict, or a table, which may be by sex, place
            or other dimensions too. Ages are even within each band, and by default from 0 to 80.
        female: The share who are female, at the start and at birth. By default it is as in a table, and a half at
            birth.
        **attributes: Attributes by name, each an `ss.attr` or its first value.

    Examples:
        >>> people = ss.People(5000, ages={0: 40, 15: 45, 50: 15}, frailty=ss.gamma(mean=1, shape=4))
        >>> sim = ss.Sim(ss.SIR(rel_sus=ss.person.frailty), people=people)
        >>> str(sim.init().solver)
        'abm'
    """

    @remembered
    def __init__(
        self, n_agents: int | None = None, ages: Any = None, female: float | None = None, **attributes: Any
    ) -> None:
        self.n_agents = None if n_agents is None else whole_number(n_agents, "n_agents=")
        for name in set(attributes) & {"age", "age_data", "sex", "male", "n", "alive", "uids"}:
            raise TypeError(f"ss.People takes ages= and female=, and {name!r} cannot be an attribute.")
        for name in (name for name, given in attributes.items() if not isinstance(given, attr)):
            for meant in difflib.get_close_matches(name.casefold(), _ARGUMENTS, 1, 0.8):
                advice = f"Did you mean {_ARGUMENTS[meant]}=? For an attribute of that name, give an ss.attr."
                refuse(TypeError(f"To ss.People, {name}= would be an attribute. {advice}"))
        for name in set(attributes) & set(OPTIONS) if is_table(ages) else ():
            raise TypeError(f"To ss.People, {name}= would be an attribute. Give ages={option(f'{name}=...')}.")
        self.has_sexes, female = female is not None, 0.5 if female is None else female
        if not isinstance(female, int | float) or not 0 <= female <= 1:
            raise ValueError(f"female= of ss.People is a share from 0 to 1, not {female!r}.")
        self.sex = read_split("sex", dict(female=female, male=1 - female))
        self.table = already_read(ages, "age") if is_population(ages) else None
        self.ages = read_split("age", {0: 1.0} if ages is None else _age_bands(self.table or ages))
        if not self.ages.dimension.is_age or self.ages.is_guessed or self.ages.dimension.levels[0] < 0:
            raise ValueError("ages= of ss.People takes sizes by lower bound, such as {0: 300, 15: 600, 65: 100}.")
        self.has_ages = ages is not None
        self.attributes = {name: x if isinstance(x, attr) else attr(x) for name, x in attributes.items()}

    def splits(self, declared: tuple[Split, ...], elsewhere: set[str]) -> tuple[Split, ...]:
        """A sim's dimensions, with sex added, and with sizes for age groups that have none."""

        def sized(split: Split) -> Split:
            if split.dimension.name == "sex" and split.is_guessed:
                shares = dict(zip(self.sex.dimension.levels, self.sex.weights, strict=True))
                sexes = [sex_of(level) for level in split.dimension.levels]
                if sorted(map(str, sexes)) == sorted(shares):
                    return replace(split, weights=np.array([shares[sex] for sex in sexes]), is_guessed=False)
            if not (split.dimension.is_age and split.is_guessed and self.has_ages):
                return split
            younger = self.share_younger(np.array([*split.dimension.levels, np.inf]))
            if younger[0] > 0:
                raise ValueError(f"ss.People has ages below {split.dimension.levels[0]:g}, where the age groups start.")
            return replace(split, weights=np.diff(younger), is_guessed=False)

        has_sex = "sex" in elsewhere | {split.dimension.name for split in declared}
        return (*map(sized, declared), *[self.sex] * (not has_sex))

    def refuse_other_sexes(self, split: Split) -> None:
        """`female=` must be the share that the dimension of sex has, wherever that was declared."""
        weights, sexes = known_value(split.weights), np.array([sex_of(level) for level in split.dimension.levels])
        share = None if weights is None else weights[sexes == "female"].sum() / weights.sum()
        if self.has_sexes and share is not None and abs(share - self.sex.weights[0]) > 1e-3:
            refuse(
                ValueError(
                    f"female= of ss.People is {self.sex.weights[0]:g}, but by the dimension sex {share:.3g} are "
                    "female. Give the share once."
                )
            )

    def share_younger(self, ages: np.ndarray) -> np.ndarray:
        sizes = np.append(0, np.cumsum(self.ages.weights))
        return np.interp(ages, self.ages.dimension.edges, sizes / sizes[-1])


def _age_bands(given: Any) -> Any:
    if not is_table(given) and not (hasattr(given, "items") and any(isinstance(x, str) for x, _ in given.items())):
        return given
    found = sizes_by_age(given)
    total = sum(found.by_level.values()) or 1
    return {low: size / total for low, size in found.by_level.items()} | ({found.end: 0.0} if found.end else {})


def yearly_rate(given: Any, rate_units: float | None, what: str) -> Expr:
    """A rate for one person. A plain number or a table is in `rate_units` a year: by default, per 1,000."""
    expr = read_bins(given) if is_bins(given) else as_expr(given)
    if time_power(expr):
        is_plain = isinstance(expr, Quantity) and isinstance(expr.value, Number) and expr.unit.kind == "rate"
        each = known_value(expr.value.value * DAYS_IN["year"] / DAYS_IN[expr.unit.period]) if is_plain else None  # type: ignore[attr-defined]
        if rate_units is None and each is not None and each.max() > 2:
            raise ValueError(
                f"{what} has a unit, so it is for one person, and is {each.max():g} a year. If it is for 1,000, give a "
                "plain number, or rate_units=1e-3."
            )
        return expr if rate_units is None else expr * rate_units
    units = _UNITS.get(getattr(expr, "column", ""), PER_THOUSAND) if rate_units is None else rate_units
    if isinstance(expr, Bins) and expr.column == "qx":
        return peryear(_hazards(expr, units, what))
    if rate_units is None and units < 1 and 0 < (most := _largest(expr)) < 1:
        raise ValueError(
            f"{what} is at most {most:g}, which could be for 1,000 people a year or for one. Say which, with "
            "rate_units=1e-3 or rate_units=1."
        )
    if units == 1:
        return peryear(expr)
    # The parameter keeps the units that it was given in, so that overriding it means the same.
    is_inline = isinstance(expr, Number | Bins | By | TimeSeries)
    return peryear((par(expr) if is_inline else expr) * units)


def _largest(expr: Expr) -> float:
    """The largest of the plain numbers in a value, or NaN if it is a formula."""
    inner: Any = expr
    while isinstance(inner, Number | Par | Named | Bins | By | TimeSeries):
        inner = inner.value if isinstance(inner, Number | Par | Named) else inner.values
    known = None if isinstance(inner, Expr) else known_value(inner)
    return math.nan if known is None else float(known.max())


def named_unless_chosen(rate: Expr, name: str) -> Expr:
    is_chosen = any(isinstance(part, Par | Named) and part.name for part in rate.walk())
    return rate if is_chosen else par(rate, name=name)


def _hazards(table: Bins, units: float, what: str) -> Bins:
    """A life table's hazards, from its chances of dying within each band of age.

    The last band is open, so it keeps the hazard of the one before.
    """
    names, chances = [name for name, _ in table.keys], table.values.value * units
    ages = dict(table.keys).get("age", ())
    if len(ages) < 2:
        raise ValueError(f"{what} has qx, the chance of dying within a band of age, so it needs two or more ages.")
    chances = np.moveaxis(chances, names.index("age"), -1)[..., :-1]
    if not ((chances >= 0) & (chances < 1)).all():
        raise ValueError(f"Each qx in {what} must be at least 0 and, except at the last age, below 1.")
    hazards = -np.log1p(-chances) / np.diff(ages)
    hazards = np.moveaxis(np.concatenate([hazards, hazards[..., -1:]], -1), -1, names.index("age"))
    return replace(table, values=Number(hazards))


class Births(birth):
    """Births of agents at a crude rate, as demographers give it.

    It goes in `demographics=`. For births under every solver, use `ss.birth`.

    Args:
        birth_rate: Births per 1,000 people a year: a number, a series, or a table by `year`. A rate with a unit, such
            as `ss.peryear(0.02)`, is for one person.
        rate_units: What a plain number is multiplied by to be for one person: by default 0.001. It must be given where
            every value is below 1, which could be either.
        name: Its name in the results. The default is `births`.

    Examples:
        >>> sim = ss.Sim(ss.SIR(), demographics=ss.Births(birth_rate=30), n_agents=1000, start=2000, stop=2010)
        >>> float(sim.model.pars["births.birth_rate"])
        30.0
    """

    @remembered
    @checked_options("ss.Births")
    def __init__(self, birth_rate: Any = 20.0, rate_units: float | None = None, name: str | None = None) -> None:
        rate = yearly_rate(birth_rate, rate_units, "birth_rate= of ss.Births")
        super().__init__(rate=named_unless_chosen(rate, "birth_rate"), name=name)


class Deaths(death):
    """Deaths of agents at a crude rate or by a life table, as demographers give them.

    It goes in `demographics=`. For deaths under every solver, use `ss.death`.

    Args:
        death_rate: Deaths per 1,000 people a year: a number, a series, or a life table by `age`, `sex` and `year`. A
            column `mx` is a rate for one person, and `qx` the chance of dying within the band of age. A rate with a
            unit is for one person.
        rate_units: What a plain number is multiplied by to be for one person: by default 0.001. It must be given where
            every value is below 1, which could be either.
        name: Its name in the results. The default is `deaths`.

    Examples:
        >>> deaths = ss.Deaths(dict(age=[0, 5, 50], mx=[0.01, 0.002, 0.04]))
        >>> sim = ss.Sim(ss.SIR(), demographics=deaths, n_agents=1000, start=2000, stop=2010)
        >>> str(sim.init().solver)
        'abm'
    """

    @remembered
    @checked_options("ss.Deaths")
    def __init__(self, death_rate: Any = 10.0, rate_units: float | None = None, name: str | None = None) -> None:
        rate = yearly_rate(death_rate, rate_units, "death_rate= of ss.Deaths")
        super().__init__(named_unless_chosen(rate, "death_rate"), name=name)
