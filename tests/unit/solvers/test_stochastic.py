"""The stochastic solvers against exact laws, published cases and the ODE."""

import exact
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from builders import runs, sir
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import starsim_jax as ss

SOLVERS = ["binomial", "tau", "gillespie"]
WHOLE = ss.solvers.binomial(substeps=1)
each_solver = pytest.mark.parametrize("solver", SOLVERS)


@pytest.mark.parametrize(
    ("case", "start", "arrivals", "births", "deaths"),
    [("001-01", 100, 0, 0.1, 0.11), ("002-01", 0, 1, 0, 0.1), ("002-04", 0, 1000, 0, 0.1)],
)
def test_gillespie_passes_the_discrete_stochastic_test_suite(shared_data, case, start, arrivals, births, deaths):
    mean, sd = (
        np.loadtxt(shared_data / f"dsmts/dsmts-{case}-{x}.csv", delimiter=",", skiprows=1)[1:, 1]
        for x in ("mean", "sd")
    )
    idle, X = ss.states("idle X")
    model = ss.Disease(
        never=idle >> X @ 0.0,
        arrival=ss.outside >> X @ (arrivals + births * X.n),
        death=X >> ss.dead @ deaths,
        init_n=dict(X=start),
    )
    count = 1000 if arrivals > 1 else 10_000
    values = runs(ss.Sim(model, total_pop=100, stop=50, solver="gillespie"), count, keep="X")["X"].values[:, 1:]
    assert (abs(np.sqrt(count) * (values.mean(0) - mean) / sd) > 3).sum() <= 2
    assert (abs(np.sqrt(count / 2) * (((values - mean) ** 2).mean(0) / sd**2 - 1)) > 5).sum() <= 2


@pytest.mark.slow
@each_solver
def test_a_small_sir_has_its_exact_final_sizes(solver):
    sim = ss.Sim(sir(init_n=2), total_pop=30, stop=400, dt=100, solver=solver)
    sizes = runs(sim, 40_000, keep=lambda r: r["infection"].values.sum())
    assert exact.fits(sizes, exact.final_sizes(30, 2, 0.4, 0.2))
    assert not exact.fits(sizes, exact.final_sizes(30, 2, 0.42, 0.2))


@pytest.mark.parametrize(("solver", "recovery"), [(WHOLE, 1 - np.exp(-0.2)), (ss.solvers.binomial(2), None)])
def test_the_chain_binomial_has_its_exact_law(solver, recovery):
    """In each of two substeps, the infectious leave with the chance rate * substep."""
    results = runs(ss.Sim(sir(init_n=2), total_pop=30, stop=10, solver=solver), 40_000, keep=["S", "I"])
    chances = exact.chain_binomial(30, 2, *((0.4, recovery, 10) if recovery else (0.2, 0.1, 20)))
    assert exact.fits(results["S"].values[:, -1], chances.sum(1)) and exact.fits(
        results["I"].values[:, -1], chances.sum(0)
    )


@pytest.mark.slow
@each_solver
def test_a_single_seed_dies_out_early_with_the_chance_one_over_R0(solver):
    sim = ss.Sim(sir(init_n=1), total_pop=1e6, stop=35, dt=5, solver=solver)
    _, low, high = ss.parallel(sim, 8000, keep="I").extinction(below=100, level=0.999)
    assert low < 0.5 < high and high - low < 0.04


@pytest.mark.slow
@each_solver
@pytest.mark.parametrize("model", [ss.SIR, ss.SIS, ss.SEIR])
def test_library_models_agree_with_the_ode(model, solver):
    sim = ss.Sim(model(), total_pop=1e6, stop=120, dt=0.1)
    expected, found = sim.run().results, runs(sim.new(solver=solver), 4)
    for name in expected:
        wanted, values = np.asarray(expected[name]), found[name].values.mean(0)
        np.testing.assert_allclose(values, wanted, atol=0.05 * wanted.max(), err_msg=name)
        if model is ss.SIR and expected[name].kind == "state":
            assert values.max() == pytest.approx(wanted.max(), rel=0.01)


