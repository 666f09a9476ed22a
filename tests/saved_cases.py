"""Work whose meaning has changed since the release that wrote format version 1.

That release ran this file, once, to write `saved/version_1/changed/`. Today, several of these declarations raise.
"""

import sys
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd

import starsim_jax as ss

FOLDER = Path(__file__).parent / "saved" / "version_1" / "changed"
S, E, I, R = ss.states("S E I R")
WEEKLY = dict(day=[7, 14, 21], infection=[440, 1510, 2820])
TOWNS = dict(place=dict(a=5e3, b=5e3))
WHOLESTEP = ss.solvers.abm(step="wholestep")
CASES = {}


def case(make):
    CASES[make.__name__] = make
    return make


def pulse(t):
    return jnp.where((t > 2) & (t < 3), 5.0, 0.08)


def branch(t):
    return 0.3 if t < 3 else 0.05


def either(t):
    return 0.5 * (E or I).frac


def cautious(share):
    return jnp.interp(share, np.array([0.0, 0.5]), np.array([1.0, 0.2]))


CODE = [pulse, branch, either, cautious]


def bounded(value=0.5):
    return ss.par(value, bounds=[0, 2])


def best_point(sim, **options):
    return sim.fit(**dict(likelihood=ss.poisson(), starts=1) | options)


@case
def binomial():
    return ss.Sim(ss.SIR(beta=0.45), solver="binomial", stop=3).run()


@case
def tau_scenarios():
    sim = ss.Sim(ss.SIR(beta=0.45), solver="tau", stop=3)
    return ss.parallel(dict(small=sim, large=sim.new(total_pop=2e4)), n_runs=2)


@case
def agents():
    return ss.Sim(ss.SIR(beta=0.5, init_n=5), n_agents=100, stop=3, analyzers="infection_log").run()


@case
def treatment():
    disease = ss.SIR(beta=0.6)
    cure = ss.treat(ss.Treatment(cure=1.0), when=ss.on(disease.infection), coverage=0.4)
    return ss.Sim(disease, interventions=cure, stop=3).run()


@case
def infants():
    routine = ss.vaccinate(ss.Vaccine(0.9), who=(ss.person.age >= 0.75) & (ss.person.age < 1), coverage=0.95)
    life = dict(stratify=dict(age={0: 750, 0.75: 250, 1: 19_000}), aging=True, demographics=ss.birth(n=1000))
    return ss.Sim(ss.SIR(beta=0), interventions=routine, start=2020, stop=2022, **life).run()


@case
def strict_aging():
    return ss.Sim(ss.SIR(), stratify=dict(age=[0, 15]), aging=True, approximations="error", stop=3).run()


@case
def pregnancy():
    life = dict(stratify=dict(age=[0, 15, 50], sex=["female", "male"]), demographics=ss.Pregnancy(fertility_rate=80))
    return ss.Sim(ss.SIR(beta=0), solver="ode", aging=True, start=2020, stop=2021, dt=0.25, **life).run()


@case
def fertility_table():
    rates = pd.DataFrame(dict(age=["10-14", "15-49", "50-54"], value=[5, 80, 1]))
    life = dict(
        people=ss.People(1000), demographics=ss.Pregnancy(fertility_rate=rates), stratify=dict(age=[0, 10, 15, 50, 55])
    )
    return ss.Sim(ss.SIR(beta=0), solver="ode", start=2020, stop=2020.5, dt=0.25, **life).run()


@case
def fixed_delay():
    return ss.Sim(ss.Disease(S >> I @ 0.5 * I, I >> R @ ss.constant(3), init_n=100), stop=4).run()


@case
def dwell_time():
    return ss.Sim(ss.SIR(dur_inf=ss.lognormal(mean=5, std=10)), stop=3).run()


@case
def jumps():
    return ss.Sim([ss.SIR(beta=pulse), ss.SIS(beta=branch)], stop=14, dt=7).run()


@case
def python_or():
    disease = ss.Disease(S >> E @ either, E >> I @ 0.5, init_n=dict(E=10))
    return ss.Sim(disease, stop=3).run()


@case
def keyword_as_dimension():
    return ss.Sim(ss.SIR().stratify(age=[0, 20], split=[7500, 2500]), stop=1).run()


def with_register(beta, **options):
    moves = {"time": [1], "from": ["b"], "to": ["a"], "n": [500], "states": ["R"]}
    return ss.Sim(ss.SIR(beta=beta, init=dict(R=0.5)), stratify=TOWNS, networks=ss.geo.register(moves), **options)


@case
def register_column():
    return with_register(0.3, stop=2).run()


@case
def contacts_under_R0():
    matrix = np.array([[6.0, 4.0], [1.0, 8.0]])
    base = ss.Sim(ss.SIR(R0=3), networks=ss.contacts(age=matrix), stratify=dict(age=[0, 15]), stop=2)
    return ss.parallel(base, pars=dict(contacts=[matrix, 0.2 * matrix]))


