"""How far the reports of the last weeks strayed from the fitted delay, which a nowcast's must be allowed to as well.

Real cases are not reported independently: they come in batches, districts differ, and no family has quite the right
shape. Where the data agree with the delay, what is found here is about zero.
"""

from typing import NamedTuple

import numpy as np

from ...io.report_history import EarlierCounts
from .completeness import IncompleteCounts
from .delay_evidence import weights_by_day
from .reporting_curve import period_weights

# Revisions grow with a count by this power, between those of independent errors and of a common factor.
_POWER = 0.75
_MOST_VARIANCE = 2.0
# The other groups' revisions count for so many of a group's own.
_POOLED = 8


def log_odds(shares: np.ndarray) -> np.ndarray:
    shares = np.clip(shares, 1e-12, 1 - 1e-12)
    return np.log(shares) - np.log1p(-shares)


class PastCounts(NamedTuple):
    """Counts as they were `then`, at an `age` in days, and as they are `now`.

    Attributes:
        share: The share that the delay gives for then.
        ratio: That, over the share that it gives for now.
        occasion: A number that is the same for the groups of one period on one day.
        group: Its group in the data.
        weight: How much each says of today's reporting, which is under 1 if the delay drifts.
    """

    then: np.ndarray
    now: np.ndarray
    age: np.ndarray
    days_ago: np.ndarray
    share: np.ndarray
    ratio: np.ndarray
    occasion: np.ndarray
    weight: np.ndarray
    group: np.ndarray

    @classmethod
    def of(cls, counts: IncompleteCounts, days: int, curve: np.ndarray, growth: np.ndarray) -> "PastCounts":
        """From the vintages, and from a line list's last `days`. `curve` and `growth` are the fit's means."""
        history = counts.delay.history
        at, ago, then = EarlierCounts.joined([history.earlier_lists(days), history.earlier_vintages])
        observed, column = history.aligned.observed, history.aligned.observed.group[at] % curve.shape[1]

        def shares(ages: np.ndarray) -> np.ndarray:
            periods, own = np.unique(ages + 1j * counts.lengths[at], return_inverse=True)
            evenly, tilt = (period_weights(periods.real, periods.imag) @ curve)[:, own, column]
            return evenly + tilt * growth[at]

        ages = counts.ages[at] - ago
        before, after = shares(ages), shares(counts.ages[at])
        occasion = np.unique(ages + 1j * ago, return_inverse=True)[1]
        by_day = np.ones(1) if history.cases is None else weights_by_day(history.cases)
        weight = by_day[np.minimum(ago, len(by_day) - 1).astype(int)] / by_day[0]
        ratio = before / np.maximum(after, 1e-12)
        past = cls(then, observed.values[at], ages, ago, before, ratio, occasion, weight, observed.group[at])
        # A count that is still far from complete is no yardstick.
        return cls(*(each[(after > 0.5) & (before > 0)] for each in past))

    @property
    def has_fallen(self) -> bool:
        return bool((self.now < self.then).any())

    def variances(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the log odds of being reported, near each of these shares: what all groups have in common, and the rest.

        They are the moment estimates, from the errors beyond the binomial's and from their products between groups.
        """
        slopes = self.ratio * (1 - self.ratio)
        errors, sizes = self.then - self.now * self.ratio, self.now * slopes
        count = np.bincount(self.occasion)
        middles, weights = (
            np.bincount(self.occasion, x) / np.maximum(count, 1) for x in (log_odds(self.share), self.weight)
        )
        levels, nearest = np.unique(np.round(log_odds(shares), 1), return_inverse=True)
        nearness = weights * np.exp(-((np.clip(levels, -4, 4)[:, None] - middles) ** 2) / 2)

        def variance(excess: np.ndarray, scale: np.ndarray) -> np.ndarray:
            # The 1 keeps a few small counts from giving any variance at all.
            found = np.log1p(np.maximum(nearness @ excess, 0) / (nearness @ scale + 1))
            return np.minimum(found, _MOST_VARIANCE)[nearest]

        def summed(values: np.ndarray) -> np.ndarray:
            return np.bincount(self.occasion, values, len(count))

        whole = variance(summed(errors**2 - sizes), summed(sizes * (sizes - slopes)))
        common = variance(*(summed(each) ** 2 - summed(each**2) for each in (errors, sizes)))
        return common, np.maximum(whole - common, 0)

    def revised(self, totals: np.ndarray, ages: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draws of complete counts, with revisions like those that counts of the same age went on to have.

        A draw takes those of all its groups from one earlier vintage, since they often move together. Groups
        have their own habits, so the more vintages there are, the more often each takes its own revision there.
        """
        totals, luck, known = totals.copy(), rng.random(len(totals)), np.unique(self.age)
        scaled_up = self.then / self.ratio
        scales = ((self.now + scaled_up) / 2 + 1) ** _POWER
        errors, by_chance = (self.now - scaled_up) / scales, self.now * (1 / self.ratio - 1) / scales**2
        for age in np.unique(ages):
            pool = np.flatnonzero(self.age == known[abs(known - age).argmin()])
            pool = pool[np.argsort(self.days_ago[pool], kind="stable")]
            # The draws have what chance alone would give.
            kept = np.sqrt(max(1 - by_chance[pool].sum() / max(len(pool) * errors[pool].var(), 1e-12), 0))
            _, firsts, sizes = np.unique(self.days_ago[pool], return_index=True, return_counts=True)
            vintage, own = (luck * len(firsts)).astype(int)[:, None], totals[:, ages == age]
            others = errors[pool[firsts[vintage] + rng.integers(sizes[vintage], size=own.shape)]]
            by_group = np.full((len(firsts), max(groups.max(), self.group.max()) + 1), np.nan)
            by_group[np.repeat(np.arange(len(firsts)), sizes), self.group[pool]] = errors[pool]
            habits = by_group[vintage, groups[ages == age]]
            is_own = (rng.random(own.shape) * (len(firsts) + _POOLED) > _POOLED) & ~np.isnan(habits)
            mean = errors[pool].mean()
            # A few vintages understate how large a revision can be, so their scale is drawn as a Student's t has it.
            scale = np.sqrt((len(firsts) + 2) / rng.chisquare(len(firsts) + 2, (len(own), 1)))
            drawn = mean + kept * scale * (np.where(is_own, habits, others) - mean)
            totals[:, ages == age] = np.maximum(np.round(own + drawn * (own + 1) ** _POWER), 0)
        return totals