def everything(**options):
    """A model with each feature of the language that moves people."""
    S, E, I, A, H, R = ss.states("S E I A H R")
    beta = ss.seasonal(0.05, 0.3) * ss.timeseries([0, 20.5], [1, 0.8], step=True)
    onset = ss.Transition(E, {I: 0.7, A: None}, dur=ss.gamma(mean=4, shape=ss.by(age=[2, 3, 3])))
    disease = ss.Disease(
        name="flu",
        infection=S >> E @ (beta * (I + 0.5 * A) + 1e-4),
        onset=onset,
        admission=ss.Transition(I, H, p=0.2, dur=ss.erlang(2, 4)),
        recovery=ss.Transition(I, R, p=0.8, dur=6),
        clearance=ss.Transition(A, {R: 0.8, ss.stay: None}, dur=ss.erlang(2, 5)),
        discharge=ss.Transition(H, R, dur=ss.erlang(3, 9)),
        death=ss.Transition(H, ss.dead, dur=ss.erlang(2, 20)),
        waning=R >> S @ 0.02 * (1 - H.frac) ** 2,
        reports=ss.outcome(0.5 * onset, delay=ss.lognormal(mean=4, std=2)),
        init_prev=0.01,
        init=dict(R=0.1),
    )
    return ss.Sim(
        [disease, ss.birth(rate=0.004), ss.death(rate=0.003), ss.transfer(dict(risk=("low", "high")), rate=0.01)],
        networks=ss.contacts(age=[[6, 3, 1], [2, 5, 1], [2, 3, 4]]),
        stratify=dict(risk=dict(low=0.8, high=0.2), place=dict(a=0.7, b=0.3), age={0: 0.3, 1: 0.5, 3: 0.2}),
        aging=True,
        **dict(total_pop=1e6, stop=40) | options,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("solver", "tolerance"),
    [(ss.solvers.binomial(20), 0.03), ("binomial", 0.015), ("tau", 0.015), ("gillespie", 0.015)],
)
def test_every_feature_agrees_with_the_ode_in_every_group(solver, tolerance):
    expected, found = everything().run().results, runs(everything(solver=solver), 8)
    for name in expected:
        wanted, values = (x[name].by("risk", "place", "age").cum().values for x in (expected, found))
        error = 5 * values.std(0).max() / np.sqrt(8)
        np.testing.assert_allclose(values.mean(0), wanted, atol=tolerance * wanted.max() + error, err_msg=name)
    states = np.array([found[f"flu.{name}"].values for name in "SEIAHR"])
    net = found["births"].values - found["deaths"].values - found["flu.death"].values
    assert (states % 1 == 0).all() and states.min() >= 0
    np.testing.assert_array_equal(states.sum(0), 1e6 + net.cumsum(1))


@pytest.mark.parametrize("solver", [WHOLE, "gillespie"])
def test_people_pass_as_many_stages_as_the_time_allows(solver):
    """Even in one whole step, a dwell time that races with a rate has its exact law."""
    A, B, C = ss.states("A B C")
    model = ss.Disease(done=ss.Transition(A, B, dur=ss.erlang(6, 3)), lost=A >> C @ 0.1)
    results = ss.Sim(model, total_pop=1e6, stop=8, dt=4, solver=solver).run().results
    t, dwell = np.array([0, 4, 8]), stats.gamma(6, scale=0.5)
    done = (2 / 2.1) ** 6 * stats.gamma(6, scale=1 / 2.1).cdf(t)
    np.testing.assert_allclose(results["B"].values / 1e6, done, atol=2e-3)
    np.testing.assert_allclose(results["A"].values / 1e6, dwell.sf(t) * np.exp(-0.1 * t), atol=2e-3)


def test_an_sis_has_its_equilibrium_whatever_the_substep():
    """This is what `min(rate * substep, 1)` is for. Whole steps keep the exponential."""
    sim = ss.Sim(ss.SIS(beta=0.25, dur_inf=5), total_pop=1e9, stop=600, dt=4)
    assert sim.new(solver="binomial").run().results["I"].values[-1] / 1e9 == pytest.approx(1 - 1 / 1.25, rel=2e-3)
    for substeps in (8, 2, 1):
        h = 4 / substeps
        i = float(sim.new(solver=ss.solvers.binomial(substeps)).run().results["I"].values[-1]) / 1e9
        leaving = 1 - np.exp(-h / 5) if substeps == 1 else h / 5
        assert (1 - i) * (1 - np.exp(-0.25 * i * h)) == pytest.approx(i * leaving, rel=2e-3)


