"""Decode audio and video files to mono at 16 kHz. A file's content selects its decoder."""

import io
import logging
import os
import struct
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import soundfile
lazy import soxr

from sep28k.audio import ffmpeg
from sep28k.audio.ffmpeg import Gap, UnreadableAudioError
from sep28k.corpus import MAX_CLIP_SECONDS, SAMPLE_RATE
from sep28k.io import PathLike

logger = logging.getLogger(__name__)

#: The first bytes of WAV, AIFF, FLAC and Ogg files. libsndfile opens these far faster than FFmpeg.
_LIBSNDFILE_SIGNATURES = (b"RIFF", b"FORM", b"fLaC", b"OggS")
_OGG_STREAM_START = b"OggS\x00\x02"
#: The header of a mono 16-bit WAV file at 16 kHz, between its total size and its data size.
_PLAIN_WAV_FORMAT = struct.pack(
    "<8sIHHIIHH4s", b"WAVEfmt ", 16, 1, 1, SAMPLE_RATE, 2 * SAMPLE_RATE, 2, 16, b"data"
)
_PLAIN_WAV_HEADER_BYTES = 44
_MAX_CLIP_SECONDS = MAX_CLIP_SECONDS + 1
_INT16_SCALE = np.float32(1 / 32768)


def read_audio(
    path: PathLike,
    content: bytes | None = None,
    max_seconds: float | None = None,
    *,
    on_gap: Callable[[Gap], object] | None = None,
) -> np.ndarray:
    """Decode the default audio stream of any audio or video file that FFmpeg reads.

    Sample `i` is at `i / 16000` s by the file's timestamps: a late start or a damaged interval
    is filled with zeros. The result takes 230 MB per hour; `stream_recording` needs no such memory.

    Args:
        path: The file. Its suffix does not matter.
        content: The file's bytes, if they are in memory. Then `path` only names it in messages.
        max_seconds: Stop soon after this duration, so that a longer result is incomplete.
        on_gap: Called with each `Gap`. By default, a gap is logged as a warning.

    Returns:
        Mono float32 samples at 16 kHz.

    Raises:
        UnreadableAudioError: The file is missing, is a playlist, has no decodable audio, or is
            longer than 24 hours.
    """
    blocks, sample_count = [], 0
    with closing(stream_recording(path, content, on_gap=on_gap)) as stream:
        for block in stream:
            blocks.append(block)
            sample_count += len(block)
            if max_seconds is not None and sample_count > max_seconds * SAMPLE_RATE:
                break
    return blocks[0] if len(blocks) == 1 else np.concatenate([np.empty(0, np.float32), *blocks])


def stream_recording(
    path: PathLike, content: bytes | None = None, *, on_gap: Callable[[Gap], object] | None = None
) -> Generator[np.ndarray]:
    """Yield the samples of `read_audio`, which has the same arguments, in blocks."""
    name = os.fspath(path)
    with _open_file(name, content) as file:
        if (samples := _read_intact_clip(file, name, content)) is not None:
            yield samples
            return
        file.seek(0)
        on_gap = on_gap or (lambda gap: logger.warning("%s: %s.", name, gap))
        with ffmpeg.open_audio_stream(file, name) as stream:
            for block in ffmpeg.decode_by_timestamps(stream, name, on_gap):
                yield block * _INT16_SCALE


def stream_episode(path: PathLike, content: bytes | None = None) -> Generator[np.ndarray]:
    """Yield the int16 samples of `ffmpeg -ac 1 -ar 16000`, to which clip offsets refer."""
    name = os.fspath(path)
    with _open_file(name, content) as file, ffmpeg.open_audio_stream(file, name) as stream:
        yield from ffmpeg.decode_consecutively(stream)


def has_audio_stream(path: PathLike) -> bool:
    """Return whether the file's content is audio, or video with audio."""
    name = os.fspath(path)
    try:
        with _open_file(name, None) as file, ffmpeg.open_audio_stream(file, name) as stream:
            return bool(stream.cctx.sample_rate)
    except UnreadableAudioError:
        return False


def encode_wav(samples: np.ndarray, rate: int = SAMPLE_RATE) -> bytes:
    """Return a WAV file with exactly these samples: PCM16 for int16, else float32."""
    buffer = io.BytesIO()
    subtype = "PCM_16" if samples.dtype == np.int16 else "FLOAT"
    soundfile.write(buffer, samples, rate, subtype, format="WAV")
    return buffer.getvalue()


def convert_to_int16(samples: np.ndarray) -> np.ndarray:
    """Return float samples as int16, rounded and clipped."""
    return np.rint(np.nan_to_num(samples) * 32768).clip(-32768, 32767).astype(np.int16)


@contextmanager
def _open_file(name: str, content: bytes | None) -> Iterator[IO[bytes]]:
    """Open the file or its `content`, and raise `UnreadableAudioError` if reading fails."""
    try:
        with Path(name).open("rb") if content is None else io.BytesIO(content) as file:
            yield file
    except OSError as error:
        raise UnreadableAudioError(f"{name}: {error.strerror}.") from error


def _read_intact_clip(file: IO[bytes], name: str, content: bytes | None) -> np.ndarray | None:
    """Decode a short, undamaged WAV, AIFF, FLAC or Ogg file; return None for any other file."""
    header = file.read(_PLAIN_WAV_HEADER_BYTES)
    signature, data_size = header[:4], int.from_bytes(header[40:], "little")
    if header[8:40] == _PLAIN_WAV_FORMAT and 0 < data_size <= 2 * SAMPLE_RATE * _MAX_CLIP_SECONDS:
        # Nearly all clips have this header, and opening a decoder costs more than reading them.
        data = file.read(data_size)
        return np.frombuffer(data, "<i2", len(data) // 2) * _INT16_SCALE
    if signature not in _LIBSNDFILE_SIGNATURES:
        return None
    path = os.fsencode(name) if os.name == "posix" else name
    try:
        with soundfile.SoundFile(path if content is None else io.BytesIO(content)) as sound:
            rate, frame_count, subtype = sound.samplerate, sound.frames, sound.subtype
            # libsndfile silently loses part of an mp3 stream, and all Ogg streams but the first.
            if (
                not 0 < frame_count <= _MAX_CLIP_SECONDS * rate
                or subtype.startswith("MPEG")
                or (signature == b"OggS" and _OGG_STREAM_START in file.read())
            ):
                return None
            if subtype == "PCM_16":  # NumPy converts to float faster than libsndfile.
                samples = sound.read(frame_count, dtype="int16") * _INT16_SCALE
            else:
                samples = sound.read(frame_count, dtype="float32")
    except soundfile.LibsndfileError:
        return None
    if len(samples) < frame_count:
        return None
    if samples.ndim > 1:
        samples = samples.mean(axis=1)
    return samples if rate == SAMPLE_RATE else soxr.resample(samples, rate, SAMPLE_RATE)
