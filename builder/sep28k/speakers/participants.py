"""Parse who takes part in each episode. The episode table is evidence, and sometimes wrong."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise

import pandas as pd

_NAME_SEPARATOR = re.compile(r"[,;&/]| and ")
_TITLES = {"dr", "prof", "mr", "mrs", "ms"}
#: Below this length, names that differ by one letter probably belong to two people.
_MIN_MISSPELT_LENGTH = 10


@dataclass(frozen=True)
class EpisodeParticipants:
    """One episode's people, by their normalized names. `guests` excludes its `hosts`."""

    show: str
    hosts: tuple[str, ...]
    guests: tuple[str, ...]
    speaker_count: int | None
    host_gender: str | None
    guest_gender: str | None

    @property
    def has_only_hosts(self) -> bool:
        """Whether the speaker count leaves no room for a guest."""
        return self.speaker_count is not None and self.speaker_count <= max(len(self.hosts), 1)


def parse_participants(episodes: pd.DataFrame) -> tuple[list[EpisodeParticipants], dict[str, str]]:
    """Return each episode's participants, and the most frequent spelling of each host's name."""
    rows = episodes.astype(object).where(episodes.notna(), None).to_dict("records")
    spellings = Counter(name for row in rows for name in _split_names(row["host"]))
    host_names: dict[str, str] = {}
    corrected: dict[str, str] = {}
    for name, _ in sorted(spellings.items(), key=lambda item: (-item[1], item[0])):
        key = _normalize_name(name)
        matches = (known for known in host_names if _is_misspelling(key, known))
        host_names.setdefault(corrected.setdefault(key, next(matches, key)), name)
    guest_names = {_normalize_name(name) for row in rows for name in _split_names(row["guest"])}
    all_names = guest_names | set(host_names)
    corrected = _expand_initials(all_names) | corrected

    def parse_names(cell: str | None) -> tuple[str, ...]:
        keys = list(map(_normalize_name, _split_names(cell)))
        # A title such as `ann lee second visit` contains a name that is listed elsewhere.
        keys += [pair for key in keys for pair in _list_word_pairs(key) if pair in all_names]
        return tuple(dict.fromkeys(corrected.get(key, key) for key in keys))

    participants = [
        EpisodeParticipants(
            show=row["show"],
            hosts=(hosts := parse_names(row["host"])),
            guests=tuple(key for key in parse_names(row["guest"]) if key not in hosts),
            speaker_count=row["num_speakers"] if row["speakers_known"] else None,
            host_gender=row["host_gender"],
            guest_gender=row["guest_gender"],
        )
        for row in rows
    ]
    return participants, host_names


def is_full_name(name: str) -> bool:
    """Return whether two episodes that list this normalized name probably mean one person."""
    return len(name.split()) >= 2 and not any(character.isdigit() for character in name)


def _expand_initials(names: set[str]) -> dict[str, str]:
    """Map each name such as `sam d` to the only full name that it abbreviates, `samuel dunn`."""
    pairs = [(words[0], words[-1], name) for name in names if len(words := name.split()) > 1]
    full_names = defaultdict(list)
    for first, last, name in pairs:
        if len(last) > 1:
            full_names[first[:3], last[0]].append(name)
    expanded = {}
    for first, last, name in pairs:
        matches = [full for full in full_names[first[:3], last] if full.startswith(first)]
        if len(matches) == 1:
            expanded[name] = matches[0]
    return expanded


def _list_word_pairs(name: str) -> list[str]:
    """Return the adjacent pairs of words in a name that is too long to be only one person's."""
    words = name.split()
    return [" ".join(pair) for pair in pairwise(words)] if len(words) > 3 else []


def _split_names(cell: str | None) -> list[str]:
    """Return the names that a cell of the episode table lists."""
    return [name.strip() for name in _NAME_SEPARATOR.split(cell or "") if _normalize_name(name)]


def _normalize_name(name: str) -> str:
    """Return one key for `Dr. Róisín McManus (guest)` and `roisin-mcmanus`."""
    letters = unicodedata.normalize("NFKD", re.sub(r"\(.*?\)", "", name).casefold())
    words = re.findall(r"[^\W_]+", "".join(c for c in letters if not unicodedata.combining(c)))
    return " ".join(word for word in words if word not in _TITLES)


def _is_misspelling(first: str, second: str) -> bool:
    """Return whether one name is the other with an inner letter left out."""
    short, long = sorted((first, second), key=len)
    return (
        len(long) == len(short) + 1 > _MIN_MISSPELT_LENGTH
        and long[-1] == short[-1]
        and any(c.isalpha() and long[:i] + long[i + 1 :] == short for i, c in enumerate(long))
    )
