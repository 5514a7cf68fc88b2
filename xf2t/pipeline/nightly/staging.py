"""The input records, hashed and staged in a temporary SQLite table that is read one partition at a time."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from xf2t.data.records import Example, Fact, InvalidRow
from xf2t.pipeline.nightly.snapshot import Partition, compute_hash, compute_partition_key, disambiguate_name

_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_RECORD_COLUMNS = "key, id, has_id, content_hash, order_hash, source_location, error"


class StagedRecord(NamedTuple):
    """The metadata of an input record. `StagingTable.load_example` returns its content."""

    key: int
    id: str
    """The record's id, or else its qid or entity name. Empty for an invalid row without a readable id."""
    has_id: bool
    content_hash: str
    """A hash of everything in the record that affects the generated text."""
    order_hash: str
    """A hash that also covers the order of the facts and their statement ids."""
    source_location: str
    """`FILE:LINE`."""
    error: str | None
    """The reason why the record is quarantined, or None."""
    row_id: int = 0


class StagingTable:
    """The records of one run's input, on the driver's disk."""

    def __init__(self) -> None:
        # An empty name opens a temporary file that is deleted with the process, even if that is killed.
        self._database = sqlite3.connect("")
        self._database.execute(f"CREATE TABLE records ({_RECORD_COLUMNS}, serialized_example)")
        self.row_count = 0
        self.truncation_location: str | None = None
        """The `FILE:LINE` at which an input file is truncated, if any is."""
        self.empty_file_name: str | None = None

    def close(self) -> None:
        self._database.close()

    def insert_rows(self, rows: Iterable[tuple[str, Example] | InvalidRow]) -> None:
        """Insert and index all input `rows`: (source location, example) pairs and invalid rows. Call once."""
        values = (
            self._encode_invalid_row(row) if isinstance(row, InvalidRow) else _encode_valid_row(*row)
            for row in rows
        )
        cursor = self._database.executemany("INSERT INTO records VALUES (?,?,?,?,?,?,?,?)", values)
        self.row_count = cursor.rowcount
        # A covering index, so that a partition is read in one sequential scan.
        self._database.execute(f"CREATE INDEX by_key ON records ({_RECORD_COLUMNS})")

    def iter_records(self, partition: Partition) -> Iterator[StagedRecord]:
        """Yield the records in `partition` in key order. Those without an `error` have unique ids."""
        query = f"SELECT {_RECORD_COLUMNS}, rowid FROM records WHERE key >= ? AND key < ? ORDER BY key, id"
        key_range = partition.key_range
        records = map(StagedRecord._make, self._database.execute(query, (key_range.start, key_range.stop)))
        for _, group in groupby(records, attrgetter("id")):
            same_id_records = list(group)
            yield from same_id_records if len(same_id_records) == 1 else _resolve_duplicates(same_id_records)

    def load_example(self, record: StagedRecord) -> Example:
        """Return the entity, names and facts of `record`, as an example without a language."""
        query = "SELECT serialized_example FROM records WHERE rowid = ?"
        [(serialized_example,)] = self._database.execute(query, (record.row_id,))
        return _deserialize_example(record.id, serialized_example)

    def _encode_invalid_row(self, row: InvalidRow) -> tuple[object, ...]:
        """Return the column values for `row`, and record whether its file is empty or truncated."""
        location, record_id = (
            _replace_surrogates(f"{row.file}:{row.line}"),
            _replace_surrogates(row.id or ""),
        )
        if row.is_empty:
            self.empty_file_name = _replace_surrogates(row.file)
        elif row.is_truncated:
            self.truncation_location = location
        key = compute_partition_key(record_id or location)
        return key, record_id, True, "", "", location, _replace_surrogates(row.message), ""


def canonicalize_fact(fact: Fact) -> tuple[str, str, list[tuple[str, str]], bool, bool]:
    """Return a sortable tuple of the properties of `fact` that affect the generated text."""
    # Fact selection depends on whether a fact has a statement id, but not on the id's value.
    return fact.predicate, fact.object, sorted(fact.qualifiers), fact.backward, fact.statement is not None


def _encode_valid_row(source_location: str, example: Example) -> tuple[object, ...]:
    """Return the column values for `example`."""
    record_id, serialized_example = example.id or example.qid or example.entity, _serialize_example(example)
    return (
        compute_partition_key(record_id),
        record_id,
        bool(example.id),
        _compute_content_hash(example),
        compute_hash(serialized_example),
        _replace_surrogates(source_location),
        None if example.facts else "'facts' is empty, so no text can be generated.",
        serialized_example,
    )


def _serialize_example(example: Example) -> str:
    """Return the model's inputs in `example` as JSON, with the facts' order and statement ids."""
    facts = [
        (fact.predicate, fact.object, fact.qualifiers, fact.backward, fact.statement)
        for fact in example.facts
    ]
    return _JSON_ENCODER.encode((example.entity, sorted(example.names.items()), facts))


def _deserialize_example(record_id: str, serialized_example: str) -> Example:
    entity, names, fact_rows = json.loads(serialized_example)
    facts = tuple(
        Fact(predicate, value, tuple(map(tuple, qualifiers)), backward, statement)
        for predicate, value, qualifiers, backward, statement in fact_rows
    )
    return Example(record_id, entity, facts, names=dict(names))


def _compute_content_hash(example: Example) -> str:
    """Return a hash of `example` that ignores the order of its facts and the values of statement ids."""
    facts = sorted(map(canonicalize_fact, example.facts))
    return compute_hash(_JSON_ENCODER.encode((example.entity, sorted(example.names.items()), facts)))


def _resolve_duplicates(records: list[StagedRecord]) -> Iterator[StagedRecord]:
    """Yield `records`, which all have the same id, with identical ones deduplicated.

    If several distinct records remain, those without an explicit id get a content suffix, and those with
    conflicting explicit ids get an error.
    """
    yield from (record for record in records if record.error)
    distinct_records = {record.content_hash: record for record in records if not record.error}.values()
    records_with_id = [record for record in distinct_records if record.has_id]
    for record in distinct_records:
        if len(distinct_records) > 1 and not record.has_id:
            yield record._replace(id=disambiguate_name(record.id, record.content_hash))
        elif len(records_with_id) > 1:
            conflicting = records_with_id[record is records_with_id[0]]
            error = f"A different record has the same id, at {conflicting.source_location}."
            yield record._replace(error=error)
        else:
            yield record


def _replace_surrogates(text: str) -> str:
    """Return `text` with each lone surrogate replaced by "?"."""
    # A file name or a quoted value may contain invalid UTF-8, and SQLite rejects surrogates.
    return text.encode(errors="replace").decode()
