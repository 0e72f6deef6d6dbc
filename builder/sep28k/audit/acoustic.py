"""Cluster ECAPA embeddings into voices, as an independent check on speaker labels.

The method shares no logic with `sep28k.speakers.linked`. It reads no name, speaker count or
published cluster, and it leaves out non-speech and clips that belong to no large cluster.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from sep28k.audio import AudioLike, find_audio
from sep28k.audit.findings import AcousticLeaks
from sep28k.audit.leaks import count_clips_in_train, count_shared_voices
from sep28k.corpus import EPISODE_COLUMNS, SAMPLE_RATE
from sep28k.encoders import Encoder
from sep28k.errors import InputError
from sep28k.features import embed
from sep28k.speakers import cluster_average_linkage, normalize_rows, sum_by_group

#: Average-linkage thresholds: between clips of one episode, and between cluster centroids.
CLIP_THRESHOLD, CENTROID_THRESHOLD = 0.3, 0.6
#: A cluster whose centroid exceeds this cosine similarity to noise is not speech.
NOISE_THRESHOLD = 0.4
#: Linking compares all pairs of clusters. The 22,304 available clips of SEP-28k form about 500.
MAX_CLUSTERS = 10_000
_MAX_BATCH_SIZE = 2000
_MIN_HOST_EPISODES = 3
_NON_SPEECH_COLUMNS = ["no_speech_votes", "music_votes"]


@dataclass(frozen=True)
class AcousticVoices:
    """The voices of a whole corpus, so that every split is measured against the same ones.

    Attributes:
        clips: The clips with audio, indexed by `clip_id`. `voice` is null where it is unclear, and
            `is_host` marks the voice that occurs in the most episodes of a show.
        encoder: The encoder's description.
    """

    clips: pd.DataFrame
    encoder: str

    @classmethod
    def from_embeddings(
        cls,
        clips: pd.DataFrame,
        embeddings: np.ndarray,
        noise_embedding: np.ndarray | None = None,
        encoder: str = "",
    ) -> Self:
        """Cluster one embedding per row of `clips`. Their `speaker` only names the voices."""
        voice = _cluster_clips(clips, normalize_rows(embeddings.astype("float32")), noise_embedding)
        clustered = clips.assign(voice=voice)[voice >= 0]
        speakers = clustered["speaker"].fillna("unlabelled").groupby(clustered["voice"])
        names = {index: f"#{index + 1} (mostly {labels.mode()[0]})" for index, labels in speakers}
        episode_counts = clustered.groupby(["show", "voice"])["episode"].nunique()
        hosts = episode_counts[episode_counts >= _MIN_HOST_EPISODES].groupby("show").idxmax()
        columns = {
            "voice": pd.array([names.get(index) for index in voice], "string"),
            "is_host": np.isin(voice, [index for _, index in hosts]),
        }
        return cls(pd.DataFrame(columns, index=pd.Index(clips["clip_id"])), encoder)

    def measure_leaks(self, clips: pd.DataFrame, train: str = "train") -> AcousticLeaks:
        """Count shared voices in `clips` (`clip_id`, `split`); `train` names the training part."""
        with_audio = clips[["clip_id", "split"]].join(self.clips, on="clip_id", how="inner")
        clustered = with_audio.dropna().reset_index(drop=True)
        hosts = clustered[clustered["is_host"]]
        return {
            "encoder": self.encoder,
            "clips_with_audio": len(with_audio),
            "unheard": sorted(set(clips["split"].unique()) - set(clustered["split"].unique())),
            "all": count_shared_voices(clustered["voice"], clustered["split"]),
            "hosts": count_shared_voices(hosts["voice"], hosts["split"]),
            "in_train": count_clips_in_train(clustered["voice"], clustered["split"], train),
        }


def cluster_speakers(clips: pd.DataFrame, audio: AudioLike, encoder: Encoder) -> AcousticVoices:
    """Embed the `clips` that have usable audio, and cluster them into voices."""
    usable = clips.merge(find_audio(audio, clips).require_usable(), on="clip_id")
    return AcousticVoices.from_embeddings(
        usable, embed(usable, encoder), embed_noise(encoder), encoder.description
    )


def embed_noise(encoder: Encoder) -> np.ndarray:
    """Return the mean embedding of white, pink and brown noise, which represents non-speech."""
    # On SEP-28k it has a cosine of 0.83 to the mean of the clips that raters marked as no speech.
    sample_count = 3 * SAMPLE_RATE
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(size=sample_count))
    frequencies = np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE).clip(20)
    waves = [np.fft.irfft(spectrum / frequencies**exponent) for exponent in (0, 0.5, 1)]
    embeddings = [encoder.encode((0.003 * wave / wave.std()).astype("float32")) for wave in waves]
    return normalize_rows(normalize_rows(np.array(embeddings)).sum(axis=0))


def _cluster_clips(
    clips: pd.DataFrame, vectors: np.ndarray, noise_embedding: np.ndarray | None
) -> np.ndarray:
    """Return each clip's voice index, or -1: cluster within episodes, then link the centroids."""
    batches = _batch_speech_clips(clips)
    # Small clusters have noisy centroids, but a corpus with short episodes has no others.
    min_size = np.clip(len(clips) // max(len(batches), 1) // 6, 3, 8)
    members, centroids = [], []
    for rows in batches:
        cluster = cluster_average_linkage(vectors[rows] @ vectors[rows].T, CLIP_THRESHOLD)
        means = normalize_rows(sum_by_group(cluster, vectors[rows], cluster.max() + 1))
        for index in np.flatnonzero(np.bincount(cluster) >= min_size):
            if noise_embedding is None or means[index] @ noise_embedding < NOISE_THRESHOLD:
                members.append(rows[cluster == index])
                centroids.append(means[index])
    if len(centroids) > MAX_CLUSTERS:
        raise InputError(
            f"The audio has {len(centroids):,} clusters of clips, and the limit for an audit is "
            f"{MAX_CLUSTERS:,}. Pass --audio a directory with fewer episodes."
        )
    matrix = np.reshape(centroids, (len(centroids), vectors.shape[1]))
    linked = cluster_average_linkage(matrix @ matrix.T, CENTROID_THRESHOLD)
    voice = np.full(len(clips), -1)
    for rows, index in zip(members, linked, strict=True):
        voice[rows] = index
    return voice


def _batch_speech_clips(clips: pd.DataFrame) -> list[np.ndarray]:
    """Return each episode's rows, without the clips that any rater marked as non-speech."""
    has_vote = clips.reindex(columns=_NON_SPEECH_COLUMNS).fillna(0).to_numpy(float).any(axis=1)
    # A corpus without episodes gives each clip its own; those are clustered together.
    episode = clips.groupby(EPISODE_COLUMNS).ngroup().mask(clips["episode"] == clips["clip_id"], -1)
    speech_rows = pd.Series(np.flatnonzero(~has_vote))
    return [
        batch
        for _, rows in speech_rows.groupby(episode.to_numpy()[~has_vote])
        for batch in np.array_split(rows.to_numpy(), 1 + len(rows) // _MAX_BATCH_SIZE)
    ]
