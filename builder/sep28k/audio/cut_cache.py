"""Cut the clips of whole episodes into the cache, once for each version of an episode's file."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
import xxhash
from tqdm.auto import tqdm

from sep28k.audio.cut import cut_episode
from sep28k.audio.decode import encode_wav
from sep28k.audio.duplicates import Candidate
from sep28k.audio.ffmpeg import UnreadableAudioError
from sep28k.audio.probe import UNREADABLE, get_file_version, probe_files
from sep28k.io import atomic, map_in_threads, settings


class _Cut(NamedTuple):
    """A clip's file name in the cache, or else the status that explains why it has none."""

    name: str = ""
    error: str = ""
    shift: int = 0
    is_checked: bool = False


def cut_into_cache(
    episodes: Sequence[tuple[str, pd.DataFrame]], align: bool
) -> dict[str, list[Candidate]]:
    """Return each clip's candidates, given pairs of an episode's file and its clips."""
    results = map_in_threads(
        lambda episode: _load_or_cut_episode(*episode, align), episodes, prefetch=len(episodes)
    )
    cuts = list(tqdm(results, "Cutting", len(episodes), unit="episode", delay=2, disable=None))
    probes = probe_files([cut.name for episode_cuts in cuts for cut in episode_cuts if cut.name])
    candidates = defaultdict(list)
    for (source, clips), episode_cuts in zip(episodes, cuts, strict=True):
        lengths = (clips["stop"] - clips["start"]).tolist()
        for clip_id, length, cut in zip(clips["clip_id"], lengths, episode_cuts, strict=True):
            probe = probes.get(cut.name, UNREADABLE)
            status = cut.error or probe.get_status(length).replace("empty", "short")
            candidates[clip_id].append(
                Candidate(status, cut.name, probe, source, cut.shift, cut.is_checked)
            )
    return candidates


def _load_or_cut_episode(path: str, clips: pd.DataFrame, align: bool) -> list[_Cut]:
    """Return a `_Cut` with an absolute file name for each clip, decoding only if one is new."""
    version = f"{path}:{get_file_version(path)}:{clips['show'].iloc[0]}:{align}:3"
    root = settings.get_cache_directory("cuts")
    directory = root / xxhash.xxh3_128_hexdigest(os.fsencode(version))
    manifest = directory / "manifest.json"
    rows = zip(*(clips[column].tolist() for column in ("clip_id", "start", "stop")), strict=True)
    # The id is part of the key because it decides whether the clip is aligned.
    keys = {clip_id: f"{clip_id}:{start:.0f}-{stop:.0f}" for clip_id, start, stop in rows}
    stored = json.loads(manifest.read_bytes()) if manifest.exists() else {}
    names = {"", *(file.name for file in directory.glob("*.wav"))}
    cuts = {key: _Cut(*fields) for key, fields in stored.items() if fields[0] in names}
    if uncached := {clip_id: key for clip_id, key in keys.items() if key not in cuts}:
        try:
            with cut_episode(path, clips, root, align=align) as episode:
                for clip_id, key in uncached.items():
                    if clip_id not in episode.shifts:
                        is_damaged = clip_id in episode.damaged_ids
                        cuts[key] = _Cut(error="unreadable" if is_damaged else "misaligned")
                        continue
                    name = f"{xxhash.xxh3_64_hexdigest(key.encode())}.wav"
                    atomic.write_bytes(directory / name, encode_wav(episode.read_clip(clip_id)))
                    is_checked = clip_id in episode.checked_ids
                    cuts[key] = _Cut(name, "", episode.shifts[clip_id], is_checked)
        except UnreadableAudioError:
            return [_Cut(error="unreadable")] * len(clips)
        atomic.write_text(manifest, json.dumps(cuts))
    requested = (cuts[key] for key in keys.values())
    return [cut._replace(name=cut.name and f"{directory}{os.sep}{cut.name}") for cut in requested]
