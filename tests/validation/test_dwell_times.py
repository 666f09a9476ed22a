"""Dwell times that are not Erlang, against the equation in the age of infection, and against quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from renewal_reference import growth_rate, lognormal, prevalence
from scipy import integrate, stats

import starsim_jax as ss

S, E, I, R, D = ss.states("S E I R D")
GROWTH, PEAK = 0.01, 0.02


def measured_growth(model, pars):
    infected = np.asarray(model(pars).I.values)
    return np.log(infected[-1] / infected[-21]) / 20


def sim_of(infectious, latent=None, **options):
    disease = (
        ss.SIR(dur_inf=infectious, init_n=10)
        if latent is None
        else ss.SEIR(dur_exp=latent, dur_inf=infectious, init_n=10)
    )
    return ss.Sim(disease, stop=150, **options)


CASES = {
    "lognormal": [(ss.lognormal(5, 10), lognormal(5, 10))],
    "small shape": [(ss.gamma(mean=5, shape=0.4), stats.gamma(0.4, scale=12.5))],
    "weibull": [(ss.weibull(1.4, 5.5), stats.weibull_min(1.4, scale=5.5))],
    "normal": [(ss.normal(5, 2.5), stats.norm(5, 2.5))],
    "choice": [(ss.choice([3.01, 7.01]), stats.rv_discrete(values=([3.01, 7.01], [0.5, 0.5])))],
    "gamma after uniform": [
        (ss.gamma(mean=5, shape=1.5), stats.gamma(1.5, scale=5 / 1.5)),
        (ss.uniform(1, 9), stats.uniform(1, 8)),
    ],
    "after weibull": [(5.0, stats.expon(scale=5)), (ss.weibull(0.8, 6), stats.weibull_min(0.8, scale=6))],
}


@pytest.mark.parametrize("case", CASES)
def test_the_growth_rate_and_the_peak_meet_the_contract(case):
    declared, laws = zip(*CASES[case], strict=True)
    whole, early = sim_of(*declared).model, sim_of(*declared, branching=True).model
    for beta in (0.3, 0.6, 3.0):
        wanted = 1e4 * prevalence(beta, *laws, stop=150)
        assert whole({"beta": beta}).I.values.max() == pytest.approx(wanted.max(), rel=PEAK)
        assert measured_growth(early, {"beta": beta}) == pytest.approx(growth_rate(beta, *laws), rel=GROWTH)


def test_a_fitted_shape_holds_across_its_bounds_with_no_jump_and_has_a_gradient():
    dwell = ss.lognormal(ss.par(5.0, name="mean"), ss.par(4.0, bounds=[2, 7], name="spread"))
    model = sim_of(dwell, branching=True).model
    growth = jax.jit(lambda std, mean=5.0: jnp.diff(jnp.log(model({"spread": std, "mean": mean}).I.values))[-1])
    spreads = np.linspace(2, 7, 101)
    found = np.array([growth(each) for each in spreads])
    np.testing.assert_allclose(found[::10], [growth_rate(0.3, lognormal(5, x)) for x in spreads[::10]], rtol=GROWTH)
    assert abs(np.diff(found, 2)).max() < 0.3 * abs(np.diff(found)).mean()
    wanted = [
        (growth_rate(0.3, lognormal(5 + a, 4 + b)) - growth_rate(0.3, lognormal(5 - a, 4 - b))) / 0.02
        for a, b in [(0, 0.01), (0.01, 0)]
    ]
    np.testing.assert_allclose(jax.grad(growth, (0, 1))(4.0, 5.0), wanted, rtol=0.03)


@pytest.mark.parametrize("declared", [3.0, 2.5], ids=["Erlang", "mixture"])
def test_a_swept_shape_is_right_or_not_ok(declared):
    model = sim_of(ss.gamma(mean=5, shape=ss.par(declared, name="shape")), branching=True).model
    shapes = np.array([0.3, 0.8, 1, 1.3, 1.6, 2, 2.4, 2.8, 2.95, 3, 3.4, 5, 30])
    good = [shape for shape in shapes if model({"shape": shape}).ok]
    assert {1, 2, 2.95, 3} <= set(good) and not {0.3, 30} & set(good)
    for shape in good:
        wanted = growth_rate(0.3, stats.gamma(shape, scale=5 / shape))
        assert measured_growth(model, {"shape": shape}) == pytest.approx(wanted, rel=GROWTH)


@pytest.mark.parametrize("solver", ["ode", "binomial", "tau", "gillespie"])
def test_mixtures_race_by_group_at_a_modified_speed(solver):
    """In the second group, recovery is twice as fast."""
    recovery = I >> R @ ss.lognormal(8, ss.by(risk=[6, 9]))
    disease = ss.Disease(S, recovery, I >> D @ ss.gamma(mean=12, shape=1.5), init=dict(I=1.0))
    faster = ss.modify(recovery, multiply=2, who=dict(risk="high"))
    sim = ss.Sim([disease, faster], stratify=dict(risk=dict(low=2e4, high=2e4)), stop=20, solver=solver, rand_seed=1)
    dead, dying = sim.run().results["D"].by("risk").values / 2e4, stats.gamma(1.5, scale=8)
    for group, law in enumerate([lognormal(8, 6), lognormal(4, 4.5)]):
        for day in (3, 20):
            wanted = integrate.quad(lambda t: dying.pdf(t) * law.sf(t), 0, day)[0]  # noqa: B023
            error = 0 if solver == "ode" else np.sqrt(wanted * (1 - wanted) / 2e4)
            assert abs(dead[day, group] - wanted) < 0.01 * wanted + 4 * error


def test_R0_counts_a_death_that_races_a_mixture_in_one_branch():
    law = stats.weibull_min(0.7, scale=6)
    disease = ss.Disease(
        S >> I @ 0.3 * I,
        slow=ss.Transition(I, R, p=0.4, dur=ss.weibull(0.7, 6)),
        fast=ss.Transition(I, R, p=0.6, dur=ss.erlang(2, 2)),
    )
    stay = integrate.quad(lambda t: (0.4 * law.sf(t) + 0.6 * stats.gamma.sf(t, 2)) * np.exp(-0.1 * t), 0, np.inf)[0]
    assert ss.Sim([disease, ss.death(rate=0.1)]).model.R0() == pytest.approx(0.3 * stay, rel=2e-3)


def test_those_who_stay_draw_the_dwell_time_again():
    """By Wald's identity, the stay is the mean over the chance of leaving, and its square follows too."""
    disease = ss.Disease(ss.Transition(I, {R: 0.25, ss.stay: None}, dur=ss.lognormal(2, 2)), init=dict(I=1.0))
    results = ss.Sim(disease, stop=200, dt=0.25).run().results
    lasting, t = results["I"].values / 1e4, np.asarray(results.t)
    assert np.trapezoid(lasting, t) == pytest.approx(8, rel=2e-3)
    assert np.trapezoid(2 * t * lasting, t) == pytest.approx(4 * 4 + 12 * 4 + 64, rel=0.01)


