"""Storage of a training run's last checkpoint: each rank writes its files, and `last.json` commits them."""

from typing import Any

from xf2t.storage.base import FileContents, StoragePath

_COMMIT_FILENAME = "last.json"


def write_rank_files(directory: StoragePath, step: int, rank: int, files: FileContents) -> None:
    """Write the `files` that `rank` contributes to the checkpoint of `step`."""
    (_get_step_directory(directory, step) / f"rank-{rank}").write_files(files)


def commit_checkpoint(directory: StoragePath, metrics: dict[str, Any]) -> None:
    """Record the checkpoint of `metrics["step"]` as the last one, and delete all others in `directory`.

    Every rank must have called `write_rank_files` for that step.
    """
    (directory / _COMMIT_FILENAME).write_json(metrics)
    for stale_directory in set(directory.glob("step-*")) - {_get_step_directory(directory, metrics["step"])}:
        stale_directory.remove()


def read_last_metrics(directory: StoragePath) -> dict[str, Any] | None:
    """Return the metrics of the last committed checkpoint in `directory`, or None if there is none."""
    commit_path = directory / _COMMIT_FILENAME
    return commit_path.read_json() if commit_path.exists() else None


def read_last_checkpoint(directory: StoragePath) -> FileContents | None:
    """Return the merged files of all ranks for the last committed checkpoint, or None if there is none."""
    if (metrics := read_last_metrics(directory)) is None:
        return None
    rank_directories = _get_step_directory(directory, metrics["step"]).glob("rank-*")
    return {name: content for path in rank_directories for name, content in path.read_files().items()}


def get_best_weights_directory(directory: StoragePath, step: int) -> StoragePath:
    """Return the directory of the best model so far, within the checkpoint of `step`."""
    return _get_step_directory(directory, step) / "rank-0" / "best"


def _get_step_directory(directory: StoragePath, step: int) -> StoragePath:
    return directory / f"step-{step:07}"
