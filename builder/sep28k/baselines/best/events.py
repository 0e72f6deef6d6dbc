"""Turn the frame scores of windows into events.

A window's odds of a type are divided among its frames by the weights with which the head pooled
them, which gives each frame's *evidence*. A peak of evidence is an event if its odds alone reach
the threshold that was chosen for clips. A peak marks the clearest moment of a dysfluency and not
its duration, so stuttering events also get an *extent*: a run of frames with a high *extent score*.
An extent counts if its *stutter score*, which adds the window's log odds of a block and of a
prolongation to the extent score, is high too.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy.ndimage import find_objects, gaussian_filter1d, label as label_runs
from scipy.signal import find_peaks
from scipy.special import logit

from sep28k.baselines.best.detections import NOT_STUTTERED
from sep28k.corpus import Task
from sep28k.features import FRAME_RATE

#: In frames: the smoothing of evidence, the minimum distance between two peaks, and the maximum
#: distance from a peak to the edge of its event, which is half a window.
_PEAK_SIGMA, _PEAK_DISTANCE, _PEAK_RADIUS = 3, 15, 37
#: The minimum ratio of a peak to the valley that separates it from a higher peak.
_PEAK_PROMINENCE = 4.0
#: The share of a peak's evidence that is cut from each end of its event.
_TAIL_SHARE = 0.05
#: The smoothing of the two tracks that give extents, in frames.
_EXTENT_SIGMA = 8
#: The quantiles over fluent clips that the extent score and the stutter score must exceed.
_EXTENT_QUANTILES = (0.9, 0.85)
#: The extent score's weights of log evidence. Even far below its threshold, evidence of a sound
#: repetition rises during stuttering of any type. Evidence of a word repetition mostly rises during
#: repetitions that clinicians consider ordinary.
_EXTENT_WEIGHTS = {"sound_repetition": 1.0, "word_repetition": -0.5}
#: The classes whose log odds are in the stutter score.
_STUTTER_CLASSES = ("block", "prolongation")


class Event(NamedTuple):
    """One dysfluency, with its times in seconds."""

    start: float
    stop: float
    label: str
    score: float


@runtime_checkable
class FrameDetector(Protocol):
    """A detector that also scores frames, and therefore finds events."""

    task: Task
    thresholds: np.ndarray
    #: From `fit_extent_thresholds`. Without them, an event is as long as its peak.
    extent_thresholds: np.ndarray | None

    def score_frames(self, clips: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the clips' probabilities, and `compute_frame_scores` for each clip."""


def get_event_types(task: Task) -> tuple[str, ...]:
    """Return the classes of `task`, without the fluent class of an exclusive task."""
    return task.classes[task.exclusive :]


def compute_frame_scores(
    probabilities: np.ndarray, log_weights: np.ndarray, task: Task
) -> np.ndarray:
    """Return a window's (frames, classes + 1): log evidence, then the log odds of stuttering."""
    log_odds = logit(probabilities.clip(1e-9, 1 - 1e-9))
    stutter_log_odds = log_odds[[label in _STUTTER_CLASSES for label in task.classes]].sum()
    return np.column_stack([log_odds + log_weights, np.full(len(log_weights), stutter_log_odds)])


def fit_extent_thresholds(fluent_clips: Sequence[np.ndarray], task: Task) -> np.ndarray | None:
    """Return the extent score and the stutter score that few frames of `fluent_clips` exceed."""
    if not fluent_clips or not {*_EXTENT_WEIGHTS, *_STUTTER_CLASSES} <= set(task.classes):
        return None
    tracks = np.concatenate([_smooth_extent_tracks(clip, task) for clip in fluent_clips])
    return np.quantile(tracks, _EXTENT_QUANTILES, axis=0).diagonal()


