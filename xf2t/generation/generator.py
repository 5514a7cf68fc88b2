"""End-to-end generation: select the facts, plan the sentences, decode each one, and verify the output."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch

from xf2t.config.generation import DecodingConfig, GenerationConfig
from xf2t.data.entity_labels import get_entity_label, is_plain_english, lacks_subject, romanize_entity
from xf2t.data.records import Example, Output, Sentence
from xf2t.decoding.base import DecoderCapacity
from xf2t.decoding.confidence import ConfidenceRescorer
from xf2t.decoding.constraints.forced_prefix import ForcedPrefix, encode_forced_prefix
from xf2t.decoding.constraints.logits_processor import ConstraintLogitsProcessor
from xf2t.decoding.engine import BatchedBeamSearch, Processors
from xf2t.decoding.glossary import Glossary
from xf2t.decoding.postprocessing import restore_diacritics, spell_out_ordinals
from xf2t.generation.entity_names import EntityNameCorrector
from xf2t.generation.fact_selection import Salience
from xf2t.generation.orthography import repair_output
from xf2t.metrics.plans import Plan
from xf2t.models.bundle import ModelBundle
from xf2t.models.example_encoder import get_language
from xf2t.models.metadata import (
    GROUNDING_DIRECTORY,
    PLANNER_DIRECTORY,
    find_language_models,
    require_language,
)
from xf2t.planning.registry import load_planner
from xf2t.runtime.device import select_inference_dtype
from xf2t.runtime.packing import TokenSequences
from xf2t.verification.checker import Checker


class TextGenerator:
    """Generate texts with the model in `model_directory`, or with its per-language models.

    Each model is loaded on first use. `device` defaults to CUDA if it is available.
    """

    def __init__(self, model_directory: Path, config: GenerationConfig, device: str | None = None) -> None:
        self._directory_by_language, self._config = find_language_models(model_directory), config
        self.languages = tuple(self._directory_by_language)
        self._device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._sentence_generators: dict[Path, SentenceGenerator] = {}
        planner_directory = model_directory / PLANNER_DIRECTORY
        self._planner = load_planner(planner_directory) if planner_directory.exists() else None
        self._checker: Checker | None = None
        self._glossary: Glossary | None = None
        self._name_corrector: EntityNameCorrector | None = None
        self._salience = Salience({}, {})
        grounding_directory = model_directory / GROUNDING_DIRECTORY
        if grounding_directory.exists():  # A training checkpoint has none.
            self._checker = Checker.load(grounding_directory)
            self._glossary = Glossary.load(grounding_directory)
            self._name_corrector = EntityNameCorrector(
                self._checker.similarity, self._checker.word_statistics, self._glossary
            )
            self._salience = Salience.load(grounding_directory)

    def generate(self, examples: Sequence[Example]) -> list[Output]:
        """Return one output for each of `examples`, in order. Larger calls batch more efficiently."""
        normalized_examples = list(map(self._salience.normalize_predicates, examples))
        plans = self._create_plans(normalized_examples)
        sentence_inputs = [
            (_take_facts(example, group), sentence_index)
            for example, plan in zip(normalized_examples, plans, strict=True)
            for sentence_index, group in enumerate(plan)
        ]
        texts = iter(self._generate_sentences(sentence_inputs))
        outputs = [
            _build_output(example, plan, list(islice(texts, len(plan))))
            for example, plan in zip(examples, plans, strict=True)
        ]
        return self._checker.check(normalized_examples, outputs) if self._checker else outputs

    def _create_plans(self, examples: Sequence[Example]) -> list[Plan]:
        """Return a plan of the selected facts of each of `examples`, as indices into all of its facts."""
        selections = [self._salience.select_facts(example, self._config) for example in examples]
        if not self._planner:
            return [(tuple(selection),) if selection else () for selection in selections]
        plans = self._planner.create_plans(list(map(_take_facts, examples, selections)))
        return [
            tuple(tuple(selection[index] for index in group) for group in plan)
            for selection, plan in zip(selections, plans, strict=True)
        ]

    def _generate_sentences(self, sentence_inputs: Sequence[tuple[Example, int]]) -> list[str]:
        """Return the text for each (example, sentence index), batching all sentences of the same model."""
        indices_by_directory: dict[Path, list[int]] = defaultdict(list)
        for index, (example, _) in enumerate(sentence_inputs):
            language = require_language(get_language(example), self.languages)
            indices_by_directory[self._directory_by_language[language]].append(index)
        texts: dict[int, str] = {}
        for directory, indices in indices_by_directory.items():
            generator = self._get_sentence_generator(directory)
            examples, sentence_indices = zip(*(sentence_inputs[index] for index in indices), strict=True)
            texts.update(zip(indices, generator.generate(examples, sentence_indices), strict=True))
        return [texts[index] for index in range(len(sentence_inputs))]

    def _get_sentence_generator(self, directory: Path) -> "SentenceGenerator":
        """Return the generator for the model in `directory`, loading it on the first call."""
        if directory not in self._sentence_generators:
            self._sentence_generators[directory] = SentenceGenerator(
                ModelBundle.load(directory),
                self._glossary,
                self._name_corrector,
                self._config,
                self._device,
                model_count=len(set(self._directory_by_language.values())),
            )
        return self._sentence_generators[directory]


class _SentenceRequest(NamedTuple):
    """One sentence to decode. `prefix` is the label that it must start with, or empty."""

    example: Example
    sentence_index: int
    prefix: str


class SentenceGenerator:
    """Decode and postprocess single sentences with one model, one of `model_count` on `device`."""

    def __init__(
        self,
        bundle: ModelBundle,
        glossary: Glossary | None,
        name_corrector: EntityNameCorrector | None,
        config: DecodingConfig,
        device: torch.device,
        model_count: int,
    ) -> None:
        def create_prefix_processors(capacity: DecoderCapacity) -> Processors:
            logits_processor, rescorer = create_processors(bundle, glossary, config, capacity)
            return logits_processor, ForcedPrefix(bundle, capacity, rescorer)

        self._bundle, self._name_corrector = bundle, name_corrector
        dtype, metadata = select_inference_dtype(config.precision, device), bundle.metadata
        model = bundle.model.prepare_for_inference(device, dtype, metadata.output_vocab_size)
        self._search = BatchedBeamSearch(
            model, config, metadata.max_length, bundle.banned_token_ids, create_prefix_processors, model_count
        )

    def generate(self, examples: Sequence[Example], sentence_indices: Sequence[int]) -> list[str]:
        """Return one sentence for each of `examples`, given its 0-based index in its paragraph.

        A first sentence starts with the entity's label as a forced prefix. An English sentence from a model
        without position prompts is decoded unforced first, and again with the prefix if it lacks its subject.
        """
        if self._bundle.name_lexicon:
            examples = list(map(romanize_entity, examples))
        requests = [
            _SentenceRequest(
                example,
                index,
                "" if index or self._is_prefix_optional(example) else get_entity_label(example),
            )
            for example, index in zip(examples, sentence_indices, strict=True)
        ]
        texts = self._decode_requests(requests)
        retries = {
            index: request._replace(prefix=label)
            for index, (request, text) in enumerate(zip(requests, texts, strict=True))
            if not request.sentence_index
            and self._is_prefix_optional(request.example)
            and lacks_subject(text, label := get_entity_label(request.example))
        }
        if retries:
            for index, text in zip(retries, self._decode_requests(list(retries.values())), strict=True):
                texts[index] = text
        return texts

    def _is_prefix_optional(self, example: Example) -> bool:
        return is_plain_english(example) and not self._bundle.metadata.uses_position_prompt

    def _decode_requests(self, requests: Sequence[_SentenceRequest]) -> list[str]:
        """Run beam search, and return the postprocessed sentence for each of `requests`."""
        bundle, encoder = self._bundle, self._bundle.example_encoder
        sources = [
            encoder.encode_source(example, bundle.get_prompts(index)) for example, index, _ in requests
        ]
        # ForcedPrefix reads each prefix from `names`.
        prefixed_examples = [
            replace(example, names={get_language(example): prefix} if prefix else {})
            for example, _, prefix in requests
        ]
        sequences = self._search(TokenSequences.from_lists(sources), prefixed_examples)
        continuations = [
            token_ids[len(encode_forced_prefix(bundle, example)) :]
            for token_ids, example in zip(sequences, prefixed_examples, strict=True)
        ]
        texts = encoder.decode_targets(continuations, [request.example for request in requests])
        return list(map(self._postprocess_sentence, requests, continuations, texts))

    def _postprocess_sentence(self, request: _SentenceRequest, token_ids: list[int], text: str) -> str:
        """Return `request.prefix` joined to `text`, the decoded `token_ids`, with its spelling corrected."""
        example, _, prefix = request
        separator = " " if token_ids and self._bundle.tokenizer.tokens[token_ids[0]].startswith("▁") else ""
        text = spell_out_ordinals(restore_diacritics(text.strip(), example), example)
        text = (prefix + separator + text).strip()
        if self._name_corrector and get_entity_label(example):
            text = self._name_corrector.correct_mentions(text, example, has_forced_prefix=bool(prefix))
        return repair_output(text, get_language(example), [get_entity_label(example)])


def create_processors(
    bundle: ModelBundle, glossary: Glossary | None, config: DecodingConfig, capacity: DecoderCapacity
) -> Processors:
    """Return the logits processor and the confidence rescorer, each None unless `config` enables it.

    The rescorer also requires `glossary`.
    """
    logits_processor = ConstraintLogitsProcessor(bundle, capacity) if config.promises else None
    if not (config.confidence and glossary):
        return logits_processor, None
    rescorer = ConfidenceRescorer(bundle, glossary, config.confidence, config.candidates, capacity)
    return logits_processor, rescorer


def _take_facts(example: Example, indices: Sequence[int]) -> Example:
    """Return `example` with only the facts at `indices`."""
    return replace(example, facts=tuple(example.facts[index] for index in indices))


def _build_output(example: Example, plan: Plan, texts: list[str]) -> Output:
    """Join `texts`, one per group of `plan`, into an output. Duplicate sentences merge, with their facts."""
    fact_indices_by_text: dict[str, list[int]] = defaultdict(list)
    for text, group in zip(texts, plan, strict=True):
        fact_indices_by_text[text] += group
    sentences = tuple(
        Sentence(text, tuple(sorted(indices))) for text, indices in fact_indices_by_text.items()
    )
    omitted_indices = tuple(sorted(set(range(len(example.facts))).difference(*plan)))
    paragraph = " ".join(filter(None, fact_indices_by_text))
    return Output(
        example.id,
        get_language(example),
        example.entity,
        paragraph,
        sentences,
        example.facts,
        omitted_indices,
    )
