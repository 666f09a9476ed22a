"""Each operation means the same on NumPy arrays, on JAX arrays, and in native code."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import starsim_jax as ss
from starsim_jax.backend.native import arithmetic, register_machine, tape
from starsim_jax.lowering.user_functions.jaxprs import trace
from starsim_jax.program.agent_formulas import elementary, functions_spelled_out
from starsim_jax.program.agent_nodes import column, less
from starsim_jax.program.nodes import ZERO, Varies, evaluate, leaf, operation, static, walk
from starsim_jax.program.operations import OPERATIONS

INF, NAN = math.inf, math.nan
NATIVE = [name for name, each in OPERATIONS.items() if each.is_native_arithmetic]
# An agent's `less` is spelled with `at_least`.
OF_AGENTS = sorted({OPERATIONS[name].for_agents or name for name in NATIVE} - {"less"})
UNARY = ("inverse", "exp", "log", "cos", "tanh", "floor", "log1p", "not_negative", "hazard_of_chance")
SPECIAL = (0.0, 1.0, -1.0, 0.5, -2.5, 2.0, 1 - 1e-10, 1 - 1e-8, INF, -INF, NAN)
# XLA flushes subnormal numbers to zero.
finite = st.floats(-30, 30).map(lambda x: round(x, 6) + 0.0)
numbers = st.sampled_from(SPECIAL) | finite


def arity(name):
    return 1 if name in UNARY else 3 if name.endswith("where") else 2


def by_numpy(name, operands):
    with np.errstate(all="ignore"):
        return OPERATIONS[name](None, *map(np.asarray, operands[: arity(name)]))


@functools.cache
def by_jax(name):
    return jax.jit(lambda operands: OPERATIONS[name](None, *operands[: arity(name)]))


@numba.njit(error_model="numpy")
def by_agents(op, a, b, c, out):
    arithmetic.operate_on_all(op, out, a, b, c, len(out))


@numba.njit(error_model="numpy")
def _run_tape(values, code):
    register_machine.run(register_machine.Machine(values, code, code, 1e-12), 0, 1, 0)


def by_tape(op, operands):
    size = operands.shape[1]
    values = np.concatenate([np.zeros(size), *operands])
    _run_tape(values, np.array([op, 0, size, 2 * size, 3 * size, size, tape.NONE, 0], np.int32))
    return values[:size]


@numba.njit(error_model="numpy")
def bounds(op, a, b, c):
    return arithmetic.bounds(op, a, b, c)


@numba.njit(error_model="numpy")
def partial_derivatives(op, a, b, out):
    return arithmetic.partial_derivatives(op, a, b, out)


def assert_evaluators_agree(operands):
    for name in NATIVE:
        op, expected, swept = OPERATIONS[name].opcode, by_numpy(name, operands), np.empty(operands.shape[1])
        by_agents(op, *operands, swept)
        for label, found in dict(jax=by_jax(name)(operands), agents=swept, tape=by_tape(op, operands)).items():
            np.testing.assert_allclose(found, expected, rtol=1e-13, err_msg=f"{name} by {label}")


@pytest.mark.parametrize(
    ("name", "operands", "expected"),
    [
        ("multiply", (0.0, INF), NAN),
        ("strong_multiply", (0.0, INF), 0.0),
        ("strong_multiply", (NAN, 0.0), 0.0),
        ("strong_multiply", (NAN, 2.0), NAN),
        ("power", (-4.0, 0.5), NAN),
        ("power_of_count", (-4.0, 0.5), 0.0),
        ("power_of_count", (0.0, NAN), NAN),
        ("inverse", (0.0,), 0.0),
        ("at_least", (1 - 1e-10, 1.0), 1.0),
        ("less", (1 - 1e-10, 1.0), 0.0),
        ("at_least", (INF, INF), 1.0),
        ("at_least", (NAN, 1.0), 0.0),
        ("less", (NAN, 1.0), 0.0),
        ("strict_at_least", (NAN, 1.0), NAN),
        ("where", (NAN, 2.0, 3.0), 2.0),
        ("strict_where", (NAN, 2.0, 3.0), NAN),
        ("bin", (NAN, [0.0, 1.0]), NAN),
    ],
)
def test_values_at_the_edges(name, operands, expected):
    np.testing.assert_equal(float(by_numpy(name, operands)), expected)


def test_each_opcode_is_one_operation():
    assert len({OPERATIONS[name].opcode for name in NATIVE}) == len(NATIVE)


@pytest.mark.slow
def test_evaluators_agree_on_zeros_infinities_and_nan():
    assert_evaluators_agree(np.array(list(itertools.product(SPECIAL, repeat=3))).T.copy())


@pytest.mark.slow
@settings(max_examples=30, deadline=None)
@given(st.lists(st.tuples(numbers, numbers, numbers), min_size=11, max_size=11))
def test_evaluators_agree(rows):
    assert_evaluators_agree(np.array(rows).T.copy())


@pytest.mark.slow
@settings(max_examples=100, deadline=None)
@given(st.lists(st.lists(st.sampled_from(SPECIAL[:6]) | finite, min_size=3, max_size=3), min_size=3, max_size=3))
def test_bounds_hold_every_value_between(rows):
    points = np.sort(rows)
    for name in OF_AGENTS:
        low, high = bounds(OPERATIONS[name].opcode, *points[:, ::2].copy())
        values = by_numpy(name, np.meshgrid(*points))
        # The kernel reads NaN at either end as no bound.
        if low <= high:
            assert not np.any((values < low - 1e-12 * abs(low)) | (values > high + 1e-12 * abs(high))), name


@pytest.mark.slow
@pytest.mark.parametrize("name", NATIVE)
def test_native_derivatives_are_those_of_jax(name):
    for operands in np.array([[0.7, 1.9, 0.3], [2.5, -0.4, 1.2]]):
        found = partial_derivatives(OPERATIONS[name].opcode, *operands[:2], float(by_numpy(name, operands)))
        np.testing.assert_allclose(found, jax.grad(by_jax(name))(operands), rtol=1e-12)


@pytest.mark.parametrize("name", [*NATIVE, "log1p", "not_negative", "hazard_of_chance"])
def test_an_agents_formula_has_the_value_of_the_operation(name):
    columns = [column(label, ZERO) for label in "abc"[: arity(name)]]
    formula = elementary(less(*columns) if name == "less" else operation(name, *columns), name)
    assert {node.op for node in walk([formula])} <= {*OF_AGENTS, "own", "static"}
    operands = np.array(list(itertools.product((1e-20, 0.3, 1.0, 2.0), repeat=3))).T
    with np.errstate(all="ignore"):
        found = evaluate(formula, dict(zip(columns, operands, strict=False)))
    np.testing.assert_allclose(found, by_numpy(name, operands), rtol=1e-13)


@pytest.mark.parametrize(
    "compare", [jnp.less, jnp.less_equal, jnp.greater, jnp.greater_equal, jnp.equal, jnp.not_equal]
)
def test_a_function_of_the_counts_compares_as_it_does_in_jax(compare):
    counts = [leaf("count", (0, state), varies=Varies.WITH_COUNTS) for state in range(2)]
    function, constants = trace(lambda a, b: [jnp.where(compare(a, b), 2.0, 3.0)], [(), ()])
    call = operation("call", *counts, *map(static, constants), data=function, shape=())
    output = operation("output", call, data=0, shape=())
    operands = np.array(list(itertools.product((0.0, 1.0, INF, -INF, NAN), repeat=2))).T
    found = evaluate(functions_spelled_out([output])[output], dict(zip(counts, operands, strict=True)))
    np.testing.assert_array_equal(found, np.where(compare(*operands), 2.0, 3.0))


@pytest.mark.parametrize("solver", ["ode", "gillespie"])
def test_a_ratio_of_empty_states_is_not_above_a_limit(solver):
    S, I, R, D = ss.states("S I R D")
    rate = ss.apply(lambda dead, recovered: jnp.where(dead / recovered > 0.5, 1.0, 0.0), D.n, R.n)
    disease = ss.Disease(S >> I @ rate, I >> R @ ss.perday(0.1), I >> D @ ss.perday(0.1), init_n=0)
    results = ss.Sim(disease, total_pop=100, stop=3, solver=solver).run().results
    assert results["S"].values[-1] == 100
