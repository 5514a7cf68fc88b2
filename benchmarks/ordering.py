"""How well each score separates complete from partial sentences, and which texts a schedule ends on."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from xf2t.config.training import CurriculumConfig
from xf2t.data.readers.reader import read_examples, read_source
from xf2t.data.records import Example
from xf2t.data.sources import find_sources
from xf2t.models.metadata import find_language_models
from xf2t.scoring.classifiers.classifier import Classifier
from xf2t.scoring.classifiers.coverage import COVERAGE_TASK
from xf2t.scoring.classifiers.metrics import compute_auc
from xf2t.scoring.leakage import TrainingDataIndex
from xf2t.scoring.lexical import NSMScorer, RarityScorer, count_words
from xf2t.scoring.noise import NoiseScorer
from xf2t.scoring.registry import Scorer
from xf2t.similarity.embedders import CORPUS_EMBEDDER, fit_embedder
from xf2t.similarity.matching import WordSimilarity
from xf2t.training.curriculum import select_phase_indices


def read_labelled_examples(inputs: list[str]) -> list[Example]:
    """Return the valid rows of `inputs`. The invalid ones in the published files are Urdu."""
    return [row for source in find_sources(inputs) for row in read_source(source) if isinstance(row, Example)]


def print_aucs(scorers: dict[str, Scorer], examples: list[Example]) -> None:
    for name, scorer in scorers.items():
        score = compute_auc(COVERAGE_TASK.get_labels(examples), scorer(examples))
        print(f"{name:28}AUC {score:.3f} on {len(examples):,} sentences", flush=True)


def compare_scores(arguments: argparse.Namespace) -> None:
    """Print the AUC of each score on the labelled test rows that no training row shares a sentence with."""
    rows = read_labelled_examples(arguments.labels)
    training_index = TrainingDataIndex.from_examples(row for row in rows if row.split != "test")
    corpus = [example for example in read_examples(arguments.corpus) if example.split != "test"]
    rarity = RarityScorer.fit(corpus + rows)
    scorers: dict[str, Scorer] = {
        "length, negated": lambda examples: -count_words(examples),
        "rarity, negated": lambda examples: -rarity(examples),
        "nsm, corpus": NSMScorer(WordSimilarity(fit_embedder(CORPUS_EMBEDDER, corpus))),
    }
    if arguments.coverage:
        classifier = Classifier.load(COVERAGE_TASK, arguments.coverage)
        scorers |= {
            "nsm, classifier's encoder": NSMScorer(classifier.predictor.similarity),
            "coverage": classifier,
        }
    print_aucs(scorers, [row for row in rows if row.split == "test" and not training_index.has_sentence(row)])


def evaluate_noise(arguments: argparse.Namespace) -> None:
    """Print the AUC of the noise score on labels of any split, since the teachers were trained on none."""
    languages, trusted = (
        find_language_models(arguments.noisy),
        TrainingDataIndex.from_examples(read_examples(arguments.trusted)),
    )
    rows = {
        example.text: example
        for example in read_labelled_examples(arguments.labels)
        if example.language in languages and not trusted.has_entity(example)
    }
    scorers: dict[str, Scorer] = {
        name: NoiseScorer(arguments.noisy, arguments.denoised, "cpu", per_token)
        for name, per_token in (("noise", False), ("noise_per_token", True))
    }
    print_aucs(scorers | {"length, negated": lambda examples: -count_words(examples)}, list(rows.values()))


def compare_schedules(arguments: argparse.Namespace) -> None:
    """Print the size and mean text length of each schedule's last phase."""
    texts = [example for example in read_examples(arguments.corpus) if example.split == "train"]
    lengths, nsm = count_words(texts), NSMScorer(WordSimilarity(fit_embedder(CORPUS_EMBEDDER, texts)))(texts)
    texts = [
        replace(example, scores=example.scores | {"nsm": value})
        for example, value in zip(texts, nsm, strict=True)
    ]
    print(f"{len(texts):,} texts of {lengths.mean():.1f} words. In the last phase:")
    for score in ("coverage_score", "nsm"):
        for schedule in ("annealing", "probabilistic"):
            last_phase = select_phase_indices(
                texts, CurriculumConfig(schedule=schedule, score=score), seed=0
            )[-1]
            print(
                f"{score:16}{schedule:16}{len(last_phase):7,} texts "
                f"of {np.mean(lengths[last_phase]):.1f} words"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for command_name, command, inputs, directories in (
        ("scores", compare_scores, ("labels", "corpus"), ("coverage",)),
        ("noise", evaluate_noise, ("labels", "trusted"), ("noisy", "denoised")),
        ("schedules", compare_schedules, ("corpus",), ()),
    ):
        subparser = commands.add_parser(command_name)
        subparser.set_defaults(command=command)
        for name in inputs:
            subparser.add_argument(f"--{name}", nargs="+", required=True, metavar="INPUT")
        for name in directories:
            subparser.add_argument(
                f"--{name}", type=Path, required=command is evaluate_noise, metavar="MODEL"
            )
    arguments = parser.parse_args()
    arguments.command(arguments)
