"""Each part of the language, against a closed form or equations written by hand."""

import copy
import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from reference import assert_within_contract, per_step, sir, solve
from scipy import integrate, stats

import starsim_jax as ss

S, E, I, A, R = ss.states("S E I A R")


def run(*members, sim=None, **named):
    return ss.Sim(ss.Disease(*members, **named), **{"stop": 40, **(sim or {})}).run().results


def names(disease, **options):
    return {name.split(".")[-1] for name in ss.Sim(disease, **options).model.pars} - {"total_pop"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "exit",
    [
        S >> R @ 0.2,
        S >> R @ 1 / 5,
        (S >> R) @ 0.2,
        S >> R @ ss.days(5),
        S >> R @ 2 * ss.days(2.5),
        S >> R @ ss.weeks(5 / 7),
        S >> R @ 1 / ss.days(5),
        S >> R @ ss.perweek(1.4),
        S >> R @ ss.freqperyear(0.2 * 365.25),
        S >> R @ ss.probperweek(-math.expm1(-1.4)),
        S >> R @ ss.expon(ss.days(5)),
        S >> R @ ss.months(ss.expon(5 * 12 / 365.25)),
        S >> R @ ss.par(ss.days(5), name="wait"),
        S >> R @ 0.15 + 0.05,
        S >> R @ (lambda sim: ss.perday(0.2)),
        S >> R @ ss.apply(jnp.sqrt, ss.par(0.04)),
        S >> R @ np.float64(2) * np.exp(ss.par(math.log(0.1))),
        ss.Transition(S, R, dur=5),
    ],
)
def test_ways_to_say_the_same_rate(exit):
    results = run(exit)
    assert_within_contract(results["S"], 1e4 * np.exp(-0.2 * np.asarray(results.t)))


def test_bare_numbers_are_in_the_sims_unit_and_parameters_keep_their_own():
    model = ss.Sim(ss.Disease(a=S >> I @ 0.5, b=I >> R @ ss.days(14)), unit="week", stop=4, dt=ss.days(7)).model
    assert model.pars["sir.dur"] == 14
    assert model()["S"].values[-1] == pytest.approx(1e4 * math.exp(-2), rel=1e-5)
    np.testing.assert_allclose(model({"dur": ss.weeks(3)})["R"], model({"dur": 21})["R"], rtol=1e-12)


@pytest.mark.parametrize(
    "dwell", [ss.weeks(ss.gamma(mean=1, shape=3)), ss.weeks(ss.par(1.0)), ss.weeks(ss.by(age=[1, 1])), 7, ss.days(7)]
)
def test_a_new_value_with_a_unit_is_converted_once(dwell):
    model = ss.Sim(ss.SIR(beta=0.1, dur_inf=dwell), stratify=dict(age=[0, 20])).model
    assert model.R0({"dur_inf": ss.days(14), "beta": ss.perweek(1.4)}) == pytest.approx(2.8)


def test_the_step_does_not_choose_the_unit():
    assert ss.Sim(ss.SIR(), start=2020, stop=2021, dt=ss.days(1)).scenario.timeline.steps == 365
    assert ss.Sim(ss.SIR(), stop=364, dt=ss.weeks(1)).scenario.timeline.steps == 52


def test_times_as_durations_and_terms_as_dates():
    wait = ss.par(ss.days(5))
    results = run(
        S >> R @ 0.1, x=ss.timeseries([10, wait, wait + ss.days(3)], [0, 1, 2], step=True), sim=dict(start=10)
    )
    assert results.t[1:][np.diff(results["x"]) != 0].tolist() == [15, 18]
    terms = ss.periodic([1, 2], period=ss.years(1), at=["2021-09-01", "2021-04-01"])
    results = run(S >> R @ 0.1, x=terms, sim=dict(start="2021-03-01", stop="2021-12-01"))
    changes = results.dates[1:][np.diff(results["x"]) != 0].astype("datetime64[D]").astype(str).tolist()
    assert changes in (["2021-04-01", "2021-09-01"], ["2021-04-02", "2021-09-01"]) and results["x"][0] == 1


