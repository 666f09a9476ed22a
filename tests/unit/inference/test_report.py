"""What a fit prints and draws, and the names of its values."""

import jax
import numpy as np
import pytest
from builders import A, decaying
from scipy import stats

import starsim_jax as ss
from starsim_jax.inference import report


@pytest.mark.slow
def test_a_walk_and_a_long_array_take_a_line_each(capsys):
    share = ss.par([0.5] * 11, prior=ss.lognormal(mean=0.5, std=0.1), name="share")
    S, R = ss.states("S R")
    disease = ss.Disease(S >> R @ ss.random_walk(0.2, std=0.1, every=1), seen=ss.periodic(share, period=11) * S.n)
    sim = ss.Sim(disease, total_pop=100, data=dict(t=[1, 2, 3, 4], seen=[45, 30, 31, 20]))
    fit = sim.fit(likelihood=ss.poisson(), starts=1)
    table, lines = fit.summarize(), capsys.readouterr().out.splitlines()
    steps, shares = fit.pars["rate_steps"], fit.pars["share"]
    assert len(table) == 3 + 11 and "full=True" in lines[4] and "rate_steps (3)" in fit._repr_html_()
    assert sorted(line.split() for line in lines[2:4]) == [
        ["rate_steps", "(3)", f"{steps.min():.3g}", "to", f"{steps.max():.3g}"],
        ["share", "(11)", f"{shares.min():.3g}", "to", f"{shares.max():.3g}"],
    ]
    fit.summarize(full=True)
    assert "share[10]" in (printed := capsys.readouterr().out) and "full=True" not in printed
    rows = {name: dict(ess=100.0 + i, r_hat=1 + i / 100) for i, name in enumerate(table.index)}
    own = table.index.str.startswith("share").nonzero()[0]
    assert report.folded(fit._found.posterior, rows)["share (11)"] == dict(ess=100 + own[0], r_hat=1 + own[-1] / 100)


@pytest.mark.slow
def test_a_fits_values_go_to_the_model_as_they_are(tmp_path):
    noise = ss.normal(std=ss.par(30, bounds=[0, 100], name="noise"))
    sim = ss.Sim(decaying(seen=A.n), total_pop=100, data=dict(t=[1, 2, 3, 4], seen=[75, 54, 41, 30]))
    fit = sim.fit(likelihood=noise, starts=1)
    exact = 100 * np.exp(-fit.pars["rate"] * np.arange(5))
    twice = {name: np.array([value, value]) for name, value in fit.pars.items()}
    ss.save(tmp_path / "sim.ssj", sim.new(pars=fit.pars).new(rand_seed=2))
    loaded = ss.load(tmp_path / "sim.ssj")
    for results in (sim.model(fit.pars), jax.vmap(sim.model)(twice), ss.parallel(sim, pars=twice).results):
        np.testing.assert_allclose(np.atleast_2d(results["seen"])[-1], exact, rtol=1e-4)
    np.testing.assert_allclose(loaded.run().results["seen"], exact, rtol=1e-4)
    # The likelihood's parameter is kept too, and is far below the 30 that was declared.
    assert abs(loaded.to_synthetic_data(noise).seen - exact[1:]).max() < 4 * fit.pars["noise"] < 4
    for use in (sim.model, lambda pars: sim.new(pars=pars).run()):
        with pytest.raises(ValueError, match="noize"):
            use(fit.pars | {"noize": 1})


@pytest.mark.slow
def test_sparse_data_have_bars_at_their_points_and_the_figure_one_legend():
    days, tested = np.array([*range(1, 11), 30, 40]), np.arange(20, 260, 20)
    data = dict(t=days, seen=np.round(100 * np.exp(-0.05 * days)), left=tested // 2, tested=tested)
    sim = ss.Sim(decaying(seen=A.n, left=A.frac), total_pop=100, data=data)
    fit = sim.fit(likelihood=dict(seen=ss.poisson(), left=ss.binom(n="tested")), starts=1)
    figure = fit.plot()
    (band, later), (surveys,) = (axes.collections for axes in sorted(figure.axes, key=lambda x: -len(x.collections)))
    assert band.get_paths()[0].vertices[:, 0].max() == 10 and [x[0, 0] for x in later.get_segments()] == [30, 40]
    bars = np.array(surveys.get_segments())
    exact = stats.binom.ppf([[0.05], [0.95]], tested, np.exp(-fit.pars["rate"] * days))
    assert (bars[:, 0, 0] == days).all() and abs(bars[:, :, 1].T * tested - exact).max() < 1.5
    (legend,) = figure.legends
    assert [x.get_text() for x in legend.texts] == ["new data, 90%", "model", "data"]
    assert not any(axes.get_legend() for axes in figure.axes)
