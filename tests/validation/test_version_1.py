"""The files that the release of format version 1 wrote, of work whose meaning has since changed."""

import json
import warnings
import zipfile

import numpy as np
import pytest
from saved_cases import CASES, CODE, FOLDER

import starsim_jax as ss
from starsim_jax.io.saving.archive import read_archive, write_archive

# For each file, words of every line that loading says.
SAID = {
    "binomial": ["by binomial takes leaps"],
    "tau_scenarios": ["by tau takes leaps"],
    "agents": ["continuous time"],
    "treatment": ["each event's own time"],
    "infants": ["pass through a routine's"],
    "strict_aging": ["raises: cannot run"],
    "pregnancy": ["fixed delay"],
    "fertility_table": ["by cohorts", "fixed delay"],
    "fixed_delay": ["fixed delay"],
    "jumps": ["jumps in your functions"],
    "python_or": ["raises: A state is neither true nor false"],
    "census": ["Rt is now", "population had been misread"],
    "seeds_and_outcomes": ["groups that its seeds", "draws its outcomes"],
    "two_diseases": ["jointly"],
    "small_seed": ["at least one of each seed"],
    "dwell_time": ["mixture of stages"],
    "keyword_as_dimension": ["taken for a dimension"],
    "register_column": ["at their dates", "Rt is now", "raises: the data has the column 'states'"],
    "contacts_under_R0": ["raises: contacts"],
    "contacts_cut_by_age": ["both ways"],
    "Rt_by_place": ["Rt is now"],
    "directed": [],
    "ties_both_ways": ["counts it once"],
    "ties_with_two_weights": ["counts it once", "has the weight 1 one way", "seed= is for"],
    "partners": ["partners at random", "groups that its seeds"],
    "not_run": ["continuous time", "raises: labels="],
    "loose_arguments": [],
    "too_large_with_cohorts": ["by cohorts", "Rt is now", "raises: A run of"],
    "dwell_time_that_needs_agents": ["raises: Erlang stages are too far"],
    "fit_of_summed_ages": ["4 was taken as 40", "cannot be resumed"],
    "repeated_rows": ["3 was taken as 30"],
    "repeated_rows_read_right": [],
    "fit_with_a_likelihoods_parameter": ["also fit the likelihood's"],
    "fit_with_a_prior_and_no_likelihood": ["priors were ignored"],
    "fit_of_a_walk_by_place": ["Rt is now"],
    "fit_of_a_refused_register": [
        "at their dates",
        "cannot be resumed",
        "Rt is now",
        "raises: the data has the column 'states'",
    ],
    "fit_of_what_now_raises": ["taken for a dimension"],
    "fit_of_a_dwell_time_by_group": ["mixture of stages", "cannot be resumed"],
    "fit_of_agents": ["continuous time", "cannot be resumed", "not conditioned"],
    "fit_by_particles": ["by binomial takes leaps", "cannot be resumed"],
    "fit_to_running_totals": ["'cumulative' holds running totals", "cannot be resumed"],
    "fit_to_running_totals_by_particles": ["holds running totals", "cannot be resumed", "not conditioned on them"],
    "fit_to_irregular_rows_by_abc": ["first period of its data", "cannot be resumed", "not conditioned"],
    "fit_to_totals_that_fall": ["kept as they were read", "cannot be resumed", "the running total falls"],
    "fit_of_a_walk_to_time_stamps": ["time stamps", "cannot be resumed"],
    "fit_of_agents_with_a_function_of_counts": [
        "continuous time",
        "several steps",
        "cannot be resumed",
        "not conditioned",
    ],
    "weekly_periods": ["kept as they were read", "they end after the sim does"],
    "day_beside_date": ["now also read from 'Report date'"],
    "periods_that_share_a_day": ["kept as they were read", "ends on the day on which another begins"],
    "register_with_a_short_year": ["at their dates", "Rt is now", "could have the year first or last"],
}


