"""One result over time."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..backend.arrays import Value, known_value, not_negative
from ..errors import unknown
from ..io.display import Card, Displayed
from ..model.dimensions import Dimension
from ..model.timeline import ON_POINT, Timeline
from ..model.units import DAYS_IN, in_unit, unit_name
from ..program.leaves import slot_node
from ..program.nodes import Node, evaluate
from . import interpolation, overview


class Series(eqx.Module, Displayed):
    """One result over time. `np.asarray(series)` is its `values`.

    A ratio, such as a prevalence, is worked out after its numerator and denominator are summed over groups.

    Attributes:
        t: The time points.
        name: The full name, such as 'sir.I'.
        kind: 'state', which is read at each time; 'flow', which is a total over each step; or 'value', such as Rt.

    Examples:
        >>> series = ss.Sim(ss.SIR()).run().results["infection"]
        >>> series.name, series.kind, series.values.shape
        ('sir.infection', 'flow', (101,))
    """

    t: Float[Array, "*runs time"]
    parts: tuple[Float[Array, "*runs time ..."], ...]
    factors: tuple[Float[Array, "*runs time"], ...]
    name: str = eqx.field(static=True)
    kind: str = eqx.field(static=True)
    timeline: Timeline = eqx.field(static=True)
    dimensions: tuple[Dimension, ...] = eqx.field(static=True, default=())
    formula: Node | None = eqx.field(static=True, default=None)
    levels: tuple[bool, ...] = eqx.field(static=True, default=())
    shown: tuple[str, ...] = eqx.field(static=True, default=())

    def __repr__(self) -> str:
        return f"Series({self._title}: {overview.extent(self.t, self.timeline)})"

    @property
    def _title(self) -> str:
        return self.name + "".join(f", by {name}" for name in self.shown)

    def _card(self) -> Card:
        facts = [overview.extent(self.t, self.timeline)]
        if not overview.has_numbers(self):
            return Card(self._title, [*facts, overview.NO_VALUES])
        failed = np.isnan(self.parts[0]).reshape(*self.t.shape[:-1], -1).all(-1).sum()
        return Card(self._title, [*facts, overview.medians_note(self.t, int(failed))], overview.figures(self))

    @property
    def values(self) -> Float[Array, "*runs time ..."]:
        """An array with time first, or after any axis of runs. Groups are summed, but for those chosen with `by`."""
        shown, start = [self._axis(name) for name in self.shown], self.t.ndim
        hidden = tuple(axis for axis in range(start, start + len(self.dimensions)) if axis not in shown)
        order = [*range(start), *(start + sorted(shown).index(axis) for axis in shown)]
        return self.combined(lambda part: part.sum(hidden).transpose(order) if self.dimensions else part, len(shown))

    def combined(self, reduce: Callable[[Value], Value], new_axes: int) -> Value:
        """The result for the groups that `reduce` makes of each part, along `new_axes` axes after time."""
        parts = [reduce(part) for part in self.parts]
        if self.formula is None:
            return parts[0]
        env = {slot_node(i): part for i, part in enumerate(parts)}
        env |= {slot_node(-1 - i): x.reshape(x.shape + (1,) * new_axes) for i, x in enumerate(self.factors)}
        return evaluate(self.formula, env)

    def _axis(self, name: str) -> int:
        names = [dimension.name for dimension in self.dimensions]
        if name not in names:
            raise ValueError(unknown(f"dimension of {self.name}:", name, names))
        return self.t.ndim + names.index(name)

    def dimension(self, name: str) -> Dimension:
        return self.dimensions[self._axis(name) - self.t.ndim]

    def by(self, *names: str) -> Series:
        """The same series, with the levels of some dimensions kept apart.

        Args:
            *names: The dimensions.

        Returns:
            A series whose `values` have an axis for each of them, after time.

        Examples:
            >>> results = ss.Sim(ss.SIR(), stratify=dict(age={0: 2000, 15: 8000})).run().results
            >>> results["I"].by("age").values.shape
            (101, 2)
        """
        return dataclasses.replace(self, shown=tuple(dict.fromkeys(self.dimension(name).name for name in names)))

    def select(self, **levels: Any) -> Series:
        """The series for some groups only.

        Args:
            **levels: A level, a band or a list, by dimension: `age=15`, `age='15-64'` or `risk=['low', 'mid']`.

        Returns:
            A series of those groups.

        Examples:
            >>> results = ss.Sim(ss.SIR(), stratify=dict(age={0: 2000, 15: 8000})).run().results
            >>> round(float(results["I"].select(age="15+").values[0]))
            80
        """
        series = self
        for name, wanted in levels.items():
            axis, dimension = series._axis(name), series.dimension(name)
            is_list = isinstance(wanted, list | tuple | np.ndarray)
            indices = list(dict.fromkeys(i for x in (wanted if is_list else [wanted]) for i in dimension.matching(x)))
            kept = Dimension(name, tuple(dimension.levels[index] for index in indices))
            series = dataclasses.replace(
                series,
                parts=tuple(jnp.take(part, np.array(indices), axis) for part in series.parts),
                dimensions=tuple(kept if each is dimension else each for each in series.dimensions),
                shown=tuple(each for each in series.shown if is_list or each != name),
            )
        return series

    def _plain(self) -> Series:
        if self.formula is None:
            return self
        dimensions = tuple(map(self.dimension, self.shown))
        return dataclasses.replace(
            self, parts=(self.values,), factors=(), formula=None, levels=(), dimensions=dimensions
        )

    def cum(self) -> Series:
        """The running total of the series.

        Returns:
            A series whose value at each time is the sum of those up to it.

        Examples:
            >>> results = ss.Sim(ss.SIR()).run().results
            >>> round(float(results["infection"].cum().values[-1]), -2)
            9300.0
        """
        plain = self._plain()
        return dataclasses.replace(plain, parts=(jnp.cumsum(plain.parts[0], self.t.ndim - 1),), kind="state")

    @property
    def times(self) -> np.ndarray:
        """The time points as numbers, even under `jit`."""
        known = known_value(self.t)
        if known is not None:
            return known.reshape(-1, known.shape[-1])[0]
        if self.t.shape[-1] != self.timeline.steps + 1:
            raise ValueError("Under jit or vmap, only a whole run's series knows its times. Resample it once, whole.")
        return self.timeline.points

    def resample(self, period: Any) -> Series:
        """The series by longer periods: a flow's total over each, or a state's value at its end.

        Args:
            period: 'week', 'month', 'year' or a length of time. With dates, months and years are the calendar's.

        Returns:
            A series that starts at `start`, like any other. Its last period may be cut short by `stop`.

        Examples:
            >>> results = ss.Sim(ss.SIR()).run().results
            >>> results["infection"].resample("week").t[:3].tolist()
            [0.0, 7.0, 14.0]
        """
        points = self.times
        if points[0] != self.timeline.start:
            raise ValueError("Only a whole run can be resampled, not a piece from advance(). Sum its values instead.")
        ends = _period_ends(self.timeline, points[0], points[-1], period)
        starts = np.append(ends[0], ends[:-1])
        sampler = (
            interpolation.over_periods(points, starts, ends)
            if self.kind == "flow"
            else interpolation.at_times(points, ends)
        )
        return self.sampled(sampler, ends)

    def sampled(self, sampler: interpolation.Interpolator, t: Value) -> Series:
        axis = self.t.ndim - 1
        # Over a period, a count or a factor is averaged. A period of no length reads the start.
        lengths = sampler.weights.sum(1, keepdims=True)
        is_empty = lengths == 0
        mean = interpolation.Interpolator(
            sampler.indices * ~is_empty, (sampler.weights + is_empty) / (lengths + is_empty * sampler.weights.shape[1])
        )
        levels = self.levels or (False,) * len(self.parts)
        parts = tuple((mean if is_level else sampler)(x, axis) for x, is_level in zip(self.parts, levels, strict=True))
        if sampler.indices.shape[1] > 1 and self.formula is None:
            # Interpolation may overshoot zero where the series itself does not.
            parts = (jnp.where(self.parts[0].min() < 0, parts[0], not_negative(parts[0])),)
        return dataclasses.replace(
            self,
            t=jnp.broadcast_to(t, self.t.shape[:-1] + t.shape),
            parts=parts,
            factors=tuple(mean(x, axis) for x in self.factors),
        )

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype)

    def __len__(self) -> int:
        return self.t.shape[0]

    def __iter__(self) -> Any:
        return iter(self.values)

    def __getitem__(self, index: Any) -> Value:
        return self.values[index]


def as_arrays(outputs: Any) -> Any:
    """What a user's function of the results returned, as floats, with each series as its values."""

    def as_array(output: Any) -> Value:
        return jnp.asarray(output.values if isinstance(output, Series) else output, float)

    return jax.tree.map(as_array, outputs, is_leaf=lambda each: isinstance(each, Series))


