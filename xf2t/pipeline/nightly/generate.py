"""Generation of the missing outputs on Ray. If none is missing, neither Ray nor the model is loaded."""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import pyarrow as pa

from xf2t.config.generation import GenerationConfig
from xf2t.config.job import Device, NightlyJobConfig
from xf2t.data.records import Example, Fact, Output
from xf2t.data.schema import EXAMPLE_SCHEMA, examples_from_table, examples_to_table, outputs_to_table
from xf2t.distributed.requests import get_chunk_size
from xf2t.distributed.session import Session
from xf2t.errors import UserError
from xf2t.models.metadata import find_language_models, require_model
from xf2t.pipeline.nightly.diff import SnapshotDiff
from xf2t.pipeline.nightly.pending_outputs import (
    OUTCOME_SCHEMA,
    PENDING_OUTPUT_SCHEMA,
    PROVENANCE_SCHEMA,
    PendingOutputStore,
)
from xf2t.pipeline.nightly.snapshot import compute_hash
from xf2t.pipeline.nightly.staging import StagedRecord, StagingTable
from xf2t.pipeline.nightly.tables import rows_to_table
from xf2t.storage import resolve_path
from xf2t.storage.base import FileContents, StoragePath, materialize_files

if TYPE_CHECKING:
    from xf2t.distributed.storage_proxy import DriverStorageProxy

_HEALTH_CHECK_EXAMPLE = Example("health-check", "Asha Rao", (Fact("occupation", "writer"),))

MissingOutputs = tuple[StagedRecord, list[str]]
"""A record, and the languages in which it has neither a published nor a pending output."""


@dataclass(frozen=True)
class GenerationSpec:
    """The inputs of an output other than its record: the model's files and the generation config."""

    model_files: FileContents
    """Read only once, so that replacing the model during a run cannot mix two models in a snapshot."""
    model_digest: str
    config: GenerationConfig

    @classmethod
    def from_job(cls, job: NightlyJobConfig) -> Self:
        """Read the model of `job` and return the spec. Raise `UserError` if the model lacks a language."""
        model_directory = require_model(resolve_path(job.model))
        files = {
            name: content for name, content in model_directory.read_files().items() if "/." not in f"/{name}"
        }
        json_files = {name: content for name, content in files.items() if name.endswith(".json")}
        with materialize_files(json_files) as local_directory:
            model_languages = find_language_models(local_directory)
            overrides = job.generate.model_dump(exclude_unset=True)
            config = GenerationConfig.from_model_directory(local_directory, **overrides)
        if unsupported := [language for language in job.languages if language not in model_languages]:
            raise UserError(
                f"The model in {model_directory} was not trained on {', '.join(unsupported)}. "
                f"To generate the languages that it supports, set languages={','.join(model_languages)}."
            )
        file_digests = [(name, hashlib.sha256(files[name]).hexdigest()) for name in sorted(files)]
        return cls(files, compute_hash(repr(file_digests)), config)

    @property
    def fingerprint(self) -> str:
        # Defaults are excluded, so that a setting added by a later version does not invalidate every output.
        return compute_hash(self.model_digest + self.config.model_dump_json(exclude_defaults=True))


def iter_missing_outputs(diff: SnapshotDiff, pending_store: PendingOutputStore) -> Iterator[MissingOutputs]:
    """Yield each record that still needs outputs, with the languages to generate, in key order."""
    partitions = diff.partitions
    pending_partitions = pending_store.iter_partitions(partitions, include_texts=False)
    for partition, pending in zip(partitions, pending_partitions, strict=True):
        for entity in diff.iter_entities(partition):
            if record := entity.record:
                languages = [
                    language
                    for language in entity.missing_languages
                    if not pending.has_final_result(record, language)
                ]
                if languages:
                    yield record, languages


def generate_missing_outputs(
    diff: SnapshotDiff,
    pending_store: PendingOutputStore,
    spec: GenerationSpec,
    device: Device,
    session: Session,
) -> None:
    """Generate the outputs that `diff` requires and `pending_store` lacks, and write them to that store."""
    missing_outputs = iter_missing_outputs(diff, pending_store)
    if not (first_missing := next(missing_outputs, None)):
        return
    shard_size = get_chunk_size(has_gpu=session.cluster.get_worker_resources(1, device).gpus > 0)

    from xf2t.distributed.actor_pool import write_shards
    from xf2t.distributed.storage_proxy import DriverStorageProxy

    shard_paths, request_count = {}, 0
    missing_outputs = chain([first_missing], missing_outputs)
    for requests in _iter_request_shards(missing_outputs, diff.staging_table, shard_size):
        path = pending_store.write_request_shard(requests)
        shard_paths[path.name] = path
        request_count += len(requests)
    write_shards(
        partial(ShardGenerator, spec.config, DriverStorageProxy()),
        spec.model_files,
        shard_paths,
        pending_store.write_output_shard,
        session,
        device,
        total_rows=request_count,
    )


