"""Config for the scores of training examples, and for the models that compute them."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from xf2t.config.base import BaseConfig, PathOrUri

ScoreName = Literal["length", "rarity", "nsm", "coverage", "coherence", "noise", "noise_per_token"]

SCORE_DEPENDENCIES: dict[ScoreName, tuple[str, ...]] = {
    "length": (),
    "rarity": ("unigrams",),
    "nsm": ("similarity",),
    "coverage": ("coverage",),
    "coherence": ("coherence",),
    "noise": ("noisy", "denoised"),
    "noise_per_token": ("noisy", "denoised"),
}
"""The fitted models that each score requires."""

_Paths = Annotated[
    tuple[PathOrUri, ...], BeforeValidator(lambda paths: [paths] if isinstance(paths, str) else paths)
]


class ClassifierConfig(BaseConfig):
    """Options for loading or training the coverage or coherence classifier."""

    saved: PathOrUri | None = None
    """The `model/` directory of a job that fitted this classifier. Unset, this job fits it."""
    fine_tune: str | None = None
    """An encoder to fine-tune, by hub name or directory. Unset, a head is fitted on frozen features."""
    most_examples: int = Field(default=20_000, ge=20)
    """The maximum number of labelled sentences or pairs to train on. Above it, entities are sampled."""
    epochs: int = Field(default=3, ge=1)
    """The number of fine-tuning epochs."""
    learning_rate: float = Field(default=2e-5, gt=0)
    """The peak learning rate of fine-tuning."""
    batch_size: int = Field(default=32, ge=1)
    """The number of examples per fine-tuning step."""


class CoherenceConfig(ClassifierConfig):
    """Options for the coherence classifier, which can also train on unlabelled articles."""

    articles: _Paths = ()
    """JSON Lines of `entity`, `language` and `sections` to train on, instead of the training texts."""


class TrustedTextConfig(BaseConfig):
    """Options for generating trusted texts with an LLM."""

    base_url: str
    """An OpenAI-compatible endpoint. It receives the facts and the sample texts."""
    model: str
    """The model name at that endpoint."""
    key_variable: str = "OPENAI_API_KEY"
    """The environment variable that holds the API key."""
    prompting: Literal["few-shot", "step-by-step"] = "few-shot"
    """Prompt with sample texts, or to group the facts, generate a sentence per group and join them."""
    texts: int = Field(default=200, ge=1)
    """The number of texts to generate per language, for facts from the training split."""
    shots: int = Field(default=5, ge=1)
    """The number of sample texts in a few-shot prompt."""
    concurrency: int = Field(default=4, ge=1)
    """The maximum number of concurrent requests."""


class TeacherConfig(BaseConfig):
    """Options for training a teacher model of the noise score. The defaults are the noisy teacher's."""

    steps: int = Field(default=2000, ge=1)
    """The number of optimizer steps."""
    batch_tokens: int = Field(default=6000, ge=64)
    """The number of source and target tokens per step, over all workers."""
    optimizer: Literal["muon", "adamw", "adafactor"] = "muon"
    """The optimizer, as in `train.optimizer`."""
    learning_rate: float = Field(default=3e-3, gt=0)
    """The peak learning rate."""
    embedding_rate: float | None = Field(default=2e-2, gt=0)
    """The peak learning rate of embeddings, norms and position biases. Unset, `learning_rate`."""


class DenoisedTeacherConfig(TeacherConfig):
    """Options for fine-tuning the noisy teacher on trusted texts, which gives the denoised teacher."""

    steps: int = Field(default=100, ge=1)
    """The number of optimizer steps."""
    optimizer: Literal["muon", "adamw", "adafactor"] = "adamw"
    """The optimizer, as in `train.optimizer`."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """The peak learning rate."""
    embedding_rate: float | None = Field(default=None, gt=0)
    """The peak learning rate of embeddings, norms and position biases. Unset, `learning_rate`."""


class NoiseConfig(BaseConfig):
    """Options for the noise score: the trusted texts and the two teacher models."""

    trusted: _Paths = ()
    """Records whose texts are faithful to their facts: a file or directory, or a list of them."""
    llm: TrustedTextConfig | None = None
    """An LLM that generates trusted texts, in addition to `trusted` or instead of it."""
    noisy: TeacherConfig = TeacherConfig()
    denoised: DenoisedTeacherConfig = DenoisedTeacherConfig()


class ScoringConfig(BaseConfig):
    """Options for the `score` stage."""

    scores: tuple[ScoreName, ...] = ()
    """Scores to compute in addition to those that `train` uses, as a list or as `nsm,noise`."""
    similarity: str = "sentence-transformers/LaBSE"
    """A sentence-transformers model by hub name or directory, or `corpus` to fit one with no download."""
    actors: int = Field(default=2, ge=1, le=16)
    """The number of scoring actors per GPU, or per two CPUs. Each loads its own models."""
    coverage: ClassifierConfig = ClassifierConfig()
    coherence: CoherenceConfig = CoherenceConfig()
    noise: NoiseConfig = NoiseConfig()

    @field_validator("scores", mode="before")
    @classmethod
    def _split_comma_separated(cls, scores: object) -> object:
        return scores.split(",") if isinstance(scores, str) else scores


def split_score_name(score_name: str) -> list[str]:
    """Return the component names of a blended `score_name` such as "a+b". A plain name has one."""
    return [component.strip() for component in score_name.split("+")]
