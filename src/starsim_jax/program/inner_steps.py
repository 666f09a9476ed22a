"""The inner step: a step of the sim is taken as several equal ones where a delay, a date or a rate needs it.

Lowering runs once at the declared step and gathers requests, and then again at the step that meets them all.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Value
from ..model.timeline import ON_POINT, Accuracy, Timeline
from .dynamics import acts_on
from .nodes import ONE, Node
from .program import EVERYONE, Program

MOST_STEPS = 500_000
# A date may be moved by this share of the shortest infectious stay, in which an epidemic grows a few times at most.
_DATE_ERROR = {"tolerance": 1 / 2000, "contract": 1 / 200}
# Dates that no grid fits get this many steps in that stay, and in a declared step.
_PER_STAY, _PER_STEP = 50, 20


@dataclass
class InnerSteps:
    """What the parts of a model ask of the inner step.

    Attributes:
        timeline: The declared time axis, with any burn-in.
        accuracy: What the solver promises.
        longest: The longest step allowed.
        per_stay: The fewest steps in the shortest infectious stay.
        dates: Times that should be inner time points.
        preferred: Times that are made time points if that costs little.
    """

    timeline: Timeline
    accuracy: Accuracy
    longest: float = math.inf
    per_stay: float = 0.0
    dates: list[np.ndarray] = field(default_factory=list)
    preferred: list[np.ndarray] = field(default_factory=list)

    @property
    def is_allowed(self) -> bool:
        return self.accuracy != "written"

    @property
    def most(self) -> int:
        """The most inner steps that a declared one may have."""
        return max(MOST_STEPS // self.timeline.steps, 1) if self.is_allowed else 1

    @property
    def finest(self) -> float:
        """The shortest step that could be had."""
        return self.timeline.dt / self.most

    def at_most(self, length: float) -> None:
        """Ask that no step be longer than this."""
        self.longest = min(self.longest, length)

    def follows(self, steps: float) -> None:
        """Ask for this many steps, at least, in the shortest mean stay in an infectious state."""
        self.per_stay = max(self.per_stay, steps)

    def lands_on(self, times: Value) -> None:
        """Ask that these times be time points."""
        self.dates.append(np.ravel(times))

    def prefers(self, times: Value) -> None:
        """Ask for the same, if a step at most four times as fine does it."""
        self.preferred.append(np.ravel(times))

    def count(self, stay: Callable[[], float]) -> int:
        """The fewest inner steps that meet every request. `stay` gives the shortest infectious stay."""
        if not self.is_allowed:
            return 1
        dt, surplus = self.timeline.dt, self.timeline.surplus
        is_too_long = surplus > _DATE_ERROR[self.accuracy] * self.timeline.unrecorded * dt
        dates = self._fractions([*self.dates, np.array([self.timeline.start + surplus * is_too_long])])
        shortest = stay() if self.per_stay or len(dates) else math.inf
        least = min(max(math.ceil(dt * max(1 / self.longest, self.per_stay / shortest) - ON_POINT), 1), self.most)
        every = np.concatenate([dates, self._fractions(self.preferred)])
        for count in range(least, min(4 * least, self.most) + 1):
            if _largest_move(every, count) <= ON_POINT:
                return count
        allowed = min(_DATE_ERROR[self.accuracy] * shortest / dt, 1 / _PER_STEP)
        most = min(max(least, _PER_STEP, math.ceil(_PER_STAY * dt / shortest)), self.most)
        return next((count for count in range(least, most) if _largest_move(dates, count) <= allowed), most)

    def _fractions(self, times: list[np.ndarray]) -> np.ndarray:
        """How far into its step each time of the run is, for those that are between time points."""
        steps = (np.concatenate([np.empty(0), *times]) - self.timeline.start) / self.timeline.dt
        steps = steps[(steps > 0) & (steps < self.timeline.steps)]
        return np.unique((steps[abs(steps - steps.round()) > ON_POINT] % 1).round(9))


def _largest_move(fractions: np.ndarray, count: int) -> float:
    return float(abs(np.minimum((fractions * count).round(), count - 1) / count - fractions).max(initial=0.0))


def nearest_points(timeline: Timeline, times: Value) -> np.ndarray:
    """The number of the time point nearest to each time, of those that start a part of its declared step."""
    steps = (np.asarray(times) - timeline.start) / timeline.dt
    following = timeline.declared_step(steps + ON_POINT * timeline.inner) + 1
    return np.minimum(steps.round(), timeline.inner_step(following) - 1)


def shortest_stay(program: Program, number: Callable[[Node], np.ndarray | None]) -> float:
    """The shortest mean stay in an infectious state, which paces an epidemic. Failing those, in an infected one or any.

    Args:
        program: The program, whose conveyors are as they were declared.
        number: A node's value at the start, or None if that is not known.
    """
    for kind in ("infectious", "infected", None):
        fastest = max(_exit_rates(program, kind, number), default=0.0)
        if 0 < fastest < math.inf:
            return 1 / fastest
    return math.inf


def _exit_rates(program: Program, kind: str | None, number: Callable[[Node], np.ndarray | None]) -> Iterator[float]:
    def largest(node: Node) -> float:
        value = number(node)
        return 0.0 if value is None else float(np.nan_to_num(value, posinf=0.0).max())

    for index, course in enumerate(program.courses):
        exits = [x for x in program.flows if x.course == index and x.timing == "hazard" and x.dest != EVERYONE]
        for state in range(len(course.states)) if kind is None else getattr(course, kind):
            stays = []
            for position, block in ((i, x) for i, x in enumerate(course.blocks) if x.state == state):
                rate = sum(largest(x.rate) for x in exits if x.clock is None and position in acts_on(x, course))
                rate += sum(
                    largest(ONE / x.conveyor.mean) if x.conveyor else largest(x.pace) / x.stages for x in block.clocks
                )
                stays.append((1.0 if block.share is None else largest(block.share) or 1.0, rate))
            if stays and all(rate for _, rate in stays):
                yield sum(share for share, _ in stays) / sum(share / rate for share, rate in stays)
