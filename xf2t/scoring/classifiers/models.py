"""The two predictors of a classifier: a logistic head on frozen features, and a fine-tuned encoder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from zlib import crc32

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file, save_file
from scipy import sparse
from scipy.special import expit

from xf2t.config.scoring import ClassifierConfig
from xf2t.data.records import Example
from xf2t.errors import UserError
from xf2t.scoring.classifiers.task import ClassificationTask, Features
from xf2t.similarity.embedders import load_embedder
from xf2t.similarity.matching import WordSimilarity

_TOKEN_HASH_BUCKETS = 1 << 16
# These scales are relative to the standardized numeric features. A larger scale is regularized less.
_TOKEN_SCALE = 1.0
_EMBEDDING_SCALE = 3.0
_INVERSE_REGULARIZATION_STRENGTHS = (0.01, 0.03, 0.1, 0.3)
"""Passed as class weights, because scikit-learn's parameter for this ratio differs between its versions."""
_HEAD_FILE = "head.safetensors"
_TENSOR_KEYS = {"feature_mean": "centre", "feature_std": "spread", "weights": "weights", "bias": "bias"}
"""The key in `_HEAD_FILE` of each array field of `LogisticHead`."""
_INFERENCE_BATCH_SIZE = 32


@dataclass(frozen=True)
class LogisticHead:
    """Logistic regression on a task's standardized numeric features, embeddings and hashed tokens."""

    task: ClassificationTask
    similarity: WordSimilarity
    feature_mean: np.ndarray
    feature_std: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def fit(
        cls,
        task: ClassificationTask,
        similarity: WordSimilarity,
        examples: Sequence[Example],
        labels: np.ndarray,
        fold_ids: np.ndarray,
    ) -> tuple[Self, np.ndarray]:
        """Return the head whose regularization cross-validates best, and its out-of-fold probabilities.

        `labels` and `fold_ids` have one entry for each of the `examples`.
        """
        # These imports take seconds, and a scoring actor does not need them.
        from sklearn.linear_model import LogisticRegression
        from sklearn.metrics import log_loss
        from sklearn.model_selection import PredefinedSplit, cross_val_predict

        features = task.extract_features(examples, similarity)
        mean, std = features.numeric.mean(axis=0), features.numeric.std(axis=0)
        std[std < 1e-6] = 1
        inputs, folds = _build_design_matrix(features, mean, std), PredefinedSplit(fold_ids)
        used_columns = np.unique(inputs.indices)  # Solver time grows with the columns, and most are empty.
        weights, inputs = np.zeros(inputs.shape[1]), inputs[:, used_columns]
        models = [
            LogisticRegression(class_weight={0: strength, 1: strength}, max_iter=1000)
            for strength in _INVERSE_REGULARIZATION_STRENGTHS
        ]
        out_of_fold = [
            cross_val_predict(model, inputs, labels, cv=folds, method="predict_proba")[:, 1]
            for model in models
        ]
        best_index = np.argmin([log_loss(labels, probabilities) for probabilities in out_of_fold])
        best_model = models[best_index].fit(inputs, labels)
        weights[used_columns] = best_model.coef_[0]
        return cls(task, similarity, mean, std, weights, best_model.intercept_), out_of_fold[best_index]

    def __call__(self, examples: Sequence[Example]) -> np.ndarray:
        """Return each example's probability of the positive class."""
        features = self.task.extract_features(examples, self.similarity)
        inputs = _build_design_matrix(features, self.feature_mean, self.feature_std)
        return expit(inputs @ self.weights + self.bias)

    def save(self, directory: Path) -> None:
        """Write the head's arrays and its word embedder to `directory`."""
        self.similarity.embedder.save(directory)
        save_file({key: getattr(self, field) for field, key in _TENSOR_KEYS.items()}, directory / _HEAD_FILE)

    @classmethod
    def load(cls, task: ClassificationTask, directory: Path, device: str) -> Self:
        """Return the head saved in `directory`, with its word embedder on `device`."""
        similarity = WordSimilarity(load_embedder(directory, device))
        arrays = load_file(directory / _HEAD_FILE)
        return cls(task, similarity, **{field: arrays[key] for field, key in _TENSOR_KEYS.items()})


