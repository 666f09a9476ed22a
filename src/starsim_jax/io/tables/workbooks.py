"""The rows of one sheet of a workbook."""

import re
import zipfile
import zlib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ...errors import unknown
from .cells import UNCALCULATED, as_cell, folded
from .layout import Row, require_cells, require_room
from .options import Source, option

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def workbook_rows(path: Path, source: Source) -> tuple[list[Row], str]:
    """The rows that hold anything, and the name by which messages call the sheet."""
    from python_calamine import CalamineError, CalamineWorkbook

    require_room(path.stat().st_size, path.name)
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                require_room(sum(part.file_size for part in archive.infolist()), f"{path.name}, unpacked,")
        with CalamineWorkbook.from_path(path) as book:
            sheet, rows = _chosen(book, path, source.sheet)
            name = f"{path.name}, sheet {sheet!r}" if len(book.sheet_names) > 1 else path.name
    except (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError) as error:
        raise ValueError(
            f"{path.name} cannot be opened as a workbook ({error}). Save it again as .xlsx, with no password."
        ) from None
    last = rows[-1].line if source.last_row is None and rows else source.last_row or 0
    return [row for row in rows if source.skiprows < row.line <= last], name


def _chosen(book: Any, path: Path, sheet: str | int | None) -> tuple[str, list[Row]]:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    names = book.sheet_names
    if sheet is not None:
        found = [x for i, x in enumerate(names) if sheet == i or folded(x) == folded(str(sheet))]
        if not found:
            raise ValueError(unknown(f"sheet of {path.name}:", sheet, names))
        name = sheet if sheet in found else found[0]
        return str(name), _rows(book, path, str(name))
    tables: list[tuple[str, list[Row]]] = []
    for each in book.sheets_metadata:
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible and len(tables) < 2:
            rows = _rows(book, path, each.name)
            # A cover or a page of notes has one column.
            tables += [(each.name, rows)] * any(len(row.filled) > 1 for row in rows)
    if len(tables) > 1:
        raise ValueError(
            f"{path.name} has the sheets {', '.join(map(repr, names))}, and more than one holds a table. "
            f"Say which with {option(f'sheet={tables[0][0]!r}')}."
        )
    return tables[0] if tables else (names[0], [])


def _rows(book: Any, path: Path, name: str) -> list[Row]:
    from python_calamine import CellError

    suffix = path.suffix.lower()
    uncalculated = _survey(path, name) if suffix in (".xlsx", ".xlsm") else []
    sheet = book.get_sheet_by_name(name, load_merged_cells=suffix != ".ods")
    height, width = (max(x) + 1 for x in zip(sheet.end or (0, 0), *uncalculated, (0, 0), strict=True))
    require_cells(height * width, path.name)
    grid = [[""] * width for _ in range(height)]
    for cells, values in zip(grid, sheet.to_python(skip_empty_area=False, preserve_errors=True), strict=False):
        cells[: len(values)] = [x.value if isinstance(x, CellError) else as_cell(x) for x in values]
    for row, column in uncalculated:
        grid[row][column] = UNCALCULATED
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if suffix != ".ods" else ():
        if top < height and left < width:
            _unmerge(grid, range(top, min(bottom + 1, height)), range(left, min(right + 1, width)))
    return [Row(line, cells) for line, cells in enumerate(grid, 1) if any(cells)]


def _unmerge(grid: list[list[str]], rows: range, columns: range) -> None:
    """A label beside several rows is that of each. A number over several cells is the value of none of them."""
    cell = grid[rows[0]][columns[0]]
    is_label = not re.fullmatch(r"-?[\d.]+", cell) or not any(grid[rows[-1]][: columns[0]])
    for row in rows:
        if not is_label:
            grid[row][columns[0]] = f"{cell} (in merged cells)"
        elif len(columns) == 1:
            grid[row][columns[0]] = cell


def _survey(path: Path, name: str) -> list[tuple[int, int]]:
    """Refuse a sheet that reaches too far, and find its formulas that have no saved value.

    The library lays a sheet out in full before it tells its size, and gives such a formula as an empty cell.
    """
    uncalculated, height, width, row, column = [], 0, 0, 0, 0
    with zipfile.ZipFile(path) as archive, archive.open(_part(archive, name)) as part:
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
            require_cells(
                height * width, f"{path.name}, whose sheet {name!r} reaches row {height:,}, column {width:,},"
            )
            element.clear()
    return uncalculated


def _part(archive: zipfile.ZipFile, name: str) -> str:
    """Where in the archive a sheet is."""
    book, links = (ElementTree.fromstring(archive.read(x)) for x in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels"))
    sheet = {each.get("name"): each for each in book.iterfind(".//{*}sheet")}[name]
    link = {key.rpartition("}")[2]: value for key, value in sheet.items()}["id"]
    target = {each.get("Id"): each.get("Target", "") for each in links}[link]
    return target[1:] if target.startswith("/") else f"xl/{target}"
