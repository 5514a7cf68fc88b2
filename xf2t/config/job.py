"""The top-level configs of a training job and of a nightly job."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from xf2t.config.base import BaseConfig, PathOrUri, declare_added_field
from xf2t.config.data import LanguageCode, ReadingConfig
from xf2t.config.generation import DecodingConfig, EvaluationConfig, GenerationConfig
from xf2t.config.model import ModelConfig, PlannerConfig
from xf2t.config.scoring import SCORE_DEPENDENCIES, ScoreName, ScoringConfig, split_score_name
from xf2t.config.training import ReinforceConfig, TrainConfig
from xf2t.config.tune import TuneConfig
from xf2t.text.languages import LANGUAGES

Device = Literal["auto", "cpu", "gpu"]
ThreadedStage = Literal["plan", "noisy", "denoised", "score", "train", "reinforce", "validate"]

type OneOrMore[Item] = Annotated[
    tuple[Item, ...],
    Field(min_length=1),
    BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value),
]
LanguageCodes = Annotated[
    tuple[LanguageCode, ...],
    Field(min_length=1),
    BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value),
    AfterValidator(lambda codes: tuple(sorted(set(codes)))),
]


class PrepareConfig(ReadingConfig):
    """Options for reading a corpus and splitting it."""

    paragraphs: bool = False
    """Generate paragraphs: join each entity's sentences, unless the corpus already has paragraphs."""
    bad_rows: Literal["stop", "skip"] = "stop"
    """Whether an invalid row stops the job. Either way it is listed in `prepare/bad_rows.txt`."""
    held_out_share: float = Field(0.05, gt=0, lt=0.5)
    """The fraction of entities held out for validation, and for test, if the corpus has no such split."""
    train_on_all: bool = declare_added_field(False)
    """Train on validation and test rows too, for a model to deploy. Its scores then measure memorization."""
    english_share: float = Field(0.0, ge=0, le=1)
    """The fraction of entities whose translations become English examples, if the corpus has none."""


class ValidationConfig(BaseConfig):
    """Options for selecting the validation rows to generate and score."""

    share: float = Field(1.0, gt=0, le=1)
    """The fraction of each language to score, ranked by the corpus's `coverage_score` or else by NSM."""
    supported: bool | None = declare_added_field(None)
    """Scores only the third of the rows that their facts support best. Unset, it is true in a new sweep."""


