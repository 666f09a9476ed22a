"""Autoregressive trends, splines and Gaussian processes, against their closed forms."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import quad
from scipy.interpolate import BSpline

import starsim_jax as ss
from starsim_jax.inference.density import numpy_loss
from starsim_jax.inference.longer_runs import longer_model, one_run
from starsim_jax.inference.preparing import FitArguments, prepared
from starsim_jax.program import trend_paths
from starsim_jax.program.nodes import TIME, evaluate, walk

S, I, R = ss.states("S I R")
GROUPS = dict(place=dict(a=4e3, b=6e3, c=1e4), age={0: 0.25, 15: 0.75})
KINDS = {
    "level": lambda **more: ss.autoregressive(0.1, 0.3, 0.7, every=4, name="w", **more),
    "change": lambda **more: ss.autoregressive(0.1, 0.3, 0.7, of="change", every=4, name="w", **more),
    "spline": lambda **more: ss.spline(0.1, [3, 8, 10, 15], std=0.3, name="w", **more),
    "process": lambda **more: ss.gaussian_process(0.1, 0.3, ss.weeks(2), name="w", **more),
}


def decay(rate, **options):
    return ss.Sim(ss.Disease(recovery=I >> R @ rate, name="d"), **dict(stop=24) | options)


def steps_of(sim, seed=0):
    return np.random.default_rng(seed).standard_normal(np.shape(sim.lowered.values["d.w_steps"]))


def logs(sim, steps, times):
    """The logarithm of the trend over its start, from the rate's graph, with nothing compiled."""
    (node,) = sim.lowered.program.nodes("exp")
    env = {x: steps if x.op == "par" and x.data == "d.w_steps" else y for x, y in sim.lowered.env().items()}
    pieces = [each for each in walk([node]) if each.op == "piece"]

    def at(time):
        passed = {each: np.searchsorted(evaluate(each.args[0], {}), time, "right") for each in pieces}
        return evaluate(node.args[0], env | passed | {TIME: np.array(time, float)})

    return np.array([at(time) for time in times])


def covariance(sim, times):
    basis = np.array([logs(sim, row, times) for row in np.eye(len(steps_of(sim)))])
    return basis.T @ basis


def stationary(count, std, persistence):
    return std**2 * persistence ** abs(np.subtract.outer(*[np.arange(count)] * 2)) / (1 - persistence**2)


def matern(times, std, length):
    distance = np.sqrt(3) * abs(np.subtract.outer(times, times)) / length
    return std**2 * (1 + distance) * np.exp(-distance)


@pytest.mark.parametrize("persistence", [0.7, -0.5, 0.0])
def test_a_level_and_a_change_are_stationary_from_the_start(persistence):
    times = np.arange(0, 25, 4)
    level, change = (decay(ss.autoregressive(0.1, 0.3, persistence, x, 4, "w")) for x in ("level", "change"))
    np.testing.assert_allclose(covariance(level, times), stationary(7, 0.3, persistence), atol=1e-7)
    sums = np.tri(7, 6, -1)
    np.testing.assert_allclose(covariance(change, times), sums @ stationary(6, 0.3, persistence) @ sums.T, atol=1e-6)


def test_a_process_is_matern_at_its_knots_and_nearly_so_between():
    sim = decay(ss.gaussian_process(0.1, 0.3, 16, name="w"))
    knots, times = np.arange(0, 25, 4), np.arange(25)
    np.testing.assert_allclose(covariance(sim, knots), matern(knots, 0.3, 16), atol=1e-7)
    np.testing.assert_allclose(covariance(sim, times), matern(times, 0.3, 16), atol=0.01 * 0.3**2)


