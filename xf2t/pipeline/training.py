"""The training of a stage's models on Ray Train, with TensorBoard logs and a progress display."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import PurePath

from torch.utils.tensorboard import SummaryWriter

from xf2t.config.scoring import TeacherConfig
from xf2t.config.training import TrainConfig
from xf2t.data.records import Example
from xf2t.data.schema import examples_to_table
from xf2t.distributed.train import train_on_ray
from xf2t.distributed.train_args import TrainFunction, TrainWorkerArgs
from xf2t.errors import UserError
from xf2t.pipeline.context import StageContext
from xf2t.storage.base import StoragePath
from xf2t.storage.manifest import Summary
from xf2t.training.context import Metrics

_DISPLAYED_METRICS = ("loss", "validation_loss", "validation_reward")


def get_teacher_config(teacher: TeacherConfig, student: TrainConfig) -> TrainConfig:
    """Return the training config of `teacher`, with the languages, precision and workers of `student`."""
    # Only ZeRO is inherited besides these, so that the trials of a sweep can share one teacher.
    inherited = student.model_dump(include={"languages", "precision", "workers"})
    zero = student.zero if teacher.optimizer == "adamw" else None
    return TrainConfig(**teacher.model_dump(), **inherited, zero=zero, warmup_steps=teacher.steps // 10)


def train_models(
    context: StageContext,
    train_function: TrainFunction,
    config: TrainConfig,
    initial_model_directory: StoragePath,
    train_examples: Sequence[Example],
    validation_examples: Sequence[Example],
    output_directory: StoragePath,
    on_validation: Callable[[float, float], None] | None = None,
) -> Summary:
    """Run `train_function` for the job's model, or for each language's in turn, and return a summary.

    The best weights are written to `model/` in `output_directory`. After each validation, `on_validation`
    receives the completed fraction of all steps and the validation loss.
    """
    resources = context.session.cluster.get_worker_resources(config.workers, context.job.device)
    train_groups = context.group_by_model(train_examples)
    validation_groups = context.group_by_model(validation_examples)
    if missing_languages := sorted(train_groups.keys() - validation_groups.keys()):
        raise UserError(
            "With train.languages=apart, each language needs validation examples, "
            f"but '{missing_languages[0]}' has none."
        )
    metric_labels: dict[str, str] = {}
    step_counts: dict[int, int] = {}

    def log_metrics(writer: SummaryWriter, model_index: int, step: int, metrics: Metrics) -> None:
        if "total_steps" in metrics:  # Only the workers know it when `epochs` is set.
            step_counts[model_index] = int(metrics["total_steps"])
            return
        for key, value in metrics.items():
            (writer.add_text if isinstance(value, str) else writer.add_scalar)(key, value, step)
        metric_labels.update(
            {
                key: f"{key.replace('_', ' ')} {metrics[key]:.3f}"
                for key in _DISPLAYED_METRICS
                if key in metrics
            }
        )
        completed_steps = model_index * step_counts[model_index] + step
        total_steps = len(train_groups) * step_counts[model_index]
        note = ", ".join(metric_labels.values())
        context.session.display.update_progress(completed_steps, total_steps, "steps", note)
        if on_validation and "validation_loss" in metrics:
            on_validation(completed_steps / total_steps, float(metrics["validation_loss"]))

    model_files: dict[str, bytes] = {}
    last_metrics = {}
    for model_index, (subdirectory, examples) in enumerate(train_groups.items()):
        worker_args = TrainWorkerArgs(
            train_function,
            (initial_model_directory / subdirectory).read_files(),
            examples_to_table(examples),
            examples_to_table(validation_groups[subdirectory]),
            config,
            context.job.seed,
        )
        with (
            (output_directory / "tensorboard" / subdirectory).synced_directory() as log_directory,
            SummaryWriter(str(log_directory), flush_secs=10) as writer,
        ):
            best_files, last_metrics[subdirectory or "all"] = train_on_ray(
                worker_args,
                resources,
                output_directory / subdirectory,
                partial(log_metrics, writer, model_index),
            )
        model_files |= {str(PurePath(subdirectory, path)): content for path, content in best_files.items()}
    (output_directory / "model").write_files(model_files)
    return {
        "device": "gpu" if resources.gpus else "cpu",
        "cores": resources.cpus,
        "last_checkpoint": last_metrics,
    }
