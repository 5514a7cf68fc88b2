"""Blind pairwise human evaluation: writing the CSV form, and aggregating the annotators' preferences."""

import csv
import io
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from pathlib import Path
from random import Random

from xf2t.data.delimiters import detect_delimiter
from xf2t.data.records import Example, Output
from xf2t.data.writers import escape_formula, format_fact
from xf2t.errors import UserError
from xf2t.metrics.pairing import pair_two_systems

CRITERIA = ("fidelity", "recall", "coherence")
COLUMNS = ("item", "language", "entity", "facts", "text 1", "text 2", *CRITERIA)
_CRITERION_HEADERS = {
    "fidelity": "fidelity: which adds less to the facts? (1 / 2 / equal)",
    "recall": "recall: which gives more of the facts? (1 / 2 / equal)",
    "coherence": "coherence: which reads better? (1 / 2 / equal)",
}
_TEXT_INDEX_BY_ANSWER = {"1": 0, "text 1": 0, "1.0": 0, "2": 1, "text 2": 1, "2.0": 1}
_TIE_ANSWERS = ("equal", "both", "both equal", "same", "tie")
_KEY_FORMAT_VERSION = 1

PreferenceTable = dict[str, dict[str, dict[str, float]]]
"""By language and criterion: the percentages of `a`, `b` and `equal`, and the `count` of answers."""


def write_form(
    outputs_a: Iterable[Output],
    outputs_b: Iterable[Output],
    records: Iterable[Example],
    form_path: Path,
    key_path: Path,
    pairs_per_language: int = 100,
    seed: int = 0,
) -> int:
    """Write a sample of output pairs to the CSV file `form_path`, and return the number of pairs.

    Only the JSON file `key_path` records which system generated each text.
    """
    if form_path == key_path or form_path.exists() or key_path.exists():
        raise UserError(
            f"{form_path} and {key_path} must be two new files: "
            "an existing form may contain annotations, which cannot be read without its key."
        )
    rng = Random(seed)
    rows, items = [], {}
    for language, triples in pair_two_systems(outputs_a, outputs_b, records, requires_text=False)[0].items():
        sample = rng.sample(triples, min(pairs_per_language, len(triples)))
        # Each system comes first equally often, so that position bias favours neither.
        orders = rng.sample(["ab", "ba"] * math.ceil(len(sample) / 2), len(sample))
        for (output_a, output_b, record), order in zip(sample, orders, strict=True):
            texts = [{"a": output_a, "b": output_b}[system].text for system in order]
            item_id = _compute_item_id(language, record.id, *texts)
            items[item_id] = {"id": record.id, "language": language, "order": order}
            rows.append([item_id, language, record.entity, "\n".join(map(format_fact, record.facts)), *texts])
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_ALL)
    writer.writerow(_CRITERION_HEADERS.get(column, column) for column in COLUMNS)
    writer.writerows([*map(escape_formula, row), *[""] * len(CRITERIA)] for row in rows)
    key_json = json.dumps({"format": _KEY_FORMAT_VERSION, "items": items})
    for path, text in ((key_path, key_json), (form_path, buffer.getvalue())):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8-sig" if path == form_path else "utf-8", newline="")
    return len(rows)


def read_completed_forms(form_paths: Iterable[Path], key_path: Path) -> PreferenceTable:
    """Return the pooled preferences in `form_paths`, one file per annotator. Blank answers are skipped."""
    items = _read_key(key_path)
    votes: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: {name: Counter() for name in CRITERIA})
    for form_path in form_paths:
        seen_item_ids = set()
        for location, row in _iter_form_rows(form_path):
            item_id = row["item"]
            if item_id not in items:
                raise UserError(
                    f"{location}: the item '{item_id}' is not in {key_path}. Use the key of this form."
                )
            if item_id in seen_item_ids:
                raise UserError(f"{location}: duplicate item '{item_id}'. Use one file per annotator.")
            seen_item_ids.add(item_id)
            item = items[item_id]
            for criterion in filter(row.get, CRITERIA):
                preference = _parse_preference(row[criterion], item["order"], f"{location}, {criterion}")
                for group in (item["language"], "all"):
                    votes[group][criterion][preference] += 1
    if not votes:
        raise UserError(f"No answers yet. Enter 1, 2 or equal in the columns {', '.join(CRITERIA)}.")
    return {
        group: {
            criterion: _compute_percentages(counts) for criterion, counts in votes[group].items() if counts
        }
        for group in sorted(votes, key=lambda group: (group == "all", group))
    }


def _compute_item_id(*fields: str) -> str:
    """Return an id that hashes a row's `fields`, so that the key of another form does not match it."""
    # The prefix keeps spreadsheets from parsing the id as a number.
    return "item-" + blake2b(json.dumps(fields).encode(), digest_size=6).hexdigest()


def _read_key(key_path: Path) -> dict[str, dict[str, str]]:
    """Return the record `id`, `language` and system `order` of each item in `key_path`, by item id."""
    try:
        content = json.loads(_read_text(key_path))
    except ValueError:
        content = None
    if (
        not isinstance(content, dict)
        or content.get("format") != _KEY_FORMAT_VERSION
        or "items" not in content
    ):
        raise UserError(f"{key_path} is not the key of an evaluation form.")
    return content["items"]


def _read_text(path: Path) -> str:
    """Return the text of `path`, with invalid UTF-8 replaced."""
    # Item ids and answers are ASCII, so they are intact in a file that was saved in any code page.
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None


def _iter_form_rows(form_path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield (source location, lower-case cells by column) for each non-blank row of `form_path`."""
    text, required_columns = _read_text(form_path), {"item", *CRITERIA}
    # The delimiter depends on the locale of the annotator's spreadsheet program.
    header = detect_delimiter(
        [text], ",;\t", lambda cells: required_columns.issubset(_parse_column_names(cells))
    )
    if header is None:
        raise UserError(
            f"{form_path} must be CSV in UTF-8, with item, {', '.join(CRITERIA)} in its first row."
        )
    column_names = _parse_column_names(header.cells)
    rows = csv.reader(io.StringIO(text), delimiter=header.delimiter, skipinitialspace=True)
    next(rows)
    for row_number, row in enumerate(rows, 2):
        values = (cell.strip().lower() for cell in row)
        cells = dict.fromkeys(required_columns, "") | dict(zip(column_names, values, strict=False))
        if any(cells[name] for name in required_columns):
            yield f"{form_path}, row {row_number}", cells


def _parse_column_names(header_cells: list[str]) -> list[str]:
    """Return each of `header_cells` in lower case, without the instructions after its colon."""
    return [cell.strip().lower().partition(":")[0] for cell in header_cells]


def _parse_preference(answer: str, order: str, location: str) -> str:
    """Return "a", "b" or "equal" for `answer`, given the `order` ("ab" or "ba") of the row's texts."""
    if answer not in _TEXT_INDEX_BY_ANSWER and answer not in _TIE_ANSWERS:
        raise UserError(f"{location}: '{answer}' is not an answer. Enter 1, 2 or equal, or leave it blank.")
    return order[_TEXT_INDEX_BY_ANSWER[answer]] if answer in _TEXT_INDEX_BY_ANSWER else "equal"


def _compute_percentages(counts: Counter[str]) -> dict[str, float]:
    """Return the percentages of `a`, `b` and `equal` in `counts`, and the total `count`."""
    total = counts.total()
    return {**{name: 100 * counts[name] / total for name in ("a", "b", "equal")}, "count": total}
