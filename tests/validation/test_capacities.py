"""A capacity per unit time among whole people in compartments: never passed, and used while it lasts."""

import jax
import numpy as np
import pytest
from exact import is_within
from scipy import stats

import starsim_jax as ss

S, I, R = ss.states("S I R")
SOLVERS = ["binomial", "gillespie"]


def series(sim, n_runs, *names):
    found = ss.parallel(sim, n_runs=n_runs)
    assert found.n_failed == 0
    return [np.asarray(found.results[name].values)[:, 1:] for name in names]


def mean_served(mean, room):
    """Of a Poisson number who come."""
    return stats.poisson.sf(np.arange(room), mean).sum()


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_routine_with_room_to_spare_is_not_passed_by_chance(solver):
    """Cases come at 14 a day, and over 16 on a quarter of the days. Those left over wait, and none is lost."""
    disease = ss.Disease(S, onset=ss.outside >> I @ 14.0, recovery=I >> R @ 1e-9)
    cure = ss.Delivery(I >> R, capacity=16)
    sim = ss.Sim(disease, interventions=cure, total_pop=10, stop=10, solver=solver)
    onset, reached, left = series(sim, 100, "onset", "reached", "I")
    assert reached.max() == 16 and is_within(onset.sum(1), 140)
    np.testing.assert_array_equal(np.cumsum(onset - reached, 1), left)
    # The room is that of each quarter of a day.
    queue, comers = np.eye(1, 200)[0], stats.poisson.pmf(np.arange(200), 3.5)
    for _ in range(40):
        wanting = np.convolve(queue, comers)[:204]
        queue = np.append(wanting[:5].sum(), wanting[5:])
    assert is_within(left[:, -1], queue @ np.arange(200))


@pytest.mark.parametrize("solver", SOLVERS)
def test_those_turned_away_go_on_to_later_deliveries(solver):
    """Each place has its own room, half of the cases want it, and 0.4 of all who are not cured are then tested."""
    onset = ss.outside >> I @ ss.timeseries([0, 7], [8.0, 16.0])
    deliveries = [
        ss.Delivery(I >> R, when=ss.on(onset), coverage=0.5, capacity=ss.by(place=dict(a=1, b=4)), name="cure"),
        ss.screen(ss.Diagnostic(detects=I), who=I, when=ss.on(onset), coverage=0.4, capacity=1000),
    ]
    disease = ss.Disease(S, onset=onset, recovery=I >> R @ 2.0, cases=ss.outcome(onset, delay=0.5))
    places = dict(place=dict(a=5, b=5))
    sim = ss.Sim(disease, interventions=deliveries, stratify=places, stop=7, solver=solver)
    results = ss.parallel(sim, n_runs=200).results
    cured, tested, cases = (
        np.asarray(results[x].by("place").values) for x in ("cure.reached", "screen.reached", "onset")
    )
    daily = (8 + 8 * (np.arange(7) + 0.5) / 7) / 2
    for place, room in enumerate([1, 4]):
        right = sum(mean_served(each / 2, room) for each in daily)
        assert cured[..., place].max() == room and is_within(cured[..., place].sum(1), right)
        assert is_within(cases[..., place].sum(1), daily.sum())
        assert is_within(tested[..., place].sum(1), 0.4 * (daily.sum() - right))


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_gradient_of_those_served_counts_the_days_that_are_full(solver):
    onset = ss.outside >> I @ ss.par(3.0, name="rate")
    cure = ss.Delivery(I >> R, when=ss.on(onset), capacity=3)
    model = ss.Sim(ss.Disease(S, onset, I >> R @ 1.0), interventions=cure, total_pop=10, stop=2, solver=solver).model

    def served(rate, key):
        return ss.expectation(model, lambda r: r["reached"].values.sum(), dict(rate=rate), key=key, n_runs=200)

    slopes = jax.vmap(jax.grad(served), (None, 0))(3.0, jax.random.split(jax.random.key(0), 16))
    assert is_within(slopes, 2 * stats.poisson.cdf(2, 3)) and slopes.std() / 4 < 0.05 * slopes.mean()


def test_a_priority_among_those_who_come_one_at_a_time_is_refused():
    disease = ss.SIR()
    cure = ss.treat(ss.Treatment(), when=ss.on(disease.infection), capacity=ss.capacity(5, priority=dict(age=65)))
    with pytest.raises(ss.CapabilityError, match="cannot put them in order"):
        ss.Sim(disease, interventions=cure, stratify=dict(age={0: 500, 65: 500}), solver="tau").init()
