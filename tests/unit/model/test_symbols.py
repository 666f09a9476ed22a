"""What Python's own operators, and names, mean on the parts of a model. Most checks only read the program."""

import pickle

import numpy as np
import pytest

import starsim_jax as ss
from starsim_jax.program.nodes import evaluate
from starsim_jax.program.time_leaves import at_time
from starsim_jax.program.value_checks import initial_env
from starsim_jax.results.results import Results


def sir(beta, **members):
    S, I, R = ss.states("S I R")
    return ss.Disease(infection=S >> I @ beta * I, recovery=I >> R @ 0.1, init_prev=0.01, **members)


def rate_at_start(sim, event):
    """The hazard of an event's first flow."""
    program, known = sim.lowered.program, sim.lowered.env()
    known = initial_env(program, known) | at_time(program, known, np.array(0.0))
    return np.squeeze(evaluate(next(flow.rate for flow in program.flows if flow.event == event), known))


@pytest.mark.parametrize(
    "beta",
    [
        lambda self: 0.0 if self.pars.closed else 0.3,
        lambda self: 0.3 if self.pars.closed == 0 else 0.0,
        lambda self: 0.0 if 2 * self.pars.closed != 0 else 0.3,
        lambda self: 0.3 if self.R.n == 0 else 0.0,
        lambda self: 0.0 if self.R.n else 0.3,
        lambda self: 0.3 if self.R.n == self.pars.closed else 0.0,
    ],
)
def test_a_function_that_tests_a_parameter_or_a_count_sees_its_number(beta):
    assert rate_at_start(ss.Sim(sir(beta, closed=ss.par(0.0))), "infection") == pytest.approx(0.3 * 0.01)


def test_equality_with_a_number_is_a_condition_or_an_error():
    S, I, R = ss.states("S I R")
    moves = dict(first=S >> I @ 0.2 * (I.n == 0), second=I >> R @ 0.1 * (I.n != 0))
    sim = ss.Sim(ss.Disease(**moves))
    assert (rate_at_start(sim, "first"), rate_at_start(sim, "second")) == (0.2, 0.0)
    with pytest.raises(TypeError, match="has no number until the sim runs"):
        ss.par(1.0) == 1  # noqa: B015
    with pytest.raises(TypeError, match="not a time"):
        ss.seed(5, when=False)


def test_equality_of_two_personal_values_is_a_condition():
    dose, wanted = ss.person.dose, ss.par(2.0)
    for who, expected in ((dose == wanted, [0, 0.1]), (dose != wanted, [0.1, 0]), (dose + 1 == 2, [0.1, 0])):
        sim = ss.Sim(ss.SIR(), stratify=dict(dose=[1, 2]), demographics=ss.death(0.1, who=who))
        np.testing.assert_allclose(rate_at_start(sim, "deaths"), expected)
    assert dose in [wanted, dose] and dose not in [wanted]


def test_a_union_of_two_diseases_states_reads_each_from_its_own():
    diseases = [ss.SIR(name="a", init_n=100), ss.SIR(name="b", init_n=2000)]
    sim = ss.Sim(diseases, demographics=ss.death(lambda sim: 1e-6 * (sim.a.I | sim.b.I).n))
    assert rate_at_start(sim, "deaths") == pytest.approx(1e-6 * 2100)

    sim = ss.Sim(diseases, demographics=ss.death(0.1, who=lambda sim: sim.a.I | sim.b.R))
    expected = np.zeros((3, 3))
    expected[1, :] = expected[:, 2] = 0.1
    np.testing.assert_allclose(rate_at_start(sim, "deaths"), expected)


def test_a_shared_state_of_another_disease_is_not_taken_as_ones_own():
    S, I = ss.states("S I")
    a = ss.Disease(infection=ss.Transition(S, I, rate=lambda sim: 0.3 * sim.b.I), name="a")
    b = ss.Disease(infection=S >> I @ 0.3 * I, init_prev=0.1, name="b")
    with pytest.raises(ValueError, match=r"reads b\.I, a state that the two diseases share"):
        ss.Sim([a, b]).init()


