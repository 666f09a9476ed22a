"""Refusing a forecast that would go past the end of some data that the model reads."""

from collections.abc import Collection

import jax.numpy as jnp
import numpy as np

from ...model.timeline import ON_POINT
from ...program.nodes import TIME
from ...program.notes import Lookup
from ..fit_target import Fittable

# Times are those of data, and no list of changes, if there are so many that are evenly spaced and keep up with the
# fitted data; so many that are mostly evenly spaced; or so many at all.
_CURRENT, _REGULAR, _LONG = 3, 6, 20
# A month may be this many times as long as the usual one.
_LONGEST = 1.04


def _is_of_data(times: np.ndarray, origin: float = np.inf) -> bool:
    if len(times) < _CURRENT:
        return False
    gaps = np.diff(times)
    is_even = abs(gaps - np.median(gaps)) <= 0.15 * np.median(gaps)
    is_current = is_even.all() and times[0] < origin <= times[-1] + _LONGEST * gaps.max()
    return bool(is_current or len(times) >= _LONG or (len(times) >= _REGULAR and is_even.mean() >= 2 / 3))


def require_covariates(sim: Fittable, fitted: Collection[str], origin: float, end: float) -> None:
    """A declared change holds from then on, as does a fitted one. Data say nothing of what follows them."""
    timeline, parameters, remarks = sim.scenario.timeline, sim.lowered.parameters, sim.lowered.remarks
    opening, slack = f"The forecast goes to {timeline.label(end)}, but the", ON_POINT * timeline.dt
    for series in remarks.series:
        times = np.array(series.times)
        n_fitted = sum(np.size(parameters[name].value) for name in series.pars if name in fitted)
        if 2 * n_fitted >= len(times) or not _is_of_data(times, origin):
            continue
        # Each value of a step function covers a period.
        if end > times[-1] + series.is_step * _LONGEST * np.median(np.diff(times)) + slack:
            raise ValueError(
                f"{opening} {len(times)} values of {series.what} end at {timeline.label(times[-1])}. Say what "
                f"follows: give it a value at {timeline.label(end)} or later, which may be the last one again. Or "
                "give a shorter horizon."
            )
    for events in remarks.events:
        times = np.unique(events.times)
        if _is_of_data(times) and end > times[-1] + _LONGEST * np.diff(times).max() + slack:
            raise ValueError(
                f"{opening} {len(times)} {events.what} end at {timeline.label(times[-1])}. {events.remedy}"
            )
    for lookup in (each for each in remarks.lookups if _reads_past_the_end(sim, each, end - 1e-3 * timeline.dt)):
        raise ValueError(
            f"{opening} {lookup.what} would by then read past the end of an array, where JAX repeats its last value. "
            "Give it later values, or give a shorter horizon."
        )


def _reads_past_the_end(sim: Fittable, lookup: Lookup, time: float) -> bool:
    from jax.experimental import checkify

    values = [sim.lowered.number(node, {TIME: np.array(time)}) for node in lookup.args]
    args = [jnp.asarray(np.ones(node.shape) if x is None else x) for node, x in zip(lookup.args, values, strict=True)]
    error, outputs = checkify.checkify(lookup.function, checkify.index_checks)(*args)
    if error.get() is None:
        return False
    # It may throw away what it read there, as jnp.where(t < n, values[t], other) does.
    moved = [
        x.at[-1].add(1) if node.op == "constant" and x.ndim else x for node, x in zip(lookup.args, args, strict=True)
    ]
    return not all(map(np.array_equal, outputs, lookup.function(*moved)))
