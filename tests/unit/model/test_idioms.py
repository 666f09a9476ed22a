"""Idioms from other libraries mean what their long-hand does, and the rest get a hint that is true."""

import math
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import solve_ivp

import starsim_jax as ss
from starsim_jax import hints

S, I, A, R, M = ss.states("S I A R M")


def declared(**members):
    infection = ss.Transition(S, {I: 0.6, A: None}, rate=0.5 * (I + 0.5 * A))
    return ss.Disease(infection=infection, **members, init_n=dict(I=50), name="flu")


def sim_of(disease, **options):
    return ss.Sim(disease, **dict(total_pop=2000, stop=30, verbose=0) | options)


def solved(derivatives, start, stop=30):
    return solve_ivp(derivatives, (0, stop), start, t_eval=np.arange(stop + 1), rtol=1e-9, atol=1e-9).y


def saved_and_loaded(sim, folder):
    ss.save(folder / "sim.ssj", sim)
    return ss.load(folder / "sim.ssj")


@pytest.mark.slow
def test_a_transition_out_of_several_states_acts_on_each_and_counts_them_together(tmp_path):
    recovery = (I | A) >> R @ ss.days(5)
    flu = declared(recovery=recovery, reported=ss.outcome(0.5 * recovery))
    faster = [ss.modify(flu.recovery, multiply=1.5), ss.modify("recovery", multiply=2), ss.modify(flu.recovery_A, 0.5)]
    sim = sim_of(flu, interventions=faster, pars=dict(dur=15)).run()

    def derivatives(_, y):
        infected = 0.5 * (y[1] + 0.5 * y[2]) * y[0] / 2000
        return [-infected, 0.6 * infected - 0.2 * y[1], 0.4 * infected - 0.1 * y[2], 0.2 * y[1] + 0.1 * y[2]]

    expected = solved(derivatives, [1950, 50, 0, 0])
    for results in (sim.results, saved_and_loaded(sim, tmp_path).new().run().results):
        np.testing.assert_allclose([results[x].values for x in "SIAR"], expected, atol=0.05)
        np.testing.assert_allclose(results["recovery"].values.cumsum(), expected[3], atol=0.05)
        np.testing.assert_allclose(results["reported"].values, results["recovery"].values / 2, rtol=1e-5)
        assert results["recovery"].kind == "flow"


def test_its_numbers_are_one_parameter_under_its_own_name():
    whole = ss.Transition(I | A, {R: None, ss.dead: 0.1}, dur=ss.erlang(2, 5))
    sim = sim_of(declared(recovery=whole, waning=R >> S @ ss.days(90)))
    names = {"beta", "p_infection", "p_recovery", "dur_recovery", "dur_waning", "init_n_I", "total_pop"}
    assert {name.removeprefix("flu.") for name in sim.model.pars} == names
    assert sim.model.R0() == pytest.approx(0.5 * (0.6 + 0.5 * 0.4) * 5, rel=1e-5)
    assert list(ss.Disease(S >> I @ I, pickle.loads(pickle.dumps((A | M) >> R @ 1))).from_each) == ["A_M_to_R"]


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["binomial", "gillespie", "abm"])
def test_its_random_runs_are_those_of_the_long_hand(solver):
    dur = ss.erlang(2, 5)
    parts = dict(recovery_I=I >> R @ dur, recovery_A=A >> R @ dur)
    whole = (I | A) >> R @ dur
    short = sim_of(declared(recovery=whole, recovered=whole.ever), solver=solver).run().results
    ever = parts["recovery_I"].ever | parts["recovery_A"].ever
    long = sim_of(declared(**parts, recovered=ever), solver=solver).run().results
    for name in ("I", "A", "R", "recovered"):
        np.testing.assert_array_equal(short[name].values, long[name].values)
    np.testing.assert_array_equal(short["recovery"].values.cumsum(), long["R"].values)
    assert long["recovered"].values[-1] == long["R"].values[-1] > 100


def test_a_delivery_moves_people_out_of_several_states():
    still = ss.Disease(S, I, A, R, init_n=dict(I=100, A=300))
    sim = sim_of(still, interventions=ss.Delivery((I | A) >> R, when=1, coverage=ss.prob(0.25)), stop=2).run()
    np.testing.assert_allclose([sim.results[x].values[-1] for x in "SIAR"], [1600, 75, 225, 100], rtol=1e-6)


