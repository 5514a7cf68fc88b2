"""Two-pass conversion of Wikidata JSON to examples, since an id's label may appear long after its use.

The first pass parses the input once and spools it to disk. The second resolves labels, on any process.
"""

import operator
import pickle
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from xf2t.config.data import ReadingConfig
from xf2t.data.deduplication import make_disk_full_error
from xf2t.data.records import Example, Fact, InvalidRow
from xf2t.data.sources import Source
from xf2t.data.wikidata.labels import LabelResolver
from xf2t.data.wikidata.parser import (
    Claim,
    ParsedBlock,
    ParsedEntity,
    decode_parsed_entities,
    iter_parse_tasks,
)
from xf2t.errors import UserError

_MAX_LISTED_IDS = 8


Row = tuple[int, Example] | InvalidRow
"""An example with its line number, or an invalid row."""


@dataclass
class SkipCounts:
    """Counts of the entities, statements and qualifiers that yielded no facts."""

    row_count: int = 0
    """The number of examples and invalid rows produced."""
    statement_count: int = 0
    """The statements omitted because of an unknown label. Likewise `qualifier_count`."""
    qualifier_count: int = 0
    unknown_ids: list[str] = field(default_factory=list)
    """The first few ids that have no label."""
    skipped_entities: Counter[str] = field(default_factory=Counter)
    """The number of entities without facts, by reason."""
    first_skipped_rows: dict[str, InvalidRow] = field(default_factory=dict)

    def add_unknown_ids(self, ids: Iterable[str]) -> None:
        """Record `ids` as having no label, until there are more than the warning lists."""
        if len(self.unknown_ids) <= _MAX_LISTED_IDS:
            self.unknown_ids = list(dict.fromkeys([*self.unknown_ids, *ids]))

    def add_skipped_entity(self, reason: str, row: InvalidRow) -> None:
        """Count an entity that was skipped for `reason`, and keep `row` if it is the first such entity."""
        self.skipped_entities[reason] += 1
        self.first_skipped_rows.setdefault(reason, row)

    def add(self, other: "SkipCounts") -> None:
        """Add the counts of `other`, which covers later input."""
        self.row_count += other.row_count
        self.statement_count += other.statement_count
        self.qualifier_count += other.qualifier_count
        self.add_unknown_ids(other.unknown_ids)
        self.skipped_entities += other.skipped_entities
        self.first_skipped_rows = other.first_skipped_rows | self.first_skipped_rows

    def get_errors_if_empty(self) -> list[InvalidRow]:
        """Return one `InvalidRow` per skip reason if the input yielded no row at all, and otherwise [].

        Entities without facts are normal in a dump, so they are an error only if there is nothing else.
        """
        return [] if self.row_count else [self.first_skipped_rows[reason] for reason in self.skipped_entities]

    def format_warnings(self) -> list[str]:
        """Return the warnings to log after reading."""
        warnings = []
        if self.unknown_ids:
            ids = ", ".join(self.unknown_ids[:_MAX_LISTED_IDS]) + (
                ", ..." if self.unknown_ids[_MAX_LISTED_IDS:] else ""
            )
            counts = {"statement(s)": self.statement_count, "qualifier(s)": self.qualifier_count}
            omitted = " and ".join(f"{count:,} {noun}" for noun, count in counts.items() if count)
            warnings.append(
                f"Left out {omitted} with an unknown label ({ids}). "
                "Labels can come from --labels FILE or --fetch-labels."
            )
        if self.row_count and self.skipped_entities:
            messages = (
                self.first_skipped_rows[reason].message + f" ({count - 1:,} more like it.)" * (count > 1)
                for reason, count in self.skipped_entities.items()
            )
            warnings.append(
                f"Entities without facts: {self.skipped_entities.total():,}. {' '.join(messages)}"
            )
        return warnings


