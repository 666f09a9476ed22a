"""Observations of a result, and how to read the model's value for each from a run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..backend.arrays import Value
from ..io.tables import Table
from ..model.timeline import ON_POINT, Timeline
from . import interpolation
from .results import Results

# Up to this many entries, a product with a matrix is faster than picking and adding.
_MOST_DENSE = 4096


class Membership(eqx.Module):
    """Which of the model's groups, flattened, make up each of the data's: a pair in `cells` and `groups` for each."""

    cells: Int[Value, " pairs"]
    groups: Int[Value, " pairs"]
    sizes: Int[Value, " groups"]
    matrix: Float[Value, "cells groups"] | None
    n_cells: int = eqx.field(static=True)

    @classmethod
    def of(cls, members: Sequence[np.ndarray], n_cells: int) -> Membership:
        sizes = np.array([len(each) for each in members])
        cells, groups, matrix = np.concatenate(members), np.repeat(np.arange(len(members)), sizes), None
        if n_cells * len(members) <= _MOST_DENSE and not np.array_equal(cells, np.arange(len(members))):
            matrix = np.zeros((n_cells, len(members)))
            matrix[cells, groups] = 1
        return cls(cells, groups, sizes, matrix, n_cells)

    def summed(self, flat: Float[Array, "*lead cells"]) -> Float[Array, "*lead groups"]:
        """Values whose last axis is of the model's groups, added up into the data's."""
        if self.matrix is not None:
            return flat @ self.matrix
        picked = interpolation.picked(flat, self.cells, flat.ndim - 1)
        if len(self.cells) == len(self.sizes):
            return picked
        return jnp.zeros((*flat.shape[:-1], len(self.sizes)), picked.dtype).at[..., self.groups].add(picked)


class Observed(eqx.Module):
    """The observations of one result. Each is of one of the groups that `membership` makes, over one period.

    A suppressed count lies from its value to that plus its entry in `widths`, which is None if there is no such count.
    `shares` is the part of the result that each observation holds, or None if that is all of it.
    `dimensions` are those that the result had. Any that it gains, as a projection does from a vaccine, are summed.
    """

    values: Float[Value, " observations"]
    widths: Float[Value, " observations"]
    times: Float[Value, " observations"]
    group: Int[Value, " observations"]
    period: Int[Value, " observations"]
    sampler: interpolation.Interpolator
    membership: Membership | None
    shares: Float[Value, " observations"] | None
    result: str = eqx.field(static=True)
    dimensions: tuple[str, ...] = eqx.field(static=True)

    @property
    def most(self) -> Value:
        """The most that each observation could be."""
        return self.values if self.widths is None else self.values + self.widths

    def by_group(self, results: Results) -> Float[Array, "*runs time groups"]:
        """The result at every time point, with the data's groups as its last axis."""
        return self._grouped(results[self.result])

    def in_groups(self, flat: Float[Array, "*lead cells"]) -> Float[Array, "*lead groups"]:
        """Values whose last axis is of the result's own groups, summed into the data's."""
        return flat.sum(-1, keepdims=True) if self.membership is None else self.membership.summed(flat)

    def _grouped(self, series: Any) -> Value:
        gained = tuple(i for i, x in enumerate(series.dimensions, series.t.ndim) if x.name not in self.dimensions)

        def grouped(part: Value) -> Value:
            return self.in_groups((part.sum(gained) if gained else part).reshape((*series.t.shape, -1)))

        return series.combined(grouped, 1)

    def expected(self, results: Results) -> Float[Array, "*runs observations"]:
        """The model's value for each observation."""
        periods = np.arange(len(self.sampler.indices))
        sampled = self._grouped(results[self.result].sampled(self.sampler, periods))
        by_group = sampled.swapaxes(-1, -2).reshape((*sampled.shape[:-2], -1))
        whole = interpolation.picked(by_group, self.group * len(periods) + self.period, by_group.ndim - 1)
        return whole if self.shares is None else whole * self.shares


