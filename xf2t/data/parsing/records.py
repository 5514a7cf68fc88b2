"""Parsing of a row, in any supported record format, to an `Example` or an `Output`."""

from collections.abc import Collection, Sequence
from dataclasses import fields
from difflib import get_close_matches
from typing import Any, get_args

from xf2t.data.parsing.facts import merge_plan, parse_fact, parse_facts
from xf2t.data.parsing.values import (
    check_keys,
    is_blank,
    make_type_error,
    parse_index,
    parse_label,
    parse_language,
    parse_list,
    parse_mapping,
    parse_number,
    parse_optional_text,
    parse_split,
    parse_text,
)
from xf2t.data.records import Example, Fact, Flag, FlagKind, Output, Sentence
from xf2t.errors import UserError, format_suggestion
from xf2t.text.languages import find_language

Row = dict[str, Any]

# The Hugging Face format and plain triples are native records with different key names.
_ALIASES = {"sentence": "text", "triples": "facts", "lang": "language"}
_RECORD_KEYS = (*(field.name for field in fields(Example)), *_ALIASES, "gem_id", "gem_parent_id")
_OUTPUT_KEYS = tuple(field.name for field in fields(Output))
_SENTENCE_KEYS = tuple(field.name for field in fields(Sentence))
_FLAG_KEYS = tuple(field.name for field in fields(Flag))
_XALIGN_SCORES = {
    "coverage_score": "coverage_score",
    "avg_coverage": "coverage_score",
    "avg_coherence": "coherence_score",
}
_COVERAGE_LABELS = {"complete": 1.0, "partial": 0.0}


def parse_example(row: Any) -> Example:
    """Return the example in `row`, with an empty id if it has none. Raise `UserError` if it is invalid."""
    if not isinstance(row, dict):
        raise make_type_error(row, "record", "an object with 'entity' and 'facts'")
    example = _parse_xalign_row(row) if "entity_name" in row else _parse_native_row(row)
    if not example.facts and example.text is None:
        raise UserError("'facts' is empty, so no text can be generated.")
    return example


def has_record_keys(keys: Collection[str]) -> bool:
    """Return whether `keys` belong to a record or an output, rather than to a table of facts."""
    is_xalign = "entity_name" in keys and "sentence" in keys
    return "facts" in keys or "triples" in keys or is_xalign or all(key in _RECORD_KEYS for key in keys)


def is_coverage_row(row: Row) -> bool:
    """Return whether `row` is from the coverage classifier's files. XAlign's test rows use `lang` instead."""
    return "coverage" in row and "language" in row


def parse_output(row: Any, language: str | None) -> Output:
    """Return the output in `row`, with `language` as its default language.

    Raise `UserError` if it is invalid.
    """
    if not isinstance(row, dict) or "text" not in row or ("facts" in row and "left_out" not in row):
        raise UserError(
            "This is not an output, which has 'id', 'language', 'text' and, with facts, 'left_out'."
        )
    check_keys(row, _OUTPUT_KEYS)
    facts = tuple(map(parse_fact, parse_list(row.get("facts"), "facts")))
    left_out = tuple(parse_index(index, "left_out") for index in parse_list(row.get("left_out"), "left_out"))
    sentences = tuple(map(_parse_sentence, parse_list(row.get("sentences"), "sentences")))
    _check_indices(facts, left_out, "'left_out'")
    # Older outputs are stored without their facts.
    for sentence in sentences if facts else ():
        flagged_indices = [flag.fact for flag in sentence.flags if flag.fact is not None]
        _check_indices(facts, [*sentence.facts, *flagged_indices], "A sentence")
    return Output(
        id=parse_text(row.get("id"), "id"),
        language=parse_text(parse_language(row.get("language")) or language, "language"),
        entity=parse_optional_text(row.get("entity"), "entity") or "",
        text=parse_optional_text(row["text"], "text") or "",
        sentences=sentences,
        facts=facts,
        left_out=left_out,
    )


def _parse_native_row(raw_row: Row) -> Example:
    check_keys(raw_row, _RECORD_KEYS)
    row = {_ALIASES.get(key, key): value for key, value in raw_row.items()}
    for alias, key in _ALIASES.items():
        if alias in raw_row and key in raw_row:
            raise UserError(f"'{alias}' and '{key}' are aliases. Give only one of them.")
    if row.get("facts") is None:
        raise UserError("'facts' is missing.")
    entity, listed_facts = parse_facts(row["facts"], parse_optional_text(row.get("entity"), "entity"))
    sentences = map(_parse_sentence, parse_list(row.get("sentences"), "sentences"))
    facts, plan = merge_plan(
        ((sentence.text, _select_facts(listed_facts, sentence.facts)) for sentence in sentences), listed_facts
    )
    names = parse_mapping(row.get("names"), "names")
    scores = parse_mapping(row.get("scores"), "scores")
    return Example(
        id=parse_optional_text(row.get("id", row.get("gem_id")), "id") or "",
        entity=entity,
        facts=facts,
        language=parse_language(row.get("language")),
        names={
            find_language(language).code: parse_label(name, f"names.{language}")
            for language, name in names.items()
            if not is_blank(name)
        },
        qid=parse_optional_text(row.get("qid"), "qid"),
        text=parse_optional_text(row.get("text"), "text")
        or " ".join(sentence.text for sentence in plan)
        or None,
        sentences=plan,
        translation=parse_optional_text(row.get("translation"), "translation"),
        section=parse_optional_text(row.get("section"), "section"),
        position=None if is_blank(row.get("position")) else parse_index(row["position"], "position"),
        scores={
            parse_text(name, "scores"): parse_number(score, f"scores.{name}")
            for name, score in scores.items()
            if not is_blank(score)
        },
        split=parse_split(row.get("split")),
    )


