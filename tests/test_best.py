from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from sep28k.baselines import Training, get_model
from sep28k.baselines.best import load_detector
from sep28k.baselines.registry import SHIPPED_DETECTOR
from sep28k.corpus import DYSFLUENCIES, Labels, get_task
from sep28k.encoders import Whisper
from sep28k.errors import InputError
from sep28k.evaluation import apply_thresholds
from sep28k.features import RECURRENCE_SIZE, FrameEncoder
from sep28k.features.frames import compute_recurrence
from synthetic import VOTE_COLUMNS, make_clips
from tiny_models import write_w2v2, write_whisper

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module", autouse=True)
def use_two_heads():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sep28k.baselines.best.training.HEADS_PER_RECIPE", 1)
        yield


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    write_whisper(directory := tmp_path_factory.mktemp("whisper"))
    return directory


@pytest.fixture(scope="module")
def model(whisper):
    return get_model("best", Whisper(whisper))


def make_spike_frames(votes):
    """Label k is one brief spike in channel k, which the clip's mean does not show."""
    rng, clips = np.random.default_rng(0), np.arange(len(votes))
    frames = rng.normal(size=(len(votes), 12, 32 + RECURRENCE_SIZE))
    times = rng.integers(12, size=votes.shape)
    for label in range(votes.shape[1]):
        frames[clips, times[:, label], label] += 6 * votes[:, label]
    return (frames - frames.mean(axis=1, keepdims=True)).astype(np.float16), times


@pytest.fixture(scope="module")
def training():
    votes = make_clips(400)[VOTE_COLUMNS].to_numpy()
    train, validation = np.arange(300), np.arange(300, 400)
    return Training(
        make_spike_frames(votes)[0], votes, np.arange(400) // 20, train, [(train, validation)]
    )


@pytest.fixture(scope="module")
def detector(model, training):
    return model.fit(training)


@pytest.fixture(scope="module")
def saved_path(detector, tmp_path_factory):
    detector.save(path := tmp_path_factory.mktemp("saved") / "detector.safetensors")
    return path


def test_recurrence_shows_a_repeated_sound_in_its_band_but_not_a_sustained_one():
    frames = np.random.default_rng(0).normal(size=(75, 300))
    frames[20:27] = frames[5:12]
    frames[45:65] = frames[45]
    # There are four short lags, then six bands for each span. A lag of 15 is in the fourth band.
    short_lags, returns = np.split(
        compute_recurrence(torch.tensor(frames)[None])[0].numpy(), [4], 1
    )
    longest_span = returns[:, -6:]
    assert longest_span[8, 3] > 0.85
    assert np.delete(longest_span[8], 3).max() < 0.3
    assert short_lags[8].max() < 0.3
    assert short_lags[50].min() > 0.99
    assert returns[50].max() < 0.1


def test_the_detector_finds_and_locates_brief_events_that_a_mean_hides(detector, training):
    scores, frame_scores = detector.score_frames(training.features[300:])
    truth = training.truth[300:]
    assert ((scores >= detector.thresholds) == truth).mean() > 0.8
    errors = np.argmax(frame_scores, axis=1)[:, :-1] - make_spike_frames(training.votes)[1][300:]
    assert (np.abs(errors[truth]) <= 2).mean() > 0.7


def test_a_seed_is_reproducible_and_validation_labels_change_no_weight(model, detector, training):
    votes = training.votes.copy()
    votes[300:] = votes[300:][::-1]
    other, clips = model.fit(replace(training, votes=votes)), training.features[:20]
    assert (other.calibration.coefficients != detector.calibration.coefficients).all()
    recalibrated = replace(other, calibration=detector.calibration)
    np.testing.assert_array_equal(recalibrated.predict(clips), detector.predict(clips))


def test_auxiliary_targets_change_the_weights_and_add_no_class(model, training, monkeypatch):
    monkeypatch.setattr(
        "sep28k.baselines.best.training.RECIPES", [SimpleNamespace(epoch_count=1, mean_shift=0)]
    )
    monkeypatch.setattr("sep28k.baselines.best.training.MIN_STEP_COUNT", 1)
    first, second = (
        model.fit(replace(training, auxiliary_shares=np.full((400, 2), share))).predict(
            training.features[:4]
        )
        for share in (0.0, 1.0)
    )
    assert first.shape == second.shape == (4, 5)
    assert (first != second).all()


def test_few_frames_of_fluent_validation_clips_exceed_the_extent_threshold(detector, training):
    is_fluent = ~np.delete(training.truth[300:], DYSFLUENCIES.index("interjection"), 1).any(1)
    _, frame_scores = detector.score_frames(training.features[300:])
    *_, sound, word, stutter_log_odds = np.mean(frame_scores, axis=1).T
    is_above = sound - word / 2 + stutter_log_odds > detector.extent_thresholds[1]
    assert is_above[is_fluent].mean() < 0.3 < is_above[~is_fluent].mean()


