"""A streaming reader for JSON Lines, JSON arrays and concatenated JSON documents."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import IO, Any

from xf2t.data.limits import (
    MAX_NESTING_DEPTH,
    MAX_RECORD_SIZE,
    NESTING_ERROR_MESSAGE,
    LimitExceededError,
    check_nesting,
    check_size,
    iter_bounded_lines,
)
from xf2t.data.parsing.records import has_record_keys
from xf2t.data.parsing.values import INVALID_UTF8_PATTERN, decode_stream
from xf2t.data.records import InvalidRow
from xf2t.data.tabular.header import Header, TableRow, get_nonempty_cells, is_header, parse_header
from xf2t.errors import UserError

_BLOCK_SIZE = 1 << 16
_LEADING_ID = re.compile(r'\s*\{\s*"id"\s*:\s*"([^"\\]+)"')
_NOT_SPACE = re.compile(r"\S")
_DECODE_ERRORS = (ValueError, RecursionError, LimitExceededError)


def read_json_rows(file_name: str, stream: io.BufferedReader) -> Iterator[tuple[int, Any] | InvalidRow]:
    """Yield (line number, value) for each top-level value or array item in `stream`, or an `InvalidRow`."""
    # An array may be one line of any length, so it is never read by lines.
    is_array = stream.peek().lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    file = decode_stream(stream)
    if is_array:
        yield from _read_document_rows(file_name, _TextWindow(file, "", 1))
        return
    lines = enumerate(iter_bounded_lines(file), 1)
    first = next(((line_number, line) for line_number, line in lines if line.strip()), None)
    if first is None:
        yield InvalidRow.from_empty_file(file_name)
    elif len(first[1]) > MAX_RECORD_SIZE or _is_complete_object(first[1].strip()):
        yield from _read_line_rows(file_name, chain([first], lines))
    elif _is_first_line_corrupt(first[1], (second := next(lines, (0, "")))[1]):
        yield from _read_line_rows(file_name, chain([first, second], lines))
    else:
        yield from _read_document_rows(file_name, _TextWindow(file, first[1] + second[1], first[0]))


def parse_json(text: str) -> Any:
    """Return the single JSON value in `text`. Raise `UserError` if it is invalid or exceeds a limit."""
    try:
        check_size(len(text))
        return _check_depth(_DECODER.decode(text.rstrip()), text, 0, len(text))
    except _DECODE_ERRORS as error:
        raise UserError(_format_decode_error(error, text)) from None


def convert_flat_objects(
    file_name: str, rows: Iterable[tuple[int, Any] | InvalidRow]
) -> Iterator[TableRow | tuple[int, Any] | InvalidRow]:
    """Yield `rows` with each flat object converted to a `TableRow`, whose header is the object's keys.

    Any other row passes through unchanged.
    """
    for row in rows:
        if isinstance(row, InvalidRow) or not _is_flat_object(row[1]):
            yield row
            continue
        line, value = row
        try:
            header = _parse_header_keys(tuple(value))
        except UserError as error:
            yield InvalidRow(file_name, line, str(error))
        else:
            yield (
                TableRow(file_name, line, header, get_nonempty_cells(enumerate(value.values())))
                if header
                else row
            )


def _is_complete_object(line: str) -> bool:
    return line.startswith("{") and line.endswith("}") and line.count("{") == line.count("}")


def _is_first_line_corrupt(first: str, second: str) -> bool:
    """Return whether line `second` is a complete record, so that `first` is a corrupt JSON line."""
    return second.startswith("{") and second.rstrip().endswith("}") and not first.rstrip().endswith("[")


def _read_line_rows(
    file_name: str, lines: Iterable[tuple[int, str]]
) -> Iterator[tuple[int, Any] | InvalidRow]:
    for line_number, line in lines:
        if not line.isspace():
            try:
                yield line_number, parse_json(line)
            except UserError as error:
                id_match = _LEADING_ID.match(line)
                is_unclosed = line.lstrip().startswith("{") and not _is_complete_object(line.strip())
                is_truncated = is_unclosed and not line.endswith(("\n", "\r"))
                yield InvalidRow(
                    file_name,
                    line_number,
                    str(error),
                    id_match[1] if id_match else None,
                    is_truncated=is_truncated,
                )


class _TextWindow:
    """A cursor in a text file that buffers only the part being parsed."""

    def __init__(self, file: IO[str], text: str, line: int) -> None:
        self.file, self.text, self.line = file, text, line
        self.start = self.column = 0

    def skip(self, count: int) -> None:
        """Advance the cursor by `count` characters."""
        self.line, self.column = self.get_line_and_column(self.start + count)
        self.start += count

    def get_line_and_column(self, position: int) -> tuple[int, int]:
        """Return the 1-based line and 0-based column of `position`, an index into `text`."""
        if newline_count := self.text.count("\n", self.start, position):
            return self.line + newline_count, position - self.text.rindex("\n", self.start, position) - 1
        return self.line, self.column + position - self.start

    def peek_character(self) -> str:
        """Skip whitespace and return the next character without consuming it, or "" at EOF."""
        while not (match := _NOT_SPACE.search(self.text, self.start)):
            self.skip(len(self.text) - self.start)
            if not self._extend():
                return ""
        self.skip(match.start() - self.start)
        return match[0]

    def read_value(self) -> Any:
        """Decode and consume the JSON value at the cursor, reading more of the file as needed."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.start)
            except json.JSONDecodeError as error:
                # The longest token that the window's edge can truncate is an escaped surrogate pair.
                is_at_edge = error.pos >= len(self.text) - 12 or error.msg.startswith("Unterminated")
                if not (is_at_edge and self._extend()):
                    raise
            else:
                _check_depth(value, self.text, self.start, end)
                self.skip(end - self.start)
                return value

    def _extend(self) -> bool:
        """Read more text into the buffer, and return whether there was any."""
        buffered_size = len(self.text) - self.start
        check_size(buffered_size)
        # Doubling keeps the total time to reparse a long value linear in its length.
        if more := self.file.read(min(max(buffered_size, _BLOCK_SIZE), MAX_RECORD_SIZE + 1 - buffered_size)):
            self.text, self.start = self.text[self.start :] + more, 0
        return bool(more)


