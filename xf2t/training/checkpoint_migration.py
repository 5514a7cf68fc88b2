"""Migration of the parameter names in the training checkpoints of release 0.1.0.

Only the module's state dict needs it. PyTorch's optimizers and DeepSpeed's ZeRO shards restore their state by
parameter order. DeepSpeed also saves names in `param_shapes` and `shared_params`, which resuming never reads.
"""

from typing import Any

from torch import Tensor, nn

_LEGACY_ROOTS = ("summed.", "network.")
"""Every key of release 0.1.0 starts with one of these, and no current key does."""
_RENAMED_SEGMENTS = {
    "summed": "summed_loss",
    "network": "model",
    "head": "lm_head",
    "bias": "relative_attention_bias",
    "norm": "final_layer_norm",
    "self_norm": "self_attention_norm",
    "self_qkv": "self_attention_qkv",
    "self_out": "self_attention_out",
    "source_norm": "cross_attention_norm",
    "source_q": "cross_attention_q",
    "source_kv": "cross_attention_kv",
    "source_out": "cross_attention_out",
    "feed_norm": "feed_forward_norm",
    "feed_in": "feed_forward_in",
    "feed_out": "feed_forward_out",
}


def rename_legacy_keys(module: nn.Module, state_dict: dict[str, Tensor], *_: Any) -> None:
    """Rename the legacy keys of `state_dict` in place. This is a `load_state_dict` pre-hook of `module`."""
    for key in [key for key in state_dict if key.startswith(_LEGACY_ROOTS)]:
        new_key = ".".join(_RENAMED_SEGMENTS.get(segment, segment) for segment in key.split("."))
        state_dict[new_key] = state_dict.pop(key)
