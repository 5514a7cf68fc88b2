"""Parallel parsing of input sources into Arrow tables, with a Ray task for each file or Wikidata block."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import batched, compress, groupby

import pyarrow as pa
import pyarrow.compute as pc
import ray.data

from xf2t.config.data import ReadingConfig
from xf2t.config.job import PrepareConfig
from xf2t.data.deduplication import DiskMap
from xf2t.data.readers.reader import format_row_errors, read_source
from xf2t.data.records import Example, InvalidRow
from xf2t.data.schema import EXAMPLE_SCHEMA, examples_to_table
from xf2t.data.sources import Source
from xf2t.data.wikidata.parser import contains_entities
from xf2t.data.wikidata.reader import EntityBatch, EntityReader, SkipCounts, TaskExecutor
from xf2t.distributed.actor_pool import run_tasks_in_order, stream_tables
from xf2t.distributed.cluster import Cluster
from xf2t.distributed.session import Session
from xf2t.distributed.storage_proxy import DriverStorageProxy
from xf2t.errors import UserError
from xf2t.storage.base import StoragePath

ERROR_COLUMN = "error"
SOURCE_INDEX_COLUMN = "source_index"

_ROWS_PER_TABLE = 20_000
_BYTES_PER_TABLE = 64 << 20
_BLOCK_BYTES = 16 << 20
_MAX_PREFETCH_BLOCKS = 64
_MAX_LOCAL_READERS = 16


def read_tables(
    sources: Sequence[Source],
    config: PrepareConfig,
    output_directory: StoragePath,
    session: Session,
    requires_text: bool,
) -> Iterator[pa.Table]:
    """Parse `sources` on Ray, and yield tables of the valid examples in input order.

    With `requires_text`, a row is invalid without a text and a language. At the end, invalid rows are listed
    in `bad_rows.txt` in `output_directory`, and raise `UserError` if `config.bad_rows` is "stop".
    """
    session.cluster.connect()
    parser = SourceParser(sources, config, requires_text, session.cluster)
    errors: list[str] = []
    first_source_indices: DiskMap[int] = DiskMap()
    for table in parser.iter_tables():
        errors += table[ERROR_COLUMN].drop_null().to_pylist()
        table = table.filter(pc.is_null(table[ERROR_COLUMN]))
        duplicate_errors = _find_duplicate_ids(table, sources, first_source_indices)
        errors += filter(None, duplicate_errors)
        if not all(duplicate_errors):
            session.display.update_progress(table[SOURCE_INDEX_COLUMN][-1].as_py() + 1, len(sources), "files")
            table = table.filter([error is None for error in duplicate_errors])
            yield table.select(EXAMPLE_SCHEMA.names).cast(EXAMPLE_SCHEMA)
    for note in parser.skip_counts.format_warnings():
        session.display.print_message(note)
    if errors:
        _report_invalid_rows(errors, config, output_directory / "bad_rows.txt", session)


class SourceParser:
    """Parses `sources` on Ray. `skip_counts` accumulates what was skipped in Wikidata sources."""

    def __init__(
        self, sources: Sequence[Source], config: ReadingConfig, requires_text: bool, cluster: Cluster
    ) -> None:
        self._sources = sources
        self._config = config
        self._requires_text = requires_text
        with ThreadPoolExecutor(16) as pool:  # On S3, detecting a source's format takes a request.
            self._is_wikidata = list(pool.map(contains_entities, sources))
        self._cpu_count = max(cluster.get_max_workers("cpu", actors_per_device=2), 1)
        max_prefetch = min(2 * self._cpu_count, _MAX_PREFETCH_BLOCKS)
        self._executor = TaskExecutor(partial(run_tasks_in_order, max_prefetch=max_prefetch), _BLOCK_BYTES)
        self.skip_counts = SkipCounts()

    def iter_tables(self) -> Iterator[pa.Table]:
        """Yield the rows of all sources as tables, in input order.

        A table has the columns of `EXAMPLE_SCHEMA`, `SOURCE_INDEX_COLUMN`, and `ERROR_COLUMN`, which is null
        for a valid row. An invalid row has only the last two.
        """

        def get_source_type(index: int) -> tuple[bool, bool]:
            return self._is_wikidata[index], self._sources[index].location.is_local

        for (is_wikidata, is_local), source_indices in groupby(range(len(self._sources)), get_source_type):
            if is_wikidata:
                yield from _coalesce_tables(self._parse_wikidata_sources(source_indices))
            else:
                yield from self._parse_record_sources(source_indices, is_local)
        if invalid_rows := self.skip_counts.get_errors_if_empty():
            yield _build_table(list(map(str, invalid_rows)), len(self._sources) - 1)

    def _parse_record_sources(self, source_indices: Iterable[int], is_local: bool) -> Iterator[pa.Table]:
        """Parse sources other than Wikidata's JSON, with one Ray Data task for each."""
        sources = {index: self._sources[index] for index in source_indices}
        parse = partial(_parse_files, sources=sources, config=self._config, requires_text=self._requires_text)
        # Local files exist only on the driver's node. It may offer no CPUs, so the tasks reserve none.
        task_pool = ray.data.TaskPoolStrategy(
            size=min(len(sources), self._cpu_count, os.cpu_count() or 1, _MAX_LOCAL_READERS)
        )
        options = (
            {"num_cpus": 0, "compute": task_pool, **DriverStorageProxy().scheduling_options}
            if is_local
            else {}
        )
        index_dataset = ray.data.from_items(list(sources), override_num_blocks=len(sources))
        dataset = index_dataset.map_batches(parse, batch_size=None, batch_format="pyarrow", **options)
        return stream_tables(dataset, preserve_order=True)

    def _parse_wikidata_sources(self, source_indices: Iterable[int]) -> Iterator[pa.Table]:
        """Parse sources of Wikidata entities, with one Ray task for each block."""
        tasks = (
            partial(_resolve_wikidata_batch, batch, index, self._requires_text)
            for index in source_indices
            for batch in self._entity_reader.iter_batches(self._sources[index])
        )
        for table, skip_counts in self._executor.run(tasks):
            self.skip_counts.add(skip_counts)
            yield table

    @cached_property
    def _entity_reader(self) -> EntityReader:
        return EntityReader(list(compress(self._sources, self._is_wikidata)), self._config, self._executor)


