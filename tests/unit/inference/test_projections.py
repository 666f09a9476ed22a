"""A fit's projections under scenarios, against SciPy."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import starsim_jax as ss

SIZES, DAY, EFFICACY, COVERAGE = np.array([3e3, 7e3]), 21, 0.6, np.array([0.8, 0])
# Made up. The first week has only a total.
REPORTS = {"day": [7, 14, 21], "0-19": [None, 160, 450], "20+": [None, 390, 1000], "Total": [150, 550, 1450]}


def infections(beta, coverage):
    """The totals by age over 42 days."""

    def slopes(_, y):
        plain, protected, infectious, _ = y.reshape(4, 2)
        new = beta * infectious.sum() / SIZES.sum() * np.array([plain, (1 - EFFICACY) * protected])
        return np.concatenate([*-new, new.sum(0) - infectious / 10, new.sum(0)])

    y = np.array([0.997 * SIZES, [0, 0], 0.003 * SIZES, [0, 0]])
    y = solve_ivp(slopes, (0, DAY), y.ravel(), rtol=1e-9).y[:, -1].reshape(4, 2)
    y[:2] = (1 - coverage) * y[0], coverage * y[0]
    return solve_ivp(slopes, (DAY, 42), y.ravel(), rtol=1e-9).y[-2:, -1]


@pytest.fixture(scope="module")
def fit():
    sir = ss.SIR(beta=ss.par(0.3, bounds=[0, 1]), init_prev=0.003)
    data = ss.SimData(REPORTS, result="infection")
    sim = ss.Sim(sir, stratify=dict(age={0: 3e3, 20: 7e3}), data=data, verbose=0)
    return sim.fit(likelihood=ss.poisson(), starts=1)


@pytest.fixture(scope="module")
def campaign():
    return ss.vaccinate(ss.Vaccine(EFFICACY), when=[DAY], coverage=ss.by(age=COVERAGE))


@pytest.mark.slow
def test_a_projection_is_plotted_in_the_datas_groups_though_a_vaccine_adds_more(fit, campaign):
    projection = fit.project(stop=42, interventions=campaign)
    *compared, extra = projection.plot("I", by="vaccine").axes
    assert [axes.get_title("left") for axes in compared] == [f"infection, age {x}" for x in ("0-19", "20+", "all")]
    weekly = projection.results["infection"].by("age").values[1:].reshape(6, 7, 2).sum(1)
    np.testing.assert_allclose(compared[0].lines[0].get_ydata(), weekly[1:, 0])
    assert len(extra.lines) == 2
    assert projection.summarize().loc[("infection", "total"), "median"] == pytest.approx(weekly.sum())


def test_scenarios_are_compared(fit, campaign):
    future = fit.project(stop=42, interventions=dict(baseline=None, children=campaign))
    base, vaccinated = (infections(fit.pars["beta"], coverage) for coverage in (0, COVERAGE))
    change = future.diff().summarize().loc[("infection", "total"), "median"]
    assert change == pytest.approx((vaccinated - base).sum(), rel=1e-4)
    bands = future.quantiles(results="infection", by="age")
    np.testing.assert_allclose(bands["children", 0.5].groupby("age").sum(), vaccinated, rtol=1e-4)
    assert set(future.to_df().scenario) == {"baseline", "children"} and "children" in future._repr_html_()

    assert [line.get_label() for line in future.plot().axes[0].lines] == ["baseline", "children", "data"]
    _, adults = future.plot("infection", by="age").axes
    assert adults.get_title("left") == "infection, age 20+"
    assert [line.get_ydata().sum() for line in adults.lines] == pytest.approx([base[1], vaccinated[1]], rel=1e-4)
    with pytest.raises(ValueError, match="Give each scenario a name"):
        fit.project(interventions={})
