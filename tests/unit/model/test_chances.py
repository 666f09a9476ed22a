"""`ss.prob` is a chance in its own period wherever it is used, and is never taken for what it may not mean."""

from math import log

import pytest

import starsim_jax as ss

S, I, A, R = ss.states("S I A R")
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


@pytest.mark.parametrize("given", [0.5, ss.prob(0.5)], ids=["number", "chance"])
def test_a_modifier_sets_a_chance_with_no_period_as_the_share_or_the_rate_that_it_is(given):
    split = ss.Transition(I, {R: ss.par(ss.prob(0.25), name="cured"), A: None}, rate=ss.prob(0.1))
    results = sim_of(split, interventions=[ss.modify(name, set=given) for name in ("cured", "rate")]).run().results
    assert results["I"].values[-1] == pytest.approx(1000 * 0.5**10, rel=1e-3)
    assert results["R"].values[-1] == pytest.approx(500 * (1 - 0.5**10), rel=1e-4)
    with pytest.raises(ValueError, match="must add to at most 1"):
        sim_of(split, interventions=ss.modify("cured", set=1.5)).run()


def test_a_chance_with_no_period_may_multiply_states():
    short, long = (
        ss.Disease(S >> I @ chance(0.4) * (I + 0.5 * A), I >> A @ chance(0.1), A >> R @ chance(0.2)).R0()
        for chance in (ss.prob, ss.probperday)
    )
    assert short == pytest.approx(long) == pytest.approx(log(0.6) * (1 / log(0.9) + 0.5 / log(0.8)), rel=1e-5)


@pytest.mark.parametrize(
    "rate",
    [
        lambda p: p * 0.2,
        lambda p: p / 5,
        lambda p: 1 - p,
        lambda p: (1 - ss.par(p, name="ill")) * 0.2,
        lambda p: 0.3 * I * p,
        lambda p: p * (0.3 * I + 0.1 * A),
        lambda p: 0.1 + ss.par(0.2, name="sigma") * p,
    ],
)
def test_a_chance_with_no_period_is_refused_where_it_may_be_a_share_of_a_rate(rate):
    with pytest.raises(ValueError, match="a share or a rate"):
        sim_of(I >> R @ rate(ss.prob(0.6)), I >> A @ 0.1).init()


def test_a_chance_with_no_period_is_not_taken_for_a_plain_rate():
    moves = ss.geo.Mobility(ss.prob([[0, 0.5], [0, 0]]), kind="migrate")
    for options in (dict(networks=moves), dict(networks=ss.MixingPool(ss.prob(0.5)))):
        with pytest.raises(ValueError, match="a share or a rate"):
            ss.Sim(ss.SIR(), stratify=dict(place=dict(a=500, b=500)), **options).init()
