"""Streaming of examples and outputs from sources in any supported format."""

import io
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

from xf2t.config.data import DEFAULT_READING_CONFIG, ReadingConfig
from xf2t.data.deduplication import SeenIds
from xf2t.data.parsing.records import is_coverage_row, parse_example, parse_output
from xf2t.data.parsing.values import parse_label
from xf2t.data.readers.csv import read_csv_cells
from xf2t.data.readers.json import convert_flat_objects, read_json_rows
from xf2t.data.records import Example, InvalidRow, Output
from xf2t.data.sources import Source, find_sources
from xf2t.data.tabular.grouping import group_rows_by_entity
from xf2t.data.tabular.header import TableRow, iter_table_rows
from xf2t.data.wikidata.parser import contains_entities
from xf2t.data.wikidata.reader import IN_PROCESS_EXECUTOR, EntityReader, SkipCounts
from xf2t.data.writers import compute_content_id
from xf2t.errors import UserError

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_READ_AHEAD_BYTES = 8 << 10
"""A pipe's first record is delayed until this many bytes have arrived."""
_MAX_LISTED_ERRORS = 20


class ExampleReader:
    """Reads examples from a set of sources.

    Among Wikidata JSON files, one may hold the labels for another.
    """

    def __init__(self, sources: Iterable[Source], config: ReadingConfig = DEFAULT_READING_CONFIG) -> None:
        self._sources, self._config = list(sources), config
        self._wikidata_sources = dict.fromkeys(filter(contains_entities, self._sources))
        self.skip_counts = SkipCounts()

    def __iter__(self) -> Iterator[Example | InvalidRow]:
        """Yield the examples and invalid rows of all sources, then log what was skipped."""
        yield from chain.from_iterable(map(self.iter_examples, self._sources))
        for note in self.skip_counts.format_warnings():
            logging.getLogger("xf2t").warning(note)

    def iter_records(self, source: Source) -> Iterator[tuple[int, Example] | InvalidRow]:
        """Yield (line number, example) for each row of `source`.

        Ids are as given, so may be empty or duplicate.
        """
        for item in self._iter_parsed_rows(source):
            yield (
                item
                if isinstance(item, InvalidRow)
                else (item[0], self._apply_defaults(item[1], item[1].id, source))
            )

    def iter_examples(self, source: Source) -> Iterator[Example | InvalidRow]:
        """Yield the examples of `source`, each with a unique id that does not depend on its row's position.

        A row without an id gets a content hash. A duplicate explicit id yields an `InvalidRow`.
        """
        seen_ids = SeenIds()
        duplicate_counts: Counter[tuple[str, str | None]] = Counter()
        for item in self._iter_parsed_rows(source):
            if isinstance(item, InvalidRow):
                yield item
                continue
            line, parsed = item
            example = self._apply_defaults(parsed, parsed.id or compute_content_id(parsed), source)
            if seen_ids.add(example.id, [example.language]):
                yield example
            elif parsed.id:
                yield InvalidRow(
                    source.name, line, f"The id '{parsed.id}' is already used by an earlier row."
                )
            else:
                duplicate_counts[example.id, example.language] += 1
                yield replace(
                    example, id=f"{example.id}-{duplicate_counts[example.id, example.language] + 1}"
                )

    def _iter_parsed_rows(self, source: Source) -> Iterator[tuple[int, Example] | InvalidRow]:
        if source not in self._wikidata_sources:
            yield from _parse_rows(source, partial(_parse_example_row, source))
            return
        for batch in self._entity_reader.iter_batches(source):
            rows, skip_counts = batch.resolve_labels()
            self.skip_counts.add(skip_counts)
            yield from rows
        if source == next(reversed(self._wikidata_sources)):
            yield from self.skip_counts.get_errors_if_empty()

    @cached_property
    def _entity_reader(self) -> EntityReader:
        return EntityReader(list(self._wikidata_sources), self._config, IN_PROCESS_EXECUTOR)

    def _apply_defaults(self, example: Example, id: str, source: Source) -> Example:
        """Return `example` with `id`, filling a missing language or split from `source` or the config."""
        language = example.language or source.language or self._config.language
        split = example.split or source.split
        is_unchanged = (id, language, split) == (example.id, example.language, example.split)
        return example if is_unchanged else replace(example, id=id, language=language, split=split)


def read_source(
    source: Source, config: ReadingConfig = DEFAULT_READING_CONFIG
) -> Iterator[Example | InvalidRow]:
    """Yield an `Example` or an `InvalidRow` for each row of `source`."""
    return ExampleReader([source], config).iter_examples(source)


