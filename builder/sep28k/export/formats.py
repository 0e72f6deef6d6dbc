"""The export formats: each one's file names, and how it serializes the clips of a part."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

lazy import pandas as pd
lazy import pyarrow as pa

from sep28k.errors import InputError, format_truncated_list
lazy from sep28k.corpus import DYSFLUENCIES, FLUENT_LABEL, SAMPLE_RATE, UPSTREAM_NAMES
lazy from sep28k.io import escape_csv_formulas

#: In a manifest, these names would be read as offsets into the clip's own file.
_OFFSET_COLUMNS = ("start", "stop", "start_seconds", "stop_seconds")
# Unlike the annotation of a dataclass field, an alias does not trigger the import of pyarrow.
type _ClipsFunction[T] = Callable[[pa.Table], T]


@dataclass(frozen=True)
class Format:
    """A file format for the parts of a split."""

    serializers: dict[str, _ClipsFunction[str]]  # By a pattern with {config} and {part}.
    needs_audio: bool = False
    allows_empty: bool = True  # Whether the reading tool can open a file without clips.
    validation_name: str = "validation"
    #: Returns each clip's path in the export, if the reading tool dictates one.
    make_audio_paths: _ClipsFunction[dict[str, str]] = lambda _: {}


def _serialize_csv(clips: pa.Table) -> str:
    """Return all columns as CSV."""
    frame = clips.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    if "labels" in frame and pa.types.is_fixed_size_list(clips["labels"].type):
        frame["labels"] = [str([*map(int, row)]) for row in clips["labels"].to_pylist()]
    return escape_csv_formulas(frame).to_csv(index=False, lineterminator="\n")


def _serialize_recipe(clips: pa.Table) -> str:
    """Return Apple's columns, from which SpeechBrain's recipe derives a clip's path and label."""
    names = {"clip_id": "ID", "show": "Show", "episode": "EpId", "start": "Start", "stop": "Stop"}
    names |= {f"{label}_votes": name for label, name in UPSTREAM_NAMES.items()}
    columns = [name for name in (*names, "speaker") if name in clips.column_names]
    table = clips.select(columns).rename_columns([names.get(name, name) for name in columns])
    numbers = pa.array([number for *_, number in _parse_recipe_ids(clips).values()], pa.string())
    return _serialize_csv(table.add_column(3, "ClipId", numbers))


def _make_recipe_paths(clips: pa.Table) -> dict[str, str]:
    """Return the path, relative to its `data_folder`, from which the recipe reads each clip."""
    return {
        clip_id: f"sep28k_clips/{show}/{episode}/{show}_{episode}_{number}.wav"
        for clip_id, (show, episode, number) in _parse_recipe_ids(clips).items()
    }


def _parse_recipe_ids(clips: pa.Table) -> dict[str, tuple[str, int, str]]:
    """Return each clip's show, episode and number, or raise if the recipe cannot read the clips."""
    required = {f"{label}_votes": UPSTREAM_NAMES[label] for label in (*DYSFLUENCIES, FLUENT_LABEL)}
    if absent := sorted(name for key, name in required.items() if key not in clips.column_names):
        raise InputError(
            f"SpeechBrain's recipe reads the labels {format_truncated_list(absent, 6)}, which "
            "this corpus lacks. Use --format speechbrain."
        )
    parsed = {}
    for row in clips.select(["clip_id", "show", "episode"]).to_pylist():
        number = row["clip_id"].removeprefix(f"{row['show']}_{row['episode']}_")
        if not (number.isdecimal() and row["episode"].isdecimal()):
            raise InputError(
                "SpeechBrain's recipe needs clips named Show_Episode_Clip with a numeric Episode "
                f"and Clip, unlike {row['clip_id']}. Use --format speechbrain."
            )
        parsed[row["clip_id"]] = row["show"], int(row["episode"]), number
    return parsed


def _serialize_speechbrain(clips: pa.Table) -> str:
    """Return a JSON object of the clips by id, one per line."""
    text_columns = {field.name for field in clips.schema if field.type == "string"}

    def escape_value(name: str, value: Any) -> object:
        if name not in text_columns:
            return math.nan if value is None else value  # A batch becomes a tensor, without None.
        # SpeechBrain passes every string through str.format, to fill in {data_root}.
        return value and value.replace("{", "{{").replace("}", "}}")

    entries = (
        f"{json.dumps(row.pop('clip_id'))}: {json.dumps({k: escape_value(k, row[k]) for k in row})}"
        for row in _convert_to_records(clips)
    )
    return "{\n" + ",\n".join(entries) + "\n}\n"


def _serialize_recordings(clips: pa.Table) -> str:
    """Return lhotse's recording manifest."""
    recordings = (
        {
            "id": row["clip_id"],
            "sources": [{"type": "file", "channels": [0], "source": row["wav"]}],
            "sampling_rate": SAMPLE_RATE,
            "num_samples": round(row["duration"] * SAMPLE_RATE),
            "duration": row["duration"],
            "channel_ids": [0],
        }
        for row in clips.select(["clip_id", "wav", "duration"]).to_pylist()
    )
    return "".join(f"{json.dumps(recording)}\n" for recording in recordings)


def _serialize_supervisions(clips: pa.Table) -> str:
    """Return lhotse's supervision manifest, with the other columns as custom fields."""
    supervisions = (
        {"id": row["clip_id"], "recording_id": row.pop("clip_id"), "start": 0.0, "channel": 0}
        | {name: row.pop(name) for name in ("duration", "speaker", "gender")}
        | {"custom": row}
        for row in _convert_to_records(clips.drop_columns("wav"))
    )
    return "".join(f"{json.dumps(supervision)}\n" for supervision in supervisions)


def _convert_to_records(clips: pa.Table) -> list[dict[str, Any]]:
    """Return the rows as dictionaries, with the offsets renamed to `episode_*`."""
    names = [f"episode_{name}" if name in _OFFSET_COLUMNS else name for name in clips.column_names]
    return clips.rename_columns(names).to_pylist()


FORMATS = {
    "csv": Format({"{config}_{part}.csv": _serialize_csv}),
    "speechbrain": Format(
        {"{config}_{part}.json": _serialize_speechbrain}, needs_audio=True, allows_empty=False
    ),
    "speechbrain-recipe": Format(
        {"{config}_recipe_{part}.csv": _serialize_recipe},
        allows_empty=False,
        validation_name="valid",
        make_audio_paths=_make_recipe_paths,
    ),
    "lhotse": Format(
        {
            "{config}_recordings_{part}.jsonl": _serialize_recordings,
            "{config}_supervisions_{part}.jsonl": _serialize_supervisions,
        },
        needs_audio=True,
    ),
}
