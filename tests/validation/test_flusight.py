"""The library's influenza against SciPy, and the FluSight example and its scores on a small made-up file."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import starsim_jax as ss

ROOT, WEEK = Path(__file__).parents[2], pd.Timedelta(weeks=1)
example, benchmark = (runpy.run_path(ROOT / folder / "flusight.py") for folder in ("examples", "benchmarks"))
SIZES = {"NA": 9e6, "01": 4e6, "tiny": 2e4, "unreported": 1e6}
AS_OF = pd.Timestamp("2031-11-22")


def test_influenza_follows_its_equation_and_is_saved(tmp_path):
    sizes, local = {"a": 1e6, "b": 3e5}, np.array([1.0, 1.1])
    flu = ss.library.Influenza(2031, R=1.2, national=1, local=ss.by(place=local), heterogeneity=3, init_prev=1e-3)
    ss.save(tmp_path / "flu.sim", ss.Sim(flu, stratify={"place": sizes}, start="2031-12-01", stop=70))
    found = ss.load(tmp_path / "flu.sim").run().results["I"].by("place").values

    def change(t, y):
        # Time 0 is the end of 1 December, which is 108 days after 15 August.
        s, i = y[:2], y[2:]
        calendar = np.interp(t, [-108, 14], [0.915, 1.085]) * (0.92 if 22 <= t < 37 else 1)
        infections = 1.2 / 3 * calendar * local * s / (1 + 3 * (1 - s)) * i
        return np.r_[-infections, infections - i / 3]

    start = [0.999, 0.999, 1e-3, 1e-3]
    exact = solve_ivp(change, (0, 70), start, t_eval=range(71), rtol=1e-8, atol=1e-12, max_step=0.5).y[2:].T
    np.testing.assert_allclose(found, exact * list(sizes.values()), rtol=1e-4)
    with pytest.raises(ValueError, match="winter= is the year in which the season begins"):
        ss.library.Influenza("2031-32")


@pytest.mark.parametrize("start, stop", [("2031-01-10", 70), ("2032-10-01", 70), ("2031-12-01", 400)])
def test_influenza_refuses_a_sim_outside_its_winter(start, stop):
    with pytest.raises(ValueError, match=f"winter=2031 holds from .* but the sim runs from {start}"):
        ss.Sim(ss.library.Influenza(2031), stratify={"place": SIZES}, start=start, stop=stop)


def expected(date, place):
    """Admissions that grow by a fifth each week, to 1 in 100,000."""
    return 1e-5 * SIZES[place] * 1.2 ** ((date - AS_OF) / WEEK)


@pytest.fixture(scope="module")
def known():
    """One vintage in no order, whose latest week lacks a count, and with a place that is mostly zeros."""
    rng, dates = np.random.default_rng(0), pd.date_range(end=AS_OF, periods=12, freq=WEEK)
    rows = [(AS_OF, x, place, str(rng.poisson(expected(x, place)))) for x in dates for place in list(SIZES)[:3]]
    table = pd.DataFrame(rows, columns=["as_of", "date", "place", "admissions"])
    table.loc[(table.date == AS_OF) & (table.place == "01"), "admissions"] = ""
    return table.sample(frac=1, random_state=0).iloc[:, ::-1]


def run(folder, known):
    paths = [str(folder / f"{name}.csv") for name in ("known", "population", "out")]
    known.to_csv(paths[0], index=False)
    pd.DataFrame({"place": list(SIZES), "population": list(SIZES.values())}).to_csv(paths[1], index=False)
    status = example["main"](*paths)
    return status, pd.read_csv(paths[2], dtype={"location": str}, keep_default_na=False, parse_dates=[0, 2])


def test_the_example_reads_files_as_a_spreadsheet_saves_them(known, tmp_path):
    paths = tmp_path / "known.csv", tmp_path / "population.csv"
    known.rename(columns=str.title).to_csv(paths[0], index=False, sep=";", encoding="utf-8-sig", date_format="%m/%d/%Y")
    text = "Place,POPULATION\n" + "".join(f'{place},"{size:,.0f}"\n' for place, size in SIZES.items())
    paths[1].write_text(text)
    rows, sizes = example["read"](*paths)
    assert rows.to_dict("list") == known[list(rows)].to_dict("list") and sizes.to_dict() == SIZES
    paths[1].write_text(text + "tiny,5\n")
    with pytest.raises(SystemExit, match="several rows for 'tiny'"):
        example["main"](*paths, tmp_path / "out.csv")


@pytest.mark.optimised
def test_the_example_forecasts_from_what_was_known_and_names_an_origin_that_fails(known, tmp_path, capsys):
    status, out = run(tmp_path, known)
    assert status == 0 and "s, converged" in capsys.readouterr().out
    assert " ".join(out) == "reference_date horizon target_end_date location output_type output_type_id value"
    assert len(out) == 3 * 4 * 23 and (out.reference_date == AS_OF + WEEK).all() and set(out.horizon) == {0, 1, 2, 3}
    assert (out.target_end_date == out.reference_date + out.horizon * WEEK).all()
    quantiles = out.pivot(index=["target_end_date", "location"], columns="output_type_id", values="value")
    assert (np.diff(quantiles) >= 0).all() and (quantiles.xs("tiny", level=1)[0.5] <= 1).all()
    large = quantiles.drop(index="tiny", level=1)
    truth = np.array([expected(*cell) for cell in large.index])
    assert ((large[0.25] < truth) & (truth < large[0.75]) & (large[0.75] < 2.5 * truth)).all()

    # A later vintage revises every count, to nothing that can be fitted.
    later = known.assign(as_of=AS_OF + WEEK, admissions="-1")
    # And a place has stopped reporting.
    old = known[:1].assign(place="unreported", date=AS_OF - 11 * WEEK)
    status, again = run(tmp_path, pd.concat([later, known, old]))
    assert status == 1 and "Not written: unreported on 2031-11-22, 2031-11-29" in capsys.readouterr().err
    pd.testing.assert_frame_equal(again, out)


def test_the_benchmark_scores_by_the_hubs_rule_and_refuses_a_gap(tmp_path):
    levels, paths = benchmark["LEVELS"], (tmp_path / "out.csv", tmp_path / "scores.csv")
    cell = dict(reference_date="2031-11-29", target_end_date="2031-12-06", location="01", output_type_id=levels)
    pd.DataFrame(cell | dict(value=100 * levels)).to_csv(paths[0], index=False)
    score = dict(as_of="2031-11-22", date="2031-12-06", observed=90, baseline=50, ensemble=40)
    pd.DataFrame(score | dict(place=["01"])).to_csv(paths[1], index=False)
    # The score as its authors give it: half the median's error, and each central band's width and miss.
    alpha = 2 * levels[:11]
    bands = alpha / 2 * 100 * (1 - alpha) + np.maximum(90 - 100 * (1 - alpha / 2), 0)
    row = benchmark["summary"](benchmark["scored"](*paths)).loc["2031-32", "1"]
    np.testing.assert_allclose(row, [(40 / 2 + bands.sum()) / 11.5 / 50, 0.8, 0, 1])
    pd.DataFrame(score | dict(place=["01", "02"])).to_csv(paths[1], index=False)
    with pytest.raises(SystemExit, match="lacks quantiles of 1 forecasts, such as 02"):
        benchmark["scored"](*paths)
