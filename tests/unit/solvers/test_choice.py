"""Which solver 'auto' chooses and why, and what a compartmental solver that is named approximates or refuses."""

import re

import numpy as np
import pytest

import starsim_jax as ss

S, I, R = ss.states("S I R")
W = ss.State("W", people=False)
AGES = dict(age={0: 0.3, 15: 0.7})
BY_AGE = ss.by(dict(age=[0, 15], value=[0, 0.1]))
TESTS = [ss.screen(ss.Diagnostic(), when=3, name=name) for name in "ab"]
CONDOMS = dict(target="infection", multiply=0.1, network="sexualnet")


def sim_of(members=None, others=(), **options):
    usual = dict(infection=S >> I @ 0.3 * I, recovery=ss.Transition(I, R, dur=10), init_prev=0.01, name="sir")
    return ss.Sim([ss.Disease(**usual | (members or {})), *others], **dict(stop=10) | options)


@pytest.mark.parametrize(
    ("sim", "reason", "refusal"),
    [
        (sim_of(dict(init_prev=BY_AGE)), "reads each person's age", "stratify by it"),
        (sim_of(dict(init_prev=lambda uids: uids < 5)), "takes uids", "takes uids"),
        (sim_of(networks=ss.MixingPool(source=ss.person.age > 33)), "source of pool reads each", "stratify by it"),
        (sim_of(dict(rel_sus=1.0 * ss.mother(I))), "mother", "leave out ss.mother"),
        (sim_of(dict(recovery=I >> R @ 0.1 * I.progress, exit=I >> R @ ss.days(3))), "time in a state", "Erlang"),
        (sim_of(dict(W=W, level=ss.update(W, I.n))), "sets a count", "give it transitions"),
        (sim_of(demographics=ss.Births(20)), "adds agents", "use ss.birth"),
        (
            sim_of(interventions=[*TESTS, ss.treat(ss.Treatment(), when=ss.on(TESTS[0].positive | TESTS[1].positive))]),
            "any of several events",
            "a delivery for each",
        ),
        (
            sim_of(others=[ss.SIS()], interventions=ss.screen(ss.Diagnostic(), when=3, disease=["sir", "sis"])),
            "several diseases",
            "a delivery for each",
        ),
        (
            sim_of(networks=ss.SexualNet(), interventions=ss.modify(**CONDOMS, frac=lambda net: 0.5)),
            "frac= for each tie",
            "give a number, a series",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_needs_agents_and_has_no_approximation(sim, reason, refusal):
    assert any(reason in each.text for each in sim.lowered.remarks.needs_agents) and sim.lowered.program.agents
    for solver in ("ode", "gillespie"):
        with pytest.raises(ss.CapabilityError, match=f"(?s)cannot run 'sir'.* with solver='{solver}'.*{refusal}"):
            sim.new(solver=solver).init()


@pytest.mark.parametrize(
    ("sim", "note"),
    [
        (sim_of(networks=ss.library.StaticNet(n_contacts=50)), "with 50 contacts per day (the mean degree of its"),
        (sim_of(networks=ss.RandomNet(ss.poisson(4))), "homogeneous mixing with 4 contacts per day"),
        (sim_of(networks=ss.MixingPool(ss.lognormal(3, 1))), "n_contacts of pool has a lognormal distribution"),
        (sim_of(dict(infection=S >> I @ ss.lognormal(0.3, 0.1) * I)), "approximated by its mean, 0.3"),
        (sim_of(networks=ss.DegreeNet(3, dur=20)), "partnerships form, at 0.15 per day"),
        (
            sim_of(networks=ss.SexualNet(), interventions=ss.modify(**CONDOMS, frac=ss.timeseries([0, 10], [0, 1]))),
            "partner-change model",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_auto_keeps_as_agents_a_named_solver_approximates(sim, note):
    assert not any(note in each for each in sim.init().notes) and isinstance(sim.solver, ss.solvers.abm)
    assert re.search(f"^as compartments .*(\n .*)*{re.escape(note)}", sim.describe(), re.MULTILINE)
    assert any(note in each for each in sim.new(solver="ode").init().notes)
    with pytest.raises(ss.CapabilityError, match=re.escape(note)):
        sim.new(solver="ode", approximations="error").init()


class Watching(ss.Analyzer):
    compartmental = True

    def step(self):
        pass


@pytest.mark.parametrize(
    "sim",
    [
        sim_of(networks=[ss.MixingPool(3), ss.contacts(age=np.eye(2))], stratify=AGES),
        sim_of(networks=ss.MixingPool(3, source=dict(age=0), target=dict(age=15)), stratify=AGES),
        sim_of(dict(init_prev=BY_AGE), people=ss.People(), stratify=AGES),
        sim_of(dict(recovery=ss.Transition(I, R, rate=0.1, min_stay=2), waning=R >> S @ ss.constant(4))),
        sim_of(dict(shedding=ss.outside >> W @ I.n, decay=W >> ss.outside @ 0.1)),
        sim_of(dict(recovery=I >> R @ (lambda sim: 0.1 * sim.people.partners)), stratify=dict(partners={1: 5, 2: 5})),
        sim_of(interventions=[TESTS[0], ss.treat(ss.Treatment(), when=ss.on(TESTS[0].positive), capacity=5)]),
        sim_of(analyzers=Watching()),
    ],
)
def test_what_has_a_compartmental_form_runs_as_an_ode_with_nothing_approximated(sim):
    assert isinstance(sim.new(approximations="error").init().solver, ss.solvers.ode)
    assert isinstance(sim.new(n_agents=100).init().solver, ss.solvers.abm)


def test_without_ages_agents_are_given_some_and_it_is_said():
    sim = sim_of(dict(init_prev=BY_AGE), total_pop=80_000, stop=1).run()
    assert sim.results.I[0] == pytest.approx(6500, abs=4 * 80) and "evenly over ages 0 to 80" in sim.notes[0]
    leaving = ss.Disease(S >> R @ (lambda sim: 1e3 * (sim.people.age > 60)))
    sim = ss.Sim(leaving, solver="abm", stop=1).run()
    assert sim.results.R[1] == pytest.approx(2500, abs=4 * 44) and "evenly over ages 0 to 80" in sim.notes[0]
    with pytest.raises(ss.CapabilityError, match=r"no ages\. Give it people="):
        sim_of(n_agents=10, analyzers=Watching()).run().people.age  # noqa: B018


def test_people_with_a_number_of_agents_choose_agents_and_few_are_not_warned_about():
    sim = sim_of(dict(init_prev=0.1), people=ss.People(10)).init()
    assert isinstance(sim.solver, ss.solvers.abm) and sim.notes == []


@pytest.mark.slow
def test_the_notes_on_stages_are_the_same_under_every_compartmental_solver():
    def notes(dwell, solver, **stages):
        return sim_of(dict(recovery=ss.Transition(I, R, dur=dwell, **stages)), solver=solver).init().notes

    for solver in ("ode", "binomial", "tau", "gillespie"):
        assert (
            "3 Erlang stages (mean 5 days kept; std 2.89 instead of 2 days)"
            in notes(ss.lognormal(5, 2), solver, stages=3)[0]
        )
    assert "by a mixture of Erlang stages" in notes(ss.lognormal(5, 8), "auto")[0]
    assert notes(ss.lognormal(5, 8), "auto", stages=1)[0].endswith("of 8 days); its extra variance is not represented")
    exact = ss.solvers.ode(dwells="exact")
    assert "not taken as it is" in notes(ss.poisson(5), exact)[0] and notes(ss.lognormal(5, 8), exact) == []


def test_with_no_approximation_allowed_auto_takes_a_dwell_time_to_agents(capsys):
    sim_of(dict(recovery=I >> R @ ss.lognormal(5, 2)), approximations="error", verbose=1).run()
    assert capsys.readouterr().out.startswith("solver: abm (recovery has a lognormal dwell time, which Erlang")


def test_a_compartmental_form_is_asked_for_only_when_such_a_solver_is_named():
    class Rich(ss.Disease):
        infection, recovery = S >> I @ 0.3 * I, I >> R @ 0.01 * I.time_in

        def compartmental_form(self, sim):
            return ss.SIR()

    assert [str(ss.Sim(Rich(), solver=each).init().solver) for each in ("auto", "abm")] == ["abm", "abm"]
    assert ss.Sim(Rich(), solver="tau").init().notes == ["sir is taken in its compartmental form"]


def test_a_function_is_tried_on_groups_and_says_what_it_asked_for():
    ten = ss.vaccinate(ss.Vaccine(), when=3, who=lambda sim: sim.sir.S.uids[:10])
    with pytest.raises(ss.CapabilityError, match=r"(?s)S\.uids was asked for.*the who of vaccinate"):
        sim_of(interventions=ten).init()
    assert sim_of(interventions=ten, solver="abm").run().results.reached.values.sum() == 10
    with pytest.raises(ss.CapabilityError, match=r"people\.age was asked for, but it is a per-agent attribute"):
        sim_of(dict(recovery=I >> R @ (lambda sim: 0.1 + 0.4 * (sim.people.age > 65)))).init()


def test_a_solvers_options_go_to_the_solver_and_no_other():
    for call, error, text in [
        (lambda: sim_of(integrator="rk4"), TypeError, "Unknown option of ss.Sim"),
        (lambda: sim_of(substeps=4), TypeError, "Unknown option of ss.Sim"),
        (lambda: sim_of(solver="sde"), ValueError, "auto, ode, binomial, tau, gillespie, abm"),
        (lambda: ss.solvers.gillespie(substeps=2), TypeError, "There are none"),
        (lambda: ss.solvers.binomial(step="events"), TypeError, "Unknown option"),
        (lambda: ss.solvers.abm(step="exact"), ValueError, "wholestep, midstep, events"),
        (lambda: ss.solvers.ode(dwells="gamma"), ValueError, "erlang, exact"),
        (lambda: ss.Transition(S, I, rate=I, solver="gillespie"), TypeError, "Unknown option"),
    ]:
        with pytest.raises(error, match=text):
            call()
    given = ss.solvers.binomial(substeps=3)
    assert sim_of(solver=given).init().solver == given == sim_of(solver=given).pars.solver
    assert not {"ode", "binomial", "tau", "gillespie", "abm"} & set(dir(ss))


def test_rk4_takes_enough_substeps_that_nothing_changes_by_a_quarter_in_one():
    # The infected grow at 0.3 * 0.99 - 0.1 a day, which is 5.5 quarters in a week.
    assert sim_of(solver=ss.solvers.ode("rk4"), dt=7).init().solver.substeps == 6


def test_agents_note_a_large_step_only_if_they_take_it_whole():
    assert sim_of(solver="abm", networks=ss.MixingPool(), dt=7).init().notes == []
    (note,) = sim_of(solver=ss.solvers.abm("wholestep"), dt=7).init().notes
    assert note.startswith("rate * dt is large for infection (2.1)") and "sim.check_dt()" in note
    assert sim_of(solver=ss.solvers.abm("events"), networks=ss.MixingPool(), dt=7).init().notes == []


def test_describe_gives_each_reason_and_what_auto_would_choose():
    test = ss.screen(ss.Diagnostic(), when=3)
    notification = ss.Delivery(when=ss.on(test.positive), trace=True, name="partner_notification")
    sim = sim_of(networks=ss.SexualNet(), interventions=[test, notification])
    lasting = '"sexualnet" (SexualNet) has lasting partnerships, which agents follow exactly'
    lines = [" ".join(line.split()) for line in sim.describe().splitlines()]
    assert lines[0].startswith(f"solver abm [guessed: {lasting}") and lines[1:3] == [
        f"network: sexualnet: {lasting}",
        'module: partner_notification: "partner_notification" traces contacts, which only a network of agents keeps',
    ]
    text = sim.new(solver="binomial", interventions=ss.vaccinate(ss.Vaccine(), when=3)).describe()
    assert f"'auto' would choose abm: {lasting}" in text
    assert "for deliveries, with substeps that follow the rates" in text


def test_describe_gives_the_chance_over_a_partnership_in_each_direction():
    members = dict(infection=S >> I @ ss.peract(m2f=0.02, f2m=0.01) * I)
    text = sim_of(members, networks=ss.SexualNet(dur=ss.constant(30), acts=1), solver="ode").describe()
    assert f"the chance over a partnership is {1 - 0.98**30:.3g} to female, {1 - 0.99**30:.3g} to male" in text


def test_too_many_states_to_track_jointly_and_breastfeeding_need_agents():
    diseases = [ss.SIR(name=f"d{i}") for i in range(8)]
    links = [ss.modify(each.rel_sus, multiply=2, who=diseases[0].I) for each in diseases[1:]]
    assert (
        "jointly takes 6,561 compartments" in ss.Sim(diseases, interventions=links).lowered.remarks.needs_agents[0].text
    )
    pregnancy = ss.Pregnancy()
    nursing = ss.modify("sir.rel_sus", multiply=2, who=pregnancy.lactating)
    with pytest.raises(ss.CapabilityError, match="with solver='ode'"):
        sim_of(others=[pregnancy], interventions=nursing, stratify=dict(age=[0, 15, 50]), solver="ode").init()
