"""`sep28k review` without a browser: the queue, the embedded data, and invalid input."""

import json
import re
import shutil
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
import soundfile

from sep28k.cli import main
from sep28k.release import open_release
from sep28k.review.queue import rank_label_errors


def build_queue(rows):
    columns = ["clip_id", "episode", "speaker", "split", "speaker_confidence"]
    clips = pd.DataFrame(rows, columns=columns).assign(show="s", has_audio=True)
    clips["is_host"] = clips["speaker"] == "host"
    clips["speaker_source"] = np.where(clips["clip_id"] == "corrected", "correction", "audio")
    return {clips["clip_id"][row]: names for row, names in rank_label_errors(clips).items()}


def run_review(release, audio, out, *arguments):
    options = [f"--release={release.directory}", f"--audio={audio}", f"--out={out}"]
    return main(["review", *map(str, arguments), *options])


def read_content(path):
    return json.loads(re.search(r'id="content">(.*?)</script>', path.read_text("utf-8"))[1])


def test_the_queue_weighs_an_errors_probability_by_its_cost_to_the_split():
    queue = build_queue(
        [
            ("harmless", "1", "ann", "train", 0.2),
            ("certain", "1", "host", "train", 1.0),
            ("validated", "2", "bob", "validation", 0.85),
            ("tested", "3", "cat", "test", 0.9),
            ("corrected", "3", "cat", "test", 0.0),
            ("unused", "3", "cat", None, 0.1),
        ]
    )
    assert list(queue) == ["tested", "validated", "unused", "harmless"]
    assert queue["tested"] == queue["harmless"] == ["host"]


def test_the_page_links_to_the_clips_and_embeds_none(demo_release, demo_corpus, tmp_path):
    out = tmp_path / "review.html"
    assert run_review(demo_release, demo_corpus.audio, out) == 0
    content = read_content(out)
    ids, files, directories = (content["columns"][name] for name in ("id", "file", "directory"))
    rows = zip(ids["values"], files["values"], directories["codes"], strict=True)
    for clip_id, file, code in rows:
        path = tmp_path / unquote(content["directoryUrls"][directories["values"][code]][0] + file)
        assert path.stem == clip_id and soundfile.info(path).duration == 3
    page = out.read_text("utf-8")
    assert len(page) < 96_000 + 100 * len(ids["values"])  # One clip alone has 96,000 bytes.
    assert not re.search("https?:", page)


def test_an_existing_page_is_replaced_only_with_overwrite(
    demo_release, demo_corpus, tmp_path, capsys
):
    (out := tmp_path / "review.html").write_text("My notes")
    assert run_review(demo_release, demo_corpus.audio, out) == 2
    assert "--overwrite" in capsys.readouterr().err and out.read_text() == "My notes"
    assert run_review(demo_release, demo_corpus.audio, out, "--overwrite") == 0
    assert read_content(out)["queue"]


@pytest.mark.parametrize("message", ["inside the release", "usable audio", "need --predictions"])
def test_invalid_input_is_named_and_nothing_is_written(
    demo_release, demo_corpus, tmp_path, capsys, message
):
    out = (demo_release.directory if message == "inside the release" else tmp_path) / "review.html"
    audio = tmp_path if message == "usable audio" else demo_corpus.audio
    arguments = ["--threshold=0"] if message == "need --predictions" else []
    assert run_review(demo_release, audio, out, *arguments) == 2
    assert message in capsys.readouterr().err and not out.exists()


def test_errors_follow_the_threshold_and_those_without_audio_are_counted(
    demo_release, demo_corpus, tmp_path, capsys
):
    clips = demo_release.splits("sep28k_x_custom")["test"]
    scores = {f"{label}_prob": 0.4 for label in demo_release.labels.types}
    clips[["clip_id"]].assign(**scores).to_csv(path := tmp_path / "mine.csv", index=False)
    expected = clips.query("not block")["clip_id"].tolist()
    ignore = shutil.ignore_patterns(f"{expected[0]}.wav")
    audio = shutil.copytree(demo_corpus.audio, tmp_path / "audio", ignore=ignore)
    arguments = ["sep28k_x_custom", "--predictions", path, "--threshold=0.3", "--overwrite"]
    out = tmp_path / "review.html"
    assert run_review(demo_release, audio, out, *arguments) == 0
    content = read_content(out)
    group, ids = content["errorGroups"][0], content["columns"]["id"]["values"]
    assert (group["label"], group["kind"]) == ("Block", "false positive")
    assert group["count"] == len(expected)
    assert {ids[error["index"]] for error in group["errors"]} == set(expected[1:])

    assert run_review(demo_release, audio, path, *arguments) == 2
    assert "is an input" in capsys.readouterr().err


def test_the_official_page_reads_work_saved_for_1_1_0_and_plays_unlabelled_errors(
    real_sources, tmp_path
):
    release = open_release()
    clips = release.splits("fluencybank_split")["test"]
    clip_id = clips.query("block and stop - start == 48000")["clip_id"].iloc[0]
    (audio := tmp_path / "audio").mkdir()
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, 48000)
    soundfile.write(audio / f"{clip_id}.wav", noise, 16000)
    decisions = {f"{label}_pred": 0 for label in release.labels.types}
    clips[["clip_id"]].assign(**decisions).to_csv(path := tmp_path / "mine.csv", index=False)
    out = tmp_path / "review.html"
    assert run_review(release, audio, out, "fluencybank_split", "--predictions", path) == 0
    content = read_content(out)
    # The key under which the page of sep28k-speakers 1.1.0 saved decisions.
    assert content["previousStorageKeys"]["log"] == "83d7f4a402418ae7"
    (error,) = content["errorGroups"][0]["errors"]
    assert content["columns"]["id"]["values"][error["index"]] == clip_id
    assert "model-labelled" in out.read_text("utf-8")
