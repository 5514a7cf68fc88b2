from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import f1_score

from xf2t.config.scoring import ClassifierConfig
from xf2t.data.records import Example, Sentence
from xf2t.errors import UserError
from xf2t.scoring.classifiers.classifier import Classifier, evaluate_classifier
from xf2t.scoring.classifiers.coherence import COHERENCE_TASK, build_sentence_pairs
from xf2t.scoring.classifiers.coverage import COVERAGE_TASK
from xf2t.scoring.classifiers.metrics import compute_weighted_f1, find_best_threshold


@pytest.fixture(params=["corpus", "encoder", "fine-tuned"])
def fit_classifier(request, tiny_bert, corpus_similarity, encoder_similarity):
    similarity = encoder_similarity if request.param == "encoder" else corpus_similarity
    fine_tune = tiny_bert if request.param == "fine-tuned" else None
    config = ClassifierConfig(fine_tune=fine_tune, epochs=12, learning_rate=5e-3)
    return lambda task, examples: Classifier.fit(task, iter(examples), similarity, config)


@pytest.fixture(scope="module")
def coverage_classifier(labeled_examples, corpus_similarity):
    return Classifier.fit(COVERAGE_TASK, labeled_examples[:150], corpus_similarity, ClassifierConfig())


@pytest.mark.slow
def test_coverage_classifier_fits_and_round_trips(fit_classifier, labeled_examples, tmp_path):
    fitted, test_examples = fit_classifier(COVERAGE_TASK, labeled_examples[:150]), labeled_examples[150:]
    fitted.save(tmp_path)
    loaded = Classifier.load(COVERAGE_TASK, tmp_path)
    assert {file.suffix for file in tmp_path.iterdir()} == {".json", ".safetensors"}
    assert [loaded([example])[0] for example in test_examples[:8]] == pytest.approx(
        fitted(test_examples)[:8], abs=1e-5
    )
    assert loaded.training_index.entity_keys == {example.entity for example in labeled_examples[:150]}
    report = evaluate_classifier(loaded, test_examples)
    assert report.overall.auc > 0.95 > report.overall.length_auc
    assert report.overall.weighted_f1 > 0.9
    assert {code: metrics.example_count for code, metrics in report.languages.items()} == {"en": 25, "hi": 25}


@pytest.mark.slow
def test_coherence_classifier_fits_and_averages_sentence_pairs(fit_classifier, biography_sentences):
    classifier = fit_classifier(COHERENCE_TASK, build_sentence_pairs(biography_sentences[:160]))
    assert (
        evaluate_classifier(classifier, build_sentence_pairs(biography_sentences[160:])).overall.accuracy
        > 0.7
    )

    def create_paragraph(*positions):
        sentences = tuple(Sentence(biography_sentences[-4 + position].text, ()) for position in positions)
        return Example("p", biography_sentences[-1].entity, (), "en", text="", sentences=sentences)

    in_order, first_pair, second_pair, reversed_order, single_sentence = classifier(
        [create_paragraph(*positions) for positions in [(0, 1, 2), (0, 1), (1, 2), (2, 1, 0), (0,)]]
    )
    assert in_order == pytest.approx((first_pair + second_pair) / 2, abs=1e-5)
    assert single_sentence == 1 > in_order > reversed_order


def test_report_excludes_training_sentences(coverage_classifier, labeled_examples):
    respaced = [replace(example, text=f" {example.text} ।") for example in labeled_examples[140:150]]
    same_entity = replace(labeled_examples[0], text="is a poet")
    report = evaluate_classifier(coverage_classifier, [*respaced, same_entity, *labeled_examples[150:]])
    assert (report.excluded_count, report.known_entity_count, report.overall.example_count) == (10, 1, 51)
    with pytest.raises(UserError, match="None of the 10"):
        evaluate_classifier(coverage_classifier, respaced)


def test_report_json_keeps_stored_keys(coverage_classifier, labeled_examples):
    stored = evaluate_classifier(coverage_classifier, labeled_examples[150:]).to_json()
    assert list(stored) == ["overall", "languages", "left_out", "known_entities"]
    for metrics in (stored["overall"], stored["languages"]["hi"]):
        assert list(metrics) == ["cases", "auc", "length_auc", "accuracy", "f1", "weighted_f1"]


def test_coverage_depends_only_on_text_and_facts(coverage_classifier, labeled_examples):
    with_metadata = [
        replace(example, translation="a", section="b", position=0, scores={"coverage_score": 1})
        for example in labeled_examples
    ]
    assert np.array_equal(coverage_classifier(with_metadata), coverage_classifier(labeled_examples))


def test_paragraph_coverage_is_mean_of_sentences(coverage_classifier, labeled_examples):
    first, second = labeled_examples[0], replace(labeled_examples[0], facts=(), text="")
    sentences = (Sentence(first.text, tuple(range(len(first.facts)))), Sentence("", ()))
    assert coverage_classifier([replace(first, sentences=sentences)]) == pytest.approx(
        [coverage_classifier([first, second]).mean()]
    )


@pytest.mark.parametrize(
    ("scores", "message"), [({}, "needs a 'complete' label"), ({"complete": 1}, "both classes")]
)
def test_missing_or_single_class_labels_raise(labeled_examples, corpus_similarity, scores, message):
    with pytest.raises(UserError, match=message):
        Classifier.fit(
            COVERAGE_TASK,
            [replace(example, scores=scores) for example in labeled_examples],
            corpus_similarity,
            ClassifierConfig(),
        )


def test_weighted_f1_matches_sklearn_and_selects_threshold():
    labels, predictions = np.random.default_rng(0).random((2, 100)) < 0.3
    assert compute_weighted_f1(labels, predictions) == pytest.approx(
        f1_score(labels, predictions, average="weighted")
    )
    assert find_best_threshold(labels, np.where(labels, 0.32, 0.1), compute_weighted_f1) == 0.3
