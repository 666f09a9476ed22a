"""Finding the times at which a traced function jumps or bends, so that solvers land on them as on a series' dates.

Where those times are fixed, they are found as the sim is lowered. Where parameters move them, each run finds them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ...backend.arrays import Value, varying_like
from ...errors import CapabilityError, refuse
from ...model.timeline import ON_POINT, Timeline
from ...program.agent_nodes import is_personal
from ...program.nodes import (
    TIME,
    ZERO,
    Node,
    Varies,
    evaluate,
    operation,
    piece,
    slower_parts,
    static,
    substituted,
    tabulate,
    walk,
)
from ..context import Context
from ..expressions.time_nodes import fixed_times, take
from ..survey.slots import SEEDINGS, Slot
from .jaxprs import Traced
from .switches import Kind, Operand, Switches

MOST_JUMPS = 65_536
# Each round of the search looks at this many times. Where a switch is not linear in time, the run has so many cells.
_SECTIONS, _CELLS = 16, 2048
_READ_AT_POINTS = (*SEEDINGS, "value", "initial", "until", "count", "on", "off", "update", "new", "R0")


def is_read_at_points(slot: Slot) -> bool:
    return slot.role in _READ_AT_POINTS


def holds_arrays(args: list[Node]) -> bool:
    return any(x.op == "constant" and x.shape for x in args)


def is_delivered(context: Context, slot: Slot) -> bool:
    return any((x.module, x.owner) == slot[:2] for x in context.groups.deliveries)


def resolution(timeline: Timeline) -> float:
    """Times closer than this are one time, as far as rounding lets a function tell."""
    return 4 * float(jnp.finfo(jnp.result_type(float)).eps) * max(abs(timeline.start), abs(timeline.stop))


@dataclass(frozen=True)
class JumpSearch:
    """For the values of `parts`: the start, and then `capacity + 1` times of change, padded with one after the stop.

    `arguments` are the function's, or None where no switch reads one. Unless the last time is padding, some are lost.
    """

    function: Traced
    arguments: tuple[Node | None, ...]
    least: Kind
    timeline: Timeline
    is_linear: bool = True
    capacity: int = 0

    @property
    def parts(self) -> tuple[Node, ...]:
        """What never changes among the arguments. A node with no arguments at all would be taken for a leaf."""
        return slower_parts(filter(None, self.arguments), Varies.IN_STEPS) or (ZERO,)

    @property
    def node(self) -> Node:
        return operation("crossings", *self.parts, data=self, shape=(self.capacity + 2,))

    def __call__(self, *values: Value) -> Value:
        return _crossings(self, *values)

    def switches(self, values: tuple[Value, ...], time: Value) -> tuple[Switches, list[Value]]:
        """The function's switches at a time, and the piece that each series among its arguments is in."""
        env = dict(zip(self.parts, values, strict=True)) | {TIME: time}
        pieces = [x for x in walk(filter(None, self.arguments), lambda x: x not in env) if x.op == "piece"]
        env |= {node: (env[node.args[0]] <= time).sum() for node in pieces}
        operands = [
            Operand(None)
            if node is None
            else Operand(
                jnp.asarray(evaluate(node, env), var.aval.dtype),
                frozenset([index]),
                node.varies == Varies.SMOOTHLY,
                node is TIME or node.varies < Varies.SMOOTHLY,
            )
            for index, (node, var) in enumerate(zip(self.arguments, self.function.jaxpr.invars, strict=True))
        ]
        return Switches(self.function.jaxpr, operands, self.least), [env[node] for node in pieces]

    def survey(self) -> Switches:
        """The switches, for their kinds and shapes alone."""
        found: list[Switches] = []
        shapes = [jax.ShapeDtypeStruct(node.shape, jnp.result_type(float)) for node in (TIME, *self.parts)]
        jax.eval_shape(lambda time, *values: found.append(self.switches(values, time)[0]), *shapes)
        return found[0]


class _Bracket(NamedTuple):
    """Nothing more changes up to `low`, and the next round looks from there to `high`."""

    low: Float[Array, ""]
    high: Float[Array, ""]
    n_found: Int[Array, ""]
    rounds: Int[Array, ""]
    times: Float[Array, "capacity+2"]


