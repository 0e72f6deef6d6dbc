"""Size limits of a table. Each reader checks them before it allocates the memory."""

from pathlib import Path

from sep28k.errors import InputError

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 50_000_000
#: Workbooks and JSON take far more memory and time for each cell than the other formats.
MAX_WORKBOOK_BYTES = 100_000_000
MAX_WORKBOOK_CELLS = 10_000_000
JSON_LIMITS = (
    (b"{", MAX_ROWS, "objects"),
    (b"[", MAX_ROWS, "arrays"),
    (b":", 10_000_000, "keys"),
    (b",", 25_000_000, "values"),
)
#: The numbers in one Parquet column of lists, which is loaded only on request.
MAX_ARRAY_VALUES = 4_000_000_000


def check_limit(path: Path, count: int, limit: int, unit: str) -> None:
    """Raise `InputError` if `count` exceeds `limit`."""
    if count > limit:
        raise InputError(f"{path}: larger than the limit of {limit:,} {unit}.")


def check_shape(path: Path, row_count: int, column_count: int) -> None:
    """Raise `InputError` if a table has too many rows, columns or cells."""
    check_limit(path, row_count, MAX_ROWS, "rows")
    check_limit(path, column_count, MAX_COLUMNS, "columns")
    check_limit(path, row_count * column_count, MAX_CELLS, "cells")
