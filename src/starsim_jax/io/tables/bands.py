"""Bands of age as people write them: 0-4, 5 to 9, <1, 75+."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...errors import refuse
from .cells import words
from .sources import option

_N = r"(\d+(?:[.,]\d+)?)"
_FILLER = re.compile(r"(?<![a-z])(aged?|ages|years?|yrs?|y|old)(?![a-z])")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(rf"\d+[-/. ]+{_MONTH}([-/. ]+\d+)?|{_MONTH}[-/. ]+\d+|\d+[-/.]\d+[-/.]\d+", re.IGNORECASE)
_TITLES = {
    "age": re.compile(r"ages?( ?(group|grp|band|class|range|category|cat)s?)?( ?start)?( in)?( years)?"),
    "sex": re.compile("sex|gender"),
    "place": re.compile("place|patch"),
}
# A title from the first of these up is no age, and a label from the second is a code, such as 999.
_NO_AGE, _CODE = 150, 500
# Ages that go up by one from 0 and stop short of this one may be positions.
_FEWEST_YEARS = 30
_NUMBERED = re.compile(r"(?P<prefix>[vx]|col(?:umn)? ?)?(?P<number>\d+)(?:\.0)?", re.IGNORECASE)
_SEXES = {"female": re.compile("females?|wom[ae]n|f"), "male": re.compile("males?|m[ae]n|m")}
_WHO = r"(?:pop(?:ulation)?|persons|people|tot(?:al)?|both|all|(?:fe)?males?|(?:wo)?men|[mfnt](?![a-z]))"
_AROUND_A_BAND = re.compile(rf"((?:{_WHO}[ _.:,]*)*)(.+?)((?:[ _.,(]+{_WHO}\)?)*)")


class Band(NamedTuple):
    """`high` is as written, so 15-19 and 15-20 may be one band, unless `is_exact` says that it is the next one's start.

    It is None for a bare number. 'Over 64' `is_over`, and may start at 64 or 65.
    """

    low: float
    high: float | None = None
    is_exact: bool = False
    is_over: bool = False


_FORMS: tuple[tuple[str, Callable[..., Band]], ...] = (
    # R writes a title 0-4 as X0.4, and 75+ as X75.
    (r"x(\d+)\.(\d+)", Band),
    (r"x(\d+)\.", lambda low: Band(low, math.inf)),
    (rf"x?{_N}", Band),
    (rf"\[?{_N} ?(?:[-_\u2010-\u2015\u2212]|to) ?{_N}[\])]?", Band),
    (r"\[([\d.]+), ?([\d.]+)\)", lambda low, high: Band(low, high, is_exact=True)),
    (r"\[([\d.]+), ?([\d.]+)\]", Band),
    # pandas' cut, of whole years.
    (r"\((-?[\d.]+), ?([\d.]+|inf)\]", lambda low, high: Band(max(math.floor(low) + 1.0, 0.0), high)),
    # The Robert Koch Institute's.
    (r"a(\d\d)-a(\d\d)", Band),
    (r"a(\d\d)\+", lambda low: Band(low, math.inf)),
    (rf"\[?{_N}[ _]?(?:\+|plus|(?:and|or|&) (?:over|older|above|more)|, ?inf[\])])", lambda low: Band(low, math.inf)),
    (rf"(?:>=|\u2265|ge) ?{_N}", lambda low: Band(low, math.inf)),
    (rf"(?:>|over|above)[ _]?{_N}", lambda low: Band(low, math.inf, is_over=True)),
    (rf"(?:<|under|less than|below|lt)[ _]?{_N}", lambda high: Band(0.0, high, is_exact=True)),
    (rf"(?:<=|\u2264) ?{_N}", lambda high: Band(0.0, high + 1, is_exact=True)),
    (rf"{_N} (?:and|or) (?:under|younger)", lambda high: Band(0.0, high + 1, is_exact=True)),
)


def standard_title(title: str) -> str | None:
    """'age', 'sex' or 'place', if a column's title is a usual spelling of one."""
    return next((name for name, pattern in _TITLES.items() if pattern.fullmatch(words(title))), None)


def band_of(label: Any) -> Band | None:
    text = " ".join(_FILLER.sub("", str(label).casefold()).split()).strip("_ ")
    for pattern, make in _FORMS:
        if match := re.fullmatch(pattern, text):
            band = make(*(float(each.replace(",", ".")) for each in match.groups()))
            return band if band.high is None or band.high >= band.low else None
    return None


def is_range(label: Any) -> bool:
    """A band that could not be a plain number."""
    band = band_of(label)
    return band is not None and band.high is not None


def sex_in(label: str) -> str:
    """'female' or 'male' for the usual spellings, and otherwise ''."""
    return next((sex for sex, pattern in _SEXES.items() if pattern.fullmatch(label.strip().casefold())), "")


