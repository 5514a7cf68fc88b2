"""Outputs that are generated but not yet published, which survive a killed or withheld run."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from xf2t.data.schema import OUTPUT_SCHEMA
from xf2t.pipeline.nightly.snapshot import Partition, compute_hash
from xf2t.pipeline.nightly.staging import StagedRecord
from xf2t.pipeline.nightly.tables import table_to_rows
from xf2t.storage.base import StoragePath

# The stored names of four columns.
CONTENT_HASH_COLUMN = "content"
ORDER_HASH_COLUMN = "form"
ERROR_COLUMN = "problem"
IS_TRANSIENT_COLUMN = "may_pass"

PROVENANCE_SCHEMA = pa.schema(
    {"key": pa.int64(), CONTENT_HASH_COLUMN: pa.string(), ORDER_HASH_COLUMN: pa.string()}
)
"""The columns that are copied from a request to its output."""
OUTCOME_SCHEMA = pa.schema(
    {
        ERROR_COLUMN: pa.string(),
        IS_TRANSIENT_COLUMN: pa.bool_(),
        "core_seconds": pa.float64(),
        "gpu_seconds": pa.float64(),
    }
)
"""A transient error is not known to be caused by the record, so the next attempt retries the request."""
PENDING_OUTPUT_SCHEMA = pa.schema([*OUTPUT_SCHEMA, *PROVENANCE_SCHEMA, *OUTCOME_SCHEMA])
_LOOKUP_COLUMNS = ["id", CONTENT_HASH_COLUMN, "language"]


class PendingPartition:
    """The pending outputs of one partition.

    They are looked up by id, content hash and language, so they stay usable when other records change.
    """

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self.is_transient = table[IS_TRANSIENT_COLUMN].to_pylist()
        lookup_keys = table_to_rows(table, *_LOOKUP_COLUMNS)
        # Transient failures come first, so that the result of a retry overwrites them.
        row_indices = sorted(range(len(table)), key=self.is_transient.__getitem__, reverse=True)
        self._row_index_by_key = {lookup_keys[row_index]: row_index for row_index in row_indices}

    def find_row_index(self, record: StagedRecord, language: str) -> int | None:
        """Return the index in `table` of the output for `record` in `language`, or None."""
        return self._row_index_by_key.get((record.id, record.content_hash, language))

    def has_final_result(self, record: StagedRecord, language: str) -> bool:
        """Return whether `record` has an output or a permanent error in `language`."""
        row_index = self.find_row_index(record, language)
        return row_index is not None and not self.is_transient[row_index]


@dataclass(frozen=True)
class PendingOutputStore:
    """The request and output shards of one `GenerationSpec`. A shard's name starts with its lowest key."""

    directory: StoragePath

    def write_request_shard(self, requests: pa.Table) -> StoragePath:
        """Write `requests`, which are sorted by key, to a content-addressed file, and return its path."""
        shard_hash = compute_hash(repr(table_to_rows(requests, *_LOOKUP_COLUMNS)))
        path = self.directory / "requests" / f"{requests['key'][0].as_py():016x}-{shard_hash}.parquet"
        path.write_table(requests)
        return path

    def write_output_shard(self, shard_name: str, outputs: pa.Table) -> None:
        """Write the `outputs` of the request shard whose file is called `shard_name`."""
        (self.directory / "texts" / shard_name).write_table(outputs)

    def iter_partitions(
        self, partitions: Sequence[Partition], include_texts: bool
    ) -> Iterator[PendingPartition]:
        """Yield the pending outputs of each of `partitions`, reading each shard only once.

        Without `include_texts`, only the columns that lookups need are read.
        """
        unread_paths = deque((self.directory / "texts").glob("*.parquet"))
        columns = (
            PENDING_OUTPUT_SCHEMA.names if include_texts else ["key", IS_TRANSIENT_COLUMN, *_LOOKUP_COLUMNS]
        )
        buffer = PENDING_OUTPUT_SCHEMA.empty_table().select(columns)
        for partition in partitions:
            end_key = partition.key_range.stop
            while unread_paths and int(unread_paths[0].name.partition("-")[0], 16) < end_key:
                buffer = pa.concat_tables([buffer, unread_paths.popleft().read_table(columns)])
            is_in_partition = pc.less(buffer["key"], end_key)
            table, buffer = buffer.filter(is_in_partition), buffer.filter(pc.invert(is_in_partition))
            yield PendingPartition(table)