def test_the_substeps_follow_the_values_that_a_run_is_given():
    sim = ss.Sim(ss.SIR(), stop=20, solver="binomial")
    fast = dict(beta=6.0, dur_inf=0.5)
    np.testing.assert_array_equal(sim.model(fast)["R"].values, sim.new(pars=fast).run().results["R"].values)
    assert "substeps that follow the rates" in sim.describe()


@each_solver
def test_noise_has_its_mean_and_variance(solver):
    A, B = ss.states("A B")
    model = ss.Disease(never=A >> B @ 0.0, arrival=ss.outside >> B @ 400 * ss.noise(0.3))
    sim = ss.Sim(model, stratify=dict(place=dict(a=0.5, b=0.5)), stop=500, dt=0.5, solver=solver)
    arrivals = sim.run().results["arrival"].by("place").values[1:]
    # A Poisson whose mean is gamma is negative binomial.
    shape = 0.5 / 0.3**2
    assert stats.kstest(arrivals.ravel() + 0.0, stats.nbinom(shape, shape / (shape + 100)).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(arrivals.T)[0, 1]) < 0.12


def test_noise_through_a_function_cannot_multiply_an_inflow_by_the_places():
    A, B = ss.states("A B")
    model = ss.Disease(never=A >> B @ 0.0, arrival=ss.outside >> B @ 400 * ss.apply(jnp.sqrt, ss.noise(0.3)))
    with pytest.raises(ss.CapabilityError, match="outside the function"):
        ss.Sim(model, stratify=dict(place=dict(a=0.5, b=0.5)), solver="tau").init()
    assert ss.Sim(model, stop=2, solver="ode").run().results["arrival"].values[1] == pytest.approx(400)


def test_noise_under_the_ode_is_refused_or_noted():
    sim = ss.Sim(ss.SIR(beta=0.3 * ss.noise(0.1)))
    with pytest.raises(ss.CapabilityError, match="never picks a stochastic solver"):
        sim.run()
    mean = sim.new(solver="ode").run()
    assert "replaced by its mean" in mean.notes[0] and "sir.beta_noise" in mean.model.pars
    np.testing.assert_allclose(mean.results["I"].values, ss.Sim(ss.SIR()).run().results["I"].values, rtol=1e-4)
    with pytest.raises(ValueError, match="can only multiply a rate"):
        ss.Sim(sir(shown=ss.noise(0.1) * ss.seasonal(1, 0.1)), solver="tau").run()


@pytest.mark.slow
@pytest.mark.parametrize("solver", [ss.solvers.binomial(8), "binomial", "tau", "gillespie"])
def test_functions_of_the_counts_run_under_every_solver(solver):
    def sim(behaviour, **options):
        S, I, R = ss.states("S I R")
        disease = ss.Disease(infection=S >> I @ 0.4 * behaviour(I) * I, recovery=I >> R @ 0.1, init_prev=0.01)
        return ss.Sim(disease, total_pop=1e6, stop=30, dt=0.25, **options)

    def in_python(sim):
        return 1.0 if sim.sir.I.n < 1e5 else 0.5

    for behaviour, is_held in ((lambda I: ss.apply(jnp.exp, -5 * I.frac), False), (lambda I: in_python, True)):
        found = sim(behaviour, solver=solver).run()
        np.testing.assert_allclose(found.results["I"].values, sim(behaviour).run().results["I"].values, atol=8e3)
        assert any("held" in note for note in found.notes) == is_held or solver != "gillespie"


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["tau", "gillespie"])
def test_places_that_affect_each_other_and_diseases_that_share_people(solver):
    S, I, R = ss.states("S I R")
    spreading = ss.Disease(
        name="a",
        infection=S >> I @ (0.2 * I + 1e-7 * I.total),
        recovery=ss.Transition(I, {R: 0.5, ss.dead: None}, dur=8),
        init_n=ss.by(place=[5000, 0]),
    )
    sim = ss.Sim(
        [spreading, ss.SIS(), ss.transfer(dict(place=("x", "y")), rate=0.01)],
        networks=ss.contacts(age=[[1, 0.2], [0.5, 0.5]]),
        stratify=dict(age={0: 0.5, 20: 0.5}, place=dict(x=6e5, y=4e5)),
        stop=60,
    )
    expected, found = sim.run().results, sim.new(solver=solver).run()
    for name in ("a.I", "a.R", "sis.I", "sis.S"):
        wanted = expected[name].by("age", "place").values
        np.testing.assert_allclose(found.results[name].by("age", "place").values, wanted, atol=0.04 * wanted.max())
    sizes = [
        sum(found.results[x].by("age", "place").values for x in y) for y in (["a.S", "a.I", "a.R"], ["sis.S", "sis.I"])
    ]
    np.testing.assert_array_equal(*sizes)


