"""Exact laws of small stochastic epidemics, by dynamic programming and master equations."""

import numpy as np
from scipy import stats


def final_sizes(people, seeds, beta, gamma):
    """The chances of 0, 1, ... new infections in a continuous-time SIR, from its jump chain."""
    chances = np.zeros((people - seeds + 1, people + 2))
    chances[-1, seeds] = 1
    for s in range(people - seeds, -1, -1):
        infects = beta * s / people / (beta * s / people + gamma)
        for i in range(people - s, 0, -1):
            chances[s - 1, i + 1] += chances[s, i] * infects
            chances[s, i - 1] += chances[s, i] * (1 - infects)
    return chances[::-1, 0]


def chain_binomial(people, seeds, beta, recovery, steps):
    """The chances of each (S, I) after whole steps of a chain-binomial SIR, whose chance of recovery is given."""
    counts = np.arange(people + 1)
    staying = stats.binom.pmf(counts, counts[:, None], 1 - recovery)
    escaping = stats.binom.pmf(counts, counts[:, None, None], np.exp(-beta * counts / people)[:, None])
    chances = np.zeros((people + 1, people + 1))
    chances[people - seeds, seeds] = 1
    for _ in range(steps):
        after = np.zeros((people + 1, 2 * people + 2))
        for s in range(people + 1):
            joint = (chances[s, :, None] * escaping[s, :, : s + 1]).T @ staying
            for left in range(s + 1):
                after[left, s - left : s - left + people + 1] += joint[left]
        chances = after[:, : people + 1]
    return chances


def is_within(samples, expected, errors=4):
    """Whether the mean over the first axis is within some standard errors of `expected`."""
    samples = np.asarray(samples, float)
    return np.all(abs(samples.mean(0) - expected) <= errors * samples.std(0, ddof=1) / np.sqrt(len(samples)) + 1e-9)


def fits(samples, chances):
    """Whether whole numbers from 0 up pass a chi-squared test, with the rare ones pooled."""
    observed, expected = np.bincount(np.asarray(samples, int), minlength=len(chances)), chances * len(samples)
    is_rare = expected < 10
    pooled = [
        np.append(x[~is_rare], x[is_rare].sum())[: None if expected[is_rare].sum() else -1]
        for x in (observed, expected)
    ]
    return len(observed) == len(chances) and stats.chisquare(*pooled, sum_check=False).pvalue > 1e-3
