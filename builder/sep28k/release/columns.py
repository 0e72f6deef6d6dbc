"""The columns of a release. A clip has the same values in every config."""

from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from sep28k.corpus import EPISODE_COLUMNS, SAMPLE_RATE, SEP28K_LABELS, Labels
from sep28k.errors import InputError
from sep28k.release.shipped import load_online_clip_ids
lazy from sep28k.corpus import Corpus, get_availability


class Column(NamedTuple):
    """A column's Arrow type, and its description in the card."""

    dtype: str
    description: str


_LABEL_DESCRIPTIONS = {
    "block": "A gasp for air or a stuttered pause",
    "interjection": 'A filler, such as "um"',
    "prolongation": "A lengthened sound",
    "sound_repetition": "A repeated sound or syllable",
    "word_repetition": "A repeated word or phrase",
    "no_stuttered_words": "No block, prolongation or repetition; there may be an interjection",
    "unsure": "The annotator was unsure",
    "poor_audio_quality": "The recording is poor",
    "difficult_to_understand": "The speech is hard to understand",
    "natural_pause": "A pause that is not a block",
    "music": "Music plays",
    "no_speech": "Nobody speaks",
}

_CLIP_COLUMNS = {
    "clip_id": Column("string", "Show, episode and clip number, as in `HeStutters_0_1`"),
    "show": Column("string", "The podcast"),
    "episode": Column("string", "The episode's id within its show, as text"),
    "start": Column("int64", "First sample of the clip in its episode, at 16 kHz"),
    "stop": Column("int64", "The sample after its last, at 16 kHz"),
    "start_seconds": Column("float64", "`start` in seconds"),
    "stop_seconds": Column("float64", "`stop` in seconds"),
}
_SPEAKER_COLUMNS = {
    "speaker": Column("string", "The voice: a host's name, or an anonymous id"),
    "is_host": Column("bool", "Whether that voice hosts this episode"),
    "gender": Column("string", "`f` or `m`, from the episode table; null if that does not tell"),
    "speaker_source": Column(
        "string",
        "The source of `speaker`: the clip's `audio`, its `cluster`, a `correction`, or `none`",
    ),
    "speaker_confidence": Column(
        "float64",
        "Estimated probability, 0 to 1, that the clip has the right one of its episode's voices",
    ),
    "speaker_group": Column(
        "string", "Voices that may be one person; in FluencyBank, the interview"
    ),
    "speaker_doubtful": Column(
        "bool", "Whether `speaker` is too uncertain to evaluate on the clip"
    ),
}
_PUBLISHED_COLUMNS = {
    "published_speaker": Column("string", "Bayerl et al.'s speaker label, unchanged"),
    "published_is_host": Column("bool", "Their host flag, unchanged"),
    "published_host_distance": Column(
        "float64", "Their cosine distance, 0 to 2, from the episode's host cluster to the show's"
    ),
    "audio_availability": Column(
        "string",
        "Whether users report the episode `online`, `moved` or `gone`; `account` if it needs "
        "one; else `unknown`",
    ),
}
QUALITY_COLUMNS = {
    "silhouette": Column("float64", "The clip's silhouette, -1 to 1, among its episode's clusters"),
    "episode_silhouette": Column("float64", "The episode's mean silhouette"),
    "episode_variance_ratio": Column("float64", "The episode's Calinski-Harabasz ratio"),
    "episode_clusters_above_average": Column(
        "bool", "Whether each of the episode's clusters has a clip above that mean"
    ),
}
_METADATA_COLUMNS = {
    **_SPEAKER_COLUMNS,
    **_PUBLISHED_COLUMNS,
    **QUALITY_COLUMNS,
    **{
        f"published_{name}": Column(column.dtype, f"`{name}` of the published clusters")
        for name, column in QUALITY_COLUMNS.items()
    },
    "in_online_subset": Column(
        "bool", "Whether the clip is among the 20,856 that could still be downloaded; frozen"
    ),
}
#: Columns that reading, loading or exporting adds to the rows.
_RESERVED_NAMES = ("audio", "labels", "split", "supplement", "wav", "duration")
NULLABLE_FLAGS = tuple(name for name, column in _METADATA_COLUMNS.items() if column.dtype == "bool")


def get_columns(labels: Labels) -> dict[str, Column]:
    """Return the columns of a release with these labels, in order."""
    flags = {n: Column("bool", _LABEL_DESCRIPTIONS.get(n, "A custom label")) for n in labels.names}
    votes = {f"{name}_votes": Column("int8", "") for name in labels.names}
    return _CLIP_COLUMNS | flags | votes | _METADATA_COLUMNS


def build_schema(labels: Labels) -> pa.Schema:
    """Return the Arrow schema of a release with these labels."""
    return pa.schema([(n, pa.type_for_alias(c.dtype)) for n, c in get_columns(labels).items()])


COLUMNS = get_columns(SEP28K_LABELS)


def add_derived_columns(corpus: Corpus) -> pd.DataFrame:
    """Return the corpus's clips with the release's columns that do not depend on our labels."""
    episodes = corpus.episodes.assign(audio_availability=get_availability(corpus.episodes))
    clips = corpus.clips.merge(episodes, on=EPISODE_COLUMNS, how="left")
    mean_silhouette = clips.groupby(EPISODE_COLUMNS)["published_silhouette"].transform("mean")
    # Upstream writes False where there is no silhouette to compare.
    above_average = clips["published_clusters_above_average"].where(mean_silhouette.notna())
    return clips.assign(
        start_seconds=clips["start"] / SAMPLE_RATE,
        stop_seconds=clips["stop"] / SAMPLE_RATE,
        # An exported table has no URLs, but has their reported availability.
        audio_availability=clips["published_availability"].fillna(clips["audio_availability"]),
        # Rounding keeps the content hash independent of the order of summation.
        published_episode_silhouette=mean_silhouette.round(9),
        published_episode_variance_ratio=clips["published_variance_ratio"],
        published_episode_clusters_above_average=above_average,
        in_online_subset=clips["clip_id"].isin(load_online_clip_ids()) if corpus.official else None,
    )


def build_release_table(
    clips: pd.DataFrame, speakers: pd.DataFrame, quality: pd.DataFrame, labels: Labels
) -> pa.Table:
    """Join `add_derived_columns`' clips, their speakers and quality metrics, row by row."""
    if reserved := sorted({*labels.names} & {*_CLIP_COLUMNS, *_METADATA_COLUMNS, *_RESERVED_NAMES}):
        raise InputError(f"A label cannot be named {reserved[0]!r}: a release uses that name.")
    is_unlabelled = speakers["speaker"].isna()
    interviews = (clips["show"] + "_" + clips["episode"]).where(clips["supplement"])
    tables = [clips, speakers[list(_SPEAKER_COLUMNS)], quality[list(QUALITY_COLUMNS)]]
    frame = pd.concat(tables, axis=1).assign(
        speaker_source=speakers["speaker_source"].mask(is_unlabelled, "none"),
        speaker_confidence=speakers["speaker_confidence"].mask(is_unlabelled, 0.0),
        speaker_group=interviews.fillna(speakers["speaker_group"]),
        **{name: clips[f"{name}_votes"] >= labels.majority for name in labels.names},
    )
    table = pa.Table.from_pandas(frame, build_schema(labels), preserve_index=False)
    return table.replace_schema_metadata().combine_chunks()
