"""Everything that a user gives changes the model as they meant, or is refused."""

import csv
import io
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import starsim_jax as ss
from starsim_jax.io.csv_frames import guarded_frame

S, I, R = ss.states("S I R")
AGES, PLACES = dict(age={0: 2e4, 15: 8e4}), dict(place=dict(a=4e3, b=6e3))
MATRIX = np.array([[6.0, 4.0], [1.0, 8.0]])
MOVES = {"time": [1], "from": ["b"], "to": ["a"], "n": [500]}
LINKS = {"from": ["a", "b"], "to": ["b", "a"], "share": [0.1, 0.2]}
SHUFFLED = pd.Series([0.2, 0.4], ["b", "a"])
POOLS = [ss.MixingPool(name="a"), ss.MixingPool(name="b")]
DATA = dict(day=[7, 14], infection=[440, 1510], I=[400, 1400])


def by_place(beta=0.3, networks=None, **options):
    return ss.Sim(ss.SIR(beta=beta), networks, stratify=PLACES, stop=3, **options)


def declared(**members):
    return ss.Sim(ss.Disease(S >> I @ 0.3 * I, I >> R @ 0.1, **members))


def with_R0(matrix=MATRIX, beta=0.3, **options):
    return ss.Sim(ss.SIR(beta=beta, R0=3), ss.contacts(age=matrix), stratify=AGES, stop=3, **options)


def fit(beta, R0=None, **options):
    ss.Sim(ss.SIR(beta=beta, R0=R0), data=DATA).fit(**options)


