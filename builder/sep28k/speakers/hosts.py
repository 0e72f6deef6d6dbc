"""Find the hosts as the voices that recur in the episodes that list them, and name them."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

from sep28k.speakers.embeddings import group_row_indices, normalize_rows
from sep28k.speakers.participants import EpisodeParticipants
from sep28k.speakers.segments import FULL_SAMPLE_SIZE, Segments

#: Prior mean and deviation of a segment's similarity to the host, if it is and is not the host's.
_HOST_PRIOR, _OTHER_PRIOR = (0.75, 0.15), (0.1, 0.13)
#: A seed is supported by the episodes that have a segment with a higher similarity to it.
_SEED_THRESHOLD = 0.35
_MAX_SEEDS = 400
#: Log odds that a segment is the host: the prior, and what is added if another segment of the
#: episode is the host, if all its guests are accounted for, and if its listed host is missing.
_PRIOR_LOG_ODDS, _TAKEN_LOG_ODDS, _NO_GUEST_LOG_ODDS, _MISSING_LOG_ODDS = -0.7, -5.0, 2.5, 1.5
_EM_ROUNDS = 8
#: The host's model uses this many segments, weighted by exp(_LOCALITY * similarity).
_MAX_EXAMPLES, _LOCALITY = 300, 2.0


@dataclass(frozen=True)
class Host:
    """A recurring voice. `name` is normalized, or None if the episode table does not tell it."""

    name: str | None
    #: The episodes that this voice hosts, and those that list it as a host or a guest.
    hosted: frozenset[int]
    expected: frozenset[int]
    #: The candidate segments, and the probability that each is this voice.
    candidates: np.ndarray
    probability: np.ndarray

    @property
    def members(self) -> np.ndarray:
        """The indices of this voice's segments."""
        return self.candidates[self.probability > 0.5]


def find_hosts(
    vectors: np.ndarray, segments: Segments, participants: list[EpisodeParticipants]
) -> list[Host]:
    """Find the listed hosts, most frequent first, and then the unlisted voices that recur."""
    search = _HostSearch(vectors, segments, participants)
    hosted, expected, shows = defaultdict(set), defaultdict(set), defaultdict(set)
    for episode, people in enumerate(participants):
        if len(search.by_episode[episode]):
            shows[people.show].add(episode)
        for name in people.hosts:
            hosted[name].add(episode)
        for name in people.hosts + people.guests:
            expected[name].add(episode)

    hosts = []
    for name in sorted(hosted, key=lambda name: (-len(expected[name]), name)):
        if found := search.claim_voice(expected[name], min_episodes=2, is_listed=True):
            hosts.append(Host(name, frozenset(hosted[name]), frozenset(expected[name]), *found))
    hosts = _match_names(hosts, segments)

    for episodes in shows.values():
        unlisted = {episode for episode in episodes if not participants[episode].hosts}
        while True:
            covered = {e for host in hosts for e in (*segments.episode[host.members], *host.hosted)}
            found = search.claim_voice(episodes - covered, min_episodes=2)
            found = found or search.claim_voice(unlisted, max(3, 0.6 * len(unlisted)))
            if not found:
                break
            candidates, probability = found
            present = frozenset(segments.episode[candidates[probability > 0.5]].tolist())
            hosts.append(Host(None, present, present, candidates, probability))
    return hosts


