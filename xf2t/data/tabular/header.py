"""Detection and parsing of a table's header, and iteration over the rows under it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, Literal, NamedTuple

from xf2t.data.parsing.records import has_record_keys
from xf2t.data.parsing.values import LANGUAGE_CODE_BY_ALIAS, parse_label
from xf2t.data.records import InvalidRow
from xf2t.errors import UserError, format_suggestion

Cells = Mapping[int, Any]
"""A row's nonempty cells, by column index."""

IDENTITY_FIELDS = ("id", "qid", "entity", "language", "text", "split")
_FACT_FIELDS = ("predicate", "object", "qualifiers", "backward", "statement")
_FIELD_BY_ALIAS = {
    "lang": "language",
    "sentence": "text",
    "wikidata id": "qid",
    "property": "predicate",
    "relation": "predicate",
    "attribute": "predicate",
    "value": "object",
    "qualifier": "qualifiers",
    "statement id": "statement",
}
# In order of preference. Alongside an `entity` column, a `name` is a predicate like any other.
_ENTITY_COLUMN_NAMES = ("entity", "entity name", "name", "full name")
_SKIPPED_COLUMN_PATTERN = re.compile(
    r"#.*|unnamed: \d+|index level \d+|index|(s|sr|sl|serial)\.? ?no\.?|no\."
)
_NAME_COLUMN_PATTERN = re.compile(r"(?:names?|label)(?: in |[ .:(]+)(\w+)\)?|(\w+) name")
_QUALIFIER_COLUMN_PATTERN = re.compile(r"qualifier(?:s?[:.] ?| )(?!(?:predicate|object|value)$)(\D.*)")
_NUMBERED_COLUMN_PATTERN = re.compile(r"(.*[^\W\d])[ .]?\(?(\d\d?)\)?")
_CAMEL_CASE_PATTERN = re.compile(r"[A-Z]?[a-z]{2,}(?:[A-Z][a-z]+)+")
_CAPITALIZED_WORDS = {word.lower(): word for word in ("Elo", "Roman", "Spanish", "(DEPRECATED)")}
"""The capitalized words of XAlign's predicates."""

NO_HEADER_MESSAGE = (
    "No header was found. It needs a column named 'entity', "
    "then either 'predicate' and 'object' or a column for each predicate."
)


MAX_HEADER_SEARCH_LINES = 50
_MARKDOWN_RULE_PATTERN = re.compile(r"\s*:?-{3,}:?\s*")


class Column(NamedTuple):
    """The role of one column."""

    kind: Literal["field", "predicate", "qualifier", "name", "skipped"]
    key: str
    """The field, the predicate, or the language of the name."""


@dataclass(frozen=True)
class Header:
    """A parsed header: the role of each column by index, and the table's layout."""

    columns: dict[int, Column]
    layout: Literal["facts", "entities", "records"]
    """What each row represents: a fact, an entity, or a record or an output with JSON in its cells."""

    @cached_property
    def entity_column_index(self) -> int:
        """The index of the entity column, or -1 if there is none."""
        return next(
            (column_index for column_index, column in self.columns.items() if column == ("field", "entity")),
            -1,
        )


class MergedCell(str):
    """The value of a merged cell, in a row below the first row of its range."""


@dataclass(frozen=True, slots=True)
class TableRow:
    """A data row with its source location and its table's header."""

    file: str
    line: int
    header: Header
    cells: Cells

    @property
    def has_merged_entity_cell(self) -> bool:
        """Whether the entity cell is merged with the one above it."""
        return isinstance(self.cells.get(self.header.entity_column_index), MergedCell)


def iter_table_rows(
    file: str, lines: Iterable[tuple[int, Cells] | InvalidRow]
) -> Iterator[TableRow | InvalidRow]:
    """Find the header among `lines`, the (line number, cells) pairs of `file`, and yield the rows under it.

    A repeated header replaces the current one. An invalid header yields an `InvalidRow` and ends the table.
    """
    remaining_lines = (line for line in lines if isinstance(line, InvalidRow) or not _is_ignored_row(line[1]))
    header_line = _find_header(file, remaining_lines)
    if isinstance(header_line, InvalidRow):
        yield header_line
        return
    line_number, titles = header_line
    header, is_empty = try_parse_header(file, line_number, titles), True
    for line in remaining_lines:
        if isinstance(header, InvalidRow):
            break
        is_empty = False
        if isinstance(line, InvalidRow):
            yield line
        elif _is_repeated_header(titles, line[1]):
            header, titles = try_parse_header(file, *line), line[1]
        elif (
            header.entity_column_index in line[1]
            and line[1][header.entity_column_index] == titles[header.entity_column_index]
        ):
            header = InvalidRow.from_fatal_error(
                file, line[0], "The header continues in this row. Name each column in one row."
            )
        else:
            yield TableRow(file, line[0], header, line[1])
    if isinstance(header, InvalidRow):
        yield header
    elif is_empty:
        yield InvalidRow.from_empty_file(file, line_number, "There are no rows under the header.")


