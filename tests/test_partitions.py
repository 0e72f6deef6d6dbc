"""The recipes that assign clips to parts."""

import hashlib
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from corpora import find_overlapping_pairs
from sep28k.corpus import DYSFLUENCIES, Labels
from sep28k.partitions import (
    assign_agnostic_folds,
    derive_x2_config,
    exclusive_partitions,
    hash_names,
    make_lopo_names,
)


def make_podcasts(seed, episodes, size):
    """Return clips and labels: four shows, one guest per episode, overlaps and doubtful clips."""
    count = episodes * size
    random_columns = [hash_names(map(str, range(count)), seed * 100 + n) >> 8 for n in range(10)]
    random_columns = [numbers.astype(np.int64) for numbers in random_columns]
    episode = np.arange(count) // size
    is_host = random_columns[0] % 10 < 3
    person = np.where(is_host, episode % 4, 4 + episode % (episodes * 9 // 10 + 1))
    clips = pd.DataFrame({"show": [f"S{e % 4}" for e in episode], "episode": episode.astype(str)})
    clips["clip_id"] = clips["show"] + "_" + clips["episode"] + "_" + clips.index.astype(str)
    clips["start"] = random_columns[1] % (size * 20) * 16000
    clips["stop"] = clips["start"] + 48000
    for n, label in enumerate(DYSFLUENCIES):
        clips[f"{label}_votes"] = 3 * (random_columns[2 + n] % 100 < 3 + (person * (n + 3)) % 23)
    speakers = pd.DataFrame(
        {
            "speaker": [f"p{p}" for p in person],
            "is_host": is_host,
            "gender": np.where(person % 2, "f", "m"),
            "speaker_group": [f"g{p // 2}" if 10 <= p < 16 else None for p in person],
            "speaker_doubtful": random_columns[8] % 40 == 0,
        }
    )
    return clips, speakers


def find_overlaps_by_brute_force(clips):
    rows = list(clips[["show", "episode", "start", "stop"]].itertuples(index=False))
    return {
        (i, j)
        for (i, a), (j, b) in itertools.combinations(enumerate(rows), 2)
        if a[:2] == b[:2] and a.start < b.stop and b.start < a.stop
    }


def list_members(clips, configs):
    return {
        c: {s: sorted(clips["clip_id"].iloc[r]) for s, r in p.items()} for c, p in configs.items()
    }


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30), st.integers(1, 12)), max_size=25))
def test_overlapping_pairs_are_those_that_share_a_sample(spans):
    clips = pd.DataFrame(spans, columns=["episode", "start", "length"], dtype=int).assign(show="S")
    clips["stop"] = clips["start"] + clips["length"]
    found = [tuple(sorted(pair)) for pair in zip(*find_overlapping_pairs(clips), strict=True)]
    assert sorted(found) == sorted(find_overlaps_by_brute_force(clips))


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(1, 30), st.integers(1, 12))
def test_no_voice_group_or_sample_is_in_two_splits(seed, episodes, size):
    clips, speakers = make_podcasts(seed, episodes, size)
    speakers.loc[::11, "speaker"] = None
    overlaps = find_overlaps_by_brute_force(clips)
    for config in exclusive_partitions(clips, speakers).values():
        split = pd.concat(pd.Series(name, rows) for name, rows in config.items())
        assert split.index.is_unique
        assert split.nunique() == len(config)
        assert speakers["speaker"][split.index].notna().all()
        for column in ("speaker", "speaker_group"):
            assert (split.groupby(speakers[column]).nunique() <= 1).all()
        assert all(split[i] == split[j] for i, j in overlaps if i in split and j in split)
        assert not speakers["speaker_doubtful"][split.index[split != "train"]].any()


@pytest.fixture(scope="module")
def large_corpus():
    clips, speakers = make_podcasts(1, 240, 40)
    clips["audio_availability"] = np.where(clips["episode"].astype(int) % 7 == 0, "gone", "online")
    return clips, speakers, exclusive_partitions(clips, speakers)


def test_x_is_balanced_and_evaluates_only_online_guests(large_corpus):
    clips, speakers, configs = large_corpus
    splits = configs["sep28k_x"]
    kept = sum(map(len, splits.values()))
    assert kept >= 0.9 * len(clips)
    assert [len(rows) / kept for rows in splits.values()] == pytest.approx(
        [0.7, 0.15, 0.15], abs=0.015
    )
    for label in DYSFLUENCIES:
        assert np.ptp([(clips[f"{label}_votes"][r] >= 2).mean() for r in splits.values()]) < 0.005
    assert np.ptp([(speakers["gender"][rows] == "f").mean() for rows in splits.values()]) < 0.03
    for rows in (splits["validation"], splits["test"]):
        assert speakers["speaker"][rows].value_counts(normalize=True).max() <= 0.05
        assert not speakers["is_host"][rows].any()
        assert set(clips["audio_availability"][rows]) == {"online"}


