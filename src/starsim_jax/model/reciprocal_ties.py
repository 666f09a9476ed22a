"""Undirected ties that a list gives from both of their ends."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import refuse


def pair_keys(pairs: np.ndarray, is_directed: bool) -> np.ndarray:
    """One number for each tie, which is the same for those between the same two agents."""
    first, second = pairs.T
    keys = (first if is_directed else np.minimum(first, second)).astype(np.int64)
    keys <<= 31
    keys += second if is_directed else np.maximum(first, second)
    return keys


def is_listed_both_ways(pairs: np.ndarray) -> bool:
    keys = pair_keys(pairs, is_directed=False)
    keys <<= 1
    keys += pairs[:, 0] > pairs[:, 1]
    keys.sort()
    return bool(np.any(keys[1:] ^ keys[:-1] == 1))


def listed_once(
    pairs: np.ndarray, weights: np.ndarray | None, names: Sequence[Any] | None, label: str, times: Any = None
) -> np.ndarray:
    """Which rows to keep: for each two agents, those of the way round that has more, so that true repeats stay.

    With a number for each row's time, that holds at each time.
    """
    keys = pair_keys(pairs, is_directed=False)
    if times is not None:
        keys = np.unique(keys, return_inverse=True)[1] * (times.max(initial=0) + 1) + times
    _, firsts, pair = np.unique(keys, return_index=True, return_inverse=True)
    is_back = pairs[:, 0] > pairs[:, 1]
    rows = [np.bincount(pair, is_back == way) for way in (False, True)]
    if weights is not None:
        totals = [np.bincount(pair, weights * (is_back == way)) for way in (False, True)]
        is_even = np.bincount(pair, ~np.isclose(weights, weights[firsts][pair], rtol=1e-6, atol=0)) == 0
        agree = (np.minimum(*rows) == 0) | is_even | np.isclose(totals[0], totals[1], rtol=1e-6, atol=0)
        for index in np.flatnonzero(~agree)[:1]:
            one, other = (int(end) if names is None else names[end] for end in sorted(pairs[firsts[index]]))
            refuse(
                ValueError(
                    f"In {label}, the tie between {one!r} and {other!r} has the weight {totals[0][index]:g} one way "
                    f"round and {totals[1][index]:g} the other. List it once, with the weight that you mean; or, if "
                    "each row is one way for infection to go, give direction='forward' or 'reverse'."
                )
            )
            return np.ones(len(pairs), bool)
    return is_back == (rows[1] > rows[0])[pair]
