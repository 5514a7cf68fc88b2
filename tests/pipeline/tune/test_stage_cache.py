"""Stage reuse between trials and runs, and the fingerprint that identifies a sweep."""

import pytest

from xf2t.config.loader import create_trial_job
from xf2t.errors import UserError
from xf2t.pipeline.context import DigestCache, StageContext
from xf2t.pipeline.graph import plan_job
from xf2t.pipeline.tune.stage_cache import build_stage, find_shared_outputs, get_trial_outputs
from xf2t.pipeline.tune.state import SweepState
from xf2t.pipeline.tune.sweep import Sweep
from xf2t.storage import resolve_path
from xf2t.storage.manifest import run_with_manifests

BEAMS_SPACE = "{generate.beams: [1, 2]}"


def get_boundary_outputs(job):
    """Return the stage outputs of the trial at each set of boundary values of `job.tune`."""
    return [
        get_trial_outputs(create_trial_job(job, values), DigestCache())
        for values in job.tune.iter_boundary_values()
    ]


def test_trials_share_unaffected_stages_and_skip_test_split(load_sweep_job):
    job = load_sweep_job(
        "{train.curriculum.schedule: [none, annealing], train.curriculum.score: [length, rarity],"
        " generate.beams: [1, 2]}"
    )
    trial_outputs = get_boundary_outputs(job)
    directories_by_stage = {}
    for outputs in trial_outputs:
        for stage_name, output in outputs.items():
            directories_by_stage.setdefault(stage_name, set()).add(output.directory)
    built_once = ["prepare", "ground", "initialize", "unigrams", "score/length", "score/rarity"]
    expected_counts = dict.fromkeys(built_once, 1) | {"train": 3, "validate": 5}
    assert {name: len(directories) for name, directories in directories_by_stage.items()} == expected_counts
    assert list(find_shared_outputs(trial_outputs)) == ["prepare", "ground", "initialize"]


def test_sweep_and_run_in_same_directory_reuse_each_others_stages(load_sweep_job):
    job, output_directory = load_sweep_job(BEAMS_SPACE), resolve_path("run")
    with output_directory.lock_directory("run"):
        [run_output] = [planned.output for planned in plan_job(job) if planned.stage.name == "train"]
        run_with_manifests([run_output], lambda: {"cores": 3})
    for name in ("model/weights", "checkpoints/step-1/state"):
        (run_output.directory / name).write_text(name)

    cached_output = get_boundary_outputs(job)[0]["train"]
    build_stage("train", cached_output, StageContext(job, output_directory, session=None))
    assert cached_output.is_finished()
    assert cached_output.manifest.read_json()["cores"] == 3
    assert set(cached_output.directory.read_files()) == {".started", "manifest.json", "model/weights"}

    run_output.discard()
    assert {planned.stage.name: planned.action for planned in plan_job(job)}["train"] == "copy"


@pytest.mark.parametrize(
    ("override", "should_resume"),
    [
        ("tune.trials=50", True),
        ("tune.parallel=1", True),
        ("tune.space.generate.beams=[1, 3]", False),
        ("tune.metric=bleu", False),
        ("train.steps=5", False),
        ("validation.share=0.5", False),
        ("validation.supported=true", True),
        ("validation.supported=false", False),
        ("data=other.jsonl", False),
    ],
)
def test_sweep_resumes_only_with_same_fingerprint(load_sweep_job, tmp_path, override, should_resume):
    (tmp_path / "other.jsonl").write_text("other rows")
    sweep = Sweep(load_sweep_job(BEAMS_SPACE), DigestCache())
    with sweep.output_directory.lock_directory("run"):
        sweep.load_state().save(sweep.output_directory)
    changed_job = load_sweep_job(BEAMS_SPACE, override)
    if should_resume:
        assert Sweep(changed_job, DigestCache()).load_state() == sweep.load_state()
    else:
        with pytest.raises(UserError, match="different search space"):
            Sweep(changed_job, DigestCache())


def test_sweep_stored_by_release_keeps_its_validation_rows(load_sweep_job):
    job, output_directory = load_sweep_job(BEAMS_SPACE), resolve_path("run")
    # Computed by commit 461fb04 for this job.
    fingerprint = "239cade3f87b3975"
    stored_state = SweepState(
        fingerprint=fingerprint, metric="chrf++", search="optuna", prunes=False, space={}
    )
    assert Sweep(job, DigestCache()).load_state().fingerprint != fingerprint
    with output_directory.lock_directory("run"):
        stored_state.save(output_directory)
    assert Sweep(job, DigestCache()).load_state() == stored_state
    with pytest.raises(UserError, match="different search space"):
        Sweep(load_sweep_job(BEAMS_SPACE, "validation.supported=true"), DigestCache())
