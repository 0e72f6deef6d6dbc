import random
import shutil
import subprocess
from functools import cache

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given, settings, strategies as st

from podcast_host import RATE, encode_media, encode_tones, generate_tones
from sep28k.audio import (
    Gap,
    UnreadableAudioError,
    cut_episode,
    encode_wav,
    ffmpeg,
    read_audio,
    scan_directories,
    stream_episode,
)

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="compares with ffmpeg")


@cache
def encode_mp3(rate=44_100, layout="stereo", header=True):
    return encode_tones(6, 1, "mp3", rate, layout, {"write_xing": str(int(header))})


@cache
def encode_m4a():
    return encode_tones(6, 1, "m4a")


def corrupt_bytes(content, seed):
    """Overwrite, zero, delete or insert bytes at three offsets."""
    rng, content = random.Random(seed), bytearray(content)
    for _ in range(3):
        offset, size = rng.randrange(8000, len(content) - 8000), rng.choice([1, 50, 700, 2000])
        noise = rng.randbytes(size)
        replaced, new = [(size, noise), (size, bytes(size)), (size, b""), (0, noise)][seed % 4]
        content[offset : offset + replaced] = new
    return bytes(content)


def measure_delay(samples, original, start_seconds):
    """Return by how many seconds `samples` has the half second of `original` at that time late."""
    excerpt = original[int(start_seconds * RATE) :][: RATE // 2]
    size = len(samples) + len(excerpt)
    products = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(excerpt, size).conj(), size)
    return products.argmax() / RATE - start_seconds


def read_with_gaps(content):
    gaps = []
    return read_audio("recording", content, on_gap=gaps.append), gaps


EPISODES = {
    "plain.mp3": encode_mp3,
    "headerless.mp3": lambda: encode_mp3(header=False),
    "16k.mp3": lambda: encode_mp3(16_000, "mono"),
    "plain.m4a": encode_m4a,
    "48k.m4a": lambda: encode_tones(6, 1, "m4a", 48_000, "mono"),
    "truncated.mp3": lambda: encode_mp3()[:30_000],
    "joined.mp3": lambda: encode_mp3() * 3,
    "mono-advert.mp3": lambda: encode_mp3() + encode_mp3(44_100, "mono") + encode_mp3(),
    "22k-advert.mp3": lambda: encode_mp3() + encode_mp3(22_050, "mono") + encode_mp3(),
    "late-start.mkv": lambda: encode_media(
        "matroska", "flac", [generate_tones(4, 1)], video=True, start_seconds=2
    ),
    "two-streams.mkv": lambda: encode_media(
        "matroska", "flac", [generate_tones(4, 1), generate_tones(4, 2)], default=1
    ),
    **{f"damaged-{n}.mp3": lambda n=n: corrupt_bytes(encode_mp3(), n) for n in range(8)},
    **{f"damaged-{n}.m4a": lambda n=n: corrupt_bytes(encode_m4a(), n) for n in range(2)},
}


@needs_ffmpeg
@pytest.mark.parametrize("name", EPISODES)
def test_episode_samples_equal_those_of_the_ffmpeg_command(name, tmp_path):
    path = tmp_path / name
    path.write_bytes(EPISODES[name]())
    command = ["ffmpeg", "-v", "quiet", "-i", path, "-ac", "1", "-ar", "16000", "-f", "s16le", "-"]
    expected = np.frombuffer(subprocess.run(command, capture_output=True).stdout, np.int16)
    samples = np.concatenate(list(stream_episode(path)))
    compared_count = len(expected)
    if name.endswith("m4a") and len(samples) != len(expected):
        # FFmpeg 5 keeps the padding of the last AAC frame and FFmpeg 9 drops it. The resampler's
        # filter reaches 16 samples ahead, so the padding also changes the 16 samples before it.
        assert 0 < len(expected) - len(samples) <= 1024 * RATE / 44_100
        compared_count = len(samples) - 16
    else:
        assert len(samples) == len(expected)
    assert compared_count > 48_000
    assert np.abs(samples[:compared_count].astype(int) - expected[:compared_count]).max() <= 1


@pytest.mark.parametrize("kind", ["mp3", "m4a"])
def test_encoder_delay_and_padding_are_removed(kind):
    content = encode_tones(4, 7, kind)
    episode = np.concatenate(list(stream_episode("episode", content)))
    recording, gaps = read_with_gaps(content)
    assert len(episode) == 4 * RATE and measure_delay(episode, generate_tones(4, 7), 1) == 0
    assert np.array_equal(recording * 32768, episode) and not gaps


