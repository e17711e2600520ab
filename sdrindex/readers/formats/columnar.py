"""Read Parquet and Arrow files, the formats of Hugging Face data sets."""

from collections.abc import Iterator
from typing import IO, Any

from sdrindex.errors import import_extra
from sdrindex.readers.article import ReadOptions
from sdrindex.readers.files import InputStream
from sdrindex.readers.limits import MAX_RECORD_BYTES, MB, ParseError, make_size_error
from sdrindex.readers.records import NumberedRecords

_BATCH_ROWS = 1024


def read_columnar(stream: InputStream, options: ReadOptions) -> NumberedRecords:
    """Yield (row number, dict of column values) for each row of the Parquet or Arrow `stream`."""
    pyarrow, row_number = import_extra("pyarrow", "parquet"), 0
    with stream.open_seekable() as file:
        file.seek(0)
        try:
            for batch in _iter_record_batches(pyarrow, file, stream.head):
                batch.validate(full=True)  # Arrow does not check a file's offsets by default
                stream.bytes_read, names = max(stream.bytes_read, file.tell()), batch.schema.names
                for start in range(0, len(batch), _BATCH_ROWS):
                    columns = [_convert_column(pyarrow, column) for column in batch.slice(start, _BATCH_ROWS).columns]
                    for values in zip(*columns, strict=True):
                        yield (row_number := row_number + 1), dict(zip(names, values, strict=True))
        except MemoryError:
            raise make_size_error(row_number + 1) from None
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            format_name = "Parquet" if stream.head.startswith(b"PAR1") else "Arrow"
            cause = f"the {format_name} file is truncated or damaged ({str(error).strip()[:120]})"
            raise ParseError(cause, "download or copy it again", row_number + 1) from error


def _iter_record_batches(pyarrow: Any, file: IO[bytes], head: bytes) -> Iterator[Any]:
    """Yield the record batches of `file`, whose first bytes `head` mark an Arrow file, an Arrow stream or Parquet."""
    if head.startswith(b"ARROW1"):
        reader = pyarrow.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))
    elif not head.startswith(b"PAR1"):
        yield from pyarrow.ipc.open_stream(file)
    else:
        reader = import_extra("pyarrow.parquet", "parquet").ParquetFile(file, buffer_size=MB, pre_buffer=False)
        for index, group in enumerate(map(reader.metadata.row_group, range(reader.num_row_groups))):
            if (row_bytes := group.total_byte_size // max(group.num_rows, 1) + 1) > MAX_RECORD_BYTES:
                raise make_size_error()
            yield from reader.iter_batches(min(_BATCH_ROWS, 4 * MB // row_bytes + 1), [index], use_threads=False)


def _convert_column(pyarrow: Any, column: Any) -> list[Any]:
    """Return an Arrow `column` as Python values. A time that Python cannot represent becomes a string."""
    try:
        return list(column.to_pylist())
    except ValueError, OverflowError:  # finer than microseconds, or outside the years 1 to 9999
        if len(column) > 1:
            return [_convert_column(pyarrow, column.slice(index, 1))[0] for index in range(len(column))]
        return list(column.cast(_replace_temporal_types(pyarrow, column.type)).to_pylist())


def _replace_temporal_types(pyarrow: Any, data_type: Any) -> Any:
    """Return the Arrow `data_type` with each date or time type, also inside structs and lists, replaced by string."""
    if pyarrow.types.is_struct(data_type):
        return pyarrow.struct([(field.name, _replace_temporal_types(pyarrow, field.type)) for field in data_type])
    if pyarrow.types.is_list(data_type) or pyarrow.types.is_large_list(data_type):
        return pyarrow.large_list(_replace_temporal_types(pyarrow, data_type.value_type))
    return pyarrow.string() if pyarrow.types.is_temporal(data_type) else data_type
