"""The default integrator: error-controlled Tsitouras 5(4) steps inside a scan over the segments.

A step covers a whole number of segments, or an equal part of what is left of one. So small changes in the
parameters leave the steps as they were, and the run's gradient is the derivative of the very numbers it returns.
Where a step covers several segments, the results between its ends come from the method's own interpolant.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.polynomial import Legendre, Polynomial

from ...backend.arrays import Value
from ...backend.interrupts import is_stopped
from ...backend.stored import stored
from ...program.shapes import ByGroup
from ..base import Counts
from .ode_system import Derivatives, Problem, Segment, Solution, System, is_wide, kept
from .sliding import Slide, has_strayed, slide

MOST_ATTEMPTS = 4096

# Tsitouras, Computers and Mathematics with Applications 62 (2011): the stages, the error, and the interpolant.
_STAGES = (
    (0.161,),
    (-0.008480655492356989, 0.335480655492357),
    (2.8971530571054935, -6.359448489975075, 4.3622954328695815),
    (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525),
    (5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401, -0.028269050394068383),
    (0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081, 2.324710524099774),
)
_TIMES = (0.161, 0.327, 0.9, 0.9800255409045097, 1.0, 1.0)
_ERROR = (
    -0.00178001105222577714,
    -0.0008164344596567469,
    0.007880878010261995,
    -0.1447110071732629,
    0.5823571654525552,
    -0.45808210592918697,
    1 / 66,
)


def _interpolant() -> np.ndarray:
    """Each stage's weight in the solution at `u` steps from a step's end, as coefficients of u, u^2, u^3 and u^4."""
    t = Polynomial([1.0, 1.0])
    weights = (
        -1.0530884977290216 * t * (t - 1.3299890189751412) * (t**2 - 1.4364028541716351 * t + 0.7139816917074209),
        0.1017 * t**2 * (t**2 - 2.1966568338249754 * t + 1.2949852507374631),
        2.490627285651252793 * t**2 * (t**2 - 2.38535645472061657 * t + 1.57803468208092486),
        -16.54810288924490272 * (t - 1.21712927295533244) * (t - 0.61620406037800089) * t**2,
        47.37952196281928122 * (t - 1.203071208372362603) * (t - 0.658047292653547382) * t**2,
        -34.87065786149660974 * (t - 1.2) * (t - 2 / 3) * t**2,
        2.5 * (t - 1) * (t - 0.6) * t**2,
    )
    return np.array([weight.coef[1:] for weight in weights])


_INTERPOLANT = _interpolant()
# The mean over a step of the slope of each power of `u`, times each power of `2 u + 1`.
_POWER_MEANS = np.array(
    [[-(Polynomial.basis(j).deriv() * Polynomial([1, 2]) ** k).integ()(-1) for k in range(4)] for j in range(1, 5)]
)


class Curves(NamedTuple):
    """What any point in a step is interpolated from.

    Attributes:
        counts: Their derivatives at each stage; None if the adjoint has no need of them.
        counters: The coefficients of each one's interpolant; None for a moment, which has those of its flow.
    """

    counts: tuple[Counts, ...] | None
    counters: tuple[Float[Array, "4 *groups"] | None, ...]


class RungeKuttaStep(NamedTuple):
    """Where a step ends, what it adds to the counters, and its curves, if it may span several segments."""

    counts: Counts
    gains: tuple[ByGroup, ...]
    curves: Curves | None


class IntegratorState(NamedTuple):
    """The integrator, `ahead` segments past the start of the current one, after a step that spanned `span`."""

    counts: Counts
    totals: tuple[ByGroup, ...]
    curves: Curves | None
    ahead: Float[Array, ""]
    span: Float[Array, ""]
    proposal: Float[Array, ""]


class _Crossing(NamedTuple):
    """The way through one segment: the attempts and steps so far, and the proposal that gave the `first` step."""

    progress: IntegratorState
    attempts: Value
    steps: Value
    first: Value


class Record(NamedTuple):
    """What the adjoint needs of each segment: how it began, and how many steps began in it.

    `proposal` is the one that gave its first step, so that none is rejected again before that. Its end lies `back`
    steps (zero or less) from the end of a step that spanned `span` segments.
    """

    counts: Counts
    proposal: Value
    steps: Value
    span: Value
    back: Value


def like(pattern: Any, tree: Any) -> Any:
    """A copy of the pytree `tree`, with None wherever `pattern` has it."""
    return jax.tree.map(lambda p, x: None if p is None else x, pattern, tree, is_leaf=lambda x: x is None)


def _combination(weights: Iterable[Value], derivatives: Sequence[Value]) -> Value:
    return functools.reduce(operator.add, map(operator.mul, weights, derivatives))


def _increment(length: Value, weights: Sequence[float], derivatives: Sequence[Value]) -> Value:
    if is_wide(derivatives[0]):
        # LLVM would load a literal weight into a vector again for each element.
        return _combination([weight * length for weight in weights], derivatives)
    return length * _combination(weights, derivatives)


def take_step(
    system: System, fixed: Any, segment: Segment, counts: Counts, at: Value, span: Value
) -> tuple[RungeKuttaStep, Value]:
    """One step of `span` segments from `at`, and its error over the tolerance."""
    length = span * segment.length
    slides: list[Slide] = []

    def derivatives(at: Value, counts: Counts) -> Derivatives:
        if not system.called_back:
            return system.at_stage(fixed, segment, at, counts)
        slides.append(slide(system, fixed, segment, at, counts, span))
        return slides[-1].derivatives

    stages = [derivatives(at, counts)]
    for weights, time in zip(_STAGES, _TIMES, strict=True):
        ends = jax.tree.map(lambda y, *k, w=weights: y + _increment(length, w, k), counts, *(s.counts for s in stages))
        stages.append(derivatives(at + time * span, ends := kept(ends)))
    flows = list(zip(*(stage.counters for stage in stages), strict=True))
    counters = tuple(
        None if index in system.moments else _combination(_INTERPOLANT.reshape(7, 4, *(1,) * jnp.ndim(rates[0])), rates)
        for index, rates in enumerate(flows)
    )
    curves = None if segment.reach is None else Curves(tuple(stage.counts for stage in stages), counters)

    def gain(index: int) -> Value:
        if index not in system.moments:
            return _increment(length, _STAGES[-1], flows[index])
        # The method's own weights would miss a higher moment by too much, in a step as long as `dt`.
        (flow, degree), half = system.moments[index], length / system.program.timeline.dt
        middle = 2 * system.phase(fixed, segment, at + span / 2) - 1
        return length * _moment_of_part(counters[flow], degree, middle, half)

    gains = tuple(map(gain, range(len(flows))))
    before, after, length, stages = lax.stop_gradient((counts, ends, length, stages))
    sizes = kept(tuple(jnp.maximum(jnp.abs(a), jnp.abs(b)) for a, b in zip(before, after, strict=True)))
    errors = [4.0 * has_strayed(system, fixed, segment, at + span, after, last) for last in slides[-1:]]
    for index, (size, scale) in enumerate(zip(sizes, system.error_scales(sizes), strict=True)):
        per_tolerance = length * (1 / _tolerance(system, size))
        error = jnp.abs(_increment(per_tolerance, _ERROR, [stage.counts[index] for stage in stages]))
        # An empty compartment, or one at rest, shows no error, but its derivatives still need steps it can follow.
        turnover = (length * stages[0].fastest[index]) ** 4
        ratios = jnp.maximum(error / scale, jnp.where(size == 0, turnover / 0.6**4, 0))
        errors += [_largest(ratios), turnover / 3.0**4]
    return RungeKuttaStep(ends, gains, curves), functools.reduce(jnp.maximum, errors)


def _largest(values: Value) -> Value:
    """The maximum, by columns. XLA takes that of more than 32 numbers one at a time, and checks each one's index."""
    values = stored(values).ravel()
    if len(values) <= 32:
        return values.max()
    width = 8 * math.ceil(len(values) / (8 * 32))
    columns = values[: len(values) // width * width].reshape(-1, width).max(0)
    return _largest(jnp.maximum(columns, values[-width:]))


def _tolerance(system: System, size: Value) -> float:
    if size.dtype != jnp.float64:
        return 1e-5
    # The estimate can miss the error at a jump by a factor of 50.
    return 1e-7 if system.may_jump else 1e-5


def attempt(system: System, fixed: Any, segment: Segment, progress: IntegratorState) -> tuple[IntegratorState, Value]:
    """Try the next step. Returns the progress, which is unchanged but for its proposal if not, and whether it held."""
    length, left = lax.stop_gradient(segment.length), 1 - progress.ahead
    wanted = jnp.minimum(progress.proposal, system.longest) / length
    parts = jnp.maximum(jnp.ceil(left / wanted), 1)
    span = left / parts
    if segment.reach is not None:
        span = jnp.where((left == 1) & (wanted >= 2), jnp.minimum(jnp.floor(wanted), segment.reach), span)
    step, error = take_step(system, fixed, segment, progress.counts, progress.ahead, span)
    held = error <= 1
    # NaN fails both comparisons, and so shortens the step.
    factor = jnp.where(error < 1e4, jnp.minimum(0.85 * lax.rsqrt(jnp.sqrt(error + 1e-30)), 5), 0.1)
    proposal = jnp.maximum(span * length * factor, jnp.where(factor == 5, progress.proposal, 0))
    counts, totals, ahead = jax.tree.map(
        lambda new, old: jnp.where(held, new, old),
        (
            step.counts,
            tuple(map(operator.add, progress.totals, step.gains)),
            jnp.where((parts == 1) & (span <= 1), 1.0, progress.ahead + span),
        ),
        (progress.counts, progress.totals, progress.ahead),
    )
    return IntegratorState(counts, totals, step.curves, ahead, span, proposal), held


def read(system: System, counts: Counts, totals: Any, curves: Any, record: Record) -> tuple[Any, Any, Any]:
    """The states and totals at a segment's end, and the totals from there to the integrator."""
    if curves is None:
        return system.states(counts), totals, jax.tree.map(jnp.zeros_like, totals)
    back, length = record.back, record.span * system.program.timeline.dt
    weights = [length * back * (c[0] + back * (c[1] + back * (c[2] + back * c[3]))) for c in _INTERPOLANT]
    states = None
    if curves.counts is not None:
        states = system.states(jax.tree.map(lambda y, *k: y + _combination(weights, k), counts, *curves.counts))
    coefficients = [[] if each is None else list(each) for each in curves.counters]
    totals, later = list(totals), list(jax.tree.map(jnp.zeros_like, totals))
    for index in (index for index, total in enumerate(totals) if total is not None):
        if index in system.moments:
            flow, degree = system.moments[index]
            moment = system.program.timeline.dt * _moment(coefficients[flow], degree, record)
            totals[index] = jnp.where(record.span > 1, moment, totals[index])
        else:
            since = _combination([length * back**power for power in (1, 2, 3, 4)], coefficients[index])
            totals[index], later[index] = totals[index] + since, -since
    return states, tuple(totals), tuple(later)


def _moment(coefficients: Any, degree: int, record: Record) -> Value:
    """The mean over a segment of a Legendre polynomial times a flow, which is the cubic slope of its interpolant."""
    half = 0.5 / record.span
    middle = record.back - half
    weights = {
        1: (2 / 3 * half, 2 * half * middle, half * (4 * middle**2 + 4 / 5 * half**2)),
        2: (2 / 5 * half**2, 8 / 5 * half**2 * middle),
        3: (8 / 35 * half**3,),
    }
    return _combination(weights[degree], coefficients[degree:])


def _moment_of_part(coefficients: Any, degree: int, middle: Value, half: Value) -> Value:
    """The same over one step of the integrator, in which the polynomial's argument is within `half` of `middle`."""
    legendre = Legendre.basis(degree).convert(kind=Polynomial)
    # Taylor's series about the middle, in powers of an argument that goes from -1 to 1 over the step.
    series = [_at((legendre.deriv(k) / math.factorial(k)).coef, middle) * half**k for k in range(degree + 1)]
    return _combination([_combination(row, series) for row in _POWER_MEANS.tolist()], list(coefficients))


def _at(coefficients: np.ndarray, x: Value) -> Value:
    return functools.reduce(lambda total, each: total * x + each, coefficients[::-1].tolist())


def starting(system: System, segment: Segment, counts: Counts, proposal: Value) -> IntegratorState:
    totals, curves = system.zero_totals(), None
    if segment.reach is not None:
        counters = tuple(None if i in system.moments else jnp.zeros((4, *x.shape)) for i, x in enumerate(totals))
        curves = Curves((jax.tree.map(jnp.zeros_like, counts),) * len(_ERROR), counters)
    return IntegratorState(counts, totals, curves, jnp.zeros(()), jnp.ones(()), proposal)


def integrate(system: System, problem: Problem) -> tuple[Solution, Record]:
    def cross(carry: tuple[IntegratorState, Value], segment: Segment) -> tuple[Any, Any]:
        before, ok = carry

        def again(now: _Crossing) -> _Crossing:
            progress, held = attempt(system, problem.fixed, segment, now.progress)
            first = jnp.where(now.steps == 0, now.progress.proposal, now.first)
            return _Crossing(progress, now.attempts + 1, now.steps + held, first)

        def is_going(now: _Crossing) -> Value:
            is_due = (now.progress.ahead < 1) & (now.attempts < limit)
            flag = problem.stop_flag
            return is_due if flag is None else is_due & ~is_stopped(flag, now.attempts + segment.start)

        limit = jnp.where(ok, MOST_ATTEMPTS, 0)
        # Counters go round the inner loop, not through it, so that XLA can drop those that nobody reads.
        start = before._replace(totals=system.zero_totals())
        if before.curves is not None:
            start = start._replace(
                curves=before.curves._replace(counters=jax.tree.map(jnp.zeros_like, before.curves.counters))
            )
        progress, _, steps, first = lax.while_loop(is_going, again, _Crossing(start, 0, 0, before.proposal))
        progress = progress._replace(totals=jax.tree.map(operator.add, before.totals, progress.totals))
        if before.curves is not None and progress.curves is not None:
            latest = jax.tree.map(
                functools.partial(jnp.where, steps > 0), progress.curves.counters, before.curves.counters
            )
            progress = progress._replace(curves=progress.curves._replace(counters=latest))
        ok &= progress.ahead >= 1
        back = (1 - progress.ahead) / progress.span
        record = Record(before.counts, first, jnp.where(ok, steps, 0), progress.span, back)
        states, totals, since = read(system, progress.counts, progress.totals, progress.curves, record)
        return (progress._replace(totals=since, ahead=progress.ahead - 1), ok), (states, totals, record)

    start = starting(system, problem.segments, problem.counts, lax.stop_gradient(problem.step))
    (end, ok), (states, totals, record) = lax.scan(cross, (start, jnp.array(True)), problem.segments)
    return Solution(end.counts, end.proposal, ok, states, totals), record
