"""Decode any container and codec with the FFmpeg libraries that PyAV bundles."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import IO, cast

import numpy as np
lazy import av

from sep28k.corpus import SAMPLE_RATE
from sep28k.errors import InputError

MAX_RECORDING_SECONDS = 24 * 3600

#: These demuxers open further files or network addresses.
_INDIRECT_FORMATS = {
    *("concat", "dash", "hls", "image2", "imf", "mlv", "rtp", "rtsp", "sap", "sdp", "vobsub"),
    "webm_dash_manifest",
}
#: These store no timestamps: FFmpeg counts packets, and so misses the ones that damage destroyed.
_FORMATS_WITHOUT_TIMESTAMPS = {"mp3", "aac", "ac3", "eac3"}
#: The headers of these declare the stream's exact duration.
_FORMATS_WITH_DURATION = {"avi", "flac", "mov,mp4,m4a,3gp,3g2,mj2"}
#: Smaller differences between a timestamp and the decoded duration are rounding or codec delay.
_TOLERANCE_SECONDS = 0.05
_MIN_DAMAGE_SECONDS = 0.015
_MAX_CODEC_DELAY = 0.25
#: A timestamp that goes back by more than this starts a new segment of a concatenated file.
_MAX_OVERLAP_SECONDS = 1.0
_BLOCK_SAMPLES = 32_768
_ID3_HEADER = re.compile(rb"ID3[\x02-\x04]\x00.([\x00-\x7f]{4})", re.DOTALL)


class UnreadableAudioError(InputError):
    """A file has no audio that can be decoded, or exceeds `MAX_RECORDING_SECONDS`."""


@dataclass(frozen=True)
class Gap:
    """An interval without decodable audio: a late start, damaged data or a truncated end."""

    start_seconds: float
    stop_seconds: float
    is_estimated: bool = False  # Without timestamps, this and all later times are estimates.

    @property
    def is_damage(self) -> bool:
        """Whether audio was lost, which is not the case for a late start."""
        return self.start_seconds > 0

    def __str__(self) -> str:
        text = f"no decodable audio from {self.start_seconds:.2f} s to {self.stop_seconds:.2f} s"
        if self.is_estimated:
            text += " (the format has no timestamps, so times after the damage are estimates)"
        return text


@contextmanager
def open_audio_stream(file: IO[bytes], name: str) -> Iterator[av.AudioStream]:
    """Yield the audio stream that the `ffmpeg` command selects; errors start with `name`."""
    options = {"format_whitelist": _list_direct_formats(), "protocol_whitelist": "none"}
    try:
        with av.open(file, "r", container_options=options) as container:
            streams = [stream for stream in container.streams.audio if stream.cctx]
            if not streams:
                raise UnreadableAudioError(f"{name}: the file has no decodable audio stream.")
            default = av.stream.Disposition.default
            selected = max(streams, key=lambda s: (default in s.disposition, s.cctx.channels))
            for stream in container.streams:
                if stream is not selected:
                    stream.discard = av.stream.Discard.all
            yield selected
    except av.FFmpegError as error:
        raise UnreadableAudioError(
            f"{name}: cannot decode the file as audio or video ({error.strerror})."
        ) from error


def decode_consecutively(stream: av.AudioStream) -> Iterator[np.ndarray]:
    """Yield int16 blocks as `ffmpeg -ac 1 -ar 16000` does: damaged packets are dropped."""
    # Seeking is not used, as it is inexact in a damaged or concatenated mp3.
    packets = _get_container(stream).demux(stream)
    return _resample_frames(frame for packet in packets for frame in _decode_packet(packet) or ())


def decode_by_timestamps(
    stream: av.AudioStream, name: str, on_gap: Callable[[Gap], object]
) -> Iterator[np.ndarray]:
    """Yield int16 blocks in which sample `i` is at `i / SAMPLE_RATE` s; gaps become zeros."""
    if stream.container.format.name in _FORMATS_WITHOUT_TIMESTAMPS:
        items = _insert_gaps_by_bit_rate(stream)
    else:
        _check_duration(name, _get_declared_end(stream))
        items = _insert_gaps_by_timestamps(stream, on_gap)
    sample_count = 0
    for is_gap, group in groupby(items, lambda item: isinstance(item, Gap)):
        if is_gap:
            gap = cast(Gap, next(group))
            _check_duration(name, gap.stop_seconds)
            on_gap(gap)
            blocks = _generate_silence(round(gap.stop_seconds * SAMPLE_RATE) - sample_count)
        else:
            blocks = _resample_frames(cast(Iterator[av.AudioFrame], group))
        for block in blocks:
            sample_count += len(block)
            _check_duration(name, sample_count / SAMPLE_RATE)
            yield block


def _insert_gaps_by_timestamps(
    stream: av.AudioStream, on_truncation: Callable[[Gap], object]
) -> Iterator[av.AudioFrame | Gap]:
    """Yield the frames, with a `Gap` before each whose timestamp is later than its position."""
    origin, position, is_after_damage = _get_origin(stream), 0.0, False
    for packet in _get_container(stream).demux(stream):
        frames = _decode_packet(packet)
        is_after_damage |= frames is None
        for frame in frames or ():
            delay = 0.0 if frame.time is None else frame.time - origin - position
            if not position and len(stream.container.streams) == 1 and delay < _MAX_CODEC_DELAY:
                origin += delay  # Without video, a small first timestamp is the decoder's delay.
            elif delay > (_MIN_DAMAGE_SECONDS if is_after_damage else _TOLERANCE_SECONDS):
                yield Gap(position, position + delay)
                position += delay
            elif delay < -_MAX_OVERLAP_SECONDS:
                origin += delay
            elif delay < -_TOLERANCE_SECONDS:
                continue  # The audio clock runs fast, so this frame overlaps earlier ones.
            yield frame
            position, is_after_damage = position + frame.samples / frame.sample_rate, False
    end, name = _get_declared_end(stream), stream.container.format.name
    if name in _FORMATS_WITH_DURATION and end > position + _MAX_CODEC_DELAY:
        # AVI numbers its chunks consecutively, so the missing audio may be from anywhere.
        on_truncation(Gap(position, end, is_estimated=name == "avi"))


def _insert_gaps_by_bit_rate(stream: av.AudioStream) -> Iterator[av.AudioFrame | Gap]:
    """Yield the frames, with a `Gap` as long as the undecodable bytes before them would last."""
    if stream.container.format.name == "aac":
        # The AAC parser's offsets omit the bytes that the demuxer skips; a seek removes the parser.
        stream.container.flags |= av.container.Flags.no_parse.value
        _get_container(stream).seek(0)
    position, decoded_seconds, decoded_bytes = 0.0, 0.0, 0
    expected_offset, tag_end = 0, 0
    for packet in _get_container(stream).demux(stream):
        frames, offset = _decode_packet(packet), packet.pos or expected_offset
        if frames is None and (tag_size := _measure_tag(bytes(packet))):
            # Concatenated files have metadata tags between their frames, which are not damage.
            tag_end = offset + tag_size
        if not frames:
            continue
        if decoded_bytes and tag_end <= expected_offset:
            duration = (offset - expected_offset) * decoded_seconds / decoded_bytes
            if duration > _MIN_DAMAGE_SECONDS:
                yield Gap(position, position + duration, is_estimated=True)
                position += duration
        expected_offset = offset + packet.size
        yield from frames
        duration = sum(frame.samples / frame.sample_rate for frame in frames)
        position += duration
        decoded_seconds, decoded_bytes = decoded_seconds + duration, decoded_bytes + packet.size


def _measure_tag(content: bytes) -> int:
    """Return the offset just past a metadata tag that starts in a packet, or 0 if none does."""
    if header := _ID3_HEADER.search(content):
        size = sum(byte << 7 * index for index, byte in enumerate(reversed(header[1])))
        return header.end() + size
    return len(content) if content.startswith((b"TAG", b"APETAGEX")) else 0


def _decode_packet(packet: av.Packet) -> list[av.AudioFrame] | None:
    """Return the packet's frames, or None if it is damaged."""
    try:
        return packet.decode()
    except av.FFmpegError:
        return None


