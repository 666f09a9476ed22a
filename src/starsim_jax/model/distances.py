"""Distances between places, on a plane or on the Earth, and each place's nearest neighbours."""

import numpy as np
from jaxtyping import Float, Int

EARTH_RADIUS_KM = 6371.0088
# The tree's distances may differ from ours by rounding.
_MARGIN = 1 + 1e-9


def distance(a: Float[np.ndarray, "*places axes"], b: np.ndarray, is_sphere: bool) -> Float[np.ndarray, "*places"]:
    """Between points of a plane; or in km along a great circle, between points of the unit sphere."""
    chords = np.linalg.norm(a - b, axis=-1)
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chords / 2, 1)) if is_sphere else chords


def nearest_places(
    points: Float[np.ndarray, "places axes"], is_sphere: bool, count: int
) -> list[tuple[Int[np.ndarray, " count"], Float[np.ndarray, " count"]]]:
    """For each place, the `count` others that are nearest, in their own order, and how far they are.

    Of those that are equally far, the first are kept. The nearest by chord are the nearest by great circle too.
    """
    from scipy.spatial import KDTree

    tree, rows = KDTree(points), []
    chords, found = tree.query(points, count + 2)
    for origin, reach in enumerate(chords[:, count] * _MARGIN):
        is_tied = chords[origin, -1] <= reach
        near = np.sort(tree.query_ball_point(points[origin], reach) if is_tied else found[origin, :-1])
        near = near[near != origin]
        distances = distance(points[near], points[origin], is_sphere)
        kept = np.sort(np.argsort(distances, kind="stable")[:count])
        rows.append((near[kept], distances[kept]))
    return rows
