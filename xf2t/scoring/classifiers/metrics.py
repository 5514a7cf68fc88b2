"""Binary classification metrics, and selection of the decision threshold."""

from collections.abc import Callable

import numpy as np
from sklearn.metrics import roc_auc_score

MetricFunction = Callable[[np.ndarray, np.ndarray], float]
"""Takes boolean labels and boolean predictions, and returns a value that is higher for better predictions."""


def compute_accuracy(labels: np.ndarray, predictions: np.ndarray) -> float:
    """Return the fraction of boolean `predictions` that equal their `labels`."""
    return float((labels == predictions).mean())


def compute_f1(labels: np.ndarray, predictions: np.ndarray) -> float:
    """Return the F1 of the positive class, or 0 if neither `labels` nor `predictions` has a positive."""
    return float(2 * (labels & predictions).sum() / max(labels.sum() + predictions.sum(), 1))


def compute_weighted_f1(labels: np.ndarray, predictions: np.ndarray) -> float:
    """Return the mean F1 of both classes, weighted by their frequency in `labels`."""
    positive_f1, negative_f1 = compute_f1(labels, predictions), compute_f1(~labels, ~predictions)
    return float(labels.mean() * positive_f1 + (~labels).mean() * negative_f1)


def compute_auc(labels: np.ndarray, scores: np.ndarray) -> float | None:
    """Return the ROC AUC of `scores`, or None if `labels` has only one class."""
    return float(roc_auc_score(labels, scores)) if len(set(labels)) == 2 else None


def find_best_threshold(labels: np.ndarray, probabilities: np.ndarray, metric: MetricFunction) -> float:
    """Return the multiple of 0.05 that maximizes `metric` as a threshold. Ties go to the one nearest 0.5."""
    candidates = sorted(np.arange(1, 20) / 20, key=lambda threshold: abs(threshold - 0.5))
    return float(max(candidates, key=lambda threshold: metric(labels, probabilities >= threshold)))
