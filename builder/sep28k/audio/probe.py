"""Decode each file once for its length and digest, and cache the result until the file changes."""

import math
import os
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from tqdm.auto import tqdm

from sep28k.audio.decode import read_audio
from sep28k.audio.ffmpeg import Gap, UnreadableAudioError
from sep28k.audio.pauses import compute_clip_evidence, compute_clip_power
from sep28k.corpus import MAX_CLIP_SECONDS, MIN_CLIP_SECONDS, SAMPLE_RATE
from sep28k.io import map_in_threads, open_database, settings

#: A usable file may be 10 ms short, from resampling, or 0.3 s long, from an encoder's padding.
MAX_MISSING_SAMPLES, _MAX_EXTRA_SAMPLES = 160, 4800
_SILENT_DIGEST = "silent"
_BATCH_SIZE = 64
_SCHEMA = """CREATE TABLE IF NOT EXISTS files
    (path BLOB PRIMARY KEY, stamp TEXT, samples INTEGER, digest TEXT, evidence REAL)
    WITHOUT ROWID"""


class Probe(NamedTuple):
    """A file's length (-1 if unreadable), the hash of its samples, and its alignment evidence."""

    sample_count: int
    digest: str
    evidence: float = 0.0

    def get_status(self, expected_length: float) -> str:
        """Return the file's status as a clip of that many samples; NaN allows any clip length."""
        shortest = longest = expected_length
        if math.isnan(expected_length):
            shortest, longest = MIN_CLIP_SECONDS * SAMPLE_RATE, MAX_CLIP_SECONDS * SAMPLE_RATE
        if self.sample_count <= 0:
            return "unreadable" if self.sample_count else "empty"
        if self.sample_count < shortest - MAX_MISSING_SAMPLES:
            return "short"
        if self.sample_count > longest + _MAX_EXTRA_SAMPLES:
            return "long"
        return "silent" if self.digest == _SILENT_DIGEST else "usable"


UNREADABLE = Probe(-1, "")


def get_file_version(path: str) -> str:
    """Return a string that changes with the file, even if a copy preserves its size and mtime."""
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path per clip would double the time of a rescan.
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def probe_files(paths: Sequence[str]) -> dict[str, Probe]:
    """Return the `Probe` of each absolute path, from the cache where possible."""
    if not paths:
        return {}
    keys = {path.encode("utf-8", "surrogatepass"): path for path in paths}
    stamps = {key: get_file_version(path) for key, path in keys.items()}
    with open_database(settings.get_cache_root() / "audio-2.sqlite", _SCHEMA) as database:
        cached_rows = database.execute(
            "SELECT * FROM files WHERE path BETWEEN ? AND ?", (min(keys), max(keys))
        )
        probes = {
            keys[key]: Probe(sample_count, digest, evidence)
            for key, stamp, sample_count, digest, evidence in cached_rows
            if stamps.get(key) == stamp
        }
        uncached = [path for path in keys.values() if path not in probes]
        batches = batched(uncached, _BATCH_SIZE, strict=False)
        with tqdm(None, "Checking audio", len(uncached), unit="file", delay=2, disable=None) as bar:
            for batch in map_in_threads(_probe_batch, batches, max_workers=8) if uncached else ():
                probes.update(batch)
                # A read error may be temporary, so it is not cached.
                rows = [
                    (key := path.encode("utf-8", "surrogatepass"), stamps[key], *probe)
                    for path, probe in batch.items()
                    if probe != UNREADABLE
                ]
                with database:
                    database.executemany("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", rows)
                bar.update(len(batch))
    return probes


def _probe_batch(paths: Sequence[str]) -> dict[str, Probe]:
    """Decode files, and compute the alignment evidence of those of about 3 s in one call."""
    probes, powers = {}, {}
    for path in paths:
        gaps: list[Gap] = []
        try:
            samples = read_audio(path, max_seconds=MAX_CLIP_SECONDS + 1, on_gap=gaps.append)
        except UnreadableAudioError:
            is_empty = Path(path).is_file() and Path(path).stat().st_size == 0
            probes[path] = Probe(0, "") if is_empty else UNREADABLE
            continue
        peak = np.abs(samples).max(initial=0)
        digest = xxhash.xxh3_128_hexdigest(np.ascontiguousarray(samples).data)
        probes[path] = Probe(len(samples), digest if peak else _SILENT_DIGEST)
        if not np.isfinite(peak) or any(gap.is_damage for gap in gaps):
            probes[path] = UNREADABLE
        elif (power := compute_clip_power(samples)) is not None:
            powers[path] = power
    if powers:
        evidence = compute_clip_evidence(np.array([*powers.values()])).tolist()
        for path, log_odds in zip(powers, evidence, strict=True):
            probes[path] = probes[path]._replace(evidence=log_odds)
    return probes
