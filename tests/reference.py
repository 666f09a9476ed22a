"""Independent solutions, from SciPy."""

import itertools

import numpy as np
from scipy.integrate import solve_ivp


def solve(slope, start, times, breaks=(), atol=1e-13):
    """A tight solution at `times`, shaped (time, variable), restarted wherever the slope jumps."""
    times = np.asarray(times, float)
    edges = np.unique([times[0], *(b for b in breaks if times[0] < b < times[-1]), times[-1]])
    rows, y = [np.ravel(start).astype(float)], np.ravel(start).astype(float)
    for a, b in itertools.pairwise(edges):

        def inside(t, y, a=a, b=b):
            return np.ravel(slope(min(max(t, a + 1e-11), b - 1e-11), y))

        wanted = times[(times > a) & (times <= b)]
        run = solve_ivp(inside, (a, b), y, "DOP853", np.unique([*wanted, b]), rtol=1e-11, atol=atol)
        rows += list(run.y.T[: len(wanted)])
        y = run.y[:, -1]
    return np.array(rows)


def per_step(cumulative):
    return np.diff(cumulative, axis=0, prepend=cumulative[:1])


def assert_within_contract(series, expected, share=1e-4):
    """Every value is within 1e-4 of the series' own peak."""
    values = np.asarray(series)
    assert values.shape == np.shape(expected)
    assert np.max(abs(values - expected) / abs(expected).max(0)) < share


def sir(beta, gamma, times, total=1e4, seeds=100, breaks=()):
    """S, I and R, for a beta that may be a function of time."""
    rate = beta if callable(beta) else lambda t: beta

    def slope(t, y):
        infection = rate(t) * y[0] * y[1] / total
        return -infection, infection - gamma * y[1], gamma * y[1]

    return solve(slope, [total - seeds, seeds, 0], times, breaks).T


def central_difference(function, x, step=1e-5):
    x = np.asarray(x, float)
    slopes = np.empty(x.shape)
    for index in np.ndindex(x.shape):
        h = np.zeros(x.shape)
        h[index] = step * (abs(x[index]) or 1)
        slopes[index] = (function(x + h) - function(x - h)) / (2 * h[index])
    return slopes