@functools.partial(jax.jit, static_argnums=0)
def _crossings(search: JumpSearch, *given: Value) -> Float[Array, "capacity+2"]:
    timeline, values, gap = search.timeline, lax.stop_gradient(given), resolution(search.timeline)
    end, span = timeline.stop - gap, timeline.stop - timeline.start
    stride = span if search.is_linear else _SECTIONS * min(span / _CELLS, timeline.dt / 2)
    most_rounds = 20 * (search.capacity + timeline.steps) + 100_000

    def states(time: Value) -> tuple[list[Value], list[Value]]:
        switches, pieces = search.switches(values, time)
        cuts = [x.state for x in switches.found if x.kind > Kind.TURN]
        return cuts, pieces + [x.state for x in switches.found if x.kind == Kind.TURN]

    def differ(columns: list[Value]) -> Value:
        rows = (jnp.nan_to_num(each).reshape(_SECTIONS + 1, -1) for each in columns)
        return functools.reduce(jnp.logical_or, ((x != x[0]).any(1) for x in rows), jnp.zeros(_SECTIONS + 1, bool))

    def narrow(now: _Bracket) -> _Bracket:
        times = jnp.append(now.low + (now.high - now.low) * (jnp.arange(_SECTIONS) / _SECTIONS), now.high)
        is_cut, is_turned = map(differ, jax.vmap(states)(times))
        first, is_changed = jnp.argmax(is_cut | is_turned), (is_cut | is_turned).any()
        before, after = times[first - 1], times[first]
        is_found = is_changed & (after - before <= gap / 4)
        low = jnp.where(is_found, after + gap / 2, jnp.where(is_changed, before, now.high))
        high = jnp.where(is_changed & ~is_found, after, jnp.minimum(low + stride, end))
        is_kept = is_found & is_cut[first]
        found = now.times.at[now.n_found + 1].set(jnp.where(is_kept, after, timeline.stop + timeline.dt))
        return _Bracket(low, high, now.n_found + is_kept, now.rounds + 1, found)

    def is_going(now: _Bracket) -> Value:
        return (now.low < end) & (now.n_found <= search.capacity) & (now.rounds < most_rounds)

    low, padded = timeline.start + gap, np.append(timeline.start, np.full(search.capacity + 1, end + gap + timeline.dt))
    start = _Bracket(*(jnp.asarray(x) for x in (np.array(low), np.array(min(low + stride, end)), 0, 0, padded)))
    last = lax.while_loop(is_going, narrow, varying_like(start, values))
    return jnp.where(last.low < end, jnp.minimum(last.times, last.low), last.times)


def _is_known_ahead(node: Node) -> bool:
    """Whether it depends on nothing but the time and the model's values."""
    parts = list(walk([node]))
    is_of_values = all(x.args or x.operation.is_known_ahead for x in parts)
    return is_of_values and not is_personal(node) and not any(x.op in ("noise", "beside") for x in parts)


