import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

from corpora import write_corpus
from podcast_host import RATE, encode_tones, generate_tones, write_tables
from sep28k.cli import main
from sep28k.corpus import read_corpus
from sep28k.dataset import load
from sep28k.errors import InputError
from sep28k.export import export
from sep28k.export.audio_files import escape_filename
from sep28k.release import build_release
from sep28k.speakers.table import Speakers
from synthetic_episodes import write_audio

CONFIG = "sep28k_e_custom"


def read_original_samples(corpus, row):
    return soundfile.read(corpus.audio / row.show / row.episode / f"{row.clip_id}.wav")[0]


def test_csv_has_the_configs_rows_after_filters(demo_release, tmp_path, capsys):
    command = ["export", CONFIG, "--release", str(demo_release.directory), "--out", str(tmp_path)]
    assert main([*command, "--max-music-votes", "0"]) == 0
    for split, clips in demo_release.splits(CONFIG).items():
        written = pd.read_csv(tmp_path / f"{CONFIG}_{split}.csv")
        kept = clips[clips["music_votes"] == 0]
        assert list(written) == list(clips)
        assert {"speaker_group", "speaker_doubtful"} <= set(written)
        for column in ("clip_id", "speaker", "start", "block", "block_votes"):
            assert written[column].tolist() == kept[column].tolist()
    assert capsys.readouterr().out.count(" clips\n") == 3


def test_speechbrain_loads_its_manifest(demo_release, demo_corpus, tmp_path):
    dataset = pytest.importorskip("speechbrain.dataio.dataset")
    from speechbrain.dataio.dataio import read_audio

    audio = shutil.copytree(demo_corpus.audio, tmp_path / "{clips}")
    export(demo_release, CONFIG, tmp_path / "out", "speechbrain", audio)
    data = dataset.DynamicItemDataset.from_json(tmp_path / "out" / f"{CONFIG}_test.json")
    data.add_dynamic_item(read_audio, takes="wav", provides="signal")
    data.set_output_keys(["id", "signal", "speaker", "block", "duration"])
    clips = demo_release.splits(CONFIG)["test"]
    assert len(data) == len(clips)
    for row in clips.head(5).itertuples():
        item = data[row.Index]
        assert (item["id"], item["speaker"], item["block"]) == (row.clip_id, row.speaker, row.block)
        assert item["duration"] == 3
        assert np.array_equal(item["signal"], read_original_samples(demo_corpus, row))


def load_lhotse_cuts(directory, config, split):
    lhotse = pytest.importorskip("lhotse")
    recordings, supervisions = (
        lhotse.load_manifest(directory / f"{config}_{kind}_{split}.jsonl")
        for kind in ("recordings", "supervisions")
    )
    lhotse.validate_recordings_and_supervisions(recordings, supervisions, read_data=True)
    return list(lhotse.CutSet.from_manifests(recordings, supervisions))


def test_lhotse_validates_and_loads_its_manifests(demo_release, demo_corpus, tmp_path):
    export(demo_release, CONFIG, tmp_path, "lhotse", demo_corpus.audio)
    clips = demo_release.splits(CONFIG)["test"]
    for cut, row in zip(
        load_lhotse_cuts(tmp_path, CONFIG, "test"), clips.itertuples(), strict=True
    ):
        (supervision,) = cut.supervisions
        assert (supervision.id, supervision.speaker, supervision.block) == (
            row.clip_id,
            row.speaker,
            row.block,
        )
        assert np.array_equal(cut.load_audio()[0], read_original_samples(demo_corpus, row))
    assert not (tmp_path / "audio").exists()


def test_other_sample_rates_and_whole_episodes_are_converted(tmp_path, fresh_home):
    episodes = [("Pod", 0, "", [0, RATE, 2 * RATE]), ("Pod", 1, "", [RATE])]
    release = build_release(tmp_path / "release", read_corpus(*write_tables(tmp_path, episodes)))
    audio = tmp_path / "clips" / "Pod"
    audio.mkdir(parents=True)
    stereo = np.tile(soxr.resample(generate_tones(3, 5), RATE, 44_100)[:, None], 2)
    soundfile.write(audio / "Pod_0_0.flac", stereo, 44_100)
    (audio / "Pod_0_1.wav").touch()
    (audio / "1.mp3").write_bytes(encode_tones(5, 6))
    export(release, "sep28k_custom", tmp_path / "out", "lhotse", audio)
    shutil.rmtree(fresh_home)
    cuts = load_lhotse_cuts(tmp_path / "out", "sep28k_custom", "train")
    assert [cut.recording_id for cut in cuts] == ["Pod_0_0", "Pod_1_0"]
    for cut, expected in zip(
        cuts, (generate_tones(3, 5), generate_tones(4, 6)[RATE:]), strict=True
    ):
        assert np.corrcoef(cut.load_audio()[0], expected)[0, 1] > 0.98


