import random
from collections import Counter
from dataclasses import replace
from statistics import fmean

import pytest

from xf2t.corpus.paragraphs import join_paragraphs
from xf2t.corpus.splits import get_entity_key, is_held_out, make_splits, split_by_quality
from xf2t.corpus.synthetic import synthetic_corpus
from xf2t.data.records import Example, Fact, Sentence
from xf2t.errors import UserError
from xf2t.pipeline.paragraph_splits import split_paragraphs, to_paragraphs


def build_corpus(language, entity_indices, split=None):
    return [
        Example(f"{index}", f"Person {index}", (Fact("p", "o"),), language, text="t", split=split)
        for index in entity_indices
    ]


def get_entities(examples):
    return {example.entity for example in examples}


def build_paragraph(entity, language="hi", length=1, qid=None):
    return Example("", entity, (), language, qid=qid, sentences=(Sentence("S.", ()),) * length)


def test_missing_splits_are_created_by_entity_across_languages():
    splits = make_splits(
        build_corpus("hi", range(500)) + build_corpus("ta", range(500)), fraction=0.1, seed=0
    )
    assert sum(map(len, splits.values())) == 1000
    assert sum(len(get_entities(members)) for members in splits.values()) == 500
    assert 70 < len(splits["test"]) < 130
    assert 70 < len(splits["validation"]) < 130


def test_predefined_splits_are_kept():
    expected = {name: build_corpus("hi", range(50), name) for name in ("train", "validation", "test")}
    assert make_splits([example for members in expected.values() for example in members], 0.1, 0) == expected


def test_cross_lingual_allows_untrained_test_languages():
    splits = make_splits(
        build_corpus("hi", range(99)) + build_corpus("ta", [0], "test"), 0.1, 0, cross_lingual=True
    )
    assert {example.language for example in splits["test"]} == {"hi", "ta"}


def test_held_out_entity_is_removed_from_training_in_all_languages():
    test = build_corpus("hi", [-1], "test")
    splits = make_splits(
        build_corpus("hi", range(200), "train") + test + build_corpus("ta", range(200)), 0.1, 0
    )
    assert [example for example in splits["test"] if example.language == "hi"] == test
    assert len(splits["test"]) > 1
    assert not get_entities(splits["test"]) & get_entities(splits["train"])


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        (build_corpus("hi", [0], "test"), "no examples to train on"),
        (build_corpus("hi", range(99)) + build_corpus("ta", [0], "test"), "in ta. .* languages=hi"),
        (build_corpus("hi", [0]), "too few entities"),
    ],
)
def test_unsplittable_corpus_raises(examples, message):
    with pytest.raises(UserError, match=message):
        make_splits(examples, 0.05, 0)


@pytest.mark.slow
@pytest.mark.parametrize("has_coverage_scores", [True, False])
def test_sentence_splits_are_replaced_by_entity_splits_with_cleanest_in_test(has_coverage_scores):
    sentences = [
        replace(
            example,
            split=("train", "validation")[row % 7 == 0],
            scores=example.scores
            | ({"coverage_score": 1 - example.scores["planted_noise"]} if has_coverage_scores else {}),
        )
        for row, example in enumerate(synthetic_corpus(600))
        if example.split == "train" and example.language == "en"
    ]
    splits = split_paragraphs(sentences, 0.05, 0)
    sizes = [len(to_paragraphs(members)) for members in splits.values()]
    assert [size / sum(sizes) for size in sizes] == pytest.approx([0.75, 0.15, 0.1], abs=0.01)
    assert sum(len({example.qid for example in members}) for members in splits.values()) == len(
        {example.qid for example in sentences}
    )
    noise = {
        name: sum(example.scores["planted_noise"] for example in members) / len(members)
        for name, members in splits.items()
    }
    assert noise["test"] < noise["train"] / 2


def test_paragraphs_keep_per_language_entity_splits():
    held_out = build_corpus("hi", [0], "test") + build_corpus("hi", [1], "validation")
    held_out += build_corpus("ta", [2], "test") + build_corpus("ta", [3], "validation")
    splits = split_paragraphs(
        held_out + build_corpus("hi", [2, 4], "train") + build_corpus("ta", [0, 5], "train"), 0.1, 0
    )
    assert {name: [example.id for example in members] for name, members in splits.items()} == {
        "train": ["4", "5"],
        "validation": ["1", "3"],
        "test": ["0", "2"],
    }


def test_entity_key_is_qid_or_normalized_name():
    assert get_entity_key(build_paragraph("André  Rao")) == get_entity_key(
        build_paragraph("andre\u0301_rao", "ta")
    )
    assert get_entity_key(build_paragraph("Bombay", qid="Q1156")) == get_entity_key(
        build_paragraph("Mumbai", qid="Q1156")
    )
    assert get_entity_key(build_paragraph("Mira", qid="Q1")) != get_entity_key(
        build_paragraph("Mira", qid="Q2")
    )


def test_is_held_out_selects_same_fraction_in_every_language():
    def get_held_out_indices(language, seed):
        return {
            index
            for index in range(5000)
            if is_held_out(build_paragraph(f"Poet {index}", language), 0.1, seed)
        }

    assert len(get_held_out_indices("hi", 0)) == pytest.approx(500, abs=60)
    assert get_held_out_indices("hi", 0) == get_held_out_indices("ta", 0) != get_held_out_indices("hi", 1)


def test_best_paragraphs_of_each_length_go_to_test_then_validation():
    paragraphs = [
        build_paragraph(f"Poet {length} {index}", length=length) for length in (1, 5) for index in range(20)
    ]
    splits = split_by_quality(paragraphs, range(40))
    assert splits == (["train"] * 15 + ["validation"] * 3 + ["test"] * 2) * 2


def test_small_multilingual_corpus_fills_every_split():
    rng = random.Random(0)
    paragraphs = [
        build_paragraph(f"Poet {index}", language, rng.randint(1, 4))
        for index in range(40)
        for language in "abcdefghijkl"
    ]
    counts = Counter(split_by_quality(paragraphs, [rng.random() for _ in paragraphs]))
    assert counts == pytest.approx({"train": 360, "validation": 72, "test": 48}, abs=12)


@pytest.mark.slow
def test_real_paragraphs_split_by_entity_with_same_length_distribution(xalign):
    paragraphs = join_paragraphs(example for example in xalign if example.split != "test")
    quality = [example.scores["coverage_score"] for example in paragraphs]
    splits = split_by_quality(paragraphs, quality)
    assert split_by_quality(paragraphs[::-1], quality[::-1]) == splits[::-1]
    keys = [get_entity_key(example) for example in paragraphs]
    assert len(set(zip(keys, splits, strict=True))) == len(set(keys))

    strata = Counter((example.language, len(example.sentences)) for example in paragraphs)
    means = []
    for name, fraction in {"train": 0.75, "validation": 0.15, "test": 0.1}.items():
        members = [example for example, split in zip(paragraphs, splits, strict=True) if split == name]
        expected = {stratum: size * fraction for stratum, size in strata.items()}
        assert Counter((example.language, len(example.sentences)) for example in members) == pytest.approx(
            expected, abs=4
        )
        means.append(fmean(example.scores["coverage_score"] for example in members))
    assert means == sorted(means)
