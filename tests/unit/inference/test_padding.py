"""Empty cells up to `stop` change no likelihood, and let next week's fit use this week's programs."""

import numpy as np
import pytest
from scipy import stats

import starsim_jax as ss

COUNTS = np.array([[90, 310], [300, 1200], [560, 2300], [500, 2000], [230, 900]])
SIZES = np.array([8.0, 30.0])


def by_age(weeks, stop=56):
    data = dict(day=np.repeat(7 * np.arange(1, weeks + 1), 2), age=[0, 15] * weeks, infection=COUNTS[:weeks].ravel())
    sir = ss.SIR(beta=ss.par(0.3, bounds=[0, 2]))
    return ss.Sim(sir, stratify=dict(age={0: 2000, 15: 8000}), stop=stop, data=data)


@pytest.mark.slow
def test_the_likelihood_is_of_the_real_observations_and_more_of_them_compile_nothing(compilations):
    likelihood = ss.nbinom(n=ss.by(age=dict(zip([0, 15], SIZES, strict=True))))
    weekly = np.asarray(by_age(2).run().results["infection"].by("age").values)[1:].reshape(8, 7, 2).sum(1)
    logs = stats.nbinom.logpmf(COUNTS, SIZES, SIZES / (SIZES + weekly[:5])).sum(1).cumsum()
    found = []
    for weeks in (2, 3, 5):
        density = by_age(weeks).log_density(likelihood)
        compilations.clear()
        found.append(density.value_and_grad(density.initial))
        assert bool(compilations) == (weeks == 2)
        np.testing.assert_array_equal(density.observations.observed[0], COUNTS[:weeks].T.ravel())
    values = np.array([value for value, _ in found])
    np.testing.assert_allclose(values - values[0], logs[[1, 2, 4]] - logs[1], rtol=1e-6)
    unpadded = by_age(5, stop=None).log_density(likelihood)
    assert unpadded.padding[0].places is None
    value, gradient = unpadded.value_and_grad(unpadded.initial)
    np.testing.assert_allclose([values[-1], found[-1][1][0]], [value, gradient[0]], rtol=1e-3)


@pytest.mark.slow
def test_an_update_compiles_nothing_where_the_sim_goes_further(compilations):
    fit = by_age(3).fit(likelihood=ss.poisson())
    compilations.clear()
    later = fit.update(dict(day=np.repeat(7 * np.arange(1, 6), 2), age=[0, 15] * 5, infection=COUNTS.ravel()))
    assert not compilations
    fresh = by_age(5, stop=None).fit(likelihood=ss.poisson())
    assert later.pars["beta"] == pytest.approx(fresh.pars["beta"], rel=1e-4) != fit.pars["beta"]


def test_an_empty_cell_where_the_model_has_nobody_leaves_the_gradient_finite():
    sir = ss.SIR(beta=ss.par(0.3, bounds=[0, 2]))
    halt = ss.modify(sir.pars.beta, multiply=0, when=ss.schedule(start=14))
    sim = ss.Sim(sir, interventions=halt, stop=28, data=dict(day=[7, 14], infection=[440, 1510]))
    density = sim.log_density(ss.poisson())
    assert len(density.observations.cells[0]) == 4
    assert all(np.isfinite(each).all() for each in density.value_and_grad(density.initial))


@pytest.mark.parametrize(
    ("std", "is_padded"),
    [
        (1 / ss.par(0.1, bounds=[0, 1], name="precision"), True),
        (ss.par(30, by="age", bounds=[1, 100], name="spread"), True),
        (np.array([30.0, 40, 50, 60]), False),
        (ss.par([30.0, 40, 50, 60], bounds=[1, 100], name="spread"), False),
        (ss.apply(lambda x: x / x.sum(), ss.by(age={0: 1, 15: 2})), False),
    ],
)
def test_a_likelihood_that_reads_all_the_observations_has_no_empty_cells(std, is_padded):
    assert len(by_age(2).log_density(ss.normal(std=std)).observations.cells[0]) == (16 if is_padded else 4)


def test_each_line_list_keeps_its_own_share_among_the_empty_cells():
    lists = [
        ss.linelist(dict(day=days, place=[place] * 4), "infection", by="place", where=dict(place=place))
        for place, days in dict(Bo=[1, 2, 2, None], Kono=[1, 2, None, None]).items()
    ]
    sir = ss.SIR(beta=ss.par(0.3, bounds=[0, 2]))
    sim = ss.Sim(sir, stratify=dict(place=dict(Bo=5e3, Kono=5e3)), stop=4, data=lists, verbose=0)
    (padded,) = sim.log_density(ss.poisson()).padding
    assert padded.comparison.aligned.observed.shares[padded.places].tolist() == [0.75, 0.75, 0.5, 0.5]
