"""How a nightly run handles invalid records, corrupt inputs and faulty models."""

import gzip
import json
from contextlib import suppress

import pytest

from xf2t.errors import UserError
from xf2t.pipeline.nightly.run import SnapshotWithheldError
from xf2t.pipeline.nightly.summary import format_snapshot_summary


def test_quarantined_records_retain_previous_outputs_until_fixed(harness):
    records = harness.build_records(12)
    harness.run_job(records)
    previous_outputs = harness.read_published_outputs()
    appended_rows = [
        records[0] | {"facts": [["born"]]},
        records[1] | {"facts": [["rejected", "x"]]},
        records[2],
        records[2] | {"entity": "Someone else"},
        "{not json",
        {"id": "N", "entity": "New", "facts": [["rejected", "x"]]},
        records[3] | {"entity": "Renamed"},
        records[4],
    ]
    manifest = harness.run_job(records[4:] + appended_rows, limits={"failed": 0.5})

    # By index in `appended_rows`, which start at line 9.
    failures = {
        int(row["place"].rpartition(":")[2]) - 9: row for row in harness.read_table_rows(manifest, "failures")
    }
    expected_failures = [("P0", True), ("P1", True), ("P2", True), ("P2", True), (None, False), ("N", False)]
    assert {index: (row["id"], row["kept"]) for index, row in failures.items()} == dict(
        enumerate(expected_failures)
    )
    assert failures[1]["reason"] == "Too long."
    assert failures[3]["place"] in failures[2]["reason"]
    outputs = harness.read_published_outputs()
    assert {output.id for key, output in outputs.items() if output != previous_outputs[key]} == {"P3"}
    assert [manifest["entities"][key] for key in ("total", "stale", "failed", "deleted")] == [12, 3, 6, 0]
    assert "failed    6" in format_snapshot_summary(manifest)

    assert harness.run_job(limits={"failed": 0.5})["failures"] == manifest["failures"]
    assert harness.cluster_start_count == 0
    assert harness.run_job(records)["entities"]["deleted"] == 0
    assert harness.generated_pairs == [("P3", "en"), ("P3", "hi")]
    assert harness.read_published_outputs() == previous_outputs


def test_stale_output_of_previous_model_is_regenerated_once_record_is_fixed(harness):
    first_record, second_record = harness.build_records(2)
    harness.run_job([first_record, second_record])
    harness.set_model_variant("v2")
    harness.run_job([first_record | {"facts": 7}, second_record])
    harness.run_job([first_record, second_record])
    assert harness.generated_pairs == [("P0", "en"), ("P0", "hi")]


def test_model_that_always_raises_fails_run_without_quarantining(harness):
    harness.set_model_variant("raising")
    with pytest.raises(MemoryError, match="simulated"):
        harness.run_job(harness.build_records(3), limits={"failed": 1})
    assert not harness.store.work_directory.glob("*/texts/*")


@pytest.mark.parametrize(
    ("corrupt_text", "expected_violation"),
    [
        (lambda text: "", "no valid record"),
        (lambda text: "[]", "no valid record"),
        (lambda text: "".join(text.splitlines(keepends=True)[:17]), "3 of 20 entities were deleted"),
        (lambda text: text[:-20], "is truncated at"),
        (lambda text: text + "{\n{\n{\n", "3 of 23 records failed"),
    ],
)
def test_corrupt_input_is_not_published(harness, corrupt_text, expected_violation):
    first_manifest = harness.run_job(harness.build_records(20))
    harness.data_path.write_text(corrupt_text(harness.data_path.read_text()))
    harness.renders_reports = True
    with pytest.raises(SnapshotWithheldError, match=expected_violation) as exception_info:
        harness.run_job()
    snapshot = harness.store.list_snapshots()[-1]
    assert (exception_info.value.exit_status, snapshot.manifest["status"]) == (3, "withheld")
    assert expected_violation in (snapshot.directory / "report.html").read_text()
    assert harness.store.read_latest().night == first_manifest["night"]


