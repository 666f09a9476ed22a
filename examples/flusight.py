"""Forecast four weeks of admissions with influenza, for every place and every `as_of` in a file.

Usage: flusight.py KNOWN.csv POPULATION.csv OUT.csv

KNOWN.csv has the columns `as_of`, `date`, `place` and `admissions`: each week's count, by the day that ends the week,
as it was known on `as_of`. POPULATION.csv has `place` and `population`. OUT.csv gets the FluSight hub's 23 quantiles.
An origin or a place that cannot be forecast is named, the others are written, and the exit status is 1.
"""

import sys
import time
import warnings

import pandas as pd

import starsim_jax as ss
from starsim_jax.io.tables import read_table

WEEK = pd.Timedelta(weeks=1)
WEEKS_FITTED, WEEKS_AHEAD = 10, 4


def read(known: str, population: str) -> tuple[pd.DataFrame, pd.Series]:
    """Each row's `as_of`, `date` and `place`, and each place's size, by the reader that `ss.SimData` uses."""
    table = read_table(known)
    as_of, date, place, _ = map(table.column, ("as_of", "date", "place", "admissions"))
    rows = pd.DataFrame({"as_of": table.dates(as_of), "date": table.dates(date), "place": table.labels(place)})
    table = read_table(population)
    sizes = pd.Series(table.within(table.column("population"), least=1), table.labels(table.column("place")))
    if strangers := sorted(set(rows.place) - set(sizes.index)):
        raise ValueError(f"{population} has no row for {', '.join(map(repr, strangers))}, of {known}.")
    if twice := sorted(set(sizes.index[sizes.index.duplicated()])):
        raise ValueError(f"{population} has several rows for {', '.join(map(repr, twice))}. Keep one.")
    return rows, sizes.sort_index()


def build(known: str, as_of: pd.Timestamp, weeks: pd.Series, sizes: pd.Series) -> ss.Sim:
    """The sim of one origin, given the ends of the `weeks` known then, and the `sizes` of the places."""
    first = weeks[weeks > weeks.max() - WEEKS_FITTED * WEEK].min()
    where = {"place": list(sizes.index)}
    data = ss.SimData(known, as_of=as_of, start=first, where=where, period=ss.weeks(1), cumulative=False)
    # The earlier vintages say how much of the latest week is still to be reported.
    late = ss.expon(mean=ss.par(0.2, prior=ss.lognormal(mean=0.3, std=0.3), name="reporting_delay"))
    flu = ss.library.Influenza(winter=as_of.year - (as_of.month < 7), reported_after=late)
    # The first week's admissions were mostly infected in the week before it.
    return ss.Sim(flu, stratify={"place": sizes.to_dict()}, start=first - 2 * WEEK, data=data)


def forecast(known: str, as_of: pd.Timestamp, weeks: pd.Series, sizes: pd.Series) -> tuple[pd.DataFrame, list[str]]:
    """One origin's rows for the hub, and the problems of its fit."""
    fit = build(known, as_of, weeks, sizes).fit(method="laplace", draws=200)
    # Weeks that had ended by `as_of`, but were not yet published, come before the hub's horizon 0.
    unpublished = (as_of - weeks.max()) // WEEK
    rows = fit.forecast(ss.weeks(unpublished + WEEKS_AHEAD), draws=1000).to_hub()
    return rows[rows.horizon >= 0], list(fit.problems)


def main(known: str, population: str, out: str) -> int:
    try:
        rows, sizes = read(known, population)
    except (ValueError, OSError) as error:
        sys.exit(str(error))

    forecasts, doubtful, failed = [], [], []
    for as_of in rows.as_of.drop_duplicates().sort_values():
        then, day, began = rows[rows.as_of <= as_of], str(as_of.date()), time.perf_counter()
        recent = then[then.date > then.date.max() - WEEKS_FITTED * WEEK]
        try:
            quantiles, problems = forecast(known, as_of, then.date, sizes[sizes.index.isin(recent.place)])
        except (ValueError, ss.SolverError) as error:
            print(f"{day}: FAILED. {error}", flush=True)
            failed.append(day)
            continue
        verdict = " ".join(["NOT CONVERGED.", *problems]) if problems else "converged"
        print(f"{day}: {time.perf_counter() - began:.0f} s, {verdict}", flush=True)
        doubtful += [day] * bool(problems)
        for place in sorted(set(then.place) - set(quantiles.location)):
            print(f"{day}: {place} has no count in the last {WEEKS_FITTED} weeks, and so no forecast.", flush=True)
            failed.append(f"{place} on {day}")
        forecasts.append(quantiles)
        pd.concat(forecasts).to_csv(out, index=False)

    for what, days in (("Written, but not converged", doubtful), ("Not written", failed)):
        if days:
            print(f"{what}: {', '.join(days)}", file=sys.stderr)
    return int(bool(failed) or not forecasts)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    ss.options.verbose = 0
    # Each fit's problems are printed with its date.
    warnings.simplefilter("ignore", ss.FitWarning)
    sys.exit(main(*sys.argv[1:]))
