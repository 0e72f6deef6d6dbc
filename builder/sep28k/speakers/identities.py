"""Give each voice an id, a role in each episode, a gender and a speaker group."""

from collections import Counter, defaultdict
from itertools import count

import numpy as np
import pandas as pd

from sep28k.partitions import find_connected_components
from sep28k.speakers.hosts import Host
from sep28k.speakers.participants import EpisodeParticipants, is_full_name
from sep28k.speakers.segments import FULL_SAMPLE_SIZE

_ID_FORMAT, _ID_PATTERN = "voice_{:04d}", r"^voice_(\d{1,9})$"


def identify_voices(
    clips: pd.DataFrame,
    hosts: list[Host],
    groups: np.ndarray,
    participants: list[EpisodeParticipants],
    host_names: dict[str, str],
) -> pd.DataFrame:
    """Return speaker, is_host, gender and speaker_group from voice, episode and speaker_source."""
    pairs = list(zip(clips["voice"].tolist(), clips["episode"].tolist(), strict=True))
    table = _RoleTable(hosts, participants, clips)

    roles = {pair: table.infer_role(*pair) for pair in dict.fromkeys(pairs)}
    genders: dict[int, Counter[str | None]] = defaultdict(Counter)
    edges = []
    for (voice, episode), role in roles.items():
        genders[voice][_infer_gender(participants[episode], role)] += 1
        labels = groups[voice] if voice < len(groups) else [f"alone {voice}"]
        edges += [(voice, f"#{space}:{label}") for space, label in enumerate(labels)]
        edges += [
            (voice, name)
            for name in sorted(table.list_possible_names(voice, episode))
            if is_full_name(name) or name in host_names
        ]

    named = {voice: host_names[host.name] for voice, host in enumerate(hosts) if host.name}
    new_ids = map(_ID_FORMAT.format, count(1))
    ids = {voice: named.get(voice) or next(new_ids) for voice in genders}
    graph = pd.DataFrame(edges, columns=["voice", "key"])
    speaker = graph["voice"].map(ids)
    components = find_connected_components(speaker, graph["voice"], graph["key"])
    group = speaker.groupby(components).transform("min").groupby(graph["voice"]).first()
    gender = {v: max("fm", key=n.__getitem__) for v, n in genders.items() if n["f"] != n["m"]}
    return pd.DataFrame(
        {
            "speaker": clips["voice"].map(ids),
            "is_host": pd.array([roles[pair] for pair in pairs], "boolean"),
            "gender": clips["voice"].map(gender),
            "speaker_group": clips["voice"].map(group),
        }
    )


def keep_voice_ids(
    labels: pd.DataFrame, previous: pd.DataFrame, last_number: int
) -> tuple[pd.DataFrame, int]:
    """Rename the anonymous voices of `labels` after those in `previous`, which has the same rows.

    A voice takes the id of the largest previous voice of which it has more than half of the clips.
    Other voices get numbers above `last_number`, so that no id ever means two people.

    Returns:
        The renamed labels, and the highest number in use.
    """
    old, new = previous["speaker"], labels["speaker"]
    is_comparable = old.str.match(_ID_PATTERN) & new.str.match(_ID_PATTERN)
    # A placeholder is not a person, so it shares no id with one.
    is_comparable &= previous["speaker_source"].isin(["none"]) == labels["speaker_source"].isin(
        ["none"]
    )
    shared = pd.DataFrame({"old": old, "new": new})[is_comparable.fillna(False)].value_counts()
    old_sizes = old.value_counts()
    ids: dict[str, str] = {}
    for (old_id, new_id), size in shared.sort_index().sort_values(kind="stable").items():
        if 2 * size > old_sizes[old_id]:
            ids[new_id] = old_id
    for voice in new[new.str.match(_ID_PATTERN)].unique():
        if voice not in ids:
            last_number += 1
            ids[voice] = _ID_FORMAT.format(last_number)
    speaker = new.map(ids).fillna(new).astype("string")
    group = speaker.groupby(labels["speaker_group"]).transform("min")
    return labels.assign(speaker=speaker, speaker_group=group), last_number


