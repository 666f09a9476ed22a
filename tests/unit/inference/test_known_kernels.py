"""What a fit works out once gives the density of a plain run."""

import numpy as np
import pytest
from scipy import stats

import starsim_jax as ss
from starsim_jax.inference.known_kernels import with_known_kernels


@pytest.mark.slow
def test_only_the_delays_that_are_not_fitted_are_worked_out_ahead():
    A, B = ss.states("A B")
    leaving, counts = A >> B @ 0.2, np.array([3, 30, 41, 0])
    delay = ss.expon(3) + ss.expon(ss.par(2, bounds=[1, 9], name="wait"))
    disease = ss.Disease(leaving=leaving, seen=ss.outcome(leaving, delay=delay))
    density = ss.Sim(disease, total_pop=100, data=dict(t=[3, 6, 9, 12], seen=counts)).log_density(ss.nbinom(n=4))
    (outcome,) = with_known_kernels(density.model, density.space.fitted, density.jit).stepped.outcomes
    assert [each.kernels is not None for each in outcome.delays] == [True, False]
    # The sum of three exponentials, with means of 5, 3 and 4.
    times = np.arange(0, 13, 3)
    means = -100 * np.diff(12.5 * np.exp(-times / 5) + 4.5 * np.exp(-times / 3) - 16 * np.exp(-times / 4))
    exact = stats.nbinom(4, 4 / (4 + means)).logpmf(counts).sum()
    found = density.jit(density.terms)(density.unconstrain(dict(wait=4.0)))[0]
    assert found == pytest.approx(exact, rel=1e-5)


@pytest.mark.slow
def test_a_kernel_is_cut_where_nothing_is_left_of_it():
    A, B = ss.states("A B")
    leaving, short = A >> B @ ss.par(0.05, bounds=[0, 1]), ss.gamma(mean=1, std=0.2)
    outcomes = dict(seen=ss.outcome(leaving, delay=short), beds=ss.outcome(leaving, dur=ss.gamma(mean=4, std=1)))
    data = dict(t=[7, 14, 21, 28], seen=[25, 20, 15, 10], beds=[15, 11, 8, 5])
    sim = ss.Sim(ss.Disease(leaving=leaving, **outcomes), total_pop=100, data=data)
    density = sim.log_density(ss.poisson())
    known = with_known_kernels(density.model, density.space.fitted, density.jit).stepped.outcomes
    assert max(each.lags for outcome in known for each in outcome.delays + outcome.stays) < 22
    seen, beds = (np.asarray(sim.model()[name].values) for name in outcomes)
    plain = stats.poisson([seen[1:].reshape(4, 7).sum(1), beds[7::7]]).logpmf([data["seen"], data["beds"]]).sum()
    assert density.jit(density.terms)(density.unconstrain(dict(rate=0.05)))[0] == pytest.approx(plain, rel=1e-6)