def _period_ends(timeline: Timeline, start: float, stop: float, period: Any) -> np.ndarray:
    name = unit_name(period) if isinstance(period, str) else None
    if timeline.origin and name in ("month", "year"):
        unit = f"datetime64[{name[0].upper()}]"
        first, last = timeline.dates([start, stop]).astype(unit).astype(int)
        firsts = np.arange(first, last + 1).astype(unit).astype("datetime64[s]")
        ends = np.array([timeline.time_of(date, "") for date in firsts])
    else:
        length = DAYS_IN[name] / DAYS_IN[timeline.unit] if name else in_unit(period, timeline.unit, "The period")
        if not length >= timeline.dt * (1 - ON_POINT):
            raise ValueError(
                f"The period must be at least one step (dt = {timeline.dt:g}). For finer results, lower dt."
            )
        ends = start + length * np.arange((stop - start) // length + 1)
    slack = ON_POINT * timeline.dt
    return np.concatenate([[start], ends[(ends > start + slack) & (ends < stop - slack)], [stop]])


def whole_periods(timeline: Timeline, period: Any) -> np.ndarray:
    """The ends of the periods that lie wholly within a run."""
    ends = _period_ends(timeline, timeline.start, timeline.stop + timeline.dt / 2, period)[1:-1]
    name = unit_name(period) if isinstance(period, str) else None
    if timeline.origin and name in ("month", "year"):
        start = timeline.dates(timeline.start)
        ends = ends[int(start != start.astype(f"datetime64[{name[0].upper()}]")) :]
    if not len(ends := ends[ends <= timeline.stop + ON_POINT * timeline.dt]):
        raise ValueError(f"The run is shorter than one period of {period}.")
    return ends
