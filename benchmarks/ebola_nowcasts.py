"""Score examples/ebola.py's nowcasts against the final counts. Usage: ebola_nowcasts.py ebola_line_list.csv [DATE ...]

The ten origins are four weeks apart, and were fixed before any was scored.
"""

import contextlib
import io
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "ebola.py"
ORIGINS = pd.date_range("2014-08-20", periods=10, freq="28D")
LEVELS = np.array([0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99])


def cells(path: str, origin: pd.Timestamp) -> tuple[pd.DataFrame, list[str]]:
    """A row for each district and day, with its draws and its `known` and `final` counts; and the fit's problems."""
    sys.argv = [str(EXAMPLE), path, str(origin.date())]
    with contextlib.redirect_stdout(io.StringIO()):
        fit = runpy.run_path(str(EXAMPLE))["fit"]
    draws = fit.nowcast(14).to_df().pivot(index=["place", "date"], columns="draw", values="value")
    cases = pd.read_csv(path, parse_dates=["date_of_onset", "date_of_sample"])
    for name, own in (("known", cases[cases.date_of_sample <= origin]), ("final", cases)):
        draws[name] = own.groupby(["district", "date_of_onset"]).size().reindex(draws.index, fill_value=0).to_numpy()
    return draws.assign(origin=origin).set_index("origin", append=True), fit.problems


def scores(table: pd.DataFrame) -> pd.Series:
    """A band of whole numbers holds more than its share, so `claimed` is the share of the draws that it holds."""
    draws, final = table.drop(columns=["known", "final"]).to_numpy().T, table.final.to_numpy()
    errors = final - np.quantile(draws, LEVELS, axis=0, method="inverted_cdf")
    found = {
        "cells": len(final),
        "error as reported": abs(final - table.known).mean(),
        "error of median": abs(errors[len(LEVELS) // 2]).mean(),
        "wis": 2 * np.maximum(LEVELS[:, None] * errors, (LEVELS[:, None] - 1) * errors).mean(),
    }
    for band in (50, 90):
        low, high = np.quantile(draws, [0.5 - band / 200, 0.5 + band / 200], axis=0, method="inverted_cdf")
        found[f"covered {band}"] = ((low <= final) & (final <= high)).mean()
        found[f"claimed {band}"] = ((low <= draws) & (draws <= high)).mean()
    return pd.Series(found | {"above 90": (final > high).mean()})


if __name__ == "__main__":
    path, origins, tables = sys.argv[1], list(map(pd.Timestamp, sys.argv[2:])) or ORIGINS, []
    for origin in origins:
        table, problems = cells(path, origin)
        total = table.sum()
        low, median, high = total.drop(["known", "final"]).quantile([0.05, 0.5, 0.95])
        print(
            f"{origin:%Y-%m-%d}: known {total.known:.0f}, nowcast {median:.0f} ({low:.0f} to {high:.0f}), final "
            f"{total.final:.0f}",
            *problems,
            flush=True,
        )
        tables.append(table)
    every = pd.concat(tables)
    sums = {
        "district and day": ["origin", "place", "date"],
        "country by day": ["origin", "date"],
        "district, 14 days": ["origin", "place"],
        "country, 14 days": ["origin"],
    }
    print(pd.DataFrame({name: scores(every.groupby(keys).sum()) for name, keys in sums.items()}).round(2).to_string())
