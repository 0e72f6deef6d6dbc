"""Convert a file in any accepted format, or a data frame, to a grid of text."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sep28k.errors import InputError
from sep28k.io import table_limits as limits
from sep28k.io.row_formats import CellGrid, ExpectedHeader, parse_delimited, parse_workbook

_NON_SPACE = re.compile(r"\S")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
#: The suffixes by which a table is recognised in a directory.
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".gz", *_JSON_SUFFIXES)


def read_grid(path: Path, expected: ExpectedHeader) -> CellGrid:
    """Read a file with the parser for its format."""
    name, buffer = path.name.lower(), io.BytesIO()
    try:
        with gzip.open(path) if name.endswith(".gz") else path.open("rb") as file:
            if file.peek(4).startswith(b"PAR1") and path.is_file() and not name.endswith(".gz"):
                return _read_parquet(path)
            while buffer.write(file.read(1 << 22)):
                limits.check_limit(path, buffer.tell(), limits.MAX_BYTES, "bytes, unpacked")
    except pa.ArrowException as error:
        raise InputError(f"{path}: this Parquet file cannot be read ({error}).") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}.") from error
    name, content = name.removesuffix(".gz"), buffer.getvalue()
    if name.endswith(".xlsx"):
        return parse_workbook(path, content, expected)
    try:
        if not content.isascii():
            content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, row {line}: not UTF-8 text; save it as 'CSV UTF-8', or as .xlsx."
        ) from error
    parse = _parse_json if name.endswith(_JSON_SUFFIXES) else parse_delimited
    return parse(path, content, expected)


def convert_frame(path: Path, frame: pd.DataFrame) -> CellGrid:
    """Convert a data frame. Its index counts as a column, unless it only numbers the rows."""
    limits.check_shape(path, *frame.shape)
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    cells = (c.map(_format_value) if c.dtype == object else c for _, c in frame.items())
    columns = [pa.array(column.astype("string"), pa.large_string()) for column in cells]
    return CellGrid([*map(str, frame.columns)], columns, range(1, len(frame) + 1))


def _format_value(value: Any) -> str:
    """Return a value as a cell's text: a list as JSON, and a null as empty."""
    if isinstance(value, list | tuple | np.ndarray):
        return json.dumps(value, ensure_ascii=False, default=lambda array: array.tolist())
    return "" if value is None or value is pd.NA else str(value)


def _read_parquet(path: Path) -> CellGrid:
    """Read the scalars and lists of text. Other columns, such as audio, stay on disk."""
    metadata = pq.read_metadata(path)
    limits.check_shape(path, metadata.num_rows, metadata.num_columns)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    # A dictionary stores a repeated text once, so the expanded size can be computed first.
    delta_encoded = {c.path_in_schema for c in chunks if "DELTA" in "".join(c.encodings)}
    file = pq.ParquetFile(path, read_dictionary={c.path_in_schema for c in chunks} - delta_encoded)

    def load_columns(names: list[str], byte_limit: int, value_limit: int) -> pa.Table:
        prefixes = tuple(f"{name}." for name in names)
        selected = [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(prefixes)]
        size = sum(chunk.total_uncompressed_size for chunk in selected)
        limits.check_limit(path, size, byte_limit, "bytes, unpacked")
        limits.check_limit(path, sum(c.num_values for c in selected), value_limit, "values")
        return _flatten_structs(file.read(names))

    def load_array(name: str) -> pa.ChunkedArray:
        return load_columns([name], 4 * limits.MAX_ARRAY_VALUES, limits.MAX_ARRAY_VALUES)[0]

    schema = _flatten_structs(file.schema_arrow.empty_table()).schema
    leaf_types = {field.name: str(field.type) for field in schema}
    skipped = {
        name
        for name, dtype in leaf_types.items()
        if "binary" in dtype or "struct" in dtype or ("list<" in dtype and "string" not in dtype)
    }
    names = [name for name in leaf_types if name not in skipped]
    table = load_columns(names, limits.MAX_BYTES, limits.MAX_CELLS)
    size = sum(_count_text_bytes(chunk) for column in table for chunk in column.chunks)
    limits.check_limit(path, size, limits.MAX_BYTES, "bytes, unpacked")
    columns = [
        pa.repeat(pa.scalar("<array>", pa.large_string()), metadata.num_rows)
        if field.name in skipped
        else _cast_to_text(table[table.column_names.index(field.name)])
        for field in schema
    ]
    loaders = {name: partial(load_array, name) for name in skipped if "list<" in leaf_types[name]}
    return CellGrid(schema.names, columns, range(1, metadata.num_rows + 1), {}, loaders)


