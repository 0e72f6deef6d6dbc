"""How long the review page takes to write, open and respond, with audio for all 28,177 clips.

python benchmarks/review_page.py
"""

import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from browser import LAUNCHERS
from record import record_measurement
from sep28k.audio import encode_wav, resolve_audio
from sep28k.release import build_release, open_release
from sep28k.review import write_review

#: Resolves once the browser has painted all earlier changes.
PAINTED = "new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"
KEYS = ["v", "n", "c", "j", "Enter", "q", "1", "u", "g", "Enter", "z", "l", "b", "3", "f"]


def measure_seconds(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def write_placeholder_audio(directory, clips):
    """Link every clip to one of a few files; the page reads a clip only when it is played."""
    directory.mkdir()
    noise = np.random.default_rng(0).integers(-3000, 3000, 48000, np.int16)
    for length, group in clips.groupby(clips["stop"] - clips["start"]):
        (source := directory.with_name(f"{length}.wav")).write_bytes(encode_wav(noise[:length]))
        for clip_id in group["clip_id"]:
            (directory / f"{clip_id}.wav").symlink_to(source)
    return resolve_audio(directory, align=False)


def measure_session(open_tab, page, corrections):
    """Return the seconds to open the page, and those of its slowest key."""
    with open_tab() as tab:

        def measure_until_painted(action, argument):
            return measure_seconds(action, argument) + measure_seconds(tab.evaluate, PAINTED)

        opening = measure_until_painted(tab.navigate, page)
        slowest = max(measure_until_painted(tab.press_keys, key) for key in KEYS)
        tab.download_file("d", corrections)
        assert not tab.errors, tab.errors
    return opening, slowest


def main(directory):
    audio = write_placeholder_audio(directory / "clips", open_release().read_main_clips())
    page, corrections = directory / "review.html", directory / "corrections.csv"
    assert write_review(audio, page).clips == 28177
    seconds = {"Writing the page": measure_seconds(write_review, audio, page, overwrite=True)}
    for name, launch_browser in LAUNCHERS.items():
        with launch_browser() as open_tab:
            sessions = [measure_session(open_tab, page, corrections) for _ in range(3)]
        opening, slowest = map(median, zip(*sessions, strict=True))
        seconds[f"Opening it in {name.capitalize()}"] = opening
        seconds[f"The slowest key in {name.capitalize()}"] = slowest
    seconds["Building a release with its corrections"] = measure_seconds(
        build_release, directory / "release", corrections=corrections
    )
    record_measurement(
        "review",
        "The review page",
        "python benchmarks/review_page.py",
        "The page is written for all 28,177 clips, with placeholder audio that is already indexed, "
        f"and has {page.stat().st_size / 1e6:.1f} MB. The browsers run headless, and their times "
        "are medians of three sessions.",
        (["Step", "Seconds"], [[step, f"{value:.2f}"] for step, value in seconds.items()]),
        timed=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