def landing_on_jumps(context: Context, slot: Slot, function: Traced, args: list[Node]) -> Callable[[Node], Node]:
    """What to put in place of each argument of a function, so that it is read in pieces."""
    arguments = tuple(arg if _is_known_ahead(arg) else None for arg in args)
    if is_read_at_points(slot) or not any(x and x.varies == Varies.SMOOTHLY for x in arguments):
        return lambda arg: arg
    # A delayed outcome's scale is read once a step, for which a bend does not matter.
    is_scale = slot.role == "scale" and any(slot._replace(role=x) in context.slots for x in ("delay", "dur"))
    search = JumpSearch(function, arguments, Kind.JUMP if is_scale else Kind.SWELL, context.timeline)
    is_moving = {i for i, x in enumerate(arguments) if x and (slot in context.weighted_slots or _can_move(context, x))}
    if (survey := search.survey()).hidden:
        refuse(
            CapabilityError(
                f"The function in the {slot} passes the time to a {survey.hidden}, in which its jumps cannot be found. "
                "Compare the time outside that, call any Python directly, or give the dates to ss.timeseries."
            )
        )
    if any(x.kind == Kind.SWELL and x.operand.sources & is_moving for x in survey.found):
        # Most are plain decays at a fitted rate, which should not pay for a search in every run.
        survey = (search := replace(search, least=Kind.CENTRE)).survey()
    if not survey.found:
        return lambda arg: arg
    read = frozenset().union(*(x.operand.sources for x in survey.found))
    search = replace(
        search,
        arguments=tuple(x if i in read else None for i, x in enumerate(arguments)),
        is_linear=all(x.operand.is_linear for x in survey.found),
    )
    if (times := _declared_times(context, slot, search)) is not None and holds_arrays(args):
        context.remarks.turns(slot, times)
    if survey.tests_equality and times is not None and not is_delivered(context, slot):
        _refuse_traced_instants(context, slot, function, args, times)
    # With counts among its inputs, what a function does with the time is not seen.
    is_held = not any(x.moves or x.array is None for x in survey.outputs)
    if times is None or read & is_moving or any(x.operand.is_learned for x in survey.found):
        found = replace(search, capacity=_capacity(context, search, survey, times)).node
        low, high = moving_pieces(context, slot, found, static(resolution(context.timeline)))
    elif len(times):
        low, high = fixed_pieces(context.timeline, times)
        _hold_fixed(context, slot, search, [x.operand for x in survey.found if is_held or x.kind == Kind.JUMP])
    else:
        return lambda arg: arg
    time = time_within(low, high)
    middle = (low + high) * static(0.5) if is_held else time
    if is_delivered(context, slot):
        time, middle = between_points(time, TIME), between_points(middle, TIME)
    return lambda arg: middle if arg is TIME else substituted(arg, {TIME: time})


def between_points(node: Node, at_point: Node) -> Node:
    """A delivery at a time point reads that very time, at which `t == 10` holds and `t > 10` does not."""
    return operation("between_points", node, data=at_point, shape=node.shape)


def time_within(low: Node, high: Node) -> Node:
    """At an end of a piece, a function is still read on that piece's side of its jump."""
    return operation("minimum", operation("maximum", TIME, low), high)


def _can_move(context: Context, node: Node) -> bool:
    return any(x.op == "par" or context.is_traced(x) for x in walk([node]))


def _declared_times(context: Context, slot: Slot, search: JumpSearch) -> Float[np.ndarray, "jumps"] | None:
    """The times of change at the declared values, or None if those are traced."""
    for capacity in (1024, MOST_JUMPS):
        if (times := context.number(replace(search, capacity=capacity).node)) is None:
            return None
        if times[-1] > search.timeline.stop:
            return times[1:][times[1:] < search.timeline.stop].astype(float)
    refuse(too_many_jumps(slot))
    return np.empty(0)


def too_many_jumps(slot: Slot) -> CapabilityError:
    return CapabilityError(
        f"The function in the {slot} jumps or turns too often to be followed: more than {MOST_JUMPS:,} times in the "
        "run. Give it a smooth form, or its average."
    )


def fixed_pieces(timeline: Timeline, times: Float[np.ndarray, "jumps"]) -> tuple[Node, Node]:
    """The first and the last time in the present piece."""
    # Rounded, the same dates are the same structure whatever the function's other numbers.
    digits = -math.ceil(math.log10(2 * resolution(timeline))) - 3 * (jnp.result_type(float) == jnp.float64)
    times, margin = np.concatenate([[timeline.start], times.round(digits), [timeline.stop]]), 10.0**-digits
    is_piece = np.diff(times) > max(2 * margin, ON_POINT * timeline.dt)
    is_piece[0] |= not is_piece.any()
    starts, ends = times[:-1][is_piece], times[1:][is_piece]
    index = piece(fixed_times(ends[:-1], timeline))
    return take(static(starts + margin), index), take(static(ends - margin), index)


