import json
import shutil
import tracemalloc
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from corpora import simulate_talk_shows, write_corpus
from sep28k.audit import AcousticVoices, acoustic, as_text, audit, get_verdict
from sep28k.audit.leaks import count_clips_in_train, count_shared_audio
from sep28k.cli import main
from sep28k.corpus import read_corpus
from sep28k.encoders import get_encoder
from sep28k.errors import InputError
from sep28k.release import build_release
from sep28k.speakers import Speakers
from sep28k.splits import open_split


@pytest.fixture
def release(tmp_path):
    """Clips 1 and 2 overlap, and 2 and 3 only touch."""
    starts, speakers = [0, 100_000, 140_000, 188_000], "aabc"
    rows = [
        {
            "Show": "S",
            "EpId": 1,
            "ClipId": n,
            "Start": starts[n],
            "speaker": speakers[n],
            "Block": 3 * (n == 0),
        }
        for n in range(4)
    ]
    return build_release(tmp_path / "release", write_corpus(tmp_path, rows)).directory


def audit_file(tmp_path, release, text, **options):
    (tmp_path / "split.csv").write_text(text)
    return audit(tmp_path / "split.csv", release=release, **options)


def test_a_clean_split_passes_with_its_balance(tmp_path, release):
    result = audit_file(
        tmp_path, release, "clip_id,split\nS_1_0,train\nS_1_1,Train\nS_1_2,train\nS_1_3,test"
    )
    assert result["leaks"] == []
    assert result["splits"]["train"]["largest_voice_share"] == pytest.approx(2 / 3)
    assert result["balance"]["block"] == pytest.approx(1 / 3)


def test_shared_voices_and_shared_audio_are_counted(tmp_path, release):
    text = "Show;EpId;ClipId;mine\nS;1;0;a\nS;1;1;b\nS;1;2;a\nS;1;3;\n"
    result = audit_file(tmp_path, release, text, column="Mine")
    assert result["shared_voices"]["voices"] == {"a": {"a": 1, "b": 1}}
    assert result["shared_audio"] == {
        "pairs": 1,
        "repeated": 0,
        "clips": {"a": {"b": 1}, "b": {"a": 1}},
    }
    assert len(result["leaks"]) == 2


def test_a_clip_listed_in_two_splits_is_a_leak(tmp_path, release):
    result = audit_file(tmp_path, release, "file,fold\nS_1_3.wav,1\nS_1_3.wav,2\nS_1_3.wav,2\n")
    assert result["shared_audio"]["pairs"] == 1
    assert "clips in more than one split: 1" in result["leaks"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clip_id,split\nS_1_0,a\nS_9_9,b", "row 3: clip 'S_9_9' is not in the corpus"),
        ("clip_id,split\nS_1_0,a\nS_1_1,a", "expected 2 to"),
        ("clip_id,part\nS_1_0,a", "no column holds splits.*'clip_id', 'part'"),
        ("number,split\n1,a", "needs a column clip_id"),
    ],
)
def test_an_error_names_the_file_and_the_cause(tmp_path, release, text, message):
    with pytest.raises(InputError, match=rf"split\.csv.*{message}"):
        audit_file(tmp_path, release, text)