class _HostSearch:
    """Finds one recurring voice after another among the segments that none has claimed."""

    def __init__(
        self, vectors: np.ndarray, segments: Segments, participants: list[EpisodeParticipants]
    ) -> None:
        self.vectors, self.segments = vectors, segments
        self.speaker_counts = np.array([people.speaker_count or np.inf for people in participants])
        self.by_episode = group_row_indices(segments.episode, len(participants))
        self.clip_rows = group_row_indices(segments.by_clip, len(segments.size))
        self.is_claimed = np.zeros(len(segments.size), bool)

    def claim_voice(
        self, episodes: set[int], min_episodes: float, *, is_listed: bool = False
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Claim the voice that recurs most in `episodes`; return candidates and probabilities."""
        candidates = np.flatnonzero(np.isin(self.segments.episode, [*episodes]) & ~self.is_claimed)
        if not len(candidates):
            return None
        episode = np.unique(self.segments.episode[candidates], return_inverse=True)[1]
        is_solo = self.speaker_counts[self.segments.episode[candidates]] == 1
        probability = self._select_seed(candidates, episode, is_solo)
        if len(set(episode[probability > 0.5])) > 1:
            probability = self._refine_voice(candidates, episode, probability, is_listed)
        is_member = probability > 0.5
        has_solo_episode = is_listed and is_solo[is_member].any()
        if len(set(episode[is_member])) < min_episodes and not has_solo_episode:
            return None
        self.is_claimed[candidates[is_member]] = True
        return candidates, probability

    def _select_seed(
        self, candidates: np.ndarray, episode: np.ndarray, is_solo: np.ndarray
    ) -> np.ndarray:
        """Select the segment with the most support, and its best match in each other episode."""
        mean, weight = self.segments.mean[candidates], self.segments.weight[candidates]
        # Whole episodes are sampled, because a host's segments need not be among the largest.
        seeds = np.flatnonzero(episode % (1 + len(candidates) // _MAX_SEEDS) == 0)
        support = (mean[seeds] @ mean.T - _SEED_THRESHOLD).clip(0, 0.5) * np.sqrt(weight)
        support[episode[seeds][:, None] == episode] = 0
        best = np.maximum.reduceat(support, np.flatnonzero(np.diff(episode, prepend=-1)), axis=1)
        seed = ((best.sum(axis=1) + 0.3 * is_solo[seeds]) * np.sqrt(weight[seeds])).argmax()
        is_selected = (support[seed] > 0.05) & (support[seed] == best[seed, episode])
        is_selected[seeds[seed]] = True
        return is_selected.astype(np.float64)

    def _refine_voice(
        self, candidates: np.ndarray, episode: np.ndarray, probability: np.ndarray, is_listed: bool
    ) -> np.ndarray:
        """Run EM on each segment's similarity to the voice's segments in the other episodes."""
        segments = self.segments
        mean, size, weight = (
            x[candidates] for x in (segments.mean, segments.size, segments.weight)
        )
        rows = np.concatenate([self.clip_rows[segment] for segment in candidates])
        residuals = self.vectors[rows] - segments.mean[segments.by_clip[rows]]
        claimed_counts = np.bincount(segments.episode, self.is_claimed, len(self.speaker_counts))
        guest_count = (self.speaker_counts - 1 - claimed_counts)[segments.episode[candidates]]
        # A single clip may be an outlier of a voice that is already counted.
        occupancy = size / (size + 1)
        # In a long episode the listed host almost certainly speaks, whatever the microphone.
        coverage = (np.bincount(episode, size)[episode] / FULL_SAMPLE_SIZE).clip(max=1)
        missing_log_odds = _MISSING_LOG_ODDS * is_listed * coverage * weight

        def sum_other_segments(values: np.ndarray) -> np.ndarray:
            return np.bincount(episode, values * occupancy)[episode] - values * occupancy

        for _ in range(_EM_ROUNDS):
            share = (probability * weight).astype(np.float32)
            # Microphones change over the years, so similar recordings of the voice count more.
            examples = np.argsort(-share, kind="stable")[:_MAX_EXAMPLES]
            kernel = share[examples] * np.exp(_LOCALITY * mean @ mean[examples].T)
            kernel *= episode[:, None] != episode[examples]
            similarity = (normalize_rows(kernel @ mean[examples]) * mean).sum(axis=1)
            deviations = residuals @ normalize_rows(share @ mean)
            noise = (deviations @ deviations + 5 * 0.04) / (len(rows) - len(candidates) + 5) / size
            evidence = _compute_log_density(similarity, noise, share, *_HOST_PRIOR)
            evidence -= _compute_log_density(similarity, noise, weight - share, *_OTHER_PRIOR)
            for _ in range(4):
                is_taken = sum_other_segments(probability).clip(0, 1)
                has_all_guests = (sum_other_segments(1 - probability) - guest_count + 1).clip(0, 1)
                prior = _PRIOR_LOG_ODDS + _NO_GUEST_LOG_ODDS * has_all_guests
                prior += _TAKEN_LOG_ODDS * is_taken + missing_log_odds * (1 - is_taken)
                posterior = expit(evidence + prior)
                probability = (probability + posterior) / 2
        return posterior


def _compute_log_density(
    values: np.ndarray, noise: np.ndarray, weight: np.ndarray, mean: float, deviation: float
) -> np.ndarray:
    """Fit Student's t to the weighted `values`; the prior `mean` and `deviation` count as two."""
    total = weight.sum() + 2
    mean = (weight @ values + 2 * mean) / total
    between = (weight @ ((values - mean) ** 2 - noise) + 2 * deviation**2) / total
    variance = max(between, deviation**2 / 3) + noise
    return -0.5 * np.log(variance) - 5.5 * np.log1p((values - mean) ** 2 / variance / 10)


def _match_names(hosts: list[Host], segments: Segments) -> list[Host]:
    """Match names to voices by attendance. A name that fits two voices equally is not assigned."""
    if not hosts:
        return []
    attendance = [set(segments.episode[host.members].tolist()) for host in hosts]
    scores = np.array(
        [
            [2 * len(seen & h.expected) - len(seen - h.expected) for h in hosts]
            for seen in attendance
        ]
    )
    matches = linear_sum_assignment(scores, maximize=True)[1]
    matched = scores[:, matches]
    swap_loss = np.add.outer(np.diag(matched), np.diag(matched)) - matched - matched.T
    is_ambiguous = (swap_loss <= 0).sum(axis=1) > 1
    return [
        replace(
            hosts[match],
            name=None if ambiguous else hosts[match].name,
            candidates=voice.candidates,
            probability=voice.probability,
        )
        for voice, match, ambiguous in zip(hosts, matches, is_ambiguous, strict=True)
    ]
