"""The method `paper`: the speaker labelling of Bayerl et al. (2022), for comparison with ours.

It takes the largest cluster of a show for its host. In SEP-28k that cluster is mostly guests.
Where the paper is silent, the show's number of clusters is chosen by silhouette, and PCA is
refitted for each episode's clustering, while distances to the host are taken in the show's space.
"""

import warnings

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from sep28k.corpus import EPISODE_COLUMNS, Corpus
from sep28k.speakers.embeddings import group_row_indices, normalize_rows, sum_by_group
from sep28k.speakers.participants import EpisodeParticipants, parse_participants
from sep28k.speakers.quality import compute_silhouettes, measure_episode_quality, project_embeddings

#: The most clusters that are tried where their number is unknown.
MAX_CLUSTERS = 8
_SILHOUETTE_SAMPLE_SIZE = 2000


def label_by_paper(
    corpus: Corpus, rows: np.ndarray, embeddings: np.ndarray, *, clustering: str, pca: str
) -> pd.DataFrame:
    """Label the clips of `corpus` at `rows`, given their `embeddings`."""
    participants, host_names = parse_participants(corpus.episodes)
    clips, episode = corpus.clips.iloc[rows], corpus.get_episode_indices()[rows]
    parts = []
    for show_rows in clips.groupby("show", sort=False).indices.values():
        show_points = project_embeddings(embeddings[show_rows])
        episodes, local_episode = np.unique(episode[show_rows], return_inverse=True)
        show_people = [participants[index] for index in episodes]
        host_centroids = _find_host_centroids(show_points, local_episode, show_people)
        episode_rows = group_row_indices(local_episode, len(episodes))
        for people, local in zip(show_people, episode_rows, strict=True):
            indices = show_rows[local]
            points = (
                show_points[local] if pca == "show" else project_embeddings(embeddings[indices])
            )
            cluster = _cluster_points(points, people.speaker_count, clustering)
            part = pd.DataFrame(
                measure_episode_quality(points, cluster), clips["clip_id"].iloc[indices]
            )
            host = -1
            if people.hosts in host_centroids:
                sums = sum_by_group(cluster, show_points[local], cluster.max() + 1)
                distances = 1 - normalize_rows(sums) @ host_centroids[people.hosts]
                host, part["host_distance"] = distances.argmin(), distances.min()
            prefix = "_".join(clips[EPISODE_COLUMNS].iloc[indices[0]])
            parts.append(part.assign(**_name_clusters(prefix, cluster, host, people, host_names)))
    return pd.concat(parts).loc[clips["clip_id"]].reset_index().assign(speaker_source="audio")


def _find_host_centroids(
    points: np.ndarray, episode: np.ndarray, participants: list[EpisodeParticipants]
) -> dict[tuple[str, ...], np.ndarray]:
    """Return the largest cluster's direction for each listed host, unless the show has co-hosts."""
    if 2 * sum(len(people.hosts) > 1 for people in participants) > len(participants):
        return {}
    centroids = {}
    for hosts in dict.fromkeys(people.hosts for people in participants):
        hosted = points[np.array([people.hosts == hosts for people in participants])[episode]]
        cluster = _cluster_points(hosted, None, "kmeans")
        largest = hosted[cluster == np.bincount(cluster).argmax()]
        centroids[hosts] = normalize_rows(largest.mean(axis=0))
    return centroids


def _cluster_points(points: np.ndarray, count: int | None, clustering: str) -> np.ndarray:
    """Return clusters in order of appearance. Without `count`, the best silhouette decides."""
    distinct_count = len(np.unique(points.round(6), axis=0))
    if count is None:
        counts = range(2, min(MAX_CLUSTERS, distinct_count - 1) + 1)
        sample = slice(None, None, 1 + len(points) // _SILHOUETTE_SAMPLE_SIZE)
        return max(
            (_cluster_points(points, count, clustering) for count in counts),
            key=lambda c: np.nan_to_num(
                compute_silhouettes(points[sample], c[sample]).mean(), nan=-1
            ),
            default=np.zeros(len(points), np.int64),
        )
    count = min(count, distinct_count)
    if count == 1:
        return np.zeros(len(points), np.int64)
    model = KMeans if clustering == "kmeans" else GaussianMixture
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return pd.factorize(model(count, n_init=4, random_state=0).fit_predict(points))[0]


def _name_clusters(
    prefix: str,
    cluster: np.ndarray,
    host: int,
    people: EpisodeParticipants,
    host_names: dict[str, str],
) -> dict[str, np.ndarray]:
    """Return the columns speaker, is_host and gender. `host` is the host's cluster, or -1."""
    names = [f"{prefix}_{index}" for index in range(cluster.max() + 1)]
    genders = np.array([people.guest_gender, people.host_gender], object)
    if host < 0:  # Any cluster may be a host's.
        is_host = np.full(len(cluster), None)
        gender = np.full(len(cluster), genders[0] if genders[0] == genders[1] else None)
    else:
        is_host = cluster == host
        gender = genders[is_host.astype(int)]
        names[host] = ", ".join(host_names[key] for key in people.hosts) or f"{people.show}_host"
        # The paper's rule for a host who visits another show.
        if len(names) == 2 and len(people.guests) == 1 and people.guests[0] in host_names:
            names[1 - host] = host_names[people.guests[0]]
    return {"speaker": np.array(names)[cluster], "is_host": is_host, "gender": gender}
