"""A gravity model's nearest places are those that sorting every distance gives."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import starsim_jax as ss


# On a coarse grid, many places are equally far, and some are in one spot.
@settings(max_examples=30, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=2, max_size=30), st.integers(1, 8))
def test_of_places_that_are_equally_far_the_first_are_kept(points, nearest):
    x, y = np.array(points).T
    squares = (x - x[:, None]) ** 2 + (y - y[:, None]) ** 2 + np.diag([np.inf] * len(x))
    wanted = np.sort(np.argsort(squares, 1, kind="stable")[:, : min(nearest, len(x) - 1)], 1)
    gravity = ss.geo.gravity(dict(x=x, y=y), nearest=nearest)
    assert np.array_equal(gravity.pairs.destinations, wanted.ravel())


def test_the_nearest_on_the_globe_are_by_the_haversine_across_the_date_line_and_the_poles():
    latitude, longitude = np.random.default_rng(0).uniform((-90, -180), (90, 180), (200, 2)).T
    north, east = np.radians([latitude, longitude])
    halves = np.sin((north - north[:, None]) / 2) ** 2
    halves += np.outer(np.cos(north), np.cos(north)) * np.sin((east - east[:, None]) / 2) ** 2
    distances = 2 * 6371.0088 * np.arcsin(np.sqrt(halves)) + np.diag([np.inf] * 200)
    wanted = np.sort(np.argsort(distances, 1)[:, :5], 1)
    gravity = ss.geo.gravity(dict(latitude=latitude, longitude=longitude), nearest=5)
    assert np.array_equal(gravity.pairs.destinations, wanted.ravel())
    np.testing.assert_allclose(gravity.distances, np.take_along_axis(distances, wanted, 1), rtol=1e-9)