def test_what_no_mixture_can_hold_runs_as_agents_or_is_refused():
    recovery = I >> R @ ss.lognormal(5, 8)
    parts = [ss.Disease(S >> I @ 0.3 * I, recovery), ss.modify(recovery, add=0.1)]
    with pytest.raises(ss.CapabilityError, match="Erlang stages are too far from"):
        ss.Sim(parts, solver="ode").init()
    assert str(ss.Sim(ss.SIR(dur_inf=ss.nbinom(n=2, mean=ss.par(5, bounds=[2, 9])))).init().solver) == "abm"


def test_the_R0_of_agents_counts_a_death_that_races_their_dwell_time():
    law = lognormal(5, 10)
    stay = integrate.quad(lambda t: law.sf(t) * np.exp(-0.05 * t), 0, np.inf)[0]
    sim = ss.Sim([ss.SIR(beta=0.4, dur_inf=ss.lognormal(5, 10)), ss.death(rate=0.05)], n_agents=100)
    assert sim.model.R0() == pytest.approx(0.4 * stay, rel=1e-4)


@pytest.mark.parametrize("case", ["alone", "jointly"])
def test_immunity_wanes_by_a_mixture_until_a_fixed_delay_or_within_another_disease(case):
    exits = [R >> S @ ss.weibull(0.8, 10)] + [R >> D @ ss.constant(12)] * (case == "alone")
    waning = ss.Disease(*exits, init=dict(R=1.0), name="waning")
    host = ss.SIR(dur_inf=ss.constant(4), name="host")
    others = [host, ss.modify(host.rel_sus, multiply=2, who=waning.S)] * (case == "jointly")
    waned = ss.Sim([waning, *others], stop=20).run().results.waning.S.values / 1e4
    days = np.minimum(np.arange(21), 12 if case == "alone" else 20)
    np.testing.assert_allclose(waned, stats.weibull_min.cdf(days, 0.8, scale=10), atol=0.005)