def test_births_and_deaths_take_a_state_first(tmp_path):
    disease = ss.Disease(
        infection=S >> I @ 0.4 * I,
        waning=M >> S @ 0.1,
        births=ss.birth(S, rate=0.01),
        protected=ss.birth(M, 0.02),
        fatal=ss.death(I, rate=0.1),
        other=ss.death(S | M, 0.005),
        init_n=50,
    )
    sim = sim_of(disease).run()

    def derivatives(_, y):
        infected, everyone = 0.4 * y[0] * y[1] / y.sum(), y.sum()
        susceptible = 0.01 * everyone + 0.1 * y[2] - infected - 0.005 * y[0]
        return [susceptible, infected - 0.1 * y[1], 0.02 * everyone - 0.105 * y[2]]

    for results in (sim.results, saved_and_loaded(sim, tmp_path).new().run().results):
        np.testing.assert_allclose([results[x].values for x in "SIM"], solved(derivatives, [1950, 50, 0]), atol=0.05)


def test_a_death_from_a_state_keeps_its_other_condition():
    deaths = ss.death(I, rate=0.1, who=dict(risk="high"))
    sim = sim_of([ss.Disease(S, I, init_prev=dict(I=0.5)), deaths], stratify=dict(risk=dict(low=0.5, high=0.5)), stop=5)
    results = sim.run().results
    np.testing.assert_allclose(results["I"].by("risk").values[-1], [500, 500 * math.exp(-0.5)], rtol=1e-4)
    assert results["S"].values[-1] == pytest.approx(1000)


def test_a_chance_is_for_its_period_or_for_a_step_or_a_share(tmp_path):
    B, C, D, E = ss.states("B C D E")
    disease = ss.Disease(
        ss.Transition(I, {R: ss.prob(0.25), M: None}, rate=ss.prob(0.1)),
        B >> S @ ss.prob(0.3, ss.days(10)),
        C >> S @ ss.prob(0.2, "week"),
        D >> S @ ss.prob(0.4, ss.weeks(2)),
        E >> S @ ss.par(ss.prob(0.5), bounds=[0, 0.9], name="leaving"),
        init_n=dict.fromkeys("IBCDE", 100),
    )
    sim = sim_of(disease, stop=14, pars=dict(leaving=0.05)).run()
    left = dict(I=0.9**14, R=0.25 * (1 - 0.9**14), B=0.7**1.4, C=0.8**2, D=0.6, E=0.95**14)
    for results in (sim.results, saved_and_loaded(sim, tmp_path).new().run().results):
        assert {x: results[x].values[-1] / 100 for x in left} == pytest.approx(left, rel=1e-4)


def test_a_parameters_doc_is_described_and_saved(tmp_path):
    beta = ss.par(ss.timeseries({0: 0.3, 9: 0.1}), doc="Falls with masks")
    sim = sim_of(ss.SIR(beta=beta, dur_inf=ss.par(5, bounds=[1, 9], doc="Days infectious")))
    text = saved_and_loaded(sim, tmp_path).describe()
    assert "sir.beta = [0.3, 0.1] per day; Falls with masks" in text
    assert "sir.dur_inf = 5 days (fitted: bounds [1, 9]); Days infectious" in text


def test_a_time_series_takes_values_by_time():
    dates = pd.to_datetime(["2020-01-03", "2020-01-07"])
    given = dict(days={2: 1.0, 6: 3.0}, text={"2020-01-03": 1.0, "2020-01-07": 3.0}, frame=pd.Series([1.0, 3.0], dates))
    values = {name: ss.timeseries(each) for name, each in given.items()}
    disease = ss.Disease(S, **values, held=ss.timeseries(given["days"], step=True))
    results = sim_of(disease, start="2020-01-01", stop="2020-01-09").run().results
    for name in given:
        np.testing.assert_allclose(results[name].values, np.interp(np.arange(9), [2, 6], [1, 3]), rtol=1e-6)
    np.testing.assert_array_equal(results["held"].values, [1] * 6 + [3] * 3)