def is_header(cells: Cells) -> bool:
    """Return whether `cells` name several columns, including an entity column or both `id` and `text`."""
    names = {_normalize_column_name(str(cell)) for cell in cells.values()}
    return len(names) > 1 and (_find_entity_column_name(names) is not None or names >= {"id", "text"})


def parse_header(cells: Cells) -> Header:
    """Return the `Header` that `cells` describe, or raise `UserError` if they are not a valid header."""
    titles = {column_index: parse_label(str(cell), "header") for column_index, cell in cells.items()}
    names = {column_index: _normalize_column_name(title) for column_index, title in titles.items()}
    active_names = {name for name in names.values() if not _SKIPPED_COLUMN_PATTERN.fullmatch(name)}
    if active_names >= {"sentence", "support", "flags"}:
        raise UserError(
            "This is a sheet of xf2t's sentences, for editors. "
            "Give the facts, or score the JSON Lines or Parquet outputs."
        )
    if has_record_keys(active_names):
        columns = {
            column_index: Column("field" if name in active_names else "skipped", name.replace(" ", "_"))
            for column_index, name in names.items()
        }
        return _validate_header(Header(columns, "records"))
    if (entity_column_name := _find_entity_column_name(active_names)) is None:
        raise UserError(NO_HEADER_MESSAGE)
    columns = {
        column_index: Column("field", "entity") if name == entity_column_name else _classify_column(title)
        for (column_index, name), title in zip(names.items(), titles.values(), strict=True)
    }
    has_fact_columns = any(
        column.kind == "field" and column.key in _FACT_FIELDS[:2] for column in columns.values()
    )
    return _validate_header(
        Header(_merge_numbered_columns(columns), "facts" if has_fact_columns else "entities")
    )


def try_parse_header(file: str, line: int, titles: Cells) -> Header | InvalidRow:
    """Return the `Header` for `titles`, or a fatal `InvalidRow` at `line` of `file` if they are invalid."""
    try:
        return parse_header(titles)
    except UserError as error:
        return InvalidRow(file, line, str(error), is_truncated=True)


@lru_cache(maxsize=4096)
def normalize_predicate(title: str) -> str:
    """Return `title` as Wikidata spells it: `date of birth` for `DATE_OF_BIRTH` or `dateOfBirth`."""
    if _CAMEL_CASE_PATTERN.fullmatch(title):
        title = re.sub(r"(?=[A-Z])", " ", title)
    words = (title.lower() if title.isupper() else title).replace("_", " ").split()
    lowered = (word.lower() if word.istitle() or word[1:].islower() else word for word in words)
    return " ".join(_CAPITALIZED_WORDS.get(word, word) for word in lowered)


def get_nonempty_cells(cells: Iterable[tuple[int, Any]]) -> Cells:
    """Return the (column index, value) pairs of `cells` as a dict, without None and whitespace values."""
    return {column_index: cell for column_index, cell in cells if cell is not None and not _is_blank(cell)}


def count_distinct_values(cells: Cells) -> int:
    """Return the number of distinct values in `cells`, so that a merged title counts once."""
    return len(set(cells.values()))


def _normalize_column_name(title: str) -> str:
    return normalize_predicate(title.replace("\ufeff", "").strip().rstrip(":*")).lower()


def _find_entity_column_name(names: set[str]) -> str | None:
    """Return the one of the normalized column `names` that denotes the entity, or None."""
    # Without fact columns, `subject` is a predicate, such as the subject of a book.
    has_triples = any(_FIELD_BY_ALIAS.get(name, name) in _FACT_FIELDS[:2] for name in names)
    candidates = ("entity", "subject", *_ENTITY_COLUMN_NAMES) if has_triples else _ENTITY_COLUMN_NAMES
    return next((name for name in candidates if name in names), None)


