"""The official release, built from the real label files."""

import datasets
import numpy as np
import pandas as pd
import pytest

import sep28k_speakers
from corpora import find_overlapping_pairs
from sep28k.audit import audit
from sep28k.corpus import DYSFLUENCIES
from sep28k.release import (
    build_release,
    load_frozen_configs,
    load_previous_speakers,
    load_shipped_speakers,
    open_release,
    read_official_configs,
)
from sep28k.release.columns import add_derived_columns
from sep28k.release.recording import compute_frozen_configs
from sep28k.speakers import label_embeddings

CONFIGS_OF_1_1_0 = [name for name in read_official_configs() if name.endswith(("_x", "_rebuilt"))]


@pytest.fixture
def release(real_sources):
    return open_release()


@pytest.fixture(scope="module")
def upstream(real_data):
    table = pd.read_csv(real_data / "labels/SEP-28k-Extended_clips.csv")
    return table.set_index(
        table["Show"] + "_" + table["EpId"].astype(str) + "_" + table["ClipId"].astype(str)
    )


def stack_parts(release, config):
    parts = release.splits(config).items()
    return pd.concat([clips.assign(split=part) for part, clips in parts], ignore_index=True)


def test_the_shipped_files_cover_every_clip_and_config():
    speakers = load_shipped_speakers()
    assert speakers.table["clip_id"].nunique() == speakers.table["speaker"].count() == 28177
    assert speakers.provenance["encoder"].startswith("GE2E")
    assert len(CONFIGS_OF_1_1_0) == 13
    assert set(sep28k_speakers.Sep28kSpeakers.builder_configs) == set(read_official_configs())


def test_the_build_has_the_recorded_counts_and_hashes(release):
    assert release.manifest["configs"] == read_official_configs()
    assert (release.version, release.default_config) == ("1.2.0", "sep28k_x2")


def test_the_frozen_configs_are_what_the_recipes_make(real_corpus):
    clips = add_derived_columns(real_corpus).query("not supplement")
    np.testing.assert_equal(load_frozen_configs(clips), compute_frozen_configs(clips))


@pytest.mark.parametrize("letter", "ETD")
def test_published_splits_have_exactly_the_published_clips(release, upstream, letter):
    parts, published = release.splits(f"SEP28k-{letter}"), upstream[f"SEP28k-{letter}"]
    for part, upstream_name in (("train", "train"), ("validation", "dev"), ("test", "test")):
        assert list(parts[part]["clip_id"]) == list(upstream.index[published == upstream_name])


def test_published_values_are_unchanged(release, upstream):
    clips = release.read_main_clips()
    assert clips["published_speaker"].fillna("").tolist() == upstream["speaker"].fillna("").tolist()
    np.testing.assert_array_equal(clips["published_silhouette"], upstream["clip_silhouette_score"])
    assert clips["sound_repetition"].tolist() == (upstream["SoundRep"] >= 2).tolist()


def test_the_clustering_metrics_are_those_of_the_shipped_labels(release):
    clips = release.read_main_clips()
    expected = load_shipped_speakers().table.set_index("clip_id").loc[clips["clip_id"]]
    for name in ("silhouette", "episode_silhouette", "episode_variance_ratio"):
        np.testing.assert_array_equal(clips[name], expected[name])


def test_the_online_subset_is_the_online_reference_audio(release, real_data):
    reference, clips = pd.read_csv(real_data / "reference_audio.csv.gz"), release.clips()
    assert clips["in_online_subset"].value_counts().to_dict() == {True: 20856, False: 11465}
    online_ids = set(clips["clip_id"][clips["in_online_subset"]])
    assert online_ids == set(reference["clip_id"][reference["online"] == 1])


def test_stock_load_dataset_gives_the_published_sizes_and_the_default_config(release):
    loaded = datasets.load_dataset(str(release.directory), "sep28k_e")
    assert loaded.num_rows == {"train": 15213, "validation": 6402, "test": 6562}
    assert datasets.load_dataset(str(release.directory)).num_rows == release.configs["sep28k_x2"]


def test_load_builds_on_first_use_and_then_needs_no_sources(real_sources, fresh_home, monkeypatch):
    assert sep28k_speakers.load("fluencybank")["train"][0]["episode"] == "010"
    monkeypatch.setenv("SEP28K_SOURCES", str(fresh_home / "nowhere"))
    assert sep28k_speakers.load().num_rows == read_official_configs()["sep28k_x2"]["splits"]


