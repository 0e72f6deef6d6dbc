"""Corrections change the listed clips' labels, and only ever remove clips from a split."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from sep28k.cli import main
from sep28k.errors import InputError
from sep28k.partitions import find_similar_voice_clips
from sep28k.release import load_previous_speakers, load_shipped_speakers, open_release
from sep28k.release.corrections import apply_corrections
from sep28k.speakers import Speakers, write_speakers

#: Voice, episode, split and number of clips. A clip is named after its voice, as `ann_0`.
VOICES = [
    ("Pat Host", 1, "train", 12),
    ("ann", 1, "train", 5),
    ("bob", 2, "test", 3),
    ("cat", 3, "test", 7),
    ("dan", 3, "test", 2),
    ("eve", 4, "validation", 4),
    ("fay", 5, None, 9),
]
CLIPS = pd.DataFrame(
    [(f"{v[:3]}_{n}", v, "s", str(e), s) for v, e, s, count in VOICES for n in range(count)],
    columns=["clip_id", "speaker", "show", "episode", "split"],
)
LABELS = CLIPS.assign(
    is_host=CLIPS["speaker"] == "Pat Host",
    gender=CLIPS["speaker"].map({"Pat Host": "f", "bob": "m"}),
    speaker_source="cluster",
    speaker_confidence=0.9,
    speaker_group=CLIPS["speaker"].replace({"cat": "bob"}),
    speaker_doubtful=False,
)
SPLITS = {s: np.flatnonzero(CLIPS["split"] == s) for s in ("train", "validation", "test")}


def run_corrections(*sources, labels=LABELS, previous=LABELS):
    """Return the new labels by clip, the ids of the removed clips, and the summary."""
    speakers, configs, summary = apply_corrections(
        CLIPS, Speakers(labels), {"sep28k_x": SPLITS}, sources, Speakers(previous)
    )
    removed = set()
    for split, rows in configs["sep28k_x"].items():
        assert set(rows) <= set(SPLITS[split])
        removed |= set(CLIPS["clip_id"][np.setdiff1d(SPLITS[split], rows)])
    return speakers.table.set_index("clip_id"), removed, summary


def get_voice_clips(voice):
    return CLIPS["clip_id"][CLIPS["speaker"] == voice].tolist()


@pytest.fixture
def write_corrections(tmp_path):
    def write_table(clip_ids, speaker, name="fixes.csv", **columns):
        table = pd.DataFrame({"clip_id": clip_ids, "speaker": speaker, **columns})
        table.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write_table


@pytest.fixture
def write_relabelling(tmp_path):
    def write_file(**columns):
        voices = CLIPS["speaker"].map({v: f"voice_{n}" for n, (v, *_) in enumerate(VOICES)})
        table = LABELS.assign(speaker=voices, speaker_source="audio").set_index("clip_id")
        for column, values in columns.items():
            table.loc[list(values), column] = list(values.values())
        write_speakers(Speakers(table.reset_index(), {"method": "linked"}), tmp_path / "s.parquet")
        return tmp_path / "s.parquet"

    return write_file


def test_a_test_clip_given_to_the_host_is_removed_and_no_other_clip_changes(write_corrections):
    labels, removed, summary = run_corrections(write_corrections(["bob_1"], "pat host"))
    assert removed == {"bob_1"}
    assert labels.loc["bob_1", :"speaker_doubtful"].tolist() == [
        *("Pat Host", True, "f", "correction", 1.0, "Pat Host", False)
    ]
    assert labels.drop("bob_1").equals(Speakers(LABELS).table.set_index("clip_id").drop("bob_1"))
    assert [list(row.values()) for row in summary["rows"]] == [
        ["sep28k_x_custom", "test", "its voice is in another part", 1]
    ]
    assert "bob_1" in " ".join(summary["summary"])


def test_clips_given_to_a_test_voice_are_removed_from_train_even_if_they_outnumber_it(
    write_corrections,
):
    moved = get_voice_clips("Pat Host")[:6]
    assert run_corrections(write_corrections(moved, "dan"))[1] == set(moved)


def test_a_clip_given_to_a_voice_of_the_same_part_or_to_a_new_voice_is_kept(write_corrections):
    labels, removed, summary = run_corrections(
        write_corrections(["cat_0", "cat_1"], ["dan", "new_zed"])
    )
    assert not removed and labels["speaker"]["cat_1"] == "new_zed"
    assert "new voices new_zed" in summary["summary"][0]


def test_a_clip_given_to_a_voice_that_the_config_excludes_is_removed(write_corrections):
    assert run_corrections(write_corrections(["cat_0"], "fay"))[1] == {"cat_0"}


@pytest.mark.parametrize(
    ("voice", "target", "smaller"),
    [("bob", "ann", "bob"), ("ann", "bob", "bob"), ("ann", "cat", "ann"), ("cat", "ann", "ann")],
)
def test_the_smaller_of_two_joined_voices_is_removed_whichever_keeps_its_name(
    write_corrections, voice, target, smaller
):
    labels, removed, _ = run_corrections(write_corrections(get_voice_clips(voice), target))
    assert removed == set(get_voice_clips(smaller))
    assert set(labels["speaker_confidence"]) == {0.9}


def test_an_unclear_clip_is_removed_from_evaluation_but_kept_in_train(write_corrections):
    labels, removed, summary = run_corrections(write_corrections(["eve_0", "ann_0"], "Unclear"))
    assert removed == {"eve_0"} and summary["rows"][0]["reason"] == "its voice is unclear"
    assert labels.loc["ann_0", ["speaker", "speaker_doubtful"]].tolist() == ["ann", True]


def test_rows_that_repeat_a_label_change_nothing_unless_they_confirm_it(write_corrections):
    decision = np.where(CLIPS["clip_id"] == "eve_2", "confirmed", "")
    labels, removed, _ = run_corrections(
        write_corrections(CLIPS["clip_id"], CLIPS["speaker"], decision=decision)
    )
    assert not removed and labels.query("speaker_source == 'correction'").index.tolist() == [
        "eve_2"
    ]


def test_a_renamed_voice_keeps_its_role_and_its_clips(write_corrections):
    labels, removed, _ = run_corrections(
        write_corrections(get_voice_clips("Pat Host"), "new_patricia")
    )
    assert not removed and labels.query("speaker == 'new_patricia'")["is_host"].sum() == 12


@pytest.mark.parametrize(
    ("clip_ids", "speaker", "columns", "message"),
    [
        (["bob_9"], "ann", {}, "row 2.*bob_9"),
        (["bob_1"], "Pat Hots", {}, "Did you mean Pat Host"),
        (["bob_1"], "Pat", {}, "Did you mean Pat Host"),
        (["bob_1"], "Zed", {}, "row 2.*name with new_"),
        (["bob_1"], "new voice", {}, "row 2.*name with new_"),
        (["bob_1"], "voice_0042", {}, "not a voice of the release"),
        (["bob_0", "bob_1"], ["ann", ""], {}, "row 3 \\(''\\)"),
        (["bob_1", "bob_1"], ["ann", "eve"], {}, "row 3.*earlier row"),
        (["bob_1"], "ann", {"was": "cat"}, "another release's voices"),
        (["bob_1"], "ann", {"decision": "maybe"}, "decision 'maybe'"),
    ],
)
def test_an_invalid_row_is_refused_with_its_number(
    write_corrections, clip_ids, speaker, columns, message
):
    with pytest.raises(InputError, match=f"fixes.csv.*{message}"):
        run_corrections(write_corrections(clip_ids, speaker, **columns))


def test_a_relabelling_saved_as_csv_is_refused(write_corrections):
    clips = pd.DataFrame({"clip_id": [f"c_{n}" for n in range(200)], "show": "s", "episode": "1"})
    names = [f"voice_{n // 2}" for n in range(200)]
    source = write_corrections(clips["clip_id"], np.roll(names, 2))
    speakers = Speakers(clips.assign(speaker=names))
    with pytest.raises(InputError, match="just as `sep28k speakers` wrote it"):
        apply_corrections(clips, speakers, {}, [source], speakers)


@given(st.dictionaries(st.sampled_from(CLIPS["clip_id"].tolist()), st.integers(0, 8), min_size=1))
def test_no_voice_or_group_is_in_two_parts_and_unrelated_clips_are_kept(tmp_path_factory, changes):
    names = [*(voice for voice, *_ in VOICES), "new_1", "unclear"]
    path = tmp_path_factory.getbasetemp() / "fixes.csv"
    speakers = [names[number] for number in changes.values()]
    pd.DataFrame({"clip_id": list(changes), "speaker": speakers}).to_csv(path, index=False)
    labels, removed, _ = run_corrections(path)
    kept = labels.assign(split=CLIPS.set_index("clip_id")["split"]).drop(list(removed))
    for key in ("speaker", "speaker_group"):
        assert kept.groupby(key)["split"].nunique().max() == 1
    assert all(clip in changes or labels["speaker"][clip] in speakers for clip in removed)
    assert not kept.query("speaker_doubtful")["split"].isin(["validation", "test"]).any()


def test_a_relabelling_that_agrees_takes_our_names_and_changes_no_split(write_relabelling):
    labels, removed, _ = run_corrections(write_relabelling())
    assert not removed and labels["speaker"].tolist() == CLIPS["speaker"].tolist()


def test_a_relabelling_removes_misplaced_clips_and_the_smaller_of_joined_voices(write_relabelling):
    voices = {"cat_0": "voice_0", "eve_0": "voice_9"} | dict.fromkeys(
        get_voice_clips("bob"), "voice_1"
    )
    labels, removed, _ = run_corrections(write_relabelling(speaker=voices))
    assert removed == {"cat_0", *get_voice_clips("bob")}
    assert labels["speaker"][["cat_0", "bob_0", "eve_0"]].tolist() == [
        *("Pat Host", "ann", "new_eve_0")
    ]


def test_a_relabelling_does_not_change_voices_for_which_it_had_no_audio(write_relabelling):
    without_audio = get_voice_clips("bob") + get_voice_clips("ann")
    source = write_relabelling(
        speaker=dict.fromkeys(without_audio, "voice_9"),
        speaker_source=dict.fromkeys(without_audio, "cluster"),
    )
    labels, removed, _ = run_corrections(source)
    assert not removed and labels["speaker"].tolist() == CLIPS["speaker"].tolist()


def test_a_relabellings_doubt_counts_only_where_it_disagrees(write_relabelling):
    doubtful = {"cat_0": True, "cat_1": True}
    assert run_corrections(
        write_relabelling(speaker={"cat_0": "voice_4"}, speaker_doubtful=doubtful)
    )[1] == {"cat_0"}


def test_voices_that_a_relabelling_groups_together_end_in_one_part(write_relabelling):
    _, removed, summary = run_corrections(
        write_relabelling(speaker_group=dict.fromkeys(get_voice_clips("ann"), "dan"))
    )
    assert removed == set(
        get_voice_clips("ann")
    )  # Removing dan's 2 of 12 test clips is over budget.
    assert summary["rows"][0]["reason"] == "its voice may be in another part"


def test_similar_voices_are_separated_cheapest_first_while_test_keeps_95_percent():
    groups = pd.Series(["a"] * 40 + ["b"] * 60 + ["b"] * 4 + ["a"] * 2 + [None] * 94)
    config = {"train": np.arange(100), "test": np.arange(100, 200)}
    is_removed = find_similar_voice_clips(config, groups, {"train": 100, "test": 100})
    assert np.flatnonzero(is_removed).tolist() == [104, 105]


def test_a_correction_has_priority_over_a_later_relabelling(write_corrections, write_relabelling):
    labels, removed, _ = run_corrections(write_corrections(["bob_1"], "ann"), write_relabelling())
    assert removed == {"bob_1"} and labels["speaker"]["bob_1"] == "ann"


def test_a_voice_whose_only_clip_is_confirmed_as_another_is_not_joined(write_corrections):
    source = write_corrections(get_voice_clips("dan"), "cat", decision="confirmed")
    labels, _, summary = run_corrections(source)
    assert labels["speaker_confidence"][get_voice_clips("dan")].tolist() == [1, 1]
    assert summary["summary"][0].endswith("clips given to another voice 2.")


def relabel_clips(**voices):
    """Return `LABELS` with the given clips in other voices, and without speaker groups."""
    speaker = LABELS["clip_id"].map(voices).fillna(LABELS["speaker"])
    return LABELS.assign(speaker=speaker, speaker_group=speaker)


def test_a_config_from_earlier_labels_loses_the_clips_that_leak_by_the_current_ones(
    write_corrections,
):
    labels = relabel_clips(cat_0="ann")
    after, removed, summary = run_corrections(write_corrections(["eve_0"], "eve"), labels=labels)
    assert removed == {"cat_0"}
    assert summary["rows"][0]["reason"] == "doubtful or leaking before the corrections"
    assert after["speaker_group"].tolist() == labels["speaker_group"].tolist()


def test_a_previous_id_that_was_merged_means_its_successor(write_corrections):
    labels = relabel_clips(dan_0="cat", dan_1="cat")
    source = write_corrections(["eve_0", "dan_0"], ["dan", "bob"], was=["eve", "dan"])
    after, removed, _ = run_corrections(source, labels=labels)
    assert after["speaker"][["eve_0", "dan_0", "dan_1"]].tolist() == ["cat", "bob", "cat"]
    assert removed == {"eve_0"}


def test_a_previous_join_applies_to_the_current_clips_of_the_voice(write_corrections):
    labels = relabel_clips(bob_0="dan", cat_0="bob")
    source = write_corrections(get_voice_clips("bob"), "ann", was="bob", decision="joined")
    after, _, summary = run_corrections(source, labels=labels)
    assert after["speaker"][["bob_0", "bob_1", "cat_0"]].tolist() == ["dan", "ann", "ann"]
    assert "joined bob to ann" in summary["summary"][0]


def test_an_exchanged_name_has_its_previous_meaning_only_in_a_previous_file(write_corrections):
    exchanged = dict.fromkeys(get_voice_clips("bob"), "dan")
    labels = relabel_clips(**exchanged, **dict.fromkeys(get_voice_clips("dan"), "bob"))
    for was, expected in (("dan", "dan"), ("bob", "bob")):
        source = write_corrections(["cat_0", "dan_0"], ["bob", "unclear"], was=["cat", was])
        assert run_corrections(source, labels=labels)[0]["speaker"]["cat_0"] == expected


def test_a_previous_unclear_decision_keeps_the_current_voice(write_corrections):
    source = write_corrections(["cat_0"], "cat", was="cat", decision="unclear")
    after, removed, _ = run_corrections(source, labels=relabel_clips(cat_0="dan"))
    assert (after["speaker"]["cat_0"], removed) == ("dan", {"cat_0"})


def test_an_edited_export_of_previous_labels_does_not_undo_the_current_ones(write_corrections):
    clips = pd.DataFrame({"clip_id": [f"c_{n}" for n in range(200)], "show": "s", "episode": "1"})
    previous = clips.assign(speaker=["a"] * 160 + ["b"] * 40)
    current = clips.assign(speaker=["a"] * 100 + ["b"] * 100)
    edited = ["b", *previous["speaker"][1:]]
    arguments = clips, Speakers(current), {}
    source = write_corrections(clips["clip_id"], edited)
    with pytest.raises(InputError, match=r"row 102.* 1\.1\.0.*`was`"):
        apply_corrections(*arguments, [source], Speakers(previous))
    source = write_corrections(clips["clip_id"], edited, was=previous["speaker"])
    after = apply_corrections(*arguments, [source], Speakers(previous))[0].table
    assert after["speaker"].tolist() == ["b", *current["speaker"][1:]]


def test_the_stored_corrections_of_dataset_1_1_0_apply(real_corpus):
    source = Path(__file__).parent / "stored/format-2/corrections.csv"
    speakers, _, _ = apply_corrections(
        real_corpus.clips, load_shipped_speakers(), {}, [source], load_previous_speakers()
    )
    corrected = speakers.table.query("speaker_source == 'correction'").set_index("clip_id")
    assert corrected["speaker"][["HeStutters_0_26", "MyStutteringLife_8_35"]].tolist() == [
        *("Pamela Mertz", "new_1")
    ]
    assert corrected["speaker_doubtful"]["HeStutters_22_47"]
    assert speakers.table.set_index("clip_id")["speaker"]["HeStutters_0_0"] == "Pamela Mertz"


def test_mistyped_names_are_refused_with_all_their_rows(cases, tmp_path, capsys):
    source = cases / "corpora/mistyped-corrections.csv"
    assert main(["build", f"--corrections={source}", f"--out={tmp_path}/out"]) == 2
    assert "row 2 ('host'), row 3 ('Pam'), row 4 ('?')" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_file_for_dataset_1_1_0_removes_only_its_clips_from_the_default_config(
    real_sources, write_corrections, tmp_path, capsys
):
    official = open_release()
    parts = official.splits("sep28k_x2")
    test = parts["test"]
    corrected_ids = test["clip_id"][[0, len(test) // 2, len(test) - 1]].tolist()
    was = load_previous_speakers().table.set_index("clip_id")["speaker"][corrected_ids].tolist()
    source = write_corrections(corrected_ids, "Pamela Mertz", was=was, decision="confirmed")
    assert main(["build", f"--corrections={source}", f"--out={tmp_path}/out"]) == 0
    output, release = capsys.readouterr().out, open_release(tmp_path / "out")
    card = release.read_file("README.md").decode()
    assert all(clip_id in output and clip_id in card for clip_id in corrected_ids)
    assert release.is_model_labelled and "**model-labelled**" in card
    assert release.default_config == "sep28k_x2_custom"
    for part, clips in release.splits().items():
        expected = parts[part][~parts[part]["clip_id"].isin(corrected_ids)]
        assert clips.equals(expected.reset_index(drop=True))
    for name, base in (("sep28k_x_custom", "sep28k_x"), ("sep12k_custom", "sep12k_rebuilt")):
        refined, original = release.splits(name), official.splits(base)
        assert all(refined[p]["clip_id"].isin(original[p]["clip_id"]).all() for p in original)
        stacked = pd.concat(clips.assign(part=part) for part, clips in refined.items())
        for key in ("speaker", "speaker_group"):
            assert stacked.groupby(key)["part"].nunique().max() == 1

    # Predictions for the official split are accepted for the corrected one.
    test[["clip_id"]].assign(block_pred=test["block"]).to_csv(tmp_path / "a.csv", index=False)
    test[["clip_id"]].assign(block_pred=True)[1:].to_csv(tmp_path / "b.csv", index=False)
    files = [str(tmp_path / name) for name in ("a.csv", "b.csv")]
    assert main(["score", "sep28k_x2_custom", *files, f"--release={release.directory}"]) == 0
    assert f"{len(test) - 3:,}" in capsys.readouterr().out
