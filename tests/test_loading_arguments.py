"""`load`'s tasks, slices, folds, split files and transcripts, and `load_dataset`'s arguments."""

from importlib.util import find_spec

import datasets
import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given, settings, strategies as st

import sep28k
import sep28k_speakers
from corpora import write_corpus
from hub import hub
from sep28k.corpus import read_corpus
from sep28k.dataset import class_names, holdout
from sep28k.errors import InputError
from sep28k.evaluation import open_protocol
from sep28k.publish import get_release_tag, publish
from sep28k.release import build_release

pytestmark = pytest.mark.filterwarnings("ignore:Use 'content=:DeprecationWarning")
__all__ = ["hub"]  # The fixture is used by name.

CONFIG = "sep28k_x_custom"


def get_clip_ids(rows):
    return list(rows["clip_id"])


@pytest.fixture(scope="module")
def vote_release(tmp_path_factory):
    """Fluent; a block; undecided; two types; a block that is also called fluent."""
    directory = tmp_path_factory.mktemp("vote_release")
    votes = [(0, 0, 3), (2, 0, 0), (1, 0, 1), (3, 2, 0), (2, 0, 2)]
    rows = pd.DataFrame(votes, columns=["Block", "WordRep", "NoStutteredWords"])
    corpus = write_corpus(directory, rows.assign(Show="S", EpId=1, ClipId=range(5)))
    return {"config": "sep28k_custom", "release": build_release(directory / "release", corpus)}


def test_both_modules_export_the_same_load():
    assert sep28k.load is sep28k_speakers.load


def test_the_types_task_gives_one_float_per_type(vote_release):
    rows = sep28k.load(**vote_release, task="types", split="train")
    assert rows[3]["labels"] == [1.0, 0.0, 0.0, 0.0, 1.0]
    assert class_names(rows.select([0]))[::4] == ["block", "word_repetition"]
    lenient = sep28k.load(**vote_release, min_votes=1, split="train")
    assert (rows[2]["labels"][0], lenient[2]["labels"][0], lenient[2]["block"]) == (0, 1, True)


@pytest.mark.parametrize(
    ("task", "classes"),
    [
        ("binary", ["fluent", *["dysfluent"] * 3]),
        ("single", ["fluent", "block"]),
        ("word_repetition", ["fluent", "word_repetition"]),
    ],
)
def test_class_tasks_count_the_clips_that_they_leave_out(vote_release, task, classes, caplog):
    rows = sep28k.load(**vote_release, task=task, split="train")
    assert rows.features["labels"].int2str(list(rows["labels"])) == classes
    assert f"leaves out {5 - len(classes)} of 5 clips" in caplog.text


def test_labels_can_stratify(demo_release):
    rows = sep28k.load(CONFIG, release=demo_release, task="binary", split="train")
    halves = rows.train_test_split(0.5, stratify_by_column="labels", seed=0)
    assert abs(sum(halves["train"]["labels"]) - sum(halves["test"]["labels"])) <= 1


def test_the_tasks_keep_the_known_numbers_of_real_clips(real_sources):
    binary = list(sep28k.load("sep28k", task="binary", split="train")["labels"])
    assert (binary.count(0), binary.count(1)) == (12_419, 14_022)
    assert len(sep28k.load("sep28k", task="single", split="train")) == 23_288


def test_info_has_version_licence_and_citation(real_sources):
    info = sep28k.load("fluencybank_split", split="test").info
    assert (str(info.version), info.license.lower()) == ("1.2.0", "cc-by-nc-4.0")
    assert "lea2021sep28k" in info.citation


SLICE_BOUNDS = st.one_of(st.just(""), st.integers(-100, 100))
SLICE_TERMS = st.builds(
    lambda part, start, stop, unit: (
        f"{part}[{start}{unit * (start != '')}:{stop}{unit * (stop != '')}]"
    ),
    st.sampled_from(["train", "validation", "test"]),
    SLICE_BOUNDS,
    SLICE_BOUNDS,
    st.sampled_from(["", "%"]),
)


@settings(max_examples=12)
@given(st.lists(SLICE_TERMS, min_size=1, max_size=2))
def test_slices_are_those_of_load_dataset(demo_release, terms):
    expression = "+".join([*terms, "validation"])
    stock = datasets.load_dataset(str(demo_release.directory), CONFIG, split=expression)
    assert get_clip_ids(
        sep28k.load(CONFIG, release=demo_release, split=expression)
    ) == get_clip_ids(stock)


