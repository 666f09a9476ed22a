"""Public files as they were published, against pandas' reading of them."""

import numpy as np
import pandas as pd

import starsim_jax as ss


def test_three_tables_of_covid_in_london_are_fitted_together(shared_data):
    hospitals, deaths, serology = (shared_data / f"london_covid_{x}.csv" for x in ("hospitals", "deaths", "serology"))
    S, I, R = ss.states("S I R")
    beta = ss.par(0.45, bounds=[0.2, 1], name="beta")
    infection = S >> I @ (beta * ss.timeseries(["2020-03-20", "2020-03-25"], [1, 0.35]) * I)
    admissions = ss.outcome(0.02 * infection, delay=ss.gamma(mean=9, std=4))
    covid = ss.Disease(
        infection=infection,
        recovery=I >> R @ 0.2,
        admissions=admissions,
        deaths=ss.outcome(0.007 * infection, delay=ss.gamma(mean=18, std=8)),
        positive=I.frac,
        seropositive=R.frac,
        init_n=3000,
    )
    tables = [ss.table(hospitals, drop="beds"), ss.SimData(deaths, result="deaths"), serology]
    ages = {0: 1.74e6, 15: 5.24e6, 55: 0.9e6, 65: 0.59e6, 75: 0.49e6}
    sim = ss.Sim(covid, stratify=dict(age=ages), start="2020-02-25", data=tables)
    found = {each.observed.result.partition(".")[2]: each.observed.values for each in sim.comparisons()}
    published = pd.read_csv(hospitals)
    np.testing.assert_array_equal(found["admissions"], published.admissions.dropna())
    np.testing.assert_array_equal(found["positive"], published.positive.dropna())
    np.testing.assert_array_equal(found["deaths"], pd.read_csv(deaths, index_col=0).to_numpy().ravel("F"))
    np.testing.assert_array_equal(found["seropositive"], pd.read_csv(serology).seropositive)
    counts, tests = ss.nbinom(n=5), dict(positive=ss.binom(n="swabs"), seropositive=ss.binom(n="tested"))
    density = sim.log_density(likelihood=dict(admissions=counts, deaths=counts, **tests))
    trials = [each.arguments({}).get("n") for each in density.comparisons if each.is_chance]
    np.testing.assert_array_equal(trials[0], published.swabs.dropna())
    np.testing.assert_array_equal(trials[1], pd.read_csv(serology).tested)
    assert np.isfinite(density(density.initial))


def test_each_vintage_of_influenza_admissions(shared_data):
    path = shared_data / "flusight_known.csv"
    known = pd.read_csv(path)
    for day, vintage in (("2023-12-06", "2023-12-02"), (None, "2025-02-22")):
        read = ss.SimData(path, as_of=day).to_df()
        expected = known[known.as_of == vintage].drop(columns="as_of")
        assert read.fillna(-1).to_numpy().tolist() == expected.fillna(-1).to_numpy().tolist()
