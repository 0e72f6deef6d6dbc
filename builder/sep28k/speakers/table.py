"""The speaker table, which says who speaks in each clip, and its file format."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from sep28k.corpus import CLIP_COLUMNS, VOICE_COLUMNS, match_clips, read_voices
from sep28k.errors import InputError
from sep28k.io import Output, PathLike, TableLike, read_table, validate_output_path

FORMAT = 1
SOURCES = ("audio", "cluster", "correction", "none")

#: Every column but the first two may be missing from a user's file.
COLUMNS = {
    "clip_id": "string",
    "speaker": "string",
    "is_host": "boolean",
    "gender": "string",
    "speaker_source": "string",
    "speaker_confidence": "float64",
    "speaker_group": "string",
    "speaker_doubtful": "boolean",
    "silhouette": "float64",
    "episode_silhouette": "float64",
    "episode_variance_ratio": "float64",
    "episode_clusters_above_average": "boolean",
    "host_distance": "float64",
}
_METADATA_KEY = b"sep28k"


@dataclass(frozen=True)
class Speakers:
    """Speaker labels for the clips of a corpus.

    Attributes:
        table: One row for each labelled clip, with `clip_id`, `speaker` and the other `COLUMNS`.
        provenance: How the labels were made, as JSON data without local paths.
        files: The files that the labels were read or made from, which no output may replace.
    """

    table: pd.DataFrame
    provenance: Mapping[str, Any] = field(default_factory=dict)
    files: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        typed = self.table.reindex(columns=list(COLUMNS)).astype(COLUMNS).reset_index(drop=True)
        object.__setattr__(self, "table", typed)

    def get_labels(self, clips: pd.DataFrame) -> pd.DataFrame:
        """Return one row for each row of `clips`, with nulls where a clip has no label."""
        return self.table.set_index("clip_id").reindex(clips["clip_id"]).reset_index()


def write_speakers(speakers: Speakers, path: PathLike | Output, *, overwrite: bool = False) -> None:
    """Write speaker labels as Parquet, with their provenance in the file's metadata.

    Args:
        speakers: The labels to write.
        path: The file, whose name must end in `.parquet`.
        overwrite: Whether an existing file may be replaced.

    Raises:
        InputError: If `path` has another suffix, is an input, or exists without `overwrite`.
    """
    output = validate_speakers_path(path, overwrite=overwrite, inputs=speakers.files)
    metadata = {_METADATA_KEY: json.dumps({**speakers.provenance, "format": FORMAT})}
    table = pa.Table.from_pandas(speakers.table, preserve_index=False)
    with output.stage_file() as temporary_path:
        pq.write_table(table.replace_schema_metadata(metadata), temporary_path, compression="zstd")


def validate_speakers_path(
    path: PathLike | Output, *, overwrite: bool, inputs: Iterable[object]
) -> Output:
    """Check now that a speaker file can be written to `path` later."""
    output = validate_output_path(path, overwrite=overwrite, inputs=inputs)
    if output.path and output.path.suffix.lower() != ".parquet":
        raise InputError(f"{path}: the speaker file is Parquet; give a name ending in .parquet.")
    return output


def load_speakers(path: Path) -> Speakers:
    """Load a file that `write_speakers` wrote, without the validation of `read_speakers`."""
    return Speakers(pd.read_parquet(path), _read_provenance(path))


def read_speakers(path: TableLike, clips: pd.DataFrame) -> Speakers:
    """Read and validate speaker labels.

    Args:
        path: A file from `write_speakers`, or any table that names clips and has `speaker`.
        clips: The corpus's clips, with the column `clip_id`.

    Returns:
        The labels of the rows that have a speaker.

    Raises:
        InputError: If a clip is not in `clips`, a value is invalid, or no row has a speaker.
    """
    known_columns = dict.fromkeys(COLUMNS, ()) | CLIP_COLUMNS | VOICE_COLUMNS
    table = read_table(path, known_columns, required=["speaker"])
    provenance = _read_provenance(table.files[0]) if len(table.files) == 1 else {}

    columns = {"clip_id": match_clips(table, clips["clip_id"], complete=True)[0]}
    columns |= dict(read_voices(table))
    parsers = {"boolean": table.parse_booleans, "float64": table.parse_floats}
    for name, dtype in COLUMNS.items():
        if name not in columns:
            parse = parsers.get(dtype)
            columns[name] = parse(name, nullable=True) if parse else table.get_text(name)
    source = columns["speaker_source"] = columns["speaker_source"].str.lower()
    is_unknown = source.notna() & ~source.isin(SOURCES)
    table.reject_rows(is_unknown, "speaker_source", f"is not in {SOURCES}")
    confidence = columns["speaker_confidence"]
    table.reject_rows(
        (confidence < 0) | (confidence > 1), "speaker_confidence", "is not from 0 to 1"
    )

    labelled = pd.DataFrame(columns).dropna(subset="speaker")
    if labelled.empty:
        raise InputError(f"{table.path}: no row has a speaker.")
    return Speakers(labelled, provenance, table.files)


def _read_provenance(path: Path) -> dict[str, Any]:
    """Return the provenance in a Parquet file's metadata, or an empty dict for other files."""
    try:
        provenance = json.loads((pq.read_schema(path).metadata or {}).get(_METADATA_KEY, "{}"))
    except pa.ArrowInvalid:
        return {}
    if provenance.get("format", FORMAT) > FORMAT:
        raise InputError(f"{path}: written by a newer sep28k-speakers; upgrade to read it.")
    return provenance
