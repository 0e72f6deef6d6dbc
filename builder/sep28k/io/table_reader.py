"""The one reader of tables: a file, a data frame, or several files that are joined."""

import os
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sep28k.errors import InputError, format_truncated_list
from sep28k.io import table_limits as limits
from sep28k.io.parts import find_part_word, parse_part_name
from sep28k.io.row_formats import ExpectedHeader
from sep28k.io.table_formats import TABLE_SUFFIXES, convert_frame, read_grid
from sep28k.io.tables import Table, normalize_column_name

#: A file, a directory of files, or a data frame.
type TableLike = str | os.PathLike[str] | pd.DataFrame
#: Our name for each expected column, and its aliases in order of preference. Names match
#: whatever their case, spaces and punctuation.
type Columns = Mapping[str, Sequence[str]]

MAX_FILES = 1_000


def read_table(
    source: TableLike | Sequence[str | os.PathLike[str]],
    columns: Columns,
    *,
    required: Collection[str] = (),
    headerless: Sequence[str] = (),
) -> Table:
    """Read delimited text, JSON, Parquet, `.xlsx` or a data frame, without title or empty rows."""
    if isinstance(source, pd.DataFrame):
        return _read_single_table(source, columns, required, headerless)
    path, files, notes = _list_files(source)
    tables, size = [], 0
    for file in files:
        table = _read_single_table(file, columns, required, headerless)
        if len(files) == 1:
            return table
        tables.append(table)
        size += table.cells.memory_usage().sum()
        limits.check_limit(path, size, limits.MAX_BYTES, "bytes, unpacked")
    return _join_tables(path, tables, notes)


def _list_files(source: object) -> tuple[Path, list[Path], tuple[str, ...]]:
    """Return a name for `source`, its tables, and a note on those that are skipped."""
    if isinstance(source, list | tuple) and source:
        files = [Path(file).expanduser() for file in source]
        return Path("+".join(file.name for file in files)), files, ()
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A table is a file, a directory or a data frame, not {source!r:.40}.")
    if not (path := Path(source).expanduser()).is_dir():
        return path, [path], ()
    directories = [path, *(child for child in path.iterdir() if parse_part_name(child.name))]
    files = sorted(
        file
        for directory in directories
        for file in directory.glob("[!.~]*")
        if file.suffix.lower() in TABLE_SUFFIXES
    )
    if not files:
        raise InputError(f"{path}: this directory has no table ({', '.join(TABLE_SUFFIXES)}).")
    limits.check_limit(path, len(files), MAX_FILES, "files")
    named = [file for file in files if find_part_word(file.relative_to(path))]
    if len(named) < 2 or named == files:
        return path, files, ()
    skipped = format_truncated_list([file.name for file in files if file not in named])
    return path, named, (f"Not read, as their names are those of no split: {skipped}.",)


def _join_tables(path: Path, tables: list[Table], notes: tuple[str, ...]) -> Table:
    """Concatenate the rows of several files. A column that a file lacks is empty there."""
    files = [table.path for table in tables]
    # A directory that all the files share, such as test_data/, is not the name of a part.
    root = Path(os.path.commonpath([file.absolute().parent for file in files]))
    names = [file.absolute().relative_to(root) for file in files]
    parts = [find_part_word(name) or name.name.partition(".")[0] for name in names]
    folds = [re.findall(r"fold[-_ ]?\d+", str(name).lower()) for name in names]
    outer_folds = {f[0] for f, part in zip(folds, parts, strict=True) if f and part not in f}
    if len(outer_folds) > 1:
        raise InputError(f"{path}: these are the parts of several folds; give one fold's files.")
    spellings: dict[str, str] = {}
    frames = []
    for table, name in zip(tables, names, strict=True):
        renamed = {c: spellings.setdefault(c.casefold(), c) for c in table.extra_columns}
        has_collision = len({*renamed.values()}) < len(renamed)
        frame = table.cells if has_collision else table.cells.rename(columns=renamed)
        frames.append(frame.set_axis(frame.index.astype("string") + f" of {name}"))
    limits.check_shape(path, sum(map(len, frames)), len({c for frame in frames for c in frame}))
    cells = pd.concat(frames).astype("string").fillna("")
    if not cells.index.is_unique:
        raise InputError(f"{path}: a file is given twice.")
    original_names = {k: v for table in reversed(tables) for k, v in table.original_names.items()}
    extras = [column for column in cells if column not in original_names]
    row_files, row_parts = (
        values.repeat([*map(len, frames)]).set_axis(cells.index)
        for values in (pd.Series(files), pd.Series(parts, dtype="string"))
    )
    return Table(path, cells, original_names, extras, tuple(files), row_files, row_parts, notes)


