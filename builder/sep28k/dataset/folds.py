"""Select one fold of a split, with the same clips that the baselines and the scorer use."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sep28k.corpus import normalize_clip_name
from sep28k.errors import InputError, format_truncated_list
from sep28k.filters import FiltersLike
from sep28k.release import ReleaseLike
from sep28k.splits import Split, SplitLike, open_splits

logger = logging.getLogger(__name__)

#: A missing validation part is the last of this many speaker-grouped folds of the training clips.
_VALIDATION_FOLD_COUNT = 6


def select_fold(splits: Mapping[str, Split], fold: int | str | None) -> Split:
    """Return a fold of `open_splits`' result by index or name; None selects an only holdout."""
    if len(splits) > 1:
        return list(splits.values())[_find_fold_index(list(splits), fold, "Leave-one-show-out")]
    (split,) = splits.values()
    if {"train", "test"} <= split.indices.keys():
        if fold is not None:
            raise InputError(f"{split.name} has no folds; it has {', '.join(split.indices)}.")
        return split
    selected = split.folds[_find_fold_index([f.name for f in split.folds], fold, split.name)]
    name = f"{split.name}_{selected.name}"
    return replace(split.with_parts(selected.parts), name=name, kind="holdout")


def holdout(
    config: SplitLike = None,
    *,
    fold: int | str | None = None,
    release: ReleaseLike = None,
    filters: FiltersLike = None,
    column: str | None = None,
) -> Split:
    """Open a split, or one of its folds, with the parts `train`, `validation` and `test`.

    If it has no validation part, up to about a sixth of its training clips become one, grouped by
    speaker.

    Args:
        config: A config's name, a split file, a data frame or a `Split`; None is the default.
        fold: A fold's index or name, or a show of `lopo`. Required if there are several.
        release: The release, as for `open_release`.
        filters: Filters to apply before the folds are made.
        column: The column of parts, in a split file that has several.

    Returns:
        A split to pass to both `load` and `score_predictions`.

    Raises:
        InputError: If `fold` is missing or unknown, or there are too few training speakers.
    """
    split = select_fold(open_splits(config, release=release, filters=filters, column=column), fold)
    if "validation" in split.indices:
        return split
    candidates = split.make_grouped_folds(_VALIDATION_FOLD_COUNT, split.train)
    if not (inner := next((f for f in reversed(candidates) if len(f.train)), None)):
        raise InputError(f"{split.name} has no validation part, and too few speakers to make one.")
    logger.warning(
        "%s has no validation part, so %s of its %s training clips become one. The %s that share "
        "no voice or audio with them remain in train.",
        split.name,
        *(f"{len(rows):,}" for rows in (inner.test, split.train, inner.train)),
    )
    return split.with_parts(split.make_fold("", inner.train, split.test, inner.test).parts)


def _find_fold_index(names: Sequence[str], fold: int | str | None, split_name: str) -> int:
    """Return the index in `names` of a fold that is given by name or index."""
    keys, key = [normalize_clip_name(name) for name in names], normalize_clip_name(str(fold))
    if fold is not None and key in keys:
        return keys.index(key)
    if key.isdecimal() and int(key) < len(names):
        return int(key)
    cause = "Choose a fold" if fold is None else f"There is no fold {fold!r}"
    raise InputError(
        f"{cause}. {split_name} has {format_truncated_list(names, 12)}, or 0 to {len(names) - 1}."
    )
