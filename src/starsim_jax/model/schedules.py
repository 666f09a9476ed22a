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
    """Say when something happens, by the calendar: in rounds, or over a span.

    Times are numbers in the sim's unit, or dates. With neither `at` nor `every`, it is all the time from `start` up to
    `stop`.

    Args:
        at: The time of one round, or a list of them. It takes no other argument beside it.
        every: The time between rounds.
        start: The first round, or the beginning of the span. The default is the sim's start.
        stop: The end, which is not included. The default is the sim's.

    Returns:
        A value for `when=`.

    Examples:
        >>> closure = ss.modify("beta", multiply=0.5, when=ss.schedule(start=30, stop=60), name="closure")
        >>> weekly = ss.screen(ss.Diagnostic(), when=ss.schedule(every=7), coverage=0.1)
        >>> sim = ss.Sim(ss.SIR(), interventions=[closure, weekly])
        >>> float(sim.model.pars["closure.multiply"])
        0.5
    """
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
    """Say that something happens to each person when they have an event.

    Args:
        event: A transition, a delivery or a test's result, such as `test.positive`; or several, joined with `|`, which
            needs agents.
        delay: A wait after the event, as a fixed time or a distribution. It needs agents.

    Returns:
        A value for `when=`.

    Examples:
        >>> sir = ss.SIR()
        >>> prompt = ss.treat(ss.Treatment(), when=ss.on(sir.infection), coverage=0.4)
        >>> str(ss.Sim(sir, interventions=prompt).init().solver)
        'ode'
    """
    if not hasattr(type(event), "ever"):
        raise TypeError(f"ss.on takes a transition, a delivery or a test's .positive, not {event!r}.")
    return On(event, optional_expr(delay))


@checked_options("ss.trigger")
def trigger(count: Any, on: Any, off: Any = None) -> Trigger:
    """Say that something holds from when a count passes a threshold.

    The count is read at each time point. Each place has its own switch, unless it reads only `.total`. The
    intervention's result `active` says when it was on.

    Args:
        count: Arithmetic on states and transitions. A transition is its events per unit time in the last step.
        on: It starts at the time point at which `count` is above this.
        off: It ends at the one at which `count` is below this. By default it never ends.

    Returns:
        A value for `when=`.

    Examples:
        >>> sir = ss.SIR()
        >>> while_high = ss.trigger(sir.I.n, on=500, off=100)
        >>> lockdown = ss.modify(sir.pars.beta, multiply=0.3, when=while_high, name="lockdown")
        >>> float(ss.Sim(sir, interventions=lockdown).model.pars["lockdown.on"])
        500.0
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
    """Read `when=` for something that lasts a while, and so cannot be a round or follow an event."""
    when = as_when(when, owner)
    if isinstance(when, On):
        raise CapabilityError(
            f"{owner} lasts a while, so it cannot follow an event. Give who=event.ever, or who=event.since < 14."
        )
    if has_rounds(when):
        raise ValueError(f"{owner} lasts a while, so it takes when=ss.schedule(start=, stop=), not rounds. {instead}")
    return when
