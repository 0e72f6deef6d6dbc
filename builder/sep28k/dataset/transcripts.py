"""Sridhar and Wu's transcripts and labels of 2,621 SEP-28k clips (MIT licence)."""

import logging

import pandas as pd
import pyarrow as pa

from sep28k.errors import InputError
from sep28k.release import Release
lazy from sep28k.io import read_table
lazy from sep28k.sources import fetch_transcripts

logger = logging.getLogger(__name__)

TRANSCRIPT_CITATION = """@inproceedings{sridhar2025stutter,
  author    = {Sridhar, Charan and Wu, Shaomei},
  title     = {J-j-j-just Stutter: Benchmarking {W}hisper's Performance Disparities on Different
               Stuttering Patterns},
  booktitle = {Interspeech},
  year      = {2025}
}"""

#: Our name and the source's name of each column.
_TEXT_COLUMNS = {
    "transcript_literal": ("manual_transcription_literal",),
    "transcript_semantic": ("manual_transcription_semantic",),
}
_LABEL_COLUMNS = {
    "sridhar_wu_stutter_present": ("stutter_present",),
    "sridhar_wu_block": ("manual_block",),
    "sridhar_wu_interjection": ("manual_interject",),
    "sridhar_wu_prolongation": ("manual_prolongation",),
    "sridhar_wu_sound_repetition": ("manual_soundRep",),
    "sridhar_wu_word_repetition": ("manual_wordRep",),
}
TRANSCRIPT_SCHEMA = pa.schema(
    dict.fromkeys(_TEXT_COLUMNS, pa.string()) | dict.fromkeys(_LABEL_COLUMNS, pa.bool_())
)


def load_transcripts(release: Release) -> pa.Table:
    """Return `clip_id` and the `TRANSCRIPT_SCHEMA` columns, downloading them on first use."""
    if not release.manifest["upstream"]:
        raise InputError(
            f"transcripts=True needs SEP-28k, but {release.directory} is another corpus."
        )
    columns = {"clip_id": ("audio_clip_name",)} | _TEXT_COLUMNS | _LABEL_COLUMNS
    table = read_table(fetch_transcripts(), columns, required=columns)
    values = {name: table.cells[name] for name in ("clip_id", *_TEXT_COLUMNS)}
    values |= {name: table.parse_booleans(name) for name in _LABEL_COLUMNS}
    logger.warning(
        "The transcripts and sridhar_wu_* labels cover %s clips, and are null for all others. They "
        "are by Sridhar and Wu (Interspeech 2025); please cite them, as in .info.citation.",
        f"{len(table):,}",
    )
    schema = TRANSCRIPT_SCHEMA.insert(0, pa.field("clip_id", pa.string()))
    return pa.Table.from_pandas(pd.DataFrame(values), schema, preserve_index=False)
