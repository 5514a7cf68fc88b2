"""The coherence task, which predicts whether two sentences are consecutive, and its training pairs."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from pydantic import BaseModel, ValidationError

from xf2t.corpus.splits import get_entity_key
from xf2t.data.records import Example, Sentence
from xf2t.data.sampling import sample_groups
from xf2t.data.terms import is_number, iter_sentence_examples, split_terms
from xf2t.errors import UserError
from xf2t.scoring.classifiers.metrics import compute_accuracy, compute_f1
from xf2t.scoring.classifiers.task import ClassificationTask, Features
from xf2t.scoring.lexical import require_text
from xf2t.similarity.lexicon import get_phonetic_stem
from xf2t.similarity.matching import WordSimilarity
from xf2t.text.languages import find_language

MAX_SENTENCES = 200_000
"""The maximum number of sentences held in memory for pairing. Entities are sampled from a larger corpus."""
_YEAR_RANGE = range(1000, 2100)


class _Article(BaseModel):
    entity: str
    language: str
    qid: str | None = None
    sections: list[list[str]]


def read_articles(lines: Iterable[str]) -> Iterator[Example]:
    """Yield one paragraph per section, from JSON `lines` of `entity`, `language` and `sections`.

    Each section is a list of sentences.
    """
    for line_number, line in enumerate(lines, 1):
        try:
            article = _Article.model_validate_json(line)
        except ValidationError as error:
            detail = error.errors()[0]
            raise UserError(
                f"The article on line {line_number} is invalid: {detail['msg']} {list(detail['loc'])}."
            ) from error
        language = find_language(article.language).code
        for index, section in enumerate(article.sections):
            sentences = tuple(Sentence(text, ()) for text in section)
            yield Example(
                f"{line_number}-{index}", article.entity, (), language, qid=article.qid, sentences=sentences
            )


def build_sentence_pairs(examples: Iterable[Example]) -> Iterator[Example]:
    """Yield labeled sentence pairs, half of them consecutive, from within each section of `examples`.

    It uses paragraphs, and single sentences that have a `position`.
    """
    usable_examples = (
        example
        for example in examples
        if len(example.sentences) > 1 or (example.text and example.position is not None)
    )
    groups = sample_groups(
        usable_examples, get_entity_key, lambda example: len(example.sentences) or 1, MAX_SENTENCES
    )
    for group in groups:
        sections: dict[tuple[str | None, str | None], list[Example]] = defaultdict(list)
        for example in sorted(group, key=lambda example: example.id):
            if len(example.sentences) > 1:
                yield from _sample_section_pairs(dict(enumerate(iter_sentence_examples(example))))
            else:
                sections[example.language, example.section].append(example)
        for section in sections.values():
            yield from _sample_section_pairs({example.position or 0: example for example in section})


def _sample_section_pairs(sentence_by_position: dict[int, Example]) -> Iterator[Example]:
    """Yield every consecutive pair of one section, each followed by a random non-consecutive pair."""
    positions = sorted(sentence_by_position)
    rng = random.Random(sentence_by_position[positions[0]].text)
    for position in positions:
        if position + 1 not in sentence_by_position:
            continue
        first, second = position, position + 1
        yield _create_pair(sentence_by_position[first], sentence_by_position[second], is_consecutive=True)
        while second == first + 1:
            first, second = rng.sample(positions, 2)
        yield _create_pair(sentence_by_position[first], sentence_by_position[second], is_consecutive=False)


def _create_pair(first: Example, second: Example, is_consecutive: bool) -> Example:
    """Join two single-sentence examples into one example with the label `is_consecutive`."""
    facts = first.facts + second.facts
    fact_indices, boundary = tuple(range(len(facts))), len(first.facts)
    return replace(
        first,
        facts=facts,
        text=f"{first.text} {second.text}",
        sentences=(
            Sentence(require_text(first), fact_indices[:boundary]),
            Sentence(require_text(second), fact_indices[boundary:]),
        ),
        scores={COHERENCE_TASK.label_key: float(is_consecutive)},
    )


def _split_into_adjacent_pairs(example: Example) -> list[Example]:
    return [replace(example, sentences=pair) for pair in pairwise(example.sentences)]


def _get_text_pair(example: Example) -> tuple[str, str]:
    first, second = example.sentences
    return first.text, second.text


def _extract_features(examples: Sequence[Example], similarity: WordSimilarity) -> Features:
    """Return the features of `examples`, each of which has exactly two sentences."""
    text_pairs = [_get_text_pair(example) for example in examples]
    first_terms, second_terms = (
        [split_terms(text) for text in texts] for texts in zip(*text_pairs, strict=True)
    )
    first_matches, second_matches = similarity.match_terms(first_terms, second_terms)
    name_terms = [split_terms(example.entity) for example in examples]
    name_matches = (
        similarity.match_terms(name_terms, sentence_terms)[0].split_by_example()
        for sentence_terms in (first_terms, second_terms)
    )
    matches = zip(
        first_matches.split_by_example(), second_matches.split_by_example(), *name_matches, strict=True
    )
    numeric = [
        _compute_numeric_features(*row) for row in zip(first_terms, second_terms, matches, strict=True)
    ]

    unique_texts = sorted({text for pair in text_pairs for text in pair})
    row_by_text = {text: row for row, text in enumerate(unique_texts)}
    vectors = similarity.embedder.embed_sentences(unique_texts)
    first_vectors, second_vectors = (
        vectors[[row_by_text[text] for text in texts]] for texts in zip(*text_pairs, strict=True)
    )
    return Features(
        np.column_stack([numeric, (first_vectors * second_vectors).sum(axis=1)]),
        list(map(_extract_token_features, examples, first_terms, second_terms)),
        np.hstack([first_vectors, second_vectors]),
    )


def _compute_numeric_features(
    first_terms: list[str], second_terms: list[str], matches: Sequence[np.ndarray]
) -> list[float]:
    """Return features of a pair's lengths, word overlap, entity mentions and chronological order.

    `matches` holds the best similarities of each sentence in the other, and of the entity's name in each.
    """
    features = [np.log1p(len(first_terms)), np.log1p(len(second_terms))]
    for similarities in matches:
        features += [similarities.sum() / max(len(similarities), 1), np.log1p((similarities > 0.85).sum())]
    first_years, second_years = (
        [int(term) for term in sentence_terms if term.isdecimal() and int(term) in _YEAR_RANGE]
        for sentence_terms in (first_terms, second_terms)
    )
    year_gap = min(second_years) - min(first_years) if first_years and second_years else 0
    has_years = [bool(first_years), bool(second_years), bool(first_years and second_years)]
    return [*features, *has_years, np.sign(year_gap), np.log1p(max(year_gap, 0)), np.log1p(max(-year_gap, 0))]


def _extract_token_features(example: Example, *sentence_terms: list[str]) -> list[str]:
    """Return each sentence's stems, boundary stems and predicates, and the stems that both contain."""
    # Saved heads depend on the hashes of these exact strings.
    first_stems, second_stems = (
        ["0" if is_number(term) else get_phonetic_stem(term) for term in term_list]
        for term_list in sentence_terms
    )
    tokens = [f"both {stem}" for stem in set(first_stems) & set(second_stems)]
    for position, (stems, sentence) in enumerate(
        zip((first_stems, second_stems), example.sentences, strict=True)
    ):
        boundaries = (f"starts {stems[:1]}", f"starts {stems[:2]}", f"ends {stems[-2:]}")
        predicates = (f"fact {example.facts[index].predicate}" for index in sentence.facts)
        tokens += (f"{position} {token}" for token in (*stems, *boundaries, *predicates))
    return tokens


def _compute_f1_plus_accuracy(labels: np.ndarray, predictions: np.ndarray) -> float:
    # F1 alone would favor a threshold that predicts every pair as positive.
    return compute_f1(labels, predictions) + compute_accuracy(labels, predictions)


COHERENCE_TASK = ClassificationTask(
    name="coherence",
    label_key="consecutive",
    split_example=_split_into_adjacent_pairs,
    extract_features=_extract_features,
    get_text_pair=_get_text_pair,
    threshold_metric=_compute_f1_plus_accuracy,
)