def opened(path):
    """The work, and the lines of what loading said."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        work = ss.load(FOLDER / f"{path}.ssj" if isinstance(path, str) else path, CODE)
    texts = [str(each.message).split("\n- ") for each in caught if ".ssj" in str(each.message)]
    return work, [line for text in texts for line in text[len(text) > 1 :]]


def held(name):
    """The manifest, with its arrays, as it is read without the library."""

    def decoded(saved):
        if "array" in saved:
            return np.array(saved["array"][2], saved["array"][0]).reshape(saved["array"][1])
        if "repeat" in saved:
            return np.stack([saved["repeat"][0]] * saved["repeat"][1])
        if "file" in saved:
            with np.load(FOLDER / f"{name}.ssj") as arrays:
                return arrays[saved["file"]]
        return float(saved["float"]) if "float" in saved else saved

    with zipfile.ZipFile(FOLDER / f"{name}.ssj") as archive:
        return json.loads(archive.read("manifest.json"), object_hook=decoded)


def assert_holds(results, saved):
    assert set(results) == set(saved["series"])
    for name, series in saved["series"].items():
        if "values" in series:
            np.testing.assert_array_equal(results[name].by(*series["dimensions"]["dict"]).values, series["values"])
        else:
            np.testing.assert_allclose(results[name].values, series["total"], rtol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_a_file_opens_whole_and_says_what_will_differ_even_when_saved_again(name, tmp_path):
    manifest, (work, said) = held(name), opened(name)
    assert manifest["version"] == 1
    assert len(said) == len(SAID[name]) and all(any(x in line for line in said) for x in SAID[name]), said
    ss.save(tmp_path / "again.ssj", work)
    again, said_again = opened(tmp_path / "again.ssj")
    assert said_again == said
    for each in (work, again):
        if "results" in manifest:
            assert_holds(each.results, manifest["results"])
            assert each.notes == manifest["notes"] and len(each.to_df()) == len(manifest["results"]["t"])
        for scenario in manifest.get("scenarios", ()):
            assert_holds(each.runs[scenario["name"]].results, scenario["runs"]["results"])
        for par, values in manifest.get("values", {}).items():
            np.testing.assert_allclose((each.samples or each.pars)[par], values, rtol=1e-6)
        assert "values" not in manifest or set(each.pars) == set(manifest["values"])


@pytest.mark.filterwarnings("ignore:.*draws= is not used")
@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("fit")])
def test_a_fit_still_projects(name):
    fit = opened(name)[0]
    results = fit.project(stop=28, draws=4).results
    assert results.ok.all() and results.t.max() == 28 and len(fit.summarize()) >= len(fit.pars)


def test_a_projection_is_of_the_model_that_was_fitted(tmp_path):
    """The likelihood's own parameter stays at 1, and one walk serves both places."""
    fit = opened("fit_with_a_likelihoods_parameter")[0]
    expected = ss.Sim(ss.SIR(beta=fit.pars["beta"]), stop=28).run().results["I"].values
    np.testing.assert_allclose(fit.project(stop=28).results["I"].values, expected, rtol=1e-3)
    ss.save(tmp_path / "resumed.ssj", fit.resume())
    assert ss.load(tmp_path / "resumed.ssj").pars == pytest.approx(fit.pars, rel=1e-3)
    assert opened("fit_of_a_walk_by_place")[0].samples["w_steps"].shape == (2, 5, 2)


def test_a_directed_network_keeps_its_direction():
    sim = opened("directed")[0]
    assert sim.scenario.networks[0].direction == "reverse"
    assert sim.new().run().infection_log.to_df().target.tolist() == [2, 1, 0]


def test_pregnancy_keeps_its_ages():
    births = opened("fertility_table")[0].new().run().results["pregnancy.conception"].by("age").values.sum(0)
    assert (births > 1e-9).tolist() == [False, False, True, False, False]


def test_a_new_run_takes_the_right_default():
    assert opened("ties_both_ways")[0].scenario.networks[0].mean_degree(3) == pytest.approx(4 / 3)
    assert opened("repeated_rows")[0].comparisons()[0].observed.values.tolist() == [3, 9]
    assert opened("Rt_by_place")[0].results["Rt"].by("place").values[0] == pytest.approx([0.8, 3], rel=1e-3)
    assert opened("census")[0].new().run().results["S"].by("place", "age").values[0, 0].tolist() == [9500, 500]
    with pytest.raises(ss.CapabilityError, match="cannot be resumed"):
        opened("fit_of_summed_ages")[0].resume()


def observations(sim):
    (each,) = sim.comparisons()
    return each.starts.tolist(), each.observed.times.tolist(), each.observed.values.tolist()


def test_data_are_read_as_today_and_their_fit_cannot_go_on():
    fit = opened("fit_to_running_totals")[0]
    assert observations(fit.sim.new()) == ([7, 14], [14, 21], [1510, 2820])
    with pytest.raises(ss.CapabilityError, match="cannot be resumed"):
        fit.resume()
    for check in (fit.laplace, lambda: fit.profile("beta"), lambda: fit.forecast(7)):
        with pytest.raises(ss.CapabilityError, match="about another best point than its own"):
            check()
    # The sim keeps the stop that its data gave it, and so the walk its steps.
    sim = opened("fit_of_a_walk_to_time_stamps")[0].sim
    assert observations(sim)[1] == [2, 3, 4, 5] and sim.results.t[-1] == 6