@settings(max_examples=20, deadline=None)
@given(st.floats(-1, 2.5))
def test_the_basis_is_the_cholesky_factor_for_any_length(power):
    basis = trend_paths.matern(None, np.eye(8), np.array(np.sqrt(3) / 10**power))
    np.testing.assert_allclose(basis, np.linalg.cholesky(matern(np.arange(8), 1, 10**power)), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize(
    ("length", "count"),
    [(28, 7), (ss.weeks(4), 7), (ss.par(ss.weeks(4), bounds=[1, 9]), 11), (ss.par(28, bounds=[1, 99]), 51), (2, 51)],
)
def test_the_knots_of_a_process_follow_its_length(length, count):
    assert len(steps_of(decay(ss.gaussian_process(0.1, 0.3, length, name="w")))) == count


@pytest.mark.parametrize(
    ("length", "prior"),
    [
        (ss.par(21, prior=ss.gamma(mean=21, std=7)), stats.gamma(9, scale=21 / 9)),
        (ss.par(ss.weeks(3), prior=ss.gamma(mean=3, std=ss.days(6))), stats.gamma(3.5**2, scale=6 / 3.5)),
        (ss.par(21, bounds=[4, None], prior=ss.gamma(mean=21, std=21)), stats.expon(4, 21)),
    ],
)
def test_the_knots_are_half_a_low_quantile_of_the_lengths_prior_apart(length, prior):
    sim = decay(ss.gaussian_process(0.1, 0.3, length, name="w"))
    assert len(steps_of(sim)) == 24 // (prior.ppf(0.01) // 2) + 3


def test_a_length_that_is_later_made_too_short_for_the_knots_is_refused():
    sim = decay(ss.gaussian_process(0.1, 0.3, 28, name="w"), data=dict(day=[24], I=[5]))
    assert len(steps_of(sim.new(pars=dict(w_length=14)))) == 7
    with pytest.raises(ValueError, match="may be 10 days, but its knots are 7 days apart"):
        sim.new(pars=dict(w_length=10)).init()
    with pytest.raises(ValueError, match="may be 5 days, but its knots are 7 days apart"):
        sim.fit(pars=dict(w_length=[5, 50]), likelihood=ss.poisson())


@pytest.mark.slow
def test_a_run_at_a_length_below_the_bound_that_spaced_the_knots_fails():
    model = decay(ss.gaussian_process(0.1, 0.3, ss.par(28, bounds=[14, 99]), name="w")).model
    assert [bool(ok) for ok in jax.vmap(lambda x: model(dict(w_length=x)).ok)(np.array([14.0, 10.0]))] == [True, False]


@pytest.mark.slow
def test_a_fit_whose_data_take_the_length_far_below_its_prior_has_a_problem():
    trend = ss.gaussian_process(1, 0.3, ss.par(21, prior=ss.lognormal(21, 7)), name="w")
    days = np.arange(25)
    data = dict(day=days, w=np.exp(0.5 * np.cos(np.pi * days / 4)))
    with pytest.warns(ss.FitWarning, match="w_length may be as short as .* knots 4 days apart"):
        fit = decay(trend, data=data).fit(likelihood=ss.normal(std=0.05), method="lbfgs", starts=1)
    assert fit.pars["w_length"] < 8 and not fit.converged and fit.sim.results.ok


@pytest.mark.parametrize(
    ("options", "knots"),
    [
        (dict(knots=ss.weeks(1)), np.arange(-21, 50, 7)),
        (dict(knots=[3, 8, 10, 15]), [-9, -6, -3, 0, 3, 8, 10, 15, 20, 25, 30, 35, 40]),
        (dict(knots=["2024-01-01", "2024-01-06", ss.weeks(1)], every=9), [-15, -10, -5, 0, 5, 7, 16, 25, 34, 43, 52]),
        (dict(knots=ss.weeks([1, 4, 5, 7, 8])), [-21, -14, -7, 0, 7, 28, 35, 49, 56]),
    ],
)
def test_a_spline_is_scipys(options, knots):
    sim, times = decay(ss.spline(0.1, std=0.3, name="w", **options), start="2024-01-01"), np.linspace(0, 24, 33)
    expected = BSpline(knots, np.cumsum([0, *0.3 * steps_of(sim)]), 3)(times)
    np.testing.assert_allclose(logs(sim, steps_of(sim), times), expected - expected[0], atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_a_later_stop_leaves_the_past_and_a_burn_in_holds_the_first_value(kind):
    short, long = decay(KINDS[kind](), stop=12), decay(KINDS[kind](), stop=40, burn_in=6)
    steps, times = steps_of(long), np.arange(-6, 13)
    past = logs(short, steps[: len(steps_of(short))], np.maximum(times, 0))
    np.testing.assert_allclose(logs(long, steps, times), past, atol=1e-12)
    assert np.ptp(past) > 0.01


@pytest.mark.parametrize(
    "make",
    [lambda x, **more: ss.autoregressive(0.1, 0.3, x, "change", 4, "w", **more),
     lambda x, **more: ss.gaussian_process(0.1, 0.3, ss.weeks(1) * x, 2, "w", **more)],
)  # fmt: skip
def test_each_group_has_its_own_steps_and_its_own_persistence_or_length(make):
    sim, times = decay(make(ss.by(age=[0.2, 0.9]), by="place"), stratify=GROUPS), np.arange(0, 24, 2.5)
    steps = steps_of(sim)
    for age, alone in enumerate(decay(make(x)) for x in (0.2, 0.9)):
        expected = np.transpose([logs(alone, own, times) for own in steps.T])
        np.testing.assert_allclose(logs(sim, steps, times)[..., age], expected, atol=1e-6)
    assert steps_of(decay(make(ss.by(place=[0.2, 0.5, 0.9])), stratify=GROUPS)).shape == steps.shape


@pytest.mark.parametrize("kind", KINDS)
def test_the_program_does_not_grow_with_the_places(kind):
    def size(count):
        program = decay(KINDS[kind](by="place"), stratify=dict(place={f"p{i}": 1e4 for i in range(count)})).lowered
        return len(list(walk(program.program.nodes("exp"))))

    assert size(52) == size(2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["change", "process"])
def test_a_run_follows_the_trend_and_so_does_its_gradient(kind):
    sim = decay(KINDS[kind](), stop=14)
    steps = steps_of(sim)
    results = sim.model({"w_steps": steps})

    def left(steps):
        return np.exp(-quad(lambda t: 0.1 * np.exp(logs(sim, steps, [t])[0]), 0, 14, points=np.arange(14))[0])

    np.testing.assert_allclose(results["w"].values, 0.1 * np.exp(logs(sim, steps, np.arange(15))), rtol=1e-5)
    np.testing.assert_allclose(results.I.values[-1] / results.I.values[0], left(steps), rtol=1e-4)
    along = steps_of(sim, 1)
    slope = jax.grad(lambda x: sim.model({"w_steps": x}).I.values[-1])(steps) @ along / results.I.values[0]
    np.testing.assert_allclose(slope, (left(steps + 1e-3 * along) - left(steps - 1e-3 * along)) / 2e-3, rtol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["binomial", "tau", "gillespie", "abm"])
def test_every_solver_follows_a_smooth_trend(solver):
    size = dict(n_agents=50_000) if solver == "abm" else dict(total_pop=50_000)
    sim = decay(KINDS["process"](), stop=12, dt=4, solver=solver, **size)
    steps = 3 * steps_of(sim, 3)
    people = sim.new(pars=dict(w_steps=steps)).run().results.I.values
    chances = np.exp([-quad(lambda t: 0.1 * np.exp(logs(sim, steps, [t])[0]), 0, x)[0] for x in (4, 8, 12)])
    assert (abs(people[1:] - people[0] * chances) < 4 * np.sqrt(people[0] * chances * (1 - chances))).all()


@pytest.mark.slow
@pytest.mark.parametrize("by", [["strain"], ["strain", "place"]])
def test_each_strain_has_its_own_steps_and_persistence(by):
    persistence = ss.by(strain=[0.0, 0.8])
    rate = ss.autoregressive(0.1, 0.3, persistence, every=4, name="w", by=by)
    flu = ss.Disease(S >> I @ 0 * I, I >> R @ rate, strains=ss.Strains("x y"), init_prev=0.5, name="d")
    sim = ss.Sim(flu, stratify=GROUPS, stop=7)
    steps, kept = steps_of(sim), np.reshape([0.0, 0.8], (2, 1)[: len(by)])
    first = steps[0] / np.sqrt(1 - kept**2)
    people = sim.model({"w_steps": steps}).I.by(*by).values
    hazard = 0.4 * np.exp(0.3 * first) + 0.3 * np.exp(0.3 * (kept * first + steps[1]))
    np.testing.assert_allclose(people[-1] / people[0], np.exp(-hazard), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["change", "spline", "process"])
def test_a_later_horizon_changes_neither_a_density_nor_a_run(kind):
    """The last observation reads the trend at the stop, where the damped one takes a step."""
    trend = KINDS[kind]()
    disease = ss.Disease(recovery=I >> R @ trend, seen=trend * I, name="d")
    sim = ss.Sim(disease, data=dict(day=[12, 20, 28], seen=[400, 200, 90]))
    density = sim.log_density(likelihood := ss.lognormal(cv=0.2))
    padded = prepared(sim, FitArguments(None, likelihood, None, "lbfgs", 1, None, {})).method.posterior
    assert padded.horizon.density.space.size > density.space.size
    for found, own in zip(numpy_loss(padded, True, True)(x := steps_of(sim)), density.value_and_grad(x), strict=True):
        np.testing.assert_allclose(-found, own, rtol=1e-9, atol=1e-9)
    sim = sim.new(pars=dict(w_steps=x))
    assert longer_model(sim)
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, rtol=1e-9), one_run(sim), sim.run().results)