@pytest.mark.parametrize(
    "dwells, laws",
    [
        ((ss.lognormal(5, 10), ss.gamma(mean=7, shape=0.7)), (lognormal(5, 10), stats.gamma(0.7, scale=10))),
        ((ss.lognormal(8, 2), ss.lognormal(9, 2)), (lognormal(8, 2), lognormal(9, 2))),
        ((ss.lognormal(5, 10), ss.constant(9)), (lognormal(5, 10), stats.uniform(9, 1e-9))),
    ],
    ids=["wide", "narrow", "fixed"],
)
def test_the_R0_of_agents_follows_a_race_between_dwell_times(dwells, laws):
    disease = ss.Disease(S >> I @ 0.3 * I, I >> R @ dwells[0], I >> D @ dwells[1], init_n=5)
    stay = integrate.quad(lambda t: laws[0].sf(t) * laws[1].sf(t), 0, 500, points=[1, 9, 20])[0]
    sim = ss.Sim(disease, n_agents=100, stratify=dict(risk=dict(low=0.5, high=0.5)))
    assert sim.model.R0() == pytest.approx(0.3 * stay, rel=2e-3)


def test_a_fitted_shape_holds_across_its_bounds_within_another_disease():
    dwell = ss.weibull(ss.par(1.3, bounds=[1.05, 1.9], name="shape"), 10)
    waning, host = ss.Disease(R >> S @ dwell, init=dict(R=1.0), name="waning"), ss.SIR(name="host")
    model = ss.Sim([waning, host, ss.modify(host.rel_sus, multiply=2, who=waning.S)], stop=20).model
    for shape in (1.05, 1.5, 1.9):
        wanted = stats.weibull_min.cdf(np.arange(21), shape, scale=10)
        np.testing.assert_allclose(model({"shape": shape}).waning.S.values / 1e4, wanted, atol=0.005)


def test_a_gradient_in_a_mean_that_changes_the_shape_is_right_or_refused():
    """With its spread fixed, a longer latent period is a narrower one. Stages that only stretch would miss that."""

    def build(mean):
        return sim_of(5.0, ss.lognormal(mean, 2), branching=True, pars=dict(beta=1.5))

    def growth(results):
        return jnp.diff(jnp.log(results.I.values))[-1]

    wanted = np.diff([growth_rate(1.5, stats.expon(scale=5), lognormal(x, 2)) for x in (5.99, 6.01)])[0] / 0.02
    sim = build(4.0).new(pars=dict(dur_exp=6.0))
    assert sim.lowered.stages["seir", "onset"] == 9
    assert sim.gradient(growth)["dur_exp"] == pytest.approx(wanted, rel=0.02)
    assert jax.jacfwd(lambda x: growth(build(x).model()))(6.0) == pytest.approx(wanted, rel=0.02)
    with pytest.raises(ss.CapabilityError, match="Give it bounds"):
        jax.grad(lambda x: growth(sim.model({"dur_exp": x})))(6.0)


