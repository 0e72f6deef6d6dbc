"""Turn scores into decisions, by one rule for our baselines and for users' systems."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sep28k.corpus import Task
from sep28k.errors import InputError
from sep28k.evaluation.prediction_columns import FLUENT
from sep28k.evaluation.predictions import get_decisions, get_scale, get_scores

#: The threshold of a label that is never predicted. Unlike infinity, it is valid JSON.
NEVER = float(np.finfo(np.float32).max)
_DEFAULT_THRESHOLDS = {"prob": 0.5, "logit": 0.0}
_REWEIGHTING_COUNT = 100


def find_best_threshold(scores: np.ndarray, truth: np.ndarray) -> float:
    """Return the threshold with the highest F1, midway between two scores. Needs a positive."""
    negated, ranks = np.unique(-scores.astype(np.float64), return_inverse=True)
    counts = np.stack([np.bincount(ranks, weights) for weights in (truth, ~truth)])
    predicted_counts, random = counts.sum(0).cumsum(), np.random.default_rng(0)

    def draw_peak_rank() -> int:
        true_positives, false_positives = random.standard_gamma(counts).cumsum(1)
        return (true_positives / (true_positives + false_positives + true_positives[-1])).argmax()

    # On a few hundred clips the peak of F1 is largely noise, so its rank is averaged over random
    # weightings of the clips. Only the order of the scores counts, so any scale will do.
    peak_ranks = [draw_peak_rank() for _ in range(_REWEIGHTING_COUNT)]
    rank = np.abs(predicted_counts - predicted_counts[peak_ranks].mean()).argmin()
    return -float(negated[rank : rank + 2].mean())


def tune_thresholds(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Choose each label's threshold on held-out clips, as the baselines do.

    Args:
        scores: Scores on any scale, of shape (clips, labels).
        truth: Whether each clip has each label, of the same shape.

    Returns:
        For each label, the threshold at the peak of F1, averaged over 100 reweightings of the
        clips. A label without a positive clip gets `NEVER`, the largest float32.
    """
    columns = zip(np.asarray(scores).T, np.asarray(truth, bool).T, strict=True)
    return np.array([find_best_threshold(s, t) if t.any() else NEVER for s, t in columns])


def apply_thresholds(task: Task, scores: np.ndarray, thresholds: np.ndarray | float) -> np.ndarray:
    """Predict each type at or above its threshold, or the class furthest above its threshold."""
    if not task.exclusive:
        return scores >= thresholds
    # A tie goes to the later class, so that `dysfluent` too is predicted at its threshold.
    chosen = (scores - thresholds)[:, ::-1].argmax(1)
    return chosen[:, None] == np.arange(scores.shape[1])[::-1]


def get_fixed_thresholds(
    predictions: pd.DataFrame, task: Task, threshold: float | None, source: str
) -> dict[str, float]:
    """Return `threshold`, or the default of its scale, for each class that has only scores."""
    decided = get_decisions(predictions, task.classes)
    scores = get_scores(predictions, [label for label in task.classes if label not in decided])
    scales = {label: get_scale(column) for label, column in scores.items()}
    if threshold is None and "score" in scales.values():
        name = next(scores[label].name for label in scales if scales[label] == "score")
        raise InputError(
            f"{source}: {name} has values outside 0 to 1, so it has no default threshold. Add "
            "--threshold X or --tune-on FILE, or end its name in _logit."
        )
    if threshold is not None and len({str(c.name).rpartition("_")[2] for c in scores.values()}) > 1:
        raise InputError(
            f"{source}: its columns differ in scale, so use --tune-on or no threshold."
        )
    if threshold is not None and {*scales.values()} == {"prob"} and not 0 <= threshold <= 1:
        raise InputError(
            f"{source}: holds probabilities, so the threshold must be from 0 to 1, not "
            f"{threshold:g}."
        )
    thresholds = {
        label: _DEFAULT_THRESHOLDS[scale] if threshold is None else threshold
        for label, scale in scales.items()
    }
    if task.exclusive and FLUENT in thresholds:
        # The higher the score that a type needs, the lower the score that `fluent` needs.
        thresholds[FLUENT] = float(scales[FLUENT] == "prob") - thresholds[FLUENT]
    return thresholds


def add_decisions(
    predictions: pd.DataFrame, task: Task, thresholds: Mapping[str, float]
) -> pd.DataFrame:
    """Return the table with new decisions for the classes that have a threshold."""
    if not thresholds:
        return predictions
    scores = np.column_stack(list(get_scores(predictions, thresholds).values()))
    decided = apply_thresholds(task, scores, np.array(list(thresholds.values())))
    decisions = dict.fromkeys(task.classes if task.exclusive else (), False)
    decisions |= zip(thresholds, decided.T, strict=True)
    return predictions.assign(**{f"{label}_pred": values for label, values in decisions.items()})
