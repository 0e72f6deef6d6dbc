import io
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given, strategies as st
from praatio.textgrid import openTextgrid
from scipy.special import expit, log_softmax, logsumexp

from sep28k.baselines.best import Detections, detect, write_detections
from sep28k.baselines.best.events import compute_frame_scores, find_events
from sep28k.baselines.best.plot import plot_events
from sep28k.baselines.best.windows import (
    MIN_SAMPLES,
    WINDOW_SAMPLES,
    fill_digital_silence,
    generate_windows,
)
from sep28k.cli import main
from sep28k.corpus import DYSFLUENCIES, Labels, get_task
from sep28k.errors import InputError
from tiny_models import write_w2v2, write_whisper

SCORE_COLUMNS = [f"{label}_score" for label in DYSFLUENCIES]
#: Start, stop and type of each tone in `talk.wav`. Two are in one window, and two overlap.
TONES = [
    (0, 0.4, "low"),
    (4.4, 5.2, "low"),
    (4.8, 5.6, "high"),
    (6, 6.4, "low"),
    (29.6, 30, "high"),
]


class ToneDetector:
    """Pools frames as `best` does, but detects two tones."""

    task, thresholds = get_task("types", Labels(("low", "high", "never"), 3)), np.full(3, 0.5)

    extent_thresholds = None

    def __init__(self):
        self.encoder = self
        self.trained_on = {"split": "s", "clips": ["Show_7_1", "12"], "validation": ["Show_8_1"]}

    def encode(self, wave):
        spectra = np.abs(np.fft.rfft(wave[: len(wave) // 640 * 640].reshape(-1, 640)))
        return np.where(spectra[:, [20, 80, 300]] > 30, 2.0, -12.0)

    def score_frames(self, clips):
        scores = expit([logsumexp(clip, axis=0) for clip in clips])
        return scores, [
            compute_frame_scores(row, log_softmax(clip, axis=0), self.task)
            for row, clip in zip(scores, clips, strict=True)
        ]


@pytest.fixture
def talk_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sep28k.cli.predict.load_detector", lambda *_: ToneDetector())
    time, wave = np.arange(30 * 16_000) / 16_000, 0
    for start, stop, label in TONES:
        hertz = {"low": 500, "high": 2_000}[label]
        wave = wave + 0.3 * np.sin(2 * np.pi * hertz * time) * ((time >= start) & (time < stop))
    soundfile.write("talk.wav", wave, 16_000)
    return "talk.wav"


def write_noise(path, seconds, rate=16_000, channels=1):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, (round(seconds * rate), channels))
    soundfile.write(path, samples, rate)
    return path


def assert_tones(events):
    events = sorted(events)
    assert [label for *_, label in events] == [label for *_, label in TONES]
    np.testing.assert_allclose([row[:2] for row in events], [row[:2] for row in TONES], atol=0.09)


@given(st.integers(1, 200_000), st.integers(1_600, WINDOW_SAMPLES), st.integers(1, 30))
def test_windows_cover_a_recording_however_it_is_read(length, hop, blocks):
    wave = np.arange(length, dtype=np.float32)
    windows = list(generate_windows(np.array_split(wave, blocks), hop))
    starts = [start for start, _ in windows]
    assert starts[:-1] == list(range(0, length, hop))[: len(starts) - 1]
    assert starts[0] == 0
    assert all(0 < step <= hop for step in np.diff(starts))
    assert starts[-1] + WINDOW_SAMPLES >= length - MIN_SAMPLES
    for start, samples in windows:
        np.testing.assert_array_equal(samples, wave[start:][: min(WINDOW_SAMPLES, length)])
        assert len(samples) == min(WINDOW_SAMPLES, length)


def test_only_digital_silence_is_filled_with_noise():
    wave = np.random.default_rng(1).normal(size=WINDOW_SAMPLES).astype(np.float32)
    wave[16_000:32_000] *= 1e-4
    wave[32_000:] = 0
    filled = fill_digital_silence(wave)
    np.testing.assert_array_equal(filled[:32_000], wave[:32_000])
    assert filled[32_000:].std() == pytest.approx(1e-3 * wave.std(), rel=0.05)
    assert fill_digital_silence(np.zeros(WINDOW_SAMPLES, np.float32)).std() > 0


@given(st.integers(0, 1_000), st.integers(1, 400), st.floats(0.05, 0.95))
def test_events_lie_in_order_within_the_recording_near_or_above_the_threshold(
    seed, frames, threshold
):
    frame_scores = np.random.default_rng(seed).normal(-6, 4, (frames, 4))
    detector = ToneDetector()
    detector.thresholds = np.full(3, threshold)
    events = [event for event in find_events(frame_scores, detector) if event.label == "low"]
    times = [time for event in events for time in event[:2]]
    assert (np.diff([0, *times, frames / 25]) >= 0).all()
    assert all(event.stop > event.start for event in events)
    # An event omits a tenth of its peak's odds.
    assert all(0.9 * threshold <= event.score <= 1 for event in events)


def test_stuttering_events_take_the_extent_in_which_the_extent_score_is_high():
    block, interjection, prolongation, sound, word = range(5)
    frame_scores = np.full((1_500, 6), -20.0)
    # The extent score is -10 outside these intervals and 4 inside; its threshold is half-way.
    for start, stop, stutter_log_odds in [(100, 150, 20), (300, 350, 20), (500, 550, 0)]:
        frame_scores[start:stop, [sound, -1]] = -6, stutter_log_odds
    frame_scores[[120, 130, 900, 1_100], [sound, interjection, word, block]] = 3
    frame_scores[[320, 321], [prolongation, interjection]] = -1, -0.5
    detector = SimpleNamespace(
        task=get_task(), thresholds=np.full(5, 0.5), extent_thresholds=np.array([-3, 10])
    )
    # The third extent's stutter score is too low, and the block has no extent. The second has no
    # peak, so it gets the most likely type of stuttering.
    assert [event[:3] for event in find_events(frame_scores, detector)] == [
        (4, 6, "sound_repetition"),
        (5.2, 5.24, "interjection"),
        (12, 14, "prolongation"),
        (36, 36.04, "word_repetition"),
    ]


def test_rates_count_overlaps_once_and_leave_out_gaps():
    columns = ["file", "start_seconds", "stop_seconds"]
    events = pd.DataFrame([("a", 1, 7), ("a", 2, 3), ("a", 4, 13), ("a", 20, 23)], columns=columns)
    events["type"] = pd.Categorical(["block", "click", "click", "interjection"])
    windows = pd.DataFrame([("a", 67, 70), ("b", 27, 30)], columns=columns)
    gaps = pd.DataFrame([("a", 40, 50), ("a", 70, 99)], columns=columns)
    assert Detections(windows, events, gaps, {}).rates.to_dict("list") == {
        "file": ["a", "b"],
        "minutes": [1, 0.5],
        "block_per_minute": [1, 0],
        "click_per_minute": [2, 0],
        "interjection_per_minute": [1, 0],
        "dysfluent_share": [15 / 60, 0],
        "stuttered_share": [12 / 60, 0],
    }


def test_the_plot_has_a_bar_for_each_event(talk_path, tmp_path):
    (axes,) = plot_events(detect(ToneDetector(), talk_path)).axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert_tones(
        (*bar.get_extents().intervalx, label)
        for label, lane in zip(labels, axes.collections, strict=True)
        for bar in lane.get_paths()
    )
    (tmp_path / talk_path).rename(name := "$x_$.wav")
    assert main(["predict", name, "--plot", "events.PNG"]) == 0
    assert (tmp_path / "events.PNG").read_bytes().startswith(b"\x89PNG")


def test_by_default_each_second_is_encoded_once(talk_path):
    detector, lengths = ToneDetector(), []
    detector.encoder = SimpleNamespace(
        encode=lambda wave: lengths.append(len(wave)) or detector.encode(wave)
    )
    detect(detector, talk_path)
    assert sum(lengths) == 30 * 16_000


def test_write_detections_replaces_a_file_only_on_request(talk_path):
    detections = detect(ToneDetector(), talk_path)
    write_detections("table.csv", detections)
    with pytest.raises(InputError, match="overwrite=True"):
        write_detections("table.csv", detections, "events")
    write_detections("table.csv", detections, "events", overwrite=True)
    assert len(pd.read_csv("table.csv")) == len(TONES)
    with pytest.raises(InputError, match="is an input"):
        write_detections(talk_path, detections, overwrite=True)


def test_an_mp3_of_any_length_gives_a_textgrid(talk_path):
    soundfile.write("talk.mp3", np.tile(soundfile.read(talk_path)[0], 2), 16_000)
    assert main(["predict", "talk.mp3", "--out", "talk.TextGrid"]) == 0
    grid = openTextgrid("talk.TextGrid", includeEmptyIntervals=False)
    assert grid.maxTimestamp == pytest.approx(60, abs=0.1)
    starts = [entry.start for entry in grid.getTier("high").entries]
    np.testing.assert_allclose(starts, [4.8, 29.6, 34.8, 59.6], atol=0.09)


def test_events_after_damage_keep_their_times_and_the_gap_is_reported(talk_path, tmp_path, caplog):
    wave = soundfile.read(talk_path)[0]
    wave += np.random.default_rng(0).normal(0, 0.01, len(wave))
    soundfile.write(path := tmp_path / "talk.flac", wave, 16_000)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2] + content[len(content) * 2 // 3 :])
    detections = detect(ToneDetector(), path)
    assert_tones(detections.events.iloc[:, 1:4].to_numpy().tolist())
    np.testing.assert_allclose(detections.gaps.iloc[:, 1:], [[15, 20]], atol=1)
    assert detections.rates["minutes"].item() == pytest.approx(25 / 60, abs=0.02)
    assert "talk.flac: no decodable audio from" in caplog.text


@pytest.mark.parametrize(
    ("name", "duration", "has_gap"), [("tone-11s.mp3", 11, False), ("damaged-30s.flac", 30, True)]
)
def test_the_windows_of_users_files_reach_their_end(cases, name, duration, has_gap):
    detections = detect(ToneDetector(), cases / "audio" / name)
    assert detections.durations.item() == pytest.approx(duration, abs=0.1)
    assert (not detections.gaps.empty) == has_gap


def test_a_directory_is_searched_by_content_and_other_files_are_named(talk_path, tmp_path, caplog):
    (directory := tmp_path / "recordings").mkdir()
    (tmp_path / talk_path).rename(directory / "talk.take1")
    (directory / "notes.docx").write_text("not audio")
    assert detect(ToneDetector(), directory).durations.to_dict() == {
        str(directory / "talk.take1"): 30
    }
    assert "skipped, as not audio: notes.docx" in caplog.text


@pytest.mark.parametrize("hop", [0.3, 1.5, 3])
def test_each_event_is_found_once_at_its_time_whatever_the_hop(talk_path, hop):
    detections = detect(ToneDetector(), talk_path, hop=hop)
    assert_tones(detections.events[["start_seconds", "stop_seconds", "type"]].to_numpy().tolist())
    assert detections.rates.iloc[0].tolist() == [
        talk_path,
        0.5,
        6,
        4,
        0,
        *[pytest.approx(2.4 / 30, abs=0.015)] * 2,
    ]


def test_the_name_of_the_output_gives_its_format(talk_path, capsys):
    for options in (
        ["a.TextGrid"],
        ["a.txt"],
        ["a.csv", "--events"],
        ["b.csv", "--rates", "r.csv"],
    ):
        assert main(["predict", talk_path, "--out", *options]) == 0
    grid = openTextgrid("a.TextGrid", includeEmptyIntervals=False)
    assert (grid.tierNames, grid.maxTimestamp) == (("low", "high", "never"), 30)
    assert_tones((start, stop, tier.name) for tier in grid.tiers for start, stop, _ in tier.entries)
    labels = pd.read_csv("a.txt", sep="\t", header=None).to_numpy()
    assert_tones((start, stop, text.split()[0]) for start, stop, text in labels)
    assert_tones(pd.read_csv("a.csv").iloc[:, 1:4].to_numpy().tolist())
    assert pd.read_csv("b.csv")["start_seconds"].tolist() == list(range(0, 30, 3))
    assert pd.read_csv("r.csv")["low_per_minute"].tolist() == [6]
    out, err = capsys.readouterr()
    assert not out
    assert all(
        words in err
        for words in ("Events a minute", "dysfluent share", "no person timed", "not a clinical")
    )


def test_a_recording_without_events_gives_empty_annotations(talk_path):
    write_noise("noise.wav", 0.2)
    for name in ("a.TextGrid", "a.txt", "a.csv"):
        assert main(["predict", "noise.wav", "--events", "--out", name]) == 0
    assert not any(tier.entries for tier in openTextgrid("a.TextGrid", False).tiers)
    assert pd.read_csv("a.csv").empty


def test_mistakes_are_refused_and_nothing_is_replaced(talk_path, tmp_path, capsys):
    write_noise("other.wav", 1)
    (tmp_path / "mine.TextGrid").write_text("hours of work")
    (tmp_path / "model.safetensors").write_text("")
    for arguments, message in [
        ([talk_path, "--out", "mine.TextGrid"], "--overwrite"),
        ([talk_path, "other.wav", "--out", "two.TextGrid"], "one recording"),
        ([talk_path, "--plot", "a.csv"], ".png"),
        ([talk_path, "other.wav", "--plot", "a.png"], "one recording"),
        ([talk_path, "--out", "a.csv", "--rates", "a.csv"], "another output"),
        ([talk_path, "--overwrite", "--out", talk_path], "is an input"),
        ([talk_path, "--out", "a.json"], ".csv"),
        ([talk_path, "--rates", "a.txt"], ".csv"),
        ([talk_path, "--rates", "-"], "one output"),
        ([talk_path, "--hop", "0"], "hop"),
        (["gone.wav"], "no such file"),
        (["model.safetensors"], "name audio"),
    ]:
        assert main(["predict", *arguments]) == 2
        assert message in capsys.readouterr().err
    assert (tmp_path / "mine.TextGrid").read_text() == "hours of work"
    assert main(["predict", talk_path, "--out", "mine.TextGrid", "--overwrite"]) == 0
    assert openTextgrid("mine.TextGrid", includeEmptyIntervals=False).maxTimestamp == 30


def test_a_damaged_detector_does_not_select_the_shipped_one(tmp_path, capsys):
    (tmp_path / "model").write_text("half a file")
    assert main(["predict", str(tmp_path / "model"), str(write_noise(tmp_path / "a.wav", 1))]) == 2
    assert "damaged" in capsys.readouterr().err


def test_the_command_skips_bad_files(talk_path, tmp_path, capsys):
    write_noise("=stereo.flac", 1, 44_100, 2)
    write_noise("empty.wav", 0)
    (tmp_path / "text.mp3").write_text("not audio")
    assert main(["predict", "empty.wav", "--hop", "1", "=stereo.flac", "text.mp3"]) == 1
    out, err = capsys.readouterr()
    table = pd.read_csv(io.StringIO(out))
    assert table[["file", "stop_seconds"]].to_numpy().tolist() == [["./=stereo.flac", 1.0]]
    assert "empty.wav" in err
    assert "text.mp3" in err
    assert main(["predict", "empty.wav"]) == 2


def test_clips_and_episodes_from_training_are_marked_in_seen_in(talk_path, tmp_path, caplog):
    (tmp_path / "Show" / "7").mkdir(parents=True)
    seen, unseen = (
        ["Block_Show_8_1(1).wav", "Show/7/1.wav", "Show/7.wav"],
        ["Show_7_2.wav", "7.wav"],
    )
    files = [write_noise(tmp_path / name, 0.2) for name in seen + unseen]
    detections = detect(detector := ToneDetector(), files)
    write_detections("windows.csv", detections)
    seen_in = pd.read_csv("windows.csv", keep_default_na=False)["seen_in"]
    assert seen_in.tolist() == ["validation", "train", "train", "", ""]
    detector.trained_on = None
    assert "seen_in" not in detect(detector, files).windows
    assert "trained or tuned on 3 of these 5" in caplog.text


@pytest.mark.parametrize(
    ("model", "encoder"), [("best", "whisper"), ("best", "w2v2"), ("linear", "whisper")]
)
def test_predict_agrees_with_the_run_that_saved_it_and_score_reads_it(
    demo_corpus, demo_release, tmp_path, monkeypatch, capsys, model, encoder
):
    pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    recipes = [SimpleNamespace(epoch_count=1, mean_shift=0.5)]
    settings = {"HEADS_PER_RECIPE": 1, "RECIPES": recipes, "MIN_STEP_COUNT": 10}
    for name, value in settings.items():
        monkeypatch.setattr(f"sep28k.baselines.best.training.{name}", value)
    (tmp_path / "tiny").mkdir()
    {"whisper": write_whisper, "w2v2": write_w2v2}[encoder](tmp_path / "tiny")
    split, tiny = ["sep28k_x_custom", "--release", str(demo_release.directory)], f"--{encoder}=tiny"
    train = ["baseline", *split, "--model", model, "--audio", str(demo_corpus.audio), tiny]
    assert main([*train, "--save", "saved", "--predictions", "run.csv", "--json", "run.json"]) == 0
    expected = pd.read_csv("run.csv")
    paths = {path.stem: str(path) for path in demo_corpus.audio.rglob("*.*")}
    files = [paths[name] for name in expected["clip_id"]]
    assert main(["predict", "saved", tiny, *files, "--out", "predicted.csv"]) == 0
    np.testing.assert_allclose(
        pd.read_csv("predicted.csv")[SCORE_COLUMNS], expected[SCORE_COLUMNS], atol=1e-3
    )
    assert main(["score", split[0], "predicted.csv", *split[1:], "--json", "predicted.json"]) == 0
    run, predicted = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("run", "predicted")
    )
    assert predicted["macro_f1"] == pytest.approx(run["macro_f1"], abs=0.02)

    capsys.readouterr()
    status = main(["predict", "saved", tiny, files[0], "--events"])
    assert (status, "Only the model best" in capsys.readouterr().err) == (
        (0, False) if model == "best" else (2, True)
    )
