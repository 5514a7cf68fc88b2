from dataclasses import replace

import pytest

from xf2t.config.job import JobConfig
from xf2t.corpus.english import build_english_examples
from xf2t.data.records import Example, Fact
from xf2t.pipeline.stages.prepare import _create_english_examples


def build_article(entity, language, length):
    base = Example("", entity, (Fact("occupation", "poet"),), language, text="कवी")
    return [
        replace(base, id=f"{entity}{position}", position=position, translation=f"{language} {position}")
        for position in reversed(range(length))
    ]


def test_uses_lead_of_longest_article_without_quotations():
    longest = build_article("Asha", "mr", 6)
    longest[-2] = replace(longest[-2], translation='"Asha" "Asha" wrote.')
    english = build_english_examples([*build_article("Asha", "gu", 2), *longest], fraction=1)
    assert [(example.language, example.text) for example in english] == [
        ("en", "mr 0"),
        ("en", "mr 2"),
        ("en", "mr 3"),
    ]


def test_samples_fraction_of_entities():
    corpus = [sentence for number in range(400) for sentence in build_article(str(number), "mr", 1)]
    assert 80 < len(build_english_examples(corpus, fraction=0.25)) < 120


@pytest.mark.parametrize(
    ("corpus", "languages", "expected_count"),
    [("mr", None, 2), ("mr", "en,mr", 2), ("mr", "mr", 0), ("en", None, 0)],
)
def test_job_adds_english_only_if_requested_and_missing(corpus, languages, expected_count):
    job = JobConfig(data="in", out="out", languages=languages, prepare={"english_share": 1})
    assert len(_create_english_examples(build_article("Asha", corpus, 2), job)) == expected_count
