"""Locate an episode's clips in a recording, by the pauses at which they were cut.

An edit shifts everything after it, so the shift is constant within runs of clips. The Viterbi
algorithm finds the most likely runs, and a clip gets a shift only if it clearly lies in one.
Positions are in frames. Scores and costs are log odds against an unrelated recording.
"""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from sep28k.audio.pauses import CLIP_FRAMES, DETECTABLE_SHARE, EDGE_FRAMES, TOLERANCE_FRAMES

#: Ten minutes, and a margin for the width of a peak.
MAX_SHIFT = 60_500
#: With this many clips the right recording always fits, so no fit means another recording.
_MIN_CLIPS_TO_REJECT = 20

_CANDIDATE_COUNT = 12
#: Values of `DETECTABLE_SHARE` for a copy in which many clips are muted or masked by noise.
_REDUCED_DETECTABLE_SHARES = (0.6, 0.25)
#: An unrelated recording reaches this score in less than 1% of cases.
_SIGNIFICANT_SCORE = 4.6
#: The gain over no edit that is needed to shift clips, and to exclude them.
_MIN_GAIN_TO_SHIFT, _MIN_GAIN_TO_EXCLUDE = 2.0, 8.0
#: The fixed cost of a shift, and of a run of clips whose shift is unknown.
_SHIFT_COST, _UNKNOWN_SHIFT_COST = 1.0, 2.0
#: The extra cost of an edit shorter than a clip, since a clip's own edges are that close.
_SHORT_EDIT_COST = 5.0
#: The score that a shifted run needs, and its margin over every other shift.
_MIN_RUN_SCORE, _MIN_RUN_MARGIN = 17.0, 3.0
_MIN_CLIP_PROBABILITY = 0.95
#: The odds of a further edit, next to a known edit or an end, that too few clips follow to detect.
_UNDETECTED_EDIT_ODDS = 2.0
#: The mean score of a clip in a clean recording.
_CLEAN_CLIP_SCORE = 1.5
_EDIT_RESOLUTION_FRAMES = 10
#: The candidate search multiplies scores by this and rounds them to integers.
_QUANTIZATION_SCALE = 8

#: The index of a candidate shift, and the indices of the consecutive clips that have it.
type Run = tuple[int, list[int]]


@dataclass(frozen=True)
class ShiftEstimate:
    """Each clip's shift in frames, or NaN if it is unknown, and the score of the whole fit."""

    shifts: np.ndarray
    score: float

    @property
    def is_complete(self) -> bool:
        """Whether most clips have a shift, and score as they do in a clean recording."""
        is_clean = self.score >= _CLEAN_CLIP_SCORE * len(self.shifts)
        return bool(is_clean and np.isnan(self.shifts).mean() <= 0.25)

    @property
    def is_significant(self) -> bool:
        """Whether the fit is too good to be chance."""
        return self.score >= _SIGNIFICANT_SCORE


def find_shifts(odds: np.ndarray, starts: np.ndarray) -> ShiftEstimate:
    """Estimate the shifts of clips at the ascending `starts`, from `compute_start_odds`."""
    best = _estimate_shifts(odds, starts, DETECTABLE_SHARE)
    for share in () if best.is_complete else _REDUCED_DETECTABLE_SHARES:
        estimate = _estimate_shifts(odds, starts, share)
        if estimate.score > max(best.score, 2 * _SIGNIFICANT_SCORE):
            best = estimate
    return best


def _estimate_shifts(odds: np.ndarray, starts: np.ndarray, share: float) -> ShiftEstimate:
    """Estimate the shifts, assuming that this `share` of the clips has a detectable edge."""
    # Outside the recording there is no evidence either way.
    padded = np.zeros(starts[-1] + 2 * MAX_SHIFT + 1, np.float32)
    inside = odds[: starts[-1] + MAX_SHIFT + 1]
    padded[MAX_SHIFT : MAX_SHIFT + len(inside)] = np.log(1 - share + share * inside)
    candidates = _find_candidate_shifts(padded, starts)
    evidence = padded[starts[:, None] + candidates + MAX_SHIFT].astype(float)
    candidates[0] = 0

    runs, score = _find_best_runs(evidence, starts, candidates)
    unedited = ShiftEstimate(np.zeros(len(starts)), evidence[:, 0].sum())
    min_gain = _MIN_GAIN_TO_SHIFT if any(state for state, _ in runs) else _MIN_GAIN_TO_EXCLUDE
    has_few_clips = len(starts) < _MIN_CLIPS_TO_REJECT
    if score - unedited.score < min_gain and (unedited.is_significant or has_few_clips):
        return unedited
    runs = [run for run in runs if _is_reliable_run(run, evidence)]
    if not runs and has_few_clips and unedited.score > -_MIN_GAIN_TO_EXCLUDE:
        return unedited  # A few clips fit somewhere else by chance.
    shifts = np.full(len(starts), np.nan)
    if score >= _SIGNIFICANT_SCORE and runs:
        edits = [
            _locate_edit(before, after, evidence, starts, candidates)
            for before, after in zip([None, *runs], [*runs, None], strict=True)
        ]
        for (state, _), (_, started), (continues, _) in zip(runs, edits, edits[1:], strict=False):
            shifts[started * continues >= _MIN_CLIP_PROBABILITY] = candidates[state]
    return ShiftEstimate(shifts, score)


