"""Write the parts of a split to a directory, and remove the stale parts of an earlier export."""

import logging
import re
from collections import Counter
from dataclasses import replace
from itertools import compress
from pathlib import Path

import pyarrow as pa

from sep28k.audio import AudioLike, resolve_audio
from sep28k.corpus import Task, get_task
from sep28k.dataset import add_task_labels, join_audio
from sep28k.errors import InputError
from sep28k.export.audio_files import escape_filename, prepare_audio_files
from sep28k.export.formats import FORMATS
from sep28k.filters import FiltersLike, resolve_filters
from sep28k.io import PathLike, atomic, validate_output_directory
from sep28k.release import ReleaseLike
from sep28k.splits import Split, SplitLike, open_splits

logger = logging.getLogger(__name__)

#: Lists the files of one config in one format, so that the next export can find stale ones.
_FILE_LIST_PATTERN = ".sep28k-export.{config}.{format}.txt"


def export(
    release: ReleaseLike,
    config: SplitLike,
    out: PathLike,
    format: str = "csv",
    audio: AudioLike | None = None,
    filters: FiltersLike = None,
    *,
    task: str | Task | None = None,
    min_votes: int | None = None,
    column: str | None = None,
    online_only: bool = False,
    overwrite: bool = False,
) -> dict[Path, int]:
    """Write each part of a split as files for other tools.

    Args:
        release: The release that has the clips. None is the official one.
        config: A config's name, `lopo`, or your own split. None is the default config.
        out: The output directory, which may contain other files.
        format: `csv`, `speechbrain`, `speechbrain-recipe` or `lhotse`.
        audio: One or several audio directories. Clips without usable audio are then excluded, and
            the others get `duration` and `wav`, the absolute path of a mono 16 kHz file.
        filters: The filters to apply to every part.
        task: A task, which adds `labels`, as `load` does, and `labels_text`.
        min_votes: The votes from which a label holds. The default is a majority.
        column: The column of parts, in a table of your own that has several.
        online_only: Keep only the clips that can still be downloaded.
        overwrite: Replace an earlier export of this split and format, and delete its parts that
            this export does not have. Audio files are never replaced.

    Returns:
        The number of clips in each file that was written.

    Raises:
        InputError: If an argument is invalid, the format needs `audio`, or a file exists and
            `overwrite` is False.

    Example:
        `export(None, "sep28k_e", "exported", "lhotse", audio="clips", task="block")`
    """
    if format not in FORMATS:
        raise InputError(f"Unknown format {format!r}; choose from {', '.join(FORMATS)}.")
    file_format = FORMATS[format]
    if audio is None and file_format.needs_audio:
        raise InputError(f"A {format} manifest names audio files, so it needs --audio DIR.")
    filters = resolve_filters(filters)
    filters = replace(filters, online_only=filters.online_only or online_only)
    splits = open_splits(config, release=release, filters=filters, column=column).values()
    inputs = [file for split in splits for file in split.files]
    output = validate_output_directory(out, overwrite=overwrite, inputs=inputs)
    part_names = {"validation": file_format.validation_name}
    tables = {
        (_get_stem(split), escape_filename(part_names.get(part, part))): clips
        for split in splits
        for part, clips in _add_labels(split, task, min_votes).items()
    }
    files = {
        pattern.format(config=stem, part=part): (stem, part, serialize)
        for stem, part in tables
        for pattern, serialize in file_format.serializers.items()
    }
    name, count = Counter(name.casefold() for name in files).most_common(1)[0]
    if count > 1:
        raise InputError(f"Two parts differ only in letter case, so both would become {name}.")
    file_lists = {
        stem: output.path / _FILE_LIST_PATTERN.format(config=stem, format=format)
        for stem, _ in tables
    }
    affected_names = [*files, *(n for path in file_lists.values() for n in _read_file_list(path))]
    output.validate_files(dict.fromkeys(affected_names))

    if audio is not None:
        wavs = prepare_audio_files(resolve_audio(audio), tables.values(), output.path, file_format)
        tables = {key: join_audio(clips, wavs) for key, clips in tables.items()}
    contents = {}
    for name, (stem, part, serialize) in files.items():
        if file_format.allows_empty or len(tables[stem, part]):
            contents[name] = serialize(tables[stem, part])
        else:
            logger.warning("There is no %s: SpeechBrain cannot open a part without clips.", name)
    # Stale files go first, because a case-insensitive file system may give a new one their name.
    for name in set(affected_names) - contents.keys():
        (output.path / name).unlink(missing_ok=True)
    for stem, path in file_lists.items():
        atomic.write_text(path, "".join(f"{name}\n" for name in contents if files[name][0] == stem))
    output.write_files(contents)
    return {output.path / name: len(tables[files[name][:2]]) for name in contents}


def _read_file_list(path: Path) -> list[str]:
    """Return the names that an earlier export listed, if they are plain files beside the list."""
    names = path.read_text(encoding="utf-8").split("\n") if path.is_file() else []
    return [name for name in names if Path(name).name == name and (path.parent / name).is_file()]


def _get_stem(split: Split) -> str:
    """Return the split's name for use in file names, without a file's suffix."""
    return escape_filename(re.sub(r"(?<=.)\.[A-Za-z]+(\.gz)?$", "", split.name))


def _add_labels(
    split: Split, task: str | Task | None, min_votes: int | None
) -> dict[str, pa.Table]:
    """Return the split's parts, with `labels` and `labels_text` if there is a task."""
    if task is None and min_votes is None:
        return dict(split.parts)
    task = get_task(task, split.release.labels, min_votes)
    parts = add_task_labels(split.parts, task, split.name)
    for part, clips in parts.items():
        names = [" ".join(compress(task.classes, row)) for row in task.compute_targets(clips).truth]
        parts[part] = clips.append_column("labels_text", pa.array(names, pa.string()))
    return parts
