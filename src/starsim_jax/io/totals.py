"""Totals that stand in the data beside their parts. A likelihood must not count those people twice."""

from typing import NamedTuple

import numpy as np


def sums_of_parts(
    values: np.ndarray, times: np.ndarray, keys: np.ndarray, membership: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each observation, the sum of those at its time that are parts of it, and the model's groups in those."""
    sizes, sums = membership.sum(0), np.zeros(len(values))
    covered = np.zeros((len(values), len(membership)), bool)
    for key in np.flatnonzero(sizes > sizes.min()):
        is_part = ((membership[:, key] @ membership == sizes) & (sizes < sizes[key]))[keys]
        for index in np.flatnonzero(keys == key):
            parts = np.flatnonzero(is_part & (times == times[index]))
            covers = membership[:, keys[parts]]
            covered[index] = covers.any(1)
            # Where parts overlap, as with subtotals, each group takes the mean of its shares of them.
            inside = covers[covered[index]]
            sums[index] = (inside @ (values[parts] / sizes[keys[parts]]) / inside.sum(1)).sum()
    return sums, covered


def are_mostly_given(values: np.ndarray, parts: np.ndarray, keys: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Which totals would repeat more than they add, since their parts hold over half of them.

    Those that lack the same parts are judged together, so that chance does not choose among them.
    """
    is_given, kinds = np.zeros(len(values), bool), dict[tuple[int, bytes], list[int]]()
    for index in np.flatnonzero(covered.any(1)).tolist():
        kinds.setdefault((keys[index], covered[index].tobytes()), []).append(index)
    for alike in kinds.values():
        is_given[alike] = parts[alike].sum() > values[alike].sum() / 2
    return is_given


class Remainders(NamedTuple):
    """`taken` pairs each total with an observation that it has lost."""

    values: np.ndarray
    keys: np.ndarray
    labels: list[str]
    membership: np.ndarray
    taken: tuple[tuple[int, int], ...]


def remainders(
    values: np.ndarray, periods: np.ndarray, keys: np.ndarray, labels: list[str], membership: np.ndarray
) -> Remainders:
    """Each total less the parts that are given for its period, as an observation of the groups that are left."""
    values, keys, labels, groups = values.copy(), keys.copy(), list(labels), list(membership.T > 0)
    sizes, taken = membership.sum(0)[keys], []
    for total in (index for index in np.argsort(sizes, kind="stable").tolist() if sizes[index] > sizes.min()):
        left = groups[keys[total]]
        for part in np.flatnonzero((periods == periods[total]).all(1) & (sizes < sizes[total])).tolist():
            if (groups[keys[part]] <= left).all() and (groups[keys[part]] < left).any():
                left = left & ~groups[keys[part]]
                values[total] -= values[part]
                taken.append((total, part))
        if not any((left == each).all() for each in groups):
            lost = " and ".join(labels[keys[part]] for whole, part in taken if whole == total)
            groups, labels = [*groups, left], [*labels, f"{labels[keys[total]]} but {lost}"]
        keys[total] = next(key for key, each in enumerate(groups) if (left == each).all())
    return Remainders(values, keys, labels, np.array(groups, float).T, tuple(taken))
