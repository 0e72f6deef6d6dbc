"""Apply a detector to recordings: scores for windows and, from frame scores, events."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from sep28k.audio import Gap, UnreadableAudioError, scan_directories
from sep28k.baselines.best.detections import INTERVAL_COLUMNS, Detections
from sep28k.baselines.best.events import FrameDetector, blend_windows, find_events, get_event_types
from sep28k.baselines.best.windows import (
    WINDOW_SAMPLES,
    fill_digital_silence,
    generate_windows,
    read_blocks,
)
from sep28k.corpus import SAMPLE_RATE, ClipNameIndex
from sep28k.errors import InputError, format_truncated_list
from sep28k.evaluation import apply_thresholds
from sep28k.io import PathLike, map_in_threads

logger = logging.getLogger(__name__)

#: The number of windows in a thread's job. The heads cost little more for these than for one.
_BATCH_SIZE = 16


class _Window(NamedTuple):
    file: str
    start_seconds: float
    stop_seconds: float
    scores: np.ndarray
    frame_scores: np.ndarray | None


@dataclass
class _WindowReader:
    """Reads files as windows, and records their gaps and errors."""

    gaps: dict[str, list[Gap]] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)

    def read_windows(self, files: Iterable[str], hop: int) -> Iterator[tuple[str, int, np.ndarray]]:
        """Yield the file, first sample index and samples of each window."""
        for file in files:
            gaps = self.gaps[file] = []
            try:
                for start, wave in generate_windows(read_blocks(file, gaps.append), hop):
                    yield file, start, wave
            except UnreadableAudioError as error:
                self.unreadable[file] = str(error)
                gaps.clear()
                logger.warning("Skipped %s", error)
            if gaps:
                logger.warning("%s: %s.", file, format_truncated_list(list(map(str, gaps))))


def detect(detector: Any, audio: PathLike | Iterable[PathLike], *, hop: float = 3.0) -> Detections:
    """Score recordings in windows of 3 s, and find their events.

    Recordings are streamed, so their length is not limited by memory. A file that cannot be read
    is logged and listed in the result, and does not stop the others.

    Args:
        detector: A detector from `load_detector` that was trained on audio. Only `best` finds
            events.
        audio: One or more audio or video files, or directories to search for them.
        hop: The seconds from one window's start to the next, from 0.1 to 3. Overlapping windows
            take longer, and find more of the events that cross a window's edge.

    Returns:
        The windows' scores and the events.

    Raises:
        InputError: If `hop` is out of range, a path does not exist, or a directory has no audio.

    Example:
        >>> detections = detect(load_detector(), "talk.mp3")  # doctest: +SKIP
        >>> detections.events, detections.rates  # doctest: +SKIP
    """
    if not 0.1 <= hop <= WINDOW_SAMPLES / SAMPLE_RATE:
        raise InputError(f"hop must be 0.1 to {WINDOW_SAMPLES // SAMPLE_RATE} seconds, not {hop}.")
    files = find_recordings([audio] if isinstance(audio, str | os.PathLike) else audio)
    trained_on, reader = getattr(detector, "trained_on", None), _WindowReader()
    seen_in = _find_seen_files(trained_on, files) if trained_on else None
    disable = not logger.isEnabledFor(logging.INFO) or None
    inputs = reader.read_windows(
        tqdm(files, unit="file", disable=len(files) == 1 or disable), round(hop * SAMPLE_RATE)
    )
    batches = map_in_threads(
        lambda batch: _score_windows(detector, batch),
        batched(inputs, _BATCH_SIZE, strict=False),
        first_in_caller=True,
    )
    scored = (window for batch in batches for window in batch)

    rows, event_rows, has_events = [], [], isinstance(detector, FrameDetector)
    for file, group in groupby(
        tqdm(scored, unit="window", leave=False, disable=disable), lambda window: window.file
    ):
        windows = list(group)
        if file not in reader.unreadable:
            rows += [window._replace(frame_scores=None) for window in windows]
            event_rows += _list_events(detector, windows, reader.gaps[file]) if has_events else []

    table = _build_window_table(detector, rows)
    if seen_in is not None:
        table["seen_in"] = table["file"].map(seen_in).astype("str")
    events = pd.DataFrame(event_rows, columns=[*INTERVAL_COLUMNS, "type", "score"])
    events["type"] = pd.Categorical(events["type"], get_event_types(detector.task))
    gap_rows = [
        (file, g.start_seconds, g.stop_seconds) for file in files for g in reader.gaps[file]
    ]
    gaps = pd.DataFrame(gap_rows, columns=INTERVAL_COLUMNS)
    return Detections(table, events if has_events else None, gaps, reader.unreadable)


def find_recordings(paths: Iterable[PathLike]) -> list[str]:
    """Return the files in `paths` and the audio files under its directories, each once."""
    files = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise InputError(f"{path}: there is no such file or directory.")
        if not path.is_dir():
            files.append(str(path))
            continue
        audio_files, skipped_files = scan_directories([path])
        if skipped_files:
            names = [os.path.relpath(file, path) for file in sorted(skipped_files)]
            logger.warning("%s: skipped, as not audio: %s.", path, format_truncated_list(names, 20))
        if not audio_files:
            raise InputError(f"{path}: there is no audio file in this directory.")
        files += sorted(audio_files)
    return list(dict.fromkeys(files))


def _score_windows(detector: Any, batch: Sequence[tuple[str, int, np.ndarray]]) -> list[_Window]:
    """Encode and score a batch from `_WindowReader.read_windows`."""
    features = [detector.encoder.encode(fill_digital_silence(wave)) for _, _, wave in batch]
    if isinstance(detector, FrameDetector):
        outputs = zip(*detector.score_frames(features), strict=True)
    else:
        outputs = zip(detector.predict(np.stack(features)), [None] * len(batch), strict=True)
    return [
        _Window(file, start / SAMPLE_RATE, (start + len(wave)) / SAMPLE_RATE, *output)
        for (file, start, wave), output in zip(batch, outputs, strict=True)
    ]


def _build_window_table(detector: Any, windows: Sequence[_Window]) -> pd.DataFrame:
    """Return the intervals, decisions and scores of `windows`."""
    table = pd.DataFrame([window[:3] for window in windows], columns=INTERVAL_COLUMNS)
    scores = np.reshape([window.scores for window in windows], (-1, len(detector.task.classes)))
    decisions = apply_thresholds(detector.task, scores, detector.thresholds)
    for index, label in enumerate(detector.task.classes):
        table[f"{label}_pred"], table[f"{label}_score"] = decisions[:, index], scores[:, index]
    return table


def _list_events(detector: Any, windows: Sequence[_Window], gaps: Sequence[Gap]) -> list[tuple]:
    """Return the rows of one recording's events, except those that overlap a gap."""
    files, starts, stops, _, frame_scores = zip(*windows, strict=True)
    events = find_events(blend_windows(starts, frame_scores), detector)
    return [
        (files[0], start, min(stop, stops[-1]), label, score)
        for start, stop, label, score in events
        if start < stops[-1]
        and not any(start < gap.stop_seconds and stop > gap.start_seconds for gap in gaps)
    ]


def _find_seen_files(trained_on: Mapping[str, Any], files: Sequence[str]) -> dict[str, str]:
    """Map each file that is named like a clip or episode in `trained_on` to that clip's part."""
    # Names are compared, since two correct copies of a clip differ in their samples.
    parts = dict.fromkeys(trained_on.get("validation", ()), "validation")
    parts |= dict.fromkeys(trained_on.get("clips", ()), "train")
    # An episode's name must include its show: a number alone would match unrelated files.
    episodes = {
        name: part for clip, part in parts.items() if "_" in (name := clip.rpartition("_")[0])
    }
    index = ClipNameIndex((episodes | parts).items())
    seen_in = {file: part for file in files if (part := index.find(str(Path(file).absolute())))}
    if seen_in:
        logger.warning(
            "The detector was trained or tuned on %s of these %s files, judging by their names "
            "(%s). Their scores are optimistic, and the column seen_in marks them.",
            f"{len(seen_in):,}",
            f"{len(files):,}",
            format_truncated_list([Path(file).name for file in seen_in]),
        )
    return seen_in
