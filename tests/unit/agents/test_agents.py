"""Agents against closed forms, the exact solver and the ODE."""

import exact
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from builders import runs
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import starsim_jax as ss

WHOLE = ss.solvers.abm(step="wholestep")


@pytest.mark.slow
@pytest.mark.parametrize("model", [ss.SIR, ss.SIS, ss.SEIR])
def test_library_models_agree_with_the_ode_and_gillespie(model):
    sim = ss.Sim(model(), total_pop=50_000, stop=120, dt=0.1)
    found = runs(sim.new(solver="abm"), 8)
    for expected in (sim.run().results["I"].values, runs(sim.new(solver="gillespie"), 8)["I"].values.mean(0)):
        np.testing.assert_allclose(found["I"].values.mean(0), expected, atol=0.05 * expected.max())


def everything(**options):
    S, E, I, A, H, R = ss.states("S E I A H R")
    beta = ss.seasonal(0.05, 0.3) * ss.timeseries([0, 20], [1, 0.8], step=True) * (1 - H.frac) ** 2
    onset = ss.Transition(E, {I: 0.7, A: None}, dur=ss.gamma(mean=4, shape=3))
    flu = ss.Disease(
        name="flu",
        infection=S >> E @ (beta * (I + 0.5 * A) + 1e-4),
        onset=onset,
        admission=ss.Transition(I, H, p=ss.by(age=[0.1, 0.2, 0.5]), dur=ss.erlang(2, 4)),
        recovery=ss.Transition(I, R, p=ss.by(age=[0.9, 0.8, 0.5]), dur=ss.by(age=[5, 6, 7])),
        clearance=ss.Transition(A, {R: 0.8, ss.stay: None}, dur=ss.erlang(2, 5)),
        discharge=ss.Transition(H, R, dur=ss.erlang(3, 9)),
        death=ss.Transition(H, ss.dead, dur=ss.erlang(2, 20)),
        waning=R >> S @ 0.02,
        arrival=ss.outside >> A @ 5.0,
        reports=ss.outcome(0.5 * onset, delay=ss.lognormal(mean=4, std=2), scale=ss.timeseries([0, 40], [0.5, 1.5])),
        beds=ss.outcome(0.3 * onset, delay=2, dur=ss.gamma(shape=2, scale=3)),
        rel_sus=ss.by(risk=[1, 1.5]),
        rel_trans=ss.by(age=[1.3, 1, 0.7]),
        init_prev=0.02,
        init=dict(R=0.1),
    )
    return ss.Sim(
        [flu, ss.birth(rate=0.004), ss.death(rate=0.003), ss.transfer(dict(risk=("low", "high")), rate=0.01)],
        networks=[
            ss.contacts(age=[[6, 3, 1], [2, 3, 1], [2, 3, 2]]),
            ss.MixingPool(3, source=dict(risk="high"), target=dict(place="a")),
        ],
        stratify=dict(risk=dict(low=0.8, high=0.2), place=dict(a=0.7, b=0.3), age={0: 0.3, 15: 0.5, 65: 0.2}),
        **dict(total_pop=50_000, stop=40, dt=0.1) | options,
    )


@pytest.mark.slow
def test_every_feature_agrees_with_the_ode_in_every_group():
    expected, found = everything().run().results, runs(everything(solver="abm"), 8)
    for name in expected:
        wanted, values = (x[name].by("risk", "place", "age").cum().values for x in (expected, found))
        error = 5 * values.std(0).max() / np.sqrt(8)
        np.testing.assert_allclose(values.mean(0), wanted, atol=0.03 * wanted.max() + error, err_msg=name)
        assert (values % 1 == 0).all()
    net = sum(found[x].values * sign for x, sign in (("births", 1), ("arrival", 1), ("deaths", -1), ("flu.death", -1)))
    np.testing.assert_array_equal(sum(found[f"flu.{x}"].values for x in "SEIAHR"), 50_000 + net.cumsum(1))


