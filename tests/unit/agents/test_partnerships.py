"""Lasting ties, transmission by acts, overlapping pools, and the partner-change model."""

import numpy as np
import pytest
from scipy import stats

import starsim_jax as ss

S, I, R = ss.states("S I R")
MONTHLY = dict(unit="year", dt=1 / 12)


class Census(ss.Analyzer):
    def init_post(self):
        self.pairs, self.degrees = [], []

    def step(self):
        (network,), people = self.sim.networks.values(), self.sim.people
        p1, p2 = network.edges.p1, network.edges.p2
        self.pairs.append(set(zip(p1.tolist(), p2.tolist(), strict=True)))
        self.degrees.append(np.bincount([*p1, *p2], minlength=len(people.alive.raw))[people.uids])
        np.testing.assert_array_equal(people.n_partners.values, self.degrees[-1])


def census(network, **options):
    return ss.Sim(networks=network, analyzers=Census(), **dict(n_agents=6000, stop=3, **MONTHLY) | options).run()


def test_monogamous_partnerships_join_adult_men_and_women_and_are_steady_from_the_start():
    network = ss.SexualNet(dur=ss.gamma(mean=1, shape=4), n_contacts=0.7, match="age", assortativity=0.8)
    sim = census(network, people=ss.People(), demographics=[ss.Births(20), ss.Deaths(20)])
    people, (men, women) = sim.people, np.array(list(sim.census.pairs[-1])).T
    assert people.male[men].all() and people.female[women].all() and people.age[[*men, *women]].min() >= 15
    assert max(degrees.max() for degrees in sim.census.degrees) == 1
    assert people.n_partners[people.age >= 16].mean() == pytest.approx(0.7, abs=0.03)
    assert np.corrcoef(people.age[men], people.age[women])[0, 1] == pytest.approx(0.8, abs=0.07)
    np.testing.assert_allclose(list(map(len, sim.census.pairs)), len(sim.census.pairs[0]), rtol=0.06)
    # What is left of a partnership found at random has the density survival / mean.
    lasting = stats.gamma(5, scale=0.25).sf(0.5) - 0.5 * stats.gamma(4, scale=0.25).sf(0.5)
    for first in (0, 24):
        pairs = sim.census.pairs[first]
        assert len(pairs & sim.census.pairs[first + 6]) / len(pairs) == pytest.approx(lasting * np.exp(-0.02), abs=0.05)


def test_concurrent_partners_are_poisson_and_a_degree_is_kept():
    for degrees in census(ss.SexualNet(dur=0.5, n_contacts=1.5, concurrency=True)).census.degrees[::36]:
        assert (degrees.mean(), degrees.var()) == pytest.approx((1.5, 1.5), rel=0.1)
    first, *_, last = census(ss.RandomNet(ss.choice([1, 4]), dur=ss.years(1))).census.degrees
    assert (first == last).mean() > 0.85 and last.mean() == pytest.approx(2.5, rel=0.05) and last.max() == 4


def couples(network=None, **options):
    """The shares of susceptible women and men infected in a year by a partner who is, of whom there are 30%."""
    disease = ss.Disease(S >> R @ ss.peract(m2f=0.02, f2m=0.005) * I, I, init=dict(I=0.3), name="sti")
    network = network or ss.SexualNet(dur=ss.constant(1e6), acts=50, n_contacts=1)
    sim = ss.Sim(disease, networks=network, **dict(n_agents=60_000, stop=1, **MONTHLY) | options)
    return np.asarray(sim.run().results.R.by("sex").values[-1]) / (30_000 * 0.7 * 0.3)


def test_each_act_has_its_chance_in_each_direction_and_condoms_a_share_of_acts():
    chances = np.array([0.02, 0.005])
    np.testing.assert_allclose(couples(), 1 - (1 - chances) ** 50, atol=0.025)
    for frac in (0.6, lambda net: np.full(len(net.edges), 0.6)):
        condoms = ss.modify("sti.S_to_R", multiply=0.1, frac=frac, network="sexualnet")
        np.testing.assert_allclose(couples(interventions=condoms), 1 - (1 - chances) ** (50 * 0.46), atol=0.025)


