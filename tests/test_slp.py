"""The single-layer perceptron, its feature selection, and the cues that it reads."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.optimize import minimize
from scipy.special import expit

from sep28k.baselines.model import Training
from sep28k.baselines.paper.classifiers import prepend_bias
from sep28k.baselines.paper.cues import CUES, CueEncoder
from sep28k.baselines.paper.perceptron import PerceptronSolver, compute_log_odds
from sep28k.baselines.paper.slp import Slp, response_regions

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(300, 6)).astype(np.float32)
VOTES = RNG.binomial(3, expit(2 * FEATURES[:, 1] - 1.5 * FEATURES[:, 4] - 1))
ROWS = np.arange(300)


def compute_probability(weights, inputs):
    return expit(compute_log_odds(weights, inputs))


def fit_reference(inputs, shares):
    """Fit the model as the paper defines it, with a general optimiser."""

    def predict_shares(flat):
        yes, no = expit(flat.reshape(2, -1) @ inputs.T)
        return yes / (yes + no)

    def compute_loss(flat):
        weights, yes = flat.reshape(2, -1), predict_shares(flat)
        penalty = 0.01 * (weights[:, 0] ** 2).sum() + (weights[:, 1:] ** 2).sum()
        return penalty / 2 - shares @ np.log(yes) - (1 - shares) @ np.log(1 - yes)

    best = minimize(compute_loss, np.zeros(2 * inputs.shape[1]))
    return predict_shares(best.x), best.fun


def test_each_subset_is_fitted_as_if_the_other_features_did_not_exist():
    inputs = prepend_bias(FEATURES)
    masks = np.array([[1, 0, 1, 0, 0, 1, 0], [1, 1, 0, 0, 0, 0, 0], [1] * 7], bool)
    weights, losses = PerceptronSolver(inputs, VOTES / 3).fit_subsets(masks)
    for mask, fitted, loss in zip(masks, weights, losses, strict=True):
        expected, expected_loss = fit_reference(inputs[:, mask], VOTES / 3)
        assert not fitted[:, ~mask].any()
        assert loss == pytest.approx(expected_loss, abs=0.2)
        assert np.abs(compute_probability(fitted, inputs) - expected).mean() < 0.01


def test_leaving_rows_out_equals_fitting_without_them():
    inputs, shares = prepend_bias(FEATURES[:, [1, 4]]), VOTES / 3
    shares[:80] = 1
    solver = PerceptronSolver(inputs, shares)
    start = solver.fit_subsets(np.ones((1, 3), bool))[0][0]
    (weights,) = solver.fit_without_rows(start, [ROWS[:80]])
    expected = fit_reference(inputs[80:], shares[80:])[0]
    assert np.abs(compute_probability(start, inputs[80:]) - expected).mean() > 0.1
    assert np.abs(compute_probability(weights, inputs[80:]) - expected).mean() < 0.01


@pytest.fixture(scope="module")
def selected():
    holdouts = [(ROWS[100:], ROWS[:100]), (ROWS[:100], ROWS[100:])]
    training = Training(FEATURES, np.tile(VOTES[:, None], 5), ROWS // 10, ROWS, holdouts)
    return Slp().fit(training).settings["block"]


def test_selection_finds_the_informative_features(selected):
    curve = selected["curve"]
    assert [point["parameters"] for point in curve] == [2, 4, 6, 8, 10, 12, 14]
    assert [point["features"] for point in curve[:3]] == [[], [CUES[1]], [CUES[1], CUES[4]]]
    assert {CUES[1], CUES[4]} <= set(selected["features"]) < set(CUES[:6])


def test_useless_features_improve_the_training_fit_and_worsen_the_held_out_fit(selected):
    two, every = selected["curve"][2], selected["curve"][-1]
    assert every["training"]["g2"] < two["training"]["g2"]
    assert two["training"]["g2"] < two["held_out"]["g2"] < every["held_out"]["g2"]


def test_the_model_without_features_predicts_the_mean_vote_share(selected):
    chance = selected["curve"][0]["training"]
    assert chance["sse"] == pytest.approx(2 * np.var(VOTES / 3), abs=1e-4)


def test_response_regions_follow_the_features(selected):
    xs, ys = np.array([-2.0, 0, 2]), np.array([-2.0, 2])
    probabilities, _ = response_regions(selected["regions"], xs, ys)
    np.testing.assert_allclose(probabilities, expit(2 * xs - 1.5 * ys[:, None] - 1), atol=0.15)


def test_the_unknown_region_is_where_both_outputs_saturate_alike():
    regions = {"mean": [0, 0], "scale": [1, 1], "weights": [[0, 1, 0], [0, 0, 1]]}
    _, unknown = response_regions(regions, np.array([-5.0, 0, 5]), np.array([-5.0, 5]))
    assert unknown.tolist() == [[True, False, False], [False, False, True]]


def synthesize_vowel(seconds, pitch, formant):
    """Return harmonics under a resonance. Pitch and formant may be (start, end)."""
    count = int(16_000 * seconds)
    pitch, formant = (np.linspace(*np.broadcast_to(each, 2), count) for each in (pitch, formant))
    phase = 2 * np.pi * pitch.cumsum() / 16_000
    return sum(np.sin(k * phase) / (1 + ((k * pitch - formant) / 150) ** 2) for k in range(1, 25))


def synthesize_speech(seconds, seed):
    rng = np.random.default_rng(seed)
    sounds = range(round(seconds / 0.1))
    return np.concatenate(
        [
            sum(synthesize_vowel(0.1, pitch, rng.uniform(300, 3000, 2)) for _ in range(3))
            for pitch in (rng.permutation([110, 170]) for _ in sounds)
        ]
    )


def compute_cues(*parts):
    return dict(zip(CUES, CueEncoder().encode(np.concatenate(parts).astype("f4")), strict=True))


def test_cues_measure_a_pause_a_held_vowel_and_a_repeated_word():
    before, after = synthesize_speech(1, 1), synthesize_speech(1, 2)
    fluent = compute_cues(before, synthesize_speech(1, 3), after)
    paused = compute_cues(before, np.zeros(16_000), after)
    held = compute_cues(before, synthesize_vowel(1, 125, 700), after)
    repeated = compute_cues(before, synthesize_speech(0.5, 3), synthesize_speech(0.5, 3), after)

    assert paused["silence_share"] == pytest.approx(1 / 3, abs=0.03)
    for cue, clip in [("pause", paused), ("steady", held), ("level_pitch", held)]:
        assert clip[f"longest_{cue}"] == pytest.approx(1, abs=0.12)
        assert fluent[f"longest_{cue}"] < 0.3
    assert repeated["long_repeat"] > max(fluent["long_repeat"], held["long_repeat"]) + 0.1


@given(st.integers(4_000, 50_000), st.sampled_from([0, 1e-3, 1]))
def test_cues_are_finite_and_ignore_gain(samples, gain):
    wave = (gain * np.random.default_rng(samples).normal(size=samples)).astype(np.float32)
    quiet, loud = CueEncoder().encode(wave), CueEncoder().encode(4 * wave)
    assert quiet.shape == (len(CUES),) and np.isfinite(quiet).all()
    np.testing.assert_allclose(quiet, loud, atol=1e-3)
