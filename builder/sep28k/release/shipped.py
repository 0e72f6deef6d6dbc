"""The inputs of the official release that ship in `metadata/`."""

import numpy as np
import pandas as pd

from sep28k.io import settings
from sep28k.partitions import group_rows_by_part
lazy from sep28k.speakers import Speakers, load_speakers

VOICES_PATH = settings.METADATA / "voices.parquet"
#: The labels from which the configs of dataset 1.1.0 were made, and to which its corrections refer.
PREVIOUS_VOICES_PATH = settings.METADATA / "voices-1.1.0.parquet"
PARTITIONS_PATH = settings.METADATA / "partitions.parquet"
ONLINE_SUBSET_PATH = settings.METADATA / "online_subset.parquet"
RECORD_PATH = settings.METADATA / "releases.json"
ACCURACY_PATH = settings.METADATA / "accuracy.json"
RESULTS_PATH = settings.METADATA / "results" / "card.md"


def load_shipped_speakers() -> Speakers:
    """Load the speaker labels of the current dataset version."""
    return load_speakers(VOICES_PATH)


def load_previous_speakers() -> Speakers:
    """Load the speaker labels of dataset 1.1.0."""
    return load_speakers(PREVIOUS_VOICES_PATH)


def load_online_clip_ids() -> pd.Series:
    """Load the ids of the 20,856 clips of the online subset."""
    return pd.read_parquet(ONLINE_SUBSET_PATH)["clip_id"]


def load_frozen_configs(clips: pd.DataFrame) -> dict[str, dict[str, np.ndarray]]:
    """Load the official configs that derive from speaker labels, as row indices of `clips`."""
    table = pd.read_parquet(PARTITIONS_PATH).set_index("clip_id").reindex(clips["clip_id"])
    return {name: group_rows_by_part(part_names) for name, part_names in table.items()}
