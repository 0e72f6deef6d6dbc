"""The predictions table: a data frame with `clip_id` and columns for each predicted class.

`<class>_pred` holds decisions. One of `<class>_prob`, `<class>_logit` and `<class>_score` ranks
the clips. `seen_in` marks the clips that the system was trained or tuned on.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from sep28k.corpus import Task, match_clips
from sep28k.errors import InputError
from sep28k.evaluation.prediction_columns import (
    DYSFLUENT,
    FLUENT,
    SCALES,
    parse_prediction_columns,
)
from sep28k.io import Output, PathLike, Table, escape_csv_formulas, validate_output_path

SEEN_COLUMN = "seen_in"
#: `sep28k predict` gives a long clip a row for each window, which this column identifies.
WINDOW_COLUMN = "start_seconds"


def build_predictions_table(
    clip_ids: Iterable[str], task: Task, scores: np.ndarray, decisions: np.ndarray | None = None
) -> pd.DataFrame:
    """Build a predictions table from arrays with a column for each of the task's classes."""
    columns: dict[str, Any] = {"clip_id": list(clip_ids)}
    for index, label in enumerate(task.classes):
        if decisions is not None:
            columns[f"{label}_pred"] = decisions[:, index]
        columns[f"{label}_score"] = scores[:, index]
    return pd.DataFrame(columns)


def write_predictions(
    path: PathLike | Output, predictions: pd.DataFrame, *, overwrite: bool = False
) -> None:
    """Write a predictions table as CSV, with every digit.

    Args:
        path: The file to write.
        predictions: The table, such as a baseline's `run.predictions`.
        overwrite: Whether an existing file may be replaced.

    Raises:
        InputError: If the file exists and `overwrite` is false, or it cannot be written.
    """
    text = escape_csv_formulas(predictions).to_csv(index=False, lineterminator="\n")
    validate_output_path(path, overwrite=overwrite).write(text)


def get_decisions(predictions: pd.DataFrame, labels: Iterable[str]) -> dict[str, pd.Series]:
    """Return the column of decisions of each label that has one."""
    names = {label: f"{label}_pred" for label in labels}
    return {label: predictions[name] for label, name in names.items() if name in predictions}


def get_scores(predictions: pd.DataFrame, labels: Iterable[str]) -> dict[str, pd.Series]:
    """Return the column that ranks the clips for each label that has one."""
    names = ((label, f"{label}_{scale}") for label in labels for scale in reversed(SCALES))
    return {label: predictions[name] for label, name in names if name in predictions}


def get_scale(scores: pd.Series) -> str:
    """Return "prob", "logit" or "score". A `_score` column from 0 to 1 counts as "prob"."""
    scale = str(scores.name).rpartition("_")[2]
    return "prob" if scale == "score" and scores.between(0, 1).all() else scale


def parse_predictions(
    table: Table,
    clip_ids: Sequence[str],
    task: Task,
    named_columns: Mapping[str, str],
    extra_columns: Collection[str] = (),
) -> tuple[pd.DataFrame, list[str], list[str]]:
    """Return a user's predictions table, the unread columns, and the unknown clip names."""
    ids, unknown = match_clips(table, clip_ids)
    if ids.isna().all():
        raise InputError(
            f"{table.path}: no row is for a clip of this release: see {unknown[0][:80]!r}."
        )
    table, ids = replace(table, cells=table.cells[ids.notna()]), ids.dropna()
    values, unread_columns = parse_prediction_columns(table, task, named_columns)
    extras = [name for name in (SEEN_COLUMN, *extra_columns) if name in table]
    rows = values.assign(
        **{name: table.get_text(name) for name in extras if name not in values} | {"clip_id": ids}
    )
    if not ids.is_unique:
        if (
            WINDOW_COLUMN in table
            and not table.cells[[WINDOW_COLUMN]].assign(id=ids).duplicated().any()
        ):
            # A clip has a type if any of its windows has it.
            functions = dict.fromkeys(extras, "first") | {
                name: "min" if name.rpartition("_")[0] == FLUENT else "max" for name in values
            }
            functions.pop("clip_id", None)
            rows = rows.groupby("clip_id", sort=False, as_index=False).agg(functions)
        rows = rows.drop_duplicates()
        if len(repeated := rows["clip_id"][rows["clip_id"].duplicated()]):
            raise InputError(
                f"{table.path}, row {repeated.index[0]}: {repeated.iloc[0]} occurs again with "
                "other predictions. Give each system or seed a file of its own."
            )
    predictions = rows.set_index("clip_id").reset_index()
    return convert_to_task(predictions, task, str(table.path)), unread_columns, unknown


