"""The cells of one sheet of a workbook."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

from ...errors import unknown
from .cells import UNCALCULATED, folded, label_of
from .grid import Grid
from .limits import require_cells, require_room
from .sources import Source, option

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def workbook_grid(contents: bytes, name: str, suffix: str, source: Source) -> tuple[Grid, str]:
    """The rows that hold anything, and the name by which messages call the sheet."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        archive = zipfile.ZipFile(io.BytesIO(contents)) if suffix != ".xls" else None
        if archive is not None:
            require_room(sum(part.file_size for part in archive.infolist()), f"{name}, unpacked,")
        with CalamineWorkbook.from_filelike(io.BytesIO(contents)) as book:

            def read(sheet: str) -> Grid:
                uncalculated = _survey(archive, name, sheet) if archive and suffix in (".xlsx", ".xlsm") else []
                return _grid(book, name, sheet, uncalculated, has_merges=suffix not in (".ods", ".xlsb"))

            sheet, grid = _chosen(book, name, source.sheet, read)
            name = f"{name}, sheet {sheet!r}" if len(book.sheet_names) > 1 else name
    except (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError) as error:
        raise ValueError(
            f"{name} cannot be opened as a workbook ({error}). Save it again as .xlsx, with no password."
        ) from None
    return grid.with_rows((grid.lines > source.skiprows) & (grid.lines <= (source.last_row or grid.lines))), name


def _chosen(book: Any, name: str, sheet: str | int | None, read: Callable[[str], Grid]) -> tuple[str, Grid]:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    names = book.sheet_names
    if sheet is not None:
        found = [x for i, x in enumerate(names) if sheet == i or folded(x) == folded(str(sheet))]
        if not found:
            raise ValueError(unknown(f"sheet of {name}:", sheet, names))
        title = str(sheet if sheet in found else found[0])
        return title, read(title)
    tables: list[tuple[str, Grid]] = []
    for each in book.sheets_metadata:
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible and len(tables) < 2:
            grid = read(each.name)
            # A cover or a page of notes has one column.
            tables += [(each.name, grid)] * bool(((grid.codes > 0).sum(1) > 1).any())
    if len(tables) > 1:
        raise ValueError(
            f"{name} has the sheets {', '.join(map(repr, names))}, and more than one holds a table. "
            f"Say which with {option(f'sheet={tables[0][0]!r}')}."
        )
    return tables[0] if tables else (names[0], read(names[0]))


def _grid(book: Any, name: str, title: str, uncalculated: list[tuple[int, int]], has_merges: bool) -> Grid:
    from python_calamine import CellError

    sheet = book.get_sheet_by_name(title, load_merged_cells=has_merges)
    height, width = (max(x) + 1 for x in zip(sheet.end or (0, 0), *uncalculated, (0, 0), strict=True))
    require_cells(height * width, name)
    rows: list[list[Any]] = [[""] * width for _ in range(height)]
    for cells, values in zip(rows, sheet.to_python(skip_empty_area=False, preserve_errors=True), strict=False):
        # As keys, True and 1 would be one cell.
        cells[: len(values)] = [
            x.value if isinstance(x, CellError) else str(x) if type(x) is bool else x for x in values
        ]
    for row, column in uncalculated:
        rows[row][column] = UNCALCULATED
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if has_merges else ():
        if top < height and left < width:
            _unmerge(rows, range(top, min(bottom + 1, height)), range(left, min(right + 1, width)))
    return Grid.of_rows(enumerate(rows, 1), name)


def _unmerge(grid: list[list[Any]], rows: range, columns: range) -> None:
    """A label beside several rows is that of each. A number over several cells is the value of none of them."""
    cell = grid[rows[0]][columns[0]]
    is_first = all(each == "" for each in grid[rows[-1]][: columns[0]])
    is_label = is_first or not re.fullmatch(r"-?[\d.]+", label_of(cell))
    for row in rows:
        if not is_label:
            grid[row][columns[0]] = f"{label_of(cell)} (in merged cells)"
        elif len(columns) == 1:
            grid[row][columns[0]] = cell


def _survey(archive: zipfile.ZipFile, file: str, name: str) -> list[tuple[int, int]]:
    """Refuse a sheet that reaches too far, and find its formulas that have no saved value.

    The library lays a sheet out in full before it tells its size, and gives such a formula as an empty cell.
    """
    uncalculated, height, width, row, column = [], 0, 0, 0, 0
    with archive.open(_part(archive, name)) as part:
        # Some programs write 0 for every formula, and ask for the workbook to be calculated when it is opened.
        is_pending = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
        blanks = ("", "0") if is_pending else ("",)
        for _, element in ElementTree.iterparse(part):
            if element.tag.rpartition("}")[2] != "row":
                continue
            row, column = int(element.get("r", row + 1)), 0
            for cell in element:
                letters = cell.get("r", "").rstrip("0123456789")
                column = sum((ord(x) - 64) * 26**i for i, x in enumerate(reversed(letters))) or column + 1
                if len(cell):
                    height, width = max(height, row), max(width, column)
                    is_formula = cell.find("{*}f") is not None and cell.get("t") != "str"
                    if is_formula and cell.findtext("{*}v", "") in blanks:
                        uncalculated.append((row - 1, column - 1))
            require_cells(height * width, f"{file}, whose sheet {name!r} reaches row {height:,}, column {width:,},")
            element.clear()
    return uncalculated


def _part(archive: zipfile.ZipFile, name: str) -> str:
    """Where in the archive a sheet is."""
    book, links = (ElementTree.fromstring(archive.read(x)) for x in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels"))
    sheet = {each.get("name"): each for each in book.iterfind(".//{*}sheet")}[name]
    link = {key.rpartition("}")[2]: value for key, value in sheet.items()}["id"]
    target = {each.get("Id"): each.get("Target", "") for each in links}[link]
    return target[1:] if target.startswith("/") else f"xl/{target}"
