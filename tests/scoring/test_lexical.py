from math import log

import pytest

from xf2t.data.records import Example
from xf2t.errors import UserError
from xf2t.scoring.lexical import RarityScorer, count_words


def create_example(text, language="en"):
    return Example("x", "E", (), language, text=text)


def test_word_count_ignores_punctuation():
    assert count_words([create_example("वह कवि थीं ।"), create_example("")]).tolist() == [3, 0]


def test_rarity_matches_hand_computed_values(tmp_path):
    # English: p(a) = 3/6, p(b) = 2/6, p(c) = 1/6. Hindi: p(a) = 1/2.
    RarityScorer.fit(
        iter([create_example("a a b"), create_example("A b c."), create_example("a z", "hi")])
    ).save(tmp_path)
    scores = RarityScorer.load(tmp_path)(
        [create_example("a b a"), create_example("c unseen"), create_example("a", "hi")]
    )
    assert scores == pytest.approx([log(2 * 3 * 2), log(6 * 6), log(2)])


def test_unknown_language_or_missing_text_raises():
    with pytest.raises(UserError, match="'ta'"):
        RarityScorer.fit([create_example("a")])([create_example("a", "ta")])
    with pytest.raises(UserError, match="'x' has no text"):
        count_words([create_example(None)])
