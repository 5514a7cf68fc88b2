import pytest
import torch
from helpers.tiny_models import create_tiny_model

from xf2t.config.training import TrainConfig
from xf2t.training.muon import Muon, orthogonalize_matrices
from xf2t.training.optimizers import create_optimizer


@pytest.mark.parametrize("shape", [(32, 32), (32, 96), (96, 32)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_orthogonalization_preserves_singular_vectors_and_equalizes_values(shape, dtype):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(3, *shape), full_matrices=False)
    matrices = 1e-3 * left * torch.logspace(0, -2, 32) @ right
    projected = left.mT @ orthogonalize_matrices(matrices.to(dtype)).float() @ right.mT
    diagonal = projected.diagonal(dim1=1, dim2=2)
    assert diagonal.min() > 0.3 and diagonal.max() < 1.7
    assert (projected - diagonal.diag_embed()).abs().max() < (1e-2 if dtype == torch.float32 else 0.4)


def test_muon_matches_torch_muon_with_same_coefficients(monkeypatch):
    coefficients = (1.875, -1.25, 0.375)
    monkeypatch.setattr("xf2t.training.muon._NEWTON_SCHULZ_COEFFICIENTS", [coefficients] * 12)
    torch.manual_seed(0)
    initial_weights = [torch.randn(shape) for shape in [(24, 8), (24, 8), (8, 16), (8, 12)]]
    actual_weights, expected_weights = (
        [weight.clone().requires_grad_() for weight in initial_weights] for _ in range(2)
    )
    group = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon([{"params": actual_weights, "matrices": True, **group}], (0.9, 0.98), torch.float32),
        torch.optim.Muon(
            expected_weights,
            ns_coefficients=coefficients,
            ns_steps=12,
            adjust_lr_fn="match_rms_adamw",
            **group,
        ),
    ]
    for _ in range(3):
        for actual, expected in zip(actual_weights, expected_weights, strict=True):
            actual.grad = torch.randn_like(actual)
            expected.grad = actual.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for actual, expected, initial in zip(actual_weights, expected_weights, initial_weights, strict=True):
        assert (actual - expected).norm() < 0.03 * (expected - initial).norm()  # PyTorch iterates in bf16.


def test_first_parameter_group_holds_block_matrices():
    model = create_tiny_model().model
    blocks = [*model.encoder.blocks, *model.decoder.blocks]
    expected = [parameter for block in blocks for parameter in block.parameters() if parameter.ndim == 2]
    actual = create_optimizer(model, TrainConfig()).param_groups[0]["params"]
    assert list(map(id, actual)) == list(map(id, expected))


def test_zero_sharding_rejects_matrix_optimizer():
    with pytest.raises(ValueError, match="flattens"):
        TrainConfig(zero=2, optimizer="adafactor")


def step_with_random_gradients(optimizer, seed):
    torch.manual_seed(seed)
    for group in optimizer.param_groups:
        for weight in group["params"]:
            weight.grad = torch.randn_like(weight)
    optimizer.step()


def test_adafactor_update_size_is_learning_rate_for_every_weight():
    model = create_tiny_model().model
    initial_weights = [weight.detach().clone() for weight in model.parameters()]
    config = TrainConfig(optimizer="adafactor", learning_rate=1e-3, warmup_steps=0, weight_decay=0)
    step_with_random_gradients(create_optimizer(model, config), seed=0)
    for weight, initial in zip(model.parameters(), initial_weights, strict=True):
        assert (weight - initial).square().mean().sqrt().item() == pytest.approx(1e-3, rel=0.1)


def test_adafactor_resumes_from_torch_adafactor_state():
    native, migrated = (
        create_optimizer(create_tiny_model().model, TrainConfig(optimizer="adafactor")) for _ in range(2)
    )
    legacy = torch.optim.Adafactor([{"params": group["params"]} for group in migrated.param_groups])
    for optimizer in (native, legacy):
        step_with_random_gradients(optimizer, seed=0)
    migrated.load_state_dict(legacy.state_dict())
    for optimizer in (native, migrated):
        step_with_random_gradients(optimizer, seed=1)
    for actual, expected in zip(migrated.state.values(), native.state.values(), strict=True):
        torch.testing.assert_close(actual | {"RMS": 0}, expected | {"RMS": 0})
