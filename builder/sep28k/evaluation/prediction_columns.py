"""Find the prediction columns of a table by their names, and parse them.

A column is a prediction if its name is a label with a marker (`block_pred`, `prob_block`), if it
is `prediction`, or if the user names it. Its values never decide this.
"""

import re
from collections.abc import Mapping

import pandas as pd

from sep28k.corpus import FLUENT_LABEL, UPSTREAM_NAMES, Task
from sep28k.errors import InputError, format_truncated_list
from sep28k.io import Table, normalize_column_name

FLUENT, DYSFLUENT = "fluent", "dysfluent"
#: The suffixes of columns that rank clips, in order of preference.
SCALES = ("prob", "score", "logit")

#: The first marker that a name contains applies, so `pred_prob_block` holds probabilities.
_MARKERS = {
    "prob": "probabilit(?:y|ies)|proba?s?",
    "logit": "logits?",
    "score": "scores?",
    "pred": "predicted|predictions?|preds?",
}
_ANY_MARKER = "|".join(_MARKERS.values())
_ALIASES = {
    "block": "blk blocking",
    "interjection": "int intj inter interj filler",
    "prolongation": "pro prol prolong prolonged",
    "sound_repetition": "snd sound srep sndrep",
    "word_repetition": "wrd word wrep",
    FLUENT: "none normal nostutter nonstutter nostuttering nodysfluency nodisfluency",
    DYSFLUENT: "disfluent dysfluency disfluency stutter stuttered stuttering",
}


