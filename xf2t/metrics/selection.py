"""Selection of the validation rows whose reference text is supported by its facts."""

import math
from collections import defaultdict
from collections.abc import Sequence

from xf2t.data.records import Example
from xf2t.data.terms import get_fact_terms, split_terms
from xf2t.metrics.faithfulness import find_unsupported_months, find_unsupported_numbers

SUPPORTED_FRACTION = 1 / 3


def mark_supported(examples: Sequence[Example], max_fraction: float = 1.0) -> list[bool]:
    """Return a mask of the best-supported third of `examples`, or of `max_fraction` if that is less.

    Each language and sentence count is ranked separately and keeps at least one row, so that the selection
    does not favour short paragraphs. It reads no score and no fitted model, and ignores the input order, so
    all trials of a sweep get the same rows.
    """
    groups: dict[tuple[str | None, int], list[int]] = defaultdict(list)
    for index, example in enumerate(examples):
        groups[example.language, max(len(example.sentences), 1)].append(index)
    mask = [False] * len(examples)
    for indices in groups.values():
        indices.sort(key=lambda index: _get_sort_key(examples[index]))
        for index in indices[: math.ceil(min(max_fraction, SUPPORTED_FRACTION) * len(indices))]:
            mask[index] = True
    return mask


def _get_sort_key(example: Example) -> tuple[bool, float, str]:
    """Rank texts with an unsupported number or month last, and otherwise by text words per fact word."""
    text = example.text or ""
    has_unsupported_value = bool(
        find_unsupported_numbers(text, example) or find_unsupported_months(text, example)
    )
    return has_unsupported_value, len(split_terms(text)) / max(len(get_fact_terms(example)), 1), example.id
