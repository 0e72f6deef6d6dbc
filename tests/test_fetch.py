import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from functools import cache

import numpy as np
import pytest
import soundfile

from podcast_host import RATE, PodcastHost, encode_tones, generate_tones, write_tables
from sep28k.audio import find_audio, stream_episode
from sep28k.cli import main
from sep28k.corpus import read_corpus
from sep28k.errors import Sep28kError
from sep28k.fetch import Limits, fetch
from sep28k.fetch.store import ClipStore
from sep28k.release import build_release

FAST_LIMITS = Limits(attempts=2, backoff=0.001)
#: Runs the command with a SIGINT handler, which a background job does not have.
INTERRUPTIBLE_MAIN = (
    "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    "import sep28k.__main__"
)
STARTS = (4_321, 30_000, 7 * RATE)


@cache
def encode_episode(kind="mp3", seed=0, seconds=11):
    return encode_tones(seconds, seed, kind)


@pytest.fixture
def host():
    with PodcastHost() as server:
        yield server


def write_podcast_corpus(directory, urls, starts=STARTS):
    """Return a corpus with episodes of the show Pod, numbered from 0."""
    return read_corpus(
        *write_tables(directory, [("Pod", n, u, starts) for n, u in enumerate(urls)])
    )


def make_arguments(directory, audio="audio"):
    names = {"--audio": audio, "--labels": "labels.csv", "--episodes": "episodes.csv"}
    return [
        "fetch",
        *(part for flag, name in names.items() for part in (flag, str(directory / name))),
    ]


def read_visible_files(directory):
    files = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {str(p): (directory / p).read_bytes() for p in files if not p.parts[0].startswith(".")}


def list_temporary_files(directory):
    return [path for path in directory.glob(".sep28k-fetch/scratch/**/*") if path.is_file()]


def get_causes(result):
    return dict(zip(result.missing["episode"], result.missing["cause"], strict=True))


def test_clips_are_the_episodes_samples_in_apples_layout(host, tmp_path):
    files = {"/0.mp3": encode_episode("mp3", 0), "/1.m4a?dest-id=1": encode_episode("m4a", 1)}
    corpus = write_podcast_corpus(tmp_path, [host.add_file(*file) for file in files.items()])
    result = fetch(tmp_path / "audio", corpus)
    assert (result.written_count, result.usable_count, len(result.missing)) == (6, 6, 0)
    assert len(read_visible_files(tmp_path / "audio")) == 6
    assert not list_temporary_files(tmp_path / "audio")
    for number, content in enumerate(files.values()):
        decoded = np.concatenate(list(stream_episode("episode", content)))
        for clip, start in enumerate(STARTS):
            path = tmp_path / f"audio/Pod/{number}/Pod_{number}_{clip}.wav"
            samples, rate = soundfile.read(path, dtype="int16")
            span = slice(start, start + 3 * RATE)
            assert rate == RATE
            assert np.array_equal(samples, decoded[span])
            assert np.corrcoef(samples, generate_tones(11, number)[span])[0, 1] > 0.98


