"""Models with many like states, deliveries or modifiers, which are run as arrays and loops."""

import itertools

import jax
import numpy as np
import pytest
from scipy.linalg import expm, expm_frechet

import starsim_jax as ss
from starsim_jax.solvers import run_state
from starsim_jax.solvers.between_steps import pulse_loop

RISKS = dict(low=6000, high=4000)


def rates_of(size):
    return np.random.default_rng(0).uniform(1, 3, size)


def chain(size, beta=None, **options):
    """Everyone starts in the first of a chain of states or, with `beta`, is infected into the second."""
    first, *later = states = ss.states(" ".join(f"X{i}" for i in range(size + 1)))
    moves = {f"t{i}": ss.Transition(a, b, rates_of(size)[i]) for i, (a, b) in enumerate(itertools.pairwise(states))}
    if beta is not None:
        moves |= dict(t0=ss.Transition(first, later[0], beta * sum(later[:-1])), init_n=50)
    return ss.Sim(ss.Disease(**moves, name="chain"), total_pop=1e4, stop=8, verbose=0, **options)


def campaigns(size, **options):
    """Moves to a place and back, several on some dates, where their order matters. Some have a capacity."""
    home, away = ss.states("home away")
    plan = [
        (i % 3 == 1, 0.1 + i / (2 * size), 1 + (7 * i) % 5, list(RISKS)[i % 2], 300 + i if i % 4 == 3 else None)
        for i in range(size)
    ]
    deliveries = [
        ss.Delivery(
            away >> home if is_back else home >> away,
            who=dict(risk=risk),
            when=[date],
            coverage=coverage,
            capacity=capacity,
            name=f"c{i}",
        )
        for i, (is_back, coverage, date, risk, capacity) in enumerate(plan)
    ]
    disease = ss.Disease(home, away, name="moves")
    return plan, ss.Sim(disease, interventions=deliveries, stratify=dict(risk=RISKS), stop=7, verbose=0, **options)


def test_a_long_chain_and_its_gradient_in_every_rate_are_those_of_the_matrix_exponential(monkeypatch):
    monkeypatch.setattr(run_state, "STACK_FROM", 0)
    model, rates, unit = chain(32).model, rates_of(32), np.eye(33)
    generators = [np.outer(unit[i], unit[i + 1] - unit[i]) for i in range(32)]
    generator = np.tensordot(rates, generators, 1)

    def late(pars):
        results = model(pars)
        return results["X15"].values[-1], results

    slopes, results = jax.jit(jax.grad(late, has_aux=True))(model.pars)
    wanted = 1e4 * np.array([expm(generator * t)[0] for t in range(9)])
    for i in range(32):
        assert abs(results[f"X{i}"].values - wanted[:, i]).max() < 1e-4 * wanted[:, i].max()
        assert results[f"t{i}"].values.sum() == pytest.approx(wanted[-1, i + 1 :].sum(), rel=1e-4)
    by_rate = 1e4 * np.array([expm_frechet(8 * generator, 8 * each)[1][0, 15] for each in generators])
    assert abs([slopes[f"chain.rate_t{i}"] for i in range(32)] - by_rate).max() < 1e-4 * abs(by_rate).max()
    assert "chain.t11" in model.problem(int(model({"rate_t11": -1, "rate_t17": -1}).status))


def test_many_campaigns_are_made_in_their_order():
    plan, sim = campaigns(36)
    people, reached = {risk: [size, 0.0] for risk, size in RISKS.items()}, np.zeros((36, 8))
    for i, (is_back, coverage, date, risk, capacity) in sorted(enumerate(plan), key=lambda item: item[1][2]):
        moved = reached[i, date + 1] = min(coverage * people[risk][is_back], capacity or np.inf)
        people[risk][is_back] -= moved
        people[risk][not is_back] += moved
    results = sim.run().results
    np.testing.assert_allclose([results[f"c{i}.reached"].values for i in range(36)], reached, atol=1e-8)
    np.testing.assert_allclose(results.away.by("risk").values[-1], [each[1] for each in people.values()])


