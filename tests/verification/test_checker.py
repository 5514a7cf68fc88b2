"""Tests of the checker's support scores and flags."""

from dataclasses import replace

import pytest
from helpers.paragraph_corpus import build_paragraph_corpus

from xf2t.corpus.synthetic import synthetic_corpus
from xf2t.data.records import Example, Fact, Flag, Output, Sentence
from xf2t.errors import UserError
from xf2t.similarity.embedders import fit_embedder
from xf2t.similarity.matching import WordSimilarity
from xf2t.verification.checker import Checker, fit_checker

LIFESPAN_FACTS = (Fact("date of birth", "08 November 1939"), Fact("date of death", "02 March 2001"))
OFFICE_FACTS = (Fact("position held", "Mayor of Pune", (("start time", "1980"), ("end time", "1985"))),)


def fit_corpus_checker(corpus):
    return fit_checker(iter(corpus), WordSimilarity(fit_embedder("corpus", corpus)))


@pytest.fixture(scope="module")
def checker():
    return fit_corpus_checker(
        [example for example in synthetic_corpus(400, noise=0) if example.split == "train"]
    )


@pytest.fixture(scope="module")
def paragraphs():
    return [example for example in build_paragraph_corpus(400, noise=0) if example.split == "test"]


def to_outputs(examples):
    return [
        Output(example.id, example.language, example.entity, example.text, example.sentences)
        for example in examples
    ]


def check_sentence(checker, text, facts, language="en"):
    """Return `text` as a checked sentence that lists all of `facts`."""
    example = Example("1", "Mira Rao", facts)
    output = Output("1", language, example.entity, text, (Sentence(text, tuple(range(len(facts)))),))
    return checker.check([example], [output])[0].sentences[0]


def get_flag_values(kind, sentence):
    """Return the span text or the fact index of each flag of `kind` on `sentence`."""
    return [flag.words or flag.fact for flag in sentence.flags if flag.kind == kind]


def test_faithful_sentences_are_rarely_flagged_in_any_language(checker, paragraphs):
    sentences = [
        sentence
        for output in checker.check(paragraphs, to_outputs(paragraphs))
        for sentence in output.sentences
    ]
    assert sum(bool(sentence.flags) for sentence in sentences) < 0.1 * len(sentences)
    assert sum(sentence.support for sentence in sentences) > 0.9 * len(sentences)


def test_missing_fact_flag_has_record_index(checker):
    example = Example("1", "Mira Rao", (*LIFESPAN_FACTS, Fact("place of birth", "Pune")))
    sentences = (Sentence("Mira Rao was born in Pune.", (2, 1)),)
    output = checker.check([example], [Output("1", "en", "Mira Rao", "", sentences)])[0]
    assert output.sentences[0].flags == (Flag("fact_left_out", 1),)


def test_wrong_name_is_flagged_and_lowers_support(checker):
    facts = (Fact("place of birth", "Pune"),)
    correct, incorrect = (
        check_sentence(checker, f"{name} was born in Pune.", facts) for name in ("Mira Rao", "Gopal Das")
    )
    assert (correct.flags, get_flag_values("name", incorrect)) == ((), ["Gopal Das"])
    assert correct.support == 1 > incorrect.support > 0


def test_unsupported_clause_flag_has_original_text(checker):
    text = "Mira Rao, who climbed 07 mountains, barefoot, was born in Pune."
    sentence = check_sentence(checker, text, (Fact("place of birth", "Pune"),))
    assert get_flag_values("clause", sentence) == ["who climbed 07 mountains, barefoot"]


@pytest.mark.parametrize(
    ("text", "facts", "expected_flags"),
    [
        ("ती तीन वेळा महापौर होती.", OFFICE_FACTS, ["तीन"]),
        ("तिला दोन मुले आहेत.", (Fact("child", "Asha"), Fact("child", "Ravi")), []),
        ("ती तिसरी होती.", (Fact("rank", "3"),), []),
        ("ती तिसरी होती.", (Fact("rank", "Third"),), []),
    ],
)
def test_unsupported_number_words_are_flagged(checker, text, facts, expected_flags):
    assert get_flag_values("number", check_sentence(checker, text, facts, "mr")) == expected_flags


@pytest.mark.parametrize(
    ("text", "facts", "expected_flags"),
    [
        ("(८ नोव्हेंबर, इ.स. १९३९ - २ मार्च, इ.स. २००१)", LIFESPAN_FACTS, []),
        ("(२ मार्च २००१ - ८ नोव्हेंबर १९३९)", LIFESPAN_FACTS, [0, 1]),
        ("(८ मार्च १९३९ - २ नोव्हेंबर २००१)", LIFESPAN_FACTS, [0, 1]),
        ("जन्म २ नोव्हेंबर १९३९ रोजी", LIFESPAN_FACTS, [0]),
        ("१९८० ते १९८५", OFFICE_FACTS, []),
        ("१९८५ ते १९८०", OFFICE_FACTS, [0]),
    ],
)
def test_swapped_dates_are_flagged(checker, text, facts, expected_flags):
    assert get_flag_values("swapped_dates", check_sentence(checker, text, facts, "mr")) == expected_flags


def test_wrong_script_is_flagged_except_acronyms_from_facts(checker):
    sentence = check_sentence(checker, "Mira Rao ने BBC में काम কिया।", (Fact("employer", "BBC"),), "hi")
    assert get_flag_values("script", sentence) == ["Mira Rao", "কिया"]


def test_empty_inputs_are_handled(checker):
    assert checker.check([], []) == []
    assert check_sentence(checker, "", OFFICE_FACTS) == Sentence("", (0,), 0, (Flag("fact_left_out", 0),))
    empty_output = Output("1", "en", "Mira", "", ())
    assert checker.check([Example("1", "Mira", OFFICE_FACTS)], [empty_output]) == [empty_output]


def test_checker_fitted_on_empty_corpus_flags_missing_facts():
    sentence = check_sentence(fit_corpus_checker([]), "Mira Rao, 1939", LIFESPAN_FACTS)
    assert get_flag_values("fact_left_out", sentence) == [1]


def test_results_are_invariant_to_reloading_and_batching(checker, paragraphs, tmp_path):
    examples = [replace(example, entity="Someone Else", names={}) for example in paragraphs[:24]]
    outputs = to_outputs(examples)
    checker.save(tmp_path)
    loaded = Checker.load(tmp_path)
    unbatched = [
        loaded.check([example], [output])[0] for example, output in zip(examples, outputs, strict=True)
    ]
    assert unbatched == checker.check(examples, outputs)
    assert any(sentence.flags for output in unbatched for sentence in output.sentences)


def test_load_from_empty_directory_raises(tmp_path):
    with pytest.raises(UserError, match="no fitted checker"):
        Checker.load(tmp_path)
