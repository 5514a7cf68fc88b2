"""The commands that run a single resumable stage outside a job: `prepare` and `generate --out`."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

from xf2t.config.data import OutputFormat, ReadingConfig
from xf2t.config.generation import GenerationConfig
from xf2t.config.job import Device, PrepareConfig
from xf2t.corpus.paragraphs import join_paragraphs
from xf2t.data.readers.reader import iter_valid_examples
from xf2t.data.records import Example
from xf2t.data.schema import examples_from_table, examples_to_table
from xf2t.data.sources import Source, find_sources
from xf2t.distributed.requests import expand_requests
from xf2t.distributed.session import Session, open_session
from xf2t.errors import UserError
from xf2t.models.metadata import find_language_models
from xf2t.pipeline.export import TEMPORARY_SHARDS_DIRECTORY, count_omissions, export_shards
from xf2t.storage import resolve_path
from xf2t.storage.base import StoragePath, temporary_directory
from xf2t.storage.manifest import StageOutput, Summary, run_with_manifests

_MAX_INLINE_INPUT_BYTES = 64 << 20
"""The driver parses an input of this size in about the time that Ray's readers take to start."""
_RECORDS_PER_SPOOL_FILE = 2_000


@dataclass(frozen=True)
class GenerationRequest:
    """Everything that determines the output of `generate --out`, except for the input records."""

    model_directory: Path
    languages: Sequence[str]
    config: GenerationConfig
    format: OutputFormat

    def expand_records(self, records: Iterable[Example]) -> Iterator[Example]:
        """Yield one example for each of `records` in each of its target languages."""
        return expand_requests(records, self.languages, find_language_models(self.model_directory))


def find_disjoint_sources(
    inputs: Sequence[str],
    reading_config: ReadingConfig,
    output_directory: StoragePath,
    *other_inputs: StoragePath,
) -> list[Source]:
    """Return the sources of `inputs`. Raise `UserError` if any input overlaps `output_directory`.

    The labels file and `other_inputs` are checked too.
    """
    sources = find_sources(inputs, reading_config)
    # Input directories are checked as well as their files, since a rerun would read outputs inside them.
    input_names = [
        name for name in (*inputs, reading_config.labels) if name and not name.startswith(("http:", "https:"))
    ]
    source_paths = [source.location for source in sources if isinstance(source.location, StoragePath)]
    for path in (*map(resolve_path, input_names), *source_paths, *other_inputs):
        if path.contains(output_directory) or output_directory.contains(path):
            raise UserError(
                f"--out {output_directory} would overwrite or write into the input {path}. "
                "Choose another directory."
            )
    return sources


def run_prepare_command(
    inputs: Sequence[str], output_directory: StoragePath, config: PrepareConfig, as_paragraphs: bool
) -> Summary:
    """Convert `inputs` to Parquet files in `output_directory`, and return the manifest.

    With `as_paragraphs`, sentences are joined by entity. An up-to-date output is left unchanged.
    """
    sources = find_disjoint_sources(inputs, config, output_directory)

    def convert_sources(session: Session) -> Summary:
        from xf2t.distributed.ingest import read_tables

        tables = read_tables(sources, config, output_directory, session, requires_text=False)
        if as_paragraphs:
            sentences = [example for table in tables for example in examples_from_table(table)]
            tables = iter([examples_to_table(join_paragraphs(sentences))])
        record_count = 0
        for index, table in enumerate(tables):
            (output_directory / f"part-{index:05}.parquet").write_table(table)
            record_count += len(table)
        return {"records": record_count}

    fingerprint_inputs = {
        "sources": [source.compute_fingerprint() for source in sources],
        "prepare": config.model_dump(mode="json", exclude={"labels", "fetch_labels"}),
        "paragraphs": as_paragraphs,
    }
    output = StageOutput(output_directory, fingerprint_inputs, ("part-*.parquet", "bad_rows.txt"))
    with _open_command_session("prepare", output) as session:
        if session:
            run_with_manifests([output], lambda: convert_sources(session))
        return output.manifest.read_json()