@pytest.mark.slow
def test_a_sim_makes_many_runs(tmp_path):
    sim = sim_of(ss.SIR(), solver="binomial", stop=10)
    runs = saved_and_loaded(sim.run(n_runs=4), tmp_path).results["I"].values
    np.testing.assert_array_equal(runs, ss.parallel(sim, n_runs=4).results["I"].values)
    assert len(np.unique(runs, axis=0)) == 4


@pytest.mark.slow
def test_one_substep_is_the_euler_step_of_pomp_and_several_are_not():
    susceptible, infectious = 0.999, 0.001
    for _ in range(70):
        infected, recovered = -susceptible * math.expm1(-4 * infectious / 7), -infectious * math.expm1(-2 / 7)
        susceptible, infectious = susceptible - infected, infectious + infected - recovered

    def left(dt, substeps):
        options = dict(total_pop=1e8, unit="week", stop=10, dt=dt, solver=ss.solvers.binomial(substeps=substeps))
        return sim_of(ss.SIR(beta=4, dur_inf=0.5, init_prev=0.001), **options).run().results["S"].values[-1] / 1e8

    # The final size of so many people has a standard deviation of about 1e-4.
    assert left(1 / 7, 1) == pytest.approx(susceptible, abs=5e-4)
    assert left(1, 7) == pytest.approx(0.203, abs=2e-3) and susceptible < 0.14


def lowered(*parts, **options):
    return sim_of(list(parts), **options).init()


REFUSED = [
    (lambda: ss.states(4), r"ss\.states\('S E I R'\); not 4"),
    (lambda: ss.states("S", "I"), "in one string or a list"),
    (lambda: ss.states("S", "I", "R"), "in one string or a list.*not 'S', 'I', 'R'"),
    (lambda: ss.states("Sm", "Im", people=False), "in one string or a list"),
    (lambda: I | A >> R @ 0.1, "in brackets"),
    (lambda: S >> (I | A) @ 0.1, "splits by shares"),
    (lambda: ss.Transition(I, R, rate=1, where=A), "Say which people by who="),
    (lambda: ss.vaccinate(ss.Vaccine(), prob=0.5), "is coverage="),
    (lambda: ss.modify("beta", multiply=0.5, start=10), r"when=ss\.schedule"),
    (lambda: ss.lognormal(log_mean=1, log_std=0.5), "not its logarithm's"),
    (lambda: ss.SIR(gamma=0.1), "dur_inf=.*1 / rate"),
    (lambda: ss.Sim(ss.SIR(), dur=100), "Give stop="),
    (lambda: ss.Sim(ss.SIR()).run(solver="tau"), r"sim\.new"),
    (lambda: ss.Sim(ss.SIR()).run(until=5, n_runs=3), "cannot pause"),
    (lambda: ss.Sim(ss.SIR()).save, r"ss\.save\(path, sim\)"),
    (lambda: S >> I >> R, "is one move"),
    (lambda: ss.State("I", infectious=True), "The rates say that"),
    (lambda: ss.Disease(S >> I @ I, states=[S, I]), "Give each transition by a keyword"),
    (lambda: ss.SIR(label="flu"), "Unknown option of ss.SIR 'label'"),
    (lambda: ss.lognorm_ex, r"Use ss\.lognormal"),
    (lambda: ss.Transitions, r"Did you mean ss\.Transition\?"),
    (lambda: ss.timeseries([0, 1]), "takes times and values, or a dict"),
    (lambda: ss.timeseries({0: 1}, True), "give step=True"),
    (lambda: ss.death(ss.State("W", people=False), rate=1), r"W >> ss\.dead"),
    (lambda: ss.birth(S | M, rate=1), "one state of people"),
    (lambda: ss.Sim([ss.Disease(S, M), ss.birth(M, rate=0.1)]), "Put those into M in its disease"),
    (lambda: ss.Disease(S, ss.birth(M, rate=ss.by(age=[0, 0.1]))), "one rate for everyone"),
    (lambda: ss.Disease(S, ss.birth(M, rate=[0, 0.1])), "one rate for everyone"),
    (lambda: ss.Disease(S, ss.birth(M, rate=0.1, who=S)), "one rate for everyone"),
    (lambda: lowered(ss.Disease(I >> R @ ss.prob(0.1)), dt=7), "for a step or a day"),
    (lambda: lowered(ss.Disease(I >> R @ ss.prob(0.1) * ss.perday(2))), "a share or a rate"),
    (lambda: lowered(ss.SIR(rel_sus=2 * ss.prob(0.1))), "a share or a rate"),
    (lambda: lowered(ss.SIR(), ss.modify("beta", set=ss.prob(0.1))), "a share or a rate"),
    (lambda: lowered(ss.SIR(beta=ss.perday(0.3)), pars=dict(beta=ss.prob(0.1))), "no period of its own"),
]


