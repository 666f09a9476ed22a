"""Score what examples/flusight.py wrote, beside the FluSight hub's baseline and ensemble, by season and horizon.

Usage: flusight.py OUT.csv [SCORES.csv]

SCORES.csv has `as_of`, `date`, `place`, `observed`, and the weighted interval scores of the `baseline` and the
`ensemble`. A season with any forecast must have them all. The exit status is 1 if a target is missed.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

SCORES = Path(__file__).resolve().parents[2] / "shared" / "data" / "flusight_scores.csv"
LEVELS = np.array([0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99])
MOST_RELATIVE_WIS, COVERAGE = 0.85, (0.85, 0.95)


def scored(out: str, scores: str | Path = SCORES) -> pd.DataFrame:
    """The rows of `scores` for each season that was forecast, with our score and whether our bands held the count."""
    ours = pd.read_csv(out, parse_dates=["reference_date", "target_end_date"], dtype={"location": str})
    rows = pd.read_csv(scores, parse_dates=["as_of", "date"], dtype={"place": str})
    year = rows.as_of.dt.year - (rows.as_of.dt.month < 8)
    rows = rows.assign(season=[f"{x}-{(x + 1) % 100:02}" for x in year], reference=rows.as_of + pd.Timedelta(weeks=1))
    rows = rows[rows.season.isin(rows.season[rows.reference.isin(ours.reference_date)])].dropna(subset="observed")
    if rows.empty:
        sys.exit(f"{out} has none of the origins of {scores}.")

    ours = ours.assign(level=ours.output_type_id.round(3))
    wide = ours.pivot(index=["reference_date", "target_end_date", "location"], columns="level", values="value")
    cells = pd.MultiIndex.from_frame(rows[["reference", "date", "place"]])
    quantiles = wide.reindex(index=cells, columns=LEVELS.round(3))
    if len(absent := rows[quantiles.isna().any(axis=1).to_numpy()]):
        first = absent.iloc[0]
        sys.exit(
            f"{out} lacks quantiles of {len(absent):,} forecasts, such as {first.place} for {first.date.date()} as of "
            f"{first.as_of.date()}. Leaving them out would bias the score."
        )

    observed = rows.observed.to_numpy()
    error = observed[:, None] - quantiles.to_numpy()
    return rows.assign(
        horizon=(rows.date - rows.reference).dt.days // 7,
        wis=2 * np.maximum(LEVELS * error, (LEVELS - 1) * error).mean(1),
        in_50=(quantiles[0.25].to_numpy() <= observed) & (observed <= quantiles[0.75].to_numpy()),
        in_90=(quantiles[0.05].to_numpy() <= observed) & (observed <= quantiles[0.95].to_numpy()),
    )


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """Each score over the baseline's, and the coverage, for each season: by horizon, and over all."""
    both = pd.concat([rows.astype({"horizon": str}), rows.assign(horizon="all")])
    means = both.groupby(["season", "horizon"])[["wis", "ensemble", "baseline", "in_50", "in_90"]].mean()
    relative = means[["wis", "ensemble"]].div(means.baseline, axis=0)
    return relative.rename(columns={"wis": "ours"}).assign(coverage_50=means.in_50, coverage_90=means.in_90)


def main(*paths: str) -> int:
    table, (low, high), missed = summary(scored(*paths)), COVERAGE, False
    print(table.round(3).to_string())
    for season, row in table.xs("all", level="horizon").iterrows():
        for target, is_met in (
            (f"score {row.ours:.3f} of the baseline's, at most {MOST_RELATIVE_WIS}", row.ours <= MOST_RELATIVE_WIS),
            (f"90% bands cover {row.coverage_90:.1%}, from {low:.0%} to {high:.0%}", low <= row.coverage_90 <= high),
        ):
            print(f"{season}: {target}: {'met' if is_met else 'MISSED'}")
            missed |= not is_met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
