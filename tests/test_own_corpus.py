"""A corpus of the user's own, in which only a clip's name is required."""

import io
import json

import datasets
import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given, settings, strategies as st

from sep28k.audio import find_audio, read_audio
from sep28k.cli import main
from sep28k.corpus import Labels, get_task, read_corpus
from sep28k.errors import InputError
from sep28k.release import build_release, open_release


def read_csv_text(text, episodes=None, **options):
    table = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
    return read_corpus(table, episodes, **options)


def get_votes(corpus):
    return {name: corpus.clips[f"{name}_votes"].tolist() for name in corpus.labels.names}


def run_build(labels, out, *flags):
    return main(["build", "--labels", str(labels), "--out", str(out), *flags])


def test_the_ksof_table_builds_as_it_is(cases, tmp_path, capsys):
    assert run_build(cases / "ksof-shape.csv", tmp_path / "out") == 0
    assert "not read: 'utterance', 'therapy_status', 'recording_device'" in capsys.readouterr().out
    release = open_release(tmp_path / "out")
    clips = release.clips()
    assert (len(clips), clips["speaker"].nunique(), clips["block"].sum()) == (6, 3, 3)
    assert clips["gender"].tolist() == list("ffmmff")
    assert (len(release.labels.names), release.labels.types[5]) == (13, "modified_speech_technique")
    loaded = datasets.load_dataset(str(release.directory), "partition_custom")
    assert {split: list(rows["clip_id"]) for split, rows in loaded.items()} == {
        "train": ["0000", "0001"],
        "validation": ["0002", "0003"],
        "test": ["0004", "0005"],
    }
    assert loaded["test"][0]["start"] is None


def test_labels_of_0_and_1_need_the_number_of_raters(cases, tmp_path, capsys):
    assert run_build(cases / "one-rater.csv", tmp_path / "out") == 2
    assert "--raters 1" in capsys.readouterr().err
    assert run_build(cases / "one-rater.csv", tmp_path / "out", "--raters", "1") == 0
    clips = open_release(tmp_path / "out").clips()
    assert clips["block"].tolist() == [True, False, False]
    assert clips["interjection"].tolist() == [False, True, False]


def test_an_open_quote_stops_the_build(cases, tmp_path, capsys):
    assert run_build(cases / "open-quote.csv", tmp_path / "out") == 2
    assert "row 3" in capsys.readouterr().err


def test_the_upstream_table_may_have_a_clip_id_column(real_data):
    table = pd.read_csv(real_data / "labels/SEP-28k-Extended_clips.csv", nrows=400)
    corpus = read_corpus(table.assign(clip_id="HeStutters_" + table.index.astype(str)))
    pd.testing.assert_frame_equal(corpus.clips, read_corpus(table).clips)
    assert corpus.labels == Labels()
    assert "listed_sep28k_e" in corpus.splits


