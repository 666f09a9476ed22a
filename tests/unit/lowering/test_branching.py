"""Branching processes, against their closed forms."""

import numpy as np
import pytest
from scipy import optimize

import starsim_jax as ss
from starsim_jax.io.saving import changes


def test_the_ode_grows_at_the_rate_that_the_generation_interval_gives():
    disease = ss.SEIR(beta=0.5, dur_exp=ss.erlang(2, 4), dur_inf=5, init_n=5000)
    sim = ss.Sim(disease, branching=True, stop=150).run()
    growth = optimize.brentq(lambda r: 2.5 / ((1 + 2 * r) ** 2 * (1 + 5 * r)) - 1, 0, 1)
    assert np.diff(np.log(sim.results.I.values))[-1] == pytest.approx(growth, rel=1e-4)
    assert np.asarray(sim.results.S) == pytest.approx(5000)
    assert sim.branching.outcome == "ongoing"
    assert sim.branching.size == pytest.approx(sum(sim.results[name].values[-1] for name in "EIR"))


@pytest.mark.slow
@pytest.mark.parametrize("solver, dt", [("gillespie", 2), ("tau", 2), ("binomial", 0.25), ("abm", 0.25)])
@pytest.mark.optimised
def test_the_chance_of_extinction_is_the_fixed_point_of_the_offspring_law(solver, dt):
    disease = ss.SIR(beta=0.5, dur_inf=ss.erlang(2, 4), init_n=1)
    sim = ss.Sim(disease, branching=True, until=25, stop=60, dt=dt, solver=solver)
    summary = ss.parallel(sim, n_runs=1000, keep="I").branching
    wanted = optimize.brentq(lambda q: (2 - q) ** -2 - q, 0, 0.9)
    assert abs(summary.extinction.chance - wanted) < 3.5 * np.sqrt(wanted * (1 - wanted) / 1000)
    assert set(summary.outcomes) == {"extinct", "stopped"}
    assert ((summary.sizes >= 25) == (summary.outcomes == "stopped")).all()


def test_agents_give_generations_and_the_offsprings_mean_and_dispersion():
    """Gamma infectiousness of shape k over a fixed period gives negative binomial offspring (Lloyd-Smith, 2005)."""
    disease = ss.SIR(beta=ss.gamma(mean=0.3, shape=0.5), dur_inf=ss.constant(4), init_n=10)
    sim = ss.Sim(disease, branching=True, stop=12).run()
    chain = sim.branching.chain.set_index("target")
    later = chain[chain["generation"] > 0]
    assert str(sim.solver) == "abm" and len(chain) == sim.branching.size > 10
    assert (later["generation"].to_numpy() == chain["generation"][later["source"]].to_numpy() + 1).all()
    summary = ss.parallel(sim, n_runs=400).branching
    error = np.sqrt((1.2 + 1.2**2 / 0.5) / len(summary.offspring))
    assert abs(summary.R - 1.2) < 4 * error < 0.1
    assert summary.k == pytest.approx(0.5, rel=0.08)