def test_pandas_labels_are_followed():
    groups = dict(risk=pd.DataFrame({"risk": ["low", "high"], "people": [900, 100]}))
    model = ss.Sim(ss.SIR(rel_sus=ss.by(risk=pd.Series(dict(high=3.0, low=1.0)))), stratify=groups).model
    assert model.R0() == pytest.approx(3.6)


@pytest.mark.parametrize(
    "rate",
    [
        lambda self: 0.3 * self.I.n / (self.S | self.E | self.I | self.R).n,
        0.3 * I * ss.apply(lambda x: jnp.exp(x), E.frac),
    ],
)
def test_a_state_that_a_function_merely_reads_is_not_infectious(rate):
    model = ss.Sim(ss.Disease(S >> E @ rate, E >> I @ 0.2, I >> R @ 0.1, init_n=10), stop=1).model
    assert (model()["E"][0], model()["I"][0]) == (0, 10) and model.R0() == pytest.approx(3)


def test_inline_numbers_are_named_for_their_slots():
    assert names(ss.Disease(S >> I @ 2 * 0.15 * (I + 0.5 * A), I >> A @ 0.1, A >> R @ ss.days(3))) == {
        "beta",
        "rate",
        "dur",
    }
    clashing = ss.Disease(infection=S >> E @ 0.3 * I + 1e-6, onset=E >> I @ ss.days(2), recovery=I >> R @ ss.days(5))
    assert names(clashing) == {"beta", "dur_onset", "dur_recovery"}
    beta = ss.par(0.3, name="beta")
    assert names(ss.Disease(S >> I @ 0.5 * beta * I, I >> R @ 1 / ss.par(5, name="days"))) == {"beta", "days"}
    season = ss.seasonal(0.3, 0.1)
    assert names(ss.Disease(S >> I @ season * I, R >> I @ season * I, I >> R @ 1)) == {
        "beta",
        "beta_amplitude",
        "beta_peak",
        "rate",
    }
    model = ss.Sim(ss.Disease(S >> I @ 2 * I * 0.15, I >> R @ 0.1)).model
    assert model.pars["sir.beta"] == pytest.approx(0.3)


def test_a_subclass_declares_members_as_attributes():
    class Flu(ss.Disease):
        S, I, R = ss.states("S I R")
        gamma = ss.par(0.1)
        infection = S >> I @ I
        recovery = I >> R @ gamma
        name, R0, init_n = "flu", 3, 100

    sim = ss.Sim(Flu(), stop=50).run()
    assert_within_contract(sim.results.flu.I, sir(0.3, 0.1, sim.results.t)[1])
    assert sim.flu.R0() == pytest.approx(3) and "flu.gamma" in sim.model.pars


@pytest.mark.parametrize(
    "split", [dict(dest=[I, A], p=[0.3, 0.7]), dict(dest=[I, A], p=0.3), dict(dest={I: 0.3, A: None})]
)
def test_splits(split):
    results = run(ss.Transition(S, rate=0.1, **split))
    left = 1e4 * -np.expm1(-0.1 * np.asarray(results.t))
    assert_within_contract(results["I"], 0.3 * left)
    assert_within_contract(results["A"], 0.7 * left)


def test_staying_is_no_move_and_starts_a_dwell_time_again():
    results = run(move=ss.Transition(S, {R: 0.25, ss.stay: None}, rate=0.4))
    assert_within_contract(results["move"].cum(), 1e4 * -np.expm1(-0.1 * np.asarray(results.t)))
    results = run(ss.Transition(S, {R: 0.5, ss.stay: None}, dur=ss.erlang(2, 4)))
    expected = sum(0.5**k * stats.gamma.cdf(results.t, 2 * k, scale=2) for k in range(1, 40))
    assert_within_contract(results["R"], 1e4 * expected)


