from dataclasses import replace

import pytest

from xf2t.corpus.paragraphs import join_paragraphs
from xf2t.data.records import Example, Fact, Sentence
from xf2t.errors import UserError


def build_sentence(position, *objects, **overrides):
    facts = tuple(Fact("occupation", name) for name in objects or ["poet"])
    example = Example(f"{position}{objects}", "Mira", facts, "hi", text=f"S{position}.", position=position)
    return replace(example, **overrides)


def test_joins_sentences_in_article_order_with_distinct_facts():
    sentences = [
        build_sentence(7, "actor", "poet", scores={"s": 1.0}),
        build_sentence(2, "poet", scores={"s": 0.5}),
    ]
    [paragraph] = join_paragraphs(sentences)
    assert paragraph.text == "S2. S7."
    assert [fact.object for fact in paragraph.facts] == ["poet", "actor"]
    assert paragraph.sentences == (Sentence("S2.", (0,)), Sentence("S7.", (1, 0)))
    assert paragraph.scores == {"s": 0.75}
    assert join_paragraphs(sentences[::-1]) == [paragraph]


def test_different_languages_and_qids_are_not_joined():
    paragraphs = join_paragraphs(
        [build_sentence(0), build_sentence(0, language="ta"), build_sentence(0, qid="Q2")]
    )
    assert len({paragraph.id for paragraph in paragraphs}) == 3


def test_long_article_is_divided_without_loss():
    paragraphs = join_paragraphs(map(build_sentence, range(23)))
    assert [len(paragraph.sentences) for paragraph in paragraphs] == [7, 8, 8]
    assert " ".join(paragraph.text for paragraph in paragraphs) == " ".join(f"S{n}." for n in range(23))


def test_sentences_without_position_keep_input_order():
    assert (
        join_paragraphs([build_sentence(None, text="B."), build_sentence(None, text="A.")])[0].text == "B. A."
    )


def test_duplicate_sentence_is_merged_with_facts_of_both():
    [paragraph] = join_paragraphs([build_sentence(0, "poet"), build_sentence(0, "actor")])
    assert paragraph.sentences == (Sentence("S0.", (0, 1)),)


@pytest.mark.parametrize(("entity", "splits"), [("Ravi", ["train", "test"]), ("Mira", [None, None])])
def test_splits_are_kept_only_if_by_entity(entity, splits):
    sentences = [
        build_sentence(0, split="train"),
        build_sentence(1, entity=entity, language="ta", split="test"),
    ]
    assert [paragraph.split for paragraph in join_paragraphs(sentences)] == splits


def test_rejects_missing_text_and_paragraphs():
    with pytest.raises(UserError, match="no 'text'"):
        join_paragraphs([build_sentence(0, text=None)])
    with pytest.raises(UserError, match="already a paragraph"):
        join_paragraphs(join_paragraphs([build_sentence(0), build_sentence(1)]))


@pytest.mark.slow
def test_reproduces_xlalign_test_paragraphs(xalign, xlalign):
    def get_content(paragraph):
        plan = [
            (sentence.text, [paragraph.facts[index] for index in sentence.facts])
            for sentence in paragraph.sentences
        ]
        return paragraph.text, plan, sorted(paragraph.facts)

    built = {
        (example.language, example.qid): example
        for example in join_paragraphs(example for example in xalign if example.split != "test")
    }
    published = [
        example
        for example in xlalign
        if example.split == "test" and example.language in ("as", "gu", "mr", "or")
    ]
    assert len(published) == 1191
    for expected in published:
        paragraph = built[expected.language, expected.qid]
        assert get_content(paragraph) == get_content(expected)
        assert paragraph.scores["coverage_score"] == pytest.approx(expected.scores["coverage_score"])
