"""Detect episodes whose cut clips are not the audio that was labelled."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
import pandas as pd
from tqdm.auto import tqdm
lazy from sklearn.metrics import roc_auc_score

from sep28k.audio.decode import read_audio
from sep28k.audio.index import AudioIndex
from sep28k.audio.similarity import MAX_LAG, MIN_CORRELATION, find_best_lag
from sep28k.corpus import EPISODE_COLUMNS, SAMPLE_RATE

CHECKS = ("pauses", "overlaps", "voices")

_MIN_OVERLAP_SAMPLES = SAMPLE_RATE // 4
_MIN_RELATIVE_VARIANCE = 0.1
#: Each clip is compared with at most this many later clips, which keeps the time linear.
_MAX_COMPARISONS = 8

_MIN_SILHOUETTE = 0.3
_MIN_CLIPS_PER_SPEAKER, _MAX_CLIPS_PER_SPEAKER = 4, 12
_MIN_AUC = 0.65

type EmbeddingFunction = Callable[[pd.DataFrame], np.ndarray]


def check_alignment(
    index: AudioIndex, clips: pd.DataFrame, *, voices: EmbeddingFunction | None = None
) -> pd.DataFrame:
    """Run the checks of `sep28k status --deep` on each episode.

    `pauses` tests that official clips pause where they were cut, `overlaps` that overlapping clips
    share their waveform, and `voices` that speaker embeddings follow the published speaker labels.

    Args:
        index: The result of `find_audio` for `clips`.
        clips: The corpus's or release's clips.
        voices: Returns a speaker embedding for each row of a table like `AudioIndex.usable`, such
            as `lambda rows: embed(rows, get_encoder("ecapa"))`. Without it, `voices` is skipped.

    Returns:
        A row for each episode and check that had enough clips, with the columns show, episode,
        check, fault (a description, or empty) and suspect (whether there is a fault).
    """
    usable = clips.merge(index.usable, on="clip_id").sort_values("start", kind="stable")
    episodes = dict(list(usable.groupby(EPISODE_COLUMNS)))
    results = [*_check_voices(episodes, voices)] if voices else []
    for (show, episode), rows in tqdm(episodes.items(), "Comparing", unit="episode", delay=2):
        if (fault := check_overlaps(rows.dropna(subset="start"))) is not None:
            results.append((show, episode, "overlaps", fault))
    for row in index.count_by_episode().query("misaligned + checked > 0").itertuples():
        fault = f"{row.misaligned:,} clips do not pause where they should" if row.misaligned else ""
        results.append((row.show, row.episode, "pauses", fault))
    table = pd.DataFrame(results, columns=[*EPISODE_COLUMNS, "check", "fault"])
    table["suspect"] = table["fault"] != ""
    return table.sort_values(EPISODE_COLUMNS, ignore_index=True)


def check_overlaps(clips: pd.DataFrame) -> str | None:
    """Return the fault of an episode's time-ordered clips, "" for none, or None if undecided."""
    starts, stops = (clips[column].astype(int).tolist() for column in ("start", "stop"))
    clip_ids, paths = clips["clip_id"].tolist(), clips["path"].tolist()
    read_clip = lru_cache(2 * _MAX_COMPARISONS)(read_audio)
    compared_count, differing = 0, []
    for first, stop in enumerate(stops):
        for second in range(first + 1, min(first + 1 + _MAX_COMPARISONS, len(clips))):
            if starts[second] > stop - _MIN_OVERLAP_SAMPLES:
                break
            correlation = _correlate_overlap(
                read_clip(paths[first]), read_clip(paths[second]), starts[second] - starts[first]
            )
            compared_count += correlation is not None
            if correlation is not None and correlation < MIN_CORRELATION:
                differing.append(f"{clip_ids[first]} and {clip_ids[second]}")
    if not differing:
        return "" if compared_count else None
    return f"{len(differing)} of {compared_count} overlapping pairs differ, first {differing[0]}"


def _correlate_overlap(first: np.ndarray, second: np.ndarray, offset: int) -> float | None:
    """Return the correlation of the shared samples, or None if they are too few or too quiet."""
    length = min(len(first) - offset, len(second))
    if length < _MIN_OVERLAP_SAMPLES:
        return None
    overlaps = first[offset : offset + length], second[:length]
    # Lossy codecs do not preserve faint noise, and a loud margin may be absent from one copy.
    if all(
        overlap[MAX_LAG:-MAX_LAG].var() <= _MIN_RELATIVE_VARIANCE * clip.var()
        for overlap, clip in zip(overlaps, (first, second), strict=True)
    ):
        return None
    return find_best_lag(*overlaps)[1]


def _check_voices(
    episodes: dict[tuple[str, str], pd.DataFrame], compute_embeddings: EmbeddingFunction
) -> Iterator[tuple[str, str, str, str]]:
    """Test, in each episode, that pairs with one speaker label are more similar than the others."""
    samples = {key: sample for key, rows in episodes.items() if len(sample := _sample_clips(rows))}
    if not samples:
        return
    embeddings = compute_embeddings(pd.concat(samples.values()))
    embeddings = embeddings / (np.linalg.norm(embeddings, axis=1, keepdims=True) + 1e-12)
    ends = np.cumsum([len(sample) for sample in samples.values()])
    for (key, sample), vectors in zip(samples.items(), np.split(embeddings, ends), strict=False):
        first, second = np.triu_indices(len(sample), 1)
        labels = sample["published_speaker"].to_numpy()
        auc = roc_auc_score(labels[first] == labels[second], (vectors @ vectors.T)[first, second])
        fault = f"the voices of {len(sample)} clips do not follow the published speaker labels"
        yield *key, "voices", fault if auc < _MIN_AUC else ""


def _sample_clips(clips: pd.DataFrame) -> pd.DataFrame:
    """Return each published speaker's clips with the best silhouette, if two have enough."""
    silhouette = clips["published_silhouette" if "published_silhouette" in clips else "silhouette"]
    ranked = clips.loc[silhouette[~(silhouette < _MIN_SILHOUETTE)].sort_values().index[::-1]]
    speakers = ranked.groupby("published_speaker")
    has_enough = speakers["clip_id"].transform("size") >= _MIN_CLIPS_PER_SPEAKER
    sample = ranked[has_enough & (speakers.cumcount() < _MAX_CLIPS_PER_SPEAKER)]
    return sample if sample["published_speaker"].nunique() > 1 else sample[:0]
