"""Control tokens that label each training text with its coverage, its position and its unsupported numbers.

The facts alone do not determine these properties. Generation passes the tokens of the text that it needs.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from xf2t.corpus.splits import get_entity_key
from xf2t.data.records import Example
from xf2t.metrics.faithfulness import find_reference_names, find_unsupported_months, find_unsupported_numbers
from xf2t.models.tokenizer import COVERAGE_TOKENS, POSITION_TOKENS, UNSUPPORTED_NUMBER_TOKEN
from xf2t.training.curriculum import get_scores, group_indices_by_language


def assign_coverage_tokens(examples: Sequence[Example], score_name: str) -> list[str]:
    """Return `<low>`, `<medium>` or `<high>` for each example, by its language's terciles of `score_name`."""
    scores, levels = get_scores(examples, score_name), np.zeros(len(examples), int)
    for indices in group_indices_by_language(examples).values():
        # Tied scores get their middle rank, except that the maximum is always `<high>`.
        sorted_scores, language_scores = np.sort(scores[indices]), scores[indices]
        start_ranks = sorted_scores.searchsorted(language_scores)
        end_ranks = sorted_scores.searchsorted(language_scores, "right")
        terciles = 3 * (start_ranks + end_ranks) // (2 * len(indices))
        levels[indices] = np.where(language_scores == sorted_scores[-1], len(COVERAGE_TOKENS) - 1, terciles)
    return [COVERAGE_TOKENS[level] for level in levels]


def mark_high_coverage(examples: Sequence[Example], score_name: str) -> list[bool]:
    """Return whether each example gets the `<high>` token. An example without `score_name` counts as high."""
    scored_examples = [example for example in examples if score_name in example.scores]
    tokens = iter(assign_coverage_tokens(scored_examples, score_name))
    return [score_name not in example.scores or next(tokens) == COVERAGE_TOKENS[-1] for example in examples]


def assign_position_tokens(examples: Sequence[Example]) -> list[str]:
    """Return `<first>` for the earliest sentence about an entity in a language, and `<later>` for the others.

    The corpus lacks the lead sentence of many articles, so `<first>` also requires the entity's name.
    """
    article_keys = [(example.language, get_entity_key(example)) for example in examples]
    min_positions: dict[tuple[str | None, str], int] = {}
    for key, example in zip(article_keys, examples, strict=True):
        if example.position is not None:
            min_positions[key] = min(example.position, min_positions.get(key, example.position))
    # An example without a position is the earliest only if no example of its article has one.
    earliest_mask = [
        example.position == min_positions.get(key)
        for key, example in zip(article_keys, examples, strict=True)
    ]
    name_mentions = find_reference_names(compress(examples, earliest_mask))
    first_token, later_token = POSITION_TOKENS
    return [
        first_token if is_earliest and next(name_mentions) else later_token for is_earliest in earliest_mask
    ]


def get_unsupported_number_prompt(example: Example) -> tuple[str, ...]:
    """Return `(<loose>,)` if the text has a number or month that its facts lack, and `()` otherwise.

    Generation never passes this token, so the model learns to produce only the numbers in its input.
    """
    text = example.text or ""
    is_unsupported = find_unsupported_numbers(text, example) or find_unsupported_months(text, example)
    return (UNSUPPORTED_NUMBER_TOKEN,) if is_unsupported else ()
