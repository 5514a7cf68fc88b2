"""Tests of joining outputs with references and aggregating their metrics."""

import json
import random
from dataclasses import replace

import pytest
from sacrebleu.metrics import BLEU, CHRF

from xf2t.cli.formatting import print_scores
from xf2t.data.records import Example, Output
from xf2t.errors import UserError
from xf2t.metrics.evaluate import compute_metrics

WORDS = ["मीरा", "एक", "कवि", "हैं।", "1947", "(Pune),", "में", "जन्म"]


def create_pair(example_id, language="hi", output_text="a b c d", reference_text="a b c d", split="test"):
    """Return an (output, reference) pair with the id `example_id`."""
    reference = Example(example_id, "Mira", (), language, text=reference_text, split=split)
    return Output(example_id, language, "Mira", output_text, ()), reference


def create_noisy_pairs(language, count):
    """Return `count` pairs of a random reference and an output that drops a fifth of its words."""
    rng = random.Random(language)
    texts = [rng.choices(WORDS, k=rng.randint(1, 9)) for _ in range(count)]
    return [
        create_pair(
            str(index), language, " ".join(word for word in words if rng.random() < 0.8), " ".join(words)
        )
        for index, words in enumerate(texts)
    ]


def test_scores_and_signatures_match_sacrebleu_in_any_order():
    corpus = {"hi": create_noisy_pairs("hi", 1100), "mr": create_noisy_pairs("mr", 25)}
    outputs, references = zip(*corpus["hi"], *corpus["mr"], strict=True)
    result = json.loads(json.dumps(compute_metrics(reversed(outputs), iter(references))))
    for name, sacrebleu_metric in {"bleu": BLEU(), "chrf++": CHRF(word_order=2)}.items():
        hi, mr = (
            sacrebleu_metric.corpus_score(
                [output.text for output, _ in pairs], [[reference.text for _, reference in pairs]]
            ).score
            for pairs in corpus.values()
        )
        assert 0 < hi < 100
        assert (result["languages"]["hi"][name], result["languages"]["mr"][name]) == (hi, mr)
        assert result["macro"][name] == pytest.approx((hi + mr) / 2)
        assert result["weighted"][name] == pytest.approx((1100 * hi + 25 * mr) / 1125)
        assert result["signatures"][name] == str(sacrebleu_metric.get_signature())
    assert [scores["count"] for scores in result["languages"].values()] == [1100, 25]
    assert result["notes"] == []


def test_bleu_smoothing_matches_sacrebleu():
    output, reference = create_pair("1", output_text="a b x c d", reference_text="a b c d e f")
    expected = BLEU().corpus_score([output.text], [[reference.text]]).score
    assert compute_metrics([output], [reference])["macro"]["bleu"] == expected > 0


def test_unseen_scores_equal_scores_of_remaining_rows():
    pairs = [*create_noisy_pairs("hi", 30), *create_noisy_pairs("mr", 10)]
    outputs, references = zip(*pairs, strict=True)

    def is_in_training(reference):
        return reference.language == "mr" or int(reference.id) < 12

    actual = compute_metrics(outputs, references, is_in_training=is_in_training)
    expected = compute_metrics(outputs[12:30], references[12:30])
    for key in ("languages", "macro", "weighted"):
        assert actual["unseen"][key] == expected[key]
        assert actual["faithfulness"]["unseen"][key] == expected["faithfulness"][key]
        assert actual[key] == compute_metrics(outputs, references)[key]


@pytest.mark.parametrize(
    ("training_ids", "expected_counts"),
    [((), ["2", "2"]), (("1",), ["2", "1", "2", "1"]), (("1", "2"), ["2", "2"])],
)
def test_unseen_tables_are_printed_for_partial_overlap(capsys, training_ids, expected_counts):
    outputs, references = zip(create_pair("1"), create_pair("2"), strict=True)
    print_scores(compute_metrics(outputs, references, is_in_training=lambda row: row.id in training_ids))
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[-1] for line in lines if line.startswith("macro")] == expected_counts


@pytest.mark.parametrize("order", [1, -1])
def test_canonically_equal_texts_score_100(order):
    output, reference = create_pair("1", "hi", *["\u095b b c \u00e9", "\u091c\u093c b c e\u0301"][::order])
    assert compute_metrics([output], [reference])["macro"] == pytest.approx({"bleu": 100, "chrf++": 100})


def test_empty_output_scores_zero():
    output, reference = create_pair("1", output_text="")
    assert compute_metrics([output], [reference])["macro"] == {"bleu": 0, "chrf++": 0}


def test_only_generated_splits_are_scored():
    output, reference = create_pair("1")
    other_references = [
        create_pair("2", split="train")[1],
        create_pair("3", split="train")[1],
        create_pair("4", "ta")[1],
    ]
    result = compute_metrics([output, replace(output, language="gu")], [reference, *other_references])
    assert {language: scores["count"] for language, scores in result["languages"].items()} == {"hi": 1}
    assert result["notes"] == [
        "Not scored: 1 in gu, whose references are in other languages.",
        "Not scored: 1 in ta (test), for which nothing was generated.",
        "Not scored: 2 in hi (train), for which nothing was generated.",
    ]


def test_reference_without_language_takes_output_language():
    output, reference = create_pair("1")
    assert list(compute_metrics([output], [replace(reference, language=None)])["languages"]) == ["hi"]


(OUTPUT_1, REFERENCE_1), (OUTPUT_2, REFERENCE_2) = create_pair("1"), create_pair("2")


@pytest.mark.parametrize(
    ("outputs", "references", "message"),
    [
        ([], [REFERENCE_1], "no outputs"),
        ([OUTPUT_1, OUTPUT_2], [REFERENCE_1], "No reference has the id of 1 of the outputs, such as '2'"),
        (
            [OUTPUT_1],
            [REFERENCE_1, REFERENCE_2],
            r"no output for 1 of the references in hi \(test\), such as '2'",
        ),
        ([OUTPUT_1, OUTPUT_1], [REFERENCE_1], "Two outputs"),
        ([OUTPUT_1], [REFERENCE_1, REFERENCE_1], "Two references"),
        ([OUTPUT_1], [replace(REFERENCE_1, text=None)], "no 'text'"),
        ([OUTPUT_1], [replace(REFERENCE_1, language="ta")], "No output is in the language"),
        (
            [OUTPUT_1, replace(OUTPUT_1, language="ta")],
            [replace(REFERENCE_1, language=None)],
            "names no language",
        ),
    ],
)
def test_invalid_join_raises(outputs, references, message):
    with pytest.raises(UserError, match=message):
        compute_metrics(outputs, references)
