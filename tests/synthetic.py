"""Clips, features and splits with a known structure, for the tests of models and scores."""

import numpy as np
import pandas as pd
import pyarrow as pa

from sep28k.corpus import DYSFLUENCIES
from sep28k.splits import Split

VOTE_COLUMNS = [f"{label}_votes" for label in DYSFLUENCIES]


def make_clips(count=360, speakers=12, seed=0):
    """Return clips that do not overlap, with two speakers in each episode."""
    rng = np.random.default_rng(seed)
    indices = np.arange(count)
    speaker = indices * speakers // count
    show = np.where(speaker < speakers // 2, "A", "B")
    clips = pd.DataFrame(
        {
            "clip_id": [f"{show[index]}_{speaker[index] // 2}_{index}" for index in indices],
            "show": show,
            "episode": (speaker // 2).astype(str),
            "speaker": [f"s{number:02}" for number in speaker],
            "start": indices * 50_000,
            "stop": indices * 50_000 + 48_000,
        }
    )
    clips[VOTE_COLUMNS] = rng.choice(4, (count, 5), p=[0.55, 0.15, 0.15, 0.15])
    return clips


def make_features(clips, layers=4, size=8, seed=1):
    """Return noise, to which feature k of layer k % `layers` adds the votes for label k."""
    features = np.random.default_rng(seed).normal(size=(len(clips), layers, size))
    for label, column in enumerate(VOTE_COLUMNS):
        features[:, label % layers, label] += 1.5 * clips[column]
    return features.astype(np.float32)


def make_split(clips, **indices):
    """Return a split of `clips`, without a release, whose parts have the given row indices."""
    flags = ("is_host", "speaker_doubtful", "published_is_host", "episode_clusters_above_average")
    clips = clips.assign(**{flag: None for flag in flags if flag not in clips})
    return Split("synthetic", None, pa.Table.from_pandas(clips, preserve_index=False), indices)
