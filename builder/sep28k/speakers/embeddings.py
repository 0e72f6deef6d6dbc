"""Scale any encoder's embeddings alike, and adapt them to a corpus.

After `standardize_embeddings`, two clips of one voice in one episode have a dot product of about
1, and clips of unrelated voices about 0. In this package, the *similarity* of two sets of clips is
their mean dot product. Its expected value does not depend on the sizes of the sets.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import csr_array
from scipy.spatial.distance import squareform

#: Standardization adds this many mean eigenvalues to each, so only the largest few shrink.
_RIDGE = 8
#: The weight of the between-episode covariance, and the dimensions kept. Inside an episode the
#: microphone helps to tell voices apart; across episodes it hides that they are the same.
_WITHIN_EPISODE, _ACROSS_EPISODES = (0.2, 128), (3.0, 48)
#: The between-episode covariance needs this many repeated appearances of voices.
_MIN_REPEATS = 20


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each vector to unit length."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def group_row_indices(labels: np.ndarray, count: int) -> list[np.ndarray]:
    """Return the row indices of each label from 0 to `count` - 1."""
    order = np.argsort(labels, kind="stable")
    bounds = np.searchsorted(labels[order], np.arange(count + 1))
    return [order[bounds[label] : bounds[label + 1]] for label in range(count)]


def sum_by_group(labels: np.ndarray, vectors: np.ndarray, count: int) -> np.ndarray:
    """Return the sum of the `vectors` of each label from 0 to `count` - 1."""
    ones = np.ones(len(labels), vectors.dtype)
    return csr_array((ones, (labels, np.arange(len(labels)))), (count, len(labels))) @ vectors


def cluster_average_linkage(similarity: np.ndarray, threshold: float) -> np.ndarray:
    """Return cluster indices, after merging while the mean similarity is at least `threshold`."""
    if len(similarity) < 2:
        return np.zeros(len(similarity), np.int64)
    maximum = max(float(similarity.max()), threshold)
    tree = linkage(squareform(maximum - similarity.astype(np.float64), checks=False), "average")
    return pd.factorize(fcluster(tree, maximum - threshold, "distance"))[0]


def standardize_embeddings(
    embeddings: np.ndarray, episode_rows: Sequence[np.ndarray], *, centred: bool
) -> np.ndarray:
    """Scale `embeddings` as the module describes. `centred` ones already have a mean near 0."""
    vectors = normalize_rows(embeddings.astype(np.float32))
    if not centred:
        # With few voices, subtracting the whole mean would remove what identifies each of them.
        voice_count = 2 * sum(len(rows) > 0 for rows in episode_rows)
        shrinkage = np.float32(voice_count / (voice_count + 0.5))
        vectors = normalize_rows(vectors - vectors.mean(axis=0) * shrinkage)
        vectors = normalize_rows(_whiten_vectors(vectors, vectors.T @ vectors, _RIDGE))
    return vectors / np.float32(np.sqrt(_estimate_same_voice_cosine(vectors, episode_rows)))


def adapt_embeddings(
    embeddings: np.ndarray, voice: np.ndarray, episode_rows: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Whiten the within-voice covariance, given each clip's `voice` or -1.

    Returns:
        Standardized embeddings for comparing clips within episodes, and others for comparing them
        across episodes; or an empty list if too few voices recur to estimate the covariance.
    """
    vectors = normalize_rows(embeddings)
    vectors -= vectors.mean(axis=0)
    segments = [
        rows[voice[rows] == index] for rows in episode_rows for index in set(voice[rows]) - {-1}
    ]
    segment_voice, voices = pd.factorize(voice[[rows[0] for rows in segments]])
    if len(segments) - len(voices) < _MIN_REPEATS:
        return []
    residuals = np.concatenate([vectors[rows] - vectors[rows].mean(axis=0) for rows in segments])
    means = np.array([vectors[rows].mean(axis=0) for rows in segments])
    weight = np.array([len(rows) / (len(rows) + 5) for rows in segments])
    voice_weight = np.bincount(segment_voice, weight)[segment_voice]
    voice_sums = sum_by_group(segment_voice, means * weight[:, None], len(voices))
    shifts = means - voice_sums[segment_voice] / voice_weight[:, None]
    # A host in a hundred episodes counts ten times as much as a voice in one, not a hundred times.
    shifts *= np.sqrt(weight / np.sqrt(voice_weight))[:, None]
    within, between = (x.T @ x / ((x**2).sum() + 1e-12) for x in (residuals, shifts))

    adapted = []
    for between_weight, dimensions in (_WITHIN_EPISODE, _ACROSS_EPISODES):
        whitened = _whiten_vectors(vectors, within + between_weight * between, ridge=1)
        principal_axes = np.linalg.eigh(whitened.T @ whitened)[1][:, -dimensions:]
        projected = whitened @ principal_axes
        adapted.append(standardize_embeddings(projected, episode_rows, centred=True))
    return adapted


def _whiten_vectors(vectors: np.ndarray, covariance: np.ndarray, ridge: float) -> np.ndarray:
    """Whiten `covariance`, after adding `ridge` mean eigenvalues to each of its eigenvalues."""
    variances, axes = np.linalg.eigh(covariance)
    scales = np.sqrt(variances.clip(0) + ridge * variances.mean() + 1e-9)
    return vectors @ (axes / scales).astype(np.float32)


def _estimate_same_voice_cosine(vectors: np.ndarray, episode_rows: Sequence[np.ndarray]) -> float:
    """Return the mean cosine inside the episodes' clusters, which are cut at half that value."""
    samples = [rows[:60] for rows in episode_rows if len(rows) > 1]
    cosines = [vectors[rows] @ vectors[rows].T for rows in samples[:: 1 + len(samples) // 300]]
    estimate = 0.5
    for _ in range(3):
        means = [estimate] * 5
        for cosine in cosines:
            cluster = cluster_average_linkage(cosine, estimate / 2)
            is_pair = (cluster[:, None] == cluster) & ~np.eye(len(cluster), dtype=bool)
            means.extend(((cosine * is_pair).sum(1) / is_pair.sum(1).clip(1))[is_pair.any(1)])
        estimate = float(np.mean(means))
    return estimate