def test_a_score_does_not_depend_on_the_batch(detector, training):
    clips = [clip[:length] for clip, length in zip(training.features, (12, 1, 5, 9), strict=False)]
    alone = np.concatenate([detector.predict([clip]) for clip in clips])
    np.testing.assert_allclose(detector.predict(clips), alone, atol=1e-5)


def test_fp32_training_on_inner_folds_never_predicts_a_label_without_positives(
    whisper, training, monkeypatch
):
    rows, votes, dtypes = np.arange(16), training.votes[:16].copy(), set()
    votes[:, 0], votes[::2, 1:] = 0, 3
    holdouts = [(rows[:8], rows[8:]), (rows[8:], rows[:8])]
    monkeypatch.setattr("sep28k.baselines.best.training.MIN_STEP_COUNT", 8)
    with torch.nn.modules.module.register_module_forward_hook(lambda *a: dtypes.add(a[2][0].dtype)):
        model = get_model("best", Whisper(whisper, precision="fp32"))
        detector = model.fit(Training(training.features[:16], votes, rows // 8, rows, holdouts))
    assert dtypes == {torch.float32}
    assert detector.thresholds[0] > 1
    assert ((detector.thresholds[1:] > 0) & (detector.thresholds[1:] < 1)).all()


def test_exclusive_classes_of_custom_labels_are_learned_and_sum_to_one(model, whisper, tmp_path):
    task = get_task("single", Labels(("click", "hum"), 5))
    classes = np.arange(240) % 3
    votes = 5 * np.eye(3, dtype=int)[classes, 1:]
    frames, train = make_spike_frames(votes // 2)[0], np.arange(180)
    holdouts = [(train, np.arange(180, 240))]
    model.fit(Training(frames, votes, classes, train, holdouts, task=task)).save(tmp_path / "d")
    detector = load_detector(tmp_path / "d", whisper=whisper)
    scores = detector.predict(frames[180:])
    assert detector.task.classes == ("fluent", "click", "hum")
    np.testing.assert_allclose(scores.sum(1), 1)
    assert (
        apply_thresholds(task, scores, detector.thresholds).argmax(1) == classes[180:]
    ).mean() > 0.85


def test_whisper_is_the_default_and_an_encoder_without_frames_is_refused():
    assert "openai/whisper-base" in get_model("best").settings["encoder"]
    with pytest.raises(InputError, match="needs frames"):
        get_model("best", "spectral")


def test_a_saved_detector_predicts_the_same(detector, saved_path, training, whisper):
    loaded, clips = load_detector(saved_path, whisper=whisper), training.features[:20]
    np.testing.assert_array_equal(loaded.predict(clips), detector.predict(clips))
    np.testing.assert_array_equal(loaded.thresholds, detector.thresholds)
    np.testing.assert_array_equal(loaded.extent_thresholds, detector.extent_thresholds)
    assert str(whisper).encode() not in saved_path.read_bytes()


def test_a_detector_refuses_another_encoder(saved_path, tmp_path):
    write_w2v2(tmp_path)
    for other in ({}, {"w2v2": tmp_path}):
        with pytest.raises(InputError, match=r"trained on a local .* --whisper"):
            load_detector(saved_path, **other)


def test_a_detector_refuses_its_whisper_with_other_padding(detector, whisper, tmp_path):
    encoder = FrameEncoder(Whisper(whisper, padding=False))
    replace(detector, encoder=encoder).save(tmp_path / "d")
    with pytest.raises(InputError, match="padding=False"):
        load_detector(tmp_path / "d", whisper=whisper)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-100], "damaged"),
        (lambda content: b"", "damaged"),
        (lambda content: content.replace(b"heads.1.scores", b"heads.1.scoreZ"), "damaged"),
        (lambda content: content.replace(b'stride\\": 2', b'stride\\": 0'), "damaged"),
        (lambda content: content.replace(b"sep28k-detector", b"another-program"), "not a model"),
        (lambda content: content.replace(b'version\\": 2', b'version\\": 9'), "newer"),
    ],
)
def test_a_bad_model_file_is_named(saved_path, whisper, tmp_path, change, message):
    (tmp_path / "bad").write_bytes(change(saved_path.read_bytes()))
    with pytest.raises(InputError, match=f"bad: .*{message}"):
        load_detector(tmp_path / "bad", whisper=whisper)


def test_the_shipped_detector_is_small_and_saw_no_test_clip():
    trained_on = (detector := load_detector()).trained_on
    partitions = pd.read_parquet(SHIPPED_DETECTOR.with_name("partitions.parquet"))
    part = partitions.set_index("clip_id")["sep28k_x2"]
    assert detector.extent_thresholds is not None
    assert SHIPPED_DETECTOR.stat().st_size <= 10_000_000
    assert detector.task.classes == DYSFLUENCIES
    assert "BY-NC" in trained_on["licence"].upper().replace(" ", "-")
    assert (set(part[trained_on["clips"]]), set(part[trained_on["validation"]])) == (
        {"train"},
        {"validation"},
    )