@pytest.mark.parametrize(("attempt", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_what_is_not_accepted_says_what_to_write(attempt, message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        attempt()


def test_hints_name_only_what_exists_and_stand_only_for_what_does_not():
    assert not [name for names, _ in hints.NAMES for name in names.split() if hasattr(ss, name)]
    text = " ".join(" ".join(row) for row in (*hints.NAMES, *hints.OPTIONS))
    assert not [name for name in re.findall(r"\bss\.(\w+)", text) if not hasattr(ss, name)]


@pytest.mark.parametrize(
    ("change", "rate"),
    [
        (dict(target="births", set=0.02), 0.02),
        (dict(target="births", add=0.02), 0.03),
        (dict(target="births", multiply=0, who=dict(age=0)), None),
        (dict(target="rate", multiply=ss.by(age=[0, 1])), None),
    ],
)
def test_a_modifier_of_births_into_a_later_state_acts_on_each_parents_rate(change, rate, tmp_path):
    saved = saved_and_loaded(
        sim_of(ss.Disease(S, births=ss.birth(M, 0.01)), stratify=dict(age={0: 500, 20: 1500})), tmp_path
    )
    born = saved.new(interventions=ss.modify(**change)).run().results["M"].by("age").values[-1]
    np.testing.assert_allclose(born, [2000 * math.expm1(30 * rate) if rate else 1500 * 0.01 * 30, 0], rtol=1e-4)


def test_births_into_a_later_state_are_known_by_the_object_that_declared_them(tmp_path):
    births = ss.birth(M, 0.01)
    disease = ss.Disease(S, M >> S @ 0.1, births=births, registered=ss.outcome(0.5 * births), young=births.ever)
    assert disease.births is births
    sim = sim_of(disease, interventions=ss.modify(births, multiply=3))
    born = 2000 * np.expm1(0.03 * np.arange(31))
    for each in (sim, saved_and_loaded(sim, tmp_path).new()):
        results = each.run().results
        np.testing.assert_allclose(results["births"].values.cumsum(), born, rtol=1e-4)
        np.testing.assert_allclose(results["registered"].values.cumsum(), born / 2, rtol=1e-4)
        np.testing.assert_allclose(results["young"].values, born, rtol=1e-4)


def test_a_transition_out_of_several_states_adds_up_over_strains_with_courses_of_their_own():
    strains = ss.Strains("old new", shared=[], fractions=[0.2, 0.8])
    recovery = (I | A) >> R @ ss.by(strain=[0.1, 0.3])
    infection = ss.Transition(S, {I: 0.5, A: None}, rate=0 * (I | A))
    disease = ss.Disease(infection, recovery=recovery, strains=strains, init_n=dict(I=100, A=200))
    left = 60 * np.exp(-0.1 * np.arange(31)) + 240 * np.exp(-0.3 * np.arange(31))
    np.testing.assert_allclose(sim_of(disease).run().results["siar.recovery"].values.cumsum(), 300 - left, rtol=1e-4)


def test_agents_leave_several_states_after_a_dwell_time_and_die_in_only_one():
    disease = ss.Disease(S, (I | A) >> R @ ss.erlang(3, 6), ss.death(I, rate=0.1), init_n=dict(I=5000, A=5000))
    results = sim_of(disease, n_agents=10000, total_pop=10000, stop=6).run().results
    staying = stats.gamma(3, scale=2).sf(6)
    recovered_alive = (0.5 / 0.6) ** 3 * stats.gamma(3, scale=1 / 0.6).cdf(6)
    for state, chances in dict(I=[staying * math.exp(-0.6)], A=[staying], R=[recovered_alive, 1 - staying]).items():
        error = math.sqrt(5000 * sum(p * (1 - p) for p in chances))
        assert abs(results[state].values[-1] - 5000 * sum(chances)) < 4 * error
