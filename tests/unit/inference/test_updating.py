"""`fit.update`: how the new data are read, where the fit starts, and where it ends."""

import numpy as np
import pandas as pd
import pytest
from builders import A, B, decaying

import starsim_jax as ss
from starsim_jax.inference.updating import carried_over, with_newer_data

DAYS, COUNTS = np.arange(1, 9), np.array([82, 65, 57, 41, 39, 27, 26, 17])


def frame(days):
    north = pd.DataFrame(dict(day=DAYS, region="North", Left=COUNTS))[:days]
    return pd.concat([north, north.assign(region="South", Left=1)])


def newer(data, given, stop=None, **options):
    return with_newer_data(ss.Sim(decaying(), total_pop=100, data=data, stop=stop), given, options)


def observed(sim):
    return sim.comparisons()[0].observed.values.tolist()


def test_new_data_are_read_as_the_old_were():
    where, aliases = dict(region="North"), dict(A="Left")
    for old in (
        ss.SimData(frame(4), aliases, True, where=where),
        ss.SimData(ss.table(frame(4), where=where), aliases, True),
    ):
        later = newer(old, frame(6))
        assert observed(later) == COUNTS[:6].tolist() and later.scenario.timeline.stop == 6
        assert observed(with_newer_data(later, frame(7), dict(where=dict(region="South")))) == [1] * 7
    assert [newer(old, frame(6), stop).scenario.timeline.stop for stop in (4, 20)] == [6, 20]
    with pytest.raises(ValueError, match="cannot tell how to read 2"):
        newer(old, [frame(6), frame(6)])
    with pytest.raises(TypeError, match="stop= is for reading a file"):
        with_newer_data(later, old, dict(stop=3))


def test_a_line_list_stays_one_and_an_old_end_is_refused():
    cases = dict(onset=[1, 1, 2, 2, 3, 4], known=[1, 2, 2, 4, 3, 4], kind=list("aabaaa"))
    old = ss.linelist(cases, "leaving", "onset", "known", as_of=2, where=dict(kind="a"))
    assert observed(newer(old, cases, as_of=3)) == [2, 0, 1] and observed(newer(old, cases, as_of=4)) == [2, 1, 1, 1]
    with pytest.raises(ValueError, match="read with as_of=2, which would leave out the newer"):
        newer(old, cases)


def test_a_saved_sim_reads_new_data_only_if_it_has_all_the_options(tmp_path):
    def loaded(data):
        ss.save(tmp_path / "sim.ssj", ss.Sim(decaying(), total_pop=100, data=data))
        return ss.load(tmp_path / "sim.ssj")

    frame(4).to_csv(path := tmp_path / "old.csv", index=False)
    whole = loaded(ss.SimData(path, dict(A="Left"), True, where=dict(region="North")))
    assert observed(with_newer_data(whole, frame(5), {})) == COUNTS[:5].tolist()
    spent = loaded(ss.SimData(ss.table(path, where=dict(region="North")), dict(A="Left"), True))
    with pytest.raises(ValueError, match="does not hold all the options"):
        with_newer_data(spent, frame(5), {})


@pytest.mark.slow
def test_an_updated_walk_has_more_steps_and_the_best_point_of_a_fresh_fit(tmp_path):
    walk = ss.random_walk(ss.par(0.3, bounds=[0, 1]), std=0.2, every=2)
    sim = ss.Sim(ss.Disease(A >> B @ walk), total_pop=100, data=dict(t=DAYS[:5], A=COUNTS[:5]))
    fit, data = sim.fit(likelihood=ss.poisson()), dict(t=DAYS, A=COUNTS)
    ss.save(tmp_path / "fit.ssj", fit)
    later, fresh = ss.load(tmp_path / "fit.ssj").update(data), sim.new(data=data).fit(likelihood=ss.poisson())
    posterior = later._found.posterior
    start = posterior.constrain(carried_over(fit._found, posterior.space, None)[0])
    np.testing.assert_allclose([start["rate"], *start["rate_steps"]], [fit.pars["rate"], *fit.pars["rate_steps"], 0])
    ss.save(tmp_path / "fit.ssj", later)
    for name, value in ss.load(tmp_path / "fit.ssj").resume().pars.items():
        np.testing.assert_allclose(later.pars[name], fresh.pars[name], atol=1e-4)
        np.testing.assert_allclose(value, fresh.pars[name], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["laplace", "nuts", "lbfgs", "search"])
def test_an_update_finds_the_distant_mode_that_revised_data_favour(method):
    """One series fixes the root but for its sign. The other gives the sign, and is revised."""
    settings = dict(method=method) | (dict(chains=2) if method == "nuts" else {})
    root = ss.par(1, prior=ss.normal(0, 8), bounds=[-10, 10], name="root")
    disease = ss.Disease(square=ss.outside >> A @ (1 + root**2), line=ss.outside >> B @ (30 + 3 * root))
    fit = ss.Sim(disease, data=dict(t=[1], square=[50], line=[51])).fit(likelihood=ss.normal(std=1), **settings)
    later = fit.update(dict(t=[1], square=[50], line=[9]))
    assert [fit.pars["root"], later.pars["root"]] == pytest.approx([7, -7], abs=0.05)


def two_roots(declared, line, **options):
    """As above, with the roots at 4 and -4."""
    root = ss.par(declared, bounds=[-6, 6], name="root")
    disease = ss.Disease(square=ss.outside >> A @ (20 * root**2), line=ss.outside >> B @ (70 + 10 * root))
    return ss.Sim(disease, data=dict(t=[1], square=[320], line=[line]), **options)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::starsim_jax.FitWarning")
@pytest.mark.parametrize(
    "solver, settings",
    [
        ("ode", dict(method="adam")),
        ("ode", dict(method="search", steps=3)),
        ("binomial", dict(method="if2", particles=100, iterations=15, steps=0, starts=1)),
        ("binomial", dict(method="pmcmc", particles=100, chains=1, warmup=40, draws=40)),
    ],
)
def test_an_update_is_no_worse_than_a_fresh_fit_or_than_the_last_point(solver, settings):
    """These searches stay in the mode of their start. The last fit is in one, and the declared value in the other."""
    arguments = dict(likelihood=ss.normal(std=10), **settings)
    last = two_roots(4, 110, solver=solver).fit(**arguments)
    last.declared = two_roots(-4, 110, solver=solver)
    found = [last.update(dict(t=[1], square=[320], line=[line])).pars["root"] for line in (30, 110)]
    assert found == pytest.approx([-4, 4], abs=0.5)
