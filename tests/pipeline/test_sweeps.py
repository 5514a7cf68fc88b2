"""End-to-end sweeps through the CLI. The unit tests are in tune/."""

import json
import math
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

from xf2t.corpus.synthetic import synthetic_corpus
from xf2t.data.records import Example
from xf2t.data.schema import examples_to_table
from xf2t.pipeline.stages.generate import select_best_covered
from xf2t.storage import resolve_path

JOB_YAML = """
languages: [hi, ta]
model: {pieces: 600, width: 32, heads: 1, feed_forward: 32, encoder_layers: 1, decoder_layers: 1}
train: {steps: 40, batch_tokens: 400, warmup_steps: 0, checkpoint_every: 10, embedding_rate: 3e-2}
"""
EIGHT_TRIALS_YAML = """
base: job.yaml
train:
  curriculum: {score: length}
validation: {share: 0.5}
tune:
  search: grid
  space:
    generate.beams: [1, 2]
    generate.length_penalty: [1, 2]
    train.curriculum.schedule: [annealing, expanding]
"""


@pytest.fixture
def job_directory(tmp_path):
    """A directory with a synthetic `corpus.parquet` and a `job.yaml` that trains on it."""
    resolve_path(tmp_path / "corpus.parquet").write_table(examples_to_table(synthetic_corpus(100)))
    (tmp_path / "job.yaml").write_text(f"data: {tmp_path / 'corpus.parquet'}{JOB_YAML}")
    return tmp_path


def read_json(path):
    return json.loads(path.read_text())


def read_finished_trials(output_directory):
    state_path = output_directory / "sweep.json"
    trials = read_json(state_path)["trials"] if state_path.exists() else []
    return [trial for trial in trials if trial["status"] == "finished"]


def get_manifest_times(output_directory):
    """Return the modification time of the manifest of each cached stage, by path."""
    return {path: path.stat().st_mtime_ns for path in output_directory.glob("sweep/**/manifest.json")}


@pytest.mark.slow
def test_sweep_shares_stages_resumes_after_sigint_and_best_job_is_reproducible(
    run_cli, job_directory, ray_cluster_env
):
    output_directory, fresh_directory = job_directory / "out", job_directory / "fresh"
    (job_directory / "space.yaml").write_text(EIGHT_TRIALS_YAML)
    command = ["tune", job_directory / "space.yaml", f"out={output_directory}"]

    restore_sigint_handler = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [sys.executable, "-m", "xf2t", *command],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=restore_sigint_handler,
        env=ray_cluster_env,
    ) as driver:
        while len(read_finished_trials(output_directory)) < 2:
            assert driver.poll() is None, driver.stderr.read()
            time.sleep(0.1)
        driver.send_signal(signal.SIGINT)
        assert "Traceback" not in driver.communicate(timeout=120)[1]
    assert driver.returncode == 130
    trials_before_resume = read_finished_trials(output_directory)
    manifest_times_before_resume = get_manifest_times(output_directory)

    trials_table = run_cli(*command, env=ray_cluster_env).stdout
    trials, manifest_times = read_finished_trials(output_directory), get_manifest_times(output_directory)
    assert len({json.dumps(trial["values"]) for trial in trials}) == 8
    assert all(trial in trials for trial in trials_before_resume)
    assert manifest_times_before_resume.items() <= manifest_times.items()
    stage_names = [str(path.parent.parent.relative_to(output_directory / "sweep")) for path in manifest_times]
    shared_stage_names = ["prepare", "ground", "initialize", "score/length"]
    assert sorted(stage_names) == sorted([*shared_stage_names, *["train"] * 2, *["validate"] * 8])
    scores = {trial["score"] for trial in trials}
    assert len(scores) > 2
    assert f"{max(scores):.2f}" in trials_table
    assert (output_directory / "report.html").exists()

    run_best_job = partial(run_cli, "run", output_directory / "best.yaml", env=ray_cluster_env)
    assert "train: taken from the sweep" in run_best_job().stderr
    assert "train: done" in run_best_job(f"out={fresh_directory}").stderr
    metrics = read_json(output_directory / "metrics.json")
    assert metrics["validation"]["macro"]["chrf++"] == max(scores)
    assert read_json(fresh_directory / "metrics.json") == metrics
    row_counts = read_json(output_directory / "prepare/manifest.json")["examples"]["validation"]
    output_counts = read_json(output_directory / "validate/manifest.json")["outputs"]
    assert output_counts == {language: math.ceil(count / 3) for language, count in row_counts.items()}


@pytest.mark.slow
def test_s3_sweep_continues_after_failed_and_pruned_trials(run_cli, job_directory, s3):
    """Each trial uses all CPUs, so one that did not release them would block the next forever."""
    (s3 / "corpus.parquet").write_bytes((job_directory / "corpus.parquet").read_bytes())
    (s3 / "job.yaml").write_text(JOB_YAML)
    output_directory = s3 / "out"
    paths = [f"data={s3 / 'corpus.parquet'}", f"out={output_directory}"]
    train_overrides = ["train.steps=200", "train.checkpoint_every=50"]
    space = "tune.space={train.embedding_rate: [3e-2, 1e30, 1e-9], train.learning_rate: [1e-9]}"
    tune_overrides = ["tune.search=grid", "tune.prune=true", "tune.parallel=1"]
    run_cli("run", s3 / "job.yaml", *paths, *train_overrides, space, *tune_overrides)

    best, failed, pruned = (output_directory / "sweep.json").read_json()["trials"]
    assert [trial["status"] for trial in (best, failed, pruned)] == ["finished", "failed", "pruned"]
    assert "The loss is" in failed["error"]
    assert [percent for percent, _ in pruned["curve"]] == [25]
    assert not (output_directory / pruned["stages"]["train"] / "manifest.json").exists()
    metrics = (output_directory / "metrics.json").read_json()
    assert metrics["validation"]["macro"]["chrf++"] == best["score"]
    assert set(metrics["languages"]) == {"hi", "ta"}


def test_select_best_covered_takes_fraction_of_each_language():
    rows = [("a", "hi", 0.9), ("b", "hi", 0.8), ("c", "hi", 0.95), ("d", "hi", 0.7), ("e", "ta", 0.1)]
    examples = [Example(name, name, (), language) for name, language, _ in rows]
    selected = select_best_covered(examples, [coverage for *_, coverage in rows], 0.5)
    assert [example.id for example in selected] == ["c", "a", "e"]
