import io
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.table_files import build_parquet, read_table_file, summarize_rows


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([date(1952, 4, 3)]), ["03 April 1952"]),
        (pa.array([datetime(1952, 4, 3)], pa.timestamp("ns", "UTC")), ["03 April 1952"]),
        (pa.array([1.8], pa.float32()), ["1.8"]),
        (pa.array([2.0]), ["2"]),
        (pa.array([0]), ["0"]),
        (pa.array([Decimal("1.80")]), ["1.80"]),
        (pa.array([float("nan")]), []),
        (pa.array([["a; b", None, "c"]]), ["a; b", "c"]),
        (pa.array(["a"]).dictionary_encode(), ["a"]),
    ],
)
def test_typed_columns_are_formatted_as_text(tmp_path, column, expected):
    table = pa.table({"entity": ["A"], "job": ["poet"], "x": column, "__index_level_0__": [5]})
    pq.write_table(table, content := io.BytesIO())
    [example] = read_table_file(tmp_path, content.getvalue(), "parquet")
    assert [fact.object for fact in example.facts] == ["poet", *expected]


def test_missing_entity_column_yields_single_error(tmp_path):
    [error] = summarize_rows(
        read_table_file(tmp_path, build_parquet([["who", "job"], ["A", "poet"], ["B", "poet"]]), "parquet")
    )
    assert "needs a column named 'entity'" in error
