"""What holds for any model."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import starsim_jax as ss

STATES = ss.states("S E I R")
rates = st.floats(0.01, 5)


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
def models(draw):
    members = {f"move{i}": each for i, each in enumerate(draw(st.lists(transitions(), min_size=1, max_size=4)))}
    options = {"dt": draw(st.sampled_from([1, 7])), "stop": 28}
    if draw(st.booleans()):
        sizes = dict(zip([0, 1, 50], [1000, draw(st.sampled_from([0, 10, 1e7])), 500], strict=True))
        options |= {"stratify": {"age": sizes}, "aging": draw(st.booleans())}
    return members, options


def build(members, options):
    return ss.Sim(ss.Disease(*STATES, name="any", init=dict(I=0.01), **members), **options).model


@pytest.mark.usefixtures("quick_compile")
@settings(max_examples=15)
@given(models())
def test_people_are_conserved_and_nothing_is_negative(model):
    results = build(*model)()
    assert results.ok
    assert all((leaf >= 0).all() for leaf in jax.tree.leaves(results.arrays))
    people = sum(results[state.name].values for state in STATES)
    np.testing.assert_allclose(people, people[0], rtol=1e-9)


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


@pytest.mark.usefixtures("quick_compile")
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
