"""What holds for any model."""

import gc
import os

import jax
import numpy as np
import pytest
from hypothesis import assume, given, seed, settings
from hypothesis import strategies as st

import starsim_jax as ss

STATES = ss.states("S E I R")
rates = st.floats(0.01, 5)
# Each example compiles, so a longer search is made on request.
EXAMPLES = int(os.environ.get("EXAMPLES", 5))


@st.composite
def transitions(draw):
    source, dest, other = draw(st.permutations(STATES))[:3]
    timing = draw(
        st.one_of(
            st.fixed_dictionaries({"rate": rates}),
            st.fixed_dictionaries({"rate": rates.map(lambda beta: beta * STATES[2])}),
            st.fixed_dictionaries({"rate": rates.map(lambda x: ss.timeseries([0, 3.3, 9], [x, 0, 1], step=True))}),
            st.fixed_dictionaries({"dur": st.floats(0.5, 20), "stages": st.integers(1, 3)}),
        )
    )
    return ss.Transition(
        source, draw(st.sampled_from([dest, {dest: 0.3, other: None}, {dest: 0.5, ss.stay: None}])), **timing
    )


@st.composite
def models(draw, largest=1e7):
    members = {f"move{i}": each for i, each in enumerate(draw(st.lists(transitions(), min_size=1, max_size=4)))}
    options = {"dt": draw(st.sampled_from([1, 7])), "stop": 28}
    if draw(st.booleans()):
        sizes = dict(zip([0, 1, 50], [1000, draw(st.sampled_from([0, 10, largest])), 500], strict=True))
        options |= {"stratify": {"age": sizes}, "aging": draw(st.booleans())}
    return members, options


def declare(members, options):
    return ss.Sim(ss.Disease(*STATES, name="any", init=dict(I=0.01), **members), **options)


def build(members, options):
    return declare(members, options).model


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["ode", "binomial", "tau", "gillespie", "abm"])
def test_people_are_conserved_nothing_is_negative_and_saving_changes_nothing(solver, tmp_path):
    @seed(solver)
    @settings(max_examples=EXAMPLES * (3 if solver == "ode" else 1))
    @given(models(largest=1e7 if solver in ("ode", "binomial", "tau") else 2000))
    def holds(model):
        try:
            sim = declare(model[0], model[1] | dict(solver=solver)).run()
        except ss.CapabilityError as error:
            # Agents cannot start one dwell time again while another runs on.
            assume(solver != "abm" or "after ss.stay" not in str(error))
            raise
        results = jax.device_get(sim.results)
        assert all((leaf >= 0).all() for leaf in jax.tree.leaves(results.arrays))
        people = sum(results[state.name].values for state in STATES)
        np.testing.assert_allclose(people, sim.model.pars["total_pop"], rtol=1e-9 * (solver == "ode"))
        ss.save(tmp_path / "sim.ssj", sim)
        loaded = ss.load(tmp_path / "sim.ssj")
        assert loaded.notes == sim.notes
        for again in (loaded, loaded.new().run()):
            np.testing.assert_equal(jax.device_get(again.results.arrays), results.arrays)

    holds()


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["ode", "abm"])
def test_a_loop_of_sims_compiles_once_and_keeps_nothing(solver, compilations):
    def run(seeds):
        for each in seeds:
            network = ss.StaticNet(n_contacts=3, seed=each) if solver == "abm" else None
            sir = ss.SIR(beta=lambda t, each=each: 0.1 + 1e-3 * each * t, dur_inf=2 + each, init_n=1 + each)
            ss.Sim(sir, network, total_pop=500, stop=5, rand_seed=each).run()
        gc.collect()
        return len(compilations), len(jax.live_arrays()), len(gc.get_objects())

    settled, later = run(range(5)), run(range(5, 35))
    assert later[:2] == settled[:2] and later[2] - settled[2] < 30


@pytest.mark.slow
@settings(max_examples=8)
@given(models(), st.randoms())
def test_the_order_of_declaration_does_not_matter(model, random):
    members, options = model
    first, second = (
        build(members, options)(),
        build(dict(random.sample(list(members.items()), len(members))), options)(),
    )
    for name in first:
        np.testing.assert_allclose(first[name], second[name], atol=1e-7 * float(first["S"][0]))


@pytest.mark.slow
@settings(max_examples=6)
@given(models())
def test_forward_and_reverse_derivatives_agree(model):
    model = build(*model)

    def outcome(pars):
        results = model(pars)
        return results["I"].values[2] + results["move0"].values[1]

    gradient = jax.grad(outcome)(model.pars)
    forward = jax.jvp(outcome, (model.pars,), (model.pars,))[1]
    terms = np.array([np.vdot(gradient[name], value) for name, value in model.pars.items()])
    np.testing.assert_allclose(terms.sum(), forward, atol=1e-9 * abs(terms).sum())


@given(st.floats(0.11, 20), st.floats(1e-8, 0.5))
def test_the_final_size_relation(beta, seeded):
    results = ss.Sim(ss.SIR(beta=beta, init_prev=seeded), stop=5600, dt=7).model()
    attack = results.sir.R.values[-1] / 1e4
    np.testing.assert_allclose(attack, 1 - (1 - seeded) * np.exp(-10 * beta * attack), rtol=1e-5)
