"""The inner step: a step of the sim is taken as several equal ones where a delay, a date or a rate needs it.

Lowering runs once at the declared step and gathers requests, and then again at the step that meets them all.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from ..backend.arrays import Value
from ..model.scenario import Scenario
from ..model.timeline import ON_POINT, Accuracy, Timeline
from ..program.dynamics import acts_on
from ..program.nodes import Node
from ..program.program import EVERYONE, Check, PeriodicConveyor, Program

MOST_STEPS = 500_000
# Steps in the shortest infectious stay, where something is held for a step, or acts at one end of it.
STEPS_FOR_HELD = {"tolerance": 100, "contract": 20, "written": 0}
# A date may be moved by this share of the shortest infectious stay, in which an epidemic grows a few times at most.
_DATE_ERROR = {"tolerance": 1 / 2000, "contract": 1 / 200}
# And by this share of a step, for an epidemic that is fast though nobody recovers.
_STEP_ERROR = {"tolerance": 1 / 2000, "contract": 1 / 20}
# And by this share of the time in which it grows by a factor of e, since a campaign's outcome moves by as much.
_GROWTH_ERROR = 1 / 200
# Dates that no grid fits get this many steps in that stay, in that time, and in a declared step.
_PER_STAY, _PER_GROWTH, _PER_STEP = 50, 100, 20
# The ODE takes more for them, up to this many steps times compartments in a run.
_MOST_WORK = 20_000_000
_FEW_DATES = 16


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
        limits: The checks that hold a conveyor's dwell time to what its slots can follow.
        landed: The fixed delays of drawn outcomes, whose declared lengths are made whole steps.
    """

    timeline: Timeline
    accuracy: Accuracy
    longest: float = math.inf
    per_stay: float = 0.0
    dates: list[Float[np.ndarray, "_dates"]] = field(default_factory=list)
    preferred: list[Float[np.ndarray, "_dates"]] = field(default_factory=list)
    limits: list[Check] = field(default_factory=list)
    landed: list[Node] = field(default_factory=list)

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

    def count(self, stay: Callable[[], float], size: float = 1.0, growth: Callable[[], float] = float) -> int:
        """The fewest inner steps that meet every request.

        `stay` gives the shortest infectious stay, and `growth` the fastest growth rate. `size` is the cost of a step,
        in compartments.
        """
        if not self.is_allowed:
            return 1
        dt, dates = self.timeline.dt, self._dates_between_points()
        shortest = stay() if self.per_stay or len(dates) else math.inf
        least = min(max(math.ceil(dt * max(1 / self.longest, self.per_stay / shortest) - ON_POINT), 1), self.most)
        every = np.concatenate([dates, self._fractions(self.preferred)])
        for count in range(least, min(4 * least, self.most) + 1):
            if _largest_move(every, count) <= ON_POINT:
                return count
        for count in range(least, min(_PER_STEP, self.most) + 1):
            if _largest_move(dates, count) <= ON_POINT:
                return count
        folds = growth() * dt if len(dates) else 0.0
        allowed = min(_DATE_ERROR[self.accuracy] * shortest / dt, _STEP_ERROR[self.accuracy])
        allowed = min(allowed, _GROWTH_ERROR / folds) if folds else allowed
        needed = max(least, _PER_STEP, _PER_STAY * dt / shortest, _PER_GROWTH * folds)
        affordable = _MOST_WORK / size / self.timeline.steps if self.accuracy == "tolerance" else 0.0
        most = math.ceil(min(max(needed, min(1 / allowed, affordable)), self.most))
        few = dates[:: len(dates) // _FEW_DATES + 1]
        fitting = (n for n in range(least, most) if all(_largest_move(x, n) <= allowed for x in (few, dates)))
        return next(fitting, most)

    def furthest_move(self, count: int) -> float:
        """The furthest that so many inner steps move a date, or 0 if they land on all."""
        moved = _largest_move(self._dates_between_points(), count)
        return moved * self.timeline.dt if moved > ON_POINT else 0.0

    def _dates_between_points(self) -> Float[np.ndarray, "fractions"]:
        surplus = self.timeline.surplus
        is_too_long = surplus > _DATE_ERROR[self.accuracy] * self.timeline.unrecorded * self.timeline.dt
        return self._fractions([*self.dates, np.array([self.timeline.start + surplus * is_too_long])])

    def excess_move(self, count: int, stay: Callable[[], float], growth: Callable[[], float]) -> float:
        """The furthest that so many inner steps move a date, if that is more than the solver's accuracy allows."""
        moved = _largest_move(self._fractions(self.dates), count) * self.timeline.dt
        share = _DATE_ERROR["tolerance"] if self.accuracy == "tolerance" else 1 / _PER_STAY
        beyond = moved - ON_POINT * self.timeline.dt
        return moved if beyond > 0 and (beyond > share * stay() or beyond * growth() > 1 / _PER_GROWTH) else 0.0

    def _fractions(self, times: list[Float[np.ndarray, "_dates"]]) -> Float[np.ndarray, "fractions"]:
        """How far into its step each time of the run is, for those that are between time points."""
        steps = (np.concatenate([np.empty(0), *times]) - self.timeline.start) / self.timeline.dt
        steps = steps[(steps > 0) & (steps < self.timeline.steps)]
        return np.unique((steps[abs(steps - steps.round()) > ON_POINT] % 1).round(9))


def _largest_move(fractions: Float[np.ndarray, "fractions"], count: int) -> float:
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

    for index, disease in enumerate(program.diseases):
        exits = [x for x in program.flows if x.disease_index == index and x.timing == "hazard" and x.dest != EVERYONE]
        for state in range(len(disease.states)) if kind is None else getattr(disease, kind):
            stays = []
            for position, block in ((i, x) for i, x in enumerate(disease.blocks) if x.state == state):
                rate = sum(largest(x.rate) for x in exits if x.chain is None and position in acts_on(x, disease))
                rate += sum(largest(x.exit_rate) for x in block.chains)
                if isinstance(conveyor := block.conveyor, PeriodicConveyor):
                    # The generation time paces a renewal process, and nothing in it changes within a period.
                    rate = min(rate, 0.5 / (conveyor.steps * program.timeline.dt)) * (state not in disease.infectious)
                stays.append((1.0 if block.share is None else largest(block.share) or 1.0, rate))
            if stays and all(rate for _, rate in stays):
                yield sum(share for share, _ in stays) / sum(share / rate for share, rate in stays)


def accuracy_of(scenario: Scenario) -> Accuracy:
    """That of the solver. `"auto"` may have become agents, and a disease may ask for whole steps on its own."""
    if not scenario.as_agents:
        return scenario.accuracy
    return "written" if any(scenario.step_of(each) == "wholestep" for each in scenario.diseases) else "contract"
