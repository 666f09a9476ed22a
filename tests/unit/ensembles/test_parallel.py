"""Replicates, scenarios and sweeps, and the check on the step."""

import functools
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from builders import I, sir
from scipy import stats

import starsim_jax as ss
from starsim_jax.ensembles.executables import SharedJit

AGES = dict(age={0: 0.4, 20: 0.6})


def sim(**options):
    disease = sir(prevalence=I.frac, init_n=2)
    return ss.Sim(disease, **dict(total_pop=500, stop=60, stratify=AGES, solver="binomial") | options)


@pytest.fixture(scope="module")
def scenarios():
    return ss.parallel(dict(base=sim(), masks=sim(pars=dict(beta=0.38))), 200, verbose=0)


@pytest.mark.slow
def test_a_sweep_equals_its_single_runs_under_any_solver():
    betas = np.linspace(0.2, 0.6, 5)
    for solver in ("ode", "gillespie"):
        swept = ss.parallel(sim(solver=solver), 2, pars=dict(beta=betas, rate=ss.perweek(7 * betas / 2)))
        np.testing.assert_allclose(swept.pars["rate"], np.repeat(betas / 2, 2))
        for run in (0, 7):
            alone = sim(solver=solver).model({name: x[run] for name, x in swept.pars.items()}, swept.rand_keys[run])
            np.testing.assert_allclose(
                swept.results["I"].by("age").values[run], alone["I"].by("age").values, rtol=1e-12
            )
        np.testing.assert_allclose(swept.results["Rt"].values[:, 0], 2 * 498 / 500)
    assert swept.extinction().chance.shape == (5,) and swept.quantiles("I").shape == (5 * 61, 3)
    assert swept.to_df().query("run == 9").beta.unique() == 0.6
    assert [text.get_text() for text in swept.plot("I").axes[0].get_legend().texts][-1] == "beta = 0.6, rate = 0.3"


@pytest.mark.slow
def test_keep_holds_only_what_is_asked_for(scenarios):
    whole = scenarios["base"]
    named = ss.parallel(sim(), 200, keep=["I"])
    np.testing.assert_array_equal(named.results.sir.I.values, whole.results["I"].values)
    assert list(named.to_df()) == ["run", "t", "I"] and named.extinction() == whole.extinction()
    for name in ("R", "Rt"):
        with pytest.raises(AttributeError, match="keep= left out"):
            getattr(named.results.sir, name)
    reduced = ss.parallel(sim(), 200, keep=lambda r: dict(peak=r["I"].values.max(), R=r["R"]))
    np.testing.assert_array_equal(reduced.results["peak"], whole.results["I"].values.max(1))
    np.testing.assert_array_equal(reduced.quantiles([0.5])["R"][0], np.median(whole.results["R"].values, 0))
    assert (
        reduced.to_df().shape == (200, 63) and reduced.summarize().loc["peak", "mean"] == reduced.results["peak"].mean()
    )


def test_differences_are_paired(scenarios):
    base, masks = (scenarios.results[name] for name in ("base", "masks"))
    difference = scenarios.diff().results
    for name in ("infection", "prevalence"):
        for read in (
            lambda x: x,
            lambda x: x.by("age"),
            lambda x: x.select(age=20).resample("week"),
            lambda x: x.cum(),
        ):
            np.testing.assert_allclose(
                read(difference[name]), read(masks[name]).values - read(base[name]).values, atol=1e-9
            )
    np.testing.assert_array_equal(scenarios.diff("base", "masks").results.sir.R.values, -difference["R"].values)
    unpaired = np.hypot(base["R"].values[:, -1].std(), masks["R"].values[:, -1].std())
    assert difference["R"].values[:, -1].std() < 0.3 * unpaired
    assert scenarios.diff().summarize().loc[("infection", "total"), "mean"] < 0


