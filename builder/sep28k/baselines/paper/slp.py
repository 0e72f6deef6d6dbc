"""Smits and ten Bosch's single-layer perceptron, with their feature selection."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from scipy.special import expit

from sep28k.baselines.features import EncodedFeatures
from sep28k.baselines.model import Abilities, IndexPair, Training, compute_targets
from sep28k.baselines.paper.classifiers import (
    ClassifierDetector,
    ClassifierModel,
    Scaler,
    Trial,
    list_fitted_classes,
    prepend_bias,
)
from sep28k.baselines.paper.cues import CUES, CueEncoder
from sep28k.baselines.paper.perceptron import PerceptronSolver, compute_log_odds
from sep28k.baselines.saved import SavedModel
from sep28k.encoders import Encoder
from sep28k.evaluation import compute_vote_fit
from sep28k.io import run_in_threads

#: How many subsets of each size, the best by training loss, are compared on left-out speakers.
CANDIDATE_COUNT = 3
#: With more training speakers than this, several are left out at a time.
MAX_REFITS = 1_000
#: An output is saturated within this distance of 0 or 1.
SATURATION = 0.1


@dataclass(frozen=True)
class Perceptron:
    """A perceptron on some of the cues. `columns` are indices of inputs, where 0 is the bias."""

    scaling: Scaler
    columns: np.ndarray
    weights: np.ndarray

    def select_inputs(self, features: np.ndarray) -> np.ndarray:
        """Return the bias and the standardised cues that the perceptron uses."""
        return prepend_bias(self.scaling(features))[:, self.columns]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return each clip's log odds."""
        return compute_log_odds(self.weights, self.select_inputs(features))

    def score_left_out(
        self, features: np.ndarray, shares: np.ndarray, parts: Sequence[IndexPair]
    ) -> list[np.ndarray]:
        """Refit for each (excluded, test) pair, and return the test rows' log odds."""
        inputs, excluded = self.select_inputs(features), [rows for rows, _ in parts]
        fits = PerceptronSolver(inputs, shares).fit_without_rows(self.weights, excluded)
        return [
            compute_log_odds(weights, inputs[test])
            for weights, (_, test) in zip(fits, parts, strict=True)
        ]


class SlpDetector(ClassifierDetector):
    """A `Refittable` detector: each refit starts from the trained weights and takes a few steps."""

    def leave_out(
        self, features: np.ndarray, votes: np.ndarray, parts: Sequence[IndexPair]
    ) -> Iterator[np.ndarray]:
        """Refit only the weights for each (excluded, test) pair, and yield test probabilities."""
        shares = compute_targets(self.task, votes).shares.T[list_fitted_classes(self.task)]
        jobs = zip(self.scorers, shares, strict=True)
        scores = run_in_threads(lambda job: job[0].score_left_out(features, job[1], parts), jobs)
        return map(self.calibrate_scores, zip(*scores, strict=True))


@dataclass(frozen=True)
class Slp(ClassifierModel):
    """Fits every subset of the cues, and keeps the one that fits left-out speakers best."""

    name: ClassVar = "slp"
    can: ClassVar = Abilities(save=True, leave_out=True)
    scorer_class: ClassVar = Perceptron
    detector_class: ClassVar = SlpDetector
    needs_calibration: ClassVar = False
    source: EncodedFeatures = field(default=EncodedFeatures(CueEncoder()))

    @property
    def settings(self) -> Mapping[str, Any]:
        """The names of the cues."""
        return {"features": list(CUES)}

    def fit_classes(self, training: Training) -> list[Trial]:
        """Return each class's best perceptron."""
        labels = list_fitted_classes(training.task)
        return run_in_threads(lambda label: _select_cues(training, label), labels)

    @classmethod
    def restore(cls, saved: SavedModel, encoder: Encoder | None) -> ClassifierDetector:
        """Rebuild a saved detector, whose encoder is always `CueEncoder`."""
        return super().restore(saved, CueEncoder())


