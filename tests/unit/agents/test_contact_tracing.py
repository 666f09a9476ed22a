"""Contact tracing reaches true contacts, and changes nothing else."""

import numpy as np
import pytest

import starsim_jax as ss

S, I, R = ss.states("S I R")
PAIRS = np.random.default_rng(0).integers(600, size=(900, 2))


class Watch(ss.Analyzer):
    """At each time point: those who fell ill in the last step, their contacts, and those traced in it."""

    def init_post(self):
        self.contacts, self.traced, self.pairs = [], [], None
        self.is_lasting = "degreenet" in list(self.sim.networks)

    def step(self):
        (network,) = self.sim.networks.values()
        # Lasting ties are renewed at the end of a step, so those that stood during it are the last time point's.
        ill, earlier, self.pairs = (
            self.sim.illness.onset.uids,
            self.pairs,
            np.stack([network.edges.p1, network.edges.p2]),
        )
        pairs = earlier if self.is_lasting and self.ti else self.pairs
        self.contacts.append(np.unique(pairs[::-1][np.isin(pairs, ill)]))
        self.traced.append(self.sim.tracing.uids)


@pytest.mark.parametrize(
    ("network", "step"),
    [
        (ss.StaticNet(edges=PAIRS, direction="reverse"), "midstep"),
        (ss.RandomNet(3), "midstep"),
        (ss.DegreeNet(3, dur=1e6), "midstep"),
        # Watch sees the ties at time points, which by default may have changed by the time of the event.
        (ss.DegreeNet(3, dur=4), "wholestep"),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_exactly_the_contacts_are_traced_after_the_delay(network, step):
    onset = S >> I @ 0.02
    tracing = ss.Delivery(when=ss.on(onset, delay=2), trace=network, name="tracing")
    disease = ss.Disease(onset=onset, name="illness")
    options = dict(interventions=tracing, analyzers=Watch(), solver=ss.solvers.abm(step=step))
    watch = ss.Sim(disease, networks=network, n_agents=600, stop=12, **options).run().watch
    assert sum(map(len, watch.traced)) > 100
    # In whole steps, the delay runs from the end of the event's step.
    for contacts, traced in zip(watch.contacts, watch.traced[2 + (step == "wholestep") :], strict=False):
        np.testing.assert_array_equal(contacts, traced)


def test_each_index_case_gives_a_contact_its_own_chance_however_many_ties_they_have():
    hubs = np.repeat(np.arange(5000) * 4, 3)
    pairs, onset = np.stack([hubs, hubs + np.tile([1, 2, 3], 5000)], 1), I >> R @ ss.constant(1)
    disease = ss.Disease(S, onset, init_n=dict(I=ss.uids(np.arange(20_000) % 4 > 0)))
    network = [ss.StaticNet(edges=pairs, name="home"), ss.StaticNet(edges=np.tile(pairs, (2, 1)), direction="reverse")]
    tracing = ss.Delivery(when=ss.on(onset), trace=True, coverage=0.3)
    reached = (
        ss.Sim(disease, networks=network, interventions=tracing, stop=3).run().results.delivery.reached.values.sum()
    )
    assert reached == pytest.approx(5000 * (1 - 0.7**3), abs=4 * 34)


@pytest.mark.slow
@pytest.mark.parametrize("network", [ss.StaticNet(n_contacts=10), ss.RandomNet(10)], ids=lambda network: network.name)
def test_no_tracing_is_a_coverage_of_zero_and_tracing_helps(network):
    disease = ss.library.Outbreak()
    measures = disease.test_trace_isolate()
    test = measures[0]
    isolation = ss.modify(disease.rel_trans, multiply=0.1, who=test.positive.since < 10)
    sim = ss.Sim(disease, networks=network, n_agents=5000, interventions=measures, stop=120, analyzers="infection_log")
    without, zero = sim.new(interventions=[test, isolation]).model(), sim.model({"tracing.coverage": 0.0})
    for name in without:
        np.testing.assert_array_equal(without[name].values, zero[name].values)
    assert without.infection_log.to_df().equals(zero.infection_log.to_df())
    assert sim.model()["R"].values[-1] < 0.9 * zero["R"].values[-1]


def test_quarantine_as_a_state_by_events():
    Q, onset = ss.State("Q"), I >> R @ 0.2
    disease = ss.Disease(S >> I @ 0.08 * I, onset, Q >> S @ ss.constant(14), init_n=30)
    tracing = ss.Delivery([S >> Q, I >> R], when=ss.on(onset), trace=True, coverage=0.5)
    sim = ss.Sim(
        disease, networks=ss.StaticNet(), n_agents=3000, interventions=tracing, solver=ss.solvers.abm("events")
    )
    traced, untraced = sim.model(), sim.model({"coverage": 0.0})
    assert traced.Q.values.max() > 100 and traced.R.values[-1] < 0.7 * untraced.R.values[-1]


def test_tracing_needs_ties_and_agents():
    sir = ss.SIR(name="hiv")
    test = ss.screen(ss.Diagnostic(), when=3)
    notification = ss.Delivery(when=ss.on(test.positive), trace=True, name="partner_notification")
    for networks in (None, ss.MixingPool()):
        with pytest.raises(ss.CapabilityError, match="keeps no record of who met whom"):
            ss.Sim(sir, networks=networks, interventions=[test, notification]).init()
    with pytest.raises(ss.CapabilityError) as error:
        ss.Sim(sir, networks=ss.RandomNet(), interventions=[test, notification], solver="ode").init()
    assert str(error.value) == (
        "cannot run 'hiv' with solver='ode'.\n"
        "     The intervention 'partner_notification' traces the contacts of people who test positive,\n"
        "     and a compartmental run has no individual contacts to trace.\n"
        "     Options: use solver='abm', or replace it with a screening rate among partners' groups."
    )
    with pytest.raises(ValueError, match="say whose"):
        ss.Delivery(trace=True, when=3)


def test_the_partners_of_the_dead_are_traced():
    death = I >> ss.dead @ ss.constant(2)
    tracing, network = ss.Delivery(when=ss.on(death), trace=True), ss.DegreeNet(1, dur=1e6)
    results = ss.Sim(ss.Disease(S, death, init=dict(I=0.1)), networks=network, interventions=tracing, stop=4).model()
    assert results.delivery.reached.values.sum() == pytest.approx(900, abs=40)


def test_daily_rounds_with_no_product_count_person_days_and_overlapping_spells_once():
    disease = ss.Disease(recovery=I >> R @ ss.constant(2), init_n=dict(I=3), name="illness")
    first, second = (ss.Delivery(when=ss.on(disease.recovery, delay=delay), name=f"call_{delay}") for delay in (1, 3))
    days = ss.Delivery(who=(first | second).since < 4, when=ss.schedule(every=1), name="quarantined")
    sim = ss.Sim(disease, interventions=[first, second, days], n_agents=3, stop=12, dt=0.5).run()
    assert sim.results.quarantined.reached.values.sum() == 3 * (2 + 4)
    with pytest.raises(TypeError, match="needs none after an event"):
        ss.Delivery(when=30, coverage=0.5)


def test_a_result_that_only_some_policies_have_is_kept_summarized_plotted_and_saved(tmp_path):
    disease = ss.SIR(beta=0.2, init_n=20)
    base = ss.Sim(disease, networks=ss.StaticNet(edges=PAIRS), stop=10)
    calls = ss.Delivery(when=ss.on(disease.infection), trace=True, name="calls")
    policies = dict(none=base, tracing=base.new(interventions=calls))
    ss.save(tmp_path / "both.ssj", ss.parallel(policies, 3, keep=["infection", "calls.reached"]))
    msim = ss.load(tmp_path / "both.ssj")
    assert list(msim.to_df())[-2:] == ["infection", "calls.reached"]
    total = msim.results["tracing"]["reached"].values.sum(1).mean()
    costs = msim.summarize("calls.reached")["mean"]
    assert costs["tracing", "calls.reached", "total"] == total > 0 and "none" not in costs
    assert [len(axes.lines) for axes in msim.plot(["calls.reached", "infection"]).axes] == [1, 2]
    with pytest.raises(KeyError, match=r"baseline has no calls\.reached"):
        msim.diff().summarize("calls.reached")
    for call in (msim.summarize, msim.plot, lambda names: ss.parallel(policies, keep=names)):
        with pytest.raises((ValueError, KeyError), match="Unknown result 'cals"):
            call(["infection", "cals.reached"])