def _find_candidate_shifts(evidence: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the best shift within the tolerance, then the shifts with the best runs of clips."""
    count = 2 * MAX_SHIFT + 1
    dtype = np.int16 if len(starts) < 500 else np.int32
    quantized = np.rint(evidence * _QUANTIZATION_SCALE).astype(dtype)
    run, best, zero = np.zeros((3, count), quantized.dtype)
    for start in starts:
        run += quantized[start : start + count]
        np.maximum(best, run, out=best)
        np.maximum(run, zero, out=run)

    scores, width = best / _QUANTIZATION_SCALE, TOLERANCE_FRAMES
    inner, outer = (MAX_SHIFT + np.arange(-radius, radius + 1) for radius in (width, 3 * width))
    # The slope of a high peak just outside the tolerance must not count as a zero shift.
    is_slope = scores[outer].max() > max(scores[inner].max(), _MIN_RUN_SCORE)
    selected = [MAX_SHIFT if is_slope else inner[scores[inner].argmax()]]
    best[inner] = 0
    best[selected[0] - width : selected[0] + width + 1] = 0
    for _ in range(_CANDIDATE_COUNT + len(starts) // 20):
        selected.append(peak := best.argmax())
        best[max(peak - 2 * width, 0) : peak + 2 * width + 1] = 0
    peaks = np.array(selected)
    is_side_peak = _detect_side_peaks(peaks, scores, evidence[starts[:, None] + peaks])
    return np.append(peaks[0], peaks[1:][~is_side_peak[1:]]) - MAX_SHIFT


def _detect_side_peaks(peaks: np.ndarray, scores: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Flag the false peaks that clip boundaries cause in a copy that is muted between its clips."""
    distance = (EDGE_FRAMES[0] + CLIP_FRAMES - EDGE_FRAMES[1]) // 2
    windows = peaks[:, None] + np.arange(-TOLERANCE_FRAMES, TOLERANCE_FRAMES + 1)
    sides = [scores.take(windows + side, mode="clip").max(1) for side in (-distance, distance)]
    support = scores[peaks] * np.minimum(*sides)
    is_adjacent = np.abs(np.abs(peaks - peaks[:, None]) - distance) <= 2 * TOLERANCE_FRAMES
    # The peaks before and after a real edit have different clips.
    is_adjacent &= (evidence > 1).T @ evidence > 0
    # Misaligned clips produce side peaks without a main peak between them.
    is_isolated = np.abs(np.abs(peaks - MAX_SHIFT) - distance) <= 2
    is_isolated &= scores[peaks] < _CLEAN_CLIP_SCORE * len(evidence)
    is_isolated &= scores[peaks[0]] < _MIN_RUN_SCORE
    return is_isolated | (is_adjacent & (support > support[:, None])).any(axis=1)


def _compute_shift_cost(change: np.ndarray) -> np.ndarray:
    """Return the negative log prior of an edit: short ones are more common than long ones."""
    scale, peak_width = 1000, 4
    normalizer = 2 * np.log(MAX_SHIFT / scale) / peak_width
    return np.log((np.abs(change) + scale) * normalizer) + _SHIFT_COST


def _find_best_runs(
    evidence: np.ndarray, starts: np.ndarray, candidates: np.ndarray
) -> tuple[list[Run], float]:
    """Run the Viterbi algorithm over the candidates and a last state, for an unknown shift."""
    count, unknown = evidence.shape
    states = np.arange(unknown + 1)
    change = np.pad(candidates - candidates[:, None], (0, 1))
    cost = _compute_shift_cost(change) + _SHORT_EDIT_COST * (np.abs(change) < CLIP_FRAMES)
    cost[unknown] = _compute_shift_cost(np.array(MAX_SHIFT / 3))
    cost[:, unknown] = _UNKNOWN_SHIFT_COST
    cost[unknown, 0] = _compute_shift_cost(np.array(0))
    # The probability of an edit between two clips is proportional to their distance.
    priors = np.log((np.diff(starts, prepend=starts[0]) + 50) / (starts[-1] - starts[0] + 50))
    # A deletion also removes clips, so a run may continue from an earlier clip.
    sources = np.searchsorted(starts, starts[:, None, None] + np.minimum(change, 0), "right")
    sources = np.minimum(sources, np.arange(count)[:, None, None])

    # Row `index` is the score before that clip, so row 0 is the cost of an edit at the start.
    scores = np.empty((count + 1, unknown + 1))
    scores[0] = -cost[0]
    scores[0, 0] = 0
    evidence, diagonal = np.pad(evidence, [(0, 0), (0, 1)]), np.diag_indices(unknown + 1)
    backpointers = np.empty((count, unknown + 1), int)
    for index in range(count):
        transitions = scores[sources[index], states[:, None]] - cost + priors[index]
        transitions[diagonal] = scores[index]
        backpointers[index] = transitions.argmax(axis=0)
        scores[index + 1] = transitions.max(axis=0) + evidence[index]

    path, index, state = np.full(count, unknown), count, int(scores[-1].argmax())
    while index:
        path[index - 1], previous = state, backpointers[index - 1, state]
        index, state = sources[index - 1, previous, state], previous
    runs = [(int(state), [*clips]) for state, clips in groupby(range(count), path.__getitem__)]
    return [run for run in runs if run[0] != unknown], float(scores[-1].max())


def _is_reliable_run(run: Run, evidence: np.ndarray) -> bool:
    """Return whether a run is unshifted, or clearly fits its shift and no other."""
    state, clips = run
    scores = evidence[clips].sum(axis=0)
    margin = scores[state] - np.delete(scores, state).max()
    return state == 0 or (scores[state] >= _MIN_RUN_SCORE and margin >= _MIN_RUN_MARGIN)


def _locate_edit(
    before: Run | None,
    after: Run | None,
    evidence: np.ndarray,
    starts: np.ndarray,
    candidates: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each clip's probabilities that `before` continues past it and `after` has started."""
    # A run that is None stands for an end of the episode.
    stops, step = starts + CLIP_FRAMES, _EDIT_RESOLUTION_FRAMES
    first_clip, last_clip = before[1][0] if before else 0, after[1][-1] if after else -1
    positions = np.arange(starts[first_clip], stops[last_clip] + step, step)
    preceding_counts = np.searchsorted(starts + CLIP_FRAMES // 2, positions)

    def compute_likelihood(run: Run | None, sign: int) -> np.ndarray:
        if run is None:
            return np.ones(len(positions))
        scores = sign * np.append(0, evidence[:, run[0]].cumsum())[preceding_counts]
        return np.exp(scores - scores.max())

    def compute_cdf(weights: np.ndarray) -> np.ndarray:
        return np.append(0, weights.cumsum()) / (weights.sum() + 1e-300)

    ends, begins = compute_likelihood(before, 1), compute_likelihood(after, -1)
    # Either there are two edits, and the clips between them give no evidence, or there is one.
    prior = _UNDETECTED_EDIT_ODDS * step / (stops[-1] - starts[0])
    end_weights = prior * ends * (begins[::-1].cumsum()[::-1] if after else 1)
    begin_weights = prior * begins * (ends.cumsum() if before else 1)
    if before and after:
        deleted_frames = max(candidates[before[0]] - candidates[after[0]], 0)
        deleted_steps = min(deleted_frames // step, len(positions) - 1)
        single_edit = ends[: len(positions) - deleted_steps] * begins[deleted_steps:]
        end_weights[: len(single_edit)] += single_edit
        begin_weights[deleted_steps:] += single_edit
    else:
        end_weights[-1] += ends[-1]
        begin_weights[0] += begins[0]
    continues = 1 - compute_cdf(end_weights)[np.searchsorted(positions, stops)]
    return continues, compute_cdf(begin_weights)[np.searchsorted(positions, starts, "right")]
