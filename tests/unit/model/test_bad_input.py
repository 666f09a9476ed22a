"""Bad input raises before the run, and names the thing at fault."""

import itertools

import numpy as np
import pytest

import starsim_jax as ss

S, E, I, R = ss.states("S E I R")
AGES = dict(age={0: 0.5, 20: 0.5})


def init(*members, sim=None, **named):
    ss.Sim(ss.Disease(*members, **named), **(sim or {})).init()


def fit(data, likelihood=None, **options):
    ss.Sim(ss.SIR(beta=ss.par(0.3, bounds=[0, 1])), stop=10, data=data).fit(likelihood=likelihood, **options)


CASES = {"t": [1, 2], "I": [110, 150]}


def acted(intervention):
    return ss.Sim(ss.SIR(), interventions=intervention).init()


def moved(mobility, places=("a", "b")):
    return ss.Sim(ss.SIR(), mobility, stratify=places and dict(place=places)).init()


def coupled(count):
    diseases = [ss.SIR(name=f"d{i}") for i in range(count)]
    links = [ss.modify(b.rel_sus, multiply=2, who=a.I) for a, b in itertools.pairwise(diseases)]
    return ss.Sim(diseases, interventions=links, solver="ode")


FAULTS = {
    ValueError: [
        (lambda: acted(ss.vaccinate(ss.Vaccine(0.5), coverage=80)), r"coverage of vaccinate is 80\. It is a share"),
        (lambda: acted(ss.vaccinate(ss.Vaccine(1.2))), r"efficacy of vaccine is 1\.2"),
        (lambda: acted(ss.vaccinate(ss.Vaccine(-0.1, leaky=False), when=3)), r"efficacy of vaccine is -0\.1"),
        (lambda: acted(ss.vaccinate(ss.Vaccine(), when=[5, 100])), "vaccinate is dated 100, outside the run"),
        (lambda: acted(ss.seed(1, when=ss.schedule(start=150, every=7))), "seed is dated 150, outside the run"),
        (lambda: acted(ss.treat(ss.Treatment(), when=ss.schedule(stop=-4))), "treat is dated -4, outside the run"),
        (lambda: acted(ss.modify(ss.SEIR().pars.beta, multiply=0.5)), "the disease 'seir' is not in the sim"),
        (lambda: acted(ss.modify(ss.SIR().recovery, multiply=0.5)), "is not in the sim"),
        (lambda: acted(ss.modify(ss.SIR().pars.bta, multiply=0.5)), "Did you mean 'sir.beta'"),
        (lambda: acted(ss.modify("beta", multiply=0.5, network="work")), "Unknown network of modify"),
        (lambda: acted(ss.modify("recovery", set=ss.days(4))), "one is a duration, and the other a rate"),
        (lambda: acted(ss.vaccinate(ss.Vaccine(), coverage=ss.perday(0.01))), "is a share, so it has no unit"),
        (lambda: ss.vaccinate(ss.Vaccine(), when=[1, 2], coverage=[0.1, 0.5]), "by group or by round"),
        (lambda: acted(ss.modify("beta", multiply=-1)), "multiply of modify is -1"),
        (lambda: acted(ss.modify("beta", add=-1)), "rate of sir.infection is -0.7"),
        (lambda: acted(ss.modify("init_prev", multiply=2)), "modify would change nothing"),
        (lambda: init(S >> I @ I, sim=dict(interventions=ss.modify("rel_sus", set=0, who=I))), "modify rel_trans"),
        (lambda: ss.modify("beta", multiply=0.5, when=10), "give start= alone"),
        (lambda: acted(ss.modify("beta", multiply=0, when=ss.schedule(start=9, stop=3))), "before its start"),
        (lambda: ss.Sim([ss.SIR(), ss.SIS()], interventions=ss.vaccinate(ss.Vaccine())).init(), "Say which disease"),
        (lambda: ss.Disease(S >> I @ R.n, ss.outside >> R @ I.n), r"ss\.State\('R', people=False\)"),
        (lambda: I >> ss.State("W", people=False) @ 1, "joins people and a state that is not people"),
        (lambda: moved(ss.geo.Mobility([[0, 0.7], [0.2, 0]]), places=None), "so the sim needs some"),
        (lambda: moved(ss.geo.Mobility([[0, 7e3], [20, 0]], people=True)), "1.4 times the people of one place commute"),
        (
            lambda: moved(ss.geo.register({"t": [1], "from": ["a"], "to": ["z"]})),
            "column 'to': Unknown level of place 'z'",
        ),
        (lambda: ss.geo.gravity([[0, -3], [1, 0]]), "distance from place 0 to place 1 is -3"),
        (lambda: init(S >> I @ I, init_n=dict(i=1)), "Unknown state.*'i'. Did you mean 'I'"),
        (lambda: init(S >> I @ 0.3 * E), "reads the state E"),
        (lambda: ss.Sim(ss.SIR(), pars=dict(betta=1)).init(), "Did you mean 'sir.beta'"),
        (lambda: ss.Sim(ss.SIR()).model({"dur": 1}), "Did you mean 'sir.dur_inf'"),
        (lambda: ss.Sim(ss.SIR()).model({"beta": [1, 2]}), r"beta needs a value of shape \(\)"),
        (lambda: ss.Sim(ss.SIR(), solver="odee"), "Did you mean 'ode'"),
        (lambda: ss.solvers.ode(integrator="rk45"), "Did you mean 'rk4'"),
        (lambda: ss.solvers.ode(integrator="jax"), "Unknown integrator"),
        (lambda: ss.solvers.ode(rtol=1e-3), "diffrax integrators"),
        (lambda: ss.Sim(ss.SIR(), unit="fortnight"), "Unknown unit"),
        (lambda: init(recovery=I >> R @ -0.1), r"rate of ir.recovery is -0.1.*ir.rate = -0.1"),
        (lambda: init(infection=S >> I @ np.nan * I), "rate of si.infection is nan"),
        (lambda: init(S >> I @ ss.seasonal(1, 1.5) * I, sim=dict(stop=365)), r"is -[\d.e-]+ at 18\d"),
        (lambda: init(S >> I @ ss.timeseries([0, 5], [1, np.nan]) * I), "is nan"),
        (lambda: init(S >> I @ ss.timeseries([5, 0], [1, 2]) * I), "must rise"),
        (lambda: init(S >> I @ ss.timeseries([0, 5], [1, 2, 3]) * I), "2 times but 3 values"),
        (lambda: init(S >> I @ ss.probperday(1.2)), "chance of 1.2"),
        (lambda: init(ss.Transition(I, R, dur=-2)), "positive length of time"),
        (lambda: init(onset=ss.Transition(E, [I, R], p=[0.5, 0.6], rate=1)), "shares of onset add to 1.1"),
        (lambda: init(ss.Transition(E, {I: 1.2, R: None}, rate=1)), "add to 1.2"),
        (lambda: init(ss.Transition(I, R, p=0.3, dur=2)), "branches out of I.*add to 0.3"),
        (lambda: ss.Sim(ss.SIR(), stratify=dict(risk=dict(low=0.8, high=0.3))), "shares of risk add to 1.1"),
        (lambda: ss.Sim(ss.SIR(init_n=200), total_pop=100).init(), "2 times the people.*total_pop"),
        (lambda: ss.Sim(ss.SIR(init_prev=0.2, init=dict(R=0.9))).init(), "1.1 times the people"),
        (lambda: ss.Sim(ss.SIR(init=dict(S=0.5, I=0.1))).init(), "0.6 times the people"),
        (lambda: ss.Sim(ss.SIR(), total_pop=-5).init(), "total_pop is -5"),
        (
            lambda: ss.Sim(ss.SIR(), networks=ss.contacts(np.ones((3, 3))), stratify=AGES).init(),
            "3 by 3.*2 groups by age",
        ),
        (lambda: ss.Sim(ss.SIR(), networks=ss.contacts(np.ones((2, 3))), stratify=AGES).init(), "must be square"),
        (lambda: ss.Sim(ss.SIR(), networks=ss.contacts(-np.eye(2)), stratify=AGES).init(), "holds -1"),
        (lambda: ss.Sim(ss.SIR(), networks=ss.contacts(np.eye(2))).init(), "Add it with stratify"),
        (lambda: ss.Sim(ss.SIR(beta=ss.by(age=[1, 2, 3])), stratify=AGES).init(), "3 values by age"),
        (lambda: ss.Sim(ss.SIR(beta=[1, 2, 3]), stratify=AGES).init(), "ss.by"),
        (lambda: ss.Sim(ss.SIR(beta=dict(hom=1)), networks=ss.MixingPool(name="home")).init(), "Did you mean 'home'"),
        (lambda: init(S >> I @ 0.3 * I.frac, sim=dict(networks=ss.MixingPool(5))), "would be ignored"),
        (lambda: init(S >> I @ 0.3 * I.frac, rel_trans=2), "would be ignored"),
        (lambda: ss.Transition(I, R, rate=ss.days(5)), "duration where a rate belongs"),
        (lambda: S >> I @ ss.days(5) * I, "duration where a rate belongs"),
        (lambda: ss.death(rate=ss.years(70)), "duration where a rate belongs"),
        (lambda: ss.Transition(I, R, dur=ss.perday(0.2)), "rate where a duration belongs"),
        (lambda: init(I >> R @ (lambda t: ss.days(10))), "duration where a rate belongs"),
        (lambda: ss.Sim(ss.SIR()).model({"beta": ss.days(3)}), "one is a duration, and the other a rate"),
        (lambda: ss.Sim(ss.SIR(), pars=dict(init_prev=ss.days(3))).init(), "no unit of its own"),
        (lambda: ss.Sim(ss.SIR(beta=ss.perday(1)), networks=ss.MixingPool(ss.perday(9))).init(), "it is per contact"),
        (lambda: ss.Sim(ss.SIR(dur_inf=ss.par(ss.gamma(shape=2, scale=3), bounds=[1, 9]))).init(), "argument to fit"),
        (lambda: fit(CASES, pars=dict(beta=ss.par(0.3, by="age", bounds=[0, 1]))), "another unit or by="),
        (lambda: init(S >> I @ 0.3 * S * I), "two bare states"),
        (lambda: init(infection=S >> I), "unfinished"),
        (lambda: ss.par(3, bounds=[0, 1], name="beta"), r"beta starts at 3, outside its bounds \[0, 1\]"),
        (lambda: ss.Sim([ss.SIR(), ss.SIR()]), "named 'sir'"),
        (lambda: ss.Sim(ss.SIR(), start=5, stop=2), "after start"),
        (lambda: ss.Sim(ss.SIR(), start="03/04/2020"), "year-month-day"),
        (lambda: ss.Sim(ss.SIR(), data={"t": [1], "infections": [2]}).init(), "Did you mean 'sir.infection'"),
        (lambda: ss.Sim(ss.SIR(), data={**CASES, "deaths": [1, 2]}).run(), "'deaths'.*matches no result"),
        (lambda: ss.Sim(ss.SIR(), data={"t": [1, 50], "I": [2, 3]}, stop=10).init(), "row 2.*outside the simulated"),
        (lambda: ss.Sim(ss.SIR(), data={"t": [3, 10], "infection": [2, 3]}).init(), "Set start to -4"),
        (lambda: ss.Sim(ss.SIR(), data={"date": ["2020-01-01"], "I": [2]}), "date as its start"),
        (lambda: fit({"t": [1, 2], "I": [3, -1]}, ss.poisson()), "row 2.*holds -1.*whole counts"),
        (lambda: fit({"t": [1, 2], "I": [2.5, 1]}, dict(I=ss.nbinom(n=2))), "row 1.*holds 2.5.*whole counts"),
        (lambda: fit({**CASES, "n": [200, 100]}, ss.binom(n="n")), "row 2.*up to its n"),
        (lambda: fit(CASES, ss.nbinom()), "needs n="),
        (lambda: fit(CASES, ss.normal(3, 1)), "mean from the model"),
        (lambda: fit(CASES, dict(R=ss.poisson())), "sir.R has a likelihood.*no data"),
        (lambda: fit(CASES, method="nuts"), "needs a likelihood"),
        (lambda: fit(CASES, method="nutz"), "Did you mean 'nuts'"),
        (lambda: fit(CASES, pars=["dur_inf"]), "no bounds or prior"),
        (lambda: fit({"t": [0, 1], "R": [5, 9]}, ss.poisson()), "row 1.*impossible where the model gives 0"),
        (lambda: ss.Sim(ss.SIR(), data=CASES).fit(), "nothing to fit"),
    ],
    TypeError: [
        (lambda: ss.Sim(ss.SIR(), total_population=5), "Did you mean 'total_pop'"),
        (lambda: ss.solvers.ode(substep=2), "Did you mean 'substeps'"),
        (lambda: ss.Disease(S >> I @ I, init_prevalence=0.1), "Did you mean 'init_prev'"),
        (lambda: init(S >> I @ 0.3 * I, I0=10), "Unknown option of ss.Disease 'I0'"),
        (lambda: S | I >> ss.dead @ 0.1, "in brackets"),
        (lambda: type("Campaign", (ss.vaccinate,), dict(prob=0.3)), r"Campaign\.prob\. Did you mean 'coverage'"),
        (lambda: ss.SIR(gamma=0.1), "Unknown option of ss.SIR"),
        (lambda: ss.Transition("S", I, rate=1), "ss.states"),
        (lambda: init(S >> I @ (lambda day: 1)), "takes 'day'"),
        (lambda: fit(CASES, ss.poisson(), method="nuts", draw=5), "Did you mean 'draws'"),
    ],
    MemoryError: [
        (lambda: ss.geo.gravity(dict(x=range(10**5), y=range(10**5))), "nearest="),
        (lambda: ss.Sim(ss.SIR(), stop=1e12).init(), "1,000,000,000,000 steps"),
        (lambda: ss.Sim(ss.SIR(), stratify=dict.fromkeys("abcd", range(1000))).init(), "groups"),
        (lambda: ss.Sim(ss.SIR(), stratify=dict.fromkeys("ab", range(300)), stop=1e5).init(), "100,000 steps"),
        (lambda: init(ss.Transition(I, R, dur=5, stages=10**9)), "compartments"),
        (lambda: fit(CASES, ss.poisson(), method="nuts", draws=10**10), "fewer draws"),
    ],
    ss.CapabilityError: [
        (lambda: ss.Sim(ss.SIR(), ss.RandomNet(), branching=True).init(), "branching process of agents"),
        (lambda: coupled(8).init(), "jointly takes 6,561 compartments"),
        (lambda: init(I >> R @ (lambda sim: sim.people.n_partners)), "people.n_partners was asked for"),
        (lambda: fit(CASES, ss.exact), "whole counts"),
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "error, action, message",
    [pytest.param(error, *fault, id=fault[1]) for error, faults in FAULTS.items() for fault in faults],
)
def test_the_error_names_the_fault(error, action, message):
    with pytest.raises(error, match=message):
        action()


def test_an_error_in_a_users_function_says_where_it_is():
    with pytest.raises(ZeroDivisionError) as caught:
        init(recovery=I >> R @ (lambda t: 1 / 0))
    assert "rate of ir.recovery" in caught.value.__notes__[0]
