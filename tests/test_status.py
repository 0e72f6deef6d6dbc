import json
import shutil

import pandas as pd
import pytest

from corpora import write_corpus
from podcast_host import encode_tones
from sep28k.cli import main


@pytest.fixture
def audio(demo_corpus, tmp_path):
    """The demo's clips without one show, and with three damaged files."""
    directory = shutil.copytree(demo_corpus.audio, tmp_path / "clips")
    shutil.rmtree(directory / "SyntheticD")
    first = directory / "SyntheticA" / "0"
    wav_bytes = (first / "SyntheticA_0_0.wav").read_bytes()
    for clip, content in enumerate([wav_bytes[:44], wav_bytes[:30_044], b"<html>"]):
        (first / f"SyntheticA_0_{clip}.wav").write_bytes(content)
    return directory


DAMAGED = {"SyntheticA_0_0": "empty", "SyntheticA_0_1": "short", "SyntheticA_0_2": "unreadable"}


def count_expected(clips):
    missing = int((clips["show"] == "SyntheticD").sum())
    damaged = int(clips["clip_id"].isin(DAMAGED).sum())
    usable = len(clips) - missing - damaged
    counts = {"clips": len(clips), "usable": usable, "missing": missing, "damaged": damaged}
    return counts | {"misaligned": 0}


def test_json_counts_every_show_and_split(audio, demo_release, capsys):
    command = ["status", "--audio", str(audio), "--release", str(demo_release.directory)]
    assert main([*command, "--config", "all", "--json"]) == 0
    status, clips = json.loads(capsys.readouterr().out), demo_release.clips()
    assert status.items() >= count_expected(clips).items()
    assert status["shows"] == [{"show": s, **count_expected(c)} for s, c in clips.groupby("show")]
    assert status["splits"] == [
        {"config": config, "split": split, **count_expected(rows)}
        for config in demo_release.configs
        for split, rows in demo_release.splits(config).items()
    ]
    assert {file["clip_id"]: file["status"] for file in status["damaged_files"]} == DAMAGED


def test_tables_name_the_damaged_files(audio, demo_corpus, tmp_path, capsys):
    command = ["status", "--audio", str(audio), "--labels", str(demo_corpus.labels)]
    assert main([*command, "--json", str(tmp_path / "status.json")]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["short", str(audio / "SyntheticA/0/SyntheticA_0_1.wav")] in lines
    assert next(line for line in lines if "SyntheticD" in line)[-1] == "0.0%"
    assert json.loads((tmp_path / "status.json").read_text())["damaged"] == 3


def test_a_damaged_episode_is_listed_once_and_an_unmatched_file_gets_a_suggestion(
    audio, demo_corpus, fresh_home, capsys
):
    (audio / "SyntheticD").mkdir()
    (audio / "SyntheticD/0.mp3").write_text("<html>")
    shutil.copy(audio / "SyntheticB/0/SyntheticB_0_1.wav", audio / "SyntheticD/1.wav")
    (audio / "SyntheticB/2/SyntheticB_2_7.wav").rename(audio / "SyntheticB-2-7.wav")
    main(["status", "--audio", str(audio), "--labels", str(demo_corpus.labels)])
    out = capsys.readouterr().out
    assert out.count("0.mp3") == out.count(str(audio / "SyntheticD/1.wav")) == 1
    assert str(fresh_home) not in out
    assert "SyntheticB-2-7.wav (expected a name like SyntheticB_2_7.wav)" in out


def test_json_replaces_a_file_only_with_overwrite_and_never_the_labels(demo_corpus, tmp_path):
    labels = shutil.copy(demo_corpus.labels, tmp_path / "labels.csv")
    output = tmp_path / "status.json"
    output.write_text("{}")
    command = ["status", "--audio", str(tmp_path), "--labels", str(labels), "--json"]
    assert (main([*command, str(output)]), output.read_text()) == (2, "{}")
    assert main([*command, str(output), "--overwrite"]) == 0
    assert json.loads(output.read_text())["format"] == "sep28k-status"
    assert main([*command, str(labels), "--overwrite"]) == 2
    assert labels.read_bytes() == demo_corpus.labels.read_bytes()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("HVSA010.wav", "HVSA_0_10.wav"),
        ("Block/hvsa312 (1).mp3", "HVSA_3_12.mp3"),
        ("StutterTalk312.wav", "StutterTalk_31_2.wav"),
        ("HVSA-00-010.wav", "HVSA_0_10.wav"),
        ("Fluency Bank 010.mp4", "FluencyBank/010.mp4"),
    ],
)
def test_an_unmatched_file_gets_the_most_similar_name(name, expected, tmp_path, capsys):
    rows = [("FluencyBank", "010", 0), ("HVSA", 0, 10), ("HVSA", 3, 12), ("StutterTalk", 31, 2)]
    write_corpus(tmp_path, pd.DataFrame(rows, columns=["Show", "EpId", "ClipId"]))
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
    main(["status", "--audio", str(tmp_path), "--labels", str(tmp_path / "labels.csv"), "--json"])
    unmatched = json.loads(capsys.readouterr().out)["unmatched_files"]
    assert unmatched == [{"path": str(tmp_path / name), "expected": expected}]


