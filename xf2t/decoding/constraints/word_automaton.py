"""A token-level automaton that detects month names and empty brackets under any tokenization."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import regex

from xf2t.config.model import Script
from xf2t.text.dates import LETTER, get_month_spellings
from xf2t.text.scripts import restore, unify
from xf2t.text.words import CLOSING_BRACKETS, OPENING_BRACKETS

MONTH_EVENTS = (1 << 12) - 1
"""Events are bits. Bit `month - 1` is set when the text names that month."""
EMPTY_SPAN_EVENT = 1 << 12
"""A bracket, or the text, was closed with no letter or digit in it."""

_EMPTY_SPAN_STATE, _WORD_BOUNDARY_STATE, _OTHER_WORD_STATE = range(3)
"""The fixed states. Every other state is a prefix of a month name."""


class Automaton(NamedTuple):
    """A Mealy machine with start state 0. Both tables are [states, symbols]."""

    transitions: np.ndarray
    events: np.ndarray


def build_word_automaton(tokens: Sequence[str], language: str, script: Script) -> Automaton:
    """Return the automaton for `language` whose symbols are `tokens`, which are in the model's `script`.

    Pass a closing bracket for the EOS token.
    """

    @cache
    def canonicalize_character(character: str) -> str:
        """Return the same string for all characters that script restoration maps to the same letter."""
        return unicodedata.normalize("NFD", unify(restore(character, language, script), language, script))

    def canonicalize_text(text: str) -> str:
        return "".join(map(canonicalize_character, text))

    canonical_tokens = [canonicalize_text(token.replace("▁", " ")) for token in tokens]
    month_by_name = {
        (canonicalize_text(unify(spelling.text, language, script)), spelling.is_whole_word): spelling.month
        for spelling in get_month_spellings(language)
    }
    alphabet = sorted(set().union(*canonical_tokens))
    return _build_token_automaton(
        _build_character_automaton(month_by_name, alphabet), alphabet, canonical_tokens
    )


def _build_character_automaton(month_by_name: dict[tuple[str, bool], int], alphabet: list[str]) -> Automaton:
    """Return the automaton over `alphabet`. A key of `month_by_name` is (name, must be a complete word)."""
    prefixes = sorted({name[:length] for name, _ in month_by_name for length in range(1, len(name) + 1)})
    state_by_prefix = {"": _WORD_BOUNDARY_STATE} | {
        prefix: state for state, prefix in enumerate(prefixes, _OTHER_WORD_STATE + 1)
    }
    column_by_character = {character: column for column, character in enumerate(alphabet)}

    def match_alphabet(pattern: str) -> np.ndarray:
        return np.array([bool(regex.match(pattern, character)) for character in alphabet])

    is_letter = match_alphabet(LETTER)
    default_transitions = np.where(is_letter, _OTHER_WORD_STATE, _WORD_BOUNDARY_STATE)
    transitions = np.tile(default_transitions, (len(prefixes) + 3, 1))
    events = np.zeros_like(transitions)
    for prefix in prefixes:
        if prefix[-1] in column_by_character:
            edge = state_by_prefix[prefix[:-1]], column_by_character[prefix[-1]]
            transitions[edge] = state_by_prefix[prefix]
            events[edge] |= (1 << month_by_name.get((prefix, False), 0)) >> 1
        events[state_by_prefix[prefix], ~is_letter] |= (1 << month_by_name.get((prefix, True), 0)) >> 1
    transitions[:, np.isin(alphabet, list(OPENING_BRACKETS))] = _EMPTY_SPAN_STATE
    transitions[_EMPTY_SPAN_STATE] = np.where(
        match_alphabet(r"[\p{L}\p{N}]"), transitions[_WORD_BOUNDARY_STATE], _EMPTY_SPAN_STATE
    )
    events[_EMPTY_SPAN_STATE, np.isin(alphabet, list(CLOSING_BRACKETS))] = EMPTY_SPAN_EVENT
    return Automaton(transitions.astype(np.int16), events.astype(np.int16))


def _build_token_automaton(automaton: Automaton, alphabet: list[str], tokens: list[str]) -> Automaton:
    """Return the automaton over `tokens`, by running them through the character-level `automaton`."""
    column_by_character = {character: column for column, character in enumerate(alphabet)}
    states = np.tile(np.arange(len(automaton.transitions), dtype=np.int16), (len(tokens), 1))
    events = np.zeros_like(states)
    for position in range(max(map(len, tokens))):
        token_ids = [token_id for token_id, token in enumerate(tokens) if len(token) > position]
        columns = np.array([column_by_character[tokens[token_id][position]] for token_id in token_ids])
        edges = states[token_ids].astype(np.intp) * len(alphabet) + columns[:, None]
        events[token_ids] |= automaton.events.take(edges)
        states[token_ids] = automaton.transitions.take(edges)
    return Automaton(states.T, events.T)
