"""Tests of the commands that do not start Ray."""

import json
import subprocess
import sys

import pytest

from xf2t.storage import resolve_path

pytestmark = pytest.mark.slow

RECORD = {"entity": "Asha Rao", "facts": [{"predicate": "occupation", "object": "poet"}]}


@pytest.fixture
def run_cli(tmp_path):
    """Return a function that runs a command line in a directory with a job file and two records."""

    def format_record(record_id, language, text):
        return json.dumps(RECORD | {"id": record_id, "language": language, "text": text}) + "\n"

    (tmp_path / "job.yaml").write_text("data: hi.jsonl\nout: run\n")
    (tmp_path / "hi.jsonl").write_text(format_record("a", "hi", "आशा राव एक कवि हैं।"))
    (tmp_path / "en.jsonl").write_text(format_record("b", "en", "Asha Rao is a poet."))

    def run_command(command, *python_options):
        arguments = [sys.executable, *python_options, "-m", "xf2t", *command.split()]
        return subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)

    return run_command


@pytest.mark.parametrize(
    "command", ["--help", "show hi.jsonl", "run job.yaml --dry-run", "run job.yaml sed=1"]
)
def test_lightweight_commands_import_no_heavy_libraries(run_cli, command):
    imported = {
        line.rpartition("|")[2].strip() for line in run_cli(command, "-Ximporttime").stderr.splitlines()
    }
    assert imported & {"typer", "ray", "torch", "transformers", "pandas"} == {"typer"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run missing.yaml", "missing.yaml"),
        ("run job.yaml sed=1", "Did you mean 'seed'?"),
        ("run job.yaml data=missing", "missing"),
        ("run job.yaml out=en.jsonl", "did not write"),
        ("run job.yaml out=en.jsonl/run", "Cannot write"),
        ("show missing.jsonl", "missing.jsonl"),
        ("show hi.jsonl --language xx", "xx"),
        ("generate . hi.jsonl", "model"),
        ("generate . hi.jsonl --all-facts --max-facts 3", "contradict"),
        ("prepare . --out here", "the input"),
        ("show hi.jsonl --labels missing.csv", "missing.csv"),
        ("tune job.yaml", "no `tune:` section"),
        ("nights .", "no nights"),
        ("evaluate hi.jsonl", "--references"),
        ("report gs://bucket/run", "s3://"),
    ],
)
def test_user_error_prints_one_line_exits_2_and_writes_nothing(run_cli, tmp_path, command, message):
    initial_paths = set(tmp_path.iterdir())
    result = run_cli(command)
    assert (result.returncode, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert message in line
    assert set(tmp_path.iterdir()) == initial_paths


def test_dry_run_prints_job_file_and_planned_stages(run_cli, tmp_path):
    resolved_yaml = run_cli("run job.yaml train.steps=12 --dry-run").stdout
    assert "steps: 12" in resolved_yaml
    assert "# train: run" in resolved_yaml
    (tmp_path / "resolved.yaml").write_text(resolved_yaml)
    assert run_cli("run resolved.yaml --dry-run").stdout == resolved_yaml
    assert not (tmp_path / "run").exists()


def test_show_prints_valid_rows_and_reports_all_invalid_rows(run_cli, tmp_path):
    (tmp_path / "mixed.jsonl").write_text(
        f'{json.dumps(RECORD)}\n{{"entity": "A"}}\n{{\n{json.dumps(RECORD)}\n'
    )
    result = run_cli("show mixed.jsonl")
    assert [json.loads(line)["entity"] for line in result.stdout.splitlines()] == ["Asha Rao"] * 2
    assert (result.returncode, result.stderr.count("mixed.jsonl")) == (2, 2)


def test_evaluate_accepts_multiple_references(run_cli, tmp_path):
    records = [json.loads((tmp_path / f"{code}.jsonl").read_text()) for code in ("hi", "en")]
    outputs = [{key: record[key] for key in ("id", "language", "text")} for record in records]
    (tmp_path / "out.jsonl").write_text("\n".join(map(json.dumps, outputs)))
    table = run_cli("evaluate out.jsonl --references hi.jsonl en.jsonl").stdout
    bleu = {row[0]: row[1] for row in map(str.split, table.splitlines()[1:5])}
    assert bleu == dict.fromkeys(("en", "hi", "macro", "weighted"), "100.00")


def test_closed_stdout_pipe_exits_0_without_error_output(tmp_path):
    (tmp_path / "many.jsonl").write_text(f"{json.dumps(RECORD)}\n" * 5000)
    command = [sys.executable, "-m", "xf2t", "show", tmp_path / "many.jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"Asha Rao" in process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_locked_directory_exits_4(run_cli, tmp_path):
    with resolve_path(tmp_path / "out").lock_directory("prepare"):
        assert run_cli("prepare hi.jsonl --out out").returncode == 4
