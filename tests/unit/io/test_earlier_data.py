"""Tables that today's reader takes otherwise keep the reading that an earlier file's fit had."""

import pytest
from observations import periods

from starsim_jax.errors import WAIVED
from starsim_jax.io.saving.earlier_data import EarlierData


def test_values_among_zeros_were_daily():
    counts = [0] * 6 + [30] + [0] * 6 + [40] + [0] * 6 + [20]
    found = periods(EarlierData(dict(day=range(1, 22), infection=counts)))
    assert found == [(day, day + 1, count) for day, count in enumerate(counts)]


def test_rows_that_differ_in_a_code_were_summed():
    table = dict(day=[1, 1, 2, 2], fips=["01", "02"] * 2, infection=[3, 4, 5, 6])
    assert periods(EarlierData(table, repeated="sum", ignore_extra=True)) == [(0, 1, 7), (1, 2, 11)]


def test_data_that_were_kept_though_refused_can_be_shown():
    data = EarlierData(dict(day=[1, 2], weekly=[3, 4]), aliases=dict(infection="weekly"))
    with pytest.raises(ValueError, match="more days than lie between") as refusal:
        periods(data)
    vars(data)[WAIVED] = [refusal.value]
    assert periods(data) == [(0, 1, 3), (1, 2, 4)]
