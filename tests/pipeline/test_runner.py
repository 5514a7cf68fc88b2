"""End-to-end jobs, through the CLI."""

import json
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import psutil
import pytest
from helpers.local_ray import get_command_line
from helpers.paragraph_corpus import build_paragraph_corpus
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from xf2t.corpus.synthetic import synthetic_corpus
from xf2t.data.readers.reader import read_examples
from xf2t.data.schema import examples_to_table
from xf2t.distributed.checkpoints import read_last_metrics
from xf2t.storage import resolve_path
from xf2t.text.languages import LANGUAGES

pytestmark = pytest.mark.slow

FINAL_STEP = 48


@pytest.fixture
def rerun_job(run_cli, run_directory_copy, ray_cluster_env):
    """A function that runs the demo's job with overrides in `run_directory_copy`, on the shared cluster."""
    job_path = run_directory_copy / "job.yaml"
    return partial(run_cli, "run", job_path, f"out={run_directory_copy}", env=ray_cluster_env)


def read_weights(run_directory, model_subdirectory="model"):
    return (run_directory / model_subdirectory / "model.safetensors").read_bytes()


def list_checkpoints(run_directory):
    return set(run_directory.glob("train/checkpoints/step-*"))


def read_validation_steps(run_directory):
    """Return the step of each `validation_loss` event in the TensorBoard logs."""
    log_directory = run_directory / "train" / "tensorboard"
    events = EventAccumulator(str(log_directory), purge_orphaned_data=False).Reload()
    return [event.step for event in events.Scalars("validation_loss")]


def start_driver(run_directory):
    """Start the job of `run_directory` in the background, without its `reinforce` stage."""
    arguments = ["run", run_directory / "job.yaml", f"out={run_directory}", "reinforce=null"]
    # A shell's background jobs ignore SIGINT, and the driver would inherit that from pytest.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return psutil.Popen(
        [sys.executable, "-m", "xf2t", *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=restore_sigint,
    )


def wait_for_checkpoint(driver, run_directory):
    """Wait until a new checkpoint or the final one is committed, and return the descendants of `driver`."""

    def read_last_step():
        metrics = read_last_metrics(resolve_path(run_directory / "train" / "checkpoints"))
        return metrics["step"] if metrics else 0

    previous_step = read_last_step()
    while read_last_step() == previous_step != FINAL_STEP:
        assert driver.poll() is None, driver.stderr.read()
        time.sleep(0.02)
    return driver.children(recursive=True)


