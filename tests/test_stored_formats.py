"""Files in `stored/` were written by released versions, and are never regenerated."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

import sep28k_speakers
from sep28k.baselines import detect, load_detector
from sep28k.evaluation import as_text, read_result
from sep28k.release import build_release, open_release
from sep28k.speakers import read_speakers

FORMAT_1, FORMAT_2 = (Path(__file__).parent / "stored" / f"format-{n}" for n in (1, 2))


def score_chirp(detector, directory):
    time = np.arange(6 * 16_000) / 16_000
    chirp = 0.4 * np.sin(2 * np.pi * (100 + 60 * time) * time) * np.sin(5 * time)
    soundfile.write(directory / "chirp.wav", chirp, 16_000)
    return detect(detector, [directory / "chirp.wav"], hop=1.5).windows.filter(like="_score")


@pytest.mark.parametrize("directory", [FORMAT_1, FORMAT_2], ids=lambda path: path.name)
def test_every_file_of_a_stored_release_matches_its_checksum(directory):
    release = open_release(directory / "release")
    assert all(release.read_file(name) for name in release.manifest["files"])


def test_a_format_1_release_and_speaker_file_keep_their_values():
    rows = sep28k_speakers.load("sep28k_custom", release=FORMAT_1 / "release", split="train")
    assert list(rows["clip_id"]) == ["S_01_0", "S_01_1", "S_01_2"]
    assert list(rows["block"]) == [False, False, True]
    speakers = read_speakers(FORMAT_1 / "speakers.parquet", rows.to_pandas()).table
    assert speakers["speaker_confidence"].tolist() == [1, 0.5, 0.25]
    assert speakers["is_host"].tolist() == [True, True, pd.NA]


def test_a_format_2_release_keeps_its_own_labels_and_split():
    parts = sep28k_speakers.load("split_custom", release=FORMAT_2 / "release", task="types")
    assert list(parts["train"]["speaker"]) == ["ann", "ann"]
    assert list(parts["test"]["clip_id"]) == ["c", "d"]
    assert list(parts["test"]["labels"]) == [[1, 0], [0, 1]]  # block, laugh


def test_a_corrections_file_for_dataset_1_1_0_still_applies(real_sources, tmp_path):
    release = build_release(tmp_path / "release", corrections=[FORMAT_2 / "corrections.csv"])
    clips = release.clips().set_index("clip_id")
    assert clips.loc["HeStutters_0_0", "speaker"] == "Pamela Mertz"
    assert clips.loc["HeStutters_22_47", "speaker_doubtful"]
    assert clips.loc["MyStutteringLife_8_35", "speaker"] == "new_1"
    assert "HeStutters_0_0" not in set(release.splits("sep28k_x_custom")["test"]["clip_id"])


@pytest.mark.parametrize(
    ("path", "clip_count", "macro_f1"),
    [
        (FORMAT_1 / "result.json", 51, 0.508421),
        (FORMAT_1 / "comparison.json", 51, 0.508421),
        (FORMAT_2 / "result.json", 12, 0.466667),
    ],
)
def test_a_stored_result_opens_and_prints(path, clip_count, macro_f1):
    result = read_result(path)
    svm = result["systems"][0] if "systems" in result else result
    assert (svm["clips"], svm["macro_f1"]) == (clip_count, pytest.approx(macro_f1, abs=1e-6))
    assert f"{macro_f1:.3f}" in as_text(result)


def test_a_format_1_detector_keeps_its_scores(tmp_path):
    pytest.importorskip("transformers")
    detector = load_detector(FORMAT_1 / "detector.safetensors", w2v2=FORMAT_1 / "w2v2")
    expected = [
        [0.0813, 0.26522, 0.12542, 0.00622, 0.01552],
        [0.15376, 0.43133, 0.00441, 0.01104, 0.71161],
        [0.17625, 0.4222, 0.03546, 0.01311, 0.59614],
    ]
    np.testing.assert_allclose(score_chirp(detector, tmp_path), expected, atol=2e-3)


@pytest.mark.parametrize("model", ["svm", "nn", "linear", "slp", "best"])
def test_a_format_2_model_keeps_its_scores(tmp_path, model):
    options = {}
    if model == "best":
        pytest.importorskip("torch")
        options = {"whisper": FORMAT_2 / "whisper"}
    detector = load_detector(FORMAT_2 / f"{model}.safetensors", **options)
    expected = json.loads((FORMAT_2 / "scores.json").read_bytes())[model]
    np.testing.assert_allclose(score_chirp(detector, tmp_path), expected, atol=2e-3)
