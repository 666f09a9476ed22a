"""Rates that read the counts in other ways than plain transmission, under the random solvers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import is_within
from scipy.linalg import expm

import starsim_jax as ss

LEAPS = ["binomial", "tau"]


def runs(sim, name, n):
    found = ss.parallel(sim, n_runs=n, keep=name)
    assert found.n_failed == 0
    return np.asarray(found.results[name].values)


@pytest.mark.parametrize("solver", LEAPS)
def test_growth_that_passes_between_two_diseases_is_followed(solver):
    def disease(name, other):
        S, I, R = ss.states("S I R")
        infection = S >> I @ (lambda sim: getattr(sim, other).I.n / 1e15)
        return ss.Disease(infection=infection, recovery=I >> R @ 0.25, init_n=dict(I=1e6), name=name)

    sim = ss.Sim([disease("host", "vector"), disease("vector", "host")], total_pop=1e15, stop=14, dt=7, solver=solver)
    assert np.log(float(sim.run().results["host.I"].values[-1]) / 1e6) / 14 == pytest.approx(0.75, rel=0.01)


def beds(solver, free, **options):
    """A thousand wait for ten beds, which they leave to wait again."""
    W, H = ss.states("W H")
    admission = W >> H @ ss.apply(free, H.n, ss.par(0.002, name="rate"))
    return ss.Sim(ss.Disease(admission, H >> W @ 0.2), total_pop=1000, stop=7, solver=solver, **options)


def mean_in_beds(free, rate=0.002):
    """From the master equation."""
    taken = np.arange(41)
    moves = np.diag(((1000 - taken) * np.asarray(free(1.0 * taken, rate)))[:-1], 1) + np.diag(0.2 * taken[1:], -1)
    return expm(7 * (moves - np.diag(moves.sum(1))))[0] @ taken


FREE = dict(
    clipped=lambda n, rate: rate * jnp.maximum(10 - n, 0),
    branching=lambda n, rate: jnp.where(n < 10, 3 * rate, 0.0),
)


@pytest.mark.optimised
@pytest.mark.parametrize("solver", [*LEAPS, "gillespie"])
@pytest.mark.parametrize("form", FREE)
def test_a_rate_that_saturates_fills_what_it_should(form, solver):
    sim = beds(solver, FREE[form], dt=7)
    taken, exact = runs(sim, "H", 1000)[:, -1], mean_in_beds(FREE[form])
    assert not sim.init().notes
    assert abs(taken.mean() - exact) < 4 * taken.std() / np.sqrt(1000) + 0.01 * exact * (solver != "gillespie")
    assert taken.max() == 10


def test_groups_that_share_a_limit_do_not_pass_it_together():
    """The old come three times as fast, and so take three quarters of the beds."""
    W, H = ss.states("W H")
    admission = W >> H @ ss.by(age={0: 0.1, 65: 0.3}) * ss.apply(lambda n: 1.0 * (n < 12), H.n)
    sim = ss.Sim(ss.Disease(admission), stratify=dict(age={0: 1e6, 65: 1e6}), stop=1, solver="binomial")
    taken = np.asarray(ss.parallel(sim, n_runs=300).results["H"].by("age").values)[:, -1]
    assert (taken.sum(1) == 12).all() and is_within(taken[:, 1], 9)


def test_arrivals_stop_at_a_limit_on_the_whole_population():
    S, I = ss.states("S I")
    arrival = ss.outside >> S @ ss.apply(lambda s, i: 500.0 * (s + i < 10_200), S.n, I.n)
    sim = ss.Sim(ss.Disease(arrival=arrival, onset=S >> I @ 0.01), total_pop=10_000, stop=2, solver="binomial")
    assert (runs(sim, "arrival", 20).sum(1) == 200).all()


def smooth(n, rate):
    falling = jnp.exp(-n * 1e-4 / rate) * jnp.log1p(1000 * rate / (1 + n))
    return jnp.minimum(falling * jnp.tanh(100 * rate) * jnp.cos(100 * rate) / 50, rate)


def test_gillespie_differentiates_through_a_function_of_the_counts():
    model = beds("gillespie", smooth).model

    def taken(rate, key):
        return ss.expectation(model, lambda r: r["H"].values[-1], dict(rate=rate), key=key, n_runs=500)

    slopes = jax.vmap(jax.grad(taken), (None, 0))(0.002, jax.random.split(jax.random.key(0), 16))
    low, high = (mean_in_beds(smooth, x) for x in (0.00199, 0.00201))
    assert is_within(slopes, (high - low) / 2e-5) and slopes.std() / 4 < 0.03 * slopes.mean()


@pytest.mark.parametrize("solver", LEAPS)
def test_a_rate_may_be_infinite_in_an_empty_state(solver):
    """One at a time is served, so the number served is Poisson until nobody waits."""
    W, H = ss.states("W H")
    served = runs(ss.Sim(ss.Disease(W >> H @ (0.5 / W.n)), total_pop=3, stop=4, solver=solver), "H", 4000)[:, -1]
    assert abs(served.mean() - (3 - 9 * np.exp(-2))) < 4 * served.std() / np.sqrt(4000) + 0.01 * 1.78


def migrants(matrix, limit=None):
    """Two days of migration out of the first of three places."""
    S, I = ss.states("S I")
    mobility = ss.geo.Mobility(matrix, kind="migrate")
    limits = [ss.modify(mobility, multiply=ss.apply(limit, S.n))] if limit else []
    places = dict(place=dict(a=1e5, b=1e3, c=10))
    sim = ss.Sim([ss.Disease(S >> I @ 0.0, name="d"), mobility, *limits], stratify=places, stop=2, solver="binomial")
    return np.asarray(ss.parallel(sim, 40).results["S"].by("place").values)[:, -1].T


OUTWARD = np.array([[0, 0.2, 0.2], [0, 0, 0], [0, 0, 0]])


def test_migration_stops_at_a_limit_on_those_who_stay():
    assert (migrants(OUTWARD, lambda n: 1.0 * (n > 99_000))[0] == 99_000).all()


def test_migration_stops_at_a_limit_on_one_destination():
    """As many go to the other meanwhile, on average."""
    _, full, other = migrants(OUTWARD, lambda n: 1.0 * (n.ravel()[1] < 1500))
    assert (full == 1500).all() and is_within(other, 510)


def test_a_link_that_closes_leaves_the_others_open():
    home, full, _ = migrants(lambda sim: OUTWARD * (sim.d.S.n.ravel() < np.array([np.inf, 1500, np.inf])))
    # It closes once 1,000 have left, which takes -log(0.99) / 0.4 days.
    assert (full == 1500).all() and home.mean() == pytest.approx(99_000 * np.exp(-0.4) / 0.99**0.5, rel=0.002)
