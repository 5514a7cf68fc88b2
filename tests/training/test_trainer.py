import pytest
import torch
from helpers.tiny_models import (
    TINY_MODEL_SETTINGS,
    LocalTrainingContext,
    TrainingInterruptedError,
    assert_weights_close,
    create_tiny_model,
    get_tiny_split,
    train_tiny_model,
)

from xf2t.config.generation import GenerationConfig
from xf2t.config.training import TrainConfig
from xf2t.errors import UserError
from xf2t.generation.generator import TextGenerator
from xf2t.models.factory import create_model
from xf2t.models.loss import compute_log_probabilities
from xf2t.runtime.device import has_compiler, select_inference_dtype
from xf2t.training.supervised import train_supervised

STOCHASTIC_OVERRIDES = {"dropout": 0.1, "piece_dropout": 0.1, "translation_share": 0.2}
requires_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="only the CPU path uses worker threads")


def run_training(directory, interrupt_at_step=None, **overrides):
    """Train the tiny model with checkpoints in `directory`, and return the training context."""
    return train_tiny_model(LocalTrainingContext(directory, interrupt_at_step), **overrides)


@pytest.mark.slow
def test_model_learns_synthetic_task(tmp_path):
    train_examples, validation_examples, test_examples = (
        get_tiny_split(split, ("en",), 1200) for split in ("train", "validation", "test")
    )
    model_config = TINY_MODEL_SETTINGS.model_copy(update={"width": 64, "feed_forward": 128})
    bundle = create_model(model_config, train_examples, seed=0)
    config = TrainConfig(
        steps=400, batch_tokens=1000, learning_rate=8e-3, embedding_rate=4e-2, warmup_steps=20
    )
    context = LocalTrainingContext(tmp_path / "checkpoint")
    train_supervised(bundle, train_examples, validation_examples, config, 0, context)
    outputs = TextGenerator(tmp_path / "checkpoint/best", GenerationConfig()).generate(test_examples)
    exact_match_count = sum(
        output.text == example.text for output, example in zip(outputs, test_examples, strict=True)
    )
    assert exact_match_count > len(test_examples) / 3


@pytest.mark.parametrize("optimizer", ["muon", "adamw", "adafactor"])
def test_resume_reproduces_weights(tmp_path, optimizer):
    overrides = {
        "optimizer": optimizer,
        "curriculum": {"schedule": "annealing", "score": "planted_noise"},
        **STOCHASTIC_OVERRIDES,
    }
    uninterrupted = run_training(tmp_path / "uninterrupted", **overrides)
    with pytest.raises(TrainingInterruptedError):
        run_training(tmp_path / "resumed", interrupt_at_step=8, **overrides)
    resumed = run_training(tmp_path / "resumed", **overrides)
    assert len(resumed.get_metric_history("validation_loss")) == 2
    validation_losses = uninterrupted.get_metric_history("validation_loss")
    assert validation_losses[-1] < validation_losses[0]
    atol = 1e-4 if torch.cuda.is_available() else 0
    assert_weights_close(resumed.load_best_model(), uninterrupted.load_best_model(), atol=atol)


@pytest.mark.parametrize("keep", ["best", "last"])
@pytest.mark.slow
def test_keep_selects_checkpoint(tmp_path, keep):
    context = run_training(
        tmp_path / "run",
        keep=keep,
        learning_rate=3,
        optimizer="adamw",
        warmup_steps=500,
        steps=100,
        decay_share=0,
    )
    losses = context.get_metric_history("validation_loss")
    log_probabilities, token_counts = compute_log_probabilities(
        context.load_best_model(), get_tiny_split("validation")
    )
    assert min(losses) < losses[-1]
    expected = min(losses) if keep == "best" else losses[-1]
    assert -log_probabilities.sum() / token_counts.sum() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_nan_loss_raises_and_preserves_checkpoint(tmp_path, cpu_without_bf16, precision):
    bundle = create_tiny_model()

    class NanInjectingContext(LocalTrainingContext):
        def save_checkpoint(self, directory, metrics):
            super().save_checkpoint(directory, metrics)
            bundle.model.embedding.weight.data.fill_(torch.nan)

    context = NanInjectingContext(tmp_path / "run")
    with pytest.raises(UserError, match="nan at step 8"):
        train_tiny_model(context, bundle, precision=precision, batch_tokens=1000)
    assert context.load_best_model().model.embedding.weight.isfinite().all()