def test_racing_dwell_times():
    results = run(ss.Transition(S, I, dur=ss.erlang(3, 9)), ss.Transition(S, R, dur=ss.erlang(4, 12)), S >> A @ 0.02)
    first, second, t = stats.gamma(3, scale=3), stats.gamma(4, scale=3), np.asarray(results.t)
    assert_within_contract(results["S"], 1e4 * first.sf(t) * second.sf(t) * np.exp(-0.02 * t))
    won = integrate.quad(lambda x: first.pdf(x) * second.sf(x) * math.exp(-0.02 * x), 0, 40)[0]
    assert results["I"].values[-1] == pytest.approx(1e4 * won, rel=1e-5)


def test_branches_are_chosen_on_entry():
    results = run(
        slow=ss.Transition(S, R, p=0.1, dur=ss.erlang(2, 30)),
        fast=ss.Transition(S, I, p=0.9, dur=2),
        dies=S >> ss.dead @ 0.01,
    )
    t = np.asarray(results.t)
    assert_within_contract(
        results["S"], 1e4 * np.exp(-0.01 * t) * (0.1 * stats.gamma.sf(t, 2, scale=15) + 0.9 * np.exp(-t / 2))
    )


def test_stages_follow_the_value_within_its_bounds():
    def disease(mean):
        return ss.Disease(S >> R @ ss.lognormal(mean=mean, std=2))

    model = ss.Sim(disease(ss.par(4, bounds=[2, 8])), stop=30).model
    for mean in (2, 4, 8):
        spread = math.log1p((2 / mean) ** 2)
        lasting = stats.lognorm.sf(np.arange(31), math.sqrt(spread), scale=mean * math.exp(-spread / 2))
        np.testing.assert_allclose(model({"dur": mean})["S"].values / 1e4, lasting, atol=0.02)
    assert not model({"dur": 11}).ok
    assert "Erlang stages" in model.problem(int(model({"dur": 11}).status))


def test_inflows_and_outflows():
    (X,) = ss.states("X")
    results = run(
        ss.outside >> X @ 10, X >> ss.dead @ 0.1, sim=dict(total_pop=20, stratify=dict(risk=dict(a=0.25, b=0.75)))
    )
    assert_within_contract(
        results["X"].by("risk"), np.outer(100 - 80 * np.exp(-0.1 * np.asarray(results.t)), [0.25, 0.75])
    )
    results = run(ss.unborn >> X @ 0.1 * X.n, X >> ss.dead @ 0.11, sim=dict(total_pop=100))
    assert_within_contract(results["X"], 100 * np.exp(-0.01 * np.asarray(results.t)))


def test_births_deaths_aging_and_transfers():
    fertility, mortality = np.array([0, 0.04, 0]), np.array([0.002, 0.005, 0.06])
    demography = [
        ss.birth(rate=ss.by(age=fertility)),
        ss.death(rate=ss.by(age=mortality)),
        ss.transfer(dict(risk=("low", "high")), rate=0.05, who=ss.person.age >= 15),
    ]
    groups = dict(age={0: 2000, 15: 6000, 65: 2000}, risk=dict(low=0.8, high=0.2))
    sim = ss.Sim(ss.Disease(S >> R @ 0.1), demographics=demography, stratify=groups, aging=True, unit="year", stop=50)
    results = sim.run().results

    def slope(t, y):
        n = y[:6].reshape(3, 2)
        aging, moving, births = (
            n * np.array([1 / 15, 1 / 50, 0])[:, None],
            0.05 * n[:, 0] * [0, 1, 1],
            fertility @ n.sum(1),
        )
        change = np.roll(aging, 1, 0) - aging - mortality[:, None] * n + np.outer(moving, [-1, 1])
        change[0] += births * np.array([0.8, 0.2])
        return [*change.ravel(), births]

    y = solve(slope, [*np.outer([2000, 6000, 2000], [0.8, 0.2]).ravel(), 0], results.t)
    assert_within_contract(sum(results[x].by("age", "risk").values for x in "SR"), y[:, :6].reshape(-1, 3, 2))
    assert_within_contract(results.births, per_step(y[:, 6]))