def test_until_stops_a_run_on_a_condition_and_holds_its_states():
    disease = ss.SIR(beta=0.4)
    whole, sim = ss.Sim(disease, dt=0.5).run().results, ss.Sim(disease).run(until=disease.I.n > 2000)
    first = int(np.argmax(whole.I.values > 2000))
    assert (sim.branching.outcome, sim.branching.stopped_at) == ("stopped", first / 2)
    held = np.asarray(whole.I)[np.minimum(2 * np.arange(101), first)]
    assert np.asarray(sim.results.I) == pytest.approx(held, rel=1e-4)
    assert not sim.results.infection.values[(first + 1) // 2 + 1 :].any()


def test_until_sees_a_peak_between_two_days():
    """An SIR's peak is N (1 - (1 + log(R0 s)) / R0), and here comes between days 1 and 2."""
    disease, level = ss.SIR(beta=7.5, dur_inf=2, init_n=1), ss.par(1.0, name="level")
    peak = 1e4 * (1 - (1 + np.log(15 * 0.9999)) / 15)
    assert ss.Sim(disease, stop=4).run().results.I.values.max() < 0.97 * peak
    model = ss.Sim(disease, stop=4, until=disease.I.n > level).model
    assert 1 < model({"level": 0.995 * peak}).records["stopped"] < 2
    assert np.isnan(model({"level": 1.001 * peak}).records["stopped"])


@pytest.mark.parametrize(
    ("condition", "stops"),
    [
        (lambda n: n == 1000, True),
        (lambda n: (n > 1000) & (n < 1001), True),
        (lambda n: (n > 1001) & (n < 1000), False),
        (lambda n: (n >= 1000) & (n < 1000), False),
    ],
    ids=["equal", "range", "no range", "half open"],
)
def test_until_sees_a_range_that_is_passed_within_a_step(condition, stops):
    """The count is 10 exp(t / 2), which is 1,000 on day 9.21."""
    S, I = ss.states("S I")
    sim = ss.Sim(ss.Disease(S >> I @ 0.5 * I, init_n=10), branching=True, until=condition(I.n), stop=12, solver="ode")
    assert sim.run().branching.stopped_at == (10 if stops else None)


def test_until_sees_a_count_that_a_delivery_raises_for_a_moment():
    disease = ss.SIR(beta=0.0, init_n=0)
    sim = ss.Sim(disease, interventions=ss.seed(101, when=3), until=disease.I.n > 100, stop=6).run()
    assert sim.branching.stopped_at == 3.5


def test_those_who_would_return_leave_and_the_uninfected_still_move():
    S, V, I = ss.states("S V I")
    disease = ss.Disease(S >> I @ 0.3 * I, I >> S @ 0.1, S >> V @ 0.05, init_n=100)
    sim = ss.Sim(disease, branching=True, stop=20).run()
    assert "those who would return to S leave the model" in sim.notes[0]
    assert sim.results.S.values[-1] == pytest.approx(9900 * np.exp(-1), rel=1e-4)
    assert sim.results.I.values[-1] == pytest.approx(100 * np.exp(6 * (1 - np.exp(-1)) - 2), rel=1e-4)


def test_a_vector_is_a_generation_in_a_branching_process_too_and_its_growth_stays_linear():
    plain = ss.Sim(ss.library.Malaria(init_n=1), total_pop=1e12, stop=400).run()
    sim = ss.Sim(ss.library.Malaria(init_n=1), branching=True, stop=400).run()
    assert sim.model.R0() == pytest.approx(float(plain.model.R0()), rel=1e-6)
    assert sim.results.I[-1] == pytest.approx(float(plain.results.I[-1]), rel=1e-4)
    assert sim.diseases["malaria"].equations().split()[:3] == ["dS/dt", "=", "0"]


def test_cases_are_counted_from_the_start_after_a_burn_in():
    sim = ss.Sim(ss.SIR(init_n=10), burn_in=20, until=1000, stop=40).run()
    cases = sim.results.I[0] + np.cumsum(np.asarray(sim.results.infection))
    assert sim.branching.stopped_at == np.argmax(cases >= 1000) > 0


@pytest.mark.parametrize("given", [dict(until=ss.days(30)), dict(until=True), dict(branching="no")])
def test_what_is_not_a_number_of_cases_or_a_flag_is_refused(given):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(given))}= is"):
        ss.Sim(ss.SIR(), **given).run()


def test_a_population_that_is_added_up_leaves_out_the_cases_or_is_refused():
    S, I, R = ss.states("S I R")

    def sim(rate):
        return ss.Sim(ss.Disease(S >> I @ rate, I >> R @ 0.1, init_n=1), total_pop=1000, branching=True, stop=60)

    for rate in (
        0.3 * I.n / (S.n + I.n + R.n),
        0.3 * I.n * (R.n + (I.n + S.n)) ** -1,
        0.6 * I.n / (2 * S.n + 0.5 * (I | R).n),
        lambda sim: 0.3 * sim.sir.I.n / sim.people.n,
    ):
        assert sim(rate).run().results.I.values[-1] == pytest.approx(np.exp(0.2 * 60), rel=1e-4)
    with pytest.raises(ss.CapabilityError, match="population that grows with the cases"):
        sim(lambda self: 0.3 * self.I.n / (self.S | self.I | self.R).n).init()


def test_branching_agents_take_groups_as_the_population_has_them_and_refuse_what_they_cannot_follow():
    sim = ss.Sim(ss.SIR(init_n=300), stratify=dict(age={0: 0.2, 20: 0.8}), branching=True, stop=8, solver="abm")
    young, old = sim.run().results.infection.by("age").values.sum(0)
    assert young / (young + old) == pytest.approx(0.2, abs=4 * 0.4 / np.sqrt(young + old)) and young > 200
    assert str(sim.new(solver="auto").init().solver) == "ode"
    for modules in ([ss.SIR(), ss.SIS()], ss.SIR(strains="a b")):
        with pytest.raises(ss.CapabilityError, match="takes one disease, with no strains"):
            sim.new(modules=modules).init()
    with pytest.raises(ValueError, match="replicates of a fixed length"):
        ss.parallel(sim.new(until=400), 2).branching.R  # noqa: B018


