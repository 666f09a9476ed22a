"""Draws of the events that are still to be reported, when reporting runs fast or slow and events come in clusters."""

from typing import NamedTuple

import numpy as np

from .past_errors import log_odds

# The fit's covariance is taken from at most so many runs.
_MOST_RUNS = 500


class Reported(NamedTuple):
    """The `known` counts, in order of their `groups` and of time, and the fit's runs of them.

    Attributes:
        means: The complete counts that are expected, shaped (runs, counts).
        shares: The shares of those that are expected to be known.
        sizes: Those of the negative binomial, which for a Poisson are infinite.
    """

    known: np.ndarray
    groups: np.ndarray
    means: np.ndarray
    shares: np.ndarray
    sizes: np.ndarray

    def only(self, chosen: np.ndarray) -> "Reported":
        return Reported(*(each[..., chosen] for each in self))

    def repeated(self, count: int) -> "Reported":
        """With so many runs."""
        rows = np.resize(np.arange(len(self.means)), count)
        return self._replace(means=self.means[rows], shares=self.shares[rows], sizes=self.sizes[rows])

    def strayed(self, offsets: np.ndarray, common: np.ndarray, own: np.ndarray, rng: np.random.Generator) -> "Reported":
        """The runs, had the fit known that the log odds of the shares are off by the `offsets`, and by two normals.

        One is `common` to all the counts, and the other is each group's `own`: these are their variances, by count.
        The counts tell only of a mean times a share, so a lower share means more events. How many more is the
        posterior's response to first order: its covariance, times the change in the slope of the log-likelihood.
        """
        from scipy import special

        seen = self.means * self.shares
        roots = np.sqrt((seen / (1 + seen / self.sizes)).mean(0))
        runs = self.means[:_MOST_RUNS]
        spread = (runs - runs.mean(0)) / np.maximum(runs.mean(0), 1e-12) / np.sqrt(len(runs))
        left, singular, right = np.linalg.svd(spread * roots, full_matrices=False)
        # The share of a change in each direction that the fit would take up. It passes 1 only by the draws' noise.
        taken = np.minimum(singular**2, 1)

        odds = log_odds(self.shares)
        centres = odds + offsets
        # The shift keeps a share's mean about where it was.
        centres += (common + own) * (special.expit(centres) - 0.5)
        loadings = np.vstack([np.sqrt(common), np.sqrt(own) * (self.groups == np.unique(self.groups)[:, None])])
        slopes = loadings * special.expit(-centres).mean(0)
        # What the fit would not take up is what the counts say of the normals.
        untaken = (slopes * roots - (slopes * roots) @ right.T * taken @ right) * roots
        moved = (special.log_expit(centres) - special.log_expit(odds)).mean(0)
        score = slopes @ ((self.known - seen) / (1 + seen / self.sizes)).mean(0) - untaken @ moved
        covariance = np.linalg.inv(np.eye(len(slopes)) + untaken @ slopes.T)
        drawn = centres + rng.multivariate_normal(covariance @ score, covariance, len(odds), method="eigh") @ loadings

        change = (special.log_expit(drawn) - special.log_expit(odds)) * roots
        response = change @ right.T * (singular / np.maximum(singular**2, 1)) @ (left.T @ spread)
        return self._replace(means=self.means * np.exp(-response), shares=special.expit(drawn))

    @property
    def clustering(self) -> float:
        """The correlation of the negative binomial's factors in a group's successive periods, from the residuals."""
        seen, size = (self.means * self.shares).mean(0), np.median(self.sizes, 0)
        variances, is_pair = np.maximum(seen + seen**2 / size, 1e-12), np.diff(self.groups) == 0
        errors, parts = (self.known - seen) / np.sqrt(variances), seen / np.sqrt(size * variances)
        weights = parts[1:] * parts[:-1] * is_pair
        # The 4 is a prior about 0, with a standard deviation of a half.
        return float(np.clip(weights @ (errors[1:] * errors[:-1]) / (weights @ weights + 4), 0, 0.95))

    def completed(self, clustering: float, rng: np.random.Generator) -> np.ndarray:
        """For each run, a draw of what the counts will come to."""
        from scipy import special

        means = self.means
        if np.isfinite(self.sizes).all():
            normals = rng.standard_normal(means.shape)
            for at in np.flatnonzero(np.diff(self.groups) == 0):
                normals[:, at + 1] = clustering * normals[:, at] + np.sqrt(1 - clustering**2) * normals[:, at + 1]
            # A negative binomial is a Poisson whose mean has a gamma factor, of which the reports so far tell.
            gammas = special.gammaincinv(self.sizes + self.known, special.ndtr(normals))
            means = means * gammas / (self.sizes + means * self.shares)
        return (self.known + rng.poisson(means * np.clip(1 - self.shares, 0, 1))).astype(float)
