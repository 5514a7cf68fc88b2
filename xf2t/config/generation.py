"""Config for generating text and evaluating it."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from xf2t.config.base import BaseConfig

Precision = Literal["auto", "fp32", "bf16", "int8"]

DECODING_FILENAME = "decoding.json"
"""The file in a model directory that stores the `DecodingConfig` of the job that trained the model."""
INT8_MARGIN = 4.0
"""The default beam pruning threshold in int8, a precision that already trades exactness for speed."""
MAX_WIKIDATA_FACTS = 12
"""The default `max_facts` for a Wikidata entity."""


class DecodingConfig(BaseConfig):
    """Options for beam search."""

    beams: int = Field(4, ge=1, le=16)
    """The number of beams for each input; 1 is greedy search."""
    length_penalty: float = Field(1.0, ge=0, le=4)
    """A finished hypothesis's log-probability is divided by its length to this power."""
    length_ratio: float | None = Field(None, gt=0)
    """Caps that length at this multiple of the source length, so that longer outputs gain nothing."""
    patience: int | None = Field(None, ge=1, le=16)
    """Stop once this many finished hypotheses outscore every active beam. Unset, `beams`; 1 is faster."""
    margin: float | None = Field(None, gt=0)
    """Prunes beams this far below the best log-probability. Unset, 4 in int8, and no pruning otherwise."""
    promises: bool = True
    """Decoding constraints: no number or month absent from the facts, no empty brackets, no repetition."""
    confidence: float = Field(0.0, ge=0, le=10)
    """Confident decoding: the log-probability bonus for a word that the facts fully support."""
    candidates: int = Field(8, ge=1, le=32)
    """The number of top candidates that confident decoding rescores at each step."""
    precision: Precision = "auto"
    """`auto` is int8 on an x86 CPU, and bf16 on a GPU that supports it."""

    @classmethod
    def from_model_directory(cls, model_directory: Path, **overrides: object) -> Self:
        """Load the config stored in `model_directory`, if any, and apply the non-None `overrides`."""
        path = model_directory / DECODING_FILENAME
        stored_config = cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        overrides = {name: value for name, value in overrides.items() if value is not None}
        return cls(**stored_config.model_dump() | overrides)

    def serialize_for_model(self) -> bytes:
        """Return the JSON to store with a model. It omits `promises` and `precision`, which callers set."""
        return self.model_dump_json(indent=2, exclude={"promises", "precision"}).encode()

    def without_fact_selection(self) -> "GenerationConfig":
        """Return a copy that keeps every fact, since a corpus's texts are scored against all their facts."""
        return GenerationConfig(**self.model_dump() | {"max_facts": None, "all_facts": True})


class GenerationConfig(DecodingConfig):
    """Options for beam search and for the fact selection that precedes it."""

    max_facts: int | None = Field(None, ge=1)
    """The maximum number of facts per record, by salience. Unset, only Wikidata entities have a limit."""
    all_facts: bool = False
    """Express every fact, even one whose predicate is absent from the training data."""

    @model_validator(mode="after")
    def _validate_fact_selection(self) -> Self:
        if self.all_facts and self.max_facts:
            raise ValueError(f"all_facts=true and max_facts={self.max_facts} contradict each other: set one")
        return self


class EvaluationConfig(BaseConfig):
    """Options for the metrics that match words by similarity."""

    similarity: str = "corpus"
    """xPARENT's word similarity: `corpus` for the model's own, or a sentence-transformers model."""
    threshold: float | None = Field(None, ge=0, lt=1)
    """xPARENT's similarity threshold T. Unset, the value calibrated for `corpus` or LaBSE."""
