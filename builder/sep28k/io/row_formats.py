"""Parsers of delimited text and workbooks, in which the header row has to be found."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched, islice
from pathlib import Path
from statistics import multimode
from types import GeneratorType
from typing import NamedTuple, cast

import pyarrow as pa
lazy from python_calamine import CalamineError, CalamineWorkbook

from sep28k.errors import InputError, format_truncated_list
from sep28k.io import table_limits as limits

#: Of the separators that fit equally well the first wins, because a comma may be a decimal sign.
_SEPARATORS = "\t;|,"
_HEADER_SEARCH_ROWS = 30
_BATCH_CELLS = 500_000
_CLIP_PATTERN = re.compile(r"\d[_/\\]\d|\.(wav|flac|mp3|opus|ogg|m4a)$", re.IGNORECASE)
_NUMBER_PATTERN = re.compile(r"[-+.,\d]+")

type Row = Sequence[str]


class ExpectedHeader(NamedTuple):
    """`count_matches` counts a row's known column names; `fallback` names a file without any."""

    count_matches: Callable[[Row], int]
    fallback: Row


@dataclass(frozen=True)
class CellGrid:
    """Columns of text, with each row's number in the file.

    `short_rows` has the field count of each row that has fewer fields than the header.
    `array_loaders` load the columns of number lists that were not converted to text.
    """

    header: Row
    columns: Sequence[pa.Array | pa.ChunkedArray]
    row_numbers: Sequence[int]
    short_rows: Mapping[int, int] = field(default_factory=dict)
    array_loaders: Mapping[str, Callable[[], pa.ChunkedArray]] = field(default_factory=dict)


class _Header(NamedTuple):
    """A candidate header. The highest `rank` wins, and the data follows `row_number`."""

    rank: tuple[int, ...]
    row_number: int
    cells: Row


def parse_delimited(path: Path, content: bytes, expected: ExpectedHeader) -> CellGrid:
    """Parse UTF-8 text with the separator that gives the best header."""
    lines = [*io.StringIO(content[:100_000].decode("utf-8-sig", "replace"), newline="")]
    headers = {
        separator: _find_header(
            csv.reader(lines, delimiter=separator, skipinitialspace=True), expected
        )
        for separator in _SEPARATORS
    }
    separator, header = max(headers.items(), key=lambda item: item[1].rank)
    line_count = max(content.count(b"\n"), content.count(b"\r"))
    limits.check_shape(path, line_count - header.row_number, len(header.cells))
    limits.check_limit(path, content.count(separator.encode()), limits.MAX_CELLS, "cells")
    return _build_grid(path, header, _iterate_rows(path, content, separator, len(header.cells)))


def parse_workbook(path: Path, content: bytes, expected: ExpectedHeader) -> CellGrid:
    """Parse the sheet of an `.xlsx` file that has the most known column names."""
    sheets = {}
    try:
        _check_workbook_size(path, zipfile.ZipFile(io.BytesIO(content)))
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            sheets[name] = [
                [str(c).removesuffix(".0") if isinstance(c, float) else str(c) for c in row]
                for row in sheet.to_python(skip_empty_area=False)
            ]
    except (zipfile.BadZipFile, CalamineError) as error:
        raise InputError(f"{path}: this workbook cannot be read ({error}).") from error
    headers = {name: _find_header(rows, expected) for name, rows in sheets.items()}
    best_rank = max(header.rank[0] for header in headers.values())
    best = [name for name, header in headers.items() if header.rank[0] == best_rank]
    if len(best) > 1 and best_rank >= 0:
        names = format_truncated_list(best)
        raise InputError(f"{path}: has the sheets {names}; save the one to read on its own.")
    return _build_grid(path, headers[best[0]], sheets[best[0]])


