"""One particle at one stop: its value for each observation, and that observation's log-likelihood."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...backend.arrays import Value
from ...ensembles.executables import SharedJit
from ...model.likelihoods import likelihood
from ...results.results import Results
from ..comparison import DataComparison
from .timetable import Reading


def _summed(comparison: DataComparison, results: Results, since: int = 0) -> Any:
    """The sums over time of a result's parts, in the data's groups, and of its factors; and the number of times."""
    series, observed = results[comparison.readout.full_name], comparison.aligned.observed
    parts = [observed.in_groups(part[since:].sum(0).ravel()) for part in series.parts]
    return parts, [each[since:].sum(0) for each in series.factors], jnp.asarray(len(series.t[since:]), float)


def no_totals(comparison: DataComparison, results: Results, reading: Reading) -> Any:
    """A flow's running totals before any step. A state needs none."""
    if comparison.readout.kind != "flow":
        return None
    return jax.tree.map(lambda sums: jnp.zeros((reading.restarts.size, *sums.shape)), _summed(comparison, results))


def expected_at(comparison: DataComparison, results: Results, reading: Reading, totals: Any) -> tuple[Any, Value]:
    """The totals with these results in them, and the model's value for each of the observations at the stop."""
    series, observed = results[comparison.readout.full_name], comparison.aligned.observed
    groups = jnp.asarray(observed.group)[reading.observations]

    def added(total: Value, more: Value) -> Value:
        return jnp.where(reading.restarts.reshape((-1,) + (1,) * more.ndim), 0.0, total) + more

    if totals is None:
        parts, factors, _ = _summed(comparison, results, since=-1)
        parts = [each[groups] for each in parts]
    else:
        sums, factors, steps = totals = jax.tree.map(added, totals, _summed(comparison, results))
        # Over a period, a count or a factor is averaged.
        steps, kinds = steps[reading.lanes], zip(sums, comparison.readout.totals, strict=True)
        parts = [x[reading.lanes, groups] / (1 if is_total else steps) for x, is_total in kinds]
        factors = [each[reading.lanes] / steps for each in factors]
    whole = dataclasses.replace(series, parts=tuple(parts), factors=tuple(factors)).combined(lambda x: x, 0)
    return totals, whole if observed.shares is None else whole * jnp.asarray(observed.shares)[reading.observations]


def no_previous(comparison: DataComparison) -> Value:
    """Each group's last expected count, before there is one; or None if growth within a period does not matter."""
    is_needed = comparison.incomplete is not None and not comparison.incomplete.is_daily
    return jnp.zeros(len(comparison.aligned.labels)) if is_needed else None


def reported_at(
    comparison: DataComparison, reading: Reading, shares: tuple[Value, Value], previous: Value, expected: Value
) -> tuple[Value, Value]:
    """Each group's last expected count after this stop, and the part of `expected` that has been reported."""
    assert comparison.incomplete is not None
    (evenly, tilt), at = shares, reading.observations
    if tilt is None:
        return previous, expected * evenly[at]
    groups = jnp.asarray(comparison.aligned.observed.group)[at]
    growth = comparison.incomplete.growth(expected, previous[groups], at)
    previous = previous.at[jnp.where(reading.is_real, groups, len(previous))].set(expected, mode="drop")
    return previous, expected * (evenly[at] + tilt[at] * growth)


def one_at_a_time(
    comparison: DataComparison,
    indices: Value,
    observed: Value,
    expected: Value,
    arguments: dict[str, Value],
    is_used: Value,
) -> Value:
    """The log-likelihoods of the observations at `indices`, of which only the used have derivatives."""
    own = {name: jnp.asarray(x)[indices] for name, x in arguments.items() if np.shape(x) == observed.shape}
    shared = {name: x for name, x in arguments.items() if name not in own}

    def one(index: Value, observed: Value, expected: Value, own: dict[str, Value], is_used: Value) -> Value:
        inputs = expected[None], shared | {name: x[None] for name, x in own.items()}
        means, arguments = jax.tree.map(lambda x: jnp.where(is_used, x, lax.stop_gradient(x)), inputs)
        return comparison.pointwise(observed[None], means, arguments, index).sum()

    return jax.vmap(one)(indices, jnp.asarray(observed)[indices], expected, own, is_used)


def log_likelihoods(
    comparison: DataComparison,
    reading: Reading,
    observed: Value,
    expected: Value,
    arguments: dict[str, Value],
    forward: bool,
) -> Value:
    """0 for padding, and minus infinity for the impossible. NaN only where a user's own function is undefined."""
    inputs = reading.observations, observed, expected, arguments
    values = one_at_a_time(comparison, *inputs, reading.is_real)
    is_used, is_own = reading.is_real & jnp.isfinite(values), isinstance(comparison.likelihood, likelihood)
    otherwise = jnp.where(reading.is_real, jnp.where(is_own & (values != -jnp.inf), jnp.nan, -jnp.inf), 0.0)
    # The impossible have no finite derivative. In reverse mode that would meet the zero that they are weighted by.
    return jnp.where(is_used, values if forward else one_at_a_time(comparison, *inputs, is_used), otherwise)


def require_separable(comparison: DataComparison, arguments: dict[str, Value]) -> None:
    """A user's likelihood must be a sum over observations, since the filter meets them one time after another."""
    observed = comparison.aligned.observed.values
    indices = np.arange(len(observed))
    expected = abs(observed) * (1.2 + np.cos(indices) / 10) + 0.3

    @SharedJit
    def both(arguments: dict[str, Value]) -> tuple[Value, Value]:
        apart = one_at_a_time(comparison, indices, observed, expected, arguments, indices >= 0)
        return comparison.pointwise(observed, expected, arguments).sum(), apart.sum()

    with jax.ensure_compile_time_eval():
        together, apart = both(arguments)
        if not np.isclose(together, apart, rtol=1e-4, equal_nan=True):
            raise ValueError(
                f"The likelihood of {comparison.readout.name} gives {together:g} for all the observations at once, "
                f"but {apart:g} for them one at a time, as the particle filter takes them. Each one's term must "
                "depend on it alone. Pass what differs between rows as a data column: ss.likelihood(f, std='error')."
            )
