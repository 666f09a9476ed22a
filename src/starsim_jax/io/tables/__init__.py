"""The one reader of tables: a text file or a workbook as people save it, an archive, Parquet, or a data frame."""

from .cells import CellType, DateRange, camel_words, folded, is_missing, is_total, marks, words
from .columns import TypedColumn, numbered
from .contents import KEEP_ONE, Table
from .reading import check_options, is_table, read_table
from .sources import OPTIONS, Source, option, table
from .table_bounds import are_names

__all__ = [
    "KEEP_ONE",
    "OPTIONS",
    "CellType",
    "DateRange",
    "Source",
    "Table",
    "TypedColumn",
    "are_names",
    "camel_words",
    "check_options",
    "folded",
    "is_missing",
    "is_table",
    "is_total",
    "marks",
    "numbered",
    "option",
    "read_table",
    "table",
    "words",
]
