"""What a line list, or a table's vintages, say of the delay in reporting.

Of the events that are known at a later age, each was known at an earlier one with a chance that is the ratio of the
two shares. That holds however many are still to come, so a product of such binomials allows for right truncation.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ...backend.arrays import Value, share_of
from ...io.report_history import CaseDelays, EarlierCounts
from .reporting_curve import AGES, Curve, period_weights

# The pairs of ages that are kept of vintages. A fixed number keeps next week's program the same.
_PAIRS = 128
# Any report may come at any age with this chance, so that one mistyped date cannot rule a delay out.
_STRAY = 1e-6
# The candidates for the daily variance of the drift in the log odds of a later report, and for overdispersion.
_DRIFTS, _DISPERSIONS = np.append(0.0, np.geomspace(1e-5, 0.1, 13)), np.geomspace(1, 32, 16)
# What either must add to the log-likelihood, to be believed.
_LEAST_GAIN = 2.0
# At each age, a delay's family that is seen to be wrong still counts for so many reports.
_FAMILY_WORTH = 10


class DelayEvidence(NamedTuple):
    """Pairs of ages, as weights on the curve, and the reports that came by the `earlier` and between the two."""

    earlier: Float[Value, "pairs ages"]
    later: Float[Value, "pairs ages"]
    by_earlier: Float[Value, "pairs groups"]
    between: Float[Value, "pairs groups"]

    def log_likelihood(self, curve: Curve) -> Value:
        earlier, later = self.earlier @ curve, self.later @ curve
        ratio = jnp.clip(share_of(earlier, jnp.where(later > 1e-18, later, 0.0)), 0.0, 1.0)
        return (self.by_earlier * jnp.log(ratio + _STRAY) + self.between * jnp.log(1 - ratio + _STRAY)).sum()


def _triangle(cases: CaseDelays, groups: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The reports by the earlier of two neighbouring `AGES`, and between them; and the days since the later.

    Each is shaped (pairs, days of events, groups), and is 0 where a day is not yet so old.
    """
    days, day = np.unique(cases.longest, return_inverse=True)
    arrived, days_ago = np.zeros((len(AGES) + 1, len(days), groups)), (days - AGES[:, None])[..., None]
    np.add.at(arrived, (np.searchsorted(AGES, cases.delay), day, cases.group % groups), 1)
    arrived = arrived[:-1] * (days_ago >= 0)
    return arrived.cumsum(0)[:-1] * (days_ago[1:] >= 0), arrived[1:], np.maximum(days_ago[1:], 0).astype(int)


def weights_by_day(cases: CaseDelays) -> np.ndarray:
    """What a day's reports say of the delay now, by the days since, where those of a steady delay would say 1.

    Each day's delays are scored against those of all days. The scores are taken to follow a random walk, with
    overdispersed noise, and a Kalman filter integrates that out: it discounts all that it knows at each step.
    """
    by_earlier, between, days_ago = _triangle(cases, 1)
    known = by_earlier + between
    hazards = between.sum(1, keepdims=True) / np.maximum(known.sum(1, keepdims=True), 1)
    scores, information = (
        np.bincount(days_ago.ravel(), each.ravel(), int(cases.longest.max(initial=0)) + 1)
        for each in (between - hazards * known, hazards * (1 - hazards) * known)
    )
    drift, dispersion = (each.ravel() for each in np.meshgrid(_DRIFTS, _DISPERSIONS))
    mean, variance = np.zeros(len(drift)), np.full(len(drift), 10.0)
    gain, discounts = -_LEAST_GAIN * (1.0 * (drift > 0) + (dispersion > 1)), []
    for score, amount in zip(scores[::-1], information[::-1], strict=True):
        discounts.append(variance / (variance + drift))
        variance = variance + drift
        # With less, a score is too far from normal.
        if amount > 0.25:
            error, total = score / amount - mean, variance + dispersion / amount
            gain -= (np.log(total) + error**2 / total) / 2
            mean, variance = mean + error * variance / total, variance * (1 - variance / total)
    best = gain.argmax()
    return np.append(1.0, np.cumprod(np.array(discounts)[:0:-1, best])) / dispersion[best]


