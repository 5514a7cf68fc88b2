"""The logits processor that bans unsupported numbers and months, empty brackets, and repetition."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from xf2t.config.model import Script
from xf2t.data.records import Example, get_fact_phrases
from xf2t.decoding.base import DecoderCapacity, TokenMask
from xf2t.decoding.constraints.number_automaton import (
    DIGIT_COUNT,
    NUMBER_SYMBOLS,
    OTHER_SYMBOL,
    REJECT_STATE,
    build_number_automata,
    encode_number,
)
from xf2t.decoding.constraints.repetition import find_repetitions, update_match_lengths
from xf2t.decoding.constraints.word_automaton import EMPTY_SPAN_EVENT, MONTH_EVENTS, build_word_automaton
from xf2t.decoding.postprocessing import translate_ordinals
from xf2t.metrics.faithfulness import get_phrase_months
from xf2t.models.bundle import ModelBundle
from xf2t.models.example_encoder import get_language
from xf2t.models.t5 import DECODER_START_ID, EOS_ID
from xf2t.models.tokenizer import Tokenizer
from xf2t.runtime.device import maybe_compile
from xf2t.text.numbers import find_numbers, to_ascii_digits
from xf2t.text.scripts import QUOTE

_NON_NUMERIC_EVENT, _NON_EOS_EVENT = 1 << 13, 1 << 14
"""Events that classify a token, in addition to those of the word automaton."""
_FORCED_EOS_WINDOW = 15
"""Within this many steps of `max_length`, EOS is forced once it is valid, so that no number is truncated."""


class ConstraintLogitsProcessor:
    """A `LogitsProcessor` that tracks each beam's number automaton, word automaton and repeated n-grams."""

    def __init__(self, bundle: ModelBundle, capacity: DecoderCapacity) -> None:
        batch_size, num_beams, max_length, max_source_tokens, device = capacity
        languages, self._max_length = bundle.metadata.languages, max_length
        start_states, tables = _build_token_tables(
            bundle.tokenizer, bundle.model.output_vocab_size, languages, bundle.metadata.script, device
        )
        self._start_state_by_language = dict(zip(languages, start_states, strict=False))
        self._events, self._word_transitions, self._numeric_token_ids, self._token_symbols = tables
        # The formats of a number need fewer than eight states per digit.
        self._number_transitions = torch.zeros(
            8 * max_source_tokens, OTHER_SYMBOL + 1, dtype=torch.int32, device=device
        )
        self._forbidden_events = torch.zeros(batch_size, 1, dtype=torch.int16, device=device)
        self._number_offsets = torch.zeros(batch_size, 1, dtype=torch.long, device=device)
        self._word_states, self._number_states = torch.zeros(
            2, batch_size, num_beams, dtype=torch.long, device=device
        )
        self._match_lengths = torch.zeros(batch_size, num_beams, max_length, dtype=torch.int16, device=device)
        self._example_encoder = bundle.example_encoder
        self._placeholder_ids = np.array(bundle.tokenizer.placeholder_ids)
        self._unused_placeholders = torch.zeros(
            batch_size, 1, len(self._placeholder_ids), dtype=torch.int32, device=device
        )
        self.state = (
            self._unused_placeholders,
            self._forbidden_events,
            self._number_offsets,
            self._word_states,
            self._number_states,
            self._match_lengths,
        )

    def start_batch(self, examples: Sequence[Example]) -> None:
        """Build the constraints for the facts of each of `examples`, and reset every beam's state."""
        encoded_numbers, allowed_months = zip(*map(_get_allowed_values, examples), strict=True)
        number_transitions, number_offsets = build_number_automata(encoded_numbers)
        self._number_transitions[: len(number_transitions)] = torch.from_numpy(number_transitions)
        for tensor in self.state:
            tensor.zero_()
        placeholder_counts = np.array(
            [len(self._example_encoder.get_placeholders(example).placeholder_by_name) for example in examples]
        )
        is_used = np.arange(len(self._placeholder_ids)) < placeholder_counts[:, None]
        for tensor, values in (
            (self._unused_placeholders, np.where(is_used, DECODER_START_ID, self._placeholder_ids)),
            (self._forbidden_events, EMPTY_SPAN_EVENT | MONTH_EVENTS ^ np.array(allowed_months)),
            (self._number_offsets, number_offsets),
            (self._word_states, [self._start_state_by_language[get_language(item)] for item in examples]),
        ):
            tensor[: len(examples)] = torch.as_tensor(values)[:, None].to(tensor.device)

    def get_token_mask(self, sequences: Tensor, length: Tensor) -> TokenMask:
        """Return the tokens banned as token number `length` of `sequences` [rows, num_beams, >= length]."""
        unused_placeholders, input_events, number_offsets, word_states, number_states, match_lengths = (
            self._slice_state(sequences)
        )
        is_rejected = self._number_transitions[number_offsets + number_states] == REJECT_STATE
        eos_events = self._events[:, EOS_ID][word_states]
        beam_events = _get_forbidden_events(input_events, is_rejected, eos_events, length, self._max_length)
        banned_tokens = _get_banned_tokens(
            sequences, match_lengths, is_rejected, unused_placeholders, length,
            self._numeric_token_ids, self._token_symbols,
        )  # fmt: skip
        return TokenMask(self._events, word_states, beam_events, banned_tokens)

    def update_state(self, beam_indices: Tensor, tokens: Tensor, sequences: Tensor, length: Tensor) -> None:
        """Reorder the beams' states by `beam_indices` [rows, num_beams], and advance them by `tokens`."""
        _, _, number_offsets, word_states, number_states, match_lengths = self._slice_state(sequences)
        word_states.copy_(self._word_transitions[word_states.gather(1, beam_indices), tokens])
        absolute_states = number_offsets + number_states.gather(1, beam_indices)
        next_states = self._number_transitions[absolute_states, self._token_symbols[tokens]]
        # Only a beam with score -inf reaches REJECT_STATE, so any valid state can replace it.
        number_states.copy_(next_states.clamp(min=0))
        match_lengths.copy_(update_match_lengths(match_lengths, beam_indices, tokens, sequences, length))

    def _slice_state(self, sequences: Tensor) -> list[Tensor]:
        """Return views of `state` that cover the rows and positions of `sequences`."""
        *tensors, match_lengths = (tensor[: len(sequences)] for tensor in self.state)
        return [*tensors, match_lengths[..., : sequences.shape[2]]]


