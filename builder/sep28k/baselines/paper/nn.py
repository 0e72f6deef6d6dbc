"""The paper's NN: the head of Transformers' `Wav2Vec2ForSequenceClassification`, for each label.

That head projects each frame to 256 units, averages over time and classifies, with no nonlinearity
in between. It can therefore be trained on the cached means, and the projection's gradient is one
outer product.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import ClassVar

import numpy as np
from scipy.special import expit

from sep28k.baselines.model import Training
from sep28k.baselines.paper.classifiers import (
    ClassifierModel,
    LinearScorer,
    Scaler,
    Trial,
    compute_balanced_weights,
    compute_mean_average_precision,
)
from sep28k.baselines.paper.linear import rank_layers
from sep28k.io import run_in_threads

UNIT_COUNT = 256
MAX_EPOCHS = 12
#: Adam's learning rate for vectors of 768 numbers. Smaller vectors need larger weights.
LEARNING_RATE = 1e-4
#: How many of the layers that ridge regression ranks first are tried with the network.
LAYER_COUNT = 2


class _Adam:
    """Adam with PyTorch's default constants, which updates `weights` in place."""

    def __init__(self, weights: np.ndarray, learning_rate: float) -> None:
        self.weights, self.learning_rate, self.step_count = weights, learning_rate, 0
        # These are sums, not means. Folding their factors into the step size saves two passes.
        self.first_moment, self.second_moment = np.zeros_like(weights), np.zeros_like(weights)

    def apply_gradient(self, gradient: np.ndarray) -> None:
        """Take one step, and overwrite `gradient` with intermediate values."""
        self.step_count += 1
        self.first_moment *= 0.9
        self.first_moment += gradient
        self.second_moment *= 0.999
        self.second_moment += np.square(gradient, out=gradient)
        first_factor = 0.1 / (1 - 0.9**self.step_count)
        second_factor = (0.001 / (1 - 0.999**self.step_count)) ** 0.5
        update = np.sqrt(self.second_moment, out=gradient)
        update += 1e-8 / second_factor
        np.divide(self.first_moment, update, out=update)
        update *= self.learning_rate * first_factor / second_factor
        self.weights -= update


def initialize_weights(size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the projection and the classifier, each with its bias in the last row."""
    projection = rng.standard_normal((size + 1, UNIT_COUNT), np.float32) * np.float32(0.02)
    classifier = rng.standard_normal(UNIT_COUNT + 1, np.float32) * np.float32(0.02)
    projection[-1] = classifier[-1] = 0
    return projection, classifier


def train_epochs(
    vectors: np.ndarray, truth: np.ndarray, learning_rate: float, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, float]]:
    """Minimise class-weighted cross-entropy, and yield the weights and bias after each epoch."""
    projection, classifier = initialize_weights(vectors.shape[1], rng)
    optimizers = _Adam(projection, learning_rate), _Adam(classifier, learning_rate)
    buffer = np.empty_like(projection)
    sample_weights = compute_balanced_weights(truth).astype(np.float32)
    targets = truth.astype(np.float32)

    def collapse_layers() -> tuple[np.ndarray, float]:
        product = projection @ classifier[:-1]
        return product[:-1], float(product[-1] + classifier[-1])

    # With at least 20 batches, an epoch count that is chosen on inner folds suits the final fit.
    batch_count = min(len(truth), max(20, len(truth) // 256))
    while True:
        for rows in np.array_split(rng.permutation(len(truth)), batch_count):
            batch, (weights, bias) = vectors[rows], collapse_layers()
            probabilities = expit(batch @ weights + bias)
            error = (probabilities - targets[rows]) * sample_weights[rows] / len(rows)
            input_gradient = np.append(error @ batch, error.sum())
            classifier_gradient = np.append(input_gradient @ projection, error.sum())
            optimizers[0].apply_gradient(np.outer(input_gradient, classifier[:-1], out=buffer))
            optimizers[1].apply_gradient(classifier_gradient)
        yield collapse_layers()


def _train_network(
    training: Training, label: int, vectors: np.ndarray, rows: np.ndarray, epoch_count: int
) -> list[tuple[np.ndarray, float]]:
    """Train one class on `rows`, and return the checkpoint of each epoch."""
    rng = np.random.default_rng([training.seed, label])
    learning_rate = LEARNING_RATE * (768 / vectors.shape[1]) ** 0.5
    checkpoints = train_epochs(vectors[rows], training.truth[rows, label], learning_rate, rng)
    return list(islice(checkpoints, epoch_count))


def _search_epochs(training: Training, label: int, layer: int) -> Trial:
    """Return the epoch with the best held-out scores, and the last holdout's checkpoint of it."""
    scaler = Scaler.fit(training, layer)
    vectors, by_holdout = scaler(training.features), []
    for fit, rows in training.holdouts:
        checkpoints = _train_network(training, label, vectors, fit, MAX_EPOCHS)
        held_out = vectors[rows]
        by_holdout.append([held_out @ weights + bias for weights, bias in checkpoints])
    by_epoch = list(zip(*by_holdout, strict=True))
    precisions = [compute_mean_average_precision(training, label, scores) for scores in by_epoch]
    epoch = int(np.argmax(precisions))
    weights, bias = checkpoints[epoch]
    return Trial(
        LinearScorer(scaler, weights, bias),
        by_epoch[epoch],
        (vectors @ weights + bias)[training.train],
        {"layer": layer + 1, "epochs": epoch + 1},
    )


def _refit_network(training: Training, label: int, trial: Trial) -> Trial:
    """Train on all training clips with the settings that `trial` found on inner folds."""
    scaler = Scaler.fit(training, trial.settings["layer"] - 1)
    vectors, train = scaler(training.features), training.train
    weights, bias = _train_network(training, label, vectors, train, trial.settings["epochs"])[-1]
    scores = (vectors @ weights + bias)[train]
    return replace(trial, scorer=LinearScorer(scaler, weights, bias), training_scores=scores)


@dataclass(frozen=True)
class Nn(ClassifierModel):
    """The paper's NN, with each class's layer and epoch count chosen on the holdouts."""

    name: ClassVar = "nn"

    def fit_classes(self, training: Training) -> list[Trial]:
        """Return each class's best network."""
        layers = rank_layers(training, self.list_layers(training.features), LAYER_COUNT)
        jobs = [(label, layer) for label in layers for layer in layers[label]]
        searched = run_in_threads(lambda job: _search_epochs(training, *job), jobs)
        trials = dict(zip(jobs, searched, strict=True))

        def fit_best(label: int) -> Trial:
            best = max(
                (trials[label, layer] for layer in layers[label]),
                key=lambda trial: compute_mean_average_precision(
                    training, label, trial.held_out_scores
                ),
            )
            return best if training.has_validation else _refit_network(training, label, best)

        return run_in_threads(fit_best, layers)
