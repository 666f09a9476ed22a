"""The cells of a data frame, a dict of columns or a Parquet file."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from .limits import require_cells, require_room


def frame_columns(data: Any, keep_index: bool) -> tuple[list[Any], list[Any]]:
    """The titles and the columns. A frame's index is a column if it has a name or times, or with `keep_index`."""
    if isinstance(data, Mapping):
        header, columns = list(data), list(data.values())
        if any(not _is_flat(column) or len(column) != len(columns[0]) for column in columns):
            raise ValueError(f"The columns {header} must be lists of one length.")
        return header, columns
    import pandas as pd

    if not isinstance(data, pd.DataFrame | pd.Series):
        raise TypeError(f"Expected a file's path, a data frame or a dict of columns, not {type(data).__name__}.")
    frame = pd.DataFrame(data)
    if frame.index.inferred_type in ("datetime64", "datetime", "date", "period") and frame.index.name is None:
        frame = frame.rename_axis("date")
    has_labels = keep_index and not isinstance(frame.index, pd.RangeIndex)
    if has_labels or any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    # A header in several rows is one of tuples.
    titles = [" ".join(map(str, x)).strip() if isinstance(x, tuple) else x for x in frame.columns.tolist()]
    return titles, [column for _, column in frame.items()]


def is_resampled(data: Any) -> bool:
    """Whether a frame is indexed by bins such as `resample('7D')` makes, which are named by their starts."""
    if not hasattr(data, "iloc"):
        return False
    import pandas as pd

    levels = (x for x in getattr(data.index, "levels", [data.index]) if isinstance(x, pd.DatetimeIndex))
    return any(isinstance(x.freq, pd.offsets.Day | pd.offsets.Tick) and x.freqstr not in ("D", "24h") for x in levels)


def _is_flat(column: Any) -> bool:
    return np.ndim(column[:1] if isinstance(column, list | tuple) else column) == 1


def distinct_values(column: Any) -> tuple[list[Any], np.ndarray]:
    """A column's values, each once if it is an array, and each row's position among them."""
    if isinstance(column, list | tuple | range) or getattr(column, "dtype", None) == object:  # noqa: E721
        # True and 1 are equal, but not the same cell.
        positions: dict[Any, int] = {}
        keys = [x if isinstance(x, str) else (type(x), x if getattr(x, "__hash__", None) else id(x)) for x in column]
        codes = np.array([positions.setdefault(key, len(positions)) for key in keys], int)
        return list(dict(zip(keys, column, strict=True)).values()), codes
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        # As a series, months and years would become their first days.
        values, codes = np.unique(column, return_inverse=True)
        return list(values), codes
    import pandas as pd

    codes, values = pd.factorize(column if hasattr(column, "iloc") else pd.Series(column), use_na_sentinel=False)
    return list(values), codes


def as_written(numbers: np.ndarray) -> np.ndarray:
    """Single precision holds the year 2020.1 a quarter of an hour early, so its fractions keep only seven figures."""
    if numbers.dtype != np.float32:
        return numbers
    with np.errstate(all="ignore"):
        wide = numbers.astype(float)
        scale = 10.0 ** (6 - np.floor(np.log10(abs(wide))))
        rounded = np.round(wide * scale) / scale
        return np.where((wide % 1 != 0) & (rounded.astype(np.float32) == numbers), rounded, wide)


def parquet_frame(contents: bytes, name: str) -> Any:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise ImportError(f"Reading {name} needs pyarrow. Install it, or starsim-jax's extra 'parquet'.") from None
    try:
        file = parquet.ParquetFile(io.BytesIO(contents))
        about = file.metadata
        require_cells(about.num_rows * about.num_columns, name)
        require_room(sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups)), f"{name}, unpacked,")
        # Text that is stored once for many rows stays so.
        return parquet.read_table(io.BytesIO(contents), read_dictionary=file.schema.names).to_pandas()
    except (ArrowException, OSError) as error:
        raise ValueError(f"{name} cannot be read as Parquet ({error}). Download or write it again.") from None
