"""Tables as people save them: text and workbooks, weeks, groups, populations, matrices and lists."""

import csv
import datetime as dt
import io
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import starsim_jax as ss
from starsim_jax.io.alignment import align
from starsim_jax.io.tables.bands import lower_bounds
from starsim_jax.model.dimensions import read_split

AGES = dict(age={0: 2e3, 15: 6e3, 65: 2e3})
MARCH = [dt.date(2020, 3, day) for day in (8, 15)]


def workbook(path, merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(path)
    return path


def rewritten(path, old, new):
    """A workbook with its XML changed, for what only a spreadsheet would write."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).replace(old, new) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in parts.items():
            archive.writestr(name, contents)
    return path


@pytest.fixture(scope="module")
def programs():
    sims = dict(plain=None, age=AGES, place=dict(place=dict(North=6e3, South=4e3)))
    return {k: ss.Sim(ss.SIR(), stratify=v, start="2020-03-01", stop=700).lowered.program for k, v in sims.items()}


@pytest.fixture
def seen(programs):
    """Each observation as (first day, last day, value), with the days counted so that 2 March 2020 is 1."""

    def read(source, sim="plain", **options):
        first = align([ss.SimData(source, **options)], programs[sim])[0]
        return list(zip(first.starts + 1, first.observed.times, first.observed.values, strict=True))

    return read


WEEKS = [(1, 7, 5), (8, 14, 9)]


@pytest.mark.parametrize(
    "text, options",
    [
        ("Week ending,infection\n08/03/2020,5\n15/03/2020,9\nTotal,14\n\n1 Provisional, and may be revised.\n", {}),
        ("week_start,infection\n2020-03-09,9\n2020-03-02,5\n", {}),
        ("w/c,infection\n2 March 2020,5\nMon 9-Mar-20,9\n* Provisional\nSource: ministry, 2020\n", {}),
        ("week_start,infection\n2020-03-09,9\n2020-03-02,5\n", dict(aliases=dict(date="week_start"))),
        ("Year,2020\nweek,infection\n2020-W10,5\n2020W11,9\n", {}),
        ("date,week,infection\n2020-03-02,2020-W10,5\n2020-03-09,2020-W11,9\n", {}),
        ("Year,ISO week,infection\n2020,10,5\nYear,ISO week,infection\n2020,11,9\n", {}),
        ("week,infection\n202010,5\n202011,9\n", dict(aliases=dict(iso_week="week"))),
        ("Week,infection\n2020-03-02,5\n2020-03-09,9\n", dict(aliases=dict(week_starting="Week"))),
        ("Report date,infection\nSun 08/03/2020,5\nSun 15/03/2020,9\n", {}),
        ("year,month,day,infection\n2020,3,8,5\n2020,Mar,15,9\n", {}),
        ("date,infection\n2020-03-08,2\n2020-03-15,9\n8 March 2020,3\n", dict(repeated="sum")),
        ("date,infection\n2020-03-08,2\n2020-03-15,9\n2020-03-08,5\n", dict(repeated="last")),
        ("date,infection\n2020-03-08,<6\n2020-03-15,9\n2020-03-22,*\n", dict(replace={"<6": 5, "*": None})),
        ("date,area,infection\n2020-03-08,N,5\n2020-03-08,S,1\n2020-03-15,n,9\n", dict(where=dict(area="N"))),
        ("week,infection\n1,5\n2,9\n", dict(aliases=dict(week="week"))),
        (
            "date,area,infection\n2020-03-08,N,4\n2020-03-08,S,1\n2020-03-08,Total,5\n2020-03-15,N,9\n",
            dict(drop="area", repeated="sum"),
        ),
        ("date,infection\n2020-03-08,5\n2020-03-15,9\nProvisional\n", dict(last_row=3)),
        ("date,0-4,5+,Total\n2020-03-08,1,4,6\n2020-03-15,2,7,9\n", dict(result="infection", ages=[0])),
    ],
)
def test_the_days_that_each_row_counts(seen, file, text, options):
    assert seen(file(text), **options) == WEEKS


def test_weeks_months_and_years_by_the_calendar(seen):
    def days(*dates):
        return tuple((dt.date.fromisoformat(date) - dt.date(2020, 3, 1)).days for date in dates)

    # 2020 has 53 weeks in both systems. The CDC's first week of 2021 ended on 9 January.
    assert seen({"week": ["2020-W53"], "infection": [1]})[0][:2] == days("2020-12-28", "2021-01-03")
    assert seen({"year": [2021], "MMWR week": [1], "infection": [1]})[0][:2] == days("2021-01-03", "2021-01-09")
    for month in ("2021-02", "Feb 2021", "2021M02", "2021-02-01"):
        assert seen({"month": [month], "infection": [1]})[0][:2] == days("2021-02-01", "2021-02-28")
    sim = ss.Sim(ss.SIR(), start=2000, data=dict(year=[2000, 2001], infection=[1, 1], I=[1, 1]))
    flow, state = align(sim.data.tables, sim.lowered.program)
    assert (flow.starts.tolist(), flow.observed.times.tolist()) == ([2000, 2001], [2001, 2002])
    assert state.observed.times.tolist() == [2000, 2001]
    with pytest.raises(ValueError, match="51 could be a week of the year"):
        ss.Sim(ss.SIR(), data=dict(week=[51, 52, 1], infection=[1, 1, 1]))


@pytest.mark.parametrize(
    "text, message",
    [
        ("Week,infection\n2020-03-02,5\n", "row 2.*first day or its last.*week_starting='Week'"),
        ("year,week,infection\n2020,10,5\n", "row 2.*ISO week.*MMWR.*iso_week='week'"),
        ("week,infection\n10,5\n11,9\n", "row 2.*week of the year.*column year"),
        ("year,infection\n2010-11,5\n2011-12,9\n", "row 2.*cannot read '2010-11'"),
        ("week,infection\n2021-W52,5\n2021-W53,5\n", "row 3.*as a week"),
        ("date,infection\nTue 03/04/2020,5\n", "row 2.*dayfirst=True"),
        ("date,infection\n43898,5\n", "row 2.*spreadsheet's number"),
        ("date,I\n2020-12-03,1\n13/03/2020,1\n14/03/2020,1\n", "row 2.*day and month swapped"),
        ("date,I\n2020-03-08,2\n2020-03-08,3\n", "row 3.*of row 2.*repeated='sum'"),
        ("date,I\n2020-03-08,*\n", r"row 2.*replace={'\*': None}.*such as '<5'"),
        ("date,I\n2020-03-08,-\n", "row 2.*replace={'-': None}"),
        ("date,I\n2020-03-08,5\nProvisional\n", "row 3.*last_row=2"),
        ('date,I,note\n2020-03-08,5,"so\n2020-03-09,6,\n', "row 2.*never closed"),
        ("when,I\n2020-03-08,5\n\ndate,I\n2020-03-09,6\n", "row 2.*above.*skiprows=3"),
        ("date,0-14,15+\n2020-03-08,1,2\n", "result=name"),
        ("date,infection 0-14,infection 15+\n2020-03-08,1,2\n", r"no ages.*ages=\[0\]"),
    ],
)
def test_what_is_unclear_names_the_row_and_the_way_out(seen, file, text, message):
    with pytest.raises(ValueError, match=message):
        seen(file(text))


BY_AGE = [(1, 7, 1), (8, 14, 4), (1, 7, 2), (8, 14, 5), (1, 7, 3), (8, 14, 6)]


@pytest.mark.parametrize(
    "text, options",
    [
        ("date,<15,15 to 64,65+,Total\n{0},1,2,3,6\n{1},4,5,6,15\nTotal,5,7,9,21\n", dict(result="infection")),
        ("date,Ill 65+,Ill 0-14,Ill (15-64)\n{0},3,1,2\n{1},6,4,5\n", dict(aliases=dict(infection="ill"))),
        ("date,infection_0_14,infection_15_64,infection_65plus\n{0},1,2,3\n{1},4,5,6\n", dict(by="age")),
        ("date,infection,,,I,,\n,0-14,15-64,65+,0-14,15-64,65+\n{0},1,2,3,0,0,0\n{1},4,5,6,0,0,0\n", {}),
        ("date,0-4,5-14,15-64,65+\n{0},1,0,2,3\n{1},1,3,5,6\n", dict(result="infection", ages=[0, 15, 65])),
        (
            "date,Age group,infection\n{0},0-14,1\n{0},15-64,2\n{0},over 64,3\n{0},Unknown,7\n{0},All ages,13\n"
            "{1},0-14,4\n{1},15-64,5\n{1},over 64,6\n",
            dict(drop="unknown"),
        ),
    ],
)
def test_a_column_for_each_group_is_the_long_form(seen, file, text, options):
    assert seen(file(text.format(*MARCH)), "age", **options) == BY_AGE


def test_groups_that_are_places_missing_or_misread(seen, file):
    path = file("date,South,North\n{},3,1\n{},4,2\n".format(*MARCH))
    assert [x[2] for x in seen(path, "place", result="infection", by="place")] == [1, 2, 3, 4]
    path = file("date,0-4,5-14,15+,Total\n{},1,,2,9\n{},1,3,5,9\n".format(*MARCH))
    found = seen(path, "age", result="infection", ages=[0, 15])
    assert sorted(found) == [(1, 7, 2), (1, 7, 9 - 2), (8, 14, 4), (8, 14, 5)]
    with pytest.raises(ValueError, match=r"row 2.*column of notes"):
        ss.SimData(file("date,age,I,note\n2020-03-08,0-4,1,late\n2020-03-08,5+,2,\n"), ages=[0], ignore_extra=True)
    for text, message in [
        ("date,0-4,5-14,15+\n{},1,2,3\n", r"ages=\[0, 15, 65\]"),
        ("date,0-14,15+,Total\n{},10,20,130\n2020-03-15,,5,140\n", "row 2, column 'Total' is 130.*add to 30"),
        ("date,0-14,15+\n{},1,x\n", "row 2, column '15\\+': 'x'"),
        ("date,0-4,05-Sep,Oct-14,15+\n{},1,2,3,4\n", "'05-Sep' looks like a band of age that Excel turned into a date"),
    ]:
        with pytest.raises(ValueError, match=message):
            seen(file(text.format(MARCH[0])), "age", result="infection", period=7)


def test_a_workbook(seen, tmp_path):
    rows = [
        ["Weekly cases, 2020"],
        [],
        [None, "Week ending", "Age", "Infection"],
        *([None, MARCH[0], age, n] for age, n in (("0-14", "1"), ("15-64", "=1+1"), ("65+", 3.0))),
        *([None, MARCH[1], age, n] for age, n in (("0-14", " 4 "), ("15-64", 5), ("65+", 6))),
        [None, dt.date(2020, 3, 22), "0-14", "#N/A"],
        [None, "Source: made up"],
    ]
    path = workbook(tmp_path / "cases.xlsx", ["A1:D1", "B4:B6"], Notes=[["Read this first"]], Weekly=rows)
    with pytest.raises(ValueError, match=r"sheet 'Weekly', row 5, column 'Infection'.*formula with no saved value"):
        seen(path, "age")
    with pytest.raises(ValueError, match="formula with no saved value"):
        seen(rewritten(path, b"</f><v />", b"</f><v>0</v>"), "age")
    assert seen(rewritten(path, b"</f><v>0</v>", b"</f><v>2</v>"), "age") == BY_AGE

    def single(*values):
        return [["date", "I"], *zip(MARCH, values, strict=True)]

    sheets = dict(a=single(1.234, "2,5"), b=single(1.234, 2), c=single(1, "#DIV/0!"), d=single("1,234", 2.5))
    path = workbook(tmp_path / "several.xlsx", ["B2:B3"], **sheets, e=single(7, None))
    assert [[x[2] for x in seen(path, sheet=sheet)] for sheet in ("A", 1)] == [[1.234, 2.5], [1.234, 2]]
    for sheet, message in [
        (None, "more than one holds a table.*sheet='a'"),
        ("f", "Unknown sheet"),
        ("c", "row 3.*'#DIV/0!' is not a number"),
        ("d", "row 2.*1.234 or 1234.*decimal="),
        ("e", "row 2.*in merged cells"),
    ]:
        with pytest.raises(ValueError, match=message):
            seen(path, sheet=sheet)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(ValueError, match="cannot be opened as a workbook"):
        seen(path)


def test_too_large_a_file_is_refused_unread(tmp_path, file, monkeypatch):
    far = rewritten(workbook(tmp_path / "far.xlsx", a=[["t", "I"], [1, 2]]), b'"B2"', b'"XFD2"')
    packed = rewritten(
        workbook(tmp_path / "packed.xlsx", a=[["t", "I"]]), b"<sheetData>", b"<sheetData>" + b" " * 10**6
    )
    monkeypatch.setattr(ss.options, "max_memory", 4e6)
    for path, message in [(far, "32,768 cells"), (packed, "unpacked"), (file("t,I\n" + "1,2\n" * 20_000), "0.08 MB")]:
        with pytest.raises(MemoryError, match=message):
            ss.SimData(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_in_the_usual_encodings(tmp_path, encoding):
    (path := tmp_path / "towns.csv").write_text("place,population\nZürich,400\nÎle Ste-Hélène,200\n", encoding=encoding)
    assert read_split("place", path).dimension.levels == ("Zürich", "Île Ste-Hélène")


@given(
    st.text(st.characters(min_codepoint=0xC0, max_codepoint=0x9FA5, categories=["Lo", "Ll"]), min_size=1, max_size=9)
)
@example("\u7624\u62ec\u79f0\u8be7" * 2)
def test_utf8_is_never_taken_for_another_encoding(tmp_path_factory, name):
    (path := tmp_path_factory.getbasetemp() / "name.csv").write_text(f"place,population\n{name},4\n", encoding="utf-8")
    assert read_split("place", path).dimension.levels == (unicodedata.normalize("NFC", name),)


def test_other_encodings_are_named(tmp_path):
    (path := tmp_path / "towns.csv").write_text("place,population\nPlzeň,400\nŤapešovo,200\n", encoding="cp1250")
    with pytest.raises(ValueError, match=r"ss.table\(..., encoding="):
        read_split("place", path)
    assert read_split("place", ss.table(path, encoding="cp1250")).dimension.levels == ("Plzeň", "Ťapešovo")


@pytest.mark.parametrize(
    "labels",
    [
        ["<1", "1-4", "5 to 9", "10+"],
        ["0", "1 \u2013 4 years", "Aged 5-9", "10 and over"],
        ["[0,1)", "[1,5)", "[5,10)", "[10,Inf)"],
        ["under 1", "01-04", "05-09", "over 9"],
        ["0-1", "1-5", "5-10", ">10"],
        ["(-1, 0]", "(0, 4]", "(4.0, 9.0]", "(9, inf]"],
        ["A00-A00", "A01-A04", "A05-A09", "A10+"],
        ["X0", "X1.4", "X5.9", "X10."],
    ],
)
def test_bands_as_people_write_them(labels):
    assert lower_bounds(labels, str) == ([0, 1, 5, 10], None)


@pytest.mark.parametrize(
    "text, options",
    [
        ("Population, 2020\nAge group;Population\n65+;2 000\n<15;2 000\n15 to 64;6 000\nTotal;10 000\n", {}),
        ("0-14,2000\n15-64,6000\n65+,2000\n", {}),
        ("Population (thousands)\nage,2020\n0,2\n15,6\n65,2\n", {}),
        ("Age,Males,Females\n0-14,900,1100\n15-64,3000,3000\n65+,800,1200\n", {}),
        ("Country,All ages,0-14,15-64,65+\nUtopia,10000,2000,6000,2000\n", {}),
        ("Alter,Einwohner\nTotal,10000\n0-14,2000\n15-64,6000\n65+,2000\n", {}),
        ("age,sex,n\n0,f,900\n0,m,1100\n0,Both,2000\n15,f,6000\n65,m,2000\n", {}),
        ("Age,2000,2020\n0,1,2000\n15,1,6000\n65,1,2000\n", dict(drop=[2000])),
        ("Age,2019,2020\n0,1,2000\n15,1,6000\n65,1,2000\n", dict(columns=["age", 2020])),
        ("year,age,value\n2019,0,1\n2020,0,2000\n2020,15,6000\n2020,65,2000\n", dict(where=dict(year=2020))),
    ],
)
def test_populations_by_age(file, text, options):
    split = read_split("age", ss.table(file(text), **options))
    assert dict(zip(split.dimension.levels, split.weights.tolist(), strict=True)) == AGES["age"]


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("age", "age,n\n0-4,1\n9-May,2\n10+,3\n", "row 3.*'9-May' looks like a band of age that Excel turned"),
        ("age", "age,n\n0-4,1\n5-14,2\n0-14,3\n15+,4\n", r"row 4.*subtotal.*drop=\['0-14'\]"),
        ("age", "age,n\n0-4,1\n10+,3\n", "row 2.*next band starts at 10"),
        ("age", "year,age,n\n2019,0,5\n2020,0,6\n", "row 3, repeats the age of row 2.*where="),
        ("age", "age,2019,2020\n0,5,6\n", r"columns=\['age', '2020'\]"),
        ("place", "region,n\nNorth,5\nSouth,4\nMainland,9\nTotal,9\n", "row 5.*total of 9.*add to 18"),
        ("place", "region,n\nNorth,5\nNew South,\n", "row 3, column 'n' is missing"),
        ("place", "North,6000\nSouth,4000\n", "could be titles or a size"),
    ],
)
def test_bad_populations(file, name, text, message):
    with pytest.raises(ValueError, match=message):
        read_split(name, file(text))


def test_a_population_goes_wherever_sizes_do(file):
    path = file("Region,0-4,5-14,15+\nSouth,100,200,700\nNorth,300,400,2300\n")
    regions = ss.table(path, replace=dict(Region="place"))
    sim = ss.Sim(ss.SIR(), stratify=dict(age=[0, 15], place=["north", "south"]), total_pop=regions)
    assert sim.scenario.total_pop == 4000
    assert [split.weights.tolist() for split in sim.scenario.splits] == [[1000, 3000], [3000, 1000]]
    assert ss.People(ages=regions).share_younger(np.array([5, 15])).tolist() == pytest.approx([0.1, 0.25])
    assert ss.contacts(file(",15+,<15\n15+,1,2\n<15,3,4\n", "m.csv"), ages=regions).bands("") == {15: 3000, 0: 1000}
    with pytest.raises(TypeError, match=r"ss.table\(..., sheet="):
        ss.People(ages=path, sheet="2020")


def test_copies_and_saved_sims_do_not_need_the_files(tmp_path):
    path = workbook(
        tmp_path / "all.xlsx",
        ages=[["Age", "Population"], ["<5", 100], ["5-14", 200], ["15+", 700]],
        towns=[["Town", "People"], ["a", 600], ["b", 400]],
        home=[[None, "15+", "0-14"], ["15+", 4, 3], ["0-14", 2, 1.125]],
        cases=[["Week", "0-14", "15+"], ["2020-W10", 1, 2]],
    )
    ages, towns = (ss.table(path, sheet=name) for name in ("ages", "towns"))
    network, data = ss.contacts(path, sheet="home", ages=ages), ss.SimData(path, sheet="cases", result="infection")
    groups = dict(age=[0, 15], place=towns)
    sim = ss.Sim(ss.SIR(), network, stratify=groups, total_pop=ages, start="2020-03-01", data=data)
    path.unlink()
    ss.save(tmp_path / "sim.ssj", sim.new(rand_seed=2))
    again = ss.load(tmp_path / "sim.ssj")
    assert [split.weights.tolist() for split in again.scenario.splits] == [[300, 700], [600, 400]]
    assert again.scenario.networks[0].contacts.value.tolist() == [[4, 3], [2, 1.125]]
    assert again.data.to_df().to_numpy().tolist() == [["2020-W10", "0-14", 1], ["2020-W10", "15+", 2]]


def test_a_labelled_matrix_is_aligned_or_refused(file):
    def R0(matrix, stratify=None, **options):
        sir = ss.SIR(rel_sus=ss.by(age=[1, 3]))
        ss.Sim(sir, ss.contacts(matrix, **options), stratify=stratify or dict(age={0: 6e3, 20: 4e3}))
        return sir.R0()

    expected = 3 * max(np.linalg.eigvals(np.array([[1], [3]]) * [[1, 2], [3, 4]]))
    for text, options in [
        ("Contacts, all settings\n,20+,<20,Total\n0-19,2,1,3\n20 and over,4,3,7\n", {}),
        ("age,20,0\n20,4,3\n0,2,1\n", dict(ages={0: 6e3, 20: 4e3})),
        ("age,20,0\n20,4,3\n0,2,1\n", dict(ages=[0, 20])),
        ("contact age,participant age,mean\n20+,20+,4\n0-19,20+,3\n20+,0-19,2\n0-19,0-19,1\n", {}),
        ("20+,0-19,age\n2,1,0-19\n4,3,20+\n", {}),
        (",V1,V2\n20+,4,3\n0-19,2,1\n", {}),
        ("1,000;2,000\n3,000;4,000\n", dict(decimal=",")),
    ]:
        assert R0(file(text), **options) == pytest.approx(expected)
    for text, message in [
        (",0-19,20+\n0-19,1,2\n25+,3,4\n", "row 3.*'25\\+' is repeated or has no column"),
        (",old,young\nold,4,3\nyoung,2,1\n", "not all bands of age.*replace="),
        (",0-19,20+\n0-19,1,\n20+,3,4\n", "row 2, column '20\\+' is missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            R0(file(text))
    matrix, order = np.arange(16.0).reshape(4, 4) ** 2, [2, 0, 3, 1]
    labels = ["0-19 low", "high, 0-19", "20+ low", "20+/high"]
    both = dict(stratify=dict(age={0: 0.6, 20: 0.4}, risk=dict(low=0.9, high=0.1)), dims=["age", "risk"])
    assert R0(pd.DataFrame(matrix, labels, labels).iloc[order, order], **both) == pytest.approx(R0(matrix, **both))


def test_lists_in_workbooks_and_their_bad_rows(tmp_path, file):
    ties, moves = (
        [["From", "To", "Weight"], [0, 1, 0.5], [1, 2, 2]],
        [["Date", "From", "To", "N"], [MARCH[0], "a", "b", 3]],
    )
    path = workbook(tmp_path / "lists.xlsx", ties=[["Ward 3"], *ties], moves=[*moves, ["Total", None, None, 3]])
    edges, register = ss.StaticNet(edges=path, sheet="ties").edges, ss.geo.register(ss.table(path, sheet="moves"))
    assert (edges.pairs.tolist(), edges.weights.tolist()) == ([[0, 1], [1, 2]], [0.5, 2])
    assert (register.times, register.numbers.tolist()) == ([dt.datetime(2020, 3, 8)], [3])
    assert ss.StaticNet(edges=file("from,to\nJose\u0301,A\u00a0B\nJos\u00e9,A B\n")).edges.names == ("A B", "José")
    assert ss.geo.Mobility(file(",a,b\nb,7,-\na,,5\n")).values.value.tolist() == [[0, 5], [7, 0]]
    twice = file("from,to,people\na,b,5\nA,b,6\n", "twice.csv")
    assert ss.geo.Mobility(twice, repeated="sum").values.value.tolist() == [11]
    for call, message in [
        (lambda: ss.StaticNet(edges=file("from,to\nAnn,Bo\nBO,Cy\n")), "row 3.*nearly the same name as 'Bo'"),
        (lambda: ss.StaticNet(edges=file("from,to\n")), "no ties"),
        (lambda: ss.geo.Mobility(twice), "row 3, repeats the two places of row 2"),
        (lambda: ss.StaticNet(edges=file("i,j,w\n0,1,heavy\n")), r"row 2.*replace={'heavy': number}\)\.$"),
        (lambda: ss.StaticNet(edges=file("i,j,w\n0,1,-2\n")), "row 2.*zero or more"),
        (lambda: ss.StaticNet(edges=file("i,j\n" + "0,1\n" * 5 + "2,3x\n")), "row 7.*labels=True"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


DATE_FORMS = [
    "%Y-%m-%d",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%d.%m.%Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%d-%b-%y",
    "%Y%m%d",
    "%a %d/%m/%Y",
]


@settings(max_examples=120)
@given(
    st.dictionaries(
        st.integers(1, 600), st.none() | st.integers(0, 10**7).map(lambda n: n / 8), min_size=1, max_size=6
    ),
    st.sampled_from(DATE_FORMS),
    st.sampled_from(",;\t|"),
    st.sampled_from([(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", "\u00a0")]),
    st.sampled_from(["", "NA", "n/a", "NaN"]),
    st.sampled_from([["date", "I"], [" DATE ", "i "], ["Date", "I", ""]]),
    st.sampled_from([[], [["Cases by day"], []], [["Region", "North"], ["Year", "2020"]]]),
    st.sampled_from([[], [[], ["", ""]], [["Total", "3"], [], ["Source: made up"]]]),
    st.sampled_from([("", "\n"), ("\ufeff", "\r\n")]),
)
def test_any_spelling_gives_the_same_table_or_asks(
    tmp_path_factory, values, form, sep, marks, na, header, above, below, ends
):
    dates = [dt.datetime(2020, 3, 1) + dt.timedelta(days) for days in values]
    spelling = str.maketrans({".": marks[0], ",": marks[1]})
    cells = [na if x is None else f"{x:,}".removesuffix(".0").translate(spelling) for x in values.values()]
    text = io.StringIO(ends[0])
    text.seek(0, io.SEEK_END)
    rows = [[date.strftime(form), cell] for date, cell in zip(dates, cells, strict=True)]
    csv.writer(text, delimiter=sep, lineterminator=ends[1]).writerows([*above, header, *rows, *below])
    (path := tmp_path_factory.getbasetemp() / "spelt.csv").write_bytes(text.getvalue().encode())
    # In a comma-separated file, 1.125 with nothing to gainsay it has a decimal point, and "1,125" has none.
    options = dict(decimal=",") if sep == "," and marks[0] == "," else {}
    answers = dict(dayfirst=not form.startswith("%m"), decimal=marks[0])
    for _ in range(3):
        try:
            data = ss.SimData(path, **options)
            read = data.table.numbers(data.table.column("I"))
            break
        except ValueError as error:
            (asked,) = (name for name in answers if f"Say which with ss.table(..., {name}=" in str(error))
            options[asked] = answers[asked]
    assert data.times.values.tolist() == dates
    np.testing.assert_array_equal(read, np.array(list(values.values()), float))


def test_a_population_table_weights_the_bands_of_a_matrix(file):
    matrix, sizes = np.array([[3.0, 1, 1], [1, 5, 2], [0.5, 4, 1]]), [1000, 6000, 1500]
    contacts = pd.DataFrame(matrix, *[["0-19", "20-59", "60+"]] * 2)
    people = file("age,population\n0-9,400\n10-19,600\n20-59,6000\n60+,1500\n")
    sir = ss.SIR(beta=0.1)
    sim = ss.Sim(sir, ss.contacts(contacts, reciprocal=True), stratify=dict(age=[0, 20]), total_pop=people).init()
    groups = np.array([[1, 0], [0, 1], [0, 1]])
    meetings = groups.T @ np.diag(sizes) @ matrix @ groups
    assert sir.R0() == pytest.approx(max(np.linalg.eigvals((meetings + meetings.T) / 2 / [[1000], [7500]])))
    assert not sim.notes
    coarse = file("age,population\n0-19,1000\n20+,7500\n", "coarse.csv")
    assert "ages taken as even" in str(sim.new(total_pop=coarse).init().notes)


def test_columns_name_the_ends_and_weights_of_ties_and_weights_are_not_passed_over(file):
    path = file("Survey;;;\n\nHours;Who;Met;Setting\n1,5;P1;P2;home\n0,25;P2;P3;work\n4;P3;P1;home\n")
    edges = ss.StaticNet(edges=path, columns=["Who", "Met", "Hours"], where=dict(Setting="home")).edges
    assert (edges.pairs.tolist(), edges.weights.tolist()) == ([[0, 1], [2, 0]], [1.5, 4])
    renamed = ss.table(path, replace=dict(Who="source", Met="target"))
    with pytest.raises(ValueError, match="Give weights='Hours', or weights=False"):
        ss.StaticNet(edges=renamed)
    assert ss.StaticNet(edges=renamed, weights="Hours").edges.weights.tolist() == [1.5, 0.25, 4]
    assert ss.StaticNet(edges=renamed, weights=False).edges.weights is None
    assert ss.StaticNet(edges=file(",source,target\n0,a,b\n1,b,c\n")).edges.weights is None


def test_people_named_like_titles_lose_no_ties(file):
    for text in ("P3,P4\nP4,P1\nP1,P2\n", "P1,P2,2\nP2,P3,1\nP5,P6,1\n", "A,B,Hours\nP3,P4,1\nP1,P2,2\nP5,P6,1\n"):
        chosen = dict(columns=["A", "B", "Hours"]) if "Hours" in text else {}
        assert len(ss.StaticNet(edges=file(text), **chosen).edges.pairs) == 3
    assert len(ss.StaticNet(edges=file("p1,p2,weight\np1,p2,3\np2,p3,1\n")).edges.pairs) == 2
    with pytest.raises(ValueError, match="could be titles or a tie"):
        ss.StaticNet(edges=file("P1,P2\nP2,P3\n"))


@given(
    st.lists(st.floats(1e-9, 1e18) | st.integers(0, 10**6) | st.just(1.234e-5) | st.just(1.234), min_size=4, max_size=4)
)
def test_a_sum_of_cells_is_their_sum_whatever_the_decimal_mark(numbers):
    frame = pd.DataFrame({"day": [1, 1, 2, 3], "infection": numbers})
    column = ss.Sim(ss.SIR(), data=ss.SimData(frame, repeated="sum")).comparisons()[0]
    assert column.observed.values == pytest.approx([numbers[0] + numbers[1], *numbers[2:]], rel=1e-12)


@pytest.mark.parametrize("form", [",", ";", "\t", "frame", "workbook"])
def test_summed_counts_are_the_same_from_every_kind_of_table(form, file, tmp_path):
    def summed(rows, **options):
        if form == "frame":
            source = pd.DataFrame(rows[1:], columns=rows[0])
        elif form == "workbook":
            source = workbook(tmp_path / "table.xlsx", cases=rows)
        else:
            source = file("\n".join(form.join(map(str, row)) for row in rows))
        return ss.Sim(ss.SIR(), data=ss.SimData(source, **options)).comparisons()[0].observed.values.tolist()

    assert summed([["day", "0-4", "5-14", "15+"], [1, 1, 3, 5], [2, 2, 4, 6]], result="infection", ages=[0]) == [9, 12]
    assert summed([["day", "infection"], [1, 1], [1, 2], [2, 9]], repeated="sum") == [3, 9]
    assert summed([["day", "infection"], [1, 1], [1, 2], [2, 9]], repeated="mean") == [1.5, 9]
