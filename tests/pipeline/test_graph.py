"""The stages that the plan reruns after a change of settings, inputs or results."""

import shutil
from pathlib import Path

import pytest

from xf2t.config.job import JobConfig
from xf2t.config.loader import load_job
from xf2t.errors import UserError
from xf2t.pipeline.context import DigestCache
from xf2t.pipeline.graph import _define_stages, plan_job
from xf2t.pipeline.stages import STAGE_FUNCTIONS
from xf2t.storage import resolve_path
from xf2t.storage.manifest import run_with_manifests

FINAL_STAGES = ["package", "generate", "evaluate"]
STAGES_RERUN_FROM = {
    "prepare": ["prepare", "ground", "initialize", "train", *FINAL_STAGES],
    "initialize": ["initialize", "train", *FINAL_STAGES],
    "train": ["train", *FINAL_STAGES],
    "reinforce": ["reinforce", *FINAL_STAGES],
    "package": FINAL_STAGES,
}
TRAINING_STAGES = STAGES_RERUN_FROM["train"]
SCORING_OVERRIDES = ["score.scores=rarity", "score.noise.trusted=clean.jsonl", "train.prompt_score=noise"]


@pytest.fixture(autouse=True)
def job_directory(tmp_path, monkeypatch):
    """Make the working directory hold `job.yaml` and placeholders for its inputs."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.yaml").write_text("data: corpus.jsonl\nout: run\nmodel: {pretrained: t5}")
    (tmp_path / "corpus.jsonl").write_text("original")
    resolve_path(tmp_path / "t5").write_files({"model.safetensors": b"original"})


@pytest.fixture
def finished_run():
    mark_stages_finished()


def create_plan(*overrides):
    return plan_job(load_job(Path("job.yaml").resolve(), overrides))


def mark_stages_finished(*overrides):
    """Write the manifests and the published files of the job's stages, without running them."""
    run_directory = resolve_path("run")
    with run_directory.lock_directory("run"):
        for planned in create_plan(*overrides):
            run_with_manifests([planned.output], dict)
            for name in planned.stage.published_names:
                (run_directory / name).write_text("")


def get_pending_actions(*overrides):
    return {
        planned.stage.name: planned.action for planned in create_plan(*overrides) if planned.action != "skip"
    }


def get_rerun_actions(first_stage):
    return dict.fromkeys(STAGES_RERUN_FROM[first_stage], "run")


def test_planning_writes_nothing(tmp_path):
    assert get_pending_actions() == get_rerun_actions("prepare")
    assert not (tmp_path / "run").exists()


def test_registry_lists_every_stage_in_execution_order():
    stages = _define_stages(JobConfig(data="corpus.jsonl", out="run"), DigestCache())
    assert list(dict.fromkeys(stage.name.partition("/")[0] for stage in stages)) == list(STAGE_FUNCTIONS)


@pytest.mark.parametrize(
    ("override", "first_stage"),
    [
        ("seed=1", "prepare"),
        ("languages=hi", "prepare"),
        ("model.script=none", "initialize"),
        ("train.languages=apart", "initialize"),
        ("train.curriculum.phases=3", "train"),
        ("reinforce.steps=2", "reinforce"),
        ("generate.beams=2", "package"),
    ],
)
def test_changed_setting_reruns_its_stage_and_downstream_stages(finished_run, override, first_stage):
    assert get_pending_actions(override) == get_rerun_actions(first_stage)


@pytest.mark.parametrize(
    ("path", "first_stage"), [("corpus.jsonl", "prepare"), ("t5/model.safetensors", "initialize")]
)
def test_inputs_are_fingerprinted_by_content(finished_run, tmp_path, path, first_stage):
    (tmp_path / path).write_text("original")
    assert get_pending_actions() == {}
    (tmp_path / path).write_text("modified")
    assert get_pending_actions() == get_rerun_actions(first_stage)


def test_deleted_model_is_repackaged_without_retraining(finished_run, tmp_path):
    (tmp_path / "run" / "model").unlink()
    assert get_pending_actions() == {"package": "resume"}


def test_retraining_with_the_same_settings_invalidates_downstream_stages(finished_run, tmp_path):
    shutil.rmtree(tmp_path / "run" / "train")
    assert get_pending_actions() == get_rerun_actions("train")


def test_output_directory_with_foreign_files_is_rejected(tmp_path):
    (tmp_path / "run" / "train").mkdir(parents=True)
    with pytest.raises(UserError, match="did not write"):
        create_plan()


@pytest.mark.parametrize("override", ["data=.", "data=run/prepare", "model.pretrained=run/model"])
def test_output_that_overlaps_an_input_is_rejected(finished_run, tmp_path, override):
    (tmp_path / "run" / "prepare" / "train.parquet").write_text("rows")
    with pytest.raises(UserError, match="its input"):
        create_plan(override)


@pytest.mark.parametrize(
    ("overrides", "expected_stages"),
    [
        (["train.curriculum.schedule=annealing", "train.curriculum.score=rarity"], TRAINING_STAGES),
        (["train.learning_rate=1e-4", "train.workers=2"], TRAINING_STAGES),
        (["score.scores=rarity,length,noise_per_token"], ["score/length", "score/noise_per_token"]),
        (["score.scores=coherence"], ["coherence", "score/coherence"]),
        (["score.similarity=corpus", "score.actors=4"], []),
        (["train.prompt_score=nsm"], ["score/nsm", *TRAINING_STAGES]),
        (["score.noise.denoised.steps=3"], ["denoised", "score/noise", *TRAINING_STAGES]),
        (["score.noise.trusted=corpus.jsonl"], ["trusted", "denoised", "score/noise", *TRAINING_STAGES]),
    ],
)
def test_change_reruns_only_the_affected_scoring_and_training_stages(tmp_path, overrides, expected_stages):
    (tmp_path / "clean.jsonl").write_text("clean")
    mark_stages_finished(*SCORING_OVERRIDES)
    assert list(get_pending_actions(*SCORING_OVERRIDES, *overrides)) == expected_stages


def test_classifier_job_has_no_text_model_stages():
    assert list(get_pending_actions("task=coverage")) == ["prepare", "coverage", "publish"]