def _read_single_table(
    source: Path | pd.DataFrame,
    columns: Columns,
    required: Collection[str],
    headerless: Sequence[str],
) -> Table:
    """Read one file or data frame. `headerless` names the columns of a file without a header."""
    if isinstance(source, pd.DataFrame):
        grid = convert_frame(path := Path("data frame"), source)
    else:
        known = {normalize_column_name(n): key for key in columns for n in (key, *columns[key])}

        def count_matches(row: Sequence[str]) -> int:
            return len({known.get(normalize_column_name(name)) for name in row} - {None})

        grid = read_grid(path := source, ExpectedHeader(count_matches, headerless))
    header = [
        unicodedata.normalize("NFC", name).strip() or f"column {number}"
        for number, name in enumerate(grid.header, 1)
    ]
    keys = _match_columns(path, header, columns)
    for number, field_count in grid.short_rows.items():
        if field_count <= max(keys, default=0):
            raise InputError(
                f"{path}, row {number}: {field_count} fields where the header has {len(header)}."
            )
    cells: dict[str, pd.arrays.ArrowStringArray] = {}
    for index, name in enumerate(header):
        unique_name = f"{name} (column {index + 1})" if name in cells or name in columns else name
        cells[keys.get(index, unique_name)] = _clean_cells(grid.columns[index])
    table = Table(
        path,
        pd.DataFrame(cells, index=pd.Index(grid.row_numbers)),
        {key: header[index] for index, key in keys.items()},
        [name for name in cells if name not in columns],
        () if isinstance(source, pd.DataFrame) else (path,),
        array_loaders=grid.array_loaders,
    )
    if missing := [key for key in required if key not in table]:
        names = ", ".join(" or ".join(dict.fromkeys([*columns[key][:1], key])) for key in missing)
        raise InputError(
            f"{path}: the header row lacks these columns: {names}. {table.describe_columns()}"
        )
    if not len(table):
        raise InputError(f"{path}: the table has no rows. {table.describe_columns()}")
    return table


def _match_columns(path: Path, header: Sequence[str], columns: Columns) -> dict[int, str]:
    """Map the index of each expected column in `header` to our name for it."""
    keys: dict[int, str] = {}
    aliases = [(alias, key) for key in columns for alias in (key, *columns[key])]
    # Exact names come first, since punctuation alone distinguishes clip_id from ClipId.
    exact_names = {alias.casefold() for alias, _ in aliases}
    normalized = [normalize_column_name(name) for name in header]
    for alias, key in aliases:
        loose_alias = normalize_column_name(alias)
        found = [
            index
            for index, name in enumerate(header)
            if normalized[index] == loose_alias
            and (name.casefold() == alias.casefold() or name.casefold() not in exact_names)
        ]
        if len(found) > 1:
            raise InputError(f"{path}: the column {header[found[0]]!r} occurs twice.")
        if found and key not in keys.values():
            keys.setdefault(found[0], key)
    return keys


def _clean_cells(column: pa.Array | pa.ChunkedArray) -> pd.arrays.ArrowStringArray:
    """Normalise Unicode, and strip spaces and the apostrophe that escapes a spreadsheet formula."""
    column = column.fill_null("")
    if not pc.all(pc.string_is_ascii(column), min_count=0).as_py():
        text = pd.Series(pd.arrays.ArrowStringArray(column)).str.normalize("NFC")
        column = pa.array(text.str.replace("\xa0", " "), pa.large_string())
    column = pc.utf8_trim_whitespace(column)
    if pc.any(pc.starts_with(column, "'")).as_py():
        column = pc.replace_substring_regex(column, r"^'([=+\-@])", r"\1")
    return pd.arrays.ArrowStringArray(column)
