"""Tests of the API calls that need no model."""

import subprocess
import sys
from datetime import date

import numpy as np
import pytest

import xf2t

RECORD = {"entity": "Asha Rao", "facts": [["date of birth", "11 March 1952"], ["number of children", "2"]]}


@pytest.mark.slow
def test_import_is_lazy_and_exports_all_names():
    code = "import sys, xf2t; print([name for name in sys.modules if name.startswith(('xf2t', 'pydantic'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['xf2t']\n"
    assert [getattr(xf2t, name).__name__ for name in xf2t.__all__] == xf2t.__all__
    assert not hasattr(xf2t, "resolve_path")


def test_memory_and_file_records_are_read_identically_in_order(tmp_path):
    (path := tmp_path / "ravi.jsonl").write_text('{"entity": "Ravi", "facts": [["occupation", "poet"]]}')
    [example] = xf2t.read(RECORD, language="Hindi")
    typed_record = RECORD | {
        "facts": [("date of birth", date(1952, 3, 11)), ("number of children", np.int64(2))]
    }
    inputs = iter([typed_record, path, example, RECORD | {"facts": example.facts}])
    first, from_file, *others = xf2t.read(inputs, language="hi")
    assert from_file.entity == "Ravi"
    assert [(record.facts, record.language) for record in (first, *others)] == [(example.facts, "hi")] * 3


@pytest.mark.parametrize(
    ("inputs", "reading_options", "message"),
    [
        ([RECORD, {"entity": "Ravi", "facts": []}], {}, r"^<records>\D+2\b.*empty"),
        (RECORD | {"facts": {"a", "b"}}, {}, "cannot contain the type set"),
        (RECORD, {"lables": "labels.csv"}, "Did you mean 'labels'"),
    ],
)
def test_invalid_input_raises_user_error(inputs, reading_options, message):
    with pytest.raises(xf2t.UserError, match=message):
        list(xf2t.read(inputs, **reading_options))


def test_omitted_facts_are_excluded_from_faithfulness():
    [record] = xf2t.read(
        RECORD | {"facts": [["date of birth", "1952"], ["date of death", "2001"]]}, language="en"
    )

    def compute_date_recall(left_out):
        output = xf2t.Output(record.id, "en", record.entity, "Born in 1952.", (), record.facts, left_out)
        return xf2t.evaluate([output], [record])["faithfulness"]["macro"]["dates_given"]

    assert (compute_date_recall(()), compute_date_recall((1,))) == (50, 100)


def test_record_without_text_or_language_is_scored_in_each_output_language():
    texts = {"en": "Born in 1952.", "hi": "जन्म 1960 में।"}
    outputs = [xf2t.Output("1", code, "Asha Rao", text, ()) for code, text in texts.items()]
    scores = xf2t.evaluate(outputs, RECORD | {"id": "1"})["faithfulness"]["languages"]
    assert {code: row["unsupported_numbers"] for code, row in scores.items()} == {"en": 0, "hi": 100}


def test_save_to_unwritable_path_raises_user_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(xf2t.UserError, match="Cannot write"):
        xf2t.save([], tmp_path / "file" / "texts.csv")
