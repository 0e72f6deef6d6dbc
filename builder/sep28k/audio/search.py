"""Find a corpus's clips in users' audio directories, whatever their layout."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from sep28k.audio.cut_cache import cut_into_cache
from sep28k.audio.duplicates import Candidate, select_candidates
from sep28k.audio.index import STATUSES, AudioIndex
from sep28k.audio.official import find_listing_rows, load_listing
from sep28k.audio.pauses import CLIP_FRAMES, FRAME_SAMPLES, classify_clips
from sep28k.audio.probe import Probe, probe_files
from sep28k.audio.scan import scan_directories
from sep28k.audio.source import AudioFolder, AudioLike, resolve_audio
from sep28k.corpus import (
    EPISODE_COLUMNS,
    SAMPLE_RATE,
    UNKNOWN_SHOW,
    ClipNameIndex,
    normalize_clip_name,
)
from sep28k.errors import InputError

_MISSING = Candidate("missing", "", Probe(0, ""), "")


def find_audio(audio: AudioLike, clips: pd.DataFrame) -> AudioIndex:
    """Locate and check the audio of each clip. Nothing is written to the audio directories.

    A clip without a usable file of its own is cut from its whole episode or recording, if that is
    present, into the cache. Official clips are checked for alignment together with all other clips
    of their episode in the directories, so the result does not depend on the rows of `clips`.

    Args:
        audio: A directory, a list of directories, or an `AudioFolder`.
        clips: A table with the columns clip_id, show, episode, start and stop.

    Returns:
        Each clip's status and file. `.usable` has clip_id, path and digest of the usable ones.

    Raises:
        InputError: If a directory does not exist, or a clip has two equally preferred files that
            are different recordings.

    Example:
        `find_audio("clips", official_corpus().clips).usable`
    """
    audio = resolve_audio(audio)
    for directory in audio.directories:
        if not directory.is_dir():
            raise InputError(f"{directory}: the audio directory does not exist.")
    clips = clips.reset_index(drop=True)
    clip_ids = clips["clip_id"].tolist()
    scan = scan_directories(audio.directories)
    # A recording's name is arbitrary, and may equal the id of a clip of another recording. A file
    # is a clip, though, if the clip has the name of its own episode.
    timed = clips[clips["show"] == UNKNOWN_SHOW]
    timed = timed[timed["clip_id"] != timed["episode"].astype(str)]
    recordings = _match_episodes(scan.audio_files, timed)
    paths = [path for path in scan.audio_files if path not in recordings]
    files, other_paths = _find_clip_files(paths, clips, audio)

    episodes = _match_episodes([*recordings, *other_paths], clips)
    needed_ids = {id_ for id_ in clip_ids if files.get(id_, _MISSING).status != "usable"}
    jobs = [job for job in episodes.items() if not needed_ids.isdisjoint(job[1]["clip_id"])]
    cuts = cut_into_cache(jobs, audio.align) if jobs else {}
    for clip_id, cut in select_candidates(cuts, needed_ids).items():
        if STATUSES.index(cut.status) < STATUSES.index(files.get(clip_id, _MISSING).status):
            # An unusable cut is reported under the user's file, not under a file in the cache.
            is_usable = cut.status == "usable"
            files[clip_id] = cut if is_usable else Candidate(cut.status, cut.source, *_MISSING[2:])

    rows = [files.get(clip_id, _MISSING) for clip_id in clip_ids]
    table = {
        "clip_id": clip_ids,
        "status": [row.status for row in rows],
        "path": [row.path or None for row in rows],
        "digest": [row.probe.digest or None for row in rows],
        "shift": np.array([row.shift for row in rows]) / SAMPLE_RATE,
        "checked": np.array([row.is_checked for row in rows], bool),
    }
    return AudioIndex(
        audio.directories,
        pd.DataFrame(table),
        clips[EPISODE_COLUMNS].astype(str),
        tuple(sorted(path for path in other_paths if path not in episodes)),
        tuple(sorted(scan.skipped_files)),
    )


def match_episode_files(
    paths: Iterable[str], episodes: Collection[tuple[str, str]]
) -> dict[str, tuple[str, str]]:
    """Return the (show, episode) of each path that ends in `Show/Episode` or `Show_Episode`."""
    names = ClipNameIndex((f"{show}_{episode}", (show, episode)) for show, episode in episodes)
    # A recording without a show is named by the last components of its path alone.
    recordings = {normalize_clip_name(key[1]): key for key in episodes if key[0] == UNKNOWN_SHOW}
    matches = {}
    for path in sorted(paths) if episodes else ():
        key = names.find(_replace_suffix(path))
        for name in (_replace_suffix(path, ""), path) if recordings else ():
            parts = Path(name).parts
            for start in range(len(parts)):
                key = key or recordings.get(normalize_clip_name("_".join(parts[start:])))
        if key:
            matches[path] = key
    return matches


def _match_episodes(paths: Collection[str], clips: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the rows of `clips` that each whole episode among `paths` contains."""
    if not paths or (clips := clips.dropna(subset="start")).empty:
        return {}
    indices = clips.groupby(EPISODE_COLUMNS, sort=False).indices
    keys = {(str(show), str(episode)): rows for (show, episode), rows in indices.items()}
    return {path: clips.iloc[keys[key]] for path, key in match_episode_files(paths, keys).items()}