def _classify_column(title: str) -> Column:
    name = _normalize_column_name(title)
    if (field := _FIELD_BY_ALIAS.get(name, name)) in (*IDENTITY_FIELDS, *_FACT_FIELDS, "names"):
        return Column("field", field)
    if _SKIPPED_COLUMN_PATTERN.fullmatch(name):
        return Column("skipped", name)
    if (match := _NAME_COLUMN_PATTERN.fullmatch(name)) and (
        language := LANGUAGE_CODE_BY_ALIAS.get(match[1] or match[2])
    ):
        return Column("name", language)
    if match := _QUALIFIER_COLUMN_PATTERN.fullmatch(name):
        return Column("qualifier", normalize_predicate(match[1]))
    return Column("predicate", normalize_predicate(title.rstrip(":*")))


def _merge_numbered_columns(columns: dict[int, Column]) -> dict[int, Column]:
    """Return `columns` with the numeric suffixes of repeated columns removed.

    `award`, `award 2` and pandas' `award.1` are one predicate. `under 19` and `under 23` are two.
    """
    suffixes_by_stem: dict[str, dict[int, int]] = defaultdict(dict)
    for column_index, column in columns.items():
        match = _NUMBERED_COLUMN_PATTERN.fullmatch(column.key)
        suffixes_by_stem[match[1] if match else column.key][column_index] = int(match[2]) if match else 0
    return columns | {
        column_index: columns[column_index]._replace(key=stem)
        for stem, suffixes in suffixes_by_stem.items()
        if len(suffixes) > 1 and max(suffixes.values()) <= len(suffixes) + 1
        for column_index in suffixes
    }


def _validate_header(header: Header) -> Header:
    """Return `header`, or raise `UserError` if it has duplicate, missing or unknown columns."""
    columns = header.columns.values()
    field_counts = Counter(column.key for column in columns if column.kind == "field")
    predicates = [column.key for column in columns if column.kind == "predicate"]
    if duplicates := [field for field, count in field_counts.items() if count > 1 and field != "qualifiers"]:
        raise UserError(f"Two columns give the {duplicates[0]}. Keep one, or begin the other's name with #.")
    fact_columns = [
        key for kind, key in columns if kind == "qualifier" or (kind == "field" and key in _FACT_FIELDS)
    ]
    if (
        header.layout != "records"
        and fact_columns
        and (missing := {"predicate", "object"} - field_counts.keys())
    ):
        raise UserError(
            f"A column gives a fact's {fact_columns[0]}, but none is named '{max(missing)}'. "
            "With one fact per row, the columns are entity, predicate and object."
        )
    if header.layout == "facts" and predicates:
        raise UserError(
            f"Unknown column '{predicates[0]}'. Name it 'qualifier: {predicates[0]}' to use it, or "
            f"'# {predicates[0]}' to skip it. "
            f"{format_suggestion(predicates[0], (*IDENTITY_FIELDS, *_FACT_FIELDS))}"
        )
    return header


def _find_header(
    file: str, lines: Iterator[tuple[int, Cells] | InvalidRow]
) -> tuple[int, Cells] | InvalidRow:
    """Consume `lines` up to the header, and return its line number and cells, or an `InvalidRow`."""
    preceding_lines: list[tuple[int, Cells]] = []
    for line in islice(lines, MAX_HEADER_SEARCH_LINES):
        if isinstance(line, InvalidRow):
            return line
        # A preceding row as wide as the header is data, not a title.
        if is_header(line[1]) and all(
            count_distinct_values(cells) < max(3, len(line[1])) for _, cells in preceding_lines
        ):
            return line
        preceding_lines.append(line)
    if not preceding_lines:
        return InvalidRow.from_empty_file(file)
    return InvalidRow(
        file,
        max(preceding_lines, key=lambda line: count_distinct_values(line[1]))[0],
        NO_HEADER_MESSAGE,
        is_truncated=True,
    )


def _is_repeated_header(titles: Cells, cells: Cells) -> bool:
    """Return whether `cells` are another header similar to `titles`, as in concatenated tables."""
    known_titles = titles.values()
    common_titles = {cell for cell in islice(cells.values(), 8) if cell in known_titles}
    return len(common_titles) > 1 and is_header(cells) and len(common_titles) * 2 >= min(len(cells), 8)


def _is_ignored_row(cells: Cells) -> bool:
    """Return whether `cells` are an empty row, a comment, or the rule under a Markdown header."""
    is_comment = str(cells.get(0)).startswith("# ") and not is_header(cells)
    return is_comment or all(_MARKDOWN_RULE_PATTERN.fullmatch(str(cell)) for cell in cells.values())


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()
