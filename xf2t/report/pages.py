"""Detect what a directory holds, and write its `report.html`."""

import math
from collections.abc import Iterator
from difflib import SequenceMatcher
from graphlib import TopologicalSorter
from typing import Any

import yaml

from xf2t.errors import UserError
from xf2t.report.outputs import SHARD_PATTERN, OutputSample
from xf2t.report.render import render_template
from xf2t.report.sweep import SweepView, render_sweep_page
from xf2t.report.training import read_score_distributions, read_training_histories
from xf2t.storage.base import StoragePath

MAX_SCANNED_TEXTS = 1_000_000
"""About this many of a snapshot's texts are searched for the worst ones."""


def render_night_page(snapshot_directory: StoragePath, manifest: dict[str, Any]) -> str:
    """Return the HTML report of a snapshot. Totals come from `manifest`, so only a sample is read."""
    changes = [
        change | {"spans": list(diff_words(change["old"] or "", change["new"] or ""))}
        for change in manifest["changes"]
    ]
    return render_template(
        "night.html",
        name=manifest["night"],
        snapshot=manifest,
        changes=changes,
        job=yaml.safe_dump(manifest["job"], sort_keys=False, allow_unicode=True),
        texts=OutputSample.from_shards(_sample_shards(snapshot_directory, manifest["texts"]["total"])),
    )


def diff_words(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Yield the word spans of `old` and `new` in order, each labelled `kept`, `removed` or `added`."""
    before, after = old.split(), new.split()
    for action, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        if start < end:
            yield "kept" if action == "equal" else "removed", " ".join(before[start:end])
        if action != "equal" and new_start < new_end:
            yield "added", " ".join(after[new_start:new_end])


def _sample_shards(snapshot_directory: StoragePath, text_count: int) -> list[StoragePath]:
    """Return shards that hold about `MAX_SCANNED_TEXTS` of the snapshot's `text_count` texts.

    Entities are assigned to shards by hash, so the first shards of every language are a random sample.
    """
    shards = (snapshot_directory / "texts").glob(SHARD_PATTERN)
    names = sorted({shard.name for shard in shards})
    selected_names = set(names[: math.ceil(len(names) * MAX_SCANNED_TEXTS / max(text_count, 1))])
    return [shard for shard in shards if shard.name in selected_names]


Manifests = dict[str, dict[str, Any]]
"""Manifests by stage name."""


def render_run_page(run_directory: StoragePath) -> str:
    """Return the HTML report of the stages that the run has finished so far."""
    job_text = (run_directory / "job.yaml").read_text()
    job = yaml.safe_load(job_text)
    files = (*run_directory.glob("*/manifest.json"), *run_directory.glob("score/*/manifest.json"))
    manifests = {file.parent.relative_to(run_directory): file.read_json() for file in files}
    if not job.get("reinforce"):
        manifests.pop("reinforce", None)
    stages = _drop_outdated_stages(manifests)
    outdated = manifests.keys() - stages.keys()
    trained = [stage for stage in ("train", "reinforce") if job.get(stage) and stage not in outdated]
    computed = [stage.removeprefix("score/") for stage in stages if stage.startswith("score/")]
    shards = (run_directory / "generate").glob(SHARD_PATTERN) if "generate" in stages else []
    return render_template(
        "run.html",
        name=run_directory.name,
        job=job_text,
        task=job.get("task", "text"),
        stages=stages,
        metrics=(run_directory / "metrics.json").read_json()
        if (run_directory / "metrics.json").exists()
        else None,
        sweep=SweepView.from_directory(run_directory) if (run_directory / "sweep.json").exists() else None,
        trainings={
            stage: models for stage in trained if (models := read_training_histories(run_directory, stage))
        },
        examples=_group_sizes_by_language(stages["prepare"]["examples"]) if "prepare" in stages else {},
        distributions=read_score_distributions(run_directory, computed) if "prepare" in stages else [],
        texts=OutputSample.from_shards(shards, run_directory / "prepare" / "test.parquet"),
    )


def _drop_outdated_stages(manifests: Manifests) -> Manifests:
    """Return `manifests` in dependency order, without the stages whose upstream result has been replaced."""
    after = {stage: manifest["depends_on"]["after"] for stage, manifest in manifests.items()}
    current: Manifests = {}
    for stage in TopologicalSorter(after).static_order():
        fingerprints = {name: manifest["fingerprint"] for name, manifest in current.items()}
        if stage in manifests and after[stage].items() <= fingerprints.items():
            current[stage] = manifests[stage]
    return current


def _group_sizes_by_language(splits: dict[str, dict[str, int]]) -> dict[str, dict[str, int]]:
    """Transpose example counts by split and language into counts by language and split."""
    languages = sorted({language for sizes in splits.values() for language in sizes})
    return {code: {split: sizes.get(code, 0) for split, sizes in splits.items()} for code in languages}


def write_report(directory: StoragePath) -> StoragePath:
    """Write `report.html` in `directory` and return its path.

    For a nightly job's output directory, the report is that of its latest snapshot.
    """
    if not directory.is_directory():
        raise UserError(f"Directory {directory} does not exist.")
    if (directory / "latest").is_file() and (directory / "nights").is_directory():
        directory = directory / "nights" / (directory / "latest").read_json()["night"]
    report = directory / "report.html"
    report.write_text(_render_page(directory))
    return report


def _render_page(directory: StoragePath) -> str:
    # A job.yaml alone may be one that the user wrote.
    if (directory / "job.yaml").exists() and (directory / "prepare").is_directory():
        return render_run_page(directory)
    if (directory / "sweep.json").exists():
        return render_sweep_page(directory)
    manifest = (directory / "manifest.json").read_json() if (directory / "manifest.json").exists() else {}
    if "night" in manifest:
        return render_night_page(directory, manifest)
    if shards := directory.glob(SHARD_PATTERN):
        return render_template(
            "generated.html",
            name=directory.name,
            texts=OutputSample.from_shards(shards),
            is_finished=bool(manifest),
        )
    raise UserError(
        f"{directory} holds nothing to report on. "
        "Give the directory of a run, a sweep or a night, or one that `xf2t generate --out` wrote."
    )