def _parse_xalign_row(row: Row) -> Example:
    """Parse a row of XAlign, XLAlign or the coverage files.

    Unknown keys are the authors' notes, and are ignored.
    """
    if row.get("facts") is None:
        raise UserError("'facts' is missing.")
    if "sentence" not in row and (
        similar_keys := row.keys() & {"text", *get_close_matches("sentence", row, 1, 0.8)}
    ):
        raise UserError(f"Unknown key '{min(similar_keys)}' beside 'entity_name'. Did you mean 'sentence'?")
    entity, listed_facts = parse_facts(row["facts"], parse_text(row["entity_name"], "entity_name"))
    texts = parse_list(row.get("sentence_list"), "sentence_list")
    fact_lists = parse_list(row.get("facts_list"), "facts_list")
    if len(texts) != len(fact_lists):
        raise UserError(f"'sentence_list' has {len(texts)} items, but 'facts_list' has {len(fact_lists)}.")
    facts, plan = merge_plan(
        (
            (parse_text(text, "sentence_list"), parse_facts(group, entity)[1])
            for text, group in zip(texts, fact_lists, strict=True)
        ),
        listed_facts,
    )
    translations = [
        parse_optional_text(value, "translation")
        for value in _get_sentence_values(row, "translated_sentence")
    ]
    sections = {
        parse_optional_text(value, "section")
        for value in _get_sentence_values(row, "native_sentence_section")
    }
    positions = _get_sentence_values(row, "sent_index")
    return Example(
        id=parse_optional_text(row.get("id"), "id") or "",
        entity=entity,
        facts=facts,
        language=parse_language(row.get("lang", row.get("language"))),
        qid=parse_optional_text(row.get("qid"), "qid"),
        text=parse_optional_text(row.get("sentence"), "sentence"),
        sentences=plan,
        translation=" ".join(filter(None, translations)) if all(translations) and translations else None,
        section=sections.pop() if len(sections) == 1 else None,
        position=parse_index(positions[0], "sent_index")
        if positions and not is_blank(positions[0])
        else None,
        scores=_parse_xalign_scores(row),
        split=parse_split(row.get("split")),
    )


def _get_sentence_values(row: Row, key: str) -> list[Any]:
    """Return the value of `key` for each sentence. XLAlign has `key_list` where XAlign has `key`."""
    return [row[key]] if key in row else parse_list(row.get(f"{key}_list"), f"{key}_list")


def _parse_xalign_scores(row: Row) -> dict[str, float]:
    scores = {
        name: parse_number(row[key], key)
        for key, name in _XALIGN_SCORES.items()
        if not is_blank(row.get(key))
    }
    if label := parse_optional_text(row.get("coverage"), "coverage"):
        if label.lower() not in _COVERAGE_LABELS:
            raise UserError(f"Unknown coverage '{label}'. {format_suggestion(label, _COVERAGE_LABELS)}")
        scores["complete"] = _COVERAGE_LABELS[label.lower()]
    return scores


def _parse_sentence(item: Any) -> Sentence:
    sentence = parse_mapping(item, "sentences")
    check_keys(sentence, _SENTENCE_KEYS)
    indices = parse_list(sentence.get("facts"), "sentences.facts")
    return Sentence(
        parse_optional_text(sentence.get("text"), "sentences.text") or "",
        tuple(parse_index(index, "sentences.facts") for index in indices),
        None if is_blank(sentence.get("support")) else parse_number(sentence["support"], "sentences.support"),
        tuple(map(_parse_flag, parse_list(sentence.get("flags"), "sentences.flags"))),
    )


def _parse_flag(item: Any) -> Flag:
    flag = parse_mapping(item, "flags")
    check_keys(flag, _FLAG_KEYS)
    if flag.get("kind") not in (kinds := get_args(FlagKind)):
        raise UserError(
            f"Unknown flag {flag.get('kind')!r}. {format_suggestion(str(flag.get('kind')), kinds)}"
        )
    fact = None if is_blank(flag.get("fact")) else parse_index(flag["fact"], "flags.fact")
    return Flag(flag["kind"], fact, parse_optional_text(flag.get("words"), "flags.words"))


def _select_facts(facts: Sequence[Fact], indices: Sequence[int]) -> list[Fact]:
    _check_indices(facts, indices, "A sentence")
    return [facts[index] for index in indices]


def _check_indices(facts: Sequence[Fact], indices: Sequence[int], subject: str) -> None:
    """Raise `UserError` if any of `indices` is out of range for `facts`. `subject` starts the message."""
    if indices and max(indices) >= len(facts):
        raise UserError(f"{subject} uses fact {max(indices)}, but there are {len(facts)}, indexed from 0.")
