"""Directories like those that a run, a sweep and a night write, built without Ray or a model."""

import math
from collections import Counter
from dataclasses import replace

import pyarrow as pa
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from helpers.paragraph_corpus import build_paragraph_corpus
from xf2t.data.records import Output
from xf2t.data.schema import examples_to_table, outputs_to_table
from xf2t.metrics.evaluate import compute_metrics
from xf2t.pipeline.tune.state import SweepState, Trial
from xf2t.storage.manifest import StageOutput, run_with_manifests

JOB = "task: text\ntrain: {steps: 60}\nreinforce: {steps: 20}\n"


def get_paragraphs(split):
    return [example for example in build_paragraph_corpus(40) if example.split == split]


def create_output(example, **changes):
    sentences = tuple(replace(sentence, support=1.0) for sentence in example.sentences)
    output = Output(example.id, example.language, example.entity, example.text, sentences, example.facts)
    return replace(output, **changes)


def write_outputs(directory, outputs, shard=0):
    for language in {output.language for output in outputs}:
        table = outputs_to_table(output for output in outputs if output.language == language)
        (directory / f"language={language}/part-{shard:05}.parquet").write_table(table)


def write_events(file, metrics_by_step):
    with file.parent.synced_directory() as directory, (directory / file.name).open("wb") as stream:
        for step, metrics in metrics_by_step:
            values = [{"tag": tag, "simple_value": value} for tag, value in metrics.items()]
            RecordWriter(stream).write(Event(step=step, summary={"value": values}).SerializeToString())


def create_phase_metrics(index, length):
    return {"phase/index": index, "phase/size": 500 - 100 * index, "phase/mean_length": length}


def finish_stage(run, name, after=(), summary=None, **settings):
    upstream_fingerprints = {
        stage: (run / stage / "manifest.json").read_json()["fingerprint"] for stage in after
    }
    run_with_manifests(
        [StageOutput(run / name, {"after": upstream_fingerprints, **settings}, owned_patterns=())],
        lambda: summary or {},
    )


def write_run(run, outputs=None):
    """Write a finished run in all 12 languages. `outputs` defaults to the references."""
    train, test = get_paragraphs("train"), get_paragraphs("test")
    outputs = outputs or list(map(create_output, test))
    (run / "job.yaml").write_text(JOB)
    sizes = {}
    for split, examples in {"train": train, "test": test}.items():
        (run / f"prepare/{split}.parquet").write_table(examples_to_table(examples))
        sizes[split] = Counter(example.language for example in examples)
    finish_stage(run, "prepare", summary={"examples": sizes})
    lengths = [
        {"id": example.id, "language": example.language, "length": float(len(example.text.split()))}
        for example in train
    ]
    (run / "score/length/train/part-00000.parquet").write_table(pa.Table.from_pylist(lengths))
    finish_stage(run, "score/length", ["prepare"])
    write_events(
        run / "train/tensorboard/events.out.tfevents.1",
        [
            (1, create_phase_metrics(0, 17.5)),
            (20, {"loss": 4}),
            (31, create_phase_metrics(1, 12.5)),
            (60, {"loss": 2, "validation_loss": 2.5}),
        ],
    )
    finish_stage(run, "train", ["score/length"])
    write_events(run / "reinforce/tensorboard/events.out.tfevents.2", [(20, {"reward/total": 0.375})])
    finish_stage(run, "reinforce", ["train"])
    write_outputs(run / "generate", outputs)
    finish_stage(run, "generate", ["reinforce"])
    (run / "metrics.json").write_json(compute_metrics(outputs, test))
    return run


def write_sweep(directory):
    schedule, rate = "train.curriculum.schedule", "train.learning_rate"

    def create_trial(number, status, schedule_name, learning_rate, score=None, loss=2.5, error=None):
        return Trial(
            number=number,
            status=status,
            values={schedule: schedule_name, rate: learning_rate},
            score=score,
            scores={"bleu": score, "chrf++": 2 * score} if score else {},
            error=error,
            seconds=75,
            curve=[(50, loss + 100 * learning_rate), (100, loss)],
        )

    trials = [
        create_trial(1, "finished", "none", 0.001, 11.0),
        create_trial(2, "failed", "none", 0.009, loss=math.nan, error="The loss is <nan>."),
        create_trial(3, "finished", "annealing", 0.003, 14.5),
        create_trial(4, "pruned", "annealing", 0.005),
        create_trial(5, "finished", "annealing", 0.002, 12.0),
    ]
    space = {schedule: ["none", "annealing"], rate: {"low": 0.001, "high": 0.01}}
    SweepState(fingerprint="", metric="bleu", search="optuna", prunes=True, space=space, trials=trials).save(
        directory
    )
    (directory / "best.yaml").write_text(JOB)
    return directory


def write_night(night, shards, **changes):
    """Write a snapshot from `shards`, which are lists of outputs. `changes` override its manifest."""

    def count_outputs(outputs):
        kinds = [{flag.kind for sentence in item.sentences for flag in sentence.flags} for item in outputs]
        return dict.fromkeys(("total", "generated", "added"), len(outputs)) | {
            "changed": 0,
            "deleted": 0,
            "sentences": sum(len(output.sentences) for output in outputs),
            "flagged": sum(map(bool, kinds)),
            "flags": Counter(kind for subset in kinds for kind in subset),
        }

    for index, shard in enumerate(shards):
        write_outputs(night / "texts", shard, index)
    outputs = [output for shard in shards for output in shard]
    codes = sorted({output.language for output in outputs})
    manifest = {
        "night": night.name,
        "previous": None,
        "withheld": [],
        "started": "2027-01-02T03:15:00Z",
        "job": {"task": "nightly"},
        "model": "0" * 64,
        "entities": {"total": len({output.id for output in outputs}), "failed": 0},
        "texts": count_outputs(outputs),
        "languages": {
            code: count_outputs([item for item in outputs if item.language == code]) for code in codes
        },
        "cost": {"seconds": 4000.0, "core_hours": 2.2, "gpu_hours": 0.0, "money": None},
        "failures": [],
        "changes": [],
    }
    (night / "manifest.json").write_json(manifest | changes)
    return night