@pytest.mark.slow
def test_a_key_gives_the_same_run_however_it_is_made():
    sim = everything(total_pop=3000, stop=8, dt=1, analyzers="infection_log", rand_seed=3)
    whole, many, model = sim.run().results, ss.parallel(sim, 4), sim.model
    np.testing.assert_array_equal(many.results["reports"].by("age").values[0], whole["reports"].by("age").values)
    np.testing.assert_array_equal(
        jax.jit(lambda key: model(key=key)["flu.I"].values)(many.rand_keys[2]), many.results["flu.I"].values[2]
    )
    state, first = model.advance(model.init(), 4)
    second = model.advance(state, 4)[1]
    for name in whole:
        np.testing.assert_array_equal(np.append(first[name].values, second[name].values), whole[name].values[1:])
    assert second.infection_log.to_df().equals(whole.infection_log.to_df())


@pytest.mark.parametrize(
    ("dwell", "law"),
    [
        (ss.lognormal(6, 4), stats.lognorm(np.sqrt(np.log(13 / 9)), scale=6 / np.sqrt(13 / 9))),
        (ss.gamma(shape=0.3, scale=20), stats.gamma(0.3, scale=20)),
        (ss.weibull(1.4, ss.weeks(1)), stats.weibull_min(1.4, scale=7)),
        (ss.uniform(2, 9), stats.uniform(2, 7)),
        (ss.normal(3, 2), stats.norm(3, 2)),
        (10 * ss.beta_dist(0.4, 0.2), stats.beta(2, 3, scale=10)),
        (ss.poisson(4), stats.poisson(4)),
        (ss.nbinom(n=2, mean=6), stats.nbinom(2, 0.25)),
        (ss.binom(10, 0.3), stats.binom(10, 0.3)),
        (ss.choice([1.5, 7], [0.3, 0.7]), stats.rv_discrete(values=([1.5, 7], [0.3, 0.7]))),
        (ss.constant(3.25), stats.rv_discrete(values=([3.25], [1]))),
    ],
    ids=lambda each: getattr(getattr(each, "family", None), "name", ""),
)
def test_a_dwell_time_is_drawn_from_its_own_distribution(dwell, law):
    A, B = ss.states("A B")
    left = ss.Sim(ss.Disease(move=ss.Transition(A, B, dur=dwell)), n_agents=200_000, stop=15).run().results["A"].values
    np.testing.assert_allclose(left[1:] / 200_000, law.sf(np.arange(1, 16)), atol=0.005)


@pytest.mark.parametrize(("timing", "mean"), [(dict(dur=1.3), 1.3), (dict(rate=0.5), 2.0)])
def test_the_mean_time_spent_transmitting_is_the_declared_one(timing, mean):
    """Entries are spread almost evenly through their steps, so the time points in I add up to the time in it."""
    S, I, R = ss.states("S I R")
    disease = ss.Disease(entry=S >> I @ 0.15, infection=R >> I @ 0.0 * I, recovery=ss.Transition(I, R, **timing))
    sim = ss.Sim(disease, n_agents=200_000, stop=80)
    assert float(sim.run().results["I"].values.sum()) / 200_000 == pytest.approx(mean, rel=0.01)
    if "rate" in timing:
        whole = sim.new(solver=WHOLE).run().results["I"].values.sum() / 200_000
        assert float(whole) == pytest.approx(1 / (1 - np.exp(-0.5)), rel=0.01)


def test_a_single_seed_dies_out_with_the_chance_one_over_R0():
    sim = ss.Sim(ss.SIR(beta=0.04, dur_inf=5, init_n=1), networks=ss.RandomNet(10), n_agents=5000, stop=30, dt=0.25)
    _, low, high = ss.parallel(sim, 4000, keep="I").extinction(below=50, level=0.999)
    assert low < 0.5 < high


