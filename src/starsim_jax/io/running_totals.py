"""Running totals: telling them from counts, and taking their differences."""

import re
from collections.abc import Iterable

import numpy as np

from .tables import camel_words

CORRECTIONS = ("earlier", "later", "missing")
_TITLE = re.compile(
    r"\b(n?cumul\w*|cum(sum|cases?|deaths?|(inc|inf|conf|hosp|adm|pos|test)\w*)?|cml|"
    r"accumulat\w+|a[ck]umula\w+|kumul\w+|running (total|sum|count)s?|"
    r"(total )?(to date|so far)|ytd)\b"
)
_DENIED = re.compile(r"\b(non|not|de) ?cumul")
# An untitled series is judged only if it is this long, and rises this often.
_LEAST_ROWS, _LEAST_RISES = 10, 5
# Real counts scatter by this share of their mean, or more, however large they are.
_SCATTER = 0.1
# The chance of so few falls must be under this. It is overstated, as a rise makes a fall likelier next.
_DOUBT = 0.025
# The log of the odds at which the noise of a series is that of a total.
_LOG_ODDS = 1.5
# A place may have this many cases on its first day.
_FEW = 10


def says_cumulative(title: str) -> bool:
    return bool(_TITLE.search(spaced := camel_words(title))) and not _DENIED.search(spaced)


def quantity_in(title: str) -> str:
    """'Cumulative cases' as 'cases'."""
    return " ".join(_TITLE.sub("", camel_words(title)).split())


def surprising_falls(series: Iterable[np.ndarray]) -> tuple[int, float] | None:
    """If series rise as only running totals do: how often they fall, and how often counts of their size would."""
    from scipy import special

    falls, expected = 0, 0.0
    for values in series:
        steps = np.diff(values)
        if len(values) < _LEAST_ROWS or values[-1] <= values[0] or values.min() < 0 or (steps > 0).sum() < _LEAST_RISES:
            continue
        is_early, is_counted = _is_early_growth(values), not (values % 1).any()
        if (_is_smooth(values) and (is_early or not is_counted)) or _subsides(values):
            continue
        means, rises = (values[1:] + values[:-1]) / 2, np.convolve(np.pad(steps, 2, "edge"), np.ones(5) / 5, "valid")
        # Growth may outrun any scatter but that of counting itself.
        variances = 2 * (means * is_counted + (_SCATTER * means * (not is_early)) ** 2)
        is_noisy = variances > 0
        scores = (rises[is_noisy] + is_counted / 2) / np.sqrt(variances[is_noisy])
        falls, expected = falls + int((steps < 0).sum()), expected + special.ndtr(-scores).sum()
    return (falls, expected) if 5 * falls < expected and special.pdtr(falls, expected) < _DOUBT else None


def has_noise_of_totals(series: Iterable[np.ndarray]) -> bool:
    """Whether whole numbers that never fall are likelier as sums of noisy counts than as such counts themselves.

    Growth can outrun any noise, so that neither falls. But a count's noise is gone by the next, and a total's stays.
    """
    judged = [x for x in series if len(x) >= _LEAST_ROWS and (np.diff(x) > 0).sum() >= _LEAST_RISES]
    if any((np.diff(x) < 0).any() or (x % 1).any() or x[0] < 0 for x in judged):
        return False
    noisy = (x for x in judged if not _is_smooth(x))
    return sum(_log_likelihood(np.diff(x)) - _log_likelihood(x[1:]) for x in noisy) > _LOG_ODDS


def _log_likelihood(counts: np.ndarray) -> float:
    """The highest, as negative binomial counts about a smooth curve."""
    from scipy import stats

    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(counts)), min(2 + len(counts) // 10, 12))
    best = -np.inf
    for size in 10.0 ** np.arange(0.5, 7):
        logs = np.log(counts + 0.5)
        for _ in range(4):
            means = np.exp(logs)
            roots = np.sqrt(means / (1 + means / size))
            weights = np.linalg.lstsq(roots[:, None] * basis, roots * (logs + counts / means - 1), None)[0]
            logs = np.clip(basis @ weights, -10, 40)
        best = max(best, stats.nbinom.logpmf(counts, size, size / (size + np.exp(logs))).sum())
    return best


def _is_early_growth(values: np.ndarray) -> bool:
    """Whether a series grows exponentially for three quarters of its length. A running total's growth soon slows."""
    quarter = (len(values) - 1) // 4
    levels = np.array([values[max(i * quarter - 1, 0) : i * quarter + 2].mean() for i in range(4)]) + 0.5
    (opening, earlier, later), (_, rise, next_rise) = np.diff(np.log(levels)), np.diff(levels)
    # An outbreak may open steeply too, as its first cases come through.
    least_gain = 1.05 if opening <= 2 * later else 1.8
    return bool(later >= 0.7 * earlier and later >= 0.015 * quarter and next_rise > least_gain * rise)


def _is_smooth(values: np.ndarray) -> bool:
    """Whether a series has no noise but rounding, as a model's output has none."""
    steps, roughness = np.convolve(abs(np.diff(values)), np.ones(6) / 6, "valid"), abs(np.diff(values, 6))
    # Rounding moves a sixth difference by at most 32. Counting noise in the steps gives it 16 times their deviation.
    allowed = 0.05 * steps if (values % 1).any() else 32 + 3 * np.sqrt(steps)
    return bool((roughness <= allowed).mean() >= 0.75)


def _subsides(values: np.ndarray) -> bool:
    """Whether a series with no noise anywhere comes down from a peak, as the incidence of an endemic model does."""
    after = np.diff(values[values.argmax() :])
    is_exact = abs(np.diff(values, 6)).max() <= 32 + 0.05 * np.diff(values).max()
    return bool(is_exact and (after <= 0).all() and (after < 0).sum() >= 3)


def are_backlogs(steps: np.ndarray, joins: np.ndarray, smallest: np.ndarray) -> np.ndarray:
    """Which steps in a sum of running totals are made by parts that join or leave, and not by a few first cases.

    Args:
        steps: The sum's differences.
        joins: How many more parts it has after each.
        smallest: The least of the parts' totals after each, which one that joins must bring at least.
    """
    if len(steps) < 2:
        return joins != 0
    around = np.arange(len(steps))[:, None] + np.array([-3, -2, -1, 1, 2, 3], int)
    is_inside, around = (around >= 0) & (around < len(steps)), around.clip(0, len(steps) - 1)
    steady = np.where(is_inside & (joins[around] == 0), steps[around], 0).max(1)
    # Among hundreds of counties, some have their first case on every day.
    middle = np.nanmedian(np.where(is_inside, steps[around], np.nan), 1)
    is_large = steps > 2 * np.maximum(steady, middle) + _FEW
    return (joins != 0) & ((steps < 0) | is_large | ((joins > 0) & (smallest > 2 * steady + _FEW)))


def differences(totals: np.ndarray, corrections: str | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For one group's totals in order: the positions of the two that each count lies between, and the counts."""
    kept = np.arange(len(totals))
    if corrections == "earlier":
        totals = np.minimum.accumulate(totals[::-1])[::-1]
    elif corrections == "later":
        kept = np.flatnonzero(totals == np.maximum.accumulate(totals))
    counts = np.diff(totals[kept])
    return kept[:-1][counts >= 0], kept[1:][counts >= 0], counts[counts >= 0]
