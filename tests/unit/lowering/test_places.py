"""Commuting, migration, registers, dimensions that only some have, and burn-in."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, sparse, stats
from scipy.integrate import solve_ivp

import starsim_jax as ss

SIZES = np.array([6000.0, 3000, 1000])
PLACES = dict(place=dict(zip("abc", SIZES, strict=True)))
SHARES = np.array([[0, 0.2, 0.1], [0.3, 0, 0], [0, 0.4, 0]])
S, I, R = ss.states("S I R")


def commuting_sir(shares):
    """People spend their time as `present` says, and meet whoever is there (Sattenspiel and Dietz, 1995)."""
    present = shares + np.diag(1 - shares.sum(1))

    def slopes(_, y):
        s, i = y.reshape(2, 3)
        new = 0.4 * s * (present @ (i @ present / (SIZES @ present)))
        return np.concatenate([-new, new - 0.2 * i])

    start = np.concatenate([SIZES - [60, 0, 0], [60, 0, 0]])
    return solve_ivp(slopes, (0, 80), start, t_eval=range(81), rtol=1e-9, atol=1e-9).y[3:].T


def infectious(mobility):
    disease = ss.SIR(beta=0.4, dur_inf=5, init_n=ss.by(place=[60, 0, 0]))
    return ss.Sim(disease, mobility, stratify=PLACES, stop=80).run().results.I.by("place").values


@pytest.mark.slow
def test_every_way_to_give_commuting_is_the_same_lagrangian_model(tmp_path):
    labelled = pd.DataFrame(SHARES, list("abc"), list("abc")).loc[list("cab"), list("bca")]
    (path := tmp_path / "commuters.csv").write_text(
        "Commuters\nFrom;To;People\nA;b;1200\na;c;600\n\nb;a;900\nc;b;400\n"
    )
    wanted = commuting_sir(0.5 * SHARES)
    for matrix in (SHARES + np.eye(3) / 2, labelled, sparse.coo_array(SHARES), path):
        assert abs(infectious(ss.geo.Mobility(matrix, away=0.5)) - wanted).max() < 1e-4 * wanted.max()


@pytest.mark.parametrize("nearest", [None, 1])
def test_a_gravity_model_weighs_size_against_distance_on_the_sphere(nearest):
    places = dict(place=["c", "a", "b"], latitude=[60, 50, 50], longitude=[0, 0, 30])
    north, east = np.radians([[50, 50, 60], [0, 30, 0]])
    cosines = np.outer(np.sin(north), np.sin(north)) + np.outer(np.cos(north), np.cos(north)) * np.cos(
        east - east[:, None]
    )
    distances = np.arccos(np.minimum(cosines, 1)) + np.diag([np.inf] * 3)
    pull = SIZES**0.5 / distances**1.5 * ((distances == distances.min(1, keepdims=True)) | (nearest is None))
    wanted = commuting_sir(0.2 * pull / pull.sum(1, keepdims=True))
    got = infectious(ss.geo.gravity(places, share=0.2, decay=1.5, size_power=0.5, nearest=nearest))
    assert abs(got - wanted).max() < 1e-4 * wanted.max()


def test_sparse_coupling_holds_nothing_as_large_as_the_square_of_the_places():
    count = 5000
    ring = sparse.coo_array((np.full(count, 0.01), (np.arange(count), np.roll(np.arange(count), 1))))
    networks = [ss.geo.Mobility(ring), ss.geo.Mobility(ring, kind="migrate")]
    sim = ss.Sim(ss.SIR(), networks, stratify=dict(place=dict.fromkeys(range(count), 100)), stop=2, solver="binomial")
    assert f"{count}x{count}" not in jax.jit(sim.model).lower().as_text()


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["ode", "tau", "gillespie", "abm"])
def test_migrants_follow_the_markov_chain_of_their_rates(solver):
    rates, start = 0.2 * SHARES, np.array([6000.0, 0, 1000])
    disease = ss.Disease(S >> I @ 0, init_n=dict(I=ss.by(place=start)))
    mobility = ss.geo.Mobility(sparse.csr_array(rates), kind="migrate")
    results = ss.Sim(disease, mobility, stratify=PLACES, stop=20, dt=0.125, solver=solver).run().results
    chances = linalg.expm(20 * (rates - np.diag(rates.sum(1))))
    error = np.sqrt(start @ (chances * (1 - chances))) if solver != "ode" else 0.01
    assert (abs(results.I.by("place").values[-1] - start @ chances) < 4 * error).all()
    assert results.I.values == pytest.approx(7000)


@pytest.mark.parametrize("solver", ["binomial", "abm"])
def test_a_register_takes_people_without_replacement_and_in_order(solver):
    moves = {"Date": ["2020-01-02", "2020-01-02"], "From": ["a", "b"], "To": ["b", "c"], "N": [12, 17]}
    disease = ss.Disease(S >> I @ 0, init_n=dict(I=ss.by(place=[8, 0, 0])))
    places = dict(place=dict(a=30, b=5, c=2))
    sim = ss.Sim(disease, ss.geo.register(moves), stratify=places, start="2020-01-01", stop="2020-01-04", solver=solver)
    results = ss.parallel(sim, n_runs=3000).results
    people = results.S.by("place").values + results.I.by("place").values
    assert (people == np.array([[30, 5, 2], [30, 5, 2], [18, 0, 19], [18, 0, 19]])).all()
    assert (results.register.values == np.array([0, 0, 29, 0])).all()
    counts = np.bincount(np.asarray(results.I.by("place").values[:, -1, 2], int), minlength=9)
    wanted = 3000 * stats.hypergeom.pmf(range(9), 30, 8, 12)
    assert (
        stats.chisquare(np.append(counts[:6], counts[6:].sum()), np.append(wanted[:6], wanted[6:].sum())).pvalue > 1e-3
    )


def test_a_register_that_moves_too_many_is_refused_before_or_during_the_run():
    moves = ss.geo.register({"day": [1, 5], "from": ["c", "c"], "to": ["a", "b"], "n": [600, 500]})
    with pytest.raises(ValueError, match="row 2: register moves 500 from c, which then holds only 400"):
        ss.Sim(ss.SIR(), moves, stratify=PLACES).init()
    with pytest.raises(ss.SolverError, match="moved more people than a place then held"):
        ss.Sim([ss.SIR(), ss.death(rate=0.01)], moves, stratify=PLACES).run()


def moving(**columns):
    size = len(columns["n"])
    return ss.geo.register({"t": [1] * size, "from": ["a"] * size, "to": ["b"] * size} | columns)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["ode", "binomial", "tau", "gillespie", "abm", ss.solvers.abm("wholestep")], ids=str)
def test_a_register_takes_people_in_the_state_and_at_the_level_that_a_row_names(solver):
    def run(moves):
        disease = ss.Disease(
            S >> I @ 0, I >> R @ ss.erlang(2, 1e9), init_n=dict(I=ss.by(place=[40, 0]), R=ss.by(place=[20, 0]))
        )
        groups = dict(risk=dict(low=0.5, high=0.5), place=dict(a=400, b=100), age={0: 0.5, 15: 0.25, 65: 0.25})
        return ss.Sim(disease, moves, stratify=groups, stop=3, solver=solver).run().results

    columns = dict(State=["R", "i", "S", "S"], age=[None, None, "15+", "0-14"], risk=[None, None, "high", None])
    results = run(moving(n=[20, 15, 30, 7], **columns))
    assert np.array([results[x].by("place").values[-1] for x in "SIR"]) == pytest.approx(
        np.array([[303, 137], [25, 15], [0, 20]]), abs=1e-4
    )
    gained = np.diff(results.S.by("place", "risk", "age").values[np.array([0, -1]), 1], axis=0)[0]
    assert (gained[:, 0].sum(), gained[0, 1:].sum(), gained[1, 1:].sum()) == pytest.approx((7, 0, 30))
    with pytest.raises(ss.SolverError, match="moved more people than a place then held"):
        run(moving(n=[21, 15, 30, 7], **columns))


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["ode", "binomial", "abm"])
def test_those_whom_a_register_takes_by_state_bring_their_other_diseases(solver):
    """Half have the other disease, whatever their state in the one that is named."""
    named, other = (
        ss.SIR(beta=0, dur_inf=1e9, init_prev=ss.by(place=[share, 0]), name=name)
        for name, share in (("mumps", 0.2), ("flu", 0.5))
    )
    options = dict(stratify=dict(place=dict(a=4000, b=10)), stop=2, solver=solver)
    results = ss.Sim([other, named], moving(n=[600], state=["mumps.I"]), **options).run().results
    assert results.mumps.I.by("place").values[-1, 1] == pytest.approx(600)
    assert results.flu.I.by("place").values[-1, 1] == pytest.approx(300, abs=1e-3 if solver == "ode" else 4 * 150**0.5)
    for states, message in (
        (["I", "I"], "row 1.*could be flu.I or mumps.I"),
        (["flu.I", "Ohio"], "row 2.*Unknown state 'Ohio'"),
        (["flu.I", "mumps.I"], "row 2.*another disease"),
    ):
        with pytest.raises(ValueError, match=message):
            ss.Sim([other, named], moving(n=[1, 1], state=states), **options).init()


@pytest.mark.slow
@settings(max_examples=8)
@given(st.lists(st.floats(0, 2), min_size=9, max_size=9), st.floats(0, 1), st.integers(0, 99))
def test_people_are_conserved_through_every_kind_of_move(rates, coverage, key):
    disease = ss.SEIR(dur_exp=ss.constant(2), dur_inf=ss.erlang(2, 4), strains="x y", init_prev=0.1)
    networks = [ss.geo.Mobility(np.reshape(rates, (3, 3)), kind="migrate"), ss.geo.Mobility(SHARES)]
    vaccine = ss.vaccinate(ss.Vaccine(0.5, waning=3, leaky=False), coverage=coverage, capacity=900)
    results = ss.Sim(disease, networks, stratify=PLACES, interventions=vaccine, stop=6, solver="binomial").model(
        key=key
    )
    counts = [np.asarray(results[name].parts[0]) for name in "SEIR"]
    assert all((each >= 0).all() and not (each % 1).any() for each in counts)
    assert (sum(each.reshape(7, -1).sum(1) for each in counts) == 10_000).all()


def test_a_level_is_taken_on_entering_its_states_and_counts_up_with_each_event():
    disease = ss.Disease(
        onset=ss.Transition(S, I, rate=0.1, increment="bouts"), recovery=I >> S @ ss.by(kind=dict(slow=0.1, fast=1))
    ).stratify(kind=dict(fast=0.8, slow=0.2), states=I)
    results = ss.Sim(disease, stratify=dict(bouts={0: 1.0, 1: 0.0, 2: 0.0}), total_pop=1, stop=200).run().results
    assert results.I.by("kind").values[-1] / results.S.values[-1] == pytest.approx([0.08, 0.2], rel=1e-4)
    assert results.onset.by("kind").values[-1] / results.onset.values[-1] == pytest.approx([0.8, 0.2])
    assert results.S.by("bouts").values[:30, 0] == pytest.approx(np.exp(-0.1 * np.arange(30)), rel=1e-4)
    with pytest.raises(ValueError, match=r"Unknown dimension of si\.S: 'kind'"):
        results.S.by("kind")


def test_people_take_a_level_as_they_come_to_meet_who():
    sim = ss.Sim(
        [ss.SIR(), ss.birth(rate=0.05)], stratify=dict(age={0: 0.5, 15: 0.5}), aging=True, unit="year", stop=30, dt=0.05
    )
    results = sim.stratify(risk=dict(low=0.9, high=0.1), who=ss.person.age >= 15).run().results
    people = sum(results[name].by("age", "risk").values for name in "SIR")
    assert people[0] == pytest.approx(np.array([[0, 0, 5000], [4500, 500, 0]]))
    assert people[-1, 0, :2] == pytest.approx(0)
    assert people[-1, 1] / people[-1, 1].sum() == pytest.approx([0.9, 0.1, 0], abs=0.005)


@pytest.mark.slow
def test_a_binned_trait_keeps_its_variation():
    """With gamma susceptibility of shape k, the share that escapes is its Laplace transform at R0 * z."""
    disease = ss.SIR(beta=0.3, rel_sus=ss.gamma(mean=1, shape=2), init_prev=1e-6)
    sim = ss.Sim(disease.stratify(rel_sus=np.arange(0, 5, 0.125)), stop=600).run()
    infected = float(sim.results.R.values[-1]) / 1e4
    assert str(sim.solver) == "ode" and not any("approximated" in note for note in sim.notes)
    assert 1 - infected == pytest.approx((1 + 3 * infected / 2) ** -2, rel=5e-3)
    assert sim.model.R0() == pytest.approx(3, rel=1e-6)


def test_a_burn_in_is_the_start_of_a_longer_run():
    beta = ss.timeseries([-10, 5], [0.2, 0.4])
    disease = ss.SIR(beta=beta, init_prev=0.01)
    longer, sim = ss.Sim(disease, start=-20, stop=30).run().results, ss.Sim(disease, stop=30, burn_in=20).run()
    assert np.asarray(sim.results.t) == pytest.approx(np.arange(31))
    assert np.asarray(sim.results.I) == pytest.approx(np.asarray(longer.I)[20:])
    assert np.asarray(sim.results.infection) == pytest.approx([0, *np.asarray(longer.infection)[21:]])
    state, piece = sim.model.advance(sim.model.init(), 5)
    assert state.step == 5 and np.asarray(piece.t) == pytest.approx([1, 2, 3, 4, 5])
    assert np.asarray(piece.I) == pytest.approx(np.asarray(longer.I)[21:26], rel=1e-4)


def test_measles_in_179_towns_for_16_years(shared_data):
    towns = pd.read_csv(shared_data / "england_wales_towns_1950.csv")
    turnover = ss.peryear(ss.by(place=(towns.births / towns.population).to_numpy()))
    sim = ss.Sim(
        ss.library.Measles(birth_rate=turnover),
        ss.geo.gravity(shared_data / "england_wales_towns_1950.csv", share=0.02),
        stratify=dict(place=towns[["place", "population"]]),
        start=1950,
        stop=1966,
        dt=ss.weeks(1),
    )

    def cases(amplitude):
        return sim.model({"amplitude": amplitude}).onset.values[-105:].max()

    deterministic, drawn = sim.run().results, sim.new(solver=ss.solvers.binomial(substeps=7)).run().results
    # Nearly every child catches it.
    for results in (deterministic, drawn):
        assert results.onset.values.sum() == pytest.approx(16 * 0.94 * towns.births.sum(), rel=0.05)
    fadeouts = (drawn.E.by("place").values + drawn.I.by("place").values == 0).mean(0)
    assert fadeouts[towns.population.argmax()] == 0 and stats.spearmanr(fadeouts, towns.population)[0] < -0.8
    assert jax.grad(cases)(0.12) == pytest.approx(float(cases(0.12 + 1e-6) - cases(0.12 - 1e-6)) / 2e-6, rel=1e-3)


def _infected_by_place(mobility, pars=None):
    disease = ss.SIR(init_n=ss.by(place=[50, 0, 0]))
    sim = ss.Sim(disease, networks=mobility, stratify=dict(place=dict(a=5e3, b=2e3, c=3e3)), stop=10)
    return np.asarray(sim.model(pars or {}).I.by("place").values[-1])


def test_gravity_finds_the_names_of_places_wherever_a_table_has_them():
    wanted = _infected_by_place(ss.geo.gravity(dict(x=[0, 1, 3], y=[0, 0, 0])))
    points = dict(x=[3, 0, 1], y=[0, 0, 0])
    distances = pd.DataFrame(abs(np.subtract.outer(points["x"], points["x"])), list("cab"), list("cab"))
    for places in (pd.DataFrame(points, list("cab")), dict(county=list("uuv"), city=list("cab"), **points), distances):
        assert _infected_by_place(ss.geo.gravity(places)) == pytest.approx(wanted)


def test_commuters_are_shares_unless_people_or_the_title_of_their_column_says():
    few, sizes = np.array([[0, 1, 0.5], [1, 0, 0], [0, 1, 0]]), np.array([[5e3], [2e3], [3e3]])
    counted = _infected_by_place(ss.geo.Mobility(few, people=True))
    assert counted == pytest.approx(_infected_by_place(ss.geo.Mobility(few / sizes))) and 0 < counted[1] < 1
    with pytest.raises(ValueError, match="for numbers of commuters, give people=True"):
        _infected_by_place(ss.geo.Mobility(20 * few))
    ends = {"from": ["a", "b"], "to": ["b", "c"]}
    with pytest.raises(ValueError, match="from 0 to 1"):
        ss.geo.Mobility(ends | {"share": [20, 5]})
    with pytest.raises(ValueError, match="rate per person"):
        ss.geo.Mobility(ends | {"people": [20, 5]}, kind="migrate")


@pytest.mark.slow
def test_a_large_dense_coupling_has_the_gradient_of_finite_differences():
    x, y = np.random.default_rng(0).uniform(size=(2, 120))
    disease = ss.SIR(init_n=ss.by(place=np.eye(120)[0] * 50))
    places = dict(place=dict.fromkeys(range(120), 1e3))
    model = ss.Sim(disease, ss.geo.gravity(dict(x=x, y=y)), stratify=places, stop=10).model
    start = {name: float(model.pars[name]) for name in ("gravity.decay", "gravity.share", "sir.beta", "sir.dur_inf")}
    spread = jax.jit(lambda pars: model(pars).I.by("place").values[-1] @ x)
    for name, slope in jax.grad(spread)(start).items():
        above, below = (spread(start | {name: start[name] + step}) for step in (1e-5, -1e-5))
        assert slope == pytest.approx(float(above - below) / 2e-5, rel=1e-4)
