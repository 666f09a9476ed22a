"""Results for other programs: CSV files and xarray datasets."""

from __future__ import annotations

import csv
import os
from collections.abc import Collection, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..program.names import short_names
from .atomic import atomically
from .csv_frames import without_formulas

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from ..results.results import Results


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Text is quoted, so that no separator splits it. The byte-order mark tells Excel that it is UTF-8."""
    with atomically(path) as file:
        without_formulas(frame).to_csv(file, index=False, quoting=csv.QUOTE_NONNUMERIC, encoding="utf-8-sig")


class ToCsv:
    """For anything with a `to_df`."""

    def to_csv(self, path: str | os.PathLike[str], by: str | list[str] | None = None) -> None:
        """Write `to_df()` to a CSV file. Names that a spreadsheet would run as formulas get a leading apostrophe.

        Args:
            path: The file to write.
            by: A dimension, or a list of them, whose levels get rows of their own. Other dimensions are summed.

        Examples:
            >>> ss.Sim(ss.SIR()).run().to_csv("results.csv")
        """
        write_csv(self.to_df() if by is None else self.to_df(by), path)  # type: ignore[attr-defined]


def xarray() -> ModuleType:
    try:
        import xarray
    except ImportError as error:
        raise ImportError("to_xarray() needs xarray: pip install xarray.") from error
    return xarray


def results_dataset(results: Results, by: Collection[str] | None = None) -> xr.Dataset:
    """Each series along its own dimensions, or along those of them that are in `by`."""
    t, timeline = np.asarray(results.t), results.program.timeline
    if t.ndim > 2:
        raise ValueError("These results have several axes of runs. Reshape them to one, with jax.tree.map.")
    lead, times = ("run", "t")[-t.ndim :], t.reshape(-1, t.shape[-1])[0]
    coords: dict[str, Any] = {"run": np.arange(len(t))} if t.ndim > 1 else {}
    coords["t"] = ("t", times, {"units": timeline.unit})
    if timeline.origin:
        coords["date"] = ("t", timeline.dates(times))
    own = {x.name: f"{x.name}_group" if x.name in coords else x.name for x in results.program.dimensions}
    variables = {}
    for full, short in short_names(results.keys()).items():
        series = results[full]
        names = [each.name for each in series.dimensions if by is None or each.name in by]
        coords |= {own[name]: list(series.dimension(name).levels) for name in names}
        label = full if short in (*coords, *own.values()) else short
        variables[label] = ((*lead, *map(own.get, names)), np.asarray(series.by(*names)), {"kind": series.kind})
    return xarray().Dataset(variables, coords)


def shared_dimensions(scenarios: Collection[Results]) -> set[str]:
    """The dimensions that each result has in every scenario or in none. A vaccine's is seldom among them."""
    seen: dict[str, list[set[str]]] = {}
    for results in scenarios:
        for full, short in short_names(results.keys()).items():
            seen.setdefault(short, []).append({each.name for each in results[full].dimensions})
    everywhere = set.intersection(*({each.name for each in results.program.dimensions} for results in scenarios))
    return everywhere.difference(*(set.union(*each) - set.intersection(*each) for each in seen.values()))


def by_scenario(datasets: Mapping[Any, xr.Dataset]) -> xr.Dataset:
    """What a scenario lacks is NaN."""
    options = dict(data_vars="all", coords="different", compat="equals", join="outer")
    return xarray().concat(list(datasets.values()), "scenario", **options).assign_coords(scenario=list(datasets))
