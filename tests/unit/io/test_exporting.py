"""CSV files and xarray datasets hold the results, and users' names stay text."""

import csv

import numpy as np
import pandas as pd
import pytest

import starsim_jax as ss

NAMES = ["=1+1", "@home", "-", "Zürich;=A1", "-5"]


@pytest.fixture(scope="module")
def sim():
    S, I = ss.states(["+S", "I"])
    disease = ss.Disease(infection=S >> I @ 0.3 * I, prevalence=I.frac, init_prev=0.1)
    return ss.Sim(disease, stratify=dict(place=NAMES), start="2024-01-01", stop=3, solver="gillespie", verbose=0).run()


def test_names_that_look_like_formulas_stay_text(sim, tmp_path):
    sim.to_csv(path := tmp_path / "results.csv", by="place")
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert [row["place"] for row in rows[:5]] == ["'=1+1", "'@home", "'-", "Zürich;=A1", "-5"]
    assert '"Zürich;=A1"' in path.read_text("utf-8-sig")
    frame = pd.read_csv(path, parse_dates=["date"])
    np.testing.assert_array_equal(frame["'+S"], sim.results["+S"].by("place").values.ravel())
    assert frame.date.iloc[-1] == pd.Timestamp("2024-01-04")


def test_a_dataset_has_each_result_by_its_dimensions(sim):
    data = sim.to_xarray()
    assert data["I"].dims == ("t", "place") and data.date[-1] == np.datetime64("2024-01-04")
    np.testing.assert_array_equal(data["I"].sel(place="@home"), sim.results["I"].select(place="@home").values)
    np.testing.assert_allclose(data["prevalence"], data["I"] / 2000)


def test_scenarios_share_one_dataset_and_one_file(sim, tmp_path):
    vaccine = sim.new(interventions=ss.vaccinate(ss.Vaccine(1.0), when=0))
    msim = ss.parallel({"base": sim, "=all": vaccine}, n_runs=2, pars=dict(beta=[0.1, 0.5]))
    data = msim.to_xarray()
    assert data["infection"].dims == ("scenario", "run", "t", "place") and data.beta.values.tolist() == [
        0.1,
        0.1,
        0.5,
        0.5,
    ]
    np.testing.assert_array_equal(data["I"].sel(scenario="base"), msim.results["base"]["I"].by("place").values)
    assert (
        data["infection"].sel(scenario="=all").sum() == 0
        and data["vaccinate.reached"].sel(scenario="base").isnull().all()
    )
    msim.diff().to_csv(tmp_path / "averted.csv")
    assert (pd.read_csv(tmp_path / "averted.csv").infection <= 0).all()
    msim.to_csv(tmp_path / "runs.csv")
    assert set(pd.read_csv(tmp_path / "runs.csv").scenario) == {"base", "'=all"}


@pytest.mark.filterwarnings("ignore::starsim_jax.FitWarning")
def test_a_fit_gives_its_draws(sim, tmp_path):
    beta = ss.par([0.3] * 5, bounds=[0, 1], by="place", name="beta")
    sim = sim.new(modules=ss.SIS(beta=beta), data=dict(day=[3], I=[200]))
    fit = sim.fit(method="abc", draws=50, max_runs=200)
    fit.to_csv(tmp_path / "draws.csv")
    frame = pd.read_csv(tmp_path / "draws.csv")
    np.testing.assert_allclose(frame["beta[@home]"], fit.samples["beta"][0, :, 1])
    assert frame.draw.tolist() == list(range(50))
    np.testing.assert_array_equal(fit.to_xarray()["beta"].sel(place="@home"), fit.samples["beta"][..., 1])
