"""Builders of table files in each format, and helpers that read them back."""

import csv
import io
import json
from itertools import zip_longest

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from xf2t.data.readers.reader import read_source
from xf2t.data.records import InvalidRow
from xf2t.data.sources import find_sources


def build_csv(rows, delimiter=","):
    """Return `rows` as CSV bytes."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue().encode()


def build_workbook(rows, edit_sheet=None):
    """Return `rows` as an .xlsx file, after calling `edit_sheet` on its sheet if given."""
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    if edit_sheet:
        edit_sheet(workbook.active)
    workbook.save(content := io.BytesIO())
    return content.getvalue()


def build_parquet(rows):
    """Return `rows`, the first of which is the header, as a Parquet file."""
    columns = [pa.array(column) for column in zip_longest(*rows[1:])]
    pq.write_table(pa.Table.from_arrays(columns, names=rows[0]), content := io.BytesIO())
    return content.getvalue()


def build_json_objects(rows):
    """Return `rows`, the first of which is the header, as a JSON array of flat objects."""
    return json.dumps([dict(zip(rows[0], row, strict=True)) for row in rows[1:]]).encode()


BUILDERS_BY_SUFFIX = {
    "csv": build_csv,
    "tsv": lambda rows: build_csv(rows, "\t"),
    "xlsx": build_workbook,
    "parquet": build_parquet,
    "json": build_json_objects,
}


def read_table_file(directory, content, suffix="csv"):
    """Write `content` to a file with `suffix` in `directory`, and return its examples and invalid rows."""
    path = directory / f"facts.{suffix}"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_source(find_sources([str(path)])[0]))


def summarize_rows(items):
    """Return each example as `entity: predicate=object, ...`, and each invalid row as `line: message`."""
    return [
        f"{item.line}: {item.message}"
        if isinstance(item, InvalidRow)
        else f"{item.entity}: " + ", ".join(f"{fact.predicate}={fact.object}" for fact in item.facts)
        for item in items
    ]
