"""Reader for Parquet files of records, outputs or tabular facts."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from xf2t.data.limits import MAX_RECORD_SIZE, LimitExceededError, check_size
from xf2t.data.parsing.records import has_record_keys
from xf2t.data.records import InvalidRow
from xf2t.data.tabular.header import TableRow, get_nonempty_cells, try_parse_header
from xf2t.errors import UserError

_MAX_BATCH_ROWS = 4096


def read_parquet_rows(file_name: str, stream: IO[bytes]) -> Iterator[TableRow | tuple[int, Any] | InvalidRow]:
    """Yield each row of `stream`: (row number, dict) if it has record columns, and otherwise a `TableRow`."""
    row_number = 0
    try:
        file = pq.ParquetFile(stream)
        column_names = file.schema_arrow.names
        header = (
            None
            if has_record_keys(column_names)
            else try_parse_header(file_name, 1, get_nonempty_cells(enumerate(column_names)))
        )
        if isinstance(header, InvalidRow):
            yield header
            return
        for batch in file.iter_batches(_choose_batch_size(file.metadata)):
            for values in zip(*map(_convert_column, batch.columns), strict=True):
                row_number += 1
                if header is None:
                    yield row_number, dict(zip(column_names, values, strict=True))
                elif cells := get_nonempty_cells(enumerate(values)):
                    yield TableRow(file_name, row_number, header, cells)
    except LimitExceededError as error:
        yield InvalidRow.from_fatal_error(file_name, row_number + 1, str(error))
    except (pa.ArrowException, ValueError, OverflowError, KeyError) as error:
        raise UserError(
            f"{file_name} is not a whole Parquet file, or has a value that cannot be read: {error}"
        ) from None


def _choose_batch_size(metadata: pq.FileMetaData) -> int:
    """Return the number of rows per batch whose average total size is at most `MAX_RECORD_SIZE`."""
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    row_size = max(
        (group.total_byte_size // group.num_rows for group in row_groups if group.num_rows), default=0
    )
    check_size(row_size)
    return min(_MAX_BATCH_ROWS, MAX_RECORD_SIZE // max(row_size, 1))


def _convert_column(column: pa.Array) -> list[Any]:
    """Return the values of `column` as Python objects."""
    # Cast directly to float64, a height of 1.8 would be 1.7999999523.
    if pa.types.is_float32(column.type):
        column = column.cast(pa.string()).cast(pa.float64())
    # For nanoseconds, pyarrow would import pandas, which is slow.
    if pa.types.is_timestamp(column.type) and column.type.unit == "ns":
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return column.to_pylist(maps_as_pydicts="strict")
