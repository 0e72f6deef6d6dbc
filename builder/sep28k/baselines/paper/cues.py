"""Ten interpretable acoustic cues to dysfluency, computed from a spectrogram."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sep28k.encoders import Spectrogram

CUES = (
    "silence_share",
    "longest_pause",
    "longest_steady",
    "longest_level_pitch",
    "short_repeat",
    "long_repeat",
    "short_bursts",
    "spectral_change",
    "voiced_share",
    "loudness_spread",
)

_WINDOW_SIZE, _MIN_PITCH_HZ = 512, 65
_FRAME_SECONDS, _MEL = Spectrogram.frame_seconds, Spectrogram.mel
#: A frame is silent this many decibels below the clip's loud frames.
_SILENCE_DB = 25
#: The range of lags, and the length that must recur, in frames.
_SOUND_REPEAT, _WORD_REPEAT = (slice(12, 36), 12), (slice(30, 120), 22)
_BAND_STARTS = np.searchsorted(_MEL, np.linspace(_MEL[6], _MEL[-64], 24, endpoint=False))


class CueEncoder:
    """An `Encoder` that gives `CUES`, unchanged by the clip's gain. Durations are in seconds."""

    name = "cues"
    key = "cues-v1"
    description = "ten acoustic cues to dysfluency (no trained weights)"

    def encode(self, wave: np.ndarray) -> np.ndarray:
        """Return the value of each of `CUES` for mono samples at 16 kHz."""
        spectrogram = Spectrogram(wave, _WINDOW_SIZE, min_hop_count=20)
        power = spectrogram.power

        loudness = 10 * np.log10(power.sum(1) + 1)
        sounding = loudness > max(np.quantile(loudness, 0.95) - _SILENCE_DB, 1)
        bursts = _measure_runs(sounding)

        bands = np.log(np.add.reduceat(power, _BAND_STARTS, axis=1) + 1)
        bands = (bands[:-2] + bands[1:-1] + bands[2:]) / 3
        has_sound = sounding[1:-1]
        change = np.abs(bands[5:] - bands[:-5]).mean(1)
        is_continuous = has_sound[5:] & has_sound[:-5]

        pitch, voiced = spectrogram.estimate_pitch(_MIN_PITCH_HZ)
        voiced &= sounding
        level = voiced[4:] & voiced[:-4] & (np.abs(pitch[4:] - pitch[:-4]) < 0.035)

        # The spectral shape of the sounding frames, less its mean, which is voice and channel.
        shape = (bands - has_sound @ bands / max(has_sound.sum(), 1)) * has_sound[:, None]
        shape -= shape.mean(1, keepdims=True)
        shape /= np.linalg.norm(shape, axis=1, keepdims=True) + 1e-6

        cues = [
            1 - sounding.mean(),
            _FRAME_SECONDS * _measure_runs(~np.trim_zeros(sounding)).max(initial=0),
            _FRAME_SECONDS * _measure_runs(is_continuous & (change < 0.6)).max(initial=0),
            _FRAME_SECONDS * _measure_runs(level).max(initial=0),
            *_measure_repeats(shape),
            ((bursts >= 2) & (bursts <= 15)).sum() / (_FRAME_SECONDS * len(sounding)),
            change @ is_continuous / max(is_continuous.sum(), 1),
            voiced.sum() / max(sounding.sum(), 1),
            loudness.std(),
        ]
        return np.array(cues, np.float32)


def _measure_runs(mask: np.ndarray) -> np.ndarray:
    """Return the length of each run of True values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[1::2] - edges[::2]


def _measure_repeats(shape: np.ndarray) -> list[float]:
    """Return, for each range of lags, the peak of self-similarity less that at half the lag."""
    # A steady sound matches itself at every lag, so the subtraction gives it a score of zero.
    max_lag = _WORD_REPEAT[0].stop
    lagged = sliding_window_view(np.pad(shape, ((0, max_lag), (0, 0))), max_lag, axis=0)[:-1]
    totals = np.pad(np.einsum("tb,tbl->tl", shape, lagged).cumsum(0), ((1, 0), (0, 0)))
    peaks = []
    for lags, length in (_SOUND_REPEAT, _WORD_REPEAT):
        match = (totals[length:] - totals[:-length]) / length
        half_lags = np.arange(lags.start, lags.stop) // 2
        peaks.append((match[:, lags] - np.maximum(match[:, half_lags], 0)).max(initial=0))
    return peaks
