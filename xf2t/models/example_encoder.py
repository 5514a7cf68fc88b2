"""Conversion of examples to source and target token ids, and of generated token ids to text."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from xf2t.config.model import Script
from xf2t.data.records import Example, Fact
from xf2t.errors import UserError
from xf2t.models.t5 import EOS_ID
from xf2t.models.tokenizer import Tokenizer
from xf2t.text.scripts import restore, unify
from xf2t.text.words import fold_text
from xf2t.transliteration.name_lexicon import NameLexicon
from xf2t.transliteration.placeholders import NO_PLACEHOLDERS, NamePlaceholders

MAX_SEQUENCE_LENGTH = 4096
"""The maximum token count of a source or target. The cost of attention is quadratic in it."""


def iter_tagged_fields(fact: Fact) -> Iterator[tuple[str, str]]:
    """Yield (control token, text) for the predicate, the object and the sorted qualifiers of `fact`."""
    yield "<B>" if fact.backward else "<R>", fact.predicate
    yield "<T>", fact.object
    for qualifier, value in sorted(set(fact.qualifiers)):
        yield "<QR>", qualifier
        yield "<QT>", value


def get_language(example: Example) -> str:
    """Return `example.language`, or raise `UserError` if it is None."""
    if example.language is None:
        raise UserError(f"Record {example.id} names no language.")
    return example.language


def build_placeholders(example: Example, name_lexicon: NameLexicon | None) -> NamePlaceholders:
    """Return the name placeholders of `example`. There are none without a `name_lexicon`."""
    if not name_lexicon:
        return NO_PLACEHOLDERS
    return NamePlaceholders.from_example(example, get_language(example), name_lexicon)


def build_target_text(example: Example, script: Script, placeholders: NamePlaceholders) -> str:
    """Return `example.text` in the model's `script`, with its names replaced by `placeholders`."""
    if not example.text:
        raise UserError(f"Record {example.id} has no text to learn from.")
    return unify(placeholders.mask_names(example.text), get_language(example), script)


class ExampleEncoder:
    """Linearizes and tokenizes examples for one model, and detokenizes its output."""

    def __init__(self, tokenizer: Tokenizer, script: Script, name_lexicon: NameLexicon | None) -> None:
        self._tokenizer, self._script, self._name_lexicon = tokenizer, script, name_lexicon
        # Facts recur across languages and entities, and their fields even more often.
        self._encode_fact_cached = lru_cache(1 << 16)(self._encode_fact)
        self._encode_field_cached = lru_cache(1 << 16)(self._encode_field)
        # A sentence's source, decoding constraints and output text all need its placeholders.
        self._build_placeholders_cached = lru_cache(1 << 15)(self._build_placeholders)

    def encode_source(self, example: Example, prompts: Sequence[str]) -> list[int]:
        """Return the input ids of the facts of `example`, after the control tokens `prompts`.

        The layout is `<language> <prompts> <H> entity <R> predicate <T> object <QR> qualifier <QT> value ...
        </s>`, with `<B>` for `<R>` in an inverse relation. Facts are sorted and deduplicated.
        """
        annotated = self.get_placeholders(example).annotate_example(example)
        input_ids = [
            *self._encode_prefix(example, prompts),
            *self._encode_field_cached("<H>", annotated.entity),
        ]
        for _, fact_ids in sorted(set(map(self._encode_fact_cached, annotated.facts))):
            input_ids += fact_ids
        return _append_eos(input_ids, example, "facts")

    def encode_translation_source(self, example: Example, english_text: str) -> list[int]:
        """Return the input ids of the auxiliary translation task: `<language> <text> english_text </s>`."""
        text_ids = self._encode_field("<text>", self.get_placeholders(example).annotate_names(english_text))
        return _append_eos([*self._encode_prefix(example, ()), *text_ids], example, "translation")

    def encode_target(self, example: Example) -> list[int]:
        """Return the token ids of `example.text`, followed by EOS."""
        text = build_target_text(example, self._script, self.get_placeholders(example))
        return _append_eos(self._tokenizer.encode(text), example, "text")

    def decode_targets(self, sequences: Sequence[Sequence[int]], examples: Sequence[Example]) -> list[str]:
        """Return the text of each of `sequences`, in its example's native script and with names filled in."""
        return [
            self.get_placeholders(example).fill_placeholders(
                restore(text, get_language(example), self._script)
            )
            for text, example in zip(self._tokenizer.decode(sequences), examples, strict=True)
        ]

    def get_placeholders(self, example: Example) -> NamePlaceholders:
        """Return the name placeholders of `example`, from a cache."""
        language = get_language(example)
        return self._build_placeholders_cached(
            example.entity, tuple(example.facts), language, example.names.get(language)
        )

    def _build_placeholders(
        self, entity: str, facts: tuple[Fact, ...], language: str, label: str | None
    ) -> NamePlaceholders:
        example = Example("", entity, facts, language, {language: label} if label else {})
        return build_placeholders(example, self._name_lexicon)

    def _encode_prefix(self, example: Example, prompts: Sequence[str]) -> list[int]:
        """Return the ids of the language token and of `prompts`."""
        return [self._encode_field_cached(tag, "")[0] for tag in (f"<{get_language(example)}>", *prompts)]

    def _encode_field(self, tag: str, text: str) -> tuple[int, ...]:
        """Return the id of the control token `tag`, followed by the ids of the normalized `text`."""
        return self._tokenizer.token_to_id(tag), *self._tokenizer.encode(fold_text(text))

    def _encode_fact(self, fact: Fact) -> tuple[str, tuple[int, ...]]:
        """Return the sort key and the token ids of `fact`."""
        token_ids = sum((self._encode_field_cached(tag, text) for tag, text in iter_tagged_fields(fact)), ())
        return fold_text(fact.predicate), token_ids


def _append_eos(token_ids: list[int], example: Example, field_name: str) -> list[int]:
    """Return `token_ids` followed by EOS. Raise `UserError` if that exceeds `MAX_SEQUENCE_LENGTH`."""
    if len(token_ids) >= MAX_SEQUENCE_LENGTH:
        raise UserError(
            f"Record {example.id} has {len(token_ids):,} tokens in its {field_name}; the limit is "
            f"{MAX_SEQUENCE_LENGTH:,}. Shorten it, or use a model with a planner, which generates text for "
            "a few facts at a time."
        )
    return [*token_ids, EOS_ID]
