"""`load`'s filters and audio column, and the builder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import soundfile

import sep28k
import sep28k_speakers
from corpora import write_corpus
from sep28k.dataset import embed_audio
from sep28k.errors import InputError
from sep28k.release import build_release
from sep28k.speakers import Speakers

CONFIG = "sep28k_x_custom"


@pytest.fixture(scope="module")
def audio_dataset(demo_release, demo_corpus):
    return sep28k_speakers.load(CONFIG, audio=demo_corpus.audio, release=demo_release.directory)


@pytest.fixture
def small_release(tmp_path):
    rows = [
        {"Show": "S", "EpId": 1, "ClipId": n, "Music": n, "Block": 3 * (n == 0)} for n in range(4)
    ]
    corpus = write_corpus(tmp_path, rows)
    table = corpus.clips[["clip_id"]].assign(speaker="a", silhouette=[0.1, 0.2, 0.9, None])
    return build_release(tmp_path / "release", corpus, Speakers(table)).directory


def read_source_audio(demo_corpus, row):
    path = demo_corpus.audio / row["show"] / row["episode"] / f"{row['clip_id']}.wav"
    return soundfile.read(path, dtype="float32")[0]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, [0, 1, 2, 3]),
        ({"min_silhouette": 0.2}, [1, 2, 3]),
        ({"min_silhouette": 0.2, "drop_nulls": True}, [1, 2]),
        ({"min_silhouette": 0.2, "max_music_votes": 1}, [1]),
        ({"min_silhouette": 1, "drop_nulls": True}, []),
    ],
)
def test_bounds_are_inclusive_and_nulls_pass(small_release, filters, expected):
    rows = sep28k_speakers.load(release=small_release, split="train", **filters)
    assert list(rows["music_votes"]) == expected


def test_filters_that_keep_no_clip_give_an_empty_dataset_with_audio(small_release, demo_corpus):
    filters = {"min_silhouette": 1, "drop_nulls": True}
    rows = sep28k.load(release=small_release, audio=demo_corpus.audio, task="types", **filters)[
        "train"
    ]
    assert (len(rows), rows.column_names[-2:]) == (0, ["labels", "audio"])


def test_a_filter_logs_what_it_kept_and_how_rates_moved(small_release, caplog):
    sep28k_speakers.load(release=small_release, max_music_votes=1)
    assert "keep 2 of 4 clips in train: block 25.0% -> 50.0%" in caplog.text


def test_invalid_arguments_raise_errors_with_a_hint(demo_release):
    for arguments, message in [
        ({"config": "sep28k_x"}, "Did you mean sep28k_x_custom"),
        ({"split": "dev"}, "no split 'dev'"),
        ({"min_speaker_confidence": 90}, "from 0 to 1"),
    ]:
        with pytest.raises(InputError, match=message):
            sep28k_speakers.load(release=demo_release.directory, **arguments)


def test_each_row_has_the_samples_of_its_clip(audio_dataset, demo_corpus, demo_release):
    assert audio_dataset.num_rows == demo_release.configs[CONFIG]
    for row in audio_dataset["test"]:
        assert row["audio"]["sampling_rate"] == 16000
        assert np.array_equal(row["audio"]["array"], read_source_audio(demo_corpus, row))


def test_partial_audio_empties_splits_and_is_counted_once(
    audio_dataset, demo_release, tmp_path, caplog
):
    shutil.copy(audio_dataset["test"][0]["audio"]["path"], tmp_path)
    loaded = sep28k_speakers.load(CONFIG, audio=tmp_path, release=demo_release.directory)
    assert loaded.num_rows == {"train": 0, "validation": 0, "test": 1}
    assert loaded["train"].features == loaded["test"].features
    assert loaded.map(lambda row: {"n": len(row["audio"]["array"])})["test"]["n"][0] == 48000
    assert [f"1 of {sum(audio_dataset.num_rows.values())} clips" in m for m in caplog.messages] == [
        True
    ]


def test_map_and_filter_see_and_keep_the_samples(audio_dataset, demo_corpus):
    def halve_amplitude(row):
        return {"audio": {**row["audio"], "array": row["audio"]["array"] / 2}}

    rows = (
        audio_dataset["test"]
        .filter(lambda row: row["audio"]["array"].std() > 0)
        .map(halve_amplitude)
    )
    rows = rows.map(lambda batch: {"n": [len(a["array"]) for a in batch["audio"]]}, batched=True)
    assert set(rows["n"]) == {48000}
    assert np.array_equal(rows[3]["audio"]["array"], read_source_audio(demo_corpus, rows[3]) / 2)


def test_a_cached_map_is_not_reused_after_the_audio_changes(small_release, tmp_path):
    for level in (0.25, 0.5):
        soundfile.write(tmp_path / "S_1_0.wav", np.full(48000, level), 16000)
        rows = sep28k_speakers.load(release=small_release, audio=tmp_path, split="train")
        assert rows.map(lambda row: {"peak": row["audio"]["array"].max()})["peak"][0] == level


def test_a_saved_dataset_contains_its_audio(demo_corpus, demo_release, tmp_path):
    shutil.copytree(demo_corpus.audio / "SyntheticA" / "0", tmp_path / "audio")
    loaded = sep28k_speakers.load(CONFIG, audio=tmp_path / "audio", release=demo_release.directory)
    loaded.save_to_disk(tmp_path / "saved")
    shutil.rmtree(tmp_path / "audio")
    restored = datasets.load_from_disk(tmp_path / "saved")
    assert restored.num_rows == loaded.num_rows
    assert np.array_equal(
        restored["train"][1]["audio"]["array"], read_source_audio(demo_corpus, restored["train"][1])
    )


def test_audio_can_be_cast_to_another_rate(audio_dataset):
    rows = audio_dataset["test"].cast_column("audio", sep28k_speakers.ClipAudio(sampling_rate=8000))
    assert rows[0]["audio"]["array"].shape == (24000,)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_dataloader_with_workers_batches_the_audio(audio_dataset, demo_corpus, start_method):
    torch = pytest.importorskip("torch")
    rows = audio_dataset["test"].with_format("torch", columns=["audio", "block"])
    loader = torch.utils.data.DataLoader(
        rows, 8, num_workers=1, multiprocessing_context=start_method
    )
    waves = torch.cat([batch["audio"]["array"] for batch in loader])
    assert np.array_equal(
        waves, [read_source_audio(demo_corpus, row) for row in audio_dataset["test"]]
    )


def test_the_builder_serves_a_release_and_follows_its_rebuilds(tmp_path):
    for votes in (2, 3):
        corpus = write_corpus(tmp_path, [{"Show": "S", "EpId": 1, "ClipId": 0, "Block": votes}])
        release = build_release(tmp_path / "release", corpus)
        builder = sep28k_speakers.Sep28kSpeakers(
            config_name="sep28k_custom", release=str(release.directory)
        )
        builder.download_and_prepare()
        rows = builder.as_dataset()["train"].to_pandas()
        assert rows["block_votes"].tolist() == [votes]
        pd.testing.assert_index_equal(rows.columns, release.clips().columns)


@pytest.mark.parametrize("format_", [None, "torch"])
def test_collate_batches_nulls_and_uneven_clips(small_release, tmp_path, format_):
    torch = pytest.importorskip("torch")
    for clip, length in ((2, 48000), (3, 49000)):
        soundfile.write(tmp_path / f"S_1_{clip}.wav", np.full(length, 0.5), 16000)
    rows = sep28k_speakers.load(release=small_release, audio=tmp_path, split="train")
    loader = torch.utils.data.DataLoader(
        rows.with_format(format_), 2, collate_fn=sep28k_speakers.collate
    )
    (batch,) = loader
    assert batch["audio"]["length"].tolist() == [48000, 49000]
    assert batch["audio"]["array"][:, -1].tolist() == [0, 0.5]
    assert batch["music_votes"].tolist() == [2, 3]
    assert batch["silhouette"].isnan().tolist() == [False, True]
    assert batch["gender"] == batch["is_host"] == [None, None]


def test_a_saved_or_parquet_copy_opens_as_stock_audio_without_this_package(audio_dataset, tmp_path):
    rows = audio_dataset["test"].select([2, 0])
    rows.save_to_disk(tmp_path / "saved")
    rows.to_parquet(tmp_path / "paths.parquet")
    embed_audio(rows).to_parquet(tmp_path / "whole.parquet")
    script = """
