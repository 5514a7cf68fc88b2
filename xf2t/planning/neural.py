"""The neural planner: a pointer network, trained by maximum likelihood and decoded by minimum Bayes risk."""

import copy
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from xf2t.config.model import PlannerConfig
from xf2t.planning.features import build_feature_vocabulary, encode_features
from xf2t.planning.mbr import sample_plans, select_mbr_plans
from xf2t.planning.planner import PlannerInput, TrainingExample
from xf2t.planning.pointer_network import PointerNetwork

_FEATURES_FILE = "features.json"
_WEIGHTS_FILE = "pointer.safetensors"
_STORED_MODULE_NAMES = {"feature_embedding": "features", "action_projection": "as_moves", "gru": "memory"}
"""The key prefix in `_WEIGHTS_FILE` of each `PointerNetwork` submodule that has a different one."""
_FACTS_PER_STEP = 384
_LEARNING_RATE = 6e-3
_WEIGHT_DECAY = 0.4

_Batch = tuple[Tensor, Tensor]
"""Feature ids [batch, n, max_features] and group ids [batch, n]."""


class NeuralPlannerModel:
    """A `PlannerModel` that consists of a feature vocabulary and a `PointerNetwork`."""

    def __init__(self, features: Sequence[str], network: PointerNetwork) -> None:
        self._id_by_feature = _assign_feature_ids(features)
        # In fp32, batch-dependent rounding would occasionally change a sampled action.
        self._network = network.double().eval()

    @classmethod
    def fit(
        cls,
        config: PlannerConfig,
        train_examples: Sequence[TrainingExample],
        validation_examples: Sequence[TrainingExample],
        seed: int,
    ) -> Self:
        """Train for `config.epochs` on `train_examples`, and keep the best epoch on `validation_examples`."""
        features = build_feature_vocabulary(planner_input for planner_input, _ in train_examples)
        id_by_feature = _assign_feature_ids(features)
        train_buckets = _bucket_by_fact_count(train_examples, id_by_feature)
        validation_buckets = _bucket_by_fact_count(validation_examples, id_by_feature)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            network = PointerNetwork(len(features), config.width)
            _train_network(network, train_buckets, validation_buckets, config.epochs)
        return cls(features, network)

    @classmethod
    def load(cls, config: PlannerConfig, directory: Path) -> Self:
        """Read `features.json` and `pointer.safetensors` from `directory`."""
        features = json.loads((directory / _FEATURES_FILE).read_bytes())
        network = PointerNetwork(len(features), config.width)
        module_names = {stored_name: name for name, stored_name in _STORED_MODULE_NAMES.items()}
        network.load_state_dict(_rename_modules(load_file(directory / _WEIGHTS_FILE), module_names))
        return cls(features, network)

    def save(self, directory: Path) -> None:
        """Write `features.json` and the fp32 weights `pointer.safetensors` to `directory`."""
        (directory / _FEATURES_FILE).write_text(json.dumps(list(self._id_by_feature)))
        weights = {key: tensor.float() for key, tensor in self._network.state_dict().items()}
        save_file(_rename_modules(weights, _STORED_MODULE_NAMES), directory / _WEIGHTS_FILE)

    @torch.inference_mode()
    def predict_groups(self, inputs: Sequence[PlannerInput]) -> np.ndarray:
        """Return the group ids [len(inputs), fact_count] of the MBR plan for each of `inputs`."""
        samples = sample_plans(self._network, encode_features(inputs, self._id_by_feature))
        return select_mbr_plans(samples).numpy()


def _assign_feature_ids(features: Sequence[str]) -> dict[str, int]:
    """Number `features` from 1, because 0 is the padding id."""
    return {feature: feature_id for feature_id, feature in enumerate(features, start=1)}


def _rename_modules(state_dict: Mapping[str, Tensor], new_names: Mapping[str, str]) -> dict[str, Tensor]:
    """Return `state_dict` with the first component of each key mapped through `new_names`."""
    renamed = {}
    for key, tensor in state_dict.items():
        module_name, separator, parameter_name = key.partition(".")
        renamed[new_names.get(module_name, module_name) + separator + parameter_name] = tensor
    return renamed


def _bucket_by_fact_count(examples: Sequence[TrainingExample], id_by_feature: dict[str, int]) -> list[_Batch]:
    """Encode `examples` as one batch per fact count, without those that have only one fact."""
    buckets = []
    for fact_count in sorted({len(group_ids) for _, group_ids in examples} - {1}):
        bucket = [example for example in examples if len(example[1]) == fact_count]
        inputs, group_ids = zip(*bucket, strict=True)
        buckets.append((encode_features(inputs, id_by_feature), torch.tensor(group_ids)))
    return buckets


def _create_shuffled_batches(buckets: Sequence[_Batch]) -> list[_Batch]:
    """Split `buckets` into batches of about `_FACTS_PER_STEP` facts, and return them shuffled."""
    batches = [
        (feature_ids[rows], group_ids[rows])
        for feature_ids, group_ids in buckets
        for rows in torch.randperm(len(feature_ids)).tensor_split(
            math.ceil(group_ids.numel() / _FACTS_PER_STEP)
        )
    ]
    return [batches[index] for index in torch.randperm(len(batches))]


def _train_network(
    network: PointerNetwork,
    train_buckets: Sequence[_Batch],
    validation_buckets: Sequence[_Batch],
    epochs: int,
) -> None:
    """Train `network` in place, and restore the last epoch with the lowest validation loss."""
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    best_loss, best_state_dict = math.inf, network.state_dict()
    for epoch in range(epochs):
        network.train()
        batches = _create_shuffled_batches(train_buckets)
        for step, batch in enumerate(batches, start=1):
            elapsed_epochs = epoch + step / len(batches)
            schedule_factor = min(2 * elapsed_epochs, 1.01 - elapsed_epochs / epochs)
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * schedule_factor
            optimizer.zero_grad()
            (network.compute_loss(*batch) / _FACTS_PER_STEP).backward()
            optimizer.step()
        network.eval()
        with torch.no_grad():
            validation_batches = _create_shuffled_batches(validation_buckets)
            loss = sum(network.compute_loss(*batch).item() for batch in validation_batches)
        if loss <= best_loss:
            best_loss, best_state_dict = loss, copy.deepcopy(network.state_dict())
    network.load_state_dict(best_state_dict)
