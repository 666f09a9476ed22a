"""Modules written as code, functions of single agents, and pausing."""

import copy
import traceback

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import starsim_jax as ss

S, I, R = ss.states("S I R")


def assert_same(results, other):
    for name in results:
        np.testing.assert_array_equal(results[name].values, other[name].values)


def stepping(step, base=ss.Module, **attributes):
    return type("Mine", (base,), dict(step=step, **attributes))()


class CodedSIR(ss.Disease):
    def __init__(self):
        super().__init__(name="coded")
        self.define_pars(beta=0.05, dur=ss.lognormal(6, 2))
        self.define_states(ss.BoolState("S", True), I=False, R=False, ends=np.inf)

    def init_post(self):
        self.fall_ill(ss.bernoulli(0.02).filter(self.S.uids))

    def fall_ill(self, uids):
        self.S[uids], self.I[uids] = False, True
        self.ends[uids] = self.t + self.pars.dur.rvs(uids) + self.dt * (self.ti > 0)

    def step(self):
        cases = self.infect(self.pars.beta, self.S, self.I)
        recovered = (self.I & (self.ends < self.t + 1.5 * self.dt)).uids
        self.I[recovered], self.R[recovered] = False, True
        self.fall_ill(cases)


@pytest.mark.slow
@pytest.mark.parametrize(
    "network", [ss.StaticNet(n_contacts=8), ss.RandomNet(7), ss.MixingPool(7)], ids=lambda x: x.name
)
def test_a_disease_written_as_code_agrees_with_its_declared_twin(network):
    """`step()` acts once a step, so the twin takes whole steps too."""
    twin = ss.SIR(beta=0.05, dur_inf=ss.lognormal(6, 2), init_prev=0.02)
    coded, declared = (
        ss.parallel(ss.Sim(each, networks=network, n_agents=4000, stop=50, solver=solver), n_runs=runs).results
        for each, solver, runs in ((CodedSIR(), "auto", 12), (twin, ss.solvers.abm(step="wholestep"), 100))
    )
    for name, time in (("I", 15), ("R", 50)):
        ours, theirs = (np.asarray(each[name].values)[:, time] for each in (coded, declared))
        assert abs(ours.mean() - theirs.mean()) < 4 * np.sqrt(ours.var() / 12 + theirs.var() / 100)


class Prevalence(ss.Analyzer):
    def __init__(self):
        super().__init__()
        self.define_results("seen", "people")

    def step(self):
        self.results.seen[self.ti], self.results.people[self.ti] = self.sim.sir.I.n, self.sim.people.n


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["ode", "gillespie", "abm"])
def test_watching_or_pausing_a_run_leaves_it_the_same(solver):
    sir = ss.SIR(beta=0.1, dur_inf=ss.gamma(6, 3), p_death=0.1)
    measures = [
        ss.vaccinate(ss.Vaccine(0.5), when=10, capacity=300),
        ss.modify(sir.pars.beta, 0.5, when=ss.trigger(sir.I, 200, 100)),
    ]
    sim = ss.Sim(
        sir,
        networks=ss.RandomNet(4),
        demographics=ss.birth(0.002),
        stratify=dict(age={0: 0.3, 10: 0.7}),
        aging=True,
        interventions=measures,
        total_pop=2000,
        stop=40,
        solver=solver,
    )
    plain, watched = (
        sim.run().results,
        sim.new(analyzers=Prevalence(), connectors=stepping(lambda self: None)).run().results,
    )
    assert_same(plain, watched)
    np.testing.assert_allclose(watched.seen.values, plain.I.values, rtol=1e-12)
    np.testing.assert_allclose(watched.people.values, plain.S.values + plain.I.values + plain.R.values, rtol=1e-12)
    assert len(sim.run(until=12).results.t) == 13 and sim.live.sir.I.n == pytest.approx(float(plain.I.values[12]))
    assert_same(plain, sim.run(until=30).run().results)


