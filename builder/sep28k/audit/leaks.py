"""Count what the parts of a split share. Each function takes clips with a column `split`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sep28k.audit.findings import SharedAudio, SharedVoices, SplitStatistics, TrainOverlap
from sep28k.corpus import Timeline


def describe_parts(clips: pd.DataFrame, labels: Sequence[str]) -> dict[str, SplitStatistics]:
    """Return each part's size, largest voice, label rates and gender share."""
    statistics: dict[str, SplitStatistics] = {}
    for name, part in clips.groupby("split", sort=False):
        sizes = part["speaker"].value_counts()
        statistics[str(name)] = {
            "clips": len(part),
            "speakers": len(sizes),
            "largest_voice": sizes.index[0] if len(sizes) else None,
            "largest_voice_share": float(sizes.iloc[0] / len(part)) if len(sizes) else None,
            "host_share": compute_mean(part["is_host"]),
            "female_share": compute_mean(part["gender"] == "f"),
            "gone_share": compute_mean(part["audio_availability"] == "gone"),
            "rates": {label: compute_mean(part[label]) for label in labels},
        }
    return statistics


def compute_rate_gaps(statistics: Mapping[str, SplitStatistics]) -> dict[str, float | None]:
    """Return the largest difference between parts in each label's rate and the female share."""
    rows = [{**part["rates"], "female": part["female_share"]} for part in statistics.values()]
    rates = pd.DataFrame(rows, dtype=float)
    gaps = rates.max() - rates.min()
    return {str(name): None if np.isnan(gap) else gap for name, gap in gaps.items()}


def count_shared_voices(voice: pd.Series, part: pd.Series) -> SharedVoices:
    """Count the voices in several parts, ordered by their clips outside their largest part."""
    counts = part.groupby([voice, part], sort=False).size()
    by_voice = counts.groupby(level=0, sort=False)
    outside = (by_voice.sum() - by_voice.max()).sort_values(ascending=False, kind="stable")
    voices: dict[str, dict[str, int]] = {str(name): {} for name in outside.index[outside > 0]}
    for (name, part_name), count in counts.items():
        if name in voices:
            voices[name][part_name] = int(count)
    return {"clips": int(voice.count()), "clips_outside": int(outside.sum()), "voices": voices}


def count_clips_in_train(voice: pd.Series, part: pd.Series, train: str) -> dict[str, TrainOverlap]:
    """Count each part's clips whose voice is in the part `train`, or without one in any other."""
    is_train = part == train
    if is_train.any():
        is_shared = voice.isin(voice[is_train].unique())
    else:
        is_shared = part.groupby(voice).transform("nunique") > 1
    is_counted = voice.notna() & ~is_train
    return {
        str(name): {"clips": len(flags), "clips_in_train": int(flags.sum())}
        for name, flags in is_shared[is_counted].groupby(part[is_counted], sort=False)
    }


def get_known_speakers(clips: pd.DataFrame) -> pd.Series:
    """Return each clip's speaker, or null where it has none or only a placeholder."""
    return clips["speaker"].mask(clips["speaker_source"].isin(["none"]))


def get_known_episodes(clips: pd.DataFrame) -> pd.Series:
    """Return each clip's show and episode, or null if the corpus gave the clip one of its own."""
    return (clips["show"] + " " + clips["episode"]).mask(clips["episode"] == clips["clip_id"])


def count_shared_groups(clips: pd.DataFrame) -> SharedVoices:
    """Count the speaker groups of several voices that are in several parts."""
    group = clips["speaker_group"]
    voice = clips["speaker"].fillna(clips["show"] + " " + clips["episode"])
    has_several_voices = voice.groupby(group).transform("nunique") > 1
    return count_shared_voices(group.where(has_several_voices.fillna(False)), clips["split"])


def count_shared_episodes(clips: pd.DataFrame) -> SharedVoices:
    """Count the episodes that are in several parts and have a clip without a known speaker."""
    episode = get_known_episodes(clips)
    has_unknown_speaker = episode.isin(episode[get_known_speakers(clips).isna()].unique())
    return count_shared_voices(episode.where(has_unknown_speaker), clips["split"])


def count_shared_audio(clips: pd.DataFrame) -> SharedAudio:
    """Count the clips that overlap in time across parts, without listing the O(n²) pairs."""
    timeline, (part, names) = Timeline.from_clips(clips), pd.factorize(clips["split"])
    pairs_within = sum(
        timeline[part == index].count_overlapping_pairs() for index in range(len(names))
    )
    pair_count = timeline.count_overlapping_pairs() - pairs_within
    counts: dict[str, dict[str, int]] = {}
    for other_index, other_name in enumerate(names if pair_count else ()):
        in_other = part == other_index
        overlapping = np.bincount(part[timeline.find_overlapping(in_other) & ~in_other])
        for index in np.flatnonzero(overlapping):
            counts.setdefault(names[index], {})[other_name] = int(overlapping[index])
    repeated_count = clips["clip_id"][clips["clip_id"].duplicated()].nunique()
    return {"pairs": pair_count, "repeated": repeated_count, "clips": counts}


def compute_mean(values: pd.Series) -> float | None:
    """Return the mean of the non-null values, or None if there are none."""
    return float(values.mean()) if values.notna().any() else None
