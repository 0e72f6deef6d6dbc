"""The power spectrum and pitch of a clip, at 100 frames a second."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import irfft, rfft

from sep28k.corpus import SAMPLE_RATE

_HOP_LENGTH, _FFT_SIZE = SAMPLE_RATE // 100, 1024
_MAX_PITCH_HZ = 400


class Spectrogram:
    """`power` is (frames, bins) of the standardised wave, padded to at least `min_hop_count`."""

    frame_seconds = _HOP_LENGTH / SAMPLE_RATE
    #: Each bin's frequency on the mel scale, up to a constant factor.
    mel = np.log1p(np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE) / 700)

    def __init__(self, wave: np.ndarray, window_length: int, min_hop_count: int) -> None:
        wave = (wave - wave.mean()) / (wave.std() + 1e-9)
        wave = np.pad(wave, (0, max(0, window_length + min_hop_count * _HOP_LENGTH - len(wave))))
        window = np.hanning(window_length).astype(wave.dtype)
        spectrum = rfft(sliding_window_view(wave, window_length)[::_HOP_LENGTH] * window, _FFT_SIZE)
        self.power: np.ndarray = spectrum.real**2 + spectrum.imag**2

    def estimate_pitch(self, min_hz: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each frame's log pitch, by autocorrelation, and whether the frame is voiced."""
        min_lag = SAMPLE_RATE // _MAX_PITCH_HZ
        autocorrelation = irfft(self.power, _FFT_SIZE)
        candidates = autocorrelation[:, min_lag : SAMPLE_RATE // min_hz]
        is_voiced = candidates.max(axis=1) > 0.4 * autocorrelation[:, 0]
        return np.log(SAMPLE_RATE / (min_lag + candidates.argmax(axis=1))), is_voiced
