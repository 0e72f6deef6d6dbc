"""Read a user's own split: a table with a column of parts, or files whose names give the parts."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from sep28k.corpus import CLIP_COLUMNS, SPLIT_COLUMNS, match_clips
from sep28k.errors import InputError, format_truncated_list
from sep28k.io import (
    Table,
    TableLike,
    normalize_column_name,
    normalize_part_names,
    parse_part_name,
    read_table,
)
from sep28k.partitions import PART_NAMES
from sep28k.release import Release
from sep28k.splits.split import Split

logger = logging.getLogger(__name__)

MAX_PARTS = 1_000


def read_split(
    source: TableLike | Sequence[str | Path], release: Release, column: str | None
) -> Split:
    """Read a split of the clips of `release`. `column` names the column of parts."""
    clips = release.read_all_rows()
    clip_ids = clips["clip_id"].to_pylist()
    table = read_table(source, CLIP_COLUMNS | dict.fromkeys(SPLIT_COLUMNS, ()))
    ids, _ = match_clips(table, clip_ids, complete=True, repeats=True)
    notes = list(table.notes)
    rows = pd.DataFrame({"clip_id": ids, "part": _read_parts(table, column, notes)}).dropna()
    if len(rows) < len(table):
        notes.append(f"Rows without a split, which are left out: {len(table) - len(rows):,}.")
    if (clip_count := rows["clip_id"].nunique()) < len(rows):
        notes.append(f"{len(rows):,} rows name {clip_count:,} clips; each counts once in a split.")

    # A clip that is listed in two parts stays in both, for the audit to find.
    members = dict(list(rows.drop_duplicates().groupby("part", sort=False)["clip_id"]))
    standard_names, index = normalize_part_names(members), pd.Index(clip_ids)
    if table.parts is not None:
        ranks = {name: (*PART_NAMES, part).index(part) for name, part in standard_names.items()}
        members = {name: members[name] for name in sorted(members, key=ranks.__getitem__)}
    name = table.path.resolve().name if table.path.is_dir() else table.path.name
    for note in notes:
        logger.warning("%s: %s", name, note)
    return Split.from_parts(
        name,
        release,
        {standard_names[part]: clips.take(index.get_indexer(ids)) for part, ids in members.items()},
        is_user_defined=True,
        files=table.files,
        notes=tuple(notes),
        original_part_names={standard: part for part, standard in standard_names.items()},
    )


def _read_parts(table: Table, column: str | None, notes: list[str]) -> pd.Series:
    """Return each row's part as the user wrote it, or null."""
    if column is None and table.parts is not None:
        has_part_names = any(map(parse_part_name, table.parts.unique()))
        if has_part_names or not any(name in table for name in SPLIT_COLUMNS):
            return table.parts
    key = table.find_column(column) if column else _find_part_column(table, notes)
    parts = table.get_names(key).str.lower()
    numbers = pd.to_numeric(parts, errors="coerce")
    is_fold = (numbers % 1 == 0).fillna(False)
    parts = parts.mask(is_fold, numbers[is_fold].map("{:.0f}".format))
    if is_fold.any():
        is_named = parts.map(parse_part_name, na_action="ignore").notna()
        table.reject_rows(parts.notna() & ~is_fold & ~is_named, key, "is not a fold's number")
    spellings = {part: normalize_column_name(part) for part in parts.dropna().unique()}
    parts = parts.replace({part: name for part, name in spellings.items() if name in PART_NAMES})
    if not 2 <= (count := parts.nunique()) <= MAX_PARTS:
        raise InputError(
            f"{table.path}: {table.get_original_name(key)} has {count:,} values; expected 2 to "
            f"{MAX_PARTS:,} splits."
        )
    return parts


def _find_part_column(table: Table, notes: list[str]) -> str:
    """Return the first of `SPLIT_COLUMNS`, or else the only column that holds names of parts."""

    def has_part_names(column: str) -> bool:
        values = table.get_text(column).dropna().unique()
        return len(values) <= MAX_PARTS and len({*map(parse_part_name, values)} - {None}) > 1

    documented = [column for column in SPLIT_COLUMNS if column in table]
    by_values = list(filter(has_part_names, table.extra_columns))
    if not documented and len(by_values) != 1:
        cause = f"{format_truncated_list(by_values)} all hold" if by_values else "no column holds"
        raise InputError(
            f"{table.path}: {cause} splits; call one split, or name it with --column. With a file "
            f"for each split, give them all or their directory. {table.describe_columns()}"
        )
    similar = [c for c in table.extra_columns if re.search("(?i)split|fold(?!er)|partition", c)]
    key, *others = dict.fromkeys([*documented, *by_values, *similar])
    if others:
        unread = format_truncated_list([table.get_original_name(column) for column in others])
        notes.append(
            f"Read the column {table.get_original_name(key)}, not {unread}; --column names another."
        )
    return key
