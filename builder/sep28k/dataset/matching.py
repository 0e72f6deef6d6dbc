"""Join a split's rows with per-clip data, such as their audio files."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

lazy from sep28k.audio import AudioFolder, find_audio

_USABLE_SCHEMA = pa.schema(dict.fromkeys(("clip_id", "path", "digest"), pa.string()))


def find_usable_audio(audio: AudioFolder, parts: Iterable[pa.Table]) -> pa.Table:
    """Return `clip_id`, `path` and `digest` of the usable clips, and log one count of the rest."""
    table = pa.concat_tables(parts)
    if not len(table):
        return _USABLE_SCHEMA.empty_table()
    clips = table.select(["clip_id", "show", "episode", "start", "stop"]).to_pandas()
    index = find_audio(audio, clips.drop_duplicates("clip_id", ignore_index=True))
    return pa.Table.from_pandas(index.require_usable(), _USABLE_SCHEMA)


def join_columns(clips: pa.Table, other: pa.Table) -> pa.Table:
    """Append the columns of `other` by `clip_id`, with nulls for the clips that it lacks."""
    matched = other.take(pc.index_in(clips["clip_id"], other["clip_id"])).drop_columns("clip_id")
    return pa.table(clips.columns + matched.columns, clips.column_names + matched.column_names)


def join_audio(clips: pa.Table, files: pa.Table) -> pa.Table:
    """Return the clips that `files` lists, in their order, with its other columns."""
    return join_columns(clips.filter(pc.is_in(clips["clip_id"], files["clip_id"])), files)