def who_in(title: str) -> str | None:
    """For a title that only says who is counted, such as 'PopMale': their sex, or else 'population'."""
    if not re.fullmatch(rf"({_WHO} ?)*", text := words(title)):
        return None
    return next(filter(None, map(sex_in, re.findall(_WHO, text))), "population")


def people_in(title: str) -> tuple[str, str] | None:
    """A title such as 'age5', 'pop_0_4' or 'Males 90+' as who is counted, and their band of age."""
    for text in (title, title.casefold()):
        before, label, after = "", text, ""
        if not band_of(text) and (match := _AROUND_A_BAND.fullmatch(text)):
            before, label, after = match.groups()
        if (band := band_of(label)) and band.low < _NO_AGE:
            return who_in(f"{before} {after}") or "population", label
    return None


def positions(labels: Sequence[Any]) -> list[int] | None:
    """For labels that only count from 0 or 1, in any order, such as V1 and V2: the position that each names."""
    numbers = [int(match["number"]) for label in labels if (match := _NUMBERED.fullmatch(str(label)))]
    first = min(numbers, default=0)
    is_counting = first < 2 and sorted(numbers) == list(range(first, first + len(labels)))
    return [number - first for number in numbers] if is_counting else None


def only_count(labels: Sequence[Any]) -> bool:
    """Whether labels count, and are not a lifetime's single years of age from 0."""
    if len(labels) < 2 or positions(labels) is None:
        return False
    return len(labels) < _FEWEST_YEARS or not any(band_of(label) == Band(0) for label in labels)


def refuse_codes(title: str, labels: Sequence[str], where: str) -> None:
    """Under a title such as AGEGRP, the numbers 1 to 18 stand for bands, and are not years."""
    is_grouped = re.search("group|grp|band|class|range|cat", words(title)) and "start" not in words(title)
    if only_count(labels) and (not labels[0][0].isdigit() or (is_grouped and len(labels) < _FEWEST_YEARS)):
        first = min(labels, key=lambda label: (len(label), label))
        refuse(
            ValueError(
                f"{where}: the labels from {first!r} only count, so they do not say which ages they are. Give each "
                f"one's band, with {option(f'replace={{{title!r}: {{{first!r}: band, ...}}}}')}."
            )
        )


def refuse_date(label: Any, where: str) -> None:
    if _DATE.fullmatch(str(label)) or re.fullmatch(r"[34]\d{4}", str(label)):
        raise ValueError(
            f"{where}: {label!r} looks like a band of age that Excel turned into a date, as it does 1-4, 5-9 and "
            f"10-14. Type it again as text, or give {option(f'replace={{{label!r}: band}}')}."
        )


def lower_bounds(labels: Sequence[Any], where: Callable[[int], str]) -> tuple[list[float], float | None]:
    """Where each band starts, and where the last one ends, if it says. Each must end where the next begins."""
    bands: dict[Any, Band] = {}
    for row, label in enumerate(labels):
        if label not in bands:
            refuse_date(label, where(row))
            if (band := band_of(label)) is None:
                raise ValueError(
                    f"{where(row)}: {label!r} is not a number, or a range such as 15-19 or 80+. Correct it, or leave "
                    f"it out with {option(f'drop=[{label!r}]')}."
                )
            bands[label] = band
    youngest = min((band.low for band in bands.values()), default=0)
    for label in (label for label, band in bands.items() if band.low >= _CODE > youngest):
        refuse(
            ValueError(
                f"{where(list(labels).index(label))}: {label!r} is no age. If it is a code for a total, or for an "
                f"unknown age, leave it out with {option(f'drop=[{label!r}]')}."
            )
        )
    starts = {band.low for band in bands.values() if not band.is_over}
    ends = {band.high for band in bands.values() if not band.is_exact}
    # Bands are written 15-20 if one ends at the number that another starts at.
    slack = 0.0 if any(x.high in starts and x.high != x.low and not x.is_exact for x in bands.values()) else 1.0
    bands = {x: y._replace(low=y.low + slack) if y.is_over and y.low in ends else y for x, y in bands.items()}
    following, end = dict(itertools.pairwise(sorted({band.low for band in bands.values()}))), None
    for label, (low, high, is_exact, _) in bands.items():
        if high is not None and low not in following:
            end = None if high == math.inf else high + slack * (not is_exact)
        elif high is not None and not 0 <= following[low] - high <= (not is_exact):
            advice = f" If it is a subtotal, give {option(f'drop=[{label!r}]')}." * (high > following[low])
            place = where(list(labels).index(label))
            raise ValueError(f"{place} is {label}, but the next band starts at {following[low]:g}.{advice}")
    return [bands[label].low for label in labels], end