@pytest.mark.slow
def test_bf16_loss_is_close_to_fp32(tmp_path):
    fp32_losses, bf16_losses = (
        run_training(tmp_path / precision, precision=precision).get_metric_history("loss")
        for precision in ("fp32", "bf16")
    )
    assert bf16_losses != fp32_losses
    assert bf16_losses == pytest.approx(fp32_losses, abs=0.05)


@pytest.mark.skipif(
    select_inference_dtype("auto", LocalTrainingContext.device) != torch.int8, reason="int8 is unavailable"
)
@pytest.mark.slow
def test_int8_loss_is_close_to_fp32_and_resumes_exactly(tmp_path, cpu_without_bf16, threaded_micro_batches):
    int8_overrides = {"precision": "auto", "batch_tokens": 1000}
    fp32_losses = run_training(tmp_path / "fp32", precision="fp32", batch_tokens=1000).get_metric_history(
        "loss"
    )
    uninterrupted = run_training(tmp_path / "uninterrupted", **int8_overrides)
    assert uninterrupted.get_metric_history("loss") != fp32_losses
    assert uninterrupted.get_metric_history("loss") == pytest.approx(fp32_losses, abs=0.05)
    with pytest.raises(TrainingInterruptedError):
        run_training(tmp_path / "resumed", interrupt_at_step=8, **int8_overrides)
    resumed = run_training(tmp_path / "resumed", **int8_overrides)
    assert_weights_close(resumed.load_best_model(), uninterrupted.load_best_model())
    # A small batch stays in fp32.
    small_batch = run_training(tmp_path / "small_auto", precision="auto", batch_tokens=400)
    assert_weights_close(
        small_batch.load_best_model(), run_training(tmp_path / "small_fp32").load_best_model()
    )


@requires_cpu
@pytest.mark.slow
def test_threaded_micro_batches_match_single_batch(tmp_path, request):
    expected = run_training(tmp_path / "single").get_metric_history("loss")
    request.getfixturevalue("threaded_micro_batches")
    assert run_training(tmp_path / "threaded").get_metric_history("loss") == pytest.approx(expected, abs=1e-4)


@requires_cpu
def test_threaded_dropout_is_deterministic(tmp_path, threaded_micro_batches):
    first, second, without_dropout = (
        run_training(tmp_path / name, dropout=dropout, steps=4)
        for name, dropout in zip("abc", (0.3, 0.3, 0), strict=True)
    )
    assert_weights_close(first.load_best_model(), second.load_best_model())
    assert first.get_metric_history("loss") != without_dropout.get_metric_history("loss")


@pytest.mark.slow
@pytest.mark.skipif(not (torch.cuda.is_available() and has_compiler()), reason="only the GPU path compiles")
def test_compiled_training_matches_eager(tmp_path, monkeypatch):
    expected = run_training(tmp_path / "eager").get_metric_history("loss")
    monkeypatch.setattr("xf2t.training.trainer.should_compile", lambda *_: True)
    assert run_training(tmp_path / "compiled").get_metric_history("loss") == pytest.approx(expected, abs=1e-4)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0


def test_max_steps_bounds_epochs(tmp_path):
    context = run_training(tmp_path / "run", steps=None, epochs=100, max_steps=5)
    assert context.get_metric_history("total_steps") == [5]
    assert len(context.get_metric_history("validation_loss")) == 2
