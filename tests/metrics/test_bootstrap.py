"""Tests of the paired bootstrap."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from xf2t.data.records import Example, Fact, Output
from xf2t.errors import UserError
from xf2t.metrics.bootstrap import compare_systems
from xf2t.metrics.evaluate import compute_metrics

TEXT = "Mira Rao is a poet from Pune who writes in Marathi"
REFERENCES = [
    Example(str(index), "Mira Rao", (Fact("occupation", "poet"),), language, text=TEXT)
    for language in ("en", "hi")
    for index in range(100)
]


def create_outputs(keep_probability, seed):
    """Return an output for each reference, which keeps each word of `TEXT` with `keep_probability`."""
    rng = Random(seed)
    texts = (" ".join(word for word in TEXT.split() if rng.random() < keep_probability) for _ in REFERENCES)
    return [
        Output(reference.id, reference.language, "", text, ())
        for reference, text in zip(REFERENCES, texts, strict=True)
    ]


def test_difference_matches_compute_metrics_and_is_significant(exact_similarity):
    outputs_a, outputs_b = create_outputs(0.7, 0), create_outputs(0.9, 1)
    result = compare_systems(
        outputs_a, reversed(outputs_b), iter(REFERENCES), exact_similarity, 0.5, resamples=199
    )
    scores = [
        compute_metrics(outputs, REFERENCES, exact_similarity, 0.5) for outputs in (outputs_a, outputs_b)
    ]
    assert list(result["macro"]) == ["bleu", "chrf++", "xparent"]
    for name, comparison in result["macro"].items():
        assert [comparison["a"], comparison["b"]] == pytest.approx(
            [metrics["macro"][name] for metrics in scores]
        )
        assert result["languages"]["hi"][name]["b"] == pytest.approx(scores[1]["languages"]["hi"][name])
        assert 0 < comparison["interval"][0] < comparison["difference"] < comparison["interval"][1]
        assert comparison["p"] == 0.01


def test_interval_matches_normal_approximation_of_paired_differences(exact_similarity):
    # Each xPARENT is 0 or 100. The systems differ on a tenth of the examples, and agree on the rest.
    outputs_a, outputs_b = (
        [replace(output, text=TEXT * (int(output.id) < correct_count)) for output in create_outputs(1, 0)]
        for correct_count in (50, 60)
    )
    result = compare_systems(outputs_a, outputs_b, REFERENCES, exact_similarity, 0.5)
    comparison = result["languages"]["en"]["xparent"]
    assert comparison["interval"] == pytest.approx(
        10 + np.array([-1.96, 1.96]) * (100 * 0.1 * 0.9) ** 0.5, abs=1.2
    )
    assert comparison["margins"] == pytest.approx(
        [1.96 * (100 * p * (1 - p)) ** 0.5 for p in (0.5, 0.6)], abs=0.6
    )


def test_identical_systems_have_zero_difference():
    outputs = create_outputs(0.7, 0)
    comparison = compare_systems(outputs, outputs, REFERENCES, resamples=100)["macro"]["bleu"]
    assert (comparison["difference"], comparison["interval"], comparison["p"]) == (0, [0, 0], 1)


def test_seed_determines_resamples():
    outputs_a, outputs_b = create_outputs(0.7, 0), create_outputs(0.7, 1)
    first, repeated, other = (
        compare_systems(outputs_a, outputs_b, REFERENCES, resamples=100, seed=seed)["macro"]
        for seed in (0, 0, 1)
    )
    assert first == repeated != other


def test_systems_with_different_examples_raise():
    with pytest.raises(UserError, match="100 of the outputs are from one system only"):
        compare_systems(create_outputs(1, 0), create_outputs(1, 0)[:100], REFERENCES)