def test_an_ode_of_ones_own_runs_beside_the_compartments_and_drives_them():
    class Weather(ss.Module):
        def __init__(self):
            super().__init__()
            self.define_pars(warming=0.01)
            self.define_results("level")
            self.temperature = 0.0

        def step(self):
            self.temperature += self.pars.warming * self.dt

        def update_results(self):
            self.results.level[self.ti] = self.temperature

    weather = Weather()
    alone = ss.Sim(weather, stop=10).run()
    assert (
        str(alone.solver) == "ode" and alone.results.level.values[-1] == pytest.approx(0.1) and weather.temperature == 0
    )
    sim = ss.Sim([ss.Disease(S >> I @ (lambda sim: sim.weather.temperature)), weather], stop=10)
    swept = ss.parallel(sim, pars=dict(warming=[0.01, 0.02])).results
    np.testing.assert_allclose(swept.S.values[:, -1], 1e4 * np.exp([-0.55, -1.1]), rtol=1e-4)
    assert "stepped from Python, which calls the module weather" in sim.describe()
    with pytest.raises(ValueError, match="a run steps a copy"):
        ss.Sim([ss.Disease(S >> I @ (lambda t: weather.temperature)), weather]).init()
    with pytest.raises(ValueError, match="a run steps a copy"):
        ss.Sim([ss.Disease(S >> I @ eval("lambda t: sum(w.temperature for _ in 'a')", {"w": weather})), weather]).init()
    # In a script the module is a global, of the same name as the sim's attribute.
    ss.Sim([ss.Disease(S >> I @ eval("lambda sim: sim.weather.temperature", {"weather": weather})), weather]).init()
    with pytest.raises(ss.CapabilityError, match="not a pure function"):
        sim.model  # noqa: B018


def test_code_sets_a_parameter_as_a_modifier_would():
    def lock_down(self):
        if self.t == 10:
            self.sim.sir.pars.beta *= 0.5

    sir = ss.SIR()
    coded = ss.Sim(sir, interventions=stepping(lock_down, ss.Intervention), stop=40).run().results
    declared = (
        ss.Sim(sir, interventions=ss.modify(sir.pars.beta, 0.5, when=ss.schedule(start=10)), stop=40).run().results
    )
    np.testing.assert_allclose(coded.I.values, declared.I.values, rtol=1e-4)
    with pytest.raises(ss.CapabilityError, match="code changed the run"):
        coded["Rt"]


def test_code_reads_and_writes_the_agents_of_a_declared_disease():
    class Flu(ss.Disease):
        load = ss.attr(1.0)
        infection, recovery = S >> I @ 0.5 * I, ss.Transition(I, R, dur=ss.constant(4))
        rel_sus = 0.5

        def step(self):
            self.load[self.I] *= 2
            if self.ti == 0:
                self.rel_sus[np.arange(500)] = 0
                self.S[[600, 601]], self.I[[600, 601]] = False, True
                self.sim.people.request_death([700])
                self.seen = [
                    self.I.n,
                    self.sim.people.n,
                    self.current_value("rel_sus")[[0, 500]],
                    self.current_value("beta"),
                ]
            if self.ti == 2:
                self.seen.append(self.I.time_in[600])

    masks = ss.modify("flu.rel_sus", multiply=0.8)
    sim = ss.Sim(
        Flu(name="flu"), interventions=masks, n_agents=1000, total_pop=2000, stop=30, analyzers="infection_log"
    ).run()
    assert sim.flu.seen[:2] == [4, 1998] and sim.flu.seen[3:] == [0.5, 2]
    np.testing.assert_allclose(sim.flu.seen[2], [0, 0.4])
    assert sim.flu.load[600] == 2**3 and sim.infection_log.to_df().target.min() >= 500
    assert sim.results.S.values[-1] + sim.results.I.values[-1] + sim.results.R.values[-1] == 1998


def test_functions_of_uids_and_of_each_agents_age():
    disease = ss.Disease(
        infection=ss.Transition(
            S, I, rate=lambda sim: 0.1 * (sim.people.age > 60), who=lambda uids: uids[uids % 2 == 0]
        ),
        recovery=ss.Transition(I, R, dur=ss.constant(lambda uids: 2 + uids % 4)),
        init_prev=dict(R=lambda uids: uids < 1000),
    )
    sim = ss.Sim(disease, people=ss.People(), total_pop=41_000, stop=10).run()
    ill = (sim.live.sir.infection.n_times > 0).uids
    assert sim.results.R.values[0] == 1000 and (ill % 2 == 0).all() and sim.people.age[ill].min() > 60
    assert len(ill) == pytest.approx(40_000 / 8 * -np.expm1(-1), rel=0.07)
    done = (sim.live.sir.recovery.n_times > 0).uids
    np.testing.assert_array_almost_equal_nulp(
        20 + (sim.live.sir.infection.since - sim.live.sir.recovery.since)[done], 22.0 + done % 4, 2
    )


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["ode", "binomial", "abm"])
def test_a_diseases_own_transmit(solver):
    class Saturating(ss.Disease):
        infection, recovery, init_n = S >> I @ 1.0 * I, I >> R @ 0.1, 500

        def transmit(self, transition):
            return 0.03 * self.S.n * self.I.frac / (0.1 + self.I.frac) * self.dt

    sim = ss.Sim(Saturating(), total_pop=50_000, dt=0.25, stop=40, solver=solver).run()
    declared = ss.Disease(S >> I @ 0.03 * I.frac / (0.1 + I.frac), I >> R @ 0.1, init_n=500)
    expected = ss.Sim(declared, total_pop=50_000, stop=40).run().results.R.values[-1]
    assert sim.results.R.values[-1] == pytest.approx(float(expected), rel=0.06)
    assert any("first order in dt" in note for note in sim.notes) == (solver != "abm")


