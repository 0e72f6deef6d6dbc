"""Read users' files of predictions, check them against a split, and make their decisions."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sep28k.corpus import CLIP_COLUMNS, match_clips
from sep28k.errors import InputError, format_truncated_list
from sep28k.evaluation.predictions import (
    SEEN_COLUMN,
    WINDOW_COLUMN,
    get_decisions,
    get_scale,
    get_scores,
    parse_predictions,
)
from sep28k.evaluation.thresholds import add_decisions, get_fixed_thresholds, tune_thresholds
from sep28k.io import Table, TableLike, normalize_column_name, read_table
from sep28k.splits import Split

logger = logging.getLogger(__name__)

MAX_FILES = 100
#: From this many rows, a file that omits clips and detects something in all others is refused.
_MIN_DETECTION_LIST_ROWS = 50
_COLUMNS = CLIP_COLUMNS | {SEEN_COLUMN: (), WINDOW_COLUMN: ()}


@dataclass(frozen=True)
class PredictionsFile:
    """The predictions `table` of one file, and the `details` and `notes` for its result."""

    path: Path
    table: pd.DataFrame
    details: dict[str, Any]
    notes: list[str]


def read_prediction_files(
    split: Split,
    clips: pd.DataFrame,
    sources: Sequence[TableLike],
    prediction_columns: Sequence[str],
    extra_columns: Sequence[str],
) -> list[PredictionsFile]:
    """Read each source. A `COLUMN[=LABEL]` option applies to the files that have the column."""
    if len(sources) > 2 * MAX_FILES:
        raise InputError(f"{len(sources):,} tables of predictions exceed the limit of {MAX_FILES}.")
    tables = [read_table(source, _COLUMNS) for source in sources]
    named_columns: list[dict[str, str]] = [{} for _ in tables]
    for option in prediction_columns:
        column, label = option.rsplit("=", 1) if "=" in option else (option, "")
        matching = [index for index, table in enumerate(tables) if _has_column(table, column)]
        for index in matching or [0]:
            named_columns[index][tables[index].find_column(column)] = label
    files, clip_ids = [], clips["clip_id"].tolist()
    for table, named in zip(tables, named_columns, strict=True):
        predictions, unread, unknown = parse_predictions(
            table, clip_ids, split.task, named, extra_columns
        )
        notes = list(table.notes)
        if unread:
            notes.append(f"Columns that were not scored: {format_truncated_list(unread, 12)}.")
        files.append(PredictionsFile(table.path, predictions, {"unknown": unknown}, notes))
    return files


def select_listed_clips(split: Split, clips: pd.DataFrame, source: TableLike) -> Split:
    """Return the split with only those test clips that the table `source` names."""
    table = read_table(source, CLIP_COLUMNS)
    ids, unknown = match_clips(table, clips["clip_id"].tolist())
    if unknown:
        logger.warning("%s names unknown clips: %s.", table.path, _quote_names(unknown))
    untested = split.clips["clip_id"].drop(split.scored_indices)
    selected = split.select_clips([*ids.dropna(), *untested])
    if not len(selected.scored_indices):
        raise InputError(f"{table.path}: names no test clip of {split.name}.")
    return selected


def drop_seen_clips(split: Split, file: PredictionsFile, exclude_seen: bool) -> PredictionsFile:
    """Raise if the system was trained or tuned on test clips, or drop them with `exclude_seen`."""
    table, test_ids = file.table, split.clips["clip_id"][split.scored_indices].tolist()
    if SEEN_COLUMN not in table:
        return file
    is_seen = table[SEEN_COLUMN].notna() & table["clip_id"].isin(test_ids)
    if not is_seen.any():
        return file
    count = f"{is_seen.sum():,} of the clips that {split.name} scores"
    if not exclude_seen:
        raise InputError(
            f"{file.path}: its column {SEEN_COLUMN} says that the system was trained or tuned on "
            f"{count}: {format_truncated_list(table['clip_id'][is_seen].tolist(), 3)}. Score it on "
            "the split that it was trained for, or add --exclude-seen to score the other clips."
        )
    note = f"Left out, as the system was trained or tuned on them: {count}."
    return PredictionsFile(file.path, table[~is_seen], file.details, [*file.notes, note])


def pair_tuning_files(
    split: Split, files: Sequence[PredictionsFile], tuning: Sequence[PredictionsFile], shared: bool
) -> Sequence[PredictionsFile | None]:
    """Return the file to tune each of `files` on. Only one system's seeds may share one."""
    if len(tuning) == len(files):
        return tuning
    if not tuning or (len(tuning) == 1 and shared):
        return [next(iter(tuning), None)] * len(files)
    classes, remaining = split.classes, iter(tuning)
    undecided = [
        get_scores(f.table, classes).keys() - get_decisions(f.table, classes) for f in files
    ]
    if len(tuning) == sum(map(bool, undecided)):
        return [next(remaining) if labels else None for labels in undecided]
    raise InputError(
        f"Give a table to tune on for each of the {len(files)} tables of predictions, in order."
    )