def test_data_that_are_refused_today_stay_as_they_were_read_until_they_are_given_anew():
    sim = opened("periods_that_share_a_day")[0]
    assert observations(sim) == ([0, 7], [7, 14], [4, 6])
    for anew in (sim.run, sim.new, lambda: ss.Sim(ss.SIR(), data=sim.data)):
        with pytest.raises(ValueError, match="ends on the day on which another begins"):
            anew()
    weekly = opened("weekly_periods")[0]
    assert observations(weekly.new(data=weekly.data.to_df())) == ([14, 21], [21, 28], [440, 1510])


def test_version_2_has_its_data_read_again_too(tmp_path):
    def as_version_2(manifest):
        manifest["version"] = 2

    fit, said = opened(rewritten_as_version_1("fit_to_running_totals", as_version_2, tmp_path / "second.ssj"))
    assert said[-2:] == opened("fit_to_running_totals")[1] and fit.state is None


def test_what_is_refused_today_cannot_be_run_anew_until_it_is_replaced():
    sim, fit = opened("register_column")[0], opened("fit_of_a_refused_register")[0]
    for anew in (sim.run, sim.new, lambda: ss.parallel(sim), lambda: sim.model, fit.declared.fit, fit.sim.fit):
        with pytest.raises(ValueError, match="the column 'states'"):
            anew()
    assert sim.new(networks=None).run().results.ok
    assert fit.project(interventions=ss.modify("sir.beta", multiply=0.5)).results.ok
    with pytest.raises(ss.CapabilityError, match="draws random numbers"):
        fit.project(interventions=ss.modify("sir.beta", multiply=lambda t: np.random.default_rng().random()))
    strict = opened("strict_aging")[0]
    for anew in (strict.run, strict.new().run):
        with pytest.raises(ss.CapabilityError, match="approximations='error'"):
            anew()
    with pytest.raises(ValueError, match="would scale transmission back"):
        opened("contacts_under_R0")[0].run()


def rewritten_as_version_1(name, change, path):
    with zipfile.ZipFile(FOLDER / f"{name}.ssj") as archive:
        change(manifest := json.loads(archive.read("manifest.json")))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
    return path


def test_series_that_the_model_no_longer_gives_are_kept(tmp_path):
    def as_if_older(manifest):
        series = manifest["results"]["series"]
        series["sir.gone"] = series["sir.cases"]
        series["sir.cases"] = series["sir.cases"] | {"dimensions": {"dict": {"band": ["young", "old"]}}}
        series["sir.prevalence"]["parts"].reverse()

    saved = held("seeds_and_outcomes")["results"]["series"]
    results = opened(rewritten_as_version_1("seeds_and_outcomes", as_if_older, tmp_path / "old.ssj"))[0].results
    np.testing.assert_array_equal(results["gone"].by("age").values, saved["sir.cases"]["values"])
    np.testing.assert_array_equal(results["cases"].by("band").values, saved["sir.cases"]["values"])
    np.testing.assert_array_equal(results["prevalence"].values, saved["sir.prevalence"]["total"])
    # In a file of today's, the same means that the code passed is another.
    manifest, arrays, _ = read_archive(tmp_path / "old.ssj")
    write_archive(tmp_path / "new.ssj", manifest | {"version": 2}, arrays)
    with pytest.raises(ValueError, match="is not the one that was saved"):
        ss.load(tmp_path / "new.ssj")


def test_an_edit_to_a_parameter_shows_without_a_checksum(tmp_path):
    def edit(manifest):
        manifest["objects"] = json.loads(json.dumps(manifest["objects"]).replace("0.45", "0.9"))

    assert "was edited" in opened(rewritten_as_version_1("binomial", edit, tmp_path / "old.ssj"))[1][0]


@pytest.mark.parametrize("name", ["fit_of_a_dwell_time_by_group", "fit_of_agents_with_a_function_of_counts"])
def test_the_sim_of_an_earlier_fit_can_be_saved_and_loses_its_history_when_run_again(name, tmp_path):
    sim = opened(name)[0].sim
    for is_rerun in (False, True):
        ss.save(tmp_path / "sim.ssj", sim.run() if is_rerun else sim)
        again, said = opened(tmp_path / "sim.ssj")
        np.testing.assert_array_equal(again.results.I.values, sim.results.I.values)
        assert bool(said) != is_rerun
