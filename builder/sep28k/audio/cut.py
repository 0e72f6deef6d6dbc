"""Cut clips from a whole episode or recording: decode it, align it, and slice it."""

import logging
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from sep28k.audio.decode import convert_to_int16, stream_episode, stream_recording
from sep28k.audio.ffmpeg import Gap
from sep28k.audio.official import find_listing_rows, list_episode_starts
from sep28k.audio.pauses import CLIP_FRAMES, FRAME_SAMPLES, compute_frame_power, compute_start_odds
from sep28k.audio.shifts import MAX_SHIFT, ShiftEstimate, find_shifts
from sep28k.corpus import SAMPLE_RATE, UNKNOWN_SHOW

logger = logging.getLogger(__name__)

_BYTES_PER_SAMPLE = np.dtype(np.int16).itemsize
#: Decoded blocks are joined to this size, which reduces the overhead per call.
_BLOCK_SAMPLES = 1000 * FRAME_SAMPLES


@dataclass(frozen=True)
class EpisodeCuts:
    """The clips of one episode, from `cut_episode`, which decoded `sample_count` samples."""

    sample_count: int
    shifts: dict[str, int]  # The delay in samples of each clip that could be located.
    checked_ids: frozenset[str]  # Their pauses confirm their positions.
    damaged_ids: frozenset[str]  # Not located, because the recording is damaged.
    _offsets: dict[str, tuple[int, int]]
    _samples: IO[bytes]

    def read_clip(self, clip_id: str) -> np.ndarray:
        """Return a located clip as int16. It is short if the episode ends too early."""
        start, stop = self._offsets[clip_id]
        self._samples.seek((start + self.shifts[clip_id]) * _BYTES_PER_SAMPLE)
        return np.frombuffer(self._samples.read((stop - start) * _BYTES_PER_SAMPLE), np.int16)


@contextmanager
def cut_episode(
    path: Path | str,
    clips: pd.DataFrame,
    temporary_directory: Path,
    *,
    align: bool = True,
    on_block: Callable[[], None] = lambda: None,
) -> Iterator[EpisodeCuts]:
    """Locate one episode's `clips` (clip_id, show, start, stop); `on_block` may raise to cancel."""
    clip_ids = clips["clip_id"].to_numpy(object)
    starts, stops = (clips[column].to_numpy(np.int64) for column in ("start", "stop"))
    rows, is_aligned = find_listing_rows(clips)
    is_aligned &= align
    # All official clips of the episode are evidence, including those that were not requested.
    all_starts = np.append(starts[is_aligned], list_episode_starts(rows[is_aligned]))
    start_frames = np.unique(all_starts // FRAME_SAMPLES)
    required_count = stops.max()
    if len(start_frames):
        last_frame = start_frames.max() + CLIP_FRAMES + MAX_SHIFT
        required_count = max(required_count, last_frame * FRAME_SAMPLES)

    # Hours of samples would not fit in memory.
    with tempfile.TemporaryFile(dir=temporary_directory) as samples:
        gaps: list[Gap] = []
        sample_count, power = 0, [np.empty(0, np.float32)]
        with closing(_stream_samples(path, clips["show"].iloc[0], gaps)) as blocks:
            for block in _join_into_whole_frames(blocks):
                on_block()
                samples.write(block.data)
                if len(start_frames):
                    power.append(compute_frame_power(block))
                if (sample_count := sample_count + len(block)) >= required_count:
                    break

        shifts, is_checked = np.zeros(len(clips)), np.zeros(len(clips), bool)
        if len(start_frames) and sample_count >= FRAME_SAMPLES:
            odds = compute_start_odds(np.concatenate(power))
            estimate = _find_clip_shifts(odds, start_frames, starts[is_aligned] // FRAME_SAMPLES)
            shifts[is_aligned] = estimate.shifts * FRAME_SAMPLES
            is_checked[is_aligned] = estimate.is_significant
        if np.isnan(shifts).all():  # Clips past the end of such a file are short, not misaligned.
            shifts[starts >= sample_count] = 0
        # A shifted clip that extends past either end was partly removed by the edit.
        is_located = (shifts == 0) | ((starts + shifts >= 0) & (stops + shifts <= sample_count))
        is_damaged = np.zeros(len(clips), bool)
        for gap in (gap for gap in gaps if gap.is_damage):
            logger.warning("%s: %s; the affected clips are excluded.", path, gap)
            end = np.inf if gap.is_estimated and align else gap.stop_seconds * SAMPLE_RATE
            is_damaged |= (stops > gap.start_seconds * SAMPLE_RATE) & (starts < end)
        is_located &= ~is_damaged
        yield EpisodeCuts(
            sample_count,
            {clip_ids[index]: int(shifts[index]) for index in np.flatnonzero(is_located)},
            frozenset(clip_ids[is_located & is_checked]),
            frozenset(clip_ids[is_damaged]),
            dict(zip(clip_ids, zip(starts.tolist(), stops.tolist(), strict=True), strict=True)),
            samples,
        )


def _stream_samples(path: Path | str, show: str, gaps: list[Gap]) -> Generator[np.ndarray]:
    """Yield int16 blocks on the time axis that the clips' offsets use, and collect its `gaps`."""
    # Timed annotations name no show, and their times come from a player that follows timestamps.
    if show == UNKNOWN_SHOW:
        yield from map(convert_to_int16, stream_recording(path, on_gap=gaps.append))
    else:
        yield from stream_episode(path)


def _find_clip_shifts(odds: np.ndarray, starts: np.ndarray, requested: np.ndarray) -> ShiftEstimate:
    """Return the shifts of the `requested` starts, fitted alone if all `starts` fit badly."""
    estimate, subset = find_shifts(odds, starts), np.unique(requested)
    if len(subset) < len(starts) and not estimate.is_complete:
        subset_estimate = find_shifts(odds, subset)
        if subset_estimate.is_significant and subset_estimate.score > estimate.score:
            estimate, starts = subset_estimate, subset
    return ShiftEstimate(estimate.shifts[np.searchsorted(starts, requested)], estimate.score)


def _join_into_whole_frames(blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the same samples in large blocks, each but the last a whole number of frames."""
    pending, count = [np.empty(0, np.int16)], 0
    for block in blocks:
        pending.append(block)
        if (count := count + len(block)) >= _BLOCK_SAMPLES:
            joined, length = np.concatenate(pending), count - count % FRAME_SAMPLES
            yield joined[:length]
            pending, count = [joined[length:]], count - length
    yield np.concatenate(pending)
