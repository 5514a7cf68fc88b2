"""The API for evaluating outputs and comparing two systems."""

from collections import defaultdict
from dataclasses import replace
from os import PathLike, fspath
from typing import Any, Unpack

from xf2t.api.data import Inputs, PathArgument, ReadingOptions, create_reading_config, materialize_inputs
from xf2t.data.readers.reader import read_examples, read_outputs
from xf2t.data.records import Example, Output
from xf2t.errors import UserError
from xf2t.metrics.bootstrap import compare_systems
from xf2t.metrics.evaluate import compute_faithfulness_metrics, compute_metrics
from xf2t.models.metadata import require_model
from xf2t.pipeline.contamination import add_contamination_metrics, load_training_filter
from xf2t.pipeline.nightly.snapshot_store import find_snapshot_texts
from xf2t.pipeline.standalone_evaluation import open_similarity
from xf2t.storage import resolve_path
from xf2t.storage.base import StoragePath


def evaluate(
    outputs: Inputs,
    references: Inputs = (),
    *,
    model: PathArgument | None = None,
    similarity: PathArgument | None = None,
    threshold: float | None = None,
    **reading_options: Unpack[ReadingOptions],
) -> dict[str, Any]:
    """Score `outputs` against `references`, and return the metrics in the layout of a run's metrics.json.

    If no reference has a text, only faithfulness is scored. `model` adds xPARENT and contamination checks;
    `similarity` and `threshold` override xPARENT's word similarity and T. If `outputs` is a run directory,
    `references` and `model` default to its test split and its model.
    """
    run_directory = _find_run_directory(outputs)
    model_directory = (
        require_model(resolve_path(model)) if model else run_directory and run_directory / "model"
    )
    examples, predictions = load_references(outputs, references, reading_options), load_outputs(outputs)
    with open_similarity(fspath(similarity) if similarity else None, model_directory) as word_similarity:
        if any(example.text for example in examples):
            is_in_training = load_training_filter(model_directory)
            metrics = compute_metrics(predictions, examples, word_similarity, threshold, is_in_training)
        else:
            examples = _expand_languages(examples, predictions)
            metrics = compute_faithfulness_metrics(predictions, examples, word_similarity, threshold)
    return add_contamination_metrics(metrics, model_directory, examples) if model_directory else metrics


def compare(
    a: Inputs,
    b: Inputs,
    references: Inputs = (),
    *,
    similarity: PathArgument | None = None,
    threshold: float | None = None,
    **reading_options: Unpack[ReadingOptions],
) -> dict[str, Any]:
    """Return each score's difference between the outputs `a` and `b`, with a bootstrap interval and p-value.

    If `a` is a run directory, `references` and `similarity` default to its test split and its model's.
    """
    run_directory, examples = _find_run_directory(a), load_references(a, references, reading_options)
    model_directory = run_directory and run_directory / "model"
    with open_similarity(fspath(similarity) if similarity else None, model_directory) as word_similarity:
        return compare_systems(load_outputs(a), load_outputs(b), examples, word_similarity, threshold)


def load_outputs(outputs: Inputs) -> list[Output]:
    """Read `outputs`. A run directory gives its test outputs, and a nightly directory its latest snapshot."""
    if run_directory := _find_run_directory(outputs):
        outputs = str(run_directory / "generate")
    with materialize_inputs(outputs) as names:
        return list(read_outputs([str(find_snapshot_texts(resolve_path(name)) or name) for name in names]))


def load_references(outputs: Inputs, references: Inputs, reading_options: ReadingOptions) -> list[Example]:
    """Read `references`, or if there are none, the test split of the run directory `outputs`."""
    run_directory = _find_run_directory(outputs)
    with materialize_inputs(references) as names:
        if not (names or run_directory):
            raise UserError(
                "The outputs are not a run directory, so specify their records with --references."
            )
        inputs = [str(run_directory / "prepare" / "test.parquet")] if run_directory and not names else names
        return list(read_examples(inputs, create_reading_config(reading_options)))


def _expand_languages(records: list[Example], outputs: list[Output]) -> list[Example]:
    """Return `records`, with each one that has no language repeated for every language of its `outputs`."""
    languages_by_id: dict[str, list[str | None]] = defaultdict(list)
    for output in outputs:
        languages_by_id[output.id].append(output.language)
    return [
        replace(record, language=language)
        for record in records
        for language in ([record.language] if record.language else languages_by_id.get(record.id, [None]))
    ]


def _find_run_directory(outputs: Inputs) -> StoragePath | None:
    """Return `outputs` as a path if it names a run directory, and otherwise None."""
    if isinstance(outputs, str | PathLike) and (resolve_path(outputs) / "job.yaml").is_file():
        return resolve_path(outputs)
    return None
