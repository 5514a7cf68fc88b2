"""The driver of a sweep: it builds the shared stages, runs the trials and writes the best trial's job."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from xf2t.config.job import JobConfig, ThreadedStage, ValidationConfig
from xf2t.config.loader import create_trial_job, dump_job
from xf2t.distributed.session import Session, open_session
from xf2t.errors import UserError
from xf2t.pipeline.context import DigestCache, StageContext, validate_inputs
from xf2t.pipeline.graph import SWEEP_DIRECTORY
from xf2t.pipeline.scores import validate_scores
from xf2t.pipeline.tune.stage_cache import (
    build_stage,
    find_shared_outputs,
    get_stage_directories,
    get_trial_outputs,
    validate_keys_have_effect,
)
from xf2t.pipeline.tune.state import SWEEP_STATE_FILENAME, SweepState, Trial
from xf2t.storage import resolve_path
from xf2t.storage.base import StoragePath
from xf2t.storage.manifest import StageOutput

_BEST_JOB_FILENAME = "best.yaml"
_DEFAULT_MAX_CONCURRENT_TRIALS = 8
"""More would overload the driver's node, and leave Optuna no finished trials to learn from."""


def run_sweep(job: object) -> StoragePath:
    """Run the remaining trials of `job.tune`, write the report, and return the output directory."""
    if not (isinstance(job, JobConfig) and job.tune):
        raise UserError("This file has no `tune:` section, so there is nothing to sweep. See tune_spaces/.")
    from xf2t.report.pages import write_report

    sweep = Sweep(job, DigestCache())
    output_directory = sweep.output_directory
    with (
        output_directory.lock_directory("run"),
        open_session(output_directory / "logs" / "ray.log") as session,
    ):
        sweep.find_best_job(session)
        write_report(output_directory)
    return output_directory


