"""Grouping of table rows into one record per entity, and validation of the table's overall layout."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from xf2t.data.limits import check_fact_count
from xf2t.data.records import Fact, InvalidRow
from xf2t.data.tabular.header import TableRow
from xf2t.data.tabular.rows import parse_row_facts, parse_row_identity, parse_row_record
from xf2t.data.wikidata.labels import load_builtin_labels
from xf2t.data.wikidata.schema import parse_entity_id
from xf2t.errors import UserError

_ParsedRecords = Sequence[tuple[dict[str, str], list[Fact]]]
"""The identity and facts of each record."""


_KEY_FIELDS = ("id", "qid", "entity")
"""The fields that identify an entity, most reliable first."""
_BIRTH_PREDICATE = "date of birth"
_TOTAL_ROW_LABELS = ("total", "totals", "total:", "grand total", "subtotal", "sum", "average")
_LETTER_PATTERN = re.compile(r"[^\W\d]")

Row = tuple[int, Any]
Identity = dict[str, str]


def group_rows_by_entity(rows: Iterable[TableRow | Row | InvalidRow]) -> Iterator[Row | InvalidRow]:
    """Yield (line number, record) for each entity in `rows`, in order of first appearance, and invalid rows.

    An entity's last row may be anywhere, so all records from the first table row on are buffered.
    """
    grouper = _EntityGrouper()
    for row in rows:
        result = grouper.add(row)
        if isinstance(result, tuple) and grouper.records:
            grouper.records.append(result)
        elif result is not None:
            yield result
    pending_records = [record for record in grouper.records if isinstance(record, _PendingRecord)]
    if message := pending_records and _find_layout_error(
        [(record.identity, record.facts) for record in pending_records]
    ):
        yield InvalidRow.from_fatal_error(pending_records[0].file, pending_records[0].line, message)
        return
    for record in grouper.records:
        if not isinstance(record, _PendingRecord):
            yield record
        elif record.facts or not record.has_invalid_row:
            yield record.finalize()


def _find_layout_error(records: _ParsedRecords) -> str | None:
    """Return an error message if the rows of `records` are valid but the table's layout is not, or None."""
    entities = {identity["entity"] for identity, _ in records}
    predicates = {fact.predicate for _, facts in records for fact in facts}
    if _has_id_per_fact(records) and len(predicates) > 1 and len(records) >= max(3, 2 * len(entities)):
        return "Each fact has an id of its own. Give an entity's rows one id, or name the column '# id'."
    if _is_transposed(entities, predicates):
        return "The predicates run down the first column. Transpose the table, so that they are its header."
    if any(_has_unresolved_id(fact) for _, facts in records for fact in facts):
        return (
            "The table has Wikidata's ids instead of labels. Write the labels, or give the entities' Q-ids."
        )
    return None


def _has_id_per_fact(records: _ParsedRecords) -> bool:
    """Return whether every record is a single fact with an id, as in a database export."""
    return all(len(facts) == 1 and identity.keys() & {"id", "text"} == {"id"} for identity, facts in records)


def _is_transposed(entities: set[str], predicates: set[str]) -> bool:
    """Return whether the entity column contains predicates and the header does not, as in an infobox."""
    known_predicates = {label for id, label in load_builtin_labels().items() if id.startswith("P")}
    predicate_like_count = sum(entity.lower().rstrip(":") in known_predicates for entity in entities)
    return (
        predicate_like_count * 3 >= len(entities)
        and bool(predicates)
        and known_predicates.isdisjoint(predicates)
    )


def _has_unresolved_id(fact: Fact) -> bool:
    """Return whether the object of `fact` is a Wikidata id instead of a label.

    It must be an entity URI or follow a property id, since "Q5" is also the name of a car.
    """
    return bool(parse_entity_id(fact.object)) and (
        "/entity/" in fact.object or bool(parse_entity_id(fact.predicate))
    )


@dataclass(slots=True, eq=False)
class _PendingRecord:
    """An entity's record, to which later rows may still add facts."""

    file: str
    line: int
    cell_count: int
    """The number of nonempty cells in its first row."""
    identity: Identity
    names: dict[str, str] = field(default_factory=dict)
    facts: list[Fact] = field(default_factory=list)
    birth_date: str | None = None
    has_invalid_row: bool = False

    def is_compatible_with(self, identity: Identity) -> bool:
        """Return whether no field of `identity` conflicts with this record's."""
        return all(self.identity.get(key, value) == value for key, value in identity.items())

    def add(self, row: TableRow, previous_predicate: str | None) -> str | None:
        """Add the facts and names of `row`, and return the predicate that a blank cell below it inherits."""
        facts, names = parse_row_facts(row, previous_predicate)
        birth_dates = [
            fact.object for fact in facts if fact.predicate == _BIRTH_PREDICATE and not fact.backward
        ]
        has_id = self.identity.keys() & {"id", "qid"}
        if (
            birth_dates
            and self.birth_date not in (None, *birth_dates)
            and previous_predicate != _BIRTH_PREDICATE
            and not has_id
        ):
            raise UserError(
                f"'{self.identity['entity']}' has another {_BIRTH_PREDICATE} above. "
                "Add an 'id' column to say whether these are two entities or one."
            )
        for language, name in names:
            if self.names.setdefault(language, name) != name:
                raise UserError(f"Two names are given in '{language}': {self.names[language]} and {name}.")
        self.birth_date = self.birth_date or next(iter(birth_dates), None)
        self.facts += facts
        return facts[0].predicate if facts and row.header.layout == "facts" else None

    def finalize(self) -> Row | InvalidRow:
        """Return (line number, record as a dict), or an `InvalidRow` if the record is invalid."""
        entity = self.identity["entity"]
        try:
            check_fact_count(len(self.facts))
            if not self.facts and "text" not in self.identity:
                raise UserError(f"'{entity}' has no facts. If this row is a note, begin it with '# '.")
            if entity.lower() in _TOTAL_ROW_LABELS and not any(
                map(_LETTER_PATTERN.search, (fact.object for fact in self.facts))
            ):
                raise UserError(f"'{entity}' seems to be a row of totals. Remove it, or begin it with '# '.")
        except UserError as error:
            return InvalidRow(self.file, self.line, str(error), _get_primary_key(self.identity)[1])
        return self.line, {**self.identity, "names": self.names, "facts": self.facts}


