"""URLs from which a browser can play each clip. The page itself contains no audio."""

import os
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
import soundfile
from tqdm.auto import tqdm

from sep28k.audio import encode_wav, read_audio
from sep28k.io import atomic, open_thread_pool, settings

#: By file suffix, libsndfile's names of the container and of the encodings that browsers play.
_PLAYABLE_FORMATS = {
    "wav": ("WAV", {"PCM_U8", "PCM_16", "PCM_24", "FLOAT"}),
    "flac": ("FLAC", {"PCM_16", "PCM_24"}),
    "ogg": ("OGG", {"VORBIS", "OPUS"}),
    "opus": ("OGG", {"OPUS"}),
}


def build_audio_urls(usable: pd.DataFrame, page_path: Path) -> tuple[list[list[str]], pd.DataFrame]:
    """Return each directory's URLs, and by clip id the `directory` index and quoted `file` name."""
    paths, digests = usable["path"].tolist(), usable["digest"].tolist()
    unplayable = [index for index, path in enumerate(paths) if not _is_playable(path)]
    with open_thread_pool(settings.get_cpu_count()) as pool:
        copies = pool.map(lambda index: _cache_as_wav(paths[index], digests[index]), unplayable)
        progress = tqdm(copies, "Converting", len(unplayable), unit="clip", delay=2, disable=None)
        for index, copy in zip(unplayable, progress, strict=True):
            paths[index] = copy
    parents, names = zip(*map(os.path.split, paths), strict=True)
    codes, directories = pd.factorize(np.array(parents, object))
    files = pd.DataFrame({"directory": codes, "file": map(_quote_name, names)}, usable["clip_id"])
    return [_build_directory_urls(Path(name), page_path) for name in directories], files


def _is_playable(path: str) -> bool:
    """Return True if the file's content matches its suffix and browsers can decode it."""
    suffix = path.rpartition(".")[2].lower()
    if suffix not in _PLAYABLE_FORMATS:
        return suffix == "mp3"
    container, encodings = _PLAYABLE_FORMATS[suffix]
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path per clip is slow.
        try:
            with soundfile.SoundFile(file.fileno(), closefd=False) as sound:
                return sound.format.startswith(container) and sound.subtype in encodings
        except soundfile.LibsndfileError:
            return False


def _cache_as_wav(path: str, digest: str) -> str:
    """Return the path of a WAV copy in the cache, which is written on first use."""
    copy = settings.get_cache_directory("playable").absolute() / f"{digest}.wav"
    if not copy.exists():
        samples = np.round(read_audio(path).clip(-1, 1) * 32767).astype(np.int16)
        atomic.write_bytes(copy, encode_wav(samples))
    return str(copy)


def _build_directory_urls(directory: Path, page_path: Path) -> list[str]:
    """Return a relative and an absolute URL, so the page can move with or without the audio."""
    absolute_url = directory.as_uri().removesuffix("/") + "/"
    if directory.anchor != page_path.absolute().anchor:  # Another drive, on Windows.
        return [absolute_url]
    segments = Path(os.path.relpath(directory, page_path.absolute().parent)).parts
    return ["./" + "".join(f"{_quote_name(segment)}/" for segment in segments), absolute_url]


def _quote_name(name: str) -> str:
    """Percent-encode one path segment."""
    return quote(os.fsencode(name), safe="")
