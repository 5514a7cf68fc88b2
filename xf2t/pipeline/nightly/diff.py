"""The join of the staged input with the previous snapshot's index, which finds the outputs to generate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from xf2t.pipeline.nightly.snapshot import IndexEntry, Partition, Snapshot, compute_hash
from xf2t.pipeline.nightly.staging import StagedRecord, StagingTable
from xf2t.version import get_version

VERSION = get_version()


@dataclass(slots=True)
class EntityDiff:
    """The previous and current state of one entity id. Invalid rows without an id are grouped under ""."""

    previous_entry: IndexEntry
    """Its `languages` is empty if the previous snapshot has no output for the entity."""
    record: StagedRecord | None = None
    """The entity's valid record in the current input, if there is one."""
    quarantined_records: list[StagedRecord] = field(default_factory=list)
    missing_languages: Sequence[str] = ()
    """The languages in which the previous snapshot has no up-to-date output for `record`."""

    def quarantine_record(self, record: StagedRecord, error: str, attempt_hash: str) -> None:
        """Mark `record` as failed with `error`. With an empty `attempt_hash`, the next run retries it."""
        self.quarantined_records.append(record._replace(error=error))
        self.previous_entry = self.previous_entry._replace(failed_attempt_hash=attempt_hash, error=error)
        self.record, self.missing_languages = None, ()


@dataclass(frozen=True)
class SnapshotDiff:
    """The difference between the staged input and the previous snapshot, computed per partition on demand."""

    staging_table: StagingTable
    previous_snapshot: Snapshot | None
    spec_fingerprint: str
    languages: tuple[str, ...]

    @property
    def previous_entity_count(self) -> int:
        return self.previous_snapshot.manifest["entities"]["total"] if self.previous_snapshot else 0

    @property
    def partitions(self) -> list[Partition]:
        """The partitions of the new snapshot."""
        # Sized for the previous snapshot too, or a mass deletion would load all of it into memory at once.
        return Partition.split_key_space(max(self.staging_table.row_count, self.previous_entity_count))

    def iter_entities(self, partition: Partition) -> Iterator[EntityDiff]:
        """Yield the entities in `partition`: those of the input in key order, then the deleted ones."""
        previous_entries = self.previous_snapshot.read_index(partition) if self.previous_snapshot else {}
        entities: dict[str, EntityDiff] = {}
        for record in self.staging_table.iter_records(partition):
            previous_entry = previous_entries.pop(record.id, None) or IndexEntry(record.key, record.id)
            entity = entities.setdefault(record.id, EntityDiff(previous_entry))
            if record.error:
                entity.quarantined_records.append(record)
            else:
                self._attach_record(entity, record)
        yield from entities.values()
        yield from map(EntityDiff, previous_entries.values())

    def compute_attempt_hash(self, record: StagedRecord) -> str:
        """Return a hash that changes when `record`, if the model rejected it, is worth retrying."""
        return compute_hash(repr((record.content_hash, self.spec_fingerprint, self.languages, VERSION)))

    def _attach_record(self, entity: EntityDiff, record: StagedRecord) -> None:
        """Set the record and missing languages of `entity`, or quarantine a `record` that failed before."""
        entry = entity.previous_entry
        entity.record, entity.missing_languages = record, self.languages
        if (entry.content_hash, entry.spec_fingerprint) == (record.content_hash, self.spec_fingerprint):
            entity.missing_languages = [
                language for language in self.languages if language not in entry.languages
            ]
        if (
            entity.missing_languages
            and entry.failed_attempt_hash
            and entry.failed_attempt_hash == self.compute_attempt_hash(record)
        ):
            entity.quarantine_record(record, entry.error, entry.failed_attempt_hash)
