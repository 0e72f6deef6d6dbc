"""Cut an episode's file into clips in the audio directory, without ever losing a user's file."""

import filecmp
import json
import logging
import os
import shutil
import threading
from collections.abc import Sequence
from functools import partial
from itertools import count
from pathlib import Path

import filelock
import numpy as np

from sep28k.audio import (
    MAX_MISSING_SAMPLES,
    MEDIA_SUFFIXES,
    EpisodeCuts,
    UnreadableAudioError,
    cut_episode,
    encode_wav,
    is_same_recording,
    read_audio,
)
from sep28k.corpus import SAMPLE_RATE, compute_sha256
from sep28k.errors import Sep28kError
from sep28k.fetch.errors import DIFFERENT_RECORDING, EpisodeUnavailableError, raise_if_cancelled
from sep28k.fetch.manifest import ENTRY_DIRECTORY, STATE_DIRECTORY, ManifestEntry, read_entry
from sep28k.fetch.plan import Job, parse_url_path
from sep28k.io import atomic

logger = logging.getLogger(__name__)

#: Intact copies of some episodes end up to 0.5 s before their last clip does. A shorter file was
#: truncated or edited, so its clips are kept only if their pauses confirm the offsets.
_MAX_SHORTFALL_SAMPLES = SAMPLE_RATE * 6 // 10
_MAX_WAV_HEADER_BYTES = 100
_MIN_COMPARED_SAMPLES = SAMPLE_RATE // 5


class ClipStore:
    """An audio directory in Apple's layout, with its manifest and temporary files."""

    def __init__(self, directory: Path, align: bool = True) -> None:
        self.directory, self._align = directory, align
        #: The clips that were written without a check of their alignment.
        self.unchecked_ids: set[str] = set()
        self._temporary_root = directory / STATE_DIRECTORY / "scratch"

    def acquire_lock(self) -> filelock.AcquireReturnProxy:
        """Return a context that excludes other fetches from the directory; raise if one runs."""
        path = self.directory / STATE_DIRECTORY / "lock"
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            return filelock.FileLock(path).acquire(blocking=False)
        except filelock.Timeout as error:
            raise Sep28kError(f"{self.directory}: another fetch is writing here.") from error

    def remove_stale_downloads(self, jobs: Sequence[Job]) -> None:
        """Remove what an interrupted run left of episodes that are not among `jobs`."""
        keys = {job.key for job in jobs}
        for path in self._temporary_root.glob("*"):
            if path.name not in keys:
                shutil.rmtree(path)

    def make_download_path(self, job: Job) -> Path:
        """Return the file to download the episode to, and create its directory."""
        directory = self._temporary_root / job.key
        directory.mkdir(parents=True, exist_ok=True)
        # FFmpeg needs the suffix to detect an mp3 that starts with invalid bytes.
        suffix = parse_url_path(job.urls[0]).suffix
        return directory / f"episode{suffix if suffix in MEDIA_SUFFIXES else ''}"

    def remove_temporary_files(self, job: Job) -> None:
        """Remove the episode's download and staged clips."""
        shutil.rmtree(self._temporary_root / job.key, ignore_errors=True)

    def read_recorded_failures(self, job: Job) -> dict[str, str]:
        """Return each missing clip's cause, if the manifest shows that a download gives none."""
        entry = read_entry(self._get_entry_path(job))
        if job.local_files or not entry or entry["urls"] != [*job.urls] or not self._align:
            return {}
        keys = _make_clip_keys(job)
        causes = {clip_id: entry["lost"].get(keys[clip_id], "") for clip_id in job.missing_ids}
        return causes if all(causes.values()) else {}

    def write_clips(self, job: Job, episode: Path, cancelled: threading.Event) -> dict[str, str]:
        """Write the job's missing clips, and return the cause for each that the episode lacks."""
        staging = self._temporary_root / job.key / "clips"
        staging.mkdir(parents=True, exist_ok=True)
        digest, previous = compute_sha256(episode), read_entry(self._get_entry_path(job))
        has_changed = previous is not None and previous["sha256"] != digest
        check_cancelled = partial(raise_if_cancelled, cancelled)
        try:
            with cut_episode(
                episode, job.clips, staging, align=self._align, on_block=check_cancelled
            ) as cuts:
                _validate_episode(job, cuts, has_changed)
                failures = _stage_clips(job, cuts, staging)
        except UnreadableAudioError as error:
            raise EpisodeUnavailableError("the file is not audio that can be decoded") from error
        if has_changed and not cuts.checked_ids:
            message = "has changed since it was last fetched, and its offsets cannot be checked"
            logger.warning("%s %s %s.", job.show, job.episode, message)

        staged_ids = [clip_id for clip_id in job.missing_ids if clip_id not in failures]
        shifts = previous["shifts"] if previous else {}
        shifts |= {clip_id: cuts.shifts[clip_id] for clip_id in staged_ids}
        # The next download of a truncated file may be complete.
        permanent_failures = {} if _is_truncated(job, cuts) else failures
        keys = _make_clip_keys(job)
        entry = ManifestEntry(
            format=2,
            show=job.show,
            episode=job.episode,
            urls=[] if job.local_files else [*job.urls],
            sha256=digest,
            shifts={clip_id: shift for clip_id, shift in shifts.items() if shift},
            lost={keys[clip_id]: cause for clip_id, cause in permanent_failures.items()},
        )
        atomic.write_text(self._get_entry_path(job), json.dumps(entry))
        self._move_staged_clips(job, staging, staged_ids)
        self.unchecked_ids.update(set(staged_ids) - cuts.checked_ids)
        return failures

    def _move_staged_clips(self, job: Job, staging: Path, staged_ids: Sequence[str]) -> None:
        """Move the staged clips to their final paths, backing up the files that they supersede."""
        target = self.directory / job.show / job.episode
        target.mkdir(parents=True, exist_ok=True)
        # Misaligned files go first: once most are replaced, too few remain to be detected.
        for clip_id, name in job.clips[["clip_id", "misaligned"]].dropna().to_numpy():
            _back_up_file(Path(name), staging / f"{clip_id}.wav")
        for name in (f"{clip_id}.wav" for clip_id in staged_ids):
            _back_up_file(target / name, staging / name)
            shutil.move(staging / name, target / name)

    def _get_entry_path(self, job: Job) -> Path:
        """Return the file of the episode's manifest entry."""
        return self.directory / ENTRY_DIRECTORY / f"{job.key}.json"


