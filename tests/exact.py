"""Exact laws of small stochastic epidemics, by dynamic programming and master equations."""

import itertools

import numpy as np
from scipy import sparse, stats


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


def is_binomial(count, agents, chance):
    """Whether each count is within four standard errors of the binomial mean."""
    return np.all(abs(np.asarray(count) - agents * chance) <= 4 * np.sqrt(agents * chance * (1 - chance)))


def fits(samples, chances):
    """Whether whole numbers from 0 up pass a chi-squared test, with the rare ones pooled."""
    observed, expected = np.bincount(np.asarray(samples, int), minlength=len(chances)), chances * len(samples)
    is_rare = expected < 10
    pooled = [
        np.append(x[~is_rare], x[is_rare].sum())[: None if expected[is_rare].sum() else -1]
        for x in (observed, expected)
    ]
    return len(observed) == len(chances) and stats.chisquare(*pooled, sum_check=False).pvalue > 1e-3


def forward_algorithm(people, seeds, beta, gamma, times, chance):
    """For a chain-binomial SIR: each time's log-likelihood, and the mean infectious given the data so far and in all.

    `chance(row, infectious, infections)` is that of a row of data, given the infections since the one before.
    """
    s, i = np.array([(s, i) for s in range(people + 1) for i in range(people + 1 - s)]).T
    new = s[:, None] - s
    step = stats.binom.pmf(new, s[:, None], -np.expm1(-beta * i / people)[:, None])
    step *= stats.binom.pmf(i[:, None] + new - i, i[:, None], -np.expm1(-gamma))
    gaps = np.diff(times, prepend=0)
    moves = [np.linalg.matrix_power(step, gap) * chance(row, i, np.maximum(new, 0)) for row, gap in enumerate(gaps)]
    forward, backward = [1.0 * ((s == people - seeds) & (i == seeds))], [np.ones(len(s))]
    for early, late in zip(moves, [*moves[:0:-1], None], strict=True):
        forward.append(forward[-1] @ early)
        backward = backward if late is None else [late @ backward[0], *backward]
    forward, both = np.array(forward), np.array(forward[1:]) * backward
    return np.diff(np.log(forward.sum(1))), forward[1:] @ i / forward[1:].sum(1), both @ i / both.sum(1)


def exactly_observed(table, beta, alpha):
    """The log-likelihood of rows of (time, S, I, R) under a continuous-time SIR, from its master equation."""
    total = 0.0
    for (start, s, i, r), (end, last_s, _, last_r) in itertools.pairwise(table):
        infections, removals = (x.ravel() for x in np.indices((int(s - last_s) + 1, int(last_r - r) + 1)))
        infectious, width = np.maximum(i + infections - removals, 0), removals.max() + 1
        infecting, removing = beta * (s - infections) * infectious, alpha * infectious
        diagonals = [-infecting - removing, (removing * (removals < width - 1))[:-1], infecting[:-width]]
        generator = sparse.diags(diagonals, [0, -1, -width], format="csr")
        total += np.log(sparse.linalg.expm_multiply(generator * (end - start), 1.0 * (infections + removals == 0))[-1])
    return total
