"""Every feature under every solver: at the default step, it agrees with equations written by hand, or
raises the error that the manual gives.
"""

import functools
from typing import NamedTuple

import feature_answers
import jax
import numpy as np
import pytest
from scipy import sparse

import starsim_jax as ss

SOLVERS = ("ode", "binomial", "tau", "gillespie", "abm")
RUNS, STANDARD_ERRORS = 24, 5.5
# Besides chance, each solver's own error, as a share of a series' peak. For the random ones it is half of the least
# that the accuracy contract allows.
OWN_ERROR = dict(ode=1e-3, binomial=5e-3, tau=5e-3, gillespie=5e-3, abm=5e-3)
PLACES = dict(place=dict(a=0.5, b=0.3, c=0.2))
AGES = dict(age={0: 0.3, 15: 0.5, 65: 0.2})


class Feature(NamedTuple):
    """`compared` are results, each with any dimension to compare it by after a space."""

    sim: dict
    compared: tuple
    refused: dict = {}  # noqa: RUF012


def sir(**options):
    return ss.SIR(**dict(beta=0.3, dur_inf=8, init_prev=0.02) | options)


def fixed_delays():
    S, E, I, H, R = ss.states("S E I H R")
    disease = ss.Disease(
        infection=S >> E @ 0.5 * I,
        onset=E >> I @ ss.constant(4.1),
        abortive=E >> S @ 0.03,
        exit=ss.Transition(I, {H: 0.3, R: None}, dur=ss.erlang(2, 6)),
        discharge=ss.Transition(H, R, rate=0.3, min_stay=3),
        death=ss.Transition(H, ss.dead, rate=0.05, min_stay=1),
        init_prev=0.02,
    )
    return Feature(dict(modules=disease), ("E", "I", "H", "abortive", "death"))


def bins_of_time():
    S, I, A, B, C, R = ss.states("S I A B C R")
    disease = ss.Disease(
        infection=S >> I @ 0.35 * (A | B),
        course=ss.Transition(I, [A, B], dur=0, p=[0.6, 0.4]),
        short=A >> R @ ss.constant(3),
        long=ss.Transition(B, {C: 0.5, R: None}, dur=ss.constant(9.5)),
        init_prev=dict(B=0.02),
    )
    return Feature(dict(modules=disease), ("A", "B", "C", "course"))


def racing_delays():
    S, I, R, D = ss.states("S I R D")
    recovery, death = I >> R @ ss.constant(ss.by(age=[8.5, 9])), I >> D @ ss.constant(ss.by(age=[9, 6.5]))
    sim = dict(
        modules=ss.Disease(S >> I @ 0.3 * I, recovery, death, init_prev=0.02), stratify=dict(age={0: 0.6, 50: 0.4})
    )
    return Feature(sim, ("I age", "R", "D"), dict.fromkeys(SOLVERS[:4], "races another"))


def reservoir():
    S, I, R = ss.states("S I R")
    W = ss.State("W", people=False)
    disease = ss.Disease(
        infection=S >> I @ 0.5 * W.n / (W.n + 1e5),
        recovery=I >> R @ 0.2,
        shedding=ss.outside >> W @ 2 * I.n,
        decay=W >> ss.outside @ 0.5,
        init_prev=0.01,
    )
    return Feature(dict(modules=[disease, ss.death(rate=0.002)], stratify=AGES), ("I age", "W", "shedding"))


def vectors():
    S, I = ss.states("S I")
    Sm, Em, Im = ss.states("Sm Em Im", people=False)
    disease = ss.Disease(
        infection=S >> I @ 0.1 * Im.n / (S | I).n,
        recovery=I >> S @ 0.05,
        emergence=ss.outside >> Sm @ 4e4,
        bite=Sm >> Em @ 0.2 * I,
        incubation=Em >> Im @ ss.constant(5),
        **{f"death_{each.name}": each >> ss.dead @ 0.1 for each in (Sm, Em, Im)},
        init_prev=0.05,
        init_n=dict(Sm=4e5),
    )
    return Feature(dict(modules=disease), ("I", "Sm", "Im", "bite"))


def commuting():
    links = sparse.csr_array([[0, 0.2, 0], [0.1, 0, 0.3], [0, 0, 0]])
    positions = dict(place=["c", "a", "b"], x=[3, 0, 1], y=[0, 0, 1])
    networks = [ss.geo.Mobility(links, away=0.5), ss.geo.gravity(positions, share=0.05)]
    disease = sir(init_prev=ss.by(place=[0.04, 0, 0]))
    return Feature(dict(modules=disease, networks=networks, stratify=PLACES), ("I place",))


