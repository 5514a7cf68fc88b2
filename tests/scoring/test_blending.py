import pytest

from xf2t.data.records import Example
from xf2t.scoring.blending import add_blended_score, fill_missing_score


def test_blend_is_mean_percentile_per_language():
    rows = [
        ("gu", {"a": 1, "b": 300}),
        ("gu", {"a": 2, "b": 100}),
        ("gu", {"a": 3, "b": 200}),
        ("gu", {"a": 4}),
        ("mr", {"a": -9, "b": 0}),
        ("mr", {}),
    ]
    examples = [Example("1", "Asha", (), language, scores=scores) for language, scores in rows]
    blended = [example.scores.get("a+b") for example in add_blended_score(examples, "a+b")]
    assert blended == pytest.approx([(1 / 4 + 1) / 2, (2 / 4 + 1 / 3) / 2, (3 / 4 + 2 / 3) / 2, 1, 1, None])


def test_missing_score_is_language_median():
    rows = [("hi", {"a": 1}), ("hi", {}), ("hi", {"a": 2}), ("hi", {"a": 9}), ("ta", {})]
    examples = [Example("", "x", (), language, scores=scores) for language, scores in rows]
    assert [example.scores["a"] for example in fill_missing_score(examples, "a")] == [1, 2, 2, 9, 0]
