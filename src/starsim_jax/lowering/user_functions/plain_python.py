"""A function that JAX cannot trace, as a table of polynomials in time, with a cut wherever it jumps.

Counts, and parameters if it will take them so, are passed as symbols. If it needs the parameters' numbers, each run
calls Python once, for the whole table. One that needs the numbers of counts has no table, and is called throughout.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ...backend.arrays import Value, as_floats, is_traced
from ...errors import CapabilityError, refuse
from ...model.conditions import Holds
from ...model.expressions import Apply, Expr, Number, Op
from ...model.parameters import Par
from ...model.timeline import Timeline
from ...model.transitions import Count, States
from ...model.units import Quantity
from ...model.user_code.random_draws import without_draws
from ...program.nodes import ONE, TIME, ZERO, Node, operation, piece, static
from ...program.time_leaves import step_index
from ..expressions.compiler import Compiled, Compiler
from ..expressions.time_nodes import fixed_times, take
from .function_views import View
from .jumps import (
    MOST_JUMPS,
    between_points,
    fixed_pieces,
    is_delivered,
    is_read_at_points,
    moving_piece,
    moving_pieces,
    refuse_instants,
    resolution,
    time_within,
    too_many_jumps,
)
from .piecewise import DEGREE, Piece, PiecewiseFit, Sample, sample_times
from .watched_time import WatchedTime, may_hide_pulses

# A function may give this many differently built expressions.
_MOST_FORMS = 16
_ARITHMETIC = (Op, Quantity, Apply, Holds)
_OUTSIDE_ITS_DOMAIN = (ArithmeticError, LookupError, ValueError)


def _form(expr: Expr) -> Hashable:
    """What an expression is, apart from the numbers in its arithmetic."""
    if isinstance(expr, Number):
        return np.shape(expr.value)
    if isinstance(expr, _ARITHMETIC):
        return (*(getattr(expr, x, None) for x in ("symbol", "unit", "function")), *map(_form, expr.children()))
    return (expr.members, getattr(expr, "kind", "")) if isinstance(expr, States | Count) else expr


def _arithmetic_numbers(expr: Expr) -> Iterator[Value]:
    if isinstance(expr, Number):
        yield expr.value
    elif isinstance(expr, _ARITHMETIC):
        for child in expr.children():
            yield from _arithmetic_numbers(child)


def _with_columns(expr: Expr, columns: Iterator[Expr]) -> Expr:
    if isinstance(expr, _ARITHMETIC):
        return expr.map_children(lambda child: _with_columns(child, columns))
    return next(columns) if isinstance(expr, Number) else expr


def _flat(expr: Expr) -> Float[np.ndarray, "numbers"]:
    return np.concatenate([np.empty(0), *map(np.ravel, _arithmetic_numbers(expr))])


class _Inputs(dict[Hashable, Any]):
    """The values for one call, which note those that were read."""

    def __init__(self, values: Mapping[Hashable, Any]) -> None:
        super().__init__(values)
        self.read: set[Hashable] = set()

    def __getitem__(self, key: Hashable) -> Any:
        self.read.add(key)
        return super().__getitem__(key)


class _Sampler:
    """Calls a function. `examples` has the first expression of each form that it gave."""

    def __init__(self, view: View, numbers: Mapping[Hashable, Any], examples: tuple[Expr, ...] = ()) -> None:
        self.view, self._inputs, self.examples = view, _Inputs({**view.inputs, **numbers}), list(examples)
        self.samples: list[Sample] = []
        self.cuts, self.turns, self.read = np.empty(0), list[float](), self._inputs.read
        self._forms = {_form(each): index for index, each in enumerate(examples)}

    def __call__(self, time: float) -> Sample:
        try:
            return self._sample(time)
        except _OUTSIDE_ITS_DOMAIN as error:
            timeline = self.view.timeline
            error.add_note(f"It was called for the time {time:.12g}. It must have a value at any time in the run.")
            refuse(error)
            return self._sample(timeline.start + timeline.dt * ((time - timeline.start) // timeline.dt + 0.5))

    def if_defined(self, time: float) -> Sample | None:
        try:
            return self._sample(time)
        except _OUTSIDE_ITS_DOMAIN:
            return None

    def _sample(self, time: float) -> Sample:
        notes: list[Hashable] = []
        self._inputs["t"] = WatchedTime.of(time, notes)
        expr = self.view.expression(self._inputs)
        if (form := self._forms.setdefault(_form(expr), len(self._forms))) == len(self.examples):
            self.examples.append(expr)
        if form >= _MOST_FORMS:
            raise ValueError(
                f"The function in the {self.view.slot} builds a new value at each call. Make it once, outside."
            )
        numbers = _flat(expr)
        return Sample(form, (*notes, np.isfinite(numbers).tobytes(), np.isnan(numbers).tobytes()), numbers)

    def refuse_draws(self) -> None:
        times = sample_times(self.view.timeline)
        some = times[:: len(times) // 64].tolist()
        without_draws(lambda: [self(time).numbers for time in some], list, self.view.function, self.view.slot)

    def pieces(self, most: int) -> list[Piece] | None:
        timeline = self.view.timeline
        first = self(float(sample_times(timeline)[0]))
        if "t" not in self.read:
            return [Piece(timeline.start, timeline.stop, first.form, first.numbers[None])]
        fit = PiecewiseFit(self, timeline, sample_times(timeline, may_hide_pulses(self.view.function)))
        pieces = fit.pieces(most)
        self.samples, self.cuts = list(fit.samples.values()), np.array(fit.cuts)
        self.turns = fit.turns(pieces or [])
        return pieces

    def row(self, form: int, numbers: Float[np.ndarray, "numbers"]) -> Float[np.ndarray, "columns"]:
        """For every form in turn: 1 if it is this one, and its numbers. Those not in use keep their example's."""
        parts = [np.append(0.0, _flat(each)) for each in self.examples]
        parts[form] = np.append(1.0, numbers)
        return np.concatenate(parts)

    def rows(self, times: Float[np.ndarray, "times"]) -> Float[np.ndarray, "times columns"]:
        """NaN where the function has no value."""
        samples = list(map(self.if_defined, times.tolist()))
        missing = self.row(0, _flat(self.examples[0])) * math.nan
        return np.array([missing if x is None else self.row(x.form, x.numbers) for x in samples])

    def table(self, pieces: list[Piece]) -> Float[np.ndarray, "pieces powers+2 columns"]:
        """By piece: the coefficients of each power, and then the least and the most that each number may be."""
        table = np.zeros((len(pieces), DEGREE + 3, len(self.row(0, _flat(self.examples[0])))))
        for rows, each in zip(table, pieces, strict=True):
            first = 1 + sum(1 + _flat(x).size for x in self.examples[: each.form])
            rows[0] = self.row(each.form, each.coefficients[0])
            rows[: len(each.coefficients), first : first + each.coefficients.shape[1]] = each.coefficients
        # A polynomial's small error must not take a rate below 0, or a share above 1.
        table[:, -2], table[:, -1] = -math.inf, math.inf
        for form in {each.form for each in pieces if len(each.coefficients) > 1}:
            numbers = np.array([x.numbers for x in self.samples if x.form == form])
            own = np.array([each.form == form for each in pieces])
            table[own, -2] = np.where(self.row(form, numbers.min(0)) >= 0, 0.0, -math.inf)
            table[own, -1] = np.where(self.row(form, numbers.max(0)) <= 1, 1.0, math.inf)
        return table

    def expression(self, column: Callable[[int, tuple[int, ...]], Expr]) -> Expr:
        """`column` gives the value that starts at a position in a row, and has a shape."""
        terms, position = [], 0
        for example in self.examples:
            is_used, position, columns = position, position + 1, []
            for number in _arithmetic_numbers(example):
                columns.append(column(position, np.shape(number)))
                position += np.size(number)
            term = _with_columns(example, iter(columns))
            terms.append(term if len(self.examples) == 1 else column(is_used, ()) * term)
        return sum(terms[1:], terms[0])


