"""The folds, the task and the audit verdict that `open_protocol` gives a split."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from sep28k.corpus import read_corpus
from sep28k.errors import InputError
from sep28k.evaluation import config_protocol, make_grouped_protocol, open_protocol, score_split
from sep28k.filters import Filters
from sep28k.release import build_release
from synthetic import make_clips, make_split


def get_clip_ids(protocol, rows):
    return set(protocol.clips["clip_id"].iloc[rows])


def test_every_config_has_a_protocol_that_tests_no_clip_twice_or_in_training(demo_release):
    for config in [*demo_release.configs, "lopo_custom"]:
        protocol = config_protocol(demo_release, config)
        assert len(set(protocol.scored_indices)) == len(protocol.scored_indices) > 0
        for fold in protocol.folds:
            assert len(fold.train) and set(fold.test).isdisjoint([*fold.train, *fold.validation])


def test_a_holdout_has_the_configs_splits(demo_release):
    protocol = config_protocol(demo_release, "SEP28k-X-custom")
    (fold,) = protocol.folds
    for name, clips in demo_release.splits("sep28k_x_custom").items():
        assert get_clip_ids(protocol, getattr(fold, name)) == set(clips["clip_id"])

    (scored,) = config_protocol(demo_release, "sep28k_x_custom", split="validation").folds
    assert list(scored.test) == list(fold.validation) and not len(scored.validation)


def test_each_fold_of_a_config_is_tested_after_training_on_the_rest(demo_release):
    protocol, splits = (
        config_protocol(demo_release, "sep28k_cv5_custom"),
        demo_release.splits("sep28k_cv5_custom"),
    )
    for fold in protocol.folds:
        assert get_clip_ids(protocol, fold.test) == set(splits[fold.name]["clip_id"])
        assert len(fold.train) + len(fold.test) == len(protocol.clips)


def test_lopo_has_each_shows_config_as_a_fold(demo_release):
    protocol = config_protocol(demo_release, "lopo_custom")
    assert [fold.name for fold in protocol.folds] == sorted(set(demo_release.clips()["show"]))
    for fold in protocol.folds:
        splits = demo_release.splits(f"lopo_{fold.name}_custom")
        assert get_clip_ids(protocol, fold.train) == set(splits["train"]["clip_id"])
        assert get_clip_ids(protocol, fold.test) == set(splits["test"]["clip_id"])


def test_filters_apply_to_every_split_and_are_recorded(demo_release):
    protocol = config_protocol(demo_release, "sep28k_x_custom", Filters(max_unsure_votes=0))
    assert not protocol.clips["unsure_votes"].any()
    assert protocol.metadata["filters"] == {"max_unsure_votes": 0}


def test_what_a_release_lacks_is_named(demo_release):
    with pytest.raises(InputError, match="no configs for lopo_rebuilt; it has lopo_"):
        config_protocol(demo_release, "lopo_rebuilt")
    with pytest.raises(InputError, match="no split 'validation'"):
        config_protocol(demo_release, "sep28k_cv5_custom", split="validation")


@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(2, 6))
def test_grouped_folds_share_no_speaker_and_no_audio(seed, folds):
    random, clips = np.random.default_rng(seed), make_clips(60)
    clips["start"] = random.integers(0, 900_000, 60)
    clips["stop"] = clips["start"] + 48_000
    protocol = make_grouped_protocol(make_split(clips), folds)
    assert sorted(protocol.scored_indices) == list(range(60))
    for train, test in protocol.sklearn_splits:
        pairs = clips.iloc[train].merge(clips.iloc[test], on=["show", "episode"])
        assert set(clips["speaker"][train]).isdisjoint(clips["speaker"][test])
        assert ((pairs["start_x"] - pairs["start_y"]).abs() >= 48_000).all()


def test_clips_without_a_speaker_are_grouped_by_episode():
    clips = make_clips(12, speakers=12).assign(speaker=None)
    clips.loc[0, "speaker"] = "someone"
    assert make_split(clips).speaker_codes.tolist() == [0, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6]


@settings(max_examples=15)
@given(st.integers(0, 99))
def test_grouped_folds_keep_voice_groups_whole_and_test_no_doubtful_clip(seed):
    random, clips = np.random.default_rng(seed), make_clips(96, speakers=24)
    clips["speaker_group"] = clips["speaker"].map({f"s{n:02}": f"g{n % 3}" for n in range(9)})
    clips["speaker_doubtful"] = random.random(96) < 0.2
    protocol = make_grouped_protocol(make_split(clips), 3)
    assert sorted(protocol.scored_indices) == list(clips.index[~clips["speaker_doubtful"]])
    for train, test in ((clips.iloc[a], clips.iloc[b]) for a, b in protocol.sklearn_splits):
        assert set(train["speaker_group"].dropna()).isdisjoint(test["speaker_group"].dropna())
        assert set(train["episode"][train["speaker_doubtful"]]).isdisjoint(test["episode"])


def test_interviews_stay_whole_and_the_result_names_the_interviewer():
    clips = make_clips(60, speakers=12)
    clips = clips.assign(speaker=None, speaker_group="interview " + clips["episode"])
    protocol = make_grouped_protocol(make_split(clips), 6)
    assert [clips["episode"][fold.test].nunique() for fold in protocol.folds] == [1] * 6
    result = score_split(protocol, clips[["clip_id"]].assign(block_pred=True))
    assert result["speakers"] == 6 and "interviewer" in " ".join(result["notes"])


def make_split_table(clips, parts):
    return clips[["clip_id"]].assign(split=np.resize(parts, len(clips)))


def test_an_own_split_has_its_parts_and_the_audits_verdict(demo_release):
    clips = demo_release.clips()[:30]
    protocol = open_protocol(
        make_split_table(clips, ["Train", "dev", "test"]), release=demo_release
    )
    (fold,) = protocol.folds
    assert get_clip_ids(protocol, fold.validation) == set(clips["clip_id"][1::3])
    result = score_split(protocol, clips[["clip_id"]].assign(block_pred=True))
    assert result["clips"] == 10 and result["audit"]["verdict"].startswith("Leak: voices")


def test_own_folds_are_tested_in_turn_unless_a_test_part_stands_beside_them(demo_release):
    clips = demo_release.clips()[:30]

    def get_fold_sizes(table):
        return [
            tuple(map(len, pair))
            for pair in open_protocol(table, release=demo_release).sklearn_splits
        ]

    assert get_fold_sizes(make_split_table(clips, [1, 2, 3])) == [(20, 10)] * 3
    assert get_fold_sizes(make_split_table(clips, ["1", "2", "test"])) == [(20, 10)]
    with pytest.raises(InputError, match="only one fold"):
        get_fold_sizes(
            pd.concat([make_split_table(clips, [1, 2]), make_split_table(clips[:1], [2])])
        )


def build_test_release(directory, raters, **columns):
    return build_release(directory, read_corpus(pd.DataFrame(columns), raters=raters))


def test_clips_that_are_trained_on_or_share_audio_with_those_cannot_be_tested(tmp_path):
    starts = np.array([0, 100_000, 140_000, 300_000])
    columns = {"show": "S", "episode": "1", "start": starts, "stop": starts + 48_000}
    release = build_test_release(
        tmp_path / "r", 3, clip_id=list("abcd"), block=[3, 0, 2, 0], **columns
    )

    def open_cross_protocol(tested):
        training = pd.DataFrame({"clip_id": ["a", "b"], "split": [1, 2]})
        testing = pd.DataFrame({"clip_id": ["a", tested], "split": ["train", "test"]})
        return open_protocol(training, test=testing, release=release)

    assert [list(rows) for rows in open_cross_protocol("d").sklearn_splits[0]] == [[0, 1], [2]]
    for tested in "bc":
        with pytest.raises(InputError, match=f"share audio with them: {tested}"):
            open_cross_protocol(tested)


def test_another_release_is_tested_on_the_common_labels_by_its_own_raters(tmp_path):
    training = build_test_release(
        tmp_path / "a", 3, clip_id=["a", "b"], block=[1, 2], interjection=[3, 0]
    )
    testing = build_test_release(
        tmp_path / "b", 1, clip_id=["c", "d"], block=[1, 0], prolongation=[0, 1]
    )
    protocol = open_protocol(release=training, test_release=testing)
    assert protocol.classes == ("block",)
    assert protocol.truth[:, 0].tolist() == [False, True, True, False]
    assert not protocol.metadata["audit"]["passed"]


@pytest.mark.parametrize(
    ("config", "has_leak"),
    [
        ("sep28k_x_custom", False),
        ("sep28k_cv5_custom", True),
        ("lopo_custom", False),
        ("sep28k_custom", False),
    ],
)
def test_every_config_carries_the_audits_verdict(demo_release, config, has_leak):
    split = open_protocol(config, release=demo_release)
    result = score_split(split, split.clips[["clip_id"]].assign(block_pred=True))
    assert bool(result["audit"]["leaks"]) == has_leak
    assert result["audit"]["passed"] != has_leak


def test_the_published_split_is_marked_as_leaking(real_sources):
    assert open_protocol("sep28k_e").metadata["audit"]["verdict"].startswith("Leak")


def test_random_folds_are_redrawn_by_seed_and_others_are_not(demo_release):
    split = open_protocol("sep28k_cv5_custom", release=demo_release)
    tests = [split.redraw_folds(seed).folds[0].test.tolist() for seed in (0, 1, 2, 1)]
    assert tests[0] == split.folds[0].test.tolist()
    assert tests[0] != tests[1] != tests[2] and tests[1] == tests[3]
    assert sorted(split.redraw_folds(1).scored_indices) == list(range(len(split.clips)))
    fixed = open_protocol("lopo_custom", release=demo_release)
    assert fixed.redraw_folds(1) is fixed


@pytest.mark.parametrize("config", ["sep28k_x_custom", "lopo_custom", "sep28k_custom"])
def test_a_protocol_can_be_opened_again(demo_release, config):
    split = open_protocol(config, release=demo_release, task="binary")
    again = open_protocol(split)
    assert (again.task, again.notes, again.metadata) == (split.task, split.notes, split.metadata)
    assert [f.test.tolist() for f in again.folds] == [f.test.tolist() for f in split.folds]


def test_a_protocol_without_the_clips_of_another_task_is_not_reused_for_it(demo_release):
    split = open_protocol("sep28k_x_custom", release=demo_release, task="block")
    with pytest.raises(InputError, match="was opened for the task block"):
        open_protocol(split, task="types")
