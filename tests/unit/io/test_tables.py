"""Formats, layouts and aggregation, against pandas; several tables; vintages; and what is shown of them."""

import gzip
import io
import struct
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from observations import GROUPS, aligned, periods

import starsim_jax as ss

CSV = b"date,infection\n2020-03-02,4\n2020-03-03,9\n"
DAILY = [(0, 1, 4), (1, 2, 9)]
BANDS = {"0-4": 0, "5-14": 0, "15-64": 15, "65+": 65}


def zipped(path, **files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return path


def xlsb(path, rows):
    """The least binary workbook, by the records of Microsoft's [MS-XLSB]."""

    def record(kind, body=b""):
        def varying(n):
            return bytes([n]) if n < 128 else bytes([n % 128 + 128]) + varying(n // 128)

        return varying(kind) + varying(len(body)) + body

    def text(words):
        return struct.pack("<I", len(words)) + words.encode("utf-16-le")

    sheet = record(129) + record(148, struct.pack("<4I", 0, len(rows) - 1, 0, len(rows[0]) - 1)) + record(145)
    for line, row in enumerate(rows):
        sheet += record(0, struct.pack("<I", line) + bytes(13))
        for column, cell in enumerate(row):
            place = struct.pack("<2I", column, 0)
            sheet += (
                record(6, place + text(cell)) if isinstance(cell, str) else record(5, place + struct.pack("<d", cell))
            )
    book = (
        record(131) + record(143) + record(156, struct.pack("<2I", 0, 1) + text("rId1") + text("Cases")) + record(144)
    )
    link = '<Relationship Id="rId1" Type="{0}/worksheet" Target="worksheets/sheet1.bin"/>'
    root = '<Relationship Id="rId1" Type="{0}/officeDocument" Target="xl/workbook.bin"/>'
    links = '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{}</Relationships>'
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    parts = {
        "_rels/.rels": links.format(root.format(kinds)),
        "xl/workbook.bin": book + record(157, bytes(26)) + record(132),
        "xl/_rels/workbook.bin.rels": links.format(link.format(kinds)),
        "xl/worksheets/sheet1.bin": sheet + record(146) + record(130),
    }
    return zipped(path, **parts)


def written(frame, form, folder):
    if form in ("frame", "dict"):
        return frame if form == "frame" else frame.to_dict("list")
    path = folder / f"table.{form}"
    if form == "xlsx":
        frame.to_excel(path, index=False)
    elif form == "xlsb":
        xlsb(
            path,
            [
                list(map(str, frame)),
                *frame.astype({x: str if x == "date" else object for x in frame}).fillna("").values,
            ],
        )
    elif form == "parquet":
        frame.rename(columns=str).to_parquet(path)
    elif form == "ssv":
        frame.to_csv(path, index=False, sep=";", decimal=",", encoding="cp1252", date_format="%d %b %Y")
    elif form == "txt":
        frame.to_csv(path, index=False, sep="\t", encoding="utf-16")
    else:
        frame.to_csv(path, index=False)
    return path


@settings(max_examples=150)
@given(
    st.integers(2, 5).flatmap(
        lambda days: st.lists(st.none() | st.integers(0, 10**7), min_size=8 * days, max_size=8 * days)
    ),
    st.sampled_from(["frame", "dict", "csv", "ssv", "txt", "csv.gz", "csv.zip", "xlsx", "xlsb", "parquet"]),
    st.sampled_from(["long", "ages across", "dates across"]),
    st.sampled_from([[0], [0, 15, 65]]),
    st.sampled_from([None, "where", "sum", "mean", "first", "last"]),
    st.booleans(),
    st.randoms(use_true_random=False),
)
def test_any_table_of_counts_is_read_as_pandas_reads_it(
    tmp_path_factory, counts, form, layout, ages, rule, is_running, rng
):
    dates = pd.date_range("2020-03-02", periods=len(counts) // 8)
    index = pd.MultiIndex.from_product([dates, ["North", "South"], BANDS], names=["date", "place", "age"])
    series = pd.Series(counts, index, float, "infection")
    series.iloc[:16] = series.iloc[:16].fillna(3)
    series = series.groupby(["place", "age"]).cumsum() if is_running else series
    options = dict(ages=ages, cumulative=is_running, result=None if layout == "long" else "infection")
    if rule == "where":
        options, kept = options | dict(where=dict(place="South")), series.xs("South", level="place")
    elif rule:
        by_cell = series.groupby(["date", "age"])
        kept = by_cell.agg(
            lambda x: getattr(x, rule)(skipna=False) if rule in ("sum", "mean") else x.iloc[-(rule == "last")]
        )
        options |= dict(drop="place", repeated=rule)
    else:
        kept = series
    cells = kept.reset_index().assign(age=lambda x: x.age.map(BANDS) * (len(ages) > 1))
    groups = [name for name in ("age", "place") if name in cells]
    expected = cells.groupby([*groups, "date"]).infection.agg(lambda x: x.sum(skipna=False)).dropna()
    expected = expected.groupby(groups).diff().dropna() if is_running else expected

    table = series.to_frame() if layout == "long" else series.unstack("age" if layout == "ages across" else "date")
    table = table.rename(columns=lambda x: x if isinstance(x, str) else f"{x:%Y-%m-%d}").reset_index()
    if rule not in ("first", "last"):
        table = table.iloc[rng.sample(range(len(table)), len(table))]
    sim = ["plain", "place", "age", "both"][2 * (len(ages) > 1) + (rule is None)]
    found = aligned(written(table, form, tmp_path_factory.getbasetemp()), sim, **options)
    np.testing.assert_allclose(found.observed.values, expected, rtol=1e-12)
    assert found.observed.times.tolist() == (expected.reset_index().date - pd.Timestamp("2020-03-01")).dt.days.tolist()


def test_archives(tmp_path):
    book = io.BytesIO()
    pd.read_csv(io.BytesIO(CSV)).to_excel(book, index=False)
    path = zipped(tmp_path / "all.zip", **{"data/cases.xlsx": book.getvalue(), "README": "Cases", "__MACOSX/._x": ""})
    with pytest.raises(ValueError, match=r"all.zip holds the files data/cases.xlsx, README.*member="):
        periods(path)
    assert periods(path, member="cases.xlsx") == DAILY
    (path := tmp_path / "cut.csv.gz").write_bytes(gzip.compress(CSV)[:-9])
    with pytest.raises(ValueError, match=r"cut.csv.gz cannot be unpacked"):
        periods(path)


def test_an_archive_past_the_limit_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    import tracemalloc

    rows = b"1,2\n" * 5_000_000
    # The size that a .gz states is that of its last member alone.
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(rows, 1) + gzip.compress(CSV))
    zipped(tmp_path / "b.zip", **{"b.csv": rows})
    pd.DataFrame(dict(t=np.zeros(10**6), I=0)).to_parquet(tmp_path / "c.parquet")
    monkeypatch.setattr(ss.options, "max_memory", 2e8)
    tracemalloc.start()
    for name, message in [("a.csv.gz", "unpacked"), ("b.zip", "unpacked"), ("c.parquet", "2,000,000 cells")]:
        with pytest.raises(MemoryError, match=f"{name}.*{message}"):
            ss.SimData(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(rows) / 10


def test_columns_by_position_and_files_with_no_header(tmp_path):
    (path := tmp_path / "bare.csv").write_text("North,2020-03-02,4\nNorth,2020-03-03,9\nSouth,2020-03-02,1\n")
    assert periods(path, header=False, where={0: "North"}, aliases=dict(date=1, infection=2)) == DAILY
    assert periods(path, header=["place", "date", "infection"], where=dict(place="North")) == DAILY
    with pytest.raises(ValueError, match=r"row 1, has a date where a title should be.*header=False"):
        periods(path, aliases=dict(date=1, infection=2))
    with pytest.raises(ValueError, match=r"has 3 columns, but .*header=.* has 2 titles"):
        periods(path, header=["date", "infection"])
    path.write_text("Area,When,Ill,Note\nNorth,2020-03-02,4,x\nNorth,2020-03-03,9,y\n")
    assert periods(path, columns=[1, 2], aliases=dict(date=1, infection=2)) == DAILY


def test_codes_are_not_summed_and_a_long_form_has_a_limit(monkeypatch):
    rows = dict(day=[1, 1, 1], dep=["01", "01", "2A"], infection=[1, 2, 4])
    assert ss.SimData(rows, repeated="sum").to_df().infection.tolist() == [3, 4]
    dates = {f"{day:%Y-%m-%d}": [1] for day in pd.date_range("2020-03-02", periods=400)}
    monkeypatch.setattr(ss.options, "max_memory", 2e7)
    with pytest.raises(MemoryError, match="in long form"):
        ss.SimData({f"note {i}": ["x"] for i in range(400)} | dates, result="infection")


def test_times_across_the_top(tmp_path):
    (path := tmp_path / "wide.csv").write_text(
        "Cases by state\n\nState,Lat,3/13/20,3/14/20\nSouth,1.5,3,4\nNorth,2.5,1,2\n"
    )
    found = periods(path, "place", result="infection", aliases=dict(place="State"), drop="Lat")
    assert found == [(11, 12, 1), (12, 13, 2), (11, 12, 3), (12, 13, 4)]
    with pytest.raises(ValueError, match=r"column for each time.*result=name"):
        periods(path)
    path.write_text("Series,2020-W10,2020-W11\ninfection,4,9\nrecovery,1,x\n")
    with pytest.raises(ValueError, match=r"row 3, column '2020-W11'.*'x' is not a number"):
        periods(path)
    assert periods(path, drop="recovery") == [(0, 7, 4), (7, 14, 9)]


def test_drop_matches_labels_and_not_counts():
    rows = dict(day=[1, 1, 2, 2], age=["<5", "5+"] * 2, ward=[7, 7, 7, 8], infection=[1, "<5", 7, 9])
    assert ss.SimData(rows, drop="<5").to_df().day.tolist() == [1, 2]
    assert ss.SimData(rows, drop=dict(ward=8)).to_df().day.tolist() == [1, 1, 2]
    with pytest.raises(ValueError, match=r"row 4, column 'ward': 8 could be a count.*drop={'ward': 8}"):
        ss.SimData(rows, drop=8)
    with pytest.raises(ValueError, match=r"'Unknwn'.*Did you mean 'Unknown'"):
        ss.SimData(dict(day=[1], age=["Unknown"], I=[1]), drop="Unknwn")


def test_the_bounds_of_suppressed_counts():
    def bounds(rows, groups="plain", **options):
        observed = aligned(rows, groups, **options).observed
        return list(zip(observed.values, observed.values + observed.widths, strict=True))

    assert bounds(dict(day=[1, 2, 3], infection=["<5", "\u22645", 9])) == [(0, 4), (0, 5), (9, 9)]
    assert bounds(dict(day=[1, 2], infection=["*", 0]), replace={"*": "<5"}) == [(1, 4), (0, 0)]
    rows = dict(day=[1, 1], place=["North", "South"], infection=["<5", 0])
    assert bounds(rows, where=dict(place="North")) == [(1, 4)]
    wide = {"day": [1, 2], "0-14": ["<5", "<5"], "15-64": ["<5", 0], "65+": [7, 8]}
    assert bounds(wide, result="infection", ages=[0]) == [(9, 15), (9, 12)]
    assert ss.SimData(wide, result="infection").to_df().infection[0] == pd.Interval(1, 4, "both")
    # A total beside a suppressed part would leave a remainder that hangs on that part.
    totals = {"day": [1, 2], "0-14": ["<5", 1], "15+": [None, None], "Total": [50, "<5"]}
    assert bounds(totals, "age", result="infection") == [(0, 4), (1, 1), (0, 3)]


def test_several_tables_keep_their_own_times_groups_and_options(tmp_path):
    (daily := tmp_path / "daily.csv").write_bytes(CSV)
    weekly = ss.SimData({"Week ending": ["2020-03-10"], "0-14": [1], "15+": [2]}, result="infection")
    beds = pd.DataFrame(dict(day=[4, 9], age="65+", I=[3, 5]))
    sim = ss.Sim(ss.SIR(), stratify=GROUPS["age"], start="2020-03-01", data=[daily, weekly, beds]).run()
    cases, ill = sim.comparisons()
    new = np.asarray(sim.results["infection"].by("age"))
    by_value = dict(zip(cases.observed.values, cases.observed.expected(sim.results), strict=True))
    np.testing.assert_allclose(
        [by_value[x] for x in (4, 9, 1, 2)], [*new[1:3].sum(1), new[3:, 0].sum(), new[3:, 1:].sum()]
    )
    np.testing.assert_allclose(ill.observed.expected(sim.results), np.asarray(sim.results["I"].by("age"))[[4, 9], 2])
    assert repr(sim.data).splitlines() == [
        "infection: 'infection' in daily.csv; 2020-03-02 to 2020-03-03; daily; everyone; total 13",
        "infection: '0-14', '15+' in the data; 2020-03-04 to 2020-03-10; weekly; age 0-14, 15+; total 3",
        "I: 'I' in the data; 2020-03-05 to 2020-03-10; every 5 days; age 65+; highest 5",
    ]
    assert "daily.csv" in sim.data._repr_html_() and len(sim.data.to_df()) == 6
    lines = [line.get_ydata().tolist() for panel in sim.data.plot().axes for line in panel.lines]
    assert sorted(lines) == [[1], [2], [3, 5], [4, 9]]
    daily.unlink()
    ss.save(tmp_path / "sim.ssj", ss.Sim(ss.SIR(), stratify=GROUPS["age"], start="2020-03-01", data=sim.data))
    assert repr(ss.load(tmp_path / "sim.ssj").data) == repr(sim.data)


def test_two_tables_do_not_count_the_same_people():
    daily, by_age = dict(day=[1, 2], infection=[4, 9]), dict(day=[2], age=["65+"], infection=[3])
    for others in (daily, ss.SimData(by_age, period=2)):
        with pytest.raises(ValueError, match=r"counts some of the same infection as the data, row 1.*start=, stop="):
            periods([daily, others], "age")
    assert sorted(periods([daily, ss.SimData(by_age, period=1)], "age")) == [(0, 1, 4), (1, 2, 3), (1, 2, 9 - 3)]


def test_vintages():
    days = ["2020-03-02", "2020-03-02", "2020-03-03", "2020-03-03", "2020-03-04"]
    issued = ["2020-03-03", "2020-03-04", "2020-03-04", "2020-03-06", "2020-03-06"]
    changes = dict(issue=issued, date=days, infection=[3, 4, 7, 9, 1])
    assert periods(changes, as_of="2020-03-05") == [(0, 1, 4), (1, 2, 7)]
    assert periods(changes) == [*DAILY, (2, 3, 1)]
    assert periods(changes | dict(infection=[4, 4, 9, 9, 1])) == [*DAILY, (2, 3, 1)]
    assert periods(changes | dict(issue=[int(day.replace("-", "")) for day in issued]), as_of="2020-03-05")[1][2] == 7
    # Published afresh, the last vintage has withdrawn the first day.
    whole = dict(as_of=[11] * 10 + [12] * 10, day=[*range(1, 11), *range(2, 12)], infection=[1] * 10 + [2] * 10)
    assert periods(whole) == [(day - 1, day, 2) for day in range(2, 12)]
    with pytest.raises(ValueError, match=r"earliest vintage, 2020-03-03, so nothing was known on 2020-03-02"):
        periods(changes, as_of="2020-03-02")
    with pytest.raises(ValueError, match=r"row 2.*is after as_of='2020-03-02'.*stop="):
        periods(dict(date=days[1:3], infection=[4, 9]), as_of="2020-03-02")
    assert periods({"As of": days[1:3], "infection": [4, 9]}) == DAILY


def test_many_groups_are_summed_without_a_matrix():
    places, rng = [f"p{i}" for i in range(80)], np.random.default_rng(0)
    sizes = dict(zip(places, rng.uniform(1e3, 1e4, 80), strict=True))
    rows = dict(day=[1] * 80 + [2], place=[*places[::-1], "Total"], I=np.ones(81))
    sim = ss.Sim(ss.SIR(), stratify=dict(place=sizes), data=rows).run()
    (found,), ill = sim.comparisons(), np.asarray(sim.results["I"].by("place"))
    assert found.observed.membership.matrix is None
    expected = [ill[1, 0], ill[2].sum(), *ill[1, 1:]]
    np.testing.assert_allclose(found.observed.expected(sim.results), expected, rtol=1e-12)
