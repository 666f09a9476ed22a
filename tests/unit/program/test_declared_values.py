"""Values that change in steps are checked as a sim is built, without compiling."""

import numpy as np
import pytest

import starsim_jax as ss


def with_levels(levels, stop):
    steps = ss.timeseries(times=[0, 10, 20], values=levels, step=True)
    return ss.Sim(ss.SIR(beta=steps + ss.periodic([0.3, 0.2, 0.1], period=3)), stop=stop)


def test_a_value_in_pieces_is_checked_at_every_time_and_compiles_nothing(compilations):
    # The first day from 20 on whose periodic part is 0.1 is day 20 itself, and from 10 on it is day 11.
    for levels, day in (([0, -0.15, 0], 11), ([0, 0, -0.15], 20)):
        with pytest.raises(ValueError, match=f"is -0.05 at {day}\\b"):
            with_levels(np.array(levels), 43).init()
    with_levels(np.array([0, 0, -0.15]), 19).init()
    assert not compilations
