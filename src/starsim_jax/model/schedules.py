"""When something happens: by the calendar, after an event, or while a count is high."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from ..errors import CapabilityError, checked_options
from .conditions import Condition, InState
from .expressions import Expr, Function, as_expr, optional_expr
from .timeline import is_date


@dataclass(frozen=True, eq=False)
class Schedule:
    at: tuple[Any, ...] | None = None
    every: Any = None
    start: Any = None
    stop: Any = None

    @property
    def has_rounds(self) -> bool:
        return self.at is not None or self.every is not None

    def __reduce_ex__(self, protocol: Any) -> Any:
        return "EVERY_STEP" if self is EVERY_STEP else super().__reduce_ex__(protocol)


@dataclass(frozen=True, eq=False)
class On:
    event: Any
    delay: Expr | None = None


@dataclass(frozen=True, eq=False)
class Trigger:
    count: Expr
    on: Expr
    off: Expr | None


# A round in each step, whatever its length.
EVERY_STEP = Schedule(every="step")

When: TypeAlias = Schedule | On | Trigger | Expr | None


@checked_options("ss.schedule")
def schedule(at: Any = None, every: Any = None, start: Any = None, stop: Any = None) -> Schedule:
    """Rounds `at` some times, or `every` so often; or, with neither, all the time from `start` up to `stop`."""
    if at is None:
        return Schedule(None, every, start, stop)
    if not (every is None and start is None and stop is None):
        raise ValueError("ss.schedule takes the times of its rounds in at=, or every=, start= and stop=, and not both.")
    times = (at,) if is_date(at) or not hasattr(at, "__len__") or getattr(at, "ndim", 1) == 0 else tuple(at)
    if not times:
        raise ValueError("at= of ss.schedule is empty. Give at least one time.")
    return Schedule(times)


@checked_options("ss.on")
def on(event: Any, delay: Any = None) -> On:
    """For each person, at the moment of a transition, a delivery or a test result, or a `delay` later.

    The delay is a fixed time or a distribution: `ss.on(screening.positive, delay=ss.days(2))`.
    """
    if not hasattr(type(event), "ever"):
        raise TypeError(f"ss.on takes a transition, a delivery or a test's .positive, not {event!r}.")
    return On(event, optional_expr(delay))


@checked_options("ss.trigger")
def trigger(count: Any, on: Any, off: Any = None) -> Trigger:
    """From the time point at which `count` is above `on`, until the one at which it is below `off`, if that is given.

    `count` is arithmetic on states and transitions. A transition is its events per unit time in the last step.
    """
    return Trigger(as_expr(count), as_expr(on), optional_expr(off))


def as_when(when: Any, owner: str) -> When:
    """What `when=` was given. Times stand for `ss.schedule(at=)`, and an event for `ss.on`."""
    if when is None or isinstance(when, Schedule | On | Trigger | Function):
        return when
    if isinstance(when, bool):
        raise TypeError(f"when= of {owner} is {when}, which is not a time. Give times, an event or a condition.")
    if hasattr(type(when), "ever"):
        return On(when)
    if isinstance(when, InState) or hasattr(when, "members"):
        raise TypeError(f"when= of {owner} is a state or a count. Give states as who=, and a count to ss.trigger.")
    if isinstance(when, Condition) or callable(when):
        return as_expr(when)
    return schedule(at=when)


def has_rounds(when: When) -> bool:
    return isinstance(when, Schedule) and when.has_rounds


def as_span(when: Any, owner: str, instead: str) -> When:
    """`when=` for something that lasts."""
    when = as_when(when, owner)
    if isinstance(when, On):
        raise CapabilityError(
            f"{owner} lasts a while, so it cannot follow an event. Give who=event.ever, or who=event.since < 14."
        )
    if has_rounds(when):
        raise ValueError(f"{owner} lasts a while, so it takes when=ss.schedule(start=, stop=), not rounds. {instead}")
    return when
