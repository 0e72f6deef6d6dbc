"""Read each clip's name, show, episode and offsets from a table."""

import re
from dataclasses import dataclass, replace

import pandas as pd

from sep28k.corpus.labels import (
    MAX_CLIP_SECONDS,
    MEDIA_SUFFIXES,
    MIN_CLIP_SECONDS,
    SAMPLE_RATE,
    UNKNOWN_SHOW,
)
from sep28k.corpus.names import ClipNameIndex, normalize_clip_name
from sep28k.corpus.votes import convert_to_snake_case
from sep28k.errors import InputError
from sep28k.io import Table, parse_part_name

MAX_EPISODE_HOURS = 24

METADATA_COLUMNS = {
    "clip": ("ClipId",),
    "clip_id": (),
    "file": ("filename", "filepath", "path", "wav", "audio_file", "audio_path", "audio"),
    "id": ("segment_id",),
    "show": ("Show",),
    "episode": ("EpId",),
    "recording": ("recording_id",),
    "start": ("Start", "begin"),
    "stop": ("Stop", "end"),
    "start_seconds": ("start_time", "start_sec", "start_s", "start_time_s", "begin_time_s"),
    "stop_seconds": (
        *("end_seconds", "stop_time", "end_time", "stop_sec", "end_sec", "stop_s", "end_s"),
        *("stop_time_s", "end_time_s"),
    ),
}
#: The column of row numbers that R and pandas write without a name.
ROW_NUMBER_COLUMNS = ("column 1", "Unnamed: 0")

_SAMPLES, _SECONDS = ("start", "stop"), ("start_seconds", "stop_seconds")
_EPISODE_ID_COLUMNS = ("episode", "recording")
_UNITS = (
    "offsets count samples at 16 kHz beside EpId; they count seconds under start_seconds and "
    "stop_seconds, or beside a recording's name"
)
_UNSAFE_PATTERN = r'[/\\:*?"<>|\x00-\x1f]|^\.|\.$'
_MEDIA_SUFFIX = re.compile(f"({'|'.join(map(re.escape, MEDIA_SUFFIXES))})$", re.IGNORECASE)
_TIME_COLUMN = re.compile(r"(?<!episode_)(?<![a-z])(start|begin|onset|offset|stop|end)(?![a-z])")


@dataclass(frozen=True)
class _Layout:
    """The columns that say where a table's clips are.

    A table of cut clips has no `offsets`. In Apple's layout, they are offsets into the `source`
    "episode". In timed annotations, they are seconds in the recording that another `source` names.
    """

    source: str | None
    offsets: tuple[str, ...]
    #: The columns of file names, in order of preference. The table need not have them all.
    files: list[str]

    @property
    def is_timed(self) -> bool:
        """Whether the table holds timed annotations."""
        return bool(self.offsets) and self.source != "episode"


def read_clip_metadata(table: Table, speakers: pd.Series) -> tuple[pd.DataFrame, list[str]]:
    """Return clip_id, show, episode, start and stop, and the columns read, the name's first."""
    table, layout = _find_layout(table)
    location, offsets = _read_location(table, layout), _read_offsets(table, layout)
    if name_column := _find_name_column(table, layout):
        clip_ids = _read_clip_ids(table, name_column, list(location.values()), layout.is_timed)
    elif layout.source and layout.offsets:
        name_column, clip_ids = layout.source, _number_segments(table, layout, location, offsets)
    else:
        raise InputError(
            f"{table.path}: no column gives each clip a name of its own. It needs clip_id; or "
            "Show, EpId and ClipId; or recording, start and stop in seconds. "
            f"{table.describe_columns()}"
        )
    table.reject_rows(clip_ids.map(normalize_clip_name).duplicated(), name_column, "occurs twice")
    if not layout.offsets:
        _reject_mismatched_files(table, layout.files[0], name_column, clip_ids)

    # Without a column of episodes, each speaker is one, or else each clip.
    episodes = speakers.str.replace(_UNSAFE_PATTERN, "_", regex=True).fillna(clip_ids)
    clips = pd.DataFrame(
        {"clip_id": clip_ids, "show": UNKNOWN_SHOW, "episode": episodes} | location
    )
    used = [name_column, "show", str(layout.source), *layout.offsets]
    return clips.astype("string").join(offsets), used


