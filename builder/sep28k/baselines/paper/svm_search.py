"""Train many RBF SVMs, and share the computation that they have in common.

A layer is scaled and rotated once. One kernel serves all labels, values of C and folds, and its
powers serve the larger values of gamma.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
lazy from sklearn.decomposition import PCA

from sep28k.baselines.model import Training
from sep28k.baselines.paper.classifiers import Scaler, Trial, compute_balanced_weights
from sep28k.baselines.paper.smo import TOLERANCE, solve_svms
from sep28k.io import run_in_threads

#: The bytes that all kernels in memory may take together, unless a single one is larger.
MAX_KERNEL_BYTES = 6.5e9
#: For SVMs that are only compared. It moves average precision by 0.001, for a third less time.
SEARCH_TOLERANCE = 0.03
_BLOCK_SIZE, _TILE_SIZE = 1024, 256


@dataclass(frozen=True)
class Candidate:
    """The hyperparameters of one SVM. `components` is the PCA size, or None for no PCA.

    The training vectors are scaled to a total variance of one, so a `gamma` of 1 is
    scikit-learn's "scale".
    """

    label: int
    layer: int
    components: int | None = None
    gamma: float = 1.0
    c: float = 1.0


@dataclass(frozen=True)
class KernelSpace:
    """Maps features to the vectors whose distances the kernel measures."""

    scaling: Scaler
    axes: np.ndarray | None
    length: float

    @classmethod
    def fit(cls, training: Training, layer: int, components: int | None) -> KernelSpace:
        """Fit the standardisation, the PCA and the overall scale on the training clips."""
        scaler = Scaler.fit(training, layer)
        vectors, axes = scaler(training.features)[training.train], None
        if components is not None and components < min(vectors.shape):
            # The exact solver's time grows with the cube of the vectors' size.
            solver = "covariance_eigh" if vectors.shape[1] <= 1280 else "randomized"
            with np.errstate(invalid="ignore"):  # Constant vectors have no variance ratios.
                axes = PCA(components, svd_solver=solver, random_state=0).fit(vectors).components_.T
            vectors = vectors @ axes
        variance = np.einsum("ij,ij->i", vectors, vectors).mean(dtype=np.float64)
        return cls(scaler, axes, float(np.sqrt(variance)) or 1.0)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return a vector for each clip."""
        vectors = self.scaling(features)
        return (vectors if self.axes is None else vectors @ self.axes) / self.length


