"""Building a release, and what stock `datasets` makes of it."""

import json
import os
import random
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import datasets
import pandas as pd
import pytest

from corpora import write_corpus
from sep28k.cli import main
from sep28k.corpus import read_corpus
from sep28k.errors import InputError
from sep28k.release import build_release, open_release
from sep28k.speakers import Speakers, read_speakers, write_speakers

TABLE_FILENAME = "data/sep28k_custom/train.parquet"


def write_small_corpus(directory, block=0):
    return write_corpus(
        directory, [{"Show": "S", "EpId": 1, "ClipId": n, "Block": block} for n in range(3)]
    )


def verify_files(release):
    assert all(map(release.read_file, release.manifest["files"]))


def get_build_command(demo_corpus, out):
    tables = ["--labels", demo_corpus.labels, "--speakers", demo_corpus.truth]
    return [sys.executable, "-m", "sep28k", "build", "--out", out, *tables]


def test_stock_load_dataset_works_without_this_package(demo_release):
    script = f"""
import sys
sys.modules["sep28k"] = sys.modules["sep28k_speakers"] = None
from datasets import load_dataset
print(list(load_dataset({str(demo_release.directory)!r}).num_rows.values()))"""
    output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert json.loads(output.stdout) == list(demo_release.configs["sep28k_x_custom"].values())


def test_stock_load_dataset_can_filter_select_columns_and_stream(demo_release, demo_corpus):
    directory, votes = str(demo_release.directory), pd.read_csv(demo_corpus.labels)["Block"]
    blocks = datasets.load_dataset(directory, "sep28k_custom", filters=[("block", "==", True)])
    assert len(blocks["train"]) == (votes >= 2).sum()
    stream = datasets.load_dataset(directory, "sep28k_custom", streaming=True)["train"]
    assert [row["block_votes"] for row in stream] == votes.tolist()
    selected = datasets.load_dataset(directory, "sep12k_custom", columns=["clip_id", "speaker"])
    assert selected.column_names == {f"fold_{n}": ["clip_id", "speaker"] for n in range(5)}


def test_a_rebuild_is_never_served_stale(tmp_path):
    for votes in (0, 3):
        build_release(tmp_path / "out", write_small_corpus(tmp_path, votes))
        rows = datasets.load_dataset(str(tmp_path / "out"), "sep28k_custom")["train"]
        assert list(rows["block_votes"]) == [votes] * 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["labels.csv", "out"]


def test_a_local_release_is_marked_in_its_version_configs_and_card(demo_release):
    assert "+synthetic." in demo_release.version
    assert all(name.endswith("_custom") for name in demo_release.configs)
    assert "not the official release" not in (card := demo_release.read_file("README.md").decode())
    assert "**Synthetic.**" in card


@pytest.mark.parametrize(
    "name", ["notes.txt", "data/mine.parquet", ".git/HEAD", "README.md", TABLE_FILENAME]
)
def test_an_added_or_edited_file_stops_a_rebuild_without_overwrite(tmp_path, name):
    corpus, out = write_small_corpus(tmp_path), tmp_path / "out"
    build_release(out, corpus)
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name}.*--overwrite"):
        build_release(out, corpus)
    assert (out / name).read_text() == "mine"


def test_a_directory_that_is_not_a_release_is_not_modified(tmp_path):
    corpus, out = write_small_corpus(tmp_path), tmp_path / "out"
    out.mkdir()
    (out / "manifest.json").write_text("[]")
    for path in (out, out / "manifest.json", "-"):
        with pytest.raises(InputError, match=r"already exists|is a file|standard output"):
            build_release(path, corpus)
    assert (out / "manifest.json").read_text() == "[]"


@pytest.mark.parametrize("role", ["corpus", "speakers", "corrections"])
def test_an_input_that_is_part_of_the_old_release_is_never_replaced(tmp_path, role):
    old = build_release(tmp_path / "out", write_small_corpus(tmp_path))
    source = (
        read_corpus(old.directory / TABLE_FILENAME)
        if role == "corpus"
        else old.directory / TABLE_FILENAME
    )
    with pytest.raises(InputError, match="this input is inside"):
        build_release(
            old.directory,
            overwrite=True,
            **{"corpus": write_small_corpus(tmp_path, 3), role: source},
        )
    verify_files(old)


