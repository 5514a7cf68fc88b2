"""Delimiter detection for every CSV file that xf2t reads."""

import csv
import io
from collections.abc import Callable, Iterable
from typing import NamedTuple

from xf2t.data.limits import MAX_TEXT_LENGTH


class DelimiterMatch(NamedTuple):
    """The detected delimiter, with the index and cells of the line that matched."""

    delimiter: str
    line_index: int
    cells: list[str]


def detect_delimiter(
    lines: Iterable[str], delimiters: str, is_expected_row: Callable[[list[str]], bool]
) -> DelimiterMatch | None:
    """Return the first of `lines` that one of `delimiters` splits into cells that satisfy `is_expected_row`.

    `delimiters` are tried in order on each line. Return None if no line matches.
    """
    for line_index, line in enumerate(lines):
        for delimiter in delimiters:
            if is_expected_row(cells := parse_first_row(line, delimiter)):
                return DelimiterMatch(delimiter, line_index, cells)
    return None


def parse_first_row(text: str, delimiter: str) -> list[str]:
    """Return the cells of the first CSV row in `text`, truncated to `MAX_TEXT_LENGTH` characters."""
    # MAX_TEXT_LENGTH is below the csv module's field limit, so this cannot raise csv.Error.
    stream = io.StringIO(text[:MAX_TEXT_LENGTH], newline="")
    return next(csv.reader(stream, delimiter=delimiter, skipinitialspace=True), [])
