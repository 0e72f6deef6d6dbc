"""Match the names that users give clips and episodes to those of a corpus."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

import pandas as pd

from sep28k.errors import InputError, format_truncated_list
from sep28k.io import Table

#: The columns that are tried first for a clip's name. Any other column may hold it too.
CLIP_COLUMNS = {"clip_id": (), "clip": ("ClipId",), "show": (), "episode": ("EpId",)}

#: The number of rows by which the column of clip names is identified.
_SAMPLE_SIZE = 200
_LEADING_ZEROS = re.compile(r"(?<![^_])0+(?=\d+(?:_|$))")
_FILE_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{1,3}$")
_COPY_NUMBER = re.compile(r"( ?\(\d+\)){1,9}$")

type _Resolver = Callable[[str], str | None]


def normalize_clip_name(name: str) -> str:
    """Return a name without what copying changes: case, Unicode form and leading zeros."""
    return _LEADING_ZEROS.sub("", unicodedata.normalize("NFC", name).casefold())


class ClipNameIndex[T]:
    """Finds values that are named `Show_Episode[_Clip]` by the end of a file name or path."""

    def __init__(self, items: Iterable[tuple[str, T]]) -> None:
        self._values = {normalize_clip_name(name): value for name, value in items}
        self._lengths = sorted({key.count("_") + 1 for key in self._values}, reverse=True)

    def find(self, path: str) -> T | None:
        """Return the value for `path`. `Show/3/7.wav` and `Show_3_7 (1)` both name `Show_3_7`."""
        joined = path.replace("/", "_").replace("\\", "_").lower()
        stem = _FILE_SUFFIX.sub("", joined)
        for name in dict.fromkeys((stem, _COPY_NUMBER.sub("", stem), joined)):
            words = normalize_clip_name(name).split("_")
            for length in self._lengths:
                if (value := self._values.get("_".join(words[-length:]))) is not None:
                    return value
        return None


def match_clips(
    table: Table, clip_ids: Iterable[str], *, complete: bool = False, repeats: bool = False
) -> tuple[pd.Series, list[str]]:
    """Return each row's clip id or null, and the unknown names, which `complete` rejects."""
    resolve = _make_resolver(clip_ids)
    written = pd.concat(_read_clip_names(each, resolve)[0] for each in _split_by_file(table))
    ids = pd.Series([*map(resolve, written.tolist())], index=written.index, dtype="string")
    if complete:
        names = Table(table.path, written.to_frame("clip"))
        names.reject_rows(ids.isna(), "clip", "is not in the corpus")
        names.reject_rows(ids.duplicated() & (not repeats), "clip", "occurs twice")
    return ids, written[ids.isna()].tolist()


def find_clip_columns(table: Table, clip_ids: Iterable[str]) -> list[str]:
    """Return the columns from which `match_clips` reads the names of the clips."""
    resolve = _make_resolver(clip_ids)
    found = {_read_clip_names(each, resolve)[1] for each in _split_by_file(table)}
    return [column for column in table.cells if column in found or column in CLIP_COLUMNS]


def _make_resolver(clip_ids: Iterable[str]) -> _Resolver:
    """Return a function from a name to its clip id. An inexact name builds the index."""
    known = set(clip_ids)
    get_index = cache(lambda: ClipNameIndex((clip_id, clip_id) for clip_id in known))
    return cache(lambda name: name if name in known else get_index().find(name) if name else None)


def _split_by_file(table: Table) -> list[Table]:
    """Return a table for each joined file, since each may name its clips in another column."""
    if table.row_files is None:
        return [table]
    groups = table.cells.groupby(table.row_files, sort=False)
    return [replace(table, path=file, cells=c.loc[:, (c != "").any()]) for file, c in groups]


def _read_clip_names(table: Table, resolve: _Resolver) -> tuple[pd.Series, str]:
    """Return the names and their column: a `CLIP_COLUMNS` one, or the one naming most clips."""

    def resolve_sample(names: pd.Series) -> list[str | None]:
        return [*map(resolve, names.iloc[:: 1 + len(names) // _SAMPLE_SIZE].tolist())]

    named = {column: table.get_ids(column) for column in ("clip_id", "clip") if column in table}
    for column, names in named.items():
        if "show" in table and "episode" in table:
            prefixes = table.get_ids("show") + "_" + table.get_ids("episode") + "_"
            named[column] = names.mask(names.str.fullmatch("[0-9]+"), prefixes + names)
        if any(resolve_sample(named[column])):
            return named[column], column

    columns = [column for column in table.extra_columns if column in table]
    # R and pandas write row numbers without a name, and those may look like numbered clips.
    if "column 1" in columns and len(columns) > 1 and table.cells["column 1"].str.isdigit().all():
        columns.remove("column 1")
    samples = {column: resolve_sample(table.get_ids(column)) for column in columns}
    counts = {column: len(set(clips) - {None}) for column, clips in samples.items()}
    best_count = max(counts.values(), default=0)
    best = [column for column, count in counts.items() if count == best_count > 0]
    if any(samples[column] != samples[best[0]] for column in best):
        raise InputError(
            f"{table.path}: the columns {format_truncated_list(best)} name different clips; "
            "rename the one to use to clip_id."
        )
    if best and resolve(best[0]) and not re.fullmatch(r"column \d+", best[0]):
        raise InputError(f"{table.path}: the first row names a clip; put a header row above it.")
    if best:
        return table.get_ids(best[0]), best[0]
    for column, names in named.items():
        return names, column
    raise InputError(
        f"{table.path}: no column names clips of this corpus, by id or by file name. It needs a "
        f"column clip_id, or Show, EpId and ClipId. {table.describe_columns()}"
    )