def test_a_branching_agent_has_an_age_from_within_its_group():
    S, I, R = ss.states("S I R")
    old_recover = ss.Transition(I, R, rate=ss.probperday(1), who=ss.person.age >= 65)
    disease = ss.Disease(infection=S >> I @ 0.5 * I, recovery=old_recover, init_n=1000)
    sim = ss.Sim(disease, stratify=dict(age={0: 0.5, 20: 0.5}), people=ss.People(), branching=True, stop=3).run()
    new, recovered = (sim.results[name].by("age").values.sum(0) for name in ("infection", "recovery"))
    assert recovered[0] == 0 and recovered[1] / (new[1] + 500) == pytest.approx(15 / 60, abs=0.05)


def isolating(deliveries):
    """A case infects 3 others in its 6 days, unless it is isolated."""
    S, E, I, R = ss.states("S E I R")
    onset = E >> I @ ss.constant(1)
    disease = ss.Disease(infection=S >> E @ 1 * I, onset=onset, end=I >> R @ ss.constant(6), R0=3, init_n=dict(E=1))
    delivery, who = deliveries(onset)
    isolation = ss.modify(disease.rel_trans, multiply=0, who=who)
    return ss.Sim(disease, interventions=[delivery, isolation], branching=True, until=25, stop=60)


@pytest.mark.slow
def test_a_late_result_reaches_only_the_cases_who_were_tested_and_R0_is_that_before_isolation():
    def tested(onset):
        test = ss.screen(ss.Diagnostic(1, result_delay=1), when=ss.on(onset), coverage=0.5)
        return test, test.positive.ever & (test.positive.since < 10)

    msim = ss.parallel(isolating(tested), n_runs=400, keep=["reached", "positive", "negative"])
    # Half transmit for one day only.
    wanted = optimize.brentq(lambda q: (np.exp(3 * (q - 1)) + np.exp(0.5 * (q - 1))) / 2 - q, 0, 0.9)
    assert msim.branching.extinction.chance == pytest.approx(wanted, abs=3 * np.sqrt(wanted * (1 - wanted) / 400))
    reached, positive = (msim.results[name].values.sum(1) for name in ("reached", "positive"))
    assert (positive <= reached).all() and positive.any() and not msim.results["negative"].values.any()


def test_branching_agents_refuse_to_follow_the_uninfected():
    late = ss.screen(ss.Diagnostic(1, result_delay=1), when=ss.schedule(every=7))
    dose = ss.vaccinate(ss.Vaccine(0.5), when=0, name="dose")
    for delivery, who, message in ((late, late.positive.ever, "keeps a time"), (dose, dose.since < 9, '"dose"')):
        with pytest.raises(ss.CapabilityError, match=f"uninfected of a branching process.*{message}"):
            isolating(lambda _: (delivery, who)).init()  # noqa: B023


@pytest.mark.parametrize(("branching", "pulses"), [(False, 1), (True, 0)])
def test_cases_who_leave_the_model_take_no_level_of_the_group_that_they_would_have_joined(branching, pulses):
    S, I = ss.states("S I")
    recovery = ss.Transition(I, S, rate=0.1, move=dict(risk="high"))
    sis = ss.Disease(infection=S >> I @ (0.3 * I), recovery=recovery, init_n=5)
    sim = ss.Sim(sis, stratify=dict(risk=dict(low=0.5, high=0.5)), stop=5, branching=branching)
    sim = sim.stratify(care=dict(clinic=0.5, home=0.5), who=dict(risk="high"))
    assert len(sim.lowered.program.pulses) == pulses


@pytest.mark.parametrize("solver", ["ode", "abm"])
def test_those_born_into_a_first_state_that_is_a_case_are_cases(solver):
    """Births of 100 a day just make up for the 2000 * (0.1 - 0.05) cases lost. Without them, 1213 would be left."""
    I, R, S = ss.states("I R S")
    disease = ss.Disease(I >> R @ 0.1, S >> I @ 0.05 * I, init_n=dict(I=2000, S=8000))
    results = ss.Sim(disease, demographics=ss.birth(n=100), branching=True, stop=10, solver=solver).run().results
    # The variance of a linear birth and death process with immigration, from dV/dt = 400 - 0.1 * V.
    assert abs(results.I.values[-1] - 2000) < 4 * np.sqrt(4000 * (1 - np.exp(-1)))
    assert abs(results.births.values.sum() - 1000) < 4 * np.sqrt(1000)


@pytest.mark.parametrize(("order", "is_told"), [("IRS", True), ("SIR", False)])
def test_an_earlier_file_is_told_that_its_agents_left_out_births_into_a_case(order, is_told):
    S, I, R = map(dict(zip(order, ss.states(" ".join(order)), strict=True)).get, "SIR")
    disease = ss.Disease(I >> R @ 0.1, S >> I @ 0.05 * I, init_n=dict(I=2000, S=8000))
    sim = ss.Sim(disease, demographics=ss.birth(n=100), branching=True, solver="abm")
    assert any("each birth" in line for line in changes._of_people(sim)) == is_told