def _rows_at_points(sampler: _Sampler) -> Callable[[], Float[np.ndarray, "points columns"]]:
    """The rows are made later, once every form is known."""
    points = sampler.view.timeline.points.tolist()
    samples = [sampler(time) for time in points[:-1]]
    # A table of data may well end just short of the stop.
    samples.append(sampler.if_defined(points[-1]) or samples[-1])
    return lambda: as_floats([sampler.row(x.form, x.numbers) for x in samples])


def _column(table: Float[np.ndarray, "*rows columns"], position: int, shape: tuple[int, ...]) -> np.ndarray:
    return table[..., position : position + math.prod(shape)].reshape(table.shape[:-1] + shape)


def at_points(compiler: Compiler, view: View) -> Expr:
    """For a slot that is read only at time points. Raises a `TypeError` if it needs counts or parameters as numbers."""
    sampler = _Sampler(view, {})
    sampler.refuse_draws()
    rows, point = _rows_at_points(sampler)(), piece(static(view.timeline.points[1:]))
    return sampler.expression(lambda *where: Compiled(take(compiler.context.constant(_column(rows, *where)), point)))


def _declared_pieces(sampler: _Sampler, has_instants: bool) -> list[Piece]:
    view = sampler.view
    sampler.refuse_draws()
    if (pieces := sampler.pieces(MOST_JUMPS)) is None:
        refuse(too_many_jumps(view.slot))
        first = sampler(view.timeline.start)
        return [Piece(view.timeline.start, view.timeline.stop, first.form, first.numbers[None])]
    if sampler.samples and not has_instants:
        refuse_instants(sampler.rows, sampler.cuts, view.timeline, view.slot)
    return pieces