class FineTunedEncoder:
    """A Hugging Face encoder, such as MuRIL, with one logit for a pair of texts."""

    def __init__(self, task: ClassificationTask, name: str, device: str) -> None:
        """Load the encoder `name`, a Hub name or a directory, on `device`."""
        self._task = task
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            self._model = transformers.AutoModelForSequenceClassification.from_pretrained(
                name, num_labels=1, dtype=torch.float32
            ).to(device)
        except OSError as error:
            raise UserError(
                f"The encoder '{name}' could not be loaded: {str(error).splitlines()[0]}"
            ) from error

    @classmethod
    def fit(
        cls,
        task: ClassificationTask,
        examples: Sequence[Example],
        labels: np.ndarray,
        config: ClassifierConfig,
        device: str,
    ) -> Self:
        """Return the encoder `config.fine_tune`, fine-tuned with a fixed seed on `examples` and `labels`."""
        # By default `fork_rng` initializes CUDA on every visible GPU, even if `device` is the CPU.
        with torch.random.fork_rng(devices=[] if device == "cpu" else [torch.device(device)]):
            torch.manual_seed(0)
            encoder = cls(task, str(config.fine_tune), device)
            encoder._train_epochs(examples, torch.tensor(labels, dtype=torch.float32, device=device), config)
        return encoder

    @torch.inference_mode()
    def __call__(self, examples: Sequence[Example]) -> np.ndarray:
        """Return each example's probability of the positive class."""
        lengths = torch.tensor([sum(map(len, self._task.get_text_pair(example))) for example in examples])
        probabilities = np.zeros(len(examples))
        for indices in lengths.argsort().split(_INFERENCE_BATCH_SIZE):
            logits = self._compute_logits([examples[index] for index in indices])
            probabilities[indices.numpy()] = logits.sigmoid().cpu().numpy()
        return probabilities

    def save(self, directory: Path) -> None:
        """Write the tokenizer and the model to `directory` in Hugging Face's format."""
        self._tokenizer.save_pretrained(directory)
        self._model.save_pretrained(directory)

    def _train_epochs(
        self, examples: Sequence[Example], labels: torch.Tensor, config: ClassifierConfig
    ) -> None:
        step_count = config.epochs * math.ceil(len(examples) / config.batch_size)
        optimizer = torch.optim.AdamW(self._model.parameters(), config.learning_rate)
        scheduler = transformers.get_linear_schedule_with_warmup(optimizer, step_count // 10, step_count)
        self._model.train()
        for _ in range(config.epochs):
            for indices in torch.randperm(len(examples)).split(config.batch_size):
                logits = self._compute_logits([examples[index] for index in indices])
                torch.nn.functional.binary_cross_entropy_with_logits(logits, labels[indices]).backward()
                torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
        self._model.eval()

    def _compute_logits(self, examples: Sequence[Example]) -> torch.Tensor:
        first_texts, second_texts = map(list, zip(*map(self._task.get_text_pair, examples), strict=True))
        max_length = min(self._tokenizer.model_max_length, self._model.config.max_position_embeddings)
        inputs = self._tokenizer(
            first_texts,
            second_texts,
            padding=True,
            truncation=True,
            max_length=max_length,
            return_tensors="pt",
        )
        return self._model(**inputs.to(self._model.device)).logits[:, 0]


def _build_design_matrix(features: Features, mean: np.ndarray, std: np.ndarray) -> sparse.csr_array:
    """Return one row per example: its standardized numeric features, its embeddings and its hashed tokens."""
    bags = [sorted({crc32(token.encode()) % _TOKEN_HASH_BUCKETS for token in bag}) for bag in features.tokens]
    columns, row_offsets = np.concatenate(bags), np.cumsum([0, *map(len, bags)])
    token_matrix = sparse.csr_array(
        (np.full(len(columns), _TOKEN_SCALE), columns, row_offsets), (len(bags), _TOKEN_HASH_BUCKETS)
    )
    dense = np.hstack([(features.numeric - mean) / std, features.embeddings * _EMBEDDING_SCALE])
    return sparse.hstack([sparse.csr_array(dense), token_matrix], format="csr")