def _select_cues(training: Training, label: int) -> Trial:
    """Return one class's best subset. Its settings have the fit at each size, for the report."""
    scaler, train = Scaler.fit(training, 0), training.train
    features, shares = training.features[train], training.shares[train, label]
    groups = pd.Series(pd.factorize(training.speakers[train])[0] % MAX_REFITS)
    parts = [(rows, rows) for rows in groups.groupby(groups).indices.values()]

    cue_count, rater_count = features.shape[1], training.task.labels.raters
    subsets = (np.arange(2**cue_count)[:, None] >> np.arange(cue_count)) & 1 == 1
    masks = np.insert(subsets, 0, True, axis=1)
    weights, losses = PerceptronSolver(prepend_bias(scaler(features)), shares).fit_subsets(masks)

    def evaluate_subset(index: int) -> Trial:
        columns = np.flatnonzero(masks[index])
        perceptron = Perceptron(scaler, columns, weights[index][:, columns])
        scores = perceptron(training.features)
        training_scores = scores[train]
        # From here on, each training clip has the score of the fit without its speaker.
        refits = perceptron.score_left_out(features, shares, parts)
        for (rows, _), refit_scores in zip(parts, refits, strict=True):
            scores[train[rows]] = refit_scores
        point = {
            "size": len(columns) - 1,
            "parameters": perceptron.weights.size,
            "features": [CUES[column - 1] for column in columns[1:]],
            "training": compute_vote_fit(expit(training_scores), shares, rater_count),
            "held_out": compute_vote_fit(expit(scores[train]), shares, rater_count),
        }
        held_out_scores = [scores[rows] for _, rows in training.holdouts]
        return Trial(perceptron, held_out_scores, training_scores, point)

    def get_held_out_loss(trial: Trial) -> float:
        return trial.settings["held_out"]["g2"]

    ranked = np.argsort(losses, kind="stable")
    sizes = subsets.sum(1)[ranked]
    by_size = [
        min(map(evaluate_subset, ranked[sizes == size][:CANDIDATE_COUNT]), key=get_held_out_loss)
        for size in range(cue_count + 1)
    ]
    best = min(by_size, key=get_held_out_loss)
    settings = {
        "features": best.settings["features"],
        "curve": [trial.settings for trial in by_size],
        "regions": _describe_regions(by_size[2]),
    }
    return Trial(best.scorer, best.held_out_scores, best.training_scores, settings)


def _describe_regions(trial: Trial) -> dict[str, Any]:
    """Return a two-cue perceptron as the JSON values that `response_regions` takes."""
    perceptron = cast(Perceptron, trial.scorer)
    cues = perceptron.columns[1:] - 1
    return {
        "features": trial.settings["features"],
        "mean": perceptron.scaling.mean[cues].tolist(),
        "scale": perceptron.scaling.scale[cues].tolist(),
        "weights": perceptron.weights.tolist(),
    }


def response_regions(
    regions: Mapping[str, Any], xs: np.ndarray, ys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Evaluate the best two-cue perceptron of an `slp` result on a grid.

    Args:
        regions: `result["folds"][fold]["settings"][label]["regions"]`.
        xs: The values of the first cue, in its own unit.
        ys: The values of the second cue.

    Returns:
        The probability of "yes", and a mask of the don't-know region, where both outputs are
        saturated on the same side and their ratio means little. Both are (len(ys), len(xs)).
    """
    points = np.stack(np.meshgrid(xs, ys), axis=-1)
    inputs = prepend_bias(((points - regions["mean"]) / regions["scale"]).reshape(-1, 2))
    weights = np.array(regions["weights"])
    outputs = expit(weights @ inputs.T)
    unknown = (outputs < SATURATION).all(0) | (outputs > 1 - SATURATION).all(0)
    probabilities = expit(compute_log_odds(weights, inputs))
    return probabilities.reshape(points.shape[:2]), unknown.reshape(points.shape[:2])
