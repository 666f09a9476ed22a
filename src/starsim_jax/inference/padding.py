"""The data as compiled code takes them: with an empty cell for each observation still to come, up to the sim's `stop`.

So the program of a fit is the same from one week's data to the next, and is compiled once.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..backend.arrays import Value
from ..model.distributions import Column, Distribution
from ..model.expressions import Apply
from ..model.timeline import Timeline
from ..model.varying import By
from .comparison import DataComparison
from .late_reports.completeness import ReportArrays
from .prior_arguments import value_of


def can_go_on(comparison: DataComparison) -> bool:
    """Whether an observation's likelihood needs only its count and its group, and so is known for those to come."""
    aligned, likelihood, space = comparison.aligned, comparison.likelihood, comparison.space
    if not isinstance(likelihood, Distribution) or aligned.is_censored or aligned.taken:
        return False
    # A ratio may be 0 / 0 later on, which would spoil the gradient.
    if comparison.readout.formula is not None:
        return False

    def in_a_group(part: Any, _: Value) -> Value:
        return np.ones(()) if isinstance(part, By) or part.by else space.declared[space.names[part]]

    # Only the shapes matter, so the stand-ins may divide by zero.
    with np.errstate(all="ignore"):
        return not any(
            each.holds(Apply) or each.holds(Column) or np.ndim(value_of(each, in_a_group, None))
            for each in likelihood.arguments.values()
        )


@dataclass(frozen=True, eq=False)
class Padded:
    """A comparison over all the cells, and the cell of each real observation. `places` is None if none is empty."""

    comparison: DataComparison
    places: Int[np.ndarray, " observations"] | None = None

    @classmethod
    def of(cls, comparison: DataComparison, timeline: Timeline) -> Padded:
        aligned = comparison.aligned
        if aligned.observed.times.max() + timeline.dt / 2 > timeline.stop or not can_go_on(comparison):
            return cls(comparison)
        longer = aligned.continued(timeline, comparison.readout.kind)
        order = np.lexsort((longer.observed.times, longer.observed.group))
        own = {name: getattr(longer.observed, name) for name in ("values", "times", "group", "period", "shares")}
        in_order = {name: each[order] for name, each in own.items() if each is not None}
        rows = {name: getattr(longer, name)[order] for name in ("source", "rows", "starts")}
        longer = replace(longer, observed=replace(longer.observed, **in_order), **rows)
        return cls(replace(comparison, aligned=longer), np.argsort(order)[: len(aligned.rows)])

    def cells(self, observed: Value) -> Float[np.ndarray, " cells"]:
        """The observations in their places, with NaN for the rest."""
        if self.places is None:
            return observed
        cells = np.full(len(self.comparison.aligned.rows), np.nan)
        cells[self.places] = observed
        return cells

    def log_likelihood(
        self,
        cells: Value,
        expected: Value,
        values: Mapping[str, Value],
        reports: ReportArrays | None,
        log_factorials: Value,
    ) -> Value:
        """That of the cells and of any delays in reporting them, given the model's `expected` value for every cell."""
        if (incomplete := self.comparison.incomplete) is None:
            return self._of_cells(cells, expected, values, log_factorials)
        curve = incomplete.delay.curve(values)
        known = expected * incomplete.shares(curve, expected, reports)
        return self._of_cells(cells, known, values, log_factorials) + incomplete.log_likelihood(curve, reports)

    def _of_cells(self, cells: Value, expected: Value, values: Mapping[str, Value], log_factorials: Value) -> Value:
        """The sum over the cells that are not empty."""
        arguments = self.comparison.arguments(values)
        if self.places is None:
            return self.comparison.pointwise(cells, expected, arguments, None, log_factorials).sum()
        is_seen = ~jnp.isnan(cells)

        def filled(each: Value) -> Value:
            # An empty cell repeats the first, which is real, and so can have no infinite gradient of its own.
            return jnp.where(is_seen, each, each[0]) if jnp.shape(each) == is_seen.shape else each

        cells, expected, arguments = jax.tree.map(filled, (cells, expected, arguments))
        return jnp.where(is_seen, self.comparison.pointwise(cells, expected, arguments, None, log_factorials), 0).sum()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Observations:
    """For each comparison, its cells and its weight. Compiled code takes these as arguments.

    The values that are not fitted are compiled in, which makes a gradient faster, but for an ODE's `date_tables`.
    For a `Horizon`, the run ends at `last_step`, and `is_own` marks the elements of the vector that count.
    """

    cells: tuple[Value, ...]
    weights: Float[Value, " comparisons"]
    places: tuple[bytes | None, ...] = field(metadata={"static": True})
    last_step: Int[Value, ""] | None = None
    is_own: Bool[Value, " size"] | None = None
    reports: tuple[ReportArrays | None, ...] = ()
    log_factorials: tuple[Value, ...] = ()
    dates: tuple[Value, ...] = ()

    @classmethod
    def of(
        cls, observed: Sequence[Value], weights: Value, padding: Sequence[Padded], dates: tuple[Value, ...] = ()
    ) -> Observations:
        cells = tuple(each.cells(x) for each, x in zip(padding, observed, strict=True))
        places = tuple(None if each.places is None else each.places.tobytes() for each in padding)
        reports = tuple(each.comparison.incomplete.arrays if each.comparison.incomplete else None for each in padding)
        logs = tuple(each.comparison.log_factorials(x) for each, x in zip(padding, cells, strict=True))
        return cls(cells, weights, places, reports=reports, log_factorials=logs, dates=dates)

    @property
    def observed(self) -> tuple[Value, ...]:
        """The real observations alone."""
        pairs = zip(self.places, self.cells, strict=True)
        return tuple(cells if places is None else cells[np.frombuffer(places, np.intp)] for places, cells in pairs)

    def unweighted(self) -> Observations:
        return replace(self, weights=np.ones_like(self.weights))
