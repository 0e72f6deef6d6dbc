"""Set a split's task and folds for evaluation, and attach the audit's verdict."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sep28k.audit import Verdict, get_verdict
from sep28k.corpus import Labels, Task, Timeline, get_task
from sep28k.errors import InputError, format_truncated_list
from sep28k.filters import FiltersLike
from sep28k.partitions import PART_NAMES
from sep28k.release import ReleaseLike
from sep28k.splits import Split, SplitLike, open_splits
from sep28k.splits.split import DEFAULT_FOLD_COUNT

logger = logging.getLogger(__name__)


def open_protocol(
    split: SplitLike = None,
    *,
    release: ReleaseLike = None,
    filters: FiltersLike = None,
    task: str | Task | None = None,
    min_votes: int | None = None,
    test: SplitLike = None,
    test_release: ReleaseLike = None,
    column: str | None = None,
    part: str = "test",
    loso: bool = False,
) -> Split:
    """Open a split with the folds and the truth that the baselines and the scorer use.

    A split with a test part has one fold. A split with folds is cross-validated. `lopo` has a fold
    for each show, and a split with only one part gets five speaker-grouped folds.

    Args:
        split: A config's name, a split of your own, or a `Split`. None is the default config.
        release: The release that holds the clips. None is the official one.
        filters: Filters to apply to every part.
        task: The task, `types` by default. Clips for which it has no answer are left out.
        min_votes: The number of votes from which a label holds; a majority by default.
        test: Another split, whose test clips are scored after training on `split`.
        test_release: The release of `test`. The task has the labels that both releases have.
        column: The column of parts, in a table that has several.
        part: The part to score, "test" or "validation".
        loso: Ignore the parts, and leave each speaker out in turn.

    Returns:
        The split, with `clips`, `truth`, `folds` and `sklearn_splits`.

    Raises:
        InputError: If the split cannot be opened, lacks `part`, has a clip in two folds, or shares
            audio with `test`.

    Example:
        >>> protocol = open_protocol("sep28k_x2", task="binary")
        >>> cross_val_score(model, features, protocol.truth[:, 1], cv=protocol.sklearn_splits)
    """
    if part not in ("test", "validation"):
        raise InputError(f"Only the test or the validation clips can be scored, not {part!r}.")
    splits = open_splits(split, release=release, filters=filters, column=column)
    first = next(iter(splits.values()))
    protocol = _merge_shows(splits, part)
    if not len(protocol.table):
        raise InputError(f"The filters keep no clip of {protocol.name}.")
    if task is not None or min_votes is not None or not protocol.metadata:
        resolved = get_task(first.task if task is None else task, first.release.labels, min_votes)
        if resolved != first.task and (first.test_task or first.metadata.get("left_out")):
            raise InputError(f"{first.name} was opened for the task {first.task.name}; reopen it.")
        protocol = replace(protocol, task=resolved)

    if test is not None or test_release is not None:
        if loso or len(splits) > 1:
            raise InputError(f"test= needs one training set, and {protocol.name} has several.")
        test_release = first.release if test_release is None else test_release
        other = _merge_shows(open_splits(test, release=test_release, filters=filters), part)
        votes = task.min_votes if isinstance(task, Task) and min_votes is None else min_votes
        protocol = _combine_splits(protocol, other, votes, part)
    elif loso:
        protocol = replace(make_grouped_protocol(_drop_unknown_speakers(protocol)), kind="loso")
    elif protocol.fold_indices is None or (part not in protocol.fold_indices and part != "test"):
        protocol = _attach_folds(protocol, part) if len(splits) == 1 else protocol
    metadata = {"release": first.release.version, **protocol.metadata}
    metadata["filters"] = first.filters.to_dict()
    metadata["audit"] = metadata.get("audit") or _audit_folds(protocol)
    return _drop_unanswerable_clips(replace(protocol, metadata=metadata))


def config_protocol(
    release: ReleaseLike,
    config: SplitLike = None,
    filters: FiltersLike = None,
    *,
    split: str = "test",
    loso: bool = False,
) -> Split:
    """Call `open_protocol` for the task `types`, with the release as the first argument.

    Args:
        release: The release that holds the clips. None is the official one.
        config: A config's name, or a split of your own.
        filters: Filters to apply to every part.
        split: The part to score, "test" or "validation".
        loso: Ignore the parts, and leave each speaker out in turn.

    Returns:
        The split, with `clips`, `truth`, `folds` and `sklearn_splits`.

    Raises:
        InputError: As `open_protocol` does.
    """
    return open_protocol(config, release=release, filters=filters, part=split, loso=loso)


def make_grouped_protocol(split: Split, fold_count: int = DEFAULT_FOLD_COUNT) -> Split:
    """Return the split with folds whose training clips share no voice or audio with their test."""
    protocol = split.with_folds(split.make_grouped_folds(fold_count))
    notes = split.notes
    if doubtful_count := len(split.table) - len(protocol.scored_indices):
        notes += (f"{doubtful_count:,} clips are not tested, as their speaker is doubtful.",)
    return replace(protocol, kind="folds", notes=notes, metadata={})


def _merge_shows(splits: Mapping[str, Split], part: str) -> Split:
    """Return the only split, or one split that has each show's `lopo` config as a fold."""
    first = next(iter(splits.values()))
    if first.name in splits:
        return first
    tables = {f"{show}/{p}": rows for show in splits for p, rows in splits[show].parts.items()}
    merged = first.with_parts(tables)
    folds = {}
    for show, split in splits.items():
        indices = {name: merged.indices[f"{show}/{name}"] for name in split.indices}
        (fold,) = replace(merged, name=split.name, indices=indices).derive_folds(part)
        folds[show] = fold.indices
    tests = {show: parts["test"] for show, parts in folds.items()}
    return replace(merged, name=first.family_name, indices=tests, kind="folds", fold_indices=folds)