def migration():
    moves = {"day": [2.5, 2.5, 10.5], "from": ["a", "b", "c"], "to": ["b", "c", "a"], "n": [20_000, 30_000, 10_000]}
    matrix = [[0, 0.02, 0.01], [0.01, 0, 0], [0.03, 0.01, 0]]
    networks = [ss.geo.Mobility(matrix, kind="migrate"), ss.geo.register(moves)]
    disease = sir(init_prev=ss.by(place=[0.04, 0, 0]))
    return Feature(dict(modules=disease, networks=networks, stratify=PLACES), ("I place", "S place", "migration"))


def partial_dimensions():
    S, I, R = ss.states("S I R")
    disease = ss.Disease(
        infection=ss.Transition(S, I, rate=0.35 * I * ss.by(bouts=[1, 0.5]), increment="bouts"),
        worsening=ss.Transition(I, I, rate=0.05, move=dict(severity=("mild", "severe"))),
        recovery=I >> R @ ss.by(severity=[0.2, 0.1]),
        waning=R >> S @ 0.05,
        rel_sus=ss.by(risk=dict(low=1, high=2, none=0.5)),
        init_prev=0.02,
    )
    disease = disease.stratify(severity=dict(mild=0.7, severe=0.3), states=I).stratify(bouts={0: 1.0, 1: 0.0})
    ages = dict(age={0: 0.3, 0.1: 0.7})
    disease = disease.stratify(risk=dict(low=0.8, high=0.2), who=ss.person.age >= 0.1)
    sim = dict(modules=[disease, ss.transfer(dict(age=(0, 0.1)), rate=0.02)], stratify=ages)
    return Feature(sim, ("I severity", "S bouts", "R risk", "infection severity"))


def binned_trait_after_burn_in():
    disease = sir(rel_sus=ss.gamma(mean=1, std=0.8)).stratify(rel_sus=[0, 0.5, 1.5])
    return Feature(dict(modules=[disease, ss.birth(n=5000, when=[3, 9])], burn_in=5), ("I rel_sus", "births"))


def branching():
    S, V, E, I, R = ss.states("S V E I R")
    disease = ss.Disease(
        infection=S >> E @ 0.25 * I, onset=E >> I @ 0.3, recovery=I >> R @ 0.2, jab=S >> V @ 0.01, init_n=8000
    )
    return Feature(dict(modules=disease, branching=True), ("I", "S", "infection"))


def strains_with_immunity():
    S, I, R = ss.states("S I R")
    strains = ss.Strains("a b", immunity=ss.immunity(due_to=R, protection=[[1, 0.4], [0.8, 1]]), fractions=[3, 1])
    disease = ss.Disease(
        infection=S >> I @ ss.by(strain=[0.3, 0.4]) * I,
        recovery=I >> R @ ss.by(strain=[0.12, 0.15]),
        strains=strains,
        init_prev=0.04,
    )
    return Feature(dict(modules=disease), ("I strain", "R strain", "infection strain"))


def sets_of_strains():
    S, I = ss.states("S I")
    disease = ss.Disease(
        infection=S >> I @ ss.by(strain=[0.3, 0.25]) * I,
        clearance=ss.Transition(I, S, rate=ss.by(strain=[0.1, 0.12]), per_strain=True),
        emergence=ss.Transition(I, I, rate=0.01, move=dict(strain=("a", "b"))),
        strains=ss.Strains("a b", max_strains=2, immunity=ss.immunity(due_to=I, protection=0.3)),
        init_prev=0.04,
    )
    return Feature(dict(modules=disease), ("I strain", "S", "clearance"))


def independent_strains():
    disease = sir(beta=ss.by(strain=[0.3, 0.4]), strains=ss.Strains("a b", shared=[]), init_prev=0.04)
    return Feature(dict(modules=disease), ("sir.I", "sir_b.R", "sir.infection"))


def modifiers():
    disease = sir(beta=dict(home=0.06, school=0.1))
    networks = [ss.MixingPool(3, name="home"), ss.contacts(age=np.diag([4.0, 1, 0.5]), name="school")]
    interventions = [
        ss.modify(disease.pars.beta, multiply=0.3, who=ss.person.age < 15, network="school", when=ss.schedule(start=5)),
        ss.modify(disease.recovery, multiply=2, who=dict(age=65), when=ss.schedule(start=10, stop=20)),
        ss.modify(disease.rel_trans, multiply=0.7, when=ss.trigger(disease.I.frac, on=0.05, off=0.001)),
    ]
    return Feature(dict(modules=disease, networks=networks, stratify=AGES, interventions=interventions), ("I age",))


