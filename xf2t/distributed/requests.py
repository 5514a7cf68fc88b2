"""Generation requests: one example for each record and target language, processed in chunks."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from xf2t.data.deduplication import SeenIds
from xf2t.data.records import Example
from xf2t.errors import UserError
from xf2t.models.metadata import require_language
from xf2t.text.languages import find_language

# The generator sorts and batches within a chunk, so a chunk holds many batches.
CPU_CHUNK_SIZE = 2_000
GPU_CHUNK_SIZE = 8_000


def get_chunk_size(has_gpu: bool) -> int:
    """Return the number of requests in a shard, or in one call of the generator."""
    return GPU_CHUNK_SIZE if has_gpu else CPU_CHUNK_SIZE


def resolve_languages(option: str | Sequence[str] | None, model_languages: Collection[str]) -> list[str]:
    """Return the distinct language codes that the `--languages` value `option` selects.

    `option` is "all", names or codes, or None, which selects nothing.
    Raise `UserError` for a language that is not in `model_languages`.
    """
    if option == "all":
        return list(model_languages)
    names = option.split(",") if isinstance(option, str) else option or ()
    return list(dict.fromkeys(require_language(find_language(name).code, model_languages) for name in names))


def expand_requests(
    examples: Iterable[Example], requested_languages: Sequence[str], model_languages: Collection[str]
) -> Iterator[Example]:
    """Yield a copy of each example for each of `requested_languages`.

    If none is requested, use the example's language, or all `model_languages` if it has none.
    Raise `UserError` if an id occurs twice for one language.
    """
    seen_ids = SeenIds()
    for example in examples:
        languages = requested_languages or (
            [require_language(example.language, model_languages)] if example.language else model_languages
        )
        if not seen_ids.add(example.id, languages):
            raise UserError(f"Duplicate record id '{example.id}'. Give each record a unique id.")
        for language in languages:
            yield replace(example, language=language)
