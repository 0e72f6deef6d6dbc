"""Clips, episodes, labels, tasks, clip names and overlaps."""

lazy from sep28k.corpus.episodes import EPISODE_COLUMNS, VOICE_COLUMNS, read_voices
lazy from sep28k.corpus.labels import (
    DYSFLUENCIES,
    FLUENT_LABEL,
    LABELS,
    MAJORITY_VOTES,
    MAX_CLIP_SECONDS,
    MEDIA_SUFFIXES,
    MIN_CLIP_SECONDS,
    RATER_COUNT,
    SAMPLE_RATE,
    SEP28K_LABELS,
    UNKNOWN_SHOW,
    UPSTREAM_NAMES,
    Labels,
)
lazy from sep28k.corpus.links import get_availability, rewrite_url
lazy from sep28k.corpus.names import (
    CLIP_COLUMNS,
    ClipNameIndex,
    find_clip_columns,
    match_clips,
    normalize_clip_name,
)
lazy from sep28k.corpus.overlaps import Timeline
lazy from sep28k.corpus.read import SPLIT_COLUMNS, Corpus, compute_sha256, read_corpus
lazy from sep28k.corpus.tasks import TASKS, Targets, Task, get_task
