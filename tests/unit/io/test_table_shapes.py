"""Populations with a column for each age, titles that only count, and tables by bins with columns to spare."""

import numpy as np
import pandas as pd
import pytest

import starsim_jax as ss
from starsim_jax.model.populations import read_population


def by_age(source, **options):
    return read_population(ss.table(source, **options), "age").by_level


@pytest.mark.parametrize(
    "text",
    [
        "Country,age0,age5,age90\nAland,100,700,20\n",
        "Country,Age 0,Age 5,Age 90+\nAland,100,700,20\n",
        "Country,lat,pop_0_4,pop_5_89,pop_90_plus\nAland,60.2,100,700,20\n",
        "Country,m_0_4,m_5_89,m_90plus,f_0_4,f_5_89,f_90plus\nAland,60,300,5,40,400,15\n",
        "Country,Total,Males,M0,M5,M90,F0,F5,F90\nAland,820,365,60,300,5,40,400,15\n",
        "Country,Total,0-4,5-89,90+,f_15_49\nAland,820,100,700,20,200\n",
        "Country,Y_LT5,Y5-89,Y_GE90,Total\nAland,100,700,20,820\n",
        "Mid-year estimates\n\nCode,Name,All ages,0,5,90\nE1,Aland,820,100,700,20\n",
        "0,5,90\n100,700,20\n",
    ],
)
def test_a_column_for_each_age(file, text):
    assert by_age(file(text)) == {0: 100, 5: 700, 90: 20}


def test_single_years_across_the_top(file):
    sizes = np.random.default_rng(0).integers(100, 999, (2, 91))
    text = pd.DataFrame(sizes, pd.Index(["a", "b"], name="place")).to_csv()
    scenario = ss.Sim(ss.SIR(), stratify=dict(place=["a", "b"], age=[0, 65]), total_pop=file(text)).scenario
    np.testing.assert_allclose(scenario.census.shares * scenario.total_pop, np.add.reduceat(sizes, [0, 65], 1))


@pytest.mark.parametrize(
    "text",
    [
        "m_0_64,m_65+,f_0_64,f_65+\n450,20,430,100\n",
        "AgeGrp,TOT_POP,TOT_MALE,TOT_FEMALE\n0-64,880,450,430\n65+,120,20,100\n",
    ],
)
def test_columns_by_sex_are_cells(file, text):
    scenario = ss.Sim(ss.SIR(), stratify=dict(age=[0, 65], sex=["female", "male"]), total_pop=file(text)).scenario
    np.testing.assert_allclose(scenario.census.shares * scenario.total_pop, [[430, 450], [100, 20]])


@pytest.mark.parametrize("titles", ["pop_0_4,pop_65+", "pop00,pop10", "x1,x2", "2019,2020"])
def test_other_numbered_columns_leave_the_population_as_it_is(file, titles):
    path = file(f"place,population,{titles}\na,900,50,200\nb,500,40,80\n")
    assert read_population(path, "place").by_level == dict(a=900, b=500)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X1,X2,X3,X4\n100,110,120,700\n", r"'X1' to 'X4'.*only count.*replace=\{'X1': '0-4'"),
        ("place,age1,age2,age3\na,100,110,120\n", "only count"),
        ("place,0,1,2\na,100,110,120\n", r"only count.*header=\[...\], skiprows=1"),
        ("age,n\nX1,100\nX2,110\nX3,120\n", "only count"),
        ("place,population,65+\na,900,200\n", r"row 2, column 'population' is not what.*add to.*drop="),
        ("place,Total,age0,age5,age10\na,900,100,110,120\n", "'Total' is not what"),
    ],
)
def test_titles_that_do_not_give_everyone_an_age_are_refused(file, text, message):
    with pytest.raises(ValueError, match=message):
        by_age(file(text))