def _read_document_rows(file_name: str, window: _TextWindow) -> Iterator[tuple[int, Any] | InvalidRow]:
    """Yield the top-level values of a multi-line document, or the items of its top-level arrays."""
    in_array = False
    try:
        while character := window.peek_character():
            if character in (",]" if in_array else ",["):
                in_array ^= character != ","
                window.skip(1)
            else:
                yield window.line, window.read_value()
        if in_array:
            raise json.JSONDecodeError("Expecting ']'", window.text, window.start)
    except _DECODE_ERRORS as error:
        line = window.line
        if isinstance(error, json.JSONDecodeError):
            line, column = window.get_line_and_column(error.pos)
            error.colno = column + 1
        yield InvalidRow.from_fatal_error(file_name, line, _format_decode_error(error, window.text))


def _check_depth(value: Any, text: str, start: int, end: int) -> Any:
    """Return `value`, which was decoded from `text[start:end]`, if it is within the nesting limit."""
    if text.count("[", start, end) + text.count("{", start, end) > MAX_NESTING_DEPTH:
        check_nesting(value)
    return value


def _format_decode_error(error: Exception, text: str) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return NESTING_ERROR_MESSAGE if isinstance(error, RecursionError) else str(error)
    if INVALID_UTF8_PATTERN.search(text):
        return "This is not UTF-8 text. Save the file as JSON in UTF-8."
    return f"Not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}."


def _is_flat_object(value: Any) -> bool:
    """Return whether `value` is an object of scalar cells, rather than a record."""
    if not isinstance(value, dict) or has_record_keys(value):
        return False
    cells = (cell for key, cell in value.items() if key.lower() not in ("names", "qualifiers"))
    return not any(
        isinstance(item, dict | list)
        for cell in cells
        for item in (cell if isinstance(cell, list) else [cell])
    )


@lru_cache(maxsize=256)
def _parse_header_keys(keys: tuple[str, ...]) -> Header | None:
    """Return the table header that `keys` form, or None if they are not a header."""
    titles = get_nonempty_cells(enumerate(keys))
    return parse_header(titles) if is_header(titles) else None


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"The key {key!r} is given twice.")
    return row


# Decimals stay strings, so that a height of 1.80 is not written as 1.8. NaN is pandas' empty cell.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_reject_duplicate_keys,
    parse_float=str,
    parse_constant=lambda word: None if word == "NaN" else word,
)