def _hold_fixed(context: Context, slot: Slot, search: JumpSearch, operands: list[Operand]) -> None:
    """The numbers that set the times are among `model.constants`, where a change would leave the times behind."""
    problem = (
        f"The change in a number that sets when the function in the {slot} jumps is {{}}. Those times were fixed with "
        "the sim: make the number an ss.par."
    )
    for node in walk(filter(None, (search.arguments[i] for x in operands for i in sorted(x.sources)))):
        if node.op == "constant" and np.isfinite(value := np.asarray(context.constants[node], float)).all():
            context.require(node - static(value), problem, high=0.0)


def _capacity(context: Context, search: JumpSearch, survey: Switches, times: Float[np.ndarray, "jumps"] | None) -> int:
    """The capacity for the times of change at other values than the declared."""
    cuts = [x for x in survey.found if x.kind > Kind.TURN]
    once_each = 2 * sum(math.prod(x.state.shape) for x in cuts)
    if search.is_linear and all(x.state.dtype == bool for x in cuts):
        return max(once_each, 0 if times is None else 2 * len(times))
    if times is None:
        return once_each + 2 * search.timeline.steps + 256
    stop = search.timeline.stop
    corners = [(x[1:] < stop).sum() for x in context.at_bounds(replace(search, capacity=1024).node) if x[-1] > stop]
    return int(once_each + max([2 * len(times), *corners]) + 16)


def moving_pieces(context: Context, slot: Slot, times: Node, gap: Node) -> tuple[Node, Node]:
    """The first and the last time in the present piece, each `gap` inside it."""
    index = moving_piece(context, slot, times)
    last = operation("minimum", take(times, index, 1), static(context.timeline.stop))
    return take(times, index) + gap, last - gap


def moving_piece(context: Context, slot: Slot, times: Node) -> Node:
    """The piece's number, for times as a `JumpSearch` gives them."""
    capacity = times.shape[0] - 2
    problem = (
        f"At these values, the function in the {slot} jumps more often than its capacity of {capacity} times: "
        "the time left after the next is {}. Declare the values at which it jumps most, or give them as bounds."
    )
    context.require(static(context.timeline.stop) - take(times, static(capacity + 1)), problem, -math.inf, 0.0)
    return piece(operation("select", times, data=tuple(range(1, capacity + 1)))) if capacity else static(0)


def _refuse_traced_instants(context: Context, slot: Slot, function: Traced, args: list[Node], times: Any) -> None:
    call = operation("call", *args, data=function, shape=())
    env = {x: np.ones(x.shape) for x in walk(args) if not x.args and x.op != "static"} | context.env()
    pieces = [x for x in walk(args) if x.op == "piece"]

    def values(moments: Float[np.ndarray, "times"]) -> Float[np.ndarray, "times outputs"]:
        with jax.ensure_compile_time_eval():
            passed = {x: np.searchsorted(evaluate(x.args[0], dict(env)), moments, "right") for x in pieces}
            outputs = tabulate(call, env, passed | {TIME: moments})
        return np.concatenate([np.asarray(x, float).reshape(len(moments), -1) for x in outputs], 1)

    if not is_personal(call):
        refuse_instants(values, times, context.timeline, slot)


def refuse_instants(
    values: Callable[[Float[np.ndarray, "times"]], Any],
    knots: Float[np.ndarray, "knots"],
    timeline: Timeline,
    slot: Slot,
) -> None:
    """`t == 30` holds for no time at all, so it would change nothing. `values` has a row for each time given."""
    times, step = np.union1d(timeline.points[1:-1], knots.round(6)), max(1e-5 * timeline.dt, resolution(timeline))
    if not len(times := times[(times > timeline.start + step) & (times < timeline.stop - step)]):
        return
    before, at, after = np.split(values(np.concatenate([times - step, times, times + step])), 3)
    with np.errstate(invalid="ignore"):
        is_apart = abs(at - before) > 1e3 * abs(after - before) + 1e-2 * np.maximum(abs(at), np.nanmean(abs(before), 0))
    for time in times[is_apart.any(1)][:1]:
        refuse(
            ValueError(
                f"The function in the {slot} has another value only at the instant {timeline.label(time)}, which "
                f"lasts no time and would change nothing. Give a span, such as (t >= {time:g}) & (t < {time + 1:g})."
            )
        )