def test_a_damaged_file_is_detected_and_a_rebuild_restores_it(tmp_path):
    release = build_release(tmp_path / "out", write_small_corpus(tmp_path))
    (release.directory / TABLE_FILENAME).write_bytes(b"oops")
    with pytest.raises(InputError, match=r"train\.parquet: has changed"):
        release.splits()
    (release.directory / TABLE_FILENAME).unlink()
    assert len(build_release(tmp_path / "out", write_small_corpus(tmp_path)).splits()["train"]) == 3


def test_a_rebuild_does_not_call_is_mount_which_windows_lacks(tmp_path, monkeypatch):
    def raise_not_implemented(path):
        raise NotImplementedError("Path.is_mount() is raise_not_implemented on this system")

    monkeypatch.setattr(Path, "is_mount", raise_not_implemented)
    for votes in (0, 3):
        release = build_release(tmp_path / "out", write_small_corpus(tmp_path, votes))
    assert release.clips()["block"].all()


def test_a_release_of_format_1_has_nulls_in_the_columns_that_it_lacks(demo_release):
    release = open_release(Path(__file__).parent / "stored/format-1/release")
    assert release.read_part("sep28k_custom", "train").schema == demo_release.schema
    added = ["speaker_group", "speaker_doubtful", "published_silhouette", "in_online_subset"]
    assert release.clips()[added].isna().all(axis=None)
    column = release.read_part("sep28k_custom", "train", ["speaker_group"])
    assert column.to_pydict() == {"speaker_group": [None] * 3}


def test_a_partial_speaker_table_needs_only_listed(tmp_path):
    corpus = read_corpus(pd.DataFrame({"clip_id": list("abcde"), "speaker": "Ann"}))
    partial = pd.DataFrame({"clip_id": ["a"], "speaker": ["Bo"]})
    with pytest.raises(InputError, match=r"4 of the 5 clips .* --corrections.* --only-listed"):
        build_release(tmp_path / "out", corpus, partial)
    release = build_release(tmp_path / "out", corpus, partial, only_listed=True)
    assert release.clips()["speaker"].tolist() == ["Bo", *[pd.NA] * 4]


def test_nan_is_a_speaker_name_and_na_is_a_null_group(tmp_path):
    (tmp_path / "s.csv").write_text(
        '"","clip_id","speaker","speaker_group"\n"1","S_1_0","Nan",NA\n"2","S_1_1","Bo",NA\n'
    )
    table = read_speakers(tmp_path / "s.csv", write_small_corpus(tmp_path).clips).table
    assert table["speaker"].tolist() == ["Nan", "Bo"]
    assert table["speaker_group"].isna().all()


def test_a_speaker_file_is_replaced_only_with_overwrite_and_never_from_itself(tmp_path):
    clips, path = write_small_corpus(tmp_path).clips, tmp_path / "s.parquet"
    speakers = Speakers(pd.DataFrame({"clip_id": ["S_1_0"], "speaker": ["Ann"]}))
    write_speakers(speakers, str(path))
    with pytest.raises(InputError, match="already exists"):
        write_speakers(speakers, path)
    write_speakers(speakers, path, overwrite=True)
    with pytest.raises(InputError, match="is an input"):
        write_speakers(read_speakers(path, clips), path, overwrite=True)


def test_markup_in_user_text_is_escaped_in_the_card(tmp_path):
    corpus = write_small_corpus(tmp_path)
    table = pd.DataFrame({"clip_id": ["S_1_0"], "speaker": ["a"]})
    speakers = Speakers(table, {"method": "<script>x</script> [a](http://b) | {{ 1 }}\n# c"})
    card = build_release(tmp_path / "out", corpus, speakers).read_file("README.md").decode()
    assert "not the official release" in card
    assert not any(markup in card for markup in ("<script", "[a]", "http://b", "\n# c"))


