"""Time `sep28k fetch` against a serial loop of download, ffmpeg and cut, and time alignment.

    python benchmarks/fetch_speed.py

Needs ffmpeg, the upstream labels, and Linux for the memory figure. The episodes are spread over
three hosts in about the shares that SEP-28k's live hosts have.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import soundfile
from threadpoolctl import threadpool_limits

from record import record_measurement
from sep28k.audio import cut_episode, stream_episode
from sep28k.corpus import EPISODE_COLUMNS
from sep28k.sources import official_corpus

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from podcast_host import RATE, PodcastHost, encode_tones, write_tables

HOST_OF_EPISODE = (0, 1, 0, 1, 0, 1, 0, 2)


def encode_minute():
    options = {"write_xing": "0", "id3v2_version": "0"}
    # The mp3 encoder in av 19.2 fails on these tones at 128 kbit/s and above.
    return encode_tones(60, 0, options=options, bit_rate=112_000)


def serve_episodes(hosts, content, episodes, minutes, clips):
    rng = np.random.default_rng(0)
    return [
        (
            "Pod",
            number,
            hosts[HOST_OF_EPISODE[number % 8]].add_file(f"/{number}.mp3", content),
            np.sort(rng.integers(0, (minutes * 60 - 3) * RATE, clips)),
        )
        for number in range(episodes)
    ]


def time_serial_loop(episodes, directory):
    """Time what Apple's two scripts do, except that each episode replaces the previous one."""
    start_time = time.perf_counter()
    mp3, wav = directory / "episode.mp3", directory / "episode.wav"
    for show, number, url, starts in episodes:
        target = directory / show / str(number)
        target.mkdir(parents=True)
        with urllib.request.urlopen(url) as response, mp3.open("wb") as file:
            shutil.copyfileobj(response, file)
        ffmpeg = ["ffmpeg", "-v", "error", "-y", "-i", mp3, "-ac", "1", "-ar", "16000", wav]
        subprocess.run(ffmpeg, check=True)
        samples, _ = soundfile.read(wav, dtype="int16")
        for clip, start in enumerate(starts):
            path = target / f"{show}_{number}_{clip}.wav"
            soundfile.write(path, samples[start : start + 3 * RATE], RATE)
    return time.perf_counter() - start_time


def run_fetch(directory, *arguments):
    """Return the command's duration in seconds and its peak memory in MB."""
    command = [
        sys.executable,
        "-m",
        "sep28k",
        "fetch",
        "--audio",
        directory,
        "--home",
        directory / ".c",
    ]
    start_time, memory = time.perf_counter(), 0
    with subprocess.Popen(
        [*command, *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        while process.poll() is None:
            with suppress(OSError, TypeError):  # The process may exit meanwhile.
                status = Path(f"/proc/{process.pid}/status").read_text()
                memory = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024
            time.sleep(0.02)
    assert process.returncode < 2
    return time.perf_counter() - start_time, memory / 1e6


def compute_max_difference(expected, actual):
    def read_samples(path):
        return soundfile.read(path, dtype="int16")[0].astype(int)

    return max(
        np.abs(read_samples(path) - read_samples(actual / path.relative_to(expected))).max()
        for path in expected.glob("Pod/*/*.wav")
    )


def measure_alignment_overhead(path, clips, temporary_directory):
    """Return the CPU time that alignment adds, as a share of the decoding time.

    The audio fits no offsets, so every search is tried: that is the worst case.
    """

    def decode_episode():
        for _ in stream_episode(path):
            pass

    def align_episode():
        with cut_episode(path, clips, temporary_directory):
            pass

    def measure_cpu_time(function):
        start_time = time.process_time()
        function()
        return time.process_time() - start_time

    with threadpool_limits(1):
        times = np.array(
            [[measure_cpu_time(decode_episode), measure_cpu_time(align_episode)] for _ in range(5)]
        )
    return np.median(times[:, 1] / times[:, 0]) - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=8)
    parser.add_argument("--minutes", type=int, default=15)
    parser.add_argument("--rate", type=float, default=4, help="MB/s")
    args = parser.parse_args()
    minute, rate, rows = encode_minute(), args.rate * 1e6, []
    with ExitStack() as stack:
        temporary_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        hosts = [stack.enter_context(PodcastHost(rate)) for _ in range(3)]
        episodes = serve_episodes(hosts, minute * args.minutes, args.episodes, args.minutes, 40)
        labels, episode_table = write_tables(temporary_directory, episodes)
        (temporary_directory / "serial").mkdir()
        # With its one connection, the loop takes as long under either kind of limit.
        serial = time_serial_loop(episodes, temporary_directory / "serial")
        for limit_scope, total_rate in (("connection", None), ("host", rate)):
            for host in hosts:
                host.total_rate = total_rate
            seconds, _ = run_fetch(
                temporary_directory / limit_scope, "--labels", labels, "--episodes", episode_table
            )
            assert (
                compute_max_difference(
                    temporary_directory / "serial", temporary_directory / limit_scope
                )
                <= 1
            )
            rows.append(
                (f"`fetch`, {args.rate:g} MB/s per {limit_scope}", f"{serial / seconds:.1f}x")
            )

        official, path = (
            official_corpus().clips.groupby(EPISODE_COLUMNS),
            temporary_directory / "in/episode.mp3",
        )
        path.parent.mkdir()
        for key in (("HeStutters", "1"), ("FluencyBank", "016")):
            clips = official.get_group(key)
            minutes = int(clips["stop"].max() / RATE / 60) + 1
            path.write_bytes(minute * minutes)
            overhead = measure_alignment_overhead(path, clips, temporary_directory)
            rows.append((f"Aligning {len(clips)} clips in {minutes} minutes", f"{overhead:+.0%}"))
        wav = path.with_suffix(".wav")
        soundfile.write(wav, np.concatenate([*stream_episode(path)]), RATE)
        rows.append(
            (
                "The same from 16 kHz WAV",
                f"{measure_alignment_overhead(wav, clips, temporary_directory):+.0%}",
            )
        )
        # The official episode that lasts longest, as a file of three hours.
        last = official_corpus().clips.nlargest(1, "stop")
        (show, episode), long_directory = last[EPISODE_COLUMNS].iloc[0], temporary_directory / "3h"
        path.with_name(f"{show}_{episode}.mp3").write_bytes(minute * 180)
        names = temporary_directory / "long.csv"
        official.get_group((show, episode))[["clip_id", *EPISODE_COLUMNS, "start", "stop"]].to_csv(
            names, index=False
        )
        _, memory = run_fetch(long_directory, "--labels", names, "--from", path.parent)
        rows.append(("Memory of `fetch`, three-hour file", f"{memory:.0f} MB"))
    record_measurement(
        "fetch",
        "Fetching",
        "python benchmarks/fetch_speed.py",
        f"{args.episodes} mp3 episodes of {args.minutes} minutes on three loopback hosts are "
        "fetched, and the speed-up is over a serial loop that downloads, runs `ffmpeg` and cuts. "
        "The cost of aligning is the CPU time that it adds to decoding alone, in the worst case.",
        (["Run", "Result"], rows),
        timed=True,
    )


if __name__ == "__main__":
    main()
