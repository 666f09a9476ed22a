"""Values that change at random in time, on the log scale: `start * exp(std * path)`.

Each path is linear in standard normal numbers, which a fit estimates. A later stop only adds numbers after those that
there are, and none of them bears on an earlier time. So a forecast draws them from their prior, and the past stays.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..errors import checked_options
from .distributions import normal
from .expressions import Expr, Number, as_expr
from .parameters import dimension_names, par
from .units import Quantity, time_power
from .varying import as_list


@dataclass(frozen=True, eq=False)
class Trend(Expr):
    """What the kinds of trend share.

    `steps` holds the standard normal numbers; it is made once the length of the run is known. `every` is the time
    between them, or None if that follows from the kind's own arguments.
    """

    call: ClassVar[str]
    noun: ClassVar[str]
    # The arguments, beside `start` and `std`, that may be fitted or be by group.
    shaped_by: ClassVar[tuple[str, ...]] = ()

    start: Expr
    std: Expr
    every: Expr | None
    name: str | None
    steps: Expr | None = None
    shared: bool = False
    by: tuple[str, ...] | None = None

    @property
    def levels(self) -> tuple[Expr, ...]:
        return (self.start,)


@dataclass(frozen=True, eq=False)
class RandomWalk(Trend):
    """What `ss.random_walk` gives.

    `steps_at_stop` says whether it takes a step that is due at the stop itself. If None, that follows from its use.
    """

    call, noun = "ss.random_walk", "random walk"

    steps_at_stop: bool | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Autoregressive(Trend):
    """What `ss.autoregressive` gives."""

    call, noun, shaped_by = "ss.autoregressive", "autoregressive trend", ("persistence",)

    persistence: Expr
    of: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Spline(Trend):
    """What `ss.spline` gives."""

    call, noun = "ss.spline", "spline"

    knots: Expr | None


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianProcess(Trend):
    """What `ss.gaussian_process` gives."""

    call, noun, shaped_by = "ss.gaussian_process", "Gaussian process", ("length",)

    length: Expr
    # Whether `every` was chosen for the length, which must then stay long enough for it.
    is_spaced_by_length: bool = False


def _common(kind: type[Trend], every: Any, name: str | None, shared: bool, by: Any) -> dict[str, Any]:
    """The fields that say when a trend steps and who shares its steps, checked."""
    if every is not None or kind in (RandomWalk, Autoregressive):
        every = as_expr(every)
    if isinstance(every, Quantity) and every.unit.kind != "duration":
        raise ValueError(f"every= of {kind.call} is a length of time, such as ss.weeks(1).")
    if by is not None:
        if not isinstance(by, str | list | tuple) or not all(isinstance(each, str) for each in dimension_names(by)):
            raise TypeError(f"by= of {kind.call} is the name of a dimension, or a list of them, not {by!r}.")
        if len(set(by := dimension_names(by))) < len(by):
            raise ValueError(f"by= of {kind.call} names a dimension twice: {list(by)}.")
        if shared:
            raise ValueError(f"by= of {kind.call} says which groups have steps of their own, so leave out shared=.")
    return dict(every=every, name=name, shared=bool(shared), by=by)


def _unitless(value: Any, what: str) -> Expr:
    if time_power(expr := as_expr(value)):
        raise ValueError(f"{what} has no unit. Give a plain number or a parameter.")
    return expr


@checked_options("ss.random_walk")
def random_walk(
    start: Any, std: Any, every: Any = 1.0, name: str | None = None, shared: bool = False, by: Any = None
) -> Expr:
    """Give a value that takes a random walk on the log scale, whose steps are fitted.

    The walk is also a result. Until it is fitted, it stays at `start`.

    Args:
        start: Its first value.
        std: The standard deviation of each normal step in its logarithm.
        every: The time between steps. The default is one unit.
        name: The name of its start and its result. By default it is that of its slot, such as `beta`.
        shared: Whether all places take the same steps. By default each has its own, if `start` or `std` is by place.
        by: A dimension, or a list of them in the sim's order, each of whose levels takes steps of its own. The levels
            of any other take the same steps.

    Returns:
        A value for any slot.

    Examples:
        >>> walk = ss.random_walk(0.3, std=0.1, every=ss.weeks(1))
        >>> ss.Sim(ss.SIR(beta=walk), stop=70).model.pars["sir.beta_steps"].shape
        (9,)
        >>> walks = ss.random_walk(0.3, std=0.1, every=ss.weeks(1), by="age")
        >>> ss.Sim(ss.SIR(beta=walks), stratify=dict(age={0: 0.2, 15: 0.8}), stop=70).model.pars["sir.beta_steps"].shape
        (9, 2)
    """
    return RandomWalk(as_expr(start), as_expr(std), **_common(RandomWalk, every, name, shared, by))


@checked_options("ss.autoregressive")
def autoregressive(
    mean: Any,
    std: Any,
    persistence: Any,
    of: str = "level",
    every: Any = 1.0,
    name: str | None = None,
    shared: bool = False,
    by: Any = None,
) -> Expr:
    """Give a value whose logarithm, or the change in it, is autoregressive: `x = persistence * x_before + std * step`.

    `x` starts from its stationary law, whose standard deviation is `std / sqrt(1 - persistence**2)`. The steps are
    fitted, and the value is also a result. Until it is fitted, it stays at `mean`.

    Args:
        mean: The level to which it returns, on the log scale. With `of="change"`, its first value.
        std: The standard deviation of each normal step.
        persistence: The share of `x` that is left one step later: above -1 and below 1.
        of: `"level"`, for a value that returns to its mean. Or `"change"`, for a damped trend: a rise or a fall goes
            on, ever more slowly, and the value stays where that leaves it.
        every: The time between steps. The default is one unit.
        name: The name of its mean and its result. By default it is that of its slot, such as `beta`.
        shared: Whether all places take the same steps. By default each has its own, if an argument is by place.
        by: A dimension, or a list of them in the sim's order, each of whose levels takes steps of its own.

    Returns:
        A value for any slot.

    Examples:
        >>> trend = ss.autoregressive(0.3, std=0.05, persistence=0.8, of="change", every=ss.weeks(1))
        >>> [name for name in sorted(ss.Sim(ss.SIR(beta=trend)).model.pars) if "beta" in name]
        ['sir.beta', 'sir.beta_persistence', 'sir.beta_std', 'sir.beta_steps']
    """
    if not isinstance(of, str) or of not in ("level", "change"):
        raise ValueError(f"of= of ss.autoregressive is 'level' or 'change', not {of!r}.")
    std = _unitless(std, "std= of ss.autoregressive")
    persistence = _unitless(persistence, "persistence= of ss.autoregressive")
    common = _common(Autoregressive, every, name, shared, by)
    return Autoregressive(as_expr(mean), std, persistence=persistence, of=of, **common)


@checked_options("ss.spline")
def spline(
    start: Any,
    knots: Any = None,
    std: Any = None,
    every: Any = None,
    name: str | None = None,
    shared: bool = False,
    by: Any = None,
) -> Expr:
    """Give a value whose logarithm is a cubic spline, with fitted coefficients that take a random walk (a P-spline).

    The value is also a result. Until it is fitted, it stays at `start`.

    Args:
        start: Its first value.
        knots: The time between knots, as a duration. Or a list of rising times or dates; the sim's start is a knot too.
        std: The standard deviation of the step from each coefficient to the next. By default it is fitted, with a
            half-normal prior of scale 0.5.
        every: The time between knots after the last that is listed. By default it is the last gap.
        name: The name of its start and its result. By default it is that of its slot, such as `beta`.
        shared: Whether all places take the same steps. By default each has its own, if an argument is by place.
        by: A dimension, or a list of them in the sim's order, each of whose levels has a spline of its own.

    Returns:
        A value for any slot.

    Examples:
        >>> smooth = ss.spline(0.3, knots=ss.weeks(2))
        >>> ss.Sim(ss.SIR(beta=smooth), stop=70).model.pars["sir.beta_steps"].shape
        (7,)
    """
    knots = None if knots is None else as_list(list(knots) if isinstance(knots, range) else knots)
    if isinstance(knots, Number) and np.ndim(knots.value) == 0:
        raise ValueError(
            "knots= of ss.spline is the time between knots, such as ss.weeks(2), or a list of times. A bare number "
            "could be a count of knots, which would move them, and so change the fitted past, with every later stop. "
            "For 10 knots in 20 weeks, give knots=ss.weeks(2)."
        )
    if isinstance(knots, Quantity) and np.ndim(getattr(knots.value, "value", 0)) == 0:
        if every is not None:
            raise ValueError("knots= of ss.spline is already the time between knots, so leave out every=.")
        if knots.unit.kind != "duration":
            raise ValueError("knots= of ss.spline is a length of time, such as ss.weeks(2), or a list of times.")
        knots, every = None, knots
    if knots is None and every is None:
        raise TypeError("ss.spline needs knots: the time between them, such as ss.weeks(2), or a list of times.")
    std = par(0.2, bounds=[0, None], prior=normal(0.0, 0.5)) if std is None else _unitless(std, "std= of ss.spline")
    return Spline(as_expr(start), std, knots=knots, **_common(Spline, every, name, shared, by))


@checked_options("ss.gaussian_process")
def gaussian_process(
    mean: Any,
    std: Any,
    length: Any,
    every: Any = None,
    name: str | None = None,
    shared: bool = False,
    by: Any = None,
) -> Expr:
    """Give a value whose logarithm is a Gaussian process, with the Matérn 3/2 covariance.

    The process is exact at evenly spaced knots, and cubic between them. It has one basis function for each knot, whose
    weight is fitted. The value is also a result. Until it is fitted, it stays at `mean`.

    Args:
        mean: The level to which it returns, on the log scale.
        std: The standard deviation of its logarithm, at any one time.
        length: The length scale. Values that are this far apart in time have a correlation of 0.48.
        every: The time between knots. By default it is a quarter of the declared `length` or, if that is less, half
            the shortest that its bounds and prior allow.
        name: The name of its mean and its result. By default it is that of its slot, such as `beta`.
        shared: Whether all places take the same steps. By default each has its own, if an argument is by place.
        by: A dimension, or a list of them in the sim's order, each of whose levels has a process of its own.

    Returns:
        A value for any slot.

    Examples:
        >>> smooth = ss.gaussian_process(0.3, std=0.3, length=ss.weeks(4))
        >>> ss.Sim(ss.SIR(beta=smooth), stop=70).model.pars["sir.beta_steps"].shape
        (13,)
    """
    if time_power(length := as_expr(length)) < 0:
        raise ValueError("length= of ss.gaussian_process is a length of time, such as ss.weeks(3).")
    std, common = _unitless(std, "std= of ss.gaussian_process"), _common(GaussianProcess, every, name, shared, by)
    return GaussianProcess(as_expr(mean), std, length=length, **common)