def test_mp3_clips_in_two_directories_are_usable_and_other_files_are_named(tmp_path, capsys):
    (tmp_path / "labels.csv").write_text("file,label\na.mp3,block\nb.mp3,fluent\n")
    command = ["status", "--labels", str(tmp_path / "labels.csv")]
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.mp3").write_bytes(encode_tones(1, 0))
        command += ["--audio", str(tmp_path / name)]
    (tmp_path / "b/c.rec").write_text("not audio")
    assert main(command) == 0
    output = capsys.readouterr().out
    assert "2 of 2 clips have usable audio" in output
    assert f"Skipped, as not audio: {tmp_path / 'b/c.rec'}" in output


def test_users_mp3_clips_are_usable(cases, capsys):
    directory = cases / "audio/mp3-clips"
    assert main(["status", "--audio", str(directory), "--labels", f"{directory}.csv"]) == 0
    assert "2 of 2 clips have usable audio" in capsys.readouterr().out


def test_a_users_name_without_separators_gets_a_clip_name(cases, capsys):
    assert main(["status", "--audio", str(cases / "audio/no-separators")]) == 0
    assert "expected a name like HVSA_0_10.wav" in capsys.readouterr().out


def test_lopo_expands_to_every_shows_config(audio, demo_release, capsys):
    command = ["status", "--audio", str(audio), "--release", str(demo_release.directory), "--json"]
    main([*command, "--config", "lopo_custom"])
    configs = {row["config"] for row in json.loads(capsys.readouterr().out)["splits"]}
    assert configs == {name for name in demo_release.configs if name.startswith("lopo_")} != set()


def test_an_empty_directory_is_a_result_and_an_absent_one_an_error(demo_release, tmp_path, capsys):
    command = ["status", "--deep", "--release", str(demo_release.directory), "--audio"]
    assert main([*command, str(tmp_path)]) == 0
    assert capsys.readouterr().out.startswith("0 of ")
    assert main([*command, str(tmp_path / "absent")]) == 2
    assert "absent" in capsys.readouterr().err


def test_real_clips_are_counted_in_their_published_splits(real_sources, real_data, capsys):
    directory = real_data / "clips/HVSA"
    main(["status", "--audio", str(directory), "--config", "sep28k_e", "--json"])
    splits = json.loads(capsys.readouterr().out)["splits"]
    table = pd.read_csv(real_sources / "SEP-28k-Extended_clips.csv", dtype=str)
    names = table["Show"] + "_" + table["EpId"] + "_" + table["ClipId"]
    parts = table["SEP28k-E"][names.isin([path.stem for path in directory.iterdir()])]
    expected = [(parts == part).sum() for part in ("train", "dev", "test")]
    assert [split["usable"] for split in splits] == expected and sum(expected) > 50
