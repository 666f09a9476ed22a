"""`ss.prob` is a chance in its own period wherever it is used, and is never taken for what it may not mean."""

import pytest

import starsim_jax as ss

I, R = ss.states("I R")
TEN_DAYS = ss.days(10)


def sim_of(*members, **options):
    return ss.Sim(ss.Disease(*members, init_n=dict(I=1000)), total_pop=1000, stop=10, verbose=0, **options)


def left(sim):
    return float(sim.run().results["I"].values[-1]) / 1000


def test_a_chance_in_several_days_keeps_that_period_as_a_parameter(tmp_path):
    sim = sim_of(I >> R @ ss.par(ss.prob(0.3, TEN_DAYS), bounds=[0, 0.9], name="leaving"))
    assert "0.3 chance per 10 days" in sim.describe()
    ss.save(tmp_path / "sim.ssj", sim)
    assert left(ss.load(tmp_path / "sim.ssj")) == pytest.approx(0.7, rel=1e-4)
    for given, expected in [(0.5, 0.5), (ss.probperday(0.1), 0.9**10), (ss.prob(0.2, ss.days(2.5)), 0.8**4)]:
        assert left(sim.new(pars=dict(leaving=given))) == pytest.approx(expected, rel=1e-4)
    for given in (0.5, ss.prob(0.5, TEN_DAYS)):
        assert left(sim.new(interventions=ss.modify("leaving", set=given))) == pytest.approx(0.5, rel=1e-4)
