"""The method `linked`: cluster within episodes, link across them, and find hosts by recurrence."""

import numpy as np
import pandas as pd

from sep28k.corpus import EPISODE_COLUMNS, SAMPLE_RATE, Corpus
from sep28k.speakers.embeddings import (
    adapt_embeddings,
    group_row_indices,
    standardize_embeddings,
    sum_by_group,
)
from sep28k.speakers.hosts import Host, find_hosts
from sep28k.speakers.identities import identify_voices
from sep28k.speakers.imputation import EpisodeContext, predict_voices
from sep28k.speakers.linking import Voices, link_voices
from sep28k.speakers.participants import EpisodeParticipants, parse_participants
from sep28k.speakers.posteriors import SpeakerPosteriors, compute_posteriors
from sep28k.speakers.quality import measure_voice_quality
from sep28k.speakers.segments import Segments, find_segments

#: A clip below this confidence is doubtful, and stays out of evaluation.
MIN_CONFIDENCE = 0.85
#: A published cluster is mixed if its main voice has a smaller share of its clips with audio.
_MIN_PURITY = 0.75
#: The exponent of the context's probability. The audio's posterior already uses part of it.
_CONTEXT_WEIGHT = 0.5


def label_linked(
    corpus: Corpus, rows: np.ndarray, embeddings: np.ndarray, *, centred: bool, pooled: bool
) -> pd.DataFrame:
    """Label every clip of `corpus`, given the `embeddings` of its clips at the ascending `rows`.

    Returns:
        The speaker table. `pooled` episodes are batches of unrelated clips, without hosts.
    """
    clips, episode = corpus.clips, corpus.get_episode_indices()
    participants, host_names = parse_participants(corpus.episodes)
    cluster = clips.groupby([*EPISODE_COLUMNS, "published_speaker"], sort=False).ngroup()
    published = cluster.fillna(-1).to_numpy(np.int64)
    audio_rows = group_row_indices(episode[rows], len(participants))

    def cluster_voices(
        within: np.ndarray, *across: np.ndarray
    ) -> tuple[list[Host], Voices, list[SpeakerPosteriors], _ClipLabels]:
        segments = find_segments(
            within, audio_rows, published[rows], participants, is_noisy=not centred
        )
        spaces = [Segments.from_vectors(v, segments.by_clip, segments.episode) for v in across]
        hosts = [] if pooled else find_hosts(across[0], spaces[0], participants)
        voices = link_voices(spaces, hosts, participants)
        posteriors = compute_posteriors(
            within, audio_rows, published[rows], segments, hosts, voices, allow_overlap=not pooled
        )
        labels = _ClipLabels(len(clips), len(voices.groups))
        for indices, posterior in zip(audio_rows, posteriors, strict=True):
            labels.assign_from_audio(rows[indices], posterior)
        return hosts, voices, posteriors, labels

    vectors = standardize_embeddings(embeddings, audio_rows, centred=centred)
    hosts, voices, posteriors, labels = cluster_voices(vectors, vectors)
    # ECAPA is trained to ignore the microphone. Other encoders learn that from the first pass.
    confident_voice = np.where(labels.confidence >= MIN_CONFIDENCE, labels.voice, -1)[rows]
    if not centred and (adapted := adapt_embeddings(embeddings, confident_voice, audio_rows)):
        hosts, voices, posteriors, labels = cluster_voices(*adapted, vectors)

    episode_rows = group_row_indices(episode, len(participants))
    contexts = _build_contexts(
        clips, episode_rows, published, labels.voice, posteriors, hosts, participants
    )
    predictions = predict_voices([context for *_, context in contexts])
    for (indices, posterior, context), probability in zip(contexts, predictions, strict=True):
        labels.assign_from_context(indices, posterior, context, probability)
    for indices in episode_rows:
        labels.assign_placeholder(indices)

    table = clips[["clip_id"]].assign(
        episode=episode,
        voice=labels.voice,
        speaker_source=labels.source,
        speaker_confidence=labels.confidence.round(4),
        speaker_doubtful=labels.is_mixed | (labels.confidence < MIN_CONFIDENCE),
    )
    table = table.join(identify_voices(table, hosts, voices.groups, participants, host_names))
    table = table.join(measure_voice_quality(table.iloc[rows], embeddings, audio_rows))
    return table[(table["speaker_source"] != "none") | ~(clips["supplement"] | pooled)]


