"""Read the table of episodes, and the columns that describe a voice."""

from pathlib import Path

import pandas as pd

from sep28k.corpus.clip_metadata import validate_file_names
from sep28k.corpus.names import normalize_clip_name
from sep28k.errors import InputError
from sep28k.io import Table, TableLike, read_table

EPISODE_COLUMNS = ["show", "episode"]
#: What a table of clips or a speaker table may say about a clip's voice.
VOICE_COLUMNS = {
    "speaker": (),
    "is_host": ("is_probably_host",),
    "gender": ("sex",),
    "speaker_group": (),
    "speaker_doubtful": (),
}

_COLUMNS = {
    "show": ("Show",),
    "episode": ("EpId", "recording", "recording_id"),
    **dict.fromkeys(["url", "host", "guest", "host_gender", "guest_gender"], ()),
    **dict.fromkeys(["num_spk", "true_num_spk_known", "cosine_dist"], ()),
    **dict.fromkeys(["all_samples_above_avg_silhouette", "calinski_harabasz_score"], ()),
}
_APPLE_COLUMNS = ("podcast", "title", "url", "show", "episode")
_GENDERS = {"f": "f", "female": "f", "woman": "f", "w": "f", "m": "m", "male": "m", "man": "m"}


def read_voices(table: Table, speaker_column: str = "speaker") -> pd.DataFrame:
    """Return the `VOICE_COLUMNS`, null where the table lacks them."""
    speakers = table.get_names(speaker_column)
    return pd.DataFrame(
        {
            "speaker": speakers.mask(speakers.str.lower().isin(["?", "-", "unknown"])),
            "is_host": table.parse_booleans("is_host", nullable=True),
            "gender": _parse_genders(table, "gender"),
            "speaker_group": table.get_names("speaker_group"),
            "speaker_doubtful": table.parse_booleans("speaker_doubtful", nullable=True),
        }
    )


def read_episodes(
    source: TableLike | None, clips: pd.DataFrame, clip_table: Table
) -> tuple[pd.DataFrame, tuple[Path, ...]]:
    """Return a row for each episode of `clips`, with what `source` says, and its files."""
    used = clips[EPISODE_COLUMNS].drop_duplicates()
    if source is None:
        return used.join(_parse_details(Table(clip_table.path, used))).reset_index(drop=True), ()
    if not (id_columns := [c for c in ("episode", "recording") if c in clip_table]):
        raise InputError(f"{clip_table.path}: a table of episodes needs a column EpId here too.")
    keys = EPISODE_COLUMNS if "show" in clip_table else ["episode"]
    table = read_table(source, _COLUMNS, required=keys, headerless=_APPLE_COLUMNS)
    listed = pd.DataFrame({column: table.get_ids(column) for column in keys})
    for column in keys:
        validate_file_names(table, column, listed[column])
    index = _build_episode_index(listed)
    table.reject_rows(index.duplicated(), "episode", "is listed twice")
    rows = index.get_indexer(_build_episode_index(used[keys]))
    unlisted = clips.index.isin(used.index[rows < 0])
    clip_table.reject_rows(unlisted, id_columns[0], f"of this show is not in {table.path}")
    details = _parse_details(table).iloc[rows].set_axis(used.index)
    return used.join(details).reset_index(drop=True), table.files


def _build_episode_index(names: pd.DataFrame) -> pd.Index:
    """Return a key for each row that ignores letter case and leading zeros."""
    return pd.Index(["/".join(map(normalize_clip_name, row)) for row in names.to_numpy()])


def _parse_details(table: Table) -> pd.DataFrame:
    """Return the optional columns of a table of episodes, null where it lacks them."""
    count = table.parse_integers("num_spk", nullable=True)
    table.reject_rows((count < 1).fillna(False), "num_spk", "is less than one speaker")
    is_known = table.parse_booleans("true_num_spk_known", nullable=True)
    return pd.DataFrame({name: table.get_text(name) for name in ("url", "host", "guest")}).assign(
        num_speakers=count,
        speakers_known=(is_known.fillna(True) & count.notna()).astype(bool),
        host_gender=_parse_genders(table, "host_gender"),
        guest_gender=_parse_genders(table, "guest_gender"),
        published_clusters_above_average=table.parse_booleans(
            "all_samples_above_avg_silhouette", nullable=True
        ),
        published_variance_ratio=table.parse_floats("calinski_harabasz_score", nullable=True),
        published_host_distance=table.parse_floats("cosine_dist", nullable=True),
    )


def _parse_genders(table: Table, column: str) -> pd.Series:
    """Return "f", "m" or null. Upstream's unexplained "d" mostly marks mixed groups."""
    return table.get_text(column).str.lower().map(_GENDERS).astype("string")
