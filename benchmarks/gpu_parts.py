"""Run one of the checks of `gpu_check.py`, and print its figures as a line of JSON."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any
from xml.etree import ElementTree

import pyarrow.parquet as parquet

from xf2t.corpus.synthetic import synthetic_corpus
from xf2t.data.readers.reader import read_examples
from xf2t.data.records import Example
from xf2t.data.schema import examples_to_table

GPU_TEST_FILES = (
    "tests/training/test_deepspeed_engine.py",
    "tests/kernels/test_triton_kernels.py",
    "tests/training/test_checkpoint_migration.py",
    "tests/training/test_trainer.py",
    "tests/training/test_reinforce.py",
    "tests/decoding/test_constraints.py",
    "tests/decoding/test_confidence.py",
    "tests/generation/test_generator.py",
)
"""The test files that use CUDA where it is available, and download nothing."""
OFFLINE_OVERRIDES = ("score.similarity=corpus", "evaluate.similarity=corpus")
REHEARSAL_OVERRIDES = (
    "model.pieces=800",
    "model.width=32",
    "model.heads=1",
    "model.feed_forward=64",
    "model.encoder_layers=1",
    "model.decoder_layers=1",
    "train.steps=20",
    "train.batch_tokens=1000",
    "train.warmup_steps=2",
    "train.checkpoint_every=10",
)
REHEARSAL_GPU_COUNT = 2
MIN_SYNTHETIC_BLEU = 10.0
"""A model that learns the synthetic corpus scores several times this, and a broken one about 0."""
RAY_LOG_TAIL_CHARACTERS = 4000


def check_kernels(arguments: argparse.Namespace) -> None:
    """Run `GPU_TEST_FILES`, and print the number of tests and the names of those that failed."""
    report_path = arguments.output_directory / "junit.xml"
    command = [sys.executable, "-m", "pytest", "--quiet", "--tb=short", f"--junit-xml={report_path}"]
    command += [f"--basetemp={arguments.output_directory / 'tmp'}", "--durations=5", *GPU_TEST_FILES]
    if arguments.rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
    else:
        command += ["--numprocesses=4", "--dist=loadfile"]
    exit_code = subprocess.run(command).returncode
    if report_path.exists():
        cases = list(ElementTree.parse(report_path).iter("testcase"))
        failures = {
            f"{case.get('classname')}::{case.get('name')}": child.get("message", "")[:500]
            for case in cases
            for child in case
            if child.tag in ("failure", "error")
        }
        skipped_count = sum(case.find("skipped") is not None for case in cases)
        print_figures({"test_count": len(cases), "skipped_count": skipped_count, "failures": failures})
    sys.exit(exit_code)


def check_xalign(arguments: argparse.Namespace) -> None:
    # This many steps are enough for training to choose `torch.compile`, as the full recipe does.
    run_recipe("jobs/xalign.yaml", ["train.steps=2400", "train.checkpoint_every=1200"], arguments)


def check_xlalign(arguments: argparse.Namespace) -> None:
    overrides = ["train.steps=400", "train.checkpoint_every=200"]
    if arguments.rehearse:
        overrides += ["planner.epochs=1", "reinforce.steps=2", "reinforce.batch_tokens=200"]
    else:
        overrides += ["planner.epochs=2", "reinforce.steps=20", "reinforce.checkpoint_every=10"]
    if arguments.splits:
        overrides.append(f"splits={arguments.splits}")
    run_recipe("jobs/xlalign.yaml", overrides, arguments)


def check_zero2(arguments: argparse.Namespace) -> None:
    """Train under ZeRO 2, with one worker for each GPU."""
    worker_count = REHEARSAL_GPU_COUNT if arguments.rehearse else arguments.gpu_count
    overrides = ["train.zero=2", f"train.workers={worker_count}", "train.optimizer=adamw"]
    overrides += ["train.steps=400", "train.checkpoint_every=200", "train.learning_rate=1e-3"]
    run_recipe("jobs/xalign.yaml", overrides, arguments)


def check_night(arguments: argparse.Namespace) -> None:
    """Publish a first night, and then a second in which 1% of the entities have changed."""
    from harness import ensure_model_directory

    from xf2t.models.bundle import ModelBundle

    model_directory = ensure_model_directory(arguments)
    languages = ModelBundle.load(model_directory).metadata.languages
    corpus = read_examples([arguments.data]) if arguments.data else synthetic_corpus()
    entities = [
        Example(id=str(index), entity=example.entity, facts=example.facts)
        for index, example in enumerate(islice(corpus, 20 if arguments.rehearse else 4000))
    ]
    changed_entities = [replace(entity, entity=f"{entity.entity} Rao") for entity in entities[::100]]
    unchanged_entities = [entity for index, entity in enumerate(entities) if index % 100]
    data_path, archive_directory = (arguments.output_directory / name for name in ("data.parquet", "run"))
    overrides = [f"model={model_directory}", f"data={data_path}", f"languages={','.join(languages)}"]
    overrides += ["device=gpu", "limits.flagged=1"]
    figures = {}
    for name, records in (("first", entities), ("second", changed_entities + unchanged_entities)):
        parquet.write_table(examples_to_table(records), data_path)
        run_job("jobs/nightly.yaml", overrides, archive_directory, arguments.rehearse)
        night_name = read_json(archive_directory / "latest")["night"]
        manifest = read_json(archive_directory / "nights" / night_name / "manifest.json")
        figures[name] = {key: manifest[key] for key in ("status", "entities", "texts", "cost")}
        print_figures(figures)


def run_recipe(job_path: str, overrides: Sequence[str], arguments: argparse.Namespace) -> None:
    """Run the job at `job_path` with `overrides`, and print its test scores and each stage's seconds."""
    data_path = arguments.data or arguments.output_directory / "synthetic.parquet"
    if not arguments.data:
        parquet.write_table(
            examples_to_table(build_scored_corpus(40 if arguments.rehearse else 1200)), data_path
        )
    overrides = [f"data={data_path}", *OFFLINE_OVERRIDES, *overrides]
    if arguments.rehearse:
        overrides += REHEARSAL_OVERRIDES
    run_directory = arguments.output_directory / "run"
    run_job(job_path, overrides, run_directory, arguments.rehearse)
    scores = read_json(run_directory / "metrics.json")["macro"]
    manifests = {path.parent.name: read_json(path) for path in run_directory.glob("*/manifest.json")}
    stage_seconds = {name: manifest["seconds"] for name, manifest in manifests.items()}
    training = {key: value for key, value in manifests["train"].items() if key != "depends_on"}
    print_figures({"macro": scores, "stage_seconds": stage_seconds, "train": training})
    if not (arguments.data or arguments.rehearse) and scores["bleu"] < MIN_SYNTHETIC_BLEU:
        sys.exit(f"Macro BLEU is {scores['bleu']}, but at least {MIN_SYNTHETIC_BLEU} was expected.")


