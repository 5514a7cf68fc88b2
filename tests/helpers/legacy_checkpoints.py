"""Conversion of a current training checkpoint to the parameter names of release 0.1.0."""

import shutil

import torch

# The substitutions are independent of the migration's table, so that an error in it fails the tests.
_SUBSTITUTIONS = [
    ("summed_loss.model.", "summed.network."),
    (".lm_head.", ".head."),
    (".relative_attention_bias.", ".bias."),
    (".final_layer_norm.", ".norm."),
    (".self_attention_", ".self_"),
    (".cross_attention_", ".source_"),
    (".feed_forward_", ".feed_"),
]


def get_legacy_name(name):
    """Return the name in release 0.1.0 of the `LikelihoodObjective` parameter `name`."""
    for current, legacy in _SUBSTITUTIONS:
        name = name.replace(current, legacy)
    return name


def _rename_parameters(value):
    """Rename, in place, every parameter name among the keys and values of nested dicts and lists."""
    if isinstance(value, str):
        return get_legacy_name(value)
    if isinstance(value, list):
        value[:] = map(_rename_parameters, value)
    elif isinstance(value, dict):
        for key in list(value):
            value[_rename_parameters(key)] = _rename_parameters(value.pop(key))
    return value


def convert_to_legacy_checkpoint(source_directory, target_directory):
    """Copy a checkpoint of either engine to `target_directory`, with legacy names in all its state files."""
    shutil.copytree(source_directory, target_directory)
    module_keys = []
    for path in target_directory.rglob("*.pt"):
        state = _rename_parameters(torch.load(path, weights_only=False))
        torch.save(state, path)
        module_keys += state.get("module", [])
    assert "summed.network.decoder.blocks.0.source_kv.weight" in module_keys