def _check_workbook_size(path: Path, archive: zipfile.ZipFile) -> None:
    """Check the XML first: calamine allocates every cell up to the last, with its own text."""
    size = sum(member.file_size for member in archive.filelist)
    limits.check_limit(path, size, limits.MAX_WORKBOOK_BYTES, "bytes, unpacked, for a workbook")
    members = [archive.read(name) for name in archive.namelist() if name.endswith(".xml")]
    lengths = [len(text) for xml in members for text in re.split(rb"<(?:\w+:)?si\b", xml)[1:]]
    cell_count = text_size = 0
    for xml in members:
        height = width = 0
        for cell in re.finditer(rb""" r=["']([A-Z]{1,3})(\d+)["'][^>/]*>""", xml):
            column = sum((code - 64) * 26**power for power, code in enumerate(cell[1][::-1]))
            height, width = max(height, int(cell[2])), max(width, column)
        cell_count += height * width
        indices = map(int, re.findall(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d+)""", xml))
        text_size += sum(lengths[index] for index in indices if index < len(lengths))
    unit = "cells for a workbook; delete any stray cell far below or beside the table"
    limits.check_limit(path, cell_count, limits.MAX_WORKBOOK_CELLS, unit)
    limits.check_limit(path, text_size, limits.MAX_BYTES, "bytes, unpacked")


def _find_header(top_rows: Iterable[Row], expected: ExpectedHeader) -> _Header:
    """Return the row with the most known column names, or else the first as wide as the data."""
    numbered = enumerate(islice(top_rows, _HEADER_SEARCH_ROWS), 1)
    rows = {number: row for number, row in numbered if "".join(row).strip()}
    if not rows:
        return _Header((-1,), 0, ())
    widths = {n: max(i for i, c in enumerate(row, 1) if c.strip()) for n, row in rows.items()}
    width = max(multimode(widths.values()))
    first = next(number for number in rows if widths[number] >= width)

    def count_matches(number: int) -> int:
        # A value such as "block" does not make a row of data the header.
        data = (
            _CLIP_PATTERN.search(c) or _NUMBER_PATTERN.fullmatch(c.strip()) for c in rows[number]
        )
        return 0 if number != first and any(data) else expected.count_matches(rows[number])

    # A wrong separator finds one column, or splits the data but not the header above it.
    shape = (width > 1, -first, width)
    best = max(rows, key=lambda number: (count_matches(number), number == first))
    if count_matches(best) < 2:
        if len(rows[first]) == len(expected.fallback) and all(rows[first]):
            return _Header((1, *shape), first - 1, expected.fallback)
        if best == first and any(map(_CLIP_PATTERN.search, rows[first])):
            return _Header((0, *shape), first - 1, [""] * len(rows[first]))
    return _Header((count_matches(best), *shape), best, rows[best])


def _iterate_rows(path: Path, content: bytes, separator: str, width: int) -> Iterator[Row]:
    """Yield the rows, and raise at an unclosed quote, which would absorb the rows after it."""
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
    lines = cast(GeneratorType, (line for line in text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    row_number, line_count = 1, 0
    try:
        for row in reader:
            if reader.line_num > line_count + 1:
                row_lines = [line for line in separator.join(row).splitlines() if line.strip()]
                if len(row_lines) > 1 and all(n.count(separator) >= width - 1 for n in row_lines):
                    raise csv.Error
            if not lines.gi_suspended:  # The file ended inside the quotes.
                raise csv.Error
            yield row
            row_number, line_count = row_number + 1, reader.line_num
    except csv.Error as error:  # Also raised for a field past the module's limit of 128 kB.
        raise InputError(
            f'{path}, row {row_number}: a quote (") opens here and does not close, or the field '
            "is longer than 128 kB."
        ) from error


def _build_grid(path: Path, header: _Header, rows: Iterable[Row]) -> CellGrid:
    """Convert the non-empty rows below `header` to columns, a batch at a time."""
    if not (width := len(header.cells)):
        raise InputError(f"{path}: the file is empty.")
    row_numbers, short_rows = [], {}

    def iterate_padded_rows() -> Iterator[Row]:
        for number, row in islice(enumerate(rows, 1), header.row_number, None):
            if not "".join(row).strip():
                continue
            if len(row) < width:
                short_rows[number] = len(row)
            elif len(row) > width and "".join(row[width:]).strip():
                raise InputError(
                    f"{path}, row {number}: more fields than the header's {width}; "
                    "put quotes around values that contain the separator."
                )
            row_numbers.append(number)
            yield row if len(row) == width else [*row, *[""] * width][:width]

    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    for batch in batched(iterate_padded_rows(), 1 + _BATCH_CELLS // width, strict=False):
        for column, cells in zip(chunks, zip(*batch, strict=True), strict=True):
            column.append(pa.array(cells, pa.large_string()))
    columns = [pa.chunked_array(column, pa.large_string()) for column in chunks]
    return CellGrid(header.cells, columns, row_numbers, short_rows)
