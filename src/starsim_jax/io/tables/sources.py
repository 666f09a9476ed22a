"""`ss.table`: a source of a table, with the options that settle what its contents leave open."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from ...errors import unknown

REPEATED = ("sum", "mean", "first", "last")


@dataclass(frozen=True, eq=False)
class Source:
    """What `ss.table` returns. Nothing is read until a call takes it, as that call knows what to look for."""

    data: Any
    sheet: str | int | None = None
    sep: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    date_format: str | None = None
    encoding: str | None = None
    member: str | None = None
    header: Any = True
    skiprows: int = 0
    last_row: int | None = None
    columns: Any = None
    where: Mapping[str, Any] = field(default_factory=dict)
    drop: Any = None
    replace: Mapping[Any, Any] = field(default_factory=dict)
    repeated: str | None = None

    def __post_init__(self) -> None:
        for name, is_valid, wanted in (
            ("sheet", type(self.sheet) in (str, int, type(None)), "a sheet's name, or its position from 0"),
            ("sep", self.sep is None or (isinstance(self.sep, str) and len(self.sep) == 1), "one character"),
            ("decimal", self.decimal in (None, ".", ","), "'.' or ','"),
            ("dayfirst", self.dayfirst in (None, True, False), "True or False"),
            ("date_format", "%" in str(self.date_format or "%"), "a format such as '%y-%m-%d'"),
            ("date_format", None in (self.date_format, self.dayfirst), "left out where dayfirst= is given"),
            ("encoding", isinstance(self.encoding, str | None), "the name of one, such as 'cp1250'"),
            ("member", isinstance(self.member, str | None), "the name of a file in the .zip"),
            ("header", isinstance(self.header, bool | list | tuple), "False, or the titles for a file that has none"),
            ("skiprows", isinstance(self.skiprows, int) and self.skiprows >= 0, "the number of rows above the header"),
            ("last_row", isinstance(self.last_row, int | None), "the number of the table's last row"),
            ("where", isinstance(self.where, Mapping), "a dict of values by column"),
            ("replace", isinstance(self.replace, Mapping), "a dict of new values by old"),
            ("repeated", self.repeated in (None, *REPEATED), f"one of {', '.join(map(repr, REPEATED))}"),
        ):
            if not is_valid:
                raise ValueError(f"{name}= must be {wanted}, not {getattr(self, name)!r}.")

    @property
    def options(self) -> dict[str, Any]:
        """Those that were given."""
        usual = vars(Source(None))
        given = {name: getattr(self, name) for name in OPTIONS}
        return {name: x for name, x in given.items() if type(x) is not type(usual[name]) or x != usual[name]}


OPTIONS = tuple(each.name for each in fields(Source)[1:])


def table(source: Any, **options: Any) -> Source:
    """A file, a data frame or a dict of columns, with options for reading it. It goes wherever a table does.

    Args:
        source: A path, a data frame or a dict of columns.
        **options: Any of these.

            - `sheet`: a workbook's sheet, by name or by position from 0. `member`: the file to read in a .zip.
            - `sep`, `decimal`, `dayfirst`, `date_format`, `encoding`: how cells, numbers, dates and text are written.
            - `skiprows`, `last_row`: how many rows are above the header, and the number of the table's last row.
            - `header`: False for a file that has none, or the titles to give it.
            - `columns`: the columns to keep, by title or by position from 0.
            - `where`: the rows to keep, as `dict(region="North")`.
            - `drop`: labels whose rows and columns are left out, as `["Unknown"]`; or rows alone, as `dict(sex=0)`.
            - `replace`: what to read in place of a cell or a title, as `{"*": "<5"}`; or in one column, as
              `dict(sex={1: "male"})`. None is a missing value.
            - `repeated`: 'sum', 'mean', 'first' or 'last', for rows of the same time and group.

    Returns:
        The source with its options. Nothing is read until a call takes it.

    Examples:
        >>> rows = dict(day=[7, 7, 14, 14], region=["North", "South", "North", "South"], cases=[3, 5, 8, 9])
        >>> ss.SimData(ss.table(rows, where=dict(region="North"))).to_df()["cases"].tolist()
        [3.0, 8.0]
    """
    for name in (name for name in options if name not in OPTIONS):
        raise TypeError(unknown("option for reading a table", name, OPTIONS))
    return replace(source if isinstance(source, Source) else Source(source), **options)


def option(setting: str) -> str:
    """How a message names an option, in the form that every call takes."""
    return f"ss.table(..., {setting})"


def items_in(given: Any) -> list[Any]:
    """The items of an option that takes none, one, or any collection of them."""
    is_several = hasattr(given, "__iter__") and not isinstance(given, str)
    return [] if given is None else list(given) if is_several else [given]