def test_load_takes_several_audio_directories(tmp_path):
    corpus = read_corpus(*write_tables(tmp_path, [("Pod", 0, "", [0, RATE, 2 * RATE])]))
    release = build_release(tmp_path / "release", corpus)
    for clip, name in enumerate("ab"):
        write_audio(tmp_path / name / f"Pod_0_{clip}.wav", generate_tones(3, clip))
    rows = load("sep28k_custom", release=release, audio=[tmp_path / "a", tmp_path / "b"])["train"]
    assert list(rows["clip_id"]) == ["Pod_0_0", "Pod_0_1"]
    assert np.allclose(rows[1]["audio"]["array"], generate_tones(3, 1), atol=1e-4)


def test_a_name_stays_text_in_a_spreadsheet(tmp_path):
    corpus = read_corpus(*write_tables(tmp_path, [("Pod", "010", "", [0])]))
    speakers = Speakers(pd.DataFrame({"clip_id": ["Pod_010_0"], "speaker": ["=1+1"]}))
    release = build_release(tmp_path / "release", corpus, speakers)
    (path,) = export(release, "sep28k_custom", tmp_path / "out")
    assert pd.read_csv(path, dtype=str).loc[0, ["episode", "speaker"]].tolist() == ["010", "'=1+1"]


def test_an_existing_export_is_replaced_only_with_overwrite(demo_release, tmp_path):
    *_, path = export(demo_release, CONFIG, tmp_path)
    with pytest.raises(InputError, match=r"already exists.*--overwrite"):
        export(demo_release, CONFIG, tmp_path, task="binary")
    assert "labels" not in pd.read_csv(path)
    export(demo_release, CONFIG, tmp_path, task="binary", overwrite=True)
    assert "labels" in pd.read_csv(path)


def test_a_manifest_needs_audio(demo_release, tmp_path):
    with pytest.raises(InputError, match="--audio"):
        export(demo_release, CONFIG, tmp_path, "lhotse")


@pytest.fixture
def export_command(tmp_path, monkeypatch):
    """A release of three clips, and their 48 kHz originals in `audio`, in the working directory."""
    monkeypatch.chdir(tmp_path)
    tables = write_tables(tmp_path, [("Pod", 0, "", [0, RATE * 3, RATE * 6])])
    build_release(tmp_path / "release", read_corpus(*tables))
    Path("audio").mkdir()
    for clip in range(3):
        wave = soxr.resample(generate_tones(3, clip), RATE, 48_000)
        soundfile.write(f"audio/Pod_0_{clip}.wav", wave, 48_000)
    return ["export", "sep28k_custom", "--release", "release"]


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_an_export_beside_the_audio_neither_replaces_nor_adds_to_it(export_command):
    originals = read_files("audio")
    for _ in range(2):
        assert main([*export_command, "--audio", "audio", "--out", ".", "--overwrite"]) == 0
    assert read_files("audio") == originals
    copies = pd.read_csv("sep28k_custom_train.csv")["wav"]
    assert [soundfile.info(path).samplerate for path in copies] == [16_000] * 3


def test_copies_are_not_written_to_a_users_directory_named_audio(export_command):
    shutil.copytree("audio", "clips")
    originals = read_files("audio")
    assert main([*export_command, "--audio", "clips", "--out", "."]) == 0
    assert read_files("audio") == originals


@pytest.mark.parametrize("out", ["audio", "audio/exported"])
def test_copies_are_refused_inside_the_audio_directory(export_command, out, capsys):
    originals = read_files("audio")
    assert main([*export_command, "--audio", "audio", "--out", out]) == 2
    assert "outside" in capsys.readouterr().err
    assert read_files("audio") == originals


