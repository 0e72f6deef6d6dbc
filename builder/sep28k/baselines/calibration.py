"""Convert a classifier's scores to probabilities, and choose its decision thresholds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, softmax

from sep28k.baselines.model import Training
from sep28k.evaluation import find_best_threshold

#: The threshold of a class that is never predicted. It is finite, so that files can store it.
UNREACHABLE_PROBABILITY = 2.0
_MIN_SLOPE = 1e-3


def fit_logistic_curve(scores: np.ndarray, shares: np.ndarray) -> tuple[float, float]:
    """Return the slope and intercept of an increasing logistic curve from `scores` to `shares`."""
    scores = scores.astype(np.float64)
    mean, deviation = scores.mean(), scores.std() or 1.0
    inputs = np.stack([(scores - mean) / deviation, np.ones_like(scores)])

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = weights @ inputs
        likelihood = shares @ log_expit(logits) + (1 - shares) @ log_expit(-logits)
        # The penalty keeps the curve finite where the scores separate the classes.
        gradient = weights / 100 + inputs @ (expit(logits) - shares)
        return weights @ weights / 200 - likelihood, gradient

    bounds = [(_MIN_SLOPE, None), (None, None)]
    slope, intercept = minimize(compute_loss, [1.0, 0.0], jac=True, bounds=bounds).x
    return float(slope / deviation), float(intercept - slope * mean / deviation)


@dataclass(frozen=True)
class Calibration:
    """A map from scores to probabilities, both (clips, classes), with a threshold for each class.

    `coefficients` is (2, classes): the slopes and intercepts. If the classes are `exclusive`, each
    clip's probabilities sum to one.
    """

    coefficients: np.ndarray
    thresholds: np.ndarray
    exclusive: bool = False

    @classmethod
    def fit(
        cls,
        training: Training,
        held_out_scores: np.ndarray,
        get_training_scores: Callable[[], np.ndarray],
        *,
        calibrate: bool = True,
    ) -> Calibration:
        """Fit on the holdouts' concatenated scores. Without `calibrate`, they are logits."""
        train, held_out = training.train, np.concatenate([rows for _, rows in training.holdouts])
        in_train, in_held_out = (training.truth[rows].any(0) for rows in (train, held_out))
        samples = [(held_out, held_out_scores)] * len(in_train)
        # A class with no positive held-out clip is calibrated on the training clips.
        if len(missing := np.flatnonzero(in_train & ~in_held_out)):
            training_scores = get_training_scores()
            for label in missing:
                samples[label] = (train, training_scores)
        curves = [
            fit_logistic_curve(scores[:, label], training.shares[rows, label])
            if calibrate
            else (1.0, 0.0)
            for label, (rows, scores) in enumerate(samples)
        ]
        thresholds = np.full(len(samples), UNREACHABLE_PROBABILITY)
        calibration = cls(np.array(curves).T, thresholds, training.task.exclusive)
        for label in np.flatnonzero(in_train):
            rows, scores = samples[label]
            probabilities = calibration(scores)[:, label]
            thresholds[label] = find_best_threshold(probabilities, training.truth[rows, label])
        return calibration

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Return the probabilities for `scores`."""
        logits = self.coefficients[0] * scores.astype(np.float64) + self.coefficients[1]
        return softmax(log_expit(logits), axis=1) if self.exclusive else expit(logits)
