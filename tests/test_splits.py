"""Configs and users' own splits, as one type."""

import pandas as pd
import pytest

from sep28k.errors import InputError
from sep28k.splits import open_split, open_splits


@pytest.fixture
def clip_ids(demo_release):
    return demo_release.clips()["clip_id"].tolist()[:4]


def get_members(split):
    return {part: clips["clip_id"].to_pylist() for part, clips in split.parts.items()}


def test_a_directory_a_list_and_a_frame_give_one_split(demo_release, clip_ids, tmp_path):
    expected = {"train": clip_ids[:2], "validation": clip_ids[2:3], "test": clip_ids[3:]}
    (tmp_path / "my_TrainSet.txt").write_text("\n".join(f"{name}.wav" for name in clip_ids[:2]))
    (tmp_path / "val.jsonl").write_text(f'{{"audio_filepath": "/x/{clip_ids[2]}.flac"}}')
    pd.DataFrame({"id": clip_ids[3:]}).to_csv(tmp_path / "test.csv.gz")
    files = sorted(tmp_path.iterdir())
    (tmp_path / "README.txt").write_text("About my split")
    frame = pd.DataFrame({"mine": ["Train", "train", "dev", "test"]}, index=clip_ids)
    for source in (tmp_path, str(tmp_path), files, frame):
        split = open_split(source, release=demo_release.directory)
        assert (get_members(split), split.is_user_defined) == (expected, True)
        assert list(split.parts) == list(expected)
    assert "README.txt" in open_split(tmp_path, release=demo_release).notes[0]


def test_several_files_of_one_part_are_joined(demo_release, clip_ids, tmp_path):
    names = ("train_block.csv", "train_fluent.csv", "test_block.csv", "test_fluent.csv")
    for name, clip_id in zip(names, clip_ids, strict=True):
        (tmp_path / name).write_text(f"{clip_id} (1).wav\n")
    split = open_split(tmp_path, release=demo_release)
    assert get_members(split) == {"train": clip_ids[:2], "test": clip_ids[2:]}
    assert sorted(file.name for file in split.files) == sorted(names)


def test_shards_with_a_split_column_are_not_taken_for_folds(demo_release, clip_ids, tmp_path):
    for name, shard in (("a.csv", clip_ids[:2]), ("b.csv", clip_ids[2:])):
        pd.DataFrame({"clip_id": shard, "split": ["train", "test"]}).to_csv(tmp_path / name)
    split = open_split(tmp_path, release=demo_release)
    assert get_members(split) == {"train": clip_ids[::2], "test": clip_ids[1::2]}


@pytest.mark.parametrize(
    ("name", "expected"),
    [("copy-numbers", {"train": 2, "test": 2}), ("file-per-class", {"train": 4, "test": 2})],
)
def test_users_directories_give_their_parts(cases, name, expected):
    parts = open_split(cases / "splits" / name).parts
    assert {part: len(clips) for part, clips in parts.items()} == expected


def test_a_clip_in_two_parts_is_one_row_of_clips(demo_release, clip_ids):
    frame = pd.DataFrame(
        {"clip_id": [*clip_ids, clip_ids[0]], "split": ["train"] * 3 + ["test"] * 2}
    )
    split = open_split(frame, release=demo_release)
    assert split.clips["clip_id"].tolist() == clip_ids
    assert (split.train.tolist(), split.test.tolist()) == ([0, 1, 2], [3, 0])
    assert (
        split.stack_parts()[["clip_id", "split"]].to_numpy().tolist() == frame.to_numpy().tolist()
    )


def test_two_columns_of_parts_need_the_column_option(demo_release, clip_ids):
    frame = pd.DataFrame({"clip_id": clip_ids[:2], "e": ["train", "test"], "t": ["test", "train"]})
    with pytest.raises(InputError, match="e, t all hold splits"):
        open_split(frame, release=demo_release)
    assert get_members(open_split(frame, release=demo_release, column="T"))["test"] == clip_ids[:1]


def test_a_config_name_takes_precedence_over_a_directory(demo_release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sep28k_x_custom").mkdir()
    assert not open_split("sep28k_x_custom", release=demo_release).is_user_defined
    with pytest.raises(InputError, match="Did you mean sep28k_x_custom"):
        open_split("sep28k_x", release=demo_release)


def test_lopo_is_a_split_for_each_show(demo_release):
    for show, split in open_splits("LOPO-custom", release=demo_release).items():
        assert set(split.parts["test"]["show"].to_pylist()) == {show}
    with pytest.raises(InputError, match="name one of lopo_"):
        open_split("lopo_custom", release=demo_release)


def test_filters_are_taken_by_name(demo_release):
    with pytest.raises(InputError, match="Did you mean max_music_votes"):
        open_split(release=demo_release, filters={"max_music": 0})
    split = open_split(release=demo_release, filters={"max_music_votes": 0})
    assert split.filters.to_dict() == {"max_music_votes": 0}
    assert split.stack_parts()["music_votes"].max() == 0


def test_fold_numbers_are_read_in_any_notation_and_other_values_are_refused(demo_release, clip_ids):
    frame = pd.DataFrame({"clip_id": clip_ids, "fold": ["1", "1.0e+00", "02", "test"]})
    expected = {"fold_1": clip_ids[:2], "fold_2": clip_ids[2:3], "test": clip_ids[3:]}
    assert get_members(open_split(frame, release=demo_release)) == expected
    with pytest.raises(InputError, match="'#REF!' is not a fold's number"):
        open_split(frame.replace("02", "#REF!"), release=demo_release)
