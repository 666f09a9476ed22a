"""What is read from many runs: quantiles, tables, and the chance of dying out."""

from __future__ import annotations

import operator
import statistics
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from ..errors import CapabilityError
from ..io.csv_frames import guarded_frame
from ..io.exporting import results_dataset, xarray
from ..model.timeline import ON_POINT
from ..program.names import resolve, short_names
from ..results.differences import Differences
from ..results.results import Results
from ..results.series import Series
from ..solvers.status import OK
from .jobs import Runs

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class Chance(NamedTuple):
    """A share of the runs, and Wilson's interval for it. In a sweep, each is an array over the points."""

    chance: Any
    low: Any
    high: Any


def _by_point(runs: Runs, values: Any) -> np.ndarray:
    """Values shaped (points, replicates, ...). A sweep without replicates is one sample, as of a posterior."""
    return np.reshape(values, (-1, runs.replicates if runs.replicates > 1 else len(values), *np.shape(values)[1:]))


def extinction(runs: Runs, disease: str | None, before: Any, below: float | None, level: float) -> Chance:
    timeline = runs.model.program.timeline
    if not runs.model.solver.is_random:
        raise CapabilityError("An ODE never dies out. Run the sim with solver='gillespie', 'tau' or 'binomial'.")
    if not runs.fates:
        raise ValueError("These runs have no infection that could die out; nor does a difference between scenarios.")
    if disease is None and len(runs.fates) > 1:
        raise ValueError(f"Say which disease, with disease=: {' or '.join(map(repr, runs.fates))}.")
    if not 0 < level < 1:
        raise ValueError(f"level= must be between 0 and 1, such as 0.95, not {level}.")
    if below is not None and not below > 0:
        raise ValueError(f"below= is a number of infections, above zero, not {below}.")
    time = timeline.stop if before is None else timeline.time_of(before, "before=")
    position = (time - timeline.start) / timeline.dt
    if not -ON_POINT <= position <= timeline.steps + ON_POINT:
        span = f"{timeline.label(timeline.start)} to {timeline.label(timeline.stop)}"
        raise ValueError(f"before= is {timeline.label(time)}, outside the run, which is from {span}.")
    lasted, infections, *_ = runs.fates[resolve(disease or next(iter(runs.fates)), runs.fates, "disease")]
    is_gone = _by_point(runs, (lasted <= position + ON_POINT) & (infections < (np.inf if below is None else below)))
    # Leaving out failed runs would leave out the largest outbreaks.
    share, z = (
        np.where(_by_point(runs, runs.status == OK), is_gone, np.nan).mean(1),
        statistics.NormalDist().inv_cdf((1 + level) / 2),
    )
    weight = z * z / is_gone.shape[1]
    spread = np.sqrt(weight * share * (1 - share) + weight**2 / 4)
    ends = [np.clip((share + weight / 2 + side * spread) / (1 + weight), 0, 1) for side in (-1, 1)]
    return Chance(*(each if len(each) > 1 else float(each[0]) for each in (share, *ends)))


def _levels(q: Any) -> np.ndarray:
    levels = np.atleast_1d(np.asarray(q, float))
    if not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"Quantiles are between 0 and 1, such as 0.05 and 0.95, not {q}.")
    return levels


def quantile_frame(runs: Runs, q: Any, names: Any, by: str | None) -> Any:
    import pandas as pd

    def over_replicates(values: Any) -> np.ndarray:
        return np.quantile(_by_point(runs, np.asarray(values)), _levels(q), axis=1)

    results, points = runs.results, len(_by_point(runs, runs.status))
    if not isinstance(results, Results):
        if by is not None or names is not None:
            raise ValueError("keep= was a function, so there are no series to choose by name or to split with by=.")
        return jax.tree.map(lambda x: over_replicates(x) if points > 1 else over_replicates(x)[:, 0], results)
    short, timeline = short_names(results.keys()), results.program.timeline
    times = (
        pd.Index(timeline.dates(timeline.points), name="date")
        if timeline.origin
        else pd.Index(timeline.points, name="t")
    )
    if isinstance(names, str) and names in (disease.name for disease in results.program.diseases):
        names = [name for name in results if name.startswith(f"{names}.")]

    def frame(series: Series) -> pd.DataFrame:
        axes = [pd.RangeIndex(points, name="point")] * (points > 1) + [times]
        if by is not None:
            series = series.by(by)
            axes.append(pd.Index(series.dimension(by).levels, name=by))
        index = pd.MultiIndex.from_product(axes) if len(axes) > 1 else times
        return pd.DataFrame(
            over_replicates(series).reshape(-1, len(index)).T, index, pd.Index(_levels(q), name="quantile")
        )

    every = [name for full, name in short.items() if by in (None, *(x.name for x in results[full].dimensions))]
    chosen = [names] if isinstance(names, str) else names or every or short.values()
    frames = {name: frame(results[name]) for name in chosen}
    return guarded_frame(frames[names] if isinstance(names, str) else pd.concat(frames, axis=1, names=["result"]))


