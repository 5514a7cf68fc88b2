"""Check a GPU machine: run the tests, jobs and benchmarks that use a GPU, and write one results file."""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
DEFAULT_TIMEOUT_SECONDS = 450
POLL_INTERVAL_SECONDS = 0.1
LOG_TAIL_CHARACTERS = 12_000
CHECK_NAMES = ("kernels", "xalign", "xlalign", "night", "zero2")
BENCHMARK_ARGUMENTS = {
    "decode": ["decode.py"],
    "train": ["train.py"],
    "reinforce": ["reinforce.py"],
    "pipeline": ["pipeline.py"],
    "decode-mt5-small": ["decode.py", "--mt5-small"],
    "train-mt5-small": ["train.py", "--mt5-small"],
}
PART_GROUPS = {"checks": CHECK_NAMES, "benchmarks": tuple(BENCHMARK_ARGUMENTS)}
PACKAGE_NAMES = ("torch", "triton", "transformers", "ray", "deepspeed", "ctranslate2", "numba", "pyarrow")
MACHINE_PROBE = """
import json, torch
devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
gpus = [
    {"name": d.name, "memory_gb": round(d.total_memory / 1e9, 1), "capability": f"{d.major}.{d.minor}"}
    for d in (devices if torch.cuda.is_available() else ())
]
print(json.dumps({"cuda": torch.version.cuda, "gpus": gpus}))
"""


@dataclass(frozen=True)
class Part:
    name: str
    command: Sequence[str]
    """Prints its figures as one line that holds a JSON object, and exits with status 0 on success."""
    is_exclusive: bool = False
    """Whether no other part may run concurrently, because this one measures speed."""


class PartProcess:
    """A running part. Its stdout and stderr go to `log_path`."""

    def __init__(self, part: Part, log_path: Path, environment: Mapping[str, str]) -> None:
        self.part, self._log_path, self._start_time = part, log_path, time.monotonic()
        with log_path.open("wb") as log_file:
            self._process = subprocess.Popen(
                part.command,
                cwd=REPOSITORY_ROOT,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=subprocess.STDOUT,
                process_group=0,
            )

    def poll_status(self, timeout_seconds: float) -> str | None:
        """Return the final status, or None if the part is running and is within `timeout_seconds`."""
        if (exit_code := self._process.poll()) is not None:
            return "failed" if exit_code else "passed"
        return "timeout" if time.monotonic() - self._start_time > timeout_seconds else None

    def collect_result(self, status: str) -> dict[str, Any]:
        """Kill the part's remaining processes, and return its entry for the results file."""
        self._kill_processes()
        log = self._log_path.read_text(encoding="utf-8", errors="replace")
        result = {
            "status": status,
            "seconds": round(time.monotonic() - self._start_time, 1),
            "exit_code": self._process.returncode,
            "figures": parse_figures(log),
        }
        return result if status == "passed" else result | {"log_tail": log[-LOG_TAIL_CHARACTERS:]}

    def _kill_processes(self) -> None:
        # Ray workers leave the process group, so the descendants are killed individually too.
        is_running = self._process.poll() is None
        descendants = psutil.Process(self._process.pid).children(recursive=True) if is_running else []
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        for descendant in descendants:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
        self._process.wait()


def parse_figures(log: str) -> dict[str, Any]:
    """Return the last line of `log` that is a JSON object, or an empty dictionary if there is none."""
    for line in reversed(log.splitlines()):
        if line.startswith("{"):
            with suppress(json.JSONDecodeError):
                return dict(json.loads(line))
    return {}


def run_parts(
    parts: Sequence[Part],
    header: Mapping[str, Any],
    results_path: Path,
    log_directory: Path,
    environment: Mapping[str, str],
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
    concurrency: int = 1,
) -> bool:
    """Run `parts` in order, at most `concurrency` at a time, and return whether all of them passed.

    `results_path` is rewritten with `header` and all results whenever a part starts or ends.
    """
    results: dict[str, dict[str, Any]] = {part.name: {"status": "pending"} for part in parts}
    pending = list(parts)
    running: list[PartProcess] = []

    def record_result(name: str, result: dict[str, Any]) -> None:
        results[name] = result
        temporary_path = results_path.with_name(f"{results_path.name}.tmp")
        temporary_path.write_text(json.dumps({**header, "parts": results}, indent=2) + "\n")
        temporary_path.replace(results_path)
        duration = f" after {result['seconds']} s" if "seconds" in result else ""
        print(f"{name}: {result['status']}{duration}", flush=True)

    def can_start(part: Part) -> bool:
        is_exclusive = part.is_exclusive or any(process.part.is_exclusive for process in running)
        return len(running) < (1 if is_exclusive else concurrency)

    results_path.parent.mkdir(parents=True, exist_ok=True)
    log_directory.mkdir(parents=True, exist_ok=True)
    try:
        while pending or running:
            while pending and can_start(pending[0]):
                part = pending.pop(0)
                running.append(PartProcess(part, log_directory / f"{part.name}.log", environment))
                record_result(part.name, {"status": "running"})
            time.sleep(POLL_INTERVAL_SECONDS)
            for process in list(running):
                if status := process.poll_status(timeout_seconds):
                    record_result(process.part.name, process.collect_result(status))
                    running.remove(process)
    except KeyboardInterrupt:
        print("Interrupted.", flush=True)
    finally:
        for process in running:
            record_result(process.part.name, process.collect_result("interrupted"))
    return all(result["status"] == "passed" for result in results.values())


