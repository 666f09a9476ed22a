"""Random walks with steps of their own for each level of some dimensions."""

import jax
import numpy as np
import pytest

import starsim_jax as ss

S, I, R = ss.states("S I R")
GROUPS = dict(place=dict(a=4e3, b=6e3, c=1e4), age={0: 0.25, 15: 0.75})
PEOPLE = np.outer([4e3, 6e3, 1e4], [0.25, 0.75])
STEPS = np.random.default_rng(0).standard_normal((2, 3, 2))


def decay(rate, **options):
    return ss.Sim(ss.Disease(recovery=I >> R @ rate), stratify=GROUPS, **dict(stop=12) | options)


def walked(start, std, steps):
    """The value in each of the three periods."""
    return start * np.exp(std * np.cumsum([0 * steps[0], *steps], 0))


@pytest.mark.parametrize(
    ("by", "steps", "shape"),
    [("place", STEPS[..., 0], (2, 3, 1)), ("age", STEPS[:, 0], (2, 1, 2)), (["place", "age"], STEPS, (2, 3, 2))],
)
def test_each_level_takes_its_own_steps(by, steps, shape):
    starts, stds = [0.1, 0.2, 0.05], [0.3, 0.5]
    walk = ss.random_walk(ss.by(place=starts), ss.par(stds, by="age"), every=4, name="w", by=by)
    results = decay(walk, pars=dict(w_steps=steps)).run().results
    rates = walked(np.c_[starts], np.array(stds), steps.reshape(shape))
    np.testing.assert_allclose(results["w"].by("place", "age").values[1::4], rates, rtol=1e-6)
    left = PEOPLE * np.exp(-4 * rates.cumsum(0))
    np.testing.assert_allclose(results.I.by("place", "age").values[4::4], left, atol=1e-4 * PEOPLE.min())


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["binomial", "tau", "gillespie", "abm"])
def test_every_solver_follows_each_walk(solver):
    walk = ss.random_walk(0.1, 0.5, every=4, name="w", by=["place", "age"])
    size = dict(n_agents=20_000) if solver == "abm" else {}
    people = decay(walk, pars=dict(w_steps=STEPS), solver=solver, **size).run().results.I.by("place", "age").values
    chances = np.exp(-4 * walked(0.1, 0.5, STEPS).cumsum(0))
    assert (abs(people[4::4] - people[0] * chances) < 4 * np.sqrt(people[0] * chances * (1 - chances))).all()


def test_the_gradient_in_each_step():
    model = decay(ss.random_walk(0.1, 0.5, every=4, name="w", by=["place", "age"])).model
    gradient = jax.grad(lambda steps: model({"w_steps": steps}).I.values[-1])(STEPS)
    rates = walked(0.1, 0.5, STEPS)
    later = np.cumsum(rates[::-1], 0)[::-1][1:]
    np.testing.assert_allclose(gradient, -2 * later * PEOPLE * np.exp(-4 * rates.sum(0)), rtol=1e-3)


def test_the_program_does_not_grow_with_the_levels():
    def size(count):
        walk = ss.random_walk(0.3, 0.1, every=7, by="place")
        sim = ss.Sim(ss.SIR(beta=walk), stratify=dict(place={f"p{i}": 1e4 for i in range(count)}), stop=28)
        assert sim.lowered.values["sir.beta_steps"].shape == (3, count)
        return len(sim.lowered.program.nodes("walk")), len(sim.lowered.parameters)

    assert size(52) == size(2)


def test_a_walk_in_an_intervention_is_a_result_even_where_there_is_nobody():
    walk = ss.random_walk(1.0, 0.5, every=4, name="w", by="risk")
    change = ss.modify("rate", multiply=walk, name="care")
    risk = dict(risk=dict(low=1e4, high=0))
    sim = ss.Sim(ss.Disease(recovery=I >> R @ 0.1), stratify=risk, interventions=change, stop=12)
    results, factors = sim.model({"w_steps": STEPS[:, 0]}), walked(1, 0.5, STEPS[:, 0])
    np.testing.assert_allclose(results["care.w"].by("risk").values[1::4], factors, rtol=1e-6)
    assert results.I.values[-1] == pytest.approx(1e4 * np.exp(-0.4 * factors[:, 0].sum()), rel=1e-4)


@pytest.mark.parametrize("by", [["strain"], ["strain", "place"]])
def test_each_strain_takes_its_own_steps(by):
    steps = STEPS.transpose(0, 2, 1) if "place" in by else STEPS[:, 0]
    walk = ss.random_walk(0.1, 0.5, every=4, name="w", by=by)
    flu = ss.Disease(infection=S >> I @ 0 * I, recovery=I >> R @ walk, strains=ss.Strains("x y"), init_prev=0.5)
    people = ss.Sim(flu, stratify=GROUPS, stop=12, pars=dict(w_steps=steps)).run().results.I.by(*by).values
    np.testing.assert_allclose(people[-1] / people[0], np.exp(-4 * walked(0.1, 0.5, steps).sum(0)), atol=1e-4)


