"""The statistical planner: spectral clustering of facts by how often their relations share a sentence."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from xf2t.config.model import PlannerConfig
from xf2t.planning.planner import PlannerInput, TrainingExample, get_relation

_STATISTICS_FILE = "statistics.json"
"""Its keys are the field aliases of the classes below, which their constructors also take."""
_PRIOR_COUNT = 2
"""The pseudo-count with which a pair's affinity is smoothed toward the mean over all pairs."""


class RelationAffinities(BaseModel):
    """The probability that two relations of one paragraph share a sentence."""

    probabilities: dict[str, dict[str, float]] = Field(alias="known")
    default_probability: float = Field(alias="usual")

    @classmethod
    def fit(cls, examples: Sequence[TrainingExample]) -> Self:
        """Estimate the smoothed probability of each pair of relations in `examples`."""
        pair_counts: Counter[tuple[str, str]] = Counter()
        same_group_counts: Counter[tuple[str, str]] = Counter()
        for planner_input, group_ids in examples:
            assignments = zip(map(get_relation, planner_input.facts), group_ids, strict=True)
            for (first, first_group), (second, second_group) in permutations(assignments, 2):
                pair_counts[first, second] += 1
                same_group_counts[first, second] += first_group == second_group
        default_probability = (same_group_counts.total() + 1) / (pair_counts.total() + 2)
        probabilities: dict[str, dict[str, float]] = defaultdict(dict)
        for (first, second), count in pair_counts.items():
            smoothed_count = same_group_counts[first, second] + _PRIOR_COUNT * default_probability
            probabilities[first][second] = smoothed_count / (count + _PRIOR_COUNT)
        return cls(known=probabilities, usual=default_probability)

    def build_matrix(self, planner_input: PlannerInput) -> np.ndarray:
        """Return the affinities [fact_count, fact_count] of `planner_input`, with 1 on the diagonal."""
        relations = [get_relation(fact) for fact in planner_input.facts]
        rows = [self.probabilities.get(relation, {}) for relation in relations]
        matrix = np.array([[row.get(name, self.default_probability) for name in relations] for row in rows])
        np.fill_diagonal(matrix, 1)
        return matrix


class GroupCountClassifier(BaseModel):
    """Multinomial logistic regression that predicts the number of sentences for a set of facts."""

    group_counts: list[int] = Field(alias="counts")
    weights: dict[str, list[float]]
    """For each feature, one weight per class in `group_counts`."""

    @classmethod
    def fit(cls, examples: Sequence[TrainingExample], affinities: Sequence[np.ndarray]) -> Self:
        """Train the classifier on `examples`, given one matrix of `affinities` for each."""
        # scikit-learn is slow to import, and only training needs it.
        from sklearn.feature_extraction import DictVectorizer
        from sklearn.linear_model import LogisticRegression

        targets = [max(group_ids) + 1 for _, group_ids in examples]
        group_counts = sorted(set(targets))
        vectorizer = DictVectorizer()
        inputs = (planner_input for planner_input, _ in examples)
        features = vectorizer.fit_transform(map(_extract_count_features, inputs, affinities))
        # With two classes, scikit-learn returns weights for the second only. With one class, it raises.
        weights = np.zeros((len(group_counts), features.shape[1]))
        if len(group_counts) > 1:
            coefficients = LogisticRegression(fit_intercept=False, max_iter=1000).fit(features, targets).coef_
            weights[-len(coefficients) :] = coefficients
        weights_by_feature = dict(zip(vectorizer.feature_names_, weights.T.tolist(), strict=True))
        return cls(counts=group_counts, weights=weights_by_feature)

    def predict(self, planner_input: PlannerInput, affinities: np.ndarray) -> int:
        """Return the most probable group count for `planner_input`, capped at its number of facts."""
        features = _extract_count_features(planner_input, affinities)
        known_features = {name: value for name, value in features.items() if name in self.weights}
        scores = np.dot(list(known_features.values()), [self.weights[name] for name in known_features])
        return min(self.group_counts[scores.argmax()], len(planner_input.facts))


