"""Link segments into voices across episodes, and group the voices that may be one person."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from sep28k.speakers.embeddings import group_row_indices
from sep28k.speakers.hosts import Host
from sep28k.speakers.participants import EpisodeParticipants, is_full_name
from sep28k.speakers.segments import Segments, is_large_cluster

#: A word in more names than this, such as "episode", is no evidence.
_MAX_WORD_COUNT = 6
_BLOCK_SIZE = 2048


@dataclass(frozen=True)
class _MergeRule:
    """When two clusters merge.

    The threshold is the highest similarity that any two different people would have by chance,
    less `slack` standard deviations, and clipped to `limits`. The bonuses are added to the
    similarity of clusters whose episodes list the same full name, names with a common word,
    or unrelated names.
    """

    slack: float
    limits: tuple[float, float]
    full_name_bonus: float
    word_bonus: float
    other_name_bonus: float
    allows_same_episode: bool


_SAME_VOICE = _MergeRule(0, (0.6, 0.95), 0.2, 0, -0.15, allows_same_episode=False)
_SAME_GROUP = _MergeRule(1.2, (0.45, 0.95), 0.2, 0.2, 0, allows_same_episode=True)
#: The rules for the adapted space and for the original one, when both are used. They are the
#: most inclusive ones tried that leave `sep28k_x2` 2,400 test and 2,000 validation clips.
_SAME_GROUP_AFTER_ADAPTATION = replace(_SAME_GROUP, slack=1.6), replace(_SAME_GROUP, slack=0.25)


@dataclass(frozen=True)
class Voices:
    """The linked voices. Their indices start with the hosts, in order."""

    #: Each segment's voice, or -1 for outliers, which are too small to be a new speaker.
    by_segment: np.ndarray
    #: (voices, embedding spaces): a label shared by the voices that may be the same person.
    groups: np.ndarray


def link_voices(
    spaces: Sequence[Segments], hosts: list[Host], participants: list[EpisodeParticipants]
) -> Voices:
    """Link voices in the first of the segments' embedding `spaces`, and group them in each."""
    segments = spaces[0]
    cluster = len(hosts) + np.arange(len(segments.size))
    for index, host in enumerate(hosts):
        cluster[host.members] = index
    is_speaker, is_surplus = _count_speakers(segments, cluster, len(hosts), participants)
    # Outliers are not linked: quiet and noisy clips resemble each other, and would form a voice.
    cluster[~is_speaker] = -1
    chance = np.sqrt(2 * np.log(len(set(cluster[is_speaker])) ** 2 / 2 + 1))
    linker = _Linker(hosts, participants, is_speaker, chance)

    voice = linker.merge_clusters(segments, cluster, _SAME_VOICE)
    is_false = np.isin(voice, _find_false_voices(voice, is_surplus, segments))
    voice[is_false & (voice >= len(hosts))] = -1
    linked = np.flatnonzero(voice >= 0)
    _, examples, voice[linked] = np.unique(voice[linked], return_index=True, return_inverse=True)
    # Adaptation learns from our own links and keeps our wrong splits apart, so every space counts.
    rules = _SAME_GROUP_AFTER_ADAPTATION if len(spaces) > 1 else [_SAME_GROUP]
    groups = [linker.merge_clusters(s, voice, rule) for s, rule in zip(spaces, rules, strict=True)]
    return Voices(voice, np.transpose(groups)[linked[examples]])


def _count_speakers(
    segments: Segments, cluster: np.ndarray, host_count: int, people: list[EpisodeParticipants]
) -> tuple[np.ndarray, np.ndarray]:
    """Return which segments count as a speaker, and which exceed the listed speaker count."""
    is_host = cluster < host_count
    is_speaker, is_surplus = is_host.copy(), np.zeros(len(cluster), bool)
    for episode, rows in zip(people, group_row_indices(segments.episode, len(people)), strict=True):
        clip_count, guests = segments.size[rows].sum(), rows[~is_host[rows]]
        guests = guests[np.argsort(-segments.size[guests], kind="stable")]
        size = segments.size[guests]
        if episode.speaker_count is None:
            is_speaker[guests] = size >= min(3, clip_count / 8)
        else:
            guest_count = episode.speaker_count - len(set(cluster[rows[is_host[rows]]]))
            is_surplus[guests] = np.arange(len(guests)) >= guest_count
            is_speaker[guests] = is_large_cluster(size, clip_count) | ~is_surplus[guests]
    return is_speaker, is_surplus


def _find_false_voices(voice: np.ndarray, is_surplus: np.ndarray, segments: Segments) -> np.ndarray:
    """Return the voices that recur as a small, surplus part of episodes, as near-silence does."""
    is_minor = 4 * segments.size < np.bincount(segments.episode, segments.size)[segments.episode]
    total, surplus, minor = (np.bincount(voice + 1, w)[1:] for w in (None, is_surplus, is_minor))
    return np.flatnonzero((total >= 3) & (surplus > 0) & (2 * minor >= total))


