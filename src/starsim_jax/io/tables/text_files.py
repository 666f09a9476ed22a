"""The cells of a CSV, TSV or other text file."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from .dates import is_date
from .grid import Grid
from .sources import Source, option

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Rows enough to tell the separator by.
_SAMPLE = 500
# A name, or a spreadsheet's error, may start with a hash too.
_COMMENT = re.compile(r"\s*#+\s+\S")
_END = "\x1a"


def text_grid(contents: bytes, name: str, source: Source) -> tuple[Grid, str]:
    """The rows that hold anything, and the separator."""
    # A quote that is never closed swallows the rest of the file, and so this last line.
    text = io.StringIO(f"{_decoded(contents, name, source.encoding)}\n{_END}", newline=None)
    sep = source.sep or _separator(text, source)
    return Grid.of_rows(_split(text, sep, source, name), name), sep


def _decoded(contents: bytes, name: str, encoding: str | None) -> str:
    import charset_normalizer

    if encoding is not None:
        try:
            return contents.decode(encoding)
        except (UnicodeError, LookupError) as error:
            raise ValueError(f"{name} cannot be read with encoding={encoding!r}: {error}.") from None
    # A table is no prose, so how much it looks like any is no guide. The strictest encoding that fits is taken.
    matches = charset_normalizer.from_bytes(contents, cp_isolation=_ENCODINGS, threshold=np.inf)
    found = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if found is None or 10 * str(found).count("\0") > len(contents):
        raise ValueError(
            f"{name} is not text in UTF-8, UTF-16 or cp1252. Save it as 'CSV UTF-8', or give {option('encoding=...')}."
        )
    return str(found)


def _split(text: io.StringIO, sep: str, source: Source, name: str = "") -> Iterator[tuple[int, list[str]]]:
    text.seek(0)
    reader, line = csv.reader(text, delimiter=sep, skipinitialspace=True), 1
    try:
        for cells in reader:
            if source.last_row is not None and line > source.last_row:
                return
            if cells and cells[-1].endswith(_END):
                if cells != [_END]:
                    raise ValueError(f"{name}, row {line}, opens a quote that is never closed.")
            elif line > source.skiprows and any(cells):
                is_comment = "#" in cells[0] and _COMMENT.match(f"{cells[0]} x" if sep == " " else cells[0])
                if not is_comment:
                    yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{name}, from row {line}: {error}. Check its quotes.") from None


def _separator(text: io.StringIO, source: Source) -> str:
    """The one that splits most rows into the same number of cells. Spaces must do so twice as well as any other."""

    def fit(sep: str) -> float:
        widths: Counter[int] = Counter()
        with contextlib.suppress(ValueError):
            for _, cells in itertools.islice(_split(text, sep, source), _SAMPLE):
                widths[len(cells)] += 1
        return max((n for width, n in widths.items() if width > 1), default=0) / (2 if sep == " " else 1)

    sep = max("\t;|, ", key=fit)
    rows = [" ".join(cells) for _, cells in itertools.islice(_split(text, sep, source), 1, 4)] if sep == " " else []
    # One column of dates such as 18 May 2014 is not three.
    return "\t" if rows and all(is_date(row) and any(map(str.isalpha, row)) for row in rows) else sep