def test_many_modifiers_of_one_rate_apply_in_their_order(monkeypatch):
    """Each sets, multiplies or adds for three days. Those that set come first, and those that multiply last."""
    monkeypatch.setattr(run_state, "STACK_FROM", 0)
    first, second = ss.states("first second")
    changes = [(("set", "multiply", "add")[i % 3], 0.01 * (i + 1) + (i % 3 == 1), i % 11) for i in range(33)]
    modifiers = [
        ss.modify("leaving", **{how: value}, when=ss.schedule(start=day + 1, stop=day + 4))
        for how, value, day in changes
    ]
    rates = np.full(15, 0.05)
    for wanted, change in (("set", lambda _, x: x), ("add", np.add), ("multiply", np.multiply)):
        for _, value, day in (each for each in changes if each[0] == wanted):
            rates[day + 1 : day + 4] = change(rates[day + 1 : day + 4], value)
    disease = ss.Disease(leaving=ss.Transition(first, second, 0.05), name="moves")
    sim = ss.Sim(disease, interventions=modifiers, total_pop=1e4, stop=15, verbose=0).run()
    np.testing.assert_allclose(sim.results["first"].values[1:], 1e4 * np.exp(-np.cumsum(rates)), rtol=1e-4)


@pytest.mark.parametrize("make", [lambda **x: chain(16, 0.8, **x), lambda **x: campaigns(16, **x)[1]])
def test_a_key_gives_the_same_run_as_one_flow_and_one_delivery_at_a_time(make, monkeypatch):
    model = make(solver=ss.solvers.binomial(substeps=1)).model

    def run():
        def whole(pars):
            return run_state.advance_state.__wrapped__(
                model, run_state.initial_state(model, {}, model.env(pars), key), 7
            )

        key = np.array([1, 2], np.uint32)
        return jax.tree.leaves(jax.jit(whole)(model.pars)[1])

    monkeypatch.setattr(run_state, "STACK_FROM", 0)
    together = run()
    monkeypatch.setattr(run_state, "STACK_FROM", np.inf)
    monkeypatch.setattr(pulse_loop, "MANY", np.inf)
    assert all(map(np.array_equal, together, run()))


def diseases(size, **options):
    return ss.Sim([ss.SIS(beta=0.2 + i / 100, name=f"d{i}") for i in range(size)], stop=5, **options)


@pytest.mark.parametrize(
    ("make", "solver"),
    [
        (lambda n, **x: chain(2 * n, 0.8, **x), "tau"),
        (lambda n, **x: campaigns(4 * n, **x)[1], "ode"),
        (diseases, "ode"),
    ],
)
def test_twice_the_size_adds_no_arithmetic_to_the_compiled_program(make, solver, monkeypatch):
    monkeypatch.setattr(run_state, "STACK_FROM", 16)
    small, large = (jax.jit(make(size, solver=solver).model).lower().as_text() for size in (16, 32))
    for operation in ("multiply", "select", "maximum"):
        assert 0 < large.count(f"stablehlo.{operation}") < 1.1 * small.count(f"stablehlo.{operation}")


@pytest.mark.parametrize(
    ("size", "groups", "solver", "is_stacked"),
    [(32, 3, "ode", False), (64, 1, "ode", True), (32, 4, "ode", True), (31, 4, "ode", False), (32, 1, "tau", True)],
)
def test_the_ode_of_few_groups_is_stacked_only_from_twice_the_flows(size, groups, solver, is_stacked):
    sim = chain(size, solver=solver, stratify=dict(risk={f"r{i}": 1 / groups for i in range(groups)}))
    assert run_state._gains_by_stacking(sim.model) == is_stacked


@pytest.mark.parametrize(("size", "days", "is_loop"), [(10, 1, True), (10, 5, False), (20, 5, True)])
def test_a_few_deliveries_that_are_mostly_due_are_not_a_loop(size, days, is_loop, monkeypatch):
    home, away = ss.states("home away")
    moves = [ss.Delivery(home >> away, when=list(range(days)), coverage=0.1, name=f"c{i}") for i in range(size)]
    model = ss.Sim(ss.Disease(home, away, name="moves"), interventions=moves, stop=6).model
    loops, in_one_loop = [], pulse_loop._in_one_loop
    monkeypatch.setattr(pulse_loop, "_in_one_loop", lambda *args: loops.append(args) or in_one_loop(*args))
    jax.eval_shape(model)
    assert bool(loops) == is_loop


def test_a_rate_may_add_up_hundreds_of_states():
    assert len(chain(300, 0.8).model.program.flows) == 300