def _polynomial(rows: list[Node], start: Node, stop: Node) -> Node:
    """`rows` are those of one piece of a table."""
    *powers, least, most = rows
    at = (TIME - (start + stop) * static(0.5)).share_of((stop - start) * static(0.5))
    at, value = operation("minimum", operation("maximum", at, ZERO - ONE), ONE), powers.pop()
    for coefficient in reversed(powers):
        value = value * at + coefficient
    return operation("minimum", operation("maximum", value, least), most)


def in_pieces(compiler: Compiler, view: View) -> Expr:
    """The function at every time. Raises a `TypeError` if it needs counts or parameters as numbers."""
    context, sampler = compiler.context, _Sampler(view, {})
    at_deliveries = _rows_at_points(sampler) if is_delivered(context, view.slot) else None
    table = sampler.table(pieces := _declared_pieces(sampler, has_instants=bool(at_deliveries)))
    context.remarks.turns(view.slot, sampler.turns)
    starts, stops = np.array([each[:2] for each in pieces]).T
    index = piece(fixed_times(starts[1:], view.timeline))

    def column(position: int, shape: tuple[int, ...]) -> Expr:
        own = _column(table, position, shape)
        if own[:, 1:-2].any():
            rows = [take(context.constant(own[:, row]), index) for row in range(DEGREE + 3)]
            node = _polynomial(rows, take(static(starts), index), take(static(stops), index))
        elif (own[:, 0] == own[0, 0]).all() and not at_deliveries:
            node = context.constant(own[0, 0])
        else:
            node = take(context.constant(own[:, 0]), index)
        if at_deliveries:
            values = context.constant(_column(at_deliveries(), position, shape))
            node = between_points(node, take(values, step_index(view.timeline)))
        return Compiled(node)

    return sampler.expression(column)


