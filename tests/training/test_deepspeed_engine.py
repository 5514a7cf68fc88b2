"""DeepSpeed on real worker processes, compared with the single-process engine."""

import json
import socket

import pytest
import torch
from helpers.tiny_models import LocalTrainingContext, assert_weights_close, train_tiny_model
from helpers.zero_worker import FP32_CASES, INT8_CASES, LEGACY_CASE_NAMES, WORLD_SIZE, run_worker

pytestmark = pytest.mark.slow
RESUME_ATOL = 1e-4 if torch.cuda.is_available() else 0


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("zero")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torch.multiprocessing.spawn(run_worker, (port, directory), WORLD_SIZE)
    return directory


def get_losses(context):
    return context.get_metric_history("loss") + context.get_metric_history("validation_loss")


@pytest.mark.parametrize("case_name", FP32_CASES)
def test_data_parallel_matches_single_process(runs_directory, tmp_path, case_name):
    expected = train_tiny_model(
        LocalTrainingContext(tmp_path / "single"), **FP32_CASES[case_name] | {"zero": None}
    )
    actual_losses = json.loads((runs_directory / f"{case_name}.json").read_text())
    assert actual_losses == pytest.approx(get_losses(expected), abs=1e-4)
    actual_bundle = LocalTrainingContext(runs_directory / case_name).load_best_model()
    assert_weights_close(actual_bundle, expected.load_best_model(), atol=1e-3)


def test_int8_data_parallel_matches_fp32_single_process(runs_directory, tmp_path):
    overrides = INT8_CASES["int8"] | {"zero": None, "precision": "fp32"}
    expected = train_tiny_model(LocalTrainingContext(tmp_path / "single"), **overrides)
    actual_losses = json.loads((runs_directory / "int8.json").read_text())
    assert actual_losses == pytest.approx(get_losses(expected), abs=0.02)


@pytest.mark.parametrize("case_name", FP32_CASES | INT8_CASES)
def test_resume_reproduces_weights(runs_directory, case_name):
    expected = LocalTrainingContext(runs_directory / case_name).load_best_model()
    actual = LocalTrainingContext(runs_directory / f"{case_name}-resumed").load_best_model()
    assert_weights_close(actual, expected, atol=RESUME_ATOL)


@pytest.mark.parametrize("case_name", LEGACY_CASE_NAMES)
def test_resume_from_legacy_names_reproduces_weights(runs_directory, case_name):
    expected = LocalTrainingContext(runs_directory / case_name).load_best_model()
    actual = LocalTrainingContext(runs_directory / f"{case_name}-legacy").load_best_model()
    assert_weights_close(actual, expected, atol=RESUME_ATOL)