SIZES, UNDONE, ORDER = "would be one more, crossed with", "would scale transmission back", "not in the order of"
REFUSED = [
    (lambda: ss.SIR().stratify(age=[0, 20], split=[7500, 2500]), SIZES),
    (lambda: ss.SIR().stratify(age=[0, 20], split={0: 7500, 20: 2500}), SIZES),
    (lambda: ss.SIR().stratify(risk=["low", "high"], anteil=[0.8, 0.2]), SIZES),
    (lambda: ss.Sim(ss.SIR(), stratify=dict(age=[0, 20], labels=["child", "adult"])), SIZES),
    (lambda: ss.Sim(ss.SIR()).stratify(age=[0, 20], heads=np.array([2500, 7500])), SIZES),
    (lambda: ss.SIR().stratify(age=[0, 20], size=[75, 25]), SIZES),
    (lambda: ss.SIR().stratify(age=[0, 20], size=[30, 60]), SIZES),
    (lambda: ss.SIR().stratify(age=[0, 20], percent=[75, 25]), SIZES),
    (lambda: ss.SIR().stratify(age=[0, 20], ratio=[1, 3]), SIZES),
    (lambda: ss.SIR().stratify(age=[0, 20], n_people=[200, 500]), SIZES),
    (lambda: ss.SIR().stratify(age=[0, 20], prozent=[25, 75]), SIZES),
    (lambda: ss.SIR().stratify(age=[0, 20], teile=[3, 1]), SIZES),
    (lambda: by_place(networks=ss.geo.register(MOVES | {"breed": ["x"]})).init(), "'breed', which would be ignored"),
    (lambda: ss.geo.Mobility(LINKS | {"age": [0, 15]}), "the column 'age', which would be ignored"),
    (lambda: ss.geo.Mobility([[0, 0.1], [0.1, 0]], drop=["a"]), "drop= is for reading a table"),
    (lambda: ss.geo.gravity([[0, 1], [1, 0]], sheet=2), "sheet= is for reading a table"),
    (lambda: by_place(networks=ss.geo.gravity(dict(x=[0, 1], y=[0, 0], pop=[6, 4]))).init(), "a has 60.00% of the"),
    (lambda: ss.contacts(age=MATRIX, dims="risk"), "dims='risk' would be ignored"),
    (lambda: ss.contacts(risk=MATRIX, ages=[0, 15]), "has no bands of age"),
    (lambda: ss.MixingPools(pd.DataFrame(MATRIX, list("yx"), list("yx")), dict(x=S, y=I)), "its groups' order"),
    (lambda: by_place(SHUFFLED).init(), ORDER),
    (lambda: by_place(ss.par(SHUFFLED, by="place")).init(), ORDER),
    (lambda: by_place(ss.par(0.3, by="place"), pars=dict(beta=SHUFFLED)).init(), ORDER),
    (lambda: by_place(ss.timeseries([0, 3], pd.DataFrame(dict(b=[1, 2], a=[3, 4])))).init(), ORDER),
    (lambda: by_place(ss.by(dict(place=["a"], value=[0.3]))).init(), "has rows only for the place 'a'"),
    (lambda: declared(seeds=dict(I=5)).init(), "Unknown option of ss.Disease 'seeds'"),
    (lambda: declared(dur_inf=ss.gamma(mean=3, std=1)).init(), "Unknown option of ss.Disease 'dur_inf'"),
    (lambda: declared(gamma=ss.par(0.2, bounds=[0, 1])).init(), "Unknown option of ss.Disease 'gamma'"),
    (lambda: by_place(ss.random_walk(lambda t: ss.by(place=[0.3, 0.4]), 0.1)).init(), "only inside a function"),
    (lambda: by_place(interventions=ss.modify(["beta", "init_prev"], multiply=0.5)).init(), "not change sir.init_prev"),
    (
        lambda: by_place(networks=POOLS, interventions=ss.modify("a", multiply=0.5, network="b")).init(),
        "network= would",
    ),
    (lambda: ss.timeseries([0, 1], [1, 2], step="linear"), "step= of ss.timeseries"),
    (lambda: ss.library.Measles(immune=0.5, init=dict(E=0.1)), "immune= would be ignored"),
    (lambda: ss.library.TwoStrains(cross_immunity=0.2, strains="a b"), "would be ignored"),
    (lambda: ss.SIR(beta=0.5, R0=3), "beta=0.5 would be ignored"),
    (lambda: ss.SEIR(beta=ss.perday(0.5), R0=3), "would be ignored, since R0="),
    (lambda: with_R0().new(pars=dict(contacts=0.2 * MATRIX)).init(), UNDONE),
    (lambda: with_R0(pars=dict(R0=2)).new(pars=dict(contacts=0.2 * MATRIX)), UNDONE),
    (lambda: with_R0().new(networks=ss.contacts(age=0.2 * MATRIX)), UNDONE),
    (lambda: with_R0(beta=ss.seasonal(0.3, 0.1), pars=dict(beta=0.1)).init(), UNDONE),
    (lambda: with_R0(beta=ss.timeseries([0, 3], [1, 0.5]), pars=dict(beta=[0.5, 0.25])).init(), UNDONE),
    (lambda: with_R0().model({"contacts": 0.2 * MATRIX}), UNDONE),
    (lambda: jax.vmap(lambda x: with_R0(beta=ss.par(0.3)).model({"beta": x}))(np.ones(2)), UNDONE),
    (lambda: ss.parallel(with_R0(), pars=dict(contacts=[MATRIX, 0.2 * MATRIX])), UNDONE),
    (lambda: ss.parallel(dict(open=with_R0(), shut=with_R0(0.2 * MATRIX))), UNDONE),
    (lambda: fit(ss.par(0.3, bounds=[0, 1]), R0=3), "beta cannot be fitted, since R0="),
    (lambda: fit(ss.par(0.3, prior=ss.lognormal(0.3, 0.1))), "beta has a prior"),
    (lambda: fit(ss.random_walk(0.3, 0.1, every=7), method="search"), "beta_steps has a prior"),
    (lambda: fit(ss.par(0.3, bounds=[0, 1]), likelihood=dict(I=ss.poisson()), weights=dict(infection=2)), "no likel"),
]


