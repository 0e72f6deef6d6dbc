"""Synthesise speech-like sound with a source-filter model."""

from dataclasses import dataclass

import numpy as np

from sep28k.corpus import SAMPLE_RATE

#: The first three formants of five vowels, in Hz, for a long vocal tract.
_VOWEL_FORMANTS = np.array(
    [[730, 1090, 2440], [530, 1840, 2480], [270, 2290, 3010], [570, 840, 2410], [300, 870, 2240]]
)
_SCHWA_FORMANTS = np.array([500, 1500, 2500])
_BANDS_HZ = np.geomspace(700, 700 + SAMPLE_RATE / 2, 24) - 700  # Evenly spaced in mel.


@dataclass(frozen=True)
class Voice:
    """The parameters of one speaker. `band_gains` is in decibels, at each of `_BANDS_HZ`."""

    pitch_hz: float
    formant_scale: float
    band_gains: np.ndarray

    @classmethod
    def draw_random(cls, rng: np.random.Generator, gender: str) -> Voice:
        """Draw a voice for the gender "f" or "m"."""
        pitch, scale = (rng.uniform(170, 250), 1.17) if gender == "f" else (rng.uniform(90, 140), 1)
        return cls(pitch, scale * rng.uniform(0.94, 1.06), rng.normal(0, 9, len(_BANDS_HZ)))

    def vary_session(self, rng: np.random.Generator) -> Voice:
        """Return this voice as it might sound in another recording session."""
        band_gains = self.band_gains + rng.normal(0, 1, len(_BANDS_HZ))
        return Voice(self.pitch_hz * rng.uniform(0.98, 1.02), self.formant_scale, band_gains)


def synthesize_utterance(
    voice: Voice, dysfluencies: set[str], seconds: float, rng: np.random.Generator
) -> np.ndarray:
    """Return syllables, with an imitation of each of `dysfluencies` in the first three seconds."""

    def make_syllable(duration: float = 0) -> np.ndarray:
        formants = _VOWEL_FORMANTS[rng.integers(len(_VOWEL_FORMANTS))]
        duration = duration or rng.uniform(0.1, 0.2)
        vowel = _synthesize_vowel(voice, formants, duration, rng.uniform(0.92, 1.08))
        return np.concatenate([rng.normal(0, 0.01, int(0.03 * SAMPLE_RATE)), vowel])

    def make_silence(duration: float) -> np.ndarray:
        return np.zeros(int(duration * SAMPLE_RATE))

    schwa = _synthesize_vowel(voice, _SCHWA_FORMANTS, 0.45, 0.8)
    event_makers = {
        "block": lambda: [make_silence(0.9)],
        "interjection": lambda: [make_silence(0.1), schwa, make_silence(0.1)],
        "prolongation": lambda: [make_syllable(1.0)],
        "sound_repetition": lambda: [make_syllable(0.06), make_silence(0.09)] * 5,
        "word_repetition": lambda: [make_syllable(), make_syllable(), make_silence(0.15)] * 3,
    }
    segments = [make_syllable() for _ in range(rng.integers(1, 3))]
    for name in sorted(dysfluencies):
        segments += event_makers[name]()
    sample_count = int(seconds * SAMPLE_RATE)
    while sum(map(len, segments)) < sample_count:
        segments.append(make_syllable())
    return np.concatenate(segments)[:sample_count] + rng.normal(0, 0.0005, sample_count)


def _synthesize_vowel(
    voice: Voice, formants: np.ndarray, seconds: float, intonation: float
) -> np.ndarray:
    period = round(SAMPLE_RATE / (voice.pitch_hz * intonation))
    harmonics = np.fft.rfftfreq(period, 1 / SAMPLE_RATE)
    detuning = (harmonics[:, None] - formants * voice.formant_scale) / 110
    gain = (1 / (1 + detuning**2)) @ [1, 0.5, 0.25] + 0.03
    gain *= 10 ** (np.interp(harmonics, _BANDS_HZ, voice.band_gains) / 20) * (harmonics > 0)
    # Schroeder phases spread each period's energy, as a real vocal tract spreads a glottal pulse.
    phases = np.pi * np.arange(len(gain)) ** 2 / len(gain)
    wave = np.resize(np.fft.irfft(gain * np.exp(1j * phases), period), int(seconds * SAMPLE_RATE))
    edge_distance = np.minimum(np.arange(len(wave)), np.arange(len(wave))[::-1])
    return 0.08 * wave / wave.std() * np.minimum(edge_distance / (0.015 * SAMPLE_RATE), 1)