def _factorize_exponents(
    rows: np.ndarray, columns: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return two matrices whose product is -gamma (|r|² + |c|² - 2 r·c), with no other pass."""

    def compute_extra_columns(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squares = np.einsum("ij,ij->i", vectors, vectors)[:, None]
        return squares, np.ones_like(squares)

    left = np.hstack([-2 * rows, *compute_extra_columns(rows)])
    left *= -gamma
    return left, np.hstack([columns, *compute_extra_columns(columns)[::-1]]).T


def _compute_kernel(
    left: np.ndarray, right: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """Return the kernel from the factors of its exponents."""
    exponents = np.matmul(left, right, out=out)
    return np.exp(exponents, out=exponents)


def _raise_to_power(kernel: np.ndarray, exponent: float) -> None:
    """Multiply the kernel's gamma by `exponent`, in place. Squaring is much faster than `power`."""
    while exponent >= 2:
        np.square(kernel, out=kernel)
        exponent /= 2
    if exponent != 1:
        kernel **= exponent


def compute_gram_matrix(vectors: np.ndarray, gamma: float) -> np.ndarray:
    """Return the kernel of all pairs. The upper triangle is computed, and mirrored tile by tile."""
    (left, right), count = _factorize_exponents(vectors, vectors, gamma), len(vectors)
    kernel, step = np.empty((count, count), np.float32), 2 * _TILE_SIZE

    def fill_rows(start: int) -> None:
        rows = slice(start, start + step)
        _compute_kernel(left[rows], right[:, start:], out=kernel[rows, start:])
        for offset in range(start + step, count, _TILE_SIZE):
            tile = slice(offset, offset + _TILE_SIZE)
            kernel[tile, rows] = kernel[rows, tile].T

    # A fit's last kernel, or its only one, would otherwise leave the other cores idle.
    run_in_threads(fill_rows, range(0, count, step))
    return kernel


@dataclass(frozen=True)
class RbfSvm:
    """A trained SVM's decision function."""

    space: KernelSpace
    support: np.ndarray
    coefficients: np.ndarray
    intercept: float
    gamma: float

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return a score for each clip."""
        scores = np.empty(len(features))
        left, right = _factorize_exponents(self.space(features), self.support, self.gamma)
        for start in range(0, len(features), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            scores[block] = _compute_kernel(left[block], right) @ self.coefficients
        return scores + self.intercept


def train_candidates(
    training: Training, candidates: Iterable[Candidate], *, final: bool = False
) -> dict[Candidate, Trial]:
    """Fit each candidate on each holdout as `SVC` would, and if `final` on all training clips."""
    spaces: dict[tuple[int, int | None], dict[float, list[Candidate]]] = defaultdict(dict)
    for candidate in candidates:
        by_gamma = spaces[candidate.layer, candidate.components]
        by_gamma.setdefault(candidate.gamma, []).append(candidate)

    def train_space(key: tuple[int, int | None]) -> dict[Candidate, Trial]:
        return _train_in_space(training, KernelSpace.fit(training, *key), spaces[key], final)

    job_bytes = 4 * len(training.train) * len(training.votes)
    results = run_in_threads(
        train_space, spaces, max_workers=min(8, int(MAX_KERNEL_BYTES / job_bytes))
    )
    return {candidate: trial for trials in results for candidate, trial in trials.items()}


def _train_in_space(
    training: Training,
    space: KernelSpace,
    by_gamma: Mapping[float, Sequence[Candidate]],
    final: bool,
) -> dict[Candidate, Trial]:
    """Train the candidates that share one kernel space."""
    train, truth = training.train, training.truth
    fits = [fit for fit, _ in training.holdouts]
    if final and not training.has_validation:
        fits.append(train)
    validation = np.setdiff1d(np.arange(len(truth)), train)
    # Each row's column in the scores below, which have the training clips first.
    columns = np.argsort(np.concatenate([train, validation]))

    def compute_costs(candidate: Candidate, fit: np.ndarray) -> np.ndarray:
        costs = np.zeros(len(train))
        costs[columns[fit]] = candidate.c * compute_balanced_weights(truth[fit, candidate.label])
        return costs

    projected = space(training.features)
    vectors = projected[train]
    # Only the last fit of a final candidate becomes a model. The others give held-out scores.
    tolerances = np.full(len(fits), SEARCH_TOLERANCE)
    if final:
        tolerances[-1] = TOLERANCE
    previous_gamma, trials = min(by_gamma), {}
    kernel = compute_gram_matrix(vectors, previous_gamma)
    validation_kernel = _compute_kernel(
        *_factorize_exponents(vectors, projected[validation], previous_gamma)
    )
    for gamma, candidates in sorted(by_gamma.items()):
        for matrix in kernel, validation_kernel:
            _raise_to_power(matrix, gamma / previous_gamma)
        previous_gamma = gamma
        coefficients, intercepts, training_scores = solve_svms(
            kernel,
            np.array([truth[train, candidate.label] for candidate in candidates for _ in fits]),
            np.array([compute_costs(candidate, fit) for candidate in candidates for fit in fits]),
            np.tile(tolerances, len(candidates)),
        )
        coefficients = coefficients.astype(np.float32)
        validation_scores = coefficients @ validation_kernel + intercepts[:, None]
        scores = np.hstack([training_scores, validation_scores])
        for index, candidate in enumerate(candidates):
            first, last = index * len(fits), (index + 1) * len(fits) - 1
            held_out_scores = [
                scores[problem, columns[rows]]
                for problem, (_, rows) in enumerate(training.holdouts, first)
            ]
            scorer = None
            if final:
                support = np.flatnonzero(coefficients[last])
                weights, intercept = coefficients[last, support], float(intercepts[last])
                scorer = RbfSvm(space, vectors[support], weights, intercept, gamma)
            settings = {
                "layer": candidate.layer + 1,
                "components": candidate.components,
                "gamma": gamma,
                "c": candidate.c,
            }
            trials[candidate] = Trial(scorer, held_out_scores, training_scores[last], settings)
    return trials
