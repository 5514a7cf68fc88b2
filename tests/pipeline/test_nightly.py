"""An end-to-end nightly job through the CLI, with a real model on Ray. The unit tests are in nightly/."""

import json
import os
from pathlib import Path

import pytest

from xf2t.data.readers.reader import read_outputs
from xf2t.data.writers import output_to_json

pytestmark = pytest.mark.slow

JOB_PATH = Path(__file__).parents[2] / "jobs" / "nightly.yaml"


def test_snapshot_matches_generate_command_and_rerun_imports_neither_torch_nor_ray(
    run_cli, demo_run, facts_path, tmp_path, ray_cluster_env
):
    model_directory, output_directory = demo_run.directory / "model", tmp_path / "out"
    generate_arguments = [model_directory, facts_path, "--languages", "all", "--precision", "fp32"]
    expected_lines = run_cli("generate", *generate_arguments).stdout.splitlines()
    with facts_path.open("a") as file:
        print(json.dumps({"entity": "Too long " * 3000, "facts": [["occupation", "poet"]]}), file=file)
    paths = [f"model={model_directory}", f"data={facts_path}", f"out={output_directory}"]
    command = ["run", JOB_PATH, *paths, "generate.precision=fp32"]

    assert "withheld" in run_cli(*command, "limits.failed=0", expected_status=3, env=ray_cluster_env).stderr
    result = run_cli(*command, "limits.flagged=1", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    import_log = result.stderr + "".join(path.read_text() for path in output_directory.glob(".logs/*/*"))
    imported_modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert not imported_modules & {"torch", "ray"}
    assert "failed    1" in result.stdout

    texts_directory = run_cli("nights", output_directory, "--latest").stdout.strip()
    actual_lines = [
        json.dumps(output_to_json(output), ensure_ascii=False) for output in read_outputs([texts_directory])
    ]
    assert len(actual_lines) == 36
    assert sorted(actual_lines) == sorted(expected_lines)