@pytest.mark.slow
@pytest.mark.parametrize("call, message", REFUSED)
def test_what_would_be_ignored_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_what_only_looks_like_it_is_taken():
    sized = ss.SIR().stratify(age=[0, 20], dose=[0, 1], size=[1, 2], population=dict(town=0.7, farm=0.3))
    assert len(sized.stratify(cd4=[200, 350]).splits) == 5
    for levels in (dict(cd4=[200, 500]), dict(cohort=[1990, 2000]), dict(income=[2e4, 5e4]), dict(bmi=[18, 25])):
        assert len(ss.SIR().stratify(age=[0, 20], **levels).splits) == 2
    spread, centre = ss.par(5.0), ss.par(0.3)
    infection = S >> I @ 0.3 * I
    seen = ss.outcome(infection, likelihood=ss.nbinom(n=spread))
    assert ss.Sim(ss.Disease(infection, spread=spread, seen=seen)).lowered
    assert ss.Sim(ss.Disease(S >> I @ ss.par(0.3, prior=ss.normal(centre, 0.1)) * I, centre=centre)).lowered
    assert by_place(ss.random_walk(lambda t: ss.by(place=[0.3, 0.4]), 0.1, shared=True)).lowered
    assert ss.geo.register(MOVES | {"states": ["R"]}, drop="states").numbers == [500]
    assert by_place(networks=ss.geo.gravity(dict(place=["b", "a"], x=[0, 1], y=[0, 0], pop=[6, 4]))).lowered
    dwell = ss.gamma(mean=3, shape=2)
    members = dict(dwell=dwell, beta=ss.by(age=[0.1, 0.2]), infection=S >> I @ (lambda self: self.pars.beta * I))
    assert ss.Sim(ss.Disease(I >> R @ dwell, **members), stratify=AGES).lowered
    assert by_place(SHUFFLED.sort_index()).lowered.values["sir.beta"].tolist() == [0.4, 0.2]


def test_R0_holds_where_it_is_restated_or_the_change_leaves_it_alone():
    other = np.array([[1.0, 2.0], [0.5, 1.0]])
    base = with_R0(beta=ss.timeseries([0, 3], [1, 0.5]))
    copies = [dict(pars=dict(contacts=other, R0=3)), dict(networks=ss.contacts(age=other), pars=dict(R0=3))]
    for changes in (*copies, dict(pars=dict(beta=[1, 0.1], dur_inf=4))):
        assert base.new(**changes).model.R0() == pytest.approx(3)
    assert ss.Sim(ss.library.Respiratory(), pars=dict(rel_trans_asymptomatic=0.1)).lowered
    assert with_R0(beta=ss.seasonal(0.3, 0.1), pars=dict(beta_amplitude=0.5)).lowered


def test_a_stratified_copy_that_is_not_kept_raises():
    sir = ss.SIR()
    with pytest.raises(ValueError, match="this line does not keep"):
        sir.stratify(age=[0, 20])
    # As a prompt or a notebook runs a cell's last line.
    with pytest.raises(ValueError, match="this line does not keep"):
        exec(compile("sir.stratify(**AGES)", "<cell>", "single"), dict(sir=sir, AGES=AGES))
    assert len(sir.stratify(**AGES).splits) == 1 and not sir.splits


def test_a_factor_by_age_cuts_contacts_both_ways():
    network, factors = ss.contacts(age=MATRIX), np.array([0.25, 0.8])
    cut = ss.modify(network, multiply=ss.by(age=factors))
    sim = ss.Sim(ss.SIR(beta=0.05), network, stratify=AGES, interventions=cut, stop=10)
    plain = sim.new(networks=ss.contacts(age=np.outer(factors, factors) * MATRIX), interventions=None)
    np.testing.assert_allclose(sim.run().results.I.by("age"), plain.run().results.I.by("age"), rtol=1e-5)


def test_Rt_of_a_place_is_what_its_cases_cause_anywhere():
    matrix, sizes = np.array([[2.0, 0.6], [0.4, 0.5]]), np.array([4e3, 6e3])
    disease = ss.SIR(beta=0.1, init_n=ss.by(place=[10, 300]))
    model = ss.Sim(disease, ss.contacts(place=matrix), stratify=PLACES, stop=10).model
    results = model()
    susceptible, infected = (np.asarray(results[name].by("place")) for name in "SI")
    wanted = susceptible @ matrix / sizes
    np.testing.assert_allclose(results.Rt.by("place"), wanted, rtol=1e-9)
    np.testing.assert_allclose(results.Rt.select(place="b"), wanted[:, 1], rtol=1e-9)
    np.testing.assert_allclose(results.Rt, (wanted * infected).sum(1) / infected.sum(1), rtol=1e-9)
    np.testing.assert_allclose(results.Rt.resample(5), np.asarray(results.Rt)[::5], rtol=1e-9)
    nobody = model({"init_n": 0}).Rt
    np.testing.assert_allclose(nobody, np.linalg.eigvals(matrix).max(), rtol=1e-9)
    np.testing.assert_allclose(nobody.by("place")[-1], sizes @ matrix / sizes, rtol=1e-9)


