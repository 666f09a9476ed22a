"""Tables whose suppressed counts, such as <5, could pass for titles of age."""

import numpy as np
import pandas as pd
import pytest

import starsim_jax as ss


def bounds(data):
    cells = data.to_df().cases
    return [(x.left, x.right) if isinstance(x, pd.Interval) else x for x in cells]


SMALL = (0, 4)
LAYOUTS = [
    ("date,North,South\n2020-03-02,<5,<5\n2020-03-03,9,7", dict(by="place"), [SMALL, 9, SMALL, 7]),
    ("date,North,South\n2020-03-02,8,6\n2020-03-03,<5,<5", dict(by="place"), [8, SMALL, 6, SMALL]),
    ("When,A,B\n2020-03-02,<5,<5\n2020-03-03,9,7", dict(by="place", aliases=dict(date=0)), [SMALL, 9, SMALL, 7]),
    ("place,2020-03-02,2020-03-03\nNorth,<5,<5\nSouth,9,<5", {}, [SMALL, 9, SMALL, SMALL]),
    ("age,2020-W10,2020-W11\n<15,<5,<5\n15+,<5,9", {}, [SMALL, SMALL, SMALL, 9]),
    ("date,5+,<5\n2020-03-02,<5,<5\n2020-03-03,9,7", {}, [SMALL, 9, SMALL, 7]),
]


@pytest.mark.parametrize(("text", "options", "expected"), LAYOUTS)
def test_a_row_of_suppressed_counts_is_not_the_header(tmp_path, text, options, expected):
    (path := tmp_path / "cases.csv").write_text(text)
    assert bounds(ss.SimData(path, result="cases", **options)) == expected


def test_what_was_read_reads_back(tmp_path):
    frame = ss.SimData(dict(day=[1, 2, 3], cases=["<5", "<10", 0]), drop=dict(day=3)).to_df()
    frame.to_csv(path := tmp_path / "cases.csv", index=False)
    assert bounds(ss.SimData(frame)) == bounds(ss.SimData(path)) == [(1, 4), (1, 9)]


def test_a_suppressed_count_is_drawn_as_a_bar_and_no_point():
    (panel,) = ss.Sim(ss.SIR(), data=dict(day=[1, 2, 3], infection=[0, "<5", 9])).data.plot().axes
    np.testing.assert_array_equal(panel.lines[0].get_ydata(), [0, np.nan, 9])
    assert panel.collections[0].get_segments()[0].tolist() == [[2, 1], [2, 4]]
