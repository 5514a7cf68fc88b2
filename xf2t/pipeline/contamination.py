"""Train/test contamination: an index of a model's training data, and its overlap with a test set."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from xf2t.config.scoring import SCORE_DEPENDENCIES
from xf2t.data.records import Example
from xf2t.pipeline.context import RunDirectory
from xf2t.scoring.leakage import TrainingDataIndex
from xf2t.storage.base import StoragePath

SEEN_FILENAME = "seen.json"
"""The file in a model directory that has a `TrainingDataIndex` for each dataset that influenced the model."""

_DATASET_DESCRIPTIONS = {
    "trained": "the training set",
    "trusted": "the trusted set",
    "coverage": "the coverage classifier's training set",
    "coherence": "the coherence classifier's training set",
}


def serialize_training_indexes(run: RunDirectory) -> bytes:
    """Return the content of `seen.json`, which indexes the data of the model and of its scoring models."""
    # A score that training did not use leaks nothing, and the noisy teacher has the model's training set.
    dependencies = {stage for name in run.job.computed_score_names for stage in SCORE_DEPENDENCIES[name]}
    indexes = {"trained": TrainingDataIndex.from_examples(run.stream_examples("train"))}
    if "denoised" in dependencies:
        indexes["trusted"] = TrainingDataIndex.from_examples(run.read_trusted_examples())
    for name in sorted(dependencies & {"coverage", "coherence"}):
        indexes[name] = TrainingDataIndex.from_json(
            (run.get_model_directory(name) / f"{name}.json").read_json()
        )
    return json.dumps({name: index.to_json() for name, index in indexes.items()}, ensure_ascii=False).encode()


def load_training_filter(model_directory: StoragePath | None) -> Callable[[Example], bool] | None:
    """Return a predicate that is true if the model was trained on any sentence of an example.

    Return None if `model_directory` is None or has no `seen.json`.
    """
    if model_directory is None or not (model_directory / SEEN_FILENAME).exists():
        return None
    return TrainingDataIndex.from_json((model_directory / SEEN_FILENAME).read_json()["trained"]).has_sentence


def add_contamination_metrics(
    metrics: dict[str, Any], model_directory: StoragePath, references: Sequence[Example]
) -> dict[str, Any]:
    """Return `metrics` with a `leaks` entry, and a note for each dataset that overlaps `references`.

    `leaks` has, for each dataset in the model's `seen.json`, the fraction of `references` whose entity
    is in it, and the fraction that has a sentence in it.
    """
    if not (model_directory / SEEN_FILENAME).exists():
        note = f"Contamination was not checked: {model_directory} has no {SEEN_FILENAME}."
        return metrics | {"notes": [*metrics["notes"], note]}
    leaks, notes, total = {}, [], len(references)
    for dataset_name, index_json in (model_directory / SEEN_FILENAME).read_json().items():
        index = TrainingDataIndex.from_json(index_json)
        entity_count = sum(map(index.has_entity, references))
        sentence_count = sum(map(index.has_sentence, references))
        leaks[dataset_name] = {"entities": entity_count / total, "sentences": sentence_count / total}
        if entity_count or sentence_count:
            notes.append(
                f"Of {total:,} test records, {entity_count:,} ({entity_count / total:.1%}) share their "
                f"entity with {_DATASET_DESCRIPTIONS[dataset_name]}, and {sentence_count:,} "
                f"({sentence_count / total:.1%}) a sentence."
            )
    return metrics | {"leaks": leaks, "notes": [*metrics["notes"], *notes]}
