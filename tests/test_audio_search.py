import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import xxhash

from corpora import write_corpus
from podcast_host import RATE, encode_media, generate_tones
from sep28k.audio import AudioFolder, find_audio, read_audio, resolve_audio
from sep28k.corpus import UNKNOWN_SHOW
from sep28k.errors import InputError
from synthetic_episodes import generate_episode, write_audio


@pytest.fixture
def clips(tmp_path):
    rows = [{"Show": "My_Show", "EpId": "010", "ClipId": n} for n in range(3)]
    return write_corpus(tmp_path, rows).clips


def write_tone(path, seconds=3.0, rate=16000, channels=1, frequency=440, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    wave = 0.3 * np.sin(2 * np.pi * frequency * np.arange(int(seconds * rate)) / rate)
    soundfile.write(path, np.tile(wave[:, None], channels), rate, **options)
    return path


def find_statuses(directory, clips):
    return find_audio(directory, clips).table["status"].tolist()


@pytest.mark.parametrize(
    "name",
    [
        "My_Show/010/My_Show_010_1.wav",
        "My_Show_010_1.wav",
        "My_Show/My_Show_10_1.WAV",
        "Block/my_show_010_1.wav",
        "Block/Block_My_Show_010_1(1).wav",
        "deep/er/My_Show/10/1.wav",
        "My_Show_010_1.mov",
        "Block_My_Show_010_1.3gp",
        "v1.0/My_Show_010_1",
    ],
)
def test_clips_are_found_in_every_layout(tmp_path, clips, name):
    path = write_tone(tmp_path / "audio" / name, format="WAV")
    (path.parent / f"._{path.name}").write_bytes(b"macOS")
    usable = find_audio(tmp_path / "audio", clips).usable
    assert usable[["clip_id", "path"]].to_numpy().tolist() == [["My_Show_010_1", str(path)]]


@pytest.mark.parametrize(
    ("suffix", "rate", "channels", "options"),
    [
        ("wav", 16000, 1, {"subtype": "FLOAT"}),
        ("wav", 44100, 2, {"subtype": "PCM_24"}),
        ("flac", 8000, 1, {}),
        ("opus", 48000, 2, {"format": "OGG", "subtype": "OPUS"}),
        ("mp3", 22050, 2, {}),
    ],
)
def test_any_format_reads_as_mono_at_16_khz(tmp_path, clips, suffix, rate, channels, options):
    path = write_tone(tmp_path / "a" / f"My_Show_010_0.{suffix}", 3, rate, channels, **options)
    assert find_statuses(tmp_path / "a", clips)[0] == "usable"
    samples = read_audio(path)
    assert samples.dtype == np.float32
    assert samples.shape == (48000,)
    assert np.abs(np.fft.rfft(samples)).argmax() / 3 == 440
    assert samples.std() == pytest.approx(0.3 / 2**0.5, rel=0.1)


def test_damaged_files_get_distinct_statuses_and_a_usable_duplicate_is_preferred(tmp_path, clips):
    directory = tmp_path / "audio"
    write_tone(directory / "a/My_Show_010_0.wav", 0)
    write_tone(directory / "a/My_Show_010_1.wav", 2.5)
    (directory / "a/My_Show_010_2.wav").write_text("<html>")
    assert find_statuses(directory, clips) == ["empty", "short", "unreadable"]
    for n in range(3):
        write_tone(directory / f"b/My_Show_010_{n}.mp3")
    best = write_tone(directory / "c/My_Show_010_2.flac")
    assert find_statuses(directory, clips) == ["usable"] * 3
    assert find_audio(directory, clips).usable["path"].iloc[2] == str(best)


@pytest.mark.parametrize(
    ("preferred", "other"),
    [
        ("My_Show_010_1.wav", "Aug_My_Show_010_1.wav"),
        ("z/My_Show/010/My_Show_010_1.wav", "a/My_Show_010_1.wav"),
        ("My_Show/010/My_Show_010_1.wav", "Augmented/My_Show/010/My_Show_010_1.wav"),
    ],
)
def test_the_exact_name_and_apples_layout_are_preferred(preferred, other, tmp_path, clips):
    write_tone(tmp_path / "a" / other, frequency=700)
    best = write_tone(tmp_path / "a" / preferred)
    assert find_audio(tmp_path / "a", clips).usable["path"].tolist() == [str(best)]


@pytest.mark.parametrize(
    "change",
    [lambda x: x[::-1], lambda x: x // 2, lambda x: x + np.resize(x[x > 900] - 2900, len(x)) // 6],
    ids=["other", "gain", "noise"],
)
def test_equally_ranked_files_of_different_recordings_are_refused(change, tmp_path, clips):
    wave = generate_episode(4, 0)[0][:48_000]
    write_audio(tmp_path / "a/original/My_Show_010_1.wav", wave)
    write_audio(tmp_path / "a/last bit/My_Show_010_1.flac", wave ^ 1)
    write_audio(tmp_path / "a/coded/My_Show_010_1.ogg", wave)
    assert find_statuses(tmp_path / "a", clips)[1] == "usable"
    write_audio(tmp_path / "a/augmented/My_Show_010_1.wav", change(wave))
    with pytest.raises(InputError, match=r"augmented.* and .*(last bit|original).* are different"):
        find_audio(tmp_path / "a", clips)


def test_digital_silence_is_not_usable(tmp_path, clips):
    for number in (0, 1):
        write_audio(tmp_path / f"a/My_Show/010/My_Show_010_{number}.wav", np.zeros(48_000))
    write_tone(tmp_path / "a/z/Block_My_Show_010_1.wav")
    assert find_statuses(tmp_path / "a", clips) == ["silent", "usable", "missing"]


def test_clips_without_offsets_may_have_any_length_within_the_limits(tmp_path):
    ids = ["0000", "0001", "0010"]
    clips = pd.DataFrame({"clip_id": ids, "show": "unknown", "episode": ids})
    for clip_id, seconds in zip(ids, (0.7, 0.1, 8), strict=True):
        write_tone(tmp_path / f"{clip_id}.wav", seconds)
    write_tone(tmp_path / "unknown/0001.txt.wav")
    for null in (np.nan, pd.array([None] * 3, "Int64")):
        found = find_statuses(tmp_path, clips.assign(start=null, stop=null))
        assert found == ["usable", "short", "usable"]


def test_an_unreadable_subdirectory_is_reported(tmp_path, clips, monkeypatch, caplog):
    write_tone(tmp_path / "a/My_Show_010_0.wav")
    write_tone(tmp_path / "a/locked/My_Show_010_1.wav")
    scandir = os.scandir

    def scandir_unless_locked(path):  # Permissions do not hold for root.
        if os.fspath(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_unless_locked)
    assert find_statuses(tmp_path / "a", clips) == ["usable", "missing", "missing"]
    assert "locked: cannot read the directory (Permission denied)" in caplog.text
    with pytest.raises(InputError, match="locked: cannot read the directory"):
        find_audio(tmp_path / "a/locked", clips)


def test_long_truncated_and_non_finite_files_are_not_usable(tmp_path, clips):
    write_tone(tmp_path / "a/My_Show_010_0.wav", 5)
    truncated = write_tone(tmp_path / "a/My_Show_010_1.flac")
    truncated.write_bytes(truncated.read_bytes()[:4000])
    soundfile.write(tmp_path / "a/My_Show_010_2.wav", np.full(48000, np.nan), 16000, "FLOAT")
    first, second, third = find_statuses(tmp_path / "a", clips)
    assert (first, third) == ("long", "unreadable")
    assert second in ("short", "unreadable")


def test_the_digest_follows_the_samples_and_not_the_file(tmp_path, clips):
    path = write_tone(tmp_path / "a/My_Show_010_0.wav")
    soundfile.write(
        tmp_path / "a/My_Show_010_1.flac", soundfile.read(path, dtype="int16")[0], 16000
    )
    first, second = find_audio(tmp_path / "a", clips).usable["digest"]
    samples = soundfile.read(path, dtype="float32")[0]
    assert first == second == xxhash.xxh3_128_hexdigest(samples.tobytes())  # Keys the features.
    before = path.stat()
    write_tone(path, frequency=500)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert find_audio(tmp_path / "a", clips).usable["digest"].iloc[0] != first


def test_clips_are_cut_from_a_whole_episode_without_writing_to_the_directory(tmp_path, clips):
    episode = np.random.default_rng(0).integers(-9000, 9000, 150_000, dtype=np.int16)
    (tmp_path / "a/My_Show").mkdir(parents=True)
    soundfile.write(tmp_path / "a/My_Show/10.wav", episode, 16000)
    index = find_audio(tmp_path / "a", clips)
    assert index.table["status"].tolist() == ["usable", "usable", "short"]
    assert np.array_equal(read_audio(index.usable["path"][1]) * 32768, episode[64000:112000])
    assert [path.name for path in (tmp_path / "a").rglob("*.*")] == ["10.wav"]


def test_an_unreadable_episode_does_not_stop_the_run(tmp_path, clips):
    write_tone(tmp_path / "a/My_Show_010_0.wav")
    (tmp_path / "a/My_Show_010.mp3").write_text("<html>Please log in</html>")
    assert find_statuses(tmp_path / "a", clips) == ["usable", "unreadable", "unreadable"]


def test_a_symlink_cycle_is_followed_once(tmp_path, clips):
    write_tone(tmp_path / "a/b/My_Show_010_0.wav")
    (tmp_path / "a/b/up").symlink_to(tmp_path / "a")
    assert find_statuses(tmp_path / "a", clips) == ["usable", "missing", "missing"]


def test_a_directory_without_clips_is_an_error_that_shows_an_expected_name(tmp_path, clips):
    with pytest.raises(InputError, match="audio directory does not exist"):
        find_audio(tmp_path / "nowhere", clips)
    with pytest.raises(InputError, match=r"0 of 3 clips.*My_Show_010_0\.wav"):
        find_audio(tmp_path, clips).require_usable()


def test_several_directories_are_searched_together(tmp_path, clips):
    paths = [
        write_tone(tmp_path / "a/My_Show_010_0.wav"),
        write_tone(tmp_path / "b/c/My_Show_010_2.flac"),
    ]
    directories = [str(tmp_path / "a"), tmp_path / "b", tmp_path / "b/c"]
    assert find_audio(directories, clips).usable["path"].tolist() == [*map(str, paths)]
    with pytest.raises(InputError, match="absent: the audio directory does not exist"):
        find_audio([*directories, tmp_path / "absent"], clips)
    write_tone(tmp_path / "b/My_Show_010_0.wav", frequency=700)
    with pytest.raises(InputError, match="different recordings of the clip My_Show_010_0"):
        find_audio(directories, clips)


@pytest.mark.parametrize("audio", [[], 3, ["a", None], ["a", AudioFolder("b", align=False)]])
def test_an_invalid_audio_argument_is_refused(audio):
    with pytest.raises(InputError, match="audio"):
        resolve_audio(audio)


def make_timed_clips(*rows):
    """Return the clips of timed annotations: (clip_id, recording, start and stop in seconds)."""
    table = pd.DataFrame(rows, columns=["clip_id", "episode", "start", "stop"])
    return table.assign(show=UNKNOWN_SHOW, start=table["start"] * RATE, stop=table["stop"] * RATE)


def test_a_recording_is_matched_by_whole_path_components_and_never_as_a_clip(tmp_path):
    clips = make_timed_clips(
        ("p_1", "p", 1, 4),
        ("p_1_0", "p_1", 0, 1),
        ("day2_q_0", "day2_q", 0, 1),
        ("7_0", "7", 0, 1),
        ("r_0", "r.rec", 0, 1),
    )
    names = ("p.wav", "deep/P_1.flac", "day2/q.wav", "day1/q.wav", "take_7.wav", "r.rec")
    for seed, name in enumerate(names):
        write_audio(tmp_path / name, generate_tones(3 if seed else 5, seed), format="WAV")
    index = find_audio(tmp_path, clips)
    expected = [generate_tones(4, 0)[RATE:], *(generate_tones(1, seed) for seed in (1, 2, 5))]
    for path, samples in zip(index.usable["path"], expected, strict=True):
        assert np.allclose(read_audio(path), samples, atol=1e-4)
    assert index.unmatched_files == (str(tmp_path / "day1/q.wav"), str(tmp_path / "take_7.wav"))


def test_timed_clips_follow_timestamps_and_episode_offsets_do_not(tmp_path):
    tones = generate_tones(5, 1)
    video = encode_media("matroska", "flac", [tones], video=True, start_seconds=2)
    (tmp_path / "Pod").mkdir()
    (tmp_path / "Pod/s1.mkv").write_bytes(video)
    timed = make_timed_clips(("s1_0", "s1", 3, 4))
    for clips, start in ((timed, RATE), (timed.assign(show="Pod"), 3 * RATE)):
        (path,) = find_audio(tmp_path, clips).usable["path"]
        assert np.allclose(read_audio(path), tones[start : start + RATE], atol=1e-4)


@pytest.mark.parametrize(
    ("container", "codec", "last_status"),
    [("flac", "flac", "usable"), ("mp3", "libmp3lame", "unreadable")],
)
def test_timed_clips_whose_times_damage_affects_are_excluded(
    container, codec, last_status, tmp_path, caplog
):
    content = bytearray(encode_media(container, codec, [generate_tones(10, 1)]))
    content[len(content) // 2 : len(content) // 2 + 3000] = b"\x55" * 3000
    (tmp_path / f"s1.{container}").write_bytes(content)
    clips = make_timed_clips(("s1_0", "s1", 0, 2), ("s1_1", "s1", 4, 7), ("s1_2", "s1", 8, 9))
    assert find_statuses(tmp_path, clips) == ["usable", "unreadable", last_status]
    assert f"s1.{container}: no decodable audio from" in caplog.text
    assert find_statuses(AudioFolder(tmp_path, align=False), clips) == [
        "usable",
        "unreadable",
        "usable",
    ]


def test_irregular_real_clips_get_their_statuses(real_data, real_corpus):
    table = find_audio(real_data / "odd", real_corpus.clips).table.dropna(subset="path")
    directories = table["path"].map(lambda path: Path(path).parent.name)
    assert table.groupby([directories, "status"]).size().to_dict() == {
        ("empty", "empty"): 3,
        ("short", "short"): 2,
        ("names", "usable"): 3,
        ("other_decode", "usable"): 3,
    }
