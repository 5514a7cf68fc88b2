"""Resuming from the parameter names of release 0.1.0. test_deepspeed_engine.py covers ZeRO 0 to 3."""

import pytest
import torch
from helpers.legacy_checkpoints import convert_to_legacy_checkpoint, get_legacy_name
from helpers.tiny_models import (
    LocalTrainingContext,
    TrainingInterruptedError,
    assert_weights_close,
    create_tiny_model,
    train_tiny_model,
)

from xf2t.config.training import ReinforceConfig
from xf2t.training.rl.reinforce import PolicyGradientObjective
from xf2t.training.trainer import TrainerState


def test_single_process_engine_resumes_from_legacy_names(tmp_path):
    with pytest.raises(TrainingInterruptedError):
        train_tiny_model(LocalTrainingContext(tmp_path / "current", interrupt_at_step=8), steps=8)
    convert_to_legacy_checkpoint(tmp_path / "current", tmp_path / "legacy")
    actual, expected = (
        train_tiny_model(LocalTrainingContext(tmp_path / name), steps=8) for name in ("legacy", "current")
    )
    assert len(actual.get_metric_history("validation_loss")) == 1
    atol = 1e-4 if torch.cuda.is_available() else 0
    assert_weights_close(actual.load_best_model(), expected.load_best_model(), atol=atol)


def test_policy_gradient_objective_loads_legacy_names():
    bundle = create_tiny_model()
    expected = {name: weight + 1 for name, weight in bundle.model.state_dict().items()}
    objective = PolicyGradientObjective(bundle, None, None, ReinforceConfig(), use_int8=False)
    objective.load_state_dict(
        {get_legacy_name(f"network.{name}"): weight for name, weight in expected.items()}
    )
    torch.testing.assert_close(bundle.model.state_dict(), expected)


def test_trainer_state_keeps_stored_keys(tmp_path):
    path, stored = tmp_path / "progress.json", '{"step": 8, "best_step": 4, "best_figure": 1.5}'
    path.write_text(stored)
    state = TrainerState.load(path)
    assert state == TrainerState(step=8, best_step=4, best_metric=1.5)
    state.save(path)
    assert path.read_text() == stored
