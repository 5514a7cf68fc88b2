"""The current code continues the work that commit 461fb04 left unfinished. Every test here starts Ray."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers.release_fixtures import (
    assert_keys_retained,
    get_job_arguments,
    get_modification_times,
    read_json,
    read_json_lines,
    read_rows,
    run_xf2t,
)
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace")]


def load_weights(model_directory):
    """Return all weights of the model in `model_directory` as one vector."""
    weights = load_file(model_directory / "model.safetensors")
    return np.concatenate([weights[name].ravel() for name in sorted(weights)])


def read_logged_steps(stage_directory):
    """Return the steps of each TensorBoard scalar in `stage_directory`, by tag."""
    events = EventAccumulator(str(stage_directory / "tensorboard"), purge_orphaned_data=False).Reload()
    return {tag: [event.step for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def load_checkpoint_weights(path):
    """Return all weights in the single-worker checkpoint file `path` as one vector."""
    return np.concatenate([weight.numpy().ravel() for weight in torch.load(path)["module"].values()])


def assert_weights_close(actual, expected, start, max_relative_error):
    """Assert that `actual` is within `max_relative_error` times the distance from `start` to `expected`."""
    assert np.linalg.norm(actual - expected) < max_relative_error * np.linalg.norm(expected - start)


def assert_final_model_close(resumed, interrupted, uninterrupted):
    """Assert that the stage directories `resumed` and `uninterrupted` hold nearly the same model.

    The tolerance allows for the rounding of another CPU, but not for a lost optimizer state.
    """
    [checkpoint_model] = interrupted.glob("checkpoints/step-*/rank-0/best")
    directories = (resumed / "model", uninterrupted / "model", checkpoint_model)
    assert_weights_close(*map(load_weights, directories), max_relative_error=0.1)


def assert_training_resumed(resumed, interrupted, uninterrupted):
    """Assert that `resumed` trained only the steps after the checkpoint in `interrupted`.

    It must log the tags and save the model card that `uninterrupted` has. All three are stage directories.
    """
    checkpoint_step = read_json(interrupted / "checkpoints/last.json")["step"]
    stored_steps = read_logged_steps(interrupted).get("loss", [])
    logged_steps, expected_steps = read_logged_steps(resumed), read_logged_steps(uninterrupted)
    new_steps = logged_steps["loss"][len(stored_steps) :]
    assert new_steps == [step for step in expected_steps["loss"] if step > checkpoint_step]
    final_step = new_steps[-1]
    assert {tag for tag, steps in expected_steps.items() if final_step in steps} <= {
        tag for tag, steps in logged_steps.items() if final_step in steps
    }

    # A field that was renamed and fell back to its default shows in the model card that training saves.
    expected_card = read_json(uninterrupted / "model/xf2t.json")
    del expected_card["format"]
    assert expected_card.items() <= read_json(resumed / "model/xf2t.json").items()


def test_muon_checkpoint_resumes(release_directory):
    run_xf2t("run", *get_job_arguments("interrupted_train"), "reinforce=null", "validation=null")
    stage_directories = (
        Path("interrupted_train/train"),
        release_directory / "interrupted_train/train",
        release_directory / "run/train",
    )
    assert_training_resumed(*stage_directories)
    assert_final_model_close(*stage_directories)


def test_reinforce_checkpoint_resumes(release_directory):
    run_xf2t("run", *get_job_arguments("interrupted_reinforce"))
    assert_training_resumed(
        Path("interrupted_reinforce/reinforce"),
        release_directory / "interrupted_reinforce/reinforce",
        release_directory / "run/reinforce",
    )
    # The stage's model is its best checkpoint, which is not the last, so the checkpoints are compared.
    pattern = "interrupted_reinforce/reinforce/checkpoints/step-*/rank-0/state.pt"
    [final_state], [stored_state] = Path().glob(pattern), release_directory.glob(pattern)
    paths = (final_state, release_directory / "expected/reinforce_state.pt", stored_state)
    # The tolerance is wider than in training, because another CPU may draw a few different samples.
    assert_weights_close(*map(load_checkpoint_weights, paths), max_relative_error=0.25)
    for expected_path in (release_directory / "run").glob("*/manifest.json"):
        manifest = read_json(f"interrupted_reinforce/{expected_path.parent.name}/manifest.json")
        assert manifest["fingerprint"] == read_json(expected_path)["fingerprint"]
    assert Path("interrupted_reinforce/report.html").exists()


def test_sweep_resumes_trial_from_zero_checkpoint(release_directory):
    finished_trial, running_trial = read_json("interrupted_sweep/sweep.json")["trials"]
    assert (finished_trial["status"], running_trial["status"]) == ("finished", "running")
    manifest_times = get_modification_times("interrupted_sweep", "sweep/**/manifest.json")
    run_xf2t("tune", "sweep.yaml", "out=interrupted_sweep")

    sweep, expected = read_json("interrupted_sweep/sweep.json"), read_json("sweep/sweep.json")
    assert_keys_retained(sweep, expected)
    assert sweep["fingerprint"] == expected["fingerprint"]
    assert finished_trial.items() <= sweep["trials"][0].items()
    assert (
        manifest_times.items()
        <= get_modification_times("interrupted_sweep", "sweep/**/manifest.json").items()
    )
    assert [trial["status"] for trial in sweep["trials"]] == ["finished", "finished"]
    assert sweep["trials"][1]["stages"] == running_trial["stages"]
    stage_path = running_trial["stages"]["train"]
    stage_directories = (
        Path("interrupted_sweep") / stage_path,
        release_directory / "interrupted_sweep" / stage_path,
        release_directory / "sweep" / stage_path,
    )
    assert_training_resumed(*stage_directories)
    assert_final_model_close(*stage_directories)


def test_stored_classifiers_and_teachers_reproduce_scores(release_directory):
    shutil.rmtree("run/score")
    manifest_times = get_modification_times("run", "*/manifest.json")
    run_xf2t("run", *get_job_arguments("run"))

    assert get_modification_times("run", "*/manifest.json") == manifest_times
    for name in ("length", "rarity", "nsm", "coverage", "coherence", "noise"):
        actual, expected = (
            {key: row[name] for key, row in read_rows(directory / "run/score" / name).items()}
            for directory in (Path(), release_directory)
        )
        assert actual == pytest.approx(expected, rel=1e-2, abs=1e-2), name


def test_next_night_generates_only_changed_records():
    previous_rows = read_rows(f"nightly/{read_json('nightly/latest')['texts']}")
    changed, reordered, deleted, *records = read_json_lines("entities.jsonl")
    changed["entity"] = "Meera Pillai"
    reordered["facts"].reverse()
    added = {"id": "added", "entity": "Amit Rao", "facts": [["occupation", "poet"]]}
    lines = map(json.dumps, (changed, reordered, added, *records))
    Path("entities.jsonl").write_text("".join(f"{line}\n" for line in lines))
    run_xf2t("run", "nightly.yaml")

    latest = read_json("nightly/latest")
    manifest = read_json(f"nightly/nights/{latest['night']}/manifest.json")
    counts = {"new": 1, "changed": 1, "deleted": 1, "failed": 2}
    assert counts.items() <= manifest["entities"].items()
    assert manifest["texts"]["generated"] == 4
    changes = read_rows(f"nightly/nights/{latest['night']}/changes")
    assert {record_id for record_id, _ in changes} == {changed["id"], deleted["id"], added["id"]}
    rows = read_rows(f"nightly/{latest['texts']}")
    assert all(rows[key]["text"] == row["text"] for key, row in previous_rows.items() if key not in changes)