def test_names_alone_make_a_release(tmp_path):
    release = build_release(tmp_path / "out", read_csv_text("file\nclips/a.wav\nclips/b.WAV"))
    clips = release.clips()
    assert clips["clip_id"].tolist() == clips["episode"].tolist() == ["a", "b"]
    assert release.labels.names == ()
    assert (release.license, release.citation) == ("", "")


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("id,audio\n1,C:\\d\\x.flac\n2,C:\\d\\y.flac", ["x", "y"]),
        ("path\n/d/ann/1.wav\n/d/bo/1.wav", ["ann_1", "bo_1"]),
        ("file\na.m4b\nb.CAF\nc.mka", ["a", "b", "c"]),
        ("Recording,Begin Time (s),End Time (s)\na.wav,1.5,4.5\na.wav,5,6", ["a_0", "a_1"]),
        ("Unnamed: 0,sample\n0,first\n1,second", ["first", "second"]),
        ("clip_id,file\nx,talk.wav\ny,talk.wav", ["x", "y"]),
        ("show,episode,clip_id\nS,1,007\nS,2,008", ["007", "008"]),
        ("file,id,start,end\nx/a.mp4,0,0,1\ny/a.mp4,0,0,1", ["x_a_0", "y_a_0"]),
        ("file,clip_id,start,end\na.wav,x,0,1\na.wav,y,1,2", ["x", "y"]),
        ("recording,file,start,end\nr,a.wav,0,1\nr,b.wav,1,2", ["a", "b"]),
        ("recording,file,start,end\nr,r.wav,0,1\ns,s.wav,1,2", ["r_0", "s_0"]),
        ("id,speaker,Block\nx,A,?\ny,B,2", ["y"]),
        ("EpId,ClipId\n7,0\n8,0", ["7_0", "8_0"]),
        ("show,episode,clip_id\nS,1,S_1_0\nS,1,S_1_1", ["S_1_0", "S_1_1"]),
    ],
)
def test_a_clip_is_named_by_its_id_or_its_file(text, ids):
    assert read_csv_text(text).clips["clip_id"].tolist() == ids


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (
            "id,Block,HeadNod\na,0,3\nb,2,0",
            {"label_columns": ["head nod"]},
            {"block": [0, 2], "head_nod": [3, 0]},
        ),
        (
            "id,utterance,line,age,channel,Block\na,0,000,31,1,0\nb,2,001,45,1,2",
            {},
            {"block": [0, 2]},
        ),
        ("id,native,kids,Block\na,0,2,0\nb,1,3,2", {"label_columns": "Block"}, {"block": [0, 2]}),
        ("id,laugh_votes\na,5\nb,0", {"raters": 5}, {"laugh": [5, 0]}),
        (
            "id,Block,laugh\na,True,no\nb,False,yes",
            {"label_columns": ["laugh"]},
            {"block": [1, 0], "laugh": [0, 1]},
        ),
        ("id,laugh,laugh_votes\na,True,2\nb,False,1", {}, {"laugh": [2, 1]}),
        (
            "id,laugh,laugh_votes\na,True,2\nb,False,1",
            {"label_columns": ["laugh"]},
            {"laugh": [2, 1]},
        ),
        ("id,Block,native\na,2,0\nb,0,1", {"label_columns": []}, {}),
        ("id,label\na,2\nb,0", {"label_columns": ["label"]}, {"label": [2, 0]}),
        (
            "id,label\na,SoundRep\nb,fluent\nc,Ha; sound repetition",
            {"class_names": {"ha": "laugh"}},
            {"sound_repetition": [1, 0, 1], "no_stuttered_words": [0, 1, 0], "laugh": [0, 0, 1]},
        ),
        (
            "id,kind\na,1.0\nb,0\nc,-1",
            {"label_columns": ["kind"], "class_names": {0: "Normal", 1: "Block", -1: "music"}},
            {"block": [1, 0, 0], "no_stuttered_words": [0, 1, 0], "music": [0, 0, 1]},
        ),
        (
            "id,type\na,None\nb,block",
            {"label_columns": ["type"]},
            {"block": [0, 1], "no_stuttered_words": [1, 0]},
        ),
    ],
)
def test_a_column_is_a_label_by_its_name_or_by_an_option(text, options, expected):
    assert get_votes(read_csv_text(text, **options)) == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("speaker,Block\nann,0\nann,2", {}, "no column gives each clip a name.*'speaker', 'Block'"),
        ("file\na.wav\nb.wav\nA.wav", {}, "row 3: file 'A.wav' occurs twice"),
        ("id,Block\na,5\nb,0", {}, "row 1: block '5' is not 0 to 3 votes .see --raters"),
        ("id,Block,WordRep\na,0,0\nb,2,0\nc,,0", {}, "row 3: block '' is empty"),
        ("id,Block\na,\nb,?", {}, "no row has a label"),
        ("id,Block\na,0\nb,3\nTotal,3", {}, "row of totals"),
        (
            "id,Block,laugh,age\na,2,0,30\nb,0,3,40",
            {},
            ": 'laugh' could hold votes.*--label-columns",
        ),
        ("id,label,native\na,block,yes\nb,fluent,no", {}, "'native' could hold votes"),
        ("id,laugh\nx,33\n" + "".join(f"{n},{n % 4}\n" for n in range(30)), {}, "could hold votes"),
        ("id,Music,label\na,2,block\nb,0,normal", {}, "'label' could hold votes or classes"),
        ("id,label\na,0\nb,2", {}, "unknown classes '0', '2'.*--class-names.*--label-columns"),
        ("id,label\na,block\nb,clean", {}, "unknown classes 'clean'.*--class-names"),
        ("id,label\na,block\nb,clean", {"class_names": {"clean": ""}}, "takes pairs OLD=NEW"),
        ("id,Block\na,0\nb,2", {"class_names": {"a": "b"}}, "needs one column of classes"),
        ("id,Block\na,0\nb,2", {"raters": 0}, "--raters must be"),
        ("id,Block\na,0\nb,2", {"label_columns": ["Blok"]}, "no column 'Blok'"),
        ("id,Block\na,0\nb,2", {"speaker_column": "who"}, "no column 'who'.*'id', 'Block'"),
        ("id,episode,start,stop\na,1,0.5,3.5", {}, "seconds under start_seconds"),
        ("file,start,stop\na.wav,0,48000", {}, "outside the limits.*samples at 16 kHz beside EpId"),
        ("file,start,stop\na.wav,1,2\na.wav,1.0,2", {}, "row 2: start '1.0' repeats an earlier"),
        ("recording,start_ms,end_ms\na,0,900\nb,0,800", {}, "'start_ms' may hold.*start_seconds"),
        ("audio_file,onset,offset\na.wav,1,2\na.wav,3,4", {}, "'onset' may hold the clips' times"),
        ("path,offset,duration\na.wav,10.5,3\nb.wav,4,3", {}, "'offset' may hold the clips' times"),
        ("clip_id,wav\n1,d/2.wav\n2,d/1.wav", {}, "row 1: file 'd/2.wav' has another clip's name"),
        ("id,Category\na,Block\nb,Fluent", {}, "'Category' could hold votes or classes"),
        ("file,start,stop\na.wav,0,0.1\na.wav,1,1.1", {}, "outside the limits"),
        ("id,split\na,train\nb,../up", {}, "cannot name a split"),
    ],
)
def test_an_ambiguous_or_invalid_table_is_rejected_with_the_remedy(text, options, message):
    with pytest.raises(InputError, match=message):
        read_csv_text(text, **options)


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("nested.jsonl", ["--raters", "1"], {"block": 2, "sound_repetition": 2}),
        ("array.json", ["--raters", "1"], {"block": 2}),
    ],
)
def test_the_json_cases_build(cases, tmp_path, name, flags, expected):
    assert run_build(cases / "corpora" / name, tmp_path / "out", *flags) == 0
    release = open_release(tmp_path / "out")
    assert len(release.clips()) == 4
    assert release.clips()[list(release.labels.names)].sum().to_dict() == expected


