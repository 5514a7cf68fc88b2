"""The runner behind `make test-gpu`, with short Python commands as its parts."""

import importlib.util
import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

REPOSITORY_ROOT = Path(__file__).parents[1]


def import_benchmark(name):
    specification = importlib.util.spec_from_file_location(name, REPOSITORY_ROOT / f"benchmarks/{name}.py")
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


gpu_check = import_benchmark("gpu_check")


def create_part(name, source, is_exclusive=False):
    return gpu_check.Part(name, [sys.executable, "-S", "-u", "-c", source], is_exclusive)


def run_parts(directory, parts, **options):
    results_path = directory / "results.json"
    has_passed = gpu_check.run_parts(parts, {}, results_path, directory, os.environ, **options)
    return has_passed, json.loads(results_path.read_text())["parts"]


def test_failed_part_does_not_stop_later_parts(tmp_path):
    parts = [
        create_part("first", "print('x' * 50_000); raise SystemExit('out of memory')"),
        create_part("second", """print('{"ratio": 1}\\n{"ratio": 2.5}\\n{not JSON')"""),
    ]
    has_passed, results = run_parts(tmp_path, parts)
    assert not has_passed
    assert (results["first"]["status"], results["first"]["exit_code"]) == ("failed", 1)
    assert results["first"]["log_tail"].endswith("out of memory\n")
    assert len(results["first"]["log_tail"]) == gpu_check.LOG_TAIL_CHARACTERS
    assert (results["second"]["status"], results["second"]["figures"]) == ("passed", {"ratio": 2.5})
    assert "log_tail" not in results["second"]


@pytest.mark.slow
def test_timeout_kills_descendants_and_keeps_figures(tmp_path):
    source = (
        "import subprocess; child = subprocess.Popen(['sleep', '60'], start_new_session=True);"
        """print('{"pid": %d}' % child.pid); child.wait()"""
    )
    has_passed, results = run_parts(tmp_path, [create_part("slow", source)], timeout_seconds=2)
    assert not has_passed
    assert results["slow"]["status"] == "timeout"
    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(results["slow"]["figures"]["pid"])
        with suppress(psutil.TimeoutExpired):
            child.wait(2)
        assert child.status() == psutil.STATUS_ZOMBIE


def test_results_are_current_and_exclusive_part_runs_alone(tmp_path):
    def create_observer(name, is_exclusive=False):
        """Return a part whose figures are all parts' statuses, once the results file has it as running."""
        source = f"""
import json, os
path, statuses = {str(tmp_path / "results.json")!r}, {{}}
while statuses.get({name!r}) != "running":
    if os.path.exists(path):
        statuses = {{name: part["status"] for name, part in json.load(open(path))["parts"].items()}}
print(json.dumps(statuses))
"""
        return create_part(name, source, is_exclusive)

    parts = [create_observer("a"), create_observer("b"), create_observer("c", True), create_observer("d")]
    has_passed, results = run_parts(tmp_path, parts, concurrency=4)
    assert has_passed
    assert results["b"]["figures"]["a"] == "running"
    assert results["c"]["figures"] == {"a": "passed", "b": "passed", "c": "running", "d": "pending"}


def test_interrupt_records_running_part(tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(gpu_check.PartProcess, "poll_status", raise_interrupt)
    parts = [create_part(name, "import time; time.sleep(60)") for name in ("first", "second")]
    has_passed, results = run_parts(tmp_path, parts)
    assert not has_passed
    assert [result["status"] for result in results.values()] == ["interrupted", "pending"]


def test_part_names_expand():
    assert gpu_check.expand_part_names(["night,decode", "night"]) == ["night", "decode"]
    assert gpu_check.expand_part_names([]) == gpu_check.expand_part_names(["checks", "benchmarks"])


@pytest.mark.parametrize(
    ("argv", "expected_message"),
    [
        (["nihgt"], "Unknown part: nihgt"),
        (["--concurrency=0"], "--concurrency must be positive"),
        (["--data=missing-corpus"], "missing-corpus, which does not exist"),
    ],
)
def test_invalid_arguments_are_rejected(argv, expected_message, capsys):
    with pytest.raises(SystemExit):
        gpu_check.main(argv)
    assert expected_message in capsys.readouterr().err


def test_machine_without_gpu_fails(monkeypatch):
    monkeypatch.setattr(gpu_check, "describe_machine", lambda _: {"gpus": []})
    with pytest.raises(SystemExit, match="no GPU"):
        gpu_check.main([])


def test_kernels_part_lists_every_test_file_that_uses_cuda():
    expected = {
        str(path.relative_to(REPOSITORY_ROOT))
        for path in REPOSITORY_ROOT.glob("tests/*/**/test_*.py")
        if re.search(r"torch\.cuda\.is_available\(\)", path.read_text())
    }
    listed = set(import_benchmark("gpu_parts").GPU_TEST_FILES)
    assert expected <= listed
    assert all((REPOSITORY_ROOT / path).exists() for path in listed)