def _find_clip_files(
    paths: Iterable[str], clips: pd.DataFrame, audio: AudioFolder
) -> tuple[dict[str, Candidate], list[str]]:
    """Return the best file of each clip that has one, and the paths that name no clip."""
    official_episodes = _list_official_clips(clips if audio.align else clips[:0])
    clip_ids = clips["clip_id"].tolist()
    lengths = dict.fromkeys(official_episodes.index.tolist(), float(CLIP_FRAMES * FRAME_SAMPLES))
    clip_lengths = (clips["stop"] - clips["start"]).to_numpy(float, na_value=np.nan)
    lengths.update(zip(clip_ids, clip_lengths.tolist(), strict=True))

    path_ids, other_paths = _match_clip_files(paths, lengths)
    candidates = defaultdict(list)
    for path, probe in probe_files([*path_ids]).items():
        status = probe.get_status(lengths[path_ids[path]])
        candidates[path_ids[path]].append(Candidate(status, path, probe, path))
    files = select_candidates(candidates, set(clip_ids), audio.directories)
    for clip_id, decision in _classify_alignment(official_episodes, files).items():
        status, path, probe, source, *_ = files[clip_id]
        status = "misaligned" if decision < 0 else status
        files[clip_id] = Candidate(status, path, probe, source, 0, decision > 0)
    return files, other_paths


def _list_official_clips(clips: pd.DataFrame) -> pd.Series:
    """Return the episode number, by clip id, of all official clips in the episodes of `clips`."""
    rows, is_official = find_listing_rows(clips)
    listing = load_listing()
    clip_ids, episodes = listing.index.to_numpy(copy=True), listing["recording"].to_numpy()
    clip_ids[rows[is_official]] = clips["clip_id"].to_numpy(object)[is_official]
    is_selected = np.isin(episodes, episodes[rows[is_official]])
    is_selected[rows[(rows >= 0) & ~is_official]] = False
    return pd.Series(episodes[is_selected], pd.Index(clip_ids[is_selected], dtype=object))


def _match_clip_files(
    paths: Iterable[str], clip_ids: Collection[str]
) -> tuple[dict[str, str], list[str]]:
    """Return the clip id of each path that names one of `clip_ids`, and the other paths."""
    get_names = cache(lambda: ClipNameIndex(zip(clip_ids, clip_ids, strict=True)))
    official_ids = set(load_listing().index.tolist())
    # The inexact search is slow, and one official name is never a spelling of another.
    ignored_ids = official_ids if official_ids.issuperset(clip_ids) else set()
    path_ids, other_paths = {}, []
    for path in paths:
        stem = _replace_suffix(path, "").rpartition(os.sep)[2]
        if stem in clip_ids:
            path_ids[path] = stem
        elif stem in ignored_ids:
            continue
        elif (clip_id := get_names().find(_replace_suffix(path))) is not None:
            path_ids[path] = clip_id
        else:
            other_paths.append(path)
    return path_ids, other_paths


def _classify_alignment(episodes: pd.Series, files: Mapping[str, Candidate]) -> dict[str, int]:
    """Return the result of `classify_clips` for each clip of `episodes` with a usable file."""
    usable_ids = {clip_id for clip_id, file in files.items() if file.status == "usable"}
    episodes = episodes[[clip_id in usable_ids for clip_id in episodes.index.tolist()]]
    clip_ids = episodes.index.tolist()
    evidence = np.array([files[clip_id].probe.evidence for clip_id in clip_ids])
    by_episode = np.split(evidence, np.flatnonzero(np.diff(episodes.to_numpy())) + 1)
    decisions = np.concatenate([*map(classify_clips, by_episode)])
    return dict(zip(clip_ids, decisions.tolist(), strict=True))


def _replace_suffix(path: str, suffix: str = ".wav") -> str:
    """Return `path` with another suffix, since a file may have an unusual one or none."""
    dot = path.rfind(".")
    return (path[:dot] if dot > path.rfind(os.sep) else path) + suffix