def find_last_voice_number(speaker: pd.Series) -> int:
    """Return the highest number among the anonymous voice ids, or 0."""
    return max(map(int, speaker.str.extract(_ID_PATTERN)[0].dropna()), default=0)


def _infer_gender(people: EpisodeParticipants, is_host: bool | None) -> str | None:
    """Return the gender that the episode table gives to a voice with this role."""
    if is_host is None:
        return people.host_gender if people.host_gender == people.guest_gender else None
    if is_host:
        return people.host_gender
    # Where no guest is expected, the table repeats the host's gender.
    return None if people.has_only_hosts else people.guest_gender


class _RoleTable:
    """What the episode table says of a voice, given which voices were found in each episode."""

    def __init__(
        self, hosts: list[Host], participants: list[EpisodeParticipants], clips: pd.DataFrame
    ) -> None:
        self.hosts, self.participants = hosts, participants
        self.audio_counts = Counter(clips["episode"][clips["speaker_source"] == "audio"])
        self.present: dict[int, set[int]] = defaultdict(set)
        self.recurring_names: dict[int, set[str]] = defaultdict(set)
        listed: dict[int, set[str]] = defaultdict(set)
        labelled = clips.loc[clips["speaker_source"] != "none", ["voice", "episode"]]
        for voice, episode in labelled.drop_duplicates().itertuples(index=False):
            self.present[episode].add(voice)
            self.recurring_names[voice] |= listed[voice] & set(participants[episode].guests)
            listed[voice].update(participants[episode].guests)
        self.voice_by_name = {host.name: voice for voice, host in enumerate(hosts)}
        self.host_counts = Counter(episode for host in hosts for episode in host.hosted)
        episode_counts = Counter(people.show for people in participants)
        self.regular_hosts = {
            (voice, show)
            for voice, host in enumerate(hosts)
            for show, hosted_count in Counter(participants[e].show for e in host.hosted).items()
            if 2 * hosted_count >= episode_counts[show]
        }

    def infer_role(self, voice: int, episode: int) -> bool | None:
        """Return whether the voice hosts the episode, or None if its host was not identified."""
        people = self.participants[episode]
        if voice not in self.present[episode]:
            return None
        if voice < len(self.hosts):
            host = self.hosts[voice]
            is_regular = (voice, people.show) in self.regular_hosts
            return episode in host.hosted or (is_regular and host.name not in people.guests)
        found_count = sum(other < len(self.hosts) for other in self.present[episode])
        if people.has_only_hosts and not people.guests and found_count < max(len(people.hosts), 1):
            return True
        return False if self.host_counts[episode] else None

    def list_possible_names(self, voice: int, episode: int) -> set[str]:
        """Return the names of the listed people whom the voice may be in this episode."""
        if voice < len(self.hosts):
            return set(filter(None, [self.hosts[voice].name]))
        people, present = self.participants[episode], self.present[episode]
        names = {name for name in people.guests if self.voice_by_name.get(name) not in present}
        guests = {other for other in present if other >= len(self.hosts)}
        is_long = self.audio_counts[episode] >= FULL_SAMPLE_SIZE
        # A voice that recurs with a name is that guest, unless a long episode has fewer voices
        # than guests, so that one voice may combine two people.
        if len(guests) >= len(names) or not is_long:
            recurring = {other: names & self.recurring_names[other] for other in guests}
            names = recurring.get(voice) or names.difference(*recurring.values()) or names
        if self.host_counts[episode] < len(people.hosts):
            names |= {name for name in people.hosts if name not in self.voice_by_name}
        # If all speakers were found and none is the host, one is the host at another microphone.
        if is_long and guests == present and len(guests) >= (people.speaker_count or np.inf):
            names |= set(people.hosts)
        return names
