"""Parsing and validation of the search space of a sweep."""

from pathlib import Path

import pytest

from xf2t.config.loader import dump_job, load_job
from xf2t.config.tune import Range
from xf2t.errors import UserError
from xf2t.pipeline.context import DigestCache
from xf2t.pipeline.tune.sweep import Sweep

REPOSITORY_ROOT = Path(__file__).parents[3]
BUNDLED_SWEEP_PATHS = [
    *sorted(REPOSITORY_ROOT.glob("tune_spaces/*.yaml")),
    REPOSITORY_ROOT / "jobs/sweep.yaml",
    REPOSITORY_ROOT / "jobs/tables/curricula.yaml",
]


def test_values_are_coerced_to_field_types(load_sweep_job, tmp_path):
    job = load_sweep_job(
        "{train: {learning_rate: [1e-3, 0.001, 1], zero: [null, 0]}, generate.promises: [true, false],"
        " train.steps: {low: 1, high: 9}, generate.confidence: {low: 1, high: 9, log: true}}"
    )
    assert repr(job.tune.space) == repr(
        {
            "train.learning_rate": (0.001, 1.0),
            "train.zero": (None, 0),
            "generate.promises": (True, False),
            "train.steps": Range(low=1, high=9),
            "generate.confidence": Range(low=1.0, high=9.0, log=True),
        }
    )
    (tmp_path / "resolved.yaml").write_text(dump_job(job))
    assert load_job("resolved.yaml") == job


@pytest.mark.parametrize(
    ("override", "expected_space"),
    [
        ("train.steps=5", {"generate.beams": (1, 2)}),
        ("train={steps: 5}", {"generate.beams": (1, 2)}),
        ("tune.space.train.steps=null", {"generate.beams": (1, 2)}),
        ("tune.space.train.steps=[7, 8]", {"train.steps": (7, 8), "generate.beams": (1, 2)}),
        ("tune.space={train.dropout: [0, 0.1]}", {"train.dropout": (0, 0.1)}),
    ],
)
def test_override_changes_space(load_sweep_job, override, expected_space):
    assert (
        load_sweep_job("{train.steps: [1, 2], generate.beams: [1, 2]}", override).tune.space == expected_space
    )


@pytest.mark.parametrize(
    ("space", "override", "expected_message"),
    [
        ("{train.stpes: [1, 2]}", "seed=0", "Did you mean 'train.steps'?"),
        ("{generate.beams: [1, 99]}", "seed=0", "generate.beams cannot be 99"),
        ("{train.dropout: {low: 0, high: 1}}", "seed=0", "train.dropout cannot be 1"),
        ("{train.steps: {low: 1, high: 2.5}}", "seed=0", "train.steps cannot be 2.5"),
        ("{train.steps: {low: 5, high: 2}}", "seed=0", "tune.space.train.steps: a range's low must be"),
        ("{train.steps: {low: 5}}", "seed=0", "'tune.space.train.steps.high' is not set"),
        ("{train.steps: {low: a, high: 2}}", "seed=0", "tune.space.train.steps.low: could not convert"),
        ("{train.dropout: {low: 0, high: 0.5, log: true}}", "seed=0", "above 0"),
        ("{train.zero: [0, 2], train.optimizer: [adamw, muon]}", "seed=0", "ZeRO 2 flattens"),
        ("{train.steps: 4}", "seed=0", "train.steps needs a list"),
        ("{reinforce: [null, {steps: 3}]}", "seed=0", "Vary one plain setting"),
        ("{score.scores: [nsm, length]}", "seed=0", "holds several values"),
        ("{generate.promises: {low: 0, high: 1}}", "seed=0", "is not a number"),
        ("{seed: [1, 2]}", "device=cpu", "would change the validation data"),
        ("{prepare.held_out_share: [0.1, 0.2]}", "seed=0", "would change the validation data"),
        ("{evaluate.threshold: [0.1, 0.2]}", "seed=0", "or its scoring"),
        ("{out: [a, b]}", "seed=0", "all trials share it"),
        ("{train.steps: {low: 1, high: 9}}", "tune.search=grid", "a grid needs a list"),
        ("{model.pieces: [600, 700]}", "tune.prune=true", "losses do not compare"),
        ("{train.steps: [1, 2]}", "tune.metric=reward", "Choose from: bleu, chrf++, xparent"),
        ("{train.steps: [1, 2]}", "train.steps=3", "no setting left to vary"),
        ("{train.steps: [1, 2]}", "task=coverage", "writes no text"),
        ("{train.curriculum.phases: [1, 2]}", "seed=0", "train.curriculum.phases has no effect"),
        ("{train.steps: [1, 2], score.actors: [1, 2]}", "seed=0", "score.actors has no effect"),
    ],
)
def test_invalid_config_raises_before_writing(load_sweep_job, tmp_path, space, override, expected_message):
    with pytest.raises(UserError) as exception_info:
        Sweep(load_sweep_job(space, override), DigestCache())
    assert expected_message in str(exception_info.value)
    assert "\n" not in str(exception_info.value)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("space", "override", "expected"),
    [
        ("{train.dropout: [0, 0.1]}", "seed=0", True),
        ("{train.dropout: [0, 0.1]}", "tune.search=grid", False),
        ("{train.dropout: [0, 0.1], train.curriculum.phases: [2, 4]}", "seed=0", False),
        ("{train.curriculum.phases: [2, 4]}", "tune.prune=true", True),
        ("{model.pieces: [600, 700]}", "seed=0", False),
        ("{reinforce.source_weight: [0, 1]}", "seed=0", False),
    ],
)
def test_pruning_is_default_only_if_early_losses_are_comparable(load_sweep_job, space, override, expected):
    assert load_sweep_job(space, override).tune.uses_pruning is expected


@pytest.mark.parametrize("path", BUNDLED_SWEEP_PATHS, ids=lambda path: path.name)
def test_bundled_sweep_is_valid_and_does_not_prune(load_sweep_job, path):
    job = load_job(path, ["data=corpus.jsonl", "out=run"])
    Sweep(job, DigestCache())
    assert job.tune.max_trials >= 8
    assert not job.tune.uses_pruning