def parse_prediction_columns(
    table: Table, task: Task, named_columns: Mapping[str, str]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the `<label>_<marker>` columns, and the unread columns that resemble predictions."""
    # `named_columns` maps a column of `table` to the label that the user gave it, or to "".
    aliases = _build_aliases(task)
    two_classes = task.exclusive and len(task.classes) == 2
    labels = {None, *task.classes, *(task.labels.types if task.name == "binary" else ())}
    named = {c: _parse_option(c, label, aliases, labels) for c, label in named_columns.items()}
    parsed = {column: _parse_name(column, aliases) for column in table.extra_columns}
    overridden = {label for label, _ in named.values()}
    meanings = {
        column: (label, marker)
        for column, (label, marker) in parsed.items()
        if (label and marker) or normalize_column_name(column) in ("prediction", "predictions")
        if label in labels and label not in overridden
    } | named

    columns: dict[str, pd.Series] = {}
    sources: dict[str, str] = {}
    for column, (label, marker) in meanings.items():
        is_numeric = table.cells[column].str.fullmatch(r"[-+.,%\deE]+|(?i:true|false|yes|no)").all()
        if label or (two_classes and is_numeric):
            found = _parse_values(table, column, label or task.classes[1], marker)
        else:
            found = _parse_class_names(table, column, task, aliases)
        for name, values in found.items():
            if name in columns and not values.equals(columns[name]):
                raise InputError(
                    f"{table.path}: both {sources[name]} and {column} give {name}, with different "
                    "values. Remove one, or choose one with --prediction-column."
                )
            columns[name], sources[name] = values, column

    covered = {name.rpartition("_")[0] for name in columns}
    is_complete = covered >= {*task.classes} - {FLUENT} or covered >= {*task.labels.types}
    unread = [c for c in parsed if c not in meanings and (any(parsed[c]) or _find_marker(c))]
    unlabelled = [column for column in unread if not parsed[column][0]]
    if not columns or (unlabelled and not named and not is_complete):
        example = task.classes[task.exclusive]
        cause = f"has no predictions for the task {task.name}"
        if columns:
            cause = f"{format_truncated_list(unlabelled, 10)} may hold predictions for some label"
        raise InputError(
            f"{table.path}: {cause}. Name each prediction column with --prediction-column "
            f"COLUMN[=LABEL], where LABEL is one of {', '.join(task.classes)}, or call it "
            f"{example}_pred, {example}_prob, {example}_logit, {example}_score or prediction. "
            f"{table.describe_columns()}"
        )
    return pd.DataFrame(columns), unread


def _build_aliases(task: Task) -> dict[str, str]:
    """Map each normalized spelling of a label or class to its name."""
    names = (FLUENT, DYSFLUENT, *task.labels.names)
    aliases = {alias: name for name in names for alias in _ALIASES.get(name, "").split()}
    aliases |= {normalize_column_name(UPSTREAM_NAMES.get(name, name)): name for name in names}
    aliases |= {normalize_column_name(name): name for name in names}
    aliases = {f"{alias}s": name for alias, name in aliases.items()} | aliases
    return {alias: FLUENT if name == FLUENT_LABEL else name for alias, name in aliases.items()}


def _parse_name(name: str, aliases: Mapping[str, str]) -> tuple[str | None, str | None]:
    """Return the label and the marker of a name that consists of only those, else (None, None)."""
    markers, labels = f"((?:{_ANY_MARKER})*)", "|".join(map(re.escape, aliases))
    match = re.fullmatch(f"{markers}({labels})?{markers}", normalize_column_name(name[:200]))
    if not match:
        return None, None
    found = (marker for marker, words in _MARKERS.items() if re.search(words, match[1] + match[3]))
    return aliases.get(match[2]), next(found, None)


def _find_marker(name: str) -> str | None:
    """Return the marker that is a whole word of `name`, if any."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    found = (m for m, pattern in _MARKERS.items() for w in words if re.fullmatch(pattern, w))
    return next(found, None)


def _parse_option(
    column: str, option: str, aliases: Mapping[str, str], labels: set[str | None]
) -> tuple[str | None, str | None]:
    """Return the label and the marker of `--prediction-column COLUMN[=LABEL]`."""
    label, marker = _parse_name(option or column, aliases)
    if label not in labels or (option and not label):
        choices = ", ".join(sorted(filter(None, labels)))
        raise InputError(
            f"--prediction-column {column}: {option or column!r} is not a label of this task; "
            f"choose from {choices}, or change --task."
        )
    return label, marker or _find_marker(column)


def _parse_values(
    table: Table, column: str, label: str, marker: str | None
) -> dict[str, pd.Series]:
    """Parse one label's column. Without a scale, it holds decisions or probabilities."""
    cells = table.cells[column]
    table.reject_rows(cells.str.endswith("%"), column, "is a percentage; give 0 to 1")
    if marker not in SCALES and cells.str.fullmatch("[A-Za-z]+|[01]").all():
        return {f"{label}_pred": table.parse_booleans(column)}
    values = table.parse_floats(column)
    if marker in ("score", "logit"):
        return {f"{label}_{marker}": values}
    expected = "not a" if marker == "prob" else "neither a decision (0 or 1) nor a"
    table.reject_rows(
        ~values.between(0, 1),
        column,
        f"is {expected} probability; divide percentages by 100, and for other numbers add "
        f"--prediction-column {column}={label}_logit or {column}={label}_score",
    )
    if marker != "prob" and values.isin([0, 1]).all():
        return {f"{label}_pred": values == 1}
    return {f"{label}_prob": values}


def _parse_class_names(
    table: Table, column: str, task: Task, aliases: Mapping[str, str]
) -> dict[str, pd.Series]:
    """Parse cells such as `block`, `block;interjection` or, in a class task, a class's index."""

    def parse_cell(cell: str) -> list[bool | None]:
        # An empty list names no class. A placeholder such as `?` is an unknown name.
        items = [item for item in re.split("[,;|+]", cell) if item.strip("[]{}()'\" ")]
        names = {aliases.get(normalize_column_name(item)) for item in items}
        index = re.fullmatch(r"(?:label_)?([0-9]{1,3})(?:[.,]0+)?", cell.lower())
        if task.exclusive and index:
            names = {dict(enumerate(task.classes)).get(int(index[1]))}
        elif task.name == "binary":
            names = {DYSFLUENT if name in task.labels.types else name for name in names}
        elif task.name != "single":
            # A label outside the task says that the clip has none of the task's types.
            names -= {FLUENT, *task.labels.names} - {*task.classes}
            names = names or ({FLUENT} if task.exclusive and cell else set())
        is_valid = names <= {*task.classes} and (len(names) == 1 or not task.exclusive)
        return [label in names if is_valid else None for label in task.classes]

    codes, cells = pd.factorize(table.cells[column])
    rows = pd.DataFrame(map(parse_cell, cells), columns=list(task.classes), dtype="boolean")
    rows = rows.iloc[codes].set_axis(table.cells.index)
    hint = f"name the column's label with --prediction-column {column}=LABEL, or change --task"
    table.reject_rows(
        rows.isna().any(axis=1), column, f"is not one of {', '.join(task.classes)}; {hint}"
    )
    return {f"{label}_pred": rows[label].astype(bool) for label in task.classes}
