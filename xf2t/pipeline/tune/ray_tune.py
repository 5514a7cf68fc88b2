"""Trial execution on Ray Tune, which schedules the trials and runs ASHA. Only `SweepState` is persisted."""

import fcntl
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from xf2t.config.job import JobConfig
from xf2t.config.loader import create_trial_job
from xf2t.distributed.cluster import Cluster, override_environment
from xf2t.distributed.session import ProgressDisplay, Session
from xf2t.distributed.storage_proxy import DriverStorageProxy
from xf2t.errors import UserError
from xf2t.pipeline.context import DigestCache, StageContext
from xf2t.pipeline.tune.search import suggest_values
from xf2t.pipeline.tune.stage_cache import build_stage, get_stage_directories, get_trial_outputs
from xf2t.pipeline.tune.state import SweepState, Trial
from xf2t.storage import resolve_path

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune's handler would make an interrupted sweep look finished.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # A trial's last result has its outcome, but no loss.
}

TrialCallback = Callable[[Trial], None]
"""Called when a trial starts and when it ends."""


@dataclass(frozen=True)
class TrialContext:
    """The inputs common to all trials. A trial runs on the driver's node, and its workers on any node."""

    job: JobConfig
    digests: DigestCache
    working_directory: Path
    scratch_directory: Path
    """A directory on the driver's disk, for lock files and stop files."""

    def get_stop_file(self, trial_number: int) -> Path:
        """Return the path of the file whose existence requests that trial `trial_number` stop."""
        return self.scratch_directory / f"stop-{trial_number}"


class _TrialPrunedError(Exception):
    """Raised inside a trial that finds its stop file."""


def run_trials(
    context: TrialContext, state: SweepState, max_concurrent_trials: int, on_status_change: TrialCallback
) -> None:
    """Run the sweep's remaining trials, and record their results in `state`.

    Tune's experiment files go to the scratch directory, and are never read again.
    """
    assert context.job.tune
    # A bundle cannot be empty, and a trial that reserved a CPU would starve its own training workers.
    placement_group = tune.PlacementGroupFactory(
        [{"memory": 1}], bundle_label_selector=[DriverStorageProxy().scheduling_options["label_selector"]]
    )
    tuner = tune.Tuner(
        tune.with_resources(tune.with_parameters(run_trial, context=context), placement_group),
        tune_config=tune.TuneConfig(
            search_alg=SweepSearcher(context, state, on_status_change),
            scheduler=CooperativeASHAScheduler(context, state) if state.prunes else None,
            num_samples=max(context.job.tune.max_trials, len(state.trials)),
            max_concurrent_trials=max_concurrent_trials,
            reuse_actors=True,  # Each new actor would import torch again.
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(context.scratch_directory),
            verbose=0,
            callbacks=[_SweepStateCallback(state, on_status_change)],
        ),
    )
    with override_environment(_TUNE_ENVIRONMENT):
        tuner.fit()


def run_trial(config: Mapping[str, Any], context: TrialContext) -> dict[str, Any]:
    """Run the trial with the `number` and `values` in `config`, as a Tune trainable.

    Return, under the key `outcome`, the fields to set on its `Trial`.
    """
    os.chdir(context.working_directory)
    start_time = time.monotonic()
    outcome: dict[str, Any]
    try:
        job = create_trial_job(context.job, config["values"])
        scores = _run_trial_stages(job, context, context.get_stop_file(config["number"]))
        outcome = {"status": "finished", "scores": scores}
    except _TrialPrunedError:
        outcome = {"status": "pruned"}
    except UserError as error:
        outcome = {"status": "failed", "error": str(error)}
    return {"outcome": outcome | {"seconds": round(time.monotonic() - start_time, 1)}}


def _run_trial_stages(job: JobConfig, context: TrialContext, stop_file: Path) -> dict[str, float]:
    """Build the uncached stages of `job`, and return its macro-averaged validation scores by metric."""

    def report_loss(progress: float, loss: float) -> None:
        # This blocks until the scheduler has processed the result, and so has created any stop file.
        tune.report({"percent": round(100 * progress, 2), "loss": loss})
        if stop_file.exists() and progress < 1:
            raise _TrialPrunedError

    outputs = get_trial_outputs(job, context.digests)
    display = ProgressDisplay(sys.stderr)
    stage_context = StageContext(
        job,
        resolve_path(job.out),
        Session(Cluster(), display),
        on_validation=report_loss,
        stage_directories=get_stage_directories(outputs),
    )
    for stage_name, output in outputs.items():
        lock_path = context.scratch_directory / f"{stage_name.replace('/', '-')}-{output.fingerprint}"
        with _acquire_file_lock(lock_path), display.track_stage(stage_name):
            build_stage(stage_name, output, stage_context)
    return dict(stage_context.read_summary("validate")["scores"]["macro"])


