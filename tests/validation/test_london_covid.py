"""The example that fits five streams of London's COVID-19 data, against the published counts."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.mark.optimised
@pytest.mark.filterwarnings("ignore::starsim_jax.FitWarning")
def test_short_chains_follow_the_streams(shared_data):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "london_covid.py")
    fit = example["build"](shared_data).fit(
        likelihood=example["LIKELIHOOD"], method="nuts", chains=1, warmup=40, draws=40
    )
    results = fit.project().results
    hospitals, deaths, serology = (
        pd.read_csv(shared_data / f"london_covid_{x}.csv", index_col="date")
        for x in ("hospitals", "deaths", "serology")
    )

    def on_days_of(table, values):
        return np.mean(values, 0)[np.searchsorted(results.dates[0], table.index.to_numpy("datetime64[D]"))]

    for name in ("admissions", "beds"):
        seen = hospitals[name].dropna()
        assert on_days_of(seen, results[name].values).sum() == pytest.approx(seen.sum(), rel=0.1)
    by_age = on_days_of(deaths, results["deaths"].by("age").values).sum(0)
    np.testing.assert_allclose([by_age[:2].sum(), *by_age[2:]], deaths.sum(), rtol=0.15)
    expected = on_days_of(serology, results["seropositive"].values) @ serology.tested
    assert expected == pytest.approx(serology.seropositive.sum(), rel=0.15)
