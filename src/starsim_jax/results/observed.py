"""Observations of a result, and how to read the model's value for each from a run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import equinox as eqx
import numpy as np

from ..arrays import Value
from ..model.timeline import ON_POINT, Timeline
from . import sampling
from .results import Results


class Observed(eqx.Module):
    """The observations of one result. Each is of one of the groups that `membership` makes, over one period.

    `dimensions` are those that the result had. Any that it gains, as a projection does from a vaccine, are summed.
    """

    values: Value
    times: Value
    group: Value
    period: Value
    sampler: sampling.Sampler
    membership: Value
    result: str = eqx.field(static=True)
    dimensions: tuple[str, ...] = eqx.field(static=True)

    def by_group(self, results: Results) -> Value:
        """The result at every time point, with the data's groups as its last axis."""
        return self._grouped(results[self.result])

    def in_groups(self, flat: Value) -> Value:
        """Values whose last axis is of the result's own groups, summed into the data's."""
        return flat.sum(-1, keepdims=True) if self.membership is None else flat @ self.membership

    def _grouped(self, series: Any) -> Value:
        gained = tuple(i for i, x in enumerate(series.dimensions, series.t.ndim) if x.name not in self.dimensions)

        def grouped(part: Value) -> Value:
            return self.in_groups((part.sum(gained) if gained else part).reshape((*series.t.shape, -1)))

        return series.combined(grouped, 1)

    def expected(self, results: Results) -> Value:
        """The model's value for each observation."""
        periods = np.arange(len(self.sampler.indices))
        return self._grouped(results[self.result].sampled(self.sampler, periods))[..., self.period, self.group]


@dataclass(frozen=True, eq=False)
class Aligned:
    """One column of the data against its result. `rows` are the table's rows that hold the observations.

    `unused` counts the totals that were left out although a part of them is missing. `taken` pairs each total that
    stands for its missing parts alone with the observations that were subtracted from it.
    """

    observed: Observed
    column: int
    rows: np.ndarray
    labels: list[str]
    starts: np.ndarray
    unused: int = 0
    taken: tuple[tuple[int, int], ...] = ()

    def as_cells(self, observations: np.ndarray) -> np.ndarray:
        """What the table's rows would hold, for these values of the observations."""
        cells = np.array(observations, float)
        for total, part in self.taken:
            cells[total] += observations[part]
        return cells

    def continued(self, timeline: Timeline, kind: str) -> Aligned:
        """These observations, and after them each group's last one repeated, at its spacing, up to `stop`."""
        observed = self.observed
        sources, shifts = list(range(len(self.rows))), [0.0] * len(self.rows)
        for group in np.unique(observed.group):
            *earlier, last = np.flatnonzero(observed.group == group).tolist()
            end = observed.times[last]
            spacing = end - (self.starts[last] if kind == "flow" else observed.times[earlier[-1]] if earlier else end)
            spacing = max(spacing, timeline.dt)
            later = spacing * np.arange(1, (timeline.stop - end) / spacing + ON_POINT)
            sources, shifts = sources + [last] * len(later), shifts + later.tolist()
        starts, times = self.starts[sources] + shifts, observed.times[sources] + shifts
        values, groups, periods = (
            observed.values[sources],
            observed.group[sources],
            sampled_periods(timeline, kind, starts, times),
        )
        longer = Observed(values, times, groups, *periods, observed.membership, observed.result, observed.dimensions)
        return Aligned(longer, self.column, self.rows[sources], self.labels, starts)


def sampled_periods(
    timeline: Timeline, kind: str, starts: np.ndarray, ends: np.ndarray
) -> tuple[Value, sampling.Sampler]:
    """Which of the distinct periods each observation is of, and how to read a series over them."""
    spans = np.clip(np.column_stack([starts, ends]), timeline.start, timeline.stop)
    periods, period = np.unique(spans, axis=0, return_inverse=True)
    if kind == "flow":
        return period.ravel(), sampling.over_periods(timeline.points, *periods.T)
    return period.ravel(), sampling.at_times(timeline.points, periods[:, 1])