def of_cases(cases: CaseDelays, groups: int) -> DelayEvidence:
    """The evidence of a line list. With one group, that of all of them together."""
    *counts, days_ago = _triangle(cases, groups)
    weights, each = weights_by_day(cases)[days_ago], np.eye(len(AGES))
    return DelayEvidence(each[:-1], each[1:], *((weights * x).sum(1) for x in counts))


def reshaped(curve: np.ndarray, cases: CaseDelays) -> np.ndarray:
    """A fitted `curve`, unless the delays show at the 1% level that its shape is wrong: then one that follows them."""
    from scipy import special

    ratio = np.clip(curve[:-1] / np.maximum(curve[1:], 1e-30), _STRAY, 1 - _STRAY)
    by_earlier, between = (each.sum(1) for each in _triangle(cases, curve.shape[1])[:2])
    variances = (by_earlier + between) * ratio * (1 - ratio)
    # With less, a count is too far from normal.
    is_tested = variances > 2
    squares = (between * ratio - by_earlier * (1 - ratio))[is_tested] ** 2 / variances[is_tested]
    if not len(squares) or special.chdtrc(len(squares), squares.sum()) > 0.01:
        return curve
    *_, by_earlier, between = of_cases(cases, curve.shape[1])
    ratio = (by_earlier + _FAMILY_WORTH * ratio) / (by_earlier + between + _FAMILY_WORTH)
    return np.vstack([curve[-1:], ratio[::-1]]).cumprod(0)[::-1]


def of_vintages(
    counts: EarlierCounts, ages: np.ndarray, lengths: np.ndarray, growth: np.ndarray, group: np.ndarray, groups: int
) -> DelayEvidence:
    """The evidence of each count beside its next vintage. `counts` has the current too; the rest are by observation.

    Real revisions go both ways, and hit many counts at once. So each pair of ages counts for as many independent
    reports as would make its ratio as uncertain as its scatter between the counts, or between the vintages, shows.
    """
    order = np.lexsort((-counts.days_ago, counts.observation))
    at, ago, count = (each[order] for each in counts)
    first = np.flatnonzero((at[1:] == at[:-1]) & (ages[at] + lengths[at] > ago)[:-1])
    at, before, after = at[first], count[first], count[first + 1]
    keys = np.stack([ages[at] - ago[first], ages[at] - ago[first + 1], lengths[at]], 1)
    keys, pair = np.unique(keys, axis=0, return_inverse=True)
    size = max(len(keys), _PAIRS) * groups
    cell, vintage = pair.ravel() * groups + group[at] % groups, np.unique(ago[first], return_inverse=True)[1]

    def summed(values: np.ndarray) -> np.ndarray:
        return np.bincount(cell, values, size)

    total = np.maximum(summed(after), 1e-9)
    ratio = summed(before) / total
    errors, by_vintage = before - ratio[cell] * after, np.zeros((2, size, vintage.max(initial=0) + 1))
    np.add.at(by_vintage[0], (cell, vintage), errors)
    by_vintage[1, cell, vintage] = 1
    scatters = (summed(errors**2), summed(after > 0)), ((by_vintage[0] ** 2).sum(1), by_vintage[1].sum(1))
    scatter = np.maximum(*(squares * n / np.maximum(n - 1, 1) for squares, n in scatters))
    # Revisions that cancel out still show that few reports are late: no more than their standard error.
    late = np.maximum(abs(1 - ratio) * total, np.sqrt(scatter))
    chance = np.clip((late + 0.5) / (total + 1), 0, 1 - 0.5 / (total + 1))
    binomial = total * chance * (1 - chance)
    reports, ratio = summed(after) * binomial / np.maximum(scatter, binomial), np.clip(ratio, 0, 1)
    rates = np.bincount(pair.ravel(), after * growth[at]) / np.maximum(np.bincount(pair.ravel(), after), 1e-9)
    weights = np.zeros((2, _PAIRS, len(AGES)))
    for side, own in zip(weights, keys[:_PAIRS].T[:2], strict=True):
        evenly, tilt = period_weights(own, keys[:_PAIRS, 2])
        side[: len(own)] = evenly + rates[:_PAIRS, None] * tilt
    by_earlier, between = ((reports * each).reshape(-1, groups)[:_PAIRS] for each in (ratio, 1 - ratio))
    return DelayEvidence(weights[0], weights[1], by_earlier, between)
