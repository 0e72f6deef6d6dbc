"""Predict a clip's voice without its audio, from its published cluster and its neighbours.

The model is a conditional logit. It is fitted to the clips that have audio, each left out in turn,
so its probabilities are calibrated on the corpus. Dysfluency votes play no part.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from sep28k.speakers.embeddings import sum_by_group

#: Each feature's prior weight. A very small corpus has nothing else.
_PRIOR_WEIGHTS = {
    "share of the cluster": 3.0,
    "clips in the cluster": 0.5,
    "share, if the clip is central": 2.0,
    "has another cluster": -2.0,
    "has another cluster, if the clip is central": -2.0,
    "clusters nearby in time": 1.0,
    "sampled nearby in time": 1.0,
    "unsampled voice": -1.0,
    "unsampled voice, within the speaker count": 1.0,
    "unsampled voice, in an unsampled cluster": 0.5,
    "host": 0.0,
    "host, in a large cluster": -0.5,
    "host, at the episode's start or end": 0.5,
}
_NEARBY_SECONDS, _EDGE_SECONDS, _NEIGHBOUR_COUNT = 12.0, 60.0, 4
_TYPICAL_SILHOUETTE = 0.45


@dataclass(frozen=True)
class EpisodeContext:
    """Arrays over an episode's clips that are in a published cluster, in order of time."""

    #: Cluster indices from 0.
    cluster: np.ndarray
    seconds: np.ndarray
    silhouette: np.ndarray
    #: (clips, voices): one-hot for clips with audio, and zeros for the others.
    sampled: np.ndarray
    #: For each voice, whether it hosts the episode, and whether the episode table lists it.
    is_host: np.ndarray
    is_expected: np.ndarray
    speaker_count: int | None


def predict_voices(episodes: list[EpisodeContext]) -> list[np.ndarray]:
    """Return each episode's probabilities (clips, voices + 1); the last is an unsampled voice."""
    inputs = [_build_features(episode) for episode in episodes]
    weights = _fit_weights(episodes, inputs)
    return [softmax(np.where(possible, x @ weights, -np.inf), axis=1) for x, possible in inputs]


def _build_features(episode: EpisodeContext) -> tuple[np.ndarray, np.ndarray]:
    """Return features (clips, voices + 1, features) and the possible voices, leaving clips out."""
    sampled, cluster = np.c_[episode.sampled, np.zeros(len(episode.sampled))], episode.cluster
    size = np.bincount(cluster)
    cluster_counts = sum_by_group(cluster, sampled, len(size))
    cluster_shares = cluster_counts / (cluster_counts.sum(axis=1, keepdims=True) + 0.5)
    counts = cluster_counts[cluster] - sampled
    sample_size = counts.sum(axis=1, keepdims=True)
    share = counts / (sample_size + 0.5)
    other_cluster_share = (cluster_shares.sum(axis=0) - cluster_shares[cluster]).clip(0, 1)
    centrality = np.nan_to_num(episode.silhouette - _TYPICAL_SILHOUETTE)[:, None]

    offsets = np.r_[-_NEIGHBOUR_COUNT:0, 1 : _NEIGHBOUR_COUNT + 1]
    unclipped = np.arange(len(sampled))[:, None] + offsets
    neighbours = unclipped.clip(0, len(sampled) - 1)
    gap = np.abs(episode.seconds[neighbours] - episode.seconds[:, None])
    kernel = ((neighbours == unclipped) * np.exp(-gap / _NEARBY_SECONDS))[..., None]
    is_same_cluster = (cluster[neighbours] == cluster[:, None])[..., None]
    nearby_shares = np.where(is_same_cluster, share[:, None], cluster_shares[cluster[neighbours]])

    is_unsampled = np.arange(sampled.shape[1]) == sampled.shape[1] - 1
    possible = (sampled.sum(axis=0) - sampled > 0) | np.append(episode.is_expected, True)
    has_room = possible.sum(axis=1, keepdims=True) - 1 < (episode.speaker_count or np.inf)
    is_host = np.append(episode.is_host, False)
    edge_seconds = np.minimum(episode.seconds, episode.seconds.max() - episode.seconds)[:, None]
    features = [
        share,
        np.log1p(counts),
        share * centrality,
        other_cluster_share / (1 + sample_size),
        other_cluster_share * centrality,
        (kernel * nearby_shares).sum(axis=1) / (kernel.sum(axis=1) + 0.5),
        (kernel * sampled[neighbours]).sum(axis=1).clip(0, 1),
        is_unsampled,
        is_unsampled * has_room,
        is_unsampled * (sample_size == 0),
        is_host,
        is_host * np.log(size[cluster] * len(size) / len(sampled))[:, None],
        is_host * np.exp(-edge_seconds / _EDGE_SECONDS),
    ]
    return np.stack(np.broadcast_arrays(*features), axis=-1, dtype=np.float32), possible


def _fit_weights(
    episodes: list[EpisodeContext], inputs: list[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Maximize the likelihood of the sampled clips' voices, with a Gaussian prior."""
    prior = np.array(list(_PRIOR_WEIGHTS.values()))
    parts = []
    for episode, (features, possible) in zip(episodes, inputs, strict=True):
        target = np.c_[episode.sampled, np.zeros(len(possible))] * possible
        # A voice that only this clip reveals would have been the unsampled one.
        target[:, -1] = 1 - target.sum(axis=1)
        is_option = possible & episode.sampled.any(axis=1, keepdims=True)
        parts.append((features[is_option], target[is_option], is_option.sum(axis=1)))
    if not any(len(targets) for _, targets, _ in parts):
        return prior
    options, targets, option_counts = map(np.concatenate, zip(*parts, strict=True))
    clip = np.repeat(np.arange(np.count_nonzero(option_counts)), option_counts[option_counts > 0])

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = (options @ weights).clip(-60, 60)
        totals = np.bincount(clip, np.exp(scores))
        shift = weights - prior
        gradient = (np.exp(scores) / totals[clip] - targets) @ options + shift
        return np.log(totals).sum() - targets @ scores + shift @ shift / 2, gradient

    return minimize(compute_loss, prior, jac=True, method="L-BFGS-B").x
