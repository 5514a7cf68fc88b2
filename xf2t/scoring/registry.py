"""The registry that loads each scorer by its name."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from xf2t.config.scoring import SCORE_DEPENDENCIES, ScoreName
from xf2t.data.records import Example
from xf2t.scoring.classifiers.classifier import Classifier
from xf2t.scoring.classifiers.coherence import COHERENCE_TASK
from xf2t.scoring.classifiers.coverage import COVERAGE_TASK
from xf2t.scoring.lexical import NSMScorer, RarityScorer, count_words
from xf2t.scoring.noise import NoiseScorer
from xf2t.similarity.embedders import load_embedder
from xf2t.similarity.matching import WordSimilarity

Scorer = Callable[[Sequence[Example]], np.ndarray]
"""Returns one score per example, which does not depend on the other examples in the batch."""

SCORER_LOADERS: dict[ScoreName, Callable[..., Scorer]] = {
    "length": lambda device: count_words,
    "rarity": lambda directory, device: RarityScorer.load(directory),
    "nsm": lambda directory, device: NSMScorer(WordSimilarity(load_embedder(directory, device))),
    "coverage": partial(Classifier.load, COVERAGE_TASK),
    "coherence": partial(Classifier.load, COHERENCE_TASK),
    "noise": partial(NoiseScorer, per_token=False),
    "noise_per_token": partial(NoiseScorer, per_token=True),
}
"""Each loader takes one directory for each of the score's `SCORE_DEPENDENCIES`, and then a device."""


def load_scorer(name: ScoreName, directory: Path, device: str = "cpu") -> Scorer:
    """Return the scorer `name` on `device`. `directory` has a subdirectory for each of its dependencies."""
    return SCORER_LOADERS[name](*(directory / component for component in SCORE_DEPENDENCIES[name]), device)
