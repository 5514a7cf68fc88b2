"""The driver of a training job, which plans the stages and executes the pending ones."""

from collections.abc import Sequence
from itertools import groupby

from xf2t.config.job import JobConfig
from xf2t.config.loader import dump_job
from xf2t.distributed.session import open_session
from xf2t.pipeline.context import DigestCache, StageContext
from xf2t.pipeline.graph import PlannedStage, get_sweep_output, plan_job
from xf2t.pipeline.scores import validate_scores
from xf2t.pipeline.stage_runner import copy_stage, run_stage
from xf2t.pipeline.tune.sweep import Sweep
from xf2t.storage import resolve_path
from xf2t.storage.base import StoragePath


def run_job(job: JobConfig) -> StoragePath:
    """Run or resume `job`, write its report, and return its run directory.

    A job with a `tune` section runs its sweep first, and then runs with the best trial's settings.
    """
    run_directory, digests = resolve_path(job.out), DigestCache()
    plan_job(job, digests)  # An invalid job fails here, before its directory is created.
    sweep = Sweep(job, digests) if job.tune else None
    with run_directory.lock_directory("run"), open_session(run_directory / "logs" / "ray.log") as session:
        if sweep:
            job = sweep.find_best_job(session)
        _execute_plan(plan_job(job, digests), StageContext(job, run_directory, session))
        from xf2t.report.pages import write_report

        write_report(run_directory)
    return run_directory


def _execute_plan(plan: Sequence[PlannedStage], context: StageContext) -> None:
    """Discard the outdated results of `plan`, and execute its stages in order."""
    job, session = context.job, context.session
    will_train = any(
        planned.stage.name == "train" and planned.action in ("run", "resume") for planned in plan
    )
    if will_train:
        with session.display.track_stage("connect"):
            # If the cluster is too small, this raises before any stage runs.
            session.cluster.get_worker_resources(job.train.workers, job.device)
    if plan[-1].action != "skip":
        # The previous model stays until it is replaced, but its metrics would be mistaken for the new ones.
        for filename in ("metrics.json", "report.html"):
            (context.root / filename).remove()
    (context.root / "job.yaml").write_text(dump_job(job))

    for planned in plan:
        if planned.is_outdated:
            planned.output.discard()
    for stage_name, substages in groupby(plan, lambda planned: planned.stage.name.partition("/")[0]):
        _execute_stage(stage_name, list(substages), context)
        if stage_name == "prepare" and will_train:
            validate_scores(context)


def _execute_stage(stage_name: str, substages: Sequence[PlannedStage], context: StageContext) -> None:
    """Copy, run or skip each of `substages`, which are the plan's entries for `stage_name`."""
    display = context.session.display
    copied_substages = [planned for planned in substages if planned.action == "copy"]
    for planned in copied_substages:
        copy_stage(get_sweep_output(planned.stage.name, planned.output, context.root), planned.output)
    pending_outputs = {
        planned.stage.name: planned.output for planned in substages if planned.action in ("run", "resume")
    }
    if pending_outputs:
        with display.track_stage(stage_name):
            run_stage(pending_outputs, context)
    else:
        status = "taken from the sweep" if copied_substages else "finished earlier"
        display.print_message(f"{stage_name}: {status}")
