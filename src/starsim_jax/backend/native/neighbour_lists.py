"""Lists of each agent's neighbours from a list of ties, in no more memory than the lists take."""

from typing import Any

from .intrinsics import compiled, floats, ints


@compiled
def _sort(neighbours: Any, weights: Any, is_weighted: bool, start: int, stop: int) -> None:
    """Shell's sort, by neighbour and then by weight, so that repeats of a tie are in one order at both its ends."""
    gap = 1
    while 9 * gap < stop - start:
        gap = 3 * gap + 1
    while gap:
        for i in range(start + gap, stop):
            neighbour, weight, j = neighbours[i], weights[i] if is_weighted else 0.0, i
            while j - gap >= start and (
                neighbours[j - gap] > neighbour
                or (is_weighted and neighbours[j - gap] == neighbour and weights[j - gap] > weight)
            ):
                neighbours[j] = neighbours[j - gap]
                if is_weighted:
                    weights[j] = weights[j - gap]
                j -= gap
            neighbours[j] = neighbour
            if is_weighted:
                weights[j] = weight
        gap //= 3


def neighbour_lists(
    edges: int, given: int, count: int, agents: int, ends: int, is_simple: int, starts: int, lists: int, weights: int
) -> int:
    """Fills `starts`, which must be zeros, `lists` and `weights`, and returns the number of entries.

    Each of the `count` ties is listed at its first end or, if `ends` is 2, at both. Loops are left out, and with
    `is_simple`, repeats too. `given` and `weights` are null without weights.
    """
    pairs, offsets, neighbours, strengths = ints(edges), ints(starts), ints(lists), floats(weights)
    for i in range(count):
        if pairs[2 * i] != pairs[2 * i + 1]:
            for end in range(ends):
                offsets[pairs[2 * i + end]] += 1
    for agent in range(agents):
        offsets[agent + 1] += offsets[agent]
    for i in range(count):
        if pairs[2 * i] != pairs[2 * i + 1]:
            for end in range(ends):
                offsets[pairs[2 * i + end]] -= 1
                neighbours[offsets[pairs[2 * i + end]]] = pairs[2 * i + 1 - end]
                if given:
                    strengths[offsets[pairs[2 * i + end]]] = floats(given)[i]
    for agent in range(agents):
        _sort(neighbours, strengths, given != 0, offsets[agent], offsets[agent + 1])
    if is_simple:
        kept = 0
        for agent in range(agents):
            start, offsets[agent] = offsets[agent], kept
            for i in range(start, offsets[agent + 1]):
                if kept == offsets[agent] or neighbours[i] != neighbours[kept - 1]:
                    neighbours[kept] = neighbours[i]
                    kept += 1
        offsets[agents] = kept
    return offsets[agents]