class Sweep:
    """A resumable hyperparameter search over the `tune.space` of a job."""

    def __init__(self, job: JobConfig, digests: DigestCache) -> None:
        """Validate the sweep at the boundary values of its space, without starting Ray or writing files."""
        self.output_directory = resolve_path(job.out)
        self.output_directory.check_available_for("run")
        job = _resolve_validation_rows(job, digests)
        assert job.tune
        self._job, self._config, self._digests = job, job.tune, digests
        boundary_values = list(job.tune.iter_boundary_values())
        self._boundary_jobs = [create_trial_job(job, values) for values in boundary_values]
        for boundary_job in self._boundary_jobs:
            validate_inputs(boundary_job, [SWEEP_DIRECTORY])
        boundary_outputs = [get_trial_outputs(boundary_job, digests) for boundary_job in self._boundary_jobs]
        validate_keys_have_effect(list(zip(boundary_values, boundary_outputs, strict=True)))
        self._shared_outputs = find_shared_outputs(boundary_outputs)
        self._fingerprint = _compute_fingerprint(job, digests)
        self.load_state()

    def find_best_job(self, session: Session) -> JobConfig:
        """Run the remaining trials, write the best trial's job to `best.yaml`, and return that job."""
        state = self.load_state()
        if len(state.trials) < self._config.max_trials or not all(
            trial.is_terminal for trial in state.trials
        ):
            with session.display.track_stage("connect"):
                concurrency, cpus_per_worker = self._allocate_resources(session)
            self._build_shared_stages(session)
            with session.display.track_stage("trials"):
                self._run_trials(state, concurrency, cpus_per_worker, session)
        else:
            session.display.print_message("trials: finished earlier")
        if state.best is None:
            error = next(trial.error for trial in state.trials if trial.error)
            raise UserError(f"No trial finished. The first failure was: {error}")
        best_job = self._create_reproducible_job(state.trials[state.best - 1])
        (self.output_directory / _BEST_JOB_FILENAME).write_text(dump_job(best_job))
        return best_job

    def load_state(self) -> SweepState:
        """Return the stored state, or a new one. Raise `UserError` if a different sweep is stored."""
        state = SweepState.load_or_create(self.output_directory, self._config, self._fingerprint)
        state.prunes = self._config.uses_pruning
        return state

    def _allocate_resources(self, session: Session) -> tuple[int, int]:
        """Return the number of concurrent trials, and the number of CPUs for each of their workers."""
        cluster, device, workers_per_trial = session.cluster, self._job.device, self._job.train.workers
        uses_gpus = cluster.get_worker_resources(workers_per_trial, device).gpus
        max_workers = cluster.get_max_workers(device, actors_per_device=1 if uses_gpus else 2)
        trial_capacity = max(1, max_workers // workers_per_trial)
        requested_concurrency = self._config.parallel or _DEFAULT_MAX_CONCURRENT_TRIALS
        concurrency = min(trial_capacity, requested_concurrency, self._config.max_trials)
        return concurrency, cluster.get_worker_resources(concurrency * workers_per_trial, device).cpus

    def _build_shared_stages(self, session: Session) -> None:
        """Build the stages common to all trials. No trial has started, so they use the whole cluster."""
        root, directories = self.output_directory, get_stage_directories(self._shared_outputs)
        for stage_name, output in self._shared_outputs.items():
            if output.is_finished():
                session.display.print_message(f"{stage_name}: finished earlier")
            else:
                with session.display.track_stage(stage_name):
                    context = StageContext(
                        self._boundary_jobs[0], root, session, stage_directories=directories
                    )
                    build_stage(stage_name, output, context)
            if stage_name == "prepare":
                job_by_score_names = {tuple(job.training_score_names): job for job in self._boundary_jobs}
                for job in job_by_score_names.values():
                    validate_scores(StageContext(job, root, session, stage_directories=directories))

    def _run_trials(
        self, state: SweepState, concurrency: int, cpus_per_worker: int, session: Session
    ) -> None:
        """Run the remaining trials on Ray Tune, saving `state` whenever one starts or ends."""
        from xf2t.pipeline.tune.ray_tune import TrialContext, run_trials

        def save_progress(changed_trial: Trial) -> None:
            outputs = get_trial_outputs(create_trial_job(self._job, changed_trial.values), self._digests)
            changed_trial.stages = {
                name: output.directory.relative_to(self.output_directory) for name, output in outputs.items()
            }
            state.save(self.output_directory)
            if changed_trial.status != "running":
                session.display.print_message(_format_trial_summary(changed_trial, state.metric))
            ended_count = sum(trial.status != "running" for trial in state.trials)
            trial_count = max(self._config.max_trials, len(state.trials))
            session.display.update_progress(ended_count, trial_count, "trials")

        job = self._job.model_copy(update={"cores": dict.fromkeys(get_args(ThreadedStage), cpus_per_worker)})
        with TemporaryDirectory(prefix="xf2t-", ignore_cleanup_errors=True) as scratch_directory:
            context = TrialContext(job, self._digests, Path.cwd(), Path(scratch_directory))
            run_trials(context, state, concurrency, save_progress)

    def _create_reproducible_job(self, trial: Trial) -> JobConfig:
        """Return the job of `trial`, with `cores` pinned to the values that its stages ran with."""
        # Floating-point rounding depends on the number of threads.
        job = create_trial_job(self._job, trial.values)
        outputs = get_trial_outputs(job, self._digests)
        manifests = {
            name: output.manifest.read_json() for name, output in outputs.items() if output.is_finished()
        }
        cpus_by_stage = {
            name.partition("/")[0]: manifest["cores"]
            for name, manifest in manifests.items()
            if "cores" in manifest
        }
        return job.model_copy(update={"cores": cpus_by_stage})


def _compute_fingerprint(job: JobConfig, digests: DigestCache) -> str:
    """Return the fingerprint that identifies the sweep of `job` in `sweep.json`."""
    assert job.tune
    search_fields = job.tune.model_dump(mode="json", include={"space", "search", "metric"})
    boundary_outputs = (
        get_trial_outputs(create_trial_job(job, values), digests)
        for values in job.tune.iter_boundary_values()
    )
    validate_fingerprints = sorted({outputs["validate"].fingerprint for outputs in boundary_outputs})
    return StageOutput(resolve_path(job.out), {**search_fields, "judged": validate_fingerprints}).fingerprint


def _resolve_validation_rows(job: JobConfig, digests: DigestCache) -> JobConfig:
    """Return `job` with `validation.supported` true if it was unset, unless `job.out` has its sweep already.

    A sweep that was stored with the setting unset must score its remaining trials on its original rows.
    """
    validation = job.validation or ValidationConfig()
    state_path = resolve_path(job.out) / SWEEP_STATE_FILENAME
    if validation.supported is not None:
        return job
    if state_path.exists() and state_path.read_json()["fingerprint"] == _compute_fingerprint(job, digests):
        return job
    return job.model_copy(update={"validation": validation.model_copy(update={"supported": True})})


def _format_trial_summary(trial: Trial, metric: str) -> str:
    """Return a log line with the values of `trial`, and its score in `metric` or its status and error."""
    values = " ".join(f"{key}={value}" for key, value in trial.values.items())
    outcome = trial.status if trial.score is None else f"{metric} {trial.score:.2f}"
    return f"trial {trial.number} ({values}): {outcome}{f': {trial.error}' if trial.error else ''}"
