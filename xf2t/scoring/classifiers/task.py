"""The definition of a binary classification task, independent of the model that learns it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from xf2t.data.records import Example
from xf2t.errors import UserError
from xf2t.scoring.classifiers.metrics import MetricFunction
from xf2t.similarity.matching import WordSimilarity


@dataclass(frozen=True)
class Features:
    """The inputs of a `LogisticHead` for a batch of examples."""

    numeric: np.ndarray
    """[examples, features], not yet standardized."""
    tokens: list[list[str]]
    """Each example's bag of categorical features."""
    embeddings: np.ndarray
    """[examples, dimension]: one or more concatenated unit vectors."""


@dataclass(frozen=True)
class ClassificationTask:
    """The labels, the model inputs and the threshold metric of one classifier."""

    name: str
    label_key: str
    """The key in `Example.scores` whose value is 1 for the positive class and 0 for the negative class."""
    split_example: Callable[[Example], list[Example]]
    """Splits an example into the units that are classified separately: sentences or sentence pairs."""
    extract_features: Callable[[Sequence[Example], WordSimilarity], Features]
    """Returns the inputs of a `LogisticHead`."""
    get_text_pair: Callable[[Example], tuple[str, str]]
    """Returns the two input texts of a `FineTunedEncoder`."""
    threshold_metric: MetricFunction
    """The metric that the decision threshold maximizes."""

    def get_labels(self, examples: Sequence[Example]) -> np.ndarray:
        """Return the boolean label of each example. Raise `UserError` if one is missing or not 0 or 1."""
        for example in examples:
            if example.scores.get(self.label_key) not in (0, 1):
                raise UserError(
                    f"Example '{example.id}' needs a '{self.label_key}' label of 0 or 1 for {self.name}."
                )
        return np.array([example.scores[self.label_key] for example in examples], dtype=bool)
