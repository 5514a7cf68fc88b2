"""The `evaluate` and `compare` commands on run directories, through the CLI."""

import csv
import json
import shutil
from dataclasses import replace

import pytest

from xf2t.data.readers.reader import read_examples
from xf2t.data.records import Output
from xf2t.data.schema import examples_to_table, outputs_to_table
from xf2t.storage import resolve_path

pytestmark = pytest.mark.slow


def write_references_as_outputs(references, path):
    outputs = [
        Output(example.id, example.language, example.entity, example.text, example.sentences)
        for example in references
    ]
    resolve_path(path).write_table(outputs_to_table(outputs))


@pytest.fixture
def oracle_directory(run_directory_copy):
    """A run directory whose outputs equal the references."""
    shutil.rmtree(run_directory_copy / "generate")
    references = read_examples([str(run_directory_copy / "prepare" / "test.parquet")])
    write_references_as_outputs(references, run_directory_copy / "generate" / "part.parquet")
    return run_directory_copy


def test_evaluate_reproduces_the_metrics_of_the_run(run_cli, demo_run):
    expected = json.loads((demo_run.directory / "metrics.json").read_text())
    del expected["plans"]
    assert json.loads(run_cli("evaluate", demo_run.directory, "--json").stdout) == expected


def test_evaluate_reports_contamination_of_the_references(run_cli, demo_run, tmp_path):
    [trusted_example, *_] = read_examples([str(demo_run.directory / "clean.parquet")])
    unseen_examples = list(read_examples([str(demo_run.directory / "prepare" / "test.parquet")]))[:2]
    reworded_example = replace(trusted_example, id="reworded", text="Other words.")
    references = [trusted_example, reworded_example, *unseen_examples]
    references_path, outputs_path = tmp_path / "references.parquet", tmp_path / "out.parquet"
    resolve_path(references_path).write_table(examples_to_table(references))
    write_references_as_outputs(references, outputs_path)
    options = ["--references", references_path, "--model", demo_run.directory / "model", "--json"]
    metrics = json.loads(run_cli("evaluate", outputs_path, *options).stdout)
    assert metrics["leaks"]["trained"] == metrics["leaks"]["trusted"] == {"entities": 0.5, "sentences": 0.25}
    assert any("2 (50.0%) share their entity with the trusted set" in note for note in metrics["notes"])
    for section in (metrics["unseen"], metrics["faithfulness"]["unseen"]):
        assert sum(scores["count"] for scores in section["languages"].values()) == 3


def test_compare_finds_a_significant_improvement(run_cli, demo_run, oracle_directory):
    stdout = run_cli("compare", demo_run.directory, oracle_directory).stdout
    macro_row = next(line for line in stdout.splitlines() if "macro" in line)
    [_, _, oracle_score, difference, *_, p_value] = macro_row.split()
    assert (oracle_score, difference[0]) == ("100.00", "+")
    assert float(p_value) < 0.01


def test_annotations_are_attributed_to_the_correct_run(run_cli, demo_run, oracle_directory, tmp_path):
    form_path, annotations_path = tmp_path / "form.csv", tmp_path / "annotations.csv"
    command = ["compare", demo_run.directory, oracle_directory, "--sheet", form_path]
    run_cli(*command)
    references = read_examples([str(oracle_directory / "prepare" / "test.parquet")])
    reference_texts = {example.text for example in references}
    with (
        form_path.open(encoding="utf-8-sig", newline="") as form_file,
        annotations_path.open("w", encoding="utf-8") as annotations_file,
    ):
        header, *rows = csv.reader(form_file)
        annotated_rows = [[*row[:6], "1" if row[4] in reference_texts else "2", "equal", ""] for row in rows]
        csv.writer(annotations_file).writerows([header, *annotated_rows])
    stdout = run_cli(*command, "--judged", annotations_path).stdout
    percentages = [line.split()[1:4] for line in stdout.splitlines() if line.startswith("all")]
    assert percentages == [["0", "100", "0"], ["0", "0", "100"]]