def _flatten_structs(table: pa.Table) -> pa.Table:
    """Replace each struct column by its fields, named `column.field`."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _count_text_bytes(array: pa.Array) -> int:
    """Return the size that dictionary-encoded text will have when it is expanded."""
    while pa.types.is_nested(array.type):
        array = array.values
    if not pa.types.is_dictionary(array.type) or "string" not in str(array.type):
        return 0
    return pc.sum(pc.binary_length(array.dictionary).take(array.indices), min_count=0).as_py()


def _cast_to_text(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Cast a Parquet column to text, with lists as JSON."""
    if pa.types.is_nested(column.type):
        return pa.array(map(_format_value, column.to_pylist()), pa.large_string())
    return column.cast(pa.large_string())


def _parse_json(path: Path, content: bytes, expected: ExpectedHeader) -> CellGrid:
    """Parse JSON or JSON Lines. A nested object gives columns named `column.key`."""
    for marker, limit, unit in limits.JSON_LIMITS:
        limits.check_limit(path, content.count(marker), limit, f"{unit} for JSON")
    try:
        documents = dict(_iterate_documents(content.decode("utf-8-sig")))
        if len(documents) == 1:
            documents = dict(enumerate(_list_records(path, documents.popitem()[1], expected), 1))
        limits.check_shape(path, len(documents), 1)
        rows = [dict(_flatten_record(record)) for record in documents.values()]
    except InputError:
        raise
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: not a JSON table ({error}).") from error
    if not (header := [*dict.fromkeys(key for row in rows for key in row)]):
        raise InputError(f"{path}: the file is empty.")
    limits.check_shape(path, len(rows), len(header))
    columns = [pa.array([row.get(key) for row in rows], pa.large_string()) for key in header]
    return CellGrid(header, columns, list(documents))


def _iterate_documents(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each top-level JSON value with its line number."""
    decoder, line_number, end = json.JSONDecoder(), 0, 0
    while start := _NON_SPACE.search(text, end):
        line_number += max(1, text.count("\n", end, start.start()) + (not end))
        if end and start[0] != "{":
            raise ValueError(f"row {line_number}: not a JSON object")
        data, end = decoder.raw_decode(text, start.start())
        yield line_number, data


def _list_records(path: Path, data: Any, expected: ExpectedHeader) -> list[dict[str, Any]]:
    """Return the rows of an array, or of an object that is keyed by clip or by column."""
    if isinstance(data, list):
        return [item if isinstance(item, dict) else {"value": item} for item in data]
    match [value for value in data.values() if isinstance(value, dict | list)]:
        case [[dict(), *_] as records] if not expected.count_matches(list(data)):
            return _list_records(path, records, expected)  # As in {"version": 1, "data": [...]}.
    if ".json" in map(str.lower, path.suffixes) and not expected.count_matches(list(data)):
        records = _list_records(path, list(data.values()), expected)
        return [{"clip_id": key} | record for key, record in zip(data, records, strict=True)]
    if all(isinstance(value, dict | list) for value in data.values()):
        limits.check_shape(path, max(map(len, data.values()), default=0), len(data))
        return pd.DataFrame(data, dtype=object).to_dict("records")
    return [data]


def _flatten_record(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the column name and text of each value in nested objects."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{key}.")
        else:
            yield prefix + key, _format_value(value)
