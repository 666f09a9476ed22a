"""What a sim prints, notes and describes."""

import subprocess
import sys

import numpy as np
import pytest

import starsim_jax as ss

S, E, I, R = ss.states("S E I R")
OPENING = "solver: ode (every part of the model has a compartmental form)\n"
WEIBULL = (
    "recovery has a weibull dwell time, approximated by a mixture of Erlang stages "
    "(mean kept; growth rates within 0.2%, peaks within 0.4%)"
)


def sir(dur=10, **options):
    infection, recovery = ss.Transition(S, I, rate=0.3 * I), ss.Transition(I, R, dur=dur)
    return ss.Disease(infection=infection, recovery=recovery, **{"init_prev": 0.01, **options})


def weibull():
    return sir(ss.weibull(shape=1.4, scale=ss.days(8)))


def printed(capsys, disease, **options):
    ss.Sim(disease, **{"unit": "day", "stop": 100, "verbose": 1, **options}).run()
    return capsys.readouterr().out


def test_the_first_example(capsys):
    assert printed(capsys, sir()) == OPENING + "sir: R0 = 3, with 100 infectious at the start\n"


def test_the_weibull_example(capsys):
    assert (
        printed(capsys, weibull()) == f"{OPENING}  note: {WEIBULL}\nsir: R0 = 2.19, with 100 infectious at the start\n"
    )


def test_the_note_on_erlang_stages_gives_their_spread():
    note = "approximated by 4 Erlang stages (mean 8 days kept; std 4 instead of 3.95 days)"
    assert ss.Sim(sir(ss.gamma(mean=8, shape=4.1))).init().notes == [f"recovery has a gamma dwell time, {note}"]


def test_immunity_at_the_start(capsys):
    text = printed(capsys, sir(name="measles", R0=15.2, init=dict(R=0.89)), solver="ode")
    line = "measles: R0 = 15.2 (R = 1.52 at the start, with 10% susceptible), with 100 infectious at the start"
    assert text == f"solver: ode (requested)\n{line}\n"


def test_a_network_is_approximated_only_when_asked(capsys):
    hiv = ss.Disease(S >> E @ 0.1 * E, acute=E >> I @ ss.lognormal(mean=0.25, std=0.1), init_prev=0.01)
    options = dict(networks=ss.RandomNet(n_contacts=4), unit="year", stop=2)
    assert printed(capsys, hiv, solver="ode", **options).splitlines()[:3] == [
        "  note: RandomNet approximated by homogeneous mixing with 4 contacts per year (its mean number of contacts)",
        "solver: ode (requested)",
        "  note: acute has a lognormal dwell time, approximated by 6 Erlang stages "
        "(mean 0.25 years kept; std 0.102 instead of 0.1 years)",
    ]
    assert printed(capsys, hiv, **options, dt=0.1).splitlines() == [
        "solver: abm (RandomNet is an individual-level network)",
        "Initializing sim with 10000 agents",
    ]
    with pytest.raises(ss.CapabilityError, match="RandomNet approximated by homogeneous mixing"):
        ss.Sim(hiv, solver="tau", approximations="error", **options).init()


def test_what_has_no_approximation_is_refused_with_the_same_reason():
    logged, reason = ss.Sim(sir(), analyzers="infection_log"), "infection log records who infected whom"
    assert f"analyzer: infection_log: the {reason}" in logged.describe()
    with pytest.raises(ss.CapabilityError) as refusal:
        logged.new(solver="ode").run()
    assert str(refusal.value).splitlines() == [
        "cannot run 'sir' with solver='ode'.",
        f"     The {reason},",
        "     and a compartmental run has no individuals.",
        "     Options: use solver='abm', or leave out analyzers=.",
    ]
    assert "'auto' would choose abm" in logged.new(solver="ode").describe()


@pytest.mark.parametrize(
    "sim, reason",
    [
        (ss.Sim(sir(), n_agents=500), "n_agents"),
        (ss.Sim(sir(rel_sus=ss.lognormal(mean=1, std=0.3))), "differs from person to person"),
        (ss.Sim(sir(ss.weibull(shape=0.3, scale=2))), "too variable"),
    ],
)
@pytest.mark.filterwarnings("ignore:recovery has a dwell time too variable")
def test_auto_chooses_agents_and_says_why(sim, reason):
    assert isinstance(sim.init().solver, ss.solvers.abm) and reason in sim.describe().splitlines()[0]
    assert sim.new(solver="ode").run().results.ok


def test_approximations_and_verbose(capsys):
    assert "note" not in printed(capsys, weibull(), approximations="allow")
    assert printed(capsys, weibull(), verbose=0) == ""
    assert ss.Sim(weibull(), approximations="allow").run().notes == [WEIBULL]
    assert not ss.Sim(sir(ss.gamma(shape=3, scale=2)), approximations="error").run().notes
    with pytest.raises(ss.CapabilityError, match="weibull dwell time"):
        ss.Sim(weibull(), solver="ode", approximations="error").run()


def test_notes_on_small_counts():
    assert "only 2 infected" in ss.Sim(ss.SIR(init_n=2)).run().notes[0]
    lull = ss.timeseries([0, 1, 80, 200], [0.3, 0.0, 0.5, 0.5], step=True)
    assert "rises again" in ss.Sim(ss.SIR(beta=lull), stop=200).run().notes[0]


def test_equations(capsys):
    expected = "dS/dt = -beta * S * I / N\ndI/dt =  beta * S * I / N - I / dur\ndR/dt =  I / dur"
    assert sir().equations() == expected and capsys.readouterr().out == expected + "\n"


