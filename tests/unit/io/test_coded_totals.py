"""A level that is the sum of others is left out or asked about; round numbers that add up by chance are kept."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import starsim_jax as ss
from starsim_jax.model.populations import read_population

RNG = np.random.default_rng(0)
# By state, sex, origin and age.
PEOPLE = RNG.integers(2_000, 90_000, (4, 2, 2, 6))
STATES = ["Aland", "Borduria", "Carpania", "Dalia"]
SEXES = dict(SEX={1: "male", 2: "female"})


def with_total(cells, axis, is_first=True):
    total = cells.sum(axis, keepdims=True)
    return np.concatenate([total, cells] if is_first else [cells, total], axis)


def us_census():
    cells = with_total(with_total(with_total(with_total(PEOPLE, 0), 1), 2), 3, is_first=False)
    levels = dict(STATE=range(5), SEX=range(3), ORIGIN=range(3), AGE=[*range(6), 999])
    table = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    table.insert(0, "SUMLEV", np.where(table.STATE, 40, 10))
    table.insert(1, "REGION", (table.STATE + 1) // 2)
    table.insert(3, "NAME", np.array(["United States", *STATES])[table.STATE])
    return table.assign(ESTBASE2010=cells.ravel() - 7, POPESTIMATE2019=cells.ravel())


CENSUS = us_census()


def places(table, **options):
    return read_population(ss.table(table, **options), "place").by_level


def towns(sizes, names=None):
    return dict(place=names or [f"town {i}" for i in range(len(sizes))], population=list(sizes))


@pytest.mark.parametrize("rows", [slice(None), RNG.permutation(len(CENSUS))])
def test_a_census_counts_everyone_once_by_every_route(rows):
    table, by_age = ss.table(CENSUS.iloc[rows], repeated="sum"), np.add.reduceat(PEOPLE.sum((0, 1, 2)), [0, 2])
    scenario = ss.Sim(ss.SIR(), stratify=dict(age=[0, 2], place=STATES), total_pop=table).scenario
    assert scenario.total_pop == PEOPLE.sum()
    cells = np.add.reduceat(PEOPLE.sum((1, 2)), [0, 2], 1).T
    np.testing.assert_allclose(scenario.census.shares * scenario.total_pop, cells)
    assert places(table) == dict(zip(STATES, PEOPLE.sum((1, 2, 3)), strict=True))
    assert ss.People(ages=table).share_younger(np.array(2)) == pytest.approx(by_age[0] / PEOPLE.sum())
    network = ss.contacts(pd.DataFrame(np.eye(2), *[["0-1", "2+"]] * 2), ages=table)
    assert list(network.bands("").values()) == by_age.tolist()
    fewer = ss.table(table, columns=["AGE", "POPESTIMATE2019"])
    assert ss.Sim(ss.SIR(), stratify=dict(age=fewer)).scenario.splits[0].total == PEOPLE.sum()


def test_codes_for_the_sexes_are_asked_for():
    def by_sex(**options):
        table = ss.table(CENSUS, repeated="sum", **options)
        return ss.Sim(ss.SIR(), stratify=dict(sex=["male", "female"]), total_pop=table).scenario.splits[0].weights

    with pytest.raises(ValueError, match=r"codes for the sexes.*replace="):
        by_sex()
    assert by_sex(replace=SEXES).tolist() == PEOPLE.sum((0, 2, 3)).tolist()
    with pytest.raises(ValueError, match="codes for the sexes"):
        ss.Sim(ss.SIR(), people=ss.People(100, ages=ss.table(CENSUS, repeated="sum")))


def test_codes_for_ages_are_not_years():
    sizes = [31_234, 28_765, 40_123]
    groups = dict(AGEGRP=[0, 1, 2, 3], TOT_POP=[sum(sizes), *sizes])
    with pytest.raises(ValueError, match=r"only count.*replace=\{'AGEGRP': \{'1': band"):
        ss.People(ages=pd.DataFrame(groups))
    bands = dict(AGEGRP={1: "0-4", 2: "5-9", 3: "10+"})
    assert read_population(ss.table(groups, replace=bands), "age").by_level == dict(zip([0, 5, 10], sizes, strict=True))
    with pytest.raises(ValueError, match=r"row 3.*'999' is no age.*drop="):
        ss.People(ages=dict(age=[0, 50, 999], population=[500, 400, 7]))
    assert read_population(dict(age=[0, 1, 999], n=[2, 4, 6]), "age").by_level == {0: 2, 1: 4}


def nested(tree, is_first=True):
    """Rows of a name and a size, from dicts within dicts."""
    for name, inside in tree.items():
        rows = list(nested(inside, is_first)) if isinstance(inside, dict) else []
        own = [(name, sum(leaves(inside).values()) if rows else inside)]
        yield from own + rows if is_first else rows + own


def leaves(tree):
    return {x: y for name, z in tree.items() for x, y in (leaves(z) if isinstance(z, dict) else {name: z}).items()}


ENGLAND = {
    "NORTH": {"Durham": 530_094, "Tyne": {"Gateshead": 202_055, "Newcastle": 302_820}, "York": 210_618},
    "SOUTH": {"Kent": 1_581_555, "Dorset": 378_508},
}
KINGDOM = {"KINGDOM": {"ENGLAND": ENGLAND, "WALES": {"Conwy": 117_203, "Powys": 132_435}, "ISLE": {"Man": 84_069}}}


@pytest.mark.parametrize("tree", [KINGDOM, KINGDOM["KINGDOM"], ENGLAND])
@pytest.mark.parametrize("is_first", [True, False])
def test_nested_regions_leave_their_smallest_parts(tree, is_first):
    assert places(pd.DataFrame(nested(tree, is_first), columns=["Name", "All ages"])) == leaves(tree)


TREES = st.recursive(st.none(), lambda inner: st.lists(inner, min_size=2, max_size=4), max_leaves=14)


@settings(max_examples=60)
@given(st.lists(TREES, min_size=2, max_size=3), st.integers(0, 10**6), st.sampled_from(["first", "last", "shuffled"]))
def test_no_hierarchy_is_counted_twice(shape, seed, order):
    rng = np.random.default_rng(seed)

    def grown(shape, name):
        inside = {f"{name}{i}": grown(each, f"{name}{i}") for i, each in enumerate(shape or ())}
        return inside or rng.integers(20_000, 900_000, 3)

    tree = dict(r=grown(shape, "r"))
    rows = [(name, *sizes) for name, sizes in nested(tree, order == "first")]
    table = pd.DataFrame(rows, columns=["place", "0-14", "15-64", "65+"])
    try:
        found = places(table.sample(frac=1, random_state=seed) if order == "shuffled" else table)
    except ValueError as error:
        assert order == "shuffled" and "count twice" in str(error)
    else:
        assert found == {name: sizes.sum() for name, sizes in leaves(tree).items()}


def test_regions_listed_apart_from_their_country_are_asked_about():
    north, south = {"Durham": 530_094, "York": 210_618}, {"Kent": 1_581_555, "Dorset": 378_508}
    kingdom = {"England": sum((north | south).values()), "Wales": 3_152_879, "Scotland": 5_463_301}
    with pytest.raises(ValueError, match="count twice"):
        places(pd.DataFrame(nested(dict(Kingdom=kingdom, North=north, South=south)), columns=["Name", "n"]))


def test_totals_that_may_not_be_the_only_ones_are_asked_about():
    rng = np.random.default_rng(1)
    states = pd.DataFrame(dict(SUMLEV=40, REGION=np.arange(24) % 4 + 1, NAME=[f"S{i}" for i in range(24)]))
    states["POPESTIMATE2019"] = rng.integers(500_000, 9_000_000, 24)
    regions = states.groupby("REGION", as_index=False).POPESTIMATE2019.sum().assign(SUMLEV=20, NAME=list("NESW"))
    country, island = (
        pd.DataFrame([[10, 0, "Nation", states.POPESTIMATE2019.sum()]], columns=states.columns),
        pd.DataFrame([[40, 5, "Island", 3_193_694]], columns=states.columns),
    )
    for parts in [
        (country, regions, states),
        (country, regions, states, island),
        (regions, states),
        (country, states, island),
    ]:
        table = pd.concat(parts, ignore_index=True)[states.columns]
        for rows in (table, table.sample(frac=1, random_state=2)):
            with pytest.raises(ValueError, match=r"column 'NAME'.*count twice.*drop=.*where=\{'SUMLEV': '40'\}"):
                places(rows)
        assert len(places(table, where=dict(SUMLEV=40))) == 24 + (parts[-1] is island)
    with pytest.raises(ValueError, match="'ENGLAND' seems to be a total of 2 others"):
        places(towns([2_123_457, 84_069, 1_000_123, 97_311, 1_123_334], ["ENGLAND", "Man", "North", "Skye", "South"]))


def test_a_total_that_also_holds_people_of_no_known_group_is_asked_about():
    with pytest.raises(ValueError, match="'town 0' seems to be a total"):
        places(towns([100_067, 30_011, 25_007, 24_989, 20_003]))


def test_a_doubtful_total_is_a_group_if_the_sim_names_it_and_a_certain_one_is_not():
    names = ["a", "b", "c"]
    with pytest.raises(ValueError, match=r"row 1.*drop=\{'place': \['a'\]\}.*list their names in stratify="):
        places(towns([1237, 703, 534], names))
    assert (
        ss.Sim(ss.SIR(), stratify=dict(place=names), total_pop=towns([1237, 703, 534], names)).scenario.total_pop
        == 2474
    )
    with pytest.raises(ValueError, match="Do not list it as a group"):
        ss.Sim(ss.SIR(), stratify=dict(place=names), total_pop=towns([41_237_011, 20_703_004, 20_534_007], names))


@pytest.mark.parametrize(
    "sizes",
    [
        [6000, 4000, 2000],
        [1, 2, 3, 4, 5, 6],
        [1e6, 990_000, 10_000],
        [12_345] * 8,
        [300, 100, 200] * 500,
        np.array([0.5, 0.3, 0.2]) * 67_081_237,
        np.round(np.array([3, 2, 1]) / 6 * 8_961_989),
        np.arange(1, 3000),
        RNG.integers(1, 500, 5000),
        np.round(RNG.lognormal(10, 1.5, 5000)),
    ],
)
def test_sums_by_chance_or_by_simple_shares_are_groups(sizes):
    assert list(places(towns(sizes)).values()) == list(sizes)
    by_age = np.outer(sizes[:8], [0.187, 0.622, 0.191])
    table = pd.DataFrame(by_age, columns=["0-14", "15-64", "65+"]).assign(place=towns(by_age)["place"])
    assert list(places(table).values()) == pytest.approx(sizes[:8])


def test_thousands_of_counties_under_their_states():
    rng = np.random.default_rng(3)
    sizes = [rng.integers(1_000, 400_000, n) for n in (*rng.integers(3, 120, 50), 1)]
    rows = [(state, county, n) for state, x in enumerate(sizes) for county, n in enumerate([x.sum(), *x])]
    table = pd.DataFrame(rows, columns=["STATE", "COUNTY", "population"]).assign(age=0)
    assert read_population(ss.table(table, repeated="sum"), "age").by_level == {0: np.concatenate(sizes).sum()}


def test_totals_that_were_rounded_apart_from_their_parts():
    cells = with_total(np.random.default_rng(4).uniform(50, 900, (5, 3)), 0).round(3)
    names = np.repeat(["Everywhere", *"abcde"], 3)
    table = dict(Location=names, AgeGrp=["0-14", "15-64", "65+"] * 6, PopTotal=cells.ravel())
    assert places(pd.DataFrame(table)) == pytest.approx(dict(zip("abcde", 1000 * cells[1:].sum(1), strict=True)))


def cases(counts):
    index = pd.MultiIndex.from_product([range(1, counts.shape[1] + 1), range(len(counts))], names=["day", "zone"])
    return pd.DataFrame(dict(infection=counts.T.ravel()), index).reset_index()


def combined(table, rule="sum", **options):
    return ss.SimData(table, drop=["zone"], repeated=rule, **options).to_df().infection.astype(float).to_numpy()


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(2, 9), st.booleans(), st.sampled_from(["sum", "mean"]))
def test_case_data_are_combined_without_their_total(seed, groups, has_total, rule):
    counts = np.random.default_rng(seed).poisson(np.linspace(20, 300, 15) * np.arange(1, groups + 1)[:, None])
    table = cases(np.roll(with_total(counts, 0), seed, 0) if has_total else counts)
    np.testing.assert_allclose(combined(table, rule, cumulative=False), getattr(counts, rule)(0))


def test_a_total_of_case_data_beside_gaps_and_exceptions():
    counts = np.random.default_rng(5).poisson(60, (3, 50))
    table = cases(with_total(counts, 0)).astype(dict(infection=float))
    table.loc[1, "infection"] = np.nan
    np.testing.assert_array_equal(combined(table)[-49:], counts.sum(0)[1:])
    # On the first day there is now only the total.
    with pytest.raises(ValueError, match=r"'0' seems to be a total of 3 others.*drop=\{'zone': \['0'\]\}"):
        combined(table.drop([1, 2, 3]))


def test_a_column_of_codes_that_is_ignored_has_its_total_left_out():
    counts = np.random.default_rng(7).poisson(60, (3, 20))
    data = ss.SimData(cases(with_total(counts, 0)), repeated="sum", ignore_extra=True)
    assert data.to_df().infection.astype(float).tolist() == counts.sum(0).tolist()


def test_one_wrong_cell_does_not_hide_a_total():
    table = cases(with_total(np.random.default_rng(6).poisson(60, (3, 20)), 0))
    table.loc[1, "infection"] += 500
    with pytest.raises(ValueError, match="'0' seems to be a total of 3 others"):
        combined(table)


def test_a_row_of_totals_under_a_table_by_bins():
    table = ss.by(dict(country=["Aland", "Aland", "Total"], age=["0-14", "15+", None], value=[4, 6, 10]))
    assert table.values.value.tolist() == [4, 6]


def test_seeds_by_a_table_leave_out_its_total():
    seeds = ss.by(dict(age=[0, 15, 999], value=[4, 6, 10]))
    assert seeds.keys == (("age", (0, 15)),) and seeds.values.value.tolist() == [4, 6]


@pytest.mark.parametrize("rule", [None, "first", "sum"])
def test_codes_and_other_counts_beside_the_names_hide_no_total(rule):
    table = pd.DataFrame(nested(KINGDOM), columns=["Name", "All ages"])
    table = table.assign(Code=[f"E{i:02}" for i in table.index], Males=table["All ages"] // 2)
    assert places(table, repeated=rule) == leaves(KINGDOM)
    by_age = with_total(PEOPLE[:, 0, 0], 1)
    counties = dict(place=np.repeat(STATES, 7), AGEGRP=np.tile(range(7), 4), TOT_POP=by_age.ravel())
    found = places(counties | dict(WA_MALE=by_age.ravel() // 3), repeated=rule)
    assert found == dict(zip(STATES, by_age[:, 0], strict=True))


def test_a_small_census_in_thousands_shows_its_total_by_its_many_cells():
    for seed in range(10):
        sizes = np.random.default_rng(seed).uniform(1, 9, (12, 18))
        table = pd.DataFrame(with_total(sizes, 0).round() * 1000, columns=[f"age{5 * i}" for i in range(18)])
        assert list(places(table.assign(place=list("Xabcdefghijkl")))) == list("abcdefghijkl")


def test_a_population_is_not_added_over_its_years():
    table = dict(place=list("abab"), YEAR=[1, 1, 2, 2], population=[1234, 5678, 1250, 5700])
    with pytest.raises(ValueError, match="Such rows differ in 'YEAR'"):
        places(table)
    with pytest.raises(ValueError, match=r"once for each.*where=\{'YEAR': '2'\}"):
        places(table, repeated="sum")
    assert places(table, repeated="sum", where=dict(YEAR="2")) == dict(a=1250, b=5700)
    assert places(table, repeated="mean") == dict(a=1242, b=5689)
    # Each town was counted once, in a year of its own.
    assert places(table | dict(town=list("wxyz")), repeated="sum") == dict(a=2484, b=11378)


def test_the_margins_of_flows_are_refused_under_any_name():
    flows, names = np.random.default_rng(8).integers(200, 9000, (3, 3)), ["UK", "a", "b", "c"]
    square = pd.DataFrame(with_total(with_total(flows, 0), 1), names, names)
    listed = square.stack().rename_axis(["from", "to"]).reset_index(name="n")
    for table in (square, listed, listed[listed["from"] != "UK"], listed[listed["to"] != "UK"]):
        with pytest.raises(ValueError, match=r"'UK' are the sums of all the others.*drop="):
            ss.geo.Mobility(table)
    assert ss.geo.Mobility(square, drop=["UK"]).values.value.tolist() == (flows * (1 - np.eye(3))).tolist()
    assert ss.geo.Mobility(listed, drop={"from": "UK", "to": "UK"}).values.value.tolist() == flows.ravel().tolist()


@pytest.mark.parametrize(("whole", "size"), [("United Kingdom", 67_081_234), ("World", 7e9), ("999", 9e7)])
def test_a_whole_is_asked_about_though_some_of_its_parts_are_absent(whole, size):
    parts = dict(England=56_550_138, Scotland=5_466_000, Wales=3_169_586)
    with pytest.raises(ValueError, match=f"'{whole}' seems to be a total"):
        places(dict(place=[whole, *parts], population=[size, *parts.values()]))
    assert places(dict(place=list(parts), population=list(parts.values()))) == parts
