"""Data frames whose text stays text when a spreadsheet opens their CSV files."""

from __future__ import annotations

import csv
import functools
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

# What a spreadsheet would take for a formula, in ASCII or at full width. A signed number is only a number.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])")


def _as_text(cell: Any) -> Any:
    if isinstance(cell, tuple):
        return tuple(map(_as_text, cell))
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _labels_as_text(labels: pd.Index) -> pd.Index:
    safe = labels.map(_as_text) if labels.dtype.kind == "O" and len(labels) else labels
    return safe.set_names(list(map(_as_text, labels.names)))


def without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """A plain frame, with an apostrophe before each cell, title and label that a spreadsheet would run."""
    import pandas as pd

    frame = pd.DataFrame(frame).copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            frame.isetitem(position, frame.iloc[:, position].astype(object).map(_as_text))
    frame.index, frame.columns = _labels_as_text(frame.index), _labels_as_text(frame.columns)
    return frame


@functools.cache
def _frame_type() -> type:
    """Made on first use, as pandas is slow to import."""
    import pandas as pd

    class DataFrame(pd.DataFrame):
        """A data frame whose `to_csv` quotes text, and puts an apostrophe before what would be a formula."""

        @property
        def _constructor(self) -> type:
            return DataFrame

        def __reduce__(self) -> tuple[Any, ...]:
            return guarded_frame, (pd.DataFrame(self),)

        def to_csv(self, path_or_buf: Any = None, *, columns: Any = None, **options: Any) -> Any:
            # Quotes keep any separator from splitting text, but pandas would put them round formatted numbers too.
            quoting = {} if "float_format" in options else {"quoting": csv.QUOTE_NONNUMERIC}
            chosen = self if columns is None else self[list(columns)]
            return without_formulas(chosen).to_csv(path_or_buf, **quoting | options)

    return DataFrame


def guarded_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """The same frame, for a user to keep. It and the frames made from it write no formula to a CSV file."""
    return _frame_type()(frame)