def test_competing_exits_share_one_draw():
    A, B, C = ss.states("A B C")
    results = ss.Sim(ss.Disease(A >> B @ 0.9, A >> C @ 0.3), n_agents=300_000, stop=1).run().results
    expected = np.array([0.75, 0.25]) * (1 - np.exp(-1.2))
    np.testing.assert_allclose([results[x].values[1] / 300_000 for x in "BC"], expected, atol=0.004)


def test_susceptibility_is_drawn_once_for_each_agent():
    """With gamma susceptibility, the share who escape a cumulative hazard is its Laplace transform."""
    sim = ss.Sim(ss.SIR(beta=0.4, rel_sus=ss.gamma(mean=1, shape=0.5)), total_pop=200_000, stop=150, dt=0.5).run()
    hazard = 0.4 * 0.5 * (sim.results["I"].values[1:-1].sum() + 2000) / 200_000
    assert isinstance(sim.solver, ss.solvers.abm) and sim.notes == []
    assert float(sim.results["S"].values[-1]) / 198_000 == pytest.approx(float(1 + 2 * hazard) ** -0.5, rel=0.01)


@pytest.mark.parametrize("network", [None, ss.RandomNet(50)])
@pytest.mark.parametrize("slot", ["beta", "rel_trans"])
def test_infectiousness_that_differs_gives_negative_binomial_offspring(slot, network):
    S, I, R = ss.states("S I R")
    spread, beta = ss.gamma(mean=1, shape=0.5), 0.02 if network is None else 0.02 / 50
    disease = ss.Disease(
        infection=S >> I @ beta * (spread if slot == "beta" else 1) * I,
        recovery=I >> R @ ss.constant(20),
        rel_trans=spread if slot == "rel_trans" else None,
        init_n=4000,
    )
    log = (
        ss.Sim(disease, networks=network, n_agents=400_000, stop=20, analyzers="infection_log")
        .run()
        .infection_log.to_df()
    )
    chances = stats.nbinom(0.5, 0.5 / (0.5 + 0.4 * 0.988)).pmf(np.arange(60))
    assert exact.fits(log.offspring[log.generation == 0], chances)


def test_agents_grow_older_a_year_each_year_and_ids_are_never_used_again():
    sim = ss.Sim(
        [ss.SIS(beta=0.0), ss.birth(n=2000), ss.death(rate=ss.by(age=[0, 0, 5.0]))],
        stratify=dict(age={0: 20_000, 10: 0, 12: 0}),
        aging=True,
        unit="year",
        stop=14,
        solver="abm",
    )
    people = sum(sim.run().results[x].by("age").values for x in "SI")
    np.testing.assert_allclose(people[2:, :2], np.tile([20_000, 4000], (13, 1)), rtol=0.05)
    S, I = ss.states("S I")
    visits = ss.Disease(S >> I @ 0.0 * I, ss.outside >> I @ 300.0, I >> ss.outside @ 1.0)
    ids = ss.Sim(visits, n_agents=10, stop=20, analyzers="infection_log").run().infection_log.to_df().target
    assert ids.tolist() == list(range(10, 10 + len(ids))) and len(ids) > 5000


@pytest.mark.slow
def test_room_is_made_for_births_and_the_log_without_changing_the_run():
    def sim(**options):
        births = ss.birth(rate=ss.timeseries([0, 1], [0, 0.05], step=True))
        return ss.Sim(
            [ss.SIS(beta=2, dur_inf=1.5), births],
            n_agents=300,
            stop=30,
            analyzers="infection_log",
            solver=ss.solvers.abm(**options),
        )

    roomy = sim(max_agents=5000, max_log=20_000).run()
    assert not sim().model().ok and roomy.results["births"].values.sum() > 600
    assert sim().run().infection_log.to_df().equals(roomy.infection_log.to_df())
    np.testing.assert_array_equal(runs(sim(), 2, keep="I")["I"].values[0], roomy.results["I"].values)
    for options, text in ((dict(max_agents=400), "max_agents="), (dict(max_agents=5000, max_log=10), "max_log=")):
        with pytest.raises(ss.SolverError, match=text):
            sim(**options).run()


