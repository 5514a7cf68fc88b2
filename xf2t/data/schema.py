"""Conversion of examples and outputs to and from Arrow tables, with explicit schemas."""

import dataclasses
from collections.abc import Iterable, Mapping
from itertools import accumulate, chain, pairwise
from typing import Any

import pyarrow as pa

from xf2t.data.records import Example, Fact, Flag, Output, Sentence

_FACT_TYPE = pa.struct(
    {
        "predicate": pa.string(),
        "object": pa.string(),
        "qualifiers": pa.list_(pa.list_(pa.string())),
        "backward": pa.bool_(),
        "statement": pa.string(),
    }
)
_SENTENCE_TYPE = pa.struct({"text": pa.string(), "facts": pa.list_(pa.int32())})
_FLAG_TYPE = pa.struct({"kind": pa.string(), "fact": pa.int32(), "words": pa.string()})
_VERIFIED_SENTENCE_TYPE = pa.struct(
    [*_SENTENCE_TYPE, ("support", pa.float64()), ("flags", pa.list_(_FLAG_TYPE))]
)
_RECORD_TYPE_BY_COLUMN: dict[str, type] = {"facts": Fact, "sentences": Sentence, "flags": Flag}

EXAMPLE_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "entity": pa.string(),
        "facts": pa.list_(_FACT_TYPE),
        "language": pa.string(),
        "names": pa.map_(pa.string(), pa.string()),
        "qid": pa.string(),
        "text": pa.string(),
        "sentences": pa.list_(_SENTENCE_TYPE),
        "translation": pa.string(),
        "section": pa.string(),
        "position": pa.int32(),
        "scores": pa.map_(pa.string(), pa.float64()),
        "split": pa.string(),
    }
)
OUTPUT_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "language": pa.string(),
        "entity": pa.string(),
        "text": pa.string(),
        "sentences": pa.list_(_VERIFIED_SENTENCE_TYPE),
        "facts": pa.list_(_FACT_TYPE),
        "left_out": pa.list_(pa.int32()),
    }
)


def examples_to_table(examples: Iterable[Example]) -> pa.Table:
    """Return `examples` as a table with `EXAMPLE_SCHEMA`."""
    return _build_table(list(examples), EXAMPLE_SCHEMA)


def examples_from_table(table: pa.Table) -> list[Example]:
    """Return an example for each row of `table`. Columns are matched to fields by name."""
    return _read_records(table, Example)


def outputs_to_table(outputs: Iterable[Output]) -> pa.Table:
    """Return `outputs` as a table with `OUTPUT_SCHEMA`."""
    return _build_table(list(outputs), OUTPUT_SCHEMA)


def outputs_from_table(table: pa.Table) -> list[Output]:
    """Return an output for each row of `table`. Columns are matched to fields by name."""
    return _read_records(table, Output)


def _read_records[Record](table: pa.Table, record_type: type[Record]) -> list[Record]:
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    return _build_records(record_type, columns, len(table))


def _build_records(record_type: type, columns: Mapping[str, pa.Array], row_count: int) -> list[Any]:
    """Return `row_count` instances of the dataclass `record_type`, from `columns` by field name.

    A field without a column takes its default, so older tables still load. Other columns are ignored.
    """
    arguments = []
    for field in dataclasses.fields(record_type):
        if field.name in columns:
            arguments.append(_array_to_values(columns[field.name], field.name))
        elif field.default is not dataclasses.MISSING:
            arguments.append([field.default] * row_count)
        elif field.default_factory is not dataclasses.MISSING:
            arguments.append([field.default_factory() for _ in range(row_count)])
        else:
            raise ValueError(
                f"{record_type.__name__} requires the column '{field.name}'. Found: {', '.join(columns)}."
            )
    return list(map(record_type, *arguments))


def _build_table(records: list[Any], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays(_build_columns(records, schema), schema=schema)


def _build_columns(records: list[Any], fields: Iterable[pa.Field]) -> list[pa.Array]:
    return [_build_array([getattr(record, field.name) for record in records], field.type) for field in fields]


def _build_array(values: list[Any], data_type: pa.DataType) -> pa.Array:
    if not (pa.types.is_list(data_type) and pa.types.is_struct(data_type.value_type)):
        return pa.array(values, data_type)
    fields = list(data_type.value_type)
    items = pa.StructArray.from_arrays(_build_columns(list(chain(*values)), fields), fields=fields)
    return pa.ListArray.from_arrays(pa.array(accumulate(map(len, values), initial=0), pa.int32()), items)


def _array_to_values(array: pa.Array, column_name: str) -> list[Any]:
    """Return the Python value of each row of `array`.

    Leaf columns are converted in one call and then sliced into rows, which avoids a dict per fact.
    """
    if len(array) == 0:
        return []
    if pa.types.is_struct(array.type):
        columns = dict(zip(array.type.names, array.flatten(), strict=True))
        return _build_records(_RECORD_TYPE_BY_COLUMN[column_name], columns, len(array))
    if not pa.types.is_nested(array.type):
        return array.to_numpy(zero_copy_only=False).tolist() if not array.null_count else array.to_pylist()
    offsets = array.offsets.to_numpy()
    flat = array.values[offsets[0] : offsets[-1]]
    bounds = pairwise((offsets - offsets[0]).tolist())
    if pa.types.is_map(array.type):
        pairs = list(zip(*(_array_to_values(child, column_name) for child in flat.flatten()), strict=True))
        return [dict(pairs[start:end]) for start, end in bounds]
    items = tuple(_array_to_values(flat, column_name))
    return [items[start:end] for start, end in bounds]