class JobConfig(BaseConfig):
    """The config of a training job, with a section for each stage."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    task: Literal["text", "coverage", "coherence"] = "text"
    """What to train: a text generation model, or only that classifier, for other jobs to score with."""
    data: OneOrMore[PathOrUri]
    """The corpus: a file or directory, or a list of them."""
    splits: OneOrMore[PathOrUri] | None = None
    """Another corpus that provides the validation and test splits. Their entities are removed from `data`."""
    out: PathOrUri
    """The run directory."""
    languages: LanguageCodes | None = None
    """The languages to keep, as a list or as `gu,mr`. Unset, all languages of the corpus."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The random seed for the held-out entities, the initial weights and the data order."""
    device: Device = "auto"
    """The device for scoring, training and generation. `auto` uses GPUs if the cluster has them."""
    prepare: PrepareConfig = PrepareConfig()
    model: ModelConfig = ModelConfig()
    planner: PlannerConfig | None = None
    """Assigns a paragraph's facts to sentences. Unset, the model generates a text as one sequence."""
    score: ScoringConfig = ScoringConfig()
    train: TrainConfig = TrainConfig()
    reinforce: ReinforceConfig | None = None
    """Fine-tunes the trained model by policy gradient."""
    generate: DecodingConfig = DecodingConfig()
    evaluate: EvaluationConfig = EvaluationConfig()
    validation: ValidationConfig | None = None
    """Also generates and scores the validation split, as a sweep's trials always do."""
    tune: TuneConfig | None = None
    """Runs a hyperparameter sweep first, and then the job with the best trial's settings."""
    cores: dict[ThreadedStage, Annotated[int, Field(ge=1)]] | None = None
    """Limits a stage to `train.workers` workers of this many CPUs. `best.yaml` has its trial's values."""

    def get_stage_cpus(self, stage_name: str) -> int | None:
        """Return the CPUs per worker that `cores` sets for `stage_name`, or None if it sets no limit."""
        return next((cpus for name, cpus in (self.cores or {}).items() if name == stage_name), None)

    @property
    def final_training_stage(self) -> str:
        """The name of the stage that produces the final weights."""
        return "reinforce" if self.reinforce else "train"

    @property
    def training_score_names(self) -> list[str]:
        """The sorted names of the example scores that the curriculum and the coverage prompt read."""
        curriculum = self.train.curriculum
        names = {curriculum.score if curriculum.schedule != "none" else None, self.train.prompt_score}
        return sorted(filter(None, names))

    @property
    def computed_score_names(self) -> list[ScoreName]:
        """The built-in scores that the job computes for training. The corpus must provide all others."""
        return [
            name
            for name in SCORE_DEPENDENCIES
            if any(name in split_score_name(training_score) for training_score in self.training_score_names)
        ]

    @model_validator(mode="after")
    def _validate_sections(self) -> Self:
        """Reject values from different sections that are incompatible."""
        if self.planner and not self.prepare.paragraphs:
            raise ValueError("planner requires paragraphs: set prepare.paragraphs=true")
        if self.prepare.english_share and self.train.languages == "apart":
            raise ValueError(
                "train.languages=apart would train an English model on too few translations: "
                "set prepare.english_share=0"
            )
        if self.prepare.train_on_all and self.tune:
            raise ValueError("a sweep needs held-out validation rows: set prepare.train_on_all=false")
        if self.reinforce and self.train.zero == 3:
            raise ValueError(
                "with train.zero=3, ranks cannot sample independently: use train.zero=2 with reinforce"
            )
        score_names = (*self.computed_score_names, *self.score.scores)
        dependencies = {dependency for name in score_names for dependency in SCORE_DEPENDENCIES[name]}
        if "denoised" in dependencies and not (self.score.noise.trusted or self.score.noise.llm):
            raise ValueError(
                "the noise score needs trusted texts: set score.noise.trusted or score.noise.llm"
            )
        if self.task != "text" and getattr(self.score, self.task).saved:
            raise ValueError(f"task={self.task} fits a new classifier: unset score.{self.task}.saved")
        if self.task != "text" and (self.tune or self.validation):
            raise ValueError(f"task={self.task} writes no text to evaluate: unset tune and validation")
        return self


class LimitsConfig(BaseConfig):
    """Quality gates: a snapshot that exceeds one is rejected. Each fraction is rounded up to a count."""

    failed: float = Field(0.05, ge=0, le=1)
    """The maximum fraction of records that fail."""
    flagged: float = Field(0.9, ge=0, le=1)
    """The maximum fraction of sentences that have a flag, overall and in each language."""
    deleted: float = Field(0.1, ge=0, le=1)
    """The maximum fraction of the previous snapshot's entities that are deleted."""


class PricesConfig(BaseConfig):
    """Hourly compute prices, for a snapshot's cost estimate."""

    core_hour: float = Field(0, ge=0)
    """The price of one CPU core for an hour, in any currency."""
    gpu_hour: float = Field(0, ge=0)
    """The price of one GPU for an hour, excluding CPUs."""


class NightlyJobConfig(BaseConfig):
    """The config of a nightly job, which generates snapshots incrementally with a trained model."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    task: Literal["nightly"] = "nightly"
    """Generate every entity's texts as a dated snapshot."""
    model: PathOrUri
    """A run's `model/` directory."""
    data: OneOrMore[str]
    """All entities of the snapshot: a file or directory, or a list of them."""
    out: PathOrUri
    """The directory that stores the snapshots."""
    languages: LanguageCodes = tuple(sorted(LANGUAGES))
    """The languages to generate for every entity, as a list or as `gu,mr`."""
    device: Device = "auto"
    """The device for generation. `auto` uses GPUs if the cluster has them."""
    keep: int | None = Field(None, ge=2)
    """The number of snapshots to retain. Unset, all. The previous one always stays, for active readers."""
    reading: ReadingConfig = ReadingConfig()
    generate: GenerationConfig = GenerationConfig()
    """The fields that are set here override the decoding config stored with the model."""
    limits: LimitsConfig = LimitsConfig()
    prices: PricesConfig | None = None
    """If set, the manifest also reports the snapshot's monetary cost."""