def run_generate_command(
    request: GenerationRequest,
    sources: Sequence[Source],
    reading_config: ReadingConfig,
    device: Device,
    output_directory: StoragePath,
) -> Summary:
    """Generate texts for the records in `sources` into `output_directory`, and return the manifest.

    All records are parsed and validated once, before any previous output is deleted.
    """
    fingerprint_inputs = {
        "sources": [source.compute_fingerprint() for source in sources],
        "language": reading_config.language,
        "model": resolve_path(request.model_directory).compute_digest(),
        "languages": sorted(request.languages),
        "generate": request.config.model_dump(mode="json"),
        "format": request.format,
    }
    owned_patterns = ("language=*", TEMPORARY_SHARDS_DIRECTORY, "bad_rows.txt")
    output = StageOutput(output_directory, fingerprint_inputs, owned_patterns)
    output_directory.check_available_for("generate")
    with temporary_directory() as spool_directory:
        spool = _RecordSpool(resolve_path(spool_directory))

        def spool_and_validate(records: Iterable[Example]) -> None:
            deque(request.expand_records(spool.tee_records(records)), maxlen=0)

        parses_inline = not output.is_finished() and _count_input_bytes(sources) <= _MAX_INLINE_INPUT_BYTES
        if parses_inline:  # An invalid input then fails before Ray starts.
            spool_and_validate(iter_valid_examples(sources, reading_config))
        with _open_command_session("generate", output) as session:
            if session:
                if not parses_inline:
                    spool_and_validate(
                        _read_records_on_ray(sources, reading_config, output_directory, session)
                    )
                run_with_manifests(
                    [output],
                    lambda: _generate_outputs(
                        request, spool.read_records(), device, output_directory, session
                    ),
                )
            (output_directory / TEMPORARY_SHARDS_DIRECTORY).remove()
            return output.manifest.read_json()


class _RecordSpool:
    """Parsed records in Parquet files in `directory`, which are much faster to read than the raw input."""

    def __init__(self, directory: StoragePath) -> None:
        self._directory = directory
        self._file_count = 0

    def tee_records(self, records: Iterable[Example]) -> Iterator[Example]:
        """Yield `records` while appending them to the spool."""
        for chunk in batched(records, _RECORDS_PER_SPOOL_FILE):
            (self._directory / str(self._file_count)).write_table(examples_to_table(chunk))
            self._file_count += 1
            yield from chunk

    def read_records(self) -> Iterator[Example]:
        """Yield the spooled records in input order."""
        for index in range(self._file_count):
            yield from examples_from_table((self._directory / str(index)).read_table())


def _count_input_bytes(sources: Sequence[Source]) -> int:
    """Return the total size of the files that hold `sources`. An archive is counted once."""
    return sum(path.get_size() for path in {source.materialize() for source in sources})


def _read_records_on_ray(
    sources: Sequence[Source], reading_config: ReadingConfig, output_directory: StoragePath, session: Session
) -> Iterator[Example]:
    from xf2t.distributed.ingest import read_tables

    config = PrepareConfig(**reading_config.model_dump())
    for table in read_tables(sources, config, output_directory, session, requires_text=False):
        yield from examples_from_table(table)


def _generate_outputs(
    request: GenerationRequest,
    records: Iterator[Example],
    device: Device,
    output_directory: StoragePath,
    session: Session,
) -> Summary:
    """Generate the texts for `records` on Ray, export them in `request.format`, and return a summary."""
    from xf2t.distributed.batch_inference import generate_shards

    is_parquet = request.format == "parquet"
    shards_directory = output_directory if is_parquet else output_directory / TEMPORARY_SHARDS_DIRECTORY
    model_directory, requests = resolve_path(request.model_directory), request.expand_records(records)
    summary = generate_shards(model_directory, requests, request.config, device, shards_directory, session)
    if not is_parquet:
        export_shards(shards_directory, output_directory, request.format)
    return summary | {"left_out": count_omissions(shards_directory).format_summary()}


@contextmanager
def _open_command_session(command: str, output: StageOutput) -> Iterator[Session | None]:
    """Lock the directory of `output` for `command`, and yield a session, or None if it is finished."""
    log_path = output.directory / ".logs" / "ray.log"
    with output.directory.lock_directory(command), open_session(log_path) as session:
        if output.is_finished():
            session.display.print_message(f"{command}: finished earlier")
            yield None
        else:
            with session.display.track_stage(command):
                yield session