@contextmanager
def _acquire_file_lock(lock_path: Path) -> Iterator[None]:
    """Block until no other trial holds `lock_path`, then hold it. It is released if the process dies."""
    with lock_path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class SweepSearcher(Searcher):
    """Suggests the interrupted and failed trials of a resumed sweep first, and then new trials."""

    def __init__(self, context: TrialContext, state: SweepState, on_status_change: TrialCallback) -> None:
        super().__init__()
        self._job, self._state, self._on_status_change = context.job, state, on_status_change
        self._trials_to_retry = [trial for trial in state.trials if not trial.is_terminal]

    def suggest(self, trial_id: str) -> Any:
        """Return the `config` of the next trial for `run_trial`, or `Searcher.FINISHED`."""
        config, trials = self._job.tune, self._state.trials
        assert config
        if self._trials_to_retry:
            trial = self._trials_to_retry.pop(0)
            trial.status, trial.error = "running", None
        elif len(trials) < config.max_trials and (values := suggest_values(config, trials, self._job.seed)):
            trials.append(trial := Trial(number=len(trials) + 1, values=values))
        else:
            return Searcher.FINISHED
        self._on_status_change(trial)
        return {"number": trial.number, "values": trial.values}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing, because `_SweepStateCallback` records the result."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Tune pickles its searcher and callbacks for `Tuner.restore`, which a sweep does not use.
        return Searcher, ()


class _SweepStateCallback(tune.Callback):
    """Records each trial's validation losses and outcome in the `SweepState`."""

    def __init__(self, state: SweepState, on_status_change: TrialCallback) -> None:
        self._state, self._on_status_change = state, on_status_change

    def on_trial_result(self, iteration: int, trials: Any, trial: TuneTrial, result: Any, **_: Any) -> None:
        record = self._state.trials[trial.config["number"] - 1]
        if "outcome" in result:
            self._record_outcome(record, result["outcome"])
        else:
            record.curve = sorted((dict(record.curve) | {result["percent"]: result["loss"]}).items())

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **_: Any) -> None:
        last_line = Path(trial.error_file).read_text().strip().splitlines()[-1]
        record = self._state.trials[trial.config["number"] - 1]
        self._record_outcome(record, {"status": "failed", "error": last_line})

    def _record_outcome(self, record: Trial, outcome: Mapping[str, Any]) -> None:
        for field_name, value in outcome.items():
            setattr(record, field_name, value)
        record.score = record.scores.get(self._state.metric)
        self._on_status_change(record)

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()


class CooperativeASHAScheduler(ASHAScheduler):
    """ASHA with rungs at 25% and 50% of the steps, where it prunes the trials with a loss in the worse half.

    It creates a stop file instead of letting Tune kill the trial, which could not then release its workers'
    CPUs. On construction it replays the loss curves of the terminal trials in `state`.
    """

    def __init__(self, context: TrialContext, state: SweepState) -> None:
        super().__init__(
            "percent", "loss", "min", max_t=100, grace_period=25, reduction_factor=2, stop_last_trials=False
        )
        self._get_stop_file = context.get_stop_file
        null_controller: Any = None
        for record in (trial for trial in state.trials if trial.is_terminal):
            replayed_trial: Any = SimpleNamespace(trial_id=f"replayed-{record.number}")
            self.on_trial_add(null_controller, replayed_trial)
            for percent, loss in record.curve:
                super().on_trial_result(null_controller, replayed_trial, {"percent": percent, "loss": loss})

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        """Create the stop file of `trial` if ASHA prunes it. Always return `CONTINUE`."""
        if super().on_trial_result(tune_controller, trial, result) == self.STOP:
            self._get_stop_file(trial.config["number"]).touch()
        return self.CONTINUE
