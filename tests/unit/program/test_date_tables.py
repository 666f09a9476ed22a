"""An ODE's run that is passed another sim's dates is that sim's run."""

import jax
import numpy as np
import pytest

import starsim_jax as ss
from starsim_jax.program.date_tables import date_tables
from starsim_jax.program.nodes import evaluate
from starsim_jax.solvers.model import run_up_to


def modified(start, stop=None, **options):
    change = ss.modify("beta", add=ss.par(-0.1, name="change"), when=ss.schedule(start=start, stop=stop))
    return ss.Sim(ss.SIR(beta=ss.random_walk(0.3, 0.1, every=7)), interventions=change, stop=35, **options)


def delivered(day):
    disease = ss.SIR(beta=ss.timeseries([0, day + 2, 33], [0.3, 0.5, 0.2]))
    return ss.Sim(disease, interventions=ss.Delivery(disease.S >> disease.R, when=day, coverage=0.3), stop=35)


def dates_of(sim):
    return tuple(evaluate(each, {}) for each in date_tables(sim.model.program))


def test_the_tables_are_the_dates_that_cut_no_step_and_not_a_walks_calendar():
    assert [each.tolist() for each in dates_of(modified(9, 50.5))] == [[9, 50.5]]
    assert dates_of(modified(9.5)) == ()


@pytest.mark.slow
@pytest.mark.parametrize(
    "sims",
    [
        lambda: [modified(*days, burn_in=2) for days in ((9, 20), (14, 15), (-5, 60), (0, 35))],
        lambda: [delivered(day) for day in (9, 20)],
    ],
)
def test_one_compiled_run_gives_the_results_of_any_dates(sims):
    first, *others = sims()
    run = jax.jit(lambda dates: run_up_to(first.model, None, dates).arrays)
    for sim in others:
        for found, own in zip(*map(jax.tree.leaves, (run(dates_of(sim)), sim.model().arrays)), strict=True):
            np.testing.assert_allclose(found, own, rtol=1e-11, atol=1e-11)


@pytest.mark.slow
def test_a_value_that_is_out_of_range_for_one_step_fails_the_run_unless_that_is_over():
    model = modified(9, 20).model.with_pars({"change": -0.3001})
    is_ok = jax.jit(lambda last, *dates: run_up_to(model, last, (jax.numpy.array(dates, float),)).ok)
    cases = {(35, 9, 10): False, (35, 34, 35): False, (35, -3, 1): False, (35, 35, 40): True, (35, -3, 0): True}
    cases |= {(10, 9, 10): False, (10, 10, 11): True}
    assert {each: bool(is_ok(*each)) for each in cases} == cases
