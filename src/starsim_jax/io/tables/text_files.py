"""The rows of a CSV, TSV or other text file."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from .cells import as_cell
from .layout import Row, require_room
from .options import Source, option

# Rows enough to tell the separator by.
_SAMPLE = 500
# A name, or a spreadsheet's error, may start with a hash too.
_COMMENT = re.compile(r"#+\s")
_END = "\x1a"


def text_rows(path: Path, source: Source) -> tuple[list[Row], str]:
    """The rows that hold anything, and the separator."""
    require_room(path.stat().st_size, path.name)
    try:
        text = path.read_text(encoding=source.encoding)
    except UnicodeError:
        raise ValueError(
            f"{path.name} is not {source.encoding.removesuffix('-sig')} text. Save it as 'CSV UTF-8', or give "
            f"{option('encoding=...')}: Excel on Windows writes 'cp1252' for CSV, and 'utf-16' for Unicode text."
        ) from None
    sep = source.sep or _separator(text, source)
    rows = []
    try:
        # A quote that is never closed swallows the rest of the file, and so this last line.
        for row in _split(f"{text}\n{_END}", sep, source):
            if _END in row.cells[-1] and row.cells != [_END]:
                raise ValueError(f"{path.name}, row {row.line}, opens a quote that is never closed.")
            rows += [row] * (row.cells != [_END])
    except csv.Error as error:
        raise ValueError(f"{path.name}, after row {rows[-1].line if rows else 0}: {error}. Check its quotes.") from None
    return rows, sep


def _split(text: str, sep: str, source: Source) -> Iterator[Row]:
    reader, line = csv.reader(io.StringIO(text), delimiter=sep, skipinitialspace=True), 1
    for written in reader:
        cells = list(map(as_cell, written))
        is_comment = cells and _COMMENT.match(f"{cells[0]} " if sep == " " else cells[0])
        if source.last_row is not None and line > source.last_row:
            return
        if line > source.skiprows and any(cells) and not is_comment:
            yield Row(line, cells)
        line = reader.line_num + 1


def _separator(text: str, source: Source) -> str:
    """The one that splits most rows into the same number of cells. Spaces must do so twice as well as any other."""

    def fit(sep: str) -> float:
        try:
            widths = Counter(len(row.cells) for row in itertools.islice(_split(text, sep, source), _SAMPLE))
        except csv.Error:
            return 0
        return max((n for width, n in widths.items() if width > 1), default=0) / (2 if sep == " " else 1)

    return max("\t;|, ", key=fit)
