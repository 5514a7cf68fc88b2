"""A T5 model together with its tokenizer, metadata and name lexicon."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError

from xf2t.errors import UserError
from xf2t.models.example_encoder import ExampleEncoder
from xf2t.models.hf_conversion import SPECIAL_TOKEN_IDS, load_hf_checkpoint, save_hf_checkpoint
from xf2t.models.metadata import ModelMetadata
from xf2t.models.t5 import EOS_ID, T5
from xf2t.models.tokenizer import COVERAGE_TOKENS, POSITION_TOKENS, Tokenizer
from xf2t.transliteration.name_lexicon import NameLexicon


@dataclass
class ModelBundle:
    """Everything that is needed to encode examples, run the model and decode its output."""

    model: T5
    tokenizer: Tokenizer
    metadata: ModelMetadata
    name_lexicon: NameLexicon | None = None
    """None for a pretrained model, which generates names without placeholders."""

    @classmethod
    def load(cls, directory: Path, device: torch.device | str = "cpu") -> Self:
        """Load the bundle in `directory` onto `device`. Raise `UserError` if a file is missing or invalid."""
        metadata = ModelMetadata.load(directory)
        try:
            model, tokenizer = load_hf_checkpoint(directory), Tokenizer.load(directory)
            name_lexicon = NameLexicon.load(directory) if tokenizer.placeholder_ids else None
        except (OSError, KeyError, RuntimeError, SafetensorError, json.JSONDecodeError) as error:
            raise UserError(f"The model in {directory} is incomplete or damaged: {error}") from error
        return cls(model.to(device), tokenizer, metadata, name_lexicon)

    def save(self, directory: Path) -> None:
        """Write the bundle to `directory`, in a layout that `transformers` also loads."""
        directory.mkdir(parents=True, exist_ok=True)
        save_hf_checkpoint(self.model, directory)
        self.tokenizer.save(directory)
        if self.name_lexicon:
            self.name_lexicon.save(directory)
        generation_config = {
            "max_new_tokens": self.metadata.max_length,
            "num_beams": 4,
            "suppress_tokens": self.banned_token_ids,
            **SPECIAL_TOKEN_IDS,
        }
        (directory / "generation_config.json").write_text(json.dumps(generation_config))
        self.metadata.save(directory)

    @cached_property
    def example_encoder(self) -> ExampleEncoder:
        """The converter between examples and this model's token ids."""
        return ExampleEncoder(self.tokenizer, self.metadata.script, self.name_lexicon)

    @property
    def prompts(self) -> tuple[str, ...]:
        """The control tokens for inference: the highest coverage, if the model has coverage prompts."""
        return COVERAGE_TOKENS[-1:] if self.metadata.uses_coverage_prompt else ()

    def get_prompts(self, sentence_index: int) -> tuple[str, ...]:
        """Return the inference control tokens for the sentence at 0-based `sentence_index` of a paragraph."""
        if not self.metadata.uses_position_prompt:
            return self.prompts
        return *self.prompts, POSITION_TOKENS[sentence_index > 0]

    @property
    def banned_token_ids(self) -> list[int]:
        """The tokens that must not be generated: all non-text tokens except EOS."""
        # That includes the byte tokens: no training text needs them, so the model never learns them.
        return [
            token_id for token_id in (~self.tokenizer.is_text).nonzero()[0].tolist() if token_id != EOS_ID
        ]
