"""Models that between them use every kind of record. The files in saved/ hold them, so none may change."""

import datetime

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

import starsim_jax as ss

PLACES = dict(place=dict(a=0.5, b=0.3, c=0.2))
CASES = [3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4]


def in_time():
    S, E, I, R = ss.states("S E I R")
    beta = ss.par(ss.random_walk(0.3, 0.1, every=ss.weeks(2)), name="beta")
    term = ss.periodic([1, 0.5], period=7, at=[0, 5]) * ss.seasonal(1, 0.2, peak="2024-02-01")
    closing = ss.timeseries([datetime.date(2024, 1, 1), "2024-01-20"], [1, ss.par(0.5, name="left")], step=True)
    infection = S >> E @ beta * term * closing * ss.noise(0.05) * (E | I) * np.exp(-I.frac)
    disease = ss.Disease(
        infection=infection,
        onset=E >> I @ ss.erlang(2, ss.days(4)),
        recovery=ss.Transition(I, {R: None, ss.dead: ss.by(age=[0.001, 0.1])}, dur=5),
        cases=ss.outcome(0.5 * infection, delay=ss.gamma(mean=3, std=1)),
        init=ss.shares(S=0.9, I=0.01, R=0.09),
    ).stratify(risk=dict(low=0.7, high=0.3))
    matrix = pd.DataFrame([[2, 1], [1, 1.5]], index=["0-14", "15+"], columns=["0-14", "15+"])
    return ss.Sim(
        [disease, ss.birth(rate=1e-4), ss.death(rate=1e-4), ss.transfer(dict(age=(0, 15)), rate=1e-3)],
        networks=[ss.contacts(age=matrix), ss.MixingPool(0.1, source=ss.person.age < 15)],
        stratify=dict(age={0: 3000, 15: 7000}),
        start="2024-01-01",
        stop="2024-02-01",
        solver=ss.solvers.binomial(substeps=2),
    )


def interventions():
    sir = ss.SIR(beta=dict(pools=0.3))
    test = ss.screen(ss.Diagnostic(0.9), when=ss.schedule(every=7), coverage=0.3, who=~sir.R & (ss.person.age >= 15))
    return ss.Sim(
        sir,
        networks=ss.MixingPools([[1, 0.5], [0.5, 1]], [dict(age=0), dict(age=15)]),
        stratify=dict(age=[0, 15]),
        interventions=[
            test,
            ss.treat(ss.Treatment(0.8), when=ss.on(test.positive)),
            ss.vaccinate(ss.Vaccine(0.7), when=[5, 10], capacity=ss.capacity(100, priority=ss.person.age)),
            ss.Delivery(sir.S >> sir.R, when=3, coverage=0.1),
            ss.seed(3, when=4),
            ss.modify(sir.pars.beta, multiply=0.5, when=ss.trigger(sir.I.n, on=300, off=100)),
        ],
        until=sir.I.n > 5000,
        stop=20,
        solver=ss.solvers.ode(),
    )


def places():
    moves = {"day": [2, 3], "from": ["a", "b"], "to": ["b", "c"], "n": [20, 30]}
    links = sparse.csr_array([[0, 0.2, 0], [0.1, 0, 0.3], [0, 0, 0]])
    positions = dict(place=["c", "a", "b"], x=[3, 0, 1], y=[0, 0, 1])
    networks = [ss.geo.Mobility(links, away=0.5), ss.geo.gravity(positions, share=0.05), ss.geo.register(moves)]
    return ss.Sim(ss.SIS(), networks=networks, stratify=PLACES, stop=10, solver=ss.solvers.tau())


def strains():
    S, I, R = ss.states("S I R")
    both = ss.Strains("a b", immunity=ss.immunity(due_to=R, protection=0.5))
    disease = ss.Disease(S >> I @ ss.by(strain=[0.3, 0.4]) * I, I >> R @ 0.1, strains=both, init_n=10)
    return ss.Sim(disease, stop=10, solver=ss.solvers.gillespie())