def test_several_diseases_are_in_the_same_people():
    def sim(*others):
        return ss.Sim([ss.SIR(name="b"), *others], networks=ss.RandomNet(1), n_agents=20_000, stop=60).run().results

    np.testing.assert_array_equal(sim()["b.I"].values, sim(ss.SIS(name="a"))["b.I"].values)
    both = sim(ss.SIR(name="a", p_death=0.5).stratify(risk=dict(low=0.5, high=0.5)))
    alive = [sum(both[f"{name}.{x}"].by("risk").values for x in "SIR") for name in "ab"]
    np.testing.assert_array_equal(*alive)
    assert alive[0][-1].sum() < 16_000


def test_agents_stand_for_people():
    sim = ss.Sim(ss.SIR(init_n=10_000), total_pop=1e6, n_agents=20_000, stop=80, dt=0.25).run()
    infected = sim.results["I"].values
    assert infected[0] == 10_000 and (infected % 50 == 0).all() and "stands for 50 people" in sim.notes[0]
    np.testing.assert_allclose(infected.max(), sim.new(n_agents=None).run().results["I"].values.max(), rtol=0.05)
    assert "0.1 infected agents, who are rounded to 1" in sim.new(pars=dict(init_n=5)).init().notes[1]


@pytest.mark.slow
def test_functions_of_counts_and_noise():
    def sim(behaviour, **options):
        S, I, R = ss.states("S I R")
        disease = ss.Disease(infection=S >> I @ 0.4 * behaviour(I) * I, recovery=I >> R @ 0.1, init_prev=0.02)
        return ss.Sim(disease, total_pop=1e5, stop=30, dt=0.1, **options).run().results["I"].values

    def in_python(sim):
        return 1.0 if sim.sir.I.n < 1e4 else 0.5

    for behaviour in (lambda I: ss.apply(jnp.exp, -5 * I.frac), lambda I: in_python):
        np.testing.assert_allclose(sim(behaviour, solver="abm"), expected := sim(behaviour), atol=0.05 * expected.max())
    A, B = ss.states("A B")
    noisy = ss.Disease(never=A >> B @ 0.0, arrival=ss.outside >> B @ 100 * ss.noise(0.5))
    arrivals = ss.Sim(noisy, n_agents=10, stop=1000).run().results["arrival"].values[1:]
    assert float(arrivals.var()) == pytest.approx(100 + 2500, rel=0.2)


@pytest.mark.parametrize("network", [None, ss.StaticNet(n_contacts=10), ss.RandomNet(10)])
def test_close_scenarios_are_paired(network):
    base = ss.Sim(ss.SIR(beta=0.3 if network is None else 0.03), networks=network, n_agents=2000, stop=25)
    both = ss.parallel([base, base.new(pars=dict(beta=0.98 * base.model.pars["sir.beta"]))], 100, keep="R")
    unpaired = np.hypot(*(each["R"].values[:, -1].std() for each in both.results.values()))
    assert both.diff().results["R"].values[:, -1].std() < 0.5 * unpaired


def test_jit_and_vmap_work_and_grad_names_the_alternatives():
    model = ss.Sim(ss.SIR(beta=0.03), networks=ss.StaticNet(n_contacts=10), n_agents=1000, stop=30).model
    betas, keys = jnp.array([0.02, 0.05, -1, jnp.nan]), jax.random.split(jax.random.key(0), 3)
    grid = jax.jit(jax.vmap(jax.vmap(lambda b, key: model({"beta": b}, key)["R"].values, (None, 0)), (0, None)))(
        betas, keys
    )
    np.testing.assert_array_equal(grid[1, 2], model({"beta": 0.05}, keys[2])["R"].values)
    assert np.isnan(grid[2:]).all() and not model({"init_prev": 1.5}).ok and not model({"total_pop": jnp.nan}).ok
    for function in (
        lambda b: model({"beta": b})["R"].values[-1],
        lambda b: ss.expectation(model, lambda r: r["R"].values[-1], {"beta": b}, n_runs=2),
    ):
        with pytest.raises(ss.CapabilityError, match=r"no derivative.*'ode'.*ss\.expectation.*paired"):
            jax.grad(function)(0.03)