@pytest.mark.parametrize(
    "dwell",
    [
        lambda x: ss.weibull(x / 6, 6),
        lambda x: ss.gamma(shape=x, scale=2),
        lambda x: ss.poisson(5 * x),
        lambda x: ss.nbinom(n=3, mean=x),
    ],
    ids=["weibull", "gamma", "poisson", "nbinom"],
)
def test_no_other_shape_has_the_gradient_of_a_stretch(dwell):
    model = ss.Sim(ss.SIR(dur_inf=dwell(ss.par(6.0, name="x"))), stop=3).model
    with pytest.raises(ss.CapabilityError, match="changes the shape"):
        jax.make_jaxpr(jax.grad(lambda x: model({"x": x}).I.values[-1]))(6.0)


def test_a_mean_that_only_stretches_has_a_gradient_under_stages():
    mean = ss.par(6.0, name="mean")
    model = ss.Sim(ss.Disease(I >> R @ ss.gamma(mean=mean, std=mean / 2), init=dict(I=1.0)), stop=5).model
    wanted = np.diff([stats.gamma.sf(5, 4, scale=x / 4) for x in (5.999, 6.001)])[0] / 0.002
    assert jax.jacfwd(lambda x: model({"mean": x}).I.values[-1] / 1e4)(6.0) == pytest.approx(wanted, rel=1e-3)


def test_a_rare_winner_of_a_race_has_its_share():
    """Erlang stages would do for an epidemic with either alone, but would have 2.7% die, and not 2.3%."""
    disease = ss.Disease(I >> R @ ss.lognormal(10, 2.5), I >> D @ ss.lognormal(20, 5), init=dict(I=1.0))
    wanted = integrate.quad(lambda t: lognormal(20, 5).pdf(t) * lognormal(10, 2.5).sf(t), 0, 60)[0]
    assert ss.Sim(disease, stop=60).run().results["D"].values[-1] / 1e4 == pytest.approx(wanted, rel=0.01)


def chance_of_winning(own, *others):
    return integrate.quad(lambda t: own.pdf(t) * np.prod([x.sf(t) for x in others]), 0, 80, points=[10, 20])[0]


def dead_of(model, pars=None):
    return model(pars)["D"].values[-1] / 1e4


def test_a_rare_winner_of_a_race_of_mixtures_has_its_share_at_other_values_too():
    """The mixtures alone would have 0.84% die, and not 0.80%."""
    fatal = ss.lognormal(ss.par(20.0, name="fatal"), 6.7)
    model = ss.Sim(ss.Disease(I >> R @ ss.lognormal(7, 2), I >> D @ fatal, init=dict(I=1.0)), stop=50).model
    for mean in (20.0, 21.5):
        wanted = chance_of_winning(lognormal(mean, 6.7), lognormal(7, 2))
        assert dead_of(model, {"fatal": mean}) == pytest.approx(wanted, rel=0.005)


def test_a_race_of_erlang_stages_has_its_shares_and_their_gradient_as_a_winner_becomes_rare():
    """The stages are close enough for the even race that is declared."""
    mean = ss.par(6.0, name="mean")
    laws = [I >> R @ ss.lognormal(6, 1.5), I >> D @ ss.lognormal(mean, mean / 4)]
    model = ss.Sim(ss.Disease(*laws, init=dict(I=1.0)), stop=30).model

    def wanted(mean):
        return chance_of_winning(lognormal(mean, mean / 4), lognormal(6, 1.5))

    found = jax.jit(lambda x: jax.jvp(lambda x: dead_of(model, {"mean": x}), (x,), (1.0,)))
    for x in (6.0, 15.0, 22.0):
        np.testing.assert_allclose(found(x), [wanted(x), (wanted(x + 0.01) - wanted(x - 0.01)) / 0.02], rtol=0.01)


