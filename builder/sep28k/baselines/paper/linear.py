"""Ridge regression on the vote shares: a baseline, and a quick way to rank an encoder's layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from sep28k.baselines.model import IndexPair, Training, compute_targets
from sep28k.baselines.paper.classifiers import (
    ClassifierDetector,
    ClassifierModel,
    LinearScorer,
    Scaler,
    Trial,
    compute_mean_average_precision,
    list_fitted_classes,
    prepend_bias,
)
from sep28k.io import run_in_threads

#: The ridge penalty per standardised feature. It is optimal if they explain 25% of the variance.
PENALTY = 3


def _solve_ridge(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return the weights from X'X and X'y. X's first column is the bias, which has no penalty."""
    gram, features = gram.copy(), np.arange(1, len(gram))
    gram[features, features] += PENALTY * len(features)
    return cho_solve(cho_factor(gram.T, overwrite_a=True, check_finite=False), moments)


def _fit_layer(training: Training, layer: int) -> list[Trial]:
    """Fit every class on one layer, for each holdout and for all training clips."""
    scaler = Scaler.fit(training, layer)
    inputs, shares = prepend_bias(scaler(training.features)), training.shares.astype(np.float32)
    fits = [*(fit for fit, _ in training.holdouts), training.train]
    # Bit i is set if fit i has the clip. Clips with equal bits share one X'X, computed once.
    bits = sum(np.isin(np.arange(len(inputs)), fit) << index for index, fit in enumerate(fits))
    products = {}
    for mask in np.setdiff1d(bits, 0):
        part = inputs[bits == mask]
        products[mask] = np.hstack([part.T @ part, part.T @ shares[bits == mask]])
    size, weights = inputs.shape[1], []
    for index in range(len(fits)):
        total = np.sum([product for mask, product in products.items() if mask >> index & 1], axis=0)
        weights.append(_solve_ridge(total[:, :size], total[:, size:]))
    *by_holdout, final = np.split(inputs @ np.hstack(weights), len(fits), axis=1)
    held_out = [
        scores[rows] for scores, (_, rows) in zip(by_holdout, training.holdouts, strict=True)
    ]
    return [
        Trial(
            LinearScorer(scaler, weights[-1][1:, label], float(weights[-1][0, label])),
            [scores[:, label] for scores in held_out],
            final[training.train, label],
            {"layer": layer + 1},
        )
        for label in range(shares.shape[1])
    ]


def _fit_layers(training: Training, layers: Sequence[int]) -> dict[int, list[Trial]]:
    """Return each layer's trials. They are cached, since every model ranks the layers by them."""
    cache = training.shared.setdefault("ridge", {})
    missing = [layer for layer in layers if layer not in cache]
    trials = run_in_threads(lambda layer: _fit_layer(training, layer), missing)
    cache.update(zip(missing, trials, strict=True))
    return cache


def rank_layers(training: Training, layers: Sequence[int], count: int) -> dict[int, list[int]]:
    """Return each fitted class's `count` best layers for ridge regression, best first."""
    labels = list_fitted_classes(training.task)
    if len(layers) == 1:
        return {label: list(layers) for label in labels}
    trials = _fit_layers(training, layers)

    def rank_for_class(label: int) -> list[int]:
        scores = {layer: trials[layer][label].held_out_scores for layer in layers}
        return sorted(
            layers,
            key=lambda layer: -compute_mean_average_precision(training, label, scores[layer]),
        )

    return {label: rank_for_class(label)[:count] for label in labels}


class LinearDetector(ClassifierDetector):
    """A `Refittable` detector: it leaves clips out exactly, by subtracting them from X'X."""

    def leave_out(
        self, features: np.ndarray, votes: np.ndarray, parts: Sequence[IndexPair]
    ) -> Iterator[np.ndarray]:
        """Refit only the weights for each (excluded, test) pair, and yield test probabilities."""
        shares = compute_targets(self.task, votes).shares[:, list_fitted_classes(self.task)]

        def score_layer(scaler: Scaler) -> list[np.ndarray]:
            inputs = prepend_bias(scaler(features)).astype(np.float64)
            gram, moments = inputs.T @ inputs, inputs.T @ shares

            def fit_without(rows: np.ndarray) -> np.ndarray:
                removed = inputs[rows]
                return _solve_ridge(gram - removed.T @ removed, moments - removed.T @ shares[rows])

            return [inputs[test] @ fit_without(excluded) for excluded, test in parts]

        layers = [scorer.scaling.layer for scorer in self.scorers]
        scalers = {scorer.scaling.layer: scorer.scaling for scorer in self.scorers}
        scores = dict(zip(scalers, run_in_threads(score_layer, scalers.values()), strict=True))
        for part in range(len(parts)):
            by_class = [scores[layer][part][:, index] for index, layer in enumerate(layers)]
            yield self.calibrate_scores(by_class)


@dataclass(frozen=True)
class Linear(ClassifierModel):
    """Ridge regression from one layer to each class's vote share."""

    name: ClassVar = "linear"
    can: ClassVar = replace(ClassifierModel.can, leave_out=True)
    detector_class: ClassVar = LinearDetector

    def fit_classes(self, training: Training) -> list[Trial]:
        """Return each class's fit on its best layer."""
        layers = rank_layers(training, self.list_layers(training.features), 1)
        return [_fit_layers(training, [layer])[layer][label] for label, (layer,) in layers.items()]