def decide_predictions(
    split: Split,
    clips: pd.DataFrame,
    file: PredictionsFile,
    tuning: PredictionsFile | None,
    threshold: float | None,
) -> PredictionsFile:
    """Return the file with decisions for every class, and with their origin in `details`."""
    notes, task = list(file.notes), split.task
    if tuning:
        how, values = _tune_on_file(split, clips, file, tuning)
    elif values := get_fixed_thresholds(file.table, task, threshold, str(file.path)):
        levels = dict.fromkeys(
            f"{values[c]:g}" for c in task.classes[task.exclusive :] if c in values
        )
        how = f"fixed at {' or '.join(levels)}"
        if threshold is None:
            how = "the highest score" if task.name == "single" else how
            notes.append("The baselines' thresholds are tuned; --tune-on does the same for these.")
    else:
        how = "the system's own decisions"
        notes += ["It has decisions, so the threshold was not used."] * (threshold is not None)
    table = add_decisions(file.table, task, values)
    details = file.details | {
        "missing": _find_missing_clips(split, file, table),
        "thresholds": {"how": how, "values": values or None},
    }
    return PredictionsFile(file.path, table, details, notes)


def _has_column(table: Table, name: str) -> bool:
    """Return whether `table` has a column that a user may call `name`."""
    return normalize_column_name(name) in map(normalize_column_name, table.extra_columns)


def _quote_names(names: Sequence[str]) -> str:
    """Return the first few of a user's names for a message."""
    return format_truncated_list([repr(name[:80]) for name in names]) or "none"


def _find_missing_clips(split: Split, file: PredictionsFile, table: pd.DataFrame) -> list[str]:
    """Return the test clips without a row in `table`, and log the rows that are not scored."""
    test_ids, unknown = split.clips["clip_id"][split.scored_indices], file.details["unknown"]
    missing = test_ids[pd.Index(table["clip_id"]).get_indexer(test_ids) < 0].tolist()
    other_count = len(table) - (len(test_ids) - len(missing))
    if len(missing) == len(test_ids):
        raise InputError(
            f"{file.path}: no row is for a clip that {split.name} scores, such as "
            f"{format_truncated_list(missing, 2)}. Rows for other clips: {other_count:,}. "
            f"Unknown names: {_quote_names(unknown)}."
        )
    detections = pd.DataFrame(get_decisions(table, split.classes[split.task.exclusive :]))
    if missing and len(table) >= _MIN_DETECTION_LIST_ROWS and detections.any(axis=1).all():
        raise InputError(
            f"{file.path}: each of its {len(table):,} clips has a detection, and "
            f"{len(missing):,} test clips have no row. Scoring only detections would hide what "
            f"the system missed; add a row for every clip, such as {missing[0]}."
        )
    name = file.path.name
    if missing:
        logger.warning("%s has no prediction for %s.", name, format_truncated_list(missing))
    if unknown:
        logger.warning("%s names unknown clips: %s.", name, _quote_names(unknown))
    if other_count:
        logger.info("%s: rows that are not scored: %s.", name, f"{other_count:,}")
    return missing


def _tune_on_file(
    split: Split, clips: pd.DataFrame, file: PredictionsFile, tuning: PredictionsFile
) -> tuple[str, Mapping[str, float]]:
    """Tune on the validation clips of `tuning`, or on all its clips if it has none of those."""
    split, table = split.unrestricted or split, tuning.table.set_index("clip_id")
    ids, scores = split.clips["clip_id"], get_scores(file.table, split.classes)
    if test_ids := table.index.intersection(ids[split.scored_indices]).tolist():
        advice = " With folds, tune within each and give the decisions." * (len(split.folds) > 1)
        raise InputError(
            f"{tuning.path}: thresholds cannot be tuned on the clips that are scored, and it has "
            f"{len(test_ids):,} of them: {format_truncated_list(test_ids, 3)}.{advice}"
        )
    if not scores:
        raise InputError(f"{file.path}: has only decisions, and tuning needs scores.")
    tuning_scores = get_scores(table, scores)
    if absent := [label for label in scores if label not in tuning_scores]:
        raise InputError(f"{tuning.path}: has no scores for {', '.join(absent)} to tune on.")
    for column, other in zip(scores.values(), tuning_scores.values(), strict=True):
        if column.name != other.name and get_scale(column) != get_scale(other):
            raise InputError(f"{tuning.path}: {other.name} is not on the scale of {column.name}.")
    validation = np.concatenate([fold.validation for fold in split.folds])
    used = table.index.intersection(ids[validation])
    kind, used = ("validation clips", used) if len(used) else ("clips", table.index)
    targets = split.task.compute_targets(clips.set_index("clip_id").loc[used])
    truth = targets.truth[targets.kept][:, [split.classes.index(label) for label in scores]]
    if absent := [label for label, column in zip(scores, truth.T, strict=True) if not column.any()]:
        raise InputError(
            f"Cannot tune a threshold for {format_truncated_list(absent)}: {tuning.path} has 0 "
            f"positive {kind}."
        )
    values = tune_thresholds(pd.DataFrame(tuning_scores).loc[used].to_numpy()[targets.kept], truth)
    how = f"tuned on {len(truth):,} {kind} of {tuning.path.name}"
    return how, dict(zip(scores, values.tolist(), strict=True))
