"""The two ways in which a call of `stratify` can be lost: an option taken for a dimension, and a copy not kept."""

import itertools
from collections.abc import Mapping
from numbers import Real
from typing import Any

from ..errors import refuse
from ..io.tables import is_table
from .dimensions import PLACES, Split

# What other libraries call the sizes of a dimension's levels, and their names.
_SIZES = {
    *("split", "splits", "sizes", "shares", "share", "weights", "proportions", "proportion", "props", "fractions"),
    *("probs", "probabilities", "p", "n", "counts", "pop", "population", "populations", "total_pop", "init", "dist"),
    *("percent", "percents", "percentage", "percentages", "pct", "ratio", "ratios", "fraction", "frac", "fracs"),
    *("prop", "prob", "probability", "distribution", "pops", "people", "persons", "numbers", "totals"),
}
# These may also name a dimension, such as a household's size.
_AMOUNTS = {"size", "count", "number", "num", "total", "agents", "heads"}
# Measurements, whose levels may be large numbers.
_MEASURES = {"cd4", "viral", "vl", "load", "titre", "titer", "income", "birthweight", "birth", "dose", "altitude"}
_NAMES = {"labels", "names", "levels", "values", "bins", "edges", "breaks", "dims", "compartments"}
# Dimensions whose levels are meant to be numbers of any size.
_NUMERIC = ("age", *PLACES, "rel_sus", "rel_trans", "beta")
_FEWEST_PEOPLE = 1000
_YEARS = (1800, 2200)


def _is_list(given: Any) -> bool:
    return not is_table(given) and hasattr(given, "__len__") and not (isinstance(given, str) or hasattr(given, "items"))


def _describes(name: str, given: Any, levels: Any) -> bool:
    """Whether a keyword seems to give the sizes or the names of another's `levels`."""
    word = str(name).casefold()
    if not _is_list(given):
        is_by_level = hasattr(given, "items") and _is_list(levels) and [x for x, _ in given.items()] == list(levels)
        return is_by_level and word in _SIZES | _NAMES
    is_numbers = len(given) > 1 and all(isinstance(each, Real) for each in given)
    if word in _NAMES or (is_numbers and word in _SIZES):
        return True
    if not is_numbers or name in _NUMERIC or not _is_list(levels) or len(levels) != len(given):
        return False
    return _are_sizes(word, list(given))


def _are_sizes(word: str, numbers: list[Any]) -> bool:
    """Whether numbers read as sizes or shares. A dimension's own are ranks, years or rising bounds."""
    words, least, steps = set(word.split("_")), min(numbers), {b - a for a, b in itertools.pairwise(numbers)}
    is_ranks = least <= 1 and steps in ({1}, {-1})
    if least <= 0 or is_ranks or words & _MEASURES:
        return False
    if word in _AMOUNTS or (words & (_SIZES | _AMOUNTS) and least >= 10):
        return True
    if _YEARS[0] <= least and max(numbers) <= _YEARS[1] and 0 not in steps:
        return False
    is_whole = any(abs(sum(numbers) / whole - 1) < 0.011 for whole in (1, 100, 1000))
    return is_whole or min(steps) <= 0 or least >= _FEWEST_PEOPLE


def refuse_options(dimensions: Any) -> None:
    """Refuse a keyword of `stratify` that seems to be meant as an option.

    Any keyword names a dimension, so one that describes the levels of another would silently cross with it.
    """
    given = dimensions.items() if isinstance(dimensions, Mapping) else ()
    new = [(name, each) for name, each in given if name not in ("states", "who") and not isinstance(each, Split)]
    for (other, levels), (name, each) in itertools.permutations(new, 2):
        if _describes(name, each, levels):
            refuse(
                ValueError(
                    f"stratify takes only dimensions, so {name}= would be one more, crossed with {other}. Give sizes "
                    f"or shares with their levels: {other}={{level: size}}. If {name} is a dimension, add it in a call "
                    f"of its own: .stratify({name}=...)."
                )
            )