def test_unconnected_places_are_independent_copies_of_one_law():
    places = dict.fromkeys(range(20_000), 30)
    sim = ss.Sim(sir(init_n=40_000), stratify=dict(place=places), stop=400, dt=100, solver="gillespie")
    sizes = sim.run().results["infection"].by("place").values.sum(0)
    assert exact.fits(sizes, exact.final_sizes(30, 2, 0.4, 0.2)) and "place by place" in sim.describe()
    assert abs(np.corrcoef(sizes[1:], sizes[:-1])[0, 1]) < 0.03


@each_solver
def test_a_delayed_outcome_reports_each_event_once(solver):
    A, B = ss.states("A B")
    move = ss.Transition(A, B, rate=ss.timeseries([0, 14], [0.1, 0], step=True))
    model = ss.Disease(move=move, late=ss.outcome(move, delay=3.3))
    results = runs(ss.Sim(model, total_pop=5, stop=35, dt=7, solver=solver), 32)
    np.testing.assert_allclose(results["late"].values.sum(1), results["move"].values.sum(1), atol=1e-9)


@pytest.mark.slow
@each_solver
def test_a_key_gives_the_same_run_however_it_is_made(solver, monkeypatch):
    sim = everything(solver=solver, total_pop=2000, stop=8, rand_seed=5)
    model, alone = sim.model, sim.run().results["infection"].by("age").values
    many = ss.parallel(sim, 6, keep="infection")
    batch = jax.jit(jax.vmap(lambda key: model(key=key)["infection"].by("age").values))(many.rand_keys)
    np.testing.assert_array_equal(batch, many.results["infection"].by("age").values)
    np.testing.assert_array_equal(batch[0], alone)
    assert (batch[1] != alone).any()
    for key in (5, jax.random.key(5), jax.random.PRNGKey(5)):
        np.testing.assert_array_equal(model(key=key)["infection"].by("age").values, alone)
    monkeypatch.setattr(ss.options, "num_threads", 3)
    np.testing.assert_array_equal(ss.parallel(sim, 6, keep="infection").results["infection"].by("age").values, batch)
    state, first = model.advance(model.init(), 4)
    pieces = np.concatenate([x["infection"].by("age").values for x in (first, model.advance(state, 4)[1])])
    np.testing.assert_array_equal(pieces, alone[1:])


@pytest.mark.slow
@each_solver
def test_draws_do_not_depend_on_declaration_order_or_on_other_diseases(solver):
    S, I, R, D = ss.states("S I R D")
    members = dict(infection=S >> I @ 0.4 * I, recovery=I >> R @ 0.1, death=I >> D @ 0.05, waning=R >> S @ 0.01)

    def infected(members, *others):
        disease = ss.Disease(name="flu", init_n=20, **members)
        return ss.Sim([*others, disease], total_pop=500, stop=40, solver=solver).run().results["flu.I"].values

    np.testing.assert_array_equal(infected(members), infected(dict(reversed(members.items()))))
    # Diseases share their leaps, so this one is too slow to shorten them.
    np.testing.assert_array_equal(infected(members), infected(members, ss.SIS(beta=0.07, dur_inf=20)))


