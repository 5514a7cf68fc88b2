"""Tests of selecting the best-supported validation rows."""

from dataclasses import replace
from itertools import compress

from xf2t.data.records import Example, Fact, Sentence
from xf2t.metrics.selection import mark_supported

FACTS = (Fact("date of birth", "4 May 1950"),)
EXAMPLES = [
    Example(example_id, "Mira", FACTS, "en", text=text)
    for example_id, text in {
        "padded": "Mira, a famous poet and painter of the south, was born on 4 May 1950.",
        "extra number": "Born in 1951.",
        "extra month": "Born 4 June 1950.",
        "supported": "Mira was born on 4 May 1950.",
    }.items()
]


def select_ids(examples, max_fraction=1.0):
    return {example.id for example in compress(examples, mark_supported(examples, max_fraction))}


def test_unsupported_numbers_and_months_rank_below_longer_texts():
    assert select_ids(EXAMPLES) == select_ids(EXAMPLES[::-1]) == {"supported", "padded"}
    assert select_ids(EXAMPLES, max_fraction=0.1) == {"supported"}


def test_selection_ignores_corpus_scores():
    scored = replace(EXAMPLES[1], scores={"coverage_score": 1.0})
    assert select_ids([EXAMPLES[0], scored, *EXAMPLES[2:]]) == select_ids(EXAMPLES)


def test_each_language_and_sentence_count_keeps_a_row():
    hindi = replace(EXAMPLES[1], id="hindi", language="hi")
    paragraph = replace(EXAMPLES[1], id="paragraph", sentences=(Sentence("Born in 1951.", (0,)),) * 2)
    assert select_ids([*EXAMPLES, hindi, paragraph], max_fraction=0.1) == {"supported", "hindi", "paragraph"}