def _find_layout(table: Table) -> tuple[Table, _Layout]:
    """Return the table, with a column `recording` if its files' names give one, and its layout."""
    pairs = (_SAMPLES, _SECONDS) if "episode" in table else (_SECONDS, _SAMPLES)
    offsets = next((p for p in pairs if any(table.get_text(c).notna().any() for c in p)), ())
    files = [*(c for c in table.cells if _MEDIA_SUFFIX.search(table.cells[c].iloc[0])), "file"]
    # Beside offsets, a file is the recording from which the clips are cut.
    sources = [c for c in (*_EPISODE_ID_COLUMNS, *files) if c in table]
    if not offsets:
        if sources:
            _reject_unknown_times(table)
        return table, _Layout(
            next((c for c in sources if c in _EPISODE_ID_COLUMNS), None), (), files
        )
    if sources:
        return table, _Layout(sources[0], offsets, files)
    if table.parts is not None and not any(map(parse_part_name, table.parts.unique())):
        # In a directory of annotations, each table is named after its recording.
        cells = table.cells.assign(recording=table.parts)
        return replace(table, cells=cells), _Layout("recording", offsets, files)
    return table, _Layout(None, (), files)


def _read_location(table: Table, layout: _Layout) -> dict[str, pd.Series]:
    """Return the `show` and `episode` that the table has, each in one spelling."""
    location: dict[str, pd.Series] = {}
    for key, column in (("show", "show"), ("episode", layout.source)):
        if column and column in table:
            names = table.get_ids(column) if column == key else _strip_directories(table, column)
            validate_file_names(table, column, names)
            keys = names.map({name: normalize_clip_name(name) for name in names.unique()})
            location[key] = names.groupby([*location.values(), keys]).transform("first")
    return location


def _number_segments(
    table: Table, layout: _Layout, location: dict[str, pd.Series], offsets: pd.DataFrame
) -> pd.Series:
    """Name each clip by its recording and its rank in time."""
    spans = offsets.assign(**location)
    table.reject_rows(spans.duplicated(), layout.offsets[0], "repeats an earlier row's segment")
    numbers = spans.sort_values([*_SAMPLES]).groupby([*location]).cumcount()[spans.index]
    return _join_names([*location.values(), numbers])


def _reject_mismatched_files(
    table: Table, file_column: str, name_column: str, clip_ids: pd.Series
) -> None:
    """Raise if a clip's file has another clip's name, since audio is found by the clip's name."""
    if file_column in table and file_column != name_column and table.cells[file_column].is_unique:
        index = ClipNameIndex(zip(clip_ids, clip_ids, strict=True))
        owners = table.cells[file_column].map(index.find)
        cause = f"has another clip's name. Audio is found by name, so delete {name_column!r}"
        table.reject_rows(owners.notna() & (owners.fillna("") != clip_ids), file_column, cause)


def validate_file_names(table: Table, column: str, names: pd.Series, max_length: int = 70) -> None:
    """Reject the rows whose name, read from `column`, cannot be part of a file name."""
    table.reject_rows(names == "", column, "is empty")
    unsafe = names.str.contains(_UNSAFE_PATTERN) | (names.str.len() > max_length)
    table.reject_rows(unsafe, column, "cannot be part of a file name")


def _reject_unknown_times(table: Table) -> None:
    """Raise if an unread column may hold offsets, since a whole recording would become the clip."""
    for column in table.extra_columns:
        if _TIME_COLUMN.search(convert_to_snake_case(column)) and table.is_numeric(column):
            raise InputError(
                f"{table.path}: {column!r} may hold the clips' times in their recordings. Give "
                "those in seconds, as the columns start_seconds and stop_seconds, or delete the "
                f"column if the files are the clips. {table.describe_columns()}"
            )


def _find_name_column(table: Table, layout: _Layout) -> str | None:
    """Return `ClipId` or `clip_id`, or else a column of distinct files, ids or first cells."""
    files, recording = layout.files, layout.source if layout.is_timed else None
    named = ("clip", "clip_id") if "show" in table and "episode" in table else ("clip_id", "clip")
    if found := [column for column in (*named, *["id"] * bool(recording)) if column in table]:
        return found[0]
    if recording:  # Another column of files names clips only if there are more than recordings.
        counts = table.cells.nunique()
        return next((c for c in files if counts.get(c, 0) == len(table) > counts[recording]), None)
    first = [column for column in table.cells if column not in ROW_NUMBER_COLUMNS][:1]
    candidates = (*files, "id", *{*first} & {"recording", *table.extra_columns})
    distinct = (c for c in candidates if c in table and 2 * table.cells[c].nunique() > len(table))
    return next(distinct, None)


