"""Metrics for one label, on the clips as they are and on resamples of their speakers.

A metric's array holds its value on the clips first, and then that on each resample. It is NaN
where it is undefined, as all are without a positive clip.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import rel_entr, stdtr, stdtrit

from sep28k.corpus import RATER_COUNT

RESAMPLE_COUNT = 2_000
#: With fewer speakers, the bootstrap resamples their clips too, and its intervals are unreliable.
FEW_SPEAKERS = 10
#: With a smaller effective speaker count, a difference has no p-value.
MIN_EFFECTIVE_SPEAKERS = 2
#: Where a speaker's clips are resampled, they are drawn in at most this many contiguous blocks.
_MAX_BLOCKS = 100
#: More speakers than these are merged into units, which bounds the memory.
_MAX_BOOTSTRAP_UNITS, _MAX_JACKKNIFE_UNITS = 4_000, 1_000
#: G² clips probabilities at this distance from 0 and 1.
_MIN_PROBABILITY = 1e-6
_STEPS_PER_BATCH = 64


@dataclass(frozen=True)
class Resamples:
    """`counts[u, r]` is how often resample r draws unit u; column 0 draws each unit once.

    `units` gives each clip's unit, which is its speaker unless there are very few or very many.
    """

    units: np.ndarray
    counts: np.ndarray

    @classmethod
    def draw_bootstrap(cls, speakers: np.ndarray) -> Resamples:
        """Draw speakers with replacement, from a fixed seed. One speaker gives no resamples."""
        distinct, speakers = np.unique(speakers, return_inverse=True)
        size, random = min(len(distinct), _MAX_BOOTSTRAP_UNITS), np.random.default_rng(0)
        width = RESAMPLE_COUNT if size > 1 else 0
        counts = np.ones((size, 1 + width), np.float32)
        cells = random.integers(size, size=(width, size)) * width + np.arange(width)[:, None]
        counts[:, 1:] = np.bincount(cells.ravel(), minlength=cells.size).reshape(size, width)
        if size >= FEW_SPEAKERS or size == 1:
            return cls(speakers % size, counts)

        # A few speakers can agree by chance, which would give an interval of zero width.
        units, blocks = np.empty_like(speakers), np.empty((0, 1 + width), np.float32)
        for speaker, draws in enumerate(counts.astype(int)):
            rows = np.flatnonzero(speakers == speaker)
            block_count = min(len(rows), _MAX_BLOCKS)
            units[rows] = len(blocks) + np.arange(len(rows)) * block_count // len(rows)
            drawn = random.multinomial(draws[1:] * block_count, [1 / block_count] * block_count)
            blocks = np.vstack([blocks, np.insert(drawn.T, 0, 1, axis=1)], dtype=np.float32)
        return cls(units, blocks)

    @classmethod
    def make_jackknife(cls, speakers: np.ndarray) -> Resamples:
        """Leave out each speaker in turn."""
        distinct, speakers = np.unique(speakers, return_inverse=True)
        size = min(len(distinct), _MAX_JACKKNIFE_UNITS)
        return cls(speakers % size, 1 - np.eye(size, size + 1, 1, np.float32))

    def count_clips(self, mask: np.ndarray) -> np.ndarray:
        """Return how many of the clips in `mask` each resample has."""
        per_unit = np.bincount(self.units[mask], minlength=len(self.counts))
        return np.einsum("u,ur->r", per_unit.astype(np.float32), self.counts).astype(np.float64)

    def score_decisions(self, predicted: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
        """Return F1, precision and recall."""
        masks = (predicted & truth, predicted, truth)
        true_positives, predicted_positives, positives = map(self.count_clips, masks)
        positives[positives == 0] = np.nan
        predicted_positives[np.isnan(positives)] = np.nan
        with np.errstate(invalid="ignore"):
            return {
                "f1": 2 * true_positives / (predicted_positives + positives),
                "precision": true_positives / predicted_positives,
                "recall": true_positives / positives,
            }

    def score_ranking(self, scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Return scikit-learn's average precision. Clips are ranked once for all resamples."""
        if self.counts.size == 1:
            return np.array([compute_average_precision(scores, truth)])
        steps, step_count = _find_recall_steps(scores, truth)
        # Rows alternate: the positives that a step adds, and all the clips that it adds.
        rows = np.append(2 * steps[truth], 2 * steps[steps < step_count] + 1)
        units = np.append(self.units[truth], self.units[steps < step_count])
        shape, width = (2 * step_count, len(self.counts)), self.counts.shape[1]
        added = csr_array((np.ones(len(rows), np.float32), (rows, units)), shape)
        area, totals = np.zeros(width), np.zeros((2, width), np.float32)
        for start in range(0, 2 * step_count, 2 * _STEPS_PER_BATCH):
            batch = added[start : start + 2 * _STEPS_PER_BATCH] @ self.counts
            batch = batch.reshape(-1, 2, width)
            new_positives = batch[:, 0].copy()
            for step in batch:  # numpy's cumsum down a column is several times slower.
                step += totals
                totals = step
            area += np.einsum("sr,sr->r", new_positives, batch[:, 0] / np.maximum(batch[:, 1], 1))
        with np.errstate(invalid="ignore"):
            return np.append(compute_average_precision(scores, truth), (area / totals[0])[1:])