def _get_allowed_values(example: Example) -> tuple[bytes, int]:
    """Return the encoded numbers and the bit mask of months that the facts of `example` support."""
    encoded_numbers, month_mask, language = b"", 0, get_language(example)
    for phrase in get_fact_phrases(example):
        if phrase_values := _extract_phrase_values(phrase, language):
            encoded_numbers += phrase_values[0]
            month_mask |= phrase_values[1]
    return encoded_numbers, month_mask


@lru_cache(1 << 17)
def _extract_phrase_values(phrase: str, language: str) -> tuple[bytes, int] | None:
    """Return the encoded numbers and the bit mask of months in `phrase`, or None if it has neither."""
    values = *find_numbers(phrase), *translate_ordinals(phrase, language)
    month_mask = sum({1 << month - 1 for month in get_phrase_months(phrase, language)})
    if not (values or month_mask):
        return None
    return b"".join(encode_number(f"{value:f}") for value in values), month_mask


@lru_cache(1)
def _build_token_tables(
    tokenizer: Tokenizer, vocab_size: int, languages: tuple[str, ...], script: Script, device: torch.device
) -> tuple[list[int], list[Tensor]]:
    """Return each language's start state, and four tables that all searches of a model share.

    The tables are the events and the transitions [states, vocab_size] of the concatenated word automata, the
    ids of the numeric tokens, and each token's symbol in the number automaton [vocab_size].
    """
    tokens = [
        token if is_text else "" for token, is_text in zip(tokenizer.tokens, tokenizer.is_text, strict=True)
    ][:vocab_size]
    tokens[EOS_ID] = ")"
    for placeholder_id in tokenizer.placeholder_ids:  # Any word that no suffix turns into a month name.
        tokens[placeholder_id] = "▁x"
    symbols = np.array(
        [NUMBER_SYMBOLS.find(to_ascii_digits(token)) if len(token) == 1 else -1 for token in tokens]
    )
    automata = [build_word_automaton(tokens, language, script) for language in languages]
    start_states = np.cumsum([0, *(len(automaton.transitions) for automaton in automata)]).tolist()
    events = np.concatenate([automaton.events for automaton in automata])
    events[:, symbols < 0] |= _NON_NUMERIC_EVENT
    # EOS is banned in an empty span, so a token that fills the span stays allowed while EOS is forced.
    is_empty_span = np.isin(np.arange(len(events)), start_states)[:, None]
    fills_span = is_empty_span & (np.concatenate([automaton.transitions for automaton in automata]) > 0)
    events[(np.arange(len(tokens)) != EOS_ID) & ~fills_span] |= _NON_EOS_EVENT
    # The automaton reads the model's script, so a letter quoted from another script would bypass it.
    events[:, [QUOTE in token for token in tokens]] |= EMPTY_SPAN_EVENT
    transitions = np.concatenate(
        [automaton.transitions + offset for automaton, offset in zip(automata, start_states, strict=False)]
    )
    tables = events, transitions, np.flatnonzero(symbols >= 0), np.where(symbols < 0, OTHER_SYMBOL, symbols)
    return start_states, [torch.from_numpy(np.ascontiguousarray(table)).to(device) for table in tables]