def test_unavailable_episodes_give_no_clips_and_do_not_stop_the_others(host, tmp_path):
    intact = encode_episode()
    truncation = {"drop": len(intact) * 2 // 3, "no_length": True, "no_range": True}
    expected = {
        host.get_url("/gone.mp3"): "HTTP 404",
        host.add_file("/login.mp3", b"<html>Log in</html>"): "login page",
        host.add_file("/junk.mp3", random.Random(0).randbytes(50_000)): "not audio",
        host.add_file("/empty.mp3", b""): "not audio",
        host.add_file("/cut.mp3", intact, truncation): "shorter than its clips",
        host.add_file("/edited.mp3", encode_episode(seconds=9)): "shorter than its clips",
        host.add_file("/down.mp3", intact, {"status": 500}): "HTTP 500",
        (tmp_path / "labels.csv").as_uri(): "not an http",
        "": "no URL",
    }
    result = fetch(
        tmp_path / "audio",
        write_podcast_corpus(tmp_path, [*expected, host.add_file("/ok", intact)]),
        limits=FAST_LIMITS,
    )
    for number, cause in enumerate(expected.values()):
        assert cause in get_causes(result)[str(number)]
    assert set(result.missing.query("transient")["episode"]) == {"6"}
    assert sorted(read_visible_files(tmp_path / "audio")) == [
        f"Pod/9/Pod_9_{n}.wav" for n in range(3)
    ]
    assert not list_temporary_files(tmp_path / "audio")


def test_a_rerun_fetches_only_missing_clips_and_backs_up_a_damaged_file(host, tmp_path):
    corpus = write_podcast_corpus(
        tmp_path, [host.add_file(f"/{n}.mp3", encode_episode()) for n in range(3)]
    )
    audio = tmp_path / "audio"
    fetch(audio, corpus)
    expected_files = read_visible_files(audio)
    (audio / "Pod/0").rename(audio / "moved elsewhere")
    trimmed = expected_files["Pod/1/Pod_1_0.wav"][:20_044]
    (audio / "Pod/1/Pod_1_0.wav").write_bytes(trimmed)
    inode = (audio / "Pod/1/Pod_1_1.wav").stat().st_ino

    assert fetch(audio, corpus).written_count == 1
    assert [len(host.requests[f"/{n}.mp3"]) for n in range(3)] == [1, 2, 1]
    assert (audio / "Pod/1/Pod_1_0.wav").read_bytes() == expected_files["Pod/1/Pod_1_0.wav"]
    assert (audio / "Pod/1/Pod_1_0.wav.old").read_bytes() == trimmed
    assert (audio / "Pod/1/Pod_1_1.wav").stat().st_ino == inode


def test_the_manifest_prevents_a_second_download_of_a_slightly_short_episode(host, tmp_path):
    starts = (0, 8 * RATE + 100, 8 * RATE + RATE // 2)
    corpus = write_podcast_corpus(tmp_path, [host.add_file("/0.mp3", encode_episode())], starts)
    for _ in range(2):
        assert fetch(tmp_path / "audio", corpus).missing["clip_id"].tolist() == ["Pod_0_2"]
    assert len(host.requests["/0.mp3"]) == 1
    statuses = find_audio(tmp_path / "audio", corpus.clips).table["status"]
    assert statuses.tolist() == ["usable", "usable", "missing"]


def test_length_is_checked_even_if_only_an_early_clip_is_missing(host, tmp_path):
    url = host.add_file("/0.mp3", encode_episode(), {}, {"body": encode_episode(seconds=9)})
    corpus = write_podcast_corpus(tmp_path, [url])
    fetch(tmp_path / "audio", corpus)
    (tmp_path / "audio/Pod/0/Pod_0_0.wav").unlink()
    assert "shorter" in get_causes(fetch(tmp_path / "audio", corpus))["0"]


def test_the_connection_limit_applies_per_host(tmp_path):
    with PodcastHost(rate=400_000) as first, PodcastHost(rate=400_000) as second:
        urls = [
            host.add_file(f"/{n}.mp3", encode_episode())
            for host in (first, second)
            for n in range(6)
        ]
        result = fetch(
            tmp_path / "audio", write_podcast_corpus(tmp_path, urls), limits=Limits(connections=2)
        )
    assert result.written_count == 36
    assert (first.max_open_count, second.max_open_count) == (2, 2)
    assert second.requests["/0.mp3"][0][0] < first.requests["/5.mp3"][0][0]


def test_availability_decides_which_urls_are_requested(host, tmp_path, monkeypatch):
    reports = [
        {
            "pattern": host.get_url("/old/"),
            "availability": "moved",
            "rewrite": host.get_url("/new/"),
        },
        {
            "pattern": host.get_url("/cdn/"),
            "availability": "online",
            "rewrite": host.get_url("/no/"),
        },
        {"pattern": host.get_url("/gone/"), "availability": "gone"},
        {"pattern": host.get_url("/bank/"), "availability": "account"},
    ]
    monkeypatch.setattr("sep28k.corpus.links._load_reports", lambda: reports)
    host.add_file("/new/a.mp3", encode_episode())
    urls = [
        host.get_url("/old/a.mp3"),
        host.add_file("/cdn/b.mp3", encode_episode()),
        host.add_file("/gone/c.mp3", b"", {"status": 522}),
        host.get_url("/bank/d.mp4"),
    ]
    result = fetch(tmp_path / "audio", write_podcast_corpus(tmp_path, urls), limits=FAST_LIMITS)
    assert get_causes(result) == {
        "2": "HTTP 522; it is known to be gone",
        "3": "it needs an account",
    }
    assert not result.missing["transient"].any()
    requested = {path: len(times) for path, times in host.requests.items()}
    assert requested == {"/new/a.mp3": 1, "/no/b.mp3": 2, "/cdn/b.mp3": 1, "/gone/c.mp3": 1}


def test_local_episodes_are_found_by_either_name_and_not_modified(host, tmp_path):
    urls = [host.get_url(f"/interview/{name}.mp4") for name in ("46ma", "24fa", "62m")]
    local_files = {
        "pod/00.MP3": encode_episode(seed=1),
        "bank/interview/24fa.mp4": encode_episode("m4a", 2),
        "bank/reading/24fa.mp4": encode_episode("m4a", 0),
        "a/62m.mp3": encode_episode(),
        "b/62m.mp3": encode_episode(),
    }
    for name, content in local_files.items():
        (tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mine" / name).write_bytes(content)
    result = fetch(
        tmp_path / "audio",
        write_podcast_corpus(tmp_path, urls),
        episode_directory=tmp_path / "mine",
    )
    assert list(get_causes(result)) == ["2"]
    assert "several files" in get_causes(result)["2"]
    assert not host.requests
    assert read_visible_files(tmp_path / "mine") == local_files
    samples, _ = soundfile.read(tmp_path / "audio/Pod/1/Pod_1_2.wav")
    assert np.corrcoef(samples, generate_tones(11, 2)[7 * RATE : 10 * RATE])[0, 1] > 0.98


@pytest.mark.parametrize("show", ["..", "../out", "a\\b"])
def test_a_show_name_with_path_separators_is_refused(show, host, tmp_path, capsys):
    write_tables(tmp_path, [(show, 0, host.add_file("/0.mp3", encode_episode()), STARTS)])
    assert main(make_arguments(tmp_path, "deep/audio")) == 2
    assert "cannot be part of a file name" in capsys.readouterr().err
    assert sorted(read_visible_files(tmp_path)) == ["episodes.csv", "labels.csv"]


def test_the_command_selects_episodes_and_reports_missing_clips(host, tmp_path, capsys):
    starts = [n * RATE for n in range(7)]
    episodes = [
        ("One", 0, host.add_file("/0.mp3", encode_episode()), starts),
        ("One", 1, host.get_url("/1.mp3"), starts),
        ("Two", 0, host.add_file("/2.mp3", encode_episode(), {"status": 503}, {}), starts),
    ]
    build_release(tmp_path / "release", read_corpus(*write_tables(tmp_path, episodes)))
    command = [*make_arguments(tmp_path), "--attempts", "1", "--release", str(tmp_path / "release")]

    assert main([*command, "--dry-run"]) == 0
    assert "21 clips of 3 episodes are left" in capsys.readouterr().out
    assert not host.requests
    assert not (tmp_path / "audio").exists()

    assert main([*command, "--show", "one"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "One 1 (7 clips): HTTP 404." in lines
    assert "sep28k_custom train 21 7 33.3%" in lines
    assert "DIR/One/1.mp3" in lines[-1]
    assert "/2.mp3" not in host.requests

    assert main([*command, "--config", "sep28k_custom"]) == 1
    assert "again later" in capsys.readouterr().out
    assert main(command) == 0
    assert main([*command, "--show", "Three"]) == 2
    assert "One, Two" in capsys.readouterr().err


def test_one_requested_clip_selects_its_whole_episode(host, tmp_path):
    corpus = write_podcast_corpus(
        tmp_path, [host.add_file(f"/{n}.mp3", encode_episode()) for n in range(2)]
    )
    assert fetch(tmp_path / "audio", corpus, clip_ids=["Pod_1_2"]).written_count == 3
    assert list(host.requests) == ["/1.mp3"]


def test_only_the_first_of_several_directories_is_written_to(host, tmp_path):
    corpus = write_podcast_corpus(
        tmp_path, [host.add_file(f"/{n}.mp3", encode_episode()) for n in range(2)]
    )
    fetch(tmp_path / "old", corpus, clip_ids=["Pod_0_0"])
    existing_files = read_visible_files(tmp_path / "old")
    result = fetch([tmp_path / "new", tmp_path / "old"], corpus)
    assert (result.written_count, result.usable_count, len(host.requests["/0.mp3"])) == (3, 6, 1)
    assert sorted(read_visible_files(tmp_path / "new")) == [
        f"Pod/1/Pod_1_{n}.wav" for n in range(3)
    ]
    assert read_visible_files(tmp_path / "old") == existing_files


def test_a_file_is_refused_as_the_audio_directory(tmp_path):
    with pytest.raises(Sep28kError, match="this is a file"):
        fetch(tmp_path / "labels.csv", write_podcast_corpus(tmp_path, [""]))


def test_a_concurrent_fetch_into_the_same_directory_is_refused(tmp_path):
    with ClipStore(tmp_path).acquire_lock(), pytest.raises(Sep28kError, match="another fetch"):
        fetch(tmp_path, write_podcast_corpus(tmp_path, [""]))


@pytest.fixture
def throttled_host(tmp_path):
    """Yield a slow host, and the files of an uninterrupted fetch from it."""
    with PodcastHost() as host:
        urls = [
            host.add_file(f"/{n}", encode_episode(("mp3", "m4a")[n % 2], n % 2)) for n in range(12)
        ]
        fetch(tmp_path / "clean", write_podcast_corpus(tmp_path, urls))
        host.rate, host.sent_bytes = 300_000, 0
        yield host, read_visible_files(tmp_path / "clean")


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
def test_a_fetch_resumes_to_the_same_files_after_signals(throttled_host, tmp_path):
    host, expected_files = throttled_host
    rng = random.Random(0)
    for signal_number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        byte_threshold, deadline = (
            host.sent_bytes + rng.randrange(60_000, 250_000),
            time.monotonic() + 60,
        )
        with subprocess.Popen(
            [sys.executable, "-c", INTERRUPTIBLE_MAIN, *make_arguments(tmp_path)]
        ) as process:
            while (
                host.sent_bytes < byte_threshold
                and process.poll() is None
                and time.monotonic() < deadline
            ):
                time.sleep(0.002)
            process.send_signal(signal_number)
        assert process.returncode in (-signal.SIGKILL, 130)
        assert read_visible_files(tmp_path / "audio").items() <= expected_files.items()
    assert main(make_arguments(tmp_path)) == 0
    assert read_visible_files(tmp_path / "audio") == expected_files
    assert not list_temporary_files(tmp_path / "audio")
    assert any(byte_range for requests in host.requests.values() for _, byte_range in requests)


def test_a_fetch_resumes_to_the_same_files_after_a_full_disk(throttled_host, tmp_path):
    host, expected_files = throttled_host
    host.rate = None
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    small_disk = f"mount -t tmpfs -o size=2m none {tmp_path / 'audio'}"
    (tmp_path / "audio").mkdir()
    if not shutil.which("unshare") or subprocess.call([*private_mounts, *small_disk.split()]):
        pytest.skip("needs to mount a small file system of its own")
    script = f'{small_disk}; "$@"; echo $?; cp -a {tmp_path / "audio"} {tmp_path / "restored"}'
    command = [sys.executable, "-m", "sep28k", *make_arguments(tmp_path)]
    result = subprocess.run(
        [*private_mounts, "sh", "-c", script, "sh", *command], capture_output=True, text=True
    )
    assert result.stdout == "2\n"
    assert os.strerror(errno.ENOSPC) in result.stderr
    assert str(tmp_path / "audio") in result.stderr
    assert read_visible_files(tmp_path / "restored").items() < expected_files.items()
    assert main(make_arguments(tmp_path, "restored")) == 0
    assert read_visible_files(tmp_path / "restored") == expected_files
