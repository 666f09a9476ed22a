"""Fitting polynomials, piece by piece, to a function of time that can only be called."""

import bisect
import itertools
import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ...model.timeline import Timeline

DEGREE = 6
# A piece is within the first share of its own size, plus the second of the function's peak, at every time sampled.
_OF_PIECE, _OF_PEAK = 1e-6, 1e-9
_NODES = np.cos(np.pi * (np.arange(2 * DEGREE) + 0.5) / (2 * DEGREE))


class Sample(NamedTuple):
    """The numbers that the function gave, the `form` of expression that held them, and the decisions that it took."""

    form: int
    decisions: Hashable
    numbers: Float[np.ndarray, "numbers"]


class Piece(NamedTuple):
    """A polynomial over a span of time, in powers from 0 of a variable that runs from -1 to 1 over it."""

    start: float
    stop: float
    form: int
    coefficients: Float[np.ndarray, "powers numbers"]


def sample_times(timeline: Timeline, is_hourly: bool = False) -> Float[np.ndarray, "times"]:
    """More often than daily, and off the round numbers at which a function is likely to jump."""
    span = timeline.stop - timeline.start
    days = 365.25 * span / timeline.year
    count = max(min(math.ceil((25 if is_hourly else 1.5) * days), 40_000), timeline.steps, 512)
    return timeline.start + span * (np.arange(count) + 1 / math.e) / count


class PiecewiseFit:
    """A piece ends where the decisions change, where the numbers jump, or where a polynomial would stray from them."""

    def __init__(
        self, sample: Callable[[float], Sample], timeline: Timeline, times: Float[np.ndarray, "times"]
    ) -> None:
        self._sample, self._timeline, self._points = sample, timeline, timeline.points
        self._times = times.tolist()
        self.samples = {time: sample(time) for time in self._times}
        self.cuts: list[float] = []
        self._spacing = self._times[1] - self._times[0]
        self._gap = 1e-11 * max(abs(timeline.start), abs(timeline.stop))
        self._peaks: dict[int, Float[np.ndarray, "numbers"]] = {}
        for form in {each.form for each in self.samples.values()}:
            numbers = np.array([x.numbers for x in self.samples.values() if x.form == form])
            self._peaks[form] = np.nan_to_num(abs(numbers), posinf=0).max(0)

    def pieces(self, most: int) -> list[Piece] | None:
        """None if more than `most` are needed."""
        pieces: list[Piece] = []
        waiting = [(self._timeline.start, self._timeline.stop)]
        while waiting and len(self.cuts) <= most:
            start, stop = waiting.pop()
            if stop - start <= 10 * self._gap:
                continue
            found = self._fitted(start, stop)
            if not isinstance(found, Piece):
                waiting += [(found, stop), (start, found)]
                self.cuts.append(found)
            elif pieces and _goes_on(pieces[-1], found):
                pieces[-1] = pieces[-1]._replace(stop=stop)
            else:
                pieces.append(found)
        return None if waiting else pieces

    def turns(self, pieces: list[Piece]) -> list[float]:
        """The starts of those pieces that the function itself marks, by a decision or by a step between constants."""

        def decisions(each: Piece) -> Hashable:
            return self._at(each.start + 4 * self._gap)[:2]

        return [
            after.start
            for before, after in itertools.pairwise(pieces)
            if len(before.coefficients) == len(after.coefficients) == 1 or decisions(before) != decisions(after)
        ]

    def _at(self, time: float) -> Sample:
        if time not in self.samples:
            self.samples[time] = self._sample(time)
            bisect.insort(self._times, time)
        return self.samples[time]

    def _fitted(self, start: float, stop: float) -> Piece | float:
        """The piece, or else the time at which to cut it."""
        first, last = start + 4 * self._gap, stop - 4 * self._gap
        opening, _ = self._at(first), self._at(last)
        for extra in ((), (first + last) / 2 + (last - first) / 2 * _NODES):
            for time in extra:
                self._at(float(time))
            lowest, highest = (bisect.bisect_left(self._times, x) for x in (first, last))
            for index in range(lowest, highest):
                if self.samples[self._times[index + 1]][:2] != opening[:2]:
                    return self._located(self._times[index], self._times[index + 1], lambda x: x[:2] == opening[:2])
            times = self._times[lowest : highest + 1]
            numbers = np.array([self.samples[time].numbers for time in times])
            is_constant = ((numbers == numbers[0]) | np.isnan(numbers)).all(0)
            if is_constant.all():
                return Piece(start, stop, opening.form, numbers[:1])
        powers = np.vander((2 * np.array(times) - start - stop) / (stop - start), DEGREE + 1, increasing=True)
        changing = np.where(is_constant, 0.0, numbers)
        coefficients = np.linalg.lstsq(powers, changing, rcond=None)[0]
        scale = _OF_PIECE * abs(changing).max(0) + _OF_PEAK * self._peaks.get(opening.form, 0.0) + 1e-300
        # An error matters as much as it lasts, which ends the cutting at a bend that no decision shows.
        if (abs(powers @ coefficients - changing) <= scale * max(1, self._spacing / (stop - start))).all():
            coefficients[0] = np.where(is_constant, numbers[0], coefficients[0])
            return Piece(start, stop, opening.form, coefficients)
        jump = self._jump(times, changing / scale)
        return self._roundest(start + (stop - start) / 4, stop - (stop - start) / 4) if jump is None else jump

    def _jump(self, times: list[float], numbers: Float[np.ndarray, "times numbers"]) -> float | None:
        """The time of a jump that no decision shows. Unlike a slope, it stays as large between closer times."""
        index, column = np.unravel_index(abs(np.diff(numbers, axis=0)).argmax(), (len(times) - 1, numbers.shape[1]))
        low, high = times[index], times[index + 1]
        before, after = (self.samples[time] for time in (low, high))

        def share(sample: Sample) -> float:
            if sample.form != before.form:
                return math.nan
            return float((sample.numbers - before.numbers)[column] / (after.numbers - before.numbers)[column])

        if not abs(share(self._at((low + high) / 2)) - 0.5) > 0.3:
            return None
        time = self._located(low, high, lambda sample: share(sample) < 0.5)
        sides = (
            [share(self._at(time + side * self._gap)) for side in (-4, 4)] if times[0] < time < times[-1] else [0, 0]
        )
        return time if sides[1] - sides[0] > 0.5 else None

    def _located(self, low: float, high: float, is_before: Callable[[Sample], bool]) -> float:
        """A time of change between these, by bisection. Most are round numbers, so those are tried first."""
        gap, guesses = self._gap, 3
        while high - low > 4 * gap:
            guesses -= 1
            reach = 2 * gap if guesses > 0 else max((high - low) / 3, 2 * gap)
            time = self._roundest(low + reach, high - reach)
            if not is_before(self._at(time - gap)):
                high = time - gap
            elif is_before(self._at(time + gap)):
                low = time + gap
            else:
                return time
        return (low + high) / 2

    def _roundest(self, low: float, high: float) -> float:
        """A time point between these, which costs a solver nothing, or else the number with the fewest digits."""
        middle = (low + high) / 2
        point = float(self._points[round((middle - self._timeline.start) / self._timeline.dt)])
        return next((x for x in (point, *(round(middle, digits) for digits in range(13))) if low <= x <= high), middle)


def _goes_on(before: Piece, after: Piece) -> bool:
    is_same = before.form == after.form and np.array_equal(before.coefficients, after.coefficients)
    return is_same and len(before.coefficients) == 1
