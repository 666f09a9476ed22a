"""Score nowcasts of the latest week from FluSight's vintages. Usage: flusight_nowcasts.py KNOWN.csv POPULATION.csv

The model is that of examples/flusight.py, for every fifth place, at every other origin of 2023-24 from the third on.
"""

import runpy
import sys
from pathlib import Path

import pandas as pd
from ebola_nowcasts import scores

import starsim_jax as ss

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "flusight.py"

if __name__ == "__main__":
    ss.options.verbose = 0
    build, path, tables = runpy.run_path(str(EXAMPLE))["build"], sys.argv[1], []
    sizes = pd.read_csv(sys.argv[2]).set_index("place").population.astype(float).sort_index().iloc[::5]
    rows = pd.read_csv(path, parse_dates=["as_of", "date"]).query("as_of < '2024-07-01'").sort_values("as_of")
    final = rows.groupby(["place", "date"]).admissions.last()
    for origin in rows.as_of.unique()[2:-1:2]:
        fit = build(path, origin, rows.date[rows.as_of <= origin], sizes).fit(method="laplace", draws=200)
        draws = fit.nowcast(7).to_df().pivot(index=["place", "date"], columns="draw", values="value")
        known = rows[rows.as_of == origin].set_index(["place", "date"]).admissions
        tables.append(draws.assign(known=known, final=final))
        every = pd.concat(tables)
        found = pd.DataFrame({"place": scores(every), "total": scores(every.groupby("date").sum())})
        print(f"Up to {origin:%Y-%m-%d}", *fit.problems, found.T.round(2).to_string(), sep="\n", flush=True)
