"""An encoder of spectrum and pitch statistics, which needs neither weights nor torch.

It separates clearly different voices, which is enough for the demo and for tests. It does not
replace a trained speaker encoder on real recordings.
"""

from functools import cache

lazy import numpy as np

lazy from sep28k.encoders.spectrum import Spectrogram

_WINDOW_LENGTH, _BAND_COUNT, _CEPSTRUM_SIZE = 640, 48, 24
_PITCH_RANGE_HZ, _PITCH_BIN_COUNT = (60, 400), 24
_LAGS = (1, 4, 8, 16, 32, 64)


class Spectral:
    """Encodes a clip as 85 values that do not depend on its gain.

    They are the mean and deviation of 24 cepstral coefficients over the loud frames, a pitch
    histogram of 24 bins, the share of quiet frames, and two quantiles of spectral change at each
    of six lags.
    """

    name, key, model_help = "spectral", "spectral-v1", None
    description = "long-term cepstral and pitch statistics (no trained weights)"

    def __init__(self, model: object = None, **_: str) -> None:
        """Accept the arguments of the other encoders. None of them applies."""

    def encode(self, wave: np.ndarray) -> np.ndarray:
        """Return a float32 vector of shape (85,), which is finite for any finite input."""
        spectrogram = Spectrogram(np.asarray(wave, np.float64), _WINDOW_LENGTH, max(_LAGS))
        pitch, is_voiced = spectrogram.estimate_pitch(_PITCH_RANGE_HZ[0])
        energy = spectrogram.power.sum(axis=1)
        is_loud = energy >= 0.03 * np.quantile(energy, 0.9)
        cepstra = np.log(spectrogram.power @ _build_mel_filters() + 1e-2) @ _build_liftered_dct()
        changes = [np.abs(cepstra[lag:] - cepstra[:-lag]).mean(axis=1) for lag in _LAGS]
        statistics = [
            cepstra[is_loud].mean(axis=0),
            0.25 * cepstra[is_loud].std(axis=0),
            4 * _compute_pitch_histogram(pitch[is_loud & is_voiced]),
            [1 - is_loud.mean()],
            *(0.25 * np.quantile(change, [0.2, 0.5]) for change in changes),
        ]
        return np.concatenate(statistics).astype(np.float32)


@cache
def _build_mel_filters() -> np.ndarray:
    centres, width = np.linspace(0, Spectrogram.mel[-1], _BAND_COUNT + 2, retstep=True)
    return np.maximum(0, 1 - np.abs(Spectrogram.mel[:, None] - centres[1:-1]) / width)


@cache
def _build_liftered_dct() -> np.ndarray:
    # The lifter keeps the first few coefficients from dominating a cosine similarity.
    order = np.arange(1, _CEPSTRUM_SIZE + 1)
    dct = np.cos(np.pi / _BAND_COUNT * np.outer(np.arange(_BAND_COUNT) + 0.5, order))
    return dct * np.sqrt(order) / _BAND_COUNT


def _compute_pitch_histogram(log_pitch: np.ndarray) -> np.ndarray:
    low, high = np.log(_PITCH_RANGE_HZ)
    centres, width = np.linspace(low, high, _PITCH_BIN_COUNT, retstep=True)
    histogram = np.exp(-0.5 * ((log_pitch[:, None] - centres) / width) ** 2).sum(axis=0)
    return histogram / (np.linalg.norm(histogram) + 1e-9)