def test_a_winner_that_a_timed_modifier_makes_rare_has_its_share():
    """The race is even, until recovery is three times as fast. Erlang stages would have half as many again die."""
    recovery, law = I >> R @ ss.lognormal(6, 1.5), lognormal(6, 1.5)
    disease = ss.Disease(recovery, I >> D @ ss.lognormal(6, 1.5), init=dict(I=1.0))
    faster = ss.modify(recovery, multiply=ss.timeseries([0, ss.par(1.0, name="start")], [1, 3], step=True))
    model = ss.Sim([disease, faster], stop=12).model

    def wanted(start):
        return integrate.quad(lambda t: law.pdf(t) * law.sf(t + 2 * max(t - start, 0)), 0, 12, points=[1, 3])[0]

    assert dead_of(model, {"start": 1e-3}) == pytest.approx(wanted(1e-3), rel=0.005)
    # Everyone is midway through the stay when it changes.
    assert dead_of(model) == pytest.approx(wanted(1.0), abs=0.01 * wanted(1.0) + 2e-4)


@pytest.mark.parametrize("scale", [1, 0.05])
def test_a_winner_that_the_counts_make_rare_has_its_share(scale):
    """The counts add up to 1, which lowering cannot know. At their declared rates, the stages are 8% out at 0.6."""
    death, law = I >> D @ ss.lognormal(6 * scale, 1.5 * scale), lognormal(6, 1.5)
    disease = ss.Disease(I >> R @ ss.lognormal(6, 1.5), death, init=dict(I=1.0))
    strain = ss.modify(death, multiply=ss.par(1.0, name="speed") * scale * (I.frac + R.frac + D.frac))
    model = ss.Sim([disease, strain], stop=30).model
    for speed in (0.45, 0.6, 1.0, 1.5):
        wanted = chance_of_winning(lognormal(6 / speed, 1.5 / speed), law)
        assert dead_of(model, {"speed": speed}) == pytest.approx(wanted, rel=0.01)


def test_a_race_whose_means_read_the_counts_needs_its_stages_named():
    mean = 6 * (1 + I.frac)
    disease = ss.Disease(I >> R @ ss.lognormal(6, 1.5), ss.Transition(I, D, dur=ss.gamma(mean=mean, shape=4)))
    with pytest.raises(ss.CapabilityError, match="follows the counts"):
        ss.Sim(disease, solver="ode").init()


def test_exact_chains_keep_their_rates_in_a_branch_with_no_race():
    """Those of the second branch meet only a hazard, and both of the exits that every branch has."""
    disease = ss.Disease(
        mild=ss.Transition(I, R, dur=ss.lognormal(6, 1.5), p=0.5),
        slow=ss.Transition(I, R, dur=1000, p=0.5),
        death=I >> D @ ss.erlang(8, 12),
        loss=I >> S @ ss.erlang(2, 40),
        init=dict(I=1.0),
    )
    results = ss.Sim(disease, stop=20).run().results
    exits = stats.gamma(8, scale=1.5).sf(20) * stats.gamma(2, scale=20).sf(20)
    left = 0.5 * exits * (np.exp(-0.02) + lognormal(6, 1.5).sf(20))
    assert results["I"].values[-1] / 1e4 == pytest.approx(left, rel=1e-3)


def test_a_rare_exit_from_every_branch_has_its_share():
    disease = ss.Disease(
        mild=ss.Transition(I, R, dur=ss.gamma(mean=5, shape=6), p=0.7),
        severe=ss.Transition(I, R, dur=ss.gamma(mean=8, shape=6), p=0.3),
        death=I >> D @ ss.lognormal(20, 6.7),
        init=dict(I=1.0),
    )
    each = [chance_of_winning(lognormal(20, 6.7), stats.gamma(6, scale=mean / 6)) for mean in (5, 8)]
    assert dead_of(ss.Sim(disease, stop=50).model) == pytest.approx(np.dot([0.7, 0.3], each), rel=0.005)


