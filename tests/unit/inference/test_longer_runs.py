"""Projections are compiled to a later stop, which changes no result and serves the weeks that follow."""

import jax
import numpy as np
import pytest

import starsim_jax as ss
from starsim_jax.backend.workers import workers
from starsim_jax.inference.longer_runs import kept_of_runs, longer_model, one_run, whole_runs
from starsim_jax.inference.runner import Runner
from starsim_jax.solvers.model import run_size

KEYS = np.zeros((2, 2), np.uint32)


def reported(stop, **options):
    """At day 28, a longer run's trend has moved on."""
    S, I, R = ss.states("S I R")
    case = S >> I @ ss.autoregressive(ss.par(0.3, name="first"), 0.2, 0.5, every=7, name="trend") * I
    reports = ss.outcome(case, delay=ss.lognormal(mean=4, std=2))
    flu = ss.Disease(name="flu", case=case, recovery=I >> R @ 0.1, reports=reports, init_prev=0.01)
    return ss.Sim(flu, stop=stop, **options)


def delivered(stop):
    disease = ss.SIR(beta=ss.par(0.3, name="first"))
    rounds = ss.Delivery(disease.S >> disease.R, when=9, coverage=0.3)
    return ss.Sim(disease, interventions=rounds, stop=stop, dt=2, burn_in=4, stratify=dict(age={0: 4e3, 15: 6e3}))


def renewal(stop):
    Rt = ss.autoregressive(ss.par(0.3, name="first") * 6, 0.2, 0.5, every=5)
    cases = lambda infection: ss.outcome(infection, delay=ss.lognormal(mean=4, std=2))  # noqa: E731
    return ss.Sim(ss.library.Renewal(Rt=Rt, generation_time=[0, 0.3, 0.5, 0.2], cases=cases), stop=stop)


def draws(sim):
    rng = np.random.default_rng(0)
    return {
        name: rng.standard_normal((2, *x.shape)) if name.endswith("steps") else np.array([0.25, 0.4])
        for name, x in sim.model.pars.items()
        if name.endswith(("steps", "first"))
    }


def run(function, *args):
    with workers("runs", 2, False) as pool:
        return function(*args, KEYS, pool)


@pytest.mark.slow
@pytest.mark.parametrize("make", [reported, delivered, renewal])
def test_the_results_are_those_of_the_sims_own_model_and_a_later_stop_compiles_nothing(make, compilations):
    run(whole_runs, make(24), draws(make(24)))
    sim = make(28)
    values = draws(sim)
    compilations.clear()
    found = run(whole_runs, sim, values)
    assert not compilations
    expected = run(Runner(sim), values).results
    assert expected.ok.all() and jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, own in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, own, rtol=1e-10, atol=1e-10, strict=True)


@pytest.mark.slow
def test_one_run_at_a_later_stop_compiles_nothing_and_is_the_sims_own(compilations):
    one_run(reported(24))
    compilations.clear()
    found = one_run(sim := reported(28, pars=dict(trend_steps=[1, -1, 2, 1])))
    assert not compilations
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, rtol=1e-10, strict=True), found, sim.run().results)


@pytest.mark.slow
def test_a_function_of_the_results_sees_none_after_the_stop_and_a_failed_run_is_nan():
    sim = reported(28)
    values = draws(sim) | {"flu.first": np.array([0.3, -1])}
    total, status = run(kept_of_runs, sim, lambda x: x["reports"].values.sum(), ["flu.reports"], values)
    expected = run(Runner(sim), values).results
    assert status.tolist() == expected.status.tolist() and np.isnan(total[1])
    assert total[0] == pytest.approx(expected["reports"].values[0].sum(), rel=1e-12)


@pytest.mark.parametrize("options", [dict(until=500), dict(solver="binomial")])
def test_a_model_that_cannot_stand_still_is_compiled_to_its_own_stop(options):
    assert longer_model(reported(28)).program.timeline.stop == 42
    assert longer_model(reported(28, **options)) is None


@pytest.mark.slow
def test_a_renewal_process_that_needs_the_integrator_after_its_stop_is_compiled_to_its_own():
    disease = ss.library.Renewal(Rt=1.5, generation_time=[0, 0.5, 0.5])
    for start, has_horizon in ((35, True), (35.5, False)):
        sim = ss.Sim(disease, interventions=ss.modify("Rt", multiply=0.5, when=ss.schedule(start=start)), stop=28)
        assert (longer_model(sim) is not None) == has_horizon


def test_a_run_that_would_hold_too_much_is_compiled_to_its_own_stop(monkeypatch):
    sim = reported(28)
    monkeypatch.setattr(ss.options, "max_memory", 4 * 8 * run_size(longer_model(sim)))
    assert longer_model(sim) is not None and longer_model(sim, runs=2) is None
    ss.options.max_memory -= 1
    assert longer_model(sim) is None