def test_code_that_asks_compartments_for_agents_is_told_so():
    sim = ss.Sim(ss.SIR(), stop=3)
    for step, text in [
        (lambda self: self.sim.sir.I.uids, "I.uids was asked for, but a compartmental run has no agents"),
        (lambda self: self.sim.people.alive.sum(), "Use people.n"),
        (
            lambda self: self.sim.people.n_partners,
            r"people.n_partners was asked for, but it is a per-agent attribute and not a stratification, so it does "
            r"not exist in a compartmental run.\n"
            r'     Stratify by it \(e.g. sim.stratify\(n_partners=\[...\]\)\), or run with solver="abm".',
        ),
    ]:
        with pytest.raises(ss.CapabilityError, match=text):
            sim.new(connectors=stepping(step)).run()
    assert sim.new(connectors=stepping(print, compartmental=False)).lowered.program.agents is not None
    with pytest.raises(ss.CapabilityError, match="keeps a value for each person"):
        ss.Sim(CodedSIR(), solver="ode").init()


def test_bad_uids_never_reach_the_kernel_and_errors_say_where_and_when():
    def revive(self):
        self.sim.people.request_death([3])
        self.sim.sir.I[[3]] = True

    def divide(self):
        return 1 / (2 - self.ti)

    def leave(self):
        self.sim.sir.S[self.sim.sir.S] = False

    sim = ss.Sim(ss.SIR(), n_agents=50, start="2020-03-01", stop="2020-03-09")
    for step, error, text in [
        (revive, ValueError, "Agent 3 is dead"),
        (lambda self: self.sim.sir.I.__setitem__([50], True), IndexError, "There is no agent 50"),
        (lambda self: self.sim.people.request_death([-1]), IndexError, "There is no agent -1"),
        (lambda self: self.sim.sir.I[np.array([0.5])], IndexError, "whole numbers"),
        (leave, ValueError, "put in no other state"),
        (divide, ZeroDivisionError, r"step\(\) of the module mine, at time 2020-03-03"),
    ]:
        with pytest.raises(error, match=text) as raised:
            sim.new(connectors=stepping(step)).run()
    assert traceback.extract_tb(raised.tb)[-1].name == "divide"


@pytest.mark.slow
def test_a_run_with_code_gets_more_room_and_newborns_their_defaults():
    class Marks(ss.Module):
        def __init__(self):
            super().__init__()
            self.define_states(marked=ss.bernoulli(0.25), born=lambda t: t)

    boom = ss.birth(n=ss.timeseries([0, 2], [0, 2000], step=True))
    sim = ss.Sim([Marks(), boom], n_agents=100, stop=5).run()
    assert len(sim.people) > 5000 and sim.results.marked.values[-1] == pytest.approx(len(sim.people) / 4, rel=0.1)
    assert set(sim.marks.born.values) == {0, 3, 4, 5}


def test_jit_compiles_loops_and_traces_jax_arrays(capsys):
    @ss.jit
    def total(values, uids):
        found = 0.0
        for uid in uids:
            found += values[uid]
        return found

    assert total(np.arange(5.0), np.array([1, 4])) == 5
    np.testing.assert_array_equal(jax.grad(total)(jnp.arange(3.0), np.array([1])), [0, 1, 0])
    with pytest.raises(IndexError):
        total(np.arange(5.0), np.array([7]))
    with pytest.raises(ss.CapabilityError, match="Numba cannot compile"):
        ss.jit(lambda x: traceback.format_stack())(1.0)
    ss.options.verbose = 1
    plain = ss.jit(nopython=False)(lambda x: len(traceback.format_stack()) * 0 + x)
    assert [plain(2.0), plain(3.0)] == [2, 3]
    compiling, note = capsys.readouterr().out.splitlines()
    assert compiling.startswith("Compiling <lambda> with Numba, estimated time") and "runs as it is written" in note