@pytest.mark.parametrize(
    "start, options, shape",
    [
        (ss.by(place=[0.3, 0.4]), {}, (3, 2)),
        (np.array([[0.3], [0.4]]), {}, (3, 2)),
        (0.3, dict(std=ss.par(0.1, by="place")), (3, 2)),
        (ss.by(age=[ss.by(place=[0.3, 0.4]), 0.5]), {}, (3, 2)),
        (ss.by(age=[0.3, 0.4]), {}, (3,)),
        (ss.by(place=[0.3, 0.4]), dict(shared=True), (3,)),
    ],
)
def test_which_walks_have_steps_by_place(start, options, shape):
    walk = ss.random_walk(start, **dict(std=0.1) | options, every=7, name="w")
    sim = ss.Sim(ss.SIR(beta=walk), stratify=PLACES | dict(age={0: 0.2, 15: 0.8}), stop=28)
    assert sim.lowered.values["sir.w_steps"].shape == shape


def cells(text):
    return [cell for row in csv.reader(io.StringIO(text)) for cell in row]


@given(st.text("=+-@ \t;,\"'ab1", min_size=1, max_size=6))
def test_no_name_becomes_a_formula_in_a_frame_s_csv(name):
    labels = pd.MultiIndex.from_tuples([(name, -0.5)], names=[name, "t"])
    frame = guarded_frame(pd.DataFrame([[name]], labels, labels))
    written = [cell for cell in cells(frame.T.copy().to_csv()) if cell.endswith(name) and cell != "-0.5"]
    is_formula = name.startswith("\t") or name.lstrip()[:1] in tuple("=+-@")
    is_number = name[0] in "+-" and name[1:].isdigit()
    assert written == ["'" * (is_formula and not is_number) + name] * 5


def test_text_stays_text_in_the_frames_that_are_handed_out():
    sim = ss.Sim(ss.SIR(name="@flu"), stratify=dict(place={"=1+1": 4e3, "b": 6e3}), stop=2)
    msim = ss.parallel({"=cmd": sim, "base": sim})
    frames = msim.quantiles(by="place"), msim.summarize(), msim.to_df("place"), msim["base"].results.to_df("place")
    for frame in (*frames, pickle.loads(pickle.dumps(frames[0]))):
        written = cells(frame.to_csv())
        assert {"'=cmd", "'=1+1"} & set(written) and not any(cell.startswith(("=", "@")) for cell in written)
    assert frames[0].loc[(0.0, "=1+1"), ("=cmd", "I", 0.5)] == 40


def test_text_stays_text_in_the_frames_of_data():
    data = ss.SimData(dict(day=[1, 1], place=["=1+1", "b"], I=[40, 60]))
    sim = ss.Sim(ss.SIR(), stratify=dict(place={"=1+1": 4e3, "b": 6e3}), stop=2, data=data)
    for frame in (data.to_df(), sim.to_synthetic_data(likelihood=ss.poisson())):
        assert frame["place"][0] == "=1+1" and "'=1+1" in cells(frame.to_csv())


def test_a_branching_process_counts_its_cases_once_in_a_population():
    everyone = S.n + I.n + R.n
    members = dict(summed=everyone, joined=(S | I | R).n, share=I.n / everyone, ever=I.n + R.n, init_n=10)
    disease = ss.Disease(S >> I @ 0.3 * I, I >> R @ 0.1, **members)
    results = ss.Sim(disease, branching=True, total_pop=1000, stop=10, solver="ode").run().results
    people, infected = np.asarray(results.S), 10 * np.exp(0.2 * np.arange(11))
    assert np.ptp(people) == 0
    np.testing.assert_allclose([results.summed, results.joined], [people, people])
    np.testing.assert_allclose(results.share, infected / people, rtol=1e-4)
    np.testing.assert_allclose(results.ever, 1.5 * infected - 5, rtol=1e-4)
