"""Tests of writing and reading human evaluation forms."""

import csv

import pytest

from xf2t.data.records import Example, Fact, Output
from xf2t.errors import UserError
from xf2t.metrics.human_eval import read_completed_forms, write_form

FACTS = (Fact("@role", 'poet; "critic"'), Fact("born", "Pune, India"))
RECORDS = [Example(str(index), "=1+1", FACTS, language) for language in ("hi", "ta") for index in range(12)]
OUTPUTS_A, OUTPUTS_B = (
    [Output(record.id, record.language, "", text, ()) for record in RECORDS] for text in ("-पहला", "दूसरा")
)


@pytest.fixture
def form_and_key_paths(tmp_path):
    """Return the paths of an unannotated form of 20 pairs and of its key."""
    form_path, key_path = tmp_path / "form.csv", tmp_path / "key.json"
    assert write_form(OUTPUTS_A, OUTPUTS_B, RECORDS, form_path, key_path, pairs_per_language=10) == 20
    return form_path, key_path


def read_csv_rows(form_path):
    with form_path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def write_csv_rows(form_path, rows, delimiter=",", encoding="utf-8"):
    with form_path.open("w", encoding=encoding, errors="replace", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)


def test_form_is_blind_balanced_and_escapes_formulas(form_and_key_paths):
    rows = read_csv_rows(form_and_key_paths[0])[1:]
    assert form_and_key_paths[0].read_bytes().startswith(b"\xef\xbb\xbf")
    first_texts = [row[4] for row in rows if row[1] == "hi"]
    assert first_texts.count("दूसरा") == first_texts.count("'-पहला") == 5
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-8")])
def test_resaved_form_gives_preferences(form_and_key_paths, delimiter, encoding):
    form_path, key_path = form_and_key_paths
    header, *rows = read_csv_rows(form_path)
    for row in rows:
        b_position = 1 if row[4] == "दूसरा" else 2
        row[6:] = f" {b_position} ", f"Text {3 - b_position}" if row[1] == "hi" else "EQUAL", ""
    write_csv_rows(
        form_path, [[cell.upper() for cell in header], *sorted(rows), [""] * 9, []], delimiter, encoding
    )
    preferences = read_completed_forms([form_path], key_path)
    assert list(preferences) == ["hi", "ta", "all"]
    assert preferences["hi"] == {
        "fidelity": {"a": 0, "b": 100, "equal": 0, "count": 10},
        "recall": {"a": 100, "b": 0, "equal": 0, "count": 10},
    }
    pooled_preferences = read_completed_forms([form_path, form_path], key_path)
    assert pooled_preferences["all"]["recall"] == {"a": 50, "b": 0, "equal": 50, "count": 40}


@pytest.mark.parametrize(
    ("edit_rows", "message"),
    [
        (lambda rows: rows, "No answers yet"),
        (lambda rows: [rows[0], [*rows[1][:6], "3"]], "row 2, fidelity: '3' is not an answer"),
        (lambda rows: [*rows, rows[1]], "duplicate item"),
        (lambda rows: [rows[0], ["item-0", *rows[1][1:]]], "is not in"),
        (lambda rows: rows[1:], "in its first row"),
    ],
)
def test_invalid_form_raises(form_and_key_paths, edit_rows, message):
    form_path, key_path = form_and_key_paths
    write_csv_rows(form_path, edit_rows(read_csv_rows(form_path)))
    with pytest.raises(UserError, match=message):
        read_completed_forms([form_path], key_path)


def test_existing_form_is_not_overwritten(form_and_key_paths):
    with pytest.raises(UserError, match="two new files"):
        write_form(OUTPUTS_A, OUTPUTS_B, RECORDS, *form_and_key_paths)


def test_form_passed_as_key_raises(form_and_key_paths):
    with pytest.raises(UserError, match="not the key"):
        read_completed_forms([form_and_key_paths[0]], form_and_key_paths[0])
