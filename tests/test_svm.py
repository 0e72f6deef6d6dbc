"""Compare our SVM with scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sep28k.baselines.features import resolve_features
from sep28k.baselines.model import Training
from sep28k.baselines.paper import svm
from sep28k.baselines.paper.classifiers import compute_mean_average_precision
from sep28k.baselines.paper.smo import solve_svms
from sep28k.baselines.paper.svm_search import Candidate, compute_gram_matrix, train_candidates
from sep28k.errors import InputError
from synthetic import VOTE_COLUMNS, make_clips, make_features

CLIPS = make_clips(400)
FEATURES = make_features(CLIPS, layers=1, size=20)[:, 0]
ROWS = np.arange(400)


def make_training(train, holdouts):
    return Training(FEATURES, CLIPS[VOTE_COLUMNS].to_numpy(), ROWS // 20, train, holdouts)


@given(st.integers(2, 90), st.sampled_from([0.05, 1, 20]), st.integers(1, 12), st.integers(0, 99))
def test_the_solver_reaches_libsvms_optimum(count, c, size, seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(count, size)).round()  # Some points coincide.
    truth = np.append([True, False], rng.random(count - 2) < 0.3)
    kernel = rbf_kernel(points)
    actual = solve_svms(kernel.astype(np.float32), truth[None], np.full((1, count), c))[0][0]
    reference, expected = SVC(kernel="precomputed", C=c).fit(kernel, truth), np.zeros(count)
    expected[reference.support_] = reference.dual_coef_[0]

    def compute_objective(beta):
        return np.abs(beta).sum() - beta @ kernel @ beta / 2

    signed = np.where(truth, actual, -actual)
    assert signed.min() > -1e-9 and signed.max() < c + 1e-9 and abs(actual.sum()) < 1e-9
    assert compute_objective(actual) == pytest.approx(compute_objective(expected), rel=1e-3)


def test_a_problem_with_one_class_gives_that_class():
    truth = np.array([[True] * 3, [False] * 3])
    scores = solve_svms(np.eye(3, dtype=np.float32), truth, np.ones((2, 3)))[2]
    assert scores.tolist() == [[1] * 3, [-1] * 3]


@pytest.mark.parametrize(("components", "c"), [(None, 1), (None, 10), (6, 0.3)])
def test_the_same_settings_give_scikit_learns_predictions(components, c):
    train, held_out = ROWS[ROWS % 4 > 0], ROWS[ROWS % 4 == 0]
    candidate = Candidate(2, 0, components, 1.0, c)
    training = make_training(train, [(train, held_out)])
    trial = train_candidates(training, [candidate], final=True)[candidate]

    steps = StandardScaler(), PCA(components), SVC(C=c, gamma="scale", class_weight="balanced")
    reference = make_pipeline(*steps).fit(FEATURES[train], training.truth[train, 2])
    expected = reference.decision_function(FEATURES)
    np.testing.assert_allclose(trial.scorer(FEATURES), expected, atol=3e-3)
    np.testing.assert_allclose(trial.held_out_scores[0], expected[held_out], atol=3e-3)
    np.testing.assert_allclose(trial.training_scores, expected[train], atol=3e-3)
    assert ((trial.scorer(FEATURES) > 0) == reference.predict(FEATURES)).all()


def test_the_search_scores_and_chooses_as_grid_search_does():
    holdouts = [(ROWS[k != ROWS % 3], ROWS[k == ROWS % 3]) for k in range(3)]
    training, grid = make_training(ROWS, holdouts), svm.Grid((None,), (0.25, 3), (0.1, 10))
    candidates = [each for label in range(5) for each in grid.list_candidates(label, 0, 20)]
    trials, selected = (
        train_candidates(training, candidates),
        svm.select_candidates(training, candidates),
    )

    settings = [{"C": [each.c], "gamma": [each.gamma / 20]} for each in candidates[:4]]
    for label in (0, 4):
        reference = GridSearchCV(
            SVC(class_weight="balanced"), settings, scoring="average_precision", cv=holdouts
        ).fit(StandardScaler().fit_transform(FEATURES), training.truth[:, label])
        label_candidates = candidates[4 * label : 4 * label + 4]
        scores = [trials[each].held_out_scores for each in label_candidates]
        precisions = [compute_mean_average_precision(training, label, each) for each in scores]
        np.testing.assert_allclose(precisions, reference.cv_results_["mean_test_score"], atol=2e-3)
        assert selected[label] == label_candidates[reference.best_index_]


def test_the_final_fit_uses_every_clip_when_the_search_sees_a_sample(monkeypatch):
    monkeypatch.setattr(svm, "MAX_SEARCH_CLIPS", 60)
    training = make_training(ROWS[:300], [(ROWS[:300], ROWS[300:])])
    model = svm.Svm(resolve_features("spectral"), grid=svm.Grid((None,), (1.0,), (0.5, 2)))
    detector = model.fit(training)

    steps = StandardScaler(), SVC(C=detector.settings["block"]["c"], class_weight="balanced")
    reference = make_pipeline(*steps).fit(FEATURES[:300], training.truth[:300, 0])
    np.testing.assert_allclose(
        detector.scorers[0](FEATURES), reference.decision_function(FEATURES), atol=3e-3
    )


def test_too_many_clips_for_a_kernel_are_refused(monkeypatch):
    monkeypatch.setattr(svm, "MAX_CLIPS", 399)
    with pytest.raises(InputError, match=r"400 .* limit of 399"):
        svm.Svm(resolve_features("spectral")).fit(
            make_training(ROWS[:300], [(ROWS[:300], ROWS[300:])])
        )


def test_the_kernel_is_correct_in_every_tile():
    vectors = np.random.default_rng(0).normal(size=(1100, 3)).astype(np.float32)
    expected = rbf_kernel(vectors, gamma=0.25)
    np.testing.assert_allclose(compute_gram_matrix(vectors, 0.25), expected, atol=1e-5)
