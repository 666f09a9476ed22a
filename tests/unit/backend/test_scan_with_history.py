"""`scan_with_history` and its hand-written gradient, against a loop in Python that JAX differentiates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from starsim_jax.backend.loops.scan_with_history import Recurrence, scan_with_history

# Steps may share an entry, which the last of them leaves.
POSITIONS, LAGS = np.array([0, 0, 1, 2, 2, 3]), 3


def step(constant, state, row, sums):
    entry = jnp.sin(constant * state + row)
    return state * row + sums[0], entry, (entry + sums[1], state)


def plainly(constant, state, rows, history, weights):
    outputs = []
    for row, position in zip(rows, POSITIONS, strict=True):
        sums = [(each * history[position : position + LAGS]).sum(0) for each in weights]
        state, entry, output = step(constant, state, row, sums)
        history, outputs = history.at[position + LAGS].set(entry), [*outputs, output]
    return state, history, jnp.stack([each[0] for each in outputs])


def by_scan(*given):
    state, history, outputs = scan_with_history(step, Recurrence(*given, POSITIONS), False)
    return state, history, outputs[0]


@pytest.mark.slow
def test_values_and_gradients_are_those_of_a_plain_loop():
    normal = np.random.default_rng(0).normal
    given = 0.7, normal(size=2), normal(size=(6, 2)), normal(size=(8, 2)), [normal(size=(LAGS, n)) for n in (1, 2)]

    def both(run):
        return jax.jit(jax.value_and_grad(lambda given: sum(jnp.cos(each).sum() for each in run(*given))))(given)

    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-11), both(by_scan), both(plainly))