class _EntityGrouper:
    """Assigns each table row to the record of its entity."""

    def __init__(self) -> None:
        self.records: list[_PendingRecord | Row] = []
        self._latest_by_key: dict[tuple[str, str | None], _PendingRecord] = {}
        self._record_by_identity: dict[frozenset[tuple[str, str]], _PendingRecord] = {}
        self._ambiguous_names: set[str] = set()
        self._file = ""
        self._previous_record: _PendingRecord | None = None
        self._previous_predicate: str | None = None

    def add(self, row: TableRow | Row | InvalidRow) -> Row | InvalidRow | None:
        """Add a table `row` to its record and return None. Return an `InvalidRow` if it is invalid.

        Any other row, including a table row that is a complete record, is returned for the caller to emit.
        """
        previous_record, predicate = self._previous_record, self._previous_predicate
        # If this row is invalid, the blank cells below it must not inherit the values above it.
        self._previous_record = self._previous_predicate = None
        if not isinstance(row, TableRow):
            return row
        if row.file != self._file:
            self._file, previous_record = row.file, None
        identity: Identity = {}
        try:
            if row.header.layout == "records":
                return row.line, parse_row_record(row)
            identity = parse_row_identity(row)
            record = self._previous_record = self._get_or_create_record(row, identity, previous_record)
            self._previous_predicate = record.add(row, predicate if record is previous_record else None)
        except UserError as error:
            if self._previous_record:
                self._previous_record.has_invalid_row, identity = True, self._previous_record.identity
            return InvalidRow(row.file, row.line, str(error), _get_primary_key(identity)[1])
        return None

    def _get_or_create_record(
        self, row: TableRow, identity: Identity, previous_record: _PendingRecord | None
    ) -> _PendingRecord:
        """Return the record to which `row` belongs, creating it if necessary."""
        existing_record = self._find_latest_record(row, identity, previous_record)
        if existing_record is None:
            if "entity" not in identity:
                raise UserError("The entity is missing.")
            record = self._create_record(row, identity)
        elif existing_record.is_compatible_with(identity):
            record = existing_record
            record.identity |= identity
        else:
            # The same entity in another language, or with another text.
            identity = {
                key: existing_record.identity[key] for key in _KEY_FIELDS if key in existing_record.identity
            } | identity
            record = self._record_by_identity.get(frozenset(identity.items())) or self._create_record(
                row, identity
            )
        self._index_record(record)
        return record

    def _find_latest_record(
        self, row: TableRow, identity: Identity, previous_record: _PendingRecord | None
    ) -> _PendingRecord | None:
        """Return the latest record of the entity that `row` describes, or None if the entity is new."""
        key_field, key_value = _get_primary_key(identity)
        has_row_per_entity = row.header.layout == "entities"
        if key_value is None:
            if (
                has_row_per_entity
                and previous_record
                and len(row.cells) >= max(2, previous_record.cell_count - 1)
            ):
                raise UserError("The entity is missing. To add to the one above, fill only the new cells.")
            return previous_record
        if key_field == "entity" and has_row_per_entity:
            return previous_record if row.has_merged_entity_cell else None
        existing_record = self._latest_by_key.get((key_field, key_value))
        if (
            key_field == "entity"
            and key_value in self._ambiguous_names
            and existing_record is not previous_record
        ):
            raise UserError(f"Several entities are named '{key_value}'. Give this row its entity's id.")
        return existing_record

    def _create_record(self, row: TableRow, identity: Identity) -> _PendingRecord:
        self.records.append(record := _PendingRecord(row.file, row.line, len(row.cells), identity))
        return record

    def _index_record(self, record: _PendingRecord) -> None:
        """Index `record` by its key fields and identity, and note if another entity has the same name."""
        name = record.identity["entity"]
        latest_record = self._latest_by_key.get(("entity", name), record)
        if _get_primary_key(latest_record.identity) != _get_primary_key(record.identity):
            self._ambiguous_names.add(name)
        self._latest_by_key |= {
            (key, record.identity[key]): record for key in _KEY_FIELDS if key in record.identity
        }
        self._record_by_identity[frozenset(record.identity.items())] = record


def _get_primary_key(identity: Identity) -> tuple[str, str | None]:
    """Return the (field, value) of the first of `_KEY_FIELDS` in `identity`, or ("", None)."""
    return next(((key, identity[key]) for key in _KEY_FIELDS if key in identity), ("", None))
