"""The report's view of training: loss and reward curves, curriculum phases and score distributions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf2t.report.charts import Distribution, LineChart
from xf2t.report.outputs import iter_row_groups
from xf2t.report.tensorboard_events import Series, read_scalars
from xf2t.storage.base import StoragePath

# By stage: each chart's title, and the names of its tags.
_CHARTS = {
    "train": {"Loss": {"loss": "training", "validation_loss": "validation"}},
    "reinforce": {
        "Reward": {"reward/total": "samples", "validation_reward": "validation"},
        "Parts of the samples' reward": {
            "reward/target": "like the reference",
            "reward/source": "true to the facts",
        },
    },
}


class Phase(NamedTuple):
    """The summary of a curriculum phase."""

    first_step: int
    size: int
    mean_length: float
    mean_score: float | None


@dataclass(frozen=True)
class TrainingHistory:
    """The charts and phases of one model's training."""

    language: str
    """Empty for a model of all the languages."""
    charts: list[LineChart]
    phases: list[Phase]


def read_training_histories(run_directory: StoragePath, stage: str) -> list[TrainingHistory]:
    """Return the history of each model of `stage` that has logged a charted scalar."""
    logs, by_model = run_directory / stage / "tensorboard", defaultdict(list)
    for file in logs.list_files():
        if file.name.startswith("events.out.tfevents."):
            by_model[file.parent.relative_to(logs)].append(file)
    histories = [
        _build_history(language, stage, read_scalars(file.read_bytes() for file in files))
        for language, files in by_model.items()
    ]
    return [history for history in histories if history.charts]


def _build_history(language: str, stage: str, scalars: dict[str, Series]) -> TrainingHistory:
    phases = _extract_phases(scalars)
    starts = [phase.first_step for phase in phases] if len(phases) > 1 else []
    charts = [
        LineChart.from_values(title, series, starts)
        for title, names in _CHARTS[stage].items()
        if (series := {name: scalars[tag] for tag, name in names.items() if tag in scalars})
    ]
    return TrainingHistory(language, charts, phases)


def _extract_phases(scalars: dict[str, Series]) -> list[Phase]:
    """Return the phases in `scalars`. A resumed run logs its phase again, so the first step counts."""
    starts: dict[float, int] = {}
    for step, index in scalars.get("phase/index", {}).items():
        if step in scalars.get("phase/mean_length", {}):
            starts.setdefault(index, step)
    return [
        Phase(
            step,
            round(scalars["phase/size"][step]),
            scalars["phase/mean_length"][step],
            scalars.get("phase/mean_score", {}).get(step),
        )
        for step in starts.values()
    ]


def read_score_distributions(run_directory: StoragePath, computed_names: Iterable[str]) -> list[Distribution]:
    """Return the distribution of each score over the training examples.

    As in training, a score in `computed_names` replaces a corpus score of the same name.
    """
    scores = _group_scores(_read_corpus_scores(run_directory)) | _group_scores(
        table for name in computed_names for table in _read_computed_scores(run_directory, name)
    )
    return [Distribution.from_values(name, values) for name, values in sorted(scores.items())]


def _read_corpus_scores(run_directory: StoragePath) -> Iterator[pa.Table]:
    """Yield (name, language, value) tables of the scores that the corpus supplies."""
    for table in iter_row_groups([run_directory / "prepare" / "train.parquet"], ["language", "scores"]):
        scores = table["scores"].combine_chunks()
        row_indices = np.repeat(np.arange(len(table)), np.diff(scores.offsets))
        yield pa.table(
            {"name": scores.keys, "language": table["language"].take(row_indices), "value": scores.items}
        )


def _read_computed_scores(run_directory: StoragePath, name: str) -> Iterator[pa.Table]:
    """Yield (name, language, value) tables of the computed score `name`."""
    for table in iter_row_groups(
        (run_directory / "score" / name).glob("**/train/part-*.parquet"), ["language", name]
    ):
        yield pa.table(
            {"name": pa.repeat(name, len(table)), "language": table["language"], "value": table[name]}
        )


def _group_scores(tables: Iterable[pa.Table]) -> dict[str, dict[str, np.ndarray]]:
    """Return the finite values in `tables` by score name and language."""
    chunks: dict[str, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for table in tables:
        finite = table.filter(pc.is_finite(table["value"]))
        groups = finite.group_by(["name", "language"], use_threads=False).aggregate([("value", "list")])
        for name, language, values in zip(
            groups["name"], groups["language"], groups["value_list"], strict=True
        ):
            chunks[name.as_py()][language.as_py()].append(values.values.to_numpy())
    return {
        name: {code: np.concatenate(arrays) for code, arrays in by_language.items()}
        for name, by_language in chunks.items()
    }