def _kept_arrays(runs: Runs) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(runs.results)
    return {jax.tree_util.keystr(path, simple=True, separator=".") or "value": values for path, values in leaves}


def _kept_columns(runs: Runs) -> dict[str, np.ndarray]:
    """What a `keep` function returned, as a column for each number."""
    columns = {}
    for name, values in _kept_arrays(runs).items():
        for index in np.ndindex(values.shape[1:]):
            columns[name + (str(list(index)) if index else "")] = values[(slice(None), *index)]
    return columns


def _figures(series: Series) -> dict[str, np.ndarray]:
    values = np.asarray(series)
    is_total = series.kind == "flow" and series.formula is None
    return {"peak": values.max(1), "final": values[:, -1]} | ({"total": values.sum(1)} if is_total else {})


def _series(results: Results, name: str) -> Series:
    if not isinstance(series := results[name], Series):
        raise ValueError(f"{name} has several results. Name one, such as '{name}.{next(iter(series.keys()))}'.")
    return series


def _figures_by_result(results: Results, names: list[str] | None) -> dict[Any, np.ndarray]:
    """Between scenarios, it is the difference of the peaks, not the peak of the difference."""
    figures: dict[Any, np.ndarray] = {}
    labels = short_names(results.keys()) if names is None else {_series(results, x).name: x for x in names}
    for full, short in labels.items():
        if isinstance(results, Differences):
            own, base = _figures(results.own[full]), _figures(results.baseline[results.in_baseline(full)])
            figures |= {(short, name): own[name] - base[name] for name in own if name in base}
        else:
            figures |= {(short, name): values for name, values in _figures(results[full]).items()}
    return figures


def figures_frame(runs: Runs, names: list[str] | None = None) -> pd.DataFrame:
    import pandas as pd

    figures = _figures_by_result(runs.results, names) if isinstance(runs.results, Results) else _kept_columns(runs)
    frames = []
    for sample in _by_point(runs, np.stack(list(figures.values()), 1)):
        low, median, high = np.quantile(sample, [0.05, 0.5, 0.95], axis=0)
        error = sample.std(0, ddof=1) / np.sqrt(len(sample)) if len(sample) > 1 else np.nan
        columns = {"mean": sample.mean(0), "error": error, "5%": low, "median": median, "95%": high}
        frames.append(pd.DataFrame(columns, pd.Index(list(figures))))
    return guarded_frame(frames[0] if len(frames) == 1 else pd.concat(frames, keys=range(len(frames)), names=["point"]))


def runs_frame(runs: Runs, by: Any) -> pd.DataFrame:
    import pandas as pd

    is_series = isinstance(runs.results, Results)
    if by is not None and not is_series:
        raise ValueError("keep= was a function, so there are no series to split with by=.")
    frame = (
        runs.results.to_df(by) if is_series else pd.DataFrame({"run": range(len(runs.status))} | _kept_columns(runs))
    )
    short = short_names({**runs.model.pars, **runs.pars})
    for position, (name, values) in enumerate((name, x) for name, x in runs.pars.items() if x.ndim == 1):
        frame.insert(1 + position, f"pars.{short[name]}" if short[name] in frame else short[name], values[frame["run"]])
    if runs.pars:
        frame.insert(1, "point", frame["run"] // runs.replicates)
    return guarded_frame(frame)


def runs_dataset(runs: Runs, by: Collection[str] | None) -> xr.Dataset:
    def along_runs(name: str, values: np.ndarray) -> tuple[Any, ...]:
        return ("run", *(f"{name}_{axis}" for axis in range(values.ndim - 1))), values

    if isinstance(runs.results, Results):
        dataset = results_dataset(runs.results, by)
    else:
        kept = {name: along_runs(name, values) for name, values in _kept_arrays(runs).items()}
        dataset = xarray().Dataset(kept, {"run": np.arange(len(runs.status))})
    short = short_names({**runs.model.pars, **runs.pars})
    labels = {name: f"pars.{short[name]}" if short[name] in dataset else short[name] for name in runs.pars}
    return dataset.assign_coords({label: along_runs(label, runs.pars[name]) for name, label in labels.items()})


def at_each_point(runs: Runs) -> dict[str, Results]:
    """The replicates at each point of a sweep, by a label of its values."""
    short, points = short_names({**runs.model.pars, **runs.pars}), {}
    for point, first in enumerate(range(0, len(runs.status), runs.replicates)):
        values = [f"{short[name]} = {x[first]:.4g}" for name, x in runs.pars.items() if x.ndim == 1]
        label = ", ".join(values) if values and ", ".join(values) not in points else f"point {point}"
        points[label] = jax.tree.map(operator.itemgetter(slice(first, first + runs.replicates)), runs.results)
    return points
