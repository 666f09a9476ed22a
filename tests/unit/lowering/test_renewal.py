"""`ss.library.Renewal`, against the renewal equation in a few lines of NumPy."""

import re

import jax
import numpy as np
import pytest
from scipy import optimize, stats

import starsim_jax as ss
from starsim_jax.backend.native.draws import Stream
from starsim_jax.library import Renewal
from starsim_jax.model import families
from starsim_jax.program.dwell_times.generation_times import chances_by_period
from starsim_jax.solvers.stochastic.random_moves import Mode, Sampler

CHANCES = np.array([0, 0.1, 0.3, 0, 0.4, 0.2])


def growth(R, chances=CHANCES):
    return optimize.brentq(lambda r: R * chances @ np.exp(-r * np.arange(len(chances))) - 1, -3, 3, xtol=1e-15)


def recurrence(Rt, seeds, people=None, chances=CHANCES):
    """Daily infections. Before the start they grew steadily, and `seeds` of them have yet to infect anyone."""
    left = people - seeds if people else 1
    past = np.exp(-growth(Rt[0] * left / (people or 1), chances) * np.arange(len(chances) - 1))
    infections = list(past[::-1] * seeds / (past @ (1 - np.cumsum(chances)[:-1])))
    for R in Rt:
        expected = R * np.dot(chances[:0:-1], infections[1 - len(chances) :])
        infections.append(left * -np.expm1(-expected / people) if people else expected)
        left -= infections[-1] if people else 0
    return np.array(infections[len(past) :])


def run(disease, **options):
    return ss.Sim(disease, verbose=0, **options).run().results


RT = np.repeat([1.8, 0.7, 1.3], 14)
STEPS = ss.timeseries([0, 14, 28], RT[::14], step=True)


