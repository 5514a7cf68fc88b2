"""Helpers for the tests that open what a release stored. They import nothing from xf2t."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow.dataset

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "release_461fb04"


def run_xf2t(*arguments):
    """Run the command line in the working directory, assert exit status 0, and return the process."""
    command = [sys.executable, "-m", "xf2t", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result


def get_job_arguments(run_name):
    """Return the arguments of `xf2t run` for the stored run `run_name`, whose job file has absolute paths."""
    return [
        f"{run_name}/job.yaml",
        f"out={run_name}",
        f"data={run_name}/synthetic.parquet",
        f"score.noise.trusted={run_name}/clean.parquet",
    ]


def preview_job(*arguments):
    """Return the `# key: value` lines of `xf2t run --dry-run` as a dict, such as the action of each stage."""
    lines = run_xf2t("run", *arguments, "--dry-run").stdout.splitlines()
    return dict(line.removeprefix("# ").split(": ", 1) for line in lines if line.startswith("# "))


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def read_rows(directory):
    """Return the Parquet rows under `directory` by `(id, language)`."""
    files = sorted(map(str, Path(directory).rglob("*.parquet")))
    return {
        (row["id"], row.get("language")): row for row in pyarrow.dataset.dataset(files).to_table().to_pylist()
    }


def get_key_paths(value):
    """Return the path of every key in the JSON `value`, as tuples. List indices are omitted."""
    if isinstance(value, list):
        return {path for item in value for path in get_key_paths(item)}
    if isinstance(value, dict):
        return {(key, *path) for key, item in value.items() for path in {(), *get_key_paths(item)}}
    return set()


def assert_keys_retained(actual, expected):
    """Assert that the JSON `actual` has every key of `expected`. A later release may add keys."""
    assert get_key_paths(expected) - get_key_paths(actual) == set()


def get_modification_times(directory, pattern):
    times = {path: path.stat().st_mtime_ns for path in Path(directory).glob(pattern)}
    assert times, f"No file in {directory} matches {pattern}."
    return times