def test_e_t_and_d_arrange_the_same_voices_as_the_paper_does(large_corpus):
    _, speakers, configs = large_corpus
    e, t, d = (
        {s: set(speakers["speaker"][r]) for s, r in configs[f"sep28k_{c}"].items()} for c in "etd"
    )
    assert e["train"] == t["test"] == d["test"] == {"p0", "p1", "p2", "p3"}
    assert e["test"] == t["train"] == d["validation"]
    assert e["validation"] == t["validation"] == d["train"]
    folds = [set(speakers["speaker"][rows]) for rows in configs["sep12k"].values()]
    assert set().union(*folds) == e["validation"] | e["test"]


def test_an_overlap_removes_the_training_clip_and_never_the_test_clip(large_corpus):
    _, speakers, configs = large_corpus
    hosts = np.flatnonzero(speakers["is_host"] & ~speakers["speaker_doubtful"])
    assert configs["sep28k_t"]["test"].tolist() == hosts.tolist()
    assert len(configs["sep28k_e"]["train"]) < len(hosts)


def test_a_host_of_two_shows_is_tested_and_a_visitor_is_not():
    clips, speakers = make_podcasts(2, 16, 20)
    speakers.loc[speakers["speaker"] == "p1", "speaker"] = "p0"
    speakers.loc[speakers["speaker"] == "p6", "speaker"] = "p3"  # S3's host visits S2.
    configs = exclusive_partitions(clips, speakers)
    voices = {c: {s: set(speakers["speaker"][r]) for s, r in p.items()} for c, p in configs.items()}
    assert "p0" in voices["lopo_s0"]["test"] & voices["lopo_s1"]["test"]
    assert "p3" in voices["lopo_s2"]["train"] - voices["lopo_s2"]["test"]


def test_membership_ignores_row_order_and_speaker_names():
    clips, speakers = make_podcasts(3, 40, 15)
    order = np.random.default_rng(0).permutation(len(clips))
    shuffled = clips.iloc[order].reset_index(drop=True)
    renamed = speakers.iloc[order].reset_index(drop=True).replace({"speaker": {"p5": "zz"}})
    assert list_members(shuffled, exclusive_partitions(shuffled, renamed)) == list_members(
        clips, exclusive_partitions(clips, speakers)
    )


def test_membership_is_the_same_on_every_machine(large_corpus):
    clips, _, configs = large_corpus
    digest = hashlib.sha256(repr(list_members(clips, configs)).encode()).hexdigest()
    assert digest[:16] == "fd6240d7bf3c8040"


def test_agnostic_folds_are_even_and_change_with_the_seed(large_corpus):
    clips = large_corpus[0]
    fold = assign_agnostic_folds(clips, 5)
    assert np.bincount(fold).tolist() == [1920] * 5
    assert np.ptp((clips["block_votes"] >= 2).groupby(fold).mean()) < 0.005
    assert 0.15 < (fold == assign_agnostic_folds(clips, 5, seed=1)).mean() < 0.25


@pytest.mark.parametrize(("shows", "configs"), [(1, 0), (50, 50), (51, 0)])
def test_lopo_configs_are_made_for_2_to_50_shows(shows, configs):
    clips = make_podcasts(4, 51, 2)[0]
    clips["show"] = "S" + (clips["episode"].astype(int) % shows).astype(str)
    created = exclusive_partitions(clips, pd.DataFrame({"speaker": clips["episode"]}))
    assert sum(name.startswith("lopo") for name in created) == configs


def test_custom_labels_are_balanced(large_corpus):
    clips, speakers, _ = large_corpus
    custom_clips = clips[["clip_id", "show", "episode", "start", "stop"]]
    custom_clips = custom_clips.assign(laugh_votes=clips["block_votes"] // 3)
    splits = exclusive_partitions(custom_clips, speakers, Labels(("laugh",), raters=1))["sep28k_x"]
    assert np.ptp([custom_clips["laugh_votes"][rows].mean() for rows in splits.values()]) < 0.005


def test_every_show_gets_its_own_safe_config_name():
    names = make_lopo_names(["HeStutters", "Café Talk", "cafe talk", "吃音"])
    assert names["HeStutters"] == "lopo_hestutters"
    assert len(set(names.values())) == 4
    assert all(name.isascii() and name.isidentifier() for name in names.values())


def test_x2_keeps_train_and_evaluates_only_confident_online_clips_of_unseen_groups():
    rows = [
        ("train", "host", None, "cluster", True, False),
        ("train", "ann", "pair", "cluster", True, True),
        ("test", "bob", "pair", "audio", False, True),  # Bob may be Ann, who is in train.
        ("test", "host", None, "audio", False, True),
        ("test", "cat", None, "audio", False, True),
        ("test", "cat", None, "cluster", False, True),
        ("test", "cat", None, "audio", True, True),
        ("test", "cat", None, "audio", False, False),
        (None, "cat", None, "audio", False, True),
        ("test", "dan", None, "audio", False, True),
        ("validation", "dan", None, "audio", False, True),
        ("validation", "eve", None, "audio", False, True),
    ]
    columns = ["part", "speaker", "speaker_group", "speaker_source", "speaker_doubtful", "online"]
    table = pd.DataFrame(rows, columns=columns).assign(clip_id=list("abcdefghijkl"))
    x_config = {p: np.flatnonzero(table["part"] == p) for p in ("train", "validation", "test")}
    x2_config = derive_x2_config(x_config, table, table["online"])
    np.testing.assert_equal(x2_config, {"train": [0, 1], "validation": [11], "test": [4]})
