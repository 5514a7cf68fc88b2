import itertools
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file

from xf2t.planning.mbr import sample_plans, select_mbr_plans
from xf2t.planning.neural import NeuralPlannerModel
from xf2t.planning.pointer_network import PointerNetwork

FEATURE_IDS = torch.tensor([[[1, 2], [3, 0], [4, 2]]])
VALID_PLANS = [plan for plan in itertools.product(range(3), repeat=3) if len(set(plan)) == max(plan) + 1]


@pytest.fixture
def network():
    torch.manual_seed(0)
    network = PointerNetwork(feature_count=4, hidden_size=8).double().eval().requires_grad_(False)
    network.action_projection.weight *= 20
    return network


def compute_plan_probabilities(network):
    return {
        plan: (-network.compute_loss(FEATURE_IDS, torch.tensor([plan]))).exp().item() for plan in VALID_PLANS
    }


def test_probabilities_of_valid_plans_sum_to_one(network):
    assert sum(compute_plan_probabilities(network).values()) == pytest.approx(1)


def test_sample_frequencies_match_likelihood(network):
    (samples,) = sample_plans(network, FEATURE_IDS).tolist()
    counts = Counter(map(tuple, samples))
    assert set(counts) <= set(VALID_PLANS)
    frequencies = {plan: counts[plan] / len(samples) for plan in VALID_PLANS}
    assert frequencies == pytest.approx(compute_plan_probabilities(network), abs=0.08)


def test_mbr_prefers_consensus_over_most_frequent_sample():
    similar_plans = [[0, 0, 1, 1], [0, 0, 0, 1], [0, 1, 1, 1], [0, 0, 1, 2]]
    assert select_mbr_plans(torch.tensor([[[0, 0, 0, 0]] * 2 + similar_plans])).tolist() == [[0, 0, 1, 1]]


def test_save_uses_stored_module_names(network, tmp_path):
    NeuralPlannerModel(list("abcd"), network).save(tmp_path)
    module_names = {key.partition(".")[0] for key in load_file(tmp_path / "pointer.safetensors")}
    assert module_names == {"features", "layers", "norm", "as_moves", "memory", "query"}
