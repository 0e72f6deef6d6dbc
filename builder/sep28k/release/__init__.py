"""A release: a directory of Parquet files with a dataset card and a manifest."""

lazy from sep28k.release.build import build_release
lazy from sep28k.release.card import RELEASE_TITLES
lazy from sep28k.release.columns import COLUMNS, NULLABLE_FLAGS
lazy from sep28k.release.corrections import hash_speaker_labels
lazy from sep28k.release.manifest import (
    CARD_FILENAME,
    MANIFEST_FILENAME,
    Manifest,
    get_split_filename,
    read_manifest,
)
lazy from sep28k.release.opening import open_release
lazy from sep28k.release.reader import Release, ReleaseLike, to_dataframe
lazy from sep28k.release.shipped import (
    load_frozen_configs,
    load_online_clip_ids,
    load_previous_speakers,
    load_shipped_speakers,
)
lazy from sep28k.release.versions import DATASET_VERSION, read_official_configs
