"""Character-level automata (tries) that accept only the numbers of an input's facts."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy import ndarray

from xf2t.kernels.cpu.jit import jit_compile

NUMBER_SYMBOLS = "0123456789.,"
DIGIT_COUNT = 10
OTHER_SYMBOL = len(NUMBER_SYMBOLS)
"""The symbol of every token that cannot be part of a number."""
REJECT_STATE = -1

_START_STATE, _AFTER_SEPARATOR_STATE = range(2)
"""The second state rejects digits, which would extend the previous number: 3 and 5 must not form 3.5."""


@lru_cache(1 << 14)
def encode_number(number: str) -> bytes:
    """Return the symbols of every format of `number`, each format terminated by `OTHER_SYMBOL`."""
    return bytes(
        symbol
        for formatted in _get_number_formats(number)
        for symbol in (*map(NUMBER_SYMBOLS.index, formatted), OTHER_SYMBOL)
    )


def build_number_automata(encoded_numbers: Sequence[bytes]) -> tuple[ndarray, ndarray]:
    """Build one automaton for each item of `encoded_numbers`, a concatenation of `encode_number` results.

    Return the concatenated transition tables [states, symbols] and each automaton's offset in them.
    A transition is `REJECT_STATE` or the next state relative to that offset. The start state is 0.
    """
    symbols = np.frombuffer(b"".join(encoded_numbers), np.uint8)
    return _build_transitions(symbols, np.cumsum([0, *map(len, encoded_numbers)]))


@jit_compile
def _build_transitions(symbols: ndarray, symbol_offsets: ndarray) -> tuple[ndarray, ndarray]:
    """Return the concatenated tries of the spans of `symbols` at `symbol_offsets`, and their offsets."""
    transitions = np.full((len(symbols) + 2 * len(symbol_offsets), OTHER_SYMBOL + 1), REJECT_STATE, np.int32)
    state_offsets = np.zeros(len(symbol_offsets), np.int64)
    for index in range(len(symbol_offsets) - 1):
        input_symbols = symbols[symbol_offsets[index] : symbol_offsets[index + 1]]
        state_count = _build_trie(input_symbols, transitions[state_offsets[index] :])
        state_offsets[index + 1] = state_offsets[index] + state_count
    return transitions[: state_offsets[-1]], state_offsets[:-1]


@jit_compile
def _build_trie(symbols: ndarray, transitions: ndarray) -> int:
    """Write the trie of `symbols` into `transitions`, initially all `REJECT_STATE`. Return its size."""
    transitions[:2, DIGIT_COUNT:] = _START_STATE
    state, state_count = _START_STATE, 2
    for symbol in symbols:
        if symbol == OTHER_SYMBOL:
            _mark_accepting(state, transitions)
        elif transitions[state, symbol] <= _AFTER_SEPARATOR_STATE:
            if transitions[state, symbol] != REJECT_STATE:
                transitions[state_count, DIGIT_COUNT:] = _START_STATE
            transitions[state, symbol] = state_count
            state_count += 1
        state = transitions[state, symbol]
    return state_count


@jit_compile
def _mark_accepting(state: int, transitions: ndarray) -> None:
    """Allow a number to end in `state`, also before a separator that a longer number continues with."""
    transitions[state, OTHER_SYMBOL] = _START_STATE
    for separator in range(DIGIT_COUNT, OTHER_SYMBOL):
        if transitions[state, separator] == REJECT_STATE:
            transitions[state, separator] = _AFTER_SEPARATOR_STATE
        transitions[transitions[state, separator], DIGIT_COUNT:] = _START_STATE


def _get_number_formats(number: str) -> set[str]:
    """Return the accepted formats of `number`: 8 or 08; 1.50 or 1.5; 100000, 100,000 or 1,00,000."""
    integer, point, fraction = number.partition(".")
    indian_grouping = re.sub(r"(\d)(?=(\d\d)*\d{3}$)", r"\1,", integer)
    integer_formats = [integer, f"{int(integer):,}", indian_grouping, integer if point else integer.zfill(2)]
    fraction_formats = [point + fraction, (point + fraction).rstrip("0").rstrip(".")]
    return {prefix + suffix for prefix in integer_formats for suffix in fraction_formats}
