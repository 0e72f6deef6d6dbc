"""Provide a mono 16 kHz file for each exported clip, since other tools do not resample.

An existing audio file is never replaced, because another export's manifest may name it.
"""

import logging
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import soundfile
from tqdm.auto import tqdm

from sep28k.audio import LOSSLESS_SUFFIXES, AudioFolder, convert_to_int16, encode_wav, read_audio
from sep28k.corpus import SAMPLE_RATE
from sep28k.dataset import find_usable_audio
from sep28k.errors import InputError
from sep28k.export.formats import Format
from sep28k.io import atomic, map_in_threads, settings

logger = logging.getLogger(__name__)

#: Converted files go to the first of these subdirectories that is not the user's own.
_SUBDIRECTORIES = ("audio", "audio-16k")
#: Marks a subdirectory as an export's.
_MARKER_FILENAME = ".sep28k-copies.json"
_SCHEMA = pa.schema({"clip_id": pa.string(), "wav": pa.string(), "duration": pa.float64()})


def escape_filename(text: str) -> str:
    """Percent-encode the characters that some file system does not allow in a name."""
    return re.sub(r'[\\/:*?"<>|%\x00-\x1f]|^\.', lambda match: f"%{ord(match[0]):02X}", text)


def prepare_audio_files(
    audio: AudioFolder, parts: Iterable[pa.Table], output_directory: Path, file_format: Format
) -> pa.Table:
    """Return clip_id, wav and duration of the usable clips, writing the files that are needed."""
    clips = pa.concat_tables(parts)
    required_paths = file_format.make_audio_paths(clips)
    usable = find_usable_audio(audio, [clips]).to_pylist()
    cache = str(settings.get_cache_root() / "cuts")
    files: dict[str, tuple[str, int]] = {}
    for clip in () if required_paths else usable:
        if not clip["path"].startswith(cache) and (length := _get_mono_16k_length(clip["path"])):
            files[clip["clip_id"]] = clip["path"], length

    def copy_clip(clip: dict[str, str]) -> tuple[str, int]:
        if required_paths:
            targets = [directory / required_paths[clip["clip_id"]]]
        else:
            stem = escape_filename(clip["clip_id"])
            targets = [directory / f"{stem}.wav", directory / f"{stem}.{clip['digest'][:12]}.wav"]
        return _copy_clip(clip["path"], targets, audio)

    if pending := [clip for clip in usable if clip["clip_id"] not in files]:
        directory = output_directory if required_paths else _make_directory(output_directory, audio)
        copies = map_in_threads(copy_clip, pending)
        progress = tqdm(copies, "Copying", len(pending), unit="clip", delay=2, disable=None)
        files.update(zip((clip["clip_id"] for clip in pending), progress, strict=True))
        logger.info("%s clips are in %s as mono WAV at 16 kHz.", f"{len(pending):,}", directory)
    rows = [
        {"clip_id": clip_id, "wav": path, "duration": length / SAMPLE_RATE}
        for clip_id, (path, length) in files.items()
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _make_directory(output_directory: Path, audio: AudioFolder) -> Path:
    """Create the subdirectory for converted files, apart from all the user's audio."""
    for directory in (output_directory / name for name in _SUBDIRECTORIES):
        is_available = not directory.exists() or (directory / _MARKER_FILENAME).exists()
        if is_available and not _is_in_audio_directory(directory, audio):
            atomic.write_text(directory / _MARKER_FILENAME, "{}")
            return directory
    raise InputError(
        f"{output_directory}: some clips must be converted to mono WAV at 16 kHz, and here they "
        f"would be mixed with your own files. Export to a new directory outside {audio}."
    )


def _copy_clip(source: str, targets: list[Path], audio: AudioFolder) -> tuple[str, int]:
    """Return the first target that has the clip's samples or can be created, and their count."""
    samples = read_audio(source)
    for target in (target.absolute() for target in targets):
        if target.exists():
            if _get_mono_16k_length(str(target)) and np.array_equal(read_audio(target), samples):
                return str(target), len(samples)
        elif not _is_in_audio_directory(target, audio):
            integers = convert_to_int16(samples)
            is_exact = np.array_equal(integers, samples * 32768)
            atomic.write_bytes(target, encode_wav(integers if is_exact else samples))
            return str(target), len(samples)
    reason = "has other audio, which another manifest may name" if target.exists() else "is missing"
    raise InputError(
        f"{target}: this file {reason}. An export never replaces audio, nor adds to an audio "
        f"directory. Export to a new directory outside {audio}."
    )


def _is_in_audio_directory(path: Path, audio: AudioFolder) -> bool:
    """Return whether a search of `audio` would find a file at `path` as an original."""
    return any(path.resolve().is_relative_to(root.resolve()) for root in audio.directories)


def _get_mono_16k_length(path: str) -> int:
    """Return the sample count if libsndfile reads the file as mono at 16 kHz, and else 0."""
    if not path.lower().endswith((*LOSSLESS_SUFFIXES, ".opus", ".ogg")):
        return 0
    try:
        with soundfile.SoundFile(path) as file:
            is_mono_16k = (file.samplerate, file.channels) == (SAMPLE_RATE, 1)
            return file.frames if is_mono_16k and file.format != "MP3" else 0
    except soundfile.LibsndfileError:
        return 0
