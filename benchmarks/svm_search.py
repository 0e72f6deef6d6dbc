"""Time the SVM's grid search on one layer and five labels, beside scikit-learn on all cores.

python benchmarks/svm_search.py --audio CLIPS [--clips 3500]

Scaling and PCA count towards our time only: scikit-learn gets the projected vectors.
"""

import argparse
from itertools import product
from time import perf_counter

import numpy as np
from sklearn.metrics import average_precision_score
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from record import record_measurement
from sep28k.audio import find_audio
from sep28k.baselines import build_training, get_model
from sep28k.baselines.paper.classifiers import compute_mean_average_precision
from sep28k.baselines.paper.svm import Grid
from sep28k.baselines.paper.svm_search import SEARCH_TOLERANCE, KernelSpace, train_candidates
from sep28k.evaluation import open_protocol
from sep28k.io import run_in_threads, settings

GRID, LABELS = Grid(), range(5)
SETTINGS = {"class_weight": "balanced", "tol": SEARCH_TOLERANCE}


def run_our_search(training, spaces):
    """Like the other searches, return average precision by label, components, gamma and C."""
    candidates = [each for label in LABELS for each in GRID.list_candidates(label, 0, 768)]
    trials = train_candidates(training, candidates)
    return [
        compute_mean_average_precision(training, each.label, trials[each].held_out_scores)
        for each in candidates
    ]


def run_grid_search(training, spaces):
    points = [{"gamma": [gamma], "C": [c]} for gamma, c in product(GRID.gamma, GRID.c)]
    options = {"scoring": "average_precision", "cv": training.holdouts, "refit": False}
    searcher = GridSearchCV(SVC(**SETTINGS), points, n_jobs=settings.get_cpu_count(), **options)
    return [
        searcher.fit(vectors, training.truth[:, label]).cv_results_["mean_test_score"]
        for label, vectors in product(LABELS, spaces)
    ]


def run_precomputed_search(training, spaces):
    """Compute each kernel once, and fit all labels and values of C on it."""
    ((fit, held_out),), truth = training.holdouts, training.truth

    def search_space(vectors):
        distances = euclidean_distances(vectors, vectors[fit], squared=True).astype(np.float64)
        precisions = []
        for gamma in GRID.gamma:
            kernel, held_out_kernel = (np.exp(-gamma * distances[rows]) for rows in (fit, held_out))
            for c, label in product(GRID.c, LABELS):
                svc = SVC(C=c, kernel="precomputed", **SETTINGS).fit(kernel, truth[fit, label])
                precisions += [
                    average_precision_score(
                        truth[held_out, label], svc.decision_function(held_out_kernel)
                    )
                ]
        return precisions

    return np.reshape(run_in_threads(search_space, spaces), (-1, len(LABELS))).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audio", required=True)
    parser.add_argument("--clips", type=int, default=3_500, help="drawn from all parts at random")
    args = parser.parse_args()
    split = open_protocol("sep28k_x2")
    usable = find_audio(args.audio, split.clips).usable
    usable = usable.sample(min(args.clips, len(usable)), random_state=0).sort_index()
    split, features = split.select_clips(usable["clip_id"]), get_model("svm").features(usable)
    training = build_training(split, split.folds[0], features[:, 7], 0)
    spaces = [KernelSpace.fit(training, 0, k)(training.features) for k in GRID.components]
    warm_up = GridSearchCV(SVC(), {"C": [1, 2]}, n_jobs=settings.get_cpu_count())
    warm_up.fit(spaces[0][:50], np.arange(50) % 2)  # Starting the workers is not timed.

    def time_search(search, repeat_count):
        times = []
        for _ in range(repeat_count):
            start = perf_counter()
            precisions = np.ravel(search(training, spaces))
            times.append(perf_counter() - start)
        return precisions, min(times)

    precisions, seconds = time_search(run_our_search, 3)
    rows = [["Ours", f"{seconds:.1f}", "1", "-"]]
    for name, search, repeat_count in [
        ("`GridSearchCV(SVC)`", run_grid_search, 1),
        ("`SVC` on shared precomputed kernels", run_precomputed_search, 3),
    ]:
        expected, reference_seconds = time_search(search, repeat_count)
        difference = np.abs(precisions - expected).max()
        rows.append(
            [
                name,
                f"{reference_seconds:.1f}",
                f"{reference_seconds / seconds:.1f}",
                f"{difference:.3f}",
            ]
        )
    record_measurement(
        "svm_search",
        "Speed of the SVM's search",
        "python benchmarks/svm_search.py --audio CLIPS",
        f"Each search trains sixty SVMs on one layer of {len(training.train):,} clips, to the same "
        "tolerance and on all cores. `GridSearchCV` computes the kernel again for each SVM.",
        (["search", "seconds", "ratio", "largest difference in average precision"], rows),
        timed=True,
    )


if __name__ == "__main__":
    main()