def test_columns_by_position(file):
    path = file("0-14,2019,300,x\n15+,2019,700,y\n")
    assert by_age(path, header=False, columns=[0, 2]) == {0: 300, 15: 700}
    table = ss.by(path, header=["age", "a", "value", "b"], columns=[0, 2])
    assert table.values.value.tolist() == [300, 700]
    assert by_age(file("V1,V2,V3\n0,5,300\n15,6,700\n"), columns=[0, 2]) == {0: 300, 15: 700}
    matrix = ss.contacts(file("a,1,2\nb,3,4\n"), header=False, columns=[1, 2])
    assert matrix.contacts.value.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("titles", ["X1,X2,X3", "V1,V2,V3", "0,1,2", "1,2,3"])
def test_a_matrix_whose_titles_only_count_takes_its_bands_from_ages(file, titles):
    rows = [[3, 1, 0.5], [1, 4, 0.5], [0.5, 0.5, 2]]
    path = file("\n".join([titles, *(",".join(map(str, row)) for row in rows)]))

    def R0(matrix, groups, **options):
        return ss.Sim(ss.SIR(), ss.contacts(matrix, **options), stratify=dict(age=groups)).sir.R0()

    with pytest.raises(ValueError, match=r"only count.*ages="):
        R0(path, {int(titles[0] != "0"): 2e4, 2: 8e4})
    ages, groups = {0: 1e4, 5: 1e4, 20: 8e4}, {0: 2e4, 20: 8e4}
    assert R0(path, groups, ages=ages) == pytest.approx(R0(np.array(rows), groups, ages=ages))


RATES = np.random.default_rng(1).uniform(5, 200, (2, 60, 7)).round(3)


def fertility(countries=1):
    """In the columns of the UN's World Population Prospects."""
    country, year, band = (each.ravel() for each in np.indices(RATES[:countries].shape))
    start, rates = 15 + 5 * band, RATES[:countries].ravel()
    columns = dict(SortOrder=country + 7, LocID=country + 404, Notes=np.where(year % 9, "", "b"))
    columns |= dict(ISO3_code=np.array(["ALA", "BOR"])[country], Location=np.array(["Aland", "Borduria"])[country])
    columns |= dict(
        VarID=2, Variant=np.where(year < 50, "Estimates", "Medium"), Time=1970 + year, MidPeriod=1970.5 + year
    )
    columns |= dict(AgeGrp=[f"{x}-{x + 4}" for x in start], AgeGrpStart=start, AgeGrpSpan=5)
    return pd.DataFrame(columns | dict(ASFR=rates, PASFR=rates / 7, Births=rates * 3.1))


@pytest.mark.parametrize("without", [[], ["AgeGrp"], ["AgeGrpStart", "AgeGrpSpan"]])
def test_columns_that_are_no_dimension_are_no_axis(file, without):
    table = ss.by(file(fertility().drop(columns=without).sample(frac=1, random_state=0).to_csv()))
    assert table.keys == (("year", tuple(range(1970, 2030))), ("age", tuple(range(15, 50, 5)))) and table.end == 50
    np.testing.assert_array_equal(table.values.value, RATES[0])


def test_of_a_name_and_its_codes_the_name_is_the_axis():
    table = ss.by(fertility(2))
    assert [name for name, _ in table.keys] == ["location", "year", "age"]
    np.testing.assert_array_equal(table.values.value, RATES)
    np.testing.assert_array_equal(ss.by(fertility(2), where=dict(LocID=405)).values.value, RATES[1])
    with pytest.raises(ValueError, match=r"no row for location Borduria, year 2029\.0, age 45"):
        ss.by(fertility(2)[:-1])
    with pytest.raises(ValueError, match="repeats the year and age"):
        ss.by(pd.concat([fertility(), fertility().assign(Births=lambda x: x.Births + 1)], ignore_index=True))


def test_a_dimension_that_is_no_axis_is_refused():
    table = ss.by(dict(age=[0, 15], risk=["low", "high"], value=[1, 2]))
    ss.Sim(ss.SIR(rel_sus=table), stratify=dict(age=[0, 15])).init()
    with pytest.raises(ValueError, match="no row for each risk"):
        ss.Sim(ss.SIR(rel_sus=table), stratify=dict(age=[0, 15], risk=["low", "high"])).init()


