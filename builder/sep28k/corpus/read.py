"""A corpus: a table of clips, which need only a name, and a table of their episodes."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path

import numpy as np
import pandas as pd

from sep28k.corpus.clip_metadata import METADATA_COLUMNS, ROW_NUMBER_COLUMNS, read_clip_metadata
from sep28k.corpus.episodes import EPISODE_COLUMNS, VOICE_COLUMNS, read_episodes, read_voices
from sep28k.corpus.labels import (
    LABELS,
    MIN_CLIP_SECONDS,
    RATER_COUNT,
    SAMPLE_RATE,
    SEP28K_LABELS,
    Labels,
)
from sep28k.corpus.votes import (
    VOTE_COLUMNS,
    convert_to_snake_case,
    find_unlabelled_rows,
    read_classes,
    read_votes,
    reject_possible_labels,
    select_label_columns,
)
from sep28k.errors import InputError, format_truncated_list
from sep28k.io import Table, TableLike, normalize_part_names, parse_part_name, read_table

MAX_RATERS = MAX_LABELS = MAX_PARTS = 100

#: The names of a column of parts, in order of preference.
SPLIT_COLUMNS = ("split", "fold", "set", "subset", "partition")

_PUBLISHED_SPLITS = {
    "published_sep12k": ("SEP12k",),
    **{f"published_sep28k_{letter}": (f"SEP28k-{letter}",) for letter in "etd"},
}
_DESCRIPTIVE_COLUMNS = (
    VOICE_COLUMNS | _PUBLISHED_SPLITS | {"clip_silhouette_score": (), "audio_availability": ()}
)


@dataclass(frozen=True)
class Corpus:
    """Validated tables of clips and episodes, each with a range index.

    Attributes:
        clips: clip_id, show, episode, start and stop (samples at 16 kHz, or null),
            `<label>_votes`, `supplement` (true for clips outside the partitions, as FluencyBank's
            are), and nullable `published_*` columns with what the table says about voices.
        episodes: show, episode, and the nullable url, host, guest, num_speakers, speakers_known,
            host_gender, guest_gender ("f" or "m") and `published_*`, for every clip's episode.
        inputs: The SHA-256 of each input file, by name.
        official: Whether the inputs are the pinned upstream files.
        labels: The label names and the number of raters.
        splits: Each clip's part, for each split in the table.
        files: The input files.
        notes: Sentences that say how the table was read, and what was left out.
    """

    clips: pd.DataFrame
    episodes: pd.DataFrame
    inputs: Mapping[str, str]
    official: bool = False
    labels: Labels = SEP28K_LABELS
    splits: Mapping[str, pd.Series] = field(default_factory=dict)
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()

    def get_episode_indices(self) -> np.ndarray:
        """Return each clip's row in `episodes`."""
        episodes = pd.MultiIndex.from_frame(self.episodes[EPISODE_COLUMNS])
        return episodes.get_indexer(pd.MultiIndex.from_frame(self.clips[EPISODE_COLUMNS]))


