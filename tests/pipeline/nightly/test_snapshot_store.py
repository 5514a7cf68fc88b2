"""Crash safety, concurrent runs, rollback and retention of the snapshot store."""

from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from itertools import count

import pytest

from xf2t.errors import LockHeldError, UserError
from xf2t.pipeline.nightly.run import SnapshotWithheldError
from xf2t.pipeline.nightly.snapshot_store import SnapshotStore
from xf2t.pipeline.nightly.summary import get_snapshot_rows
from xf2t.storage.base import StoragePath
from xf2t.storage.local import LocalPath


@pytest.fixture
def harness(request, harness):
    """The harness, with its output directory in S3 if the test is parametrized with "s3"."""
    if getattr(request, "param", "local") == "s3":
        harness.output_directory = request.getfixturevalue("s3") / "out"
    return harness


parametrize_storage = pytest.mark.parametrize(
    "harness", ["local", pytest.param("s3", marks=pytest.mark.slow)], indirect=True
)


def list_snapshot_names(harness):
    return [snapshot.name for snapshot in harness.store.list_snapshots()]


@parametrize_storage
def test_killed_run_resumes_with_same_shards_as_uninterrupted_run(harness, create_harness):
    uninterrupted = create_harness()
    uninterrupted.run_job(uninterrupted.build_records(23))
    harness.kill_after_shards = 2
    with pytest.raises(harness.SimulatedKill):
        harness.run_job(harness.build_records(23))
    shards_before_kill = harness.generated_shards
    harness.run_job()
    assert sorted(shards_before_kill + harness.generated_shards) == sorted(uninterrupted.generated_shards)
    assert harness.read_published_outputs() == uninterrupted.read_published_outputs()


@pytest.mark.slow
def test_reader_sees_complete_snapshot_after_kill_at_any_write(create_harness, monkeypatch):
    def create_harness_with_two_snapshots():
        harness = create_harness()
        for _ in range(2):
            harness.run_job(harness.build_records(2), languages="en")
        return harness

    records = create_harness_with_two_snapshots().build_records(3)
    changed_records = [record | {"entity": "Changed"} for record in records]
    for kill_index in count():
        harness, write_indices = create_harness_with_two_snapshots(), count()
        previous_outputs = harness.read_published_outputs()

        def inject_kill(method, write_indices=write_indices, kill_index=kill_index, harness=harness):
            def wrapper(path, *arguments):
                if not path.name.startswith(".") and next(write_indices) == kill_index:
                    raise harness.SimulatedKill
                return method(path, *arguments)

            return wrapper

        with monkeypatch.context() as patch, suppress(harness.SimulatedKill):
            for method_name in ("write_bytes", "remove"):
                patch.setattr(LocalPath, method_name, inject_kill(getattr(LocalPath, method_name)))
            harness.run_job(changed_records, languages="en", keep=2)
            break
        outputs_after_kill = harness.read_published_outputs()
        harness.run_job(languages="en", keep=2)
        assert outputs_after_kill in (previous_outputs, harness.read_published_outputs())
        assert {output.entity for output in harness.read_published_outputs().values()} == {"Changed"}
        assert len(list_snapshot_names(harness)) == 2
    assert kill_index >= 10


def test_run_raises_while_lock_is_held(harness):
    with harness.output_directory.lock_directory("nightly"), pytest.raises(LockHeldError):
        harness.run_job(harness.build_records(1))


@parametrize_storage
def test_slower_concurrent_run_neither_publishes_nor_deletes_without_lock(harness, monkeypatch):
    first_manifest = harness.run_job(harness.build_records(2))
    monkeypatch.setattr(StoragePath, "lock_directory", lambda *_: nullcontext())
    publish_snapshot = SnapshotStore.publish_snapshot

    def publish_after_concurrent_run(store, *arguments):
        monkeypatch.setattr(SnapshotStore, "publish_snapshot", publish_snapshot)
        harness.run_job(harness.build_records(4), keep=2)
        # The ABA problem: `latest` names the same snapshot as when the slower run started.
        store.roll_back(first_manifest["night"])
        publish_snapshot(store, *arguments)

    monkeypatch.setattr(SnapshotStore, "publish_snapshot", publish_after_concurrent_run)
    with pytest.raises(LockHeldError, match="modified concurrently"):
        harness.run_job(harness.build_records(3), keep=2)
    assert len(harness.read_published_outputs()) == 4
    harness.store.roll_back(list_snapshot_names(harness)[-1])
    assert len(harness.read_published_outputs()) == 8


@parametrize_storage
def test_snapshot_names_increase_despite_equal_or_earlier_start_times(harness):
    start_times = [datetime(2027, 1, 2, 23, 59, 59, tzinfo=UTC)] * 2 + [datetime(2026, 1, 1, tzinfo=UTC)]
    created_names = [harness.store.create_snapshot(start_time).name for start_time in start_times]
    expected_names = ["2027-01-02T235959Z", "2027-01-03T000000Z", "2027-01-03T000001Z"]
    assert created_names == list_snapshot_names(harness) == expected_names


@parametrize_storage
def test_next_run_diffs_against_rollback_target_and_retains_it(harness):
    target_name = harness.run_job(harness.build_records(3))["night"]
    target_outputs = harness.read_published_outputs()
    harness.set_model_variant("v2")
    harness.run_job()
    harness.run_job()
    assert len(list_snapshot_names(harness)) == 3

    harness.store.roll_back(target_name)
    assert harness.read_published_outputs() == target_outputs
    statuses = [row["status"] for row in get_snapshot_rows(harness.store).values()]
    assert statuses == ["latest", "passed", "passed"]
    harness.set_model_variant("v1")
    manifest = harness.run_job(harness.build_records(4), keep=2)
    assert harness.generated_pairs == [("P3", "en"), ("P3", "hi")]
    assert list_snapshot_names(harness) == [target_name, manifest["night"]]


def test_rollback_requires_unique_intact_passed_snapshot(harness):
    store = harness.store
    first_name, second_name = (harness.run_job(harness.build_records(2))["night"] for _ in range(2))
    with pytest.raises(SnapshotWithheldError):
        harness.run_job([])
    withheld_name = list_snapshot_names(harness)[-1]
    unfinished_name = store.create_snapshot(datetime.now(UTC)).name
    store.get_snapshot(first_name).texts_directory.list_files()[0].remove()
    expected_errors = {
        first_name: "has missing files",
        withheld_name: "withheld",
        unfinished_name: "no night",
        "2": "matches 2",
        "..": "no night",
    }
    for name_prefix, expected_error in expected_errors.items():
        with pytest.raises(UserError, match=expected_error):
            store.roll_back(name_prefix)
    assert store.read_latest().night == second_name

    harness.run_job(harness.build_records(2))
    assert list_snapshot_names(harness)[:-1] == [first_name, second_name, withheld_name]


def test_rollback_rejects_snapshot_being_deleted(harness, monkeypatch):
    first_name, _ = (harness.run_job(harness.build_records(1))["night"] for _ in range(2))
    monkeypatch.setattr(LocalPath, "remove", lambda _: None)
    harness.run_job(keep=2)
    assert harness.store.get_snapshot(first_name).is_intact()
    with pytest.raises(UserError, match="no night"):
        harness.store.roll_back(first_name)


def test_run_raises_if_published_snapshot_has_missing_file(harness):
    harness.run_job(harness.build_records(2))
    harness.store.get_latest_texts_directory().list_files()[0].remove()
    with pytest.raises(UserError, match="has missing files"):
        harness.run_job()
