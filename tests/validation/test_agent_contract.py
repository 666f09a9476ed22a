"""The accuracy contract of agents, over a grid of textbook models, mixed evenly and on a static network.

The references are SciPy's solution of the mass-action and the edge-based equations, branching theory, and a master
equation. Each model is compiled once and swept, so this also holds the contract for traced values. Run this file to
print the worst errors, which stand in docs/agent-methods.md.
"""

import functools
import itertools

import jax
import numpy as np
import pytest
from numpy.polynomial import Polynomial
from scipy import linalg
from scipy.integrate import solve_ivp
from test_leap_contract import CORNERS, DYING_OUT, FINAL_SIZE, GROWTH, MODELS, PEAK, by_scipy, chance_of_none_left

import starsim_jax as ss

AGENTS, FEW_AGENTS, RUNS = 25_000, 2000, 40_000
GRID = [*CORNERS, (2.5, 6), (6, 11)]
TOWN, VILLAGE = ss.StaticNet(n_contacts=24), ss.StaticNet(n_contacts=6)
LIMITS = np.array([GROWTH, PEAK, FINAL_SIZE])


def sim_of(model, agents, network, solver="abm", **options):
    return model.sim(solver, n_agents=agents, networks=network, **options).new(total_pop=agents)


@functools.cache
def degrees_of(network, agents):
    """The generating function of the degrees that the graph has."""
    return Polynomial(np.bincount(np.diff(network.ties(agents, None)[0])) / agents)


def values_for(model, R0, generation, degrees):
    values = model.values(R0, generation)
    if degrees is not None:
        chance = R0 * degrees.deriv()(1) / degrees.deriv(2)(1)
        values["beta"] = model.paces(values)[-1] * ((1 - chance) ** (-1 / model.infectious) - 1)
    return values


def by_edges(model, values, degrees, seeds, stop):
    """As `by_scipy`, from the edge-based equations, which are exact on a large random graph.

    `theta` is the chance that a tie has not transmitted, and `far` that its far end is also in each stage.
    """
    paces, first, second = model.paces(values), degrees.deriv(), degrees.deriv(2)
    hazards = values["beta"] * (np.arange(len(paces)) >= model.latent)

    def slope(_, y):
        theta, far, people = y[0], *np.split(y[1:], 2)
        falling = hazards @ far
        into_far = np.r_[(1 - seeds) * second(theta) / first(1) * falling, (paces * far)[:-1]]
        into_people = np.r_[(1 - seeds) * first(theta) * falling, (paces * people)[:-1]]
        return np.r_[-falling, into_far - (paces + hazards) * far, into_people - paces * people]

    start = seeds * np.eye(len(paces))[0]
    path = solve_ivp(slope, (0, stop), np.r_[1, start, start], "LSODA", rtol=1e-8, atol=1e-11, dense_output=True).sol
    return lambda t: (path(t)[-model.infectious :].sum(0), (1 - seeds) * (1 - degrees(path(t)[0])))


def errors_at_large_counts(model, network, dt, solver="abm", grid=GRID):
    """For each point of the grid, the relative errors in the growth, the peak and the final size; and their noise."""
    stop = 308 if model.is_immune else 42
    sim, times, found = sim_of(model, AGENTS, network, solver, dt=dt, stop=stop), np.arange(0, stop + 1, dt), []
    degrees = None if network is None else degrees_of(network, AGENTS)

    @jax.jit
    def run(values, key):
        results = sim.model(values, key=key)
        return results["I"].values / AGENTS, results["infection"].values.cumsum() / AGENTS

    for index, (R0, generation) in enumerate(grid):
        # Near the threshold, chance is amplified most.
        seeds, runs = (0.08, 128) if R0 < 2 else (0.02, 32 if R0 < 4 else 8)
        if not model.is_immune:
            # An SIS never ends, so its noise keeps growing, and so does its cost.
            runs = 192 if R0 < 2 else runs if R0 < 10 else 2
        values = values_for(model, R0, generation, degrees)
        exact = (
            by_edges(model, values, degrees, seeds, stop) if network else by_scipy(model, R0, generation, seeds, stop)
        )
        keys = jax.random.split(jax.random.key(10 * index + dt), runs)
        infectious, infected = np.array([run(values | dict(seeds=seeds * AGENTS), key) for key in keys]).swapaxes(0, 1)
        expected = exact(times)
        # Growth is taken up to the first time point by which half of the epidemic, or of the people, has been infected.
        early, peak = np.argmax(expected[1] > min(expected[1][-1], 1) / 2), expected[0].argmax()
        errors = np.array(
            [
                np.log1p(infected[:, early] / seeds) / np.log1p(expected[1][early] / seeds) - 1,
                (infectious[:, peak] - expected[0][peak]) / exact(np.arange(0, stop, 0.05))[0].max(),
                infected[:, -1] / expected[1][-1] - 1,
            ]
        )
        found.append([errors.mean(1), errors.std(1, ddof=1) / np.sqrt(runs)])
    return np.array(found).swapaxes(0, 1)