def test_printed_equations_are_the_ones_solved():
    disease = ss.Disease(
        infection=S >> E @ 0.05 * (I + 0.5 * E),
        onset=ss.Transition(E, {I: 0.7, R: None}, dur=3, stages=2),
        quick=ss.Transition(I, {R: 0.6, ss.stay: None}, p=0.8, rate=0.3),
        fatal=ss.Transition(I, {ss.dead: 0.7, ss.stay: None}, p=0.2, dur=ss.erlang(2, 8)),
        arrival=ss.outside >> R @ 2,
        init_n=dict(E=100),
    )
    sim = ss.Sim([disease, ss.birth(rate=0.01), ss.death(rate=0.02)], networks=ss.MixingPool(n_contacts=8), stop=10)
    system = dict(line.replace("/dt", "")[1:].split(" = ") for line in disease.equations().splitlines())
    system = {
        name.strip(): slope.replace("births.", "births_").replace("deaths.", "deaths_").strip()
        for name, slope in system.items()
    }
    pars = {name.removeprefix("seir.").replace(".", "_"): float(value) for name, value in sim.model.pars.items()}
    y = dict.fromkeys(system, 0.0) | {"S": 9900.0, "E_1": 100.0}

    def totals(y):
        return {state: sum(value for name, value in y.items() if name[0] == state) for state in "SEIR"}

    for _ in range(10):
        known = pars | totals(y) | y | {"N": sum(y.values()), "contacts": 8}
        y = {name: value + eval(system[name], known) for name, value in y.items()}
    results = sim.new(solver=ss.solvers.ode("euler")).run().results
    np.testing.assert_allclose([results[state][-1] for state in "SEIR"], list(totals(y).values()), rtol=1e-12)


def test_describe():
    text = ss.Sim(weibull(), stratify=dict(age={0: 0.2, 15: 0.8}), solver="ode").describe()
    for part in (
        "[requested]",
        "'auto' would choose ode",
        "age: 2 levels (0, 15)",
        "a mixture of Erlang stages",
        "sir.beta = 0.3",
        WEIBULL,
    ):
        assert part in text


def test_new_leaves_the_sim_as_it_was():
    sim = ss.Sim(sir(), stop=10).run()
    other = sim.new(stop=20, pars={"beta": 0.5}, solver="ode").run()
    assert (len(sim.results.t), len(other.results.t)) == (11, 21) and sim.model.pars["sir.beta"] == 0.3
    assert isinstance(sim.solver, ss.solvers.ode) and (str(sim.solver), sim.pars.solver) == ("ode", "auto")


def test_importing_leaves_the_slow_libraries_for_later():
    code = "import sys, starsim_jax; print({'diffrax', 'blackjax', 'optax', 'pandas', 'matplotlib'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_describe_says_what_each_part_is_and_what_runs_where():
    malaria, flu = ss.library.Malaria(), ss.SIR(name="flu", strains="a b", rel_sus=lambda t: 1 + t / 100)
    interventions = [
        ss.modify(flu.rel_sus, multiply=2, who=malaria.I, name="weakened"),
        ss.vaccinate(ss.Vaccine(0.5), when=ss.schedule(every=7, start=10), capacity=50, disease=flu),
    ]
    groups = dict(age={0: 0.3, 15: 0.7}, place=dict(a=0.5, b=0.5))
    mobility = ss.geo.Mobility([[0, 0.1], [0.1, 0]])
    text = ss.Sim([malaria, flu], mobility, stratify=groups, interventions=interventions, burn_in=5).describe()
    for line in (
        "after a burn-in of 5 steps",
        "vaccine: 2 levels (none, protected)",
        "commuting: people commute over every pair of places",
        "not people: Sm, Em, Im",
        "sporogony: Em -> Im, after a dwell time in whole steps, by a conveyor",
        "strains a, b share every state",
        "weakened: multiplies flu.rel_sus throughout, for those in who=",
        "vaccinate: gives a vaccine every 7 from 10, up to a capacity",
        "the rel_sus of flu, evaluated on groups",
        "taken a step at a time for conveyors, deliveries",
        "malaria and flu are tracked jointly",
    ):
        assert line in text


def test_equations_name_a_conveyor_and_leave_people_out_of_a_reservoir():
    text = ss.Sim([ss.library.Malaria(), ss.death(rate=0.01)]).malaria.equations()
    assert "dIm/dt =  sporogony(t) - mosquito_death * Im\n" in text
    assert "sporogony(t): those who entered Em at t - incubation" in text


def test_a_diagram_draws_each_state_and_transition_apart():
    (axes,) = ss.library.Respiratory().diagram().axes
    places = {text.get_text(): text.get_position() for text in axes.texts}
    assert {*"SEAIHR", "infection", "onset", "admission", "death"} <= places.keys()
    assert places["S"][0] < places["E"][0] < places["A"][0] == places["I"][0] < places["H"][0] < places["R"][0]
    assert places["A"] != places["I"]


def test_the_respiratory_model_admits_and_loses_its_declared_shares_by_age():
    results = ss.Sim(ss.library.Respiratory(), stop=400).run().results
    onsets, admitted, died = (results[name].by("age").values.sum(0) for name in ("onset", "admission", "death"))
    ages = np.array([10, 32.5, 55, 72.5])
    assert np.asarray(admitted / onsets) == pytest.approx(0.6 * 0.002 * np.exp(0.06 * ages), rel=1e-4)
    assert np.asarray(died / admitted) == pytest.approx(0.01 * np.exp(0.04 * ages), rel=1e-4)