def wait_for_exit(processes, timeout_seconds):
    """Wait for `processes` to exit, and return those that are still alive after `timeout_seconds`."""

    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + timeout_seconds
    while (alive_processes := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return alive_processes


def filter_by_title(processes, substring):
    return [process for process in processes if substring in " ".join(get_command_line(process))]


def test_demo_covers_every_language_and_reports_that_it_is_synthetic(demo_run):
    directory, result = demo_run.directory, demo_run.result
    metrics = json.loads((directory / "metrics.json").read_text())
    assert set(metrics["languages"]) == set(LANGUAGES)
    assert all(f"({code})\n  facts " in result.stdout for code in LANGUAGES)
    assert "synthetic" in result.stdout
    assert "planted noise with an AUC of 0." in result.stdout
    assert set(metrics["leaks"]) == {"trained", "trusted", "coverage"}
    assert "INFO" not in result.stderr
    assert "INFO" in (directory / "logs" / "ray.log").read_text()
    assert read_validation_steps(directory) == list(range(6, FINAL_STEP + 1, 6))
    assert len(list_checkpoints(directory)) == 1


def test_finished_run_is_skipped_after_being_moved(run_cli, run_directory_copy):
    log_path = run_directory_copy / "logs" / "ray.log"
    original_log = log_path.read_text()
    result = run_cli("run", run_directory_copy / "job.yaml", f"out={run_directory_copy}")
    assert all(line.endswith("finished earlier") for line in result.stderr.splitlines())
    assert "weighted" in result.stdout
    assert log_path.read_text() == original_log


def test_resume_reproduces_weights_after_worker_death_sigint_and_sigkill(demo_run, run_directory_copy):
    directory = run_directory_copy
    shutil.rmtree(directory / "train")
    shutil.rmtree(directory / "model")

    processes = wait_for_checkpoint(driver := start_driver(directory), directory)
    [worker] = filter_by_title(processes, "RayTrainWorker")
    worker.kill()
    assert wait_for_exit([worker], timeout_seconds=10) == []

    processes = wait_for_checkpoint(driver, directory)
    driver.send_signal(signal.SIGINT)
    _, stderr = driver.communicate(timeout=120)
    assert driver.returncode == 130
    assert "Traceback" not in stderr
    assert wait_for_exit(processes, timeout_seconds=10) == []

    processes = wait_for_checkpoint(driver := start_driver(directory), directory)
    driver.kill()
    driver.communicate()
    # Ray's two agent processes do exit, but only after a minute of trying to report the failure.
    for agent in filter_by_title(wait_for_exit(processes, timeout_seconds=3), "Agent"):
        agent.kill()
    assert wait_for_exit(processes, timeout_seconds=30) == []
    assert not (directory / "model").exists()

    driver = start_driver(directory)
    _, stderr = driver.communicate(timeout=600)
    assert driver.returncode == 0, stderr
    assert read_weights(directory) == read_weights(demo_run.directory, "train/model")
    assert read_validation_steps(directory).count(6) <= 1, "training restarted instead of resuming"


def test_divergence_fails_without_retries_and_keeps_the_previous_model(
    rerun_job, demo_run, run_directory_copy
):
    result = rerun_job("train.learning_rate=1e30", "train.embedding_rate=1e30", expected_status=2)
    assert "loss" in result.stderr.splitlines()[-1]
    assert "RETRY" not in (run_directory_copy / "logs" / "ray.log").read_text()
    assert read_weights(run_directory_copy) == read_weights(demo_run.directory)
    assert not (run_directory_copy / "metrics.json").exists()


def test_changed_settings_retrain_and_reinforce_on_two_zero_workers(rerun_job, demo_run, run_directory_copy):
    rerun_job("train.workers=2", "train.zero=2", "train.optimizer=adamw", "train.steps=8")
    assert read_validation_steps(run_directory_copy) == [6, 8]
    assert read_weights(run_directory_copy, "train/model") != read_weights(demo_run.directory, "train/model")
    manifest = json.loads((run_directory_copy / "reinforce" / "manifest.json").read_text())
    assert manifest["last_checkpoint"]["all"]["step"] == 2
    assert (run_directory_copy / "metrics.json").exists()


def test_paragraph_job_adopts_external_splits_and_trains_per_language(
    rerun_job, run_directory_copy, tmp_path
):
    corpus = synthetic_corpus(120)
    data_path, splits_path = tmp_path / "data.parquet", tmp_path / "splits.parquet"
    resolve_path(data_path).write_table(
        examples_to_table(replace(example, split="train") for example in corpus)
    )
    resolve_path(splits_path).write_table(examples_to_table(build_paragraph_corpus(120)))
    overrides = (
        "languages=hi,ta train.languages=apart train.steps=5 reinforce=null score.scores=[] "
        "train.curriculum.score=planted_noise train.prompt_score=null"
    )
    rerun_job(f"data={data_path}", f"splits={splits_path}", *overrides.split())

    weight_paths = run_directory_copy.glob("model/*/model.safetensors")
    assert sorted(path.parent.name for path in weight_paths) == ["hi", "ta"]
    metrics = json.loads((run_directory_copy / "metrics.json").read_text())
    assert {code: row["count"] for code, row in metrics["languages"].items()} == {"hi": 3, "ta": 3}
    assert metrics["leaks"] == {"trained": {"entities": 0, "sentences": 0}}
    held_out_qids = {example.qid for example in corpus if example.split != "train"}
    train_qids = {
        example.qid for example in read_examples([str(run_directory_copy / "prepare/train.parquet")])
    }
    assert train_qids and not train_qids & held_out_qids


def test_train_on_all_uses_every_row_of_mixed_files(rerun_job, run_directory_copy, tmp_path):
    rows = [example for example in synthetic_corpus(120) if example.language in ("hi", "ta")]
    unscored_rows = [replace(row, scores={}, translation=None, position=None) for row in rows[1::2]]
    resolve_path(tmp_path / "data/scored.parquet").write_table(examples_to_table(rows[::2]))
    resolve_path(tmp_path / "data/bare.parquet").write_table(examples_to_table(unscored_rows))
    overrides = (
        "prepare.train_on_all=true train.epochs=0.5 train.language_temperature=2 train.translation_share=0.2 "
        "train.curriculum.score=planted_noise train.prompt_score=null reinforce=null score.scores=[]"
    )
    result = rerun_job(f"data={tmp_path / 'data'}", *overrides.split())

    assert f"{len(unscored_rows)} of the {len(rows)} training examples lack the score" in result.stderr
    train_rows = read_examples([str(run_directory_copy / "prepare" / "train.parquet")])
    assert sorted(row.id for row in train_rows) == sorted(row.id for row in rows)
    assert json.loads((run_directory_copy / "metrics.json").read_text())["leaks"]["trained"]["entities"] == 1


def test_insufficient_cluster_fails_before_discarding_results(rerun_job, run_directory_copy):
    result = rerun_job("train.workers=9999", expected_status=2)
    assert "needs 9999 worker" in result.stderr
    assert list_checkpoints(run_directory_copy)
    assert (run_directory_copy / "metrics.json").exists()
