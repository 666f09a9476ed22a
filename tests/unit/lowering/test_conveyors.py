"""Fixed delays, minimum stays and dwell times taken as they are, against delay equations and closed forms."""

import jax
import numpy as np
import pytest
from scipy import integrate, optimize, stats

import starsim_jax as ss

S, E, I, R = ss.states("S E I R")
EXACT = ss.solvers.ode(dwells="exact")


def delay_equation(beta, recovery, death, stop, h=1 / 64):
    """The infectious share of an SEIR with a 14-day latent period and births, by Heun's method over the history."""
    lag, s, i = round(14 / h), 1 - 1e-4, 1e-4
    infections, path = [], [i]

    def slopes(s, i, earlier):
        return death * (1 - s) - beta * s * i, np.exp(-death * 14) * earlier - (recovery + death) * i

    for step in range(round(stop / h)):
        infections.append(beta * s * i)
        before, after = (infections[step - lag + k] if step >= lag else 0.0 for k in (0, 1))
        ds, di = slopes(s, i, before)
        ds2, di2 = slopes(s + h * ds, i + h * di, after)
        s, i = s + h * (ds + ds2) / 2, i + h * (di + di2) / 2
        path.append(i)
    return np.array(path)[:: round(1 / h)]


@pytest.mark.parametrize("dt, tolerance", [(1, 1e-4), (0.25, 1e-4)])
def test_a_fixed_latent_period_is_the_delay_differential_equation(dt, tolerance):
    disease = ss.SEIR(beta=0.5, dur_exp=ss.constant(14), dur_inf=5, init_prev=1e-4)
    sim = ss.Sim([disease, ss.birth(rate=0.002), ss.death(rate=0.002)], total_pop=1e6, stop=365, dt=dt).run()
    wanted = 1e6 * delay_equation(0.5, 0.2, 0.002, 365)
    error = abs(np.asarray(sim.results.I)[:: round(1 / dt)] - wanted).max() / wanted.max()
    assert error < tolerance
    assert not sim.notes
    assert sim.model.R0() == pytest.approx(0.5 * np.exp(-0.002 * 14) / 0.202, rel=1e-9)


@pytest.mark.parametrize("solver", ["ode", "binomial", "tau", "gillespie", "abm"])
def test_the_stock_of_a_fixed_delay_is_exact_at_each_time_point(solver):
    disease = ss.Disease(arrival=S >> E @ 0.1, onset=E >> I @ ss.constant(3), init_n=dict(E=500))
    results = ss.Sim(disease, stop=10, solver=solver).run().results
    arrivals = np.concatenate([[0, 0, 0, 500], np.asarray(results.arrival)[1:]])
    assert np.asarray(results.onset) == pytest.approx(arrivals[:11], abs=1e-6)
    assert np.asarray(results.E) == pytest.approx(np.convolve(arrivals, np.ones(3), "valid")[1:], abs=1e-6)


def test_a_delay_between_whole_steps_keeps_its_mean_and_has_a_gradient():
    delay = ss.par(2.25, bounds=[1, 6], name="delay")
    clock = ss.State("clock", people=False)
    disease = ss.Disease(onset=E >> I @ ss.constant(delay), waiting=ss.outside >> clock @ E.n)
    sim = ss.Sim(disease, total_pop=1, stop=8).run()
    assert np.asarray(sim.results.onset) == pytest.approx([0, 0, 0, 1, 0, 0, 0, 0, 0]) and not sim.notes
    mean_time = jax.value_and_grad(lambda delay: sim.model({"delay": delay}).waiting.values.sum())
    for value in (2.25, 4.0, 5.47):
        assert mean_time(value) == pytest.approx((value, 1))
    assert not sim.model({"delay": 7.5}).ok


def test_where_the_steps_are_as_written_a_delay_is_rounded_up_for_some_and_down_for_others():
    sim = ss.Sim(ss.Disease(onset=E >> I @ ss.constant(2.25)), total_pop=1, stop=4, solver=ss.solvers.ode("euler"))
    assert np.asarray(sim.run().results.onset) == pytest.approx([0, 0, 0.75, 0.25, 0])
    assert "rounded up for some and down for others" in sim.notes[0]


