import json

import pytest

from xf2t.data.records import Example
from xf2t.errors import UserError
from xf2t.scoring.classifiers.coherence import build_sentence_pairs, read_articles


def get_pair_texts(examples, label):
    return sorted(pair.text for pair in build_sentence_pairs(examples) if pair.scores["consecutive"] == label)


def test_pairs_are_balanced_within_section_and_language():
    rows = [("hi", "a", 0), ("hi", "a", 1), ("hi", "b", 2), ("hi", "b", 3), ("hi", "b", 7), ("ta", "b", 4)]
    examples = [
        Example(str(position), "E", (), code, text=str(position), section=section, position=position)
        for code, section, position in rows
    ]
    assert get_pair_texts(examples, 1) == ["0 1", "2 3"]
    only_negative, sampled_negative = get_pair_texts(examples, 0)
    assert only_negative == "1 0"
    assert sampled_negative in {"3 2", "2 7", "7 2", "3 7", "7 3"}


def test_pairs_are_independent_of_corpus_order(biography_sentences):
    assert list(build_sentence_pairs(biography_sentences)) == list(
        build_sentence_pairs(reversed(biography_sentences))
    )


def test_articles_yield_pairs_and_invalid_line_raises():
    line = json.dumps({"entity": "E", "language": "Tamil", "sections": [["a", "b", "c"], ["d"], []]})
    assert get_pair_texts(read_articles([line]), 1) == ["a b", "b c"]
    with pytest.raises(UserError, match=r"line 2.*sections"):
        list(read_articles([line, '{"entity": "E", "language": "ta"}']))
