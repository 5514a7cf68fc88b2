"""Resumable text generation on Ray Data actors, with one Parquet file for each shard."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from xf2t.config.generation import GenerationConfig
from xf2t.config.job import Device
from xf2t.data.records import Example
from xf2t.data.schema import examples_from_table, examples_to_table, outputs_to_table
from xf2t.distributed.actor_pool import write_shards
from xf2t.distributed.requests import get_chunk_size
from xf2t.distributed.session import Session
from xf2t.distributed.storage_proxy import DriverStorageProxy
from xf2t.storage import resolve_path
from xf2t.storage.base import StoragePath, temporary_directory
from xf2t.storage.manifest import Summary


def generate_shards(
    model_directory: StoragePath,
    requests: Iterable[Example],
    config: GenerationConfig,
    device: Device,
    output_directory: StoragePath,
    session: Session,
) -> Summary:
    """Generate a text for each of `requests`, and return the output count of each language.

    Shards are written to `language=xx/` in `output_directory`, and those that exist there are skipped.
    """
    shard_size = get_chunk_size(has_gpu=session.cluster.get_worker_resources(1, device).gpus > 0)
    # An earlier attempt on another device type had another shard size, so its shards hold different rows.
    reusable_paths = set(output_directory.glob(f"language=*/part-{shard_size}-*.parquet"))
    for stale_path in set(output_directory.glob("language=*/*.parquet")) - reusable_paths:
        stale_path.remove()

    output_counts: Counter[str] = Counter()
    existing_paths, finished_rows = set(output_directory.glob("language=*/*.parquet")), 0
    # Requests are spooled to the driver's disk, so that memory does not grow with their number.
    with temporary_directory() as spool_directory:
        pending_shards: dict[str, StoragePath] = {}
        for language, shard in _split_into_shards(requests, shard_size):
            shard_index = output_counts[language] // shard_size
            shard_name = f"language={language}/part-{shard_size}-{shard_index:05}.parquet"
            output_counts[language] += len(shard)
            if output_directory / shard_name in existing_paths:
                finished_rows += len(shard)
            else:
                pending_shards[shard_name] = resolve_path(spool_directory / shard_name)
                pending_shards[shard_name].write_table(examples_to_table(shard))

        if pending_shards:
            write_shards(
                partial(_create_generate_function, config, DriverStorageProxy()),
                model_directory.read_files(),
                pending_shards,
                lambda shard_name, table: (output_directory / shard_name).write_table(table),
                session,
                device,
                total_rows=output_counts.total(),
                finished_rows=finished_rows,
            )
    return {"outputs": dict(sorted(output_counts.items()))}


def _split_into_shards(requests: Iterable[Example], shard_size: int) -> Iterator[tuple[str, list[Example]]]:
    """Yield (language, requests) groups of at most `shard_size` requests."""
    # A shard has one language, so its result is a single file, which is written atomically.
    open_shards: dict[str, list[Example]] = defaultdict(list)
    for request in requests:
        language = str(request.language)
        open_shards[language].append(request)
        if len(open_shards[language]) == shard_size:
            yield language, open_shards.pop(language)
    yield from open_shards.items()


def _create_generate_function(
    config: GenerationConfig, storage_proxy: DriverStorageProxy, model_directory: Path, device: str
) -> Callable[[StoragePath], pa.Table]:
    """Load the model in an actor, and return a function from a file of requests to a table of outputs."""
    from xf2t.generation.generator import TextGenerator

    generator = TextGenerator(model_directory, config, device)

    def generate_shard(requests_path: StoragePath) -> pa.Table:
        requests = examples_from_table(storage_proxy.call(StoragePath.read_table, requests_path))
        return outputs_to_table(generator.generate(requests))

    return generate_shard
