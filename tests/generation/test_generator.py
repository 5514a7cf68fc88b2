import random
import shutil
from dataclasses import replace

import pytest
import torch
from helpers.paragraph_corpus import build_paragraph_corpus
from helpers.tiny_models import TINY_MODEL_SETTINGS, LocalTrainingContext, get_tiny_split, train_tiny_model

from xf2t.config.generation import GenerationConfig
from xf2t.config.model import PlannerConfig
from xf2t.data.records import Example, Fact
from xf2t.decoding.backends.reference import ReferenceDecoder
from xf2t.decoding.base import DecoderCapacity
from xf2t.decoding.constraints.forced_prefix import ForcedPrefix, encode_forced_prefix
from xf2t.decoding.engine import BatchedBeamSearch
from xf2t.decoding.glossary import Glossary
from xf2t.errors import UserError
from xf2t.generation.fact_selection import Salience
from xf2t.generation.generator import TextGenerator
from xf2t.metrics.faithfulness import find_unsupported_months, find_unsupported_numbers
from xf2t.models.bundle import ModelBundle
from xf2t.models.factory import create_model
from xf2t.models.metadata import GROUNDING_DIRECTORY, PLANNER_DIRECTORY, ModelMetadata
from xf2t.planning.registry import fit_planner
from xf2t.runtime.packing import TokenSequences
from xf2t.similarity.embedders import fit_embedder
from xf2t.similarity.matching import WordSimilarity
from xf2t.verification.checker import fit_checker

pytestmark = pytest.mark.slow

PARAGRAPHS = [paragraph for paragraph in build_paragraph_corpus(120) if paragraph.language in ("en", "hi")]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    sentences = get_tiny_split("train")
    bundle = create_model(TINY_MODEL_SETTINGS, sentences, 0, uses_position_prompt=True)
    context = train_tiny_model(
        LocalTrainingContext(tmp_path_factory.mktemp("generator") / "run"),
        bundle,
        steps=120,
        checkpoint_every=120,
        embedding_rate=0.03,
    )
    model_directory = context.directory / "best"
    similarity = WordSimilarity(fit_embedder("corpus", sentences))
    planner = fit_planner(PlannerConfig(kind="statistical"), PARAGRAPHS, [], 0)
    planner.save(model_directory / PLANNER_DIRECTORY)
    fit_checker(sentences, similarity).save(model_directory / GROUNDING_DIRECTORY)
    Glossary.fit(sentences, similarity).save(model_directory / GROUNDING_DIRECTORY)
    Salience.fit(sentences).save(model_directory / GROUNDING_DIRECTORY)
    return model_directory


@pytest.fixture(scope="module")
def generator(model_directory):
    return TextGenerator(model_directory, GenerationConfig(confidence=0.5, precision="fp32"))


def test_text_depends_only_on_entity_and_fact_set(generator):
    examples = PARAGRAPHS[:12]
    shuffled = [
        Example(
            "x",
            example.entity,
            tuple(random.Random(0).sample(example.facts * 2, 2 * len(example.facts))),
            example.language,
            example.names,
        )
        for example in examples
    ]
    outputs = generator.generate(examples)
    assert [output.text for output in outputs] == [
        generator.generate([example])[0].text for example in shuffled
    ]
    assert any(len(output.sentences) > 1 for output in outputs)


@pytest.mark.parametrize("count", [1, 200])
def test_each_fact_is_in_one_verified_sentence_without_duplicates(generator, count):
    facts = tuple(
        Fact("award received", f"Prize {index % 7}", (("point in time", f"{1800 + index}"),))
        for index in range(count)
    )
    [output] = generator.generate([example := Example("1", "Asha Rao", facts, "en")])
    assert sorted(index for sentence in output.sentences for index in sentence.facts) == list(range(count))
    assert len({sentence.text for sentence in output.sentences}) == len(output.sentences)
    assert all(0 <= sentence.support <= 1 for sentence in output.sentences)
    assert output.text and not find_unsupported_numbers(output.text, example)


def test_fact_indices_include_omitted_facts(generator):
    example = PARAGRAPHS[0]
    [expected] = generator.generate([example])
    [actual] = generator.generate([replace(example, facts=(Fact("?", "1"), *example.facts))])
    assert (expected.left_out, actual.left_out, actual.text) == ((), (0,), expected.text)
    for expected_sentence, actual_sentence in zip(expected.sentences, actual.sentences, strict=True):
        assert [expected.facts[index] for index in expected_sentence.facts] == [
            actual.facts[index] for index in actual_sentence.facts
        ]
        assert [flag.fact + 1 for flag in expected_sentence.flags if flag.fact is not None] == [
            flag.fact for flag in actual_sentence.flags if flag.fact is not None
        ]