def test_a_list_of_splits_gives_a_list(demo_release):
    arguments = [datasets.Split.TEST, "all", "train[:2]"]
    sizes = demo_release.configs[CONFIG]
    loaded = sep28k.load(CONFIG, release=demo_release, split=arguments)
    assert list(map(len, loaded)) == [sizes["test"], sum(sizes.values()), 2]


def test_a_fold_is_tested_and_the_others_train(demo_release):
    folds = sep28k.load("sep28k_cv5_custom", release=demo_release)
    parts = sep28k.load("sep28k_cv5_custom", release=demo_release, fold=1)
    assert parts["test"].to_dict() == folds.pop("fold_1").to_dict()
    assert sorted(get_clip_ids(parts["train"])) == sorted(
        c for rows in folds.values() for c in get_clip_ids(rows)
    )


def test_a_config_without_folds_gets_the_grouped_folds_of_the_scorer(demo_release):
    arguments = {"release": demo_release, "filters": {"max_music_votes": 0}}
    protocol = open_protocol("sep28k_custom", **arguments)
    train, test = sep28k.load("sep28k_custom", **arguments, fold="fold_2", split=["train", "test"])
    assert get_clip_ids(test) == protocol.clips["clip_id"][protocol.folds[2].test].tolist()
    assert not set(train["speaker"]) & set(test["speaker"])


def test_lopo_leaves_out_each_show(demo_release):
    shows = sep28k.load("lopo_custom", release=demo_release)
    assert set(shows) == set(demo_release.clips()["show"])
    for show, parts in shows.items():
        assert set(parts["test"]["show"]) == {show}
        assert show not in parts["train"]["show"]
    one = sep28k.load("lopo_custom", release=demo_release, fold=show.lower())
    assert get_clip_ids(one["train"]) == get_clip_ids(parts["train"])


def test_a_missing_validation_part_is_made_of_training_speakers(demo_release):
    unsplit = sep28k.load("lopo_custom", release=demo_release, fold=0)
    parts = sep28k.load(holdout("lopo_custom", release=demo_release, fold=0))
    assert get_clip_ids(parts["test"]) == get_clip_ids(unsplit["test"])
    assert set() < set(get_clip_ids(parts["validation"])) < set(get_clip_ids(unsplit["train"]))
    assert not set(parts["validation"]["speaker"]) & set(parts["train"]["speaker"])


def test_a_split_file_is_accepted_as_the_config(vote_release, tmp_path):
    for clip in (1, 3):
        (tmp_path / "mine.csv").write_text(f"clip_id,split\nS_1_0,train\nS_1_{clip},test\n")
        rows = sep28k.load(tmp_path / "mine.csv", release=vote_release["release"], split="test")
        assert get_clip_ids(rows) == [f"S_1_{clip}"]


def test_a_release_on_the_hub_loads_at_its_revision_with_audio_and_filters(
    hub,
    demo_release,
    demo_corpus,
    tmp_path,
):
    publish(demo_release, "lab/stutter")
    corpus = read_corpus(pd.DataFrame({"clip_id": list("abcdefghijkl"), "block": 2}))
    publish(build_release(tmp_path / "later", corpus, synthetic=True), "lab/stutter")
    assert len(sep28k.load("sep28k_custom", release="lab/stutter", split="train")) == 12
    arguments = {"split": "test", "audio": demo_corpus.audio, "max_music_votes": 0}
    rows = sep28k.load(release="lab/stutter", revision=get_release_tag(demo_release), **arguments)
    assert get_clip_ids(rows) == get_clip_ids(
        demo_release.splits()["test"].query("music_votes == 0")
    )
    assert rows[0]["audio"]["array"].shape == (48000,)
    assert rows.info.version.description == demo_release.version


def test_a_misaligned_interview_is_excluded_unless_align_is_false(
    real_data, real_sources, tmp_path, caplog
):
    """In the public copy that these levels come from, interview 109 lies 6 s late."""
    stored, noise = np.load(real_data / "fluencybank_levels.npz"), np.random.default_rng(0)
    for clip_id, decibels in zip(stored["clip_id"], stored["decibels"], strict=True):
        if clip_id.split("_")[1] in ("109", "031"):
            level = 10 ** ((decibels - float(decibels.max())) / 20).repeat(160)
            soundfile.write(tmp_path / f"{clip_id}.wav", level * noise.normal(0, 0.2, 48000), 16000)
    arguments = {"config": "fluencybank", "split": "train", "audio": tmp_path}
    assert list(sep28k.load(**arguments)["episode"]) == ["031"] * 82
    assert "85 misaligned" in caplog.text
    assert list(sep28k.load(**arguments, align=False)["episode"]).count("109") == 85