def _build_contexts(
    clips: pd.DataFrame,
    episode_rows: list[np.ndarray],
    published: np.ndarray,
    voice: np.ndarray,
    posteriors: list[SpeakerPosteriors],
    hosts: list[Host],
    participants: list[EpisodeParticipants],
) -> list[tuple[np.ndarray, SpeakerPosteriors, EpisodeContext]]:
    """Return the rows, posteriors and context of each episode that has published clusters."""
    # Clips without offsets are taken to lie an hour apart.
    default_seconds = pd.Series(np.arange(len(clips)) * 3600.0, clips.index)
    seconds = (clips["start"] / SAMPLE_RATE).fillna(default_seconds).to_numpy(np.float64)
    silhouette = clips["published_silhouette"].to_numpy()
    contexts = []
    for episode, (rows, posterior) in enumerate(zip(episode_rows, posteriors, strict=True)):
        rows = rows[published[rows] >= 0]
        if len(rows):
            rows = rows[np.argsort(seconds[rows], kind="stable")]
            present = [hosts[index] if index < len(hosts) else None for index in posterior.voices]
            context = EpisodeContext(
                cluster=np.unique(published[rows], return_inverse=True)[1],
                seconds=seconds[rows],
                silhouette=silhouette[rows],
                sampled=(voice[rows, None] == posterior.voices).astype(np.float64),
                is_host=np.array([bool(h and episode in h.hosted) for h in present], bool),
                is_expected=np.array([bool(h and episode in h.expected) for h in present], bool),
                speaker_count=participants[episode].speaker_count,
            )
            contexts.append((rows, posterior, context))
    return contexts


class _ClipLabels:
    """Each clip's voice, assigned from the strongest evidence to the weakest."""

    def __init__(self, clip_count: int, voice_count: int) -> None:
        self.voice = np.full(clip_count, -1)
        self.source = np.full(clip_count, "none", object)
        self.confidence = np.zeros(clip_count)
        self.is_mixed = np.zeros(clip_count, bool)
        #: Each clip's row in its episode's posteriors.
        self.posterior_row = np.zeros(clip_count, np.int64)
        self.voice_count = voice_count

    def assign_from_audio(self, rows: np.ndarray, posterior: SpeakerPosteriors) -> None:
        """Give an episode's clips with audio their most probable voice."""
        if len(rows) and len(posterior.voices):
            best = posterior.probability.argmax(axis=1)
            self.voice[rows], self.source[rows] = posterior.voices[best], "audio"
            self.confidence[rows] = (
                posterior.probability.max(axis=1) * posterior.role_confidence[best]
            )
            self.posterior_row[rows] = np.arange(len(rows))

    def assign_from_context(
        self,
        rows: np.ndarray,
        posterior: SpeakerPosteriors,
        context: EpisodeContext,
        probability: np.ndarray,
    ) -> None:
        """Assign clips without audio by `probability`, and combine it with the others' audio."""
        has_audio = self.voice[rows] >= 0
        acoustic = posterior.probability[self.posterior_row[rows[has_audio]]]
        combined = acoustic * (probability[has_audio, :-1] + 1e-4) ** _CONTEXT_WEIGHT
        combined /= combined.sum(axis=1, keepdims=True)
        probability[has_audio] = np.c_[combined, np.zeros(len(combined))]
        best = probability.argmax(axis=1)
        # The context may change or weaken what the audio says, but never makes it more certain.
        probability[has_audio, :-1] = np.minimum(combined, acoustic)

        # Each published cluster has an unsampled voice of its own.
        counts = sum_by_group(context.cluster, context.sampled, context.cluster.max() + 1)
        known_voice = np.append(posterior.voices, -1)[best]
        self.voice[rows] = np.where(
            known_voice >= 0, known_voice, self.voice_count + context.cluster
        )
        self.voice_count += len(counts)
        role_confidence = np.append(posterior.role_confidence, 1)[best]
        self.confidence[rows] = probability[np.arange(len(rows)), best] * role_confidence
        self.source[rows[~has_audio]] = "cluster"
        is_pure = counts.max(axis=1, initial=0) >= np.maximum(_MIN_PURITY * counts.sum(axis=1), 1)
        self.is_mixed[rows] = ~has_audio & ~is_pure[context.cluster]

    def assign_placeholder(self, rows: np.ndarray) -> None:
        """Give an episode's remaining clips one placeholder voice."""
        self.voice[rows[self.voice[rows] < 0]] = self.voice_count
        self.voice_count += 1
