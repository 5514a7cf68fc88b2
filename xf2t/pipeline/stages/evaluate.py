"""The `evaluate` stage, which computes the test metrics of a text job."""

from xf2t.models.metadata import PLANNER_DIRECTORY
from xf2t.pipeline.contamination import add_contamination_metrics, load_training_filter
from xf2t.pipeline.context import StageContext
from xf2t.pipeline.results import evaluate_outputs
from xf2t.planning.registry import evaluate_planner, load_planner
from xf2t.storage.manifest import Summary


def run_evaluate_stage(context: StageContext) -> Summary:
    """Evaluate the generated test texts and any planner, and write the run's `metrics.json`."""
    references, model_directory = context.read_examples("test"), context.root / "model"
    metrics = evaluate_outputs(
        context, context.get_stage_directory("generate"), references, load_training_filter(model_directory)
    )
    if context.job.planner:
        with (model_directory / PLANNER_DIRECTORY).download_to_local() as planner_directory:
            planner = load_planner(planner_directory)
            metrics["plans"] = evaluate_planner(planner, references, context.read_paragraphs("train"))
    if context.job.validation:
        metrics["validation"] = context.read_summary("validate")["scores"]
    metrics = add_contamination_metrics(metrics, model_directory, references)
    (context.root / "metrics.json").write_json(metrics)
    return {"macro": metrics["macro"]}