def test_a_killed_build_leaves_a_whole_release_and_the_next_run_finishes(demo_corpus, tmp_path):
    command, staging = (
        get_build_command(demo_corpus, tmp_path / "out"),
        tmp_path / ".out.sep28k-build",
    )
    subprocess.run(command, check=True)
    expected_manifest = (tmp_path / "out/manifest.json").read_bytes()
    for delay in random.Random(0).sample(range(80), 2):
        shutil.rmtree(staging, ignore_errors=True)
        with subprocess.Popen(command) as process:
            while process.poll() is None and not staging.exists():
                time.sleep(0.001)
            time.sleep(delay / 1000)
            process.kill()
        if (tmp_path / "out").exists():
            verify_files(open_release(tmp_path / "out"))
    subprocess.run(command, check=True)
    assert (tmp_path / "out/manifest.json").read_bytes() == expected_manifest
    assert os.listdir(tmp_path) == ["out"]  # noqa: PTH208


def test_a_full_disk_keeps_the_old_release(demo_corpus, tmp_path):
    old = build_release(tmp_path / "out", write_small_corpus(tmp_path))
    process = subprocess.run(
        get_build_command(demo_corpus, tmp_path / "out"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 2
    assert str(tmp_path / "out") in process.stderr
    assert "Traceback" not in process.stderr
    verify_files(old)


def test_a_speaker_file_reads_back_from_parquet_and_from_a_spreadsheet(tmp_path):
    clips = write_small_corpus(tmp_path).clips
    (tmp_path / "s.csv").write_text(
        "Clip ID;Speaker;Is Host;Gender;speaker_confidence\n"
        "clips/s_01_0.wav;Ann;TRUE;Female;0,9\nS_1_1;007;no;;\nS_1_2;ANN;;;\n"
    )
    speakers = read_speakers(tmp_path / "s.csv", clips)
    assert speakers.table.iloc[0, :4].tolist() == ["S_1_0", "Ann", True, "f"]
    assert speakers.table["speaker"].tolist() == ["Ann", "007", "Ann"]
    write_speakers(Speakers(speakers.table, {"method": "mine"}), tmp_path / "s.parquet")
    restored = read_speakers(tmp_path / "s.parquet", clips)
    pd.testing.assert_frame_equal(restored.table, speakers.table)
    assert restored.provenance["method"] == "mine"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("S_1_9,a,1", "row 2: clip 'S_1_9' is not in the corpus"),
        ("S_1_0,a,1\nS_1_0,b,1", "row 3: clip 'S_1_0' occurs twice"),
        ("S_1_0,a,90", "row 2: speaker_confidence '90' is not from 0 to 1"),
        ("S_1_0,,1", "no row has a speaker"),
    ],
)
def test_an_invalid_speaker_file_stops_the_build(tmp_path, capsys, rows, message):
    write_small_corpus(tmp_path)
    (tmp_path / "s.csv").write_text(f"clip_id,speaker,speaker_confidence\n{rows}\n")
    tables = ["--labels", str(tmp_path / "labels.csv"), "--speakers", str(tmp_path / "s.csv")]
    assert main(["build", "--out", str(tmp_path / "out"), *tables]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_overwrite_replaces_the_release_files_and_keeps_all_others(tmp_path):
    out = tmp_path / "out"
    build_release(out, read_corpus(pd.DataFrame({"clip_id": list("abcde"), "block": 0})))
    obsolete = out / "data/sep28k_cv5_custom/fold_0.parquet"
    assert obsolete.exists()
    for name in ("README.md", "notes.txt", "data/mine.parquet"):
        (out / name).write_text("mine")
    write_small_corpus(tmp_path, 3)
    assert main(["build", f"--out={out}", f"--labels={tmp_path}/labels.csv", "--overwrite"]) == 0
    verify_files(release := open_release(out))
    assert release.clips()["block"].tolist() == [True] * 3
    assert (out / "notes.txt").read_text() == (out / "data/mine.parquet").read_text() == "mine"
    assert not obsolete.exists()


def test_the_card_gives_the_share_of_clips_whose_voice_is_in_training(tmp_path):
    columns = {"clip_id": list("abcdef"), "speaker": ["x", "y", "x", "z", "z", "z"], "block": 0}
    corpus = read_corpus(pd.DataFrame(columns | {"split": ["train"] * 2 + ["test"] * 4}))
    card = build_release(tmp_path / "out", corpus).read_file("README.md").decode()
    assert "| `split_custom` | train | 2 | 2 | - |" in card
    assert "| `split_custom` | test | 4 | 2 | 25.0% |" in card
