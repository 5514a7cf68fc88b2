import io
from datetime import date, datetime
from zipfile import ZipFile

import pytest
from helpers.table_files import build_workbook, read_table_file, summarize_rows

from xf2t.errors import UserError

ROWS = [["entity", "job", "home"], ["Mira", "poet", "Goa"]]
MIRA_SUMMARY = "Mira: job=poet, home=Goa"


def replace_in_archive(content, old, new):
    with ZipFile(io.BytesIO(content)) as source, ZipFile(result := io.BytesIO(), "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    assert new in result.getvalue()
    return result.getvalue()


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (date(1952, 4, 3), "mm-dd-yy", "03 April 1952"),
        (date(1952, 4, 3), "[$-F800]dddd\\,\\ mmmm\\ dd\\,\\ yyyy", "03 April 1952"),
        (datetime(1952, 4, 3), "yyyy-mm-dd h:mm:ss", "03 April 1952"),
        (datetime(1952, 4, 3, 14, 30), "yyyy-mm-dd h:mm", "03 April 1952 14:30"),
        (date(1952, 3, 1), "mmm-yy", "March 1952"),
        (date(1952, 1, 1), '"day of "yyyy', "1952"),
        (date(2024, 3, 14), "d-mmm", "March 14"),
        (1952.0, "General", "1952"),
        (0.1 + 0.2, "General", "0.3"),
        (1e-7, "General", "0.0000001"),
        (1.8, "0.00", "1.80"),
        (1.875, "0.0", "1.875"),
        (7, "000", "007"),
        (0.07, "0%", "7%"),
        (True, "General", "true"),
        ("a_x000D_ b", "General", "a, x=b"),
    ],
)
def test_cell_is_formatted_by_number_format(tmp_path, value, number_format, expected):
    content = build_workbook(
        [["entity", "x"], ["A", value]], lambda sheet: setattr(sheet["B2"], "number_format", number_format)
    )
    assert summarize_rows(read_table_file(tmp_path, content, "xlsx")) == [f"A: x={expected}"]


def test_formula_requires_saved_value(tmp_path):
    content = build_workbook([["entity", "x"], ["A", "=1+1"]])
    assert "no saved value" in read_table_file(tmp_path, content, "xlsx")[0].message
    assert summarize_rows(
        read_table_file(tmp_path, replace_in_archive(content, b"</f>", b"</f><v>2</v>"), "xlsx")
    ) == ["A: x=2"]


def test_merged_value_fills_its_range(tmp_path):
    def merge_cells(sheet):
        for cells in ("A1:D1", "C2:D2", "A3:A4", "B3:B5"):
            sheet.merge_cells(cells)

    rows = [["Poets"], ["entity", "home", "job"], ["A", "Goa", "a", "b"], [None, None, "c"], ["B", None, "d"]]
    assert summarize_rows(read_table_file(tmp_path, build_workbook(rows, merge_cells), "xlsx")) == [
        "A: home=Goa, job=a, job=b, job=c",
        "B: home=Goa, job=d",
    ]


def test_visible_sheets_are_read_and_named_in_errors(tmp_path):
    def add_sheets(first_sheet):
        sheets: dict[str, list] = {"About": [["Notes"]], "#old": [[1, 2]], "lists": [[1, 2]], "Empty": []}
        sheets |= {"More": [["name", "job"], ["Ravi", "actor"]], "Odd": [["who", "job"], ["Asha", "actor"]]}
        for title, rows in sheets.items():
            sheet = first_sheet.parent.create_sheet(title)
            for row in rows:
                sheet.append(row)
        first_sheet.parent["lists"].sheet_state = "hidden"

    invalid_row, *examples = read_table_file(tmp_path, build_workbook(ROWS, add_sheets), "xlsx")
    assert "facts.xlsx[Odd]:1: No header" in str(invalid_row)
    assert summarize_rows(examples) == [MIRA_SUMMARY, "Ravi: job=actor"]


def test_distant_cell_and_huge_merged_range_are_not_materialized(tmp_path):
    content = build_workbook(ROWS, lambda sheet: sheet.cell(1_048_576, 16_384, " "))
    merge_xml = b'</sheetData><mergeCells><mergeCell ref="C2:XFD1048576"/></mergeCells>'
    assert summarize_rows(
        read_table_file(tmp_path, replace_in_archive(content, b"</sheetData>", merge_xml), "xlsx")
    ) == [MIRA_SUMMARY]


def test_workbook_over_decompressed_size_limit_is_rejected(tmp_path, monkeypatch):
    content = build_workbook(ROWS)
    monkeypatch.setattr("xf2t.data.readers.xlsx.MAX_WORKBOOK_SIZE", len(content))
    with pytest.raises(UserError, match="decompresses to more than the limit"):
        read_table_file(tmp_path, content, "xlsx")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: content[:-100], "not a complete Excel workbook"),
        (lambda content: replace_in_archive(content, b"</row>", b"</rou>"), "not a complete Excel workbook"),
        (lambda content: b"\xd0\xcf\x11\xe0" + content, "old or password-protected"),
    ],
)
def test_corrupt_workbook_raises_user_error(tmp_path, corrupt, message):
    with pytest.raises(UserError, match=message):
        read_table_file(tmp_path, corrupt(build_workbook(ROWS)), "xlsx")
