"""Every model under the one evaluation loop."""

import json
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import Ridge

from sep28k.baselines import build_training, evaluate, get_model
from sep28k.baselines.calibration import fit_logistic_curve
from sep28k.baselines.paper import nn
from sep28k.baselines.paper.linear import PENALTY
from sep28k.corpus import DYSFLUENCIES
from sep28k.encoders import get_encoder
from sep28k.errors import InputError
from sep28k.evaluation import make_grouped_protocol
from sep28k.io import settings
from synthetic import VOTE_COLUMNS, make_clips, make_features, make_split

CLIPS = make_clips()
TRAIN, VALIDATION, TEST = np.split(np.arange(len(CLIPS)), [180, 270])
EVERY_MODEL = pytest.mark.parametrize("name", ["svm", "nn", "linear", "slp"])


def make_model_and_features(name, layer=None):
    if name == "slp":
        return get_model("slp"), make_features(CLIPS, layers=1, size=5)[:, 0]
    return get_model(name, get_encoder("spectral"), layer), make_features(CLIPS)


def make_holdout(clips=CLIPS, validation=VALIDATION):
    return make_split(clips, train=TRAIN, validation=validation, test=TEST)


def replace_votes(rows, votes, columns=VOTE_COLUMNS):
    clips = CLIPS.copy()
    clips.loc[rows, columns] = votes
    return clips


@EVERY_MODEL
@pytest.mark.parametrize("validation", [VALIDATION, VALIDATION[:0]], ids=["validation", "inner"])
def test_changing_test_labels_changes_no_prediction(name, validation):
    model, features = make_model_and_features(name)
    changed = replace_votes(TEST, 3 - CLIPS.loc[TEST, VOTE_COLUMNS])
    original = evaluate(make_holdout(CLIPS, validation), model, features)
    inverted = evaluate(make_holdout(changed, validation), model, features)

    pd.testing.assert_frame_equal(original.predictions, inverted.predictions, check_exact=True)
    assert original.result["macro_f1"] > 0.7 > 0.3 > inverted.result["macro_f1"]


@EVERY_MODEL
def test_one_test_clip_does_not_affect_another(name):
    model, features = make_model_and_features(name)
    before = evaluate(make_holdout(), model, features).predictions
    features[TEST[0]] += 100
    after = evaluate(make_holdout(), model, features).predictions
    pd.testing.assert_frame_equal(before[1:], after[1:])


@EVERY_MODEL
def test_a_seeded_run_repeats_on_any_number_of_cores(name, monkeypatch):
    model, features = make_model_and_features(name)
    results = []
    for cores in (1, 3):
        monkeypatch.setattr(settings, "get_cpu_count", lambda cores=cores: cores)
        results.append(evaluate(make_holdout(), model, features, seed=7).result)
    assert results[0] == results[1]


@pytest.mark.parametrize("name", ["svm", "nn", "linear"])
def test_the_search_finds_the_layer_that_holds_each_label(name):
    model, features = make_model_and_features(name)
    chosen = evaluate(make_holdout(), model, features).detector.settings
    assert [chosen[label]["layer"] for label in DYSFLUENCIES] == [1, 2, 3, 4, 1]


def test_a_layer_can_be_fixed_but_must_exist():
    chosen = evaluate(make_holdout(), *make_model_and_features("svm", layer=3)).detector.settings
    assert {each["layer"] for each in chosen.values()} == {3}
    with pytest.raises(InputError, match="no layer 5: the encoder has 4"):
        evaluate(make_holdout(), *make_model_and_features("svm", layer=5))


@EVERY_MODEL
def test_labels_without_positives_in_a_split_leave_the_other_labels_intact(name):
    clips = replace_votes(TRAIN, 0, "block_votes")
    clips.loc[VALIDATION, "interjection_votes"] = 0
    clips.loc[TEST, "prolongation_votes"] = 0
    run = evaluate(make_holdout(clips), *make_model_and_features(name))

    labels = json.loads(json.dumps(run.result, allow_nan=False))["labels"]
    assert not run.predictions["block_pred"].any()
    assert labels["block"]["f1"] == 0
    assert labels["interjection"]["f1"] > 0.6
    assert labels["prolongation"]["f1"] is None


@EVERY_MODEL
def test_constant_features_give_finite_probabilities(name):
    model, features = make_model_and_features(name)
    run = evaluate(make_holdout(), model, np.ones_like(features))
    assert run.predictions.filter(like="_score").stack().between(0, 1).all()


def test_inner_folds_share_no_speaker_and_cover_the_training_clips():
    split = make_holdout(validation=VALIDATION[:0])
    training = build_training(split, split.folds[0], make_features(CLIPS), 0)
    speakers = CLIPS["speaker"].to_numpy()
    assert sorted(np.concatenate([held_out for _, held_out in training.holdouts])) == list(TRAIN)
    for fit, held_out in training.holdouts:
        assert set(speakers[fit]).isdisjoint(speakers[held_out])


def test_folds_that_cannot_be_trained_are_refused_with_the_cause():
    model, features = make_model_and_features("linear")
    for train, test, cause in [
        (TRAIN, TEST[:0], "No test clip"),
        (TRAIN[:0], TEST, "no training clip"),
        (TRAIN[:20], TEST, "one speaker"),
    ]:
        with pytest.raises(InputError, match=cause):
            evaluate(make_split(CLIPS, train=train, test=test), model, features)


