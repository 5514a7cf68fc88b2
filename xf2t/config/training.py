"""Config for supervised training and for policy-gradient fine-tuning."""

import math
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from xf2t.config.base import BaseConfig, declare_added_field

DEFAULT_STEPS = 4000


class CurriculumConfig(BaseConfig):
    """Options for curriculum learning, which selects each phase's examples by a score."""

    schedule: Literal["none", "expanding", "annealing", "probabilistic"] = "none"
    """The schedule that selects the examples of each phase."""
    score: str = "coverage_score"
    """The score that ranks the examples."""
    phases: int = Field(8, ge=1, le=100)
    """The number of phases that the steps are divided into, and of shards per language."""
    softness: float = Field(0.5, gt=0)
    """The temperature s of the probabilistic schedule, in standard deviations of a language's scores."""


class TrainConfig(BaseConfig):
    """Options for supervised training: data, optimizer, checkpoints and parallelism."""

    steps: int | None = Field(DEFAULT_STEPS, ge=1)
    """The number of optimizer steps. Setting it replaces an inherited `epochs`."""
    epochs: float | None = declare_added_field(None, gt=0)
    """Derives the steps from the corpus size: training sees this multiple of its tokens. Replaces `steps`."""
    max_steps: int | None = declare_added_field(None, ge=1)
    """The upper bound on the steps that `epochs` gives."""
    batch_tokens: int = Field(6000, ge=64)
    """The number of source and target tokens per step, over all workers."""
    languages: Literal["together", "apart"] = "together"
    """Train one multilingual model, or one model per language."""
    language_temperature: float = declare_added_field(1.0, ge=1)
    """Samples each language in proportion to its size to the power 1/T. Above 1 it upsamples small ones."""
    curriculum: CurriculumConfig = CurriculumConfig()
    prompt_score: str | None = None
    """The score whose terciles give each example a coverage prompt. Generation then prompts with `high`."""
    translation_share: float = Field(0.0, ge=0, le=0.5)
    """The probability that an example's source is its English translation, if any, instead of its facts."""

    optimizer: Literal["muon", "adamw", "adafactor"] = "muon"
    """Muon updates the layers' matrices, and AdamW the rest. Adafactor runs without parameter scaling."""
    learning_rate: float = Field(3e-3, gt=0)
    """The peak learning rate."""
    embedding_rate: float | None = Field(None, gt=0)
    """The peak learning rate of embeddings, norms and position biases. Unset, `learning_rate`."""
    warmup_steps: int = Field(100, ge=0)
    """The number of steps of linear learning rate warmup."""
    decay_share: float = Field(0.6, ge=0, le=1)
    """The final fraction of the steps, in which the learning rate decays linearly to zero."""
    weight_decay: float = Field(0.01, ge=0)
    """Decoupled weight decay of the layers' matrices."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout on embeddings, residual branches and the feed-forward layer."""
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    """The fraction of each target's probability that is distributed over the vocabulary."""
    piece_dropout: float = Field(0.0, ge=0, lt=1)
    """Subword dropout: the probability that a token is split in two, resampled in each epoch."""

    checkpoint_every: int = Field(500, ge=1)
    """The number of steps between validations, each of which saves a checkpoint."""
    keep: Literal["best", "last"] = "best"
    """The checkpoint that becomes the model: the one with the lowest validation loss, or the last."""
    supported_validation: bool = declare_added_field(False)
    """Computes the validation loss and reward on the third of the rows that their facts support best."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` is bf16 if the hardware supports it, or else int8 if that is faster. Weights stay in fp32."""
    workers: int = Field(1, ge=1)
    """The number of training processes, each with one GPU if the job uses GPUs."""
    zero: Literal[0, 1, 2, 3] | None = None
    """The DeepSpeed ZeRO stage. Unset, a single worker runs without DeepSpeed and several use stage 0."""

    @property
    def step_count(self) -> int:
        """The number of optimizer steps. With `epochs`, it is known only after `resolve_steps`."""
        assert self.steps is not None
        return self.steps

    def resolve_steps(self, corpus_token_count: int) -> Self:
        """Return this config with `epochs` converted to `steps`, of which at most a tenth are warmup."""
        if self.epochs is None:
            return self
        steps = math.ceil(self.epochs * corpus_token_count / self.batch_tokens)
        steps = min(steps, self.max_steps or steps)
        warmup_steps = min(self.warmup_steps, steps // 10)
        return self.model_copy(update={"steps": steps, "epochs": None, "warmup_steps": warmup_steps})

    @model_validator(mode="before")
    @classmethod
    def _select_steps_or_epochs(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        steps, epochs = values.get("steps"), values.get("epochs")
        if steps is not None and epochs is not None:
            raise ValueError(f"steps={steps} and epochs={epochs} both give the length of training: unset one")
        return values | {"steps": DEFAULT_STEPS if steps is None and epochs is None else steps}

    @model_validator(mode="after")
    def _validate_zero_optimizer(self) -> Self:
        if self.zero and self.optimizer != "adamw":
            raise ValueError(
                f"ZeRO {self.zero} flattens the parameters, but optimizer={self.optimizer} needs matrices: "
                "use zero=0, or optimizer=adamw"
            )
        return self


class ReinforceConfig(BaseConfig):
    """Options for policy-gradient fine-tuning (REINFORCE with a leave-one-out baseline)."""

    steps: int = Field(300, ge=1)
    """The number of AdamW steps."""
    batch_tokens: int = Field(2000, ge=64)
    """The number of source and reference tokens per step, over all workers. Samples are not counted."""
    learning_rate: float = Field(2e-5, gt=0)
    """The peak learning rate."""
    samples: int = Field(4, ge=2, le=16)
    """The number of samples per example. A sample's baseline is the mean reward of the others."""
    temperature: float = Field(0.7, gt=0)
    """The policy's temperature, used both for sampling and for the gradient."""
    target_weight: float = Field(0.5, ge=0)
    """λ_T, the reward weight of a sample's smoothed BLEU against the reference."""
    source_weight: float = Field(0.25, ge=0)
    """λ_S, the reward weight of a sample's support in the facts."""
    likelihood_weight: float = Field(0.25, ge=0)
    """The weight of the reference's likelihood loss."""
    similarity: str = "corpus"
    """The source reward's word similarity: `corpus` for the model's own, or a sentence-transformers model."""
    checkpoint_every: int = Field(100, ge=1)
    """The number of steps between validations, each of which saves a checkpoint."""

    def to_train_config(self, supervised_config: TrainConfig) -> TrainConfig:
        """Return a `TrainConfig` with this schedule, and the data and workers of `supervised_config`."""
        schedule = self.model_dump(include={"steps", "batch_tokens", "learning_rate", "checkpoint_every"})
        inherited = supervised_config.model_dump(
            include={
                "languages",
                "language_temperature",
                "prompt_score",
                "supported_validation",
                "precision",
                "workers",
                "zero",
            }
        )
        return TrainConfig(
            **schedule, **inherited, optimizer="adamw", warmup_steps=self.steps // 20, weight_decay=0
        )
