"""Select one file for a clip that has several."""

import os
from collections.abc import Collection, Container, Mapping
from pathlib import Path
from typing import NamedTuple

from sep28k.audio.decode import read_audio
from sep28k.audio.index import STATUSES
from sep28k.audio.probe import Probe
from sep28k.audio.scan import LOSSLESS_SUFFIXES
from sep28k.audio.similarity import is_same_recording
from sep28k.corpus import normalize_clip_name
from sep28k.errors import InputError
from sep28k.io import map_in_threads, open_database, settings

_SCHEMA = "CREATE TABLE IF NOT EXISTS alike (digests TEXT PRIMARY KEY) WITHOUT ROWID"


class Candidate(NamedTuple):
    """A file with a clip's audio: `path` is the user's file `source`, or was cut from it."""

    status: str
    path: str
    probe: Probe
    source: str
    shift: int = 0
    is_checked: bool = False

    @property
    def is_lossless(self) -> bool:
        """Whether the user's file has the suffix of a lossless format."""
        return self.source.lower().endswith(LOSSLESS_SUFFIXES)


def select_candidates(
    candidates: Mapping[str, Collection[Candidate]],
    requested_ids: Container[str],
    directories: Collection[Path] = (),
) -> dict[str, Candidate]:
    """Return each clip's best file; raise if a requested clip ties between different recordings."""
    roots = {os.path.normpath(directory.absolute()) for directory in directories}
    ties = {
        clip_id: _find_best_candidates(clip_id, files, roots) if len(files) > 1 else [*files]
        for clip_id, files in candidates.items()
    }
    pairs = {
        first.probe.digest + other.probe.digest: (clip_id, first, other)
        for clip_id, (first, *others) in ties.items()
        for other in others
        if clip_id in requested_ids
        and first.status == "usable"
        and other.probe.digest != first.probe.digest
    }
    if pairs:
        with open_database(settings.get_cache_root() / "copies-1.sqlite", _SCHEMA) as database:
            verified = {digests for (digests,) in database.execute("SELECT digests FROM alike")}
            unverified = [digests for digests in pairs if digests not in verified]
            list(map_in_threads(lambda key: _verify_same_recording(*pairs[key]), unverified))
            with database:
                database.executemany("REPLACE INTO alike VALUES (?)", zip(unverified))
    return {clip_id: best[0] for clip_id, best in ties.items()}


def _find_best_candidates(
    clip_id: str, candidates: Collection[Candidate], roots: Container[str]
) -> list[Candidate]:
    """Return the candidates with the best status and name, lossless ones first."""
    key = normalize_clip_name(clip_id)

    def compute_rank(candidate: Candidate) -> tuple[int, ...]:
        *parents, name = candidate.source.rsplit(os.sep, 3)
        stem = name.rpartition(".")[0]
        # Apple's layout is Show/Episode/Show_Episode_Clip, and `fetch` writes it at the root.
        is_apple_layout = key.startswith(normalize_clip_name("_".join(parents[-2:])) + "_")
        has_clip_name = stem == clip_id or normalize_clip_name(stem) == key
        is_at_root = is_apple_layout and parents[0] in roots
        preferences = (has_clip_name, is_apple_layout, is_at_root, stem == clip_id)
        return STATUSES.index(candidate.status), *(not is_met for is_met in preferences)

    ranks = {candidate: compute_rank(candidate) for candidate in candidates}
    best = [candidate for candidate, rank in ranks.items() if rank == min(ranks.values())]
    return sorted(best, key=lambda c: (not c.is_lossless, c.probe.sample_count, c.source))


def _verify_same_recording(clip_id: str, first: Candidate, second: Candidate) -> None:
    """Raise `InputError` if the two files differ by more than a codec."""
    lossless = first.is_lossless and second.is_lossless
    if not is_same_recording(read_audio(first.path), read_audio(second.path), lossless=lossless):
        raise InputError(
            f"{first.source} and {second.source} are different recordings of the clip {clip_id}. "
            "Pass an audio directory that contains only one of them, or move the other one."
        )