def test_the_papers_figures_follow_from_the_published_labels(release):
    result = audit("sep28k_e", release=release)
    dominance = result["corpus"]["dominance"]["published"]
    assert round(result["corpus"]["published_quality"]["mean_silhouette"], 2) == 0.46
    assert (dominance["episodes_over_90"], dominance["episodes_over_80"]) == (42, 92)
    assert result["shared_audio"]["pairs"] == 1512
    assert result["shared_audio"]["clips"]["test"]["train"] == 548


def test_sep12k_has_all_its_clips_and_no_published_speaker_in_two_folds(release, upstream):
    clips = stack_parts(release, "sep12k")
    assert sorted(clips["clip_id"]) == sorted(upstream.index[upstream["SEP12k"].notna()])
    assert clips.groupby("published_speaker")["split"].nunique().max() == 1
    assert clips.groupby(["show", "episode"])["split"].nunique().max() == 1


@pytest.mark.parametrize("config", CONFIGS_OF_1_1_0)
def test_the_configs_of_1_1_0_share_no_audio_and_no_speaker_of_that_version(release, config):
    clips = stack_parts(release, config)
    labels = load_previous_speakers().table.set_index("clip_id").loc[clips["clip_id"]]
    for key in ("speaker", "speaker_group"):
        assert clips["split"].groupby(labels[key].array).nunique().max() == 1
    first, second = find_overlapping_pairs(clips)
    assert (clips["split"].array[first] == clips["split"].array[second]).all()


def test_x_is_balanced_and_evaluates_only_small_guests_by_the_labels_of_1_1_0(release):
    clips = stack_parts(release, "sep28k_x").set_index("clip_id")
    clips.update(load_previous_speakers().table.set_index("clip_id")[["speaker", "is_host"]])
    assert len(clips) >= 0.9 * 28177
    shares = clips["split"].value_counts(normalize=True)
    assert shares.tolist() == pytest.approx([0.7, 0.15, 0.15], abs=0.035)
    assert np.ptp(clips.groupby("split")[list(DYSFLUENCIES)].mean().to_numpy(), 0).max() <= 0.005
    for _, part in clips.query("split != 'train'").groupby("split"):
        assert part["speaker"].value_counts(normalize=True).max() <= 0.05
        assert not part["is_host"].any() and not part["audio_availability"].eq("gone").any()


def test_x2_has_the_training_clips_of_x_and_its_safe_evaluation_clips(release):
    clips = stack_parts(release, "sep28k_x")
    is_safe = clips["in_online_subset"] & clips["speaker_source"].eq("audio")
    is_safe &= ~clips["speaker_doubtful"]
    is_safe &= clips.groupby("speaker_group")["split"].transform("nunique") == 1
    expected = clips[is_safe | clips["split"].eq("train")].reset_index(drop=True)
    assert stack_parts(release, "sep28k_x2").equals(expected)
    assert audit("sep28k_x2", release=release)["leaks"] == []


def test_the_card_gives_each_configs_leak(release):
    card, parts = release.read_file("README.md").decode(), release.splits("sep28k_x")
    leak = parts["test"]["speaker"].isin(parts["train"]["speaker"]).mean()
    speaker_count = parts["test"]["speaker"].nunique()
    assert f"| `sep28k_x` | test | 3,469 | {speaker_count} | {leak:.1%} (" in card
    assert "The labels of StrongVoices rest on the audio of only" in card
    assert "## Reference results" in card


def test_fluencybank_is_split_and_grouped_by_interview(release):
    parts = release.splits("fluencybank_split")
    assert [len(clips) for clips in parts.values()] == [2495, 864, 785]
    assert [clips["speaker_group"].nunique() for clips in parts.values()] == [20, 7, 6]
    assert set(parts["test"]["episode"]) == {"046", "093", "099", "132", "147", "178"}


def test_a_build_from_the_papers_method_is_marked_and_keeps_official_membership(
    real_corpus, real_data, tmp_path
):
    vectors = np.load(real_data / "clips_ecapa.npz")
    clip_ids = vectors["clip_id"]
    speakers = label_embeddings(real_corpus, clip_ids, vectors["embedding"], method="paper")
    local = build_release(tmp_path / "release", real_corpus, speakers)
    assert "+custom." in local.version and local.default_config == "sep28k_x_custom"
    for name, entry in read_official_configs().items():
        assert local.manifest["configs"][name]["membership_sha256"] == entry["membership_sha256"]
    assert set(stack_parts(local, "sep28k_e_custom")["clip_id"]) <= set(clip_ids)
    assert audit("sep28k_e_custom", release=local)["leaks"] == []