def test_the_normal_class_case_exports_two_fluent_clips(cases, tmp_path):
    assert run_build(cases / "corpora/normal-class.csv", tmp_path / "out") == 0
    flags = ["--release", str(tmp_path / "out"), "--out", str(tmp_path / "tables")]
    assert main(["export", "--task", "binary", *flags]) == 0
    (path,) = (tmp_path / "tables").glob("*.csv")
    assert pd.read_csv(path)["labels_text"].value_counts().to_dict() == {
        "dysfluent": 4,
        "fluent": 2,
    }
    # An export is a table of labels again, with none of its other columns taken for votes.
    assert get_votes(read_corpus(path, raters=1)) == get_votes(
        read_corpus(cases / "corpora/normal-class.csv")
    )


def test_the_unlabelled_case_leaves_out_and_counts_one_row(cases, tmp_path, capsys):
    assert run_build(cases / "corpora/unlabelled.csv", tmp_path / "out") == 0
    assert "Rows without a label, which are left out: 1 (row 5)" in capsys.readouterr().out
    release = open_release(tmp_path / "out")
    assert release.clips()["clip_id"].tolist() == ["a", "b", "c"]
    # The clip of class Garbage is neither fluent nor dysfluent.
    targets = get_task("binary", release.labels).compute_targets(release.clips())
    assert targets.kept.tolist() == [True, False, True]


