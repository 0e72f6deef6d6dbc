"""Whole episodes that were re-edited, and cut clips that are misaligned."""

import json
import re
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given, settings, strategies as st

from podcast_host import RATE, PodcastHost, write_tables
from sep28k.audio import AudioFolder, encode_wav, find_audio, official, read_audio
from sep28k.audio.pauses import FRAME_SAMPLES, compute_frame_power, compute_start_odds
from sep28k.audio.shifts import find_shifts
from sep28k.cli import main
from sep28k.corpus import read_corpus
from sep28k.errors import Sep28kError
from sep28k.fetch import fetch
from synthetic_episodes import generate_episode, patch_official_corpus, write_audio

EPISODE, STARTS = generate_episode(200, 0)
OTHER = generate_episode(200, 1)[0]
ADVERT = OTHER[: 30 * RATE]
MIDDLE = STARTS[len(STARTS) // 2] + RATE


@pytest.fixture
def host():
    with PodcastHost() as server:
        yield server


@pytest.fixture
def own_corpus(tmp_path, host):
    return read_corpus(*write_tables(tmp_path, [("Pod", 0, host.get_url("/0.wav"), STARTS)]))


@pytest.fixture
def corpus(own_corpus, tmp_path):
    with patch_official_corpus(own_corpus, tmp_path):
        yield own_corpus


def measure_offset_errors(index):
    """Return each usable clip's error in samples, by clip number; None for other audio."""
    offset_errors = {}
    for clip_id, path in index.usable[["clip_id", "path"]].to_numpy():
        number = int(clip_id.rpartition("_")[2])
        middle = soundfile.read(path, dtype="int16")[0][RATE // 10 : -RATE // 10].tobytes()
        offset = EPISODE.tobytes().find(middle, 2 * max(STARTS[number] - RATE, 0))
        offset_errors[number] = None if offset < 0 else offset // 2 - RATE // 10 - STARTS[number]
    return offset_errors


def are_all_aligned(index):
    return all(
        error is not None and abs(error) <= 960 for error in measure_offset_errors(index).values()
    )


def write_clips(directory, samples, numbers=None, name="Pod_0_{}.wav"):
    for number in range(len(STARTS)) if numbers is None else numbers:
        write_audio(directory / name.format(number), samples[STARTS[number] :][: 3 * RATE])


def run_command(name, directory, *flags):
    tables = [
        "--labels",
        str(directory / "labels.csv"),
        "--episodes",
        str(directory / "episodes.csv"),
    ]
    return main([name, *flags, "--audio", str(directory / "a"), *tables])


@pytest.mark.parametrize("delay", [0, 400])
def test_an_unedited_episode_is_cut_exactly_at_its_offsets(delay, corpus, tmp_path):
    write_audio(tmp_path / "a/Pod/0.wav", np.append(OTHER[:delay], EPISODE))
    index = find_audio(tmp_path / "a", corpus.clips)
    assert measure_offset_errors(index) == dict.fromkeys(range(len(STARTS)), -delay)
    assert index.table["checked"].all()


@pytest.mark.parametrize(
    ("edited", "intact"),
    [
        (np.append(ADVERT, EPISODE), STARTS >= 0),
        (EPISODE[20 * RATE :], STARTS >= 20 * RATE),
        (np.insert(EPISODE, MIDDLE, ADVERT), abs(STARTS + 1.5 * RATE - MIDDLE) > 1.5 * RATE),
        (
            np.concatenate([ADVERT[:12_345], EPISODE[:MIDDLE], EPISODE[MIDDLE + 25 * RATE :]]),
            (STARTS + 3 * RATE < MIDDLE) | (STARTS > MIDDLE + 25 * RATE),
        ),
    ],
    ids=["advert in front", "intro removed", "advert inside", "both kinds"],
)
def test_an_edited_episode_gives_only_aligned_clips(edited, intact, corpus, tmp_path):
    write_audio(tmp_path / "a/Pod/0.wav", edited)
    index = find_audio(tmp_path / "a", corpus.clips)
    assert are_all_aligned(index)
    assert set(measure_offset_errors(index)) <= set(np.flatnonzero(intact))
    assert len(index.usable) >= intact.sum() - 3
    assert set(index.table["status"]) <= {"usable", "misaligned"}


@settings(max_examples=10)
@given(st.integers(20, 60_000))
def test_any_shift_up_to_ten_minutes_is_found(frames):
    power = np.append(np.resize(compute_frame_power(OTHER), frames), compute_frame_power(EPISODE))
    assert (
        np.abs(
            find_shifts(compute_start_odds(power), STARTS // FRAME_SAMPLES).shifts - frames
        ).max()
        <= 3
    )


@pytest.mark.parametrize("frames", [8, 104])
@pytest.mark.parametrize("first", [0, len(STARTS) // 2])
def test_shifts_just_past_the_tolerance_or_at_a_side_peak_are_found(frames, first):
    starts, power = STARTS // FRAME_SAMPLES, compute_frame_power(EPISODE)
    power = np.insert(power, starts[first], power[:frames])
    deviations = np.abs(
        find_shifts(compute_start_odds(power), starts).shifts - frames * (starts >= starts[first])
    )
    assert (deviations <= 3).sum() >= len(starts) - 4
    assert np.isnan(deviations[~(deviations <= 3)]).all()


def test_a_few_ambiguous_clips_are_not_excluded_by_a_chance_fit():
    odds, starts = np.full(20_000, 0.1), np.array([3000, 7000])
    odds[starts + 400] = 400
    assert find_shifts(odds, starts).shifts.tolist() == [0, 0]


def test_an_episode_muted_between_its_clips_is_not_shifted(corpus, tmp_path):
    muted, is_separate = np.zeros_like(EPISODE), np.diff(STARTS, prepend=-np.inf) > 4 * RATE
    for start in STARTS[is_separate]:
        muted[start : start + 3 * RATE] = EPISODE[start : start + 3 * RATE]
    estimate = find_shifts(
        compute_start_odds(compute_frame_power(muted)), STARTS[is_separate] // FRAME_SAMPLES
    )
    assert estimate.shifts.tolist() == [0] * is_separate.sum()


@pytest.mark.parametrize("other", [OTHER, np.random.default_rng(0).normal(0, 0.1, 200 * RATE)])
def test_a_different_recording_gives_no_clips_for_any_subset(other, corpus, tmp_path):
    write_audio(tmp_path / "a/Pod/0.wav", other)
    for clips in (corpus.clips[:2], corpus.clips):
        assert set(find_audio(tmp_path / "a", clips).table["status"]) == {"misaligned"}


@pytest.mark.parametrize("samples", [EPISODE[:0], EPISODE[:200], EPISODE[:40_000], 0 * EPISODE])
def test_a_truncated_or_silent_episode_gives_no_clips(samples, corpus, tmp_path):
    path = write_audio(tmp_path / "a/Pod/0.wav", samples)
    table = find_audio(tmp_path / "a", corpus.clips).table
    assert "usable" not in set(table["status"]) and set(table["path"]) == {str(path)}
    assert table["status"].iloc[-1] == ("misaligned" if len(samples) == len(EPISODE) else "short")


def test_a_subset_is_shifted_by_the_evidence_of_all_clips(corpus, tmp_path):
    write_audio(tmp_path / "a/Pod/0.wav", np.append(ADVERT, EPISODE))
    index = find_audio(tmp_path / "a", corpus.clips[5:6])
    assert len(index.usable) == 1 and are_all_aligned(index)
    assert re.search(r"Pod 0 by \+(30.0|29.9)", index.format_summary())


def test_without_upstream_files_a_small_subset_is_reported_as_unchecked(corpus, tmp_path):
    write_audio(tmp_path / "a/Pod/0.wav", np.append(ADVERT, EPISODE))
    with patch.object(official, "official_corpus", side_effect=Sep28kError("offline")):
        assert not find_audio(tmp_path / "a", corpus.clips[5:6]).table["checked"].any()
        assert are_all_aligned(find_audio(tmp_path / "a", corpus.clips[10:]))


def test_own_clips_and_no_align_are_cut_at_the_given_offsets(own_corpus, tmp_path):
    write_audio(tmp_path / "a/Pod/0.wav", OTHER)
    widened = own_corpus.clips.assign(stop=own_corpus.clips["stop"] + 16)
    indices = [find_audio(tmp_path / "a", own_corpus.clips)]
    with patch_official_corpus(own_corpus, tmp_path):
        indices.append(find_audio(AudioFolder(tmp_path / "a", align=False), own_corpus.clips))
        indices.append(find_audio(tmp_path / "a", widened))
    for index in indices:
        assert len(index.usable) == len(STARTS) and not index.table["checked"].any()
        cut = read_audio(index.usable["path"][7])[: 3 * RATE] * 32768
        assert np.array_equal(cut, OTHER[STARTS[7] :][: 3 * RATE])


def test_misaligned_clip_files_are_excluded_for_any_subset(corpus, tmp_path):
    write_clips(tmp_path / "a", np.insert(EPISODE, MIDDLE, ADVERT))
    with patch.object(official, "official_corpus", side_effect=AssertionError):
        index = find_audio(tmp_path / "a", corpus.clips)
        last = find_audio(tmp_path / "a", corpus.clips[-1:].assign(start=np.nan, stop=np.nan))
    assert are_all_aligned(index) and len(index.usable) >= len(STARTS) // 2 - 3
    assert last.table["status"].tolist() == ["misaligned"]
    assert "misaligned" in index.format_summary() and "--no-align" in index.format_summary()
    assert len(find_audio(AudioFolder(tmp_path / "a", False), corpus.clips).usable) == len(STARTS)


def test_too_few_or_too_noisy_clips_stay_usable_and_unchecked(corpus, tmp_path):
    write_clips(tmp_path / "few", OTHER, [3, 9])
    write_clips(tmp_path / "noise", np.random.default_rng(0).normal(0, 0.1, len(EPISODE)))
    for name, count in (("few", 2), ("noise", len(STARTS))):
        index = find_audio(tmp_path / name, corpus.clips)
        assert len(index.usable) == count and not index.table["checked"].any()


def test_fetch_and_status_report_shifts(corpus, host, tmp_path, capsys):
    host.add_file("/0.wav", encode_wav(np.insert(EPISODE, MIDDLE, ADVERT)))
    assert run_command("fetch", tmp_path) == 0
    assert re.search(r"clips of Pod 0 by \+(30.0|29.9)", capsys.readouterr().out)
    assert run_command("fetch", tmp_path) == 0
    assert len(host.requests["/0.wav"]) == 1
    assert are_all_aligned(find_audio(tmp_path / "a", corpus.clips))
    capsys.readouterr()
    run_command("status", tmp_path, "--json")
    (shift,) = json.loads(capsys.readouterr().out)["moved"]
    assert shift["seconds"] == pytest.approx(30, abs=0.06)
    assert shift["clips"] == pytest.approx((STARTS > MIDDLE).sum(), abs=2)


def test_a_truncated_download_is_retried(corpus, host, tmp_path):
    host.add_file("/0.wav", encode_wav(EPISODE), {"body": encode_wav(EPISODE[:MIDDLE])}, {})
    assert 0 < fetch(tmp_path / "a", corpus).usable_count < len(STARTS)
    fetch(tmp_path / "a", corpus)
    assert measure_offset_errors(find_audio(tmp_path / "a", corpus.clips)) == dict.fromkeys(
        range(len(STARTS)), 0
    )


@pytest.mark.parametrize("flags", [[], ["--no-align"]])
def test_fetch_accepts_a_different_recording_only_with_no_align(flags, corpus, host, tmp_path):
    host.add_file("/0.wav", encode_wav(OTHER))
    assert run_command("fetch", tmp_path, *flags) == (0 if flags else 1)
    assert len([*tmp_path.glob("a/Pod/0/*")]) == len(STARTS) * len(flags)


@pytest.mark.parametrize("name", ["Pod/0/Pod_0_{}.wav", "Pod_0_{}.wav"])
def test_fetch_replaces_misaligned_clips_and_backs_up_the_old_files(name, corpus, host, tmp_path):
    edited = np.insert(EPISODE, MIDDLE, ADVERT)
    write_clips(tmp_path / "a", edited, name=name)
    before = {path.read_bytes() for path in tmp_path.glob("a/**/*.wav")}
    host.add_file("/0.wav", encode_wav(edited))
    fetch(tmp_path / "a", corpus)
    index = find_audio(tmp_path / "a", corpus.clips)
    assert are_all_aligned(index) and len(index.usable) >= len(STARTS) - 4
    assert before <= {path.read_bytes() for path in tmp_path.glob("a/**/*.wav*")}


def test_fetch_also_backs_up_misaligned_clips_in_a_second_directory(corpus, host, tmp_path):
    edited = np.insert(EPISODE, MIDDLE, ADVERT)
    write_clips(tmp_path / "old", edited)
    expected = {path.read_bytes() for path in (tmp_path / "old").iterdir()}
    host.add_file("/0.wav", encode_wav(edited))
    assert fetch([tmp_path / "a", tmp_path / "old"], corpus).written_count
    assert {path.read_bytes() for path in (tmp_path / "old").iterdir()} == expected
    assert are_all_aligned(find_audio([tmp_path / "a", tmp_path / "old"], corpus.clips))


def test_official_clips_are_added_only_from_the_same_recording(corpus, host, tmp_path):
    write_clips(tmp_path / "a", EPISODE, range(10))
    host.add_file("/0.wav", encode_wav(EPISODE // 3))
    assert "another version" in fetch(tmp_path / "a", corpus).missing["cause"][0]
    host.add_file("/0.wav", encode_wav(np.append(ADVERT, EPISODE)))
    assert fetch(tmp_path / "a", corpus).written_count == len(STARTS) - 10
    assert are_all_aligned(find_audio(tmp_path / "a", corpus.clips))


def test_own_clips_are_not_added_from_a_changed_file(own_corpus, host, tmp_path, capsys):
    host.add_file("/0.wav", encode_wav(EPISODE))
    run_command("fetch", tmp_path)
    assert "no check" in capsys.readouterr().out
    for number in range(5, len(STARTS)):
        (tmp_path / f"a/Pod/0/Pod_0_{number}.wav").unlink()
    host.add_file("/0.wav", encode_wav(np.insert(EPISODE, MIDDLE, ADVERT)))
    result = fetch(tmp_path / "a", own_corpus)
    assert result.written_count == 0 and "another version" in result.missing["cause"][0]
    run_command("status", tmp_path, "--deep", "--no-voices")
    assert "alignment could not be checked: 1." in capsys.readouterr().out


def test_the_shipped_listing_is_that_of_the_official_clips(real_corpus):
    assert pd.read_parquet(official.LISTING_PATH).to_dict("list") == official.build_listing(
        real_corpus.clips
    ).to_dict("list")


def test_of_the_real_interviews_only_109_is_misaligned(real_data, real_corpus, tmp_path):
    stored, rng = np.load(real_data / "fluencybank_levels.npz"), np.random.default_rng(0)
    noise = rng.standard_normal(3 * RATE)
    for clip_id, decibels in zip(stored["clip_id"], stored["decibels"], strict=True):
        if clip_id.split("_")[1] in ("016", "109", "118"):
            wave = np.repeat(10 ** (decibels / 20), FRAME_SAMPLES) * noise
            write_audio(tmp_path / f"{clip_id.replace('_016', '_16')}.wav", wave)
    counts = (
        find_audio(tmp_path, real_corpus.clips).count_by_episode().query("usable + misaligned > 0")
    )
    assert counts[["episode", "usable", "misaligned"]].to_numpy().tolist() == [
        ["016", 113, 0],
        ["109", 0, 85],
        ["118", 20, 0],
    ]