def _parse_files(
    batch: pa.Table, sources: dict[int, Source], config: ReadingConfig, requires_text: bool
) -> Iterator[pa.Table]:
    """Yield the tables of the `sources` whose indices are in the `item` column of `batch`."""
    for source_index in batch["item"].to_pylist():
        source = sources[source_index]
        rows = (
            _validate_row(row, f"{source.name}, record {record_number}", requires_text)
            for record_number, row in enumerate(read_source(source, config), start=1)
        )
        for chunk in batched(rows, _ROWS_PER_TABLE):
            yield _build_table(chunk, source_index)


def _resolve_wikidata_batch(
    batch: EntityBatch, source_index: int, requires_text: bool
) -> tuple[pa.Table, SkipCounts]:
    """Resolve the labels of `batch`, and return its table and the counts of what was skipped."""
    rows, skip_counts = batch.resolve_labels()
    validated_rows = [
        str(row)
        if isinstance(row, InvalidRow)
        else _validate_row(row[1], f"{batch.file}:{row[0]}", requires_text)
        for row in rows
    ]
    return _build_table(validated_rows, source_index), skip_counts


def _validate_row(row: Example | InvalidRow, location: str, requires_text: bool) -> Example | str:
    """Return `row` if it is valid, or else an error message that starts with its source location."""
    if isinstance(row, InvalidRow):
        return str(row)
    if requires_text and not row.text:
        return f"{location}: The record has no text to train on."
    if requires_text and not row.language:
        return f"{location}: The record has no language. Set prepare.language."
    return row


def _build_table(rows: Sequence[Example | str], source_index: int) -> pa.Table:
    """Return a table of the examples in `rows`, followed by its error messages."""
    examples = examples_to_table(row for row in rows if isinstance(row, Example))
    errors = pa.array([row for row in rows if isinstance(row, str)], pa.string())
    table = pa.concat_tables([examples, pa.table({ERROR_COLUMN: errors})], promote_options="default")
    return table.append_column(SOURCE_INDEX_COLUMN, pa.repeat(source_index, len(table)))


def _coalesce_tables(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Concatenate consecutive `tables` until they reach `_ROWS_PER_TABLE` or `_BYTES_PER_TABLE`."""
    # A block may hold only a few entities, and each table becomes an output file.
    buffered_tables: list[pa.Table] = []
    row_count = byte_count = 0
    for table in tables:
        buffered_tables.append(table)
        row_count, byte_count = row_count + len(table), byte_count + table.nbytes
        if row_count >= _ROWS_PER_TABLE or byte_count >= _BYTES_PER_TABLE:
            yield pa.concat_tables(buffered_tables)
            buffered_tables, row_count, byte_count = [], 0, 0
    if buffered_tables:
        yield pa.concat_tables(buffered_tables)


def _find_duplicate_ids(
    table: pa.Table, sources: Sequence[Source], first_source_indices: DiskMap[int]
) -> list[str | None]:
    """Return an error message for each row whose id and language occurred before, and None for the others.

    `first_source_indices` maps each language and id to the source where it first occurred, and is updated.
    """
    ids, languages, source_indices = (
        table[name].to_pylist() for name in ("id", "language", SOURCE_INDEX_COLUMN)
    )
    keys = [f"{language} {id}" for id, language in zip(ids, languages, strict=True)]
    first_indices = first_source_indices.find(keys)
    errors: list[str | None] = []
    for key, id, source_index in zip(keys, ids, source_indices, strict=True):
        errors.append(
            f"{sources[source_index].name}: the id '{id}' is also in {sources[first_indices[key]].name}"
            if key in first_indices
            else None
        )
        first_indices.setdefault(key, source_index)
    first_source_indices.add(first_indices.items())
    return errors


def _report_invalid_rows(
    errors: list[str], config: PrepareConfig, errors_path: StoragePath, session: Session
) -> None:
    """Write `errors` to `errors_path`, then raise or print a summary according to `config.bad_rows`."""
    errors_path.write_text("".join(f"{error}\n" for error in errors))
    summary = f"{format_row_errors(errors)}\nAll bad rows are listed in {errors_path}."
    if config.bad_rows == "stop":
        raise UserError(
            f"{summary} To skip them, set prepare.bad_rows=skip in a job, "
            "or use `xf2t prepare --skip-bad-rows`."
        )
    session.display.print_message(f"{summary} Skipping them.")
