"""Partnerships among agents, against plain simulations and closed forms."""

import numpy as np
import pytest
from scipy import stats

import starsim_jax as ss

S, I = ss.states("S I")
WHOLESTEP = ss.solvers.abm(step="wholestep")


def agree(one, other, errors=4):
    """Whether two samples have the same mean, within that many standard errors."""
    return abs(np.mean(one) - np.mean(other)) < errors * np.hypot(stats.sem(one), stats.sem(other))


def plain_sis(people, limit, mean, rng, days=600):
    """Daily prevalence. Each person has `limit` places, of which those of the scarcer sex are filled at random."""
    is_man, is_infected = np.arange(people) % 2 == 0, rng.random(people) < 0.3
    ties, ending, taken, prevalence = np.empty((0, 2), int), -np.expm1(-1 / 50), mean / limit, []
    for day in range(days + 1):
        ties = ties[rng.random(len(ties)) >= ending]
        free = limit - np.bincount(ties.ravel(), minlength=people)
        sides = [np.repeat(np.arange(people), free * (is_man == side)) for side in (True, False)]
        chance = taken * ending / (1 - taken + taken * ending) if day else taken
        count = rng.binomial(min(map(len, sides)), chance)
        ties = np.r_[ties, np.stack([rng.choice(side, count, replace=False) for side in sides], 1)]
        prevalence.append(is_infected.mean())
        exposed = np.bincount(ties.ravel(), is_infected[ties[:, ::-1]].ravel(), people)
        is_infected = rng.random(people) < np.where(is_infected, 0.95, 1 - 0.6 ** (2 * exposed))
    return np.array(prevalence)


def sis(network, people, **options):
    disease = ss.Disease(S >> I @ ss.peract(0.4) * I, I >> S @ ss.probperday(0.05), init_prev=0.3)
    return ss.Sim(disease, networks=network, people=ss.People(people), stop=600, **options)


@pytest.mark.parametrize(
    ("people", "limit", "mean", "runs"), [(500, 20, 0.7, 40), (500, 2, 0.8, 40), (5000, 3, 0.8, 8)]
)
def test_an_sis_under_a_limit_on_partners_is_that_of_a_plain_simulation(people, limit, mean, runs):
    network = ss.SexualNet(n_contacts=mean, concurrency=limit, dur=50, acts=2, debut=0)
    found = np.asarray(ss.parallel(sis(network, people, solver=WHOLESTEP), runs, keep="I").results["I"].values) / people
    rng = np.random.default_rng(0)
    plain = np.array([plain_sis(people, limit, mean, rng) for _ in range(runs)])
    for days in (slice(5, 30), slice(200, None)):
        assert agree(found[:, days].mean(1), plain[:, days].mean(1))
        assert not agree(0.8 * found[:, days].mean(1), plain[:, days].mean(1))


def plain_couples(people, rng):
    """Those infected by day 140, with one partner at a time. Every event has its exact time."""
    half, partner, is_infected, t = people // 2, np.full(people, -1), rng.random(people) < 0.05, 0.0
    men, women = rng.permutation(half)[: int(0.8 * half)], half + rng.permutation(half)[: int(0.8 * half)]
    partner[men], partner[women] = women, men
    while True:
        is_paired = partner >= 0
        chosen = [
            np.flatnonzero(~is_paired[:half]),
            np.flatnonzero(is_paired[:half]),
            np.flatnonzero(is_paired & ~is_infected & is_infected[partner]),
            np.flatnonzero(is_infected),
        ]
        rates = np.array([0.8 / 0.2 / 14, 1 / 14, -2 * np.log(0.6), 0.02]) * list(map(len, chosen))
        if (t := t + rng.exponential(1 / rates.sum())) > 140:
            return is_infected.sum()
        kind = np.searchsorted(rates.cumsum(), rng.random() * rates.sum())
        who = chosen[kind][rng.integers(len(chosen[kind]))]
        if kind == 0:
            other = half + rng.choice(np.flatnonzero(~is_paired[half:]))
            partner[[who, other]] = other, who
        elif kind == 1:
            partner[[who, partner[who]]] = -1
        else:
            is_infected[who] = kind == 2


def short_ties(network, people, dt, runs):
    disease = ss.Disease(S >> I @ ss.peract(0.4) * I, I >> S @ 0.02, init_prev=0.05)
    sim = ss.Sim(disease, networks=network, n_agents=people, stop=140, dt=dt)
    return np.asarray(ss.parallel(sim, runs, keep="I").results["I"].values[:, -1])


def test_couples_in_steps_longer_than_their_ties_are_those_of_exact_events():
    rng = np.random.default_rng(0)
    plain = [plain_couples(500, rng) for _ in range(30)]
    found = short_ties(ss.SexualNet(dur=14, acts=2), 500, 28, 100)
    assert agree(found, plain) and not agree(0.85 * found, plain)


