"""What distributions and demography refuse, and the mixtures of stages that stand for each family."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from renewal_reference import growth_rate, lognormal
from scipy import stats

import starsim_jax as ss
from starsim_jax.model import families
from starsim_jax.program.dwell_times.phase_types import AIM, Bank, components, mixture_in, reach_of


@pytest.mark.parametrize(
    "declare, message",
    [
        (lambda: ss.uniform(ss.days(5), ss.days(2)), "low below high"),
        (lambda: ss.bernoulli(1.5), "from 0 to 1"),
        (lambda: ss.binom(2.5, 0.5), "whole number"),
        (lambda: ss.poisson(-1), "zero or more"),
        (lambda: ss.weibull(ss.weeks(2), 3), "has no unit"),
        (lambda: ss.transfer(dict(risk=("low", "high"), sex=("male", "male")), rate=1), "nobody would move"),
        (lambda: ss.Pregnancy(min_age=40, max_age=20), "min_age below max_age"),
        (lambda: ss.Pregnancy(dict(age=[15, 50], value=[100, 5])), "with max_age="),
    ],
)
def test_what_could_not_be_used_as_given_is_refused(declare, message):
    with pytest.raises(ValueError, match=message):
        declare()


@pytest.mark.slow
def test_every_band_of_a_table_of_fertility_is_used_unless_the_ages_are_given():
    def pregnant_at_start(**ages):
        pregnancy = ss.Pregnancy(dict(age=[10, 15, 50, 55], value=[20, 100, 10, 0]), ss.years(0.5), **ages)
        options = dict(stratify=dict(age=dict.fromkeys([0, 10, 15, 50, 55], 2000)), start=2000, stop=2000.5, dt=0.5)
        return ss.Sim(pregnancy, solver="ode", **options).run().results.P.by("age").values[0]

    odds = np.array([0, 20, 100, 10, 0]) / 2000
    np.testing.assert_allclose(pregnant_at_start(), 1000 * odds / (1 + odds), rtol=1e-6)
    np.testing.assert_array_equal(pregnant_at_start(min_age=15, max_age=50) > 0, [0, 0, 1, 0, 0])


CELLS = range(-1, 2)


class Erlangs:
    def __init__(self, shares, paces, stages):
        self.parts = [
            (x, stats.gamma(k, scale=1 / pace)) for x, pace, k in zip(shares, paces, stages, strict=True) if x
        ]

    def sf(self, t):
        return sum(share * law.sf(t) for share, law in self.parts)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(*reach_of(CELLS)), st.floats(1.2, 15), st.sampled_from([1, 2]))
def test_a_mixture_keeps_the_mean_and_the_growth_rate_at_any_shape(ratio, R0, stride):
    cells = [CELLS[first::stride] for first in range(stride)]
    banks = [
        Bank(tuple(mixture_in(families.LogNormal, x, ("infectious",), AIM) for x in each), each[0], stride, CELLS)
        for each in cells
    ]
    shares, paces, stages = np.concatenate([components(bank, np.array(ratio)).reshape(3, -1) for bank in banks], 1)
    assert (shares >= 0).all()
    np.testing.assert_allclose([shares.sum(), shares @ (stages / paces)], 1)
    grid = dict(step=0.004, steps=10_000)
    wanted = growth_rate(R0, lognormal(1, ratio**-0.5), **grid)
    assert growth_rate(R0, Erlangs(shares, paces, stages), **grid) == pytest.approx(wanted, rel=0.01)
