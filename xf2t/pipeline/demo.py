"""The `xf2t demo` job, which runs every stage on the synthetic corpus."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xf2t.config.job import JobConfig
from xf2t.config.loader import load_job
from xf2t.corpus.splits import is_held_out
from xf2t.corpus.synthetic import synthetic_corpus
from xf2t.data.readers.reader import read_outputs
from xf2t.data.records import Example, Output
from xf2t.data.schema import examples_to_table
from xf2t.errors import UserError
from xf2t.pipeline.context import RunDirectory
from xf2t.pipeline.runner import run_job
from xf2t.pipeline.scores import read_scored_examples
from xf2t.scoring.leakage import TrainingDataIndex
from xf2t.storage.base import StoragePath

_TRUSTED_FRACTION = 0.25


class DemoResult(NamedTuple):
    """What the demo prints besides the job's metrics."""

    samples: list[tuple[Example, Output]]
    """One test paragraph for each language, with the output that was generated from its facts."""
    noise_auc: float | None
    """The AUC of the noise score for clean against noisy texts, or None if the job lacks that score."""


def run_demo(output_directory: StoragePath, entity_count: int, overrides: Sequence[str]) -> DemoResult:
    """Write a synthetic corpus of `entity_count` entities, and run `demo.yaml` on it with `overrides`."""
    data_path, trusted_path = output_directory / "synthetic.parquet", output_directory / "clean.parquet"
    job = load_job(
        Path(__file__).with_name("demo.yaml"),
        [f"score.noise.trusted={trusted_path}", *overrides, f"data={data_path}", f"out={output_directory}"],
    )
    if not isinstance(job, JobConfig):
        raise UserError("The demo trains a model, so it does not support task=nightly.")
    corpus = [
        replace(example, scores=example.scores | {"complete": 1 - example.scores["planted_noise"]})
        for example in synthetic_corpus(entity_count)
    ]
    clean_examples = [
        example for example in corpus if example.split == "train" and example.scores["complete"]
    ]
    with output_directory.lock_directory("run"):
        data_path.write_table(examples_to_table(corpus))
        trusted_path.write_table(
            examples_to_table(
                example for example in clean_examples if is_held_out(example, _TRUSTED_FRACTION, seed=1)
            )
        )
    run = RunDirectory(job, run_job(job))
    has_noise_score = "noise" in (*job.score.scores, *job.computed_score_names)
    return DemoResult(_select_samples(run), _compute_noise_auc(run) if has_noise_score else None)


def _select_samples(run: RunDirectory) -> list[tuple[Example, Output]]:
    """Return one test example and its output for each language."""
    outputs = {(output.id, output.language): output for output in read_outputs([str(run.root / "generate")])}
    by_language: dict[str, list[Example]] = {}
    for example in run.read_examples("test"):
        by_language.setdefault(str(example.language), []).append(example)
    # Each language uses a different index, so that the samples have different facts.
    samples = [examples[index % len(examples)] for index, examples in enumerate(by_language.values())]
    return [(example, outputs[example.id, str(example.language)]) for example in samples]


def _compute_noise_auc(run: RunDirectory) -> float | None:
    """Return the AUC of the noise score on the train split, with `planted_noise` as the ground truth."""
    from xf2t.scoring.classifiers.metrics import compute_auc

    # Trusted entities are excluded, because the denoised teacher was fine-tuned on their clean texts.
    trusted_index = TrainingDataIndex.from_examples(run.read_trusted_examples())
    examples = [
        example
        for example in read_scored_examples(run, "train", ["noise"])
        if not trusted_index.has_entity(example)
    ]
    is_clean = np.array([not example.scores["planted_noise"] for example in examples])
    return compute_auc(is_clean, np.array([example.scores["noise"] for example in examples]))
