"""The `package` and `publish` stages, which write a job's result to `model/` in the run directory."""

from xf2t.config.generation import DECODING_FILENAME
from xf2t.pipeline.context import StageContext
from xf2t.storage.manifest import Summary


def run_package_stage(context: StageContext) -> Summary:
    """Write the model of a text job: the best weights, and every other file that `generate` needs."""
    # The `publish` stage does not need these slow imports.
    from xf2t.pipeline.contamination import SEEN_FILENAME, serialize_training_indexes
    from xf2t.pipeline.results import collect_model_files

    files = {
        **collect_model_files(context),
        DECODING_FILENAME: context.job.generate.serialize_for_model(),
        SEEN_FILENAME: serialize_training_indexes(context),
    }
    (context.root / "model").write_files(files)
    return {"weights": context.job.final_training_stage, "bytes": sum(map(len, files.values()))}


def run_publish_stage(context: StageContext) -> Summary:
    """Write the model of a classifier job, and its held-out metrics as `metrics.json`."""
    stage_name = context.job.task
    metrics = context.read_summary(stage_name)["held_out"]
    bad_row_count = context.read_summary("prepare")["bad_rows"]
    (context.root / "model").write_files(context.get_model_directory(stage_name).read_files())
    (context.root / "metrics.json").write_json(metrics | {"bad_rows": bad_row_count})
    return {"overall": metrics["overall"]}