def test_the_exit_status_reports_a_leak(demo_release, tmp_path, capsys):
    release = ["--release", str(demo_release.directory)]
    assert main(["audit", "sep28k_x_custom", *release, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["leaks"] == []
    assert main(["audit", "sep28k_cv5_custom", *release, "--json", str(tmp_path / "a.json")]) == 1
    assert "LEAK: voices in more than one split" in capsys.readouterr().out
    assert json.loads((tmp_path / "a.json").read_text())["leaks"]
    clean = ["audit", "sep28k_x_custom", *release, "--json", str(tmp_path / "a.json")]
    assert [main(clean), main([*clean, "--overwrite"])] == [2, 0]


def test_json_never_overwrites_the_audited_file(tmp_path, release):
    audit_file(tmp_path, release, text := "clip_id,split\nS_1_0,a\nS_1_3,b")
    path = str(tmp_path / "split.csv")
    assert main(["audit", path, "--release", str(release), "--json", path, "--overwrite"]) == 2
    assert (tmp_path / "split.csv").read_text() == text


def test_audio_shows_a_leak_that_the_labels_hide(tmp_path):
    corpus, vectors, _ = simulate_talk_shows(
        tmp_path, [("A", "", "", {"host": 5, f"g{n}": 10}) for n in range(6)]
    )
    split = pd.Series(["train"] * 60 + ["test"] * 30)
    clips = corpus.clips.assign(split=split, speaker=split)
    found = AcousticVoices.from_embeddings(clips, vectors).measure_leaks(clips)
    assert list(found["hosts"]["voices"].values()) == [{"train": 20, "test": 10}]
    assert (found["all"]["clips_outside"], found["all"]["clips"]) == (10, 90)
    assert found["in_train"] == {"test": {"clips": 30, "clips_in_train": 10}}


def test_voices_are_found_in_the_whole_corpus_whatever_the_split_holds(tmp_path):
    corpus, vectors, truth = simulate_talk_shows(
        tmp_path, [("A", "", "", {"host": 5, f"g{n}": 10}) for n in range(6)]
    )
    clips = corpus.clips.assign(speaker=truth)
    two = clips[truth == "host"].iloc[[0, -1]].assign(split=["train", "test"])
    found = AcousticVoices.from_embeddings(clips, vectors).measure_leaks(two)
    assert list(found["hosts"]["voices"].values()) == [{"train": 1, "test": 1}]


def test_clips_without_a_speaker_count_by_episode(tmp_path):
    rows = [{"Show": "S", "EpId": episode, "ClipId": n} for episode in (1, 2) for n in (0, 1)]
    release = build_release(tmp_path / "release", write_corpus(tmp_path, rows))
    mixed = audit_file(tmp_path, release, "clip_id,split\nS_1_0,a\nS_1_1,b\nS_2_0,a")
    assert mixed["leaks"] == ["episodes without speaker labels in more than one split: 1"]
    apart = audit_file(tmp_path, release, "clip_id,split\nS_1_0,a\nS_1_1,a\nS_2_0,b")
    assert apart["passed"]
    assert "the episodes of 3 clips without a speaker" in apart["verdict"]
    assert "speaker labels" not in apart["verdict"]
    assert "No leak" not in apart["verdict"]
    assert apart["verdict"].endswith("Speakers are unknown.")


def test_voices_that_may_be_one_person_are_a_leak_but_no_shared_voice(tmp_path):
    corpus = write_corpus(tmp_path, [{"Show": "S", "EpId": n, "ClipId": 0} for n in range(3)])
    labels = corpus.clips[["clip_id"]].assign(speaker=[*"abc"], speaker_group=[*"xxy"])
    release = build_release(tmp_path / "release", corpus, Speakers(labels))
    for parts, passed in (("aab", True), ("abb", False)):
        split = open_split(corpus.clips[["clip_id"]].assign(split=[*parts]), release=release)
        assert get_verdict(split)["passed"] is passed
    assert get_verdict(split)["verdict"] == (
        "Leak: groups of voices that may be one person, in more than one split: 1. "
        "No labelled voice is in more than one split."
    )


def test_a_verdict_gives_the_share_of_clips_whose_voice_is_in_training(tmp_path, release):
    text = "clip_id,split\nS_1_0,training\nS_1_1,test\nS_1_2,test\nS_1_3,dev"
    result = audit_file(tmp_path, release, text)
    assert result["voice_in_train"] == {
        "test": {"clips": 2, "clips_in_train": 1},
        "dev": {"clips": 1, "clips_in_train": 0},
    }
    assert result["verdict"].endswith("The voice is in training for 50.0% of test clips.")
    assert "50.0%" in as_text(result).partition("Clips whose voice is in training")[2]


@given(st.lists(st.tuples(st.sampled_from([*"abc", None]), st.sampled_from(["train", "x", "y"]))))
def test_clips_in_train_are_counted_as_by_brute_force(rows):
    has_train = any(part == "train" for _, part in rows)
    expected = {}
    for voice, part in rows:
        if voice and part != "train":
            others = {v for v, p in rows if (p == "train" if has_train else p != part)}
            counts = expected.setdefault(part, {"clips": 0, "clips_in_train": 0})
            counts["clips"] += 1
            counts["clips_in_train"] += voice in others
    clips = pd.DataFrame(rows, columns=["voice", "split"], dtype="string")
    assert count_clips_in_train(clips["voice"], clips["split"], "train") == expected


def test_without_speakers_or_episodes_a_split_is_not_checked(tmp_path):
    corpus = read_corpus(pd.DataFrame({"clip_id": [*"abcd"], "block": [0, 3, 0, 3]}))
    release = build_release(tmp_path / "release", corpus)
    result = audit_file(tmp_path, release, "clip_id,split\na,train\nb,train\nc,test\nd,test")
    assert (result["passed"], result["leaks"]) == (False, [])
    assert result["verdict"].startswith("Not checked: 4 clips have neither a speaker nor an")
    assert result["verdict"].endswith("Speakers are unknown.")
    assert result["splits"]["test"]["speakers"] == 0


@pytest.mark.parametrize("has_votes", [True, False])
def test_non_speech_is_neither_a_voice_nor_a_host(tmp_path, has_votes):
    episodes = [("A", "", "", {"noise": 5, f"g{n}": 10, "host": 5 * (n < 4)}) for n in range(6)]
    corpus, vectors, truth = simulate_talk_shows(tmp_path, episodes)
    clips = corpus.clips[["clip_id", "show", "episode"]].assign(speaker=truth)
    if has_votes:
        voices = AcousticVoices.from_embeddings(clips.assign(music_votes=truth == "noise"), vectors)
    else:
        noise = vectors[truth == "noise"].mean(axis=0)
        voices = AcousticVoices.from_embeddings(clips, vectors, noise / np.linalg.norm(noise))
    assert voices.clips["voice"].isna().tolist() == (truth == "noise").tolist()
    assert voices.clips["is_host"].tolist() == (truth == "host").tolist()


def test_generated_noise_identifies_real_non_speech_without_votes(
    real_data, real_corpus, ecapa_directory
):
    stored = np.load(real_data / "reference_ecapa.npz")
    clips = real_corpus.clips.set_index("clip_id").loc[stored["clip_id"]].reset_index()
    noise = acoustic.embed_noise(get_encoder("ecapa", model=ecapa_directory))
    unvoted = clips[["clip_id", "show", "episode"]].assign(speaker="")
    voice = AcousticVoices.from_embeddings(unvoted, stored["embedding"], noise).clips["voice"]
    non_speech_share = (clips["no_speech_votes"] > 0).groupby(voice.to_numpy()).mean()
    assert voice.count() > 17_000
    assert non_speech_share.max() < 0.5


def test_clips_without_episodes_are_clustered_together(monkeypatch):
    rng, truth = np.random.default_rng(0), np.arange(60) % 3
    vectors = rng.normal(size=(3, 192))[truth] + rng.normal(size=(60, 192))
    clips = read_corpus(pd.DataFrame({"clip_id": range(60)})).clips.assign(speaker="")
    voice = AcousticVoices.from_embeddings(clips, vectors).clips["voice"]
    assert pd.factorize(voice)[0].tolist() == truth.tolist()
    monkeypatch.setattr(acoustic, "MAX_CLUSTERS", 2)
    with pytest.raises(InputError, match="3 clusters of clips, and the limit for an audit is 2"):
        AcousticVoices.from_embeddings(clips, vectors)


def test_lopo_means_every_show(demo_release):
    result = audit("lopo_custom", release=demo_release)
    assert (result["target"], result["passed"]) == ("lopo_custom", True)
    assert list(result["shows"]) == sorted(demo_release.clips()["show"].unique())


@given(st.lists(st.tuples(*(st.integers(0, top) for top in (1, 9, 4, 2))), min_size=1, max_size=12))
def test_overlaps_are_counted_as_by_brute_force(rows):
    clips = pd.DataFrame(rows, columns=["episode", "start", "length", "split"])
    clips = clips.assign(show="S", stop=clips.eval("start + length + 1"), clip_id=clips.index)
    across = [
        (a, b)
        for a, b in combinations(clips.itertuples(), 2)
        if a.episode == b.episode and a.split != b.split and a.start < b.stop and b.start < a.stop
    ]
    touched = {(a.clip_id, b.split) for pair in across for a, b in (pair, pair[::-1])}
    found = count_shared_audio(clips)
    assert found["pairs"] == len(across)
    assert sum(sum(own.values()) for own in found["clips"].values()) == len(touched)


def test_clips_that_all_overlap_take_linear_memory():
    ids = np.arange(50_000)
    clips = pd.DataFrame({"clip_id": ids, "split": ids % 2, "start": 0, "stop": 9, "show": "S"})
    tracemalloc.start()
    found = count_shared_audio(clips.assign(episode="1"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found["pairs"] == 25_000**2
    assert peak < 50e6


def test_a_crash_has_another_exit_status_than_a_leak(monkeypatch, release):
    def raise_memory_error(*arguments):
        raise MemoryError

    monkeypatch.setattr("sep28k.audit.leaks.count_shared_audio", raise_memory_error)
    assert main(["audit", "sep28k_custom", "--release", str(release)]) == 2


@pytest.mark.parametrize(
    "names",
    [
        ["split-files"],
        [f"split-files/{part}.csv" for part in ("test", "train", "dev")],
        ["manifest.jsonl"],
        ["path-column.csv"],
        ["split-column.csv"],
    ],
)
def test_a_split_is_read_from_any_container(cases, capsys, names):
    assert main(["audit", *(str(cases / name) for name in names), "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    sizes = {part: each["clips"] for part, each in result["splits"].items()}
    assert sizes == {"train": 2, "dev": 1, "test": 2}
    assert result["leaks"] == ["voices in more than one split: 1"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("two-split-columns.csv", ["column fold, not cross_show_split"]),
        ("repeated-rows.csv", ["11 rows name 3 clips", "clips in more than one split: 1"]),
        ("no-speakers.csv", ["episodes without speaker labels in more than one split: 2"]),
    ],
)
def test_the_audit_reports_how_it_read_an_irregular_file(cases, capsys, name, expected):
    assert main(["audit", str(cases / name)]) == 1
    out = capsys.readouterr().out
    assert [text for text in expected if text not in out] == []


@pytest.mark.parametrize(
    ("name", "status", "sizes", "leaks"),
    [
        ("copy-numbers", 0, {"train": 2, "test": 2}, []),
        ("file-per-class", 1, {"train": 4, "test": 2}, ["voices in more than one split: 1"]),
    ],
)
def test_copied_names_and_a_file_per_class_are_audited(cases, capsys, name, status, sizes, leaks):
    assert main(["audit", str(cases / "splits" / name), "--json"]) == status
    result = json.loads(capsys.readouterr().out)
    assert {part: each["clips"] for part, each in result["splits"].items()} == sizes
    assert result["leaks"] == leaks


def test_the_command_finds_in_the_audio_a_leak_that_the_labels_hide(
    real_data, ecapa_directory, tmp_path, capsys
):
    rows, people = [], sorted((real_data / "librispeech").iterdir())[:3]
    (audio := tmp_path / "audio").mkdir()
    for episode, person in enumerate([*people, people[0]]):
        for n, file in enumerate(sorted(person.iterdir())[4 * episode :][:4]):
            shutil.copy(file, audio / f"S_{episode}_{n}{file.suffix}")
            rows.append({"Show": "S", "EpId": episode, "ClipId": n, "speaker": f"p{episode}"})
    release = build_release(tmp_path / "release", write_corpus(tmp_path, rows)).directory

    def run_audit(parts, *options):
        table = pd.DataFrame(rows).assign(split=np.repeat([*parts], 4))
        table.to_csv(tmp_path / "split.csv", index=False)
        return main(["audit", str(tmp_path / "split.csv"), "--release", str(release), *options])

    audio_options = ["--audio", str(audio), "--ecapa", str(ecapa_directory)]
    assert [
        run_audit("aabb"),
        run_audit("abba", *audio_options),
        run_audit("aabb", *audio_options),
    ] == [0, 0, 1]
    out = capsys.readouterr().out
    assert "by the audio, the voice is in training for 50.0% of a clips and" in out
    for file in audio.glob("S_[12]_*"):
        file.unlink()
    assert run_audit("abba", *audio_options) == 2
    assert "Not checked: the audio has no clear voice for b" in capsys.readouterr().out
