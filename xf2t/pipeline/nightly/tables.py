"""The Arrow schemas of a snapshot's `index/`, `failures/` and `changes/`, and functions on such tables."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

INDEX_SCHEMA = pa.schema(
    {
        "key": pa.int64(),
        "id": pa.string(),
        "languages": pa.list_(pa.string()),
        **dict.fromkeys(("recipe", "content", "form", "refused", "problem"), pa.string()),
    }
)
"""The stored names of the fields of `IndexEntry`, in the same order."""
FAILURES_SCHEMA = pa.schema(
    {"id": pa.string(), "place": pa.string(), "reason": pa.string(), "kept": pa.bool_()}
)
"""A quarantined record's id, source location and error, and whether its previous outputs are retained."""
CHANGES_SCHEMA = pa.schema(dict.fromkeys(("id", "language", "entity", "old", "new"), pa.string()))


def rows_to_table(rows: Sequence[tuple[object, ...]], schema: pa.Schema) -> pa.Table:
    """Return a table of `rows`, whose values are in the column order of `schema`."""
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()


def table_to_rows(table: pa.Table, *columns: str) -> list[tuple[str, ...]]:
    """Return one tuple per row of `table`, with the values of `columns`."""
    return list(zip(*(table[column].to_numpy().tolist() for column in columns), strict=True))


def build_id_mask(table: pa.Table, ids: Collection[str]) -> pa.ChunkedArray:
    """Return a boolean mask of the rows of `table` whose id is in `ids`."""
    return pc.is_in(table["id"], pa.array(list(ids), pa.string()))


def diff_outputs(old_outputs: pa.Table, new_outputs: pa.Table) -> pa.Table:
    """Return a `CHANGES_SCHEMA` row for each id whose text differs between two tables of one language."""
    tables = old_outputs, new_outputs
    old_texts, new_texts = (
        {row[0]: row[1] for row in table_to_rows(table, "id", "text")} for table in tables
    )
    labels = {row[0]: row for table in tables for row in table_to_rows(table, "id", "language", "entity")}
    changed_ids = (id for id in sorted(labels) if old_texts.get(id) != new_texts.get(id))
    rows = [(*labels[id], old_texts.get(id), new_texts.get(id)) for id in changed_ids]
    return rows_to_table(rows, CHANGES_SCHEMA)