def test_several_networks_with_their_own_beta_and_weights():
    home, work = np.array([[3.0, 1], [0.5, 2]]), np.array([[1.0, 0.2], [0.8, 4]])
    S, I, A, R = ss.State("S", rel_sus=ss.by(age=[0.5, 1])), ss.State("I"), ss.State("A", rel_trans=0.4), ss.State("R")
    disease = ss.Disease(
        ss.Transition(S, {I: 0.6, A: None}, rate=dict(home=0.05, work=0.02, bars=0.1) * (I | A)),
        I >> R @ 0.2,
        A >> R @ 0.1,
        rel_trans=ss.by(risk=dict(high=1.5, low=1)),
        init_n=ss.by(age=[0, 50]),
    )
    bars = ss.MixingPool(n_contacts=2, source=dict(risk="high"), target=ss.person.age >= 20, name="bars")
    networks = [ss.contacts(age=home, name="home"), ss.contacts(work, dims="risk", name="work"), bars]
    groups = dict(age={0: 0.3, 20: 0.7}, risk=dict(low=0.8, high=0.2))
    results = ss.Sim(disease, networks=networks, stratify=groups, stop=80).run().results
    n = 1e4 * np.outer([0.3, 0.7], [0.8, 0.2])

    def slope(t, y):
        s, i, a = y.reshape(3, 2, 2)
        x = (i + 0.4 * a) * [1, 1.5]
        force = 0.05 * (home @ (x.sum(1) / n.sum(1)))[:, None] + 0.02 * (work @ (x.sum(0) / n.sum(0)))
        new = s * np.array([[0.5], [1]]) * (force + np.array([[0], [0.2]]) * x[:, 1].sum() / n[:, 1].sum())
        return -new, 0.6 * new - 0.2 * i, 0.4 * new - 0.1 * a

    seeds = np.array([[0, 0], [40, 10]])
    expected = solve(slope, [n - seeds, seeds, 0 * n], results.t).reshape(-1, 3, 2, 2)
    assert_within_contract(results["A"].by("age", "risk"), expected[:, 2])
    np.testing.assert_array_equal(results["A"].by("risk", "age"), np.swapaxes(results["A"].by("age", "risk"), 1, 2))


def test_a_matrix_over_two_dimensions_in_the_order_given():
    rng, groups = np.random.default_rng(0), dict(a=dict(x=0.3, y=0.7), b=dict(u=0.2, v=0.3, w=0.5))
    matrix = rng.uniform(size=(2, 3, 2, 3))
    sizes = np.outer([0.3, 0.7], [0.2, 0.3, 0.5]).ravel()
    expected = 3 * max(abs(np.linalg.eigvals(sizes[:, None] * matrix.reshape(6, 6) / sizes)))
    finals = []
    for dims, ordered in [(("a", "b"), matrix), (("b", "a"), matrix.transpose(1, 0, 3, 2))]:
        model = ss.Sim(ss.SIR(), networks=ss.contacts(ordered.reshape(6, 6), dims=dims), stratify=groups, stop=5).model
        assert model.R0() == pytest.approx(expected, rel=1e-9)
        finals.append(model()["I"].by("a", "b").values)
    np.testing.assert_allclose(*finals, rtol=1e-9)