@each_solver
def test_scenarios_are_the_same_until_they_differ(solver):
    def infected(beta):
        return ss.Sim(ss.SIR(beta=beta), stop=40, solver=solver).run().results["I"].values

    base, cut = infected(0.3), infected(ss.timeseries([0, 20], [0.3, 0.1], step=True))
    np.testing.assert_array_equal(base[:21], cut[:21])
    assert cut[30] < 0.7 * base[30]


@pytest.mark.slow
@each_solver
@given(
    st.lists(st.floats(0, 50), min_size=3, max_size=3).filter(lambda sizes: max(sizes) > 1),
    st.floats(0, 0.5),
    st.floats(0, 0.5),
    st.floats(0, 30),
    st.floats(0.05, 20),
    st.integers(0, 2**32 - 1),
)
def test_people_are_whole_never_negative_and_conserved(solver, sizes, infected, immune, beta, duration, seed):
    disease = ss.SEIR(beta=beta, dur_inf=duration, dur_exp=ss.erlang(3, 2), init_prev=infected, init=dict(R=immune))
    sim = ss.Sim(
        disease,
        total_pop=sum(sizes),
        stratify=dict(group=dict(zip("abc", sizes, strict=True))),
        stop=6,
        solver=solver,
        rand_seed=seed,
    )
    results = sim.run().results
    states = np.array([results[name].by("group").values for name in "SEIR"])
    assert (states % 1 == 0).all() and states.min() >= 0
    assert (states.sum(0) == states[:, 0].sum(0)).all() and abs(states[:, 0].sum(0) - sizes).max() < 1 + 1e-5
    assert abs(states[:, 0].sum() - sum(sizes)) <= 0.5 + 1e-5
    np.testing.assert_array_equal(-np.diff(states[0], axis=0), results["infection"].by("group").values[1:])


def test_rounding_keeps_the_population_and_the_seeds():
    ages = dict.fromkeys(range(0, 80, 5), 1 / 16)
    sim = ss.Sim(ss.SEIR(init_n=dict(E=3, I=1)), total_pop=1000.4, stratify=dict(age=ages), stop=1, solver=WHOLE)
    assert [sim.run().results[name].values[0] for name in "SEIR"] == [996, 3, 1, 0]
    assert "0.2 infected people, who are rounded to 1" in ss.Sim(ss.SIR(init_prev=2e-5), solver=WHOLE).init().notes[0]


@pytest.mark.slow
@each_solver
def test_bad_rates_give_no_numbers(solver):
    model = ss.Sim(ss.SIR(), total_pop=1000, stop=10, solver=solver).model
    results = jax.vmap(lambda beta: model({"beta": beta}))(jnp.array([0.3, jnp.nan, jnp.inf, -0.3]))
    assert results.ok.tolist() == [True, False, False, False] and np.isnan(results["I"].values[1:]).all()
    A, B = ss.states("A B")
    # The rate is negative at one count, or infinite, which no time point need see.
    for rate in (0.01 * (10.5 - B.n), 0.1 / (B.n - 0) ** 0.5):
        with pytest.raises((ss.SolverError, ValueError), match="rate"):
            ss.Sim(ss.Disease(move=A >> B @ rate), total_pop=1000, stop=10, solver=solver).run()


def test_runs_past_a_limit_stop_and_say_what_to_do(monkeypatch):
    monkeypatch.setattr(ss.options, "max_events", 5000)
    assert ss.Sim(ss.SIR(), total_pop=2000, solver="gillespie").run().results.ok
    larger = ss.Sim(ss.SIR(), solver="gillespie")
    with pytest.raises(ss.SolverError, match=r"stopped at 5,000 events.*'tau'"):
        larger.run()
    ss.options.max_events = 50_000
    assert larger.run().results.ok
    with pytest.raises(ss.SolverError, match="too many to count exactly"):
        ss.Sim(ss.SIR(), total_pop=1e17, solver="binomial").run()
    with pytest.raises(ss.SolverError, match="65,536 leaps"):
        ss.Sim(ss.SIS(beta=3e4, dur_inf=1e-4), solver="binomial").run()
    with pytest.raises(ss.SolverError, match="65,536 leaps"):
        ss.Sim(ss.SIS(beta=3e4, dur_inf=1e-4), solver="tau").run()