import datasets, sys
copies = [datasets.Dataset.from_parquet(f"{name}.parquet") for name in ("paths", "whole")]
for rows in (*copies, datasets.load_from_disk("saved")):
    assert type(rows.features["audio"]) is datasets.Audio and "sep28k" not in sys.modules
    print(len(rows.with_format("arrow")["audio"][0]["bytes"].as_py() or ""))
"""
    sizes = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split()
    size = Path(rows[0]["audio"]["path"]).stat().st_size
    assert list(map(int, sizes)) == [0, size, size]
    restored = datasets.Dataset.from_parquet(str(tmp_path / "whole.parquet"))
    assert np.array_equal(restored[0]["audio"]["array"], rows[0]["audio"]["array"])


def test_foreign_audio_stays_stock_and_the_type_name_of_version_1_0_opens():
    stored = {"theirs": {"_type": "Audio", "sampling_rate": 8000}, "old": {"_type": "ClipAudio"}}
    features = datasets.Features.from_dict(stored)
    assert features["theirs"] == datasets.Audio(sampling_rate=8000)
    assert type(features["old"]) is sep28k_speakers.ClipAudio


def test_audio_has_the_methods_of_a_stock_decoder(audio_dataset, demo_corpus):
    pytest.importorskip("torch")
    row = audio_dataset["test"][0]
    samples = row["audio"].get_all_samples()
    assert (samples.sample_rate, samples.duration_seconds) == (16000, 3)
    assert np.array_equal(samples.data, read_source_audio(demo_corpus, row)[None])
    second = row["audio"].get_samples_played_in_range(1, 2)
    assert np.array_equal(second.data, samples.data[:, 16000:32000])


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="lists open files through /proc")
def test_no_file_is_open_when_it_is_renamed(small_release, fresh_home, monkeypatch):
    renamed, rename = [], Path.replace

    def rename_unless_open(source, target):
        open_paths = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
        assert not open_paths & {os.path.realpath(source), os.path.realpath(target)}
        renamed.append(target)
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", rename_unless_open)
    loads = [sep28k.load(release=small_release, split="train") for _ in range(2)]
    assert [[file["filename"] for file in rows.cache_files] for rows in loads] == [
        [str(path) for path in renamed]
    ] * 2


def test_audio_may_be_in_several_directories(small_release, tmp_path):
    for clip, name in enumerate(["first", "second"]):
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / f"S_1_{clip}.wav", np.full(48000, 0.25 + clip / 4), 16000)
    directories = [tmp_path / "first", str(tmp_path / "second")]
    rows = sep28k.load(release=small_release, audio=directories, split="train")
    assert [row["audio"]["array"][0] for row in rows] == [0.25, 0.5]


def test_an_iterable_dataset_decodes_audio_with_the_caching_argument(audio_dataset, demo_corpus):
    rows = audio_dataset["test"]
    expected = read_source_audio(demo_corpus, rows[0])
    assert np.array_equal(next(iter(rows.to_iterable_dataset()))["audio"]["array"], expected)
    encoded = rows.with_format("arrow")[0].to_pylist()[0]
    decoded = rows.features.decode_example(encoded, caching="simplecache")
    assert np.array_equal(decoded["audio"]["array"], expected)


def test_only_sep28k_speakers_registers_on_import_and_an_earlier_registration_is_kept(
    audio_dataset, tmp_path
):
    audio_dataset["test"].select([0]).save_to_disk(tmp_path / "saved")
    script = """
import dataclasses, datasets
from datasets.features import features
import sep28k.dataset.audio_column
assert features._FEATURE_TYPES["Audio"] is datasets.Audio

@dataclasses.dataclass
class OtherAudio(datasets.Audio):
    codec: str = ""

features.register_feature(OtherAudio, "Audio")
import sep28k_speakers
stored = {"audio": {"_type": "Audio", "codec": "opus"}}
assert datasets.Features.from_dict(stored)["audio"] == OtherAudio(codec="opus")
print(len(datasets.load_from_disk("saved")[0]["audio"]["array"]))
"""
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) == 48000


def test_the_builder_uses_the_default_config_of_a_local_release(demo_release):
    builder = sep28k_speakers.Sep28kSpeakers(release=str(demo_release.directory))
    assert builder.config.name == CONFIG
