"""Fit many single-layer perceptrons to vote shares at once.

A perceptron has a sigmoid output for each response, "yes" and "no", and a response's probability is
its share of their sum. Its weights are (2, 1 + features), with the bias first. The fit minimises
G², that is, maximises the likelihood of the votes, by Fisher scoring.
"""

from collections.abc import Sequence
from itertools import batched

import numpy as np
from scipy.special import log_expit, logit

#: Ridge penalties. Without them, both outputs could decrease together without bound.
_BIAS_PENALTY, _WEIGHT_PENALTY = 0.01, 1.0
#: A fit ends when the predicted gain in log-likelihood from a step is below this.
_TOLERANCE = 0.02
_MAX_STEPS = 60
#: Perceptrons times clips in one batch, so that its arrays stay in the cache.
_BATCH_CELLS = 200_000


def compute_log_odds(weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return the log odds of "yes" for `weights` (..., 2, size) and `inputs` (clips, size)."""
    outputs = log_expit(weights @ inputs.T)
    return outputs[..., 0, :] - outputs[..., 1, :]


class PerceptronSolver:
    """Fits perceptrons for one label. `inputs` are standardised features with a bias column."""

    def __init__(self, inputs: np.ndarray, shares: np.ndarray) -> None:
        self._inputs, self._shares = inputs, shares.astype(np.float32)
        self._size = size = inputs.shape[1]
        rows, columns = np.triu_indices(size)
        self._products = inputs[:, rows] * inputs[:, columns]
        self._product_index = index = np.empty((size, size), int)
        index[rows, columns] = index[columns, rows] = np.arange(len(rows))
        self._penalty = np.tile([_BIAS_PENALTY] + [_WEIGHT_PENALTY] * (size - 1), 2)
        self._batch_size = max(4, _BATCH_CELLS // len(inputs))

    def fit_subsets(self, input_masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights and the penalised loss for each row of `input_masks`."""
        initial = np.zeros((2, self._size))
        initial[:, 0] = np.array([1, -1]) * logit(np.clip(self._shares.mean(), 0.01, 0.99))
        batches = batched(input_masks, self._batch_size, strict=False)
        fits = (self._fit_batch(initial, np.array(batch), None) for batch in batches)
        weights, losses = zip(*fits, strict=True)
        return np.concatenate(weights), np.concatenate(losses)

    def fit_without_rows(self, initial: np.ndarray, excluded: Sequence[np.ndarray]) -> np.ndarray:
        """Return weights on all inputs, fitted from `initial` without each set of rows in turn."""
        weights = []
        for batch in batched(excluded, self._batch_size, strict=False):
            row_masks = np.ones((len(batch), len(self._shares)), np.float32)
            for mask, rows in zip(row_masks, batch, strict=True):
                mask[rows] = 0
            input_masks = np.ones((len(batch), self._size), bool)
            weights.append(self._fit_batch(initial, input_masks, row_masks)[0])
        return np.concatenate(weights)

    def _fit_batch(
        self, initial: np.ndarray, input_masks: np.ndarray, row_masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights and the loss for each pair of masks."""
        weight_masks = np.tile(input_masks, 2)
        weights = np.tile(initial.ravel(), (len(weight_masks), 1))
        steps, losses = np.zeros_like(weights), np.full(len(weights), np.inf)
        active = np.arange(len(weights))
        for _ in range(_MAX_STEPS):
            proposed, free = weights[active] + steps[active], weight_masks[active]
            loss, gradient, information = self._compute_derivatives(
                proposed, None if row_masks is None else row_masks[active]
            )
            loss += proposed**2 @ self._penalty / 2
            gradient = (gradient + proposed * self._penalty) * free
            hessian = information * (free[:, :, None] & free[:, None, :]) + np.diag(self._penalty)
            step: np.ndarray = -np.linalg.solve(hessian, gradient[..., None])[..., 0]
            # Far from the optimum, the sigmoids saturate long before a full step ends.
            step /= np.maximum(np.abs(step).max(1, keepdims=True), 1)

            improved = loss < losses[active]
            steps[active] = np.where(improved[:, None], step, steps[active] / 3)
            weights[active[improved]], losses[active[improved]] = proposed[improved], loss[improved]
            converged = improved & (-(gradient * step).sum(1) / 2 < _TOLERANCE)
            # A small last step may be the whole effect of leaving a speaker out, so it is taken.
            weights[active[converged]] += step[converged]
            active = active[~converged & (np.abs(steps[active]).max(1) > 1e-4)]
            if not len(active):
                break
        return weights.reshape(len(weights), 2, -1), losses

    def _compute_derivatives(
        self, weights: np.ndarray, row_masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the cross-entropy, its gradient and the Fisher information over the kept rows."""
        count, size, shares = len(weights), self._size, self._shares
        by_output = weights.reshape(count, 2, size).swapaxes(0, 1).reshape(-1, size)
        sums = (-by_output.astype(np.float32) @ self._inputs.T).reshape(2, count, -1)
        odds = np.exp(np.clip(sums, -20, 20, out=sums), out=sums)
        inverse = odds + 1
        slopes = np.divide(odds, inverse, out=odds)  # d log(output) / d sum
        total = inverse[0] + inverse[1]
        yes, no = inverse[1] / total, inverse[0] / total
        likelihood = shares * np.log(yes) + (1 - shares) * np.log(no)
        error, variance = yes - shares, yes * no
        if row_masks is not None:
            for array in (likelihood, error, variance):
                array *= row_masks

        gradient = ((slopes * error).reshape(2 * count, -1) @ self._inputs).reshape(2, count, size)
        pairs = np.empty((3, *variance.shape), np.float32)
        np.multiply(slopes, variance, out=pairs[1:])
        np.multiply(pairs[1], slopes[1], out=pairs[0])
        pairs[1:] *= slopes
        blocks = (pairs.reshape(3 * count, -1) @ self._products).reshape(3, count, -1)
        mixed, first, second = blocks[..., self._product_index]
        return (
            -likelihood.sum(1).astype(np.float64),
            np.concatenate([gradient[0], -gradient[1]], axis=1),
            np.block([[first, -mixed], [-mixed, second]]),
        )