def test_notes_on_large_steps_and_held_values():
    def notes(disease, solver, **options):
        return " ".join(ss.Sim(disease, solver=solver, **options).init().notes)

    assert notes(ss.SIR(init_n=1), "binomial") == notes(ss.SIR(), "gillespie") == notes(ss.SIR(), WHOLE, dt=0.1) == ""
    assert "rate * dt is large for infection (2.1), recovery (0.7)" in notes(ss.SIR(), WHOLE, dt=7)
    assert "check_dt" in notes(ss.SIR(beta=2), ss.solvers.binomial(2)) and not notes(ss.SIR(beta=2), "binomial")
    seasonal, stepped = (
        ss.SIR(beta=ss.seasonal(0.3, 0.2)),
        ss.SIR(beta=ss.timeseries([0, 9.2, 100], [0.3, 0, 0], step=True)),
    )
    assert not any(notes(x, solver) for x in (seasonal, stepped) for solver in ("binomial", "tau"))
    assert "held for a quarter of a step (0.25 days)" in notes(seasonal, "gillespie") and not notes(
        stepped, "gillespie"
    )
    assert "held for 1/28 of a step (0.25 days)" in notes(seasonal, "gillespie", dt=7)
    with pytest.raises(ss.CapabilityError, match="quarter of a step"):
        notes(seasonal, "gillespie", approximations="error")


def test_bad_options_and_keys():
    model = ss.Sim(ss.SIR(), solver="tau").model
    for call, error, text in [
        (lambda: ss.solvers.binomial(substeps=0), ValueError, "substeps"),
        (lambda: ss.solvers.tau(substeps=2), TypeError, "Unknown option"),
        (lambda: ss.Sim(ss.SIR(), rand_seed=-1), ValueError, "rand_seed"),
        (lambda: model(key=0.5), TypeError, "must be a JAX key"),
        (lambda: model(key=jax.random.split(jax.random.key(0))), ValueError, "one key"),
        (lambda: ss.Sim(ss.SIR(beta=ss.noise(-1)), solver="tau").init(), ValueError, "std of ss.noise"),
        (
            lambda: ss.Sim(ss.SIR(), solver="tau", data=dict(t=[1, 2], I=[1, 2])).log_density(),
            ss.CapabilityError,
            "ParticleFilter",
        ),
    ]:
        with pytest.raises(error, match=text):
            call()


def test_new_values_and_seeds_compile_nothing(compilations):
    ss.Sim(ss.SIR(), stop=7, solver="gillespie").run()
    before = len(compilations)
    ss.Sim(ss.SIR(beta=0.5), total_pop=500, stop=7, solver="gillespie", rand_seed=9).run()
    assert len(compilations) == before


def test_values_that_need_more_stages_than_there_are_give_no_numbers():
    model = ss.Sim(ss.SEIR(dur_exp=ss.lognormal(5, 2.5)), stop=30, solver="gillespie").model
    assert (
        jax.vmap(lambda x: model({"dur_exp": x}).ok)(jnp.array([5, 12, 1e6, jnp.nan])).tolist() == [True] + [False] * 3
    )


def test_the_substeps_follow_an_exit_from_infection_that_speeds_up():
    S, I, R = ss.states("S I R")
    disease = ss.Disease(infection=S >> I @ 0.3 * I, recovery=I >> R @ (0.1 + 10 * R.frac), init_prev=0.01)
    sim = ss.Sim(disease, total_pop=1e8, stop=50)
    exact_size, chosen = (float(sim.new(solver=x).run().results["R"].values[-1]) for x in ("ode", "binomial"))
    # The rate goes from 0.1 to 0.8. The one substep that the starting counts ask for is 41% out.
    assert chosen == pytest.approx(exact_size, rel=0.01)


