"""Conversion between the native T5 and Hugging Face checkpoints, including vocabulary trimming."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from xf2t.errors import UserError
from xf2t.models.t5 import DECODER_START_ID, EOS_ID, T5, T5Config
from xf2t.models.tokenizer import Tokenizer

SPECIAL_TOKEN_IDS = {
    "decoder_start_token_id": DECODER_START_ID,
    "pad_token_id": DECODER_START_ID,
    "eos_token_id": EOS_ID,
}
_CONFIG_KEYS = [field.name for field in fields(T5Config) if field.name != "is_gated_act"]
"""The fields of `T5Config` that config.json stores under the same name."""


def convert_hf_model(hf_model: Any) -> T5:
    """Return a native copy of `hf_model`, a `T5ForConditionalGeneration` or `MT5ForConditionalGeneration`."""
    state_dict = hf_model.state_dict()
    # transformers 5 reports every T5 as tied, so the weights are compared. Its mT5 never scales the output.
    is_tied = torch.equal(state_dict["lm_head.weight"], state_dict["shared.weight"])
    hf_config = {"scale_decoder_outputs": False, **hf_model.config.to_dict(), "tie_word_embeddings": is_tied}
    return _convert_hf_state_dict(hf_config, state_dict)


def load_hf_checkpoint(directory: Path) -> T5:
    """Return the model that `save_hf_checkpoint` wrote to `directory`."""
    hf_config = json.loads((directory / "config.json").read_bytes())
    return _convert_hf_state_dict(hf_config, load_file(directory / "model.safetensors"))


def save_hf_checkpoint(model: T5, directory: Path) -> None:
    """Write `model` to `directory` as the config.json and fp32 model.safetensors of a Hugging Face T5."""
    config = model.config
    state_dict = {
        f"{hf_name}.weight": chunk.detach().float().cpu() / _get_weight_scale(hf_name, config)
        for name, hf_names in _iter_weight_names(config)
        for hf_name, chunk in zip(
            hf_names, model.get_parameter(f"{name}.weight").chunk(len(hf_names)), strict=True
        )
    }
    save_file(state_dict, directory / "model.safetensors", metadata={"format": "pt"})
    hf_config = {
        "architectures": ["T5ForConditionalGeneration"],
        "model_type": "t5",
        "feed_forward_proj": "gated-gelu" if config.is_gated_act else "relu",
        **{key: getattr(config, key) for key in _CONFIG_KEYS},
        **SPECIAL_TOKEN_IDS,
    }
    (directory / "config.json").write_text(json.dumps(hf_config, indent=2))


def load_trimmed_pretrained(name_or_path: str, texts: Sequence[str], seed: int) -> tuple[T5, Tokenizer]:
    """Return the pretrained model `name_or_path` and its tokenizer, reduced to the tokens that `texts` need.

    `seed` initializes the embeddings of tokens that the checkpoint lacks.
    """
    from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer

    try:
        model_type = AutoConfig.from_pretrained(name_or_path).model_type
        if model_type not in ("t5", "mt5"):
            raise UserError(
                f"model.pretrained: '{name_or_path}' is a {model_type} model, not a T5, Flan-T5 or mT5."
            )
        model = convert_hf_model(AutoModelForSeq2SeqLM.from_pretrained(name_or_path, dtype=torch.float32))
        hf_tokenizer = json.loads(AutoTokenizer.from_pretrained(name_or_path).backend_tokenizer.to_str())
    except (OSError, ValueError) as error:
        raise UserError(
            f"model.pretrained: '{name_or_path}' cannot be loaded. {str(error).splitlines()[0]}"
        ) from error
    hf_vocab = hf_tokenizer["model"]["vocab"]
    hf_ids = {token: token_id for token_id, (token, _) in enumerate(hf_vocab)}
    # Sentinels are removed, so that none can appear in an output.
    tokenizer = _trim_vocabulary(
        {token: score for token, score in hf_vocab if not _is_sentinel(token)}, texts
    )
    return _select_embeddings(model, [hf_ids.get(token, -1) for token in tokenizer.tokens], seed), tokenizer


def _iter_weight_names(config: T5Config) -> Iterator[tuple[str, list[str]]]:
    """Yield each native module name, with the Hugging Face modules whose weights it concatenates."""
    yield "embedding", ["shared"]
    if not config.tie_word_embeddings:
        yield "lm_head", ["lm_head"]
    for stack, layer_count in (("encoder", config.num_layers), ("decoder", config.num_decoder_layers)):
        yield (
            f"{stack}.relative_attention_bias",
            [f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"],
        )
        yield f"{stack}.final_layer_norm", [f"{stack}.final_layer_norm"]
        sublayers = [("self_attention", "SelfAttention", {"qkv": ["q", "k", "v"], "out": ["o"]})]
        if stack == "decoder":
            sublayers.append(
                ("cross_attention", "EncDecAttention", {"q": ["q"], "kv": ["k", "v"], "out": ["o"]})
            )
        input_projections = ["wi_0", "wi_1"] if config.is_gated_act else ["wi"]
        sublayers.append(("feed_forward", "DenseReluDense", {"in": input_projections, "out": ["wo"]}))
        for layer_index in range(layer_count):
            for sublayer_index, (sublayer, hf_module, projections) in enumerate(sublayers):
                prefix = f"{stack}.blocks.{layer_index}.{sublayer}"
                hf_prefix = f"{stack}.block.{layer_index}.layer.{sublayer_index}"
                yield f"{prefix}_norm", [f"{hf_prefix}.layer_norm"]
                for projection, hf_names in projections.items():
                    yield f"{prefix}_{projection}", [f"{hf_prefix}.{hf_module}.{name}" for name in hf_names]


def _get_weight_scale(hf_name: str, config: T5Config) -> float:
    """Return the ratio of the native weight to the Hugging Face weight `hf_name`."""
    # Hugging Face's T5 folds the attention scale into the queries. For d_kv=64, scaling by 8 is exact.
    return config.d_kv**0.5 if hf_name.endswith(".q") else 1.0


def _convert_hf_state_dict(hf_config: Mapping[str, Any], state_dict: Mapping[str, Tensor]) -> T5:
    activation = hf_config["feed_forward_proj"]
    if activation not in ("relu", "gated-gelu"):
        raise UserError(
            f"The checkpoint has feed_forward_proj='{activation}'. Only relu and gated-gelu are supported."
        )
    config = T5Config(is_gated_act=activation != "relu", **{key: hf_config[key] for key in _CONFIG_KEYS})
    model = T5(config).requires_grad_(False)
    for name, hf_names in _iter_weight_names(config):
        chunks = [
            state_dict[f"{hf_name}.weight"] * _get_weight_scale(hf_name, config) for hf_name in hf_names
        ]
        model.get_parameter(f"{name}.weight").copy_(torch.cat(chunks))
    return model.requires_grad_(True)


def _is_sentinel(token: str) -> bool:
    """Return whether `token` is a special token in angle brackets, such as `<extra_id_0>`."""
    return token.removeprefix("▁").startswith("<") and token.endswith(">")


def _trim_vocabulary(scores: dict[str, float], texts: Sequence[str]) -> Tokenizer:
    """Return a tokenizer with the tokens that `texts` use, each of their characters, and printable ASCII."""
    characters = set().union(*texts, map(chr, range(33, 127)), "▁") - {" "}
    scores = dict.fromkeys(sorted(characters), min(scores.values())) | scores
    untrimmed = Tokenizer.from_scores(scores)
    used = characters | {untrimmed.tokens[token_id] for text in texts for token_id in untrimmed.encode(text)}
    return Tokenizer.from_scores({token: score for token, score in scores.items() if token in used})


@torch.no_grad()
def _select_embeddings(model: T5, token_ids: list[int], seed: int) -> T5:
    """Return a copy of `model` whose embedding and LM head have only the rows `token_ids`.

    An id of -1 creates a new row, sampled near the mean of the existing rows.
    """
    indices, state_dict = torch.tensor(token_ids), model.state_dict()
    noise = torch.randn(len(token_ids), model.config.d_model, generator=torch.Generator().manual_seed(seed))
    for name in ("embedding.weight", "lm_head.weight"):
        weight = state_dict[name]
        state_dict[name] = weight[indices].where(
            indices[:, None] >= 0, weight.mean(0) + noise * weight.std(0) / 2
        )
    trimmed = T5(replace(model.config, vocab_size=len(token_ids)))
    trimmed.load_state_dict(state_dict)
    return trimmed