def test_the_training_error_of_a_flexible_model_is_below_its_held_out_error():
    noise = np.random.default_rng(0).normal(size=(len(CLIPS), 200)).astype(np.float32)
    noise[:, :5] += CLIPS[VOTE_COLUMNS].to_numpy()
    split = make_grouped_protocol(make_split(CLIPS, train=np.arange(len(CLIPS))), 3)
    run = evaluate(split, make_model_and_features("svm")[0], noise)
    for label, bounds in run.result["bounds"].items():
        is_error = run.predictions[f"{label}_pred"] != (CLIPS[f"{label}_votes"] >= 2)
        assert bounds["training_error"] < bounds["held_out_error"] == pytest.approx(is_error.mean())


def make_loso_split(clips):
    return replace(
        make_grouped_protocol(make_split(clips, train=np.arange(len(clips)))), kind="loso"
    )


@pytest.mark.parametrize("name", ["linear", "slp"])
def test_a_left_out_speakers_labels_reach_only_the_other_speakers(name):
    model, features = make_model_and_features(name)
    is_left_out = (CLIPS["speaker"] == "s03").to_numpy()
    before = evaluate(make_loso_split(CLIPS), model, features).predictions.filter(like="_score")
    changed = make_loso_split(replace_votes(is_left_out, 3 - CLIPS.loc[is_left_out, VOTE_COLUMNS]))
    differences = (evaluate(changed, model, features).predictions[before.columns] - before).abs()

    by_speaker = differences.max(axis=1).groupby(CLIPS["speaker"]).max()
    assert by_speaker.pop("s03") < 1e-5
    assert by_speaker.min() > 1e-2


def test_clips_that_overlap_a_left_out_speaker_are_left_out_too():
    clips = CLIPS.copy()
    clips.loc[30, "start"] = clips.loc[29, "stop"] - 1
    model, features = make_model_and_features("linear")
    before = evaluate(make_loso_split(clips), model, features).predictions
    clips.loc[30, VOTE_COLUMNS] = 3 - clips.loc[30, VOTE_COLUMNS]
    after = evaluate(make_loso_split(clips), model, features).predictions
    pd.testing.assert_frame_equal(before[:30], after[:30], atol=1e-9, rtol=0)


def test_leaving_out_by_subtraction_equals_ridge_regression_without_those_clips():
    model, features = make_model_and_features("linear", layer=1)
    split = make_holdout()
    detector = model.fit(build_training(split, split.folds[0], features, 0))
    (refitted,) = detector.leave_out(features, split.votes, [(TEST, TEST)])

    vectors = (features[:, 0] - features[TRAIN, 0].mean(0)) / features[TRAIN, 0].std(0)
    ridge = Ridge(alpha=PENALTY * 8).fit(vectors[:270], CLIPS["block_votes"][:270] / 3)
    slope, intercept = detector.calibration.coefficients[:, 0]
    expected = expit(slope * ridge.predict(vectors[TEST]) + intercept)
    np.testing.assert_allclose(refitted[:, 0], expected, atol=1e-4)


def test_the_network_trains_as_two_torch_layers_do():
    torch = pytest.importorskip("torch")
    vectors, truth = make_features(CLIPS)[:, 0], CLIPS["block_votes"].to_numpy() >= 2
    *_, (direction, bias) = islice(
        nn.train_epochs(vectors, truth, 1e-3, np.random.default_rng(0)), 2
    )

    rng = np.random.default_rng(0)
    first, second = (torch.tensor(w, requires_grad=True) for w in nn.initialize_weights(8, rng))
    adam = torch.optim.Adam([first, second], lr=1e-3)
    inputs, targets = torch.tensor(vectors), torch.tensor(truth).float()
    weights = torch.where(targets == 1, 0.5 / targets.mean(), 0.5 / (1 - targets.mean()))

    def compute_logits(batch):
        return (batch @ first[:-1] + first[-1]) @ second[:-1] + second[-1]

    for _ in range(2):
        for rows in np.array_split(rng.permutation(len(truth)), 20):
            adam.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(
                compute_logits(inputs[rows]), targets[rows], weights[rows]
            ).backward()
            adam.step()
    np.testing.assert_allclose(
        vectors @ direction + bias, compute_logits(inputs).detach(), atol=1e-4
    )


def test_calibration_recovers_a_logistic_curve_and_never_decreases():
    scores = np.linspace(-3, 5, 2000)
    shares = 1 / (1 + np.exp(1 - 2 * scores))
    assert fit_logistic_curve(scores, shares) == pytest.approx((2, -1), abs=0.01)
    assert fit_logistic_curve(scores, 1 - shares)[0] > 0


def test_the_training_names_its_clips_and_has_the_shares_of_the_other_labels():
    split = make_holdout(CLIPS.assign(music_votes=np.arange(len(CLIPS)) % 4))
    training = build_training(split, split.folds[0], make_features(CLIPS), 0)
    assert training.trained_on["clips"] == CLIPS["clip_id"][TRAIN].tolist()
    assert training.trained_on["validation"] == CLIPS["clip_id"][VALIDATION].tolist()
    assert training.auxiliary_shares.shape == (270, 7)
    assert training.auxiliary_shares[:4, 5].tolist() == [0, 1 / 3, 2 / 3, 1]
