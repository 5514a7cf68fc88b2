"""The stages that train a T5 model on Ray Train: train, noisy, denoised and reinforce."""

from typing import Any

from xf2t.models.bundle import ModelBundle
from xf2t.pipeline.context import StageContext
from xf2t.pipeline.scores import read_training_examples
from xf2t.pipeline.training import get_teacher_config, train_models
from xf2t.similarity.embedders import load_embedder
from xf2t.similarity.matching import WordSimilarity
from xf2t.storage.base import materialize_files
from xf2t.storage.manifest import Summary
from xf2t.training.context import TrainingContext
from xf2t.training.supervised import train_supervised


def run_train_stage(context: StageContext) -> Summary:
    """Train the initial model on the train split with maximum likelihood."""
    return train_models(
        context,
        train_supervised,
        context.job.train,
        initial_model_directory=context.get_model_directory("initialize"),
        train_examples=read_training_examples(context, "train"),
        validation_examples=read_training_examples(context, "validation"),
        output_directory=context.get_stage_directory("train"),
        on_validation=context.on_validation,
    )


def run_noisy_stage(context: StageContext) -> Summary:
    """Train the noisy teacher from the initial model, on the unfiltered train split."""
    return train_models(
        context,
        _train_without_position_prompt,
        get_teacher_config(context.job.score.noise.noisy, context.job.train),
        initial_model_directory=context.get_model_directory("initialize"),
        train_examples=context.read_examples("train"),
        validation_examples=context.read_examples("validation"),
        output_directory=context.get_stage_directory("noisy"),
    )


def run_denoised_stage(context: StageContext) -> Summary:
    """Fine-tune a copy of the noisy teacher on the trusted set."""
    trusted_examples = context.read_trusted_examples()
    return train_models(
        context,
        train_supervised,
        get_teacher_config(context.job.score.noise.denoised, context.job.train),
        initial_model_directory=context.get_model_directory("noisy"),
        train_examples=trusted_examples,
        # The validation split is as noisy as the corpus, so it would select the least fine-tuned weights.
        validation_examples=trusted_examples,
        output_directory=context.get_stage_directory("denoised"),
    )


def run_reinforce_stage(context: StageContext) -> Summary:
    """Fine-tune the trained model with policy gradients, on rewards for its sampled texts."""
    from xf2t.training.rl.reinforce import train_reinforce  # The other stages do not need the decoders.

    reinforce_config = context.job.reinforce
    assert reinforce_config
    similarity_files = context.read_similarity_files(reinforce_config.similarity)

    def train_with_rewards(*arguments: Any) -> None:
        training_context: TrainingContext = arguments[-1]
        with materialize_files(similarity_files) as directory:
            similarity = WordSimilarity(load_embedder(directory, str(training_context.device)))
        train_reinforce(*arguments, reinforce_config=reinforce_config, similarity=similarity)  # type: ignore[misc]

    return train_models(
        context,
        train_with_rewards,
        reinforce_config.to_train_config(context.job.train),
        initial_model_directory=context.get_model_directory("train"),
        train_examples=read_training_examples(context, "train"),
        validation_examples=read_training_examples(context, "validation"),
        output_directory=context.get_stage_directory("reinforce"),
    )


def _train_without_position_prompt(bundle: ModelBundle, *arguments: Any) -> None:
    # A teacher scores each sentence in isolation, so it gets no position within a paragraph.
    bundle.metadata = bundle.metadata.model_copy(update={"uses_position_prompt": False})
    train_supervised(bundle, *arguments)