def test_a_finer_matrix_is_merged_by_population():
    fine, sizes = np.arange(1.0, 10).reshape(3, 3), {0: 100, 5: 300, 20: 600}
    merged = np.array([[(100 * 3 + 300 * 9) / 400, (100 * 3 + 300 * 6) / 400], [15, 9]])

    def R0(network, **groups):
        return float(ss.Sim(ss.SIR(), networks=network, stratify=groups).model.R0())

    assert R0(ss.contacts(fine, ages=sizes), age={0: 400, 20: 600}) == pytest.approx(
        R0(ss.contacts(merged), age={0: 400, 20: 600})
    )
    assert R0(ss.contacts(fine, ages=sizes)) == pytest.approx(3 * fine.sum(1) @ [0.1, 0.3, 0.6])


def test_a_labelled_matrix_is_put_in_the_order_of_the_levels():
    frame = pd.DataFrame([[0.0, 0, 2], [0, 0, 0], [0, 0, 0]], index=list("cab"), columns=list("cab"))
    disease = ss.SIR(init_n=ss.by(risk=dict(c=0, a=0, b=10)))
    results = ss.Sim(disease, networks=ss.contacts(frame), stratify=dict(risk=list("abc")), stop=5).run().results
    assert (results["infection"].by("risk").values[-1] > 0).tolist() == [False, False, True]


def test_reciprocal_balances_and_imbalance_is_noted():
    matrix, groups = np.array([[2.0, 0.5], [4.5, 1]]), dict(age={0: 1000, 20: 9000})
    assert "not returned" in ss.Sim(ss.SIR(), networks=ss.contacts(matrix), stratify=groups).init().notes[0]
    assert not ss.Sim(ss.SIR(), networks=ss.contacts(matrix.T), stratify=groups).init().notes
    balanced = ss.Sim(ss.SIR(), networks=ss.contacts(matrix, reciprocal=True), stratify=groups)
    between = (500 + 4.5 * 9000) / 2
    assert balanced.model.R0() == pytest.approx(
        3 * max(abs(np.linalg.eigvals([[2, between / 1000], [between / 9000, 1]])))
    )


def test_places_keep_their_own_epidemics():
    beta = ss.par([0.3, 0.5], by="place", name="beta")
    groups = dict(place=dict(north=1e4, south=3e4), sex=dict(f=0.5, m=0.5))
    seeds = ss.by(place=[100, 3])
    for rate in (beta * I, beta * I.frac, beta * I.n / (S | I | R).n):
        results = run(S >> I @ rate, I >> R @ 0.1, init_n=seeds, sim=dict(stratify=groups))
        assert_within_contract(results["I"].select(place="north"), sir(0.3, 0.1, results.t)[1])
        assert_within_contract(results["I"].select(place="south"), sir(0.5, 0.1, results.t, 3e4, 3)[1])
    results = run(S >> I @ 0.3 * I.total / 4e4, I >> R @ 0.1, init_n=seeds, sim=dict(stratify=groups))
    assert_within_contract(results["I"], sir(0.3, 0.1, results.t, 4e4, 103)[1])


def test_several_diseases_each_with_its_own_dimensions():
    flu = ss.SIR(name="flu").stratify(jab=dict(no=0.6, yes=0.4))
    model = ss.Sim([flu, ss.SIR(beta=0.5, name="cold")], stratify=dict(sex=["f", "m"]), stop=50).model
    results = model({"cold.beta": 0.2})
    assert_within_contract(results.flu.I.select(jab="yes", sex="f"), 0.2 * sir(0.3, 0.1, results.t)[1])
    assert_within_contract(results["cold.I"].by("sex"), np.outer(sir(0.2, 0.1, results.t)[1], [0.5, 0.5]))
    with pytest.raises(ValueError, match=r"'flu\.beta' or 'cold\.beta'"):
        model({"beta": 0.1})


def test_those_whom_one_disease_kills_leave_the_other():
    sim = ss.Sim([ss.SIR(p_death=0.5, name="plague"), ss.SIS()], stop=100).run()
    plague, other = sim.results.plague, sim.results.sis
    alive = plague.S.values + plague.I.values + plague.R.values
    assert alive[-1] < 6000 and not sim.notes
    np.testing.assert_allclose(other.S.values + other.I.values, alive, rtol=1e-9)