def read_corpus(
    labels: TableLike,
    episodes: TableLike | None = None,
    *,
    raters: int | None = None,
    label_columns: Sequence[str] | None = None,
    class_names: Mapping[str, str] | None = None,
    speaker_column: str | None = None,
    votes: bool = True,
) -> Corpus:
    """Read a corpus of your own. Rows without a label are left out and counted in its `notes`.

    Args:
        labels: A table of clips or of timed annotations, or a directory with tables of its parts.
        episodes: A table of episodes.
        raters: The number of votes on each clip. The default is 3.
        label_columns: The labels, besides those with a known name or the suffix `_votes`; or one
            column of class names. An empty list reads no labels.
        class_names: For each unknown class, one of our labels, `fluent`, or a new name.
        speaker_column: The column of speakers, if it is not called `speaker`.
        votes: Whether to read the votes. Without them, the corpus has the same clips.

    Returns:
        The corpus.

    Raises:
        InputError: If a value is invalid, or a column or class needs one of the options.

    Example:
        `read_corpus("own.csv", speaker_column="patient", class_names={"ok": "fluent"})`
    """
    if raters is not None and not (isinstance(raters, Integral) and 1 <= raters <= MAX_RATERS):
        raise InputError(f"--raters must be a whole number from 1 to {MAX_RATERS}, not {raters}.")
    table = read_table(labels, METADATA_COLUMNS | VOTE_COLUMNS | _DESCRIPTIVE_COLUMNS)
    speaker_column = table.find_column(speaker_column) if speaker_column else "speaker"
    named = [label_columns] if isinstance(label_columns, str) else label_columns
    columns, is_class = select_label_columns(table, named, bool(class_names))
    voices = read_voices(table, speaker_column)
    clips, clip_columns = read_clip_metadata(table, voices["speaker"])

    unlabelled = find_unlabelled_rows(table, columns, is_class)
    if unlabelled.all() and votes:
        raise InputError(f"{table.path}: no row has a label; a bare --label-columns reads none.")
    is_short = (clips["stop"] - clips["start"] < MIN_CLIP_SECONDS * SAMPLE_RATE).fillna(False)
    excluded = {
        "without a label": unlabelled & (not unlabelled.all()),
        f"shorter than {MIN_CLIP_SECONDS} s": is_short.astype(bool),
    }
    kept = ~pd.DataFrame(excluded).any(axis=1)
    table, clips, voices = replace(table, cells=table.cells[kept]), clips[kept], voices[kept]
    used = {*clip_columns, *columns, speaker_column, *_DESCRIPTIVE_COLUMNS}
    splits = _read_splits(table, [c for c in table.extra_columns if c not in used])
    unread = [column for column in table.cells if column not in {*used, *splits}]
    if votes and named is None:
        unknown = [c for c in unread if c not in (*METADATA_COLUMNS, *ROW_NUMBER_COLUMNS)]
        reject_possible_labels(table, unknown, 1 if is_class else raters or RATER_COUNT)
    if votes and is_class:
        counts, raters = read_classes(table, columns[0], class_names or {}), 1
    else:
        counts, raters = read_votes(table, columns if votes else [], raters)
    if len(names := sorted(counts, key=(*LABELS, *counts).index)) > MAX_LABELS:
        raise InputError(f"{table.path}: has more labels than the limit of {MAX_LABELS}.")

    clips = clips.assign(
        **{f"{name}_votes": counts[name].astype("int8") for name in names},
        **voices.add_prefix("published_"),
        supplement=False,
        published_availability=table.get_text("audio_availability"),
        published_silhouette=table.parse_floats("clip_silhouette_score", nullable=True),
        **{name: table.get_text(name).replace("dev", "validation") for name in _PUBLISHED_SPLITS},
    )
    episode_table, episode_files = read_episodes(episodes, clips, table)
    files = (*table.files, *episode_files)
    corpus = Corpus(
        clips.reset_index(drop=True),
        episode_table,
        {path.name: compute_sha256(path) for path in files},
        labels=Labels(tuple(names), int(raters)),
        splits=_name_configs(table, splits),
        files=files,
    )
    return replace(corpus, notes=_list_notes(corpus, table, clip_columns[0], unread, excluded))


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _list_notes(
    corpus: Corpus,
    table: Table,
    name_column: str,
    unread: list[str],
    excluded: Mapping[str, pd.Series],
) -> tuple[str, ...]:
    """Return the sentences of `Corpus.notes`."""
    names, raters = corpus.labels.names, corpus.labels.raters
    notes = [f"Read {len(table):,} clips, named by {table.get_original_name(name_column)!r}."]
    for cause, mask in excluded.items():
        if rows := format_truncated_list(mask.index[mask].tolist()):
            notes.append(f"Rows {cause}, which are left out: {mask.sum():,} (row {rows}).")
    if names:
        notes.append(f"Labels, by {raters} rater{'s' * (raters > 1)}: {', '.join(names)}.")
    else:
        notes.append("No labels were read; --label-columns names their columns.")
    if corpus.clips["published_speaker"].isna().all():
        notes.append("Speakers are unknown in this table; --speaker-column names their column.")
    if quoted := [repr(table.get_original_name(column)[:40]) for column in unread]:
        notes.append(f"Columns not read: {format_truncated_list(quoted, 30)}.")
    return (*notes, *table.notes)


def _read_splits(table: Table, columns: Sequence[str]) -> dict[str, pd.Series]:
    """Return the parts in each of `columns` that is a split, and those that file names give."""
    splits = {}
    for column in (*columns, *(name for name in _PUBLISHED_SPLITS if name in table)):
        part_names = set(map(parse_part_name, table.cells[column].unique()[: MAX_PARTS + 2]))
        if column.lower() not in SPLIT_COLUMNS and len(part_names - {None}) < 2:
            continue
        parts = table.get_names(column).str.lower().str.replace(r"\b[ -]\b", "_", regex=True)
        # `datasets` reserves "all" for the union of the splits.
        invalid = ~parts.str.fullmatch("[a-z0-9_]{1,70}").fillna(True) | parts.isin(["all"])
        if parts.nunique() > 1:
            table.reject_rows(invalid, column, "cannot name a split; use letters and digits")
            splits[column] = parts
    if table.parts is not None and any(map(parse_part_name, table.parts.unique())):
        splits.setdefault("split", table.parts[table.cells.index])
    return splits


def _name_configs(table: Table, splits: Mapping[str, pd.Series]) -> dict[str, pd.Series]:
    """Return `splits` with standard part names, under names that no official config has."""
    configs: dict[str, pd.Series] = {}
    for column, parts in splits.items():
        if parts.nunique() > MAX_PARTS:
            raise InputError(
                f"{table.path}: {column!r} has more than the limit of {MAX_PARTS} parts."
            )
        name = convert_to_snake_case(table.get_original_name(column))
        name = re.sub("[^a-z0-9_]", "", name)[:60]
        while name in ("", *configs) or name.startswith(("sep28k", "sep12k", "lopo")):
            name = f"listed_{name}".rstrip("_")
        standard_names = normalize_part_names(parts.dropna().unique())
        configs[name] = parts.map(standard_names).reset_index(drop=True)
    return configs