def test_each_exit_waits_for_its_own_minimum_stay():
    X, A, B = ss.states("X A B")
    early, late = ss.Transition(X, A, rate=0.1, min_stay=2), ss.Transition(X, B, rate=0.3, min_stay=ss.days(5))
    disease = ss.Disease(ss.outside >> X @ 1, early, late, init=dict(A=1))
    results = ss.Sim(disease, total_pop=1, stop=60, dt=0.25).run().results
    waited = np.exp(-0.1 * 3)
    assert results.X.values[-1] == pytest.approx(2 + (1 - waited) / 0.1 + waited / 0.4, rel=2e-4)
    assert 4 * results.X_to_B.values[-1] == pytest.approx(waited * 0.75, rel=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("dt, tolerance", [(1, 0.0002), (0.25, 0.0001)])
def test_exact_dwells_are_the_erlang_form_of_a_gamma(dt, tolerance):
    sim = ss.Sim(ss.SIR(beta=0.25, dur_inf=ss.gamma(mean=10, std=5)), stop=120, dt=dt)
    erlang, exact = (np.asarray(each.run().results.I) for each in (sim, sim.new(solver=EXACT)))
    assert 0 < abs(exact - erlang).max() / erlang.max() < tolerance


@pytest.mark.slow
def test_exact_dwells_give_the_renewal_equation_and_its_derivatives():
    """The growth rate of a branching process solves 1 = beta * the Laplace transform of the survival function."""

    def growth(mean, std):
        law = stats.lognorm(np.sqrt(np.log1p((std / mean) ** 2)), scale=mean / np.sqrt(1 + (std / mean) ** 2))
        return optimize.brentq(
            lambda r: 0.3 * integrate.quad(lambda t: law.sf(t) * np.exp(-r * t), 0, 400)[0] - 1, 0.01, 1
        )

    disease = ss.SIR(beta=0.3, dur_inf=ss.lognormal(mean=6, std=8))
    sim = ss.Sim(disease, stop=100, dt=0.25, solver=EXACT, branching=True).init()

    def rate(pars):
        infected = sim.model(pars).I.values
        return jax.numpy.log(infected[-1] / infected[-41]) / 10

    value, slopes = jax.value_and_grad(rate)({"dur_inf": 6.0, "dur_inf_std": 8.0})
    assert not sim.notes
    assert value == pytest.approx(growth(6, 8), rel=2e-3)
    assert slopes["dur_inf"] == pytest.approx((growth(6.01, 8) - growth(5.99, 8)) / 0.02, rel=0.01)
    assert slopes["dur_inf_std"] == pytest.approx((growth(6, 8.01) - growth(6, 7.99)) / 0.02, rel=0.01)


def test_R0_counts_the_exits_that_compete_with_a_dwell_time():
    disease = ss.SIR(beta=0.3, dur_inf=ss.weibull(shape=0.7, scale=6))
    wanted = 0.3 * integrate.quad(lambda t: stats.weibull_min.sf(t, 0.7, scale=6) * np.exp(-0.05 * t), 0, np.inf)[0]
    assert ss.Sim([disease, ss.death(rate=0.05)], solver=EXACT).model.R0() == pytest.approx(wanted, rel=1e-6)
    agents = ss.Sim([ss.SIR(beta=0.3, dur_inf=ss.constant(14)), ss.death(rate=0.05)], solver="abm")
    assert agents.model.R0() == pytest.approx(0.3 * -np.expm1(-0.7) / 0.05)


def test_what_a_conveyor_cannot_hold_runs_as_agents():
    race = ss.Disease(S >> I @ 0.3 * I, I >> R @ ss.constant(8), I >> ss.dead @ ss.constant(9), init_n=10)
    variable = ss.SIR(dur_inf=ss.weibull(shape=0.3, scale=1))
    assert [str(ss.Sim(each).init().solver) for each in (race, variable)] == ["abm", "abm"]
    with pytest.warns(UserWarning, match="coefficient of variation above 3"):
        ss.Sim(variable, solver="ode").init()


@pytest.mark.parametrize("solver", ["ode", "abm"])
def test_R0_follows_those_who_change_group_during_a_fixed_delay(solver):
    disease = ss.Disease(
        infection=S >> I @ 0.1 * I,
        recovery=I >> R @ ss.constant(8),
        worsening=ss.Transition(I, I, rate=0.2, move=dict(severity=("mild", "severe"))),
        rel_trans=ss.by(severity=[0, 5]),
        init_n=10,
    ).stratify(severity=dict(mild=1, severe=0), states=I)
    days_severe = 8 + np.expm1(-0.2 * 8) / 0.2
    assert ss.Sim(disease, solver=solver).model.R0() == pytest.approx(0.5 * days_severe, rel=2e-4)


@pytest.mark.parametrize("first", [ss.constant(8), ss.normal(3, 3)], ids=["fixed", "normal"])
def test_R0_of_a_conveyor_is_the_mean_of_the_stay_that_a_race_or_zero_cuts_short(first):
    is_fixed = first.family.name == "constant"
    race = dict(removal=ss.Transition(I, R, dur=ss.erlang(4, 8), stages=4)) if is_fixed else {}
    disease = ss.Disease(infection=S >> I @ 0.3 * I, recovery=ss.Transition(I, R, dur=first), **race)
    stay = integrate.quad(*((stats.gamma(4, scale=2).sf, 0, 8) if is_fixed else (stats.norm(3, 3).sf, 0, 40)))[0]
    assert ss.Sim(disease, solver=EXACT).model.R0() == pytest.approx(0.3 * stay, rel=2e-4)


def test_a_fixed_delay_shorter_than_a_step_in_some_groups_is_not_made_exponential_in_all():
    disease = ss.Disease(recovery=ss.Transition(I, R, dur=ss.constant(ss.by(age=[0.5, 10]))))
    sim = ss.Sim(disease, stratify=dict(age={0: 0.5, 50: 0.5}), stop=11, solver="ode")
    left = np.asarray(sim.run().results.recovery.by("age").values)
    assert left.argmax(0).tolist() == [1, 10] and left.max(0) == pytest.approx(5000)
    with pytest.raises(ss.CapabilityError, match="smaller dt"):
        sim.new(solver=ss.solvers.ode("euler")).run()


@pytest.mark.parametrize("solver", ["binomial", "tau", "gillespie"])
def test_seeds_are_infectious_for_the_whole_of_a_fixed_time(solver):
    disease = ss.SEIR(beta=1.0, dur_exp=1e9, dur_inf=ss.constant(2), init_n=dict(I=5000))
    infected = ss.Sim(disease, total_pop=1e8, stop=3, solver=solver).run().results.E[-1]
    assert infected == pytest.approx(10_000, abs=400)


def test_the_equations_are_those_of_the_sims_solver():
    disease = ss.SIR(dur_inf=ss.gamma(mean=6, shape=3))
    ss.Sim(disease, solver=EXACT)
    assert "I_1" not in disease.equations()


def test_seeds_with_a_fixed_infectious_period_grow_as_in_continuous_time():
    disease = ss.SIR(beta=0.5, dur_inf=ss.constant(3), init_n=1e7)
    results = ss.Sim(disease, total_pop=1e13, stop=2, solver="binomial").run().results
    assert results.I[-1] == pytest.approx(1e7 * np.e, rel=0.01)


def test_under_gillespie_seeds_leave_a_fixed_delay_at_its_end():
    disease = ss.Disease(E >> I @ ss.constant(2), I >> R @ 1.0)
    results = ss.Sim(disease, total_pop=1e5, stop=3, solver="gillespie").run().results
    assert results.I[2] == 1e5 and results.I[3] / 1e5 == pytest.approx(np.exp(-1), abs=0.006)


def test_a_transmission_can_wait_for_a_minimum_stay():
    disease = ss.Disease(ss.Transition(S, E, rate=0.5 * I, min_stay=3), E >> I @ 0.0, init=dict(I=0.4))
    results = ss.Sim(disease, stop=8, dt=0.25).run().results
    assert results.S[12] == 6000 and results.S[-1] == pytest.approx(6000 * np.exp(-0.2 * 5), rel=1e-3)