def test_renewal_equals_a_plain_recurrence():
    results = run(Renewal(STEPS, CHANCES, depletion=False, init_n=50), stop=42)
    np.testing.assert_allclose(results["infection"].values[1:], recurrence(RT, 50), rtol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "days", "within"),
    [
        ({}, 1, 1e-11),
        (dict(dt=7), 7, 1e-11),
        (dict(dt=0.5), 1, 1e-11),
        (dict(solver=ss.solvers.ode("rk4", substeps=4)), 1, 1e-8),
    ],
)
def test_it_uses_up_the_susceptible_at_any_dt(options, days, within):
    results = run(Renewal(STEPS, CHANCES, init_n=50), stop=42, total_pop=2000, **options)
    infections = np.reshape(results["infection"].values[1:], (42 // days, -1)).sum(1)
    np.testing.assert_allclose(infections, recurrence(RT, 50, 2000).reshape(-1, days).sum(1), rtol=within)


@pytest.mark.parametrize(
    ("family", "args", "true"),
    [
        (families.Gamma, dict(mean=3.0, std=1.5), stats.gamma(4, scale=0.75)),
        (families.Weibull, dict(shape=2.8, scale=5.7), stats.weibull_min(2.8, scale=5.7)),
        (families.Exponential, dict(mean=6.0), stats.expon(scale=6)),
    ],
)
def test_whole_days_keep_the_mean_and_the_growth_of_a_distribution(family, args, true):
    chances = np.append(0, jax.jit(lambda: chances_by_period((family, tuple(args), 100, 0), 1.0, *args.values()))())
    assert chances.min() > -1e-15 and chances @ np.arange(101) == pytest.approx(true.mean(), rel=1e-4)
    for R in (1.2, 2):
        exact = optimize.brentq(lambda r, R=R: R * true.expect(lambda t: np.exp(-r * t)) - 1, 0.01, 1, xtol=1e-6)
        assert growth(R, chances) == pytest.approx(exact, rel=0.01)


@pytest.mark.slow
def test_places_start_with_no_transient_in_any_outcome_and_are_saved(tmp_path):
    disease = Renewal(
        ss.by(place=[1.5, 0.9]),
        4.25,
        depletion=False,
        cases=lambda infection: ss.outcome(0.5 * infection, delay=ss.gamma(mean=9, std=4)),
        beds=lambda infection: ss.outcome(0.1 * infection, delay=3, dur=ss.gamma(mean=5, std=2)),
    )
    sim = ss.Sim(disease, stratify=dict(place=dict(a=1e4, b=3e4)), stop=10, verbose=0).run()
    rates = [growth(R, np.array([0, 0, 0, 0, 0.75, 0.25])) for R in (1.5, 0.9)]
    for name, first in (("infection", 1), ("cases", 1), ("beds", 0)):
        found = np.diff(np.log(sim.results[name].by("place").values[first:]), axis=0)
        np.testing.assert_allclose(found, np.broadcast_to(rates, found.shape), atol=1e-7)
    np.testing.assert_allclose(sim.results["Rt"].by("place").values[3], [1.5, 0.9], rtol=1e-9)
    ss.save(tmp_path / "sim", sim)
    loaded = ss.load(tmp_path / "sim").new()
    np.testing.assert_array_equal(loaded.run().results["cases"].values, sim.results["cases"].values)
    # Each place has seeds of its own to fit.
    assert loaded.model.pars["renewal.init_n"].tolist() == [10, 10]


@pytest.mark.slow
def test_the_gradient_is_that_of_differences():
    time = ss.gamma(mean=ss.par(5, bounds=[3, 8]), std=ss.par(2, bounds=[1, 3], name="spread"))
    disease = Renewal(ss.random_walk(1.4, 0.2, every=7), time, cases=lambda infection: ss.outcome(infection, delay=2.5))
    model = ss.Sim(disease, stop=21).model
    assert "renewal.Rt_walk" in [each.full_name for each in model.program.readouts]
    start = {name: model.pars[f"renewal.{name}"] for name in ("Rt", "Rt_steps", "generation_time", "spread", "init_n")}
    both = jax.jit(jax.value_and_grad(lambda pars: model(pars)["cases"].values.sum()))
    for name, slope in both(start)[1].items():
        above, below = (both(start | {name: start[name] + step})[0] for step in (1e-5, -1e-5))
        assert float(slope.sum()) == pytest.approx(float(above - below) / 2e-5, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["binomial", "gillespie"])
def test_random_runs_are_poisson_about_the_recurrence_and_die_out_as_poisson_offspring_do(solver):
    disease = Renewal(
        1.5, CHANCES, depletion=False, init_n=50, cases=lambda infection: ss.outcome(0.5 * infection, delay=3)
    )
    model, keys = ss.Sim(disease, stop=10, solver=solver).model, jax.random.split(jax.random.key(0), 1000)
    runs = jax.jit(lambda seeds: jax.vmap(lambda key: model(dict(init_n=seeds), key=key))(keys))
    results, expected = runs(50.0), recurrence(np.full(10, 1.5), 50)
    for name, mean in (("cases", expected * 0.5 * np.exp(-3 * growth(1.5))), ("infection", expected)):
        values = np.asarray(results[name].values[:, 1:])
        assert np.all(values % 1 == 0)
        assert np.all(abs(values.mean(0) - mean) < 4 * stats.sem(values))
    given_past = 1.5 * values[:, -6:-1] @ CHANCES[:0:-1]
    squares = (values[:, -1] - given_past) ** 2 / given_past
    assert abs(squares.mean() - 1) < 4 * stats.sem(squares)
    # A line has died out if its generations do. One that is still going has the chance `q` for each of its cases.
    q, one = optimize.brentq(lambda q: np.exp(1.5 * (q - 1)) - q, 0, 0.9), runs(1.0)
    dying = q ** np.asarray(one["E"].values + one["I"].values)[:, -1]
    assert abs(dying.mean() - q) < 4 * stats.sem(dying)


@pytest.mark.slow
def test_rounding_at_random_keeps_running_totals_and_has_an_unbiased_score():
    def draw(scale, key):
        sampler = Sampler(Mode.SCORED, Stream(key))
        whole = sampler.rounded("any", scale * means)
        return sampler.log_chance, whole

    means = np.array([0.3, 2.45, 0, 1.6])
    keys = jax.random.key_data(jax.random.split(jax.random.key(0), 4000))
    score, whole = jax.device_get(jax.jit(jax.vmap(jax.grad(draw, has_aux=True), (None, 0)))(1.0, keys))
    assert np.all(abs(np.cumsum(whole - means, 1)) < 1)
    for each in (whole, score[:, None] * whole):
        assert np.all(abs(each.mean(0) - means) <= 4 * stats.sem(each))


@pytest.mark.slow
def test_a_long_delay_reports_all_of_its_past_and_seeds_need_no_population():
    def late(infection):
        return ss.outcome(infection, delay=ss.gamma(mean=100, std=30))

    results = run(Renewal(1.0, CHANCES, depletion=False, init_n=33e3, cases=late), stop=3, total_pop=100)
    np.testing.assert_allclose(results["cases"].values[1:], 33e3 / (CHANCES @ np.arange(6)), rtol=1e-6)


@pytest.mark.slow
def test_an_Rt_whose_growth_whole_days_would_miss_is_refused():
    """For this generation time, daily steps grow 0.6% too slowly at an Rt of 2, and 2.4% at 3."""
    time = ss.gamma(mean=5, std=5)
    with pytest.raises(ValueError, match="miss the growth rate") as caught:
        run(Renewal(3.0, time), stop=3)
    assert 2 < 3 / float(re.search(r"factor of ([\d.]+\d)", str(caught.value))[1]) < 2.6
    later = ss.timeseries([0, 7], [1.5, 3], step=True)
    for Rt in (later, later * ss.par(1.0, bounds=[0, 2], name="level")):
        with pytest.raises(ValueError, match="miss the growth rate"):
            run(Renewal(Rt, time), stop=14)
    # Half on each of two days grows 1.4% too fast at an Rt of 2, and 0.5% at 1.3.
    assert [bool(ss.Sim(Renewal(1.3, 2.5), stop=3).model(dict(Rt=Rt)).ok) for Rt in (1.3, 2.0)] == [True, False]


@pytest.mark.slow
def test_the_limit_on_growth_spares_ordinary_diseases_and_cuts_no_posterior():
    for Rt, time in ((3, ss.gamma(mean=3, std=1.5)), (18, ss.gamma(mean=12, std=3)), (18, ss.gamma(12, 0.1)), (18, 2)):
        assert ss.Sim(Renewal(Rt, time), stop=3).model is not None
    sims = [ss.Sim(Renewal(ss.par(Rt, bounds=[1, 4]), ss.gamma(mean=5, std=5)), stop=3) for Rt in (1.5, 1.6)]
    assert sims[0].model(dict(Rt=3.0)).ok
    # Next week's estimate needs no compiling.
    assert sims[0].model.program.checks == sims[1].model.program.checks


@pytest.mark.slow
def test_a_fit_whose_Rt_passes_the_limit_finds_it_and_says_so():
    Rt = ss.timeseries([0, 4], [1, 2], step=True) * ss.par(1.1, bounds=[0.5, 3], name="level")
    disease = Renewal(Rt, ss.gamma(mean=5, std=5), depletion=False, init_n=1000)
    counts = np.round(ss.Sim(disease, stop=10).model(dict(level=1.6))["infection"].values[1:])
    data = ss.SimData(dict(t=np.arange(1, 11), infection=counts), cumulative=False)
    with pytest.warns(ss.FitWarning, match="At the fitted values: Steps of 1 days miss the growth rate"):
        fit = ss.Sim(disease, data=data, verbose=0).fit(likelihood=ss.poisson())
    assert not fit.converged and fit.pars["level"] == pytest.approx(1.6, rel=1e-3)


@pytest.mark.slow
def test_interventions_change_it_from_their_dates():
    vaccine = ss.vaccinate(ss.Vaccine(efficacy=1.0), when=28, coverage=0.5)
    masks = ss.modify("Rt", multiply=0.5, when=ss.schedule(start=14))
    results = run(Renewal(1.4, CHANCES, init_n=50), interventions=[masks, vaccine], stop=42, total_pop=1e12)
    np.testing.assert_allclose(
        results["infection"].values[1:], recurrence(np.repeat([1.4, 0.7, 0.35], 14), 50), rtol=1e-4
    )


@pytest.mark.parametrize(
    ("time", "options", "error", "cause"),
    [
        ([0.2, 0.8], {}, ValueError, "starts at day 0"),
        ([0, 3, 4], {}, ValueError, "must add to 1"),
        (0.4, {}, ValueError, "shorter than a step"),
        (4, dict(solver="abm"), ss.CapabilityError, "Agents cannot run"),
        (4, dict(networks=ss.MixingPool(n_contacts=5)), ValueError, "contacts would multiply"),
        (4, dict(dt=7, solver=ss.solvers.binomial(substeps=1)), ValueError, "do not fit dt"),
        (4, dict(pars=dict(every=2)), ValueError, "built for steps of 1 day"),
    ],
)
def test_what_it_cannot_mean_is_refused(time, options, error, cause):
    with pytest.raises(error, match=cause):
        run(Renewal(1.5, time), stop=14, **options)