def run_job(job_path: str, overrides: Sequence[str], run_directory: Path, is_rehearsal: bool) -> None:
    """Run `xf2t run` into `run_directory`. If it fails, print the end of Ray's log and exit."""
    command = [sys.executable, "-m", "xf2t", "run", job_path, *overrides, f"out={run_directory}"]
    environment = dict(os.environ)
    if is_rehearsal:
        resources = {"CPU": 2 * REHEARSAL_GPU_COUNT, "GPU": REHEARSAL_GPU_COUNT}
        environment |= {"RAY_OVERRIDE_RESOURCES": json.dumps(resources), "XF2T_SIMULATE_GPUS": "1"}
        environment.pop("CUDA_VISIBLE_DEVICES", None)  # Ray rejects more GPUs than this variable lists.
    print(*command)
    if exit_code := subprocess.run(command, env=environment).returncode:
        for log_path in run_directory.glob("logs/*.log"):
            print(
                f"The end of {log_path}:\n{log_path.read_text(errors='replace')[-RAY_LOG_TAIL_CHARACTERS:]}"
            )
        sys.exit(f"{job_path} failed with exit code {exit_code}.")


def build_scored_corpus(entity_count: int) -> list[Example]:
    """Return the synthetic corpus with a `coverage_score`, as XAlign has. Noisy sentences score lower."""
    random = Random(0)
    return [
        replace(
            example, scores={"coverage_score": (1 - example.scores["planted_noise"] + random.random()) / 2}
        )
        for example in synthetic_corpus(entity_count)
    ]


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def print_figures(figures: dict[str, Any]) -> None:
    print(json.dumps(figures), flush=True)


CHECKS = {
    "kernels": check_kernels,
    "xalign": check_xalign,
    "xlalign": check_xlalign,
    "night": check_night,
    "zero2": check_zero2,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=CHECKS)
    parser.add_argument("--output-directory", type=Path, required=True)
    parser.add_argument("--gpu-count", type=int, required=True)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--data")
    parser.add_argument("--splits")
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    # A job would skip the stages that an earlier check had finished.
    shutil.rmtree(arguments.output_directory / "run", ignore_errors=True)
    (arguments.output_directory / "junit.xml").unlink(missing_ok=True)
    CHECKS[arguments.name](arguments)


if __name__ == "__main__":
    main()
