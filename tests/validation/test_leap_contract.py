"""The accuracy contract of `binomial` and `tau`, over a grid of textbook models, against SciPy and branching theory.

Each model is compiled once and swept, so this also holds the contract for traced values. Run this file to print the
worst errors, which stand in docs/stochastic-methods.md.
"""

import functools
import itertools
from typing import NamedTuple

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import starsim_jax as ss

GROWTH, PEAK, FINAL_SIZE, DYING_OUT = 0.01, 0.02, 0.01, 0.01
# So many that one run is its own mean.
PEOPLE = 1e15
RUNS = 40_000


class Textbook(NamedTuple):
    """The Erlang stages of the latent and the infectious period, and whether those who recover are immune."""

    latent: int
    infectious: int
    is_immune: bool = True

    def values(self, R0, generation):
        """Half of a generation is latent, if any is."""
        dur_exp = generation / 2 * bool(self.latent)
        dur_inf = (generation - dur_exp) * 2 * self.infectious / (self.infectious + 1)
        return dict(beta=R0 / dur_inf, dur_inf=dur_inf) | (dict(dur_exp=dur_exp) if self.latent else {})

    def paces(self, values):
        latent = [self.latent / values["dur_exp"]] * self.latent if self.latent else []
        return np.array(latent + [self.infectious / values["dur_inf"]] * self.infectious)

    def sim(self, solver, **options):
        S, E, I, R = ss.states("S E I R")
        first, beta = E if self.latent else I, ss.par(0.3, name="beta")
        members = dict(infection=S >> first @ beta * I)
        if self.latent:
            members["onset"] = E >> I @ ss.erlang(self.latent, ss.par(5.0, name="dur_exp"))
        members["recovery"] = I >> (R if self.is_immune else S) @ ss.erlang(
            self.infectious, ss.par(5.0, name="dur_inf")
        )
        disease = ss.Disease(**members, init_n={first.name: ss.par(1.0, name="seeds")})
        return ss.Sim(disease, total_pop=PEOPLE, solver=solver, **options)


MODELS = dict(
    sir=Textbook(0, 1), sis=Textbook(0, 1, False), seir=Textbook(1, 1), staged_sir=Textbook(0, 4), staged=Textbook(3, 2)
)
CORNERS = [(1.2, 2), (1.2, 20), (15, 2), (15, 20)]
GRID = [*CORNERS, *np.exp(np.random.default_rng(17).uniform(np.log([1.2, 2]), np.log([15, 20]), (12, 2))).tolist()]


@functools.cache
def by_scipy(model, R0, generation, seeds, stop):
    """The shares that are infectious, and that have been infected, as a function of time."""
    values = model.values(R0, generation)
    paces = model.paces(values)

    def slope(_, y):
        infections, moves = values["beta"] * y[0] * y[1 + model.latent : -1].sum(), paces * y[1:-1]
        return [moves[-1] * (not model.is_immune) - infections, *(np.r_[infections, moves[:-1]] - moves), infections]

    start = np.r_[1 - seeds, seeds, np.zeros(len(paces) - 1), 0]
    solution = solve_ivp(slope, (0, stop), start, "LSODA", rtol=1e-9, atol=1e-9 * seeds, dense_output=True)
    return lambda t: (solution.sol(t)[1 + model.latent : -1].sum(0), solution.sol(t)[-1])


def errors_at_large_counts(model, solver, dt):
    """For each point of the grid, the relative errors in the growth rate, the peak and the final size."""
    sim = model.sim(solver, dt=dt, stop=1400)
    run, times, errors = jax.jit(lambda values: sim.model(values, key=0)), np.arange(0, 1401, dt), []
    for R0, generation in GRID:
        paths = {}
        for seeds in (1e-9, 1e-3):
            results = run(model.values(R0, generation) | dict(seeds=seeds * PEOPLE))
            assert results.ok
            ours = np.asarray(results["I"].values) / PEOPLE, np.cumsum(results["infection"].values) / PEOPLE
            paths[seeds] = ours, by_scipy(model, R0, generation, seeds, 1400)
        (_, ours), exact = paths[1e-9]
        # The last time point before the susceptible run short. The fastest epidemics are past that in a week.
        last = np.flatnonzero(exact(times)[1] < 1e-2)[-1]
        growth = np.log1p(ours[last] / 1e-9) / np.log1p(exact(times[last])[1] / 1e-9) - 1 if last else 0.0
        (infectious, infected), exact = paths[1e-3]
        peak = (infectious.max() - exact(times)[0].max()) / exact(np.arange(0, 1400, 0.05))[0].max()
        errors.append([growth, peak, infected[-1] / exact(times[-1])[1] - 1])
    return np.array(errors)