def test_a_write_that_would_change_nothing_raises():
    sim = ss.Sim(ss.SIR(), people=ss.People(50), stop=3)
    for step, error, text in [
        (lambda self: self.sim.people.age.__setitem__([1], 9), TypeError, "cannot be set"),
        (lambda self: self.sim.sir.rel_sus.raw.fill(0), ValueError, "read-only"),
        (lambda self: setattr(self.sim.sir, "beta", 0), AttributeError, r"sir\.pars\.beta"),
        (lambda self: setattr(self.sim.sir, "rel_suss", 0), AttributeError, "rel_sus"),
        (lambda self: setattr(self.sim.sir.pars, "dur_inf", 1 + self.t), ss.CapabilityError, "already drawn"),
    ]:
        with pytest.raises(error, match=text):
            sim.new(connectors=stepping(step)).run()
    with pytest.raises(ss.CapabilityError, match="An analyzer only reads"):
        sim.new(analyzers=stepping(lambda self: self.sim.people.request_death([1]), ss.Analyzer)).run()
    paused = sim.new(connectors=stepping(lambda self: None)).run(until=1)
    with pytest.raises(AttributeError, match=r"sim\.live\.sir\.pars\.beta"):
        paused.sir.pars.beta = 0
    with pytest.raises(ss.CapabilityError, match="cannot be copied"):
        copy.deepcopy(paused)
    with pytest.raises(RuntimeError, match="too late"):
        paused.run().people.request_death([1])
    with pytest.raises(ss.CapabilityError, match="needs a disease with declared states"):
        ss.Sim(CodedSIR(), interventions=ss.vaccinate(ss.Vaccine(1.0)))


def test_a_burn_in_is_unchanged_by_code_and_names_are_never_guessed():
    idle = stepping(lambda self: None)
    idle.define_pars(beta=1.0)
    sim = ss.Sim(ss.SIR(), stop=10, burn_in=10)
    assert_same(sim.run().results, sim.new(connectors=idle).run().results)
    with pytest.raises(ValueError, match=r"'mine\.beta' or 'sir\.beta'"):
        sim.new(connectors=idle, pars=dict(beta=0)).run()
    assert set(ss.parallel(sim.new(connectors=idle), pars={"mine.beta": [1, 2]}).to_df()["mine.beta"]) == {1, 2}


@pytest.mark.parametrize("option", [dict(strains="a b"), dict(init_prev=0.1), dict(rel_sus=0.5)], ids=str)
def test_a_disease_that_is_all_code_refuses_the_options_of_a_declared_one(option):
    with pytest.raises(ss.CapabilityError, match="is for a disease with declared states"):
        type("Coded", (ss.Disease,), dict(step=lambda self: None))(**option)


def test_a_transmit_of_ones_own_needs_agents_for_uids_or_a_split():
    class Steady(ss.Disease):
        infection, init_n = S >> I @ 1.0 * I, 50

        def transmit(self, transition):
            return 8.0

    split = ss.Sim(type("Split", (Steady,), dict(infection=ss.Transition(S, [I, R], p=0.25, rate=1.0 * I)))(), stop=2)
    assert split.run().results.R.values[-1] > 0 and str(split.solver) == "abm"
    with pytest.raises(ss.CapabilityError, match="cannot run"):
        split.new(solver="ode").init()
    with pytest.raises(ss.CapabilityError, match="by their uids was asked for"):
        ss.Sim(type("Picky", (Steady,), dict(transmit=lambda self, transition: np.arange(3)))(), stop=2).run()
    with pytest.raises(ss.CapabilityError, match="could not say which it passes on"):
        ss.Sim(Steady(strains="a b"), stop=2, solver="abm").run()


def test_agents_are_counted_one_each_and_people_by_what_they_stand_for_and_modules_step_in_order():
    seen = []

    def note(self):
        seen.append((self.name, self.sim.people.alive.sum(), self.sim.people.n))

    kinds = dict(last=ss.Intervention, second=ss.Connector, first=ss.Module)
    modules = [type(name, (base,), dict(step=note))() for name, base in kinds.items()]
    ss.Sim([ss.SIR(), *modules], n_agents=100, total_pop=1000, stop=1).run()
    assert seen == [(name, 100, 1000) for name in ("first", "second", "last")]


def test_a_bare_module_is_named_after_its_class():
    assert repr(ss.Sim([ss.SIR(), ss.Module()]).module) == "Module(module)"