def _find_recall_steps(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the first rise of recall that includes each clip, and the number of rises."""
    thresholds = np.unique(-scores[truth])
    return np.searchsorted(thresholds, -scores), len(thresholds)


def compute_average_precision(scores: np.ndarray, truth: np.ndarray) -> float:
    """Return scikit-learn's average precision, without input checks that cost many times more."""
    steps, count = _find_recall_steps(scores, truth)
    positives, clips = (np.bincount(s, minlength=count)[:count] for s in (steps[truth], steps))
    precisions = positives.cumsum() / clips.cumsum()
    return float(positives @ precisions / positives.sum()) if count else np.nan


def count_effective_speakers(speakers: np.ndarray) -> float:
    """Return (Σn)² / Σn² of the speakers' clip counts n, which is lower if a few dominate."""
    sizes = np.bincount(speakers).astype(float)
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def summarize_bootstrap(name: str, values: np.ndarray) -> dict[str, Any]:
    """Return a metric, and the central 95% of the resamples in which it is defined."""
    defined = values[1:][~np.isnan(values[1:])]
    return {
        name: None if np.isnan(values[0]) else float(values[0]),
        f"{name}_interval": np.quantile(defined, [0.025, 0.975]).tolist() if len(defined) else None,
    }


def summarize_jackknife(name: str, values: np.ndarray, effective_count: float) -> dict[str, Any]:
    """Return a difference with its 95% interval and two-sided p-value, by a jackknife t-test."""
    estimate, left_out = float(values[0]), values[1:]
    interval = p_value = None
    # A percentile bootstrap rejects too often where a few speakers have most of the clips.
    if effective_count >= MIN_EFFECTIVE_SPEAKERS and not np.isnan(values).any():
        error = np.sqrt((len(left_out) - 1) * np.mean((left_out - estimate) ** 2))
        margin = float(stdtrit(effective_count - 1, 0.975) * error)
        interval = [estimate - margin, estimate + margin]
        p_value = float(2 * stdtr(effective_count - 1, -abs(estimate) / max(error, 1e-12)))
    value = None if np.isnan(estimate) else estimate
    return {name: value, f"{name}_interval": interval, f"{name}_p": p_value}


def compute_agreement(votes: np.ndarray, raters: int, min_votes: int) -> dict[str, float | None]:
    """Return Fleiss' kappa, and the F1 of one rater against the label that the others give."""
    yes, no = votes.astype(float), raters - votes.astype(float)
    rate = yes.mean() / raters
    if raters < 2 or rate in (0, 1):
        return {"kappa": None, "rater_f1": None}
    kappa = 1 - (yes * no).mean() / (raters * (raters - 1) * rate * (1 - rate))
    # Each of a clip's raters is held out in turn, so the vote counts are enough.
    needed = min(min_votes, raters - 1)
    true_positives, false_negatives = yes @ (yes > needed), no @ (yes >= needed)
    rater_f1 = 2 * true_positives / (yes.sum() + true_positives + false_negatives)
    return {"kappa": float(kappa), "rater_f1": float(rater_f1)}


def compute_vote_fit(
    probabilities: np.ndarray, shares: np.ndarray, raters: int = RATER_COUNT
) -> dict[str, float]:
    """Return the mean squared error, G² and overlap (Pc) of probabilities and vote shares."""
    error = probabilities - shares
    yes = np.clip(probabilities.astype(np.float64), _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    divergence = rel_entr(shares, yes) + rel_entr(1 - shares, 1 - yes)
    return {
        "sse": float(2 * np.mean(error**2)),
        "g2": float(2 * raters * divergence.mean()),
        "pc": float(1 - np.abs(error).mean()),
    }