def test_initial_values():
    def start(**options):
        return [float(ss.Sim(ss.SEIR(**options), stop=1).model()[state][0]) for state in "SEIR"]

    assert start(init_n=5, init=dict(R=0.9)) == pytest.approx([995, 0, 5, 9000])
    assert start(init_n=dict(E=100, R=7)) == pytest.approx([9893, 100, 0, 7])
    assert start(init=ss.shares(S=3, E=1, R=4)) == pytest.approx([3750, 1250, 0, 5000])
    assert start(init_prev=None) == [1e4, 0, 0, 0]


def test_dates():
    beta = ss.timeseries(["2020-02-20", "2020-03-01"], [0.3, 0.1], step=True)
    results = ss.Sim(ss.SIR(beta=beta), start="2020-02-20", stop="2020-03-21").run().results
    assert str(results.dates[-1]).startswith("2020-03-21") and results.t[-1] == 30
    assert_within_contract(results["I"], sir(lambda t: 0.3 if t < 10 else 0.1, 0.1, results.t, breaks=[10])[1])


@pytest.mark.parametrize("peak", ["2019-02-01", 31, ss.days(31)])
def test_seasons_follow_the_calendar(peak):
    results = run(S >> R @ 0.1, season=ss.seasonal(2, 0.5, peak=peak), sim=dict(start="2021-11-03", stop="2022-10-01"))
    assert str(results.dates[np.argmax(results["season"].values)])[:10] in ("2022-02-01", "2022-02-02")
    assert np.ptp(results["season"]) == pytest.approx(2, rel=1e-3)