@pytest.mark.parametrize("kind", KINDS)
def test_a_trend_is_saved(kind, tmp_path):
    sim, times = decay(KINDS[kind]()), [1, 9.5, 22]
    ss.save(tmp_path / "sim.ssj", sim)
    loaded = ss.load(tmp_path / "sim.ssj")
    np.testing.assert_array_equal(logs(loaded, steps_of(sim), times), logs(sim, steps_of(sim), times))
    assert "w(t) * I" in loaded.d.equations()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ss.autoregressive(0.1, 0.3, 1.0), "persistence .* above -1 and below 1"),
        (lambda: ss.autoregressive(0.1, 0.3, ss.weeks(1)), "has no unit"),
        (lambda: ss.autoregressive(0.1, 0.3, 0.5, of="slope"), "'level' or 'change'"),
        (lambda: ss.autoregressive(0.1, 0.3, ss.timeseries({0: 0.1, 24: 0.5})), "not in time"),
        (lambda: ss.spline(0.1), "needs knots"),
        (lambda: ss.spline(0.1, 5), "could be a count"),
        (lambda: ss.spline(0.1, ss.weeks(1), every=7), "leave out every="),
        (lambda: ss.spline(0.1, [5, 3]), "rising"),
        (lambda: ss.spline(0.1, [0]), "at least one after"),
        (lambda: ss.spline(0.1, [-2, 3]), "before the sim's start"),
        (lambda: ss.spline(0.1, [2, ss.par(3)]), "fixed"),
        (lambda: ss.gaussian_process(0.1, 0.3, 0), "positive length"),
        (lambda: ss.gaussian_process(0.1, 0.3, -1, every=2), "positive length"),
        (lambda: ss.gaussian_process(0.1, 0.3, ss.par(2) * 7), "Give every="),
        (lambda: ss.gaussian_process(0.1, 0.3, ss.par(28, bounds=[0, 99])), "as low as 0, which"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        decay(make()).run()
