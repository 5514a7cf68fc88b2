"""Creating, saving and loading a model bundle."""

import json
from dataclasses import replace

import pytest
import torch
from helpers.tiny_models import (
    TINY_MODEL_SETTINGS,
    LocalTrainingContext,
    assert_weights_close,
    create_tiny_model,
    get_tiny_split,
)
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from xf2t.config.generation import GenerationConfig
from xf2t.config.model import ModelConfig
from xf2t.config.training import TrainConfig
from xf2t.errors import UserError
from xf2t.generation.generator import TextGenerator
from xf2t.models.bundle import ModelBundle
from xf2t.models.factory import compute_tokenizer_statistics, create_model
from xf2t.runtime.packing import TokenSequences
from xf2t.training.supervised import train_supervised

FLAN_T5 = "google/flan-t5-small"


@pytest.fixture(scope="module")
def bundle():
    return create_tiny_model()


@pytest.mark.slow
def test_saved_bundle_loads_natively_and_in_transformers(bundle, tmp_path):
    bundle.save(tmp_path)
    assert_weights_close(ModelBundle.load(tmp_path), bundle)
    hf_tokenizer, text = AutoTokenizer.from_pretrained(tmp_path), "आशा राव 1990 poet é"
    assert hf_tokenizer(text).input_ids == [*bundle.tokenizer.encode(text), 1]
    assert hf_tokenizer.decode(hf_tokenizer(text).input_ids, skip_special_tokens=True) == text
    assert (
        AutoModelForSeq2SeqLM.from_pretrained(tmp_path).generation_config.suppress_tokens
        == bundle.banned_token_ids
    )


def test_load_rejects_model_format_1(bundle, tmp_path):
    replace(bundle, metadata=bundle.metadata.model_copy(update={"format": 1})).save(tmp_path)
    with pytest.raises(UserError, match="model format 1, and this version reads format 2"):
        ModelBundle.load(tmp_path)


def test_load_rejects_corrupt_weights_and_newer_format(bundle, tmp_path):
    bundle.save(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut off")
    with pytest.raises(UserError, match="damaged"):
        ModelBundle.load(tmp_path)
    (tmp_path / "xf2t.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="newer xf2t"):
        ModelBundle.load(tmp_path)


@pytest.mark.slow
def test_trimmed_pretrained_model_exports_the_original_logits(tmp_path):
    examples = get_tiny_split("train")
    trimmed = create_model(ModelConfig(pretrained=FLAN_T5), examples, seed=0)
    trimmed.save(tmp_path)
    assert len(trimmed.tokenizer) < 1500
    assert not any("extra_id" in token for token in trimmed.tokenizer.tokens)
    assert compute_tokenizer_statistics(trimmed, examples)["hi"]["unknown_rate"] == 0

    hf_vocab = AutoTokenizer.from_pretrained(FLAN_T5).get_vocab()
    shared_tokens = [token for token in trimmed.tokenizer.tokens if token in hf_vocab]
    logits = []
    for name, token_to_id in ((FLAN_T5, hf_vocab.get), (tmp_path, trimmed.tokenizer.token_to_id)):
        ids = torch.tensor([list(map(token_to_id, shared_tokens))])
        with torch.no_grad():
            hf_model = AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
            logits.append(hf_model(ids[:, -20:], decoder_input_ids=ids[:, -30:-20]).logits[..., ids[0]])
    torch.testing.assert_close(*logits, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_fine_tuning_flan_t5_reduces_validation_loss(tmp_path):
    train_examples, validation = get_tiny_split("train", ("en",)), get_tiny_split("validation", ("en",))[:8]
    config = TrainConfig(steps=8, batch_tokens=256, optimizer="adafactor", warmup_steps=0, checkpoint_every=4)
    bundle = create_model(ModelConfig(pretrained=FLAN_T5), train_examples, seed=0)
    train_supervised(
        bundle, train_examples, validation, config, 0, context := LocalTrainingContext(tmp_path / "run")
    )
    first_loss, last_loss = context.get_metric_history("validation_loss")
    assert last_loss < first_loss
    assert all(
        output.text
        for output in TextGenerator(tmp_path / "run/best", GenerationConfig()).generate(validation[:2])
    )


@pytest.mark.slow
def test_output_vocabulary_covers_targets_and_preserves_their_logits():
    examples = get_tiny_split("train", ("hi",))
    bundle = create_model(TINY_MODEL_SETTINGS, examples, seed=0)
    assert (
        max(max(bundle.example_encoder.encode_target(example)) for example in examples)
        < bundle.metadata.output_vocab_size
        < len(bundle.tokenizer)
    )
    batch = [
        TokenSequences.from_lists([token_ids]).pack(torch.device("cpu"))
        for token_ids in (bundle.example_encoder.encode_source(examples[0], ()), [0, 9])
    ]
    full_logits = bundle.model(*batch)
    truncated_logits = bundle.model.prepare_for_inference(
        torch.device("cpu"), torch.float32, bundle.metadata.output_vocab_size
    )(*batch)
    torch.testing.assert_close(truncated_logits, full_logits[:, : bundle.metadata.output_vocab_size])
