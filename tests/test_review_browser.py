"""The review page in Chromium and Firefox, used by keyboard, with awkward names and files."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy.stats import binomtest

from browser import EXECUTABLES, LAUNCHERS, wait_until
from corpora import write_corpus
from sep28k.release import build_release
from sep28k.review import write_review
from sep28k.speakers import Speakers

HOST = '=Zoë "</script><b>Z</b>", Jr'
#: The clips' format in each episode. The last episode has only the whole recording.
FORMATS = [
    *[("wav", "PCM_16"), ("wav", "FLOAT"), ("wav", "DOUBLE"), ("aiff", "PCM_16")],
    *[("flac", "PCM_24"), ("ogg", "VORBIS"), ("mp3", "MPEG_LAYER_III"), None],
]
SAMPLE_COUNT = 4000
#: Records the duration of each clip that plays to its end without an error.
RECORD_PLAYBACK = """(window.played = [],
  player.addEventListener("ended", () => player.error || played.push(player.duration)))"""


def add_upstream(release):
    """Mark a release as derived from SEP-28k, whose page shows the published labels too."""
    return replace(release, manifest=release.manifest | {"upstream": {"commit": ""}})


@pytest.fixture(scope="module")
def podcast(tmp_path_factory):
    """Eight episodes of the host's two clips and a guest's four; guests are published as host."""
    directory = tmp_path_factory.mktemp("review")
    audio = directory / "my clips #1 100% é?" / "Talk"
    audio.mkdir(parents=True)
    rows = pd.DataFrame([{"EpId": e, "ClipId": c} for e in range(8) for c in range(6)])
    rows = rows.assign(Show="Talk", Start=rows["ClipId"] * SAMPLE_COUNT)
    is_host = rows["ClipId"] < 2
    voices = ("guest " + rows["EpId"].astype(str)).mask(is_host, HOST)
    published = ("other " + rows["EpId"].astype(str)).mask(~is_host, "Published")
    rows = rows.assign(Stop=rows["Start"] + SAMPLE_COUNT, speaker=published)
    corpus = write_corpus(directory, rows.assign(is_probably_host=~is_host))
    for episode, file_format in enumerate(FORMATS):
        noise = np.random.default_rng(episode).uniform(-0.3, 0.3, (6, SAMPLE_COUNT))
        if file_format is None:
            soundfile.write(audio / f"{episode}.wav", noise.ravel(), 16000)
            continue
        for clip, samples in enumerate(noise):
            path = audio / f"Talk_{episode}_{clip}.{file_format[0]}"
            soundfile.write(path, samples, 16000, file_format[1])
    table = corpus.clips[["clip_id"]].assign(speaker=voices, is_host=is_host)
    speakers = Speakers(table.assign(speaker_confidence=np.where(is_host, 1, 0.9)))
    release = add_upstream(build_release(directory / "release", corpus, speakers))
    page = write_review(audio.parent, directory / "review.html", release=release).path
    return SimpleNamespace(
        audio=audio.parent, corpus=corpus, speakers=speakers, release=release, page=page
    )


@pytest.fixture(scope="module", params=list(LAUNCHERS))
def browser(request):
    if not EXECUTABLES[request.param]:
        pytest.skip(f"needs {request.param} on the PATH")
    with LAUNCHERS[request.param]() as open_tab:
        yield SimpleNamespace(name=request.param, open_tab=open_tab)


@pytest.fixture
def tab(browser, podcast):
    with browser.open_tab() as tab:
        tab.navigate(podcast.page)
        yield tab
        assert tab.errors == []


def list_values(tab, selector, attribute="textContent"):
    return tab.evaluate(f"[...document.querySelectorAll({selector!r})].map((e) => e.{attribute})")


def get_text(tab, selector):
    return " ".join(list_values(tab, selector))


def get_current_clip(tab):
    return list_values(tab, "section:not([hidden]) .clip.current", "title")[0]


def search_voices(tab, query):
    tab.press_keys("v", "/", *query, "Enter")


def import_file(tab, path):
    tab.upload_file("#import-file", path)
    return wait_until(lambda: (status := get_text(tab, "#status")).count(path.name) and status)


def build_corrected(tab, podcast, directory):
    path = tab.download_file("d", directory.with_suffix(".csv"))
    return build_release(directory, podcast.corpus, podcast.speakers, corrections=path)


def test_the_finding_shows_our_label_on_published_hosts_and_accepts_corrections(tab):
    published, ours = (
        [title.split("_")[1:] for title in list_values(tab, f"#hosts .row:{row} .clip", "title")]
        for row in ("nth-child(2)", "nth-child(3)")
    )
    episodes = [episode for episode, _ in published]
    assert len(set(episodes)) == 5 and episodes == [episode for episode, _ in ours]
    assert all(int(clip) >= 2 for _, clip in published) and all(int(clip) < 2 for _, clip in ours)
    guests = [f"guest {episode}" for episode in episodes]
    assert list_values(tab, "#hosts small") == [*guests, *[HOST] * 5]
    assert "5 voices by our labels" in get_text(tab, "#hosts") and not list_values(tab, "b")

    sample = list_values(tab, "#hosts .clip", "title")
    tab.press_keys("c", "u", "g", "Enter")
    assert list_values(tab, "#hosts small")[:3] == [f"✓ {guests[0]}", "unclear", f"→ {HOST}"]
    assert list_values(tab, "#hosts .clip", "title") == sample


def test_clips_of_every_format_and_from_whole_episodes_play_after_the_page_moves(
    tab, podcast, tmp_path
):
    tab.navigate(shutil.copy(podcast.page, tmp_path / "moved.html"))
    tab.evaluate(RECORD_PLAYBACK)
    tab.press_keys("v")
    episodes = set()
    for count in range(1, 9):
        tab.press_keys("Space" if count == 1 else "ArrowRight")
        duration = wait_until(lambda index=count - 1: tab.evaluate(f"played[{index}]"))
        assert duration == pytest.approx(0.25, abs=0.15)
        episodes.add(get_current_clip(tab).split("_")[1])
    assert len(episodes) == 8


def test_decisions_survive_a_reload_and_a_rebuild_and_their_file_builds(tab, podcast, tmp_path):
    page = shutil.copy(podcast.page, tmp_path / "review.html")
    tab.navigate(page)
    decided = {}
    tab.press_keys("q")
    for key in ("1", "u", "c", "1"):
        decided.setdefault(key, get_current_clip(tab))
        tab.press_keys(key)
    tab.press_keys("z", "p", "p", "p")
    assert f"Given to {HOST}; was guest" in get_text(tab, ".subject")
    assert "confirmed" not in get_text(tab, ".subject").lower()
    search_voices(tab, "guest 7")
    tab.press_keys("j", *"guest 6", "Enter")
    tab.navigate(page)
    assert get_text(tab, "#decision-count") == "4 decisions"

    release = build_corrected(tab, podcast, tmp_path / "first")
    clips = release.clips().set_index("clip_id")
    assert clips["speaker"][decided["1"]] == HOST
    assert clips["speaker_doubtful"][decided["u"]]
    assert clips["speaker_confidence"][decided["c"]] == 1
    assert clips["speaker"]["Talk_7_5"] == clips["speaker"]["Talk_6_5"]
    corrected = set(clips.query("speaker_source == 'correction'").index)
    assert {id_ for id_ in corrected if id_[5] not in "67"} <= set(decided.values()) <= corrected
    tested = podcast.release.splits()["test"]["clip_id"].tolist()
    assert decided["1"] in tested
    assert set(release.splits()["test"]["clip_id"]) <= set(tested) - {decided["1"]}

    tab.navigate(write_review(podcast.audio, page, release=release, overwrite=True).path)
    assert get_text(tab, "#decision-count") == "4 decisions"
    tab.evaluate("localStorage.clear()")
    tab.navigate(page)
    assert build_corrected(tab, podcast, tmp_path / "second").version == release.version


def test_the_page_predicts_the_split_that_a_build_keeps_after_joins(tab, podcast, tmp_path):
    parts = podcast.release.splits()
    # The validation guest's name remains, but the sizes are equal, so the later split wins.
    search_voices(tab, parts["test"]["speaker"].iloc[0])
    tab.press_keys("j", *(voice := parts["validation"]["speaker"].iloc[0]), "Enter")
    assert "4 clips will leave validation" in get_text(tab, "#status")
    assert get_text(tab, "#voice-card h2, #voice-card .badge") == f"{voice} test"
    built = build_corrected(tab, podcast, tmp_path / "built").splits("sep28k_x_custom")
    assert [part for part, clips in built.items() if voice in set(clips["speaker"])] == ["test"]


def test_a_clip_is_found_by_id_and_given_to_a_typed_new_voice(tab, podcast, tmp_path):
    search_voices(tab, "talk_3_4.wav")
    assert get_current_clip(tab) == "Talk_3_4"
    tab.press_keys("g", *"Maria, B", "Enter")
    search_voices(tab, "Talk_3_5")
    tab.press_keys("g", *"maria", "Enter")
    clips = build_corrected(tab, podcast, tmp_path / "built").clips()
    assert clips.query("speaker == 'new_Maria, B'")["clip_id"].tolist() == ["Talk_3_4", "Talk_3_5"]


def test_each_decision_can_be_listed_changed_and_removed(tab, tmp_path):
    for clip_id in ("Talk_1_2", "Talk_2_2", "Talk_3_2"):
        search_voices(tab, clip_id)
        tab.press_keys("c")
    tab.press_keys("j", *"guest 4", "Enter", "l")
    assert list_values(tab, "#decisions strong") == ["guest 3", "Talk_3_2", "Talk_2_2", "Talk_1_2"]
    tab.press_keys("x", "ArrowDown", "u", "ArrowDown", "x", "x", "z")
    table = pd.read_csv(tab.download_file("d", tmp_path / "corrections.csv"))
    assert table.to_numpy().tolist() == [
        ["Talk_1_2", "guest 1", "guest 1", "confirmed"],
        ["Talk_2_2", "guest 2", "guest 2", "unclear"],
    ]


def test_a_second_tab_shares_decisions_and_leaves_the_current_clip_alone(tab, podcast):
    tab.press_keys("ArrowDown", "ArrowRight", "ArrowRight")
    before = get_current_clip(tab), list_values(tab, "#hosts .clip", "title")
    second = tab.open_sibling()
    second.navigate(podcast.page)
    second.press_keys("q", "c")
    wait_until(lambda: get_text(tab, "#decision-count") == "1 decision")
    assert (get_current_clip(tab), list_values(tab, "#hosts .clip", "title")) == before


def test_a_moved_page_has_the_decisions_or_warns_and_imports_them(tab, browser, podcast, tmp_path):
    tab.press_keys("q", "1", "u", "v", "n", "j", "Enter")
    path = tab.download_file("d", tmp_path / "first.csv")
    tab.navigate(shutil.copy(podcast.page, tmp_path / "moved.html"))
    if browser.name == "firefox":
        assert f"has moved: earlier decisions appear at {podcast.page.as_uri()}" in get_text(
            tab, "#notices"
        )
        assert "Imported 3 new decisions" in import_file(tab, path)
    assert get_text(tab, "#decision-count") == "3 decisions"
    assert tab.download_file("d", tmp_path / "second.csv").read_bytes() == path.read_bytes()

    resaved = pd.read_csv(path).rename(columns=str.upper).to_csv(sep=";", index=False)
    (tmp_path / "resaved.csv").write_text(f"My corrections\n\n{resaved};;;\n", "utf-8")
    assert "Imported 0 new decisions" in import_file(tab, tmp_path / "resaved.csv")


def test_an_invalid_corrections_file_is_refused_whole(tab, tmp_path):
    valid = "clip_id,speaker,was,decision\nTalk_0_2,guest 1,guest 0,confirmed\n"
    cases = {
        "not a CSV file with the columns": "clip_id,block\nTalk_0_2,1",
        "Row 3: 'Nope' is not a labelled clip": f"{valid}Nope,guest 1,,confirmed",
        "other speaker labels": f"{valid}Talk_0_3,guest 1,guest 5,confirmed",
        "does not begin with new_": f"{valid}Talk_0_3,Maria,guest 0,confirmed",
        "contradicts an earlier row": f"{valid}Talk_0_2,guest 2,guest 0,confirmed",
    }
    for number, (message, text) in enumerate(cases.items()):
        (path := tmp_path / f"{number}.csv").write_text(text)
        assert message in import_file(tab, path)
    assert get_text(tab, "#decision-count") == ""


def test_work_on_other_speaker_labels_is_mentioned_and_not_applied(tab, podcast, tmp_path):
    tab.navigate(page := shutil.copy(podcast.page, tmp_path / "review.html"))
    tab.press_keys("q", "1")
    table = podcast.speakers.table
    renamed = Speakers(table.assign(speaker=np.roll(table["speaker"], 6)))
    release = build_release(tmp_path / "release", podcast.corpus, renamed)
    tab.navigate(write_review(podcast.audio, page, release=release, overwrite=True).path)
    assert get_text(tab, "#decision-count") == ""
    assert "other speaker labels" in get_text(tab, "#notices")


def test_work_on_the_previous_dataset_is_copied_once(tab, podcast, tmp_path, monkeypatch):
    tab.navigate(page := shutil.copy(podcast.page, tmp_path / "review.html"))
    search_voices(tab, "Talk_0_2")
    tab.press_keys("g", *"guest 5", "Enter")
    search_voices(tab, "Talk_0_3")
    tab.press_keys("g", *"guest 6", "Enter")
    search_voices(tab, "guest 1")
    tab.press_keys("j", *"guest 2", "Enter", "b", "3")

    # Now guest 5 is part of guest 4, guests 6 and 7 have swapped ids, and guest 1 has another clip.
    table = podcast.speakers.table.copy()
    table["speaker"] = table["speaker"].replace(
        {"guest 5": "guest 4", "guest 6": "guest 7", "guest 7": "guest 6"}
    )
    table.loc[table["clip_id"] == "Talk_1_0", "speaker"] = "guest 1"
    monkeypatch.setattr("sep28k.review.content.load_previous_speakers", lambda: podcast.speakers)
    monkeypatch.setattr("sep28k.review.content.load_shipped_speakers", lambda: Speakers(table))
    release = add_upstream(build_release(tmp_path / "release", podcast.corpus, Speakers(table)))
    tab.navigate(write_review(podcast.audio, page, release=release, overwrite=True).path)
    assert "decisions on 6 clips of dataset 1.1.0 were copied" in get_text(tab, "#notices")
    corrections = pd.read_csv(tab.download_file("d", tmp_path / "corrections.csv"))
    assert dict(corrections[["clip_id", "speaker"]].to_numpy()) == {
        "Talk_0_2": "guest 4",
        "Talk_0_3": "guest 7",
        **{f"Talk_1_{clip}": "guest 2" for clip in (0, 2, 3, 4, 5)},
    }
    tab.press_keys("l", "x")
    tab.navigate(page)
    assert (get_text(tab, "#notices"), get_text(tab, "#decision-count")) == ("", "2 decisions")
    tab.press_keys("b")
    assert "2 of 40" in get_text(tab, "#trial")


def test_errors_play_by_label_and_kind_with_votes_score_and_speaker(tab, demo_release, errors_page):
    page, predictions = errors_page
    tab.navigate(page)
    tab.evaluate(RECORD_PLAYBACK)
    clips = demo_release.splits("sep28k_x_custom")["test"].merge(predictions)
    false_negatives = clips.query("block and block_prob < 0.5").sort_values("block_prob")
    false_positives = clips.query("not block and block_prob >= 0.5").sort_values("block_prob")[::-1]
    for kind, expected in {"negative": false_negatives, "positive": false_positives}.items():
        assert get_text(tab, "#errors h2") == f"Block: false {kind}s"
        assert list_values(tab, "#errors .clip", "title") == expected["clip_id"].tolist()[:50]
        first, text = expected.iloc[0], list_values(tab, "#errors .row")[0]
        assert text.startswith(f"Score {first.block_prob:.3f}{first.block_votes} of 3 votes")
        assert f"speaker {first.speaker}" in text
        tab.press_keys("]")
    assert wait_until(lambda: tab.evaluate("played[0]")) == pytest.approx(3, abs=0.1)


@pytest.fixture(scope="module")
def errors_page(demo_release, demo_corpus, tmp_path_factory):
    predictions = demo_release.splits("sep28k_x_custom")["test"][["clip_id"]]
    rng = np.random.default_rng(0)
    for label in demo_release.labels.types:
        predictions[f"{label}_prob"] = rng.random(len(predictions))
    path = tmp_path_factory.mktemp("errors") / "review.html"
    options = {"release": demo_release, "predictions": predictions}
    return write_review(demo_corpus.audio, path, "sep28k_x_custom", **options).path, predictions


def test_the_blind_test_shows_no_label_and_scores_the_listener(tab, podcast, tmp_path):
    tab.press_keys("b", "1")
    assert "Play both" in get_text(tab, "#status")
    tab.press_keys("a")
    wait_until(lambda: tab.evaluate("blindState.playedSides.size") == 2)
    clips = podcast.release.clips()
    ours, theirs = (clips[name].tolist() for name in ("speaker", "published_speaker"))
    agreed_count, pairs = 0, []
    for number in range(40):
        html = tab.evaluate("blind.innerHTML + document.body.innerText + location.hash")
        assert not any(word in html for word in ("Talk_", "guest", "Zoë", "Ep.", "%"))
        trial = tab.evaluate("trialLog.read().at(-1)")
        if number == 10:
            tab.press_keys("r")
            assert "from 10 pairs" in get_text(tab, "#trial") and "6 of 6" in get_text(tab, "td")
            tab.press_keys("n", "z")
            assert "is final" in get_text(tab, "#status")
        if number == 20:
            tab.navigate(podcast.page)
            tab.press_keys("b")
            assert tab.evaluate("trialLog.read().at(-1)") == trial
        tab.evaluate("blindState.playedSides.add('First').add('Second').size")
        a, b = trial["a"], trial["b"]
        tab.press_keys("3" if number < 4 else "1" if ours[a] == ours[b] else "2")
        agreed_count += number >= 4 and (ours[a] == ours[b]) == (theirs[a] == theirs[b])
        pairs.append([clips["clip_id"][a], clips["clip_id"][b], ours[a] == ours[b]])

    tab.press_keys("n", "r")
    cells = list_values(tab, "#trial td:nth-child(2) .detail")
    for cell, count in zip(cells, (agreed_count, 36), strict=True):
        low, high = binomtest(int(count), 36).proportion_ci(method="wilson")
        assert cell == f"{low:.0%} to {high:.0%}; {count} of 36"
    answers = pd.read_csv(tab.download_file("d", tmp_path / "answers.csv"))
    assert answers[["first_clip", "second_clip", "same_speaker"]].to_numpy().tolist() == pairs
    assert answers["answer"].tolist()[:4] == ["unsure"] * 4


def test_blind_pairs_are_sampled_without_regard_to_the_labels(tab):
    sample = "Object.values(samplePair(listEligibleIndices()))"
    a, b = np.array(tab.evaluate(f"Array.from({{length: 20000}}, () => {sample})")).T
    assert (a != b).all() and np.bincount(a).min() > 0.7 * 20000 / 48
    assert np.mean(a // 6 == b // 6) == pytest.approx(1 / 4, abs=0.02)
    across = a // 6 != b // 6
    assert np.mean((a % 6 < 2) & (b % 6 < 2), where=across) == pytest.approx(1 / 9, abs=0.02)
