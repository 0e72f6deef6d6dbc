"""Select the label columns of a table by name or by option, and read their votes."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from sep28k.corpus.labels import (
    DYSFLUENCIES,
    FLUENT_LABEL,
    LABELS,
    RATER_COUNT,
    UPSTREAM_NAMES,
    Labels,
)
from sep28k.errors import InputError, format_truncated_list
from sep28k.io import Table, normalize_column_name

#: KSoF's names for SEP-28k's labels and its own, and the usual names for fluent speech.
_SYNONYMS = {
    "word_repetition": ("Word / Phrase Repetition",),
    "no_stuttered_words": ("fluent", "NoStutter", "No dysfluencies", "No disfluencies"),
    "difficult_to_understand": ("Unintelligible",),
    "music": ("Music (Background Noise)",),
}
VOTE_COLUMNS = {label: (name, *_SYNONYMS.get(label, ())) for label, name in UPSTREAM_NAMES.items()}
VOTE_COLUMNS |= {"modified_speech_technique": (), "class": ("label", "labels")}
_KNOWN_LABELS = {
    normalize_column_name(name): label
    for label in (*LABELS, "modified_speech_technique")
    for name in (label, *VOTE_COLUMNS[label])
}
#: A class may also have these names, which include those of KSoF's ComParE 2022 edition.
_KNOWN_CLASSES = _KNOWN_LABELS | {
    **dict.fromkeys(["normal", "none", "nodisfl", "nodysfluency", "nodisfluency"], FLUENT_LABEL),
    "fillers": "interjection",
    "garbage": "difficult_to_understand",
    "modified": "modified_speech_technique",
}
#: The columns of KSoF, of manifests and of our exports that are known not to be labels.
_METADATA_PATTERN = re.compile(
    r"utterance|therapy_status|recording_device|duration|length|silhouette|in_online_subset"
    r"|(published|episode)_.*|speaker_confidence"
)


def convert_to_snake_case(name: str) -> str:
    """Return `HeadNod` or `Head nod` as `head_nod`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name)).strip("_").lower()


def select_label_columns(
    table: Table, named: Sequence[str] | None, has_class_names: bool
) -> tuple[list[str], bool]:
    """Return the label columns, and whether they are a single column of class names."""
    if named is not None and not named:
        return [], False
    by_label = {_get_label_name(column): column for column in table.cells}
    requested = [by_label.get(_get_label_name(n)) or table.find_column(n) for n in named or ()]
    if has_class_names:
        if len(requested) > 1 or not (requested or "class" in table):
            raise InputError(
                f"{table.path}: --class-names needs one column of classes, called label or named "
                f"with --label-columns. {table.describe_columns()}"
            )
        return requested or ["class"], True
    if len(requested) == 1 and not (table.is_numeric(*requested) or _is_boolean(table, *requested)):
        return requested, True
    suffixed = _list_suffixed_columns(table)
    known = [column for column in table.cells if _get_label_name(column) in _KNOWN_LABELS.values()]
    # An export has both `block` and `block_votes`, and the votes take precedence.
    counted = {_get_label_name(column) for column in suffixed}
    plain = [c for c in (*known, *requested) if _get_label_name(c) not in counted]
    if columns := list(dict.fromkeys([*suffixed, *plain])):
        return columns, False
    return ["class"] * ("class" in table), "class" in table


def reject_possible_labels(table: Table, columns: Sequence[str], raters: int) -> None:
    """Raise if any of `columns`, which are not read as labels, could hold votes or classes."""
    counted = {_get_label_name(column) for column in _list_suffixed_columns(table)}
    found = []
    for column in columns:
        name, values = _get_label_name(column), table.get_text(column).dropna()
        if _METADATA_PATTERN.fullmatch(name) or name in counted or values.empty:
            continue
        in_range = table.get_ids(column)[values.index].isin([*map(str, range(raters + 1))])
        # A label with a few mistyped cells needs the option too.
        is_votes = in_range.all() or (in_range.mean() > 0.9 and (values == "0").any())
        is_label = (is_votes or _is_boolean(table, column)) and table.cells[column].nunique() > 1
        classes = {_KNOWN_CLASSES.get(_normalize_class(value)) for value in values.unique()[:100]}
        # Beside `_votes` columns, a column of classes is derived from them, as in an export.
        if column == "class" or (
            classes & {*DYSFLUENCIES} and values.nunique() <= 2 * len(classes)
        ):
            is_label = not counted
        if is_label:
            found.append(repr(table.get_original_name(column)))
    if found:
        raise InputError(
            f"{table.path}: {format_truncated_list(found, 30)} could hold votes or classes. Name "
            f"all labels with --label-columns NAME... (label_columns=). {table.describe_columns()}"
        )