@pytest.mark.parametrize("failed_limit", [0, 1])
def test_transient_error_is_retried_after_withheld_or_published_run(harness, monkeypatch, failed_limit):
    with monkeypatch.context() as patch, suppress(SnapshotWithheldError):
        patch.setattr(harness.FakeGenerator, "out_of_memory_ids", ("P1", "P4"))
        harness.run_job(harness.build_records(8), languages="en", limits={"failed": failed_limit})
    assert "MemoryError" in harness.store.list_snapshots()[0].manifest["failures"][0]["reason"]
    harness.run_job(languages="en", limits={"failed": 0})
    assert harness.generated_pairs == [("P1", "en"), ("P4", "en")]
    assert len(harness.read_published_outputs()) == 8


def test_fatal_parse_error_withholds_first_snapshot(harness):
    harness.data_path.write_text(json.dumps(harness.build_records(40), indent=1).replace('"P30"', "P30"))
    with pytest.raises(SnapshotWithheldError, match="is truncated"):
        harness.run_job()


@pytest.mark.parametrize("last_line", ["not JSON", '{"id": "P9", "entity": oops}'])
def test_invalid_untruncated_last_line_is_only_quarantined(harness, last_line):
    harness.data_path.write_text("\n".join([*map(json.dumps, harness.build_records(3)), last_line]))
    assert harness.run_job()["entities"]["failed"] == 1


@pytest.mark.parametrize(("filename", "content"), [("other.jsonl", ""), ("other.csv", "entity,occupation\n")])
def test_empty_file_withholds_only_snapshot_with_deletions(harness, filename, content):
    empty_path = harness.data_path.with_name(filename)
    empty_path.write_text(content)
    data = [str(harness.data_path), str(empty_path)]
    harness.run_job(harness.build_records(3), data=data)
    with pytest.raises(SnapshotWithheldError, match="is empty"):
        harness.run_job(harness.build_records(2), data=data)


def test_truncated_gzip_raises_user_error(harness):
    first_manifest = harness.run_job(harness.build_records(20))
    gzip_path = harness.data_path.with_suffix(".jsonl.gz")
    gzip_path.write_bytes(gzip.compress(harness.data_path.read_bytes())[:-30])
    with pytest.raises(UserError, match="truncated") as exception_info:
        harness.run_job(data=str(gzip_path))
    assert not isinstance(exception_info.value, SnapshotWithheldError)
    assert harness.store.read_latest().night == first_manifest["night"]


def test_outputs_of_withheld_run_are_reused_with_different_input(harness):
    records = harness.build_records(30)
    with pytest.raises(SnapshotWithheldError):
        harness.run_job([*records[1:], "{"], limits={"failed": 0})
    assert harness.store.read_latest() is None
    manifest = harness.run_job(records, prices={"core_hour": 3600})
    assert harness.generated_pairs == [("P0", "en"), ("P0", "hi")]
    assert manifest["texts"]["generated"] == len(harness.read_published_outputs()) == 60
    assert manifest["cost"]["money"] == pytest.approx(manifest["cost"]["core_hours"] * 3600, abs=0.01)
    assert not harness.store.work_directory.exists()


def test_flagged_limit_counts_sentences_overall_and_per_language(harness):
    facts = [["flagged", "1"], ["flagged", "2"], ["born", "3"]]
    records = [record | {"facts": facts} for record in harness.build_records(34)]
    counts = harness.run_job(records)["languages"]["hi"]
    assert (counts["total"], counts["flagged"]) == (34, 34)
    assert (counts["sentences"], counts["flagged_sentences"]) == (102, 68)
    assert counts["flags"] == {"fact_left_out": 34}
    expected_violations = {"flagging": "204 of 204 sentences are", "flagging-hi": "102 sentences in hi"}
    for variant, expected_violation in expected_violations.items():
        harness.set_model_variant(variant)
        with pytest.raises(SnapshotWithheldError, match=expected_violation):
            harness.run_job()