def test_a_network_can_give_each_ties_chance():
    class OnceAMonth(ss.SexualNet):
        def net_beta(self, disease_beta):
            return disease_beta * (self.edges.p1 % 2)

    found = couples(OnceAMonth(dur=ss.constant(1e6), n_contacts=1))
    np.testing.assert_allclose(found, (1 - (1 - np.array([0.02, 0.005])) ** 12) / 2, atol=0.015)


@pytest.mark.slow
def test_the_partner_change_model_has_its_closed_form_and_is_close_for_short_partnerships():
    sis = ss.Disease(S >> I @ ss.peract(0.004) * I, I >> S @ 0.1, init_prev=0.05)
    network = ss.SexualNet(dur=0.1, acts=60, n_contacts=0.9)
    sim = ss.Sim(sis, networks=network, total_pop=40_000, stop=20, unit="year", dt=1 / 52, solver="ode").run()
    exposure = -60 * np.log(0.996) * 0.1
    assert sim.si.R0() == pytest.approx(0.9 / 0.1 * exposure / (1 + exposure) / 0.1, rel=1e-6)
    assert "partner-change model" in sim.notes[0]
    agents = sim.new(solver="auto").run().results.I.values
    np.testing.assert_allclose(agents[::520], sim.results.I.values[::520], rtol=0.1)
    for network, text in [(ss.SexualNet(debut=16), "stratify"), (ss.MaternalNet(), "mothers and children")]:
        with pytest.raises(ss.CapabilityError, match=text):
            sim.new(networks=network, people=ss.People()).init()


@pytest.mark.slow
def test_overlapping_pools_are_exact_for_groups_and_follow_each_agents_age():
    young, everyone = ss.person.age < 20, ss.person.age >= 0
    pools = ss.MixingPools([[4, 1], [0, 2]], source=dict(young=young, everyone=everyone))
    sim = ss.Sim(
        ss.SIR(beta=0.08, dur_inf=5), networks=pools, stratify=dict(age={0: 0.25, 20: 0.75}), total_pop=50_000, dt=0.25
    )
    matrix = ss.contacts(age=[[4 + 3 * 0.25, 3 * 0.75], [2 * 0.25, 2 * 0.75]])
    expected = sim.new(networks=matrix).run().results.R.values
    np.testing.assert_allclose(sim.run().results.R.values, expected, rtol=1e-6)
    agents = sim.new(stratify=None, people=ss.People()).run()
    assert str(agents.solver) == "abm" and agents.results.R.values[-1] == pytest.approx(float(expected[-1]), rel=0.05)


def test_hiv_falls_with_care_and_conserves_people():
    model = ss.library.hiv_sim(4000, stop=2025).model
    cared, uncared = model(), model({"testing.coverage": 0.0})
    people = sum(cared.hiv[state].values for state in ("S", "acute", "chronic", "late", "ART"))
    change = cared.births.values - cared.deaths.values - cared.hiv.death.values
    np.testing.assert_array_equal(people, 4000 + np.cumsum(change))
    np.testing.assert_array_equal(cared.hiv.infection.values[:120], uncared.hiv.infection.values[:120])
    assert cared.hiv.infection.values[180:].sum() < 0.7 * uncared.hiv.infection.values[180:].sum()