def test_a_derived_result_can_read_a_vaccination():
    campaign = ss.vaccinate(ss.Vaccine(), when=1, coverage=0.5)
    lowered = ss.Sim(ss.SIR(doses=2 * campaign), interventions=campaign).lowered
    (reached,), (doses,) = (x.parts for x in lowered.program.readouts if x.name in ("reached", "doses"))
    assert evaluate(doses, lowered.env() | {reached: np.array([7.0, 0.0])}).tolist() == [14.0, 0.0]


def test_a_delivery_refuses_two_moves_out_of_one_state():
    S, I, R = ss.states("S I R")
    with pytest.raises(ValueError, match="two moves out of S"):
        ss.Delivery([S >> R, S >> I], when=1)


@pytest.fixture(scope="module")
def culled():
    deaths = ss.death(1e3, who=lambda uids: np.where(uids >= 10, 1, 0), name="risk")
    return ss.Sim(ss.SIR(), n_agents=30, demographics=deaths, stratify=dict(risk=["low", "high"]), stop=1).run()


def test_zeros_and_ones_from_a_function_of_uids_are_a_mask(culled):
    assert culled.people.uids.tolist() == list(range(10))


def test_a_result_with_a_dimensions_name_leaves_its_column_alone(culled):
    frame = culled.to_df(by="risk")
    assert list(frame["risk"]) == ["low", "high"] * 2 and frame["risk (result)"].sum() == 20


def test_a_new_method_of_the_results_refuses_no_name(monkeypatch):
    monkeypatch.setattr(Results, "culling", lambda self: None, raising=False)
    ss.Sim(ss.SIR(), demographics=ss.death(0.01, name="culling")).init()


@pytest.mark.parametrize("name", ["t", "date", "status"])
def test_a_name_that_the_results_would_hide_is_refused(name):
    with pytest.raises(ValueError, match=f"named '{name}', which the results use"):
        ss.Sim(ss.SIR(), demographics=ss.death(0.01, name=name))


def test_a_ready_made_model_adds_no_seeds_to_those_in_init():
    assert ss.library.HIV(init=dict(acute=0.01)).options["init_prev"] is None
    assert ss.library.Outbreak(init=dict(P=0.01)).options["init_n"] is None
    assert ss.SIR(init=dict(R=0.5)).options["init_prev"] == 0.01


def test_a_pickled_sim_declares_the_same_program():
    S, I, R = ss.states("S I R")
    disease = ss.Disease(
        infection=S >> I @ 0.3 * np.exp(-I.time_in) * I,
        recovery=ss.Transition(I, {R: 0.5, ss.stay: None}, rate=1 / ss.days(5)),
        init_prev=0.01,
    )
    sim = ss.Sim(disease, n_agents=100)
    program, again = sim.lowered.program, pickle.loads(pickle.dumps(sim))
    assert again.lowered.program == program == again.new().lowered.program


@pytest.mark.parametrize("unit, days_in_unit", [("day", 1), ("year", 365.25)])
def test_a_poisson_number_of_days_is_whole_days_in_any_unit(unit, days_in_unit):
    lowered = ss.Sim(ss.SIR(dur_inf=ss.poisson(ss.days(5))), n_agents=10, unit=unit).lowered
    (law,) = (exit.dwell for exit in lowered.program.agents.exits if exit.dwell)
    mean, scale = (lowered.number(node) for node in (law.first, law.scale))
    assert (law.family, mean, scale * days_in_unit) == ("poisson", pytest.approx(5), pytest.approx(1))


def test_immunity_due_to_one_state_is_given_once():
    R, V = ss.states("R V")
    with pytest.raises(ValueError, match="due to R twice"):
        ss.Strains("a b", immunity=[ss.immunity(R, 0.2), ss.immunity([R, V], 0.9)])


def test_noise_within_a_seasonal_total_does_not_give_that_total_to_each_place():
    def births(n):
        places = dict(place=dict(a=0.25, b=0.75))
        return rate_at_start(ss.Sim(ss.SIR(), stratify=places, demographics=ss.birth(n=n), solver="tau"), "births")

    np.testing.assert_allclose(births(ss.seasonal(8 * ss.noise(0.1), 0.0)), [2, 6])
    with pytest.raises(ss.CapabilityError, match="Multiply by the noise outside"):
        births(ss.timeseries([0, 100], [8 * ss.noise(0.1), 8.0]))