class StatisticalPlannerModel(BaseModel):
    """A `PlannerModel` that predicts the number of groups, then clusters the facts into that many."""

    affinities: RelationAffinities
    count_classifier: GroupCountClassifier = Field(alias="counter")

    @classmethod
    def fit(
        cls,
        config: PlannerConfig,
        train_examples: Sequence[TrainingExample],
        validation_examples: Sequence[TrainingExample],
        seed: int,
    ) -> Self:
        """Fit the affinities and the count classifier on `train_examples`. The other arguments are unused."""
        affinities = RelationAffinities.fit(train_examples)
        matrices = [affinities.build_matrix(planner_input) for planner_input, _ in train_examples]
        return cls(affinities=affinities, counter=GroupCountClassifier.fit(train_examples, matrices))

    @classmethod
    def load(cls, config: PlannerConfig, directory: Path) -> Self:
        """Read `statistics.json` from `directory`."""
        return cls.model_validate_json((directory / _STATISTICS_FILE).read_bytes())

    def save(self, directory: Path) -> None:
        """Write `statistics.json` to `directory`."""
        (directory / _STATISTICS_FILE).write_text(self.model_dump_json(by_alias=True), encoding="utf-8")

    def predict_groups(self, inputs: Sequence[PlannerInput]) -> np.ndarray:
        """Return group ranks [len(inputs), fact_count]: the lowest fact index in each fact's cluster."""
        matrices = np.array([self.affinities.build_matrix(planner_input) for planner_input in inputs])
        group_counts = np.array(list(map(self.count_classifier.predict, inputs, matrices)))
        labels = compute_spectral_clusters(matrices, group_counts)
        # Facts are sorted by their relations' mean positions, so a group's first fact determines its rank.
        return (labels[:, :, None] == labels[:, None, :]).argmax(-1)


def compute_spectral_clusters(affinities: np.ndarray, cluster_counts: np.ndarray) -> np.ndarray:
    """Return labels [batch, n] that cut each graph of `affinities` [batch, n, n] into `cluster_counts` parts.

    Nodes are embedded by the leading eigenvectors of the normalized affinities, and assigned to the center
    with the highest cosine. Centers are chosen by farthest-first traversal, so the result is deterministic.
    """
    batch_size, node_count, _ = affinities.shape
    scale = affinities.sum(-1) ** -0.5
    _, eigenvectors = np.linalg.eigh(affinities * scale[:, :, None] * scale[:, None, :])
    embeddings = eigenvectors[..., ::-1] * (np.arange(node_count) < cluster_counts[:, None, None])
    embeddings /= np.linalg.norm(embeddings, axis=-1, keepdims=True)
    cosines = (embeddings[:, :, None] * embeddings[:, None]).sum(-1).round(9)

    labels, max_cosines = np.zeros((batch_size, node_count), dtype=int), cosines[:, 0]
    for label in range(1, cluster_counts.max()):
        center_cosines = cosines[np.arange(batch_size), max_cosines.argmin(-1)]
        labels[(center_cosines > max_cosines) & (label < cluster_counts[:, None])] = label
        max_cosines = np.maximum(max_cosines, center_cosines)
    return labels


def _extract_count_features(planner_input: PlannerInput, affinities: np.ndarray) -> dict[str, float]:
    """Return the features of `GroupCountClassifier`. Their names are keys in `statistics.json`."""
    relation_counts = Counter(f"relation {get_relation(fact)}" for fact in planner_input.facts)
    # If every affinity were 0 or 1, this would equal the number of groups.
    block_count = (1 / affinities.sum(1)).sum()
    return {
        "bias": 1,
        f"language {planner_input.language}": 1,
        **{f"more facts than {count}": 1 for count in range(1, len(planner_input.facts))},
        **{f"more blocks than {half_steps / 2}": 1 for half_steps in range(2, int(2 * block_count))},
        **{name: count**0.5 for name, count in relation_counts.items()},
    }