@dataclass(frozen=True, eq=False)
class _Callback:
    """Python that a compiled run calls, with the values of a view's inputs in `keys`."""

    function: Callable[..., Any]
    keys: tuple[Hashable, ...]
    shape: tuple[int, ...]
    setting: Hashable
    view: View = field(compare=False)

    @classmethod
    def of(cls, compiler: Compiler, view: View, keys: Any, shape: tuple[int, ...], *others: Any) -> _Callback:
        setting = (view.slot, view.timeline, compiler.context.groups.dimensions)
        return cls(view.function, tuple(keys), shape, setting, view, *others)

    @property
    def _key(self) -> tuple[Any, ...]:
        """A compiled run holds its callback, so it can serve only sims whose function reads the same values."""
        return type(self), self.view.identity, self.keys, self.shape, self.setting

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Callback) and self._key == other._key

    def node(self, args: list[Node]) -> Node:
        reason = (
            f"The function in the {self.view.slot} cannot be traced by JAX, so the run has no gradient. "
            "Write it with jax.numpy, and with jnp.where in place of if."
        )
        call = operation("call", *(operation("refuse_gradient", x, data=reason) for x in args), data=self, shape=())
        return operation("python", call, shape=self.shape)

    def __call__(self, *args: Value) -> Value:
        if not any(map(is_traced, args)):
            return self._call(*args)
        result = jax.ShapeDtypeStruct(self.shape, jnp.result_type(float))
        shapes = [np.shape(arg) for arg in args]
        ends = np.cumsum([math.prod(shape) for shape in shapes])

        def unpacked(row: Value) -> np.ndarray:
            return self._call(*map(np.reshape, np.split(np.asarray(row), ends[:-1]), shapes))

        # JAX takes longer over each argument than most functions take in all.
        return jax.pure_callback(
            unpacked, result, jnp.concatenate(list(map(jnp.ravel, args))), vmap_method="sequential"
        )

    def _call(self, *args: Value) -> np.ndarray:
        numbers: dict[Hashable, Any] = {key: np.asarray(x)[()] for key, x in zip(self.keys, args, strict=True)}
        self.view.renew(numbers.get("t"))
        return np.broadcast_to(np.asarray(self.answer(numbers), dtype=jnp.result_type(float)), self.shape)

    def answer(self, numbers: dict[Hashable, Any]) -> Any:
        try:
            return self.view(numbers)
        except _OUTSIDE_ITS_DOMAIN:
            # A step that is too long may try counts below 0. The solver then takes a shorter one.
            if all(np.all(numbers[key] >= 0) for key, x in self.view.inputs.items() if isinstance(x, Count)):
                raise
            return math.nan


@dataclass(frozen=True, eq=False)
class _TableCallback(_Callback):
    """Gives a row for each piece: its start, and then its part of the table. As in a `Search`, the rest is padding."""

    examples: tuple[Expr, ...] = field(compare=False)

    def answer(self, numbers: dict[Hashable, Any]) -> np.ndarray:
        sampler, timeline = _Sampler(self.view, numbers, self.examples), self.view.timeline
        with jax.ensure_compile_time_eval():
            pieces = sampler.pieces(MOST_JUMPS)
        if len(sampler.examples) > len(self.examples):
            raise CapabilityError(
                f"The function in the {self.view.slot} returns other states at these values than at the declared ones. "
                "Multiply by states outside it, or branch with jnp.where."
            )
        is_timed = self.shape[0] > 2
        if pieces is None or len(pieces) >= self.shape[0] or (len(pieces[0].coefficients) > 1 and not is_timed):
            return np.full(self.shape, timeline.start)
        table = sampler.table(pieces).reshape(len(pieces), -1)
        rows = np.pad(np.column_stack([[x.start for x in pieces], table]), [(0, self.shape[0] - len(pieces)), (0, 0)])
        rows[len(pieces) :, 0] = timeline.stop + timeline.dt
        return rows


def in_pieces_for_each_run(compiler: Compiler, view: View, declared: Mapping[Hashable, Any]) -> Expr:
    """The same, where it needs the numbers of the parameters, whose `declared` values are by their keys."""
    context, timeline, sampler = compiler.context, view.timeline, _Sampler(view, declared)
    pieces = _declared_pieces(sampler, has_instants=False)
    context.remarks.turns(view.slot, sampler.turns)
    is_timed, width = bool(sampler.samples), sampler.table(pieces[:1]).shape[-1]
    shape = (2 + is_timed * (2 * len(pieces) + 64), 1 + (DEGREE + 3) * width)
    callback = _TableCallback.of(compiler, view, declared, shape, tuple(sampler.examples))
    table = callback.node([compiler.argument(view.inputs[key]) for key in declared])
    starts = operation("at_levels", table, data=(1, (0,))).reshape(shape[:1])
    index = moving_piece(context, view.slot, starts)
    ends = take(starts, index), operation("minimum", take(starts, index, 1), static(timeline.stop))

    def column(position: int, own: tuple[int, ...]) -> Expr:
        def row(number: int) -> Node:
            first = 1 + number * width + position
            values = operation("at_levels", table, data=(1, tuple(range(first, first + math.prod(own)))))
            return take(values, index).reshape(own)

        return Compiled(_polynomial(list(map(row, range(DEGREE + 3))), *ends) if is_timed else row(0))

    return sampler.expression(column)


