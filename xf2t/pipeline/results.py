"""The assembly of a run's complete model, and the evaluation of its outputs."""

from collections.abc import Sequence
from typing import Any

from xf2t.data.records import Example
from xf2t.data.schema import outputs_from_table
from xf2t.metrics.evaluate import RowFilter, compute_metrics
from xf2t.models.metadata import GROUNDING_DIRECTORY, PLANNER_DIRECTORY
from xf2t.pipeline.context import RunDirectory
from xf2t.similarity.embedders import load_embedder
from xf2t.similarity.matching import WordSimilarity
from xf2t.storage.base import FileContents, StoragePath, materialize_files


def collect_model_files(run: RunDirectory) -> FileContents:
    """Return the best weights of the final training stage, with the grounding files and any planner."""
    files = dict(run.get_model_directory(run.job.final_training_stage).read_files())
    components = [("ground", GROUNDING_DIRECTORY), *[("plan", PLANNER_DIRECTORY)] * bool(run.job.planner)]
    for stage_name, subdirectory in components:
        component_files = (run.get_stage_directory(stage_name) / subdirectory).read_files()
        files |= {f"{subdirectory}/{path}": content for path, content in component_files.items()}
    return files


def load_similarity(run: RunDirectory, embedder_name: str) -> WordSimilarity:
    """Return the word similarity of `embedder_name`, which is an encoder's name or "corpus"."""
    with materialize_files(run.read_similarity_files(embedder_name)) as directory:
        return WordSimilarity(load_embedder(directory))


def evaluate_outputs(
    run: RunDirectory,
    shards_directory: StoragePath,
    references: Sequence[Example],
    is_in_training: RowFilter | None = None,
) -> dict[str, Any]:
    """Return the metrics of the outputs in `shards_directory` against `references`.

    With `is_in_training`, the references that it rejects are also scored separately, as `unseen`.
    """
    config = run.job.evaluate
    shard_paths = shards_directory.glob("language=*/*.parquet")
    outputs = (output for path in shard_paths for output in outputs_from_table(path.read_table()))
    similarity = load_similarity(run, config.similarity)
    return compute_metrics(outputs, references, similarity, config.threshold, is_in_training)
