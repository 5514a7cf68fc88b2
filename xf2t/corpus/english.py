"""English training examples built from the translations in a corpus that has no English."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from xf2t.corpus.splits import get_entity_key, is_held_out
from xf2t.data.records import Example

_LEAD_SENTENCE_COUNT = 3
"""An article's first sentences follow its facts most closely."""
_SAMPLING_SEED = -1
"""No job can use this seed, so the sample is independent of the splits."""


def build_english_examples(sentences: Sequence[Example], fraction: float) -> list[Example]:
    """Return the lead sentences of the longest article, in English, for a `fraction` of the entities."""
    articles: dict[str, dict[str | None, list[Example]]] = defaultdict(lambda: defaultdict(list))
    for sentence in sorted(
        sentences, key=lambda example: (example.position or 0, example.id, example.language or "")
    ):
        # XAlign's translator repeats and garbles the text near a quotation mark.
        if (
            sentence.translation
            and '"' not in sentence.translation
            and is_held_out(sentence, fraction, _SAMPLING_SEED)
        ):
            articles[get_entity_key(sentence)][sentence.language].append(sentence)
    return [
        replace(
            example,
            id=f"{example.id}/{example.language}",
            language="en",
            text=example.translation,
            translation=None,
            sentences=(),
        )
        for by_language in articles.values()
        for example in max(by_language.values(), key=len)[:_LEAD_SENTENCE_COUNT]
    ]