def test_an_edited_copy_is_neither_replaced_nor_used(export_command):
    command = [*export_command, "--audio", "audio", "--out", "out", "--overwrite"]
    assert main(command) == 0
    Path("out/audio/Pod_0_1.wav").write_bytes(b"denoised")
    assert main(command) == 0
    assert Path("out/audio/Pod_0_1.wav").read_bytes() == b"denoised"
    samples, _ = soundfile.read(pd.read_csv("out/sep28k_custom_train.csv")["wav"][1])
    assert np.corrcoef(samples, generate_tones(3, 1))[0, 1] > 0.99


def test_audio_that_another_manifest_names_is_never_changed(export_command):
    assert (
        main([*export_command, "--audio", "audio", "--out", "out", "--format", "speechbrain"]) == 0
    )
    first_export = read_files("out")
    soundfile.write("audio/Pod_0_0.wav", generate_tones(3, 9, 48_000), 48_000)
    assert main([*export_command, "--audio", "audio", "--out", "out", "--overwrite"]) == 0
    assert first_export.items() <= read_files("out").items()
    assert len(list(Path("out/audio").glob("*.wav"))) == 4
    samples, _ = soundfile.read(pd.read_csv("out/sep28k_custom_train.csv")["wav"][0])
    assert np.corrcoef(samples, generate_tones(3, 9))[0, 1] > 0.99


def test_overwrite_removes_stale_parts_and_no_other_files(export_command):
    command = ["export", "mine.csv", "--release", "release", "--out", "out"]
    Path("mine.csv").write_text("clip_id,split\nPod_0_0,train\nPod_0_1,pilot\nPod_0_2,dev\n")
    assert main(command) == main([*command, "--format", "speechbrain-recipe"]) == 0
    Path("out/mine_notes.csv").write_text("notes")
    expected = {path.name for path in Path("out").glob("*.csv")} | {"mine_test.csv"}
    Path("out/mine_train.csv").unlink()
    Path("mine.csv").write_text("clip_id,split\nPod_0_0,train\nPod_0_2,test\n")
    assert main(command) == 2 and Path("out/mine_pilot.csv").exists()
    assert main([*command, "--overwrite"]) == 0
    stale = {"mine_pilot.csv", "mine_validation.csv"}
    assert {path.name for path in Path("out").glob("*.csv")} == expected - stale


def test_overwrite_never_replaces_the_split_that_is_exported(export_command):
    Path("mine").mkdir()
    for part, clip_id in (("train", "Pod_0_0"), ("test", "Pod_0_2")):
        Path(f"mine/mine_{part}.csv").write_text(f"clip_id\n{clip_id}\n")
    originals = read_files("mine")
    assert main(["export", "mine", "--release", "release", "--out", "mine", "--overwrite"]) == 2
    assert read_files("mine") == originals


def test_an_existing_file_is_refused_before_any_audio_is_read(export_command, capsys):
    Path("sep28k_custom_train.csv").write_text("mine")
    assert main([*export_command, "--audio", "nowhere", "--out", "."]) == 2
    assert "sep28k_custom_train.csv: already exists" in capsys.readouterr().err


def test_the_default_audio_directory_applies_to_manifests_but_not_to_csv(
    export_command, monkeypatch
):
    Path("audio/Pod_0_2.wav").unlink()
    monkeypatch.setenv("SEP28K_AUDIO", "audio")
    assert main([*export_command, "--out", "out"]) == 0
    assert len(pd.read_csv("out/sep28k_custom_train.csv")) == 3
    assert main([*export_command, "--out", "out", "--format", "speechbrain"]) == 0
    assert len(json.loads(Path("out/sep28k_custom_train.json").read_bytes())) == 2


def test_a_clips_name_is_neither_a_formula_nor_a_path(tmp_path):
    corpus = write_corpus(tmp_path, [{"Show": "=A", "EpId": 1, "ClipId": 0}])
    release = build_release(tmp_path / "release", corpus)
    (path,) = export(str(release.directory), "sep28k_custom", tmp_path / "out")
    assert pd.read_csv(path)["clip_id"].tolist() == ["'=A_1_0"]
    assert escape_filename("../a\\b:c") == "%2E.%2Fa%5Cb%3Ac"