def _samplers_by_counts(view: View, values: Mapping[Hashable, Any]) -> Iterator[_Sampler]:
    """The function with the counts held: as they start, with few people, and with some or many in every state."""
    counts = {key: each for key, each in view.inputs.items() if isinstance(each, Count)}
    some = {key: 0.05 * (1.0 if each.kind == "frac" else np.mean(values["n"])) for key, each in counts.items()}
    for size, added in ((1.0, 0.0), (1e-6, 0.0), (1.0, 1.0), (1e9, 1e9)):
        sampler = _Sampler(view, {**values, **{key: size * values[key] + added * some[key] for key in counts}})
        # The function need not have a value at counts that no run reaches.
        if all(map(sampler.if_defined, sample_times(view.timeline).tolist())):
            yield sampler


@dataclass(frozen=True, eq=False)
class _CutsCallback(_Callback):
    """Gives the times of change of a function of counts, at a run's parameters, as a `Search` does."""

    declared: Mapping[Hashable, Any] = field(compare=False)

    @property
    def _key(self) -> tuple[Any, ...]:
        return *super()._key, *(np.asarray(x).tobytes() for key, x in self.declared.items() if key not in self.keys)

    def answer(self, numbers: dict[Hashable, Any]) -> np.ndarray:
        timeline, times = self.view.timeline, np.empty(0)
        with np.errstate(all="ignore"), jax.ensure_compile_time_eval():
            for sampler in _samplers_by_counts(self.view, {**self.declared, **numbers}):
                sampler.pieces(self.shape[0])
                times = np.union1d(times, sampler.cuts)
        times = times[np.diff(times, prepend=timeline.start) > 2 * _margin(timeline)]
        padding = np.full(self.shape, timeline.stop + timeline.dt)
        return np.concatenate([[timeline.start], times, padding])[: self.shape[0]]


def _margin(timeline: Timeline) -> float:
    """More than the error in a cut."""
    return max(resolution(timeline), 1e-10 * max(abs(timeline.start), abs(timeline.stop)))


def called_back(compiler: Compiler, view: View, declared: Mapping[Hashable, Any]) -> Expr:
    """A function that needs the numbers of counts. Its cuts in time are those that it shows with few or many people."""
    if not isinstance(example := view.expression(declared), Number):
        raise ValueError(
            f"The function in the {view.slot} branches on counts in Python, so it must return a number. "
            "Multiply by states and parameters outside it, or branch with jnp.where."
        )
    context, timeline, slot = compiler.context, view.timeline, view.slot
    nodes, is_given = {key: compiler.argument(each) for key, each in view.inputs.items()}, is_delivered(context, slot)
    times, read = np.empty(0), set[Hashable]()
    with np.errstate(all="ignore"), jax.ensure_compile_time_eval():
        for sampler in _samplers_by_counts(view, declared):
            _declared_pieces(sampler, has_instants=True)
            if len(sampler.cuts) and not (is_given or is_read_at_points(slot)):
                refuse_instants(sampler.rows, sampler.cuts, timeline, slot)
            times, read = np.union1d(times, sampler.cuts), read | sampler.read
    pars = [key for key, x in view.inputs.items() if isinstance(x, Par) and not nodes[key].varies]
    if "t" in read and not is_read_at_points(slot):
        if read.intersection(pars):
            search = _CutsCallback.of(compiler, view, pars, (2 * len(times) + 34,), declared)
            ends = moving_pieces(context, slot, search.node([nodes[key] for key in pars]), static(_margin(timeline)))
        else:
            ends = fixed_pieces(timeline, times)
        nodes["t"] = between_points(time_within(*ends), TIME) if is_given else time_within(*ends)
    return Compiled(_Callback.of(compiler, view, nodes, np.shape(example.value)).node(list(nodes.values())))
