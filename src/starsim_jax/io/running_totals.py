"""Running totals: telling them from counts, and taking their differences."""

import math
import re
from collections.abc import Iterable

import numpy as np

from .tables import words

CORRECTIONS = ("earlier", "later", "missing")
_TITLE = re.compile(
    r"\b(n?cumul\w*|cum|cml|accumulat\w+|a[ck]umula\w+|kumul\w+|running (total|sum|count)s?|"
    r"(total )?(to date|so far)|ytd)\b"
)
_DENIED = re.compile(r"\b(non|not|de) ?cumul")
# An untitled series is judged only if it is this long, and rises this often.
_LEAST_ROWS, _LEAST_RISES = 20, 5
# Real counts scatter by this share of their mean, or more, however large they are.
_SCATTER = 0.1
# So few falls must have less than this chance.
_DOUBT = 0.01


def _spaced(title: str) -> str:
    return words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title))


def says_cumulative(title: str) -> bool:
    return bool(_TITLE.search(spaced := _spaced(title))) and not _DENIED.search(spaced)


def quantity_in(title: str) -> str:
    """'Cumulative cases' as 'cases'."""
    return " ".join(_TITLE.sub("", _spaced(title)).split())


def surprising_falls(series: Iterable[np.ndarray]) -> tuple[int, float] | None:
    """If series rise as only running totals do: how often they fall, and how often counts of their size would."""
    falls, expected = 0, 0.0
    for values in series:
        steps = np.diff(values)
        if len(values) < _LEAST_ROWS or values[-1] <= values[0] or values.min() < 0 or (steps > 0).sum() < _LEAST_RISES:
            continue
        is_early, is_counted = _is_early_growth(values), not (values % 1).any()
        if _is_smooth(values) and (is_early or not is_counted):
            continue
        means, rises = (values[1:] + values[:-1]) / 2, np.convolve(np.pad(steps, 2, "edge"), np.ones(5) / 5, "valid")
        # Growth may outrun any scatter but that of counting itself.
        variances = 2 * (means * is_counted + (_SCATTER * means * (not is_early)) ** 2)
        is_noisy = variances > 0
        scores = (rises[is_noisy] + is_counted / 2) / np.sqrt(variances[is_noisy])
        falls, expected = falls + int((steps < 0).sum()), expected + _upper_tails(scores).sum()
    if 5 * falls >= expected:
        return None
    from scipy import special

    return (falls, expected) if special.pdtr(falls, expected) < _DOUBT else None


def _upper_tails(scores: np.ndarray) -> np.ndarray:
    from scipy import special

    return special.ndtr(-scores)


def _is_early_growth(values: np.ndarray) -> bool:
    """Whether a series grows exponentially through its middle half. A running total's growth soon slows."""
    quarter = (len(values) - 1) // 4
    first, middle, last = (values[i * quarter - 1 : i * quarter + 2].mean() + 0.5 for i in (1, 2, 3))
    earlier, later = math.log(middle / first), math.log(last / middle)
    return later >= 0.7 * earlier and later >= 0.015 * quarter and last - middle > 1.05 * (middle - first)


def _is_smooth(values: np.ndarray) -> bool:
    """Whether a series has no noise but rounding, as a model's output has none.

    Counting noise in the steps gives their fifth differences 252 times their variance. Rounding gives 77.
    """
    steps = np.convolve(abs(np.diff(values)), np.ones(6) / 6, "valid")
    if (values % 1).any():
        return bool(np.median(abs(np.diff(values, 6)) / (steps + 1e-300)) < 0.05)
    return bool(np.median(abs(np.diff(values, 6)) / np.sqrt(77 * 4 + 252 * steps / 16)) < 0.67)


def differences(totals: np.ndarray, corrections: str | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For one group's totals in order: the positions of the two that each count lies between, and the counts."""
    kept = np.arange(len(totals))
    if corrections == "earlier":
        totals = np.minimum.accumulate(totals[::-1])[::-1]
    elif corrections == "later":
        kept = np.flatnonzero(totals == np.maximum.accumulate(totals))
    counts = np.diff(totals[kept])
    return kept[:-1][counts >= 0], kept[1:][counts >= 0], counts[counts >= 0]