def test_a_task_adds_its_labels_and_excludes_clips_without_a_class(tmp_path):
    votes = [(0, 0, 3), (2, 0, 0), (1, 0, 1), (3, 2, 0)]
    rows = pd.DataFrame(votes, columns=["Block", "WordRep", "NoStutteredWords"])
    corpus = write_corpus(tmp_path, rows.assign(Show="S", EpId=1, ClipId=range(4)))
    release = build_release(tmp_path / "release", corpus)

    def export_table(**task):
        (path,) = export(release, "sep28k_custom", tmp_path / "out", overwrite=True, **task)
        return pd.read_csv(path, keep_default_na=False)

    binary = export_table(task="binary")
    assert binary["labels"].tolist() == [0, 1, 1]
    assert binary["labels_text"].tolist() == ["fluent", "dysfluent", "dysfluent"]
    assert export_table(task="block")["labels_text"].tolist() == ["fluent", "block", "block"]
    types = export_table(min_votes=1)
    assert types["labels"][3] == "[1, 0, 0, 0, 1]"
    assert types["labels_text"].tolist() == ["", "block", "block", "block word_repetition"]
    assert types["block"].tolist() == [False, True, True, True]


def test_online_only_keeps_the_online_subset(real_sources, real_data, tmp_path):
    reference = pd.read_csv(real_data / "reference_audio.csv.gz")
    paths = export(None, "sep28k_e", tmp_path, online_only=True)
    clip_ids = pd.concat(pd.read_csv(path, usecols=["clip_id"]) for path in paths)["clip_id"]
    assert set(clip_ids) == set(reference.query("online == 1")["clip_id"])


def test_timed_annotations_are_built_and_cut_from_their_recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("segments.csv").write_text(
        "file,start_time,end_time,Block\nses 1.wav,1.5,4.5,1\nses 1.wav,6.0,8.25,0\n"
        "recordings/0002.mp4,2.0,5.0,0\n"
    )
    Path("a/2021/raw").mkdir(parents=True)
    Path("b").mkdir()
    soundfile.write("a/2021/raw/ses 1.wav", generate_tones(9, 1, 44_100), 44_100)
    Path("b/0002.mp3").write_bytes(encode_tones(6, 2))
    assert main(["build", "--labels", "segments.csv", "--raters", "1", "--out", "release"]) == 0
    command = ["export", "sep28k_custom", "--release", "release", "--out", "out"]
    assert main([*command, "--audio", "a", "--audio", "b"]) == 0
    rows = pd.read_csv("out/sep28k_custom_train.csv").sort_values("start")
    assert rows["block"].tolist() == [True, False, False]
    for path, (seed, start, stop) in zip(
        rows["wav"], [(1, 1.5, 4.5), (2, 2, 5), (1, 6, 8.25)], strict=True
    ):
        expected = generate_tones(stop, seed)[int(start * RATE) :]
        assert np.corrcoef(soundfile.read(path)[0], expected)[0, 1] > 0.98


def test_lopo_gives_every_shows_files(demo_release, tmp_path):
    written = export(demo_release, "lopo_custom", tmp_path)
    assert {path.name: rows for path, rows in written.items()} == {
        f"{config}_{part}.csv": size
        for config, parts in demo_release.configs.items()
        if config.startswith("lopo_")
        for part, size in parts.items()
    }


def test_an_own_split_is_exported_under_its_files_name(export_command):
    Path("mine.csv").write_text("clip_id,split\nPod_0_0,train\nPod_0_2,test\n")
    assert main(["export", "mine.csv", "--release", "release", "--out", "."]) == 0
    assert pd.read_csv("mine_test.csv")["clip_id"].tolist() == ["Pod_0_2"]


def test_speechbrain_batches_null_numbers_and_flags(tmp_path):
    dataset = pytest.importorskip("speechbrain.dataio.dataset")
    from speechbrain.dataio.dataloader import make_dataloader

    corpus = write_corpus(tmp_path, {"Show": "S", "EpId": 1, "ClipId": [0, 1]})
    known = corpus.clips[["clip_id"]][:1].assign(speaker="a", is_host=True, silhouette=0.5)
    unknown = corpus.clips[["clip_id"]][1:].assign(speaker="b")
    release = build_release(tmp_path / "release", corpus, Speakers(pd.concat([known, unknown])))
    (tmp_path / "clips").mkdir()
    for clip in range(2):
        soundfile.write(tmp_path / "clips" / f"S_1_{clip}.wav", generate_tones(3, clip), RATE)
    (path,) = export(release, "sep28k_custom", tmp_path / "out", "speechbrain", tmp_path / "clips")
    data = dataset.DynamicItemDataset.from_json(path)
    data.set_output_keys(list(data.data["S_1_0"]))
    (batch,) = make_dataloader(data, batch_size=2)
    assert batch.silhouette.nan_to_num(9).tolist() == [0.5, 9]
    assert batch.is_host.nan_to_num(9).tolist() == [1, 9]