def read_examples(inputs: Sequence[str], config: ReadingConfig = DEFAULT_READING_CONFIG) -> Iterator[Example]:
    """Yield the examples of all `inputs` in order. Raise `UserError` at the first invalid row."""
    yield from _raise_on_invalid_row(ExampleReader(find_sources(inputs, config), config))


def read_outputs(inputs: Sequence[str]) -> Iterator[Output]:
    """Yield the outputs that `generate` wrote to `inputs`, as JSON Lines or Parquet."""
    for source in find_sources(inputs):
        items = _parse_rows(source, partial(parse_output, language=source.language))
        yield from _raise_on_invalid_row(item if isinstance(item, InvalidRow) else item[1] for item in items)


def iter_valid_examples(
    sources: Iterable[Source], config: ReadingConfig = DEFAULT_READING_CONFIG
) -> Iterator[Example]:
    """Yield the valid examples of `sources`, then raise one `UserError` for all invalid rows, if any."""
    messages = []
    for row in ExampleReader(sources, config):
        if isinstance(row, Example):
            yield row
        else:
            messages.append(str(row))
    if messages:
        hint = "\n`xf2t prepare` lists them all." if len(messages) > _MAX_LISTED_ERRORS else ""
        raise UserError(format_row_errors(messages) + hint)


def format_row_errors(messages: Sequence[str]) -> str:
    """Return a report that counts the row error `messages` and lists the first `_MAX_LISTED_ERRORS`."""
    if len(messages) == 1:
        return messages[0]
    heading = f"{len(messages):,} bad rows" + (
        f", of which the first {_MAX_LISTED_ERRORS}:" if messages[_MAX_LISTED_ERRORS:] else ":"
    )
    return "\n".join([heading, *messages[:_MAX_LISTED_ERRORS]])


def read_rows(source: Source) -> Iterator[tuple[int, Any] | InvalidRow]:
    """Yield (line number, raw value) for each row of `source`.

    Table rows are grouped into one record per entity.
    """
    with source.open() as stream:
        yield from group_rows_by_entity(_read_raw_rows(source, io.BufferedReader(stream, _READ_AHEAD_BYTES)))


def _read_raw_rows(
    source: Source, stream: io.BufferedReader
) -> Iterator[TableRow | tuple[int, Any] | InvalidRow]:
    """Detect the format of `stream` from its suffix and first bytes, and return an iterator over its rows."""
    prefix = stream.peek()
    if prefix.startswith(b"\xd0\xcf\x11\xe0"):
        raise UserError(f"{source.name} is an old or password-protected workbook. Save it as a plain .xlsx.")
    # pyarrow and openpyxl are slow to import.
    if source.suffix == ".parquet" or prefix.startswith(b"PAR1\x15"):
        from xf2t.data.readers.parquet import read_parquet_rows

        return read_parquet_rows(source.name, stream)
    if source.suffix == ".xlsx" or prefix.startswith(b"PK\x03\x04"):
        from xf2t.data.readers.xlsx import read_workbook_rows

        return read_workbook_rows(source.name, stream)
    is_json = prefix.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))
    if source.suffix in _JSON_SUFFIXES or (is_json and source.suffix not in (".csv", ".tsv")):
        return convert_flat_objects(source.name, read_json_rows(source.name, stream))
    return iter_table_rows(source.name, read_csv_cells(source.name, stream))


def _parse_example_row(source: Source, row: Any) -> Example:
    example = parse_example(row)
    # The coverage files repeat rows across splits, so their content id includes the split.
    return replace(example, split=example.split or source.split) if is_coverage_row(row) else example


def _parse_rows[Record: (Example, Output)](
    source: Source, parse: Callable[[Any], Record]
) -> Iterator[tuple[int, Record] | InvalidRow]:
    for item in read_rows(source):
        if isinstance(item, InvalidRow):
            yield item
            continue
        line, row = item
        try:
            yield line, parse(row)
        except UserError as error:
            yield InvalidRow(source.name, line, str(error), _get_row_id(row))


def _get_row_id(row: Any) -> str | None:
    """Return the id, qid or entity name of an invalid `row`, or None if none can be parsed."""
    for key in ("id", "qid", "entity", "entity_name") if isinstance(row, dict) else ():
        with suppress(UserError):
            return parse_label(row.get(key), key)
    return None


def _raise_on_invalid_row[Record: (Example, Output)](
    items: Iterable[Record | InvalidRow],
) -> Iterator[Record]:
    for item in items:
        if isinstance(item, InvalidRow):
            raise UserError(str(item))
        yield item
