"""Episodes simulated from real clips, for fitting and measuring the alignment.

The aligner uses only the power of each 10 ms frame, so clips and episodes are arrays of that.
Even-numbered episodes and half of the other speakers are for tuning; the rest are held out.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from sep28k.audio import read_audio
from sep28k.audio.pauses import CLIP_FRAMES, FRAME_SAMPLES, compute_frame_power
from sep28k.corpus import EPISODE_COLUMNS
from sep28k.sources import official_corpus

#: The interview that is shifted in the copy from which the levels were taken.
SHIFTED_INTERVIEW = ("FluencyBank", "109")


@dataclass(frozen=True)
class EpisodeSimulator:
    """One half of a directory with clips/, librispeech/ and fluencybank_levels.npz."""

    data_directory: Path
    held_out: bool

    @cached_property
    def episodes(self):
        """Each episode's start frames, and its available clips by start frame."""
        files = {path.stem: path for path in self.data_directory.glob("clips/*/*")}
        stored = np.load(self.data_directory / "fluencybank_levels.npz")
        levels = dict(zip(stored["clip_id"], stored["decibels"], strict=True))
        rng, episodes = np.random.default_rng(0), {}
        for key, clips in official_corpus().clips.sort_values("start").groupby(EPISODE_COLUMNS):
            if int(key[1]) % 2 != self.held_out:
                continue
            starts, available = clips["start"].to_numpy(np.int64) // FRAME_SAMPLES, {}
            for clip_id, start in zip(clips["clip_id"], starts, strict=True):
                if clip_id in files:
                    available[start] = compute_frame_power(read_audio(files[clip_id]))
                elif clip_id in levels:
                    available[start] = compute_frame_power(
                        generate_noise(10 ** (levels[clip_id] / 10), rng)
                    )
            if available := {
                start: clip for start, clip in available.items() if len(clip) == CLIP_FRAMES
            }:
                episodes[key] = starts, available
        return episodes

    @cached_property
    def speech(self):
        speakers = sorted(self.data_directory.glob("librispeech/*"))[self.held_out :: 2]
        return [
            compute_frame_power(read_audio(path))
            for speaker in speakers
            for path in sorted(speaker.iterdir())
        ]

    def sample_speech(self, frame_count, rng, pool=None):
        """Return other speech, in segments of random length so that their joins are irregular."""
        pool, count = pool or self.speech, frame_count // 200 + 1
        draws = zip(rng.integers(len(pool), size=count), rng.integers(100, size=count), strict=True)
        return np.concatenate([pool[index][skip:] for index, skip in draws])[:frame_count]

    def build_episode(self, clips, last_start, rng, pool=None):
        """Return an episode with `clips` at their starts, and equally loud speech between them."""
        episode = self.sample_speech(last_start + CLIP_FRAMES + rng.integers(3000), rng, pool)
        episode *= np.median([clip.mean() for clip in clips.values()]) / episode.mean()
        for start, clip in clips.items():
            episode[start : start + CLIP_FRAMES] = clip
        return episode


def generate_noise(power, rng):
    """Return samples with this power in each frame."""
    gain = np.repeat(np.sqrt(power, dtype=np.float32), FRAME_SAMPLES)
    return gain * rng.standard_normal(len(gain), np.float32)
