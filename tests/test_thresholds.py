"""The rule by which every threshold is tuned, and decisions are made."""

import json

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.special import expit

from sep28k.corpus import get_task
from sep28k.evaluation import NEVER, apply_thresholds, find_best_threshold, tune_thresholds

SCORED_CLIPS = st.lists(st.tuples(st.integers(-5, 5), st.booleans()), max_size=30)


@given(st.lists(st.integers(-9, 0), min_size=1), st.lists(st.integers(1, 9), min_size=1))
def test_separable_classes_get_the_midpoint_as_threshold(negative, positive):
    scores = np.array(negative + positive, float)
    assert find_best_threshold(scores, scores > 0) == (max(negative) + min(positive)) / 2


@given(SCORED_CLIPS)
def test_neither_the_scale_nor_the_order_of_the_clips_changes_the_decisions(pairs):
    scores, truth = map(np.array, zip((0, True), *pairs, strict=True))
    decisions = scores >= find_best_threshold(scores, truth)
    assert list(expit(scores) >= find_best_threshold(expit(scores)[::-1], truth[::-1])) == list(
        decisions
    )


def test_true_probabilities_get_a_threshold_of_half_of_the_best_f1():
    # For uniform probabilities, t = F1 / 2 solves t² - 3t + 1 = 0.
    scores, draws = np.random.default_rng(0).random((2, 5_000))
    assert find_best_threshold(scores, draws < scores) == pytest.approx((3 - 5**0.5) / 2, abs=0.03)


def test_a_label_without_a_positive_is_never_predicted():
    thresholds = tune_thresholds(np.array([[0.2, 0.2], [0.4, 0.4]]), np.array([[0, 0], [1, 0]]) > 0)
    assert thresholds.tolist() == [pytest.approx(0.3), NEVER]


def test_a_class_task_picks_the_class_furthest_above_its_threshold():
    decisions = apply_thresholds(
        get_task("binary"), np.array([[0.9, 0.1], [0.7, 0.3]]), np.array([0.8, 0.2])
    )
    assert decisions.tolist() == [[True, False], [False, True]]


def test_never_holds_for_logits_and_survives_json_and_float32():
    logits = np.array([[-3.0], [2.5], [1e9]])
    thresholds = tune_thresholds(logits, np.zeros((3, 1), bool))
    stored = np.array(json.loads(json.dumps(thresholds.tolist(), allow_nan=False)), np.float32)
    assert not apply_thresholds(get_task(), logits, stored).any()


@pytest.mark.parametrize("task", ["types", "binary"])
def test_the_never_of_stored_models_holds_for_probabilities(task):
    decisions = apply_thresholds(get_task(task), np.array([[0.0, 1.0]]), np.array([0.5, 2.0]))
    assert not decisions[0, 1]