def expand_part_names(names: Sequence[str]) -> list[str]:
    """Return `names` with commas and groups expanded and duplicates removed. No names select all parts."""
    known_names = [*CHECK_NAMES, *BENCHMARK_ARGUMENTS]
    words = " ".join(names).replace(",", " ").split()
    expanded = [name for word in words for name in PART_GROUPS.get(word, [word])]
    if unknown_names := [name for name in expanded if name not in known_names]:
        choices = ", ".join([*known_names, *PART_GROUPS])
        raise ValueError(f"Unknown part: {', '.join(unknown_names)}. The choices are {choices}.")
    return list(dict.fromkeys(expanded)) or known_names


def build_part(name: str, arguments: argparse.Namespace, gpu_count: int) -> Part:
    """Return the part called `name`, with the options in `arguments` passed on to its command."""
    options = ["--rehearse"] if arguments.rehearse else []
    for option, path in (("--model", arguments.model), ("--data", arguments.data)):
        if path:
            options += [option, str(path.resolve())]
    if name in BENCHMARK_ARGUMENTS:
        script, *script_options = BENCHMARK_ARGUMENTS[name]
        command = [sys.executable, f"benchmarks/{script}", *script_options, "--json", *options]
        return Part(name, command, is_exclusive=True)
    if arguments.splits:
        options += ["--splits", str(arguments.splits.resolve())]
    directory = arguments.output_directory.resolve() / name
    options += ["--output-directory", str(directory), "--gpu-count", str(gpu_count)]
    return Part(name, [sys.executable, "benchmarks/gpu_parts.py", name, *options])


def build_environment(is_rehearsal: bool) -> dict[str, str]:
    """Return the parts' environment: offline, on a private Ray, with the repository on `PYTHONPATH`."""
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    import_paths = [str(REPOSITORY_ROOT), *filter(None, [environment.get("PYTHONPATH")])]
    environment.update(PYTHONPATH=os.pathsep.join(import_paths), PYTHONUNBUFFERED="1", HF_HUB_OFFLINE="1")
    environment.update(RAY_USAGE_STATS_ENABLED="0", AWS_EC2_METADATA_DISABLED="true")
    if is_rehearsal:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    return environment


def describe_machine(environment: Mapping[str, str]) -> dict[str, Any]:
    """Return the hardware that PyTorch finds under `environment`."""
    # A subprocess probes, so that this process holds no GPU memory during the benchmarks.
    probe = subprocess.run(
        [sys.executable, "-c", MACHINE_PROBE], env=environment, capture_output=True, text=True
    )
    if probe.returncode:
        sys.exit(f"{sys.executable} could not query the GPUs through PyTorch:\n{probe.stderr}")
    return {
        "platform": platform.platform(),
        "cpu_count": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        **parse_figures(probe.stdout),
    }


def get_versions() -> dict[str, str | None]:
    """Return the versions of Python and of `PACKAGE_NAMES`, with None for a missing package."""
    versions: dict[str, str | None] = {"python": platform.python_version(), **dict.fromkeys(PACKAGE_NAMES)}
    for name in PACKAGE_NAMES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="the parts to run; by default all")
    parser.add_argument("--rehearse", action="store_true", help="run on the CPU, at tiny sizes")
    parser.add_argument("--data", type=Path, help="a corpus; by default the synthetic one")
    parser.add_argument("--splits", type=Path, help="validation and test paragraphs for the xlalign part")
    parser.add_argument("--model", type=Path, help="a model directory for the night and the benchmarks")
    parser.add_argument(
        "--output-directory", type=Path, default=Path("runs/gpu-check"), help="for the runs and the logs"
    )
    parser.add_argument("--results", type=Path, help="by default results.json in the output directory")
    parser.add_argument("--timeout", type=float, default=DEFAULT_TIMEOUT_SECONDS, help="seconds for a part")
    parser.add_argument("--concurrency", type=int, default=1, help="how many checks run at a time")
    arguments = parser.parse_args(argv)
    try:
        arguments.parts = expand_part_names(arguments.parts)
    except ValueError as error:
        parser.error(str(error))
    for name in ("concurrency", "timeout"):
        if getattr(arguments, name) <= 0:
            parser.error(f"--{name} must be positive, but is {getattr(arguments, name)}.")
    for name in ("data", "splits", "model"):
        if (path := getattr(arguments, name)) and not path.exists():
            parser.error(f"--{name} names {path}, which does not exist.")
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    environment = build_environment(arguments.rehearse)
    machine = describe_machine(environment)
    if not (machine["gpus"] or arguments.rehearse):
        sys.exit("PyTorch finds no GPU. To rehearse on the CPU, run `make test-gpu REHEARSE=1`.")
    header = {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "rehearsal": arguments.rehearse,
        "inputs": {name: str(getattr(arguments, name) or "") or None for name in ("data", "splits", "model")},
        "machine": machine,
        "versions": get_versions(),
    }
    parts = [build_part(name, arguments, len(machine["gpus"])) for name in arguments.parts]
    results_path = arguments.results or arguments.output_directory / "results.json"
    log_directory = arguments.output_directory / "logs"
    has_passed = run_parts(
        parts, header, results_path, log_directory, environment, arguments.timeout, arguments.concurrency
    )
    outcome = "All parts passed" if has_passed else "Not all parts passed"
    print(f"{outcome}. The results are in {results_path}, and the logs in {log_directory}.")
    return 0 if has_passed else 1


def raise_interrupt_once(*_: object) -> None:
    """Raise `KeyboardInterrupt`, and ignore later signals: `make` forwards the one that it also received."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    raise KeyboardInterrupt


if __name__ == "__main__":
    signal.signal(signal.SIGINT, raise_interrupt_once)
    signal.signal(signal.SIGTERM, raise_interrupt_once)
    sys.exit(main())