def chance_of_none_left(model, values, days):
    """From the backward equations of the branching process, for a case in each stage."""
    paces = model.paces(values)
    rates = values["beta"] * (np.arange(len(paces)) >= model.latent)

    def slope(_, q):
        return paces * (np.r_[q[1:], 1] - q) + rates * q * (q[0] - 1)

    return solve_ivp(slope, (0, days), np.zeros(len(paces)), rtol=1e-9, atol=1e-12).y[0, -1]


def errors_in_dying_out(model, solver, dt, runs=RUNS):
    """The error in the chance that one case has left none after 14 days, and its standard error."""
    sim, keys, errors = model.sim(solver, dt=dt, stop=14), jax.random.split(jax.random.key(dt), runs), []

    def has_ended(values, key):
        results = sim.model(values, key=key)
        # An epidemic that has run its course has not died out.
        return (results["infection"].values.sum() + 1 == results["recovery"].values.sum()) & (
            results["infection"].values.sum() < 1e6
        )

    share = jax.jit(lambda values: jax.lax.map(functools.partial(has_ended, values), keys, batch_size=500).mean())
    for R0, generation in [(1.2, 2), (2, 3), (4, 7), (15, 20)]:
        values = model.values(R0, generation)
        exact = chance_of_none_left(model, values, 14)
        errors.append([share(values) - exact, np.sqrt(exact * (1 - exact) / runs)])
    return np.array(errors)


CASES = list(itertools.product(MODELS, ["binomial", "tau"], [1, 7]))


@pytest.mark.optimised
@pytest.mark.parametrize(("name", "solver", "dt"), CASES)
def test_the_growth_rate_the_peak_and_the_final_size(name, solver, dt):
    worst = abs(errors_at_large_counts(MODELS[name], solver, dt)).max(0)
    assert (worst < [GROWTH, PEAK, FINAL_SIZE]).all(), worst


# Until the susceptible run short, an SIS is an SIR. A longer step allows longer leaps, so it is the harder case.
@pytest.mark.optimised
@pytest.mark.parametrize(
    ("name", "solver", "dt"),
    [("sir", "binomial", 1), ("sir", "tau", 7), *((x, "binomial", 7) for x in ("sir", "seir", "staged"))],
)
def test_the_chance_of_dying_out(name, solver, dt):
    error, standard_error = errors_in_dying_out(MODELS[name], solver, dt).T
    assert (standard_error <= DYING_OUT / 4).all()
    assert (abs(error) < DYING_OUT).all(), error


def test_the_grid_would_catch_substeps_drawn_at_their_starting_rates():
    solver = ss.solvers.binomial(substeps=10)
    assert abs(errors_at_large_counts(MODELS["sir"], solver, 1))[:, 0].max() > GROWTH


if __name__ == "__main__":
    ss.options.verbose = 0
    for solver, runs in dict(binomial=4 * RUNS, tau=RUNS).items():
        cases = [(model, solver, dt) for model in MODELS.values() for dt in (1, 7)]
        large = np.concatenate([errors_at_large_counts(*case) for case in cases])
        dying = np.concatenate([errors_in_dying_out(MODELS[x], solver, 7, runs) for x in ("sir", "seir", "staged")])
        print(solver, (100 * abs(large).max(0)).round(2), (100 * dying[abs(dying[:, 0]).argmax()]).round(2))
