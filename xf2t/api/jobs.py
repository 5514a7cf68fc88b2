"""The API for running training jobs, hyperparameter sweeps and nightly jobs, and for their reports."""

from dataclasses import dataclass
from typing import Any

from xf2t.api.data import PathArgument
from xf2t.config.job import JobConfig
from xf2t.config.loader import load_job
from xf2t.storage import resolve_path


@dataclass(frozen=True)
class Finished:
    """The result of `run` or `tune`."""

    task: str
    """The job's `task`."""
    folder: str
    """The job's output directory, `out`."""
    results: dict[str, Any]
    """A run's metrics.json, or a snapshot's manifest.json. Empty after `tune`."""
    sweep: dict[str, Any] | None = None
    """The content of sweep.json, if the job has a `tune` section."""


def run(job_file: PathArgument, *overrides: str) -> Finished:
    """Run or resume the job in `job_file` and return its result. `overrides` are as in "train.steps=100"."""
    job = load_job(job_file, overrides)
    if not isinstance(job, JobConfig):
        from xf2t.pipeline.nightly.run import run_nightly_job

        return Finished(job.task, job.out, run_nightly_job(job))
    from xf2t.pipeline.runner import run_job
    from xf2t.pipeline.tune.state import SWEEP_STATE_FILENAME

    run_directory = run_job(job)
    sweep = (run_directory / SWEEP_STATE_FILENAME).read_json() if job.tune else None
    return Finished(job.task, str(run_directory), (run_directory / "metrics.json").read_json(), sweep)


def tune(space_file: PathArgument, *overrides: str) -> Finished:
    """Run or resume the sweep in `space_file`, with `overrides`, write `best.yaml`, and return the result."""
    job = load_job(space_file, overrides)
    from xf2t.pipeline.tune.state import SWEEP_STATE_FILENAME
    from xf2t.pipeline.tune.sweep import run_sweep

    sweep_directory = run_sweep(job)
    return Finished(job.task, str(sweep_directory), {}, (sweep_directory / SWEEP_STATE_FILENAME).read_json())


def write_report(folder: PathArgument) -> str:
    """Write `report.html` for the run, sweep or snapshot in `folder`, and return the report's path."""
    from xf2t.report import pages

    return str(pages.write_report(resolve_path(folder)))