@pytest.mark.parametrize(
    ("titles", "cell", "options", "factor"),
    [
        ("note,Population (1000s)", "x", {}, 1e3),
        ("note,pop_thousands", "x", {}, 1e3),
        ("note,Population (k)", "x", {}, 1e3),
        ('note,"Population, millions"', "x", {}, 1e6),
        ("note,Population of Thousand Oaks", "x", {}, 1),
        ("unit,OBS_VALUE", "THS_PER", {}, 1e3),
        ("unit,OBS_VALUE", "THS_PER", dict(where=dict(unit="THS_PER")), 1e3),
        ("unit,OBS_VALUE", "NR", {}, 1),
        ("UNIT_MULT,OBS_VALUE", "3", {}, 1e3),
    ],
)
def test_the_unit_of_sizes_is_read_wherever_it_is_written(file, titles, cell, options, factor):
    path = file(f"age,{titles}\n0-14,{cell},12.5\n15+,{cell},50\n")
    assert by_age(path, **options) == {0: 12.5 * factor, 15: 50 * factor}


def test_sizes_in_several_units_are_refused(file):
    with pytest.raises(ValueError, match="several units in the column 'UNIT_MULT'"):
        by_age(file("age,UNIT_MULT,OBS_VALUE\n0-14,0,12500\n15+,3,50\n"))


@pytest.mark.parametrize("title", ["Population density", "Population change", "Number of households"])
def test_another_measure_is_not_taken_for_the_people(file, title):
    path = file(f"place,Residents,{title}\na,12345,120\nb,54321,500\n")
    with pytest.raises(ValueError, match=f"'{title}' does not seem to count people.*replace="):
        read_population(path, "place")
    assert read_population(ss.table(path, replace=dict(Residents="population")), "place").by_level["a"] == 12345


def test_contacts_with_a_row_for_each_entry_of_several_matrices(file):
    cells = [(place, a, b) for place in ("home", "work") for a in ("0 to 4", "5+") for b in ("0 to 4", "5+")]
    rows = "".join(f"KEN,{','.join(cell)},{value}\n" for value, cell in enumerate(cells))
    path = file(f"iso3c,location_contact,age_contactor,age_cotactee,mean_number_of_contacts\n{rows}")
    with pytest.raises(ValueError, match=r"a row for each entry.*where="):
        ss.contacts(path)
    assert ss.contacts(path, where=dict(location_contact="work")).contacts.value.tolist() == [[4, 5], [6, 7]]


def test_an_m_is_for_millions_if_the_sizes_have_decimals():
    def people(sizes):
        table = ss.table({"place": ["A", "B"], "Population (m)": sizes})
        return ss.Sim(ss.SIR(init_prev=0), stratify=dict(place=table), stop=1, verbose=0).run().results["S"].values[0]

    assert people([1.25, 8]) == pytest.approx(9.25e6)
    with pytest.raises(ValueError, match="of millions or of males"):
        people([3, 8])


def test_rates_of_several_countries_ask_for_one():
    table = dict(Location=["Aland", "Aland", "Dalia", "Dalia"], age=[0, 15] * 2, value=[0.1, 0.2, 0.3, 0.4])
    with pytest.raises(ValueError, match=r"where=\{'location': value\}"):
        ss.Sim(ss.SIR(init_prev=ss.by(table)), stratify=dict(age=[0, 15])).init()
    assert ss.by(table, where={"location": "Dalia"}).values.value.tolist() == [0.3, 0.4]


@pytest.mark.parametrize("title", ["pop_median", "Population within 5 km", "Population (rate denominator)"])
def test_a_qualified_population_is_still_the_people(title):
    table = ss.table({"place": ["A", "B"], title: [1234, 5678]})
    sim = ss.Sim(ss.SIR(init_prev=0), stratify=dict(place=table), stop=1, verbose=0)
    assert sim.run().results["S"].values[0].sum() == pytest.approx(6912)


@pytest.mark.parametrize("title", ["Median rent", "rent_median", "Population median household size"])
def test_the_median_of_something_else_is_not_the_people(title):
    table = ss.table({"place": ["A", "B"], title: [1234, 5678]})
    with pytest.raises(ValueError, match="does not seem to count people"):
        ss.Sim(ss.SIR(), stratify=dict(place=table)).init()