def blend_windows(starts: Sequence[float], frame_scores: Sequence[np.ndarray]) -> np.ndarray:
    """Return a recording's frame scores from those of windows that begin at `starts` seconds."""
    offsets = [round(start * FRAME_RATE) for start in starts]
    length = max(offset + len(each) for offset, each in zip(offsets, frame_scores, strict=True))
    total, weights = np.zeros((length, frame_scores[0].shape[1])), np.zeros((length, 1))
    for offset, scores in zip(offsets, frame_scores, strict=True):
        # A window has the least context at its ends.
        taper = np.hanning(len(scores) + 2)[1:-1, None]
        total[offset : offset + len(scores)] += taper * scores
        weights[offset : offset + len(scores)] += taper
    # Rounding can leave a frame between two adjacent windows. It repeats the frame before it.
    covered = np.maximum.accumulate(np.where(weights[:, 0] > 0, np.arange(length), 0))
    return total[covered] / weights[covered]


def find_events(frame_scores: np.ndarray, detector: FrameDetector) -> list[Event]:
    """Return a recording's events in order. Events of the same type never overlap."""
    labels = get_event_types(detector.task)
    odds = np.exp(frame_scores[:, -1 - len(labels) : -1])
    thresholds = detector.thresholds[-len(labels) :]
    masks = np.zeros(odds.shape, bool)
    for index, threshold in enumerate(thresholds):
        for start, stop in _find_peak_intervals(odds[:, index], threshold):
            masks[start:stop, index] = True

    if detector.extent_thresholds is not None:
        is_stutter = ~np.isin(labels, NOT_STUTTERED) & (thresholds <= 1)
        peak_masks = masks & is_stutter
        # An ordinary pause also has evidence of a block, so a block needs an extent.
        masks[:, labels.index("block")] = False
        tracks = _smooth_extent_tracks(frame_scores, detector.task)
        is_high, is_stuttered = (tracks > detector.extent_thresholds).T
        for extent in (run for run in _find_runs(is_high) if is_stuttered[run].any()):
            types = peak_masks[extent].any(axis=0)
            if not types.any():
                types[np.argmax(is_stutter * odds[extent].sum(axis=0) / thresholds)] = True
            masks[extent, types & is_stutter] = True

    events = []
    for label, mask, label_odds in zip(labels, masks.T, odds.T, strict=True):
        for run in _find_runs(mask):
            total = float(label_odds[run].sum())
            start, stop = run.start / FRAME_RATE, run.stop / FRAME_RATE
            events.append(Event(start, stop, label, total / (1 + total)))
    return sorted(events)


def _find_peak_intervals(odds: np.ndarray, threshold: float) -> Iterator[tuple[int, int]]:
    """Yield the start and stop frames of each peak whose odds reach the probability `threshold`."""
    if (total := odds.sum()) / (1 + total) < threshold:
        return
    # The padding allows a peak at either end of the recording.
    height = np.log(np.pad(gaussian_filter1d(odds, _PEAK_SIGMA), 1) + 1e-30)
    prominence = np.log(_PEAK_PROMINENCE)
    peaks = find_peaks(height, distance=_PEAK_DISTANCE, prominence=prominence, wlen=1_001)[0] - 1
    valleys = [left + height[left + 1 : right + 1].argmin() for left, right in pairwise(peaks)]
    for peak, start, stop in zip(peaks, [0, *valleys], [*valleys, len(odds)], strict=False):
        start, stop = max(start, peak - _PEAK_RADIUS), min(stop, peak + _PEAK_RADIUS + 1)
        totals = odds[start:stop].cumsum()
        if totals[-1] / (1 + totals[-1]) >= threshold:
            limits = np.array([_TAIL_SHARE, 1 - _TAIL_SHARE]) * totals[-1]
            first, last = start + np.searchsorted(totals, limits)
            yield first, last + 1


def _smooth_extent_tracks(frame_scores: np.ndarray, task: Task) -> np.ndarray:
    """Return the smoothed extent score and stutter score, as two columns."""
    extent_score = frame_scores[:, :-1] @ [_EXTENT_WEIGHTS.get(label, 0) for label in task.classes]
    tracks = np.column_stack([extent_score, extent_score + frame_scores[:, -1]])
    return gaussian_filter1d(tracks, _EXTENT_SIGMA, axis=0, mode="nearest")


def _find_runs(mask: np.ndarray) -> list[slice]:
    """Return the slices of consecutive true values."""
    return [run for (run,) in find_objects(label_runs(mask)[0])]
