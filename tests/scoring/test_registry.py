from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from helpers.paragraph_corpus import build_paragraph_corpus

from xf2t.config.model import ModelConfig
from xf2t.config.scoring import ClassifierConfig, ScoreName
from xf2t.corpus.synthetic import synthetic_corpus
from xf2t.models.bundle import ModelBundle
from xf2t.models.factory import create_model
from xf2t.models.loss import Seq2SeqBatch, compute_log_probabilities, compute_token_losses
from xf2t.scoring.classifiers.classifier import Classifier
from xf2t.scoring.classifiers.coherence import COHERENCE_TASK, build_sentence_pairs
from xf2t.scoring.classifiers.coverage import COVERAGE_TASK
from xf2t.scoring.classifiers.metrics import compute_auc
from xf2t.scoring.lexical import RarityScorer
from xf2t.scoring.registry import SCORER_LOADERS, load_scorer
from xf2t.similarity.embedders import fit_embedder
from xf2t.similarity.matching import WordSimilarity


@pytest.fixture(scope="module")
def corpus():
    return [
        replace(example, scores={"complete": 1 - example.scores["planted_noise"]})
        for example in synthetic_corpus(60)
    ]


@pytest.fixture(scope="module")
def scorers_directory(corpus, tmp_path_factory):
    scorers_directory, embedder = tmp_path_factory.mktemp("fitted"), fit_embedder("corpus", corpus)
    embedder.save(scorers_directory / "similarity")
    RarityScorer.fit(corpus).save(scorers_directory / "unigrams")
    for task, examples in ((COVERAGE_TASK, corpus), (COHERENCE_TASK, build_sentence_pairs(corpus))):
        Classifier.fit(task, examples, WordSimilarity(embedder), ClassifierConfig()).save(
            scorers_directory / task.name
        )

    # The denoised teacher is the noisy one after a few steps on the first texts.
    model_config = ModelConfig(
        pieces=600, width=16, heads=1, feed_forward=16, encoder_layers=1, decoder_layers=1
    )
    teacher = create_model(model_config, corpus, seed=0)
    teacher.save(scorers_directory / "noisy")
    batch, optimizer = (
        Seq2SeqBatch.from_examples(teacher, corpus[:4]),
        torch.optim.Adam(teacher.model.parameters(), 1e-2),
    )
    for _ in range(10):
        packed = (sequences.pack(teacher.model.device) for sequences in (batch.sources, batch.targets))
        compute_token_losses(teacher.model, *packed).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    teacher.save(scorers_directory / "denoised")
    return scorers_directory


@pytest.mark.parametrize("name", [*dict.fromkeys([*SCORER_LOADERS, *get_args(ScoreName)])])
@pytest.mark.slow
def test_score_is_independent_of_batch(name, scorers_directory, corpus):
    assert name in get_args(ScoreName)
    examples = corpus[:6] + build_paragraph_corpus(2, seed=1)
    batch_scores = load_scorer(name, scorers_directory)(examples)
    scorer = load_scorer(name, scorers_directory)
    assert [scorer([example])[0] for example in examples[::-1]] == pytest.approx(batch_scores[::-1], abs=1e-3)
    assert np.isfinite(batch_scores).all() and batch_scores.std() > 0
    assert scorer([]).shape == (0,)


@pytest.mark.parametrize(("name", "min_auc"), [("nsm", 0.6), ("coverage", 0.9)])
@pytest.mark.slow
def test_injected_noise_scores_low_on_unseen_sentences(name, min_auc, scorers_directory):
    examples = synthetic_corpus(30, seed=1)
    is_clean = np.array([not example.scores["planted_noise"] for example in examples])
    assert compute_auc(is_clean, load_scorer(name, scorers_directory)(examples)) > min_auc


@pytest.mark.slow
def test_noise_score_is_log_probability_gain(scorers_directory, corpus):
    examples = corpus[:4] + corpus[-20:]
    (noisy_scores, token_counts), (denoised_scores, _) = (
        compute_log_probabilities(ModelBundle.load(scorers_directory / name), examples)
        for name in ("noisy", "denoised")
    )
    per_token = load_scorer("noise_per_token", scorers_directory)(examples)
    assert load_scorer("noise", scorers_directory)(examples) == pytest.approx(denoised_scores - noisy_scores)
    assert per_token * token_counts == pytest.approx(denoised_scores - noisy_scores)
    assert per_token[:4].min() > max(per_token[4:].mean(), 0)