def _attach_folds(split: Split, part: str) -> Split:
    """Return the split with the folds that its parts imply."""
    if part == "test" and len(split.indices) == 1 and part not in split.indices:
        return make_grouped_protocol(split)
    folds, notes = split.derive_folds(part), split.notes
    unused = [name for name in split.indices if name not in PART_NAMES]
    if unused and "train" in split.indices:
        notes += (f"Parts that were not used: {format_truncated_list(unused)}.",)
    # The verdict is that of `sep28k audit` on the same split.
    metadata = {**split.metadata, "audit": get_verdict(split)}
    split = replace(split.with_folds(folds), notes=notes, metadata=metadata)
    return replace(split, kind="folds" if len(folds) > 1 else "holdout")


def _audit_folds(split: Split) -> Verdict:
    """Audit each fold's training clips against its test clips, and return the worst verdict."""
    verdicts = {fold.name: get_verdict(fold) for fold in split.folds} or {"": get_verdict(split)}
    name = max(verdicts, key=lambda n: (len(verdicts[n]["leaks"]), not verdicts[n]["passed"]))
    worst = verdicts[name]
    if worst["leaks"] and len(verdicts) > 1:
        worst["leaks"] = [f"{n}: {leak}" for n in verdicts for leak in verdicts[n]["leaks"]]
        worst["verdict"] += f" This is in the fold {name}."
    return worst


def _drop_unknown_speakers(split: Split) -> Split:
    """Drop the clips without a speaker, since any of them may be the left-out speaker's."""
    is_known = split.speaker_names.notna().to_numpy()
    if not is_known.any():
        logger.warning("These clips have no speaker labels, so each episode is left out in turn.")
        return split.with_parts({"train": split.table})
    if not is_known.all():
        logger.warning("Leaving out %s clips that have no speaker.", f"{(~is_known).sum():,}")
    return split.with_parts({"train": split.table.filter(is_known)})


def _drop_unanswerable_clips(split: Split) -> Split:
    """Drop the clips to which the task gives no class, and count the test clips among them."""
    has_class = split.targets.kept
    if has_class.all():
        return split
    count, notes = int((~has_class[split.scored_indices]).sum()), split.notes
    if count:
        notes += (f"Left out, as the task {split.task.name} gives them no class: {count:,} clips.",)
    metadata = {**split.metadata, "left_out": count}
    return replace(split.select_rows(has_class), metadata=metadata, notes=notes)


def _combine_splits(split: Split, other: Split, min_votes: int | None, part: str) -> Split:
    """Return a split that trains on `split` and tests on `other`, which may be another corpus."""
    parts = _select_training_parts(split) | {"test": _select_test_clips(other, part)}
    combined = split.with_parts(parts)
    is_seen = np.zeros(len(combined.table), bool)
    is_seen[combined.train] = is_seen[combined.validation] = True
    is_shared = is_seen | Timeline.from_clips(combined.clips).find_overlapping(is_seen)
    if shared := combined.clips["clip_id"].iloc[combined.test[is_shared[combined.test]]].tolist():
        raise InputError(
            f"{len(shared):,} test clips of {other.name} are among the clips that {split.name} "
            f"trains or tunes on, or share audio with them: {format_truncated_list(shared, 3)}."
        )

    labels, test_labels = split.release.labels, other.release.labels
    common = tuple(label for label in labels.names if label in test_labels.names)
    if not Labels(common).types:
        raise InputError(
            f"{split.name} ({', '.join(labels.types)}) and {other.name} "
            f"({', '.join(test_labels.types)}) have no label in common."
        )
    notes = (*split.notes, *other.notes)
    if dropped := sorted({*labels.types} ^ {*test_labels.types}):
        notes += (f"Labels of only one corpus, which are left out: {', '.join(dropped)}.",)
    if split.release.directory.resolve() == other.release.directory.resolve():
        verdict = get_verdict(combined)
    else:
        text = "Not checked: two releases' speaker labels cannot be compared. No clip is shared."
        verdict = Verdict(leaks=[], passed=False, rests_on=["clip ids and offsets"], verdict=text)
    return replace(
        combined,
        kind="holdout",
        fold_indices={part: combined.indices},
        task=get_task(split.task.name, Labels(common, labels.raters), min_votes),
        test_task=get_task(split.task.name, Labels(common, test_labels.raters), min_votes),
        metadata={
            "test": {"config": other.name, "release": other.release.version},
            "audit": verdict,
        },
        notes=notes,
        files=(*split.files, *other.files),
    )


def _select_training_parts(split: Split) -> dict[str, pa.Table]:
    """Return `train` and `validation`. If no part is meant for training, all clips train."""
    parts = [rows for name, rows in split.indices.items() if name not in ("validation", "test")]
    if not parts:
        return {"train": split.table}
    train = split.train if "train" in split.indices else np.unique(np.concatenate(parts))
    tables = {"train": split.table.take(train), "validation": split.table.take(split.validation)}
    return {name: table for name, table in tables.items() if name == "train" or len(table)}


def _select_test_clips(split: Split, part: str) -> pa.Table:
    """Return the part to score, or all clips of a split that has only one part or only folds."""
    if part in split.indices:
        return split.parts[part]
    if part == "validation" or {"train", "validation"} <= split.indices.keys():
        names = ", ".join(split.indices)
        raise InputError(f"{split.name} has no split {part!r} to score; it has {names}.")
    return split.table.take(np.unique(np.concatenate(list(split.indices.values()))))
