"""The driver of a nightly job: read, diff, generate, merge, check the quality gates and publish."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime

from xf2t.config.job import NightlyJobConfig, PricesConfig
from xf2t.data.readers.reader import ExampleReader
from xf2t.data.records import Example, InvalidRow
from xf2t.data.sources import Source
from xf2t.distributed.session import open_session
from xf2t.errors import UserError
from xf2t.pipeline.nightly.diff import VERSION, SnapshotDiff
from xf2t.pipeline.nightly.generate import GenerationSpec, generate_missing_outputs, iter_missing_outputs
from xf2t.pipeline.nightly.merge import merge_outputs
from xf2t.pipeline.nightly.pending_outputs import PendingOutputStore
from xf2t.pipeline.nightly.quality_gates import iter_gate_violations
from xf2t.pipeline.nightly.snapshot import SNAPSHOT_FORMAT, Manifest, Snapshot
from xf2t.pipeline.nightly.snapshot_store import COMMAND_NAME, SnapshotStore
from xf2t.pipeline.nightly.staging import StagingTable
from xf2t.pipeline.nightly.statistics import SnapshotStatistics, TextStatistics
from xf2t.pipeline.standalone import find_disjoint_sources
from xf2t.report.pages import write_report
from xf2t.storage import resolve_path


class SnapshotWithheldError(UserError):
    """The snapshot is complete, but is not published because it violates the job's `limits`."""

    exit_status = 3


def run_nightly_job(job: NightlyJobConfig) -> Manifest:
    """Build and publish a snapshot for `job`, and return its manifest.

    Raise `SnapshotWithheldError` if it fails a quality gate, and `LockHeldError` if another run interferes.
    """
    start_time = datetime.now(UTC)
    store, spec, sources = _resolve_job(job)
    with (
        store.directory.lock_directory(COMMAND_NAME),
        open_session(store.directory / ".logs" / f"{start_time:%Y-%m-%d}" / "ray.log") as session,
        closing(StagingTable()) as staging_table,
    ):
        display, latest = session.display, store.read_latest()
        previous_snapshot = store.get_published_snapshot(latest) if latest else None
        diff = SnapshotDiff(staging_table, previous_snapshot, spec.fingerprint, job.languages)
        pending_store = _get_pending_store(store, spec)
        with display.track_stage("read"):
            staging_table.insert_rows(_iter_input_rows(sources, job, display.print_message))
        with display.track_stage("generate"):
            generate_missing_outputs(diff, pending_store, spec, job.device, session)
        session.cluster.close()
        with display.track_stage("assemble"):
            snapshot = store.create_snapshot(start_time)
            statistics = merge_outputs(snapshot, diff, pending_store, display)
            manifest = _build_manifest(snapshot, job, spec, diff, statistics, start_time)
            snapshot.manifest_path.write_json(manifest)
            report_path = write_report(snapshot.directory)
        if violations := snapshot.manifest["withheld"]:
            lines = [f"The night {snapshot.name} is withheld.", *violations, f"See {report_path}"]
            raise SnapshotWithheldError("\n".join(lines))
        store.publish_snapshot(snapshot, latest, job.keep)
        return snapshot.manifest


def preview_nightly_job(job: NightlyJobConfig) -> tuple[NightlyJobConfig, list[str]]:
    """Return `job` with the model's generation config filled in, and the lines of its dry run.

    Nothing is written to `job.out`.
    """
    store, spec, sources = _resolve_job(job)
    latest = store.read_latest()
    lines = [f"latest: {latest.night if latest else 'no night yet'}"]
    with closing(StagingTable()) as staging_table:
        staging_table.insert_rows(_iter_input_rows(sources, job, lines.append))
        previous_snapshot = store.get_published_snapshot(latest) if latest else None
        diff = SnapshotDiff(staging_table, previous_snapshot, spec.fingerprint, job.languages)
        missing_outputs = iter_missing_outputs(diff, _get_pending_store(store, spec))
        missing_count = sum(len(languages) for _, languages in missing_outputs)
    lines.append(f"generate: {missing_count:,} texts, for {staging_table.row_count:,} rows of input")
    return job.model_copy(update={"generate": spec.config}), lines


def _resolve_job(job: NightlyJobConfig) -> tuple[SnapshotStore, GenerationSpec, list[Source]]:
    """Validate the paths and the model of `job`, and return its store, generation spec and input sources."""
    output_directory = resolve_path(job.out)
    sources = find_disjoint_sources(job.data, job.reading, output_directory, resolve_path(job.model))
    output_directory.check_available_for(COMMAND_NAME)
    return SnapshotStore(output_directory), GenerationSpec.from_job(job), sources


def _get_pending_store(store: SnapshotStore, spec: GenerationSpec) -> PendingOutputStore:
    """Return the pending outputs that this version of xf2t generated with `spec`."""
    return PendingOutputStore(store.work_directory / f"{spec.fingerprint}-{VERSION}")


def _iter_input_rows(
    sources: Sequence[Source], job: NightlyJobConfig, log_message: Callable[[str], None]
) -> Iterator[tuple[str, Example] | InvalidRow]:
    """Yield a (source location, example) pair or an `InvalidRow` per record, then log what was skipped."""
    reader = ExampleReader(sources, job.reading)
    for source in sources:
        for row in reader.iter_records(source):
            yield row if isinstance(row, InvalidRow) else (f"{source.name}:{row[0]}", row[1])
    for message in reader.skip_counts.format_warnings():
        log_message(message)


def _build_manifest(
    snapshot: Snapshot,
    job: NightlyJobConfig,
    spec: GenerationSpec,
    diff: SnapshotDiff,
    statistics: SnapshotStatistics,
    start_time: datetime,
) -> Manifest:
    """Return the content of `manifest.json`, with the `status` that the quality gates determine."""
    statistics_json, end_time = statistics.to_json(), datetime.now(UTC)
    violations = list(iter_gate_violations(statistics_json, diff, job.limits))
    return {
        "format": SNAPSHOT_FORMAT,
        "task": job.task,
        "night": snapshot.name,
        "previous": diff.previous_snapshot.name if diff.previous_snapshot else None,
        "status": "withheld" if violations else "passed",
        "withheld": violations,
        "started": start_time.isoformat(timespec="seconds"),
        "finished": end_time.isoformat(timespec="seconds"),
        "cost": _compute_cost((end_time - start_time).total_seconds(), statistics.texts, job.prices),
        **statistics_json,
        "parts": len(diff.partitions),
        "version": VERSION,
        "model": spec.model_digest,
        "job": job.model_copy(update={"generate": spec.config}).model_dump(mode="json"),
    }


def _compute_cost(
    elapsed_seconds: float, texts: TextStatistics, prices: PricesConfig | None
) -> dict[str, float | None]:
    """Return the manifest's `cost`: one driver core, plus the actors' time in this or an earlier attempt."""
    core_hours, gpu_hours = (elapsed_seconds + texts.core_seconds) / 3600, texts.gpu_seconds / 3600
    return {
        "seconds": round(elapsed_seconds, 1),
        "core_hours": round(core_hours, 6),
        "gpu_hours": round(gpu_hours, 6),
        "money": round(core_hours * prices.core_hour + gpu_hours * prices.gpu_hour, 6) if prices else None,
    }
