"""Construction of paragraphs from a sentence corpus, as XLAlign was built from XAlign."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from xf2t.corpus.splits import get_entity_key
from xf2t.data.parsing.facts import merge_plan
from xf2t.data.records import Example
from xf2t.data.writers import compute_content_id
from xf2t.errors import UserError

MAX_SENTENCES = 10


def join_paragraphs(sentences: Iterable[Example]) -> list[Example]:
    """Return a paragraph for each entity and language in `sentences`.

    An article of over `MAX_SENTENCES` is divided into paragraphs of equal length. Splits are preserved only
    if no entity is in two of them.
    """
    articles: dict[tuple[str, str], list[Example]] = defaultdict(list)
    splits = set()
    for sentence in sentences:
        if sentence.text is None:
            raise UserError(f"The record '{sentence.id}' ({sentence.entity}) has no 'text' to join.")
        if len(sentence.sentences) > 1:
            raise UserError(f"The record '{sentence.id}' ({sentence.entity}) is already a paragraph.")
        key = get_entity_key(sentence)
        articles[sentence.language or "", key].append(sentence)
        splits.add((key, sentence.split))
    is_split_by_entity = len(splits) == len({key for key, _ in splits})

    paragraphs = []
    for _, article in sorted(articles.items()):
        ordered = _sort_sentences(article)
        paragraph_count = math.ceil(len(ordered) / MAX_SENTENCES)
        for index in range(paragraph_count):
            start = len(ordered) * index // paragraph_count
            end = len(ordered) * (index + 1) // paragraph_count
            paragraph = _join_sentences(ordered[start:end])
            # The hash includes the index, because two paragraphs of one article can be identical.
            identifier = compute_content_id(replace(paragraph, id=str(index)))
            split = article[0].split if is_split_by_entity else None
            paragraphs.append(replace(paragraph, id=identifier, split=split))
    return paragraphs


def _sort_sentences(article: Sequence[Example]) -> list[Example]:
    """Return `article` sorted by position, with duplicates merged. Sentences without a position come last."""
    positioned: dict[tuple[int, str | None], Example] = {}
    for sentence in sorted(article, key=lambda sentence: sentence.id):
        if sentence.position is not None:
            first = positioned.setdefault((sentence.position, sentence.text), sentence)
            if first is not sentence:
                positioned[sentence.position, sentence.text] = replace(
                    first, facts=first.facts + sentence.facts, scores=sentence.scores | first.scores
                )
    unpositioned = [sentence for sentence in article if sentence.position is None]
    return [positioned[key] for key in sorted(positioned)] + unpositioned


def _join_sentences(sentences: Sequence[Example]) -> Example:
    first = sentences[0]
    facts, plan = merge_plan((sentence.text or "", sentence.facts) for sentence in sentences)
    translations = [sentence.translation for sentence in sentences if sentence.translation]
    scores: dict[str, list[float]] = defaultdict(list)
    for sentence in sentences:
        for name, score in sentence.scores.items():
            scores[name].append(score)
    return Example(
        id="",
        entity=first.entity,
        facts=facts,
        language=first.language,
        names={language: name for sentence in sentences for language, name in sentence.names.items()},
        qid=first.qid,
        text=" ".join(sentence.text for sentence in plan),
        sentences=plan,
        translation=" ".join(translations) if len(translations) == len(sentences) else None,
        section=first.section if all(sentence.section == first.section for sentence in sentences) else None,
        position=first.position,
        scores={name: fmean(values) for name, values in scores.items()},
    )