def joint_diseases():
    flu = sir(name="flu", dur_inf=ss.erlang(2, 8), p_death=0.1)
    cold = ss.SIS(0.25, ss.erlang(2, 10), name="cold", init_prev=0.1)
    interventions = [
        ss.modify(flu.rel_sus, multiply=3, who=cold.I),
        ss.modify(cold.rel_sus, multiply=0.2, who=flu.R),
        ss.treat(ss.Treatment(0.5), when=10, disease=cold),
    ]
    return Feature(dict(modules=[flu, cold], interventions=interventions), ("flu.I cold", "cold.I", "cold.infection"))


def vaccines():
    leaky, whole = ss.Vaccine(0.6, waning=20), ss.Vaccine(0.7, leaky=False, name="other")
    interventions = [
        ss.vaccinate(leaky, coverage=0.6, capacity=ss.capacity(3000, priority=ss.person.age), name="rollout"),
        ss.vaccinate(whole, when=[2, 12], coverage=0.3, who=ss.person.age < 65, name="campaign"),
        ss.seed(4000, when=4),
    ]
    sim = dict(modules=sir(beta=0.4, init_prev=0.005), stratify=AGES, interventions=interventions)
    return Feature(sim, ("I age", "S vaccine", "rollout.reached age", "campaign.reached"))


def screening():
    disease = sir(beta=0.4)
    test = ss.screen(ss.Diagnostic(0.8, 0.95), when=ss.schedule(every=5), coverage=0.4, who=~disease.R)
    interventions = [
        ss.treat(ss.Treatment(cure=0.7), when=ss.on(test.positive), capacity=40_000),
        test,
        ss.modify(disease.rel_sus, multiply=0.5, who=test.negative.ever),
        ss.Delivery(disease.I >> disease.R, when=ss.on(disease.infection), coverage=0.1, name="isolation"),
    ]
    return Feature(dict(modules=disease, interventions=interventions), ("I", "positive", "cured", "isolation.reached"))


FEATURES = [
    fixed_delays,
    bins_of_time,
    racing_delays,
    reservoir,
    vectors,
    commuting,
    migration,
    partial_dimensions,
    binned_trait_after_burn_in,
    branching,
    strains_with_immunity,
    sets_of_strains,
    independent_strains,
    modifiers,
    joint_diseases,
    vaccines,
    screening,
]


@functools.cache
def answer_to(make):
    return getattr(feature_answers, make.__name__)()


@functools.cache
def runs_of(make, solver):
    """For each compared result, its runs: a state at each time point, or a flow's running total."""
    feature = make()
    sim = ss.Sim(**feature.sim, total_pop=feature_answers.N, stop=30, solver=solver).run()
    runs = jax.device_get([sim.results, *(sim.model(key=x) for x in range(2, 1 + RUNS * (solver != "ode")))])
    assert all(results.ok for results in runs)

    def read(results, name, *dimensions):
        series = results[name].by(*dimensions)
        return np.cumsum(series.values, 0) if series.kind == "flow" else series.values

    return {name: np.array([read(results, *name.split()) for results in runs]) for name in feature.compared}


def errors_over_tolerances(make, solver, answer):
    ratios = {}
    for name, runs in runs_of(make, solver).items():
        standard_error = runs.std(0, ddof=1) / np.sqrt(len(runs)) if len(runs) > 1 else 0
        tolerance = STANDARD_ERRORS * standard_error + OWN_ERROR[solver] * answer[name].max(0)
        assert runs.shape[1:] == answer[name].shape and tolerance.all()
        ratios[name] = float((abs(runs.mean(0) - answer[name]) / tolerance).max())
    return ratios


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("make", FEATURES, ids=lambda make: make.__name__)
def test_every_feature_under_every_solver(make, solver):
    if reason := make().refused.get(solver):
        with pytest.raises(ss.CapabilityError, match=reason):
            runs_of(make, solver)
    else:
        ratios = errors_over_tolerances(make, solver, answer_to(make))
        assert max(ratios.values()) < 1, ratios


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_tenth_off_a_vaccines_efficacy_would_be_caught(solver):
    assert errors_over_tolerances(vaccines, solver, feature_answers.vaccines(efficacy=0.54))["I age"] > 1