def test_the_segments_case_has_three_clips_in_two_episodes(cases, tmp_path):
    assert run_build(cases / "corpora/segments.csv", tmp_path / "out", "--raters", "1") == 0
    clips = open_release(tmp_path / "out").clips()
    assert clips[["episode", "start_seconds", "stop_seconds", "block"]].to_numpy().tolist() == [
        ["s1", 1.5, 4.5, True],
        ["s1", 6.0, 9.0, False],
        ["s2", 2.0, 5.0, False],
    ]


def test_the_table_per_split_case_has_two_parts(cases, tmp_path):
    assert run_build(cases / "corpora/table-per-split", tmp_path / "out", "--raters", "1") == 0
    parts = open_release(tmp_path / "out").splits("split_custom")
    assert {part: clips["clip_id"].tolist() for part, clips in parts.items()} == {
        "train": ["a0", "a1"],
        "test": ["b0", "b1"],
    }


def test_the_patient_case_has_speakers_only_with_the_option(cases, tmp_path, capsys):
    path = cases / "corpora/patient-column.csv"
    assert run_build(path, tmp_path / "out", "--raters", "1") == 0
    assert "Speakers are unknown in this table; --speaker-column" in capsys.readouterr().out
    assert open_release(tmp_path / "out").clips()["speaker"].isna().all()
    pd.testing.assert_frame_equal(
        read_corpus(path, raters=1, speaker_column="Patient").clips,
        read_corpus(cases / "corpora/speaker-column.csv", raters=1).clips,
    )


