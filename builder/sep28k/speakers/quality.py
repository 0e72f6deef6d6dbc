"""The measures of Bayerl et al. (2022) for how well an episode's clips cluster."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.metrics import calinski_harabasz_score, silhouette_samples
from sklearn.preprocessing import StandardScaler

from sep28k.speakers.embeddings import normalize_rows, sum_by_group

DIMENSIONS = 4


def project_embeddings(embeddings: np.ndarray) -> np.ndarray:
    """Apply the paper's preprocessing: standardize each dimension, then PCA to four."""
    scaled = StandardScaler().fit_transform(embeddings.astype(np.float64))
    if not np.ptp(scaled, axis=0).any():  # One clip, or copies of it.
        return np.zeros((len(scaled), 1))
    solver = "full" if len(scaled) < scaled.shape[1] else "covariance_eigh"
    return PCA(min(DIMENSIONS, *scaled.shape), svd_solver=solver).fit_transform(scaled)


def compute_silhouettes(points: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    """Return each point's silhouette, or NaN unless there are 2 to n - 1 clusters."""
    if not 1 < len(set(cluster.tolist())) < len(points):
        return np.full(len(points), np.nan)
    return silhouette_samples(cdist(points, points), cluster, metric="precomputed")


def measure_episode_quality(points: np.ndarray, cluster: np.ndarray) -> dict[str, object]:
    """Return the speaker table's quality columns for one episode, or none if undefined."""
    silhouette = compute_silhouettes(points, cluster)
    if np.isnan(silhouette).any():
        return {}
    # Only clusters without any variance have all silhouettes at 1, and their ratio is undefined.
    ratio = np.nan if np.allclose(silhouette, 1) else calinski_harabasz_score(points, cluster)
    return {
        "silhouette": silhouette,
        "episode_silhouette": silhouette.mean(),
        "episode_variance_ratio": ratio,
        "episode_clusters_above_average": set(cluster[silhouette > silhouette.mean()])
        == set(cluster),
    }


def measure_voice_quality(
    clips: pd.DataFrame, embeddings: np.ndarray, episode_rows: list[np.ndarray]
) -> pd.DataFrame:
    """Return the quality columns and `host_distance` for `clips`, from their voice and is_host."""
    voice, is_host = clips["voice"].to_numpy(), clips["is_host"].isin([True]).to_numpy()
    vectors = normalize_rows(embeddings)
    centroids = normalize_rows(sum_by_group(voice, vectors, voice.max() + 1))
    parts = []
    for rows in filter(len, episode_rows):
        distances = [
            1 - normalize_rows(vectors[rows[voice[rows] == host]].sum(axis=0)) @ centroids[host]
            for host in set(voice[rows[is_host[rows]]].tolist())
        ]
        columns = measure_episode_quality(project_embeddings(embeddings[rows]), voice[rows])
        columns["host_distance"] = min(distances, default=np.nan)
        parts.append(pd.DataFrame(columns, clips.index[rows]))
    return pd.concat(parts)
