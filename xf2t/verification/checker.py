"""The checker, which computes the support score and the flags of each generated sentence in a batch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress, islice
from pathlib import Path
from typing import Self
from unicodedata import normalize

from xf2t.data.entity_labels import get_entity_label
from xf2t.data.records import Example, Flag, Output, Sentence
from xf2t.data.terms import get_fact_terms, is_number, iter_sentence_examples, split_terms
from xf2t.metrics.faithfulness import get_salient_terms, is_expressed
from xf2t.metrics.xparent import WordMatcher
from xf2t.similarity.embedders import load_embedder
from xf2t.similarity.matching import WordSimilarity
from xf2t.text.words import find_word_spans
from xf2t.verification import rules, spans
from xf2t.verification.spans import WordScores
from xf2t.verification.support import MATCH_THRESHOLD, WordStatistics

_FUNCTION_WORD_THRESHOLD = 0.9
"""The similarity at which a function word expresses a fact term. "Was" is weakly similar to many words."""


class Checker:
    """Verifies generated sentences against their facts, by word similarity, corpus statistics and rules."""

    def __init__(self, similarity: WordSimilarity, word_statistics: WordStatistics) -> None:
        self.similarity, self.word_statistics = similarity, word_statistics

    def check(self, examples: Sequence[Example], outputs: Sequence[Output]) -> list[Output]:
        """Return `outputs` with `support` and `flags` set on every sentence.

        A sentence is checked against only those facts of its example that it lists.
        """
        sentences = [sentence for output in outputs for sentence in output.sentences]
        # A claim is one sentence as an `Example` that has only the facts of that sentence.
        claims = [
            claim
            for example, output in zip(examples, outputs, strict=True)
            if output.sentences
            for claim in iter_sentence_examples(
                replace(example, language=output.language, sentences=output.sentences)
            )
        ]
        text_terms = [split_terms(sentence.text) for sentence in sentences]
        fact_terms = list(map(get_fact_terms, claims))
        word_scores = self._score_words(claims, text_terms, fact_terms)
        expressed_terms = self._find_expressed_terms(claims, text_terms, fact_terms)
        annotated = map(_annotate_sentence, sentences, claims, text_terms, word_scores, expressed_terms)
        return [
            replace(output, sentences=tuple(islice(annotated, len(output.sentences)))) for output in outputs
        ]

    def save(self, directory: Path) -> None:
        """Write the word statistics and the similarity's embedder to `directory`."""
        self.similarity.embedder.save(directory)
        self.word_statistics.save(directory)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load the checker that `save` wrote to `directory`."""
        word_statistics = WordStatistics.load(directory)
        return cls(WordSimilarity(load_embedder(directory)), word_statistics)

    def _score_words(
        self, claims: list[Example], text_terms: list[list[str]], fact_terms: list[list[str]]
    ) -> Iterator[list[WordScores]]:
        """Yield, for each of `claims`, the scores of each of its `text_terms`."""
        best_matches = self.similarity.match_terms(text_terms, fact_terms)[0].split_by_example()
        words = [term for term in set(chain(*text_terms)) if not is_number(term)]
        probabilities = self.word_statistics.predict_name_probabilities(words).tolist()
        name_probabilities = dict(zip(words, probabilities, strict=True))
        for claim, terms, similarities in zip(claims, text_terms, best_matches, strict=True):
            similarities[_find_label_indices(terms, claim)] = 1
            expected_rates = self.word_statistics.get_expected_rates(terms, claim)
            yield [
                WordScores(
                    similarity,
                    spans.compute_unsupported_score(similarity, rate),
                    name_probabilities.get(term, 0.0),
                )
                for term, similarity, rate in zip(terms, similarities.tolist(), expected_rates, strict=True)
            ]

    def _find_expressed_terms(
        self, claims: list[Example], text_terms: list[list[str]], fact_terms: list[list[str]]
    ) -> Iterator[set[str]]:
        """Return, for each of `claims`, the `fact_terms` that its `text_terms` express."""
        content_terms = [
            self.word_statistics.remove_function_words(terms, claim)
            for terms, claim in zip(text_terms, claims, strict=True)
        ]
        content_matcher = WordMatcher(self.similarity, MATCH_THRESHOLD)
        strict_matcher = WordMatcher(self.similarity, _FUNCTION_WORD_THRESHOLD)
        return map(
            set.union,
            content_matcher.find_expressed_terms(content_terms, fact_terms),
            strict_matcher.find_expressed_terms(text_terms, fact_terms),
        )


def fit_checker(examples: Iterable[Example], similarity: WordSimilarity) -> Checker:
    """Return a checker that has learned from the unlabelled texts of `examples` which words need support."""
    return Checker(similarity, WordStatistics.fit(examples, similarity))


def _annotate_sentence(
    sentence: Sentence,
    claim: Example,
    terms: list[str],
    word_scores: list[WordScores],
    expressed_terms: set[str],
) -> Sentence:
    """Return `sentence` with its support score and flags.

    `word_scores` has an item for each of the sentence's `terms`, and `expressed_terms` holds the fact terms
    of `claim` that the sentence expresses.
    """
    is_missing = [
        not is_expressed(get_salient_terms(fact, claim.entity), expressed_terms) for fact in claim.facts
    ]
    has_entity = is_expressed(split_terms(claim.entity), expressed_terms) or _find_label_indices(terms, claim)
    name_spans = spans.find_unsupported_names(
        word_scores,
        is_entity_missing=not has_entity,
        is_object_missing=any(fact.object[:1].isupper() for fact in compress(claim.facts, is_missing)),
    )
    clause_spans = spans.find_unsupported_clauses(word_scores)
    swapped_indices = sorted(set(rules.find_swapped_dates(terms, claim)))
    flags = (
        *(Flag("fact_left_out", fact_index) for fact_index in compress(sentence.facts, is_missing)),
        *(Flag("name", words=_get_span_text(sentence, span)) for span in name_spans),
        *(Flag("clause", words=_get_span_text(sentence, span)) for span in clause_spans),
        *(Flag("number", words=terms[index]) for index in rules.find_unsupported_number_words(terms, claim)),
        *(Flag("swapped_dates", sentence.facts[index]) for index in swapped_indices),
        *rules.flag_wrong_script(sentence.text, claim),
    )
    return Sentence(sentence.text, sentence.facts, round(spans.compute_support(word_scores), 3), flags)


def _find_label_indices(terms: list[str], claim: Example) -> list[int]:
    """Return the indices in `terms` of the first mention of the entity label, allowing case suffixes."""
    label_terms = split_terms(get_entity_label(claim))
    for start in range(len(terms) - len(label_terms) + 1 if label_terms else 0):
        if all(map(str.startswith, terms[start:], label_terms)):
            return list(range(start, start + len(label_terms)))
    return []


def _get_span_text(sentence: Sentence, term_indices: range) -> str:
    """Return the substring of `sentence` from the first to the last term in `term_indices`."""
    text = normalize("NFC", sentence.text)
    offsets = [(start, end) for start, end in find_word_spans(text) for _ in split_terms(text[start:end])]
    return text[offsets[term_indices[0]][0] : offsets[term_indices[-1]][1]]