def convert_to_task(predictions: pd.DataFrame, task: Task, source: str) -> pd.DataFrame:
    """For a class task, derive the classes that the table lacks. No type means fluent."""
    if not task.exclusive:
        return predictions
    labels = dict.fromkeys([*task.classes, *(task.labels.types if task.name == "binary" else ())])
    scores, scale = _unify_scales(get_scores(predictions, labels), source)
    decisions = pd.DataFrame(get_decisions(predictions, labels))
    positive_classes, ceiling = list(task.classes[1:]), float(scale == "prob")
    if not scores.empty:
        others = scores.drop(columns=FLUENT, errors="ignore")
        if others.empty and len(positive_classes) > 1:
            raise InputError(f"{source}: the task {task.name} needs scores for the types too.")
        highest = ceiling - scores[FLUENT] if others.empty else others.max(axis=1)
        if len(positive_classes) == 1 and positive_classes[0] not in scores:
            scores[positive_classes[0]] = highest
        scores[FLUENT] = scores.get(FLUENT, ceiling - highest)
    if not decisions.empty:
        positive = decisions.drop(columns=FLUENT, errors="ignore")
        if len(positive_classes) == 1:
            any_type = ~decisions[FLUENT] if positive.empty else positive.any(axis=1)
            positive = positive.get(DYSFLUENT, any_type).to_frame(positive_classes[0])
        if (has_several := positive.sum(axis=1) > 1).any():
            if not set(positive) <= set(scores):
                clip_id = predictions["clip_id"][has_several].iloc[0]
                raise InputError(f"{source}: {clip_id} has several types, and no scores to rank.")
            best = scores[positive.columns].where(positive, -np.inf).idxmax(axis=1)
            positive = positive.apply(lambda column: column & (best == column.name))
        positive = positive.reindex(columns=positive_classes, fill_value=False)
        decisions = positive.assign(fluent=~positive.any(axis=1))
    known = {*labels, *task.labels.types}
    replaced = [f"{label}_{suffix}" for label in known for suffix in ("pred", *SCALES)]
    parts = [decisions.add_suffix("_pred"), scores.filter(task.classes).add_suffix(f"_{scale}")]
    return pd.concat([predictions.drop(columns=replaced, errors="ignore"), *parts], axis=1)


def _unify_scales(columns: Mapping[str, pd.Series], source: str) -> tuple[pd.DataFrame, str]:
    """Return the scores on one scale, so that classes can be compared, and that scale."""
    scores, scales = pd.DataFrame(columns), {label: get_scale(c) for label, c in columns.items()}
    suffixes = {str(column.name).rpartition("_")[2] for column in columns.values()}
    if "score" in scales.values() and len(suffixes) > 1:
        names = ", ".join(str(column.name) for column in columns.values())
        raise InputError(f"{source}: a class task compares {names}, so they need one scale.")
    if "prob" in scales.values() and "score" not in scales.values():
        return scores.apply(lambda c: expit(c) if scales[c.name] == "logit" else c), "prob"
    if FLUENT in scores and len(columns) > 1:
        # The inputs of a softmax become each class's log-odds against the others.
        odds = scores.apply(lambda c: c - logsumexp(scores.drop(columns=c.name), axis=1))
        return odds, "logit"
    return scores, "score" if "score" in scales.values() else "logit"
