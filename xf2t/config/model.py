"""Config for the architectures of the T5 model and the sentence planner."""

from typing import Literal

from pydantic import Field

from xf2t.config.base import BaseConfig

Script = Literal["family", "devanagari", "none"]


class ModelConfig(BaseConfig):
    """Options for the initial model: a pretrained checkpoint, or the dimensions of a new compact T5."""

    pretrained: str | None = None
    """A T5, Flan-T5 or mT5 checkpoint, by hub name or directory. Unset, a compact model is initialized."""
    script: Script = "devanagari"
    """Script unification: one script per language family, one for all languages, or no unification."""
    pieces: int = Field(4000, ge=512)
    """A compact model's maximum vocabulary size."""
    width: int = Field(384, ge=8)
    """A compact model's hidden size (`d_model`)."""
    heads: int = Field(6, ge=1)
    """A compact model's number of attention heads, of 64 dimensions each."""
    feed_forward: int = Field(1024, ge=8)
    """A compact model's feed-forward size (`d_ff`)."""
    encoder_layers: int = Field(4, ge=1)
    """A compact model's number of encoder layers."""
    decoder_layers: int = Field(4, ge=1)
    """A compact model's number of decoder layers."""


class PlannerConfig(BaseConfig):
    """Options for the planner, which groups a paragraph's facts into sentences and orders them."""

    kind: Literal["neural", "statistical"] = "neural"
    """`neural` is a pointer network over the facts; `statistical` clusters by predicate co-occurrence."""
    epochs: int = Field(16, ge=1)
    """The neural planner's number of training epochs."""
    width: int = Field(48, ge=8, multiple_of=4)
    """The neural planner's hidden size."""
