"""Give each clip with audio a posterior probability for each voice of its episode."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from sep28k.speakers.embeddings import group_row_indices, sum_by_group
from sep28k.speakers.hosts import Host
from sep28k.speakers.linking import Voices
from sep28k.speakers.segments import Segments

#: A voice's mean in the other episodes counts as this many of its clips in this one.
_PRIOR_CLIP_COUNT = 2.0
#: Log odds per unit of similarity, and the prior weight of a voice that is not in the model.
_SCALE, _UNKNOWN_PRIOR = 12.0, 0.01
#: The prior weight of two voices in one clip, and how much of each its embedding then contains.
_OVERLAP_PRIOR, _OVERLAP_SHARE = 0.08, 0.6


@dataclass(frozen=True)
class SpeakerPosteriors:
    """One episode's voice indices, and their probabilities as (clips with audio, voices).

    What a row lacks of 1 is the probability of another voice, or of none.
    """

    voices: np.ndarray
    probability: np.ndarray
    #: For each voice, the probability that its role as a host or a guest is correct.
    role_confidence: np.ndarray


def compute_posteriors(
    vectors: np.ndarray,
    episode_rows: Sequence[np.ndarray],
    published: np.ndarray,
    segments: Segments,
    hosts: list[Host],
    voices: Voices,
    *,
    allow_overlap: bool,
) -> list[SpeakerPosteriors]:
    """Score each episode's clips. With `allow_overlap`, a clip may contain two voices."""
    voice_count, voice, weight = len(voices.groups), voices.by_segment, segments.weight
    is_linked = voice >= 0
    weighted = segments.mean * weight[:, None]
    totals = sum_by_group(voice[is_linked], weighted[is_linked], voice_count)
    weights = np.bincount(voice[is_linked], weight[is_linked], voice_count)

    expected: list[set[int]] = [set() for _ in episode_rows]
    confidence = np.ones(len(voice))
    for index, host in enumerate(hosts):
        for episode in host.expected:
            expected[episode].add(index)
        is_host = voice[host.candidates] == index
        is_correct = np.where(is_host, host.probability.clip(0.5), 1 - host.probability)
        confidence[host.candidates] = np.minimum(confidence[host.candidates], is_correct)

    posteriors = []
    for episode, local in enumerate(group_row_indices(segments.episode, len(episode_rows))):
        rows = episode_rows[episode]
        present = np.array(sorted(expected[episode] | set(voice[local].tolist()) - {-1}), np.int64)
        is_owner = voice[local][:, None] == present
        other_weight = weights[present] - weight[local] @ is_owner
        prior_means = (totals[present] - is_owner.T @ weighted[local]) / (
            other_weight[:, None] + 0.2
        )
        membership = (voice[segments.by_clip[rows]][:, None] == present).astype(np.float64)
        for _ in range(2):
            membership = _update_membership(
                vectors[rows], membership, prior_means, published[rows], allow_overlap
            )
        sizes = segments.size[local][:, None] * is_owner
        role_confidence = (confidence[local] @ sizes + 1e-6) / (sizes.sum(axis=0) + 1e-6)
        posteriors.append(SpeakerPosteriors(present, membership, role_confidence))
    return posteriors


def _update_membership(
    vectors: np.ndarray,
    membership: np.ndarray,
    prior_means: np.ndarray,
    published: np.ndarray,
    allow_overlap: bool,
) -> np.ndarray:
    """Score each clip under a Gaussian for each voice, whose mean leaves that clip out."""
    squared_norm = (vectors**2).sum(axis=1, keepdims=True)
    sums = membership.T @ vectors + _PRIOR_CLIP_COUNT * prior_means
    other_counts = membership.sum(axis=0) - membership
    scale, dots = other_counts + _PRIOR_CLIP_COUNT, vectors @ sums.T
    similarity = (dots - membership * squared_norm) / scale
    squares = (sums**2).sum(axis=1) - 2 * membership * dots + membership**2 * squared_norm
    squares /= scale**2

    clusters, cluster = np.unique(published, return_inverse=True)
    episode_share = (other_counts + 1) / (other_counts + 1).sum(axis=1, keepdims=True)
    cluster_counts = sum_by_group(cluster, membership, len(clusters))[cluster] - membership
    prior = (cluster_counts + episode_share) / (cluster_counts.sum(axis=1, keepdims=True) + 1)
    single = _SCALE * (similarity - squares / 2) + np.log(prior + 0.02)

    # The two most probable voices may both be in the clip, which then half belongs to each.
    top_two = np.argsort(np.argsort(-single, axis=1), axis=1) < 2
    means = sums / (membership.sum(axis=0) + _PRIOR_CLIP_COUNT)[:, None]
    gram = means @ means.T
    cross_terms = ((top_two @ (gram - np.diag(np.diag(gram)))) * top_two).sum(axis=1)
    blend = _OVERLAP_SHARE * (top_two * similarity).sum(axis=1)
    blend -= _OVERLAP_SHARE**2 * ((top_two * squares).sum(axis=1) + cross_terms) / 2
    can_overlap = allow_overlap & ((top_two * squares > 0.1).sum(axis=1) == 2)
    overlap = np.where(can_overlap, _SCALE * blend + np.log(_OVERLAP_PRIOR), -np.inf)

    shares = softmax(np.c_[single, overlap, np.full(len(overlap), np.log(_UNKNOWN_PRIOR))], axis=1)
    return shares[:, :-2] + top_two * shares[:, -2:-1] / 2
