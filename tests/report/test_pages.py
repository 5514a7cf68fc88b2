import json
import re
import subprocess
import sys

import pytest
from helpers.report_directories import (
    create_output,
    finish_stage,
    get_paragraphs,
    write_night,
    write_outputs,
    write_run,
    write_sweep,
)

from xf2t.data.readers.reader import read_examples
from xf2t.errors import UserError
from xf2t.metrics.evaluate import compute_metrics
from xf2t.report import pages
from xf2t.report.pages import write_report
from xf2t.report.sweep import SweepView
from xf2t.storage import resolve_path


@pytest.fixture
def directory(tmp_path):
    return resolve_path(tmp_path / "out")


def get_page_text(directory):
    """Return the report's visible text before its script runs."""
    html = re.sub(r"<(script|style).*?</\1>", "", write_report(directory).read_text(), flags=re.S)
    return " ".join(re.sub(r"<[^>]*>", " ", html).split())


def get_entries(directory):
    return json.loads(re.search(r'application/json">(.*?)</script>', write_report(directory).read_text())[1])


def test_run_page_has_scores_curves_phases_and_distributions(directory):
    page_text = get_page_text(write_run(directory))
    for expected in (
        "macro BLEU 100.0",
        "Tamil 100.00 100.00 1",
        "phase 1 phase 2",
        "training 2.000 validation 2.500",
        "samples 0.375",
        "1 1 500 – 17.5 2 31 400 – 12.5",
        "length and the mean",
        "planted_noise and the mean",
        "All 12 texts.",
    ):
        assert expected in page_text


@pytest.mark.parametrize("overlap_count", [0, 1])
def test_unseen_scores_appear_only_with_overlap(directory, overlap_count):
    references = list(read_examples([str(write_run(directory) / "prepare" / "test.parquet")]))
    metrics = compute_metrics(
        map(create_output, references), references, is_in_training=references[:overlap_count].__contains__
    )
    (directory / "metrics.json").write_json(metrics)
    assert ("Without the texts that have a sentence seen" in get_page_text(directory)) == bool(overlap_count)


@pytest.mark.slow
def test_s3_report_equals_local_report(directory, s3):
    remote = s3 / directory.name
    remote.write_files(write_run(directory).read_files())
    assert str(write_report(remote)) == f"{remote}/report.html"
    assert (remote / "report.html").read_text() == write_report(directory).read_text()


@pytest.mark.slow
def test_report_imports_neither_torch_nor_ray(directory):
    program = (
        "import sys; from xf2t.report.pages import write_report; from xf2t.storage import resolve_path;"
        "write_report(resolve_path(sys.argv[1])); assert not {'torch', 'ray'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, str(write_run(directory))], check=True)


def test_outputs_without_facts_take_them_from_test_split(directory):
    expected = get_entries(write_run(directory))
    for shard in directory.glob("generate/*/*.parquet"):
        shard.write_table(shard.read_table().drop_columns(["facts", "left_out"]))
    assert get_entries(directory) == expected
    assert {build_entry["reference"] for build_entry in expected} == {
        example.text for example in get_paragraphs("test")
    }
    assert "stored without their facts" not in get_page_text(directory)
    assert "stored without their facts" in get_page_text(directory / "generate")


def test_unfinished_run_shows_partial_curves(directory):
    write_run(directory)
    for name in ("metrics.json", "generate", "reinforce", "train/manifest.json"):
        (directory / name).remove()
    page_text = get_page_text(directory)
    assert "has not finished" in page_text and "training 2.000" in page_text and "BLEU" not in page_text


def test_outdated_stages_are_hidden(directory):
    (write_run(directory) / "metrics.json").remove()
    finish_stage(directory, "train", ["score/length"], steps=70)
    page_text = get_page_text(directory)
    assert "training 2.000" in page_text and "Reward" not in page_text and "12 texts" not in page_text


def test_classifier_run_shows_classifier_metrics(directory):
    metrics = {"cases": 40, "auc": 0.875, "weighted_f1": 0.75}
    (directory / "job.yaml").write_text("task: coverage\n")
    (directory / "prepare/.started").write_text("")
    languages = {"hi": metrics | {"auc": None}}
    (directory / "metrics.json").write_json(
        {"overall": metrics, "languages": languages, "left_out": 2, "threshold": 0.5}
    )
    page_text = get_page_text(directory)
    assert "coverage classifier" in page_text and "Hindi 40 – 0.750 All languages 40 0.875 0.750" in page_text


def test_sweep_ranks_finished_trials_first_and_shows_errors(directory):
    sweep = SweepView.from_directory(write_sweep(directory))
    assert [trial["number"] for trial in sweep.trials] == [3, 5, 1, 2, 4]
    assert [chart.rows for chart in sweep.effects] == [
        {"annealing": [14.5, 12.0], "none": [11.0]},
        {"0.001": [11.0], "0.002": [12.0], "0.003": [14.5]},
    ]
    for page_text in (get_page_text(directory), get_page_text(write_run(directory))):
        assert "3 annealing 0.003 14.50 29.00 1 min 15 s best" in page_text
        assert "Trial 2: The loss is &lt;nan&gt;." in page_text


def test_sweep_without_finished_trial_shows_notice(directory):
    record = (write_sweep(directory) / "sweep.json").read_json()
    (directory / "sweep.json").write_json(record | {"best": None, "trials": record["trials"][1:2]})
    assert "No trial has finished" in get_page_text(directory)


def test_large_snapshot_has_exact_totals_and_describes_sample(directory, monkeypatch):
    monkeypatch.setattr(pages, "MAX_SCANNED_TEXTS", 24)
    monkeypatch.setattr("xf2t.report.outputs.MAX_SAMPLE_TEXTS", 15)
    shards = [
        [create_output(example, id=str(shard)) for example in get_paragraphs("test")] for shard in range(5)
    ]
    page_text = get_page_text(write_night(directory, shards))
    assert "All languages 60 60 60 0 0" in page_text
    assert re.search("A sample of 15 of the 60 texts: .* among 24 taken at random", page_text)


def test_withheld_snapshot_shows_reason(directory):
    failure = {"id": None, "place": "facts.csv, line 3", "reason": "No entity.", "kept": False}
    page_text = get_page_text(
        write_night(directory, [], withheld=["All records failed."], failures=[failure])
    )
    assert re.search("withheld.* All records failed.* facts.csv, line 3 No entity", page_text)


def test_nightly_directory_resolves_to_latest_snapshot(directory):
    night = write_night(directory / "nights/2027-01-02T031500Z", [])
    (directory / "latest").write_json({"night": night.name})
    assert write_report(directory) == night / "report.html"


def test_diff_words_labels_spans():
    assert list(pages.diff_words("She is a poet.", "She was a poet. She died.")) == [
        ("kept", "She"),
        ("removed", "is"),
        ("added", "was"),
        ("kept", "a poet."),
        ("added", "She died."),
    ]


def test_generate_directory_shows_whether_it_is_finished(directory):
    write_outputs(directory, list(map(create_output, get_paragraphs("test"))))
    assert "not all written yet" in get_page_text(directory)
    finish_stage(directory.parent, directory.name)
    assert "not all written yet" not in get_page_text(directory) and len(get_entries(directory)) == 12


def test_unknown_directory_is_rejected_and_unchanged(directory):
    with pytest.raises(UserError, match="does not exist"):
        write_report(directory)
    (directory / "job.yaml").write_text("data: facts.csv\n")
    with pytest.raises(UserError, match="nothing to report on"):
        write_report(directory)
    assert directory.list_children() == [directory / "job.yaml"]
