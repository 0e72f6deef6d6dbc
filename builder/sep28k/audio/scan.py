"""List the audio files under directories."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sep28k.audio.decode import has_audio_stream
from sep28k.corpus import MEDIA_SUFFIXES
from sep28k.errors import InputError

logger = logging.getLogger(__name__)

MAX_FILES = 5_000_000

LOSSLESS_SUFFIXES = (".wav", ".flac", ".aif", ".aiff")
#: Tables, text and arrays; then backups and partial downloads, which may well contain audio.
_SKIPPED_SUFFIXES = (
    *(".csv", ".json", ".jsonl", ".md", ".npy", ".npz", ".parquet", ".pt", ".textgrid", ".txt"),
    *(".zip", ".bak", ".crdownload", ".old", ".part", ".tmp"),
)
#: After this many files with one suffix, none of them audio, the others are not opened.
_MAX_PROBES_PER_SUFFIX = 50


class DirectoryScan(NamedTuple):
    """The absolute paths of the audio files, and of all other files that are not hidden."""

    audio_files: list[str]
    skipped_files: list[str]


def scan_directories(directories: Iterable[Path]) -> DirectoryScan:
    """Classify the files at any depth: by a known suffix, and otherwise by content."""
    scan = DirectoryScan([], [])
    probe_counts: Counter[str] = Counter()
    audio_suffixes = set()
    for path in _walk_files(directories):
        if path.lower().endswith(MEDIA_SUFFIXES):
            scan.audio_files.append(path)
            continue
        suffix = Path(path).suffix.lower()
        probe_counts[suffix] += 1
        is_audio = (
            suffix.rstrip("0123456789") not in _SKIPPED_SUFFIXES
            and (suffix in audio_suffixes or probe_counts[suffix] <= _MAX_PROBES_PER_SUFFIX)
            and Path(path).is_file()
            and has_audio_stream(path)
        )
        if is_audio:
            audio_suffixes.add(suffix)
        (scan.audio_files if is_audio else scan.skipped_files).append(path)
    return scan


def _walk_files(directories: Iterable[Path]) -> Iterator[str]:
    """Yield each file once, following links, without hidden files such as macOS's `._*`."""
    roots = [os.path.normpath(directory.absolute()) for directory in directories]

    def report_error(error: OSError) -> None:
        message = f"{error.filename}: cannot read the directory ({error.strerror})"
        if error.filename in roots:
            raise InputError(f"{message}.") from error
        # A disk's lost+found must not stop the scan.
        logger.warning("%s, so any audio in it is skipped.", message)

    visited, entry_count = set(), 0
    for root in roots:
        for parent, subdirectories, names in os.walk(root, onerror=report_error, followlinks=True):
            entry_count += len(names) + 1
            if entry_count > MAX_FILES:
                raise InputError(f"{root}: contains more than the limit of {MAX_FILES:,} files.")
            real_path = os.path.realpath(parent)
            if real_path in visited:
                subdirectories.clear()
                continue
            visited.add(real_path)
            subdirectories[:] = sorted(
                name for name in subdirectories if not name.startswith((".", "__MACOSX"))
            )
            yield from (f"{parent}{os.sep}{name}" for name in names if not name.startswith("."))
