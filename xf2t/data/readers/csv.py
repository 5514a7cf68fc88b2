"""Reader for CSV and TSV files, with delimiter detection."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from statistics import multimode
from typing import IO

from xf2t.data.delimiters import detect_delimiter, parse_first_row
from xf2t.data.limits import MAX_ROW_SIZE, MAX_TEXT_LENGTH, LimitExceededError, check_size, iter_bounded_lines
from xf2t.data.parsing.values import INVALID_UTF8_PATTERN, decode_stream
from xf2t.data.records import InvalidRow
from xf2t.data.tabular.header import MAX_HEADER_SEARCH_LINES, Cells, get_nonempty_cells, is_header

_DELIMITERS = "\t;,|"
_DECLARED_DELIMITER_PATTERN = re.compile(r'"?sep=([^\w\r\n "])', re.IGNORECASE)
# Exporters, including xf2t, prefix an apostrophe to text that a spreadsheet would evaluate as a formula.
_FORMULA_ESCAPE_PATTERN = re.compile(r"'(?='*\s*[=+\-@])")


def read_csv_cells(
    file_name: str, stream: IO[bytes], is_header: Callable[[Cells], bool] = is_header
) -> Iterator[tuple[int, Cells] | InvalidRow]:
    """Yield (line number, nonempty cells) or an `InvalidRow` for each row of `stream`.

    The delimiter is the one with which some row satisfies `is_header`.
    """
    lines, head, line = iter_bounded_lines(decode_stream(stream), MAX_ROW_SIZE), [], 1
    try:
        for text in islice(lines, MAX_HEADER_SEARCH_LINES * 2):
            head.append(text)
            if len(text) > MAX_ROW_SIZE or INVALID_UTF8_PATTERN.search(text):
                break
        delimiter, max_cell_count = _detect_layout(head, is_header)
        reader = csv.reader(
            _validate_lines(chain(head, lines)), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        for row in reader:
            cells = get_nonempty_cells(
                (column_index, cell[1:] if _FORMULA_ESCAPE_PATTERN.match(cell) else cell)
                for column_index, cell in enumerate(row)
            )
            if (
                len(row) > max_cell_count
                and len(cells) > 1
                and not is_header(cells)
                and not row[0].startswith("#")
            ):
                message = (
                    f"The row has more cells than the header. Quote a value that contains {delimiter!r}."
                )
                yield InvalidRow(file_name, line, message)
            else:
                yield line, cells
            line = reader.line_num + 1
    except (LimitExceededError, UnicodeError) as error:
        yield InvalidRow.from_fatal_error(file_name, line, str(error))
    except csv.Error as error:
        message = "A quote is not closed, or is followed by more text. Inside a quoted value, write it twice."
        if "field limit" in str(error):
            message = (
                f"A value is longer than the limit of {MAX_TEXT_LENGTH:,} characters, "
                "or a quote is not closed."
            )
        yield InvalidRow.from_fatal_error(file_name, line, message)


def _detect_layout(head: list[str], is_header: Callable[[Cells], bool]) -> tuple[str, int]:
    """Return the delimiter and the maximum number of cells per row, given the file's first lines, `head`."""
    declared = _DECLARED_DELIMITER_PATTERN.match(head[0]) if head else None
    delimiters = declared[1] if declared else _DELIMITERS
    if header := detect_delimiter(
        head, delimiters, lambda cells: is_header(get_nonempty_cells(enumerate(cells)))
    ):
        rows = filter(str.strip, head[header.line_index + 1 :])
        # Some programs end every row but the header with a delimiter.
        common_widths = multimode(len(parse_first_row(row, header.delimiter)) for row in rows)
        return header.delimiter, max(len(header.cells), min(common_widths, default=0))
    # A column name may contain a line break, in which case no single line parses as the header.
    return max(_DELIMITERS, key="".join(head[:2]).count), MAX_ROW_SIZE


def _validate_lines(lines: Iterable[str]) -> Iterator[str]:
    """Yield `lines`, raising an exception at one that is too long or is not valid UTF-8."""
    for line in lines:
        check_size(len(line), MAX_ROW_SIZE, "The line")
        if INVALID_UTF8_PATTERN.search(line):
            raise UnicodeError("This is not UTF-8 text, or contains a NUL. Save the file as 'CSV UTF-8'.")
        yield line