@maybe_compile
def _get_forbidden_events(
    input_events: Tensor, is_rejected: Tensor, eos_events: Tensor, length: Tensor, max_length: int
) -> Tensor:
    """Return the events [rows, num_beams] that each beam may not trigger with token number `length`.

    `input_events` [rows, 1] are forbidden at every step. `is_rejected` [rows, num_beams, symbols] marks the
    symbols that the number automaton rejects, and `eos_events` are the events that EOS would trigger.
    """
    forbidden_events = input_events | is_rejected[..., OTHER_SYMBOL] * _NON_NUMERIC_EVENT
    can_finish = eos_events & forbidden_events & ~EMPTY_SPAN_EVENT == 0
    is_near_limit = length >= max(max_length - _FORCED_EOS_WINDOW, max_length // 2)
    must_finish = is_near_limit & can_finish | (length == max_length)
    return (forbidden_events | must_finish * _NON_EOS_EVENT).short()


@maybe_compile
def _get_banned_tokens(
    sequences: Tensor,
    match_lengths: Tensor,
    is_rejected: Tensor,
    unused_placeholders: Tensor,
    length: Tensor,
    numeric_token_ids: Tensor,
    token_symbols: Tensor,
) -> Tensor:
    """Return the ids [rows, num_beams, count] of repeating tokens, rejected digits and unused placeholders.

    The padding is `DECODER_START_ID`, which no output contains.
    """
    next_tokens = sequences[..., 1:]
    # Numbers are exempt from the repetition check, because the facts determine their digits.
    is_exempt = (token_symbols < DIGIT_COUNT)[next_tokens] | is_rejected[..., OTHER_SYMBOL:]
    is_repetition = find_repetitions(match_lengths, length) & ~is_exempt
    repeating_tokens = next_tokens.where(is_repetition, DECODER_START_ID)
    is_token_rejected = is_rejected.index_select(2, token_symbols[numeric_token_ids])
    rejected_tokens = numeric_token_ids.int().where(is_token_rejected, DECODER_START_ID)
    placeholders = unused_placeholders.expand(-1, sequences.shape[1], -1)
    return torch.cat([repeating_tokens, rejected_tokens, placeholders], 2)