def test_a_difference_of_peaks_is_between_the_peaks_even_of_diseases_with_other_names():
    both = ss.parallel([ss.Sim(x, stop=60, solver="gillespie") for x in (ss.SIR(), ss.SEIR())], 4)
    peaks = [results["I"].values.max(1).mean() for results in both.results.values()]
    assert both.diff().summarize().loc[("I", "peak"), "mean"] == peaks[1] - peaks[0] < 0
    assert list(both) == [0, 1] and len(both.plot().axes) == len(both.diff().plot().axes) == 5


def test_imported_infections_count_towards_an_outbreak():
    S, I, R = ss.states("S I R")
    disease = ss.Disease(infection=S >> I @ 0.05 * I, imports=S >> I @ 0.001, recovery=I >> R @ 0.5)
    runs = ss.parallel(ss.Sim(disease, total_pop=1000, stop=200, solver="gillespie"), 40)
    assert runs.extinction().chance > 0 and runs.extinction(below=50).chance == 0


@pytest.mark.slow
@pytest.mark.parametrize("size", [4, 5000])
def test_a_keep_function_sees_the_present_values_of_its_variables_and_compiles_only_if_they_change(size, compilations):
    levels = np.full(size, 1e9)

    def is_above(results):
        return (results["R"].values[-1] > levels).any()

    assert not ss.parallel(sim(solver="gillespie"), 2, keep=is_above).results.any()
    levels[size // 2] = -1
    assert ss.parallel(sim(solver="gillespie"), 2, keep=is_above).results.all()
    compilations.clear()
    assert ss.parallel(sim(solver="gillespie", rand_seed=5), 2, keep=lambda r: is_above(r)).results.all()
    # jax 0.12 leaves a large constant out of a program's text, so such a program must not be known by its text.
    is_left_out = (
        "%arg0" in jax.jit(lambda: jax.numpy.sin(levels)).lower().as_text().partition("@main(")[2].split("\n")[0]
    )
    assert len(compilations) == is_left_out


def test_programs_that_read_alike_but_differ_are_not_taken_for_each_other():
    picks = [lambda a, b: a, lambda a, b: b, lambda a, b: [b]]
    assert [SharedJit(each)(1.0, 2.0) for each in picks] == [1, 2, [2]]
    calls = [functools.partial(jax.pure_callback, lambda x, k=k: x * k, np.zeros(())) for k in (2, 3)]
    assert [SharedJit(each)(1.0) for each in calls] == [2, 3]


def test_quantiles_and_the_chance_of_extinction(scenarios):
    infected = scenarios.results["base"]["I"].values
    np.testing.assert_array_equal(
        scenarios.quantiles([0.1, 0.9])["base", "I"].T, np.quantile(infected, [0.1, 0.9], axis=0)
    )
    gone = int((infected[:, 10] == 0).sum())
    interval = stats.binomtest(gone, 200).proportion_ci(0.9, "wilson")
    assert gone > 10 and scenarios.extinction(before=10, level=0.9)["base"] == pytest.approx((gone / 200, *interval))
    small = scenarios.results["base"]["infection"].values.sum(1) < 20
    assert scenarios["base"].extinction(below=20).chance == (small & (infected[:, -1] == 0)).mean()
    with pytest.raises(ss.CapabilityError, match="ODE never dies out"):
        ss.parallel(sim(solver="ode")).extinction()


def test_plots_have_a_band_for_each_scenario(scenarios):
    axes = scenarios.plot(["I", "R"]).axes
    assert [len(each.collections) for each in axes] == [2, 2]
    assert [text.get_text() for text in axes[0].figure.legends[0].texts] == ["base", "masks"]
    np.testing.assert_array_equal(axes[0].lines[1].get_ydata(), np.median(scenarios.results["masks"]["I"].values, 0))
    assert axes[0].get_ylim()[1] >= np.quantile(scenarios.results["base"]["I"].values, 0.95, axis=0).max()
    assert scenarios.diff().plot("R").axes[0].get_ylim()[0] < 0
    assert set(scenarios.to_df(by="age").scenario) == {"base", "masks"}


def test_a_failed_run_is_nan_with_a_warning_and_loses_no_other():
    with pytest.warns(UserWarning, match="1 of 3 runs failed.*run 1: The rate of sir.infection"):
        swept = ss.parallel(sim(), pars=dict(beta=[0.3, -1, 0.5]), keep=lambda r: r["I"].values.max() > 0)
    np.testing.assert_array_equal(swept.results, [1, np.nan, 1])
    assert swept.ok.tolist() == [True, False, True]
    assert np.isnan(swept.extinction().chance)
    with pytest.raises(ss.SolverError, match="out of range"):
        ss.parallel(sim(), pars=dict(beta=[-1, -2]))


def test_too_much_is_refused_before_it_starts():
    with pytest.raises(MemoryError, match="keep="):
        ss.parallel(sim(), 10**9)
    with pytest.raises(MemoryError, match="n_runs="):
        ss.expectation(sim().model, lambda r: r["I"].values[-1], n_runs=10**9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: ss.parallel(sim(), sim()), TypeError, "scenarios by name"),
        (lambda: ss.parallel(sim(), n_runs=0), ValueError, "n_runs"),
        (lambda: ss.parallel(sim(), nruns=3), TypeError, "Did you mean 'n_runs'"),
        (lambda: ss.parallel(sim(), devices=1000), ss.CapabilityError, "devices"),
        (lambda: ss.parallel(sim(), pars=dict(bta=[1])), ValueError, "Did you mean"),
        (lambda: ss.parallel(sim(), pars=dict(beta=0.3)), ValueError, "list of values"),
        (lambda: ss.parallel(sim(), pars=dict(beta=[1, 2], rate=[1])), ValueError, "equally many"),
        (lambda: ss.parallel(sim(), keep="J"), ValueError, "Unknown result"),
        (lambda: ss.parallel(sim(), keep=lambda r: float(r["I"].values[0])), TypeError, "jax.numpy"),
        (lambda: ss.parallel([sim(), sim(pars=dict(beta=1))], pars=dict(beta=[1])), ValueError, "scenarios differ"),
        (lambda: sim().gradient("R"), ss.CapabilityError, "infected are few"),
        (lambda: sim().check_dt(n_runs=1), ValueError, "at least 10"),
        (lambda: ss.MultiSim(sim()).results, RuntimeError, "no results yet"),
        (lambda: ss.MultiSim(sim()).diff(), ValueError, "compares scenarios"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()


@pytest.mark.parametrize("output", ["terminal", "notebook", "file"])
def test_it_prints_the_solver_once_and_a_progress_bar_unless_redirected(output, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: output == "terminal")
    if output == "notebook":
        import tqdm.auto  # noqa: F401

        shell = types.SimpleNamespace(kernel=None, execution_count=1)
        monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    ss.parallel([sim(), sim(pars=dict(beta=0.3))], 200, pars=pd.DataFrame(dict(rate=[0.2])), verbose=1)
    printed = capsys.readouterr()
    assert printed.out.count("solver: binomial") == 1
    assert printed.err == "" if output == "file" else "400/400" in printed.err


@pytest.mark.slow
def test_check_dt_measures_the_error_of_a_large_step(capsys):
    def peak(dt):
        s, i, peaks = 0.99, 0.01, []
        for _ in range(round(140 / dt)):
            new = -s * np.expm1(-0.3 * i * dt)
            s, i = s - new, i * np.exp(-0.1 * dt) + new
            peaks.append(i)
        return max(peaks[round(7 / dt) - 1 :: round(7 / dt)])

    coarse = ss.Sim(ss.SIR(), total_pop=1e6, dt=7, stop=140, solver=ss.solvers.binomial(1), verbose=1)
    row = coarse.check_dt(n_runs=20).loc["I", "peak"]
    assert abs(row.change - (peak(7) / peak(0.7) - 1)) < 4 * row.error < 0.01
    assert "The step matters" in capsys.readouterr().out
    assert jnp.abs(coarse.new(solver="ode").check_dt().change.values).max() < 1e-4
    assert "No figure changes" in capsys.readouterr().out
