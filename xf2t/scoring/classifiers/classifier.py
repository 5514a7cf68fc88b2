"""Fitting, saving, applying and evaluating the classifier of a `ClassificationTask`."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from xf2t.config.scoring import ClassifierConfig
from xf2t.corpus.splits import get_entity_key
from xf2t.data.records import Example
from xf2t.data.sampling import sample_groups
from xf2t.errors import UserError
from xf2t.scoring.classifiers.metrics import (
    compute_accuracy,
    compute_auc,
    compute_f1,
    compute_weighted_f1,
    find_best_threshold,
)
from xf2t.scoring.classifiers.models import FineTunedEncoder, LogisticHead
from xf2t.scoring.classifiers.task import ClassificationTask
from xf2t.scoring.leakage import TrainingDataIndex
from xf2t.scoring.lexical import count_words, require_text
from xf2t.similarity.matching import WordSimilarity
from xf2t.similarity.serialization import read_metadata, write_metadata

_FOLD_COUNT = 5


class Predictor(Protocol):
    """The model inside a `Classifier`."""

    def __call__(self, examples: Sequence[Example]) -> np.ndarray:
        """Return each example's probability of the positive class."""

    def save(self, directory: Path) -> None:
        """Write the model's files to `directory`."""


@dataclass(frozen=True)
class Classifier:
    """A fitted predictor with its decision threshold and an index of its training data. It is a `Scorer`."""

    task: ClassificationTask
    predictor: Predictor
    threshold: float
    """The lowest probability that counts as a positive prediction."""
    training_index: TrainingDataIndex

    @classmethod
    def fit(
        cls,
        task: ClassificationTask,
        labeled_examples: Iterable[Example],
        similarity: WordSimilarity,
        config: ClassifierConfig,
        device: str = "cpu",
    ) -> Self:
        """Fit a logistic head on features from `similarity`, or fine-tune the encoder `config.fine_tune`.

        The regularization and the threshold are selected on held-out entities of `labeled_examples`.
        """
        groups = sample_groups(labeled_examples, get_entity_key, lambda _: 1, config.most_examples)
        examples = [
            example
            for group in groups
            for example in sorted(group, key=lambda example: (example.id, require_text(example)))
        ]
        labels = task.get_labels(examples)
        fold_ids = np.repeat(np.arange(len(groups)) % _FOLD_COUNT, list(map(len, groups)))
        if any(len(set(fold_ids[labels == label])) < 2 for label in (True, False)):
            raise UserError(
                f"The {task.name} classifier needs both classes, each for several entities. It has "
                f"{labels.sum()} examples with {task.label_key}=1 and {(~labels).sum()} with "
                f"{task.label_key}=0, for {len(groups)} entities."
            )
        predictor: Predictor
        if config.fine_tune:
            train_examples = [examples[index] for index in np.flatnonzero(fold_ids > 0)]
            held_out_examples = [examples[index] for index in np.flatnonzero(fold_ids == 0)]
            predictor = FineTunedEncoder.fit(task, train_examples, labels[fold_ids > 0], config, device)
            held_out_labels, probabilities = labels[fold_ids == 0], predictor(held_out_examples)
        else:
            predictor, probabilities = LogisticHead.fit(task, similarity, examples, labels, fold_ids)
            held_out_labels = labels
        threshold = find_best_threshold(held_out_labels, probabilities, task.threshold_metric)
        return cls(task, predictor, threshold, TrainingDataIndex.from_examples(examples))

    def __call__(self, examples: Sequence[Example]) -> np.ndarray:
        """Return each example's mean probability over its `task.split_example` units, or 1 if it has none."""
        units_by_example = [self.task.split_example(example) for example in examples]
        units = [unit for example_units in units_by_example for unit in example_units]
        counts = np.array(list(map(len, units_by_example)), dtype=np.int64)
        example_indices = np.repeat(np.arange(len(examples)), counts)
        sums = np.bincount(example_indices, self.predictor(units) if units else None, len(examples))
        return np.where(counts > 0, sums / counts.clip(1), 1.0)

    def save(self, directory: Path) -> None:
        """Write the predictor, the threshold and the training data index to `directory`."""
        self.predictor.save(directory)
        write_metadata(
            directory,
            self.task.name,
            fine_tuned=isinstance(self.predictor, FineTunedEncoder),
            threshold=self.threshold,
            **self.training_index.to_json(),
        )

    @classmethod
    def load(cls, task: ClassificationTask, directory: Path, device: str = "cpu") -> Self:
        """Return the classifier for `task` that is saved in `directory`, with any encoder on `device`."""
        metadata = read_metadata(directory, task.name)
        predictor = (
            FineTunedEncoder(task, str(directory), device)
            if metadata["fine_tuned"]
            else LogisticHead.load(task, directory, device)
        )
        return cls(task, predictor, metadata["threshold"], TrainingDataIndex.from_json(metadata))


@dataclass(frozen=True)
class ClassifierMetrics:
    """A classifier's metrics on one set of test examples."""

    example_count: int
    auc: float | None
    """None if all labels are equal."""
    length_auc: float | None
    """The AUC of a baseline that ranks shorter texts as more positive."""
    accuracy: float
    f1: float
    """The F1 of the positive class."""
    weighted_f1: float

    def to_json(self) -> dict[str, Any]:
        """Return the metrics under the keys that manifests and `metrics.json` store."""
        fields = asdict(self)
        return {"cases": fields.pop("example_count"), **fields}


@dataclass(frozen=True)
class ClassifierReport:
    """A classifier's test metrics, overall and per language, with counts of train/test overlap."""

    overall: ClassifierMetrics
    languages: dict[str, ClassifierMetrics]
    excluded_count: int
    """The test examples that no metric counts, because one of their sentences is in the training data."""
    known_entity_count: int
    """The evaluated examples whose entity is in the training data."""

    def to_json(self) -> dict[str, Any]:
        """Return the report under the keys that manifests and `metrics.json` store."""
        return {
            "overall": self.overall.to_json(),
            "languages": {language: metrics.to_json() for language, metrics in self.languages.items()},
            "left_out": self.excluded_count,
            "known_entities": self.known_entity_count,
        }


def evaluate_classifier(classifier: Classifier, labeled_examples: Iterable[Example]) -> ClassifierReport:
    """Return the metrics of `classifier` on the `labeled_examples` that contain no training sentence."""
    all_examples = list(labeled_examples)
    examples = [example for example in all_examples if not classifier.training_index.has_sentence(example)]
    if not examples:
        raise UserError(
            f"None of the {len(all_examples)} test examples is new to the {classifier.task.name} classifier."
        )
    labels = classifier.task.get_labels(examples)
    probabilities, word_counts = classifier(examples), count_words(examples)

    def compute_metrics(subset: np.ndarray) -> ClassifierMetrics:
        subset_labels, predictions = labels[subset], probabilities[subset] >= classifier.threshold
        return ClassifierMetrics(
            example_count=len(subset_labels),
            auc=compute_auc(subset_labels, probabilities[subset]),
            length_auc=compute_auc(subset_labels, -word_counts[subset]),
            accuracy=compute_accuracy(subset_labels, predictions),
            f1=compute_f1(subset_labels, predictions),
            weighted_f1=compute_weighted_f1(subset_labels, predictions),
        )

    languages = np.array([str(example.language) for example in examples])
    return ClassifierReport(
        overall=compute_metrics(np.arange(len(examples))),
        languages={code: compute_metrics(languages == code) for code in sorted(set(languages.tolist()))},
        excluded_count=len(all_examples) - len(examples),
        known_entity_count=sum(map(classifier.training_index.has_entity, examples)),
    )
