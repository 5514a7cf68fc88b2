"""Reader for Excel workbooks, which formats each cell as Excel displays it."""

import datetime
import re
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache
from typing import IO, Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from xf2t.data.limits import MAX_MERGED_CELLS, MAX_WORKBOOK_SIZE, LimitExceededError
from xf2t.data.records import InvalidRow
from xf2t.data.tabular.header import (
    NO_HEADER_MESSAGE,
    MergedCell,
    TableRow,
    count_distinct_values,
    get_nonempty_cells,
    iter_table_rows,
)
from xf2t.data.tabular.rows import UNCALCULATED_FORMULA, format_number
from xf2t.errors import UserError
from xf2t.text.dates import Date, format_date

Sheet = dict[int, dict[int, Any]]
"""The nonempty cells by 1-based row number and 0-based column index."""

_FORMAT_DECORATION_PATTERN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|am/pm')
_MINUTES_PATTERN = re.compile(r"(?<=h)\W*m+|m+(?=\W*s)")


def read_workbook_rows(file_name: str, stream: IO[bytes]) -> Iterator[TableRow | InvalidRow]:
    """Yield the rows under the header of each visible sheet whose name does not start with "#"."""
    sheets = _load_sheets(file_name, stream)
    # A sheet of notes has one column.
    tables = {
        title: sheet
        for title, sheet in sheets.items()
        if any(count_distinct_values(row) > 1 for row in sheet.values())
    }
    if not tables:
        yield (
            InvalidRow(file_name, 1, NO_HEADER_MESSAGE, is_truncated=True)
            if any(sheets.values())
            else InvalidRow.from_empty_file(file_name)
        )
    for title, sheet in tables.items():
        for row in iter_table_rows(f"{file_name}[{title}]" if len(sheets) > 1 else file_name, sheet.items()):
            if isinstance(row, InvalidRow) and row.message == NO_HEADER_MESSAGE and len(tables) > 1:
                row = InvalidRow(
                    row.file,
                    row.line,
                    f"{NO_HEADER_MESSAGE} To skip a sheet, begin its name with #.",
                    None,
                    True,
                )
            yield row