@pytest.mark.parametrize(
    "network",
    [
        ss.SexualNet(dur=30, acts=2, n_contacts=0.6, concurrency=True),
        ss.SexualNet(dur=ss.gamma(mean=20, shape=2), acts=2, n_contacts=0.6, concurrency=2),
        ss.DegreeNet(1, dur=ss.gamma(mean=20, shape=4), acts=2),
    ],
    ids=["poisson", "limited", "degree"],
)
def test_an_epidemic_on_partnerships_does_not_depend_on_the_step(network):
    fine, coarse = (short_ties(network, 3000, dt, 30) for dt in (0.25, 28))
    assert agree(fine, coarse) and not agree(fine, 0.94 * coarse), (fine.mean(), coarse.mean())


class Pairs(ss.Analyzer):
    def init_post(self):
        self.seen = []

    def step(self):
        (network,) = self.sim.networks.values()
        self.seen.append(set(map(frozenset, zip(network.edges.p1.tolist(), network.edges.p2.tolist(), strict=True))))


def pairs_seen(network, people, **options):
    return ss.Sim(networks=network, analyzers=Pairs(), n_agents=people, **options).run().pairs.seen


@pytest.mark.parametrize("limit", [2, 20, 10**9])
def test_numbers_of_partners_are_binomial_from_the_start(limit):
    network = ss.SexualNet(between=[ss.person.n_partners >= 0], n_contacts=1.0, concurrency=limit, dur=5)
    for pairs in pairs_seen(network, 20_000, stop=20)[::20]:
        degrees = np.bincount([end for pair in pairs for end in pair], minlength=20_000)
        found, expected = np.bincount(np.minimum(degrees, 2)), stats.binom(limit, 1 / limit).pmf([0, 1])
        assert stats.chisquare(found, 20_000 * np.array([*expected, 1 - expected.sum()])).pvalue > 1e-3


def test_former_partners_meet_again_only_by_chance():
    seen = pairs_seen(ss.SexualNet(n_contacts=0.7, concurrency=20, dur=50), 500, stop=1000)
    formed = sum(len(after - before) for before, after in zip([set(), *seen], seen, strict=False))
    by_chance = formed - 250**2 * -np.expm1(-formed / 250**2)
    assert formed - len(set.union(*seen)) < by_chance + 4 * np.sqrt(by_chance)


@pytest.mark.parametrize(
    "network", [ss.DegreeNet(2, dur=300), ss.SexualNet(n_contacts=1, dur=300)], ids=lambda x: x.name
)
def test_partners_change_though_few_ties_end_in_a_step(network):
    """Where every place is kept filled, those who have just parted are often the only ones free."""
    first, *_, last = pairs_seen(network, 500, stop=300)
    assert stats.binomtest(len(first & last), len(first), np.exp(-1)).pvalue > 1e-3
    assert len(last) >= len(first) - 4


@pytest.mark.parametrize(
    "options",
    [
        dict(dur=10),
        dict(dur=ss.constant(10), concurrency=True),
        dict(dur=ss.lognormal(10, 15), concurrency=True),
        dict(dur=10, concurrency=3, match="age", assortativity=0.8),
        dict(dur=10, concurrency=True, who=ss.person.age < 50),
    ],
)
def test_deaths_and_newcomers_leave_the_mean_number_of_partners(options):
    """Without making up for them, it falls from 0.8 to about 0.65."""
    seeks = (ss.person.age >= 15) & options.get("who", ss.person.age >= 0) & (ss.person.sex == "female")
    disease = ss.Disease(S >> I @ ss.peract(0.0) * I, partners=ss.person.n_partners * seeks, seekers=seeks)
    life = dict(people=ss.People(20_000), demographics=[ss.Births(25), ss.Deaths(20)], unit="year", dt=1)
    results = ss.parallel(ss.Sim(disease, networks=ss.SexualNet(**options), stop=40, **life), 8).results
    people = results["S"].values + results["I"].values
    means = np.asarray(results["partners"].values * people / results["seekers"].values)[:, ::10]
    # The scarcer sex sets the number, and by chance it is about 0.5% below half.
    assert (abs(means.mean(0) - 0.796) < 4 * np.sqrt(means.var(0, ddof=1).mean() / 8)).all(), means.mean(0)


def test_a_pause_in_seeking_partners_is_not_made_up_for():
    """Half seek none from day 10 to day 30, so their ties decay, and then return as slowly."""
    disease = ss.Disease(S >> I @ ss.peract(0.0) * I, partners=1.0 * ss.person.n_partners)
    network = ss.SexualNet(dur=20, concurrency=True, n_contacts=ss.timeseries([0, 10, 30], [1, 0, 1], step=True))
    found = ss.Sim(disease, networks=network, n_agents=40_000, stop=50).run().results["partners"].values
    np.testing.assert_allclose(found[np.array([30, 50])], [1 / np.e, 1 - (1 - 1 / np.e) / np.e], atol=0.02)


def test_a_mean_number_of_partners_above_the_limit_is_refused():
    with pytest.raises(ValueError, match="has a mean of 2, but people can have 1"):
        ss.Sim(ss.SIS(beta=ss.peract(0.1)), networks=ss.SexualNet(n_contacts=ss.poisson(2))).init()