def chance_of_none_left_on(degrees, model, values, days):
    """From the backward equations on a tree, for a case in each stage with each number of ties yet to transmit."""
    paces, ties = model.paces(values)[:, None], np.arange(len(degrees.coef))
    rates = values["beta"] * (np.arange(len(paces)) >= model.latent)[:, None] * ties
    others = np.r_[degrees.deriv().coef / degrees.deriv()(1), 0]

    def slope(_, flat):
        q = flat.reshape(rates.shape)
        later = np.vstack([q[1:], np.ones(len(ties))])
        return (paces * (later - q) + rates * (np.roll(q, 1, axis=1) * (others @ q[0]) - q)).ravel()

    return degrees.coef @ solve_ivp(slope, (0, days), np.zeros(rates.size), rtol=1e-8, atol=1e-11).y[: len(ties), -1]


def errors_in_dying_out(model, network, dt, solver="abm"):
    """The error in the chance that one case has left none after a week, and its standard error."""
    sim, found = sim_of(model, FEW_AGENTS, network, solver, dt=dt, stop=7), []
    degrees = None if network is None else degrees_of(network, FEW_AGENTS)

    def has_ended(values, key):
        results = sim.model(values, key=key)
        return results["infection"].values.sum() + 1 == results["recovery"].values.sum()

    share = jax.jit(lambda values, keys: jax.lax.map(functools.partial(has_ended, values), keys, batch_size=500).mean())
    for index, (R0, generation) in enumerate([(1.2, 2), (2, 4), (3 if network else 8, 20)]):
        values = values_for(model, R0, generation, degrees)
        exact = chance_of_none_left_on(degrees, model, values, 7) if network else chance_of_none_left(model, values, 7)
        error = share(values, jax.random.split(jax.random.key(10 * index + dt), RUNS)) - exact
        found.append([error, np.sqrt(exact * (1 - exact) / RUNS)])
    return np.array(found).T


LARGE = [
    *((name, None, dt) for name, dt in itertools.product(MODELS, [1, 7])),
    *[("sir", TOWN, 1), ("seir", TOWN, 7), ("staged", TOWN, 1), ("staged_sir", TOWN, 7)],
]
SMALL = [("sir", None, 1), ("staged", None, 7), ("seir", VILLAGE, 7)]


def label(each):
    return "network" if isinstance(each, ss.StaticNet) else "even" if each is None else str(each)


@pytest.mark.parametrize(("name", "network", "dt"), LARGE, ids=label)
def test_the_growth_rate_the_peak_and_the_final_size(name, network, dt):
    error, standard_error = errors_at_large_counts(MODELS[name], network, dt)
    assert (standard_error < LIMITS / 2).all(), standard_error
    assert (abs(error) < LIMITS).all(), error


@pytest.mark.parametrize(("name", "network", "dt"), SMALL, ids=label)
def test_the_chance_of_dying_out(name, network, dt):
    error, standard_error = errors_in_dying_out(MODELS[name], network, dt)
    assert (standard_error <= DYING_OUT / 4).all()
    assert (abs(error) < DYING_OUT).all(), error


@pytest.mark.parametrize("dt", [1, 7])
def test_an_sis_on_many_small_graphs_follows_their_master_equation(dt):
    ties, copies, beta, recovery = np.array([[0, 1], [1, 2], [2, 0], [2, 3], [3, 4]]), 40_000, 0.6, 0.4
    states, generator = list(itertools.product([0, 1], repeat=5)), np.zeros((32, 32))
    for (row, state), agent in itertools.product(enumerate(states), range(5)):
        exposure = sum(state[a + b - agent] for a, b in ties if agent in (a, b))
        flipped = (*state[:agent], 1 - state[agent], *state[agent + 1 :])
        generator[row, states.index(flipped)] = recovery if state[agent] else beta * exposure
    chances = linalg.expm(7 * (generator - np.diag(generator.sum(1))))[states.index((1, 0, 0, 0, 0))]
    sizes, firsts = np.sum(states, 1), 5 * np.arange(copies)
    sis = ss.SIS(beta=beta, dur_inf=1 / recovery, init_n=ss.uids(firsts))
    network = ss.StaticNet(edges=(firsts[:, None, None] + ties).reshape(-1, 2))
    found = ss.Sim(sis, networks=network, stop=7, dt=dt).run().results["I"].values[-1] / copies
    assert abs(found - chances @ sizes) < 4 * np.sqrt((chances @ sizes**2 - (chances @ sizes) ** 2) / copies)


def test_the_grid_would_catch_whole_steps():
    error, _ = errors_at_large_counts(MODELS["sir"], None, 1, ss.solvers.abm(step="wholestep"), [(6, 11)])
    assert (abs(error[0, :2]) > LIMITS[:2]).all()


if __name__ == "__main__":
    ss.options.verbose = 0
    for is_even in (True, False):
        large = [errors_at_large_counts(MODELS[x], y, dt) for x, y, dt in LARGE if (y is None) == is_even]
        small = [errors_in_dying_out(MODELS[x], y, dt) for x, y, dt in SMALL if (y is None) == is_even]
        for what, rows in (("errors", 0), ("standard errors", 1)):
            worst = [*abs(np.concatenate(large, 1)[rows]).max(0), abs(np.concatenate(small, 1)[rows]).max()]
            print("even" if is_even else "network", what, (100 * np.array(worst)).round(2))
