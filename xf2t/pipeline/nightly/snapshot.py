"""The layout of a snapshot: one night's self-contained directory, partitioned by a hash of the entity id."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from xf2t.errors import UserError
from xf2t.storage.base import StoragePath

if TYPE_CHECKING:
    import pyarrow as pa

SNAPSHOT_FORMAT = 1
ENTITIES_PER_PARTITION = 8192
_KEY_SPACE_SIZE = 1 << 62
_CONTENT_SUFFIX_PATTERN = re.compile(r"#[0-9a-f]{12}\Z")

Manifest = dict[str, Any]


def compute_hash(text: str) -> str:
    """Return the 96-bit BLAKE2b hash of `text` in hexadecimal."""
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def compute_partition_key(entity_id: str) -> int:
    """Return the key that assigns `entity_id` to a partition, ignoring a suffix from `disambiguate_name`."""
    # Duplicate names are disambiguated only after partitioning, so they must have the same key.
    return int(compute_hash(_CONTENT_SUFFIX_PATTERN.sub("", entity_id)), 16) % _KEY_SPACE_SIZE


def disambiguate_name(name: str, content_hash: str) -> str:
    """Return the id `NAME#hash` for one of several different records that have the same `name` and no id."""
    return f"{name}#{content_hash[:12]}"


@dataclass(frozen=True)
class Partition:
    """The `index`-th of `count` equal key ranges.

    `count` is a power of two, so the partitions of snapshots of different sizes nest.
    """

    index: int
    count: int

    @classmethod
    def split_key_space(cls, entity_count: int) -> list[Self]:
        """Return the fewest partitions that average at most `ENTITIES_PER_PARTITION` entities each."""
        count = 1 << (max(entity_count - 1, 0) // ENTITIES_PER_PARTITION).bit_length()
        return [cls(index, count) for index in range(count)]

    @property
    def filename(self) -> str:
        return f"part-{self.index:05}.parquet"

    @property
    def key_range(self) -> range:
        range_size = _KEY_SPACE_SIZE // self.count
        return range(self.index * range_size, (self.index + 1) * range_size)

    def find_overlapping(self, partition_count: int) -> list[Self]:
        """Return the partitions that overlap this one in a snapshot with `partition_count` partitions."""
        first_index, last_index = (
            key * partition_count // _KEY_SPACE_SIZE for key in (self.key_range[0], self.key_range[-1])
        )
        return [type(self)(index, partition_count) for index in range(first_index, last_index + 1)]


class IndexEntry(NamedTuple):
    """A row of a snapshot's `index/`: the inputs from which an entity's outputs were generated.

    The fields map by position to the columns of `tables.INDEX_SCHEMA`.
    """

    key: int
    id: str
    languages: Sequence[str] = ()
    spec_fingerprint: str = ""
    content_hash: str = ""
    order_hash: str = ""
    failed_attempt_hash: str = ""
    """The hash of an attempt in which the model rejected the record. An identical attempt is skipped."""
    error: str = ""


@dataclass(frozen=True)
class Snapshot:
    """One night's outputs, index and manifest. It references no other snapshot."""

    directory: StoragePath

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def texts_directory(self) -> StoragePath:
        return self.directory / "texts"

    @property
    def manifest_path(self) -> StoragePath:
        return self.directory / "manifest.json"

    @cached_property
    def manifest(self) -> Manifest:
        manifest = self.manifest_path.read_json()
        if manifest["format"] > SNAPSHOT_FORMAT:
            raise UserError(
                f"{self.directory} has night format {manifest['format']}, which needs a newer xf2t."
            )
        return manifest

    def is_finished(self) -> bool:
        """Return whether the manifest, which is written after all tables, exists."""
        return self.manifest_path.exists()

    def is_intact(self) -> bool:
        """Return whether the snapshot is finished and still has all its output and index files."""
        if not self.is_finished():
            return False
        partition_count, languages = self.manifest["parts"], self.manifest["job"]["languages"]
        partitions = [Partition(index, partition_count) for index in range(partition_count)]
        existing_paths = set(self.directory.list_files())
        return all(
            self.get_index_path(partition) in existing_paths
            and self.get_outputs_path(partition, language) in existing_paths
            for partition in partitions
            for language in languages
        )

    def get_index_path(self, partition: Partition) -> StoragePath:
        """Return the path of the Parquet file with the index entries of `partition`."""
        return self.directory / "index" / partition.filename

    def get_outputs_path(self, partition: Partition, language: str) -> StoragePath:
        """Return the path of the Parquet file with the outputs of `partition` in `language`."""
        return self.texts_directory / f"language={language}" / partition.filename

    def read_index(self, partition: Partition) -> dict[str, IndexEntry]:
        """Return the index entries in `partition`, by id. Its `count` may differ from this snapshot's."""
        stored_partitions = partition.find_overlapping(self.manifest["parts"])
        tables = (self.get_index_path(stored).read_table() for stored in stored_partitions)
        entries = (entry for table in tables for entry in map(IndexEntry, *table.to_pydict().values()))
        key_range = partition.key_range
        return {entry.id: entry for entry in entries if entry.key in key_range}

    def read_outputs(self, partition: Partition, language: str) -> "pa.Table":
        """Return the outputs in `language` of all stored partitions that overlap `partition`, unfiltered."""
        import pyarrow as pa

        stored_partitions = partition.find_overlapping(self.manifest["parts"])
        paths = (self.get_outputs_path(stored, language) for stored in stored_partitions)
        return pa.concat_tables(path.read_table() for path in paths)