@pytest.mark.parametrize("seconds", [2, 62])
@pytest.mark.parametrize("container", ["WAV", "FLAC", "AIFF", "NIST", "CAF", "AU", "W64"])
def test_lossless_files_decode_exactly_at_any_length_under_any_suffix(container, seconds, tmp_path):
    expected = np.random.default_rng(0).integers(-3000, 3000, seconds * RATE, np.int16)
    soundfile.write(tmp_path / "misnamed.mp3", expected, RATE, "PCM_16", format=container)
    samples = read_audio(tmp_path / "misnamed.mp3")
    assert samples.dtype == np.float32 and np.array_equal(samples * 32768, expected)


@pytest.mark.parametrize(
    ("container", "codec"),
    [("mov", "aac"), ("mp4", "aac"), ("matroska", "flac"), ("avi", "pcm_s16le")],
)
def test_video_files_are_decoded(container, codec):
    original = generate_tones(3, 1)
    samples, gaps = read_with_gaps(encode_media(container, codec, [original], video=True))
    assert measure_delay(samples, original, 2) == 0 and not gaps


def test_the_default_stream_is_decoded_rather_than_the_first():
    tracks = [generate_tones(2, 1), generate_tones(2, 2)]
    samples, _ = read_with_gaps(encode_media("matroska", "flac", tracks, default=1))
    assert np.allclose(samples, tracks[1], atol=1e-4)


@pytest.mark.parametrize(("container", "codec"), [("matroska", "flac"), ("mov", "pcm_s16le")])
def test_audio_that_starts_after_the_video_keeps_its_times(container, codec):
    original = generate_tones(3, 1)
    content = encode_media(container, codec, [original], video=True, start_seconds=2)
    samples, gaps = read_with_gaps(content)
    assert gaps == [Gap(0, 2)] and not samples[: 2 * RATE].any()
    assert np.allclose(samples[2 * RATE :], original, atol=1e-4)


@pytest.mark.parametrize("fill", [bytes, random.Random(0).randbytes], ids=["zeros", "noise"])
@pytest.mark.parametrize(
    ("container", "codec", "tolerance"),
    [
        ("flac", "flac", 0),
        ("ipod", "aac", 0),
        ("ogg", "libopus", 0.01),
        ("mp3", "libmp3lame", 0.15),
        ("adts", "aac", 0.3),  # The bit rate varies, so the 2 s gap is a rougher estimate.
    ],
)
def test_times_after_damage_are_kept_and_the_gap_is_reported(container, codec, tolerance, fill):
    original = generate_tones(10, 1)
    content = bytearray(encode_media(container, codec, [original]))
    start, size = len(content) * 4 // 10, len(content) // 5
    content[start : start + size] = fill(size)
    samples, gaps = read_with_gaps(bytes(content))
    intact, _ = read_with_gaps(encode_media(container, codec, [original]))
    assert abs(measure_delay(samples, intact, 9)) <= tolerance
    assert 2.5 < gaps[0].start_seconds < 4.5 and 5.5 < gaps[-1].stop_seconds < 7.5
    assert {gap.is_estimated for gap in gaps} == {container in ("mp3", "adts")}


def test_a_decoders_delay_is_not_a_late_start():
    content = encode_media("matroska", "flac", [generate_tones(1, 1)], start_seconds=1)
    assert read_with_gaps(content)[1] == []
    assert read_with_gaps(encode_media("asf", "wmav2", [generate_tones(2, 1)]))[1] == []


def test_a_gap_is_logged_unless_the_caller_takes_it(caplog):
    content = encode_media("matroska", "flac", [generate_tones(1, 1)], video=True, start_seconds=2)
    read_audio("late.mkv", content)
    assert caplog.messages == ["late.mkv: no decodable audio from 0.00 s to 2.00 s."]