@case
def contacts_cut_by_age():
    network = ss.contacts(age=np.array([[6.0, 4.0], [1.0, 0.0]]))
    cut = ss.modify(network, multiply=ss.by(age=[0.5, 1]))
    return ss.Sim(ss.SIR(beta=0.05), network, stratify=dict(age=[0, 15]), interventions=cut, stop=2).run()


@case
def Rt_by_place():
    disease = ss.SIR(beta=ss.by(place=[0.08, 0.3]), init_prev=1e-4)
    return ss.Sim(disease, stratify=dict(place=dict(big=1e7, tiny=1e3)), stop=2).run()


@case
def census():
    cells = dict(place=["young", "young", "old", "old"], age=["0-64", "65+"] * 2, population=[9500, 500, 5000, 5000])
    groups = dict(place=["young", "old"], age=[0, 65])
    return ss.Sim(ss.SIR(init_n=0), stratify=groups, total_pop=pd.DataFrame(cells), stop=1).run()


@case
def seeds_and_outcomes():
    infection = S >> I @ 0.3 * I
    disease = ss.Disease(infection, I >> R @ 0.1, cases=ss.outcome(0.9 * infection), prevalence=I.frac, init_n=21)
    return ss.Sim(disease, stratify=dict(age={0: 499, 15: 501}), solver="gillespie", stop=3).run()


@case
def two_diseases():
    parts = [ss.SIS(name="a"), ss.SIS(name="b"), ss.birth(rate=0.01), ss.death(rate=0.01)]
    return ss.Sim(parts, total_pop=500, solver="gillespie", stop=3).run()


@case
def small_seed():
    return ss.Sim(ss.SIR(init_n=1), total_pop=5e4, n_agents=100, stop=1, solver=WHOLESTEP).run()


def on_ties(network):
    disease = ss.Disease(infection=S >> I @ ss.probperday(1) * I, init_n=ss.uids([2]))
    return ss.Sim(disease, network, stop=3, analyzers="infection_log", solver=WHOLESTEP).run()


@case
def directed():
    return on_ties(ss.StaticNet(edges=pd.DataFrame(dict(source=[0, 1, 2], target=[1, 2, 3])), directed=True))


@case
def ties_both_ways():
    return on_ties(ss.StaticNet(edges=[[0, 1], [1, 0], [1, 2], [2, 1]]))


@case
def ties_with_two_weights():
    return on_ties(ss.StaticNet(edges=[[0, 1], [1, 0], [1, 2]], weights=[1, 3, 1], seed=5))


@case
def partners():
    network = ss.SexualNet(concurrency=3, dur=50, acts=2)
    return ss.Sim(ss.SIS(beta=ss.peract(0.1)), network, n_agents=500, stop=2, solver=WHOLESTEP).run()


@case
def not_run():
    return ss.Sim(ss.SIR(), ss.StaticNet(labels=True), n_agents=100)


@case
def fit_of_summed_ages():
    table = pd.DataFrame({"day": [1, 2, 3], "0-4": [1, 2, 2], "5+": [3, 4, 6]})
    data = ss.SimData(table, result="infection", ages=[0])
    return best_point(ss.Sim(ss.SIR(beta=bounded()), data=data))


@case
def repeated_rows():
    table = dict(day=[1, 1, 2], infection=[1, 2, 9])
    return ss.Sim(ss.SIR(), data=ss.SimData(table, repeated="sum"), stop=2).run()


@case
def repeated_rows_read_right():
    table = dict(day=[1, 1, 2], infection=[1, 2, 9])
    return ss.Sim(ss.SIR(), data=ss.SimData(table, repeated="sum", decimal="."), stop=2).run()


@case
def fit_with_a_likelihoods_parameter():
    size = ss.par(1, bounds=[0.1, 1000], name="size")
    return best_point(ss.Sim(ss.SIR(beta=0.5), data=WEEKLY), pars=dict(beta=[0, 2]), likelihood=ss.nbinom(n=size))


@case
def fit_with_a_prior_and_no_likelihood():
    return best_point(ss.Sim(ss.SIR(beta=ss.par(0.5, prior=ss.lognormal(0.5, 0.1))), data=WEEKLY), likelihood=None)


@case
def fit_of_a_walk_by_place():
    walk = ss.random_walk(ss.par(0.4, by="place", bounds=[0, 2], name="start"), 0.1, every=7, name="w")
    sim = ss.Sim(ss.SIR(beta=walk), stratify=TOWNS, data=WEEKLY)
    return sim.fit(likelihood=ss.nbinom(n=10), method="nuts", chains=2, warmup=20, draws=5)


@case
def fit_of_what_now_raises():
    disease = ss.SIR(beta=bounded()).stratify(age=[0, 20], split=[7500, 2500])
    return best_point(ss.Sim(disease, data=WEEKLY))


@case
def fit_of_a_refused_register():
    return best_point(with_register(bounded(), data=dict(day=[7, 14], infection=[100, 300])))


