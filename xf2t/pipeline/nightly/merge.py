"""The merge of the previous snapshot's retained outputs with the pending outputs into a new snapshot."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from xf2t.data.records import Fact, Output, Sentence
from xf2t.data.schema import OUTPUT_SCHEMA, outputs_from_table, outputs_to_table
from xf2t.distributed.session import ProgressDisplay
from xf2t.errors import LockHeldError
from xf2t.pipeline.nightly.diff import EntityDiff, SnapshotDiff
from xf2t.pipeline.nightly.pending_outputs import (
    ERROR_COLUMN,
    ORDER_HASH_COLUMN,
    PendingOutputStore,
    PendingPartition,
)
from xf2t.pipeline.nightly.snapshot import IndexEntry, Partition, Snapshot
from xf2t.pipeline.nightly.staging import StagedRecord, canonicalize_fact
from xf2t.pipeline.nightly.statistics import SnapshotStatistics, TextStatistics
from xf2t.pipeline.nightly.tables import (
    FAILURES_SCHEMA,
    INDEX_SCHEMA,
    build_id_mask,
    diff_outputs,
    rows_to_table,
)

_MAX_CONCURRENT_LANGUAGES = 3


def merge_outputs(
    snapshot: Snapshot, diff: SnapshotDiff, pending_store: PendingOutputStore, display: ProgressDisplay
) -> SnapshotStatistics:
    """Write all tables of the new `snapshot`, one partition at a time, and return their statistics."""
    statistics, partitions = SnapshotStatistics(), diff.partitions
    pending_partitions = pending_store.iter_partitions(partitions, include_texts=True)
    for partition, pending in zip(partitions, pending_partitions, strict=True):
        plan = MergePlan(diff, partition, pending)
        _PartitionWriter(snapshot, diff, partition, plan, pending.table).write_tables(statistics)
        display.update_progress(partition.index + 1, len(partitions), "partitions")
    return statistics


@dataclass
class LanguagePlan:
    """The rows that make up one language's outputs in a partition."""

    retained_ids: list[str] = field(default_factory=list)
    """The ids whose output is copied from the previous snapshot."""
    removed_ids: list[str] = field(default_factory=list)
    """The ids whose previous output is replaced or deleted."""
    pending_row_indices: list[int] = field(default_factory=list)


class MergePlan:
    """For one partition: the source of each output, the new index, the failures and the entity counts."""

    def __init__(self, diff: SnapshotDiff, partition: Partition, pending: PendingPartition) -> None:
        self._diff, self._pending = diff, pending
        self._pending_errors = pending.table[ERROR_COLUMN].to_pylist()
        self._pending_order_hashes = pending.table[ORDER_HASH_COLUMN].to_pylist()
        self.language_plans = defaultdict(
            LanguagePlan, {language: LanguagePlan() for language in diff.languages}
        )
        self.reordered_facts: dict[str, tuple[Fact, ...]] = {}
        """By id, the current facts of records whose outputs list the same facts in another order."""
        self.index_entries: list[IndexEntry] = []
        self.failure_rows: list[tuple[str | None, str, str | None, bool]] = []
        self.entity_counts: Counter[str] = Counter()
        for entity in diff.iter_entities(partition):
            self._add_entity(entity)

    def _add_entity(self, entity: EntityDiff) -> None:
        row_indices = self._find_pending_rows(entity, entity.record) if entity.record else {}
        previous_entry = entity.previous_entry
        # A quarantined record is not a deletion, so its previous outputs are retained until it is fixed.
        requested_languages = self._diff.languages if entity.record or entity.quarantined_records else ()
        retained_languages = [
            language
            for language in previous_entry.languages
            if language in requested_languages and language not in row_indices
        ]
        for language in previous_entry.languages:
            plan = self.language_plans[language]
            ids = plan.retained_ids if language in retained_languages else plan.removed_ids
            ids.append(previous_entry.id)
        for language, row_index in row_indices.items():
            self.language_plans[language].pending_row_indices.append(row_index)

        if entity.record:
            order_hashes = {self._pending_order_hashes[row_index] for row_index in row_indices.values()}
            if retained_languages:
                order_hashes.add(previous_entry.order_hash)
            self._add_valid_record(entity.record, previous_entry, order_hashes)
        elif entity.quarantined_records:
            self._add_quarantined_entity(entity, retained_languages)
        else:
            self.entity_counts["deleted"] += bool(previous_entry.languages)
        for record in entity.quarantined_records:
            self.failure_rows.append(
                (record.id or None, record.source_location, record.error, bool(retained_languages))
            )

    def _find_pending_rows(self, entity: EntityDiff, record: StagedRecord) -> dict[str, int]:
        """Return the pending row index for each missing language of `entity`.

        If generation failed in any language, quarantine `record` in all of them and return no rows.
        """
        row_indices = {}
        for language in entity.missing_languages:
            if (row_index := self._pending.find_row_index(record, language)) is None:
                raise LockHeldError("A concurrent run deleted this night's shards. Rerun the command.")
            if error := self._pending_errors[row_index]:
                is_transient = self._pending.is_transient[row_index]
                attempt_hash = "" if is_transient else self._diff.compute_attempt_hash(record)
                entity.quarantine_record(record, error, attempt_hash)
                return {}
            row_indices[language] = row_index
        return row_indices

    def _add_valid_record(
        self, record: StagedRecord, previous_entry: IndexEntry, order_hashes: set[str]
    ) -> None:
        """Index and count `record`, whose outputs were generated from the fact orders in `order_hashes`."""
        languages, fingerprint = self._diff.languages, self._diff.spec_fingerprint
        self.index_entries.append(
            IndexEntry(record.key, record.id, languages, fingerprint, record.content_hash, record.order_hash)
        )
        if order_hashes != {record.order_hash}:
            self.reordered_facts[record.id] = self._diff.staging_table.load_example(record).facts
        change_type = "unchanged" if previous_entry.content_hash == record.content_hash else "changed"
        self.entity_counts[change_type if previous_entry.languages else "new"] += 1

    def _add_quarantined_entity(self, entity: EntityDiff, retained_languages: Sequence[str]) -> None:
        """Carry over the index entry of `entity` if it has retained outputs or a failed attempt."""
        if retained_languages or entity.previous_entry.failed_attempt_hash:
            self.index_entries.append(entity.previous_entry._replace(languages=retained_languages))
        self.entity_counts["stale"] += bool(retained_languages)


