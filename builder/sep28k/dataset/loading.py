"""Load a split as `datasets` rows, with filters, a task's labels, transcripts and audio."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import datasets
import pyarrow as pa
import xxhash
from datasets import ClassLabel, Dataset, DatasetDict, DatasetInfo, Features, NamedSplit, Value
from filelock import FileLock

from sep28k.corpus import Task, get_task
from sep28k.dataset.folds import select_fold
from sep28k.dataset.matching import find_usable_audio, join_audio, join_columns
from sep28k.dataset.slices import get_referenced_parts, select_rows
from sep28k.dataset.targets import add_task_labels
from sep28k.dataset.transcripts import TRANSCRIPT_CITATION, TRANSCRIPT_SCHEMA, load_transcripts
from sep28k.errors import InputError
from sep28k.filters import Filters, FiltersLike, resolve_filters
from sep28k.io import atomic, settings
from sep28k.release import Release, ReleaseLike, open_release
from sep28k.splits import Split, SplitLike, open_splits
lazy from sep28k.audio import AudioLike, resolve_audio
lazy from sep28k.dataset.audio_column import ClipAudio

#: What to do instead of passing an argument of `load_dataset`.
_ALTERNATIVES = {
    "streaming": "Rows are memory-mapped, and audio is decoded as it is read. For an "
    "IterableDataset, call .to_iterable_dataset() on a split.",
    "cache_dir": "Set SEP28K_HOME to move the cache.",
    "name": "The config's name is the first argument.",
    "path": "Give a release's directory, or its ORG/NAME on the Hub, as release=.",
    "data_dir": "Give a directory of audio as audio=, or a release's as release=.",
    "data_files": "Give a split file as the first argument, or build a release of your own table.",
    "token": "Set HF_TOKEN, or run `hf auth login`.",
    "columns": "Call .select_columns() on the result.",
    "features": "Call .cast() on the result.",
    "trust_remote_code": "No remote code runs, so leave it out.",
}


def load(
    config: SplitLike = None,
    *,
    split: str | Sequence[str] | None = None,
    fold: int | str | None = None,
    task: str | Task | None = None,
    min_votes: int | None = None,
    soft_labels: bool = False,
    transcripts: bool = False,
    audio: AudioLike | None = None,
    align: bool = True,
    release: ReleaseLike = None,
    revision: str | None = None,
    column: str | None = None,
    filters: FiltersLike = None,
    **filter_fields: Any,
) -> Any:
    """Load a config or your own split as Hugging Face `datasets` rows.

    The first call downloads the label files and builds the official release.

    Args:
        config: A config's name (`sep28k_x2` by default), a split file, a data frame or a `Split`.
        split: The rows to return, such as `"test"` or `"train[:10%]+validation"`, or a list of
            such expressions. Slices count the rows that the other arguments leave.
        fold: A fold's index or name, or a show of `lopo`, to get its `train` and `test` parts.
        task: `types`, `binary`, `single`, or one type such as `block`. Adds the column `labels`.
            Clips that are in none of the task's classes are left out and counted.
        min_votes: The number of votes from which a label is true; a majority by default.
        soft_labels: Whether `labels` has each type's share of votes. Implies the task `types`.
        transcripts: Whether to add Sridhar and Wu's `transcript_literal`, `transcript_semantic` and
            `sridhar_wu_*` labels, which are null for all but 2,621 clips.
        audio: A directory of clips or whole episodes, or a list of such directories. Adds the
            column `audio`. Clips without usable audio are left out and counted.
        align: Whether to check that the audio matches the clips' offsets.
        release: A directory from `sep28k build`, or `ORG/NAME` on the Hub.
        revision: The tag, branch or commit of a release on the Hub.
        column: The column of parts, in a split file that has several.
        filters: A `Filters`, or a mapping of its fields.
        **filter_fields: Fields of `Filters`, such as `online_only=True` or `max_music_votes=0`.

    Returns:
        A `DatasetDict`; a `Dataset` if `split` is a string; or a list if it is a list. For `lopo`,
        a dict with that result for each show.

    Raises:
        InputError: If an argument is invalid, or no clip has usable audio.

    Example:
        >>> test = load("sep28k_e", split="test", task="types", audio="clips", online_only=True)
        >>> test[0]["audio"]["array"], test[0]["labels"]
    """
    filters = _merge_filters(filters, filter_fields)
    if not isinstance(config, Split):
        release = open_release(release, revision=revision)
    if fold is None:
        splits = open_splits(config, release=release, column=column)
    else:
        # Folds that are made at run time depend on the filters, so the filters come first.
        filtered = open_splits(config, release=release, column=column, filters=filters)
        splits, filters = {"": select_fold(filtered, fold)}, Filters()
    release = next(iter(splits.values())).release
    features = Features.from_arrow_schema(release.schema)
    is_list = isinstance(split, list | tuple)
    expressions = [] if split is None else [str(e) for e in (split if is_list else [split])]
    tables = {key: _select_parts(each, expressions, filters) for key, each in splits.items()}

    if task is not None or min_votes is not None or soft_labels:
        task = get_task(task, release.labels, min_votes)
        features["labels"] = _build_labels_feature(task, soft_labels)
        for key, parts in tables.items():
            tables[key] = add_task_labels(parts, task, splits[key].name, soft_labels=soft_labels)
    if transcripts:
        features.update(Features.from_arrow_schema(TRANSCRIPT_SCHEMA))
        texts = load_transcripts(release)
        for parts in tables.values():
            parts.update({part: join_columns(clips, texts) for part, clips in parts.items()})
    audio_digest = ""
    if audio is not None:
        features["audio"] = ClipAudio()
        all_parts = [clips for parts in tables.values() for clips in parts.values()]
        usable = find_usable_audio(resolve_audio(audio, align=align), all_parts)
        audio_digest = xxhash.xxh3_128_hexdigest("".join(usable["digest"].to_pylist()).encode())
        paths = features["audio"].cast_storage(usable["path"].combine_chunks())
        files = pa.table({"clip_id": usable["clip_id"], "audio": paths})
        for parts in tables.values():
            parts.update({part: join_audio(clips, files) for part, clips in parts.items()})

    results = {}
    for key, parts in tables.items():
        name = splits[key].name
        info = build_dataset_info(release, name, features)
        loaded = [
            _cache_dataset(select_rows(expression, parts, name), info, expression, audio_digest)
            for expression in (parts if split is None else expressions)
        ]
        if split is None:
            results[key] = DatasetDict(zip(parts, loaded, strict=True))
        else:
            results[key] = loaded if is_list else loaded[0]
    return results if len(results) > 1 else next(iter(results.values()))


def build_dataset_info(release: Release, config: str, features: Features) -> DatasetInfo:
    """Return the `DatasetInfo`, whose `version.description` has a local version's whole name."""
    has_transcripts = TRANSCRIPT_SCHEMA.names[0] in features
    return DatasetInfo(
        dataset_name="sep28k-speakers",
        config_name=config,
        description="Stuttering events in short clips, with speaker labels and splits.",
        version=datasets.Version(release.version.partition("+")[0], release.version),
        license=release.license,
        citation=release.citation + (f"\n{TRANSCRIPT_CITATION}" if has_transcripts else ""),
        features=features,
    )