def stay_of(*laws, hazard=0.0):
    times = np.arange(0.0005, 400, 0.001)
    return 0.001 * (np.exp(-hazard * times) * np.prod([law.sf(times) for law in laws], 0)).sum()


WIDE, OTHER = lognormal(5, 10), stats.gamma(0.7, scale=10)
wide, other = ss.lognormal(5, 10), ss.gamma(mean=7, shape=0.7)
RACES = {
    "deaths": ([I >> R @ wide, I >> D @ other], stay_of(WIDE, OTHER, hazard=0.2)),
    "count": ([I >> R @ ss.poisson(2)], stay_of(stats.poisson(2), hazard=0.2)),
    "count in a race": (
        [I >> R @ ss.nbinom(n=1, mean=4), I >> D @ ss.binom(n=10, p=0.5)],
        stay_of(stats.nbinom(1, 0.2), stats.binom(10, 0.5), hazard=0.2),
    ),
    "many stages": ([I >> R @ ss.erlang(40, 10)], stay_of(stats.gamma(40, scale=0.25), hazard=0.2)),
    "branch": (
        [ss.Transition(I, R, dur=other, p=0.3), ss.Transition(I, E, dur=ss.constant(4), p=0.7), I >> D @ wide],
        0.3 * stay_of(WIDE, OTHER, hazard=0.2) + 0.7 * stay_of(WIDE, stats.uniform(4, 1e-9), hazard=0.2),
    ),
    "gate": (
        [I >> R @ wide, ss.Transition(I, D, dur=other, who=dict(risk="high"))],
        0.5 * stay_of(WIDE, OTHER, hazard=0.2) + 0.5 * stay_of(WIDE, hazard=0.2),
    ),
}


@pytest.mark.parametrize("case", RACES)
def test_the_R0_of_agents_follows_any_race_beside_deaths(case):
    exits, stay = RACES[case]
    parts = [ss.Disease(S >> I @ 0.3 * I, *exits, init_n=5), ss.death(rate=0.2)]
    sim = ss.Sim(parts, n_agents=100, stratify=dict(risk=dict(low=0.5, high=0.5)))
    assert sim.model.R0() == pytest.approx(0.3 * stay, rel=3e-3)


def test_agents_who_race_in_branches_cause_the_cases_that_R0_says():
    """Nobody is left to infect them again, so the time that the seeds spend infectious gives R0."""
    exits, _ = RACES["branch"]
    disease = ss.Disease(S >> I @ 0.3 * I, *exits, init=dict(I=1.0))
    sim = ss.Sim([disease, ss.death(rate=0.2)], n_agents=40_000, stop=40, dt=0.1, rand_seed=1).run()
    # A stay's standard deviation is about its mean.
    stay = np.trapezoid(sim.results["I"].values, dx=0.1) / 40_000
    assert 0.3 * stay == pytest.approx(float(sim.model.R0()), rel=4 / np.sqrt(40_000))


def test_dwell_times_that_never_meet_keep_their_erlang_stages():
    by_group = [
        ss.Transition(I, R, dur=ss.lognormal(10, 2.5), who=dict(risk="low"), name="recovery"),
        ss.Transition(I, D, dur=ss.lognormal(20, 5), who=dict(risk="high"), name="death"),
    ]
    after_a_minimum = [ss.Transition(I, R, dur=ss.lognormal(10, 2.5), min_stay=5)]
    for exits in (by_group, after_a_minimum):
        sim = ss.Sim(ss.Disease(*exits, init=dict(I=1.0)), stratify=dict(risk=dict(low=0.5, high=0.5)))
        assert {"16 Erlang stages" in note for note in sim.init().notes if "lognormal" in note} == {True}
