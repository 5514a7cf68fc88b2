"""A sweep's stage cache, keyed by fingerprint, so that trials share the stages their values do not affect."""

from collections.abc import Mapping, Sequence

from xf2t.config.job import JobConfig
from xf2t.config.tune import TrialValues
from xf2t.errors import UserError
from xf2t.pipeline.context import DigestCache, StageContext
from xf2t.pipeline.graph import get_required_stages, get_stage_outputs, get_sweep_output
from xf2t.pipeline.stage_runner import CHECKPOINTS_DIRECTORY, copy_stage, run_stage
from xf2t.storage import resolve_path
from xf2t.storage.base import StoragePath
from xf2t.storage.manifest import StageOutput

StageOutputs = Mapping[str, StageOutput]
"""By stage name, in execution order."""


def get_trial_outputs(job: JobConfig, digests: DigestCache) -> StageOutputs:
    """Return the cache entries of the stages that `job` needs for `validate`. None decodes the test split."""
    output_directory = resolve_path(job.out)
    outputs = get_stage_outputs(get_required_stages(job, digests, targets=["validate"]), output_directory)
    return {name: get_sweep_output(name, output, output_directory) for name, output in outputs.items()}


def get_stage_directories(outputs: StageOutputs) -> dict[str, StoragePath]:
    """Return the directory of each of `outputs`, by stage name."""
    return {name: output.directory for name, output in outputs.items()}


def find_shared_outputs(trial_outputs: Sequence[StageOutputs]) -> StageOutputs:
    """Return the stage outputs that are identical in all of `trial_outputs`."""
    return {
        name: output
        for name, output in trial_outputs[0].items()
        if all(output == outputs.get(name) for outputs in trial_outputs)
    }


def validate_keys_have_effect(boundary_trials: Sequence[tuple[TrialValues, StageOutputs]]) -> None:
    """Raise `UserError` if varying a key changes the `validate` fingerprint in none of `boundary_trials`."""
    for key in boundary_trials[0][0]:
        fingerprints_by_other_values: dict[str, set[str]] = {}
        for values, outputs in boundary_trials:
            fingerprints = fingerprints_by_other_values.setdefault(repr(values | {key: None}), set())
            fingerprints.add(outputs["validate"].fingerprint)
        is_varied = len({values[key] for values, _ in boundary_trials}) > 1
        if is_varied and all(len(group) == 1 for group in fingerprints_by_other_values.values()):
            raise UserError(f"tune.space: {key} has no effect, given the job's other settings.")


def build_stage(stage_name: str, output: StageOutput, context: StageContext) -> None:
    """Fill the cache entry `output` if it is unfinished: copy the stage from a run in `out`, or run it."""
    if output.is_finished():
        return
    if (run_output := StageOutput(context.root / stage_name, output.depends_on)).is_finished():
        copy_stage(run_output, output)
    else:
        run_stage({stage_name: output}, context)
        # Checkpoints would cost several times the size of the weights for each trial.
        for checkpoints_directory in output.directory.glob(f"**/{CHECKPOINTS_DIRECTORY}"):
            checkpoints_directory.remove()
