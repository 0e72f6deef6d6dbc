"""Cut a recording of any length into windows that are as long as the corpus's clips."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from sep28k.audio import Gap, UnreadableAudioError, stream_recording
from sep28k.corpus import SAMPLE_RATE
from sep28k.features import FRAME_RATE

WINDOW_SAMPLES = 3 * SAMPLE_RATE
#: The shortest recording, and the shortest remainder that gets a window. Codecs pad by less.
MIN_SAMPLES = SAMPLE_RATE // 10
_FRAME_SAMPLES = SAMPLE_RATE // FRAME_RATE


def read_blocks(path: str, on_gap: Callable[[Gap], object]) -> Iterator[np.ndarray]:
    """Yield a recording's samples in blocks, or raise `UnreadableAudioError`."""
    sample_count = 0
    for block in stream_recording(path, on_gap=on_gap):
        if not np.isfinite(block).all():
            raise UnreadableAudioError(f"{path}: the audio has samples that are not finite.")
        sample_count += len(block)
        yield block
    if sample_count < MIN_SAMPLES:
        raise UnreadableAudioError(f"{path}: the audio is shorter than 0.1 s.")


def generate_windows(blocks: Iterable[np.ndarray], hop: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each window's first sample index and samples. The last ends with the recording."""
    buffer, buffer_start, start, last_stop = np.empty(0, np.float32), 0, 0, 0
    for block in blocks:
        buffer = np.concatenate([buffer, block])
        while start + WINDOW_SAMPLES <= buffer_start + len(buffer):
            yield start, buffer[start - buffer_start :][:WINDOW_SAMPLES]
            last_stop, start = start + WINDOW_SAMPLES, start + hop
        buffer_start += max(0, len(buffer) - WINDOW_SAMPLES)
        buffer = buffer[-WINDOW_SAMPLES:]
    if buffer_start + len(buffer) - last_stop > (MIN_SAMPLES if last_stop else 0):
        yield buffer_start, buffer


def fill_digital_silence(wave: np.ndarray) -> np.ndarray:
    """Add a fixed noise, 60 dB below the window's level, to frames of digital silence."""
    # Edited recordings have such silence and SEP-28k has hardly any. Its frames are identical,
    # which the detector would score as a prolongation.
    level, length = max(float(wave.std()), 1e-4), len(wave) // _FRAME_SAMPLES * _FRAME_SAMPLES
    is_silent = wave[:length].reshape(-1, _FRAME_SAMPLES).std(axis=1) < 1e-5 * level
    if not is_silent.any():
        return wave
    mask = np.pad(is_silent.repeat(_FRAME_SAMPLES), (0, len(wave) - length))
    noise = np.random.default_rng(0).standard_normal(len(wave), np.float32)
    return wave + 1e-3 * level * noise * mask
