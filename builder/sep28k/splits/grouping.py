"""Group clips by speaker, so that folds built at run time share no voice and no audio."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sep28k.corpus import Timeline
from sep28k.partitions import find_connected_components


@dataclass(frozen=True)
class SpeakerGrouping:
    """Each clip's speaker group and episode as integer codes, and its span of audio."""

    group_codes: np.ndarray
    episode_codes: np.ndarray
    is_doubtful: np.ndarray
    timeline: Timeline

    @classmethod
    def from_clips(cls, clips: pd.DataFrame) -> SpeakerGrouping:
        """Build the grouping from a release's columns."""
        labels = clips.reindex(columns=["speaker", "speaker_group", "speaker_doubtful"])
        speakers = pd.Series(encode_speakers(clips), clips.index)
        components = find_connected_components(clips["clip_id"], speakers, labels["speaker_group"])
        groups = np.unique(speakers.groupby(components).transform("min"), return_inverse=True)[1]
        episodes = clips.groupby(["show", "episode"]).ngroup().to_numpy()
        has_speaker = labels["speaker"].notna().to_numpy()
        # A clip without a speaker may belong to any labelled speaker of its episode.
        is_ambiguous = ~has_speaker & np.isin(episodes, episodes[has_speaker])
        is_doubtful = labels["speaker_doubtful"].isin([True]).to_numpy() | is_ambiguous
        return cls(groups, episodes, is_doubtful, Timeline.from_clips(clips))

    def find_related_clips(self, indices: np.ndarray) -> np.ndarray:
        """Return a mask of the clips that may share a voice or audio with those at `indices`."""
        is_selected = np.zeros(len(self.group_codes), bool)
        is_selected[indices] = True
        in_group = np.isin(self.group_codes, self.group_codes[indices])
        in_episode = np.isin(self.episode_codes, self.episode_codes[in_group])
        return (
            in_group | (self.is_doubtful & in_episode) | self.timeline.find_overlapping(is_selected)
        )

    def assign_test_folds(self, fold_count: int, indices: np.ndarray) -> list[np.ndarray]:
        """Divide the non-doubtful clips at `indices` into folds of whole speaker groups."""
        indices = indices[~self.is_doubtful[indices]]
        group_sizes = np.bincount(self.group_codes[indices])
        group_folds, fold_sizes = np.zeros(len(group_sizes), np.intp), np.zeros(fold_count, np.intp)
        # The largest remaining group goes to the smallest fold. Labels play no part.
        for group in np.argsort(-group_sizes, kind="stable"):
            group_folds[group] = smallest = fold_sizes.argmin()
            fold_sizes[smallest] += group_sizes[group]
        clip_folds = group_folds[self.group_codes[indices]]
        return [indices[clip_folds == fold] for fold in range(fold_count)]


def get_speaker_names(clips: pd.DataFrame) -> pd.Series:
    """Return each clip's `speaker`, else its `speaker_group`, else null."""
    labels = clips.reindex(columns=["speaker", "speaker_group"]).astype("string")
    return labels["speaker"].fillna(labels["speaker_group"])


def encode_speakers(clips: pd.DataFrame) -> np.ndarray:
    """Return an integer code per speaker. An episode's clips without a speaker share one code."""
    names = ("+" + get_speaker_names(clips)).fillna(clips["show"] + "/" + clips["episode"])
    return pd.factorize(names, sort=True)[0]