@given(st.floats(0, 1), st.floats(0, 20), st.floats(0.01, 20), st.floats(0, 1), st.integers(0, 2**32 - 1))
def test_people_are_conserved_whatever_the_order_of_declaration(infected, beta, duration, share, seed):
    S, E, I, R = ss.states("S E I R")
    members = dict(
        infection=S >> E @ beta * I,
        vaccination=S >> R @ 0.05,
        onset=ss.Transition(E, {I: share, R: None}, dur=ss.lognormal(duration, 2)),
        recovery=I >> R @ 0.2,
        relapse=I >> E @ 0.1,
    )
    networks, found = [ss.StaticNet(n_contacts=4), ss.RandomNet(2)], []
    for order in (1, -1):
        disease = ss.Disease(init_prev=infected, **dict(list(members.items())[::order]))
        sim = ss.Sim(disease, networks=networks[::order], n_agents=200, stop=10, rand_seed=seed).run()
        found.append(np.array([sim.results[name].values for name in "SEIR"]))
    assert found[0].min() >= 0 and (found[0].sum(0) == 200).all()
    np.testing.assert_array_equal(*found)


def test_what_agents_cannot_draw_is_refused():
    S, I, R = ss.states("S I R")
    spread = ss.lognormal(1, 0.5)
    for members, text in [
        (dict(infection=S >> I @ 0.1 * I, arrival=ss.unborn >> S @ 2 * spread), "for a whole group"),
        (dict(infection=S >> I @ spread * I.frac), "not clear whose"),
        (dict(infection=S >> I @ ss.lognormal(ss.seasonal(1, 0.1), 1) * I), "draws the distribution .* once"),
    ]:
        with pytest.raises(ss.CapabilityError, match=text):
            ss.Sim(ss.Disease(recovery=I >> R @ 0.1, **members)).init()
    with pytest.raises(ss.SolverError, match="1,000 moves"):
        ss.Sim(ss.Disease(S >> I @ ss.days(1e-9), I >> S @ ss.days(1e-9)), n_agents=5).run()
    with pytest.raises(ss.SolverError, match="rate"):
        ss.Sim(ss.Disease(move=S >> I @ 0.01 * (10.5 - I.n)), n_agents=1000).run()


def test_those_who_stay_keep_their_branch_and_their_dwell_time():
    I, A, R = ss.states("I A R")
    disease = ss.Disease(
        slow=ss.Transition(I, {R: 0.3, ss.stay: None}, p=0.5, dur=2),
        quick=ss.Transition(I, ss.dead, p=0.5, dur=ss.erlang(4, 5)),
        test=ss.Transition(I, {A: 0.05, ss.stay: None}, rate=0.5),
        arrival=ss.outside >> A @ 10.0,
    )
    sim = ss.Sim(disease, total_pop=100_000, stop=100)
    found, expected = (x.run().results for x in (sim.new(solver="abm"), sim))
    for name in "IAR":
        np.testing.assert_allclose(
            found[name].values[-1], expected[name].values[-1], rtol=0.1 if name == "A" else 0.02, atol=1
        )


def test_equal_births_and_deaths_keep_the_population():
    sim = ss.Sim([ss.SIS(init_prev=0), ss.birth(rate=0.1), ss.death(rate=0.1)], n_agents=50_000, stop=50)
    assert float(sim.run().results["S"].values[-1]) == pytest.approx(50_000, rel=0.06)


@pytest.mark.parametrize("solver", ["abm", "gillespie"])
def test_another_models_state_is_refused(solver):
    small, large = (ss.Sim(x, total_pop=100, stop=5, solver=solver).model for x in (ss.SIR(), ss.SEIR()))
    with pytest.raises(ValueError, match="another model"):
        large.advance(small.init())