@case
def fit_of_a_dwell_time_by_group():
    dwell = ss.weibull(shape=ss.by(age=[0.4, 0.5]), scale=3)
    return best_point(
        ss.Sim(ss.SIR(beta=bounded(), dur_inf=dwell), stratify=dict(age=[0, 15]), data=WEEKLY, solver="ode")
    )


@case
def fit_of_agents():
    sim = ss.Sim(ss.SIR(beta=bounded(), init_n=10), n_agents=200, data=dict(day=[3, 6], infection=[20, 45]))
    return sim.fit(method="abc", draws=10, max_runs=40)


@case
def fit_by_particles():
    sim = ss.Sim(ss.SIR(beta=bounded()), data=WEEKLY, solver="binomial")
    return sim.fit(likelihood=ss.nbinom(n=10), method="pmcmc", particles=20, chains=2, warmup=10, draws=5)


@case
def loose_arguments():
    return ss.Sim(ss.SIR(), aging=None, stratify=dict(risk=dict(a=[100], b=[200])), stop=3).run()


@case
def too_large_with_cohorts():
    groups = dict(age=list(range(0, 80, 5)), place=[f"p{i}" for i in range(50)])
    span = dict(start=2020, stop=2030, dt=ss.days(1))
    return ss.Sim(ss.SEIR(), people=ss.People(100_000), solver="ode", stratify=groups, **span)


@case
def dwell_time_that_needs_agents():
    disease = ss.SIR(dur_inf=ss.binom(n=ss.by(age=[4, 8]), p=0.2))
    return ss.Sim(disease, stratify=dict(age=[0, 15]), stop=5).run()


TOTALS = ss.SimData(dict(day=[7, 14, 21], cumulative=[440, 1950, 4770]), aliases=dict(infection="cumulative"))
DATED = dict(start="2020-03-01")


@case
def fit_to_running_totals():
    return best_point(ss.Sim(ss.SIR(beta=bounded()), data=TOTALS))


@case
def fit_to_running_totals_by_particles():
    sim = ss.Sim(ss.SIR(beta=bounded()), data=TOTALS, solver="gillespie")
    return sim.fit(likelihood=ss.nbinom(n=10), method="pmcmc", particles=20, chains=2, warmup=10, draws=5)


@case
def fit_to_irregular_rows_by_abc():
    sim = ss.Sim(ss.SIR(beta=bounded()), data=dict(day=[10, 13, 18, 20], infection=[900, 700, 1900, 900]))
    return sim.fit(method="abc", draws=10, max_runs=40)


@case
def fit_to_totals_that_fall():
    table = dict(day=[7, 14, 21], cumulative=[440, 1950, 1900])
    return best_point(ss.Sim(ss.SIR(beta=bounded()), data=ss.SimData(table, aliases=dict(infection="cumulative"))))


@case
def fit_of_a_walk_to_time_stamps():
    stamps = dict(date=pd.date_range("2020-03-03 09:00", periods=4), infection=[40, 55, 80, 110])
    walk = ss.random_walk(bounded(), 0.1, every=1, name="w")
    return best_point(ss.Sim(ss.SIR(beta=walk), data=pd.DataFrame(stamps), **DATED))


@case
def weekly_periods():
    weeks = pd.DataFrame(dict(date=pd.period_range("2020-03-16", periods=2, freq="W"), infection=[440, 1510]))
    return ss.Sim(ss.SIR(), data=weeks, **DATED).run()


@case
def day_beside_date():
    table = {"Day": [9, 10], "Report date": ["09/03/2020", "10/03/2020"], "infection": [4, 6]}
    sim = ss.Sim(ss.SIR(), data=ss.SimData(ss.table(table, dayfirst=True), ignore_extra=True), **DATED)
    return ss.parallel(dict(small=sim, large=sim.new(total_pop=2e4)))


@case
def periods_that_share_a_day():
    table = {"start date": ["2020-03-01", "2020-03-08"], "end date": ["2020-03-08", "2020-03-15"], "infection": [4, 6]}
    return ss.Sim(ss.SIR(), data=ss.SimData(table, ignore_extra=True), **DATED).run()


@case
def register_with_a_short_year():
    moves = ss.geo.register({"date": ["13-03-20"], "from": ["b"], "to": ["a"], "n": [500]})
    return ss.Sim(ss.SIR(), stratify=TOWNS, networks=moves, stop=14, **DATED).run()


@case
def fit_of_agents_with_a_function_of_counts():
    caution, recovery = ss.apply(cautious, I.frac), ss.par(0.2, name="gamma")
    disease = ss.Disease(
        infection=S >> I @ ss.par(0.5, bounds=[0, 2], name="beta") * I * caution, recovery=I >> R @ recovery, init_n=10
    )
    sim = ss.Sim(disease, n_agents=200, data=dict(day=[3, 6], infection=[20, 45]))
    return sim.fit(method="abc", draws=10, max_runs=40)


if __name__ == "__main__":
    ss.options.verbose = 0
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:] or CASES:
        if not (path := FOLDER / f"{name}.ssj").exists():
            ss.save(path, CASES[name]())