def _merge_filters(filters: FiltersLike, fields: Mapping[str, Any]) -> Filters:
    """Combine `filters` with keyword fields, and explain arguments meant for `load_dataset`."""
    for name in fields:
        if name in _ALTERNATIVES or name in inspect.signature(datasets.load_dataset).parameters:
            raise InputError(f"load() takes no {name}=. {_ALTERNATIVES.get(name, 'Leave it out.')}")
    return resolve_filters(resolve_filters(filters).to_dict() | dict(fields))


def _select_parts(split: Split, expressions: list[str], filters: Filters) -> dict[str, pa.Table]:
    """Return the filtered parts that `expressions` read, or all parts if there are none."""
    names = [p for e in expressions for p in get_referenced_parts(e, split.indices, split.name)]
    return {
        part: filters.apply(split.parts[part], part, split.release.labels)
        for part in dict.fromkeys(names or split.indices)
    }


def _build_labels_feature(task: Task, soft_labels: bool) -> ClassLabel | datasets.List:
    """Return the feature of the column `labels`."""
    if not task.exclusive:
        # A list feature has no names, so they are stored in `id`, where `class_names` reads them.
        return datasets.List(Value("float32", id=",".join(task.classes)), len(task.classes))
    if soft_labels:
        raise InputError(f"soft_labels=True needs task='types'; {task.name!r} has no vote shares.")
    return ClassLabel(names=list(task.classes))


class _EmptyDataset(Dataset):
    """A dataset without rows, which `datasets` would save in a form that it cannot reopen."""

    def save_to_disk(self, dataset_path: Any, *_: Any, **options: Any) -> None:
        """Save one empty shard."""
        storage_options = options.get("storage_options")
        super().save_to_disk(dataset_path, num_shards=1, storage_options=storage_options)


def _cache_dataset(clips: pa.Table, info: DatasetInfo, split: str, audio_digest: str) -> Dataset:
    """Return a file-backed dataset, whose `map` results are cached on disk and not in memory."""
    schema, stream = info.features.arrow_schema, pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, schema) as writer:
        writer.write_table(clips.cast(schema))
    content = stream.getvalue()
    # The path depends on the rows and on the audio's samples, so no cached result is ever stale.
    digest = xxhash.xxh3_128(content)
    digest.update(audio_digest.encode())
    path = settings.get_cache_root() / "loaded" / digest.hexdigest() / "rows.arrow"
    if not path.exists():
        # Windows cannot replace a file that another process has mapped in the meantime.
        with FileLock(settings.get_cache_directory("loaded", path.parent.name) / "rows.lock"):
            if not path.exists():
                atomic.write_bytes(path, content)
    name = NamedSplit(split) if re.fullmatch(r"\w+", split) else None
    return (Dataset if len(clips) else _EmptyDataset).from_file(str(path), info, name)