def _iter_request_shards(
    missing_outputs: Iterable[MissingOutputs], staging_table: StagingTable, shard_size: int
) -> Iterator[pa.Table]:
    """Yield tables with one request per record and language, each ending once it has `shard_size` rows.

    Shards span partitions and languages, so that a few changes still fill a batch. The split is greedy, so a
    resumed run gets the same boundaries for its remaining shards.
    """
    examples: list[Example] = []
    provenance_rows: list[tuple[int, str, str]] = []

    def build_shard() -> pa.Table:
        provenance = rows_to_table(provenance_rows, PROVENANCE_SCHEMA)
        columns = [*examples_to_table(examples).columns, *provenance.columns]
        return pa.table(columns, schema=pa.schema([*EXAMPLE_SCHEMA, *PROVENANCE_SCHEMA]))

    for record, languages in missing_outputs:
        example = staging_table.load_example(record)
        examples += [replace(example, language=language) for language in languages]
        provenance_rows += [(record.key, record.content_hash, record.order_hash)] * len(languages)
        if len(examples) >= shard_size:
            yield build_shard()
            examples, provenance_rows = [], []
    if examples:
        yield build_shard()


class _GenerationResult(NamedTuple):
    output: Output
    error: str | None = None
    is_transient: bool = False


class ShardGenerator:
    """The function that a Ray actor applies to request shards. A failing record affects no other record."""

    def __init__(
        self, config: GenerationConfig, storage: "DriverStorageProxy", model_directory: Path, device: str
    ) -> None:
        self._storage, self._last_accounted_time = storage, time.monotonic()

        import torch

        from xf2t.generation.generator import TextGenerator
        from xf2t.runtime.device import GPU_FRACTION_ENV_VAR

        self._generator = TextGenerator(model_directory, config, device)
        self._cpu_count = torch.get_num_threads()
        self._gpu_fraction = float(os.environ.get(GPU_FRACTION_ENV_VAR, 0))

    def __call__(self, shard_path: StoragePath) -> pa.Table:
        """Return a `PENDING_OUTPUT_SCHEMA` table with one row for each request in `shard_path`."""
        requests = self._storage.call(StoragePath.read_table, shard_path)
        results = self._generate_isolating_errors(examples_from_table(requests))
        # The time since the previous shard is split evenly among the rows, so loading and idling count too.
        start_time, self._last_accounted_time = self._last_accounted_time, time.monotonic()
        seconds_per_row = (self._last_accounted_time - start_time) / len(requests)
        core_seconds, gpu_seconds = seconds_per_row * self._cpu_count, seconds_per_row * self._gpu_fraction
        outcomes = [(result.error, result.is_transient, core_seconds, gpu_seconds) for result in results]
        outputs = outputs_to_table(result.output for result in results)
        tables = outputs, requests.select(PROVENANCE_SCHEMA.names), rows_to_table(outcomes, OUTCOME_SCHEMA)
        columns = [column for table in tables for column in table.columns]
        return pa.table(columns, schema=PENDING_OUTPUT_SCHEMA)

    def _generate_isolating_errors(self, examples: Sequence[Example]) -> list[_GenerationResult]:
        """Return a result for each of `examples`, bisecting a batch that raises to find the failing ones."""
        try:
            return list(map(_GenerationResult, self._generator.generate(examples)))
        except Exception as error:
            is_transient = not isinstance(error, UserError)
            error_message = f"Generation raised {error!r}." if is_transient else str(error)
        if midpoint := len(examples) // 2:
            first_results = self._generate_isolating_errors(examples[:midpoint])
            return first_results + self._generate_isolating_errors(examples[midpoint:])
        [example] = examples
        # If the health check raises too, the model or the node is at fault, and the error ends the run.
        self._generator.generate([replace(_HEALTH_CHECK_EXAMPLE, language=example.language)])
        empty_output = Output(example.id, str(example.language), example.entity, "", ())
        return [_GenerationResult(empty_output, error_message, is_transient)]