def _make_clip_keys(job: Job) -> dict[str, str]:
    """Return a key for each clip that changes with its offsets."""
    rows = job.clips[["clip_id", "start", "stop"]].itertuples(index=False)
    return {clip_id: f"{clip_id}:{start}-{stop}" for clip_id, start, stop in rows}


def _validate_episode(job: Job, cuts: EpisodeCuts, has_changed: bool) -> None:
    """Raise unless the file is the labelled recording, and the source of the existing clips."""
    if not cuts.shifts:
        is_damaged = bool(cuts.damaged_ids)
        raise EpisodeUnavailableError("the file is damaged" if is_damaged else DIFFERENT_RECORDING)
    if not cuts.checked_ids and _is_truncated(job, cuts):
        raise EpisodeUnavailableError(
            "the episode is shorter than its clips, so it was truncated or edited"
        )
    existing = job.clips[["clip_id", "path"]].dropna().to_numpy()
    if (has_changed and len(existing) and not cuts.checked_ids) or any(
        not is_same_recording(read_audio(path), samples / np.float32(32768))
        for clip_id, path in existing
        if clip_id in cuts.shifts
        and len(samples := cuts.read_clip(clip_id)) > _MIN_COMPARED_SAMPLES
    ):
        raise EpisodeUnavailableError(
            "the file is another version than the one that the existing clips came from; move "
            "those clips out of the directory to cut all of them from this version"
        )


def _is_truncated(job: Job, cuts: EpisodeCuts) -> bool:
    """Return whether the file ends well before its last clip does."""
    last_shift = job.clips.sort_values("start")["clip_id"].map(cuts.shifts).ffill().iloc[-1]
    return bool(cuts.sample_count < job.clips["stop"].max() + last_shift - _MAX_SHORTFALL_SAMPLES)


def _stage_clips(job: Job, cuts: EpisodeCuts, staging: Path) -> dict[str, str]:
    """Write the missing clips to `staging`, and return the cause for each that is not written."""
    failures = {}
    missing = job.clips[job.clips["path"].isna()]
    for clip_id, start, stop in missing[["clip_id", "start", "stop"]].itertuples(index=False):
        if clip_id in cuts.damaged_ids:
            failures[clip_id] = "the file is damaged at or before these clips"
        elif clip_id not in cuts.shifts:
            failures[clip_id] = "the episode was re-edited, and these clips cannot be located"
        elif len(samples := cuts.read_clip(clip_id)) < stop - start - MAX_MISSING_SAMPLES:
            failures[clip_id] = "the clip ends after the episode does"
        elif not samples.any():
            failures[clip_id] = "the episode has only digital silence there"
        else:
            (staging / f"{clip_id}.wav").write_bytes(encode_wav(samples))
    return failures


def _back_up_file(path: Path, replacement: Path) -> None:
    """Rename `path` to NAME.old; delete it instead if it is empty or equals `replacement`."""
    if path.is_file() and not path.is_symlink():
        is_small = path.stat().st_size <= _MAX_WAV_HEADER_BYTES
        is_empty = is_small and path.read_bytes()[:4] in (b"", b"RIFF")
        if is_empty or (replacement.exists() and filecmp.cmp(path, replacement, shallow=False)):
            path.unlink()
    if os.path.lexists(path):
        backups = (path.with_name(f"{path.name}.old{number or ''}") for number in count())
        path.rename(next(backup for backup in backups if not os.path.lexists(backup)))