def _read_clip_ids(
    table: Table, column: str, location: list[pd.Series], is_timed: bool
) -> pd.Series:
    """Return the names in `column`, after their `location` if they count within an episode."""
    names = _strip_directories(table, column)
    may_repeat = location and (is_timed or column in ("clip", "clip_id"))
    if may_repeat and names.str.fullmatch(r"[+-]?[0-9]+([.,]00?)?").mean() > 0.5:
        # Cut clips that are numbered across the corpus keep their numbers as their names.
        is_apple_layout = len(location) == 2 and (
            column == "clip" or table.get_text("start").notna().any()
        )
        if is_timed or is_apple_layout or not names.is_unique:
            numbers = table.parse_integers(column)
            table.reject_rows(numbers < 0, column, "is negative")
            return _join_names([*location, numbers])
    elif may_repeat and 2 * names.nunique() <= len(names):
        names = _join_names([*location, names])
    validate_file_names(table, column, names, 200)
    is_total = names.str.fullmatch("(grand )?totals?|sum", case=False)
    table.reject_rows(is_total, column, "is not a clip; delete the row of totals")
    return names


def _join_names(columns: list[pd.Series]) -> pd.Series:
    """Join each row's values with underscores."""
    return columns[0].str.cat([column.astype("string") for column in columns[1:]], sep="_")


def _strip_directories(table: Table, column: str) -> pd.Series:
    """Return the file stems in `column`, after as many directories as make them distinct."""
    paths = table.get_ids(column)
    split = {path: re.split(r"[/\\]+", _MEDIA_SUFFIX.sub("", path)) for path in paths.unique()}
    distinct_count = len({normalize_clip_name("_".join(parts)) for parts in split.values()})
    for depth in range(1, max(map(len, split.values())) + 1):
        names = {path: "_".join(parts[-depth:]) for path, parts in split.items()}
        if len(set(map(normalize_clip_name, names.values()))) == distinct_count:
            break
    return paths.map(names).astype("string")


def _read_offsets(table: Table, layout: _Layout) -> pd.DataFrame:
    """Return start and stop in samples, which are null for cut clips."""
    columns, in_samples = layout.offsets, layout.offsets == _SAMPLES and not layout.is_timed
    if not columns:
        return pd.DataFrame(pd.NA, table.cells.index, [*_SAMPLES], "Int64")
    first, last = columns
    if first not in table or last not in table:
        raise InputError(
            f"{table.path}: offsets need both {first} and {last}. {table.describe_columns()}"
        )
    for column in columns if in_samples else ():
        is_fraction = table.cells[column].str.fullmatch(r"[0-9]+[.,]([0-9]?[1-9]|[1-9]0)")
        table.reject_rows(is_fraction, column, f"is not a whole number; {_UNITS}")
    start, stop = (
        table.parse_integers(c) if in_samples else (table.parse_floats(c) * SAMPLE_RATE).round()
        for c in columns
    )
    seconds = (stop - start) / SAMPLE_RATE
    table.reject_rows(start < 0, first, "is negative")
    table.reject_rows(seconds <= 0, last, "is not after the start")
    cause = (
        f"makes a clip outside the limits of {MIN_CLIP_SECONDS} to {MAX_CLIP_SECONDS} s; {_UNITS}"
    )
    # Timed annotations may include short words, which `read_corpus` leaves out and counts.
    is_short = (seconds < MIN_CLIP_SECONDS) & (in_samples or seconds.max() < MIN_CLIP_SECONDS)
    table.reject_rows(is_short | (seconds > MAX_CLIP_SECONDS), last, cause)
    cause = f"is past the limit of {MAX_EPISODE_HOURS} hours for an episode"
    table.reject_rows(stop > MAX_EPISODE_HOURS * 3600 * SAMPLE_RATE, last, cause)
    return pd.DataFrame({"start": start, "stop": stop}, dtype="int64")
