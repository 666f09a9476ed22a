"""`reported_after=` in a fit: the share of each count that is known so far, and the likelihood of the delays."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ...backend.arrays import Value, namespace
from ...ensembles.executables import SharedJit
from ...errors import CapabilityError
from ...io.linelist import linelist
from ...io.report_history import EarlierCounts, ReportHistory
from ...model.delay_sums import delays_in
from ...model.distributions import Column
from ...model.expressions import Expr
from ...model.parameters import Par
from ...model.units import DAYS_IN
from ...model.varying import By
from ...results.interpolation import picked
from ...results.observed import Aligned
from ..parameter_space import Space
from ..prior_arguments import parameters_in
from . import delay_evidence
from .delay_evidence import DelayEvidence
from .reporting_curve import Curve, in_own_unit, period_weights, reporting_curve


class ReportArrays(NamedTuple):
    """All that changes with the day on which the data were current. Compiled code takes it as an argument."""

    weights: Float[Value, "2 periods ages"]
    evidence: tuple[DelayEvidence, ...]


def delay_parameters(delay: Expr) -> dict[Par, str]:
    """Each with the name that it takes if it has none, as those of `delay=` do."""
    parts = delays_in(delay)
    return {
        par: "reported_after" + f"_{number}" * (len(parts) > 1) + f"_{role}" * (role != "mean")
        for number, part in enumerate(parts, 1)
        for role, each in in_own_unit(part, "day")[0].arguments.items()
        for par in parameters_in(each)
    }


@dataclass(frozen=True, eq=False)
class ReportingDelay:
    """The `reported_after=` of the outcome `name`, with what its data say of it. `unit` is the sim's."""

    delay: Expr
    name: str
    unit: str
    history: ReportHistory
    space: Space

    @property
    def is_fitted(self) -> bool:
        """Whether any of its parameters has a prior or bounds, though this fit may hold it still."""
        return any(self.space.pars[self.space.names[par]].is_fitted for par in delay_parameters(self.delay))

    @property
    def has_evidence(self) -> bool:
        """Whether the delays in the data are part of the likelihood."""
        return self.is_fitted and (self.history.has_vintages or self.history.cases is not None)

    def check(self) -> None:
        aligned, lengths = self.history.aligned, self.history.ages(self.history.aligned)[1]
        for index in np.flatnonzero(lengths < 1)[:1]:
            raise CapabilityError(
                f"{aligned.where(index)} counts less than a day, but reported_after= of {self.name} is for whole days."
            )
        self.history.refuse_early_reports()
        if jax.eval_shape(self.curve, {}).shape[1] != self.n_curves:
            raise ValueError(f"reported_after= of {self.name} has several values. Say what they are by, with ss.by.")

    def _by_group(self, dimensions: tuple[str, ...], values: Value) -> Value:
        """Values by level, for each of the data's groups."""
        observed = self.history.aligned.observed
        if (membership := observed.membership) is not None and set(dimensions) <= set(observed.dimensions):
            levels = np.unravel_index(membership.cells, [len(self.space.dimension(x)) for x in observed.dimensions])
            own = tuple(levels[observed.dimensions.index(name)] for name in dimensions)
            places, lasts = np.asarray(np.ravel_multi_index(own, np.shape(values))), np.cumsum(membership.sizes) - 1
            if (places == places[lasts][membership.groups]).all():
                return jnp.ravel(values)[places[lasts]]
        raise ValueError(
            f"reported_after= of {self.name} is by {' and '.join(dimensions)}, but some of its data are not. Give it "
            "one delay for all who are counted together."
        )

    def curve(self, values: Mapping[str, Value]) -> Curve:
        """The share reported at each age: a column for each of the data's groups, or one for all."""
        every = self.space.declared | dict(values)

        def read(part: Par | Column | By, levels: Value) -> Value:
            if isinstance(part, By):
                return self._by_group((part.dimension,), self.space.in_level_order(part, levels))
            assert isinstance(part, Par)
            value = every[self.space.names[part]]
            return self._by_group(part.by, value) if part.by else value

        return reporting_curve(self.delay, self.unit, read)

    @property
    def n_curves(self) -> int:
        is_by_group = any(isinstance(x, By) or (isinstance(x, Par) and x.by) for x in self.delay.walk())
        return len(self.history.aligned.labels) if is_by_group else 1

    @functools.cached_property
    def evidence(self) -> tuple[DelayEvidence, ...]:
        history, observed, found = self.history, self.history.aligned.observed, []
        if self.is_fitted and history.cases is not None:
            found.append(delay_evidence.of_cases(history.cases, self.n_curves))
        if self.is_fitted and history.has_vintages:
            periods, size = IncompleteCounts(self, history.aligned), len(observed.values)
            now = EarlierCounts(np.arange(size), np.zeros(size), observed.values)
            counts, growth = EarlierCounts.joined([history.earlier_vintages, now]), periods.growth_in(observed.values)
            arguments = periods.ages, periods.lengths, growth, observed.group, self.n_curves
            found.append(delay_evidence.of_vintages(counts, *arguments))
        return tuple(found)

    @property
    def notes(self) -> list[str]:
        if not self.is_fitted or any(each.by_earlier.any() or each.between.any() for each in self.evidence):
            return []
        is_list = any(isinstance(data, linelist) for data in self.history.tables)
        return [
            f"the data of {self.name} have no {'dates of report' if is_list else 'earlier vintages'}, so "
            "reported_after= is known only from its priors and from the fall in the last counts"
        ]


