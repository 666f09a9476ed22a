"""What lowering makes of a user's function. tests/validation/test_functions_of_time.py runs them."""

import math
import random

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import starsim_jax as ss
from starsim_jax.program.nodes import Varies, evaluate
from starsim_jax.program.time_leaves import at_times

S, E, I, R = ss.states("S E I R")


def lowered(rate, **options):
    return ss.Sim(ss.Disease(S >> R @ rate), **dict(stop=70, dt=7) | options).lowered


def cuts(each):
    return np.concatenate([each.number(node.args[0]) for node in each.program.nodes("piece")])


def rate_at(each, time):
    known = each.env()
    known |= {node: column[0] for node, column in at_times(each.program, known, np.array([time])).items()}
    return float(evaluate(each.program.flows[0].rate, known))


@settings(max_examples=10)
@given(st.floats(0.1, 60), st.floats(1e-4, 5), st.booleans())
def test_the_ends_of_any_pulse_are_found(start, length, is_plain):
    each = lowered(
        lambda t: (
            (3.0 if start < t <= start + length else 1.0) if is_plain else 1 + 2.0 * (t > start) * (t <= start + length)
        )
    )
    np.testing.assert_allclose(cuts(each), [start, start + length], atol=1e-5)
    assert [rate_at(each, x) for x in (start / 2, start + length / 2, 69)] == [1, 3, 1]
    assert each.program.flows[0].rate.varies == Varies.IN_STEPS


@pytest.mark.parametrize("read", [lambda table, t: jnp.asarray(table)[t.astype(int)], lambda table, t: table[int(t)]])
def test_a_table_by_day_is_cut_at_each_day(read):
    table = np.random.default_rng(0).random(1400)
    each = lowered(lambda t: read(table, t), stop=1400)
    np.testing.assert_array_equal(cuts(each), np.arange(1, 1400))
    assert [rate_at(each, time) for time in (0, 6.99, 7, 1399.5)] == table[[0, 6, 7, 1399]].tolist()


def test_a_function_with_no_switch_has_no_cuts():
    assert not lowered(lambda t: 1 + jnp.cos(t) / 2).program.nodes("piece")


def test_a_polynomial_stays_within_the_limits_that_the_function_keeps():
    each = lowered(lambda t: math.sin(t / 5) ** 2)
    times = [0.0, 5 * math.pi, 2.5 * math.pi, *np.linspace(1, 69, 20)]
    found = np.array([rate_at(each, time) for time in times])
    np.testing.assert_allclose(found, np.sin(np.array(times) / 5) ** 2, atol=2e-6)
    assert found.min() >= 0 and found.max() <= 1


@pytest.mark.parametrize(
    "rate", [lambda t: 1 + 5.0 * (t == 30), lambda t: 5 if t == 30 else 1, lambda t: {14: 5}.get(float(t), 1)]
)
def test_a_value_for_one_instant_is_refused(rate):
    with pytest.raises(ValueError, match="only at the instant"):
        lowered(rate)


def test_a_guard_against_dividing_by_zero_is_no_instant():
    each = lowered(lambda t: 1.0 if t == 14 else abs(math.sin(t - 14) / (t - 14)))
    assert rate_at(each, 15) == pytest.approx(math.sin(1), rel=1e-5)


@pytest.mark.parametrize(
    "rate", [lambda self, t: 0.1 * (t > self.pars.day), lambda self, t: 0.1 if t > self.pars.day else 0]
)
def test_a_sim_whose_jumps_move_is_saved(rate, tmp_path):
    ss.save(tmp_path / "sim.ssj", ss.Sim(ss.Disease(S >> R @ rate, day=ss.par(3.5)), stop=7))
    assert cuts(ss.load(tmp_path / "sim.ssj", code=[rate]).new(pars=dict(day=2.25)).lowered)[0] == pytest.approx(2.25)


def test_jumps_that_cannot_be_found_are_refused():
    def rate(t):
        return jax.lax.while_loop(lambda x: x < 3, lambda x: x + 1 + (t > 30), 0.0)

    with pytest.raises(ss.CapabilityError, match="passes the time to a while"):
        lowered(rate)


def test_a_date_that_was_fixed_with_the_sim_cannot_be_changed_among_the_constants():
    model = ss.Sim(ss.Disease(S >> R @ (lambda t: 0.5 * (t > 3))), stop=5).model
    changed = {
        old: eqx.tree_at(lambda x: x.constants, model, tuple(x + (x == old) for x in model.constants))
        for old in (0.5, 3)
    }
    assert changed[0.5]()["S"].values[-1] == pytest.approx(1e4 * np.exp(-3), rel=1e-4)
    assert "make the number an ss.par" in model.problem(int(changed[3]().status))


GENERATOR, OLD_GENERATOR, LAW = np.random.default_rng(0), np.random.RandomState(0), stats.uniform()


@pytest.mark.parametrize(
    "rate",
    [
        lambda t: np.random.lognormal(),
        lambda t: GENERATOR.random(),
        lambda t: OLD_GENERATOR.rand(),
        lambda t: 0.2 + 0.1 * (random.random() < 1e-9),
        lambda t: LAW.rvs(),
        lambda t: np.random.default_rng().integers(2),
        lambda t: GENERATOR.random() if t > 30 else 0.1,
        lambda self: GENERATOR.random() if self.S.n > 30 else 0.1,
        jax.jit(lambda t: GENERATOR.random()),
        ss.apply(lambda x: x * GENERATOR.random(), 0.1),
    ],
)
def test_random_draws_are_refused(rate):
    with pytest.raises(ss.CapabilityError, match=r"draws random numbers.*ss\.noise"):
        lowered(rate)


def test_draws_from_a_seed_of_the_functions_own_are_a_table():
    each = lowered(lambda t: np.random.default_rng(3).random(10)[int(t // 7)])
    assert rate_at(each, 22) == np.random.default_rng(3).random(10)[3]


@pytest.mark.parametrize(
    "write",
    [
        lambda: E or I,
        lambda: E and I,
        lambda: not I,
        lambda: 1 if E | I else 0,
        lambda: any([E, I]),
        lambda: I.n or 1,
        lambda: 0.5 * I or E,
        lambda: ss.par(0.0) or 1,
        lambda: (S >> I) or (S >> E),
        lambda: (S >> I @ 0.1) or (S >> E @ 0.1),
        lambda: ss.person.vaccinated and ss.person.old,
        lambda: (ss.person.a == ss.person.b) or I,
        lambda: lowered(lambda self: 0.1 * (self.S or self.R).frac),
    ],
)
def test_pythons_own_logic_is_refused(write):
    with pytest.raises(TypeError, match="neither true nor false"):
        write()
