"""A population by several dimensions keeps every cell, and so do numbers of people at the start."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import starsim_jax as ss
from starsim_jax.program.nodes import evaluate

PLACES, AGES = ["north", "south"], ["0-14", "15-64", "65+"]
CELLS = np.array([[4000.0, 5500, 500], [1000, 5000, 4000]])
BY_BOTH = dict(place=PLACES, age=[0, 15, 65])


def long_form(cells, **levels):
    index = pd.MultiIndex.from_product(levels.values(), names=list(levels))
    return pd.Series(np.ravel(cells), index, name="population").reset_index()


CENSUS = long_form(CELLS, place=PLACES, age=AGES)
WIDE = pd.DataFrame(CELLS, pd.Index(PLACES, name="place"), AGES)


def at_start(sim, state="S", course=0):
    """From the lowered program, so that nothing is compiled."""
    lowered = sim.lowered
    own = lowered.program.diseases[course]
    value = evaluate(own.initial[own.states.index(state)], lowered.env())
    return np.squeeze(np.broadcast_to(value, own.shape))


def healthy(**arguments):
    return at_start(ss.Sim(ss.SIR(init_n=0), **arguments))


@pytest.mark.parametrize(
    "arguments",
    [
        dict(stratify=BY_BOTH, total_pop=CENSUS),
        dict(stratify=BY_BOTH, total_pop=CENSUS.to_dict("list")),
        dict(stratify=BY_BOTH, total_pop=CENSUS.iloc[::-1].rename(columns=dict(place="Region"))),
        dict(stratify=BY_BOTH, total_pop=WIDE),
        dict(stratify=dict(place=CENSUS, age=CENSUS)),
        dict(stratify=dict(place=CENSUS, age=[0, 15, 65])),
        dict(stratify=dict(place=dict(north=0.5, south=0.5), age=[0, 15, 65]), total_pop=CENSUS),
    ],
)
def test_every_way_to_give_a_table_keeps_its_cells(arguments):
    np.testing.assert_allclose(healthy(**arguments), CELLS)


@given(arrays(int, (2, 3, 2), elements=st.integers(0, 900)).filter(lambda cells: cells.sum() > 1))
def test_cells_are_kept_in_any_order_of_dimensions_and_summed_into_wider_bands(cells):
    table = long_form(cells, place=PLACES, age=AGES, risk=["low", "high"])
    found = healthy(stratify=dict(risk=["high", "low"], age=[0, 65], place=PLACES), total_pop=table)
    np.testing.assert_allclose(found, np.add.reduceat(cells, [0, 2], 1).T[::-1], atol=1e-6)


def test_a_dimension_added_later_or_by_one_disease_has_its_cells():
    later = ss.Sim(ss.SIR(init_n=0), stratify=dict(place=CENSUS)).stratify(age=CENSUS)
    np.testing.assert_allclose(at_start(later), CELLS)
    diseases = [ss.SIR(init_n=0).stratify(age=[0, 15, 65]), ss.SIS(init_n=0)]
    sim = ss.Sim(diseases, stratify=dict(place=PLACES), total_pop=CENSUS)
    np.testing.assert_allclose(at_start(sim), CELLS)
    np.testing.assert_allclose(at_start(sim, course=1), CELLS.sum(1))


def test_sizes_given_beside_a_table_are_kept_with_its_odds_ratios():
    found = healthy(stratify=dict(place=dict(north=0.2, south=0.8), age=[0, 15, 65]), total_pop=CENSUS)
    np.testing.assert_allclose(found.sum(1), [4000, 16000])
    np.testing.assert_allclose(found.sum(0), CELLS.sum(0))
    ratios = found[0] / found[1] / (CELLS[0] / CELLS[1])
    np.testing.assert_allclose(ratios, ratios[0])


def test_sizes_that_a_table_cannot_be_scaled_to_are_refused():
    apart = long_form([[10, 0], [0, 10]], place=PLACES, age=["0-64", "65+"])
    with pytest.raises(ValueError, match="No population agrees"):
        healthy(stratify=dict(place=dict(north=0.9, south=0.1), age=[0, 65]), total_pop=apart)


def test_two_tables_are_joined_on_the_dimension_that_they_share():
    high = np.array([0.0, 0.2, 0.1])
    risks = long_form(CELLS.sum(0)[:, None] * np.c_[1 - high, high], age=AGES, risk=["low", "high"])
    found = healthy(stratify=BY_BOTH | dict(risk=risks), total_pop=CENSUS)
    np.testing.assert_allclose(found, CELLS[..., None] * np.c_[1 - high, high], atol=1e-6)


PYRAMID = pd.DataFrame(dict(age=["0-64", "65+"], Male=[450, 20], Female=[430, 100], Total=[880, 120]))


def test_columns_for_the_sexes_are_cells():
    found = healthy(stratify=dict(age=[0, 65], sex=["f", "m"]), total_pop=PYRAMID)
    np.testing.assert_allclose(found, [[430, 450], [100, 20]])


def test_people_take_their_sexes_from_their_table_unless_female_is_given():
    def sexes(**arguments):
        people = ss.People(ages=PYRAMID, **arguments)
        return healthy(people=people, stratify=dict(age=[0, 65]), total_pop=1000, solver="ode")

    np.testing.assert_allclose(sexes(), [[430, 450], [100, 20]])
    np.testing.assert_allclose(sexes(female=0.6).sum(0), [600, 400])


def test_the_newborn_are_like_the_youngest_of_their_place_and_other_arrivals_like_everyone():
    cells = np.array([[[90, 10], [100, 300]], [[0, 100], [1000, 400]]])
    table = long_form(cells, place=PLACES, age=["0-14", "15+"], risk=["low", "high"])
    S, I = ss.states("S I")
    disease = ss.Disease(infection=S >> I @ 0.1 * I, arrival=ss.outside >> S @ 20.0, init_n=0)
    dimensions = dict(place=PLACES, age=[0, 15], risk=["low", "high"])
    lowered = ss.Sim([disease, ss.birth(n=20)], stratify=dimensions, total_pop=table).lowered
    arrivals, births = (evaluate(x.rate, lowered.env()) for x in lowered.program.flows if x.source is None)
    np.testing.assert_allclose(arrivals, cells / 100, atol=1e-12)
    np.testing.assert_allclose(births, [[[4.5, 0.5], [0, 0]], [[0, 15], [0, 0]]], atol=1e-12)


def test_a_matrix_over_two_dimensions_is_balanced_by_the_cells():
    matrix = np.arange(1.0, 37).reshape(6, 6)
    sizes = CELLS.T.ravel()[:, None]
    balanced = (matrix * sizes + (matrix * sizes).T) / (2 * sizes)

    def R0(contacts, **options):
        network = ss.contacts(contacts, dims=["age", "risk"], **options)
        table = CENSUS.rename(columns=dict(place="risk"))
        return ss.Sim(ss.SIR(), network, stratify=dict(risk=PLACES, age=[0, 15, 65]), total_pop=table).sir.R0()

    assert R0(matrix, reciprocal=True) == pytest.approx(R0(balanced))


@pytest.mark.parametrize(
    ("init_n", "right"),
    [
        (20, CELLS / 1000),
        (ss.by(place=[10, 0]), [[4, 5.5, 0.5], [0, 0, 0]]),
        (ss.by(place=dict(south=10, north=ss.by(age=[1, 2, 3]))), [[1, 2, 3], [1, 5, 4]]),
        (ss.by(long_form([[1, 2, 3], [4, 5, 6]], place=PLACES, age=AGES)), [[1, 2, 3], [4, 5, 6]]),
        (ss.by(long_form([[19, 3], [12, 7]], place=PLACES, age=["0-64", "65+"])), [[8, 11, 3], [2, 10, 7]]),
    ],
)
def test_a_number_of_seeds_is_shared_among_the_cells_that_it_covers(init_n, right):
    np.testing.assert_allclose(at_start(ss.Sim(ss.SIR(init_n=init_n), stratify=BY_BOTH, total_pop=CENSUS), "I"), right)


def test_seeds_in_an_empty_group_are_refused():
    with pytest.raises(ValueError, match="puts 3 people in a group that has nobody"):
        ss.Sim(ss.SIR(init_n=ss.by(place=[1, 3])), stratify=dict(place=dict(north=100, south=0))).init()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ss.People(100, females=0.6), "Did you mean female="),
        (lambda: healthy(stratify=dict(place=dict(N=0.5, S=0.5)), total_pop=CENSUS), "by place, but not as the sim is"),
        (lambda: ss.People(n_people=100), "Did you mean n_agents="),
        (lambda: healthy(people=ss.People(female=0.6), stratify=dict(sex=dict(f=1, m=3))), "Give the share once"),
        (lambda: healthy(stratify=dict(place=dict(north=[1, 2], south=[3, 4]))), "several dimensions, give a table"),
        (
            lambda: at_start(ss.Sim(ss.SIR(init=ss.shares(S=ss.by(age=[9, 0]), I=0)), stratify=dict(age={0: 3, 9: 7}))),
            "all 0 in a group of 7 people",
        ),
    ],
)
def test_what_would_be_left_unused_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_total_that_is_named_in_one_column_is_left_out(tmp_path):
    path, rows = tmp_path / "census.csv", "place,age,population\nn,0-64,9\nn,65+,1\ns,0-64,4\ns,65+,6\n"
    groups = dict(place=["n", "s"], age=[0, 65])
    path.write_text(rows + "Total,,20\n")
    scenario = ss.Sim(ss.SIR(), stratify=groups, total_pop=path).scenario
    np.testing.assert_allclose(scenario.census.shares * scenario.total_pop, [[9, 1], [4, 6]])
    path.write_text(rows + "s,,20\n")
    with pytest.raises(ValueError, match="is missing"):
        ss.Sim(ss.SIR(), stratify=groups, total_pop=path)