@pytest.mark.parametrize("confidence", [0, 0.5])
def test_text_starts_with_label_without_flags(model_directory, confidence):
    labels = ["ज़्याँ-पॉल सार्त्र", "५० सेंट", "मार्च ऑफ़ टाइम 2.0", "छह", "क्ष. ॠ. ळ", "बहुत " * 60 + "लंबा"]
    hindi = next(paragraph for paragraph in PARAGRAPHS if paragraph.language == "hi")
    examples = [replace(hindi, names={"hi": f"{label} (गायक 1999)"}) for label in labels]
    outputs = TextGenerator(model_directory, GenerationConfig(confidence=confidence)).generate(
        [*examples, replace(hindi, names={})]
    )
    for label, example, output in zip(labels, examples, outputs, strict=False):
        assert output.text.startswith(label) and len(output.text) > len(label) + 5
        assert "गायक 1999" not in output.text
        assert not find_unsupported_numbers(output.text, example)
        assert not find_unsupported_months(output.text, example)
        assert not [flag for flag in output.sentences[0].flags if flag.words and flag.words in label]
    assert not outputs[-1].text.startswith(tuple(labels))


def test_forcing_greedy_prefix_preserves_output(model_directory):
    bundle, config = ModelBundle.load(model_directory), GenerationConfig(beams=1)
    model = bundle.model.prepare_for_inference(torch.device("cpu"), torch.float32)
    search = BatchedBeamSearch(
        model,
        config,
        30,
        bundle.banned_token_ids,
        lambda capacity: (None, ForcedPrefix(bundle, capacity, None)),
    )
    unlabeled = [replace(example, names={}) for example in get_tiny_split("test")[:20]]
    sources = TokenSequences.from_lists(
        [bundle.example_encoder.encode_source(example, ()) for example in unlabeled]
    )
    unforced_sequences = search(sources, unlabeled)
    prefixes = bundle.example_encoder.decode_targets(
        [token_ids[:2] for token_ids in unforced_sequences], unlabeled
    )
    labeled = [
        replace(example, names={example.language: prefix})
        for example, prefix in zip(unlabeled, prefixes, strict=True)
    ]
    forced_sequences = search(sources, labeled)
    assert any(
        encode_forced_prefix(bundle, example) == token_ids[:2]
        for example, token_ids in zip(labeled, unforced_sequences, strict=True)
    )
    for example, unforced_ids, forced_ids in zip(labeled, unforced_sequences, forced_sequences, strict=True):
        prefix = encode_forced_prefix(bundle, example)
        assert forced_ids[: len(prefix)] == prefix
        assert forced_ids == unforced_ids or prefix != unforced_ids[:2]


@pytest.mark.parametrize("uses_position_prompt", [True, False])
def test_english_label_defaults_to_entity(model_directory, tmp_path, uses_position_prompt):
    directory_copy = shutil.copytree(model_directory, tmp_path / "model")
    metadata = ModelMetadata.load(directory_copy)
    metadata.model_copy(update={"uses_position_prompt": uses_position_prompt}).save(directory_copy)
    unlabeled = Example("1", name := "Łukasz Żółć 东", (Fact("occupation", "poet"),), "en")
    unlabeled_output, labeled_output = TextGenerator(directory_copy, GenerationConfig()).generate(
        [unlabeled, replace(unlabeled, names={"en": name})]
    )
    assert unlabeled_output.text == labeled_output.text
    assert unlabeled_output.text.startswith((f"{name} ", *["He ", "She "] * (not uses_position_prompt)))


@pytest.mark.parametrize(("entity", "romanized"), [("Мира Рао II", "Mira Rao II"), ("மீரா", "Mira")])
def test_entity_in_other_script_is_romanized(generator, entity, romanized):
    facts = (Fact("occupation", "poet"),)
    foreign, latin, english = generator.generate(
        [
            Example("1", name, facts, language)
            for name, language in [(entity, "hi"), (romanized, "hi"), (entity, "en")]
        ]
    )
    assert (foreign.entity, foreign.text) == (entity, latin.text)
    assert english.text.startswith(f"{entity} ")


def test_untrained_language_raises_with_its_name(generator):
    with pytest.raises(UserError, match=r"Tamil \(ta\)"):
        generator.generate([replace(PARAGRAPHS[0], language="ta")])


def test_bf16_logits_are_close_to_fp32(model_directory):
    device, logits = torch.device("cpu"), []
    for dtype in (torch.float32, torch.bfloat16):
        bundle = ModelBundle.load(model_directory)
        sources = TokenSequences.from_lists(
            [bundle.example_encoder.encode_source(example, ()) for example in PARAGRAPHS[:4]]
        )
        decoder = ReferenceDecoder(
            bundle.model.prepare_for_inference(device, dtype), DecoderCapacity(4, 1, 8, 4096, device)
        )
        decoder.prefill(sources)
        steps = [decoder.decode_step(torch.full((4, 1), token_id)) for token_id in (0, 10, 20, 30, 40)]
        logits.append(torch.stack(steps).float())
    fp32_logits, bf16_logits = logits
    assert 0 < (bf16_logits - fp32_logits).norm() < 0.03 * fp32_logits.norm()


def test_example_without_facts_generates_empty_text(generator):
    assert generator.generate([Example("1", "Asha Rao", (), "en")])[0].text == ""
