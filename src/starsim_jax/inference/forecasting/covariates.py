"""Refusing a forecast that would go past the end of some data that the model reads."""

from collections.abc import Collection

import numpy as np

from ...model.timeline import ON_POINT
from ..fit_target import Fittable

# A series is of data, and no list of changes, if it has so many times that are mostly evenly spaced; or so many at all.
_REGULAR, _LONG = 6, 20


def _is_of_data(times: np.ndarray) -> bool:
    if len(times) < _REGULAR:
        return False
    gaps = np.diff(times)
    return len(times) >= _LONG or (abs(gaps - np.median(gaps)) <= 0.15 * np.median(gaps)).mean() >= 2 / 3


def require_covariates(sim: Fittable, fitted: Collection[str], end: float) -> None:
    """A declared change holds from then on, as does a fitted one. Data say nothing of what follows them."""
    timeline, parameters = sim.scenario.timeline, sim.lowered.parameters
    for series in sim.lowered.remarks.series:
        times = np.array(series.times)
        n_fitted = sum(np.size(parameters[name].value) for name in series.pars if name in fitted)
        if 2 * n_fitted >= len(times) or not _is_of_data(times):
            continue
        # Each value of a step function covers a period, which may be a month of any length.
        last = times[-1] + series.is_step * 1.04 * np.median(np.diff(times))
        if end > last + ON_POINT * timeline.dt:
            raise ValueError(
                f"The forecast goes to {timeline.label(end)}, but the {len(times)} values of {series.what} end at "
                f"{timeline.label(times[-1])}. Say what follows: give it a value at {timeline.label(end)} or later, "
                "which may be the last one again. Or give a shorter horizon."
            )