def histories():
    S, I, R = ss.states("S I R")
    load, pregnancy = ss.attr(ss.uniform(), "load"), ss.Pregnancy(dict(age=[15, 50], value=[100, 0]))
    infection, recovery = S >> I @ ss.peract(0.01) * I, I >> R @ 0.5
    sti = ss.Disease(infection=infection, recovery=recovery, load=load, init_n=2)
    had = (infection | recovery).n_times > 1
    at_risk = had | (I.time_in > 1) | (recovery.since < 1) | ss.mother(infection.ever) | pregnancy.P
    return ss.Sim(
        [sti, pregnancy],
        networks=[ss.SexualNet(), ss.DegreeNet(1, acts=10)],
        people=ss.People(300, ages={0: 3, 15: 6, 65: 1}),
        demographics=ss.Deaths(dict(age=[0, 50], mx=[0.002, 0.05])),
        interventions=ss.update(load, load + 1, who=at_risk),
        start=2000,
        stop=2001,
        dt=0.25,
        solver=ss.solvers.abm(),
    )


def mothers():
    networks = [ss.MaternalNet(), ss.RandomNet(2)]
    return ss.Sim([ss.SIR(), ss.Pregnancy(), ss.Births(1.0)], networks=networks, n_agents=200, start=2000, stop=2002)


def fading(t):
    return 0.5 ** (t / HALF_LIFE)


HALF_LIFE = 20.0


class Rate(eqx.Module):
    weights: jax.Array

    def __call__(self, t):
        return jnp.exp(self.weights[0] + self.weights[1] * t)


class Counter(ss.Analyzer):
    least = 10

    def __init__(self):
        self.define_results("double")
        self.days = []

    def step(self):
        self.results.double[self.ti] = 2 * self.sim.sir.I.n
        if self.sim.sir.I.n > self.least:
            self.days.append(self.t)


def with_code():
    sir = ss.SIR(beta=Rate(jnp.array([-1.0, -0.01])))
    return ss.Sim(sir, interventions=ss.modify(sir.pars.dur_inf, multiply=fading), stop=5)


CODE = [fading, Rate(jnp.zeros(2)), Counter]


def declared():
    ready = {name: ss.Sim(getattr(ss.library, name)()) for name in ("Cholera", "Malaria", "Measles", "TwoStrains")}
    own = {make.__name__: make() for make in (in_time, interventions, places, strains, histories, mothers, with_code)}
    others = dict(hiv=ss.library.hiv_sim(100), outbreak=ss.library.outbreak_sim(100), seir=ss.Sim(ss.SEIR()))
    return ready | own | others | dict(respiratory=ss.Sim(ss.library.Respiratory()))


def chain():
    """Each agent infects the next for certain, one a day."""
    S, I = ss.states("S I")
    disease = ss.Disease(infection=S >> I @ ss.probperday(1) * I, prevalence=I.frac, init_n=ss.uids(["a"]))
    network = ss.StaticNet(edges=[["a", "b"], ["b", "c"], ["c", "d"]])
    return ss.Sim(disease, network, stop=4, analyzers="infection_log", solver=ss.solvers.abm(step="wholestep"))


def decay():
    I, R = ss.states("I R")
    return ss.Sim(ss.Disease(recovery=I >> R @ 0.1), total_pop=1000, stop=10, solver="gillespie")


def school():
    S, I, R = ss.states("S I R")
    beta, gamma = ss.par(2.0, bounds=[0, 10], name="beta"), ss.par(0.4, bounds=[0, 10], name="gamma")
    flu = ss.Disease(infection=S >> I @ beta * I, recovery=I >> R @ gamma, init_n=1)
    return ss.Sim(flu, total_pop=763, data=dict(day=range(1, 15), I=CASES))


def fit_school():
    return school().fit(likelihood=ss.nbinom(n=1 / ss.par(0.2, bounds=[0, 10], name="phi_inv")), starts=1)
