"""The synthetic corpus as paragraphs with plans."""

from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from xf2t.corpus.synthetic import DEFAULT_NOISE, synthetic_corpus
from xf2t.data.records import Example, Sentence


def build_paragraph_corpus(entity_count: int, seed: int = 0, noise: float = DEFAULT_NOISE) -> list[Example]:
    """Return the sentences of `synthetic_corpus`, joined by entity and language."""
    groups = groupby(synthetic_corpus(entity_count, seed, noise), attrgetter("qid", "language"))
    return [_join_sentences(list(sentences)) for _, sentences in groups]


def _join_sentences(sentences: list[Example]) -> Example:
    first = sentences[0]
    # Sorted, so that the order of the facts does not leak the plan.
    facts = tuple(sorted(fact for sentence in sentences for fact in sentence.facts))
    plan = tuple(
        Sentence(str(sentence.text), tuple(map(facts.index, sentence.facts))) for sentence in sentences
    )
    return replace(
        first,
        id=f"{first.qid}-{first.language}",
        facts=facts,
        text=" ".join(sentence.text for sentence in plan),
        sentences=plan,
        translation=" ".join(str(sentence.translation) for sentence in sentences),
        section=None,
        position=None,
        scores={"planted_noise": max(sentence.scores["planted_noise"] for sentence in sentences)},
    )
