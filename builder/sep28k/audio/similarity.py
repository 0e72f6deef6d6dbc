"""Compare two waveforms. Checksums cannot do this, because decoders and codecs change samples."""

import numpy as np
lazy from scipy import fft

from sep28k.audio.pauses import compute_frame_power
from sep28k.corpus import SAMPLE_RATE

#: The largest difference between the delays that decoders and codecs leave, in samples.
MAX_LAG = SAMPLE_RATE * 80 // 1000
#: The lowest correlation between a waveform and a lossy copy of it.
MIN_CORRELATION = 0.5
_MIN_LOSSLESS_CORRELATION = 0.97
#: Codecs preserve the level of all frames above the noise floor; gain and added noise do not.
_MAX_LEVEL_DIFFERENCE_DB = 3
_NOISE_FLOOR = 1e-3


def find_best_lag(first: np.ndarray, second: np.ndarray) -> tuple[int, float]:
    """Return the delay of `first` in samples, and the correlation there. Lengths must be equal."""
    first, second = first - first.mean(), second - second.mean()
    size = fft.next_fast_len(len(first) + MAX_LAG, real=True)
    products = fft.irfft(fft.rfft(first, size) * fft.rfft(second, size).conj(), size)
    by_lag = np.abs(np.roll(products, MAX_LAG)[: 2 * MAX_LAG + 1])
    lag = int(by_lag.argmax()) - MAX_LAG
    scale = np.prod([np.linalg.norm(wave) for wave in _crop_to_overlap(first, second, lag)])
    return lag, float(by_lag.max() / (scale + 1e-12))


def is_same_recording(first: np.ndarray, second: np.ndarray, *, lossless: bool = False) -> bool:
    """Return whether float waveforms differ only by a decoder or, unless `lossless`, a codec."""
    first, second = first[: len(second)], second[: len(first)]
    lag, correlation = find_best_lag(first, second)
    if correlation < (_MIN_LOSSLESS_CORRELATION if lossless else MIN_CORRELATION):
        return False
    power = np.array([compute_frame_power(wave) for wave in _crop_to_overlap(first, second, lag)])
    smoothed = power[:, : power.shape[1] // 5 * 5].reshape(2, -1, 5).mean(axis=2)
    levels = 10 * np.log10(smoothed + _NOISE_FLOOR * power.mean() + 1e-9)
    return bool(np.percentile(np.abs(levels[0] - levels[1]), 90) <= _MAX_LEVEL_DIFFERENCE_DB)


def _crop_to_overlap(first: np.ndarray, second: np.ndarray, lag: int) -> list[np.ndarray]:
    """Return the parts of both waveforms that coincide when `first` is `lag` samples late."""
    length = len(first) - abs(lag)
    return [first[max(lag, 0) :][:length], second[max(-lag, 0) :][:length]]
