"""Solve many soft-margin SVMs on one kernel at once, by sequential minimal optimisation.

This is libsvm's dual problem, with its stopping rule and default tolerance. libsvm searches all
clips for each pair of coefficients that it updates. One iteration here selects several pairs in
every problem with one search, so that NumPy does the work. Labels, values of C and folds differ
only in their bounds, so one float32 kernel serves them all and is never copied.
"""

import logging

import numpy as np
from scipy.sparse import csr_array

logger = logging.getLogger(__name__)

TOLERANCE = 1e-3
_PAIR_COUNT = 16
_MAX_ITERATIONS = 200_000
#: A coefficient within this distance of a bound counts as being at the bound.
_EPSILON = 1e-12


def solve_svms(
    kernel: np.ndarray,
    truth: np.ndarray,
    costs: np.ndarray,
    tolerance: np.ndarray | float = TOLERANCE,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the coefficients, intercepts and scores of an SVM for each row of `truth`."""
    # `costs` has each clip's C in each problem, or zero if the problem does not train on the clip.
    # A problem with only one class scores every clip 1 or -1.
    problem_count, clip_count = truth.shape
    width = -(-clip_count // _PAIR_COUNT) * _PAIR_COUNT
    padding = ((0, 0), (0, width - clip_count))
    signs = np.pad(np.where(truth, 1, -1), padding).astype(np.float32)
    bounds = signs * np.pad(costs.astype(np.float64), padding)
    low, high = np.minimum(bounds, 0), np.maximum(bounds, 0)
    beta = np.zeros_like(bounds)
    scores = np.zeros((problem_count, width), np.float32)
    # With the scores, these give the gain from raising or lowering a coefficient within its bounds.
    rising, falling = np.where(high > 0, signs, -np.inf), np.where(low < 0, -signs, -np.inf)

    final_scores, intercepts = np.empty_like(scores), np.empty(problem_count)
    active, tolerances = np.arange(problem_count), np.broadcast_to(tolerance, problem_count)
    for iteration in range(_MAX_ITERATIONS + 1):
        up, gain_up = _select_block_maxima(rising - scores, clip_count)
        down, gain_down = _select_block_maxima(falling + scores, clip_count)
        gains = np.maximum(gain_up + gain_down, 0)
        done = (gains[:, 0] < tolerances[active]) | (iteration == _MAX_ITERATIONS)
        if done.any():
            final_scores[active[done]] = scores[done]
            midpoint = (gain_up[done, 0] - gain_down[done, 0]) / 2
            intercepts[active[done]] = np.nan_to_num(midpoint, posinf=1, neginf=-1)
            active, scores, rising, falling, up, down, gains = (
                array[~done] for array in (active, scores, rising, falling, up, down, gains)
            )
            if not len(active):
                break

        problems = active[:, None]
        max_steps = np.minimum(
            high[problems, up] - beta[problems, up], beta[problems, down] - low[problems, down]
        )
        selected = np.concatenate([up, down], axis=1)
        steps = _compute_steps(kernel, selected, gains, np.where(gains > 0, max_steps, 0))
        changes = np.concatenate([steps, -steps], axis=1)
        changed = changes != 0
        rows, columns, changes = changed.nonzero()[0], selected[changed], changes[changed]
        row_starts = np.searchsorted(rows, np.arange(len(active) + 1))
        shape = (len(active), clip_count)
        updates = csr_array((changes.astype(np.float32), columns, row_starts), shape=shape)
        scores[:, :clip_count] += updates @ kernel

        cells = (active[rows], columns)
        beta[cells] = updated = beta[cells] + changes
        rising[rows, columns] = np.where(updated < high[cells] - _EPSILON, signs[cells], -np.inf)
        falling[rows, columns] = np.where(updated > low[cells] + _EPSILON, -signs[cells], -np.inf)

    if iteration == _MAX_ITERATIONS:
        logger.warning("An SVM did not converge in %s iterations.", f"{_MAX_ITERATIONS:,}")
    return beta[:, :clip_count], intercepts, final_scores[:, :clip_count] + intercepts[:, None]


def _select_block_maxima(gains: np.ndarray, clip_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the index and the gain of the best clip in each block of columns, best first."""
    problem_count, width = gains.shape
    offsets = np.arange(0, width, width // _PAIR_COUNT)
    indices = gains.reshape(problem_count, _PAIR_COUNT, -1).argmax(2) + offsets
    rows = np.arange(problem_count)[:, None]
    maxima = gains[rows, indices]
    order = np.argsort(-maxima, kind="stable")
    return np.minimum(indices[rows, order], clip_count - 1), maxima[rows, order]


def _compute_steps(
    kernel: np.ndarray, selected: np.ndarray, gains: np.ndarray, max_steps: np.ndarray
) -> np.ndarray:
    """Return the optimal step for each pair in turn, given the steps of the pairs before it."""
    block = kernel.take(selected[:, :, None] * len(kernel) + selected[:, None, :])
    block = block[:, :_PAIR_COUNT] - block[:, _PAIR_COUNT:]
    coupling = block[:, :, :_PAIR_COUNT] - block[:, :, _PAIR_COUNT:]
    curvature = np.maximum(np.einsum("pii->pi", coupling), 1e-6)
    coupling = np.ascontiguousarray((coupling / curvature[:, None]).transpose(1, 2, 0))
    unconstrained = np.ascontiguousarray((gains / curvature).T)
    steps = max_steps.T.copy()
    for step, optimum, effect in zip(steps, unconstrained, coupling, strict=True):
        np.minimum(np.maximum(optimum, 0), step, out=step)
        unconstrained -= effect * step
    return steps.T