def _resample_frames(frames: Iterable[av.AudioFrame]) -> Iterator[np.ndarray]:
    """Convert frames to mono int16 blocks at `SAMPLE_RATE`."""
    resampler = None
    # An inserted advertisement may have another sample rate or channel count.
    for _, group in groupby(frames, lambda f: (f.sample_rate, f.layout.nb_channels, f.format.name)):
        # One resampler call per frame costs more than decoding, so frames are buffered.
        buffer, resampler = av.AudioFifo(), av.AudioResampler("s16", "mono", SAMPLE_RATE)
        for frame in group:
            frame.pts = None
            buffer.write(frame)
            if buffer.samples >= _BLOCK_SAMPLES:
                yield from (block.to_ndarray()[0] for block in resampler.resample(buffer.read()))
        if buffer.samples:
            yield from (block.to_ndarray()[0] for block in resampler.resample(buffer.read()))
    if resampler:  # The `ffmpeg` command also flushes only the last resampler.
        yield from (block.to_ndarray()[0] for block in resampler.resample(None))


def _generate_silence(sample_count: int) -> Iterator[np.ndarray]:
    """Yield `sample_count` zeros in blocks."""
    for start in range(0, sample_count, _BLOCK_SAMPLES):
        yield np.zeros(min(_BLOCK_SAMPLES, sample_count - start), np.int16)


def _get_container(stream: av.AudioStream) -> av.container.InputContainer:
    """Return the container that the stream is read from."""
    return cast("av.container.InputContainer", stream.container)


def _get_origin(stream: av.AudioStream) -> float:
    """Return the timestamp, in seconds, at which the file's earliest stream starts."""
    return max(_get_container(stream).start_time or 0, 0) / av.time_base


def _get_declared_end(stream: av.AudioStream) -> float:
    """Return the time at which the header says that the stream ends, or 0 if it does not say."""
    if not (stream.duration and stream.time_base):
        return (_get_container(stream).duration or 0) / av.time_base
    end = ((stream.start_time or 0) + stream.duration) * stream.time_base
    return float(end) - _get_origin(stream)


def _check_duration(name: str, seconds: float) -> None:
    """Raise `UnreadableAudioError` if `seconds` exceeds `MAX_RECORDING_SECONDS`."""
    if seconds > MAX_RECORDING_SECONDS:
        raise UnreadableAudioError(
            f"{name}: the recording is longer than the limit of "
            f"{MAX_RECORDING_SECONDS / 3600:g} hours. Split it into shorter files."
        )


@cache
def _list_direct_formats() -> str:
    """Return FFmpeg's `format_whitelist` of the formats that read only their own file."""
    return ",".join(sorted(av.formats_available - _INDIRECT_FORMATS))
