"""A fit as pandas, xarray and ArviZ hold it."""

from typing import Any

import jax
import numpy as np

from ...backend.random_keys import random_keys
from ...io import exporting
from ...io.csv_frames import guarded_frame
from ...options import require_memory
from ...program.names import short_names
from ...results.panels import x_values
from ..density import LogDensity
from ..methods.method_base import Method, MethodResult, workers_for
from ..posterior import Posterior
from ..runner import expected_runner

_STATS = ("diverging", "n_steps", "accepted", "distance")


def to_df(posterior: Posterior, x: np.ndarray) -> Any:
    """`x` is a point, or draws shaped (chains, draws, size)."""
    import pandas as pd

    numbers = dict(zip(("chain", "draw"), np.indices(x.shape[:-1]), strict=False))
    columns: list[tuple[str, Any]] = [*numbers.items(), *posterior.columns(x).items()]
    return guarded_frame(pd.concat([pd.Series(np.ravel(values), name=name) for name, values in columns], axis=1))


def to_xarray(posterior: Posterior, x: np.ndarray) -> Any:
    space, values = posterior.space, posterior.transformed(x)[0]
    lead = {name: np.arange(size) for name, size in zip(("chain", "draw"), x.shape[:-1], strict=False)}
    parameters, levels = {}, dict[str, list[Any]]()
    for name in space.fitted:
        label = str(posterior.short[name])
        axes = space.axes(name)
        parameters[label] = ((*lead, *(x.name if x else f"{label}_{i}" for i, x in enumerate(axes))), values[name])
        levels |= {each.name: list(each.levels) for each in axes if each}
    return exporting.xarray().Dataset(parameters, lead | levels)


def to_arviz(method: Method, outcome: MethodResult) -> Any:
    try:
        import arviz
        import xarray
    except ImportError as error:
        raise ImportError("fit.to_arviz() needs ArviZ: pip install arviz.") from error

    posterior, (chains, draws, _) = method.posterior, outcome.x.shape
    program, values = posterior.model.program, posterior.transformed(outcome.x)[0]
    lead, numbers = ("chain", "draw"), {"chain": np.arange(chains), "draw": np.arange(draws)}
    short, cells, observed = short_names(each.full_name for each in program.readouts), {}, {}
    bounds: dict[str, Any] = {}
    for each, data in zip(posterior.comparisons, posterior.observations.observed, strict=True):
        name, own = short[each.readout.full_name], each.aligned.observed
        observed[name] = (axis := f"{name}_observation", np.where(own.most > own.values, np.nan, data))
        if own.widths is not None:
            bounds |= {f"{name}_least": (axis, own.values), f"{name}_most": (axis, own.most)}
        cells[f"{name}_time"] = (axis, x_values(program.timeline, own.times))
        if own.membership is not None:
            cells[f"{name}_group"] = (axis, np.array(each.aligned.labels)[own.group])
    groups: dict[str, Any] = {
        "posterior": to_xarray(posterior, outcome.x),
        "observed_data": xarray.Dataset(observed, cells),
        "sample_stats": xarray.Dataset({x: (lead, outcome.stats[x]) for x in _STATS if x in outcome.stats}, numbers),
    }
    if bounds:
        groups["constant_data"] = xarray.Dataset(bounds, cells)
    for group, columns in _by_observation(method, outcome, list(observed), values).items():
        arrays = {name: ((*lead, observed[name][0]), x.reshape(chains, draws, -1)) for name, x in columns.items()}
        groups[group] = xarray.Dataset(arrays, numbers | cells)
    is_old = arviz.__version__.startswith("0.")
    return arviz.InferenceData(**groups) if is_old else xarray.DataTree.from_dict(groups)


def _by_observation(method: Method, outcome: MethodResult, names: list[str], values: Any) -> dict[str, dict[str, Any]]:
    """The log-likelihoods that the filter kept; or an ODE's, with data drawn from the posterior."""
    posterior, count = method.posterior, outcome.x[..., 0].size
    if "pointwise" in outcome.stats:
        # With weights, those are not log-likelihoods.
        return {"log_likelihood": outcome.stats["pointwise"]} if (posterior.observations.weights == 1).all() else {}
    if not (isinstance(posterior, LogDensity) and posterior.has_likelihood):
        return {}
    require_memory(
        4 * count * sum(map(len, posterior.observations.observed)), "The log-likelihoods", "Take fewer draws"
    )
    values, rng = {name: each.reshape(count, *each.shape[2:]) for name, each in values.items()}, method.rng()
    with workers_for(posterior) as workers:
        expected = expected_runner(method.sim, posterior)(values, random_keys(rng, count), workers).results
    logs = posterior.jit(jax.vmap(posterior.pointwise, (0, None, 0)))(values, posterior.observations, expected)
    columns = list(zip(names, posterior.comparisons, expected, jax.device_get(logs), strict=True))
    return {
        # A user's likelihood that gives one total has no pointwise terms.
        "log_likelihood": {name: x for name, _, means, x in columns if x.shape == means.shape},
        "posterior_predictive": {
            name: each.draw(each.reported(means, values), values, rng)
            for name, each, means, _ in columns
            if each.can_draw
        },
    }
