"""Series, tables and plots."""

import jax
import numpy as np
import pytest
from reference import sir

import starsim_jax as ss


@pytest.fixture(scope="module")
def sim():
    groups = dict(age={0: 2000, 15: 6000, 65: 2000})
    return ss.Sim(ss.SIR(), stratify=groups, start="2021-01-20", stop="2021-03-10", verbose=0).run()


def test_names(sim):
    results = sim.results
    for series in (results["sir.I"], results["I"], results["sir"]["I"]):
        np.testing.assert_array_equal(series, results.sir.I.values)
    with pytest.raises(KeyError, match=r"Did you mean 'sir\.infection'"):
        results["infections"]
    with pytest.raises(AttributeError, match="Did you mean 'recovery'"):
        _ = results.sir.recoveries


def test_a_flow_is_the_total_over_the_step_that_ends_there(sim):
    results = sim.results.sir
    assert results.infection[0] == 0
    np.testing.assert_allclose(results.infection.cum(), 9900 - results.S.values, atol=1e-8)


def test_select(sim):
    series = sim.results.sir.I
    np.testing.assert_allclose(series.select(age=15), 0.6 * series.values)
    np.testing.assert_allclose(series.select(age="15+"), 0.8 * series.values)
    np.testing.assert_allclose(series.by("age").select(age=[65, 15]), np.outer(series, [0.2, 0.6]))


def test_resample(sim):
    results = sim.results.sir
    np.testing.assert_allclose(results.infection.resample("week")[1:], results.infection[1:].reshape(7, 7).sum(1))
    np.testing.assert_array_equal(results.I.by("age").resample("week"), results.I.by("age")[::7])
    monthly = results.infection.resample("month")
    assert monthly.t.tolist() == [0, 12, 40, 49]
    np.testing.assert_allclose(monthly.cum(), results.infection.cum().values[np.array([0, 12, 40, 49])])
    between = results.I.resample(2.5)
    np.testing.assert_allclose(between, sir(0.3, 0.1, between.t)[1], rtol=3e-4)


def test_series_work_under_jit_and_on_batches(sim):
    def weekly(beta):
        return sim.model({"beta": beta}).sir.infection.by("age").resample("week").values

    betas = np.array([0.2, 0.3])
    batch = jax.vmap(lambda beta: sim.model({"beta": beta}))(betas)
    np.testing.assert_allclose(
        batch.sir.infection.by("age").resample("week"), jax.jit(jax.vmap(weekly))(betas), rtol=1e-9
    )
    assert batch.to_df().groupby("run")["I"].max().tolist() == batch.sir.I.values.max(1).tolist()


def test_to_df(sim):
    frame = sim.to_df()
    assert (
        list(frame) == ["date", "t", "S", "I", "R", "infection", "recovery"]
        and str(frame.date[12].date()) == "2021-02-01"
    )
    np.testing.assert_allclose(
        sim.to_df(by="age").pivot(index="t", columns="age", values="I"), sim.results.sir.I.by("age")
    )


def test_summarize(sim, capsys):
    table = sim.summarize()
    assert table.loc["I", "peak_time"] == "2021-02-16" and "2021-02-16" in capsys.readouterr().out
    assert table.loc["recovery", "total"] == pytest.approx(table.loc["R", "final"])


def test_plot_draws_the_data_over_the_model_in_the_datas_periods(sim):
    data = {"date": ["2021-01-27", "2021-02-03", "2021-02-10"], "infection": [400, 1100, 2000], "I": [300, None, 2500]}
    figure = sim.new(data=data).plot(["infection", "I", "Rt"])
    (model, points), (states, observed) = (axes.lines for axes in figure.axes[:2])
    assert points.get_ydata().tolist() == [400, 1100, 2000] and observed.get_ydata().tolist() == [300, 2500]
    np.testing.assert_allclose(model.get_ydata(), sim.results.sir.infection.resample("week")[1:])
    np.testing.assert_allclose(states.get_ydata(), sim.results.sir.I)
    assert [len(axes.lines) for axes in sim.plot(by="age").axes] == [3] * 5


def test_names_stay_text_in_a_plot():
    figure = ss.Sim(ss.Disease(**{r"$\cost$": ss.State("S") >> ss.State("R") @ 0.1}), stop=2).plot()
    figure.canvas.draw()
    assert figure.axes[2].get_title("left") == r"\$\cost\$"