def test_an_own_corpus_has_its_own_labels_and_needs_no_offsets(tmp_path):
    table = pd.DataFrame({"clip_id": ["a", "b"], "laugh_votes": [0, 1], "cough_votes": [1, 0]})
    release = build_release(tmp_path / "release", read_corpus(table, raters=1))
    for name, seconds in (("a", 1), ("b", 5)):
        soundfile.write(tmp_path / f"{name}.wav", np.full(16000 * seconds, 0.25), 16000)
    rows = sep28k.load(release=release, task="types", audio=tmp_path, split="train")
    assert dict(zip(class_names(rows), rows[0]["labels"], strict=True)) == {"laugh": 0, "cough": 1}
    assert [len(row["audio"]["array"]) for row in rows] == [16000, 80000]
    if find_spec("torch"):
        batch = sep28k_speakers.collate(list(rows))
        assert batch["labels"].tolist() == [[0, 1], [1, 0]]
        assert batch["start"].isnan().all()


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ({"streaming": True}, "to_iterable_dataset"),
        ({"cache_dir": "x"}, "SEP28K_HOME"),
        ({"num_proc": 2}, "Leave it out"),
        ({"min_silhuette": 0.2}, "Did you mean min_silhouette"),
        ({"filters": [("block", "==", True)]}, "by name"),
        ({"split": "train[:110%]"}, "100"),
        ({"split": "train[1]"}, "it has train, validation, test"),
        ({"task": "multilabel"}, "types, binary, single"),
        ({"task": "binary", "soft_labels": True}, "needs task='types'"),
        ({"transcripts": True}, "needs SEP-28k"),
        ({"online_only": True}, "online"),
        ({"fold": 0}, "has no folds"),
        ({"config": "sep28k_cv5_custom", "split": "train"}, "fold=0"),
        ({"config": "sep28k_cv5_custom", "fold": 5}, "0 to 4"),
    ],
)
def test_an_invalid_argument_raises_an_error_with_a_hint(demo_release, arguments, hint):
    with pytest.raises(InputError, match=hint):
        sep28k.load(**{"config": CONFIG, "release": demo_release} | arguments)


def test_soft_labels_are_shares_of_votes(vote_release):
    rows = sep28k.load(**vote_release, soft_labels=True, split="train")
    assert rows[3]["labels"] == pytest.approx([1, 0, 0, 0, 2 / 3])
    assert rows[2]["labels"] == pytest.approx([1 / 3, 0, 0, 0, 0])
    assert class_names(rows)[0] == "block"


def test_online_only_keeps_the_known_number_of_test_clips(real_sources):
    assert len(sep28k.load("sep28k_e", split="test", online_only=True)) == 4157


def test_transcripts_are_joined_by_clip_and_credited(real_data, real_sources, monkeypatch, caplog):
    path = real_data / "transcripts.csv"
    monkeypatch.setattr("sep28k.dataset.transcripts.fetch_transcripts", lambda: path)
    rows = sep28k.load("sep28k", split="train", transcripts=True)
    clips = rows.to_pandas().set_index("clip_id")
    assert (len(clips), clips["transcript_literal"].count()) == (28_177, 2621)
    assert clips["transcript_semantic"]["HeStutters_0_6"] == "to go on that course"
    source = pd.read_csv(path, index_col="audio_clip_name", keep_default_na=False)
    for ours, theirs in {"block": "block", "interjection": "interject"}.items():
        expected = source[f"manual_{theirs}"].eq(1).tolist()
        assert clips[f"sridhar_wu_{ours}"][source.index].tolist() == expected
    expected = source["manual_transcription_literal"].str.strip().tolist()
    assert clips["transcript_literal"][source.index].tolist() == expected
    assert "Sridhar" in rows.info.citation and "Sridhar and Wu" in caplog.text
    if find_spec("torch"):
        batch = sep28k_speakers.collate([rows[0], rows[clips.index.get_loc("HeStutters_0_6")]])
        assert batch["sridhar_wu_block"] == [None, False]