@dataclass(frozen=True)
class EntityBatch:
    """A block of parsed entities with the labels it needs: a self-contained task of the second pass."""

    file: str
    line_offset: int
    content: bytes
    labels: dict[str, str]
    user_labeled_ids: set[str]
    """Ids for which the user's label overrides the entity's."""
    language: str | None
    split: str | None
    is_explicitly_requested: bool
    """Whether the user listed each entity by id, in which case one without facts is an invalid row."""

    def resolve_labels(self) -> tuple[list[Row], SkipCounts]:
        """Resolve the labels, and return the batch's rows and the counts of what was skipped."""
        rows: list[Row] = []
        skip_counts = SkipCounts()
        for entity in decode_parsed_entities(self.content):
            line = self.line_offset + entity.line
            if isinstance(entity, InvalidRow):
                rows.append(replace(entity, line=line))
            elif isinstance(
                result := entity.skip_reason or self._build_example(entity, skip_counts), Example
            ):
                rows.append((line, result))
            elif self.is_explicitly_requested:
                rows.append(InvalidRow(self.file, line, f"{entity.id} {result}", entity.id))
            else:
                skip_counts.add_skipped_entity(
                    result, InvalidRow(self.file, line, f"{entity.id} {result}", entity.id)
                )
        skip_counts.row_count = len(rows)
        return rows, skip_counts

    def _build_example(self, entity: ParsedEntity, skip_counts: SkipCounts) -> Example | str:
        """Return the `Example` for `entity`, or the reason why it yields none."""
        name = (
            entity.label
            if entity.label and entity.qid not in self.user_labeled_ids
            else self.labels.get(entity.qid)
        )
        if not name:
            return "has no English label. Give it one with --labels FILE."
        facts: dict[tuple[object, ...], Fact] = {}
        for statement_id, claim, qualifier_claims in entity.statements:
            if not (pair := self._resolve_claim(claim, skip_counts)):
                skip_counts.statement_count += 1
                continue
            qualifiers = self._resolve_qualifiers(qualifier_claims, skip_counts) if qualifier_claims else ()
            facts.setdefault((pair, qualifiers), Fact(pair[0], pair[1], qualifiers, False, statement_id))
        if not facts:
            return "has no statement whose labels are known. Give them with --labels FILE or --fetch-labels."
        names = {"en": name} | entity.names
        return Example(
            entity.id, name, tuple(facts.values()), self.language, names, entity.qid, split=self.split
        )

    def _resolve_qualifiers(
        self, claims: tuple[Claim, ...], skip_counts: SkipCounts
    ) -> tuple[tuple[str, str], ...]:
        """Return the (predicate, value) of each of `claims` whose labels are known, and count the others."""
        resolved = [pair for claim in claims if (pair := self._resolve_claim(claim, skip_counts))]
        skip_counts.qualifier_count += len(claims) - len(resolved)
        return tuple(resolved)

    def _resolve_claim(self, claim: Claim, skip_counts: SkipCounts) -> tuple[str, str] | None:
        """Return the (predicate, value) text of `claim`, or None if a label is unknown."""
        property_id, text, target_id = claim
        try:
            if target_id:
                text = f"{text} {self.labels[target_id]}" if text else self.labels[target_id]
            return self.labels[property_id], text
        except KeyError as error:
            skip_counts.add_unknown_ids(error.args)
            return None


class TaskExecutor(NamedTuple):
    """Runs the reader's tasks, in this process or on a cluster."""

    run: Callable[[Iterable[Callable[[], Any]]], Iterator[Any]]
    """Runs tasks, and yields their results in submission order."""
    block_bytes: int
    """The approximate input size of one task."""


IN_PROCESS_EXECUTOR = TaskExecutor(partial(map, operator.call), 1 << 20)


class EntityReader:
    """Reads Wikidata JSON `sources`, any of which may contain labels for the others.

    The constructor runs the first pass on `executor`.
    """

    def __init__(self, sources: Sequence[Source], config: ReadingConfig, executor: TaskExecutor) -> None:
        self._config, self._label_resolver = config, LabelResolver(config.labels)
        self._spool = TemporaryFile()  # noqa: SIM115 (closed by the finalizer below)
        weakref.finalize(self, self._spool.close)
        self._segments: dict[Source, _SpoolSegment] = {}
        for source, block in _parse_sources(sources, executor):
            self._spool_block(source, block)
        if truncated_source := next(
            (source for source, segment in self._segments.items() if segment.bracket_balance > 0), None
        ):
            raise UserError(
                f"{truncated_source.name} is a truncated dump: it has no closing ']'. Fetch it again or, "
                "if it is meant as a sample, remove the '[' on its first line."
            )

    def iter_batches(self, source: Source) -> Iterator[EntityBatch]:
        """Yield the batches of `source` in order, each with the labels it needs."""
        may_fetch = source.is_fetched or self._config.fetch_labels
        position = self._segments[source].start
        for _ in range(self._segments[source].block_count):
            self._spool.seek(position)
            line_offset, content, required_ids = pickle.load(self._spool)
            position = self._spool.tell()
            yield EntityBatch(
                source.name,
                line_offset,
                content,
                *self._label_resolver.find(required_ids, may_fetch),
                source.language or self._config.language,
                source.split,
                source.is_fetched,
            )

    def _spool_block(self, source: Source, block: ParsedBlock) -> None:
        """Append `block` of `source` to the spool file, and store the labels that it defines."""
        self._label_resolver.input_labels.add(block.labels.items())
        segment = self._segments.setdefault(source, _SpoolSegment(self._spool.tell()))
        try:
            pickle.dump((segment.line_count, block.content, block.required_ids), self._spool)
        except OSError as error:
            raise make_disk_full_error(error) from None
        segment.block_count += 1
        segment.line_count += block.line_count
        segment.bracket_balance += block.bracket_balance


@dataclass
class _SpoolSegment:
    """A source's start offset in the spool file, and the totals of its blocks."""

    start: int
    block_count: int = 0
    line_count: int = 0
    bracket_balance: int = 0


def _parse_sources(sources: Sequence[Source], executor: TaskExecutor) -> Iterator[tuple[Source, ParsedBlock]]:
    """Return an iterator over (source, parsed block) for all blocks of `sources`, in order."""
    pending_sources: deque[Source] = deque()

    def iter_tasks() -> Iterator[Callable[[], ParsedBlock]]:
        for source in sources:
            for task in iter_parse_tasks(source, executor.block_bytes):
                pending_sources.append(source)
                yield task

    return ((pending_sources.popleft(), block) for block in executor.run(iter_tasks()))