def test_speechbrain_gets_no_empty_manifest_nor_a_stale_one(
    demo_release, demo_corpus, tmp_path, caplog
):
    export(demo_release, CONFIG, tmp_path / "out", "speechbrain", demo_corpus.audio)
    row = demo_release.splits(CONFIG)["test"].iloc[0]
    audio = shutil.copytree(demo_corpus.audio / row.show / row.episode, tmp_path / "few")
    for path in audio.iterdir():
        if path.stem != row.clip_id:
            path.unlink()
    written = export(demo_release, CONFIG, tmp_path / "out", "speechbrain", audio, overwrite=True)
    assert list(written) == list((tmp_path / "out").glob("[!.]*.json"))
    assert list(written.values()) == [1]
    assert f"no {CONFIG}_train.json" in caplog.text


def test_speechbrains_recipe_finds_its_columns(demo_release, demo_corpus, tmp_path):
    dataset = pytest.importorskip("speechbrain.dataio.dataset")
    export(demo_release, CONFIG, tmp_path, "speechbrain-recipe")
    data = dataset.DynamicItemDataset.from_csv(tmp_path / f"{CONFIG}_recipe_valid.csv")
    votes = ["Prolongation", "Block", "SoundRep", "WordRep", "Interjection", "NoStutteredWords"]
    data.set_output_keys(["Show", "EpId", "ClipId", *votes])
    source = pd.read_csv(demo_corpus.labels, dtype=str, skipinitialspace=True)
    source = source.set_index(["Show", "EpId", "ClipId"])[votes]
    assert len(data) == demo_release.configs[CONFIG]["validation"]
    for show, episode, clip, *values in (item.values() for item in data):
        assert values == source.loc[show, episode, clip].tolist()


@pytest.fixture
def recipe_command(tmp_path, monkeypatch):
    """Return the export of two clips of the episode 010, whose audio is in `clips`."""
    monkeypatch.chdir(tmp_path)
    tables = write_tables(tmp_path, [("Pod", "010", "", [0, 3 * RATE, 6 * RATE])])
    build_release(tmp_path / "release", read_corpus(*tables))
    Path("clips").mkdir()
    for clip in range(2):
        soundfile.write(f"clips/Pod_010_{clip}.wav", generate_tones(3, clip), RATE)
    return ["export", "sep28k_custom", "--release", "release", "--format", "speechbrain-recipe"]


def test_speechbrains_recipe_finds_each_rows_audio_in_the_data_folder(recipe_command):
    assert main([*recipe_command, "--audio", "clips", "--out", "out"]) == 0
    rows = pd.read_csv("out/sep28k_custom_recipe_train.csv", dtype=str)
    assert len(rows) == 2
    for show, episode, clip in rows[["Show", "EpId", "ClipId"]].to_numpy():
        # The recipe's audio pipeline derives this path, and reads no path column.
        path = f"out/sep28k_clips/{show}/{int(episode)}/{show}_{int(episode)}_{clip}.wav"
        expected, _ = soundfile.read(f"clips/Pod_010_{clip}.wav")
        assert np.array_equal(soundfile.read(path)[0], expected)


def test_the_recipes_audio_is_reused_but_never_replaced(recipe_command, capsys):
    command = [*recipe_command, "--out", "out", "--overwrite", "--audio"]
    assert main([*command, "clips"]) == main([*command, "out/sep28k_clips"]) == 0
    expected = read_files("out")
    soundfile.write("clips/Pod_010_1.wav", generate_tones(3, 9), RATE)
    assert main([*command, "clips"]) == 2
    assert "Pod_10_1.wav: this file has other audio" in capsys.readouterr().err
    assert read_files("out") == expected


def test_the_recipe_format_refuses_an_episode_that_is_not_a_number(tmp_path):
    corpus = read_corpus(*write_tables(tmp_path, [("Pod", "pilot", "", [0])]))
    release = build_release(tmp_path / "release", corpus)
    with pytest.raises(InputError, match="unlike Pod_pilot_0"):
        export(release, "sep28k_custom", tmp_path / "out", "speechbrain-recipe")