def find_unlabelled_rows(table: Table, columns: Sequence[str], is_class: bool) -> pd.Series:
    """Return which rows have only nulls or `?` in `columns`. The class `None` is not a null."""
    nulls = pd.DataFrame({c: table.get_text(c).isna() for c in columns}, table.cells.index)
    cells = table.cells[list(columns)]
    return ((nulls & ~((cells == "None") & is_class)) | (cells == "?")).all(axis=1) & bool(columns)


def read_votes(
    table: Table, columns: Sequence[str], raters: int | None
) -> tuple[pd.DataFrame, int]:
    """Return a column of votes for each label, and the number of raters."""
    is_boolean = bool(columns) and all(_is_boolean(table, column) for column in columns)
    rater_count, votes = 1 if is_boolean else raters or RATER_COUNT, {}
    for column in columns:
        original_name = table.get_original_name(column)
        if (name := _get_label_name(original_name)) in votes or not name:
            raise InputError(
                f"{table.path}: the label column {original_name!r} needs a name of its own."
            )
        as_flags = rater_count == 1 and _is_boolean(table, column)
        votes[name] = table.parse_booleans(column) * 1 if as_flags else table.parse_integers(column)
        cause = f"is not 0 to {rater_count} votes (see --raters)"
        table.reject_rows(~votes[name].between(0, rater_count), column, cause)
    frame = pd.DataFrame(votes, table.cells.index)
    if raters is None and not is_boolean and frame.to_numpy().max(initial=0) == 1:
        raise InputError(
            f"{table.path}: no label has more than one vote, so with {RATER_COUNT} raters none "
            "would hold. If these are labels of 0 and 1, pass --raters 1."
        )
    return frame, rater_count


def read_classes(table: Table, column: str, class_names: Mapping[str, str]) -> pd.DataFrame:
    """Return the classes that `column` names, one or several to a row, as one rater's votes."""
    renamed = {_normalize_class(str(old)): _get_label_name(new) for old, new in class_names.items()}
    if not all([*renamed, *renamed.values()]):
        raise InputError("--class-names takes pairs OLD=NEW, such as ok=fluent or laugh=laugh.")
    labels = _KNOWN_CLASSES | {old: _KNOWN_CLASSES.get(new, new) for old, new in renamed.items()}
    cells = table.get_ids(column).replace("[]", "fluent")
    written = cells.str.strip("[]").str.split(r"[,;|+]", regex=True).explode().str.strip("'\" ")
    names = {name: labels.get(_normalize_class(name)) for name in written.unique()}
    if unknown := [name for name, label in names.items() if label is None]:
        raise InputError(
            f"{table.path}: {table.get_original_name(column)!r} has the unknown classes "
            f"{format_truncated_list([repr(name[:40]) for name in unknown], 20)}. Say what each is "
            "with --class-names OLD=NEW... (class_names=), where NEW is one of our labels, fluent "
            "or a new name. If the column counts votes, name it with --label-columns."
        )
    votes = pd.get_dummies(written.map(names)).groupby(level=0, sort=False).max()
    if FLUENT_LABEL not in votes and len(Labels(tuple(votes)).types) < votes.shape[1]:
        votes[FLUENT_LABEL] = False  # Otherwise a clip of music would count as fluent.
    return votes


def _list_suffixed_columns(table: Table) -> list[str]:
    """Return the columns whose names end in `_votes`."""
    return [c for c in table.extra_columns if convert_to_snake_case(c).endswith("_votes")]


def _normalize_class(name: str) -> str:
    """Return the key by which a class is looked up. A number keeps its sign and point."""
    return normalize_column_name(name) if re.search(r"[^\W\d]", name) else name.strip()


def _get_label_name(column: str) -> str:
    """Return our name for the label in a column such as `SoundRep` or `labels.laugh_votes`."""
    name = convert_to_snake_case(re.sub(r"^labels?\.", "", column)).removesuffix("_votes")
    keys = (normalize_column_name(name), normalize_column_name(column.rpartition(".")[2]))
    return next((_KNOWN_LABELS[key] for key in keys if key in _KNOWN_LABELS), name)


def _is_boolean(table: Table, column: str) -> bool:
    """Return whether most of the column's non-null cells are true, false, yes or no."""
    matches = table.get_text(column).dropna().str.fullmatch("true|false|yes|no", case=False)
    return 2 * matches.sum() > len(matches)