def _load_sheets(file_name: str, stream: IO[bytes]) -> dict[str, Sheet]:
    """Return the cells of each visible sheet by title, or raise `UserError` if the workbook is unreadable."""
    try:
        if sum(member.file_size for member in ZipFile(stream).infolist()) > MAX_WORKBOOK_SIZE:
            raise LimitExceededError(
                f"it decompresses to more than the limit of {MAX_WORKBOOK_SIZE:,} bytes. Save it as CSV."
            )
        # openpyxl warns about each style and extension that it would drop on saving.
        with warnings.catch_warnings(action="ignore"):
            workbook = load_workbook(stream, read_only=True, keep_links=False)
            visible_sheets = (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible")
            return {
                sheet.title: _SheetParser(sheet).read_cells()
                for sheet in visible_sheets
                if not sheet.title.startswith("#")
            }
    except LimitExceededError as error:
        raise UserError(f"Cannot read {file_name}: {error}") from None
    except (UserError, OSError):
        raise
    # openpyxl has no dedicated exception for a corrupt archive member, so any type can propagate.
    except Exception as error:
        raise UserError(
            f"{file_name} is not a complete Excel workbook ({error}). Save it again as .xlsx."
        ) from None


class _SheetParser(WorkSheetParser):
    """A sparse sheet parser that keeps merged ranges.

    openpyxl's public readers materialize every empty cell, and its streaming reader drops merged ranges.
    """

    def __init__(self, sheet: Any) -> None:
        workbook = sheet.parent
        formats = workbook._date_formats, workbook._timedelta_formats
        super().__init__(sheet._get_source(), sheet._shared_strings, True, workbook.epoch, *formats)
        self._get_format_code = cache(
            lambda style: _strip_number_format(ReadOnlyCell(sheet, 0, 0, None, "n", style).number_format)
        )

    def read_cells(self) -> Sheet:
        """Return the sheet's nonempty cells, with merged ranges expanded."""
        sheet = {
            row_number: dict(cells) for row_number, row in self.parse() if (cells := get_nonempty_cells(row))
        }
        if self.merged_cells:
            _expand_merged_ranges(sheet, self.merged_cells.mergeCell)
        return sheet

    def parse_cell(self, element: Any) -> tuple[int, Any]:
        """Return the 0-based column index and the displayed value of the XML cell `element`."""
        cell = super().parse_cell(element)
        value = cell["value"]
        if value is None and element.find(FORMULA_TAG) is not None and element.get("t") != "str":
            value = UNCALCULATED_FORMULA
        elif isinstance(value, str):
            value = unescape(value)
        elif isinstance(value, datetime.datetime):
            value = _format_datetime_cell(value, self._get_format_code(cell["style_id"]))
        elif type(value) in (int, float):
            value = _format_number_cell(
                value, self._get_format_code(cell["style_id"]) if cell["style_id"] else ""
            )
        return cell["column"] - 1, value


def _strip_number_format(number_format: str) -> str:
    """Return the first section of `number_format` in lowercase, without colors, locales and literal text."""
    return _FORMAT_DECORATION_PATTERN.sub("", number_format.lower()).split(";")[0]


def _format_datetime_cell(value: datetime.datetime, format_code: str) -> str:
    """Return the components of `value` that `format_code` displays.

    Excel always stores a full date: it adds a day to "March 1952", and the current year to "14 March".
    """
    date_code = _MINUTES_PATTERN.sub("", format_code)
    if "y" in date_code and "d" not in date_code:
        return format_date(Date(value.year, value.month if "m" in date_code else 0))
    if "d" in date_code and "y" not in date_code:
        return f"{format_date(Date(value.year, value.month)).split()[0]} {value.day}"
    return (
        value.isoformat(" ", "seconds" if value.second else "minutes")
        if "h" in format_code
        else f"{value.date()}"
    )


def _format_number_cell(number: float, format_code: str) -> str:
    """Return all stored digits of `number`, zero-padded as `format_code` specifies: 1.80 or 007."""
    integer_part, _, fraction = format_number(number * 100.0 if "%" in format_code else number).partition(".")
    if re.fullmatch("0+", format_code):
        integer_part = integer_part.zfill(len(format_code))
    if fraction and (decimal_zeros := re.search(r"\.(0+)", format_code)):
        fraction = fraction.ljust(len(decimal_zeros[1]), "0")
    return f"{integer_part}{'.' if fraction else ''}{fraction}{'%' if '%' in format_code else ''}"


def _expand_merged_ranges(sheet: Sheet, ranges: list[Any]) -> None:
    """Copy the value of each of the merged `ranges` to the cells it covers, in nonempty rows and columns."""
    rows, columns = sorted(sheet), sorted({column for cells in sheet.values() for column in cells})
    merged_cell_count, changed_rows = 0, set()
    for merged in ranges:
        if (value := sheet.get(merged.min_row, {}).get(merged.min_col - 1)) is None:
            continue
        covered_rows = rows[bisect_left(rows, merged.min_row) : bisect_right(rows, merged.max_row)]
        covered_columns = columns[
            bisect_left(columns, merged.min_col - 1) : bisect_left(columns, merged.max_col)
        ]
        if (
            merged_cell_count := merged_cell_count + len(covered_rows) * len(covered_columns)
        ) > MAX_MERGED_CELLS:
            raise LimitExceededError(f"a sheet has more than the limit of {MAX_MERGED_CELLS:,} merged cells.")
        changed_rows.update(covered_rows)
        for row in covered_rows:
            sheet[row] |= dict.fromkeys(
                covered_columns, value if row == merged.min_row else MergedCell(value)
            )
    for row in changed_rows:
        sheet[row] = dict(sorted(sheet[row].items()))
