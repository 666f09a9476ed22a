"""When the filter stops to look at the data, and what it reads there."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from ...model.timeline import ON_POINT, Timeline
from ..comparison import DataComparison

# Each particle holds its results for this many steps at most.
_LONGEST_SPAN = 32


class Reading(NamedTuple):
    """What the filter reads of one series at each stop.

    A flow's periods may overlap, or differ between groups, so each observation reads one of several lanes of totals.

    Attributes:
        observations: The indices of the observations made there, padded.
        is_real: Which of those are not padding.
        lanes: The lane that each reads.
        restarts: Which totals have begun since the last stop.
    """

    observations: Int[np.ndarray, "stops most"]
    is_real: Bool[np.ndarray, "stops most"]
    lanes: Int[np.ndarray, "stops most"]
    restarts: Bool[np.ndarray, "stops lanes"]


class Timetable(NamedTuple):
    """The filter's stops, `length` steps apart, from before the first step to the last observation."""

    length: int
    is_observed: Bool[np.ndarray, " stops"]
    readings: tuple[Reading, ...]

    @property
    def steps(self) -> np.ndarray:
        return self.length * np.arange(len(self.is_observed))


def timetable(timeline: Timeline, comparisons: list[DataComparison]) -> Timetable:
    """`timeline` includes any burn-in."""
    periods = [_periods(timeline, each) for each in comparisons]
    common = math.gcd(*np.unique(np.concatenate(periods)).tolist()) or 1
    length = max(each for each in range(1, _LONGEST_SPAN + 1) if common % each == 0)
    stops = max(int(each.max()) for each in periods) // length + 1
    readings = tuple(_reading(each // length, stops) for each in periods)
    return Timetable(length, np.any([each.is_real.any(1) for each in readings], 0), readings)


def _periods(timeline: Timeline, comparison: DataComparison) -> Int[np.ndarray, "observations 2"]:
    """The time points at which each observation begins and ends, which are the same for a state."""
    aligned = comparison.aligned
    times = np.column_stack([aligned.starts, aligned.observed.times])
    points = (times - timeline.start) / timeline.dt
    is_between = abs(points - points.round()) > 1e3 * ON_POINT
    for index in np.flatnonzero(is_between.any(1))[:1]:
        end = int(is_between[index, 1])
        raise ValueError(
            f"{comparison.cell(index)} {'at' if end else 'for the time from'} {timeline.label(times[index, end])}, "
            f"which is between two steps of dt = {timeline.dt:g}. A stochastic run cannot be interpolated, so "
            "choose a dt and a start that put a time point at each time in the data."
        )
    return points.round().astype(int)


def _reading(periods: np.ndarray, stops: int) -> Reading:
    distinct, which = np.unique(periods, axis=0, return_inverse=True)
    free_from, lanes = list[int](), np.empty(len(distinct), int)
    for index, (start, end) in enumerate(distinct):
        lanes[index] = next((lane for lane, free in enumerate(free_from) if free <= start), len(free_from))
        free_from[lanes[index] : lanes[index] + 1] = [end]
    restarts = np.zeros((stops + 1, len(free_from)), bool)
    restarts[distinct[:, 0] + 1, lanes] = True
    counts, order = np.bincount(periods[:, 1], minlength=stops), np.argsort(periods[:, 1], kind="stable")
    is_real = np.arange(counts.max()) < counts[:, None]
    observations = np.zeros(is_real.shape, int)
    observations[is_real] = order
    return Reading(observations, is_real, lanes[which.ravel()][observations], restarts[:-1])