HIGH = dict(high=ss.par(0.3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rate", "values"),
    [
        (lambda t: jnp.where(t > 10, 0.1, 0.3) * I, {}),
        (lambda t: (0.1 if t > 10 else 0.3) * I, {}),
        (lambda sim: (0.1 if sim.t >= 10 else 0.3) * sim.sir.I.frac, {}),
        (lambda self, t: self.pars.high * self.I if t < 10 else self.pars.high / 3 * self.I.n / 1e4, HIGH),
        (lambda self, sim: jnp.where(sim.t < 10, self.pars.high, 0.1) * self.I.n / sim.people.n, HIGH),
        ((lambda self, t: float(self.pars.high) if t < 10 and self.S.n > 0 else 0.1) * I, HIGH),
    ],
)
def test_functions_as_rates(rate, values):
    results = run(infection=S >> I @ rate, recovery=I >> R @ 0.1, init_n=dict(I=100), **values)
    assert_within_contract(results["I"], sir(lambda t: 0.3 if t < 10 else 0.1, 0.1, results.t, breaks=[10])[1])


def test_a_function_sees_the_groups_and_the_year():
    def care(sim):
        return 0.1 + 0.4 * (sim.people.age > 65)

    results = run(
        S >> R @ care, year=lambda sim: sim.year, sim=dict(stratify=dict(age={0: 1, 65: 3}), start="2021-01-01", stop=5)
    )
    np.testing.assert_allclose(results["S"].by("age")[-1], [np.exp(-0.5), 3 * np.exp(-2.5)], rtol=1e-4)
    assert results["year"][-1] == pytest.approx(2021 + 5 / 365.25)


def flow_of(delay_cdf, weight=1.0):
    """The running total of delayed events, for people who leave S at the rate 0.15."""

    def total(t):
        return integrate.quad(
            lambda x: 1500 * math.exp(-0.15 * x) * delay_cdf(t - x),
            0,
            t,
            points=np.maximum(t - np.array([3.3, 7]), 0),
            epsabs=1e-7,
        )[0]

    return lambda times: weight * np.array([total(t) if t else 0 for t in np.asarray(times)])


@pytest.mark.slow
@pytest.mark.parametrize("dt", [1, 7])
@pytest.mark.parametrize(
    "delay, cdf",
    [
        (3.3, lambda x: x > 3.3),
        (ss.weeks(1), lambda x: x > 7),
        (ss.expon(2), stats.expon(scale=2).cdf),
        (ss.gamma(shape=0.6, scale=5), stats.gamma(0.6, scale=5).cdf),
        (ss.lognormal(mean=6, std=3), stats.lognorm(math.sqrt(math.log(1.25)), scale=6 / math.sqrt(1.25)).cdf),
        (ss.weibull(shape=2, scale=ss.weeks(1)), stats.weibull_min(2, scale=7).cdf),
        (ss.choice([0, 7], p=[0.3, 0.7]), lambda x: 0.3 + 0.7 * (x > 7)),
    ],
)
def test_delayed_outcomes(delay, cdf, dt):
    move = S >> R @ 0.15
    results = run(move, cases=ss.outcome(0.5 * move, delay=delay), sim=dict(stop=42, dt=dt))
    assert_within_contract(results["cases"], per_step(flow_of(cdf, 0.5)(results.t)))


@pytest.mark.parametrize("dt", [1, 7])
def test_a_delay_far_narrower_than_it_was_declared(dt):
    move = S >> R @ 0.15
    disease = ss.Disease(move, cases=ss.outcome(move, delay=ss.normal(mean=5.5, std=3)))
    model = ss.Sim(disease, stop=21, dt=dt).model

    def total(mean):
        return model({"delay": mean, "delay_std": 0.02})["cases"].values.sum()

    left = 1e4 * math.exp(-0.15 * (21 - 5.5) + (0.15 * 0.02) ** 2 / 2)
    np.testing.assert_allclose(jax.value_and_grad(total)(5.5), [1e4 - left, -0.15 * left], rtol=1e-4)


def test_incidence_per_head_is_summed_over_a_period_and_totals_span_the_places():
    infection = S >> I @ 0.3 * I
    results = run(
        I >> R @ 0.1,
        infection=infection,
        per_head=1e4 * infection / (S | I | R).n,
        share=I.n / I.total,
        init_n=ss.by(place=[10, 90]),
        sim=dict(stratify=dict(place=list("ab")), dt=0.5),
    )
    np.testing.assert_allclose(results["per_head"].resample("week"), results["infection"].resample("week"), rtol=1e-9)
    np.testing.assert_allclose(results["share"].by("place")[0], [0.1, 0.9])


def test_births_in_one_disease_are_the_youngest_in_another():
    other = ss.SIS().stratify(age={0: 0.2, 15: 0.8})
    results = ss.Sim([ss.Disease(ss.unborn >> R @ 100), other], stop=10).run().results.sis
    np.testing.assert_allclose(results.S.by("age")[-1] + results.I.by("age")[-1], [3000, 8000])


def test_an_outcome_with_a_stay_counts_those_in_it():
    move = S >> R @ 0.15
    results = run(move, beds=ss.outcome(0.1 * move, delay=ss.gamma(shape=2, scale=2), dur=ss.gamma(shape=3, scale=2)))
    in_bed = flow_of(lambda x: stats.gamma.cdf(x, 2, scale=2) - stats.gamma.cdf(x, 5, scale=2), 0.1)
    assert_within_contract(results["beds"], in_bed(results.t))


def test_an_outcome_by_group_with_a_weekday_effect_over_a_long_run():
    move, weekdays = S >> R @ 0.002, [1, 1, 1, 1, 1, 0.5, 0.2]
    cases = ss.outcome(ss.by(age=[0.1, 0.5]) * move, delay=ss.by(age=[2, 5]), scale=ss.periodic(weekdays))
    results = run(move=move, cases=cases, sim=dict(stop=700, stratify=dict(age=[0, 40])))
    moved = np.asarray(results["move"].by("age"))
    for group, (weight, lag) in enumerate([(0.1, 2), (0.5, 5)]):
        expected = weight * np.append(np.zeros(lag), moved[:-lag, group]) * np.append(0, np.tile(weekdays, 100))
        np.testing.assert_allclose(results["cases"].by("age")[:, group], expected, rtol=1e-9, atol=1e-12)


def test_derived_results_are_right_at_every_level():
    infection = S >> I @ 0.3 * I
    results = run(
        I >> R @ 0.1,
        infection=infection,
        ever=I | R,
        prevalence=I.frac,
        severe=ss.by(age=[0.01, 0.2]) * infection,
        odds=100 * I.n / (S.n + 1),
        logged=lambda self: jnp.log(self.I.n),
        init_n=ss.by(age=[100, 0]),
        sim=dict(stratify=dict(age={0: 2000, 40: 8000})),
    )
    s, i, r, new = (np.asarray(results[name].by("age")) for name in ("S", "I", "R", "infection"))
    np.testing.assert_allclose(results["ever"].by("age"), i + r)
    np.testing.assert_allclose(results["prevalence"].by("age"), i / [2000, 8000])
    np.testing.assert_allclose(results["prevalence"], i.sum(1) / 1e4)
    np.testing.assert_allclose(results["severe"], new @ [0.01, 0.2])
    np.testing.assert_allclose(results["odds"].select(age=40), 100 * i[:, 1] / (s[:, 1] + 1))
    np.testing.assert_allclose(results["logged"], np.log(i.sum(1)))


def test_a_sim_and_its_model_can_be_copied_and_pickled():
    sim = ss.Sim(ss.SIR(p_death=0.1), stop=5).run()
    for clone in (copy.deepcopy(sim), pickle.loads(pickle.dumps(sim))):
        np.testing.assert_array_equal(clone.new().run().results["I"], sim.results["I"])
        np.testing.assert_array_equal(clone.model()["I"], sim.results["I"])


def test_on_a_dated_sim_a_number_that_could_be_a_year_is_refused():
    def init(**options):
        return ss.Sim(**dict(modules=ss.SIR(), start="2020-01-01", stop="2027-01-01") | options).init()

    for options in (
        dict(interventions=ss.vaccinate(ss.Vaccine(), when=[2022, 2024])),
        dict(interventions=ss.vaccinate(ss.Vaccine(), when=ss.schedule(every=30, start=2022))),
        dict(interventions=ss.modify("beta", multiply=0.5, when=ss.schedule(start="2021-01-01", stop=2022))),
        dict(modules=ss.SIR(beta=ss.timeseries([2022, 2030], [0.3, 0.1]))),
        dict(stop=2022),
    ):
        with pytest.raises(ValueError, match=r"could be a year.*'2022-01-01', or as ss.days\(2022\)"):
            init(**options)
    for when in ([ss.days(2024)], [24, 2024]):
        init(interventions=ss.vaccinate(ss.Vaccine(), when=when))
    init(modules=ss.SIR(beta=ss.timeseries([ss.days(2022), ss.days(2030)], [0.3, 0.1])))
    assert [init(stop=stop).scenario.timeline.steps for stop in (2000, ss.days(2022))] == [2000, 2022]


def test_a_state_can_say_whether_it_is_infected_and_a_transition_its_name():
    S, I, C, R = ss.State("S"), ss.State("I"), ss.State("C", infected=True), ss.State("R", infected=False)
    relapsing = [ss.Transition(S, I, rate=0.3 * I, name="catching"), I >> C @ 0.1, I >> R @ 0.1, R >> I @ 0.01]
    sim = ss.Sim(ss.Disease(*relapsing), stratify=dict(patch=dict(a=1, b=2)))
    assert "(infected: I, C)" in sim.describe() and "catching: S -> I" in sim.describe()
    assert sim.model.program.dimensions[0].is_place and ss.states("S") != S and len(ss.states("S")) == 1
