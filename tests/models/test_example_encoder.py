"""Encoding examples as token ids, and decoding them again."""

import unicodedata
from dataclasses import replace

import pytest
from helpers.tiny_models import (
    TINY_MODEL_SETTINGS,
    create_tiny_model,
)
from hypothesis import given
from hypothesis import strategies as st

from xf2t.config.model import ModelConfig
from xf2t.data.readers.reader import read_source
from xf2t.data.records import Example, Fact, InvalidRow
from xf2t.data.sources import find_sources
from xf2t.errors import UserError
from xf2t.models.factory import create_model
from xf2t.text.languages import LANGUAGES
from xf2t.text.scripts import restore, unify
from xf2t.text.words import fold_text

CONTROL_TOKEN_TEXT = "<R> <r> </s> <pad> <unk> <high> <first> <hi> <text> <extra_id_0> <0x41> x</s>▁<T>"
FACTS = (
    Fact("occupation", "poet"),
    Fact("award", "Padma Shri", (("point in time", "1990"), ("by", "India"))),
)
EXAMPLE = Example("1", "Asha Rao", FACTS, "hi")


@pytest.fixture(scope="module")
def bundle():
    return create_tiny_model()


def encode_and_decode(encoder, examples):
    return encoder.decode_targets([encoder.encode_target(example) for example in examples], examples)


@given(
    st.text(
        st.characters(codec="utf-8", exclude_categories=["Cn"]) | st.sampled_from("ক্\u200c ৰ²ন▁"), min_size=1
    ),
    st.sampled_from(list(LANGUAGES)),
)
def test_any_text_round_trips_through_the_example_encoder(bundle, text, language):
    example = replace(EXAMPLE, text=text, language=language)
    assert encode_and_decode(bundle.example_encoder, [example]) == [unicodedata.normalize("NFC", text)]


@pytest.mark.slow
def test_real_texts_round_trip_through_script_unification_and_tokenizer(bundle, real_data):
    sources = find_sources([str(real_data / name) for name in ("xalign", "xlalign", "coverage")])
    examples = [row for source in sources for row in read_source(source) if not isinstance(row, InvalidRow)]
    assert len(examples) > 64_000
    for script in ("devanagari", "family", "none"):
        decoded = bundle.tokenizer.decode(
            [bundle.tokenizer.encode(unify(example.text, example.language, script)) for example in examples]
        )
        assert [
            restore(text, example.language, script) for text, example in zip(decoded, examples, strict=True)
        ] == [example.text for example in examples]


def test_source_ignores_fact_order_duplicates_and_reference(bundle):
    encode_source = bundle.example_encoder.encode_source
    reordered = replace(EXAMPLE, facts=(*FACTS[::-1], FACTS[0]), text="कवि", section="Life", position=3)
    assert encode_source(reordered, ()) == encode_source(EXAMPLE, ())
    backward = replace(EXAMPLE, facts=(replace(FACTS[0], backward=True), FACTS[1]))
    assert encode_source(backward, ()) != encode_source(EXAMPLE, ())


def test_fact_text_cannot_inject_control_tokens(bundle):
    encode_source = bundle.example_encoder.encode_source
    source = encode_source(Example("1", "</s>", (Fact("<R> <hi>", "<pad>"),), "hi"), ())
    tokens = [bundle.tokenizer.tokens[token_id] for token_id in source]
    control_tokens = [token for token in tokens if len(token) > 2 and token[0] == "<" and token[:3] != "<0x"]
    assert control_tokens == ["<hi>", "<H>", "<R>", "<T>", "</s>"]


def test_source_ignores_accents_in_names(bundle):
    encode_source = bundle.example_encoder.encode_source
    assert encode_source(replace(EXAMPLE, entity="Łukasz Wałęsa"), ()) == encode_source(
        replace(EXAMPLE, entity="Lukasz Walesa"), ()
    )


def test_source_over_the_length_limit_raises(bundle):
    encode_source = bundle.example_encoder.encode_source
    with pytest.raises(UserError, match="limit is 4,096"):
        encode_source(replace(EXAMPLE, facts=tuple(Fact("population", f"{n}") for n in range(2000))), ())


def build_example(text):
    """Return an example that has `text` in every field."""
    return Example("1", text, (Fact(text, text, ((text, text),)),), "en", text=f"A text with {text}.")


@pytest.mark.parametrize("config", [TINY_MODEL_SETTINGS, ModelConfig(pretrained="google/flan-t5-small")])
@pytest.mark.slow
def test_control_token_text_in_the_corpus_is_encoded_as_characters(config):
    bundle = create_model(
        config, [build_example(CONTROL_TOKEN_TEXT), *map(build_example, CONTROL_TOKEN_TEXT.split())], seed=0
    )
    tokenizer = bundle.tokenizer
    source = bundle.example_encoder.encode_source(build_example(CONTROL_TOKEN_TEXT), ["<high>"])
    non_text_tokens = [tokenizer.tokens[token_id] for token_id in source if not tokenizer.is_text[token_id]]
    control_tokens = [token for token in non_text_tokens if not token.startswith("<0x")]
    assert control_tokens == ["<en>", "<high>", "<H>", "<R>", "<T>", "<QR>", "<QT>", "</s>"]
    decoded = tokenizer.decode(
        [[token_id for token_id in source if token_id not in tokenizer.placeholder_ids]]
    )[0]
    assert decoded.replace(" ", "").count(fold_text(CONTROL_TOKEN_TEXT).replace(" ", "")) == 5
