"""Cluster each episode's clips into segments. A segment is one voice in one episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sep28k.speakers.embeddings import cluster_average_linkage, sum_by_group
from sep28k.speakers.participants import EpisodeParticipants

#: Clips with this similarity start in one cluster.
_INITIAL_THRESHOLD = 0.85
#: The expected similarity of two clusters of one voice, and of two voices in one recording.
_SAME_VOICE, _DIFFERENT_VOICES = 0.9, 0.2
#: The variance of the similarity between large clusters, and what single clips add to it.
_VARIANCE, _CLIP_VARIANCE = 0.02, 0.08
#: Log odds for a merge within a published cluster, and what large clusters add to them.
_PUBLISHED_LOG_ODDS, _PUBLISHED_SIZE_LOG_ODDS = 2.0, 3.0
#: Log odds for a merge while there are more clusters than speakers, and if it would leave fewer.
_TOO_MANY_LOG_ODDS, _TOO_FEW_LOG_ODDS = 1.5, -3.5
#: With this many clips, every speaker of an episode has probably been sampled.
FULL_SAMPLE_SIZE = 20


@dataclass(frozen=True)
class Segments:
    """Each clip's segment index, and each segment's episode, clip count and mean embedding."""

    by_clip: np.ndarray
    episode: np.ndarray
    size: np.ndarray
    mean: np.ndarray
    #: The mean, scaled so that the voice has a similarity of 1 to itself.
    direction: np.ndarray

    @classmethod
    def from_vectors(cls, vectors: np.ndarray, by_clip: np.ndarray, episode: np.ndarray) -> Self:
        """Compute the segments' statistics in the embedding space of `vectors`."""
        size = np.bincount(by_clip)
        mean = sum_by_group(by_clip, vectors, len(size)) / size[:, None].astype(np.float32)
        diagonal = np.bincount(by_clip, (vectors**2).sum(axis=1))
        cohesion = _compute_cohesion((mean**2).sum(axis=1) * size**2 - diagonal, size)
        return cls(by_clip, episode, size, mean, mean / np.sqrt(cohesion[:, None], dtype="float32"))

    @property
    def weight(self) -> np.ndarray:
        """The reliability of each mean. It saturates, as a recording is only one sample."""
        return (self.size / (self.size + 3)).astype(np.float32)


def find_segments(
    vectors: np.ndarray,
    episode_rows: Sequence[np.ndarray],
    published: np.ndarray,
    participants: list[EpisodeParticipants],
    *,
    is_noisy: bool,
) -> Segments:
    """Cluster each episode's rows. `published` is each clip's published cluster, or -1.

    Returns:
        The segments. If the embeddings are noisier than ECAPA's (`is_noisy`), the tables count
        for more in deciding whether two large clusters merge.
    """
    by_clip = np.zeros(len(vectors), np.int64)
    episodes: list[int] = []
    for episode, rows in enumerate(episode_rows):
        if len(rows):
            speaker_count = participants[episode].speaker_count
            cluster = _cluster_episode(vectors[rows], published[rows], speaker_count, is_noisy)
            by_clip[rows] = len(episodes) + cluster
            episodes += [episode] * (cluster.max() + 1)
    return Segments.from_vectors(vectors, by_clip, np.array(episodes))


def is_large_cluster(size: np.ndarray, episode_size: int) -> np.ndarray:
    """Return whether clusters are too large to be outliers of another voice."""
    return size >= max(3, 0.06 * episode_size)


def _cluster_episode(
    vectors: np.ndarray, published: np.ndarray, speaker_count: int | None, is_noisy: bool
) -> np.ndarray:
    """Merge the most probable pair of clusters while one voice is more probable than two."""
    similarity = vectors @ vectors.T
    is_known = published >= 0
    agreement = np.where(published[:, None] == published, 1, -1) * np.outer(is_known, is_known)
    if len(set(published[is_known])) < 2 and speaker_count == 1:
        agreement[:] = 0  # The published cluster only repeats the speaker count.
    cluster = cluster_average_linkage(similarity + 0.15 * agreement.clip(max=0), _INITIAL_THRESHOLD)

    # With sums over the rows and columns of each cluster, a merge is two additions.
    count = cluster.max() + 1
    totals = np.stack(
        [
            sum_by_group(cluster, sum_by_group(cluster, matrix.astype(np.float64), count).T, count)
            for matrix in (similarity, agreement)
        ]
    )
    diagonal = np.bincount(cluster, np.diag(similarity))
    size, active = np.bincount(cluster).astype(np.float64), np.arange(count)
    while len(active) > 1:
        similarity_sums, agreement_sums = totals[:, active[:, None], active]
        log_odds = _score_similarity(similarity_sums, diagonal[active], size[active])
        smaller = np.minimum.outer(size[active], size[active])
        weight = _PUBLISHED_LOG_ODDS + is_noisy * _PUBLISHED_SIZE_LOG_ODDS * smaller / (
            smaller + 10
        )
        log_odds += weight * agreement_sums / np.outer(size[active], size[active])
        if speaker_count is not None:
            log_odds += _score_speaker_count(size[active], speaker_count, is_noisy)
        if log_odds.max() < 0:
            break
        target, source = active[list(np.unravel_index(log_odds.argmax(), log_odds.shape))]
        totals[:, target] += totals[:, source]
        totals[:, :, target] += totals[:, :, source]
        diagonal[target] += diagonal[source]
        size[target] += size[source]
        cluster[cluster == source], active = target, active[active != source]
    return np.searchsorted(active, cluster)


def _score_similarity(sums: np.ndarray, diagonal: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return the log odds that each pair of clusters is one voice."""
    cohesion = _compute_cohesion(np.diag(sums) - diagonal, size)
    similarity = sums / np.outer(size, size) / np.sqrt(np.outer(cohesion, cohesion))
    variance = _VARIANCE + _CLIP_VARIANCE * (1 / size[:, None] + 1 / size) / 2
    midpoint = (_SAME_VOICE + _DIFFERENT_VOICES) / 2
    log_odds = (_SAME_VOICE - _DIFFERENT_VOICES) * (similarity - midpoint) / variance
    np.fill_diagonal(log_odds, -np.inf)
    return log_odds


def _score_speaker_count(size: np.ndarray, speaker_count: int, is_noisy: bool) -> np.ndarray:
    """Return the log odds that the listed speaker count adds to each merge."""
    clip_count = size.sum()
    if len(size) <= speaker_count:
        return np.array(_TOO_FEW_LOG_ODDS * min(clip_count / FULL_SAMPLE_SIZE, 1))
    # A long episode always has outliers, which must not force two large clusters to merge.
    is_large = is_large_cluster(size, clip_count) & (is_noisy and clip_count >= FULL_SAMPLE_SIZE)
    is_needed = np.outer(is_large, is_large) & (is_large.sum() <= speaker_count)
    return np.where(is_needed, _TOO_FEW_LOG_ODDS / 2, _TOO_MANY_LOG_ODDS)


def _compute_cohesion(pair_sum: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return each cluster's similarity to itself, which is lower for a quiet or noisy voice."""
    return ((pair_sum + 12) / (size * (size - 1) + 12)).clip(0.3)