def test_a_truncated_file_is_reported_against_its_declared_duration(tmp_path):
    soundfile.write(tmp_path / "a.flac", generate_tones(10, 1), RATE)
    content = (tmp_path / "a.flac").read_bytes()
    samples, gaps = read_with_gaps(content[: len(content) // 2])
    assert [(round(gap.start_seconds * RATE), gap.stop_seconds) for gap in gaps] == [
        (len(samples), 10)
    ]


def test_tags_between_concatenated_mp3_files_are_not_gaps():
    picture = random.Random(0).randbytes(1 << 14)
    tag = b"ID3\x03\x00\x00\x00\x01\x00\x00" + picture
    samples, gaps = read_with_gaps(encode_mp3() + encode_mp3() + tag + encode_mp3())
    assert not gaps and len(samples) / RATE == pytest.approx(18, abs=0.3)


def test_all_streams_of_a_chained_ogg_file_are_decoded():
    links = [encode_media("ogg", "libopus", [generate_tones(2, seed)]) for seed in (1, 2)]
    samples, gaps = read_with_gaps(b"".join(links))
    assert not gaps and len(samples) / RATE == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize("declared_size", [0, 0xFFFFFFFF])
def test_a_wav_file_whose_header_was_not_finalized_is_read_whole(declared_size):
    expected = np.arange(70 * RATE).astype(np.int16)
    content = bytearray(encode_wav(expected))
    content[4:8] = content[40:44] = declared_size.to_bytes(4, "little")
    assert np.array_equal(read_audio("recorder.wav", bytes(content)) * 32768, expected)


@pytest.mark.parametrize("encode_file", [encode_mp3, encode_m4a])
def test_a_recording_over_the_length_limit_is_refused(encode_file, monkeypatch):
    monkeypatch.setattr(ffmpeg, "MAX_RECORDING_SECONDS", 5)
    with pytest.raises(UnreadableAudioError, match="long: the recording is longer than the limit"):
        read_audio("long", encode_file())


PLAYLIST = b"#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\na.mp3\n#EXT-X-ENDLIST\n"


@pytest.mark.parametrize("name", ["episode.mp3", "episode.m3u8"])
@pytest.mark.parametrize(
    "content", [b"", b"<html>Log in</html>", b"ffconcat version 1.0\nfile a.mp3\n", PLAYLIST]
)
def test_playlists_and_other_files_are_refused_by_name(name, content, tmp_path):
    (tmp_path / "a.mp3").write_bytes(encode_mp3())
    (tmp_path / name).write_bytes(content)
    for decode in (read_audio, lambda path: list(stream_episode(path))):
        with pytest.raises(UnreadableAudioError, match=name):
            decode(tmp_path / name)


@pytest.mark.parametrize("name", ["take %d.mp3", "pipe:1.mp3", "caf\udce9.mp3"])
def test_a_file_name_is_never_interpreted(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(encode_mp3())
    assert len(read_audio(name)) == 6 * RATE


def test_a_scan_finds_audio_by_content_and_names_the_other_files(tmp_path):
    audio_names, other_names = ["a.mov", "b.rec", "c"], ["d.txt", "e.rec", "f.wav.old1", "g.m3u8"]
    for name in (*audio_names, "f.wav.old1"):
        (tmp_path / name).write_bytes(encode_m4a())
    for name in ("d.txt", "e.rec", "g.m3u8", ".hidden"):
        (tmp_path / name).write_bytes(PLAYLIST)
    scan = scan_directories([tmp_path, tmp_path])
    assert sorted(scan.audio_files) == [str(tmp_path / name) for name in audio_names]
    assert sorted(scan.skipped_files) == [str(tmp_path / name) for name in other_names]


def test_users_recordings_keep_their_durations(cases):
    gaps = []
    assert len(read_audio(cases / "audio/tone-11s.mp3", on_gap=gaps.append)) == 11 * RATE
    assert len(read_audio(cases / "audio/damaged-30s.flac", on_gap=gaps.append)) == 30 * RATE
    assert len(gaps) == 1 and gaps[0].stop_seconds - gaps[0].start_seconds > 6


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 400_000), st.integers(1, 90_000)), min_size=1, max_size=6))
def test_cutting_equals_slicing_the_episode(tmp_path_factory, spans):
    directory, episode = tmp_path_factory.mktemp("cut"), np.arange(350_001).astype(np.int16)
    (directory / "episode.wav").write_bytes(encode_wav(episode))
    rows = [(str(index), start, start + length) for index, (start, length) in enumerate(spans)]
    clips = pd.DataFrame(rows, columns=["clip_id", "start", "stop"]).assign(show="Pod")
    with cut_episode(directory / "episode.wav", clips, directory) as cuts:
        for clip_id, start, stop in rows:
            assert np.array_equal(cuts.read_clip(clip_id), episode[start:stop])
    assert [path.name for path in directory.iterdir()] == ["episode.wav"]