class IncompleteCounts:
    """The shares that are known of some observations, which may go on past the data.

    Attributes:
        ages: The days since each one's period ended.
        lengths: The days in each period.
        is_daily: Whether every period is one day, so that growth within it does not matter.
    """

    def __init__(self, delay: ReportingDelay, aligned: Aligned) -> None:
        self.delay, group = delay, aligned.observed.group
        self.ages, self.lengths = delay.history.ages(aligned)
        self.is_daily = bool((self.lengths < 1.5).all())
        keys = aligned.source * (aligned.observed.period.max() + 1) + aligned.observed.period
        _, self._firsts, period = np.unique(keys, return_index=True, return_inverse=True)
        self._cells = group % delay.n_curves * len(self._firsts) + period
        self.previous = np.arange(len(group)) - (np.diff(group, prepend=-1) == 0)
        middles = (aligned.observed.times + aligned.starts) / 2 * DAYS_IN[delay.unit]
        gaps = middles - middles[self.previous]
        self._gaps = np.where(gaps > 0, np.round(gaps, 3), np.inf)

    @functools.cached_property
    def arrays(self) -> ReportArrays:
        return ReportArrays(period_weights(self.ages[self._firsts], self.lengths[self._firsts]), self.delay.evidence)

    def growth(self, counts: Value, previous: Value, at: Value = slice(None)) -> Value:
        """The daily growth within each period, or those `at` some indices, from its count and the one before."""
        xp = namespace(counts, previous, at)
        lengths, before, gaps = (xp.asarray(x)[at] for x in (self.lengths, self.lengths[self.previous], self._gaps))
        now, then = counts / lengths, previous / before
        change = (now - then) / xp.where(now + then > 1e-9, now + then, xp.inf)
        return 2 * change / xp.maximum(gaps, lengths)

    def growth_in(self, counts: Value) -> Value:
        return self.growth(counts, counts[..., self.previous])

    def terms(self, curve: Curve, arrays: ReportArrays | None = None) -> tuple[Value, Value]:
        """Each observation's share if its events came evenly, and what each unit of growth adds, or None if daily."""

        def read(weights: Value) -> Value:
            return picked((weights @ curve).T.ravel(), self._cells, 0)

        evenly, tilt = (arrays or self.arrays).weights
        return read(evenly), None if self.is_daily else read(tilt)

    def shares(self, curve: Curve, expected: Value, arrays: ReportArrays | None = None) -> Value:
        """The share that is known of each observation, where the model's complete counts are `expected`."""
        evenly, tilt = self.terms(curve, arrays)
        return evenly if tilt is None else evenly + tilt * self.growth_in(expected)

    def log_likelihood(self, curve: Curve, arrays: ReportArrays | None = None) -> Value:
        """That of the delays."""
        return sum(each.log_likelihood(curve) for each in (arrays or self.arrays).evidence)

    def by_run(self, expected: np.ndarray, values: Mapping[str, Value]) -> tuple[np.ndarray, np.ndarray]:
        """The curves and the shares, where `expected` and each of `values` have a leading axis of runs."""
        own = {self.delay.space.names[par] for par in delay_parameters(self.delay.delay)}
        return jax.device_get(self._by_run(expected, {x: values[x] for x in own & values.keys()}, self.arrays))

    @functools.cached_property
    def _by_run(self) -> SharedJit:
        def one(expected: Value, values: dict[str, Value], arrays: ReportArrays) -> tuple[Value, Value]:
            return (curve := self.delay.curve(values)), self.shares(curve, expected, arrays)

        return SharedJit(jax.vmap(one, (0, 0, None)))