def test_rounding_favours_no_level():
    sim = ss.Sim(ss.SIR(), stratify=dict(place=list(range(200)), sex=["f", "m"]), total_pop=2e4, stop=1, solver=WHOLE)
    seeds = sim.run().results["I"].by("place", "sex").values[0]
    assert (seeds.sum(1) == 1).all() and abs(seeds.sum(0) - 100).max() < 20


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["ode", "binomial", "gillespie", "abm", "joint"])
def test_those_who_stay_after_a_dwell_time_keep_their_branch_and_their_other_clocks(solver):
    """Nobody ever leaves by `again`, so its branch lasts until the clock that it races."""
    S, A, B, C = ss.states("S A B C")
    start = dict(init=dict(A=1.0), name="own")
    disease = ss.Disease(
        S,
        again=ss.Transition(A, {B: 0.0, ss.stay: None}, p=0.5, dur=ss.gamma(mean=1, std=0.7)),
        sometimes=ss.Transition(A, {B: 0.5, ss.stay: None}, p=0.5, dur=ss.erlang(2, 2)),
        racing=A >> C @ ss.erlang(3, 6),
        **start,
    )
    host = ss.SEIR(dur_exp=ss.erlang(20, 5), name="host")
    joint = dict(modules=[host, disease], interventions=ss.modify(host.rel_sus, multiply=2, who=disease.A))
    options = joint if solver == "joint" else dict(modules=disease, solver=solver)
    if solver == "abm":
        with pytest.raises(ss.CapabilityError, match="while the dwell time of racing runs on"):
            ss.Sim(**options).init()
        options["modules"] = ss.Disease(S, **disease.events | dict(racing=A >> C @ ss.days(6)), **start)
    stages = 1 if solver == "abm" else 3
    found = ss.Sim(**options, total_pop=40_000, stop=8, dt=1 / 16).run().results["own.A"].values[::32] / 40_000
    t = np.arange(0, 9, 2)
    repeated = 1 - sum(0.5**k * stats.gamma.cdf(t, 2 * k) for k in range(1, 30))
    expected = (1 + repeated) / 2 * stats.gamma.sf(t, stages, scale=6 / stages)
    np.testing.assert_allclose(found, expected, atol=1e-5 if solver in ("ode", "joint") else 0.015)


@pytest.mark.parametrize(("solver", "parts"), [(ss.solvers.binomial(2), 2), ("gillespie", 4)])
def test_a_value_in_time_is_read_at_the_middle_of_each_substep_or_quarter(solver, parts):
    A, B = ss.states("A B")
    results = ss.Sim(ss.Disease(A >> B @ (lambda t: 5 * t**4)), total_pop=1e6, stop=1, solver=solver).run().results
    hazard = (5 * ((np.arange(parts) + 0.5) / parts) ** 4).mean()
    assert results["A"].values[-1] / 1e6 == pytest.approx(np.exp(-hazard), abs=0.002)


@pytest.mark.slow
@each_solver
@pytest.mark.parametrize("dt", [7, 70])
def test_jumps_are_landed_on_and_smooth_values_followed_at_any_step(solver, dt):
    """Each of three states decays by its own hazard, whose integral is known."""
    A, B, C, Z = ss.states("A B C Z")
    disease = ss.Disease(
        pulse=A >> Z @ ss.timeseries([0, 30.1, 30.4], [0, 2, 0], step=True),
        dated=B >> Z @ ss.timeseries([0, ss.par(61.3, name="date")], [0, 0.1], step=True),
        bell=C >> Z @ (lambda t: 0.2 * jnp.exp(-((t - 40) ** 2) / 8)),
        init=dict(B=1 / 3, C=1 / 3),
    )
    model = ss.Sim(disease, total_pop=9e5, stop=70, dt=dt, solver=solver).model
    left = np.exp(-np.array([0.6, 0.1 * (70 - 52.9), 0.2 * np.sqrt(8 * np.pi)]))
    results = model(dict(date=52.9))
    found = np.array([results[name].values[-1] for name in "ABC"]) / 3e5
    np.testing.assert_allclose(found, left, atol=4 * np.sqrt(0.25 / 3e5))
    assert results["pulse"].values.sum() == 3e5 - results["A"].values[-1]


@pytest.mark.slow
def test_births_on_a_schedule_are_poisson():
    sim = ss.Sim([sir(), ss.birth(n=6, when=[2])], total_pop=10, stop=4, solver="gillespie")
    births = runs(sim, 2000, keep="births")["births"].values
    assert exact.fits(births[:, 3], stats.poisson(6).pmf(np.arange(40))) and births.sum() == births[:, 3].sum()
