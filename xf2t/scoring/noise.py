"""The noise score: the gain in a text's log-probability after a teacher is fine-tuned on trusted texts."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from xf2t.data.records import Example
from xf2t.models.bundle import ModelBundle
from xf2t.models.example_encoder import get_language
from xf2t.models.loss import compute_log_probabilities
from xf2t.models.metadata import find_language_models, require_language


class NoiseScorer:
    """Scores a text by log p(text | facts) under the denoised teacher minus that under the noisy teacher."""

    def __init__(self, noisy_directory: Path, denoised_directory: Path, device: str, per_token: bool) -> None:
        """Load both teachers on `device`. With `per_token`, divide each score by the text's token count."""
        self._noisy_teacher = _Teacher(noisy_directory, device)
        self._denoised_teacher = _Teacher(denoised_directory, device)
        self._per_token = per_token

    def __call__(self, examples: Sequence[Example]) -> np.ndarray:
        """Return the score of each example. A higher score means a cleaner text."""
        noisy_log_probabilities, token_counts = self._noisy_teacher(examples)
        denoised_log_probabilities, _ = self._denoised_teacher(examples)
        return (denoised_log_probabilities - noisy_log_probabilities) / (
            token_counts if self._per_token else 1
        )


class _Teacher:
    """A multilingual model, or one model per language."""

    def __init__(self, directory: Path, device: str) -> None:
        self._path_by_language = find_language_models(directory)
        self._bundles = {
            path: ModelBundle.load(path, device) for path in set(self._path_by_language.values())
        }

    def __call__(self, examples: Sequence[Example]) -> np.ndarray:
        """Return [2, examples]: each text's log-probability and its token count."""
        indices_by_path = defaultdict(list)
        for index, example in enumerate(examples):
            language = require_language(get_language(example), self._path_by_language)
            indices_by_path[self._path_by_language[language]].append(index)
        results = np.zeros((2, len(examples)))
        for path, indices in indices_by_path.items():
            model_examples = [examples[index] for index in indices]
            results[:, indices] = compute_log_probabilities(self._bundles[path], model_examples)
        return results
