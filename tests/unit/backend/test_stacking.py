"""Stacking like operations changes neither a function's values nor its derivatives, and its size stops growing."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import starsim_jax as ss
from starsim_jax.backend.arrays import without_gradient
from starsim_jax.backend.stacking import with_like_operations_stacked


def stacked(function, forward=True):
    return lambda *args: with_like_operations_stacked(function, *args, forward=forward)


def products_in(function, *args):
    return jax.jit(function).lower(*args).as_text().count("stablehlo.multiply")


def decay(rates, start):
    """Each row passes a share of itself to the next, four times, in a loop of each kind."""

    def moved(rows):
        flows = [rate * row for rate, row in zip(rates, rows, strict=True)]
        return [row - out + into for row, out, into in zip(rows, flows, [0.0, *flows], strict=False)]

    rows = [row[:, 0] for row in lax.split(start, [1] * len(rates), 1)]
    rows, seen = lax.scan(lambda rows, _: (jax.checkpoint(moved, prevent_cse=False)(rows), rows), rows, None, 2)
    rows = lax.while_loop(lambda x: x[0] < 1, lambda x: (x[0] + 1, moved(x[1])), (0, rows))[1]
    rows = lax.cond(start[0, 0] > 0, moved, lambda rows: rows, rows)
    joined = lax.concatenate([row[:, None] for row in rows], 1)
    return joined, jnp.stack(seen, -1), sum(rows), functools.reduce(jnp.maximum, rows)


def inputs(size):
    rng = np.random.default_rng(size)
    return list(rng.uniform(0.1, 0.9, size)), rng.uniform(1, 2, (2, size))


def test_loops_joins_and_long_sums_give_the_powers_of_a_matrix():
    rates, start = inputs(12)
    step = np.eye(12) - np.diag(rates) + np.diag(rates[:-1], 1)
    end = start @ np.linalg.matrix_power(step, 4)
    wanted = end, np.stack([start, start @ step]), end.sum(1), end.max(1)
    for got, each in zip(jax.jit(stacked(decay))(rates, start), wanted, strict=True):
        np.testing.assert_allclose(got, each, rtol=1e-13)


def test_four_times_the_rows_take_no_more_products():
    small, large = (products_in(stacked(decay), *inputs(size)) for size in (12, 48))
    assert 0 < large == small < 12


@pytest.mark.parametrize("forward", [True, False])
def test_a_batch_of_derivatives_is_right_and_what_is_held_gains_no_tangent(forward):
    """A guard would refuse one, and the slope of a root at zero would make it NaN."""

    def total(moving, held):
        roots = [jnp.sqrt(x * x * x * x) for x in (*moving, *held)]
        return sum(roots) + without_gradient("refused")(roots[-1])

    moving, held = np.arange(1.0, 25).reshape(12, 2), list(np.zeros(12))
    slope = (jax.jacfwd if forward else jax.grad)(stacked(total, forward))
    np.testing.assert_allclose(jax.jit(jax.vmap(slope, (0, None)))(list(moving), held), 2 * moving)
    with pytest.raises(ss.CapabilityError, match="refused"):
        jax.eval_shape(jax.grad(stacked(total, forward), 1), list(moving[:, 0]), held)


def test_results_that_nobody_reads_are_not_worked_out():
    waves = stacked(lambda values: [jnp.sin(x) for x in values])
    text = jax.jit(lambda values: waves(values)[3]).lower(list(np.ones((12, 5)))).as_text()
    assert "sine" in text and "12x" not in text


def test_what_is_the_same_for_a_whole_batch_stays_one_value():
    shifted = jax.vmap(stacked(lambda x, step: (x + step, step + 1)), (0, None), (0, None))
    assert jax.jit(shifted)(np.ones(3), 2)[1] == 3


def test_many_results_come_back_each_in_its_place():
    got = jax.jit(stacked(lambda values: [x * i for i, x in enumerate(values)][::-1]))([np.full((2, 3), 2.0)] * 12)
    assert np.array_equal(got, np.broadcast_to(2.0 * np.arange(12)[::-1, None, None], (12, 2, 3)))