def test_bad_partnerships():
    sti = ss.Disease(S >> I @ ss.peract(m2f=0.1, f2m=0.1) * I)
    by_tie = ss.modify("randomnet", multiply=0, frac=lambda net: 1)
    for call, error, text in [
        (lambda: ss.Sim(sti, networks=ss.SexualNet(n_contacts=2)).init(), ValueError, "Raise concurrency="),
        (lambda: ss.Sim(sti, networks=ss.DegreeNet()).init(), ValueError, "not between two sides"),
        (lambda: ss.Sim(sti, networks=ss.SexualNet(("male", "male"))).init(), ValueError, "both sides"),
        (lambda: ss.Sim(ss.SIR(), networks=ss.RandomNet(), interventions=by_tie).init(), ss.CapabilityError, "lasting"),
        (lambda: ss.Sim(sti, networks=ss.SexualNet(dur=ss.by(sex=[50, 90]))).init(), ValueError, "has one length"),
        (lambda: ss.peract(m2f=0.1), ValueError, "both m2f= and f2m="),
        (lambda: ss.Sim(ss.SIR(beta=ss.perday(0.1)), networks=ss.SexualNet()).init(), ValueError, "ss.peract"),
    ]:
        with pytest.raises(error, match=text):
            call()


def test_ties_shorter_than_a_step_keep_their_number():
    disease = ss.Disease(S >> I @ ss.peract(0.1) * I, partners=1.0 * ss.person.n_partners)
    sim = ss.Sim(disease, networks=ss.SexualNet(dur=1.5, n_contacts=0.5), n_agents=10_000, stop=10).init()
    for length in (0.2, 1.5):
        np.testing.assert_allclose(sim.model({"dur": length}).partners.values, 0.5, atol=0.025)
    by_tie = ss.modify("si.S_to_I", multiply=0.5, frac=lambda net: 1, network="sexualnet")
    with pytest.raises(ss.CapabilityError, match=r"under 20 steps.*at most 0\.075"):
        sim.new(interventions=by_tie).init()
    whole = sim.new(interventions=by_tie, solver=ss.solvers.abm(step="wholestep")).init()
    assert any("under 20 steps" in note for note in whole.notes) and not sim.notes
    assert not any("under 20 steps" in note for note in sim.new(interventions=by_tie, dt=0.05).init().notes)


def with_risks(network, **options):
    disease = ss.Disease(S >> I @ ss.peract(0.1) * I, partners=1.0 * ss.person.n_partners)
    return ss.Sim(disease, networks=network, stratify=dict(risk=dict(a=0.5, b=0.5)), n_agents=8000, stop=60, **options)


def test_lengths_by_group_need_partners_who_are_matched_by_it():
    lengths = ss.by(risk=[5, 40])
    for options in ({}, dict(match="risk", assortativity=0.5)):
        with pytest.raises(ss.CapabilityError, match="a tie has one length"):
            with_risks(ss.SexualNet(dur=lengths, **options)).init()
    with pytest.raises(ss.CapabilityError, match="a tie has one length"):
        with_risks(ss.SexualNet(dur=5 + ss.person.age), people=ss.People()).init()
    sim = with_risks(ss.SexualNet(dur=lengths, n_contacts=0.5, concurrency=True, match="risk")).run()
    # Each group has a Poisson number of ties, with a mean of 1,000.
    np.testing.assert_allclose(sim.results.partners.by("risk").values[-1], 0.5, rtol=4 / np.sqrt(1000))


def test_one_partner_who_is_replaced_at_once_needs_lengths_that_differ():
    fixed = dict(dur=ss.constant(20), acts=1)
    for network in (ss.DegreeNet(1, **fixed), ss.SexualNet(n_contacts=1, **fixed)):
        with pytest.raises(ss.CapabilityError, match="Give dur a spread"):
            with_risks(network).init()
    for network in (ss.DegreeNet(2, **fixed), ss.SexualNet(n_contacts=0.9, **fixed)):
        with_risks(network).init()


