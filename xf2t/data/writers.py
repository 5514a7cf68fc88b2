"""Serialization of examples to JSON, and of outputs to JSON Lines, Parquet, CSV or plain text."""

import codecs
import csv
import hashlib
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, chain, count, islice
from typing import IO, Any

from xf2t.config.data import OutputFormat
from xf2t.data.limits import MAX_RECORD_SIZE
from xf2t.data.records import Example, Fact, Flag, Output, Sentence

CSV_COLUMNS = ("id", "language", "entity", "sentence", "text", "facts", "statements", "support", "flags")
_FORMULA_PREFIX = r'"*[=+\-@＝＋－＠]'
# A spreadsheet that expects semicolons or tabs starts a new cell at each, and at each line, even in quotes.
_FORMULA_START_PATTERN = re.compile(
    rf"^(?=[^\S\n]*{_FORMULA_PREFIX})|(?<=[;\t])(?={_FORMULA_PREFIX})", re.MULTILINE
)
_OMITTED_FACTS_PER_CELL = 25
"""All omitted facts together can exceed a spreadsheet's cell size limit."""
_ROWS_PER_ROW_GROUP = 2048
_CANONICAL_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def write_outputs(outputs: Iterable[Output], file: IO[bytes], format: OutputFormat) -> int:
    """Stream `outputs` to `file` in constant memory, and return their count.

    Not even a header is written before the first output arrives, so an early error leaves `file` empty.
    """
    counter = count()
    counted = (output for output, _ in zip(outputs, counter, strict=False))
    _WRITERS[format](chain(list(islice(counted, 1)), counted), file)
    return next(counter)


def contains_outputs(file: IO[bytes], format: OutputFormat) -> bool:
    """Return whether `file` starts as `write_outputs` writes it. Always False for plain text."""
    if format == "parquet":
        import pyarrow.parquet as pq

        try:
            return "left_out" in pq.read_schema(file).names
        except ValueError:
            return False
    first_line = file.readline(MAX_RECORD_SIZE)
    if format == "csv":
        _write_csv(iter(()), header := io.BytesIO())
        return first_line == header.getvalue()
    return format == "jsonl" and b'"left_out": [' in first_line


def example_to_json(example: Example) -> dict[str, Any]:
    """Return `example` as a JSON object without empty fields, which `parse_example` reads back equal."""
    record = {
        "id": example.id,
        "language": example.language,
        "entity": example.entity,
        "qid": example.qid,
        "names": dict(example.names) or None,
        "facts": [fact_to_json(fact) for fact in example.facts],
        "text": example.text,
        "sentences": [_sentence_to_json(sentence) for sentence in example.sentences] or None,
        "translation": example.translation,
        "section": example.section,
        "position": example.position,
        "scores": dict(example.scores) or None,
        "split": example.split,
    }
    return {key: value for key, value in record.items() if value is not None}


def output_to_json(output: Output) -> dict[str, Any]:
    """Return `output` as a JSON object, which `parse_output` reads back equal."""
    return {
        "id": output.id,
        "language": output.language,
        "entity": output.entity,
        "text": output.text,
        "sentences": [_verified_sentence_to_json(sentence) for sentence in output.sentences],
        "facts": [fact_to_json(fact) for fact in output.facts],
        "left_out": list(output.left_out),
    }


def format_fact(fact: Fact) -> str:
    """Return `fact` as one human-readable line."""
    qualifiers = "".join(f" ({name}: {value})" for name, value in fact.qualifiers)
    return f"{fact.predicate}{' of' if fact.backward else ''}: {fact.object}{qualifiers}"


def compute_content_id(example: Example) -> str:
    """Return a hash of all fields of `example`, as 20 hexadecimal digits."""
    return hashlib.blake2b(
        _CANONICAL_ENCODER.encode(example_to_json(example)).encode(), digest_size=10
    ).hexdigest()


def fact_to_json(fact: Fact) -> dict[str, Any]:
    """Return `fact` as a JSON object without the fields that have their default value."""
    value: dict[str, Any] = {"predicate": fact.predicate, "object": fact.object}
    if fact.qualifiers:
        value["qualifiers"] = [list(pair) for pair in fact.qualifiers]
    if fact.backward:
        value["backward"] = True
    if fact.statement:
        value["statement"] = fact.statement
    return value