@dataclass(frozen=True)
class _PartitionWriter:
    """Executes the `MergePlan` of one partition."""

    snapshot: Snapshot
    diff: SnapshotDiff
    partition: Partition
    plan: MergePlan
    pending_outputs: pa.Table

    def write_tables(self, statistics: SnapshotStatistics) -> None:
        """Write the partition's outputs, index, changes and failures, and add them to `statistics`."""
        languages = sorted(self.plan.language_plans)
        with ThreadPoolExecutor(_MAX_CONCURRENT_LANGUAGES) as pool:
            text_statistics, change_tables = zip(*pool.map(self._write_outputs, languages), strict=True)
        changes = pa.concat_tables(change_tables)
        failures = rows_to_table(self.plan.failure_rows, FAILURES_SCHEMA)
        index = rows_to_table(self.plan.index_entries, INDEX_SCHEMA)
        self.snapshot.get_index_path(self.partition).write_table(index)
        for name, table in {"changes": changes, "failures": failures}.items():
            if len(table):
                (self.snapshot.directory / name / self.partition.filename).write_table(table)
        statistics_by_language = dict(zip(languages, text_statistics, strict=True))
        statistics.add_partition(self.plan.entity_counts, statistics_by_language, changes, failures)

    def _write_outputs(self, language: str) -> tuple[TextStatistics, pa.Table]:
        """Write the outputs in `language`, and return their statistics and the table of changes.

        For a language that was removed from the job, nothing is written, and its deletions are returned.
        """
        plan, previous = self.plan.language_plans[language], OUTPUT_SCHEMA.empty_table()
        if self.diff.previous_snapshot and (plan.retained_ids or plan.removed_ids):
            previous = self.diff.previous_snapshot.read_outputs(self.partition, language)
        retained = previous.filter(build_id_mask(previous, plan.retained_ids))
        removed = previous.filter(build_id_mask(previous, plan.removed_ids))
        generated = self.pending_outputs.take(pa.array(plan.pending_row_indices, pa.int64()))
        outputs = pa.concat_tables([retained, generated.select(OUTPUT_SCHEMA.names)])
        if language in self.diff.languages:
            outputs = _apply_fact_orders(outputs, self.plan.reordered_facts).sort_by("id")
            self.snapshot.get_outputs_path(self.partition, language).write_table(outputs)
        changes = diff_outputs(removed, generated)
        return TextStatistics.from_tables(outputs, generated, changes), changes


def _apply_fact_orders(outputs: pa.Table, facts_by_id: Mapping[str, tuple[Fact, ...]]) -> pa.Table:
    """Return `outputs` with each row whose id is in `facts_by_id` reindexed to those facts and moved last."""
    if not facts_by_id:
        return outputs
    is_reordered = build_id_mask(outputs, facts_by_id)
    reindexed = (
        _reindex_output(output, facts_by_id[output.id])
        for output in outputs_from_table(outputs.filter(is_reordered))
    )
    return pa.concat_tables([outputs.filter(pc.invert(is_reordered)), outputs_to_table(reindexed)])


def _reindex_output(output: Output, facts: tuple[Fact, ...]) -> Output:
    """Return `output` with `facts`, a permutation of its facts, and all its fact indices remapped."""
    new_index_by_old = dict(zip(_argsort_facts(output.facts), _argsort_facts(facts), strict=True))

    def remap_indices(indices: Sequence[int]) -> tuple[int, ...]:
        return tuple(sorted(new_index_by_old[index] for index in indices))

    def remap_sentence(sentence: Sentence) -> Sentence:
        flags = (
            flag if flag.fact is None else replace(flag, fact=new_index_by_old[flag.fact])
            for flag in sentence.flags
        )
        return replace(sentence, facts=remap_indices(sentence.facts), flags=tuple(flags))

    sentences = tuple(map(remap_sentence, output.sentences))
    return replace(output, sentences=sentences, facts=facts, left_out=remap_indices(output.left_out))


def _argsort_facts(facts: Sequence[Fact]) -> list[int]:
    """Return the indices of `facts` in canonical order."""
    return sorted(range(len(facts)), key=lambda index: canonicalize_fact(facts[index]))
