"""Time loading and reading the dataset, beside the stock alternatives.

python benchmarks/dataset.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from record import record_measurement
from sep28k.audio import encode_wav
from sep28k.release import open_release
from sep28k.sources import get_source_files

TEST_CLIP_COUNT = 6562


def time_statements(setup, *statements):
    """Return the seconds that each statement takes in one new process, after `setup`."""
    steps = "".join(f"start = clock()\n{s}\nprint(clock() - start)\n" for s in statements)
    code = f"from time import perf_counter as clock\nfrom datasets import *\n{setup}\n{steps}"
    output = subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.DEVNULL)
    return [*map(float, output.split())]


def time_cold_and_warm(statement):
    """Return the seconds of a first run, and the minimum of three further runs."""
    cold, *warm = (time_statements("", statement)[0] for _ in range(4))
    return f"{cold:.2f}", f"{min(warm):.2f}"


def format_load_call(arguments=""):
    return f"import sep28k; clips = sep28k.load('sep28k_e'{arguments})"


def write_noise_clips(directory, clips):
    """Write noise that starts quietly, as real clips do, so that the alignment check passes."""
    directory.mkdir()
    noise = np.random.default_rng(0).integers(-9000, 9000, 100_000, dtype=np.int16)
    for index, clip in enumerate(clips.itertuples()):
        wave = noise[index:][: clip.stop - clip.start].copy()
        wave[:16_480] //= 50
        (directory / f"{clip.clip_id}.wav").write_bytes(encode_wav(wave))


def run_benchmark(directory):
    os.environ["SEP28K_SOURCES"] = str(get_source_files()["SEP-28k-Extended_clips.csv"].parent)
    os.environ["SEP28K_HOME"] = str(directory / "ours")
    os.environ["HF_DATASETS_CACHE"] = str(directory / "stock")
    rows = [
        ["`load()`", *time_cold_and_warm(format_load_call())],
        ['`load(task="single")`', *time_cold_and_warm(format_load_call(", task='single'"))],
    ]
    release, audio = open_release(), directory / "audio"
    stock_call = f"clips = load_dataset({str(release.directory)!r}, 'sep28k_e')"
    rows.append(["Stock `load_dataset` of the built files", *time_cold_and_warm(stock_call)])

    write_noise_clips(audio, release.read_main_clips())
    audio_call = format_load_call(f", audio={str(audio)!r}")
    rows.append(["`load(audio=)` with 28,177 WAV files", *time_cold_and_warm(audio_call)])
    reads = [
        "for row in ours: row['audio']['array']",
        f"for row in clips['test']: soundfile.read({str(audio)!r} + f'/{{row[\"clip_id\"]}}.wav', "
        "dtype='float32')",
    ]
    setup = f"{audio_call}; ours = clips['test']; {stock_call}; import soundfile"
    setup += f"; assert len(ours) == {TEST_CLIP_COUNT}"
    # Each runs twice, because the first one may have to read the files from the disk.
    our_seconds, stock_seconds = np.reshape(time_statements(setup, *reads * 2), (2, 2)).min(0)
    record_measurement(
        "dataset",
        "Loading",
        "python benchmarks/dataset.py",
        "Each figure is the time to load `sep28k_e` in a new process, after `import datasets`. The "
        "first `load()` includes building the release. The audio files contain generated noise. "
        f"One core reads {TEST_CLIP_COUNT / our_seconds:,.0f} rows with audio per second, which is "
        f"{stock_seconds / our_seconds:.1f} times the rate of stock rows with `soundfile.read`.",
        (["Call", "First call (s)", "Later calls (s)"], rows),
        timed=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmark(Path(temporary_directory))