def _sentence_to_json(sentence: Sentence) -> dict[str, Any]:
    return {"text": sentence.text, "facts": list(sentence.facts)}


def _verified_sentence_to_json(sentence: Sentence) -> dict[str, Any]:
    flags = [_flag_to_json(flag) for flag in sentence.flags]
    return {**_sentence_to_json(sentence), "support": sentence.support, "flags": flags}


def _flag_to_json(flag: Flag) -> dict[str, Any]:
    value = {"kind": flag.kind, "fact": flag.fact, "words": flag.words}
    return {key: field_value for key, field_value in value.items() if field_value is not None}


def escape_formula(cell: str) -> str:
    """Return `cell` with an apostrophe before any text that a spreadsheet would evaluate as a formula."""
    return _FORMULA_START_PATTERN.sub("'", "\n".join(cell.splitlines()))


def iter_csv_rows(output: Output) -> Iterator[list[str]]:
    """Yield a row of `CSV_COLUMNS` for each sentence of `output`, then rows for its omitted facts."""
    key_cells = [[output.id], [output.language], [output.entity]]
    for number, sentence in enumerate(output.sentences, 1):
        support = "" if sentence.support is None else str(sentence.support)
        flags = [_format_flag(flag, output) for flag in sentence.flags]
        yield _build_csv_row(
            *key_cells,
            [str(number)],
            [sentence.text],
            *_format_fact_cells(output, sentence.facts),
            [support],
            flags,
        )
    for indices in batched(output.left_out, _OMITTED_FACTS_PER_CELL):
        yield _build_csv_row(*key_cells, [], [], *_format_fact_cells(output, indices), [], ["not chosen"])


def _build_csv_row(*cells: Sequence[str]) -> list[str]:
    """Return an escaped CSV row. Each of `cells` is the list of that cell's lines."""
    return [escape_formula("\n".join(lines)) for lines in cells]


def _format_fact_cells(output: Output, indices: Sequence[int]) -> tuple[list[str], list[str]]:
    """Return the aligned lines of the `facts` and `statements` cells for the facts at `indices`."""
    facts = [output.facts[index] for index in indices if output.facts]
    statements = [fact.statement or "" for fact in facts]
    return list(map(format_fact, facts)), statements if any(statements) else []


def _format_flag(flag: Flag, output: Output) -> str:
    target = format_fact(output.facts[flag.fact]) if flag.fact is not None and output.facts else flag.words
    return f"{flag.kind}: {target}" if target else flag.kind


def _write_json_lines(outputs: Iterator[Output], file: IO[bytes]) -> None:
    for output in outputs:
        file.write(f"{json.dumps(output_to_json(output), ensure_ascii=False)}\n".encode())


def _write_text(outputs: Iterator[Output], file: IO[bytes]) -> None:
    for output in outputs:
        file.write(f"{' '.join(output.text.splitlines())}\n".encode())


def _write_csv(outputs: Iterator[Output], file: IO[bytes]) -> None:
    # Without the byte order mark, Excel reads UTF-8 in the system code page.
    writer = csv.writer(codecs.getwriter("utf-8-sig")(file), quoting=csv.QUOTE_ALL)
    writer.writerow(CSV_COLUMNS)
    writer.writerows(chain.from_iterable(map(iter_csv_rows, outputs)))


def _write_parquet(outputs: Iterator[Output], file: IO[bytes]) -> None:
    import pyarrow.parquet as pq

    from xf2t.data.schema import OUTPUT_SCHEMA, outputs_to_table

    with pq.ParquetWriter(file, OUTPUT_SCHEMA, compression="zstd") as writer:
        for row_group in batched(outputs, _ROWS_PER_ROW_GROUP):
            writer.write_table(outputs_to_table(row_group))


_WRITERS: dict[OutputFormat, Callable[[Iterator[Output], IO[bytes]], None]] = {
    "jsonl": _write_json_lines,
    "parquet": _write_parquet,
    "csv": _write_csv,
    "text": _write_text,
}
