"""Adafactor as the papers configure it: the learning rate is absolute, not relative to a weight's RMS."""

from typing import Any

import torch
from transformers.optimization import Adafactor

_EPSILON = 1e-30


def create_adafactor(parameter_groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    """Return Hugging Face's Adafactor. `torch.optim.Adafactor` always scales updates by the weight's RMS."""
    optimizer = Adafactor(parameter_groups, eps=(_EPSILON, 0), scale_parameter=False, relative_step=False)
    optimizer.register_load_state_dict_pre_hook(_migrate_torch_state)
    return optimizer


def _migrate_torch_state(optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> dict[str, Any]:
    """Convert a checkpoint of release 0.1.0, which holds the state of `torch.optim.Adafactor`."""
    if "scale_parameter" in state_dict["param_groups"][0]:
        return state_dict
    key_map = {"row_var": "exp_avg_sq_row", "col_var": "exp_avg_sq_col", "variance": "exp_avg_sq"}
    return {
        "state": {
            index: {"step": int(state["step"])}
            | {key_map[key]: state[key].flatten() + _EPSILON for key in key_map.keys() & state.keys()}
            for index, state in state_dict["state"].items()
        },
        "param_groups": [
            group | {"params": stored_group["params"]}
            for group, stored_group in zip(optimizer.param_groups, state_dict["param_groups"], strict=True)
        ],
    }