@pytest.mark.parametrize(
    ("network", "fine", "wrong", "problem"),
    [
        (lambda x: ss.SexualNet(dur=ss.by(risk=[5, 40]), match="risk", assortativity=x), 1.0, 0.5, "one length"),
        (lambda x: ss.SexualNet(dur=ss.constant(20), n_contacts=x), 0.9, 1.0, "Give dur a spread"),
        (lambda x: ss.DegreeNet(x, dur=ss.constant(20), acts=1), 2.0, 1.0, "Give dur a spread"),
        (lambda x: ss.DegreeNet(1, dur=ss.constant(x), acts=1), 100.0, 20.0, "Give dur a spread"),
        (lambda x: ss.SexualNet(n_contacts=ss.gamma(mean=x, shape=50)), 0.5, 2.0, "Raise concurrency="),
    ],
)
@pytest.mark.slow
def test_values_that_could_not_be_declared_fail_their_run(network, fine, wrong, problem):
    model = with_risks(network(ss.par(fine, name="x"))).model
    assert model().ok and problem in model.problem(int(model({"x": wrong}).status))


@pytest.mark.slow
def test_two_sides_cannot_be_given_two_lengths_later():
    network = ss.SexualNet(dur=ss.by(sex=[ss.par(30.0, name="x"), 30]))
    model = ss.Sim(ss.Disease(S >> I @ ss.peract(0.1) * I), networks=network, stop=5, solver="ode").model
    assert model().ok and "one length" in model.problem(int(model({"x": 60.0}).status))


def test_a_change_in_acts_reaches_partnerships_that_have_begun():
    halving = ss.modify("sexualnet.acts", multiply=0, when=ss.schedule(start=0.5))
    np.testing.assert_allclose(couples(interventions=halving), 1 - np.array([0.98, 0.995]) ** 25, atol=0.025)


def test_the_partner_change_model_takes_every_factor_for_each_act():
    by_sex = np.array([0.1, 0.3])
    for members in (dict(rel_sus=ss.by(sex=by_sex)), dict(rel_trans=ss.by(sex=by_sex[::-1]))):
        disease = ss.Disease(S >> R @ ss.peract(0.2) * I, R >> I @ 0, init=dict(I=0.3), **members)
        network = ss.SexualNet(dur=0.25, acts=50, n_contacts=1)
        found = ss.Sim(disease, networks=network, stop=1, solver="ode", **MONTHLY).run().results.S.by("sex").values[-1]
        exposure = -np.log(0.8) * by_sex * 50 * 0.25
        np.testing.assert_allclose(found, 3500 * np.exp(-0.3 * 4 * exposure / (1 + exposure)), rtol=1e-4)


@pytest.mark.parametrize(
    "network",
    [ss.DegreeNet(2, match="age"), ss.SexualNet(dur=1, n_contacts=2, concurrency=True, debut=0, match="age")],
    ids=lambda network: network.name,
)
def test_matching_by_age_keeps_the_number_of_partners_at_a_fine_step(network):
    sim = census(network, people=ss.People(), n_agents=2000, dt=1 / 52)
    np.testing.assert_allclose([each.mean() for each in sim.census.degrees[::52]], 2, rtol=0.06)
    one, other = np.array(list(sim.census.pairs[-1])).T
    assert abs(sim.people.age[one] - sim.people.age[other]).mean() < 3


def test_matching_by_a_dimension_never_crosses_it():
    sim = census(ss.SexualNet(dur=1, match="risk"), stratify=dict(risk=dict(a=0.3, b=0.7)), n_agents=500, dt=1 / 52)
    one, other = np.array(list(set.union(*sim.census.pairs))).T
    np.testing.assert_array_equal(sim.people.risk[one], sim.people.risk[other])
    assert np.mean(sim.census.degrees) == pytest.approx(0.8, abs=0.05)


def test_partnerships_join_the_two_sides_that_are_given():
    network = ss.SexualNet(between=(dict(job="client"), dict(job="worker")), dur=1, n_contacts=0.5)
    sim = census(network, stratify=dict(job=dict(client=0.3, worker=0.3, other=0.4)), n_agents=1000, stop=1)
    one, other = np.array(list(set.union(*sim.census.pairs))).T
    assert len(one) > 150 and {*sim.people.job[one]} == {"client"} and {*sim.people.job[other]} == {"worker"}