def test_the_command_passes_class_names_and_the_speaker_column(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("file,who,label\na.wav,P1,ok\nb.wav,P2,B\n")
    assert run_build(tmp_path / "t.csv", tmp_path / "out", "--class-names", "ok", "B") == 2
    assert "OLD=NEW" in capsys.readouterr().err
    flags = ["--class-names", "ok=fluent", "B=block", "--speaker-column", "who"]
    assert run_build(tmp_path / "t.csv", tmp_path / "out", *flags) == 0
    clips = open_release(tmp_path / "out").clips()
    assert clips[["speaker", "block"]].to_numpy().tolist() == [["P1", False], ["P2", True]]


@pytest.mark.parametrize("suffix", ["json", "parquet"])
@pytest.mark.parametrize(
    "labels",
    [
        [{"Block": 1, "fluent": 0}, {"Block": 0, "fluent": 1}, None],
        [
            {"all": {"Block": True, "fluent": False}},
            {"all": {"Block": False, "fluent": True}},
            None,
        ],
        [["block"], [], None],
        ["block", "normal", "?"],
    ],
)
def test_nested_labels_are_read_and_a_row_without_them_is_left_out(tmp_path, suffix, labels):
    path, rows = tmp_path / f"t.{suffix}", dict(zip("abc", labels, strict=True))
    if suffix == "json":
        path.write_text(json.dumps({name: {"length": 3, "labels": rows[name]} for name in rows}))
    else:
        pd.DataFrame({"id": list(rows), "labels": labels}).to_parquet(path)
    corpus = read_corpus(path, raters=1)
    assert get_votes(corpus) == {"block": [1, 0], "no_stuttered_words": [0, 1]}
    assert "left out: 1 (row 3)" in corpus.notes[1]
    assert corpus.clips["block_votes"].dtype == "int8"
    assert read_corpus(path, votes=False).clips["clip_id"].tolist() == ["a", "b"]


def test_several_tables_may_make_one_part(tmp_path):
    for name, rows in {"train_1": "a,block", "train_2": "b,fluent\nc,", "dev": "d,block"}.items():
        (tmp_path / f"{name}.csv").write_text(f"file,label\n{rows}")
    corpus = read_corpus(tmp_path)
    assert dict(zip(corpus.clips["clip_id"], corpus.splits["split"], strict=True)) == {
        "a": "train",
        "b": "train",
        "d": "validation",
    }
    assert corpus.clips["block_votes"].tolist() == [1, 1, 0]
    assert len(corpus.files) == len(corpus.inputs) == 3


@pytest.mark.parametrize(
    "header", ["recording,start,stop", "File,Start Time,End Time", "source,begin,end"]
)
def test_timed_annotations_are_cut_from_their_recordings(tmp_path, header):
    samples = np.random.default_rng(0).integers(-9000, 9000, 160_000, np.int16)
    soundfile.write(tmp_path / "talk.wav", samples, 16_000)
    rows = "talk.wav,6,9.5,block\ntalk.wav,0.5,1,?\ndata/talk2.wav,0,1,block\ntalk.wav,1.5,4,normal"
    clips = read_csv_text(f"{header},label\n{rows}").clips
    # Clips are numbered by time, and an unlabelled row keeps its number.
    assert clips["clip_id"].tolist() == ["talk_2", "talk2_0", "talk_1"]
    paths = find_audio(tmp_path, clips).usable.set_index("clip_id")["path"]
    assert sorted(paths.index) == ["talk_1", "talk_2"]
    np.testing.assert_equal(read_audio(paths["talk_1"]) * 32768, samples[24_000:64_000])


def test_a_directory_may_have_a_table_of_annotations_for_each_recording(tmp_path):
    (tmp_path / "0001.csv").write_text("Start,Stop,Block\n1.25,4.5,1\n5,5.1,0\n10,13,0")
    (tmp_path / "0002.csv").write_text("Start,Stop,Block\n2,4,1")
    corpus = read_corpus(tmp_path, raters=1)
    assert corpus.clips["clip_id"].tolist() == ["0001_0", "0001_2", "0002_0"]
    assert corpus.clips["start"].tolist() == [20_000, 160_000, 32_000]
    assert "Rows shorter than 0.25 s, which are left out: 1 (row 3 of 0001.csv)." in corpus.notes


def test_json_records_may_be_wrapped_in_an_object(tmp_path):
    records = [{"file": "a.wav", "label": "block"}, {"file": "b.wav", "label": "fluent"}]
    (tmp_path / "own.json").write_text(json.dumps({"version": 1, "data": records}))
    clips = read_corpus(tmp_path / "own.json").clips
    assert (clips["clip_id"].tolist(), clips["block_votes"].tolist()) == (["a", "b"], [1, 0])


def test_a_placeholder_is_not_a_speaker():
    clips = read_csv_text("id,speaker\na,ann\nb,?\nc,-\nd,Unknown").clips
    assert clips["published_speaker"].isna().tolist() == [False, True, True, True]


def test_a_label_cannot_take_the_name_of_another_column(tmp_path):
    with pytest.raises(InputError, match="cannot be named 'silhouette'"):
        build_release(tmp_path / "out", read_csv_text("id,silhouette_votes\na,0\nb,3"))


def test_offsets_are_read_in_seconds_too_but_only_with_their_episode():
    clips = read_csv_text("id,episode,start_seconds,stop_seconds\na,1,0.5,3.5").clips
    assert clips[["start", "stop"]].to_numpy().tolist() == [[8000, 56000]]
    assert read_csv_text("id,start,stop\na,0,48000").clips["start"].isna().all()


def test_every_split_column_becomes_a_config(tmp_path):
    corpus = read_csv_text("id,fold,My Part,note\na,10,Test,x\nb,2,dev,test\nc,2,train,y\nd,10,,z")
    configs = build_release(tmp_path / "out", corpus).configs
    assert list(configs["fold_custom"].items()) == [("fold_2", 2), ("fold_10", 2)]
    assert list(configs["my_part_custom"]) == ["train", "validation", "test"]
    assert set(configs) == {"fold_custom", "my_part_custom", "sep28k_custom"}


@settings(max_examples=10)
@given(st.integers(1, 9), st.data())
def test_a_label_holds_from_a_majority_of_any_number_of_raters(tmp_path_factory, raters, data):
    votes = [0, *data.draw(st.lists(st.integers(0, raters), max_size=3))]
    corpus = read_corpus(
        pd.DataFrame({"id": range(len(votes)), "laugh_votes": votes}), raters=raters
    )
    release = build_release(tmp_path_factory.mktemp("release"), corpus)
    assert release.clips()["laugh"].tolist() == [2 * count > raters for count in votes]
    assert release.labels == Labels(("laugh",), raters)