class SourceColumn(NamedTuple):
    """A column that observations came from.

    Attributes:
        table: Its table, with a row for each time and group.
        column: Its position there.
        by: The dimensions that the table is by.
        is_running: Whether the observations are the differences of its cells.
        remarks: What a user should know of how it was read.
        limits: The two ends of each row's censored measurement, or NaN; None if no row has one.
        is_by_spacing: Whether it is a flow's, and only the rows' spacing gave their periods.
    """

    table: Table
    column: int
    by: tuple[str, ...]
    is_running: bool
    remarks: tuple[str, ...]
    limits: Float[np.ndarray, "2 rows"] | None = None
    is_by_spacing: bool = False


@dataclass(frozen=True, eq=False)
class Aligned:
    """The data of one result, in order of group and then of time.

    Attributes:
        observed: The observations.
        sources: The columns that hold them, one from each table that has this result.
        source: Each observation's position in `sources`.
        rows: Each observation's row in its table.
        labels: The name of each of the data's groups.
        starts: When each observation's period begins.
        unused: How many totals were left out although a part of them is missing.
        taken: Each total that stands for its missing parts alone, paired with each observation taken from it.
    """

    observed: Observed
    sources: tuple[SourceColumn, ...]
    source: np.ndarray
    rows: np.ndarray
    labels: list[str]
    starts: np.ndarray
    unused: int = 0
    taken: tuple[tuple[int, int], ...] = ()

    def where(self, index: int) -> str:
        """The cell that holds an observation."""
        source = self.sources[self.source[index]]
        return source.table.where(self.rows[index], source.column)

    def beside(self, title: str) -> np.ndarray:
        """The number in another column of each observation's row."""
        numbers = np.empty(len(self.rows))
        for index, (table, *_) in enumerate(self.sources):
            is_own = self.source == index
            numbers[is_own] = table.numbers(table.column(title))[self.rows[is_own]]
        return numbers

    def limits(self) -> Float[np.ndarray, "2 observations"]:
        """The ends of each censored observation's interval, taken as a measurement; NaN for the rest."""
        limits = np.full((2, len(self.rows)), np.nan)
        for index, source in enumerate(self.sources):
            if source.limits is not None:
                limits[:, self.source == index] = source.limits[:, self.rows[self.source == index]]
        return limits

    @property
    def is_censored(self) -> bool:
        """Whether any observation is known only to lie in an interval."""
        return self.observed.widths is not None or not np.isnan(self.limits()).all()

    def as_cells(self, observations: np.ndarray) -> np.ndarray:
        """What the table's rows would hold, for these values of the observations."""
        cells = np.array(observations, float)
        for total, part in self.taken:
            cells[total] += observations[part]
        return cells

    def continued(self, timeline: Timeline, kind: str) -> Aligned:
        """These observations, and after them each group's last one repeated, at its spacing, up to `stop`."""
        observed = self.observed
        copied, shifts = list(range(len(self.rows))), [0.0] * len(self.rows)
        for group in np.unique(observed.group):
            *earlier, last = np.flatnonzero(observed.group == group).tolist()
            end = observed.times[last]
            spacing = end - (self.starts[last] if kind == "flow" else observed.times[earlier[-1]] if earlier else end)
            spacing = max(spacing, timeline.dt)
            later = spacing * np.arange(1, (timeline.stop - end) / spacing + ON_POINT)
            copied, shifts = copied + [last] * len(later), shifts + later.tolist()
        starts, times = self.starts[copied] + shifts, observed.times[copied] + shifts
        period, sampler = sampled_periods(timeline, kind, starts, times)
        own = {name: getattr(observed, name) for name in ("values", "widths", "group", "shares")}
        own = {name: None if each is None else each[copied] for name, each in own.items()}
        longer = replace(observed, **own, times=times, period=period, sampler=sampler)
        return Aligned(longer, self.sources, self.source[copied], self.rows[copied], self.labels, starts)


def sampled_periods(
    timeline: Timeline, kind: str, starts: np.ndarray, ends: np.ndarray
) -> tuple[Value, interpolation.Interpolator]:
    """Which of the distinct periods each observation is of, and how to read a series over them."""
    starts, ends = (np.clip(each, timeline.start, timeline.stop) for each in (starts, ends))
    # As complex numbers, pairs sort many times faster than rows do.
    periods, period = np.unique(starts + 1j * ends, return_inverse=True)
    if kind == "flow":
        return period, interpolation.over_periods(timeline.points, periods.real, periods.imag)
    return period, interpolation.at_times(timeline.points, periods.imag)