@pytest.mark.parametrize("options", [dict(max_strains=2), dict(shared=False)])
def test_steps_are_named_by_strain_however_strains_are_kept(options):
    walk = ss.random_walk(0.3, 0.1, every=7, by="strain")
    flu = ss.Disease(S >> I @ walk * I, I >> R @ 0.1, strains=ss.Strains("x y", **options), init_prev=0.01)
    density = ss.Sim(flu, data={"day": [14], "sir.I": [400]}).log_density(likelihood=ss.poisson())
    assert list(density.names) == ["beta_steps[0, x]", "beta_steps[0, y]"]


def test_what_scales_each_walk_is_known_and_described():
    spread = ss.par(0.1, name="spread") * ss.par(1.0, by="age", name="factor")
    beta = ss.random_walk(0.3, 0.1, every=7, name="all") * ss.random_walk(1.0, spread, every=7, name="own", by="age")
    sim = ss.Sim(ss.SIR(beta=beta), stratify=GROUPS, stop=28)
    assert sim.lowered.spreads == {"sir.all_steps": ("sir.all_std",), "sir.own_steps": ("sir.spread", "sir.factor")}
    assert "sir.own_steps = an array of shape (3, 2), in time and by age" in str(sim.describe())


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (dict(by="sex"), "dimension 'sex'"),
        (dict(by=["age", "place"]), r"in the sim's order: \['place', 'age'\]"),
        (dict(by=["age", "age"]), "twice"),
        (dict(by="age", shared=True), "leave out shared="),
        (dict(by=dict(age=[1, 2])), "the name of a dimension"),
    ],
)
def test_refusals(options, problem):
    with pytest.raises((ValueError, TypeError), match=problem):
        decay(ss.random_walk(0.1, 0.1, **options)).init()


@pytest.mark.parametrize(
    ("members", "count"),
    [
        (lambda w: dict(recovery=I >> R @ w, rate=w), 2),
        (lambda w: dict(recovery=I >> R @ w, seen=w * I), 3),
        (lambda w: dict(recovery=I >> R @ 0.1, seen=2 * w), 3),
        (lambda w: dict(recovery=(x := I >> R @ 0.1), beds=ss.outcome(x, dur=3, scale=w)), 3),
    ],
)
def test_a_step_at_the_stop_is_taken_if_more_than_flows_read_the_walk(members, count):
    disease = ss.Disease(name="d", **members(ss.random_walk(0.1, 0.5, every=4, name="w")))
    assert ss.Sim(disease, stop=12).lowered.values["d.w_steps"].shape == (count,)


@pytest.mark.slow
def test_the_last_observation_of_a_drifting_share_has_its_own_step():
    days, shares = np.arange(4), np.array([0.5, 0.4, 0.6, 0.2])
    disease = ss.Disease(recovery=I >> R @ 0.1, seen=ss.random_walk(0.5, 1, name="w") * I)
    sim = ss.Sim(disease, total_pop=100, data=dict(day=days, seen=100 * np.exp(-0.1 * days) * shares))
    fit = sim.fit(likelihood=ss.normal(std=0.1), method="lbfgs", starts=1)
    np.testing.assert_allclose(fit.sim.results["w"].values, shares, rtol=1e-3)


def test_data_on_a_rates_walk_just_as_it_lacks_a_step_are_refused():
    sim = decay(ss.random_walk(0.1, 0.5, every=4, name="w"), data=dict(day=[6, 12], w=[0.1, 0.2]))
    with pytest.raises(ValueError, match=r"w is observed at the stop.* later stop="):
        sim.log_density(ss.normal(std=0.01))
    assert sim.new(stop=13).log_density(ss.normal(std=0.01)).space.size == 3


def table_of(people):
    days, places, ages = (x.ravel() for x in np.meshgrid([4, 8, 12], list("abc"), ["0-14", "15+"], indexing="ij"))
    return dict(day=days, place=places, age=ages, I=people.ravel())


@pytest.mark.slow
def test_a_fit_finds_names_saves_and_projects_each_walk(tmp_path):
    rates = walked(0.1, 0.5, STEPS)
    left = PEOPLE * np.exp(-4 * rates.cumsum(0))
    mean = ss.par(0.12, bounds=[0.01, 1], name="mean")
    start = ss.par(0.12, by="place", prior=ss.lognormal(mean, 0.05))
    walk = ss.random_walk(start, 0.5, every=4, name="w", by=["place", "age"])
    fit = decay(walk, data=table_of(left), stop=None).fit(likelihood=ss.normal(std=0.1), starts=1)
    np.testing.assert_allclose(fit.pars["w_steps"], STEPS, atol=0.02)
    assert "w_steps[1, c, 15]" in fit.table and fit.to_xarray()["w_steps"].dims[1:] == ("place", "age")
    ss.save(tmp_path / "fit.ssj", fit)
    future = ss.load(tmp_path / "fit.ssj").project(stop=20).results.I.by("place", "age").values
    np.testing.assert_allclose(future[-1], left[-1] * np.exp(-8 * rates[-1]), rtol=0.02)


@pytest.mark.parametrize("name, result", [("my_steps_x", "my_steps_x"), ("I", "I_walk")])
def test_a_walk_is_a_result_whatever_its_name(name, result):
    S, I, R = ss.states("S I R")
    walk = ss.random_walk(0.3, 0.1, name=name)
    sim = ss.Sim(ss.Disease(infection=S >> I @ walk * I, recovery=I >> R @ 0.1), stop=3, verbose=0)
    np.testing.assert_allclose(sim.run().results[result].values, 0.3)
