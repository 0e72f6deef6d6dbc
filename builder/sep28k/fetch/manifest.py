"""The manifest of `fetch`: one JSON entry per episode, in a hidden part of the audio directory."""

import json
from collections import Counter
from collections.abc import Container, Iterable
from pathlib import Path
from typing import TypedDict

from sep28k.audio import EpisodeShift
from sep28k.corpus import SAMPLE_RATE

STATE_DIRECTORY = ".sep28k-fetch"
ENTRY_DIRECTORY = f"{STATE_DIRECTORY}/episodes"


class ManifestEntry(TypedDict):
    """An episode file's SHA-256, its clips' shifts in samples, and why some clips are `lost`."""

    format: int
    show: str
    episode: str
    urls: list[str]
    sha256: str
    shifts: dict[str, int]
    lost: dict[str, str]


def read_entry(path: Path) -> ManifestEntry | None:
    """Return the entry in a file, or None if the file is missing or invalid."""
    try:
        entry = json.loads(path.read_bytes())
        return entry if entry.keys() >= ManifestEntry.__required_keys__ else None
    except FileNotFoundError, ValueError, AttributeError:
        return None


def read_shifts(directories: Iterable[Path], clip_ids: Container[str]) -> list[EpisodeShift]:
    """Return the nonzero shifts at which `fetch` cut those of `clip_ids`."""
    paths = (path for root in directories for path in (root / ENTRY_DIRECTORY).glob("*.json"))
    counts = Counter(
        (entry["show"], entry["episode"], shift)
        for entry in filter(None, map(read_entry, paths))
        for clip_id, shift in entry["shifts"].items()
        if clip_id in clip_ids
    )
    return [
        EpisodeShift(show=show, episode=episode, seconds=shift / SAMPLE_RATE, clips=count)
        for (show, episode, shift), count in sorted(counts.items())
    ]