@dataclass(frozen=True)
class _Linker:
    """Average linkage of segments, in rounds that merge all mutual nearest neighbours."""

    hosts: list[Host]
    participants: list[EpisodeParticipants]
    is_speaker: np.ndarray
    #: The expected maximum of the z-scores of all pairs of different people.
    chance: float

    def merge_clusters(
        self, segments: Segments, cluster: np.ndarray, rule: _MergeRule
    ) -> np.ndarray:
        """Return each segment's `cluster` after merging. The lower index survives; -1 stays."""
        impostors = self._sample_impostors(segments)
        cluster, active = cluster.copy(), np.unique(cluster[cluster >= 0])
        while len(active) > 1:
            margin, nearest = self._find_nearest(segments, cluster, active, impostors, rule)
            index = np.arange(len(active))
            is_mutual = (margin > 0) & (nearest[nearest] == index) & (index < nearest)
            if not is_mutual.any():
                break
            sources = active[nearest[is_mutual]]
            target = np.append(np.arange(cluster.max() + 1), -1)
            target[sources] = active[is_mutual]
            cluster, active = target[cluster], np.setdiff1d(active[margin > 0], sources)
        return cluster

    def _sample_impostors(self, segments: Segments) -> np.ndarray:
        """Return similarities of unrelated voices, with a few prior values for a small corpus."""
        rows = np.flatnonzero(self.is_speaker)
        rows = rows[np.argsort(-segments.size[rows], kind="stable")[: max(len(rows) // 2, 30)]]
        directions = segments.direction[rows[:: 1 + len(rows) // 1000]]
        similarity = (directions @ directions.T)[np.triu_indices(len(directions), 1)]
        return np.append(similarity[similarity < 0.5], [-0.05, 0.15] * 5)

    def _find_nearest(
        self,
        segments: Segments,
        cluster: np.ndarray,
        active: np.ndarray,
        impostors: np.ndarray,
        rule: _MergeRule,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each active cluster's margin over the threshold, and its best partner's index."""
        all_members = group_row_indices(cluster, active[-1] + 1)
        members = [all_members[index] for index in active]
        weight, direction = segments.weight, segments.direction
        mean = np.array([weight[rows] @ direction[rows] / weight[rows].sum() for rows in members])
        size = np.array([segments.size[rows].sum() for rows in members])
        # The mean of few clips is noisy, so it needs a higher threshold.
        noise = np.sqrt((1 + 1 / size) / 1.1, dtype=np.float32)
        centre, excess = (
            float(impostors.mean()),
            float((self.chance - rule.slack) * impostors.std()),
        )

        is_host = active < len(self.hosts)
        episodes = [set(segments.episode[rows].tolist()) for rows in members]
        names = [self._list_names(*pair) for pair in zip(active, episodes, strict=True)]
        is_named_guest = np.array([bool(own) for own in names]) & ~is_host
        full_names = [set(filter(is_full_name, own)) for own in names]
        words = _build_incidence([set(" ".join(own).split()) for own in names])
        bonuses = [
            (words[:, words.sum(axis=0) <= _MAX_WORD_COUNT], rule.word_bonus),
            (_build_incidence(full_names), rule.full_name_bonus),
        ]
        if not rule.allows_same_episode:
            bonuses.append((_build_incidence(episodes), -np.inf))

        margins, partners = [], []
        for start in range(0, len(active), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            bonus = np.outer(is_named_guest[block], is_named_guest) * np.float32(
                rule.other_name_bonus
            )
            for features, value in bonuses:
                bonus[(features[block] @ features.T).nonzero()] = value
            threshold = (centre + excess * np.outer(noise[block], noise)).clip(*rule.limits)
            margin = mean[block] @ mean.T + bonus - threshold
            margin[np.ix_(is_host[block], is_host)] = -np.inf
            np.fill_diagonal(margin[:, block], -np.inf)
            margins.append(margin.max(axis=1))
            partners.append(margin.argmax(axis=1))
        return np.concatenate(margins), np.concatenate(partners)

    def _list_names(self, cluster: int, episodes: set[int]) -> set[str]:
        """Return a host's name, or the names of the guests of a cluster's `episodes`."""
        if cluster < len(self.hosts):
            return set(filter(None, [self.hosts[cluster].name]))
        return {name for episode in episodes for name in self.participants[episode].guests}


def _build_incidence(sets: Sequence[Collection[Hashable]]) -> csr_array:
    """Return a matrix whose product with its transpose is non-zero where `sets` intersect."""
    columns: dict[Hashable, int] = {}
    indices = [columns.setdefault(item, len(columns)) for items in sets for item in items]
    bounds = np.cumsum([0, *map(len, sets)])
    return csr_array((np.ones(len(indices)), indices, bounds), (len(sets), len(columns) + 1))
